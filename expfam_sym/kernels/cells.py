"""The mass of a density on a cell that holds no mode, to a relative accuracy and as a logarithm.

A cell lies on one side of its `origin`, the nearest split point. It is integrated in the logarithm of the distance
from there, so a pole at the origin and a heavy tail are both smooth. A discrete cell holds the k with left ≤ k < right.
"""

import numpy as np

from expfam_sym.kernels.modes import _MAX_DISTANCE, _IntegrandBatch, _split_chunks
from expfam_sym.kernels.panels import _make_lobatto_rule
from expfam_sym.kernels.precision import Array

_NEGLIGIBLE_LOG = 40  # a mass this far below another, in its logarithm, changes no digit of their sum

# Of the last Legendre coefficients. The rule has twice their degree, so its error is about the square of this.
_CELL_RTOL = 1e-9

_POWER_LAW_RTOL = 1e-12  # of the mass of a cell that ends at the origin or at infinity

_LIMIT_RTOL = 1e-9  # the same, where float64 cannot get any closer to the limit

_STEEP_EXPONENT = 10  # a power law that falls this fast has lost 3,000 digits by the end of float64

_MAX_SUMMED_LENGTH = 32  # a shorter run of integers takes fewer terms than the rule has nodes

_MAX_SUBDIVISIONS = 2**16  # of one cell; a density with more jumps or peaks than that gives nan

_CELLS_PER_CHUNK = 1024  # whose nodes stay in cache

# Σ f(k) over k ≥ 0 is the integral from −½, plus these multiples of f(−2), f(−1), f(0) and f(1).
_THIRD_DIFFERENCE = np.array([-1.0, 3, -3, 1]) * (17 / 5760)

_MIDPOINT_CORRECTION = np.array([0.0, -1, 1, 0]) / 24 - _THIRD_DIFFERENCE


def _evaluate_log(integrands: _IntegrandBatch, x: Array) -> Array:
    """Return the log-density at a row of points each, with −inf where it has overflowed to nan."""
    return np.fmax(integrands(x), -np.inf)


def _sum_terms(integrands: _IntegrandBatch, origin: Array, left: Array, right: Array) -> tuple[Array, Array, Array]:
    """Each rule returns the log mass, the log of its error, and a point at which to subdivide."""
    k = left[:, None] + np.arange((right - left).max())
    log = np.where(k < right[:, None], _evaluate_log(integrands, np.minimum(k, right[:, None] - 1)), -np.inf)
    return np.logaddexp.reduce(log, 1), np.full(len(k), -np.inf), left


def _extrapolate_power_law(integrands: _IntegrandBatch, origin: Array, left: Array, right: Array) -> tuple[Array, ...]:
    """Integrate up to the origin or to infinity, with log f fitted as c + p log t + b t in the distance t."""
    sign, is_infinite = np.where(left >= origin, 1, -1), right - left == np.inf
    distance = np.where(is_infinite, np.minimum(abs(left - origin), abs(right - origin)), right - left)
    # Powers of two, whose sums with the origin are exact.
    min_distance = np.maximum(8 * np.spacing(abs(origin)), 1 / _MAX_DISTANCE)
    reference = np.clip(2.0 ** np.floor(np.log2(distance)), min_distance, _MAX_DISTANCE)
    log = _evaluate_log(integrands, origin[:, None] + (sign * reference)[:, None] / [1, 2, 4, 8])
    drops = -np.diff(log).T
    linear = 4 * (drops[0] - drops[1]) * ~is_infinite
    exponent, ratio = (drops[0] - linear / 2) / np.log(2) + 1, distance / reference
    mass = log[:, 0] + np.log(reference) + exponent * np.log(ratio) - np.log(np.where(is_infinite, -exponent, exponent))
    mass += linear * (ratio * exponent / (exponent + 1) - 1)
    noise = 1e-14 * abs(log).max(1)
    error = np.maximum(8 * abs(drops[1] - drops[2] - linear / 8) - noise, 0) + linear**2
    is_accurate = (error < _POWER_LAW_RTOL) | (error < _LIMIT_RTOL) & (is_infinite | (reference == min_distance))
    # Within a few ulps of the origin, a bounded density has no more mass than rounding x would move.
    is_accurate |= (reference == min_distance) & (exponent > 0.9)
    # A steep tail beyond the range of float64 affects only the logarithm of a tail that ends as far out.
    is_accurate |= is_infinite & (distance == _MAX_DISTANCE) & (exponent < -_STEEP_EXPONENT) & (error < exponent**2)
    # A density that falls towards the limit has less mass there than this.
    bound = np.where(is_infinite == (drops[0] < -1), log[:, 0] + np.log(distance), np.inf)
    bound = np.where(is_infinite | (drops[0] > 0), bound, np.where(error < 0.01, mass + 1, np.inf))
    is_negligible = (log == -np.inf).all(1) | (noise > 1) & (log[:, 0] < 0)
    if (may_rise := is_negligible & ~is_infinite & (reference > min_distance)).any():  # to a steep peak at the origin
        nearest = _evaluate_log(integrands, (origin + sign * min_distance)[:, None])[:, 0]
        is_negligible &= ~(may_rise & (nearest > log[:, 0] * (1 - 1e-13)))
    mass = np.where(is_negligible, log[:, 0], np.where(is_accurate, mass, -np.inf))
    split = np.where(is_infinite, np.nan, origin + sign * np.minimum(reference, distance) / 16)
    return mass, np.where(is_accurate | is_negligible, -np.inf, np.fmin(bound, np.inf)), split


def _apply_lobatto_rule(integrands: _IntegrandBatch, origin: Array, left: Array, right: Array) -> tuple[Array, ...]:
    fractions, weights, _, last_coefficients = _make_lobatto_rule()
    offset, is_right = 0.5 * integrands.discrete, left >= origin
    near = np.where(is_right, left, right) - offset
    distance = (near - origin)[:, None]
    span = np.log1p((right - left)[:, None] / abs(distance))
    x = near[:, None] + distance * np.expm1(span * fractions)
    log = _evaluate_log(integrands, x) + np.log(abs(x - origin[:, None]))
    max_log = np.maximum(log.max(1), -np.finfo(float).max)
    terms = np.exp(log - max_log[:, None])
    mass, error = terms @ weights, abs(terms @ last_coefficients).sum(1)
    # Rounding both x and the log-density perturbs the terms, and subdivision would not reduce that.
    noise = 4e-15 * abs(max_log) + 16 * np.spacing(np.maximum(abs(left), abs(right))) / (right - left)
    is_accurate = error <= (_CELL_RTOL + noise) * mass
    mass *= span[:, 0]
    if integrands.discrete:
        k = np.hstack([left[:, None] + np.arange(-2, 2), right[:, None] + np.arange(-2, 2)])
        ends = np.exp(_evaluate_log(integrands, k) - max_log[:, None])
        ends = ends[:, :4] - ends[:, 4:]
        mass += ends @ _MIDPOINT_CORRECTION
        is_accurate &= (abs(ends @ _THIRD_DIFFERENCE) <= (_CELL_RTOL + noise) * mass) & (abs(distance[:, 0]) > 2)
        is_accurate |= noise > 1
    # Cut off a negligible end of the cell in one step, and otherwise halve it.
    is_significant, middle = terms > np.exp(-_NEGLIGIBLE_LOG), len(fractions) // 2
    first, last = is_significant.argmax(1), len(fractions) - 1 - is_significant[:, ::-1].argmax(1)
    index = np.where(last < middle, last + 1, np.where(first > middle, first - 1, middle))
    log_mass = max_log + np.log(np.where(mass > 0, mass, span[:, 0] * (terms @ weights)))
    return log_mass, np.where(is_accurate, -np.inf, max_log + np.log(span[:, 0])), x[np.arange(len(x)), index]


def _bound_terms(integrands: _IntegrandBatch, origin: Array, left: Array, right: Array) -> tuple[Array, ...]:
    """Estimate a bound on a long sum that cannot pass into an integral, from runs of terms at its ends and middle."""
    middle = np.floor(left / 2 + right / 2)
    runs = np.stack([left, middle, right - 8], 1)[..., None] + np.arange(8)
    bound = _evaluate_log(integrands, runs.reshape(len(left), -1)).max(1) + np.log(right - left)
    return np.full(len(left), -np.inf), bound, middle


def _integrate_cells(
    integrands: _IntegrandBatch, smooth: bool, rows: Array, origin: Array, left: Array, right: Array, floor: Array
) -> Array:
    """Return the log mass of each cell under the density of its row, ignoring errors below exp(`floor`)."""
    masses = np.full(len(rows), -np.inf)
    rules = (
        _sum_terms,
        _extrapolate_power_law,
        _apply_lobatto_rule if smooth or not integrands.discrete else _bound_terms,
    )
    for cells in _split_chunks(np.flatnonzero(left < right), 16 * _CELLS_PER_CHUNK):
        a, b, subdivision_count = left[cells], right[cells], np.zeros(len(rows), int)
        while len(cells):
            is_limit = (b - a == np.inf) | ((a == origin[cells]) | (b == origin[cells])) & (not integrands.discrete)
            is_short = integrands.discrete & (b - a <= _MAX_SUMMED_LENGTH)
            rule_index = np.where(is_short, 0, np.where(is_limit, 1, 2))
            mass, error, split = results = np.empty((3, len(cells)))
            for n, rule in enumerate(rules):
                for at in _split_chunks(np.flatnonzero(rule_index == n), _CELLS_PER_CHUNK):
                    results[:, at] = rule(integrands[rows[cells[at]]], origin[cells[at]], a[at], b[at])
            is_done = error == -np.inf
            np.logaddexp.at(masses, cells[is_done], mass[is_done])
            is_small = ~is_done & (error < np.maximum(masses[cells] - _NEGLIGIBLE_LOG, floor[cells]))
            split = np.clip(np.rint(split), a + 1, b - 1) if integrands.discrete else split
            is_split = ~(is_done | is_small)
            np.add.at(subdivision_count, cells[is_split], 1)
            can_split = (a < split) & (split < b) & (subdivision_count[cells] < _MAX_SUBDIVISIONS)
            has_infinite_node = (rule_index == 2) & (error == np.inf)
            masses[cells[is_split & (has_infinite_node | ~can_split)]] = np.nan
            is_split &= masses[cells] == masses[cells]
            cells, split = np.tile(cells[is_split], 2), split[is_split]
            a, b = np.append(a[is_split], split), np.append(split, b[is_split])
    return masses
