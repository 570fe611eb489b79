import hashlib
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import ConfigRecord, Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key, Stage
from hypothesis import given
from hypothesis import strategies as st

from fl_aver.errors import UserError
from fl_aver.federation.flower.records import fields_of
from fl_aver.federation.privacy import Withheld
from fl_aver.federation.protection import masks
from fl_aver.federation.protection.fixed_point import BASE, format_for
from fl_aver.federation.protection.masking_server import MaskedSum
from fl_aver.federation.protection.masks import expand
from tests.federation.protection.linear import LINEAR
from tests.federation.protection.wiretap import Interruption, Wiretap, stage_of
from tests.federation.rig import Rig

UNEVEN = ("dataset.speaker_count=4", "federation.rounds=1", "federation.patience=0.001")
SECAGG = ("privacy=secagg", *UNEVEN)


def model(rig, grid=None):
    return rig.clients[0].weights(rig.train(grid))


def assert_same(first, second, atol=1e-6):
    assert first.keys() == second.keys()
    for name in first.keys() - {"body.1.num_batches_tracked"}:
        assert first[name].dtype == second[name].dtype
        np.testing.assert_allclose(first[name], second[name], atol=atol, rtol=1e-5, err_msg=name)


@pytest.mark.parametrize("kind", ["statistics", "change"])
@given(st.lists(st.floats(-1, 1), min_size=1, max_size=255), st.floats(0, 60))
def test_digits_add_up_to_the_sum(kind, values, smallness):
    form = format_for(kind)
    values = np.array(values) * form.largest * (1 - 1e-9) / 2**smallness
    digits = [form.encode({"x": np.array(value)}) for value in values]
    assert np.abs(digits).max() <= BASE / 2
    error = len(values) * 2.0**-form.fraction_bits + 1e-13 * np.abs(values).sum()
    assert form.decode(sum(digits), {"x": ()})["x"] == pytest.approx(values.sum(), abs=error)


@pytest.mark.parametrize("value", [2e8, -2e8, np.nan, np.inf])
def test_a_value_out_of_range_is_refused_and_never_clipped(value):
    with pytest.raises(UserError, match="'head' is not finite or is beyond"):
        format_for("change").encode({"head": np.array([0, value])})


def test_a_mask_is_the_chacha20_stream_of_its_whole_seed(monkeypatch):
    # Flower would fold these two to the same 32 bits.
    first, second = (expand(seed, 2**32, [(1000,)])[0] for seed in (bytes(32), b"same" * 8))
    assert (first != second).all()
    monkeypatch.setattr(masks, "hashlib", SimpleNamespace(sha256=lambda _: SimpleNamespace(digest=lambda: bytes(32))))
    # RFC 8439, appendix A.1, first vector.
    assert [part.tolist() for part in expand(b"", 2**32, [(1,), (2,)])] == [[0xADE0B876], [0x903DF1A0, 0xE56A5D40]]


def test_both_sides_expand_every_mask_from_its_whole_seed(tiny_study, monkeypatch):
    seeds = []
    monkeypatch.setattr(masks, "hashlib", SimpleNamespace(sha256=lambda s: seeds.append(s) or hashlib.sha256(s)))
    Rig(tiny_study(*SECAGG, "split.validation=0")).train()
    # A client and the server share each of three own masks, and two clients each of three pairs' masks.
    assert [seeds.count(seed) for seed in set(seeds)] == [2] * 6
    assert min(map(len, seeds)) >= 32


def test_the_model_is_that_of_plain_averaging_and_only_masks_travel(tiny_study):
    # Far past Flower's own clipping range of 8.
    settings = ("conditions.faulty_clients=1", "conditions.update_scale=2000", "strategy=fedavgm", "split.validation=0")
    secure, plain = Rig(tiny_study(*SECAGG, *settings)), Rig(tiny_study(*UNEVEN, *settings))
    grid, expected = Wiretap(secure.clients), model(plain)
    assert max(np.abs(expected[name] - plain.initial[name]).max() for name in expected) > 8
    assert_same(model(secure, grid), expected, atol=1e-4)

    said = {key for _, _, reply in grid.heard for key in reply.fields}
    assert said == {"name", "fingerprint", "trains", "validates", "fellows", "layout"}
    arrays = np.concatenate([array for _, _, reply in grid.heard for array in reply.tensors.values()])
    assert (arrays / 2**32).std() == pytest.approx(12**-0.5, rel=0.03)


def test_losses_and_validation_scores_are_those_of_the_federation(tiny_study):
    rigs = [Rig(tiny_study(*overrides, "split.validation=0.3")) for overrides in (SECAGG, UNEVEN)]
    secure, plain = (rig.clients[0].store(rig.train()).history() for rig in rigs)
    for field, subset in (("loss", "train"), ("validation_loss", "validation")):
        sizes = [len(client.examples(rigs[1].job.training, subset)) for client in rigs[1].clients]
        pooled = np.average([getattr(record, field) for record in plain], weights=sizes)
        assert [getattr(record, field) for record in secure] == pytest.approx([pooled] * 3, rel=1e-4)


def test_statistics_are_summed_under_masks_too(tiny_study):
    secure, plain = Rig(tiny_study(*SECAGG, LINEAR)), Rig(tiny_study(*UNEVEN, LINEAR))
    grid = Wiretap(secure.clients)
    assert_same(model(secure, grid), model(plain), atol=1e-3)
    assert {array.dtype.name for _, _, reply in grid.heard for array in reply.tensors.values()} == {"uint32"}


@pytest.mark.parametrize("stage", Stage.all())
def test_a_client_may_drop_out_at_any_stage(tiny_study, stage):
    secure, plain = (Rig(tiny_study(*overrides, "split.validation=0")) for overrides in (SECAGG, UNEVEN))
    found = model(secure, Wiretap(secure.clients, lambda name, message: name == "2" and stage_of(message) == stage))
    # By the last stage its term has arrived.
    lost = Wiretap(plain.clients, lambda *at: (at[0], at[1].metadata.message_type) == ("2", "train"))
    assert_same(found, model(plain, None if stage == Stage.UNMASK else lost))


def test_a_single_term_is_never_unmasked(tiny_study, caplog):
    rig = Rig(tiny_study(*SECAGG, "federation.quorum=0.1"))
    grid = Wiretap(rig.clients, lambda name, message: name != "1" and stage_of(message) == Stage.COLLECT_MASKED_VECTORS)
    with pytest.raises(UserError, match="masked sum needs 2 of 3 clients"):
        rig.train(grid)
    assert Stage.UNMASK not in {stage_of(message) for _, message, _ in grid.heard}
    assert "Insufficient" not in caplog.text


def test_a_repeated_sum_has_the_same_clients_in_it(tiny_study):
    def loses(name, message):
        if (name, stage_of(message)) == ("3", Stage.UNMASK):
            raise Interruption
        return name == "2" and stage_of(message) == Stage.SETUP

    rig = Rig(tiny_study(*SECAGG, "split.validation=0"))
    with pytest.raises(Interruption):
        rig.train(Wiretap(rig.clients, loses))
    history = rig.clients[0].store(rig.train(Wiretap(rig.clients))).history()
    assert [record.client for record in history if not record.left_out] == ["1", "3"]


def missing(stage_of_head, stage_of_sum):
    def loses(name, message):
        step = fields_of(message).get("step", {})
        return (name, step.get("stage"), stage_of(message)) == ("2", stage_of_head, stage_of_sum)

    return loses


def test_a_client_that_missed_a_heads_first_statistics_is_in_none(tiny_study):
    rig = Rig(tiny_study(*SECAGG, LINEAR, "split.validation=0"))
    history = rig.clients[0].store(rig.train(Wiretap(rig.clients, missing("moments", Stage.SETUP)))).history()
    assert [record.client for record in history if not record.left_out] == ["1", "3"] * 2


@pytest.mark.parametrize("stage", Stage.all()[:3])
def test_a_heads_second_statistics_wait_for_every_client_of_the_first(tiny_study, stage):
    rig = Rig(tiny_study(*SECAGG, LINEAR, "split.validation=0"))
    with pytest.raises(UserError, match=r"same clients as the one before .*client 2") as stopped:
        rig.train(grid := Wiretap(rig.clients, missing("scatter", stage)))
    assert stopped.value.may_recover
    assert {fields_of(m)["step"]["stage"] for _, m, _ in grid.heard if stage_of(m) == Stage.UNMASK} == {"moments"}
    assert not any(record.left_out for record in rig.clients[0].store(rig.train()).history())


def test_clients_themselves_refuse_second_statistics_without_one_of_them(tiny_study, monkeypatch):
    monkeypatch.setattr(MaskedSum, "_keep_to_earlier_clients", lambda *_: None)
    rig = Rig(tiny_study(*SECAGG, LINEAR, "split.validation=0"))
    with pytest.raises(Withheld, match="already been unmasked with other clients"):
        rig.train(Wiretap(rig.clients, missing("scatter", Stage.SETUP)))


def test_a_sum_that_needs_a_restarted_client_starts_again(tiny_study):
    class Restarting(Wiretap):
        def send_and_receive(self, messages, *, timeout=None):
            first, *others = messages
            if restarts and stage_of(first) == Stage.COLLECT_MASKED_VECTORS:
                self.contexts[first.metadata.dst_node_id].state = restarts.pop()
                with pytest.raises(Withheld) as refusal:
                    super().send_and_receive([first])
                error = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, str(refusal.value))
                return [Message(error, reply_to=first), *super().send_and_receive(others)]
            return super().send_and_receive([first, *others])

    restarts = [RecordDict()]
    rig = Rig(tiny_study(*SECAGG, "split.validation=0", "federation.quorum=1", "federation.patience=60"))
    history = rig.clients[0].store(rig.train(Restarting(rig.clients))).history()
    assert not restarts
    assert [record.left_out for record in history] == [False] * 3


@pytest.mark.parametrize(
    ("stage", "change", "reason"),
    [
        (Stage.SETUP, {Key.THRESHOLD: 1}, "would not hide"),
        (Stage.SETUP, {Key.MOD_RANGE: 2}, "other ranges"),
        (Stage.UNMASK, {Key.DEAD_NODE_ID_LIST: [3]}, "unmask a single client"),
    ],
)
def test_a_client_checks_the_terms_of_a_sum(tiny_study, stage, change, reason):
    class Careless(Wiretap):
        def send_and_receive(self, messages, *, timeout=None):
            for message in (messages := list(messages)):
                if stage_of(message) == stage:
                    message.content[RECORD_KEY_CONFIGS] = ConfigRecord(
                        {**message.content[RECORD_KEY_CONFIGS], **change}
                    )
            return super().send_and_receive(messages)

    rig = Rig(tiny_study(*SECAGG))
    with pytest.raises(Withheld, match=reason):
        rig.train(Careless(rig.clients))


@pytest.mark.parametrize("action", ["train", "evaluate", "query.statistics"])
@pytest.mark.parametrize("privacy", ["secagg", "dp"])
def test_a_protected_client_has_no_open_route(tiny_study, privacy, action):
    def stop(_name, message):
        if "kind" in fields_of(message):
            raise Interruption

    rig = Rig(tiny_study(f"privacy={privacy}"))
    with pytest.raises(Interruption):
        rig.train(grid := Wiretap(rig.clients, stop))
    asked = grid.heard[-1][1]
    with pytest.raises(Withheld, match="nothing but its terms"):
        grid.send_and_receive([Message(asked.content, asked.metadata.dst_node_id, action)])


def test_too_small_a_sample_is_refused(tiny_study):
    with pytest.raises(UserError, match=r"needs 3 to 255 clients .* here are 2"):
        Rig(tiny_study("privacy=secagg", "federation.fraction=0.7")).train()


def test_simulated_drop_outs_skip_the_rounds_that_lack_a_quorum(tiny_study):
    rig = Rig(tiny_study("privacy=secagg", "federation.rounds=5", "federation.dropout=0.5", "split.validation=0"))
    rounds = [record.round for record in rig.clients[0].store(rig.train()).history() if not record.left_out]
    assert 0 < len(set(rounds)) < 5
    assert min(map(rounds.count, rounds)) >= 2
