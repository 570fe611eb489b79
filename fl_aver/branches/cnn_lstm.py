"""`text=cnn_lstm`: MMER's convolutions and LSTM on hashed words."""

from typing import TYPE_CHECKING

from fl_aver.branches.text import TextBranch
from fl_aver.features.hashed_words import HashedWords
from fl_aver.settings import settings

if TYPE_CHECKING:
    from fl_aver.models.network import Network


@settings
class CnnLstm(TextBranch):
    def front_end(self) -> HashedWords:
        return HashedWords(recogniser=self.recogniser, language=self.language)

    def network(self, classes: int, pretrained: bool = True) -> Network:
        from fl_aver.models.cnn_lstm import CnnLstmNetwork

        return CnnLstmNetwork(classes)
