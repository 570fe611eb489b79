"""Runs what the tutorial and the notebook tell a reader to type."""

import json
import re
import shlex
from itertools import product
from pathlib import Path

from typer.testing import CliRunner

from fl_aver import api
from fl_aver.cli import app
from fl_aver.corpus.demo_takes import write_take
from fl_aver.corpus.utterance import Utterance
from fl_aver.federation.transport.server import listen
from tests.processes import start_command

DOCS = Path(__file__).parents[1] / "docs"
LABS = ("lab-a", "lab-b", "lab-c", "new-lab")
SMALL = "audio.size=tiny audio.layers=1 audio.pooled_layers=1 audio.group=128 audio.copies=0 video=none"


def record_three_speakers_at_each_lab():
    for speaker, emotion, take in product(range(1, 13), ("anger", "sadness"), range(1, 6)):
        name = f"{speaker:02}/{emotion}/take{take}"
        path = Path("recordings", LABS[speaker % len(LABS)], f"{name}.mp4")
        write_take(Utterance(id=name, speaker=f"{speaker:02}", emotion=emotion, audio=path, video=(path,)))


def test_the_tutorial_leads_from_recordings_to_an_adapted_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FL_AVER_CACHE", str(tmp_path / "cache"))
    record_three_speakers_at_each_lab()
    with listen("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8").replace(":9443", f":{port}")
    for name, text in re.findall(r"```yaml\n# (\S+)\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(text)
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))

    sites, printed = [], {}
    try:
        for line in script.replace("experiment=best", f"experiment=best {SMALL}").splitlines():
            _program, *arguments = shlex.split(line.removesuffix("&"))
            if line.endswith("&"):
                sites.append(start_command(*arguments))
            else:
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert result.exit_code == 0, result.output
                printed[arguments[0]] = result.stdout
        assert [site.wait(180) for site in sites] == [0, 0, 0]
    finally:
        for site in sites:
            site.kill()

    simulated, real = api.read_run("outputs/study"), api.read_run("outputs/federation")
    assert simulated.clients == real.clients == list(LABS[:3])
    assert real.score("local") == simulated.score("local")
    assert len(list(Path().glob("site-?/runs/study-*/report.html"))) == len(list(Path().glob("site-?/sent.jsonl"))) == 3
    assert api.read_run("outputs/check").predictions.utterance.nunique() == 30
    assert "UAR" in printed["adapt"]
    assert printed["predict"].count(".mp4") == 30
    assert "(audio: anger" in printed["predict"] and "(audio: sadness" in printed["predict"]


def test_the_notebook_runs(tiny_overrides, tmp_path, monkeypatch):
    cells = json.loads((DOCS / "python-api.ipynb").read_text(encoding="utf-8"))["cells"]
    first, *code = [cell for cell in cells if cell["cell_type"] == "code"]
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(first["source"]), names)
    api.load_study(names["settings"])
    names["settings"] = [override for override in tiny_overrides() if not override.startswith("output_dir")]
    for cell in code:
        assert cell["outputs"] == []
        exec("".join(cell["source"]), names)
    assert [run.config["federation"]["clients"] for run in names["runs"]] == [3, 2]
    assert Path("outputs/notebook/comparison.html").is_file()


def test_a_study_of_the_demo_corpus_ends_with_a_command_for_real_recordings(tiny_overrides):
    result = CliRunner().invoke(app, ["simulate", *tiny_overrides()], catch_exceptions=False)
    overrides = shlex.split(result.stderr.splitlines()[-1].rpartition("simulate ")[2])
    assert api.load_study(overrides).dataset.root == Path("recordings")
