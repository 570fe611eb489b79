from itertools import combinations, product

import pytest

from fl_aver.corpus.composed import Composed
from fl_aver.corpus.folder import Folder
from fl_aver.corpus.holdings import make_folds
from fl_aver.corpus.manifest import Manifest
from fl_aver.corpus.partitions import Speakers
from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.splits import SpeakerDependent, SpeakerIndependent
from fl_aver.corpus.utterance import MODALITIES, SUBSETS
from fl_aver.errors import UserError
from tests.corpus.trees import load, put

EMOTIONS = ("anger", "fear")
SPLITS = [SpeakerDependent(folds=2), SpeakerIndependent(folds=3)]


@pytest.fixture
def sources(tmp_path):
    voices = (f"v{s}/{emotion}/{n}.mp4" for s, emotion, n in product(range(9), (*EMOTIONS, "calm"), range(6)))
    faces = (f"f{s}/{emotion}/{n}.png" for s, emotion, n in product(range(8), EMOTIONS, range(2)))
    # Two authors write every text.
    texts = (f"{emotion} {n},{author},{emotion}\n" for emotion, n, author in product(EMOTIONS, range(20), "ab"))
    (tmp_path / "texts.csv").write_text("text,speaker,emotion\n" + "".join(texts))
    return {
        "audio": Folder(root=put(tmp_path / "voices", *voices)),
        "video": Folder(root=put(tmp_path / "faces", *faces)),
        "text": Manifest(root=tmp_path / "texts.csv"),
    }


def sides(corpus, split, tmp_path):
    listing = load(corpus, tmp_path)
    for fold in make_folds(corpus, listing.utterances, split, Speakers(), 2, 0):
        yield [{u.id: u for holding in fold.values() for u in holding.subset(name)}.values() for name in SUBSETS]


@pytest.mark.parametrize("split", SPLITS)
def test_parts_share_the_label_and_none_is_on_two_sides(sources, split, tmp_path):
    corpus = Corpus.build(Composed(**sources).describe())
    listed = {part for u in load(corpus, tmp_path).utterances for part in u.content.items()}
    for fold in sides(corpus, split, tmp_path):
        assert sum(map(len, fold)) == 9 * 2 * 6
        for u in (u for side in fold for u in side):
            assert u.audio.parent.name == u.video[0].parent.name == u.text.split()[0] == u.emotion
            assert set(u.content) == set(MODALITIES)
            assert set(u.content.items()) <= listed
        for one, other in combinations(fold, 2):
            assert {d for u in one for d in u.content.values()}.isdisjoint(d for u in other for d in u.content.values())
        if isinstance(split, SpeakerIndependent):
            train, _, test = ({u.video[0].parts[-3] for u in side} for side in fold)
            assert train.isdisjoint(test)


@pytest.mark.parametrize("split", SPLITS)
def test_a_voice_and_a_face_from_one_corpus_stay_on_one_side(sources, split, tmp_path):
    for fold in sides(Composed(audio=sources["audio"], video=sources["audio"]), split, tmp_path):
        for side in fold:
            assert {u.audio for u in side} == {u.video[0] for u in side}
            assert all(u.video[0].parts[-3] == u.speaker for u in side)


def test_mistakes_are_named(sources, tmp_path):
    calm = Folder(root=sources["audio"].root, emotions=["calm"])
    for fields, message in (
        ({"video": None, "text": None}, "at least two"),
        ({"root": tmp_path}, "dataset.audio.root=PATH"),
        ({"audio": sources["video"]}, "has no audio"),
        ({"audio": calm}, "no emotion in common"),
        ({"video": Folder(root=tmp_path / "missing")}, "Under dataset.video: .*does not exist"),
    ):
        with pytest.raises(UserError, match=message):
            load(Composed(**sources | fields), tmp_path)
