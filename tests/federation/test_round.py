from dataclasses import replace

import numpy as np
import pytest

from fl_aver.errors import UserError
from fl_aver.federation import link
from fl_aver.federation.flower.records import fields_of
from fl_aver.tensors import load_tensors
from fl_aver.training.plan import Step
from tests.federation.protection.wiretap import Wiretap
from tests.federation.rig import Rig, TamperingGrid

UNEVEN = ("partition=dirichlet", "federation.rounds=1")


def by_hand(rig, clients):
    results = [client.train(rig.job.training, Step(number=1, round=1), rig.initial) for client in clients]
    counts = [examples for _, _, examples in results]
    assert len(set(counts)) > 1
    return {name: np.average([weights[name] for weights, _, _ in results], 0, counts) for name in rig.initial}


def assert_average_of(clients, rig, training, atol=1e-6):
    found, expected = rig.clients[0].weights(training), by_hand(rig, clients)
    for name, array in found.items():
        assert array.dtype == rig.initial[name].dtype
        if array.dtype.kind == "f":
            np.testing.assert_allclose(array, expected[name], atol=atol)


def test_one_round_is_the_weighted_average(tiny_study):
    rig = Rig(tiny_study(*UNEVEN))
    training = rig.train()
    assert_average_of(rig.clients, rig, training)


@pytest.mark.parametrize("setting", ["privacy=none", "privacy=secagg", "strategy=median"])
def test_an_integer_counter_counts_rounds(tiny_study, setting):
    rig = Rig(tiny_study("partition=dirichlet", "federation.rounds=3", setting))
    counter = rig.clients[0].weights(rig.train())["body.1.num_batches_tracked"]
    assert (counter, counter.dtype) == (3, np.int64)


def test_the_order_of_replies_changes_no_bit(tiny_study, tmp_path):
    models = []
    for backwards in (False, True):
        rig = Rig(tiny_study(f"cache_dir={tmp_path}/{backwards}"))
        training = rig.train(TamperingGrid(rig.clients, lambda *_: None, backwards))
        models.append(rig.clients[0].store(training).model.read_bytes())
    assert models[0] == models[1]


SPOILERS = {
    "not finite": lambda reply: reply.tensors["head.bias"].fill(np.nan),
    r"float32\[1\], not float32\[3\]": lambda reply: reply.tensors.update({"head.bias": np.ones(1, np.float32)}),
    "other tensors": lambda reply: reply.tensors.pop("head.bias"),
    "not a whole number": lambda reply: reply.fields.update(examples=-5),
    "malformed": lambda reply: reply.fields.pop("examples"),
    "did not answer": lambda reply: False,
}


def spoiling(names, spoil):
    return lambda name, request, reply: (
        spoil(reply) if name in names and request.metadata.message_type == "train" else None
    )


@pytest.mark.parametrize("reason", SPOILERS)
def test_a_bad_update_is_left_out_and_too_many_end_the_round(tiny_study, reason, capsys):
    rig = Rig(tiny_study(*UNEVEN, "federation.patience=0.001"))
    with (
        pytest.raises(UserError, match=f"No quorum.* 1 of 3 .*client 2: .*{reason}"),
        pytest.MonkeyPatch.context() as m,
    ):
        m.setattr(link, "RETRY_SECONDS", 0.01)
        rig.train(TamperingGrid(rig.clients, spoiling(("2", "3"), SPOILERS[reason])))
    capsys.readouterr()
    training = rig.train(TamperingGrid(rig.clients, spoiling(("3",), SPOILERS[reason])))
    assert "Left out client 3" in capsys.readouterr().err
    assert [record.client for record in rig.clients[0].store(training).history() if record.left_out] == ["3"]
    assert_average_of(rig.clients[:2], rig, training)


def test_a_round_waits_for_its_quorum_to_come_back(tiny_study, monkeypatch):
    monkeypatch.setattr(link, "RETRY_SECONDS", 0.01)
    rig, losses = Rig(tiny_study(*UNEVEN)), iter([False] * 6)
    training = rig.train(TamperingGrid(rig.clients, spoiling("123", lambda _: next(losses, None))))
    assert_average_of(rig.clients, rig, training)


def test_an_error_of_a_client_surfaces_as_it_is(tiny_study, monkeypatch):
    rig = Rig(tiny_study())
    monkeypatch.setattr("tests.tiny.TinyNetwork.embed", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        rig.train()


@pytest.mark.parametrize(("upload", "atol", "share"), [("float16", 1e-4, 0.53), ("int8", 1e-3, 0.28)])
def test_compressed_uploads_are_smaller_and_near(tiny_study, upload, atol, share):
    rig = Rig(tiny_study(*UNEVEN, f"federation.upload={upload}"))
    training = rig.train()
    assert_average_of(rig.clients, rig, training, atol)
    full = sum(array.nbytes for array in rig.initial.values())
    assert all(0 < record.bytes_sent < share * full for record in rig.clients[0].store(training).history())


@pytest.mark.parametrize(("fraction", "count"), [(0.01, 1), (0.5, 3), (0.7, 4)])
def test_a_seeded_share_of_the_clients_trains_in_each_round(tiny_study, fraction, count):
    rig = Rig(
        tiny_study("partition=iid", "federation.clients=6", "federation.rounds=4", f"federation.fraction={fraction}")
    )
    history = rig.clients[0].store(rig.train()).history()
    samples = [frozenset(record.client for record in history if record.round == number) for number in range(1, 5)]
    assert {len(sample) for sample in samples} == {count}
    assert len(set(samples)) > 1


def test_a_stopping_rule_hears_from_every_client_in_every_round(tiny_study):
    rig, asked = Rig(tiny_study("federation.fraction=0.4", "stopping.rule=validation_loss")), []
    rig.train(TamperingGrid(rig.clients, lambda name, request, _: asked.append((request.metadata.message_type, name))))
    assert [name for action, name in asked if action == "evaluate"] == ["1", "2", "3"] * 2


def test_masks_change_neither_who_validates_nor_the_best_round(tiny_study):
    settings = "partition=iid", "federation.clients=6", "federation.fraction=0.5", "stopping.rule=validation_loss"
    models, validated = [], []
    for privacy in ("none", "secagg"):
        rig = Rig(tiny_study(*settings, "federation.rounds=4", "split.validation=0.4", f"privacy={privacy}"))
        training = rig.train(grid := Wiretap(rig.clients))
        models.append(load_tensors(rig.clients[0].store(training).model))
        asked = [(name, m.metadata.message_type, fields_of(m)) for name, m, _ in grid.heard]
        validated.append(
            {(n, f["step"]["round"]) for n, a, f in asked if a == "evaluate" or f.get("kind") == "validation"}
        )
    assert validated[0] == validated[1] and len(validated[0]) == 6 * 4
    assert models[0][1] == models[1][1]
    np.testing.assert_allclose(models[0][0]["head.weight"], models[1][0]["head.weight"], atol=1e-4)


def test_clients_that_drop_out_miss_rounds(tiny_study):
    rig = Rig(tiny_study("federation.rounds=6", "federation.dropout=0.7"))
    assert 0 < len(rig.clients[0].store(rig.train()).history()) < 12


@pytest.mark.parametrize(("private", "prefix"), [("head", "head."), ("normalisation", "body.1.")])
def test_private_tensors_are_never_sent_and_stay_apart(tiny_study, private, prefix):
    rig, sent = Rig(tiny_study(f"personalisation.private=[{private}]")), set()
    training = rig.train(TamperingGrid(rig.clients, lambda _name, _request, reply: sent.update(reply.tensors)))
    assert sent == {name for name in rig.initial if not name.startswith(prefix)}
    first, second = (client.weights(training) for client in rig.clients[:2])
    assert not np.array_equal(first[f"{prefix}weight"], second[f"{prefix}weight"])
    assert np.array_equal(first["body.0.weight"], second["body.0.weight"])


def test_a_server_that_asks_for_a_private_head_gets_back_its_own(tiny_study):
    rig = Rig(tiny_study("personalisation.private=[head]"))
    weights, _, _ = rig.clients[0].train(rig.job.training, Step(number=1, round=1), rig.initial)
    assert np.array_equal(weights["head.weight"], rig.initial["head.weight"])


def test_a_private_head_is_carried_from_round_to_round(tiny_study):
    alone = ("federation.clients=1", "federation.rounds=3")
    shared, private = Rig(tiny_study(*alone)), Rig(tiny_study(*alone, "personalisation.private=[head]"))
    heads = [rig.clients[0].weights(rig.train())["head.weight"] for rig in (shared, private)]
    np.testing.assert_allclose(*heads, atol=1e-4)


def test_fine_tuning_starts_from_the_global_model(tiny_study):
    rig = Rig(tiny_study("personalisation.finetune_epochs=1", "audio.batch_size=99"))
    training = rig.train()
    tuned = rig.clients[0].weights(training)["head.weight"]
    common = replace(rig.clients[0], name="a stranger").weights(training)["head.weight"]
    # One step of Adam moves each weight by the learning rate.
    assert np.abs(tuned - common).max() == pytest.approx(0.01, rel=1e-3)
