"""`audio=cnn`: AVER's convolutional network on spectrogram segments."""

from typing import TYPE_CHECKING

from fl_aver.branches.branch import Branch
from fl_aver.features.spectrogram import Spectrograms
from fl_aver.settings import settings

if TYPE_CHECKING:
    from fl_aver.models.network import Network


@settings
class AudioCnn(Branch):
    def front_end(self) -> Spectrograms:
        return Spectrograms()

    def network(self, classes: int, pretrained: bool = True) -> Network:
        from fl_aver.models.audio_cnn import AudioCnnNetwork

        return AudioCnnNetwork(classes, allows_bfloat16=self.precision == "auto")
