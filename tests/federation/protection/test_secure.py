from dataclasses import replace
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from flwr.app import Message, RecordDict
from flwr.common.serde import context_from_proto, context_to_proto
from hypothesis import given
from hypothesis import strategies as st

from fl_aver.errors import UserError
from fl_aver.federation.flower.records import fields_of, pack, unpack
from fl_aver.federation.flower.transport import error_reply
from fl_aver.federation.privacy import Withheld
from fl_aver.federation.protection import masking_server, masks
from fl_aver.federation.protection.fixed_point import format_for
from fl_aver.federation.protection.ledger import Ledger
from fl_aver.federation.protection.masking_client import STAGES
from tests.federation.protection.linear import LINEAR
from tests.federation.protection.wiretap import Interruption, Wiretap, stage_of
from tests.federation.rig import Rig, TamperingGrid

UNEVEN = ("dataset.speaker_count=4", "federation.rounds=1", "federation.patience=0.001")
SECAGG = ("privacy=secagg", *UNEVEN)


def model(rig, grid=None):
    return rig.clients[0].weights(rig.train(grid))


def assert_same(first, second, atol=1e-6):
    assert first.keys() == second.keys()
    for name in first:
        assert first[name].dtype == second[name].dtype
        np.testing.assert_allclose(first[name], second[name], atol=atol, rtol=1e-5, err_msg=name)


@pytest.mark.parametrize("kind", ["statistics", "change"])
@given(st.lists(st.floats(-1, 1), min_size=1, max_size=255), st.floats(0, 60))
def test_digits_add_up_to_the_sum(kind, values, smallness):
    form = format_for(kind)
    values = np.array(values) * form.largest * (1 - 1e-9) / 2**smallness
    digits = [form.encode({"x": np.array(value)}) for value in values]
    error = len(values) * 2.0**-form.fraction_bits + 1e-13 * np.abs(values).sum()
    assert form.decode(np.sum(digits, axis=0, dtype=form.word), {"x": ()})["x"] == pytest.approx(
        values.sum(), abs=error
    )


@pytest.mark.parametrize("value", [4e10, -4e10, np.nan, np.inf])
def test_a_value_out_of_range_is_refused_and_never_clipped(value):
    with pytest.raises(UserError, match="'head' is not finite or is beyond"):
        format_for("change").encode({"head": np.array([0, value])})


def test_a_mask_is_the_chacha20_stream_of_its_seed():
    masks.apply_masks(words := np.zeros(100_000, np.uint32), [bytes(32)], [])
    # RFC 8439, appendix A.1, first vector.
    assert words[:3].tolist() == [0xADE0B876, 0x903DF1A0, 0xE56A5D40]
    assert len(np.unique(words)) > 99_990
    masks.apply_masks(words, [], [bytes(32)])
    assert not words.any()


def test_any_threshold_of_shares_gives_the_seed_and_fewer_do_not():
    seed = masks.new_seed()
    shares = masks.split(seed, count=6, threshold=4)
    for size in (3, 4, 6):
        found = {masks.recover({i: [shares[i]] for i in places})[0] for places in combinations(range(6), size)}
        assert (found == {seed}) if size >= 4 else (seed not in found)


@pytest.mark.parametrize(("clients", "each"), [(2, 1), (3, 2), (21, 20), (100, 28), (255, 32)])
def test_neighbours_are_mutual_and_join_everyone(clients, each):
    keys = [number.to_bytes(32) for number in range(clients)]
    near = [set(masks.neighbours(place, keys)) for place in range(clients)]
    assert {len(places) for places in near} == {each}
    assert all(place in near[other] for place in range(clients) for other in near[place])
    reached = {0}
    for _ in range(clients):
        reached = reached.union(*(near[place] for place in reached))
    assert len(reached) == clients


def test_a_sum_over_a_sparse_graph_is_exact_when_clients_leave(tiny_study):
    many = "partition=iid", "federation.clients=26", "split.validation=0", "dataset.speaker_count=6"
    secure, plain = Rig(tiny_study(*SECAGG, *many)), Rig(tiny_study(*UNEVEN, *many))
    found = model(
        secure, Wiretap(secure.clients, lambda *at: (at[0], stage_of(at[1])) in {("4", "vector"), ("9", "unmask")})
    )
    lost = Wiretap(plain.clients, lambda *at: (at[0], at[1].metadata.message_type) == ("4", "train"))
    assert_same(found, model(plain, lost))


def test_the_model_is_that_of_plain_averaging_and_only_masks_travel(tiny_study):
    # Far past Flower's own clipping range of 8.
    settings = ("conditions.faulty_clients=1", "conditions.update_scale=2000", "strategy=fedavgm", "split.validation=0")
    secure, plain = Rig(tiny_study(*SECAGG, *settings)), Rig(tiny_study(*UNEVEN, *settings))
    grid, expected = Wiretap(secure.clients), model(plain)
    assert max(np.abs(expected[name] - plain.initial[name]).max() for name in expected) > 8
    assert_same(model(secure, grid), expected, atol=1e-4)

    said = {key for _, _, reply in grid.heard for key in reply.fields}
    assert said == {"name", "fingerprint", "trains", "validates", "fellows", "layout"}
    arrays = np.concatenate(
        [reply.tensors["vector"] for _, message, reply in grid.heard if stage_of(message) == "vector"]
    )
    assert (arrays / 2.0**64).std() == pytest.approx(12**-0.5, rel=0.03)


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
    assert {name for _, _, reply in grid.heard for name in reply.tensors} == {"key", "envelopes", "vector", "shares"}


@pytest.mark.parametrize("stage", STAGES)
def test_a_client_may_drop_out_at_any_stage(tiny_study, stage):
    secure, plain = (Rig(tiny_study(*overrides, "split.validation=0")) for overrides in (SECAGG, UNEVEN))
    found = model(secure, Wiretap(secure.clients, lambda name, message: name == "2" and stage_of(message) == stage))
    # By the last stage its term has arrived.
    lost = Wiretap(plain.clients, lambda *at: (at[0], at[1].metadata.message_type) == ("2", "train"))
    assert_same(found, model(plain, None if stage == "unmask" else lost))


@pytest.mark.parametrize("odd", "13")
def test_the_client_with_other_tensors_is_left_out_even_if_it_comes_first(tiny_study, odd):
    def tamper(name, _message, reply):
        if name == odd and "layout" in reply.fields:
            reply.fields["layout"]["float32/more"] = [1]
            reply.tensors["vector"] = np.append(reply.tensors["vector"], np.uint64(0))

    rig = Rig(tiny_study(*SECAGG, "split.validation=0"))
    history = rig.clients[0].store(rig.train(TamperingGrid(rig.clients, tamper))).history()
    assert [record.client for record in history if record.left_out] == [odd]


def test_a_single_term_is_never_unmasked(tiny_study):
    rig = Rig(tiny_study(*SECAGG, "federation.quorum=0.1"))
    grid = Wiretap(rig.clients, lambda name, message: name != "1" and stage_of(message) == "vector")
    with pytest.raises(UserError, match="masked sum needs 2 of 3 clients"):
        rig.train(grid)
    assert "unmask" not in {stage_of(message) for _, message, _ in grid.heard}


def test_a_repeated_sum_has_the_same_clients_in_it(tiny_study):
    def loses(name, message):
        if (name, stage_of(message)) == ("3", "unmask"):
            raise Interruption
        return name == "2" and stage_of(message) == "keys"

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
    history = rig.clients[0].store(rig.train(Wiretap(rig.clients, missing("moments", "keys")))).history()
    assert [record.client for record in history if not record.left_out] == ["1", "3"] * 2


@pytest.mark.parametrize("stage", STAGES[:3])
def test_a_heads_second_statistics_wait_for_every_client_of_the_first(tiny_study, stage):
    rig = Rig(tiny_study(*SECAGG, LINEAR, "split.validation=0"))
    with pytest.raises(UserError, match=r"same clients as the one before .*client 2") as stopped:
        rig.train(grid := Wiretap(rig.clients, missing("scatter", stage)))
    assert stopped.value.may_recover
    assert {fields_of(m)["step"]["stage"] for _, m, _ in grid.heard if stage_of(m) == "unmask"} == {"moments"}
    assert not any(record.left_out for record in rig.clients[0].store(rig.train()).history())


def test_clients_themselves_refuse_second_statistics_without_one_of_them(tiny_study):
    def tamper(name, message, reply):
        if "fellows" in reply.fields:
            reply.fields["fellows"] = None
        return False if missing("scatter", "keys")(name, message) else None

    rig = Rig(tiny_study(*SECAGG, LINEAR, "split.validation=0"))
    with pytest.raises(Withheld, match="already been unmasked with other clients"):
        rig.train(TamperingGrid(rig.clients, tamper))


def test_a_sum_that_needs_a_restarted_client_starts_again(tiny_study):
    class Restarting(Wiretap):
        def send_and_receive(self, messages, *, timeout=None):
            first, *others = messages
            if restarts and stage_of(first) == "vector":
                self.contexts[first.metadata.dst_node_id].state = restarts.pop()
                with pytest.raises(Withheld) as refusal:
                    super().send_and_receive([first])
                return [error_reply(first, str(refusal.value)), *super().send_and_receive(others)]
            return super().send_and_receive([first, *others])

    restarts = [RecordDict()]
    rig = Rig(tiny_study(*SECAGG, "split.validation=0", "federation.quorum=1", "federation.patience=60"))
    history = rig.clients[0].store(rig.train(Restarting(rig.clients))).history()
    assert not restarts
    assert [record.left_out for record in history] == [False] * 3


@pytest.mark.parametrize(
    ("stage", "change", "reason"),
    [
        ("keys", lambda asked: asked.fields.update(threshold=1), "would not hide"),
        ("shares", lambda asked: asked.fields.update(seats=[2]), "would not hide"),
        ("shares", lambda asked: asked.tensors.update(keys=asked.tensors["keys"][[0, 0, 0]]), "would not hide"),
        ("shares", lambda asked: asked.fields.update(blinded=True), "belongs to another sum"),
        ("vector", lambda asked: asked.fields.update(stage="unmask"), "no keys for this sum"),
        ("unmask", lambda asked: asked.fields.update(stage="vector"), "no keys for this sum"),
    ],
)
def test_a_client_checks_the_terms_of_a_sum(tiny_study, stage, change, reason):
    class Careless(Wiretap):
        def send_and_receive(self, messages, *, timeout=None):
            first, *others = messages
            if stage_of(first) == stage:
                change(asked := unpack(first))
                first.content = pack(*asked)
            return super().send_and_receive([first, *others])

    rig = Rig(tiny_study(*SECAGG))
    with pytest.raises(Withheld, match=reason):
        rig.train(Careless(rig.clients))


def test_a_clients_keys_outlast_its_process_as_on_a_supernode(tiny_study):
    class Restarting(Wiretap):
        def send_and_receive(self, messages, *, timeout=None):
            self.contexts = {node: context_from_proto(context_to_proto(each)) for node, each in self.contexts.items()}
            return super().send_and_receive(messages)

    secure, plain = Rig(tiny_study(*SECAGG)), Rig(tiny_study(*UNEVEN))
    assert_same(model(secure, Restarting(secure.clients)), model(plain))


def test_a_spoiled_share_is_noticed(tiny_study):
    rig = Rig(tiny_study(*SECAGG))
    with pytest.raises(UserError, match="spoiled the masked sum"):
        rig.train(
            TamperingGrid(rig.clients, lambda _, m, r: r.tensors["shares"].fill(1) if "shares" in r.tensors else None)
        )


@pytest.fixture
def unmasked_sums(monkeypatch):
    """All that the server has of each sum once the masks are off."""
    sums, from_sum = [], masking_server.from_sum

    def noted(kind, summed, blinded):
        sums.append((kind, dict(summed)))
        return from_sum(kind, summed, blinded)

    monkeypatch.setattr(masking_server, "from_sum", noted)
    return sums


@pytest.mark.parametrize("stage", STAGES[:3])
def test_a_client_that_misses_a_round_does_not_give_away_its_size(tiny_study, unmasked_sums, stage):
    def loses(name, message):
        return (name, stage_of(message), fields_of(message).get("step", {}).get("round")) == ("2", stage, 2)

    rig = Rig(tiny_study(*SECAGG, "federation.rounds=2", "federation.clients=4", "split.validation=0.3"))
    training = rig.train(Wiretap(rig.clients, loses))
    sizes = [len(client.examples(training, "train")) for client in rig.clients]
    (_, whole), (_, validated), (_, partial), (_, validated_by_some) = unmasked_sums
    assert whole["totals"][0] == sum(sizes)
    factor = partial["totals"][0] / (sum(sizes) - sizes[1])
    assert abs(whole["totals"][0] - partial["totals"][0] - sizes[1]) > 1
    assert abs(factor - round(factor)) > 1e-4
    # Neither a counter nor a second sum gives the factor back.
    assert partial["int64/body.1.num_batches_tracked"] == pytest.approx(partial["totals"][0])
    held = [client.examples(training, "validation") for client in rig.clients if client.name != "2"]
    assert validated_by_some["totals"][1] / sum(map(len, held)) != pytest.approx(factor, rel=1e-3)
    # The accuracy is no fraction with the number of utterances below the line.
    accuracy = validated_by_some["totals"][2] / validated_by_some["totals"][3]
    assert abs(accuracy - Fraction(accuracy).limit_denominator(int(validated["totals"][3]))) > 1e-6


def test_nor_does_one_that_misses_the_statistics(tiny_study, unmasked_sums):
    rig = Rig(tiny_study(*SECAGG, LINEAR, "+audio.solver=descent", "split.validation=0"))
    training = rig.train(Wiretap(rig.clients, missing("moments", "keys")))
    (_, statistics), (_, change) = unmasked_sums
    told = change["totals"][0] - statistics["float32/counts"].sum()
    assert abs(told - len(rig.clients[1].examples(training, "train"))) > 1


def test_a_sampled_study_gives_the_same_bits_each_time(tiny_study, tmp_path):
    sampled = *SECAGG, "federation.clients=4", "federation.fraction=0.75"
    first, second = (model(Rig(tiny_study(*sampled, f"cache_dir={tmp_path}/{name}"))) for name in "ab")
    assert all(np.array_equal(first[name], second[name]) for name in first)


def test_a_sites_secret_is_made_once(tiny_study, tmp_path):
    job = Rig(tiny_study(*SECAGG)).job
    other = replace(job, training=replace(job.training, seed=1))
    assert Ledger(tmp_path / "a", job).secret() == Ledger(tmp_path / "a", other).secret()
    assert Ledger(tmp_path / "a", job).secret() != Ledger(tmp_path / "b", job).secret()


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
