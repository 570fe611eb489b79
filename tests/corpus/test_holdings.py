from collections import Counter
from dataclasses import fields, replace
from itertools import product
from pathlib import Path

import pydantic
import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from omegaconf import OmegaConf

from fl_aver.corpus.folder import Folder
from fl_aver.corpus.holdings import make_folds, site_folds
from fl_aver.corpus.partitions import Auto, Dirichlet, Given, Iid, Partition, PerSpeaker, Speakers
from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.splits import Official, SpeakerDependent, SpeakerIndependent, Split
from fl_aver.corpus.utterance import NO_SPEAKER, SUBSETS, Utterance
from fl_aver.errors import UserError

CONF = Path(__file__).parents[2] / "conf"
PARTITIONS = [Speakers(), PerSpeaker(), Iid(), Dirichlet(alpha=0.05)]


def take(speaker, emotion, number):
    name = f"{speaker + 1:02}"
    return Utterance(id=f"{name}/{emotion}/{number}", speaker=name, emotion=f"e{emotion}", client=f"site {speaker % 2}")


def grid(speakers, emotions, takes):
    return [take(*cell) for cell in product(range(speakers), range(emotions), range(takes))]


def divide(utterances, split, partition=None, clients=3, seed=0):
    return make_folds(Folder(), utterances, split, partition or Speakers(), clients, seed)


def pooled(fold, subset):
    return {u for holding in fold.values() for u in holding.subset(subset)}


def speakers(utterances):
    return {u.speaker for u in utterances}


@st.composite
def ragged_corpora(draw):
    """Five speakers or more, who may lack emotions; and a class with one take."""
    counts = draw(st.lists(st.tuples(st.integers(5, 8), st.integers(0, 4), st.integers(0, 1)), min_size=5, max_size=16))
    cells = [(speaker, emotion, count) for speaker, row in enumerate(counts) for emotion, count in enumerate(row)]
    return [take(speaker, emotion, n) for speaker, emotion, count in cells for n in range(count)] + [take(0, 9, 0)]


@examples(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    ragged_corpora(),
    st.sampled_from([SpeakerDependent, SpeakerIndependent]),
    st.fixed_dictionaries(
        {"test": st.floats(0.05, 0.4), "validation": st.floats(0, 0.4), "folds": st.sampled_from([None, 3])}
    ),
    st.sampled_from(PARTITIONS),
    st.integers(1, 3),
    st.integers(0, 99),
)
def test_every_split_and_partition_keeps_the_rules(utterances, kind, options, partition, clients, seed):
    split = kind(**options)
    folds = divide(utterances, split, partition, clients, seed)
    assert folds == divide(utterances[::-1], split, partition, clients, seed)
    assert [pooled(fold, "test") for fold in folds] == [
        pooled(fold, "test") for fold in divide(utterances, split, Iid(), 1, seed)
    ]
    for fold in folds:
        test = pooled(fold, "test")
        seen = [u for holding in fold.values() for u in holding.train + holding.validation]
        assert test
        assert Counter([*seen, *test]) == Counter(utterances)
        if not isinstance(partition, PerSpeaker):
            assert list(fold) == [str(number + 1) for number in range(clients)]
        if not partition.mixes_speakers:
            assert sum(len(speakers(h.train + h.validation)) for h in fold.values()) == len(speakers(seen))
        for holding in fold.values():
            assert holding.train
            assert all(list(part := holding.subset(name)) == sorted(part, key=lambda u: u.id) for name in SUBSETS)
            if kind is SpeakerDependent:
                assert isinstance(partition, Iid) or speakers(holding.test) <= speakers(holding.train)
            else:
                assert set(holding.test) == test
                assert not speakers(test) & speakers(seen)
        if kind is SpeakerDependent:
            assert sum(len(holding.test) for holding in fold.values()) == len(test)
            assert {u.emotion for u in pooled(fold, "train")} == {u.emotion for u in utterances}


@examples(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    ragged_corpora(),
    st.sampled_from([SpeakerDependent, SpeakerIndependent]),
    st.fixed_dictionaries({"validation": st.floats(0, 0.4), "folds": st.sampled_from([None, 2])}),
    st.integers(0, 99),
)
def test_a_simulated_site_splits_its_recordings_as_the_real_one_would(utterances, kind, options, seed):
    split, ids = kind(**options), lambda holding: [[u.id for u in holding.subset(name)] for name in SUBSETS]
    folds = divide(utterances, split, Auto(), seed=seed)
    for site in ("site 0", "site 1"):
        own = [replace(u, client=None) for u in utterances if u.client == site]
        assert [ids(fold[site]) for fold in folds] == list(map(ids, site_folds(Folder(), own, split, seed)))
        for holding in (fold[site] for fold in folds):
            assert holding.test
            assert Counter(u.id for u in holding.utterances) == Counter(u.id for u in own)
            assert kind is SpeakerDependent or speakers(holding.test).isdisjoint(speakers(holding.train))


def test_a_small_iid_client_is_not_tested_on_just_what_it_learnt():
    (fold,) = divide(grid(24, 8, 5), SpeakerDependent(validation=0), Iid(), clients=192)
    alike = [(u.speaker, u.emotion) in {(t.speaker, t.emotion) for t in h.train} for h in fold.values() for u in h.test]
    assert {len(holding.test) for holding in fold.values()} == {1}
    assert sum(alike) < 0.1 * len(alike)


@pytest.mark.parametrize("partition", [Speakers(), PerSpeaker(), Given(), Iid()])
def test_the_refit_trains_on_everything_that_is_not_marked_as_test(partition):
    def refit(utterances):
        split = SpeakerIndependent(validation=0, follow_subsets=True)
        (fold,) = make_folds(Folder(), utterances, split, partition, 2, 0, refit=True)
        return speakers(pooled(fold, "train")), len(pooled(fold, "train"))

    assert refit(grid(6, 2, 2)) == ({"01", "02", "03", "04", "05", "06"}, 24)
    subsets = {"01": "test", "02": "test", "03": "validation"}
    marked = [replace(u, subset=subsets.get(u.speaker, "train")) for u in grid(6, 2, 2)]
    assert refit(marked) == ({"03", "04", "05", "06"}, 16)


def test_a_corpus_s_own_test_subset_comes_first_unless_another_is_asked_for():
    marked = [replace(u, subset="test" if u.speaker in ("01", "02") else None) for u in grid(10, 2, 5)]
    (fold,) = divide(marked, SpeakerDependent(follow_subsets=True), Auto())
    assert {site: speakers(holding.test) for site, holding in fold.items()} == {"site 0": {"01"}, "site 1": {"02"}}
    for options in ({}, {"follow_subsets": True, "folds": 2}, {"follow_subsets": True, "test": 0.3}):
        assert len(speakers(pooled(divide(marked, SpeakerDependent(**options))[0], "test"))) == 10


def test_test_rows_without_a_client_are_everyone_s_and_a_site_may_only_be_tested():
    def marked(client):
        return [replace(u, subset="test", client=client) if u.speaker == "05" else u for u in grid(5, 2, 5)]

    (fold,) = divide(marked(None), Official(), Given())
    assert [speakers(holding.test) for holding in fold.values()] == [{"05"}, {"05"}]
    (fold,) = divide(marked("abroad"), Official(), Given())
    assert {site: (len(h.train) > 0, len(h.test)) for site, h in fold.items()} == {
        "abroad": (False, 10),
        "site 0": (True, 0),
        "site 1": (True, 0),
    }


@pytest.mark.parametrize(("takes", "share", "tested"), [(5, 0.2, 1), (8, 0.25, 2), (3, 1 / 3, 1), (10, 0.3, 3)])
def test_each_speaker_and_emotion_gives_exactly_its_share(takes, share, tested):
    (fold,) = divide(grid(42, 6, takes), SpeakerDependent(test=share))
    counts = Counter((u.speaker, u.emotion) for u in pooled(fold, "test"))
    assert (len(counts), set(counts.values())) == (42 * 6, {tested})
    assert [len(speakers(holding.train)) for holding in fold.values()] == [14] * 3
    assert len(pooled(fold, "validation")) == pytest.approx(0.15 * 42 * 6 * (takes - tested), abs=1)


@pytest.mark.parametrize("kind", [SpeakerDependent, SpeakerIndependent])
def test_folds_test_every_utterance_once(kind):
    utterances = grid(7, 2, 5)
    folds = divide(utterances, kind(folds=4))
    assert Counter(u for fold in folds for u in pooled(fold, "test")) == Counter(utterances)


def test_a_client_keeps_its_speakers_over_speaker_dependent_folds():
    first, *others = (
        [speakers(h.train) for h in fold.values()] for fold in divide(grid(7, 2, 5), SpeakerDependent(folds=3))
    )
    assert others == [first] * 2


@pytest.mark.parametrize("split", [SpeakerDependent(), SpeakerIndependent()])
def test_the_pooled_sets_stay_the_same_over_a_sweep_and_change_with_the_seed(split):
    def sets(partition, clients, seed=0):
        return [pooled(divide(grid(24, 2, 5), split, partition, clients, seed)[0], subset) for subset in SUBSETS]

    for partition, clients in ((Speakers(), 2), (Speakers(), 3), (Iid(), 20), (Dirichlet(alpha=0.05), 20)):
        assert sets(partition, clients) == sets(Speakers(), 1)
    assert sets(Speakers(), 1, seed=1) != sets(Speakers(), 1)


@pytest.mark.parametrize(("clients", "unheard"), [(3, True), (20, False)])
def test_validation_speakers_are_unheard_where_there_are_enough(clients, unheard):
    folds = divide(
        grid(24, 2, 5), SpeakerIndependent(test_speakers=[[1, 11, 20, 21], [4, 10, 12, 14]]), clients=clients
    )
    assert speakers(folds[0]["1"].test) == {"01", "11", "20", "21"}
    for holding in folds[1].values():
        assert holding.validation
        assert speakers(holding.validation).isdisjoint(speakers(holding.train)) == unheard


def test_a_large_given_site_validates_on_speakers_and_a_small_one_on_takes():
    utterances = [replace(u, client="Small" if u.speaker == "01" else "Large") for u in grid(12, 2, 5)]
    (fold,) = divide(utterances, SpeakerIndependent(test_speakers=[[12]]), Given())
    assert speakers(fold["Large"].validation).isdisjoint(speakers(fold["Large"].train))
    assert fold["Large"].validation
    assert speakers(fold["Small"].validation) == {"01"}


@pytest.mark.parametrize("kind", [SpeakerDependent, SpeakerIndependent])
def test_no_validation(kind):
    assert not pooled(divide(grid(10, 2, 5), kind(validation=0))[0], "validation")


def test_per_speaker_clients_bear_their_speakers_name():
    folds = divide(grid(3, 2, 5), SpeakerIndependent(test_speakers=[[1], [2]]), PerSpeaker())
    assert [{name: speakers(h.train) for name, h in fold.items()} for fold in folds] == [
        {"02": {"02"}, "03": {"03"}},
        {"01": {"01"}, "03": {"03"}},
    ]


def test_alpha_sets_the_label_skew():
    def commonest_share(alpha):
        (fold,) = divide(grid(10, 6, 20), SpeakerDependent(), Dirichlet(alpha=alpha), 6)
        return sum(max(Counter(u.emotion for u in h.train).values()) for h in fold.values()) / len(
            pooled(fold, "train")
        )

    assert commonest_share(0.05) > 0.45 > 0.25 > commonest_share(100)


def test_a_corpus_without_speakers_is_dealt_evenly_to_a_thousand_clients():
    (fold,) = divide([replace(u, speaker=NO_SPEAKER) for u in grid(1, 6, 2000)], SpeakerDependent(), clients=1000)
    assert (len(fold), {len(holding.train) for holding in fold.values()}) == (1000, {8, 9})


def test_the_official_split_is_kept():
    subsets = {"01": "train", "02": "train", "03": "validation", "04": "test"}
    utterances = [replace(u, subset=subsets[u.speaker]) for u in grid(4, 2, 5)]
    (fold,) = divide(utterances, Official(), clients=2)
    assert [pooled(fold, subset) for subset in SUBSETS] == [{u for u in utterances if u.subset == s} for s in SUBSETS]
    assert fold["1"].test == fold["2"].test
    assert list(divide(utterances, Official(), PerSpeaker())[0]) == ["01", "02"]
    (fold,) = divide([u for u in utterances if u.subset != "validation"], Official(validation=0.2), clients=2)
    assert len(pooled(fold, "validation")) == 4


@pytest.mark.parametrize(
    ("utterances", "split", "partition", "clients", "message"),
    [
        (grid(2, 2, 5), SpeakerDependent(), Speakers(), 3, "more than the 2 speakers"),
        (grid(3, 2, 5), SpeakerIndependent(), Speakers(), 3, "more than the 2 speakers"),
        (grid(2, 2, 5), SpeakerDependent(), Iid(), 99, "training utterances"),
        (grid(9, 1, 1), SpeakerDependent(), Speakers(), 1, "Too few takes"),
        (grid(1, 2, 5), SpeakerIndependent(), Speakers(), 1, "two speakers or more"),
        (grid(2, 2, 5), SpeakerIndependent(folds=3), Speakers(), 1, "folds=3 is more than"),
        (grid(2, 2, 5), SpeakerDependent(folds=10**9), Speakers(), 1, "is more than the 20 utterances"),
        (grid(2, 2, 5), SpeakerIndependent(test_speakers=[[1, 2]]), Speakers(), 1, "every speaker"),
        (grid(2, 2, 5), SpeakerIndependent(test_speakers=[[7]]), Speakers(), 1, "no '7'"),
        (grid(2, 2, 5), SpeakerDependent(test_speakers=[[1]]), Speakers(), 1, "split=speaker_independent"),
        (grid(2, 2, 5), Official(), Speakers(), 1, "split=official needs"),
        ([replace(u, client=None) for u in grid(2, 2, 5)], SpeakerDependent(), Given(), 1, "20 have none"),
        ([replace(u, client=u.id) for u in grid(2, 2, 5)], SpeakerDependent(), Given(), 1, "At site '01/0/0'.*Too few"),
        (grid(4, 2, 5), SpeakerIndependent(folds=3), Given(), 1, "At site 'site 0'.*more than the 2 speakers"),
        ([replace(u, speaker=NO_SPEAKER) for u in grid(2, 2, 5)], SpeakerDependent(), PerSpeaker(), 1, "names none"),
    ],
)
def test_impossible_studies_are_refused(utterances, split, partition, clients, message):
    with pytest.raises(UserError, match=message):
        divide(utterances, split, partition, clients)


@pytest.mark.parametrize("wrong", [[1, 11], [], [[]], "1"])
def test_test_speakers_must_be_one_list_per_fold(wrong):
    with pytest.raises(pydantic.ValidationError, match="one list of speakers per fold"):
        SpeakerIndependent(test_speakers=wrong)


@pytest.mark.parametrize(("group", "kind"), [("split", Split), ("partition", Partition), ("dataset", Corpus)])
def test_configs_list_every_field_with_its_default(group, kind):
    for path in (CONF / group).glob("*.yaml"):
        config = OmegaConf.to_container(OmegaConf.load(path))
        if "defaults" not in config and path.stem != "demo":
            built = kind.build(config)
            assert built == type(built)()
            assert set(config) == {"_target_", *(field.name for field in fields(built))}
