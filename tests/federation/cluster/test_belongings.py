"""Each kind of study must find all that it needs on a node. Ray is slow to start, so pickle stands in for it."""

import json
import pickle
from contextlib import closing, contextmanager
from functools import partial

import pytest

from fl_aver.errors import UserError
from fl_aver.features import pretrained
from fl_aver.federation.runtime import Machines, Runtime
from fl_aver.study.run import run_study
from tests.tiny import WITH_VIDEO

ray = pytest.importorskip("ray")

from fl_aver.federation.cluster import extraction, worker  # noqa: E402
from fl_aver.federation.cluster.grid import RayGrid  # noqa: E402


def sent(value):
    return pickle.loads(pickle.dumps(value))


class OneWorker:
    cpus = 1

    def __init__(self, session):
        self.session, self.lent = session, {}

    def map(self, work, calls):
        return (self.call(work, arguments) for arguments in calls)

    def call(self, work, arguments):
        while True:
            try:
                result = sent(
                    worker.perform(self.session, list(self.lent), work, *self.lent.values(), *sent(arguments))
                )
            finally:
                pretrained.borrow = None
            if not isinstance(result, worker.Lacking):
                return result
            self.lent[result.key] = result.fetch()


@pytest.fixture
def on_a_node(tiny_study, tmp_path, monkeypatch):
    @contextmanager
    def start(_runtime, _device):
        yield Machines(partial(extraction.extract_on, node), lambda clients: closing(RayGrid(node, clients)))

    def run(*settings):
        with monkeypatch.context() as patch:
            patch.setattr(Runtime, "start", start)
            return run_study(tiny_study(*settings, f"cache_dir={tmp_path}/driver"))

    node = OneWorker("test")
    monkeypatch.setattr(ray, "put", sent)
    monkeypatch.setattr(worker, "gettempdir", lambda: tmp_path)
    return run


@pytest.mark.parametrize(
    "settings",
    [
        ("privacy=secagg", "personalisation.finetune_epochs=1"),
        (*WITH_VIDEO, "fusion=all", "fusion.early_width=16", "dataset.takes=3"),
    ],
    ids=["masks", "fusion"],
)
def test_a_study_gives_the_same_predictions_and_is_not_trained_twice(on_a_node, tiny_study, settings):
    expected = run_study(tiny_study(*settings)).predictions
    assert on_a_node(*settings).predictions.equals(expected)
    again = on_a_node(*settings)
    assert again.predictions.equals(expected)
    assert again.summary["trainings"]["trained"] == 0


def test_a_saved_model_reaches_the_node(on_a_node, tiny_study):
    settings = f"init={run_study(tiny_study()).folder}", "personalisation.private=[head]"
    assert on_a_node(*settings).predictions.equals(run_study(tiny_study(*settings)).predictions)


def test_every_round_under_differential_privacy_is_charged_on_the_driver(on_a_node, tmp_path):
    def costs(rounds):
        on_a_node("privacy=dp", "arms=[federated]", f"federation.rounds={rounds}")
        return [cost for file in tmp_path.glob("driver/**/ledger.json") for cost in read_costs(file)]

    def read_costs(file):
        return json.loads(file.read_bytes())["costs"].values()

    in_one = costs(1)
    assert costs(3) == pytest.approx(in_one * 2)
    assert len(in_one) == 3


def test_a_damaged_file_of_a_client_is_made_again_on_the_driver(on_a_node, tmp_path):
    settings = "personalisation.private=[head]", "arms=[federated]"
    expected = on_a_node(*settings).predictions
    next(tmp_path.glob("driver/trainings/*/*/model.safetensors")).unlink()
    assert on_a_node(*settings).predictions.equals(expected)


def test_a_node_that_would_make_other_features_is_refused(on_a_node, monkeypatch):
    monkeypatch.setattr(extraction, "_Unstored", partial(extraction._Unstored, key="of another precision"))
    extraction._extractor.cache_clear()
    with pytest.raises(UserError, match="would make other audio features"):
        on_a_node()
