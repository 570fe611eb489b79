import pytest

from fl_aver.corpus.utterance import Holding, Utterance
from fl_aver.study.conditions import Conditions

CLASSES = ("a", "b", "c")
TAKES = tuple(Utterance(id=str(n), speaker="s", emotion="a", content={"audio": "x", "video": "y"}) for n in range(400))


def applied(position=0, **conditions):
    return Conditions(**conditions).applied(Holding(TAKES, (), TAKES), position, 3, CLASSES, seed=0)


def test_label_noise_spares_the_test_data():
    holding = applied(label_noise=0.3)
    assert sum(u.emotion != "a" for u in holding.train) / 400 == pytest.approx(0.3, abs=0.07)
    assert {u.emotion for u in holding.train} == set(CLASSES)
    assert holding.test == TAKES


def test_only_the_last_clients_are_faulty():
    assert [{u.emotion for u in applied(p, faulty_clients=1).train} for p in range(3)] == [{"a"}, {"a"}, {"b"}]


def test_a_share_of_clips_lacks_a_modality():
    holding = applied(lacking="audio", lacking_clips=0.5)
    assert sum("audio" in u.content for u in holding.test) / 400 == pytest.approx(0.5, abs=0.08)
    assert all("video" in u.content for u in holding.utterances)
