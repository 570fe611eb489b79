import json
import math
import random
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import optimize, stats

from fl_aver.api import simulate
from fl_aver.errors import UserError
from fl_aver.federation.flower.records import fields_of
from fl_aver.federation.privacy import Withheld
from fl_aver.federation.protection import gradients, ledger, releases
from fl_aver.federation.protection.accounting import affordable_cost
from fl_aver.federation.protection.minimum import Minimum, Safeguards
from fl_aver.federation.protection.noise import secure_normal
from fl_aver.federation.protection.units import Units
from fl_aver.federation.request import Request
from fl_aver.models.linear_head import LinearHead
from fl_aver.models.network import Network
from fl_aver.overrides import load_study
from fl_aver.study.jobs import plan_jobs
from fl_aver.training.examples import Examples
from tests.federation.protection.linear import LINEAR
from tests.federation.protection.wiretap import Interruption, Wiretap
from tests.federation.rig import Rig
from tests.tiny import WITH_VIDEO

DP = ("privacy=dp", "privacy.head_rounds=3")
UNMASKED = (*DP, "privacy.secure_aggregation=false")


def flat(tensors):
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])


def epsilon_by_integration(deviations, delta):
    """Knows neither dp-accounting nor a closed form: it integrates over the privacy loss of the Gaussians."""
    mean = sum(1 / (2 * deviation**2) for deviation in deviations)
    loss = stats.norm(mean, math.sqrt(2 * mean))
    return optimize.brentq(
        lambda e: loss.expect(lambda x: -math.expm1(e - x), lb=e, ub=e + 60) - delta, 0, 30, rtol=1e-5
    )


@pytest.mark.parametrize("unit", ["utterance", "speaker", "client"])
@pytest.mark.parametrize(
    ("branch", "kind"), [((), "gradient"), *(((LINEAR,), kind) for kind in ("gradient", "lengths", "mean"))]
)
def test_one_unit_moves_the_unnoised_sum_by_no_more_than_the_noise_assumes(tiny_study, unit, branch, kind):
    rig = Rig(tiny_study(*UNMASKED, *branch, f"privacy.unit={unit}", "federation.clients=1", "privacy.clip=0.01"))
    (client,), (place, holding) = rig.clients, *rig.clients[0].holdings.items()
    asked = rig.initial | {"asked/centre": np.ones(32), "asked/radius": np.array(5.0)}

    def summed(utterances):
        holder = replace(client, holdings={place: replace(holding, train=tuple(utterances))})
        return flat(releases.bounded_sum(Request(holder, rig.job, {"kind": kind}, asked), rig.job.privacy))

    owner = {"utterance": lambda u: u.id, "speaker": lambda u: u.speaker, "client": lambda _: ""}[unit]
    assert client.examples(rig.job.training, "train").counts.max() > 1
    whole = summed(holding.train)
    for left_out in sorted(set(map(owner, holding.train)))[:4]:
        moved = np.linalg.norm(whole - summed(u for u in holding.train if owner(u) != left_out))
        assert 0.8 < moved <= 1


@pytest.mark.parametrize("wild", [1.0, 1e12, 1e30, np.inf, np.nan])
def test_the_quick_path_of_a_linear_head_is_exact_and_bounds_wild_features(tiny_study, monkeypatch, wild):
    utterances = Rig(tiny_study()).clients[0].holdings[0, 0].train[:6]
    windows = [np.random.default_rng(n).normal(size=(3 - n % 3, 8)).astype(np.float32) for n in range(6)]
    windows[0] = windows[0] * np.float32(wild)
    network = LinearHead(8, 3).eval()
    network.class_weights.copy_(torch.tensor([0.1, 1, 3]))

    def summed(first):
        examples = Examples(utterances[first:], windows[first:], ("anger", "happiness", "sadness"))
        with torch.no_grad():
            return flat(gradients.clipped_gradients(network, Units.of(examples, "utterance", "cpu"), longest=2.0))

    quick = summed(0)
    assert np.linalg.norm(quick - summed(1)) <= 1
    monkeypatch.setattr(gradients, "is_linear", lambda _: False)
    assert np.linalg.norm(summed(0) - summed(1)) <= 1
    # That length overflows in the general path, where the unit then counts for nothing.
    if wild != 1e30:
        np.testing.assert_allclose(quick, summed(0), atol=1e-5)


def test_a_recurrent_network_is_left_in_evaluation_mode():
    class Recurrent(Network):
        def embed(self, windows):
            return self.memory(windows)[0]

    network = Recurrent()
    network.memory, network.head = torch.nn.LSTM(8, 4), torch.nn.Linear(4, 1)
    examples = Examples([SimpleNamespace(id="1", speaker="1", emotion="fear")], [np.ones((2, 8), "f4")], ("fear",))
    gradients.clipped_gradients(network.eval(), Units.of(examples, "utterance", "cpu"), longest=1.0)
    assert not network.memory.training


def test_the_noise_is_normal_and_follows_no_seed():
    def seeded():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        return secure_normal((200_000,))

    first, second = seeded(), seeded()
    assert stats.kstest(first, "norm").statistic < 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02


@pytest.mark.parametrize(("overrides", "terms"), [(UNMASKED, 1), (DP, 2), ((*DP, "privacy.shared_noise=false"), 1)])
def test_epsilon_agrees_with_an_independent_calculation(tiny_study, monkeypatch, overrides, terms):
    """From the noise that one client really adds over a whole study. `terms` clients' noise is in every sum."""
    deviations, release = [], releases.release

    def noted(request, privacy, sharers):
        sent = release(request, privacy, sharers)
        if request.client.name == "1":
            deviations.append(np.median(flat(sent) - flat(releases.bounded_sum(request, privacy))) * terms**0.5)
        return sent

    monkeypatch.setattr(releases, "secure_normal", np.ones)
    monkeypatch.setattr(releases, "release", noted)
    settings = (LINEAR, *WITH_VIDEO, "video.mode=federated", "privacy.epsilon=3", "arms=[federated]")
    stated = simulate(tiny_study(*overrides, *settings)).summary["privacy"]
    assert len(deviations) == (3 + 3) + 2
    assert epsilon_by_integration(deviations, stated["delta"]) == pytest.approx(stated["epsilon"], rel=1e-3) == 3


def test_nothing_but_noisy_sums_depends_on_the_data(tiny_study):
    rig = Rig(tiny_study(*UNMASKED, LINEAR, "split.validation=0.3"))
    empty = replace(rig.clients[1], holdings={})
    rig.train(grid := Wiretap([rig.clients[0], empty]))

    def said_by(client):
        replies = [reply for name, _, reply in grid.heard if name == client.name]
        assert all(np.all(array != 0) for reply in replies for array in reply.tensors.values())
        return [
            (reply.fields | {"name": "", "fingerprint": ""}, {name: a.shape for name, a in reply.tensors.items()})
            for reply in replies
        ]

    assert said_by(rig.clients[0]) == said_by(empty)


def test_normalisation_statistics_stay_as_they_began(tiny_study):
    rig = Rig(tiny_study(*UNMASKED))
    weights = rig.clients[0].weights(rig.train())
    unchanged = {name for name, array in weights.items() if np.array_equal(array, rig.initial[name])}
    assert unchanged == {f"body.1.{name}" for name in ("running_mean", "running_var", "num_batches_tracked")}


def test_without_the_noise_a_head_finds_its_normaliser_and_learns(tiny_study, no_noise):
    rig = Rig(tiny_study(*UNMASKED, LINEAR, "privacy.epsilon=1000", "privacy.head_rounds=12", "privacy.head_lr=0.1"))
    training = rig.train()
    weights, held = rig.clients[0].weights(training), [client.examples(training, "train") for client in rig.clients]
    features = np.concatenate([np.concatenate(examples.windows) for examples in held])
    standard = (features - weights["standardiser.mean"]) / weights["standardiser.scale"]
    assert np.sqrt(np.square(standard).mean()) == pytest.approx(1, abs=0.3)
    right = [
        rig.clients[0].predict(training, examples, np.ones(3, bool)).argmax(axis=1) == examples.labels
        for examples in held
    ]
    assert np.concatenate(right).mean() > 0.6


@pytest.fixture
def site(tmp_path):
    return lambda **rules: (
        lambda name: Safeguards(Minimum(**{"secure_aggregation": False} | rules), tmp_path / "sites" / name)
    )


def spent(safeguards):
    return sum(json.loads((safeguards.folder / "ledger.json").read_text())["costs"].values())


@pytest.mark.parametrize("kind", ["distances", "gradient"])
def test_a_repeated_step_gets_the_same_release_and_costs_nothing(tiny_study, site, kind):
    def interrupt(name, message):
        if (name, fields_of(message).get("kind")) == ("3", kind):
            raise Interruption

    rig = Rig(tiny_study(*UNMASKED, LINEAR))
    with pytest.raises(Interruption):
        rig.train(first := Wiretap(rig.clients, interrupt, site()))
    rig.train(second := Wiretap(rig.clients, safeguards=site()))
    again = next(r for name, message, r in second.heard if (name, fields_of(message).get("kind")) == ("3", kind))
    assert np.array_equal(flat(first.heard[-1][2].tensors), flat(again.tensors))
    assert spent(site()("3")) == pytest.approx(rig.job.privacy.cost)
    assert not list(site()("3").folder.glob("*.safetensors"))


@pytest.mark.parametrize("write", ["save_tensors", "replacing"])
@pytest.mark.parametrize("answered_before", [False, True])
def test_a_kill_at_either_write_charges_each_sent_release_once(tiny_study, tmp_path, write, answered_before):
    def kill(*_):
        raise Interruption

    def release():
        return account.release("kind", "question", 1.0, 9.0, lambda: {"sum": secure_normal((2,))})["sum"].tobytes()

    account, sent = ledger.Ledger(tmp_path / "site", Rig(tiny_study(*UNMASKED)).job), set()
    if answered_before:
        sent.add(release())
        account.drop_answers()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interruption):
        patch.setattr(ledger, write, kill)
        release()
    sent |= {release(), release()}
    assert account.spent()[0] == len(sent) == 1 + answered_before


@pytest.mark.parametrize("joint", [True, False])
def test_a_site_whose_data_makes_it_fail_answers_like_one_without_data(tiny_study, site, monkeypatch, capsys, joint):
    rig = Rig(tiny_study(*UNMASKED))
    rig.job = replace(rig.job, joint=joint)
    monkeypatch.setattr("tests.tiny.TinyNetwork.embed", lambda *_: 1 / 0)
    rig.train(grid := Wiretap([rig.clients[0], replace(rig.clients[1], holdings={})], safeguards=site()))
    failing, empty = (
        [(r.fields | {"name": "", "fingerprint": ""}, list(r.tensors)) for name, _, r in grid.heard if name == client]
        for client in "12"
    )
    assert failing == empty
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_a_server_that_starts_over_finds_the_budget_used_up(tiny_study, site):
    rig = Rig(tiny_study(*UNMASKED))
    rig.train(Wiretap(rig.clients, safeguards=site()))
    shutil.rmtree(rig.workspace.cache_dir / "trainings")
    rig.job = replace(rig.job, federation=replace(rig.job.federation, timeout=5, quorum=0.5))
    with pytest.raises(Withheld, match="budget of this training is used up"):
        rig.train(Wiretap(rig.clients, safeguards=site()))


def test_a_site_counts_every_study_against_its_largest_epsilon(tiny_study, site):
    rules = site(largest_epsilon=9)
    first, second = (Rig(tiny_study(*UNMASKED, f"seeds=[{seed}]")) for seed in (0, 1))
    rules("1").admit([first.job])
    with pytest.raises(Withheld, match=r"would take the site to epsilon 12\.3.* spent 0 "):
        rules("1").admit([first.job, second.job])
    first.train(Wiretap(first.clients, safeguards=rules))
    rules("1").admit([first.job])
    with pytest.raises(Withheld, match="has spent 8 "):
        rules("1").admit([second.job])
    with pytest.raises(Withheld, match="site's privacy budget is used up"):
        second.train(Wiretap(second.clients, safeguards=rules))
    assert spent(rules("1")) <= rules("1").minimum.allowance


def test_a_damaged_ledger_is_no_fresh_budget(tiny_study, site):
    rig, folder = Rig(tiny_study(*UNMASKED)), site()("1").folder
    folder.mkdir(parents=True)
    (folder / "ledger.json").write_text('{"costs": ')
    with pytest.raises(UserError, match=r"ledger\.json is damaged"):
        rig.train(Wiretap(rig.clients, safeguards=site()))


@pytest.mark.parametrize(
    ("rules", "offer", "reason"),
    [
        ({"secure_aggregation": True}, (), "demands secure aggregation"),
        ({"secure_aggregation": True}, UNMASKED, "demands secure aggregation"),
        ({"largest_epsilon": 8}, ("privacy=secagg",), "demands privacy=dp"),
        ({"largest_epsilon": 8, "unit": "speaker"}, DP, "demands privacy.unit=speaker"),
        ({"largest_epsilon": 8, "shared_noise": False}, DP, "all the noise itself"),
    ],
)
def test_a_site_refuses_every_message_of_a_study_that_offers_less(tiny_study, site, rules, offer, reason):
    rig = Rig(tiny_study(*offer))
    with pytest.raises(Withheld, match=reason):
        rig.train(grid := Wiretap(rig.clients, safeguards=site(**rules)))
    assert not grid.heard


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ("privacy=secagg strategy=median", "Median compares single clients"),
        ("privacy=secagg federation.clients=2", "needs 3 to 255 clients"),
        ("privacy=secagg federation.upload=int8", "compressed"),
        ("privacy=dp strategy=krum", "Krum compares single clients"),
        ("privacy=dp strategy=fedprox", "strategy=fedavg"),
        ("privacy=dp federation.clients=2", "privacy.secure_aggregation=false"),
        ("privacy=dp federation.local_epochs=2", "local_epochs=1"),
        ("privacy=dp stopping.rule=validation_loss", "validation scores stay"),
        ("privacy=dp personalisation.private=[head]", "personal weights"),
        ("privacy=dp personalisation.finetune_epochs=1", "personal weights"),
        ("privacy=dp video=mobilenet fusion=middle", "fusion=late"),
        ("privacy=dp video=fer_lstm video.mode=federated video.augmentation=dagan", "generated window"),
        ("privacy=dp privacy.unit=speaker partition=iid", "lie with one client"),
        ("privacy=dp privacy.epsilon=0", "privacy.epsilon cannot be 0"),
        ("privacy=dp privacy.delta=0.5", "privacy.delta cannot be 0.5"),
    ],
)
def test_what_would_void_the_guarantee_is_refused_before_any_work(overrides, reason):
    with pytest.raises(UserError, match=reason):
        load_study([*overrides.split(), "output_dir=unused"])


def test_the_statement_names_what_is_outside_the_guarantee(tiny_study):
    def stated(*overrides, folds=1):
        study = tiny_study(*DP, *WITH_VIDEO, *overrides)
        return study.privacy.statement(job for jobs in plan_jobs(study, ("a", "b"), folds).values() for job in jobs)

    assert "the video weights in model/" in stated()["not_covered"]
    assert "video" not in stated("video.mode=federated")["not_covered"]
    assert stated("arms=[local,centralized]")["epsilon"] is None
    one_model = affordable_cost(8, 1e-5) ** -0.5
    assert stated("seeds=[0,1]", folds=2)["epsilon_of_all_seeds_and_folds"] == pytest.approx(
        epsilon_by_integration([one_model] * 4, 1e-5), rel=1e-3
    )
