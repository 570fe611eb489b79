from dataclasses import replace

import numpy as np
import pytest

from fl_aver.corpus.utterance import NO_SPEAKER, Utterance
from fl_aver.features.media import FileRecording
from fl_aver.inference.predictor import load_model
from fl_aver.overrides import load_study
from fl_aver.settings import settings
from fl_aver.study.run import run_study
from fl_aver.training.decision import calibrated
from fl_aver.training.examples import Examples
from fl_aver.training.held_out import held_out_scores
from fl_aver.training.loop import Learner
from tests.consortium import BANDS, LinearAudio, linear, write_site, write_take
from tests.federation.rig import Rig

CLASSES = ("anger", "fear", "sadness")


def made_up(speakers, takes):
    random = np.random.default_rng(0)
    # The last class is the first speaker's alone.
    cells = [(s, n % (3 if s == speakers[0] else 2)) for s in speakers for n in range(takes)]
    utterances = [Utterance(id=str(n), speaker=s, emotion=CLASSES[label]) for n, (s, label) in enumerate(cells)]
    rows = random.normal(size=(3, BANDS))[[label for _, label in cells]] + 2 * random.normal(size=(len(cells), BANDS))
    return Examples(utterances, list(rows[:, None].astype(np.float32)), CLASSES)


@pytest.mark.parametrize("takes", [4, 30])
def test_held_out_scores_are_those_of_a_head_that_is_fitted_without_the_speaker(takes):
    examples, learner = made_up("abcd", takes), Learner(LinearAudio(), 3, 0, 1, "cpu")
    weights = learner.absorb({}, "moments", learner.measure({}, "moments", examples))
    found = held_out_scores(learner, weights, learner.measure(weights, "scatter", examples), examples)
    for speaker, known in (("a", 2), ("c", 3)):
        own = np.array([u.speaker == speaker for u in examples.utterances])
        without = learner.absorb(
            weights, "scatter", learner.measure(weights, "scatter", examples.part(np.flatnonzero(~own)))
        )
        expected = learner.scores(without, examples.part(np.flatnonzero(own)))
        np.testing.assert_allclose(found[own, :known], expected[:, :known], atol=1e-4)
        assert np.isneginf(found[own, known:]).all()


@pytest.mark.parametrize("speaker", ["a", NO_SPEAKER])
def test_one_speaker_is_held_out_a_part_at_a_time(speaker):
    examples, learner = made_up([speaker], 24), Learner(LinearAudio(), 3, 0, 1, "cpu")
    assert np.isfinite(held_out_scores(learner, {}, learner.measure({}, "scatter", examples), examples)).all()


@settings
class StartsSolved(LinearAudio):
    """Like a fine-tuned encoder, it has the closed-form head even if it then descends."""

    def network(self, classes, pretrained=True):
        return LinearAudio().network(classes)


@pytest.mark.parametrize(("solver", "kept"), [("closed_form", True), ("descent", False)])
def test_a_lone_client_holds_speakers_out_only_if_its_head_is_the_closed_form(tiny_study, solver, kept):
    rig = Rig(tiny_study(*linear("audio")))
    client, training = rig.clients[0], replace(rig.job.training, branch=StartsSolved(solver=solver))
    assert client.train_alone(training)
    assert client.private_store(training).held_out.exists() == kept


def test_a_lone_modality_keeps_its_own_temperature_in_the_fusion():
    rows, absent = np.array([[0.8, 0.2, 0], [0.8, 0.2, 0]]), np.array([[0.8, 0.2, 0], [np.nan] * 3])
    found = calibrated({"audio": rows, "video": absent, "fused": rows}, {"audio": 2, "video": 1, "fused": 0.5})
    np.testing.assert_allclose(found["fused"], [[16 / 17, 1 / 17, 0], [2 / 3, 1 / 3, 0]])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("calibration")
    write_site(root, "site", CLASSES, speakers=12, takes=8, suffix=".mkv", noise=3)

    def run(*overrides):
        corpus = "dataset=folder", f"dataset.root={root}/site", "split.folds=3", *linear("audio"), *linear("video")
        folders = f"cache_dir={root}/cache", f"output_dir={tmp_path_factory.mktemp('run')}"
        return run_study(load_study(["experiment=best", *corpus, *folders, "device=cpu", *overrides]))

    return run


@pytest.mark.parametrize("temperature", [0.2, 20])
def test_confidence_matches_accuracy_however_sure_the_heads_are(study, temperature):
    run = study(
        f"+audio.temperature={temperature}", f"+video.temperature={temperature}", "arms=[federated,centralized]"
    )
    decisions = run.decisions.assign(right=run.decisions.label == run.decisions.predicted)
    means = decisions.groupby(["arm", "branch"], observed=True)[["right", "confidence"]].mean()
    assert means.right.between(0.45, 0.9).all()
    np.testing.assert_allclose(means.confidence, means.right, atol=0.06)
    np.testing.assert_allclose(means.loc["federated"], means.loc["centralized"], atol=1e-4)


def test_the_temperatures_come_from_a_masked_sum_too(study):
    plain, masked = (study("arms=[federated]", *privacy) for privacy in ([], ["privacy=secagg"]))
    np.testing.assert_allclose(masked.decisions.confidence, plain.decisions.confidence, atol=1e-3)


@pytest.mark.parametrize("exported", [False, True])
def test_unfamiliar_input_is_marked_and_gets_less_confidence(study, tmp_path, exported):
    def answers(*overrides):
        folder = study("arms=[federated]", *overrides).folder
        if exported:
            from fl_aver.inference.export import export_model

            export_model(folder, folder := tmp_path / f"export{len(overrides)}")
        model = load_model(folder, checked=False)
        return [model.predict(FileRecording(path, ())) for path in (near, far)]

    near = write_take(tmp_path / "near.wav", "site", "new", "fear", noise=2)
    far = write_take(tmp_path / "far.wav", "site", "new", "fear", noise=9)
    if exported:
        pytest.importorskip("onnxruntime")
    (usual, strange), unmarked = answers("+audio.familiar=2.5"), answers()
    assert (usual.unfamiliar, strange.as_json()["unfamiliar"], unmarked[1].unfamiliar) == ((), ["audio"], ())
    assert usual.probabilities == pytest.approx(unmarked[0].probabilities, abs=1e-5)
    assert max(strange.probabilities.values()) < max(unmarked[1].probabilities.values())
