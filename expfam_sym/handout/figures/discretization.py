"""An adaptive trapezoid rule for a scalar density, accurate enough to draw it and to sample example data."""

import heapq
import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise

from mpmath import mp

from expfam_sym.handout.figures.parameter_points import Assignment, cache_constant_calls, evaluate_float
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Domain, Finite, Integers, Interval, Mixed, Union

SPLIT_COUNT = 120  # bisections after the initial scan
SCAN_DISTANCES = [10.0**exponent for exponent in range(-4, 8)]
QUANTILE_TOLERANCE = 1e-9  # a cumulative sum that is exactly a quarter must not fall to either side by rounding


@dataclass(frozen=True)
class DiscretizedDensity:
    nodes: list[float]  # ascending
    widths: list[float]  # the quadrature weight of each node
    probabilities: list[float]
    log_mass: float

    def get_quantile(self, level: float) -> float:
        index = bisect_left(list(accumulate(self.probabilities)), level - QUANTILE_TOLERANCE)
        return self.nodes[min(index, len(self.nodes) - 1)]


def sum_exponentials(logs: list[float]) -> float:
    """Return log Σ exp, ignoring nan."""
    finite = [value for value in logs if math.isfinite(value)]
    largest = max(finite, default=math.nan)
    return largest + math.log(math.fsum(math.exp(value - largest) for value in finite)) if finite else math.nan


def discretize_density(log_density: Expr, x: Expr, domain: Domain, values: Assignment) -> DiscretizedDensity | None:
    """Return nodes and weights for the density, or None for an array or where no finite mass is found."""
    if domain.shape:
        return None
    values = cache_constant_calls(log_density, values)
    logs: dict[float, float] = {}

    def evaluate_at(node: float) -> float:
        if node not in logs:
            value = evaluate_float(log_density, values | {x: mp.mpf(node)})
            logs[node] = value if value < math.inf else -math.inf
        return logs[node]

    atoms = domain.values if isinstance(domain, Finite) else domain.mass_points if isinstance(domain, Mixed) else ()
    widths = {evaluate_float(atom, values): 1.0 for atom in atoms}
    centers = [float(value) for symbol, value in values.items() if symbol.is_Symbol]
    for interval in list_intervals(domain):
        bounds = evaluate_float(interval.lo, values), evaluate_float(interval.hi, values)
        widths |= _discretize_interval(evaluate_at, bounds, centers, interval.discrete)
    nodes = sorted(widths)
    log_weights = [evaluate_at(node) + math.log(widths[node]) for node in nodes]
    if not math.isfinite(log_mass := sum_exponentials(log_weights)):
        return None
    probabilities = [math.exp(value - log_mass) for value in log_weights]
    return DiscretizedDensity(nodes, [widths[node] for node in nodes], probabilities, log_mass)


def list_intervals(domain: Domain) -> tuple[Interval | Integers, ...]:
    domain = domain.continuous if isinstance(domain, Mixed) else domain
    return domain.pieces if isinstance(domain, Union) else (domain,) if isinstance(domain, Interval | Integers) else ()


def _discretize_interval(
    evaluate_at: Callable[[float], float], bounds: tuple[float, float], centers: list[float], is_discrete: bool
) -> dict[float, float]:
    """Scan at powers of ten from each bound and parameter value, then bisect the cells with the most mass."""
    lower, upper = bounds
    origins = {origin for origin in (0.0, *bounds, *centers[:3]) if math.isfinite(origin)}
    scan = {origin + sign * distance for origin in origins for sign in (1, -1) for distance in (0, *SCAN_DISTANCES)}
    if is_discrete:
        nodes = {float(round(node)) for node in scan if lower <= round(node) <= upper}
    else:
        nodes = {node for node in scan if lower < node < upper}

    def make_cell(left: float, right: float) -> tuple[float, float, float]:
        return -max(evaluate_at(left), evaluate_at(right)) - math.log(right - left), left, right

    cells = [make_cell(left, right) for left, right in pairwise(sorted(nodes))]
    heapq.heapify(cells)
    split_count = 0
    while cells and split_count < SPLIT_COUNT:
        _, left, right = heapq.heappop(cells)
        middle = float((left + right) // 2) if is_discrete else (left + right) / 2
        if left < middle < right:
            nodes.add(middle)
            split_count += 1
            heapq.heappush(cells, make_cell(left, middle))
            heapq.heappush(cells, make_cell(middle, right))
    if not nodes:
        return {}
    ordered = sorted(nodes)
    # An integer at a bound owns a whole unit; a continuous cell ends at its node.
    padded = [ordered[0] - is_discrete, *ordered, ordered[-1] + is_discrete]
    return {
        node: (right - left) / 2 for left, node, right in zip(padded, ordered, padded[2:], strict=False) if right > left
    }
