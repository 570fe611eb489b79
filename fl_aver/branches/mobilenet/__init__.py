"""`video=mobilenet`: AVER's dense head on an ImageNet MobileNetV2."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from fl_aver.branches.branch import VideoBranch
from fl_aver.branches.mobilenet.front_end import MobileNetMaps
from fl_aver.settings import settings

if TYPE_CHECKING:
    from fl_aver.models.network import Network


@settings
class MobileNet(VideoBranch):
    trainable_blocks: Annotated[int, Field(ge=0, le=7)] = 0
    weights: str = "timm/mobilenetv2_100.ra_in1k"

    def front_end(self) -> MobileNetMaps:
        return MobileNetMaps(weights=self.weights, trainable_blocks=self.tuned_blocks)

    def network(self, classes: int, pretrained: bool = True) -> Network:
        from fl_aver.models.frame_head import FrameHead

        if not self.tuned_blocks:
            return FrameHead(classes)

        from fl_aver.branches.mobilenet.encoder import split_mobilenet

        return FrameHead(classes, split_mobilenet(self.weights if pretrained else None, self.tuned_blocks)[1])
