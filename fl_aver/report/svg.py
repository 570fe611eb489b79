"""Figures as SVG, written directly: a plotting library would take longer than a sweep's job that trains nothing."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol
from xml.etree import ElementTree

WIDTH = 900
INK, MUTED, GRID = "#1c2430", "#5d6775", "#e4e7ec"
LETTER = 6.4  # A generous mean width of a character, by which labels get their room.
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_SHAPES = (
    "a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "m.4-3.6h7.2v7.2h-7.2z",
    "m-.9 0l4.9-4.9l4.9 4.9l-4.9 4.9z",
    "m-.5 3.6h9l-4.5-8.4z",
)


@dataclass(frozen=True)
class Style:
    """Colour and shape both tell series apart, so that figures survive print in grey."""

    colour: str = INK
    shape: int = 0


class Canvas:
    def __init__(self, element: ElementTree.Element) -> None:
        self.element = element

    def add(self, tag: str, **attributes: object) -> "Canvas":
        written = {
            name.replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else str(value)
            for name, value in attributes.items()
        }
        return Canvas(ElementTree.SubElement(self.element, tag, written))

    def text(self, x: float, y: float, words: str, anchor: str = "start", room: float = WIDTH, **style: object) -> None:
        """Text centred on the height `y`. What is too long for its room is cut, and shown whole on hovering."""
        words, most = _NOT_XML.sub(" ", words), max(int(room / LETTER + 0.01), 2)
        label = self.add("text", x=x, y=y, dy="0.35em", text_anchor=anchor, **style)
        label.element.text = words if len(words) <= most else f"{words[: most - 1]}\N{HORIZONTAL ELLIPSIS}"
        if len(words) > most:
            label.add("title").element.text = words

    def slanted(self, x: float, y: float, words: str, room: float) -> None:
        self.text(x, y, words, "end", room, transform=f"rotate(-40 {x:.1f} {y:.1f})")

    def line(self, points: Sequence[tuple[float, float]], colour: str, width: float = 1.0, **style: object) -> None:
        joined = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self.add("polyline", points=joined, fill="none", stroke=colour, stroke_width=width, **style)

    def marks(self, points: Sequence[tuple[float, float]], style: Style, size: float = 1, opacity: float = 1) -> None:
        shape = _SHAPES[style.shape % len(_SHAPES)]
        path = "".join(f"M{x / size - 4:.1f} {y / size:.1f}{shape}" for x, y in points)
        self.add("path", d=path, fill=style.colour, opacity=str(opacity), transform=f"scale({size})")


class Panel(Protocol):
    @property
    def title(self) -> str: ...

    def legend(self) -> dict[str, Style]: ...

    def draw(self, canvas: Canvas, width: float) -> float:
        """Draws below the origin, and returns the height that it took."""


def figure(panels: Sequence[Panel], columns: int, description: str, footer: str) -> str:
    """Panels in a grid, under one legend and over a line that says where the numbers come from."""
    root = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg", role="img", fill=INK)
    root.attrib |= {"font-family": "Helvetica, Arial, sans-serif", "font-size": "12"}
    root.set("aria-label", _NOT_XML.sub(" ", description))
    canvas = Canvas(root)
    canvas.add("rect", width="100%", height="100%", fill="white")
    top = _legend(canvas, {name: style for panel in panels for name, style in panel.legend().items()})
    width = WIDTH / columns
    for start in range(0, len(panels), columns):
        row = panels[start : start + columns]
        heights = []
        for place, panel in enumerate(row):
            cell = canvas.add("g", transform=f"translate({place * width:.1f} {top + 26:.1f})")
            cell.text(2, -14, panel.title, room=width - 40, font_weight="bold", font_size=13)
            heights.append(panel.draw(cell, width - 18))
        top += max(heights) + 34
    for line in textwrap.wrap(footer, 165, max_lines=3):
        canvas.text(2, top + 4, line, room=2 * WIDTH, fill=MUTED, font_size=10)
        top += 13
    root.attrib |= {"viewBox": f"0 0 {WIDTH} {top:.0f}", "width": str(WIDTH), "height": f"{top:.0f}"}
    return ElementTree.tostring(root, encoding="unicode")


def _legend(canvas: Canvas, entries: dict[str, Style]) -> float:
    x, y = 0.0, 10.0
    for name, style in entries.items():
        room = min(len(name), 60) * LETTER
        if x + room + 18 > WIDTH:
            x, y = 0.0, y + 18
        canvas.marks([(x + 7, y)], style)
        canvas.text(x + 17, y, name, room=room)
        x += room + 34
    return y + 14 if entries else 0
