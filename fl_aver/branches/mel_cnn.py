"""`audio=mel_cnn`: MMER's small CNN on log-mel segments."""

from typing import TYPE_CHECKING

from fl_aver.branches.branch import Branch
from fl_aver.features.mel_segments import BANDS, MelSegments
from fl_aver.settings import settings

if TYPE_CHECKING:
    from fl_aver.models.network import Network


@settings
class MelCnn(Branch):
    def front_end(self) -> MelSegments:
        return MelSegments()

    def network(self, classes: int, pretrained: bool = True) -> Network:
        from fl_aver.models.mel_cnn import MelCnnNetwork

        return MelCnnNetwork(BANDS, classes)
