"""`audio=whisper`: a linear head on the first layers of Whisper's encoder."""

from typing import TYPE_CHECKING

from fl_aver.branches.linear import LinearBranch
from fl_aver.branches.whisper.front_end import WhisperSize, WhisperSummary
from fl_aver.features.front_end import Copies, Precision
from fl_aver.settings import Count, settings

if TYPE_CHECKING:
    from fl_aver.models.network import Network


@settings
class Whisper(LinearBranch):
    size: WhisperSize = "base"
    # By default, OpenAI's model of that size on the hub.
    weights: str | None = None
    layers: Count = 3
    pooled_layers: Count = 2
    # conf/audio/whisper.yaml turns these three on. A model whose model.json lacks them was trained without them.
    voice_detector: bool = False
    copies: Copies = 0
    precision: Precision = "float32"

    def __post_init__(self) -> None:
        self.front_end()

    def front_end(self) -> WhisperSummary:
        weights = self.weights or f"openai/whisper-{self.size}"
        return WhisperSummary(
            size=self.size,
            weights=weights,
            layers=self.layers,
            pooled_layers=self.pooled_layers,
            voice_detector=self.voice_detector,
            copies=self.copies,
            precision=self.precision,
        )

    def network(self, classes: int, pretrained: bool = True) -> Network:
        return self.linear_head(self.front_end().features, classes)
