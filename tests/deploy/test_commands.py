"""The commands as users run them: real processes, which really get killed."""

import json
import signal
import time
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from fl_aver.cli import app
from fl_aver.deploy.status import read_status
from fl_aver.errors import UserError
from fl_aver.federation.flower.records import fields_of
from fl_aver.results.folder import find_runs, read_run
from tests.deploy.conftest import LENIENT
from tests.processes import start_command, wait_until

ROUNDS = 8


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_from_a_new_federation_to_a_revoked_site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="fl-aver server init"):
        invoke("server", "status")
    invoke("server", "init", "127.0.0.1:9")
    with pytest.raises(UserError, match="fl-aver server invite"):
        invoke("server", "run")
    assert "fl-aver client join lab.invitation.json" in invoke("server", "invite", "lab")
    assert invoke("server", "status") == "127.0.0.1:9: no study is running, so the port is closed\n  lab  invited\n"

    for wrong, told in [
        ("--site=lap", "No site is called 'lap'"),
        ("seeds=[0]", r"needs 3 sites, and this study has 1.*privacy=none.*\{secure_aggregation: false\}"),
        ("arms=[others]", "whose difference is that site's own statistics"),
        ("arms=[centralized]", "no centralized arm"),
        ("split.test_speakers=[[1]]", "knows no speakers"),
        ("conditions.label_noise=0.1", "simulates faults"),
    ]:
        with pytest.raises(UserError, match=told):
            invoke("server", "run", wrong)
    Path("lab.invitation.json").chmod(0o644)
    with pytest.raises(UserError, match="does not exist"):
        invoke("client", "join", "lab.invitation.json", "nowhere")
    assert Path("lab.invitation.json").stat().st_mode & 0o777 == 0o600
    with pytest.raises(UserError, match="for the coordinator to set"):
        invoke("client", "join", "lab.invitation.json", ".", "audio.lr=1")

    invoke("server", "revoke", "lab")
    assert json.loads(invoke("server", "status", "--json"))["sites"] == {}


def test_a_study_survives_a_killed_site_and_a_killed_coordinator(labs, new_labs):
    """Every round needs both sites, so the result must be that of a study in which nothing happened."""
    folder, started = labs.folder, []
    study = ("arms=[federated]", f"federation.rounds={ROUNDS}", "federation.patience=120", "federation.quorum=1")
    study += ("personalisation.private=[head]",)

    def start(*arguments):
        started.append(start_command(*arguments, cwd=folder))
        return started[-1]

    def reaching(number):
        wait_until(lambda: (status := read_status(labs.federation.folder)) and (status.round or 0) >= number)

    def site_a():
        return start("client", "join", "a.json", labs.recordings / "a", "device=cpu", "--rules=rules.yaml", "--stay")

    def gate(message, answer):
        # Holds the study in a round until the kill that belongs to that round has been made.
        while (status := read_status(labs.federation.folder)) and status.round in holds:
            time.sleep(0.05)
        if message.metadata.message_type == "train":
            asked.append(fields_of(message)["step"]["round"])
        return answer(message)

    holds, asked = {3, 6}, []
    (folder / "rules.yaml").write_text(json.dumps(LENIENT))
    labs.invitations["a"] = labs.federation.invite("a", folder / "a.json")
    labs.join("b", meddle=gate)
    try:
        site, coordinator = site_a(), start("server", "run", *labs.overrides(*study))
        reaching(3)
        site.kill()
        site = site_a()
        holds.remove(3)
        reaching(6)
        assert json.loads(invoke("server", "status", "--json", "--folder", labs.federation.folder))["round"] == 6
        coordinator.kill()
        coordinator.wait()
        holds.clear()
        labs.run(*study)
        site.send_signal(signal.SIGINT)
        assert site.wait(60) == 130
    finally:
        for process in started:
            process.kill()
    assert (
        read_run(folder / "run").rounds.groupby("client")["round"].agg(list).tolist() == [[*range(1, ROUNDS + 1)]] * 2
    )
    assert asked == sorted(asked), "a finished round was asked for again"
    assert (folder / "site").stat().st_mode & 0o777 == 0o700
    disturbed = find_runs((folder / "site" / "runs").iterdir())[0].predictions

    calm = new_labs()
    calm.join("a"), calm.join("b")
    calm.run(*study)
    pd.testing.assert_frame_equal(disturbed, find_runs((calm.folder / "a" / "runs").iterdir())[0].predictions)
