from dataclasses import replace

import numpy as np
import pytest
import torch

from fl_aver.branches.cnn_lstm import CnnLstm
from fl_aver.branches.mel_cnn import MelCnn
from fl_aver.study.run import run_study
from fl_aver.training.learned_fusion import Early, Middle
from tests.tiny import WITH_VIDEO

BOTH = ("fusion=middle", "fusion.beside=[early]", "fusion.early_width=256", "dataset.takes=3", *WITH_VIDEO)
PARTS = {"audio": MelCnn(), "text": CnnLstm()}


def probabilities(run, arm, branch):
    rows = run.predictions.query("arm == @arm and branch == @branch").sort_values(["client", "utterance"])
    return rows.filter(like="p_").to_numpy()


def senders(run):
    return set(run.rounds.query("bytes_sent > 0")["branch"])


def test_fusions_learn_in_every_arm_and_follow_their_sources(tiny_study):
    shared = (*BOTH, "video.mode=federated", "fusion.lr=0.01", "federation.local_epochs=3")
    run = run_study(tiny_study(*shared))
    assert run.branches == ["audio", "video", "late", "middle", "early", "fused"]
    assert senders(run) == {"audio", "video", "middle", "early"}
    losses = run.rounds.query("round > 0 and branch in ['middle', 'early']").groupby(["arm", "branch", "round"])["loss"]
    losses = losses.mean().unstack()
    assert len(losses) == 6 and (losses[2] < losses[1]).all()
    np.testing.assert_array_equal(probabilities(run, "federated", "fused"), probabilities(run, "federated", "middle"))

    again = run_study(tiny_study(*shared, "arms=[federated]"))
    assert again.summary["trainings"] == {"trained": 0, "reused": 4}
    other = run_study(tiny_study(*shared, "arms=[federated]", "audio.lr=0.05"))
    assert other.summary["trainings"] == {"trained": 3, "reused": 1}
    assert not np.allclose(probabilities(run, "federated", "middle"), probabilities(other, "federated", "middle"))


def test_fusions_of_a_private_branch_stay_at_home_and_cope_with_its_absence(tiny_study):
    lacking = ("conditions.lacking_clients=1", "conditions.lacking_clips=0.3", "arms=[local,federated]")
    run = run_study(tiny_study(*BOTH, *lacking))
    assert senders(run) == {"audio"}
    for arm in ("local", "federated"):
        counts = {branch: len(probabilities(run, arm, branch)) for branch in run.branches}
        assert counts["video"] < counts["audio"] == counts["middle"] == counts["early"]
    # Each client fuses alone in both arms, but in one it reads the federation's audio network.
    assert not np.allclose(probabilities(run, "local", "middle"), probabilities(run, "federated", "middle"))


def test_one_modality_needs_no_fusion(tiny_study):
    study = tiny_study("fusion=early", *WITH_VIDEO, "arms=[centralized]", "dataset.takes=3")
    assert run_study(replace(study, video=None)).branches == ["audio", "fused"]


def test_late_fusion_stands_in_for_a_network_without_an_answer():
    voted = {"audio": np.array([[1.0, 0], [1, 0]]), "text": np.array([[0.5, 0.5], [0.5, 0.5]])}
    fused = Early().fuse(voted | {"early": np.array([[0.1, 0.9], [np.nan, np.nan]])})
    np.testing.assert_allclose(fused["fused"], [[0.1, 0.9], [0.75, 0.25]])
    np.testing.assert_allclose(fused["late"], [[0.75, 0.25]] * 2)


def test_any_input_becomes_a_vector_of_one_width():
    branch = Early(early_width=8).branches(PARTS)["early"]
    window = branch.join({"audio": np.array([[[1.0, 2]], [[3, 4]]]), "text": np.array([[3, 13, 3, 0]], np.int32)})
    np.testing.assert_array_equal(np.abs(window[0]), [[2, 3, 0, 0, 0, 0, 0, 0], [0, 0, 0, 1, 0, 1, 0, 0]])
    folded = branch.join({"audio": np.eye(100, dtype=np.float32)[90:91]})[0]
    assert np.abs(folded[0]).sum() == 1 and np.isnan(folded[1]).all()
    assert len(branch.join({"audio": np.empty(0)})) == 0


@pytest.mark.parametrize("absent", [0, 1])
def test_a_missing_modality_counts_as_the_mean_of_those_who_have_it(absent):
    network = Middle(middle_width=4).branches(PARTS)["middle"].network(3).eval()
    windows = torch.rand(6, 2, 4, generator=torch.Generator().manual_seed(0)) + 3
    windows[:2, absent] = torch.nan
    network.absorb("moments", network.measure("moments", windows, torch.arange(6) % 3))
    filled = windows.clone()
    filled[:2, absent] = windows[2:, absent].mean(0)
    torch.testing.assert_close(network(windows), network(filled), atol=1e-4, rtol=0)
