"""The density at several parameter values."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import sympy as sp
from mpmath import mp

from expfam_sym.handout.figures.discretization import DiscretizedDensity, discretize_density, list_intervals
from expfam_sym.handout.figures.parameter_points import (
    Assignment,
    cache_constant_calls,
    choose_parameter_points,
    evaluate_float,
)
from expfam_sym.handout.figures.plot import Figure, Mark, Panel, Range, make_linear_grid
from expfam_sym.handout.model import Math
from expfam_sym.handout.writer import Writer
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Domain, Finite, Integers, Mixed

TAIL_LEVELS = 0.002, 0.997
TAIL_WIDTH_FACTOR = 3  # a heavy tail is cut at this many interquartile ranges
RANGE_FACTOR = 2.5  # the longest tail may extend the median curve's range by this factor
POLE_FACTOR, POLE_LEVEL = 3, 0.93  # a pole is cut at this multiple of this quantile of a curve's heights
CURVE_POINT_COUNT, MAX_STEM_COUNT = 81, 60
MAX_LOG_HEIGHT = 700  # exp overflows a float beyond it


@dataclass(frozen=True)
class Curve:
    log_density: Expr
    values: Assignment
    label: str
    is_normalized: bool


def format_assignment(writer: Writer, symbols: Iterable[Expr], values: Assignment) -> Math:
    scalars = (symbol for symbol in symbols if not isinstance(values[symbol], mp.matrix))
    return Math(r",\ ".join(writer.format_math("<0> = <1>", s, f"{float(values[s]):.10g}") for s in scalars))


def add_figure(writer: Writer, panels: Sequence[Panel], key: str, values: Assignment, /, **arguments: object) -> None:
    """Add a figure whose caption is the wording at `key`, followed by the values of the known constants."""
    notation = writer.notation
    caption = notation.make_text(key, **arguments).line
    if constants := format_assignment(writer, (*notation.spec.sizes, *notation.spec.known), values):
        caption += (" ", *notation.make_text("figures.constants", constants=constants).line)
    writer.add_block(Figure(tuple(panels), caption))


def add_density_figure(writer: Writer, conditions: tuple[Expr, ...] = ()) -> None:
    spec = writer.notation.spec
    (x, domain), *other_variables = spec.variables.items()
    if other_variables or domain.shape:
        return
    log_density = sp.log(spec.density, evaluate=False)  # a kernel may overflow a float
    curves = [
        Curve(log_density, values, format_assignment(writer, spec.parameters, values), not spec.normalize)
        for values in choose_parameter_points(spec.parameters, spec.known, conditions)
    ]
    if panel := make_density_panel(curves, x, domain, writer.format_math("<x>"), writer.format_math("<f>(<x>)")):
        add_figure(writer, [panel], "figures.density", curves[0].values)


def make_density_panel(curves: Sequence[Curve], x: Expr, domain: Domain, x_label: str, y_label: str) -> Panel | None:
    grids = [(curve, discretize_density(curve.log_density, x, domain, curve.values)) for curve in curves]
    drawable = [(curve, grid) for curve, grid in grids if grid is not None]
    if not drawable:
        return None
    lower_bounds, upper_bounds = zip(*(_compute_plot_range(g, domain, c.values) for c, g in drawable), strict=True)
    lower = min(lower_bounds)
    upper = min(max(upper_bounds), lower + RANGE_FACTOR * (sorted(upper_bounds)[len(drawable) // 2] - lower))
    marks: list[Mark] = []
    for index, (curve, grid) in enumerate(drawable):
        shift = (index - (len(drawable) - 1) / 2) * min(0.22, (upper - lower) / 25)
        marks += _make_marks(curve, grid, x, domain, (lower, upper), index, shift)
    if not marks or not upper > lower:
        return None
    tops = []
    for mark in marks:
        heights = sorted(height for _, height in mark.points)
        is_cut = mark.kind == "line" and max(mark.points[0][1], mark.points[-1][1]) == heights[-1]
        tops.append(min(heights[-1], POLE_FACTOR * heights[int(POLE_LEVEL * len(heights))]) if is_cut else heights[-1])
    padding = 0.5 if domain.discrete else (upper - lower) / 15 * isinstance(domain, Mixed)
    x_range, y_range = (lower - padding, upper + padding), (0, 1.08 * max(tops) or 1)
    return Panel(x_label, y_label, x_range, y_range, tuple(marks), isinstance(domain, Integers))


def _compute_plot_range(grid: DiscretizedDensity, domain: Domain, values: Assignment) -> Range:
    """Return the range that holds all but the tails, extended to a nearby bound of the support."""
    first_quartile, third_quartile = grid.get_quantile(0.25), grid.get_quantile(0.75)
    width = TAIL_WIDTH_FACTOR * (third_quartile - first_quartile) + domain.discrete or math.inf
    lower = max(grid.get_quantile(TAIL_LEVELS[0]), first_quartile - width)
    upper = min(grid.get_quantile(TAIL_LEVELS[1]), third_quartile + width)
    first, last = evaluate_float(domain.entry.lo, values), evaluate_float(domain.entry.hi, values)
    margin = upper - lower + domain.discrete
    return first if lower - first <= margin else lower, last if last - upper <= margin else upper


def _make_marks(
    curve: Curve, grid: DiscretizedDensity, x: Expr, domain: Domain, x_range: Range, color: int, shift: float
) -> list[Mark]:
    values, (lower, upper) = cache_constant_calls(curve.log_density, curve.values), x_range

    def compute_points(abscissae: Iterable[float]) -> list[tuple[float, float]]:
        log_mass = 0 if curve.is_normalized else grid.log_mass
        logs = ((a, evaluate_float(curve.log_density, values | {x: mp.mpf(a)}) - log_mass) for a in abscissae)
        return [(abscissa, math.exp(log)) for abscissa, log in logs if log < MAX_LOG_HEIGHT]

    atoms = domain.values if isinstance(domain, Finite) else domain.mass_points if isinstance(domain, Mixed) else ()
    stems = [value for atom in atoms if lower <= (value := evaluate_float(atom, values)) <= upper]
    marks = []
    for interval in list_intervals(domain):
        first, last = max(lower, evaluate_float(interval.lo, values)), min(upper, evaluate_float(interval.hi, values))
        if interval.discrete:
            stems += range(math.ceil(first), math.floor(last) + 1, int(upper - lower) // MAX_STEM_COUNT + 1)
            continue
        inset = 1e-4 * (last - first)
        # A kink would be at a parameter's own value, and a pole at the lower bound.
        kinks = [float(value) for symbol, value in values.items() if symbol.is_Symbol and first < value < last]
        near_bound = make_linear_grid(first + inset, first + 250 * inset, 5)
        abscissae = {*make_linear_grid(first + inset, last - inset, CURVE_POINT_COUNT), *near_bound, *kinks}
        if first < last and (points := compute_points(sorted(abscissae))):
            # Where the support ends inside the panel, the curve drops to the axis.
            start, end = (
                [(a, 0.0)] * (0.01 < (a - lower) / (upper - lower) < 0.99) for a, _ in (points[0], points[-1])
            )
            marks.append(Mark("line", (*start, *points, *end), color))
    if points := compute_points(stems):
        marks.append(Mark("stems", tuple((abscissa + shift, height) for abscissa, height in points), color))
    return [replace(mark, label=curve.label * (index == 0)) for index, mark in enumerate(marks)]
