"""Sites whose processors differ, and so take other paths through the AVER audio network."""

from dataclasses import replace

import numpy as np

from fl_aver.training.client_state import Workspace
from tests.federation.rig import Rig, TamperingGrid

PROCESSORS = ("AVX2", "AVX512", "AVX512_BF16")


def test_each_processor_has_its_own_cache_keys(tiny_study):
    rig = Rig(tiny_study())
    moved = [replace(rig.clients[0], workspace=Workspace(rig.workspace.cache_dir, "cpu", name)) for name in PROCESSORS]
    assert len({client.store(rig.job.training).folder for client in moved}) == 3


def test_sites_with_three_processors_train_nearly_the_model_of_one(tiny_study, monkeypatch):
    def change(processors):
        def now_on(name):
            monkeypatch.setattr("fl_aver.models.audio_cnn.instruction_set", lambda: name)

        sites = [
            replace(client, workspace=replace(client.workspace, processor=name))
            for client, name in zip(rig.clients, processors, strict=True)
        ]
        now_on(processors[0])
        # This grid asks one site after the other.
        training = rig.train(TamperingGrid(sites, lambda name, *_: now_on(processors[int(name) % 3])))
        assert not any(record.left_out for record in sites[0].store(training).history())
        weights = sites[0].weights(training)
        return np.concatenate([(weights[name] - array).ravel() for name, array in rig.initial.items()])

    aver = "audio._target_=fl_aver.branches.audio_cnn.AudioCnn", "audio.optimizer=sgd"
    rig = Rig(tiny_study(*aver, "federation.rounds=1"))
    mixed, alike = change(PROCESSORS), change(["AVX512"] * 3)
    assert 1e-4 < np.linalg.norm(mixed - alike) / np.linalg.norm(alike) < 0.1
