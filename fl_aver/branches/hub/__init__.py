"""`audio=hub`, `video=hub` and `text=hub`: a linear head on any model of transformers or timm."""

import math
from abc import abstractmethod
from dataclasses import fields, replace
from operator import not_
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from fl_aver.branches.branch import Optimizer
from fl_aver.branches.hub.blueprint import Blueprint
from fl_aver.branches.hub.front_ends import HubFaces, HubSpeech, HubWords
from fl_aver.branches.hub.layout import Reads, Statistic
from fl_aver.branches.hub.reading import HubFrontEnd
from fl_aver.branches.linear import LinearBranch
from fl_aver.branches.text import TextBranch
from fl_aver.features.face_finder import DEFAULT_FINDER, FaceFinder
from fl_aver.features.front_end import Copies, Precision
from fl_aver.settings import Count, Positive, pluggable, settings

if TYPE_CHECKING:
    from fl_aver.models.network import Network


_ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, int | str) else value)
_AS_A_SET = AfterValidator(lambda values: tuple(sorted(set(values))))
_STEPS = {"none": (0.01, "sgd"), "top": (5e-5, "adamw"), "lora": (1e-3, "adamw")}


@settings
class Hub(LinearBranch):
    weights: str
    layers: Annotated[tuple[Count, ...], Field(min_length=1), _ONE_OR_MORE, _AS_A_SET] | None = None
    cached_layers: Count | None = None
    reads: Reads = "outputs"
    pooling: Annotated[tuple[Statistic, ...], Field(min_length=1), _ONE_OR_MORE, _AS_A_SET] = ("deviation", "mean")
    precision: Precision = "auto"
    tune: Literal["none", "top", "lora"] = "none"
    tuned_layers: Count = 2
    rank: Annotated[int, Field(ge=1, le=256, strict=True)] = 8
    # By default they follow from `tune`.
    lr: Positive | None = None  # type: ignore[assignment]
    optimizer: Optimizer | None = None  # type: ignore[assignment]
    # Only in a saved model.
    saved: Annotated[Blueprint | None, Field(exclude_if=not_)] = None

    def __post_init__(self) -> None:
        for name, usual in zip(("lr", "optimizer"), _STEPS[self.tune], strict=True):
            object.__setattr__(self, name, getattr(self, name) or usual)

    @abstractmethod
    def front_end(self) -> HubFrontEnd: ...

    @property
    def descends(self) -> bool:
        return self.tune != "none" or super().descends

    def network(self, classes: int, pretrained: bool = True) -> Network:
        layout = self.front_end().layout
        features = sum(layout.widths)
        if self.tune == "none":
            return self.linear_head(features, classes)

        from fl_aver.branches.hub.libraries import explaining
        from fl_aver.branches.hub.tuning import TunedDiscriminant, TunedHead, TunedLayers
        from fl_aver.models.discriminant import Discriminant

        discriminant = Discriminant(self.group, self.shrinkage, self.temperature)
        from_zero = self.solver == "descent"
        head = TunedHead(features, classes) if from_zero else TunedDiscriminant(features, classes, discriminant)
        rank = self.rank if self.tune == "lora" else None
        with explaining(self.weights):
            head.trunk = TunedLayers(layout, rank, self.weights if pretrained else None)
        return head

    def lr_share(self, round_: int, rounds: int) -> float:
        """Fine-tuning warms up over a fifth of the rounds, and then falls along a cosine."""
        if self.tune == "none":
            return 1.0
        peak = math.ceil(rounds / 5)
        return round_ / peak if round_ < peak else (1 + math.cos(math.pi * (round_ - peak) / (rounds + 1 - peak))) / 2

    def as_saved(self) -> Self:
        return replace(self, saved=self.front_end().blueprint)

    def _front_end[F: HubFrontEnd](self, kind: type[F]) -> F:
        own = {field.name: getattr(self, field.name) for field in fields(kind) if hasattr(self, field.name)}
        if self.tune == "none":
            own["tuned_layers"] = 0
        return kind(**own)


@settings
class HubAudio(Hub):
    voice_detector: bool = True
    copies: Copies = 0

    def front_end(self) -> HubSpeech:
        return self._front_end(HubSpeech)


@settings
class HubVideo(Hub):
    finder: Annotated[FaceFinder, pluggable(FaceFinder)] = DEFAULT_FINDER
    tracking: bool = True
    levelling: bool = True
    copies: Copies = 0

    def front_end(self) -> HubFaces:
        return self._front_end(HubFaces)


@settings
class HubText(Hub, TextBranch):
    def front_end(self) -> HubWords:
        return self._front_end(HubWords)
