"""`init=MODEL`"""

import numpy as np
import pytest

from fl_aver.errors import UserError
from fl_aver.study.run import run_study
from fl_aver.tensors import load_tensors
from tests.federation.protection.linear import LINEAR
from tests.tiny import WITH_VIDEO

STILL = "audio.lr=1e-12", "federation.rounds=1"
DESCENT = LINEAR, "+audio.solver=descent", "audio.optimizer=sgd"


def scores(run, arm="federated", classes=("anger", "sadness")):
    """For each test utterance, the log-odds of one class against another."""
    rows = (
        run.predictions.query("arm == @arm and branch == 'audio'").drop_duplicates("utterance").set_index("utterance")
    )
    return np.log(rows[f"p_{classes[0]}"] / rows[f"p_{classes[1]}"]).sort_index()


def head(run, name="head.weight"):
    return load_tensors(run.folder / "model/audio-0.safetensors")[0][name]


@pytest.mark.parametrize("settings", [(), ("personalisation.private=[head,normalisation]",), ("runtime=loopback",)])
def test_every_arm_starts_from_the_saved_model(tiny_study, settings):
    first = run_study(tiny_study(*DESCENT, "arms=[federated]"))
    again = run_study(tiny_study(*DESCENT, *STILL, f"init={first.folder}", *settings))
    for arm in ("local", "federated", "centralized"):
        np.testing.assert_allclose(scores(again, arm), scores(first), atol=1e-4)
    assert any("started from a saved model" in caveat for caveat in again.protocol["caveats"])


def test_classes_are_matched_by_name_and_the_normaliser_stays_with_its_head(tiny_study):
    first = run_study(tiny_study(LINEAR, "arms=[federated]"))
    others = "dataset.emotions=[anger,fear,sadness,surprise]", "arms=[federated]"
    again = run_study(tiny_study(*DESCENT, *STILL, *others, f"init={first.folder}"))
    np.testing.assert_allclose(head(again)[[0, 2]], head(first)[[0, 2]], atol=1e-6)
    np.testing.assert_allclose(head(again)[1], head(first).mean(axis=0), atol=1e-6)
    assert np.array_equal(head(again, "standardiser.mean"), head(first, "standardiser.mean"))


def test_a_closed_form_head_is_averaged_with_the_saved_one(tiny_study):
    def on_raw_features(run):
        weight = head(run) / head(run, "standardiser.scale")
        return np.c_[weight, head(run, "head.bias") - weight @ head(run, "standardiser.mean")]

    first, second = (run_study(tiny_study(LINEAR, "arms=[federated]", f"seeds=[{seed}]")) for seed in (0, 1))
    both = run_study(tiny_study(LINEAR, "arms=[federated]", "seeds=[1]", f"init={first.folder}"))
    assert not np.allclose(head(first), head(second), atol=1e-3)
    np.testing.assert_allclose(on_raw_features(both), (on_raw_features(first) + on_raw_features(second)) / 2, atol=1e-3)


def test_another_model_in_the_same_folder_is_not_taken_for_the_first(tiny_study, tmp_path):
    heads = []
    for seed in (0, 1):
        saved = run_study(tiny_study("arms=[federated]", f"seeds=[{seed}]"))
        (tmp_path / "link").unlink(missing_ok=True)
        (tmp_path / "link").symlink_to(saved.folder)
        heads.append(head(run_study(tiny_study(*STILL, "arms=[federated]", f"init={tmp_path}/link"))))
        np.testing.assert_allclose(heads[-1], head(saved), atol=1e-6)
    assert not np.allclose(*heads)


def test_a_model_that_does_not_fit_is_refused(tiny_study, tmp_path):
    saved = run_study(tiny_study("arms=[federated]"))
    for settings, reason in [
        ((LINEAR, f"init={saved.folder}"), "does not fit: it is a TinyAudio"),
        (("audio=none", *WITH_VIDEO, f"init={saved.folder}"), "none of this study's branches"),
        ((f"init={tmp_path}/nothing",), "No model in"),
    ]:
        with pytest.raises(UserError, match=reason):
            run_study(tiny_study(*settings))
