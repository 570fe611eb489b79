"""What is private cannot be rebuilt from all that a client sent."""

import numpy as np
import pytest

from fl_aver.errors import UserError
from fl_aver.federation.flower.records import fields_of
from fl_aver.overrides import load_study
from fl_aver.shipped import CONFIG_FOLDER
from fl_aver.training.sharing import private_names
from tests.federation.protection.linear import LINEAR
from tests.federation.protection.wiretap import Wiretap
from tests.federation.rig import Rig

SHIPPED = [
    f"{modality}={file.name.removesuffix('.yaml')}"
    for modality in ("audio", "video", "text")
    for file in sorted((CONFIG_FOLDER / modality).iterdir())
    if file.name not in ("none.yaml", "hub.yaml")
]


@pytest.fixture(scope="module")
def rig_of(demo_root, tmp_path_factory):
    small = "dataset.speaker_count=2", "dataset.takes=2", "dataset.emotions=[anger,sadness]", "split.validation=0"
    common = *small, f"dataset.root={demo_root}", f"cache_dir={tmp_path_factory.mktemp('cache')}", "output_dir=unused"

    def rig(branch, private):
        modality = branch.partition("=")[0]
        others = [f"{name}=none" for name in ("audio", "video") if name != modality]
        video = ["video.mode=federated"] * (modality == "video")
        video += ["video.cropped=true"] * (branch == "video=fer_lstm")
        one = "federation.clients=1", "federation.rounds=1", f"personalisation.private={private}"
        return Rig(load_study([*common, *one, *others, branch, *video]))

    return rig


def rebuilt_and_true(rig):
    """A server that does with a client's replies whatever the client itself did."""
    training = rig.train(grid := Wiretap(rig.clients))
    learner, weights = rig.clients[0].learner(training), rig.initial
    for _, message, reply in grid.heard:
        if message.metadata.message_type == "query.statistics":
            weights = learner.absorb(weights, fields_of(message)["step"]["stage"], reply.tensors)
        elif message.metadata.message_type == "train":
            weights = weights | {name: weights[name] + change for name, change in reply.tensors.items()}
    sent = {name for _, _, reply in grid.heard for name in reply.tensors}
    return weights, rig.clients[0].weights(training), private_names(learner.network, training.personalisation), sent


@pytest.mark.parametrize("private", ["head", "normalisation"])
@pytest.mark.parametrize("branch", SHIPPED)
def test_the_server_gets_no_further_than_the_initial_values(rig_of, branch, private):
    rig = rig_of(branch, f"[{private}]")
    rebuilt, true, names, sent = rebuilt_and_true(rig)
    if not names:
        assert private == "normalisation"
        return
    assert all(np.array_equal(rebuilt[name], rig.initial[name]) for name in names)
    assert not all(np.array_equal(true[name], rig.initial[name]) for name in names)
    assert not sent & {*names, *({"class_sums", "products"} if private == "head" else {"sums", "squares"})}


def test_the_same_server_rebuilds_what_is_not_private(rig_of):
    rebuilt, true, _, _ = rebuilt_and_true(rig_of("audio=whisper", "[]"))
    assert all(np.array_equal(rebuilt[name], array) for name, array in true.items())


@pytest.mark.parametrize("private", ["head", "normalisation"])
def test_masks_sum_what_is_left(tiny_study, private):
    rigs = [Rig(tiny_study(LINEAR, f"personalisation.private=[{private}]", f"privacy={p}")) for p in ("none", "secagg")]
    plain, masked = (rig.clients[1].weights(rig.train())["head.weight"] for rig in rigs)
    np.testing.assert_allclose(masked, plain, atol=1e-3)


def test_a_network_that_does_not_say_what_its_statistics_serve_is_refused(tiny_study, monkeypatch):
    monkeypatch.setattr("fl_aver.models.discriminant.DiscriminantHead.serves", {})
    with pytest.raises(UserError, match="would give its private part away"):
        Rig(tiny_study(LINEAR, "personalisation.private=[head]")).train()
