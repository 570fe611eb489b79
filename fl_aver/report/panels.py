"""The three kinds of panel that all figures are made of."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fl_aver.report import text
from fl_aver.report.axes import Axis, label_marks, names_below, side_by_side
from fl_aver.report.svg import FONT, GRID, INK, MUTED, Canvas, Style, room_for

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#1c2430", "#8c6d31", "#999999")
ARM_STYLES = {
    "local": Style("#e69f00", 1),
    "federated": Style("#0072b2", 0),
    "centralized": Style("#009e73", 2),
    "others": Style("#cc79a7", 3),
    "model": Style("#0072b2", 0),
}
_DASHES = ("none", "6 4", "2 3", "8 3 2 3")
_MARKS_ON_A_CURVE = 12


def nth_style(number: int) -> Style:
    return Style(COLOURS[number % len(COLOURS)], number)


@dataclass(frozen=True)
class Series:
    """Points, of which those with an unknown coordinate are left out. `low` and `high` bound the measured one."""

    name: str
    x: ArrayLike
    y: ArrayLike
    style: Style
    low: ArrayLike = math.nan
    high: ArrayLike = math.nan
    joined: bool = False
    size: float = 1
    opacity: float = 1
    labels: Sequence[str] = ()  # One for each point.

    def rows(self) -> np.ndarray:
        """x, y, low, high and the point's number."""
        columns = np.broadcast_arrays(*(np.asarray(part, float) for part in (self.x, self.y, self.low, self.high)))
        rows = np.column_stack([*columns, np.arange(columns[0].size)])
        return rows[np.isfinite(rows[:, :2]).all(axis=1)]


@dataclass(frozen=True)
class _OfSeries:
    title: str
    series: Sequence[Series]
    x_label: str = ""
    reference: float = math.nan  # A value of the measured axis that gets a dashed line, such as no gain.

    def legend(self) -> dict[str, Style]:
        return {series.name: series.style for series in self.series if series.name and len(series.rows())}

    def _values(self, *columns: int) -> np.ndarray:
        return np.concatenate([[], *(series.rows()[:, columns].ravel() for series in self.series)])


@dataclass(frozen=True)
class Plot(_OfSeries):
    """Lines and points. With `names`, x counts through them."""

    names: Sequence[str] = ()
    include: Sequence[float] = ()  # Values that the y axis shows in any case.
    diagonal: bool = False
    bare: bool = False  # For projections, whose coordinates mean nothing.
    log: bool = False  # Of the x axis.

    def draw(self, canvas: Canvas, width: float) -> float:
        bottom = width * 0.85 if self.bare or self.diagonal else 170
        y = Axis(np.concatenate([self._values(1, 2, 3), self.include, [self.reference]]), bottom, 4)
        left = 2 if self.bare else max(40, room_for([label for _, label in y.ticks], width) + 8)
        across = np.append(self._values(0), self.include if self.diagonal else ())
        x = Axis(across, left + 10 * (not self.bare), width - 6, bool((across % 1 == 0).all()), self.log)
        if self.names:
            x.name(self.names)
        if self.bare:
            canvas.add("rect", x=left, y=0, width=width - left, height=bottom + 4, fill="none", stroke=GRID)
        height = bottom + 8 if self.bare else self._frame(canvas, x, y, left)
        # The solid line lies under the dashed ones, so that equal curves all show.
        for series in sorted(
            (one for one in self.series if one.joined), key=lambda one: one.style.shape % len(_DASHES)
        ):
            points = [(x(at), y(value)) for at, value in series.rows()[:, :2]]
            dashes = _DASHES[series.style.shape % len(_DASHES)]
            canvas.line(points, series.style.colour, 1.8, stroke_linejoin="round", stroke_dasharray=dashes)
        self._marks(canvas, x, y, width)
        return height

    def _marks(self, canvas: Canvas, x: Axis, y: Axis, width: float) -> None:
        marked = []
        for number, series in enumerate(self.series):
            rows = series.rows()
            # Long curves take turns.
            every = math.ceil(len(rows) / _MARKS_ON_A_CURVE) if series.joined and len(rows) and not series.labels else 1
            marked.append(rows[number % every :: every])
        places = [[(x(at), y(value)) for at, value in rows[:, :2]] for rows in marked]
        if not self.bare:
            # Intervals cover each other at any height.
            level = np.isfinite(self._values(2)).any()
            apart = side_by_side([[(at, 0 if level else up) for at, up in points] for points in places], widest=28)
            places = [
                [(at, up) for (at, _), (_, up) in zip(*pair, strict=True)] for pair in zip(apart, places, strict=True)
            ]
        labelled = []
        for series, rows, points in zip(self.series, marked, places, strict=True):
            for (at, _), (low, high) in zip(points, rows[:, 2:4], strict=True):
                if low <= high:
                    canvas.line([(at, y(low)), (at, y(high))], series.style.colour, 1.4, opacity="0.7")
            if not series.labels:
                canvas.marks(points, series.style, series.size, series.opacity)
                continue
            for point, number in zip(points, rows[:, 4].astype(int), strict=True):
                canvas.marks([point], series.style, series.size, series.opacity).hint(f"Run {series.labels[number]}")
                labelled.append((point, series.labels[number]))
        label_marks(canvas, labelled, [point for points in places for point in points], (width + 16, y.start + 1))

    def _frame(self, canvas: Canvas, x: Axis, y: Axis, left: float) -> float:
        for value, label in y.ticks:
            canvas.line([(left, y(value)), (x.end, y(value))], GRID)
            canvas.text(left - 6, y(value), label, "end", fill=MUTED, font_size=11)
        canvas.line([(left, y.start), (x.end, y.start)], MUTED)
        if self.diagonal:
            canvas.line([(x.start, y.start), (x.end, y.end)], MUTED, stroke_dasharray="4 3")
        if math.isfinite(self.reference):
            canvas.line([(left, y(self.reference)), (x.end, y(self.reference))], INK, stroke_dasharray="4 3")
        places, names = [x(value) for value, _ in x.ticks], [label for _, label in x.ticks]
        pitch = (x.end - x.start) / (len(places) - (not self.names))
        below = y.start + 3 + names_below(canvas.add("g", fill=MUTED), names, places, y.start + 3, pitch)
        return below + canvas.paragraph((left + x.end) / 2, below + 2, self.x_label, x.end - left, "middle", fill=MUTED)


@dataclass(frozen=True)
class Rows(_OfSeries):
    """A named row for each y, with values and their intervals along x."""

    names: Sequence[str] = ()
    notes: Sequence[str] = ()  # Printed at the end of each row.
    lanes: int = 1  # The series that a row has room for at least, to line up with the panel beside it.

    def draw(self, canvas: Canvas, width: float) -> float:
        room = room_for(self.names, width / 3)
        # A name may take two lines.
        names = [text.wrapped(name, room / FONT) for name in self.names]
        if max(map(len, names)) > 2:
            names = [
                text.pieces(name, room / FONT, after="") for name in text.distinct(self.names, 2 * room / FONT - 1.1)
            ]
        pitch = max(
            8 * max(len(self.series), self.lanes) + 10,
            36 if max(map(len, names)) > 1 else 30 if len(names) <= 8 else 19,
        )
        bottom = pitch * len(names)
        x = Axis(np.append(self._values(0, 2, 3), self.reference), room + 16, width - room_for(self.notes, width) - 6)
        for row in range(0, len(names), 2):
            canvas.add("rect", y=pitch * row, width=width + 10, height=pitch, fill="#f7f8fa")
        for value, _ in x.ticks:
            canvas.line([(x(value), 0), (x(value), bottom)], GRID)
        crowded = room_for([label for _, label in x.ticks], width) + 4 > (x.end - x.start) / (len(x.ticks) - 1)
        for value, label in x.ticks[:: 1 + crowded]:
            canvas.text(x(value), bottom + 12, label, "middle", fill=MUTED, font_size=11)
        canvas.line([(x.start, bottom), (x.end, bottom)], MUTED)
        if math.isfinite(self.reference):
            canvas.line([(x(self.reference), 0), (x(self.reference), bottom)], INK, stroke_dasharray="4 3")
        for row, (lines, whole) in enumerate(zip(names, self.names, strict=True)):
            for number, line in enumerate(lines):
                canvas.text(room + 4, pitch * (row + 0.5) + 14 * (number - (len(lines) - 1) / 2), line, "end", whole)
        for row, note in enumerate(self.notes):
            canvas.text(width + 8, pitch * (row + 0.5), note, "end", font_size=11)
        for place, series in enumerate(self.series):
            rows = series.rows()
            # Each series has its own line within a row, so that equal scores do not hide each other.
            rows[:, 1] = pitch * (rows[:, 1] + 0.5) + (place - (len(self.series) - 1) / 2) * 8
            for _, at, low, high, _ in rows[np.isfinite(rows).all(axis=1)]:
                canvas.line([(x(low), at), (x(high), at)], series.style.colour, 2.0)
            canvas.marks([(x(value), at) for value, at in rows[:, :2]], series.style)
        canvas.text((x.start + x.end) / 2, bottom + 29, self.x_label, "middle", fill=MUTED)
        return bottom + 37


@dataclass(frozen=True)
class Heatmap:
    """Whole numbers in a grid, shaded from 0 to `full`."""

    title: str
    values: np.ndarray
    rows: Sequence[str]
    columns: Sequence[str]
    full: float
    row_label: str
    column_label: str

    def legend(self) -> dict[str, Style]:
        return {}

    def draw(self, canvas: Canvas, width: float) -> float:
        room = room_for(self.rows, width / 3)
        # The first column's slanted name reaches as far to the left.
        left = max(room, 0.6 * room_for(self.columns, width / 3)) + 24
        wide = min((width + 10 - left) / len(self.columns), 54)
        tall = min(max(wide, 16), 28 if len(self.rows) <= 12 else 18)
        bottom = len(self.rows) * tall
        for (row, column), value in np.ndenumerate(self.values):
            shade = 0 if math.isnan(value) else math.sqrt(value / (self.full or 1))
            red, green, blue = (
                round(pale + (deep - pale) * shade**1.5) for pale, deep in ((245, 0), (248, 84), (251, 147))
            )
            x, y = left + column * wide, row * tall
            canvas.add("rect", x=x, y=y, width=wide - 1, height=tall - 1, fill=f"#{red:02x}{green:02x}{blue:02x}")
            if value >= 0 and text.width(label := f"{value:.0f}") * 11 <= wide:
                ink = "white" if shade > 0.75 else INK if value >= 0.5 else "#98a1ad"
                canvas.text(x + wide / 2, y + tall / 2, label, "middle", fill=ink, font_size=11)
        for row, short in enumerate(text.distinct(self.rows, room / FONT)):
            canvas.text(left - 6, (row + 0.5) * tall, short, "end", self.rows[row])
        canvas.text(8, bottom / 2, self.row_label, "middle", fill=MUTED, transform=f"rotate(-90 8 {bottom / 2:.1f})")
        places = [left + (column + 0.5) * wide for column in range(len(self.columns))]
        bottom += names_below(canvas, self.columns, places, bottom, wide)
        return bottom + canvas.paragraph(width / 2 + 9, bottom + 2, self.column_label, width, "middle", fill=MUTED)


def heatmap_columns(names: Sequence[str]) -> int:
    """How many heatmaps of these classes fit side by side."""
    needed = room_for(names, 260) + 32 + 21 * len(names)
    return 3 if needed <= 300 else 2 if needed <= 450 else 1
