"""SVG plots: fitted densities over a histogram, and residual diagnostics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from expfam_sym.stats.arrays import Array, stack_columns
from expfam_sym.stats.family import BoundFamily

#: A histogram is drawn from about this many rows at most.
MAX_ROW_COUNT = 20_000
_WIDTH, _HEIGHT = 520, 260
_MAX_PANEL_COUNT, _MAX_POINT_COUNT, _MARGINAL_DRAW_COUNT = 12, 3000, 100_000


@dataclass(frozen=True)
class _Axes:
    x_range: tuple[float, float]
    y_range: tuple[float, float]

    def to_pixels(self, x: Array, y: Array) -> list[tuple[float, float]]:
        (left, right), (bottom, top) = self.x_range, self.y_range
        x, y = (values[np.isfinite(x) & np.isfinite(y)] for values in np.broadcast_arrays(x, y))
        rows = _HEIGHT * np.clip((top - y) / (top - bottom), 0, 1)
        return list(zip(np.round(_WIDTH * (x - left) / (right - left), 2), np.round(rows, 2), strict=True))

    def create_panel(self, x_label: str, y_label: str = "", min_x_spacing: float = 0.0, **marks: Any) -> dict[str, Any]:
        """`marks` are `bars`, `lines`, `dashed_lines`, `dots` and `points`, in pixels."""
        x_values, y_values = _compute_ticks(*self.x_range, min_x_spacing), _compute_ticks(*self.y_range)
        x_pixels, y_pixels = self.to_pixels(x_values, 0 * x_values), self.to_pixels(0 * y_values, y_values)
        panel = dict.fromkeys(("bars", "lines", "dashed_lines", "dots", "points"), ()) | marks
        return panel | {
            "x_label": x_label,
            "y_label": y_label,
            "x_ticks": [(x, f"{value:.13g}") for (x, _), value in zip(x_pixels, x_values, strict=True)],
            "y_ticks": [(y, f"{value:.13g}") for (_, y), value in zip(y_pixels, y_values, strict=True)],
        }


def _compute_ticks(lower: float, upper: float, min_spacing: float = 0.0) -> Array:
    decade = 10 ** np.floor(np.log10((upper - lower) / 6))
    spacing = max(min_spacing, next(decade * m for m in (1, 2, 5, 10) if decade * m >= (upper - lower) / 6))
    return spacing * np.arange(np.ceil(lower / spacing), np.floor(upper / spacing) + 1) + 0.0


def _render_svg(title: str, panels: list[dict[str, Any]]) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("expfam_sym.templates", "fit"),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("plot.svg.j2").render(title=title, panels=panels, width=_WIDTH, height=_HEIGHT)


def draw_densities(
    family: BoundFamily,
    weights: Sequence[float],
    components: Sequence[Sequence[Array]],
    table: Array,
    names: Sequence[str],
) -> str:
    """Draw a density, or a mixture with its weighted components. A vector has a panel for each marginal.

    `table` has a column for each entry of the observations, and then one of weights.
    """
    info, (*entries, row_weights) = family.info, table.T
    if len(names) != len(entries):
        variable = next(iter(info.variables))
        names = [variable] if len(entries) == 1 else [f"{variable}[{i + 1}]" for i in range(len(entries))]
    # A marginal has no formula, so it is drawn from a large sample.
    draws = [
        stack_columns(family.call_function("sample", *c, size=_MARGINAL_DRAW_COUNT, rng=0))
        for c in components
        if len(entries) > 1
    ]
    panels = []
    for i, values in enumerate(entries[:_MAX_PANEL_COUNT]):
        edges = _compute_bin_edges(values, row_weights, info.is_discrete)
        heights, x = _compute_histogram(values, row_weights, edges), (edges[1:] + edges[:-1]) / 2
        if draws:
            densities = [_compute_histogram(sample[:, i], np.ones(len(sample)), edges) for sample in draws]
        else:
            x = np.round(x) if info.is_discrete else np.linspace(edges[0], edges[-1], 301)
            densities = [family.call_function("pdf", x, *component) for component in components]
        curves = np.array(weights)[:, None] * densities
        total = curves.sum(0)
        # The limit cuts off a pole.
        top = 1.05 * max(heights.max(), min(total[np.isfinite(total)].max(initial=0), 2 * heights.max()))
        axes = _Axes((edges[0], edges[-1]), (0, top))
        corners = zip(axes.to_pixels(edges[:-1], heights), axes.to_pixels(edges[1:], heights), strict=True)
        marks = {"dots": axes.to_pixels(x, total)} if info.is_discrete else {"lines": [axes.to_pixels(x, total)]}
        panel = axes.create_panel(
            names[i],
            min_x_spacing=float(info.is_discrete),
            bars=[(left, right, top) for (left, top), (right, _) in corners],
            dashed_lines=[axes.to_pixels(x, curve) for curve in curves if len(curves) > 1],
            **marks,
        )
        panels.append(panel)
    subject = info.name if len(components) == 1 else f"mixture of {len(components)} {info.name} components"
    return _render_svg(f"The data (bars) and the fitted {subject} ({'dots' if info.is_discrete else 'line'})", panels)


def _compute_bin_edges(values: Array, weights: Array, is_discrete: bool) -> Array:
    """Return bins over the data, without any tail so long that the rest would fall into one bin."""
    lower, upper = np.quantile(values, [0.02, 0.98], weights=weights, method="inverted_cdf")
    span = (upper - lower) or np.ptp(values) or 1.0
    lower, upper = max(values.min(), lower - span), min(values.max(), upper + span)
    if is_discrete:
        width = np.ceil((upper - lower + 1) / 80)
        return np.arange(lower - 0.5, upper + width, width)
    return np.histogram_bin_edges(values, int(np.clip(2 * len(values) ** (1 / 3), 5, 60)), (lower, upper))


def _compute_histogram(values: Array, weights: Array, edges: Array) -> Array:
    return np.histogram(values, edges, weights=weights)[0] / (weights.sum() * np.diff(edges))


def draw_residuals(residuals: Array, predictor: Array, predictor_name: str) -> str:
    """Draw a normal quantile plot with its pointwise 95% band, and the residuals against the predictor."""
    order = np.argsort(residuals)[: np.count_nonzero(~np.isnan(residuals))]
    count = len(order)
    # Evenly spaced ranks, and every rank in both tails.
    tail = np.arange(min(count, _MAX_POINT_COUNT // 30))
    ranks = np.unique(np.concatenate([np.linspace(0, count - 1, _MAX_POINT_COUNT).astype(int), tail, count - 1 - tail]))
    expected = special.ndtri((ranks + 0.5) / count)
    limit = 1.05 * max(3, abs(residuals[np.isfinite(residuals)]).max(initial=0))
    observed, predictor = np.clip(residuals[order[ranks]], -limit, limit), predictor[order[ranks]]
    axes = _Axes((expected[0] - 0.2, expected[-1] + 0.2), (-limit, limit))
    band = [special.ndtri(special.betaincinv(ranks + 1, count - ranks, level)) for level in (0.025, 0.975)]
    quantile_panel = axes.create_panel(
        "normal quantile",
        "quantile residual",
        points=axes.to_pixels(expected, observed),
        lines=[axes.to_pixels(expected[[0, -1]], expected[[0, -1]])],
        dashed_lines=[axes.to_pixels(expected, bound) for bound in band],
    )
    margin = 0.03 * np.ptp(predictor) or 1.0
    axes = _Axes((predictor.min() - margin, predictor.max() + margin), (-limit, limit))
    x = np.array(axes.x_range)
    predictor_panel = axes.create_panel(
        predictor_name,
        "quantile residual",
        points=axes.to_pixels(predictor, observed),
        lines=[axes.to_pixels(x, 0 * x)],
        dashed_lines=[axes.to_pixels(x, 0 * x + bound) for bound in special.ndtri([0.025, 0.975])],
    )
    return _render_svg(
        "Quantile residuals, with the range that holds 95% under the model (dashed)", [quantile_panel, predictor_panel]
    )
