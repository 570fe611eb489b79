import re

import pytest
import yaml

from fl_aver.results.comparison import choice, varied_settings
from fl_aver.results.console import print_comparison, print_run
from fl_aver.results.setup import guarantee, setup
from fl_aver.results.verdict import verdict
from fl_aver.results.wording import protocol_line
from fl_aver.shipped import CONFIG_FOLDER
from tests.results import made_up


@pytest.fixture
def printed(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    return lambda: capsys.readouterr().out


def test_the_table_has_each_clients_scores_and_gain(tmp_path, printed):
    clients = ["[/b]", "\x1b[2Jx", "007"]
    run = made_up.write(tmp_path, made_up.tables(clients=clients), skipped=[{"path": "a.wav", "reason": "empty"}])
    print_run(run)
    text = printed()
    uar = 100 * run.client_scores.query("client == '[/b]' and branch == 'fused'").set_index("arm")["uar"]
    cells = [f"{uar[arm]:.1f}" for arm in run.arms] + [f"{uar['federated'] - uar['local']:+.1f}"]
    assert re.search(" +".join(map(re.escape, ["[/b]", *cells])), text)
    for words in ("(synthetic)", "anger, disgust", "speaker-dependent", "1 file skipped", "Federation helps"):
        assert words in text
    assert "\x1b" not in text


def test_many_clients_are_summarised(tmp_path, printed):
    print_run(made_up.write(tmp_path, made_up.tables(clients=list(map(str, range(40))), speakers=1)))
    text = printed()
    assert "least: " in text
    assert len(text.splitlines()) < 35


@pytest.mark.parametrize(
    ("skill", "words"),
    [
        ({"local": 2, "federated": 0.5}, "Federation hurts"),
        ({"local": 1, "federated": 1}, "holds zero"),
        ({"local": 1, "federated": 3, "centralized": 2}, "closes all of the distance"),
        ({"local": 2, "federated": 3, "centralized": 0}, "no distance to close"),
        ({"centralized": 1}, "needs both"),
        ({"local": 1, "centralized": 2}, "needs both"),
    ],
)
def test_the_verdict_follows_the_evidence(tmp_path, printed, skill, words):
    print_run(made_up.write(tmp_path, made_up.tables(skill=skill, branches=["fused"])))
    assert words in " ".join(printed().split())


def test_the_share_of_the_distance_closed(tmp_path):
    run = made_up.write(tmp_path, made_up.tables(skill={"local": 0, "federated": 1, "centralized": 3}))
    local, federated, centralized = map(run.score, run.arms)
    assert f"closes {(federated - local) / (centralized - local):.0%} of" in " ".join(verdict(run).details)


def test_validation_data_picks_the_run_even_against_test_scores(tmp_path, printed):
    good, poor = (made_up.tables(skill={"federated": skill}, speakers=1)["predictions"] for skill in (3, 0))
    runs = [
        made_up.write(tmp_path / str(job), {"predictions": test, "validation": validation}, config={"lr": job + 0.5})
        for job, (test, validation) in enumerate([(good, poor), (poor, good)])
    ]
    print_comparison(runs)
    assert "picks run 1 (lr=1.5)." in printed()
    assert "in a tie with 1 other run." in choice([runs[0], runs[1], runs[1]])[1]
    assert choice([runs[0], made_up.write(tmp_path / "2", {"predictions": good})])[0] is None
    assert choice([runs[0], made_up.write(tmp_path / "3", {"validation": good}, config={"seeds": [1]})])[0] is None


@pytest.mark.parametrize("count", range(1, 7))
def test_a_comparison_splits_no_value(tmp_path, printed, count):
    names = ["mode", "rule", "upload", "optimizer", "lacking", "voting"][:count]
    runs = [
        made_up.write(tmp_path / str(job), made_up.tables(speakers=2), config=dict.fromkeys(names, value))
        for job, value in enumerate(["federated", "validation_loss"])
    ]
    print_comparison(runs)
    table = printed().partition("\N{BOX DRAWINGS LIGHT HORIZONTAL}")[2].partition("\n\n")[0]
    assert table.count("federated") == table.count("validation_loss") == count


def test_varied_settings_leave_out_folders_and_what_a_group_brings(tmp_path):
    strategies = [
        yaml.safe_load((CONFIG_FOLDER / "strategy/fedavg.yaml").read_text()),
        {"_target_": "a.FedProx", "mu": 0.1},
        {"_target_": "a.FedProx", "mu": 1},
    ]
    runs = [
        made_up.write(
            tmp_path / str(job), {}, config={"strategy": strategy, "output_dir": job, "cache_dir": job, "n": 1}
        )
        for job, strategy in enumerate(strategies)
    ]
    assert varied_settings(runs[:2]) == {"strategy": ["fedavg", "FedProx"]}
    assert varied_settings(runs)["strategy.mu"] == [None, 0.1, 1]


def test_a_split_that_is_named_so_is_not_called_a_split_twice(tmp_path):
    run = made_up.write(tmp_path, {}, protocol={"corpus": "MELD", "classes": ["a", "b"], "split": "official split"})
    assert protocol_line(run) == "MELD, 2 classes, official split"


@pytest.mark.parametrize(("epsilon", "factor"), [(0.001, "1.01"), (0.1, "1.11"), (1, "2.72")])
def test_the_guarantee_claims_no_more_than_epsilon_gives(tmp_path, epsilon, factor):
    assert f"more than {factor} times" in guarantee(made_up.write(tmp_path, {}, privacy={"epsilon": epsilon}))


def test_the_model_is_named_with_its_fine_tuning_and_its_start(tmp_path):
    audio = yaml.safe_load((CONFIG_FOLDER / "audio/hub.yaml").read_text())
    plain, tuned = (
        setup(made_up.write(tmp_path, {}, config=config))["Model"]
        for config in ({"audio": audio, "init": None}, {"audio": audio | {"tune": "lora"}, "init": "earlier"})
    )
    assert plain == "audio=hub openai/whisper-base"
    assert tuned == f"{plain} (tune=lora), started from a saved model"
