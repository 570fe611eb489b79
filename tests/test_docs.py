import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from fl_aver.results.folder import read_run
from tests.clips import write_sound

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("server/*.md"), *ROOT.glob("clients/*.md")])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_an_outside_package_works_as_the_docs_show(tmp_path):
    page = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for number in range(30):
        write_sound(tmp_path / f"recordings/s{number % 3}_{'ab'[number % 2]}_{number}.wav", 0.5, 200 + 50 * number)
    write_sound(tmp_path / "recordings/stray.wav", 0.5, 100)
    _install, *training, predict = re.search(r"```sh\n(.*?)\n```", page, re.DOTALL)[1].splitlines()

    def execute(command, prelude="pass"):
        # With -c, the working folder is importable, which stands in for the install.
        program = f"import sys; {prelude}; from fl_aver.cli import main; main()"
        arguments = [sys.executable, "-c", program, *shlex.split(command)[1:]]
        environment = os.environ | {"FL_AVER_CACHE": str(tmp_path / "cache")}
        return subprocess.run(arguments, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True)

    for command in training:
        execute(command)
    run = read_run(tmp_path / "run")
    assert (run.protocol["corpus"], run.config["audio"]["hidden"]) == ("Our recordings", 32)
    assert [skipped["path"] for skipped in run.summary["skipped"]] == ["stray.wav"]
    answers = execute(f"{predict} --json --no-check", prelude="sys.modules['torch'] = None").stdout.splitlines()
    assert [json.loads(answer)["modalities"] for answer in answers] == [["audio"]] * 31
