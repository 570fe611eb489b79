"""`video=face`: a linear head on aligned faces."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from fl_aver.branches.branch import VideoBranch
from fl_aver.branches.face.front_end import FEATURES, FaceSummary
from fl_aver.branches.linear import Group, LinearBranch, Shrinkage
from fl_aver.errors import UserError
from fl_aver.features.face_finder import DEFAULT_FINDER, FaceFinder
from fl_aver.features.front_end import Copies
from fl_aver.settings import Positive, pluggable, settings

if TYPE_CHECKING:
    from fl_aver.models.network import Network


@settings
class Face(LinearBranch, VideoBranch):
    mode: Literal["frozen", "federated"] = "federated"
    trainable_blocks: Annotated[int, Field(ge=0, le=2)] = 0
    weights: str = "timm/mobilenetv2_100.ra_in1k"
    lr: Positive = 0.003
    group: Group = 384
    shrinkage: Shrinkage = 0.1
    temperature: Positive = 3.0
    finder: Annotated[FaceFinder, pluggable(FaceFinder)] = DEFAULT_FINDER
    # conf/video/face.yaml turns these three on. A model whose model.json lacks them was trained without them.
    tracking: bool = False
    levelling: bool = False
    copies: Copies = 0

    def __post_init__(self) -> None:
        if self.tuned_blocks and not self.descends:
            raise UserError("Blocks have no closed form. Set video.solver=descent, or video.trainable_blocks=0.")

    def front_end(self) -> FaceSummary:
        return FaceSummary(
            weights=self.weights,
            trainable_blocks=self.tuned_blocks,
            finder=self.finder,
            tracking=self.tracking,
            levelling=self.levelling,
            copies=self.copies,
        )

    def network(self, classes: int, pretrained: bool = True) -> Network:
        if not self.tuned_blocks:
            return self.linear_head(FEATURES, classes)

        from fl_aver.branches.face.encoder import split_face_encoder
        from fl_aver.models.linear_head import LinearHead

        _, blocks = split_face_encoder(self.weights if pretrained else None, self.tuned_blocks)
        return LinearHead(FEATURES, classes, blocks)
