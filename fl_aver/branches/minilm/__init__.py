"""`text=minilm`: dense layers on a frozen MiniLM sentence encoder."""

from typing import TYPE_CHECKING

from fl_aver.branches.minilm.front_end import FEATURES, MiniLmSummary
from fl_aver.branches.text import TextBranch
from fl_aver.settings import Count, Share, settings

if TYPE_CHECKING:
    from fl_aver.models.network import Network

_PUBLISHED = "sentence-transformers/all-MiniLM-L6-v2"


@settings
class MiniLm(TextBranch):
    weights: str = _PUBLISHED
    tokenizer: str = _PUBLISHED
    hidden: Count = 256
    balance: Share = 0.25

    def front_end(self) -> MiniLmSummary:
        return MiniLmSummary(
            weights=self.weights, tokenizer=self.tokenizer, recogniser=self.recogniser, language=self.language
        )

    def network(self, classes: int, pretrained: bool = True) -> Network:
        from fl_aver.models.dense import DenseNetwork

        return DenseNetwork((1, FEATURES), self.hidden, classes, balance=self.balance)
