"""`video=fer_lstm`: MMER's CNN and bidirectional LSTM on sequences of face crops."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from fl_aver.branches.branch import VideoBranch
from fl_aver.branches.generator import Generating, Generator
from fl_aver.features.face_sequences import FaceSequences
from fl_aver.settings import Count, settings

if TYPE_CHECKING:
    from fl_aver.models.network import Network


@settings
class Dagan(Generator):
    faces: FaceSequences

    def front_end(self) -> FaceSequences:
        return self.faces

    def network(self, classes: int, pretrained: bool = True) -> Network:
        from fl_aver.models.dagan import DaganNetwork

        return DaganNetwork()


@settings
class FerLstm(VideoBranch, Generating):
    """No layer is pretrained, so all of them are trained, whatever `trainable_blocks` says."""

    size: Literal[48, 96, 192] = 48
    length: Annotated[int, Field(ge=2, le=16)] = 3
    sequences: Count = 4
    cropped: bool = False
    augmentation: Literal["none", "transforms", "dagan"] = "transforms"
    dagan_epochs: Count = 10

    @property
    def notices(self) -> tuple[str, ...]:
        if not self.trainable_blocks:
            return ()
        return ("video.trainable_blocks has no effect with video=fer_lstm, which trains all its layers.",)

    def front_end(self) -> FaceSequences:
        return FaceSequences(size=self.size, length=self.length, sequences=self.sequences, cropped=self.cropped)

    def network(self, classes: int, pretrained: bool = True) -> Network:
        from fl_aver.models.fer_lstm import FerLstmNetwork

        return FerLstmNetwork(self.size, classes, transforms=self.augmentation == "transforms")

    def generator(self) -> Dagan | None:
        if self.augmentation != "dagan":
            return None
        return Dagan(faces=self.front_end(), epochs=self.dagan_epochs, lr=1e-3)
