"""`video=mobilenet`: AVER's dense head on an ImageNet MobileNetV2."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from fl_aver.branches.branch import Branch
from fl_aver.features.mobilenet import MobileNetMaps
from fl_aver.settings import settings

if TYPE_CHECKING:
    from fl_aver.models.network import Network


@settings
class MobileNet(Branch):
    mode: Literal["frozen", "federated"] = "frozen"
    trainable_blocks: Annotated[int, Field(ge=0, le=7)] = 0
    weights: str = "timm/mobilenetv2_100.ra_in1k"

    @property
    def federates(self) -> bool:
        return self.mode == "federated"

    def front_end(self) -> MobileNetMaps:
        return MobileNetMaps(weights=self.weights, trainable_blocks=self.trainable_blocks if self.federates else 0)

    def network(self, classes: int, pretrained: bool = True) -> "Network":
        from fl_aver.models.frame_head import FrameHead

        if not (trainable := self.front_end().trainable_blocks):
            return FrameHead(classes)

        from fl_aver.features.encoders.mobilenet import split_mobilenet

        return FrameHead(classes, split_mobilenet(self.weights if pretrained else None, trainable)[1])
