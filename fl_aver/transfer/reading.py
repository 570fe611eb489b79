"""A corpus as a saved model sees it. The encoders come from the model's folder, so nothing is downloaded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fl_aver.corpus.labels import standard_emotion
from fl_aver.corpus.names import folded
from fl_aver.corpus.splits import Official, SpeakerIndependent
from fl_aver.corpus.utterance import MODALITIES, Listing, Utterance
from fl_aver.errors import UserError
from fl_aver.features.cache import FeatureCache, features_key
from fl_aver.features.front_end import Encode, FrontEnd
from fl_aver.features.twins import load_distinct
from fl_aver.hashing import digest
from fl_aver.inference.bundle import Bundle, DamagedModel, SavedBranch, checksum, model_folder, read_bundle
from fl_aver.inference.predictor import Engine, Predictor, Windows, engine_for
from fl_aver.progress import console
from fl_aver.study.config import Study
from fl_aver.study.preparation import with_features
from fl_aver.study.transcripts import transcribed


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    bundle: Bundle
    engine: Engine

    @classmethod
    def open(cls, path: Path | str) -> SavedModel:
        folder = model_folder(Path(path).expanduser())
        bundle = read_bundle(folder)
        return cls(folder, bundle, engine_for(folder, bundle, threads=1))

    @property
    def modalities(self) -> dict[str, SavedBranch]:
        return {name: saved for name, saved in self.bundle.branches.items() if name in MODALITIES and saved.weights}

    def predictor(self, client: str) -> Predictor:
        """It decides on windows from the cache, and reads no recordings."""
        return Predictor(self.folder, self.bundle, self.engine, self.bundle.known(client), encodes=False)


class _ModelFeatures(FeatureCache):
    with_copies = widens = False

    def __init__(self, front_end: FrontEnd, cache_dir: Path, model: SavedModel, saved: SavedBranch) -> None:
        encoder = None if saved.encoder is None else model.folder / saved.encoder
        if encoder and not encoder.is_file():
            raise DamagedModel(encoder, "is missing")
        weights = digest("saved", encoder and checksum(encoder.read_bytes()))
        super().__init__(front_end, cache_dir, features_key(front_end, weights))
        self._model, self._saved = model, saved

    def _encode(self) -> Encode | None:
        return self._model.engine.encoder(self._saved)


@dataclass(frozen=True)
class Takes:
    listing: Listing
    features: dict[str, FeatureCache]
    # Whether the corpus or the split names some utterances as test.
    names_test: bool

    def windows(self, utterance: Utterance) -> Windows:
        return {name: rows for name, cache in self.features.items() if len(rows := cache.windows(utterance))}


def read_takes(model: SavedModel, study: Study, to_adapt: bool = False) -> Takes:
    """All labelled takes, or those that are named as test. `to_adapt` gives the others, unlabelled ones too."""
    cache_dir = study.cache_dir.expanduser().resolve()
    listing = load_distinct(study.dataset, cache_dir, unlabelled=to_adapt)
    for note in listing.notes:
        console.print(note)
    test = _named_test(study, listing.utterances)
    # A site that names no test recordings is scored on all of its own.
    naming = {u.client for u in listing.utterances if u.id in test}
    kept = tuple(u for u in listing.utterances if u.client not in naming or (u.id in test) != to_adapt)
    if not kept:
        raise UserError("Every recording is marked or named as test, so none is left to adapt to. Name fewer.")
    listing = replace(listing, utterances=kept)
    if "text" in model.modalities:
        listing = transcribed(listing, replace(study, text=model.modalities["text"].branch))
    features = {name: _features(model, saved, listing, cache_dir) for name, saved in model.modalities.items()}
    listing = with_features(listing, list(features.values()))
    spelling = {folded(standard_emotion(name)): name for name in model.bundle.classes}
    respelt = tuple(replace(u, emotion=spelling.get(folded(u.emotion), u.emotion)) for u in listing.utterances)
    return Takes(replace(listing, utterances=respelt), features, bool(test))


def _features(model: SavedModel, saved: SavedBranch, listing: Listing, cache_dir: Path) -> FeatureCache:
    """Those of a study with the model's encoder, if one has left them all in the cache."""
    front_end = model.bundle.front_end(saved, model.folder)
    if saved.features and (studied := FeatureCache(front_end, cache_dir, saved.features)).holds(listing.utterances):
        return studied
    return _ModelFeatures(front_end, cache_dir, model, saved)


def _named_test(study: Study, utterances: Sequence[Utterance]) -> set[str]:
    """By the split, or else by the corpus."""
    split = study.split
    if split.test_speakers:
        split = SpeakerIndependent(test_speakers=split.test_speakers)
    if split.draws_test or isinstance(split, Official):
        return {u.id for u in utterances if u.subset == "test"}
    return set().union(*split.test_sets(utterances, study.seeds[0]))
