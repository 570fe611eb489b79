"""Writes a report: one HTML file that needs nothing else, and its tables and figures as files beside it."""

import itertools
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2

from fl_aver.errors import UserError
from fl_aver.files import write_text
from fl_aver.report import svg
from fl_aver.report.blocks import Figure, Table
from fl_aver.report.single import run_report
from fl_aver.report.sweep import comparison_report
from fl_aver.results.run import Run
from fl_aver.results.tables import write_csv


@cache
def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("page.html")


def write_report(runs: Sequence[Run], path: Path) -> Path:
    """The full report of one run, or the comparison of several. `report.html` gets the folder `report_files`."""
    if not runs:
        raise UserError("There is no finished run to report on. Give the output_dir of a run or a sweep.")
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file for the report, such as {path / 'report.html'}.")
    report = run_report(runs[0]) if len(runs) == 1 else comparison_report(runs)
    folder = path.with_name(f"{path.stem}_files")
    for pattern in ("figure-*.svg", "table-*.csv", "table-*.tex"):
        for stale in folder.glob(pattern):
            stale.unlink(missing_ok=True)

    figures, tables = itertools.count(1), itertools.count(1)
    sections = {}
    for section in report.sections:
        shown = []
        for block in section.blocks:
            if isinstance(block, Figure) and block.panels:
                drawing = svg.figure(block.panels, block.columns, block.caption, report.source)
                write_text(folder / f"figure-{block.name}.svg", drawing)
                shown.append({"block": block, "label": f"Figure {next(figures)}", "drawing": drawing})
            elif isinstance(block, Table) and len(block.frame):
                write_csv(folder / f"table-{block.name}.csv", block.frame.round(6))
                write_text(folder / f"table-{block.name}.tex", block.latex(report.source))
                rows = block.cells(block.most_shown)
                shown.append({"block": block, "label": f"Table {next(tables)}", "rows": rows})
        if shown:
            sections[section.title] = shown
    write_text(path, _template().render(report=report, sections=sections, folder=folder.name))
    return path
