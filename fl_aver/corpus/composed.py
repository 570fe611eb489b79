"""Utterances made of unrelated parts that share a label: a voice, a face and a text from different corpora."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, ClassVar

from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.selection import select_parts
from fl_aver.corpus.utterance import MODALITIES, Listing, Modality, Utterance, grouped
from fl_aver.errors import UserError
from fl_aver.hashing import digest
from fl_aver.settings import pluggable, settings

Source = Annotated[Corpus, pluggable(Corpus)]

# How many parts of one emotion are listed for each lead. More would cost features that no utterance uses.
_PARTS_PER_LEAD = 2


@settings
class Composed(Corpus):
    """Lists the parts, one modality each. `make_folds` joins them once they are split.

    The first source leads: there is one utterance for each of its takes, with that take's speaker.
    """

    title: ClassVar[str] = "Composed corpus"
    licence: ClassVar[str] = "those of its parts"
    caveats: ClassVar[tuple[str, ...]] = (
        "Fused scores are optimistic: each utterance joins unrelated parts that share a label, so its modalities err "
        "independently, as those of a real recording do not.",
    )

    audio: Source | None = None
    video: Source | None = None
    text: Source | None = None

    def read(self) -> Iterator[Listing]:
        sources = self._sources()
        parts: list[list[Utterance]] = []
        for modality, listing in select_parts(sources, self.labels, "Under dataset.{}").items():
            yield replace(listing, utterances=(), votes={})
            parts.append([_part(u, modality) for u in listing.utterances if getattr(u, modality)])
            if not parts[-1]:
                raise UserError(
                    f"{sources[modality].title} has no {modality}. Choose another corpus for dataset.{modality}."
                )
        leads, *others = (grouped(listed, lambda u: u.emotion) for listed in parts)
        shared = set(leads).intersection(*others)
        if not shared:
            raise UserError("The corpora of dataset=composed have no emotion in common. Map them with dataset.labels.")
        for emotion in sorted(shared):
            yield Listing(tuple(leads[emotion]))
            for other in others:
                drawn = sorted(other[emotion], key=lambda u: digest(u.id))
                yield Listing(tuple(drawn[: _PARTS_PER_LEAD * len(leads[emotion])]))

    def _sources(self) -> dict[Modality, Corpus]:
        if self.root or self.speakers:
            raise UserError("dataset=composed takes root and speakers for each part, as in dataset.audio.root=PATH.")
        given = {modality: getattr(self, modality) for modality in MODALITIES}
        sources = {modality: source for modality, source in given.items() if source and source.root}
        if len(sources) < 2:
            raise UserError(
                "dataset=composed needs at least two of dataset.audio.root, dataset.video.root and dataset.text.root."
            )
        return sources


def _part(utterance: Utterance, modality: Modality) -> Utterance:
    # The parts are split anew, so a corpus's own reason to keep its copies does not hold here.
    bare = replace(utterance, id=f"{modality}:{utterance.id}", audio=None, video=(), text=None, fixed_list=None)
    return replace(bare, **{modality: getattr(utterance, modality)})


def take_id(part: Utterance) -> str:
    """The id that a part has in its own corpus."""
    return part.id.partition(":")[2]
