"""The planes of θ and of μ, with a grid of the classical parameters or the family's curve."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, product
from statistics import correlation, linear_regression

import sympy as sp
from mpmath import mp

from expfam_sym.derivation.family import Family
from expfam_sym.handout.figures.cumulant_function import CumulantFunction
from expfam_sym.handout.figures.density import add_figure
from expfam_sym.handout.figures.discretization import list_intervals
from expfam_sym.handout.figures.parameter_points import (
    Assignment,
    choose_parameter_points,
    evaluate_float,
    satisfies_conditions,
)
from expfam_sym.handout.figures.plot import GREY, Mark, Panel, Point, Range, make_linear_grid, pad_range, select_finite
from expfam_sym.handout.writer import Writer
from expfam_sym.printing.wording import get_wording
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Domain, Interval, Union

# Candidate ranges of a parameter: distances from the bound of a half-line, fractions of an interval, or on the line.
HALF_LINE_RANGES = (1, 4), (1, 2), (0.5, 2), (0.3, 1), (0.3, 0.6)
INTERVAL_RANGES = (0.2, 0.8), (0.3, 0.5)
LINE_RANGES = (-2, 1), (-1, 1), (0, 1)
CURVE_DISTANCES = 0.5, 4
GRID_LINE_COUNT, GRID_POINT_COUNT, CURVE_POINT_COUNT = 4, 11, 25
MIN_POINT_COUNT = 10
BISECTION_COUNT = 9
MAX_CORRELATION = 0.97  # of the two coordinates over a grid whose lines can still be told apart

type Path = tuple[int, list[list[float]]]  # the index of the parameter that varies, and θ along the path


def add_planes_figure(family: Family, writer: Writer) -> None:
    parameters = family.spec.parameters
    is_drawable = all(isinstance(domain, Interval | Union) for domain in parameters.values()) and len(parameters) <= 2
    if not family.scalar or len(family.blocks) != 2 or not is_drawable:
        return
    if len(points := choose_parameter_points(parameters, family.spec.known, family.conditions)) < 2:
        return
    function = CumulantFunction(family, points)
    paths = list(_list_grid_paths(function) if len(parameters) == 2 else _list_curve_paths(function))
    maps: tuple[Callable[[list[float]], list[float]], ...] = (list, function.compute_mean)
    panels: list[Panel] = []
    for mapping, symbols, conditions in zip(
        maps, (family.thetas, family.mus), (family.natural_space, family.mean_space), strict=True
    ):
        curves = [(index, select_finite((a, b) for a, b in map(mapping, path))) for index, path in paths]
        vertices = [vertex for _, curve in curves for vertex in curve]
        if len(vertices) < MIN_POINT_COUNT:
            return
        slope = _choose_shear(vertices) if len(parameters) == 2 else sp.S.Zero
        curves = [(index, tuple((a, b - float(slope) * a) for a, b in curve)) for index, curve in curves]
        conditions = conditions and tuple(c.xreplace({symbols[1]: symbols[1] + slope * symbols[0]}) for c in conditions)
        ranges = tuple(pad_range([vertex[axis] for _, curve in curves for vertex in curve], 0.15) for axis in (0, 1))
        outline = () if conditions is None else _trace_region(symbols, conditions, function.constants, *ranges)
        marks = [Mark("area", outline, GREY)] * bool(outline)
        for index, curve in curves:
            needs_label = bool(panels) and all(mark.color != index for mark in marks)
            label = writer.format_math(get_wording("figures.path_label"), list(parameters)[index]) * needs_label
            marks.append(Mark("thin" if len(parameters) == 2 else "line", curve, index, label))
        labels = map(writer.notation.format_value, (symbols[0], symbols[1] - slope * symbols[0]))
        panels.append(Panel(next(labels), next(labels), ranges[0], ranges[1], tuple(marks)))
    add_figure(writer, panels, "figures.curve" if family.curved else "figures.grid", function.constants)


def _choose_shear(vertices: Sequence[Point]) -> Expr:
    """Return a round multiple of the first coordinate to subtract from the second, if the grid is nearly a line."""
    first, second = zip(*vertices, strict=True)
    if len(set(first)) < 2 or len(set(second)) < 2 or abs(correlation(first, second)) < MAX_CORRELATION:
        return sp.S.Zero
    return sp.Float(f"{linear_regression(first, second).slope:.2g}", 15)


def _list_ranges(domain: Domain, values: Assignment, distances: Sequence[Range] = HALF_LINE_RANGES) -> list[Range]:
    interval = list_intervals(domain)[-1]
    lower, upper = evaluate_float(interval.lo, values), evaluate_float(interval.hi, values)
    if math.isfinite(upper - lower):
        return [(lower + a * (upper - lower), lower + b * (upper - lower)) for a, b in INTERVAL_RANGES]
    if math.isfinite(lower) or math.isfinite(upper):
        return [(lower + a, lower + b) if math.isfinite(lower) else (upper - b, upper - a) for a, b in distances]
    return list(LINE_RANGES)


def _compute_path(function: CumulantFunction, assignments: Iterator[dict[Expr, float]]) -> list[list[float]]:
    points = (function.constants | {p: mp.mpf(value) for p, value in values.items()} for values in assignments)
    feasible = (point for point in points if satisfies_conditions(function.family.conditions, point))
    return [list(map(float, function.compute_theta(point))) for point in feasible]


def _list_curve_paths(function: CumulantFunction) -> Iterator[Path]:
    ((parameter, domain),) = function.family.spec.parameters.items()
    for interval in list_intervals(domain):
        bounds = _list_ranges(interval, function.points[0], [CURVE_DISTANCES])[0]
        yield 0, _compute_path(function, ({parameter: v} for v in make_linear_grid(*bounds, CURVE_POINT_COUNT)))


def _list_grid_paths(function: CumulantFunction) -> Iterator[Path]:
    """Use the ranges whose image fills the most of its bounding box, in the plane where it fills less."""
    parameters = function.family.spec.parameters
    first, second = parameters

    def measure_fill(ranges: tuple[Range, ...]) -> float:
        (a, b), (c, d) = ranges
        corners = pairwise([(a, c), (b, c), (b, d), (a, d), (a, c)])
        boundary = [(u0 + t * (u1 - u0), v0 + t * (v1 - v0)) for (u0, v0), (u1, v1) in corners for t in (0, 0.5)]
        thetas = _compute_path(function, ({first: u, second: v} for u, v in boundary))
        polygons = (select_finite((p, q) for p, q in image) for image in (thetas, map(function.compute_mean, thetas)))
        return min(_compute_fill_fraction(polygon) if len(polygon) == len(boundary) else 0 for polygon in polygons)

    candidates = product(*(_list_ranges(domain, function.points[0]) for domain in parameters.values()))
    ranges = dict(zip(parameters, max(candidates, key=measure_fill), strict=True))
    for index, (varying, fixed) in enumerate(((first, second), (second, first))):
        for value in make_linear_grid(*ranges[fixed], GRID_LINE_COUNT):
            steps = make_linear_grid(*ranges[varying], GRID_POINT_COUNT)
            yield index, _compute_path(function, ({fixed: value, varying: step} for step in steps))


def _compute_fill_fraction(polygon: Sequence[Point]) -> float:
    """Return a polygon's area over that of its bounding box."""
    area = abs(math.fsum(a[0] * b[1] - a[1] * b[0] for a, b in pairwise((*polygon, polygon[0])))) / 2
    box = math.prod(max(coordinates) - min(coordinates) for coordinates in zip(*polygon, strict=True))
    return area / box if box else 0


def _trace_region(
    symbols: Sequence[Expr], conditions: tuple[Expr, ...], constants: Assignment, x_range: Range, y_range: Range
) -> tuple[Point, ...]:
    """Return the outline of a convex set within the panel, by bisection along rays from an interior point."""

    def is_in_region(point: Point) -> bool:
        return satisfies_conditions(conditions, constants | dict(zip(symbols, map(mp.mpf, point), strict=True)))

    interior = list(filter(is_in_region, product(make_linear_grid(*x_range, 5), make_linear_grid(*y_range, 5))))
    if not interior:
        return ()
    center = math.fsum(a for a, _ in interior) / len(interior), math.fsum(b for _, b in interior) / len(interior)
    (left, right), (bottom, top), outline = x_range, y_range, []
    for (x0, y0), (x1, y1) in pairwise([(left, bottom), (right, bottom), (right, top), (left, top), (left, bottom)]):
        for fraction in make_linear_grid(0, 1, 21)[:-1]:
            outer = x0 + fraction * (x1 - x0), y0 + fraction * (y1 - y0)
            inner = outer if is_in_region(outer) else center
            for _ in range(BISECTION_COUNT * (inner != outer)):
                middle = (inner[0] + outer[0]) / 2, (inner[1] + outer[1]) / 2
                inner, outer = (middle, outer) if is_in_region(middle) else (inner, middle)
            outline.append(inner)
    return tuple(outline)
