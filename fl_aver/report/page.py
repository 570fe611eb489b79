"""Writes a report: one HTML file that needs nothing else, and its tables and figures as files beside it."""

import itertools
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from fl_aver.errors import UserError
from fl_aver.files import write_text
from fl_aver.report import svg
from fl_aver.report.blocks import Figure, Report, Table
from fl_aver.report.latex import latex
from fl_aver.report.single import run_report
from fl_aver.report.sweep import comparison_report
from fl_aver.results.run import Run
from fl_aver.results.sweep_folder import failed_jobs
from fl_aver.results.tables import write_csv


@cache
def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("page.html")


def write_report(runs: Sequence[Run], path: Path) -> Path:
    """Writes the full report of one run, or the comparison of several.

    Args:
        runs: From `simulate`, `read_run` or `find_runs`.
        path: The HTML file. For `report.html`, tables and figures also go into the folder `report_files` beside it.

    Returns:
        That path.
    """
    if not runs:
        raise UserError("There is no finished run to report on. Give the output_dir of a run or a sweep.")
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file for the report, such as {path / 'report.html'}.")
    # A sweep's page must show its failures, even if only one job is left.
    in_sweep_folder = path.resolve().parent == runs[0].folder.resolve().parent
    compared = len(runs) > 1 or (in_sweep_folder and failed_jobs(runs))
    report = comparison_report(runs) if compared else run_report(runs[0])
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
                shown.append({"block": block, "label": f"Figure {next(figures)}", **_figure(block, report, folder)})
            elif isinstance(block, Table) and len(block.frame):
                shown.append({"block": block, "label": f"Table {next(tables)}", **_table(block, report, folder)})
        if shown:
            sections[section.title] = shown
    write_text(path, _template().render(report=report, sections=sections, folder=folder.name))
    return path


def _figure(figure: Figure, report: Report, folder: Path) -> dict[str, Any]:
    drawing = svg.Drawing(figure.panels, figure.columns, figure.caption)
    write_text(folder / f"figure-{figure.name}.svg", drawing.whole(report.source))
    return {"drawing": drawing}


def _table(table: Table, report: Report, folder: Path) -> dict[str, Any]:
    # Excel reads a file as UTF-8 only if it begins with a byte order mark.
    write_csv(folder / f"table-{table.name}.csv", table.frame.round(6).assign(Study=report.study), "utf-8-sig")
    write_text(folder / f"table-{table.name}.tex", latex(table, report.source))
    return {"rows": table.cells(table.most_shown), "links": [_link(page, folder.parent) for page in table.links]}


def _link(page: Path, start: Path) -> str:
    """Relative, so that it holds when the folders are moved together."""
    page, start = page.resolve(), start.resolve()
    if not page.exists():
        return ""
    return (
        quote(os.fsencode(Path(os.path.relpath(page, start)).as_posix()))
        if page.drive == start.drive
        else page.as_uri()
    )
