import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from fl_aver.results.folder import find_runs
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
    _python, *arguments = shlex.split(re.search(r"```sh\n(.*?)\n```", page)[1])
    environment = os.environ | {"FL_AVER_CACHE": str(tmp_path / "cache")}
    subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=environment, check=True)
    (run,) = find_runs(tmp_path.glob("outputs/*/*"))
    assert (run.summary["protocol"]["corpus"], run.config["audio"]["hidden"]) == ("Our recordings", 32)
