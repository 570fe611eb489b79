"""Axes, and where marks and their labels go so that none hides another."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fl_aver.report import text
from fl_aver.report.svg import FONT, Canvas

Point = tuple[float, float]

LABEL_FONT = 10
_MARK = 7.0
_SLANT = 50
_SLANTED_PITCH = 18


class Axis:
    """Maps values to pixels, over a range that ends on round numbers."""

    def __init__(self, values: np.ndarray, start: float, end: float, whole: bool = False, log: bool = False) -> None:
        values = values[np.isfinite(values)]
        low, high = (values.min(), values.max()) if values.size else (1, 10) if log else (0, 1)
        ticks = _powers(low, high) if log else _steps(low, high, whole)
        self.ticks = [(float(tick), f"{tick:z,g}") for tick in ticks]
        self.low, self.high, self.start, self.end, self.log = ticks[0], ticks[-1], start, end, log

    def name(self, names: Sequence[str]) -> None:
        self.ticks, self.low, self.high = list(enumerate(names)), -0.5, len(names) - 0.5

    def __call__(self, value: float) -> float:
        low, high, value = (math.log(one) if self.log else one for one in (self.low, self.high, value))
        return float(self.start + (value - low) / (high - low) * (self.end - self.start))


def _steps(low: float, high: float, whole: bool) -> np.ndarray:
    if high - low <= 1e-9 * max(abs(low), abs(high)):
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    rough = max((high - low) / 5, whole)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
    return np.arange(math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6) + 1) * step


def _powers(low: float, high: float) -> np.ndarray:
    first, last = math.floor(math.log10(low) + 1e-9), math.ceil(math.log10(high) - 1e-9)
    step = math.ceil((last - first) / 5) or 1
    return 10.0 ** np.arange(first, max(last, first + 1) + step, step)


def names_below(canvas: Canvas, names: Sequence[str], places: Sequence[float], top: float, pitch: float) -> float:
    """Names under their places, which are `pitch` apart: level if they fit, and else slanted. Returns their height."""
    if max(map(text.width, names)) * FONT <= pitch - 2:
        for name, x in zip(names, places, strict=True):
            canvas.text(x, top + 10, name, "middle")
        return 18
    across, down = math.cos(math.radians(_SLANT)), math.sin(math.radians(_SLANT))
    room = min(150, (places[0] - 4) / across)
    short = text.distinct(names, room / FONT)
    for name, words, x in list(zip(names, short, places, strict=True))[:: math.ceil(_SLANTED_PITCH / pitch)]:
        canvas.text(x + 3, top + 8, words, "end", name, transform=f"rotate(-{_SLANT} {x + 3:.1f} {top + 8:.1f})")
    return max(map(text.width, short)) * FONT * down + 14


def side_by_side(groups: Sequence[Sequence[Point]], widest: float) -> list[list[Point]]:
    """Moves marks that would cover each other apart, to the left and right of their place."""
    columns: dict[int, list[tuple[float, int, int]]] = defaultdict(list)
    for group, points in enumerate(groups):
        for index, (x, y) in enumerate(points):
            columns[round(x)].append((y, group, index))
    moved = [list(points) for points in groups]
    for column in columns.values():
        piles: list[list[tuple[float, int, int]]] = []
        for mark in sorted(column):
            if not piles or mark[0] - piles[-1][-1][0] > _MARK * 0.6:
                piles.append([])
            piles[-1].append(mark)
        for pile in piles:
            step = min(_MARK, widest / len(pile))
            for place, (y, group, index) in enumerate(sorted(pile, key=lambda mark: mark[1:])):
                moved[group][index] = (groups[group][index][0] + (place - (len(pile) - 1) / 2) * step, y)
    return moved


def label_marks(canvas: Canvas, labelled: Sequence[tuple[Point, str]], marks: Sequence[Point], corner: Point) -> None:
    """Each goes to the first free side of its mark, up to the bottom right `corner`. In a crowd only the hint tells."""
    taken = [(x, y, _MARK - 1, _MARK - 1) for x, y in marks]
    for (x, y), words in labelled:
        wide, tall = text.width(words) * LABEL_FONT, LABEL_FONT + 2
        beside, above = (_MARK + wide) / 2 + 2, (_MARK + tall) / 2
        for dx, dy in ((beside, 0), (0, -above), (0, above), (-beside, 0), (beside, -above), (beside, above)):
            clear = all(abs(x + dx - u) >= (wide + w) / 2 or abs(y + dy - v) >= (tall + h) / 2 for u, v, w, h in taken)
            if clear and x + dx + wide / 2 <= corner[0] and y + dy <= corner[1]:
                canvas.text(x + dx, y + dy, words, "middle", font_size=LABEL_FONT)
                taken.append((x + dx, y + dy, wide, tall))
                break
