"""Reports on paper, on a phone and in LaTeX: nothing overflows, overlaps or goes missing."""

import re
import shutil
import subprocess

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_aver.report import text
from fl_aver.report.axes import side_by_side
from fl_aver.report.blocks import Table
from fl_aver.report.latex import latex
from fl_aver.report.page import write_report
from tests.results import made_up

LONG = "an emotion whose name goes on for a very long time, {} and then goes on for a good while longer"
CLASSES = [
    "гнев",
    "怒りと悲しみが入り混じった気持ち",
    "Zoë's złość",
    LONG.format("stops"),
    LONG.format("waits"),
    "W" * 40,
]
SITES = [
    "Universitätsklinikum Schleswig-Holstein, Campus Kiel",
    "Universitätsklinikum Schleswig-Holstein, Campus Lübeck",
    "東京",
]
ARMS = made_up.SKILL | {"others": 1}
# Of A4, less the page's margins of 14 mm.
PRINTED_WIDTH = 687
TROUBLE_IN_FIGURES = """() => [...document.querySelectorAll("svg")].flatMap((svg) => {
    const frame = svg.getBoundingClientRect();
    const texts = [...svg.querySelectorAll("text")].map((node) => [node, node.getBoundingClientRect()]);
    const cut = texts.filter(([, b]) =>
        b.left < frame.left - 1 || b.right > frame.right + 1 || b.top < frame.top - 1 || b.bottom > frame.bottom + 1);
    const level = texts.filter(([node]) => !node.getAttribute("transform")?.startsWith("rotate(-5"));
    const covered = level.filter(([node, a]) => level.some(([other, b]) => other !== node
        && Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3));
    return [...cut, ...covered].map(([node]) => node.firstChild?.textContent);
})"""
BEYOND_THE_EDGE = """(selector) => [...document.querySelectorAll(selector)]
    .filter((node) => node.getBoundingClientRect().right > innerWidth + 1 || node.scrollWidth > node.clientWidth + 1)
    .map((node) => node.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module", params=["usual", "awkward", "sweep"])
def report(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "usual":
        runs = [made_up.write(folder, made_up.tables(branches=["audio", "video", "fused"]))]
    elif request.param == "awkward":
        skipped = [{"path": "/recordings/" + "very_long_" * 20 + name, "reason": LONG} for name in made_up.HOSTILE]
        runs = [made_up.write(folder, made_up.tables(CLASSES, SITES, 2, ARMS), CLASSES, skipped=skipped)]
    else:
        configs = [
            {"federation": {f"a_setting_{key}": 1.2345e-5 * 30**job for key in range(4)}, "speaker": name}
            for job, name in enumerate(CLASSES)
        ]
        runs = [
            made_up.write(folder / f"a run of job {job}", made_up.tables(speakers=2), config=config)
            for job, config in enumerate(configs)
        ]
    return write_report(runs, folder / "report.html")


def compiled(folder, tables, engine="pdflatex"):
    """The log of an article that holds these tables."""
    if not shutil.which(engine) or subprocess.run(["kpsewhich", "booktabs.sty"], capture_output=True).returncode:
        pytest.skip(f"needs {engine} and booktabs")
    body = "\n\\clearpage\n".join(tables)
    article = f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{body}\\end{{document}}"
    (folder / "paper.tex").write_text(article, encoding="utf-8")
    command = [engine, "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True)
    log = (folder / "paper.log").read_text(errors="replace")
    assert not done.returncode, log[-1500:]
    return log


def overflows(log):
    return re.findall("Overfull.*|Float too large.*|Missing character.*", log)


def test_the_tables_compile_and_fit_an_article(report, tmp_path):
    tables = [path.read_text(encoding="utf-8") for path in report.parent.glob("report_files/*.tex")]
    assert tables and not overflows(compiled(tmp_path, tables))


def test_any_letter_compiles_and_a_long_wide_table_keeps_every_number(tmp_path):
    letters = "".join(map(chr, [*range(1, 0x530), *range(0x2000, 0x2070), 0x1F600]))
    frame = pd.DataFrame({"Name": [letters[start : start + 9] for start in range(0, len(letters), 9)]})
    frame = frame.assign(**{f"Measure {column}": frame.index + 1000.0 * column for column in range(1, 13)})
    source = latex(Table("wide", "All letters.", frame), "")
    assert not overflows(compiled(tmp_path, [source]))
    assert sorted(map(float, re.findall(r"& (\d+\.0)", source))) == sorted(frame.iloc[:, 1:].to_numpy().ravel())


def test_printing_on_a4_cuts_no_column_and_drops_no_table(report, page):
    page.goto(report.as_uri())
    page.emulate_media(media="print")
    page.set_viewport_size({"width": PRINTED_WIDTH, "height": 1000})
    assert not page.evaluate(BEYOND_THE_EDGE, "table, .wide, .panels div, pre, p, dd")
    assert page.locator("table").evaluate_all("(tables) => tables.every((table) => table.checkVisibility())")
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext on the PATH")
    printed = subprocess.run(["pdftotext", "-", "-"], input=page.pdf(format="A4"), capture_output=True, check=True)
    last_numbers = page.locator("tbody tr:last-child td.n:last-child").all_text_contents()
    assert last_numbers and set(last_numbers) <= set(printed.stdout.decode().split())


def test_on_a_phone_the_charts_are_on_screen(report, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(report.as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert not page.evaluate(BEYOND_THE_EDGE, ".panels:not(.of-1) div")
    assert page.locator(".panels svg").first.bounding_box()["width"] > 330


def test_no_text_in_a_figure_is_cut_off_or_covers_another(report, page):
    figures = "".join(path.read_text(encoding="utf-8") for path in report.parent.glob("report_files/*.svg"))
    page.set_content(figures)
    assert page.locator("svg").count() > 3 and not page.evaluate(TROUBLE_IN_FIGURES)
    page.goto(report.as_uri())
    page.emulate_media(media="print")
    assert not page.evaluate(TROUBLE_IN_FIGURES)


@given(ends=st.lists(st.text("ab怒W ", max_size=12), unique=True, max_size=12), room=st.floats(4, 20))
def test_shortened_names_fit_and_stay_distinct(ends, room):
    short = text.distinct([f"the same start {end} the same end" for end in ends], room)
    assert len(set(short)) == len(ends) and all(text.width(name) <= room + 1e-6 for name in short)


def test_equal_marks_stand_side_by_side_and_others_stay():
    assert side_by_side([[(50, 10), (80, 10)], [(50, 11), (80, 30)]], widest=22) == [
        [(46.5, 10), (80, 10)],
        [(53.5, 11), (80, 30)],
    ]
