import numpy as np
import pytest

from fl_aver.features.media import FileRecording
from fl_aver.study import scoring
from fl_aver.study.run import run_study
from tests.tiny import WITH_VIDEO


@pytest.mark.parametrize(
    "settings",
    [
        ("partition=iid", "federation.clients=5"),
        ("split=speaker_independent", "federation.clients=2", "conditions.lacking_clients=1"),
        ("personalisation.private=[head]",),
    ],
)
def test_clients_that_share_a_pass_score_as_each_would_alone(tiny_study, monkeypatch, settings):
    settings = (*WITH_VIDEO, "video.mode=federated", *settings)
    together = run_study(tiny_study(*settings))
    monkeypatch.setattr(scoring, "_pass_of", lambda finished, part: part)
    alone = run_study(tiny_study(*settings))
    assert together.windows.equals(alone.windows)
    for ours, theirs in ((together.predictions, alone.predictions), (together.validation, alone.validation)):
        assert ours.iloc[:, :8].equals(theirs.iloc[:, :8])
        np.testing.assert_allclose(ours.iloc[:, 8:], theirs.iloc[:, 8:], atol=1e-5)


def test_what_a_model_needs_of_a_recording_is_found_once_for_any_partition(tiny_study, monkeypatch):
    calls = []
    monkeypatch.setattr(FileRecording, "of", lambda take, of=FileRecording.of: calls.append(1) or of(take))
    run_study(tiny_study("arms=[federated]"))
    decoded = len(calls)
    run_study(tiny_study("arms=[federated]", "partition=iid", "federation.clients=2"))
    assert 0 < decoded == len(calls)
