import numpy as np
import pytest

from fl_aver.overrides import load_study
from fl_aver.study.run import run_study


@pytest.fixture(scope="module")
def run_best(demo_root, tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    corpus = [f"dataset.root={demo_root}", "dataset.speaker_count=3", "dataset.takes=1", "federation.clients=2"]
    small = ["audio.size=tiny", "audio.layers=1", "audio.pooled_layers=1", "dataset.emotions=[anger,fear]"]

    def run(*overrides):
        folders = [f"cache_dir={cache}", f"output_dir={tmp_path_factory.mktemp('run')}"]
        return run_study(load_study([*overrides, *corpus, *small, *folders, "device=cpu"]))

    return run


def probabilities(run, arm):
    rows = run.predictions[run.predictions["arm"] == arm].sort_values(["client", "branch", "utterance"])
    return rows.filter(like="p_").to_numpy()


def test_the_federation_gets_the_centralized_model(run_best):
    run = run_best("experiment=best")
    assert run.branches == ["audio", "video", "fused"]
    np.testing.assert_allclose(probabilities(run, "federated"), probabilities(run, "centralized"), atol=1e-3)
    assert not np.allclose(probabilities(run, "federated"), probabilities(run, "local"), atol=1e-2)


def test_heads_and_blocks_learn_by_gradient_descent(run_best):
    run = run_best("experiment=best_descent", "federation.rounds=3", "arms=[federated]", "video.trainable_blocks=1")
    losses = run.rounds[run.rounds["round"] > 0].groupby(["branch", "round"])["loss"].mean().unstack()
    assert list(losses.index) == ["audio", "video"]
    assert (losses[3] < losses[1]).all()


def test_the_recipe_has_at_most_ten_million_parameters():
    branches = load_study(["experiment=best"]).branches.values()
    modules = [part for b in branches for part in (b.front_end().encoder(False), b.network(8, False))]
    assert 9e6 < sum(tensor.numel() for module in modules for tensor in module.state_dict().values()) <= 10e6
