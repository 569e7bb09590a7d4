"""Means of monomials in the distance from a center, which can be added to and merged."""

import contextlib
import copyreg
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from expfam_sym.kernels.blocks import _to_blocks
from expfam_sym.kernels.chunks import _CHUNK_SIZE
from expfam_sym.kernels.evaluation import _Formula
from expfam_sym.kernels.masks import _to_floats
from expfam_sym.kernels.multiprecision import _raise_precision
from expfam_sym.kernels.precision import _DOUBLE, _EXTENDED, Array, _all, _Function, _get_minimum, _get_mpmath


def _to_multiprecision(value: Any) -> Any:
    """Return a number, or the state of a pickled one, in the type of the sums that float64 cannot hold."""
    mp = _get_mpmath(1280).mp
    copyreg.pickle(mp.mpf, lambda x: (_to_multiprecision, (x._mpf_,)))
    return mp.make_mpf(value) if isinstance(value, tuple) else mp.convert(value)


def _has_mpmath(*values: Array) -> bool:
    return not all([isinstance(value, float | np.ndarray) for value in values])


def _require_support(chunk: list[Array], in_support: Array, start: int) -> None:
    """Raise ValueError for the first observation that is off the support or not finite, if there is one."""
    for column in chunk:
        in_support = in_support & np.isfinite(column).reshape(len(column), -1).all(1)
    if not _all(in_support):
        values = ", ".join(str(column[np.argmin(in_support)]) for column in chunk)
        raise ValueError(f"observation {start + np.argmin(in_support)} ({values}) is outside the support")


class _ProductLogBackend:
    """float64, for logarithms that are only summed: that of a product stands for sixteen."""

    def __getattr__(self, name: str) -> Any:
        return getattr(_DOUBLE, name)

    def log_ratio(self, a: Array, b: Array, difference: Array) -> Array:
        with contextlib.suppress(FloatingPointError), np.errstate(over="raise", under="raise"):
            ratios, count = a / b, len(a) % 16
            return np.log(np.concatenate([ratios[:count], ratios[count:].reshape(16, -1).prod(0)]))
        return _DOUBLE.log_ratio(a, b, difference)


class _SufficientStatistics:
    """Sums of monomials in the differences δ = g(x) − g(center), where T is a polynomial in the functions g."""

    variable_ranks: ClassVar[tuple[int, ...]] = (0,)
    monomials: ClassVar[tuple[tuple[int, ...], ...]]  # the indices of the factors of each
    has_core_axes: ClassVar[bool] = False  # whether a variable is a vector or a matrix
    outer_products: ClassVar[tuple[int, ...]] = ()  # the monomials that are the outer product of a vector with itself
    relative_factors: ClassVar[tuple[int, ...]] = ()  # those that are g(x)/g(center) − 1
    weight_factors: ClassVar[tuple[int, ...]] = ()  # those that are g(x) itself
    log_factors: ClassVar[tuple[int, ...]] = ()  # those that are one `log_ratio`, if there is no other use of it
    is_sensitive: ClassVar[bool] = False  # whether nearly proportional or cancelling δ would cost the estimate digits
    has_cancelling_factor: ClassVar[bool] = False  # whether some δ can only be had by subtraction
    is_uncentered: ClassVar[bool] = False  # whether T is x itself, whose terms do not cancel
    compute_differences: ClassVar[_Function]  # of (xp, *x, *center)
    subtract_directly: ClassVar[Any] = None  # the same by subtraction, where that differs
    check_support: ClassVar[Any] = None  # of (*x)
    compute_weight: ClassVar[_Function]  # of (*x): the product of the `weight_factors`

    def __init__(self, **known: Any) -> None:
        self.known = {name: np.float64(value) for name, value in known.items()}
        self.count = 0.0
        self.center: Sequence[Array] = ()
        self.sums: list[Array] = []

    def add(self, x: Any, weights: Any = None) -> Self:
        """Add observations, which run along the first axis. If one is invalid, none is kept."""
        columns = [np.asarray(column) for column in _to_blocks(x, len(self.variable_ranks))]
        if tuple(c.ndim - 1 for c in columns) != self.variable_ranks or len(set(map(len, columns))) > 1:
            raise ValueError(f"observations must run along the first axis; got shapes {[c.shape for c in columns]}")
        if weights is not None:
            weights = np.asarray(weights, float)
            if weights.shape != columns[0].shape[:1] or not np.all((weights >= 0) & (weights < np.inf)):
                raise ValueError("there must be one finite, non-negative weight for each observation")
        if not (total := float(len(columns[0]) if weights is None else weights.sum())):
            return self
        center = () if self.is_uncentered else self.center or self.choose_center(columns, weights)
        self.add_sums(total, center, self.sum_within_range(columns, weights, center))
        return self

    def choose_center(self, columns: list[Array], weights: Array) -> list[Array]:
        """Return an observation of large weight near the middle of the data."""
        rows = np.arange(0, len(columns[0]), 1 + len(columns[0]) // 33)
        if self.weight_factors:
            with np.errstate(all="ignore"):
                product = self.compute_weight(*_to_floats(*columns)) * (1 if weights is None else weights)
                weights = product if 0 < product.mean() < np.inf else weights
        if weights is not None:
            rows = (heavy := np.flatnonzero(weights >= weights.mean() / 2))[:: 1 + len(heavy) // 33]
        keys = columns[0][rows].reshape(-1, columns[0][0].size)[:, 0] if self.has_core_axes else columns[0][rows]
        return [np.float64(column[rows[keys.argsort()[len(keys) // 2]]]) for column in columns]

    def sum_within_range(self, columns: list[Array], weights: Array, center: Sequence[Array]) -> list[Array]:
        """Return the sums from the first backend that holds them: in float64, or else as mpmath's numbers."""
        for xp in self.list_accurate_backends(columns, center) if self.is_sensitive else (_DOUBLE, _EXTENDED):
            with contextlib.suppress(FloatingPointError, NotImplementedError):
                sums = self.sum_monomials(xp, columns, weights, center)
                return sums if xp is _DOUBLE else list(map(_to_multiprecision, sums))
        return list(map(_to_multiprecision, self.sum_monomials(_get_mpmath(1280), columns, weights, center)))

    @np.errstate(all="ignore")
    def list_accurate_backends(self, columns: list[Array], center: Sequence[Array]) -> list[Any]:
        """Return the floating-point backends whose sums lose less than the rounding of the data does."""
        sample = [np.asarray(x[:: 1 + len(x) // 32], float) for x in columns]
        deltas = np.transpose(self.compute_differences(_DOUBLE, *sample, *center))
        # Each pivot is the part of a δ that the earlier ones do not explain.
        pivots = abs(np.linalg.qr(deltas, "raw")[0].diagonal())
        ratio = _get_minimum(pivots / np.hypot.reduce(deltas)) if len(pivots) == deltas.shape[1] else 0.0
        distances = np.abs([(x - c) / (abs(c) + 1e-300) for x, c in zip(sample, center, strict=True)])
        if self.has_cancelling_factor:  # a function that levels off, as atan does, has few digits left in a difference
            xp, farthest = _get_mpmath(1280), distances.max(0).argmax()
            point = [*(x[farthest] for x in sample), *center]
            exact = np.array(self.compute_differences(xp, *map(xp.number, point)), float)
            errors = abs(deltas[farthest] - exact) / _DOUBLE.eps
            ratio = np.fmin(ratio, 1) * np.fmin.reduce(abs(exact) / errors, initial=1)
        max_eps = _DOUBLE.eps * ratio * (2000 + 16 / distances.max())
        return [xp for xp in (_DOUBLE, _EXTENDED) if not max_eps < xp.eps]

    @np.errstate(all="ignore")
    def choose_fast_path(self, columns: list[Array], center: Sequence[Array]) -> tuple[Any, _Function]:
        """Return the backend and the differences for long data. The faster ones need data that are spread."""
        sample = [*(np.asarray(column[:: 1 + len(column) // 64], float) for column in columns), *center]
        stable, direct = self.compute_differences(_DOUBLE, *sample), self.subtract_directly(_DOUBLE, *sample)
        if self.log_factors and all(np.median(abs(stable[n])) > 0.1 for n in self.log_factors):
            return _ProductLogBackend(), self.compute_differences
        is_accurate = all(
            _all(abs(a - b).sum(0) <= 2.0**-51 * abs(a).sum(0)) for a, b in zip(stable, direct, strict=True)
        )
        return _DOUBLE, self.subtract_directly if is_accurate else self.compute_differences

    def compute_defined_differences(self, xp: Any, *args: Array) -> Sequence[Array]:
        """Return the stable differences, and the direct ones where those are undefined."""
        pairs = zip(self.compute_differences(xp, *args), self.subtract_directly(xp, *args), strict=True)
        return [xp.where(abs(stable) < np.inf, stable, direct) for stable, direct in pairs]

    @np.errstate(all="ignore", over="raise", under="raise")
    def sum_monomials(self, xp: Any, columns: list[Array], weights: Array, center: Sequence[Array]) -> list[Array]:
        count, size, sums = len(columns[0]), _CHUNK_SIZE, [0] * len(self.monomials)
        if self.has_core_axes:
            size = max(size * count // max(count, *(column.size for column in columns)), 256)
            np.seterr(all="ignore")  # only scalars have a wider type to go to
        if self.subtract_directly:
            is_long = count > size and weights is None and xp is _DOUBLE
            backend, subtract = self.choose_fast_path(columns, center) if is_long else (xp, self.compute_differences)
        for start in range(0, count, size):
            chunk = [np.asarray(column[start : start + size], float) for column in columns]
            if self.check_support and not _all(in_support := self.check_support(*chunk)):
                _require_support(chunk, in_support, start)
            kept = slice(None) if weights is None else weights[start : start + size] > 0
            args = list(map(xp.number, [*(column[kept] for column in chunk), *center]))
            scales = [] if weights is None else [weights[start : start + size][kept]]
            if self.subtract_directly:
                terms = self.sum_products(subtract(backend, *args), scales)
            else:
                terms = self.sum_products(self.compute_differences(xp, *args), scales)
            is_finite = all([_all(abs(term) < math.inf) for term in terms])
            if weights is not None or not is_finite:
                _require_support(chunk, True, start)
            if self.subtract_directly and not is_finite:
                terms = self.sum_products(self.compute_defined_differences(xp, *args), scales)
            sums = list(map(operator.add, sums, terms))
        return sums

    def sum_products(self, deltas: Sequence[Array], weights: list[Array]) -> list[Array]:
        sums = []
        for index, factors in enumerate(self.monomials):
            last, *rest = [deltas[n] for n in factors] + weights
            if self.has_core_axes and last.ndim > 1:
                rest = [x.reshape(x.shape + (1,) * (last.ndim - x.ndim)) for x in rest]
                if index in self.outer_products:
                    sums.append(functools.reduce(operator.mul, rest).T @ last)
                else:
                    product = functools.reduce(operator.mul, rest, last)
                    sums.append(np.ones(len(last)) @ product if last.ndim == 2 else product.sum(0))
                continue
            sums.append(functools.reduce(operator.mul, rest) @ last if rest else np.add.reduce(last))
        return sums

    def merge(self, other: Self) -> Self:
        """Add another accumulator's observations."""
        if any(not np.array_equal(value, other.known[name]) for name, value in self.known.items()):
            raise ValueError("the two accumulators have different known constants")
        self.add_sums(other.count, other.center, other.sums)
        return self

    def add_sums(self, count: float, center: Sequence[Array], sums: list[Array]) -> None:
        """Add sums about another center. The side with the larger count keeps its own."""
        if count > self.count:
            previous, (self.count, self.center, self.sums) = (self.count, self.center, self.sums), (count, center, sums)
            count, center, sums = previous
        if count:
            moved = sums if self.is_uncentered or center is self.center else self.recenter_sums(count, center, sums)
            self.count, self.sums = self.count + count, list(map(operator.add, self.sums, moved))

    @np.errstate(all="ignore")
    def recenter_sums(self, count: float, center: Sequence[Array], sums: list[Array]) -> list[Array]:
        """Return Σ ∏(δ + s) by the binomial theorem, where s is the step between the centers."""
        subtract = self.compute_defined_differences if self.subtract_directly else self.compute_differences
        steps = subtract(_DOUBLE, *center, *self.center)
        if not self.has_core_axes and (_has_mpmath(*sums, *self.sums) or not all(abs(s) < 1e70 for s in steps)):
            xp = _get_mpmath(1280)
            steps = subtract(xp, *map(xp.number, [*center, *self.center]))
        totals = {(): count, **dict(zip(self.monomials, sums, strict=True))}
        if self.outer_products:
            totals |= {self.monomials[n]: total for n, total in enumerate(sums) if n not in self.outer_products}

        def expand_product(kept: tuple[int, ...], moved: tuple[int, ...]) -> Array:
            if not moved:
                return totals[kept]
            step, total = steps[moved[0]], expand_product((*kept, moved[0]), moved[1:])
            if self.weight_factors and moved[0] in self.weight_factors:
                return total
            if self.relative_factors and moved[0] in self.relative_factors:
                total = total * (1 + step)
            return total + step * expand_product(kept, moved[1:])

        if self.outer_products:

            def expand_outer_product(index: int) -> Array:
                step = steps[factor := self.monomials[index][0]]
                half = np.outer(totals[factor,] + count / 2 * step, step)
                return sums[index] + (half + half.T)

            pairs = enumerate(self.monomials)
            return [expand_outer_product(n) if n in self.outer_products else expand_product((), m) for n, m in pairs]
        else:
            return [expand_product((), factors) for factors in self.monomials]

    def get_summary(self) -> tuple[Array, ...]:
        """Return the center, then the mean of each monomial."""
        if not self.count:
            raise ValueError("there are no observations, or their weights are all 0")
        return (*self.center, *(total / self.count for total in self.sums))

    def evaluate(self, formula: _Formula, *inputs: Array) -> Any:
        """Return a formula of the summary, with all its digits."""
        if _has_mpmath(*self.sums):
            undefined = formula.evaluate(*(np.full(np.shape(x), np.nan) for x in inputs))
            is_short = all(getattr(total, "bc", 0) <= _EXTENDED.bits + 1 for total in self.sums)
            with np.errstate(all="ignore"):
                outputs, has_converged = _raise_precision(formula.variants, inputs, (192,) * is_short + (1280, 2560))
            values = tuple(np.float64(value.flat[0]) for value, _ in outputs)
            return undefined if not has_converged else values if formula.is_tuple else values[0]
        return formula.evaluate(*inputs)
