"""The three kinds of panel that all figures are made of."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fl_aver.report.svg import GRID, INK, LETTER, MUTED, Canvas, Style

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#1c2430", "#8c6d31", "#999999")
ARM_STYLES = {
    "local": Style("#e69f00", 1),
    "federated": Style("#0072b2", 0),
    "centralized": Style("#009e73", 2),
    "others": Style("#cc79a7", 3),
}
_DASHES = ("none", "6 4", "2 3", "8 3 2 3")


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

    def rows(self) -> np.ndarray:
        columns = np.broadcast_arrays(*(np.asarray(part, float) for part in (self.x, self.y, self.low, self.high)))
        rows = np.column_stack(columns)
        return rows[np.isfinite(rows[:, :2]).all(axis=1)]


class _Axis:
    """Maps values to pixels, over a range that ends on round numbers."""

    def __init__(self, values: np.ndarray, start: float, end: float, whole: bool = False) -> None:
        values = values[np.isfinite(values)]
        low, high = (values.min(), values.max()) if values.size else (0, 1)
        if high - low <= 1e-9 * max(abs(low), abs(high)):
            low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
        rough = max((high - low) / 5, whole)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
        ticks = np.arange(math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6) + 1) * step
        self.ticks = [(float(tick), f"{tick:z,g}") for tick in ticks]
        self.low, self.high, self.start, self.end = ticks[0], ticks[-1], start, end

    def name(self, names: Sequence[str]) -> None:
        self.ticks, self.low, self.high = list(enumerate(names)), -0.5, len(names) - 0.5

    def __call__(self, value: float) -> float:
        return float(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start))


def _room(names: Sequence[str], most: float) -> float:
    return min(max(map(len, names), default=0) * LETTER, most)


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

    def draw(self, canvas: Canvas, width: float) -> float:
        left, bottom = (2 if self.bare else 40), (width * 0.85 if self.bare or self.diagonal else 170)
        across = np.append(self._values(0), self.include if self.diagonal else ())
        x = _Axis(across, left, width, whole=bool((across % 1 == 0).all()))
        y = _Axis(np.concatenate([self._values(1, 2, 3), self.include, [self.reference]]), bottom, 4)
        if self.names:
            x.name(self.names)
        if self.bare:
            canvas.add("rect", x=left, y=0, width=width - left, height=bottom + 4, fill="none", stroke=GRID)
        height = bottom + 8 if self.bare else self._frame(canvas, x, y)
        # The solid line lies under the dashed ones, so that equal curves all show.
        for series in sorted(self.series, key=lambda series: series.style.shape):
            rows = series.rows()
            points = [(x(at), y(value)) for at, value in rows[:, :2]]
            for at, _, low, high in rows[np.isfinite(rows).all(axis=1)]:
                canvas.line([(x(at), y(low)), (x(at), y(high))], series.style.colour, 1.4, opacity="0.7")
            if series.joined:
                dashes = _DASHES[series.style.shape % len(_DASHES)]
                canvas.line(points, series.style.colour, 1.8, stroke_linejoin="round", stroke_dasharray=dashes)
            every = math.ceil(len(points) / 15) if series.joined and points else 1
            canvas.marks(points[::every], series.style, series.size, series.opacity)
        return height

    def _frame(self, canvas: Canvas, x: _Axis, y: _Axis) -> float:
        for value, label in y.ticks:
            canvas.line([(x.start, y(value)), (x.end, y(value))], GRID)
            canvas.text(x.start - 6, y(value), label, "end", fill=MUTED, font_size=11)
        canvas.line([(x.start, y.start), (x.end, y.start)], MUTED)
        if self.diagonal:
            canvas.line([(x.start, y.start), (x.end, y.end)], MUTED, stroke_dasharray="4 3")
        if math.isfinite(self.reference):
            canvas.line([(x.start, y(self.reference)), (x.end, y(self.reference))], INK, stroke_dasharray="4 3")
        room = _room(self.names, 110)
        crowded = room * len(self.names) > x.end - x.start
        for value, label in x.ticks:
            if crowded:
                canvas.slanted(x(value) + 3, y.start + 10, label, min(room, x(value) / 0.77))
            else:
                canvas.text(x(value), y.start + 12, label, "middle", 110, fill=MUTED, font_size=11)
        below = y.start + (room * 0.65 + 24 if crowded else 29)
        canvas.text((x.start + x.end) / 2, below, self.x_label, "middle", x.end - x.start, fill=MUTED)
        return below + 8


@dataclass(frozen=True)
class Rows(_OfSeries):
    """A named row for each y, with values and their intervals along x."""

    names: Sequence[str] = ()
    notes: Sequence[str] = ()  # Printed at the end of each row.

    def draw(self, canvas: Canvas, width: float) -> float:
        pitch, room = (30 if len(self.names) <= 8 else 19), _room(self.names, width / 3)
        bottom = pitch * len(self.names)
        x = _Axis(np.append(self._values(0, 2, 3), self.reference), room + 16, width - _room(self.notes, 150) - 8)
        for value, label in x.ticks:
            canvas.line([(x(value), 0), (x(value), bottom)], GRID)
            canvas.text(x(value), bottom + 12, label, "middle", fill=MUTED, font_size=11)
        canvas.line([(x.start, bottom), (x.end, bottom)], MUTED)
        if math.isfinite(self.reference):
            canvas.line([(x(self.reference), 0), (x(self.reference), bottom)], INK, stroke_dasharray="4 3")
        for row, name in enumerate(self.names):
            canvas.text(room + 4, pitch * (row + 0.5), name, "end", room)
            canvas.line([(x.start, pitch * (row + 0.5)), (x.end, pitch * (row + 0.5))], GRID, stroke_dasharray="1 3")
        for row, note in enumerate(self.notes):
            canvas.text(width + 8, pitch * (row + 0.5), note, "end", font_size=11)
        for place, series in enumerate(self.series):
            rows = series.rows()
            # Series sit slightly apart, so that equal scores do not hide each other.
            rows[:, 1] = pitch * (rows[:, 1] + 0.5 + (place - (len(self.series) - 1) / 2) * 0.17)
            for _, at, low, high in rows[np.isfinite(rows).all(axis=1)]:
                canvas.line([(x(low), at), (x(high), at)], series.style.colour, 2.0)
            canvas.marks([(x(value), at) for value, at in rows[:, :2]], series.style, 1.1)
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

    def legend(self) -> dict[str, Style]:
        return {}

    def draw(self, canvas: Canvas, width: float) -> float:
        left, below = _room(self.rows, width / 3.5) + 8, _room(self.columns, 100)
        wide = min((width - left) / len(self.columns), 54)
        tall = min(wide, 28 if len(self.rows) <= 12 else 18)
        for (row, column), value in np.ndenumerate(self.values):
            shade = 0 if math.isnan(value) else math.sqrt(value / (self.full or 1))
            red, green, blue = (
                round(pale + (deep - pale) * shade**1.5) for pale, deep in ((245, 0), (248, 84), (251, 147))
            )
            x, y = left + column * wide, row * tall
            canvas.add("rect", x=x, y=y, width=wide - 1, height=tall - 1, fill=f"#{red:02x}{green:02x}{blue:02x}")
            if value >= 0 and len(label := f"{value:.0f}") * LETTER <= wide + 2 and tall >= 12:
                ink = "white" if shade > 0.75 else INK if value >= 0.5 else "#98a1ad"
                canvas.text(x + wide / 2, y + tall / 2, label, "middle", fill=ink, font_size=11)
        for row, name in list(enumerate(self.rows))[:: math.ceil(11 / tall)]:
            canvas.text(left - 6, (row + 0.5) * tall, name, "end", left - 8)
        for column, name in list(enumerate(self.columns))[:: math.ceil(16 / wide)]:
            x = left + (column + 0.5) * wide + 3
            canvas.slanted(x, len(self.rows) * tall + 8, name, min(below, x / 0.77))
        return len(self.rows) * tall + below * 0.62 + 14
