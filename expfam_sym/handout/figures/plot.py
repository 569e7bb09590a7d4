"""A figure as computed points, for pgfplots and SVG to draw."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

type Point = tuple[float, float]
type Range = tuple[float, float]

GREY = 3  # its index in the palette


@dataclass(frozen=True)
class Mark:
    """`color` indexes the palette. A `label` goes to the legend."""

    kind: Literal["line", "dashed", "thin", "stems", "area", "dots"]
    points: tuple[Point, ...]
    color: int = 0
    label: str = ""


@dataclass(frozen=True)
class Panel:
    x_label: str
    y_label: str
    x_range: Range
    y_range: Range
    marks: tuple[Mark, ...]
    has_integer_ticks: bool = False  # on the x axis

    def map_to_unit_square(self, point: Point) -> Point:
        """Return a point's position in the unit square, clamped to what TeX can hold."""
        (x0, x1), (y0, y1) = self.x_range, self.y_range
        return min(max((point[0] - x0) / (x1 - x0), -2), 3), min(max((point[1] - y0) / (y1 - y0), -2), 3)

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        return compute_ticks(self.x_range, self.has_integer_ticks)

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        return compute_ticks(self.y_range)

    @property
    def legend(self) -> list[Mark]:
        return [mark for mark in self.marks if mark.label]


@dataclass(frozen=True)
class Figure:
    panels: tuple[Panel, ...]
    caption: tuple[str, ...]


def compute_ticks(bounds: Range, has_integer_ticks: bool = False) -> list[tuple[float, str]]:
    """Return up to six round numbers in a range, each as its position between 0 and 1 and its label."""
    lo, hi = bounds
    unit = 10 ** math.floor(math.log10((hi - lo) / 5))
    step = max(next(m * unit for m in (1, 2, 5, 10, 20) if (hi - lo) / (m * unit) < 5.9), has_integer_ticks)
    multiples = range(math.ceil(lo / step - 1e-9), math.floor(hi / step + 1e-9) + 1)
    return [((n * step - lo) / (hi - lo), f"{n * step:.6g}") for n in multiples]


def select_finite(points: Iterable[Point]) -> tuple[Point, ...]:
    return tuple(point for point in points if math.isfinite(point[0]) and math.isfinite(point[1]))


def pad_range(values: list[float], fraction: float = 0.06) -> Range:
    lo, hi = min(values), max(values)
    margin = fraction * (hi - lo) or 1.0
    return lo - margin, hi + margin


def make_linear_grid(lo: float, hi: float, count: int) -> list[float]:
    return [lo + (hi - lo) * n / (count - 1) for n in range(count)]
