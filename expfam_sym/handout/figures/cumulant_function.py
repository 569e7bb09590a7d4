"""A and ∇A as floats at any θ: from their closed forms, or else by quadrature over a scalar support."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from mpmath import mp

from expfam_sym.derivation.family import Family
from expfam_sym.derivation.naming import make_substitution
from expfam_sym.handout.figures.discretization import discretize_density, sum_exponentials
from expfam_sym.handout.figures.parameter_points import DIGITS, Assignment, evaluate_float, satisfies_conditions
from expfam_sym.symbolic.evaluate import evaluate, list_entries
from expfam_sym.symbolic.functions import besseli_order, besselk_order


class CumulantFunction:
    """The quadrature nodes resolve the densities at `points`, and serve for any θ near theirs."""

    def __init__(self, family: Family, points: Sequence[Assignment]) -> None:
        self.family, self.points = family, points
        self.constants = {symbol: value for symbol, value in points[0].items() if symbol not in family.spec.parameters}

    def compute_theta(self, values: Assignment) -> list[Any]:
        with mp.workdps(DIGITS):
            return [evaluate(natural, values) for natural in self.family.natural]

    def _make_assignment(self, theta: Sequence[Any]) -> Assignment:
        return self.constants | make_substitution(
            self.family.thetas, (mp.mpf(v) if isinstance(v, float) else v for v in theta)
        )

    @cached_property
    def _quadrature_rows(self) -> list[tuple[float, list[float]]]:
        """Return (log weight + C, T) at each node."""
        family, rows = self.family, []
        (x, domain), *other_variables = family.spec.variables.items()
        for point in () if other_variables else self.points:
            if (grid := discretize_density(family.log_kernel, x, domain, point)) is not None:
                rows.append(dict(zip(grid.nodes, grid.widths, strict=True)))
        nodes = sorted({node for row in rows for node in row})
        widths = _merge_widths(nodes, rows, domain.discrete)
        assignments = [self.constants | {x: mp.mpf(node)} for node in nodes]
        return [
            (
                math.log(width) + evaluate_float(family.log_carrier, at),
                [evaluate_float(t, at) for t in family.statistics],
            )
            for width, at in zip(widths, assignments, strict=True)
        ]

    def _compute_log_weights(self, theta: Sequence[Any]) -> list[float]:
        coefficients = list(map(float, theta))
        return [base + math.sumprod(coefficients, statistics) for base, statistics in self._quadrature_rows]

    def compute_log_partition(self, theta: Sequence[Any]) -> float:
        if not satisfies_conditions(self.family.natural_space or (), values := self._make_assignment(theta)):
            return math.nan
        if self.family.log_partition is not None:
            return evaluate_float(self.family.log_partition, values)
        return sum_exponentials(self._compute_log_weights(theta)) if self.family.scalar else math.nan

    def compute_mean(self, theta: Sequence[Any]) -> list[float]:
        """Return the entries of μ."""
        mean = self.family.mean
        if not math.isfinite(self.compute_log_partition(theta)):
            return [math.nan] * len(theta)
        # mpmath differentiates a Bessel function in its order numerically, which costs more than the quadrature.
        if mean is not None and not (self.family.scalar and any(e.has(besseli_order, besselk_order) for e in mean)):
            with mp.workdps(DIGITS):
                return [float(value) for e in mean for value in list_entries(evaluate(e, self._make_assignment(theta)))]
        if not self.family.scalar or not self._quadrature_rows:
            return [math.nan] * len(theta)
        log_mass = sum_exponentials(logs := self._compute_log_weights(theta))
        rows = [
            (math.exp(log - log_mass), t)
            for log, (_, t) in zip(logs, self._quadrature_rows, strict=True)
            if math.isfinite(log)
        ]
        return [math.fsum(weight * statistics[index] for weight, statistics in rows) for index in range(len(theta))]


def _merge_widths(nodes: list[float], rules: list[dict[float, float]], is_discrete: bool) -> list[float]:
    """Return trapezoid weights on the union of the nodes. A point mass, whose weight is 1 in every rule, keeps it."""
    if not nodes:
        return []
    padded = [nodes[0] - is_discrete, *nodes, nodes[-1] + is_discrete]
    return [
        1.0 if all(rule.get(node) == 1 for rule in rules) else (right - left) / 2
        for left, node, right in zip(padded, nodes, padded[2:], strict=False)
    ]
