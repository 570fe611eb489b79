"""Figures as SVG, written directly: a plotting library would take longer than a sweep's job that trains nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol
from xml.etree import ElementTree

from fl_aver.report import text

WIDTH, FONT = 900, 12
INK, MUTED, GRID = "#1c2430", "#5d6775", "#e4e7ec"
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_SHAPES = (
    "a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "m.4-3.6h7.2v7.2h-7.2z",
    "m-.9 0l4.9-4.9l4.9 4.9l-4.9 4.9z",
    "m-.5 3.6h9l-4.5-8.4z",
)
_FOOTER_FONT = 10


@dataclass(frozen=True)
class Style:
    """Colour and shape both tell series apart, so that figures survive print in grey."""

    colour: str = INK
    shape: int = 0


def room_for(names: Sequence[str], most: float) -> float:
    return min(max(map(text.width, names), default=0) * FONT, most)


class Canvas:
    def __init__(self, element: ElementTree.Element) -> None:
        self.element = element

    def add(self, tag: str, **attributes: object) -> Canvas:
        written = {
            name.replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else str(value)
            for name, value in attributes.items()
        }
        return Canvas(ElementTree.SubElement(self.element, tag, written))

    def hint(self, words: str) -> None:
        """What shows on hovering."""
        self.add("title").element.text = _NOT_XML.sub(" ", words)

    def text(self, x: float, y: float, words: str, anchor: str = "start", whole: str = "", **style: object) -> None:
        """Text centred on the height `y`. `whole` is what it was shortened from."""
        label = self.add("text", x=x, y=y, dy="0.35em", text_anchor=anchor, **style)
        label.element.text = _NOT_XML.sub(" ", words)
        if whole and whole != words:
            label.hint(whole)

    def paragraph(
        self, x: float, y: float, words: str, room: float, anchor: str = "start", font_size: int = FONT, **style: object
    ) -> float:
        """Text in as many lines as it needs, from the height `y` down. Returns their height."""
        lines = text.wrapped(words, room / font_size)
        for number, line in enumerate(lines):
            self.text(x, y + (number + 0.5) * 1.3 * font_size, line, anchor, "", font_size=font_size, **style)
        return len(lines) * 1.3 * font_size

    def line(self, points: Sequence[tuple[float, float]], colour: str, width: float = 1.0, **style: object) -> None:
        joined = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self.add("polyline", points=joined, fill="none", stroke=colour, stroke_width=width, **style)

    def marks(self, points: Sequence[tuple[float, float]], style: Style, size: float = 1, opacity: float = 1) -> Canvas:
        shape = _SHAPES[style.shape % len(_SHAPES)]
        path = "".join(f"M{x / size - 4:.1f} {y / size:.1f}{shape}" for x, y in points)
        return self.add("path", d=path, fill=style.colour, opacity=str(opacity), transform=f"scale({size})")


class Panel(Protocol):
    @property
    def title(self) -> str: ...

    def legend(self) -> dict[str, Style]: ...

    def draw(self, canvas: Canvas, width: float) -> float:
        """Draws below the origin, and returns the height that it took."""


class Drawing:
    """A figure's panels, drawn once. A file has them in a grid, and a page lets them flow to fit its width."""

    def __init__(self, panels: Sequence[Panel], columns: int, description: str) -> None:
        self.columns, self.width, self.description = columns, WIDTH // columns, description
        self.legend = {name: style for panel in panels for name, style in panel.legend().items()}
        self._cells = [self._cell(panel) for panel in panels]

    def _cell(self, panel: Panel) -> tuple[ElementTree.Element, float]:
        cell = Canvas(ElementTree.Element("g"))
        top = cell.paragraph(2, 4, panel.title, (self.width - 12) / 1.08, font_size=13, font_weight="bold") + 14
        return cell.element, top + panel.draw(cell.add("g", transform=f"translate(0 {top:.1f})"), self.width - 18) + 8

    def panels(self) -> list[str]:
        return [_document([cell], self.width, height, self.description) for cell, height in self._cells]

    def key(self) -> dict[str, str]:
        """The legend's mark for each name."""
        marks = {name: Canvas(ElementTree.Element("g")).marks([(6, 6)], style) for name, style in self.legend.items()}
        return {name: _document([mark.element], 12, 12, "") for name, mark in marks.items()}

    def whole(self, footer: str) -> str:
        """Under one legend, and over the caption and where the numbers come from."""
        canvas = Canvas(ElementTree.Element("g"))
        canvas.add("rect", width="100%", height="100%", fill="white")
        top = self._draw_legend(canvas)
        for start in range(0, len(self._cells), self.columns):
            row = self._cells[start : start + self.columns]
            for place, (cell, _) in enumerate(row):
                canvas.add("g", transform=f"translate({place * self.width} {top:.1f})").element.append(cell)
            top += max(height for _, height in row)
        for words in (self.description, footer):
            top += canvas.paragraph(2, top, words, WIDTH - 4, font_size=_FOOTER_FONT, fill=MUTED)
        return _document([canvas.element], WIDTH, top + 2, self.description)

    def _draw_legend(self, canvas: Canvas) -> float:
        x, y = 0.0, 10.0
        names = text.distinct(list(self.legend), (WIDTH - 20) / FONT)
        for short, (name, style) in zip(names, self.legend.items(), strict=True):
            room = room_for([short], WIDTH)
            if x and x + room + 18 > WIDTH:
                x, y = 0.0, y + 18
            canvas.marks([(x + 7, y)], style)
            canvas.text(x + 17, y, short, whole=name)
            x += room + 30
        return y + 12 if self.legend else 0


def _document(parts: Sequence[ElementTree.Element], width: int, height: float, description: str) -> str:
    root = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg", role="img", fill=INK)
    root.attrib |= {"font-family": "Helvetica, Arial, sans-serif", "font-size": str(FONT)}
    root.attrib |= {"viewBox": f"0 0 {width} {height:.0f}", "width": str(width), "height": f"{height:.0f}"}
    root.set("aria-label", _NOT_XML.sub(" ", description))
    root.extend(parts)
    return ElementTree.tostring(root, encoding="unicode")
