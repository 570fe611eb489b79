from dataclasses import replace

import numpy as np
import pytest

from fl_aver.branches.cnn_lstm import CnnLstm
from fl_aver.branches.fer_lstm import FerLstm
from fl_aver.branches.mel_cnn import MelCnn
from fl_aver.branches.minilm import MiniLm
from fl_aver.corpus.load import load_corpus
from fl_aver.corpus.utterance import Utterance
from fl_aver.features.media import FileRecording
from fl_aver.inference.predictor import load_model
from fl_aver.overrides import load_study
from fl_aver.study.jobs import plan_jobs
from fl_aver.study.preparation import populate, prepare_corpus
from fl_aver.study.run import run_study
from fl_aver.training.client import Client
from fl_aver.training.client_state import Workspace
from fl_aver.training.examples import Examples
from fl_aver.training.loop import Learner

SMALL = ("experiment=mmer", "dataset.speaker_count=3", "dataset.takes=3", "dataset.emotions=[anger,happiness,sadness]")


@pytest.fixture(scope="module")
def mmer_study(demo_root, tmp_path_factory):
    folders = (f"dataset.root={demo_root}", f"cache_dir={tmp_path_factory.mktemp('cache')}")
    quick = ("video.cropped=true", "federation.rounds=1", "arms=[federated]", "stopping.rule=epochs", "device=cpu")
    quick += ("stopping.plateau_patience=null", "split.validation=0", "embeddings=false", "video.dagan_epochs=1")
    return lambda *extra: load_study([*SMALL, *folders, *quick, f"output_dir={tmp_path_factory.mktemp('run')}", *extra])


@pytest.mark.parametrize("overrides", [("video.augmentation=dagan",), ("fusion=early", "text=minilm")])
def test_predict_and_export_give_the_studys_own_answers(mmer_study, overrides, tmp_path):
    pytest.importorskip("onnxruntime")
    from fl_aver.inference.export import export_model

    study = mmer_study(*overrides)
    run = run_study(study)
    export_model(run.folder, tmp_path)
    takes = {u.id: u for u in load_corpus(study.dataset, study.cache_dir).utterances}
    rows = run.predictions.query("branch == 'fused'").head(3)
    for path in (run.folder, tmp_path / "float"):
        model = load_model(path, checked=False)
        assert model.modalities == tuple(study.branches)
        for name, expected in zip(rows["utterance"], rows.filter(like="p_").to_numpy(), strict=True):
            found = model.predict(FileRecording.of(takes[name])).probabilities
            np.testing.assert_allclose(list(found.values()), expected, atol=2e-3)
        words_alone = model.predict(FileRecording(transcript="I am glad."))
        assert words_alone.modalities == ["text"]
        assert sum(words_alone.probabilities.values()) == pytest.approx(1)


def test_generated_faces_come_from_training_data_and_go_only_there(mmer_study):
    study = mmer_study("video.augmentation=dagan", "video.dagan_epochs=8")
    workspace = Workspace(study.cache_dir, "cpu")
    population = populate(study, prepare_corpus(study, workspace), workspace)
    (jobs,) = plan_jobs(study, population.classes, 1).values()
    client, training = population.clients[0], jobs[1].training
    holding = client.holding(training)
    real, enlarged = client.examples_of(training, holding.train), client.examples(training, "train")
    np.testing.assert_array_equal(enlarged.counts, 2 * real.counts)
    first, made = enlarged.windows[0].astype(float)
    assert np.abs(first - made).mean() > 0 and np.corrcoef(first.ravel(), made.ravel())[0, 1] > 0.8
    assert len(client.examples(training, "test")) == len(holding.test)

    # Under another key, so that it is fitted again.
    again = Client(client.name, {(0, 0): replace(holding, test=(), validation=holding.test)}, workspace)
    assert again.fingerprint(training) != client.fingerprint(training)
    np.testing.assert_array_equal(again.examples(training, "train").windows, enlarged.windows)


def test_faces_are_generated_anew_without_the_takes_that_a_site_withholds(mmer_study):
    study = mmer_study("video.augmentation=dagan")
    workspace = Workspace(study.cache_dir, "cpu")
    population = populate(study, prepare_corpus(study, workspace), workspace)
    (jobs,) = plan_jobs(study, population.classes, 1).values()
    client, training = population.clients[0], jobs[1].training
    takes = client.holding(training).train
    everything, shared = (client.examples_of(training, part, with_copies=True) for part in (takes, takes[1:]))
    np.testing.assert_array_equal(shared.counts, everything.counts[1:])
    assert not np.array_equal(shared.windows[0], everything.windows[1])


def stripes(random, label, shape):
    """Across or along, which survives every augmentation."""
    pattern = np.indices(shape)[-1 - label] // (shape[-1] // 8) % 2
    return pattern + 0.3 * random.random(shape)


@pytest.mark.parametrize(
    ("branch", "window"),
    [
        (MelCnn(), lambda random, label: 3 * stripes(random, label, (64, 64)) - 6),
        (
            FerLstm(augmentation="transforms"),
            lambda random, label: (150 * stripes(random, label, (3, 48, 48))).astype(np.uint8),
        ),
        (CnnLstm(lr=0.01), lambda random, label: random.integers(1 + 9 * label, 9 + 9 * label, (32, 2))),
        (MiniLm(), lambda random, label: random.normal(2 * label - 1, 1, 3072)),
    ],
)
def test_each_network_learns_what_tells_two_classes_apart(branch, window):
    random, labels = np.random.default_rng(0), np.arange(8) % 2
    takes = [Utterance(id=str(index), speaker="", emotion="ab"[label]) for index, label in enumerate(labels)]
    seen, unseen = (Examples(takes, [window(random, label)[None] for label in labels], "ab") for _ in range(2))
    learner = Learner(replace(branch, batch_size=4), 2, 0, 1, "cpu")
    weights, _ = learner.descend({}, seen, 12, 0)
    np.testing.assert_array_equal(learner.scores(weights, unseen).argmax(axis=1), labels)


@pytest.mark.parametrize("size", [48, 96, 192])
def test_every_crop_size_has_a_network(size):
    import torch

    assert FerLstm(size=size).network(6)(torch.zeros(2, 5, size, size, dtype=torch.uint8)).shape == (2, 6)
