"""Evaluate expressions in float64 at many points of the support at once.

A scalar has shape (N,) and a vector or matrix (N, rows, columns). Subexpressions that are free of the variables are
evaluated in mpmath. Products are formed from logarithms, so the factors of a density may overflow individually.
"""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
import sympy as sp
from mpmath import mp

from expfam_sym.symbolic.arrays import Each, Entry, Expr, Stacked, is_array
from expfam_sym.symbolic.evaluate import Assignment, evaluate
from expfam_sym.verification.accuracy.arrays import EPS, FloatArray, Mask, MpValue, convert_to_mpmath, convert_to_numpy
from expfam_sym.verification.accuracy.numpy_functions import (
    DIRECT_FUNCTIONS,
    GAMMA_QUOTIENTS,
    LOG_FUNCTIONS,
    compute_log_gamma,
)

MAX_TERM_COUNT = 300  # of a sum or product whose length depends on a variable
SERIES_TERM_COUNT = 400  # of an infinite series
MAX_MPMATH_CALL_COUNT = 20_000  # a few seconds
MAX_MPMATH_ARGUMENT = 1e4  # mpmath can take unbounded time beyond this
MAX_SAFE_LOG = 600  # a float sum with a larger |log| may have lost terms to overflow or underflow

ZERO, ONE = np.zeros(()), np.ones(())


class SignedLog(NamedTuple):
    """The value sign·exp(log). The rounding error of `log` is a small multiple of EPS·`error_scale`."""

    sign: FloatArray
    log: FloatArray
    error_scale: FloatArray


@lru_cache(maxsize=4096)
def get_free_symbols(expr: Expr) -> frozenset[Expr]:
    return frozenset(expr.free_symbols)


class BatchEvaluator:
    """Evaluates with the variables from `columns`, which have a row for each node, and the rest from `assignment`."""

    def __init__(self, assignment: Assignment, columns: Mapping[Expr, FloatArray]) -> None:
        self.assignment, self.columns = assignment, columns
        self.node_count = len(next(iter(columns.values()))) if columns else 1
        self._value_cache: dict[Expr, FloatArray] = dict(columns)
        self._log_cache: dict[Expr, SignedLog] = {}

    def get_assignment(self, row: int) -> dict[Expr, MpValue]:
        """Return the assignment, extended by the variables' values at one node."""
        return {**self.assignment, **{x: convert_to_mpmath(column[row]) for x, column in self.columns.items()}}

    def tabulate(self, *exprs: Expr) -> FloatArray:
        """Return a table with a row for each node, and a column for each entry of `exprs`."""
        tables = [np.reshape(self.evaluate(e), (self.node_count if self._has_variable(e) else 1, -1)) for e in exprs]
        return np.hstack([np.broadcast_to(table, (self.node_count, table.shape[1])) for table in tables])

    def evaluate(self, expr: Expr) -> FloatArray:
        if expr not in self._value_cache:
            self._value_cache[expr] = self._compute_value(expr)
        return self._value_cache[expr]

    def evaluate_log(self, expr: Expr) -> SignedLog:
        if expr not in self._log_cache:
            self._log_cache[expr] = self._compute_log(expr)
        return self._log_cache[expr]

    def _has_variable(self, expr: Expr) -> bool:
        return not get_free_symbols(expr).isdisjoint(self.columns)

    def _compute_value(self, expr: Expr) -> FloatArray:
        name, args = type(expr).__name__, expr.args
        if not self._has_variable(expr):
            return convert_to_numpy(evaluate(expr, self.assignment))
        if isinstance(expr, sp.log):
            sign, log, _ = self.evaluate_log(args[0])
            return np.where(sign < 0, np.nan, log)
        if isinstance(expr, sp.Piecewise):
            return self._select_branch(expr, [self.evaluate(branch.expr) for branch in args])
        is_scalar_sum = isinstance(expr, sp.Sum) and len(expr.limits) == 1 and not expr.has(Entry)
        if is_scalar_sum and self._has_variable(sp.Tuple(*expr.limits[0][1:])):
            return self._sum_ragged_terms(expr)
        if isinstance(expr, sp.Sum):
            terms = (np.where(is_active, batch.evaluate(body), 0) for batch, body, is_active in self._list_terms(expr))
            return sum(terms, self._mark_truncated(expr))
        if isinstance(expr, Each):
            return self._build_array(expr)
        if isinstance(expr, Entry):
            row, column = (int(self.evaluate(index)) - 1 for index in (*args[1:], sp.S.One)[:2])
            return self.evaluate(args[0])[..., row, column]
        if isinstance(expr, Stacked):
            return self.tabulate(*args)[:, :, None]
        if isinstance(expr, sp.MatMul):
            coefficient = math.prod(self.evaluate(arg) for arg in args if not is_array(arg))
            product: FloatArray = reduce(np.matmul, map(self.evaluate, filter(is_array, args)))
            return np.asarray(np.asarray(coefficient)[..., None, None] * product)
        if name in DIRECT_FUNCTIONS:
            value = DIRECT_FUNCTIONS[name](*map(self.evaluate, args))
            if name not in ("Mul", "Pow") or np.isfinite(value).all():
                return value
            return np.where(np.isfinite(value), value, self._exponentiate_log(expr))
        if name in LOG_FUNCTIONS or name in GAMMA_QUOTIENTS or isinstance(expr, sp.Product):
            return self._exponentiate_log(expr)
        return self._evaluate_in_mpmath(expr)

    def _exponentiate_log(self, expr: Expr) -> FloatArray:
        sign, log, _ = self.evaluate_log(expr)
        return np.asarray(sign * np.exp(log))

    def _evaluate_in_mpmath(self, call: Expr) -> FloatArray:
        """Evaluate a function that NumPy lacks. The result is nan at arguments beyond `MAX_MPMATH_ARGUMENT`."""
        varying_arguments = [arg for arg in call.args if self._has_variable(arg)]
        distinct_rows, inverse_indices = np.unique(self.tabulate(*varying_arguments), axis=0, return_inverse=True)
        if len(distinct_rows) > MAX_MPMATH_CALL_COUNT:
            raise NotImplementedError(f"{call} needs {len(distinct_rows)} mpmath calls, over {MAX_MPMATH_CALL_COUNT}")
        with mp.workdps(17):
            values = [
                evaluate(call, {**self.assignment, **dict(zip(varying_arguments, map(mp.mpf, row), strict=True))})
                if max(map(abs, row)) < MAX_MPMATH_ARGUMENT
                else mp.nan
                for row in distinct_rows.tolist()
            ]
        return np.array(values, float)[inverse_indices.ravel()]

    def _compute_log(self, expr: Expr) -> SignedLog:
        name, args = type(expr).__name__, expr.args
        if not self._has_variable(expr):
            constant = evaluate(expr, self.assignment)
            return _make_signed_log(-ONE if constant < 0 else ONE, convert_to_numpy(mp.log(abs(constant))))
        if expr.is_Mul:
            return _multiply_logs(map(self.evaluate_log, args))
        if isinstance(expr, sp.Sum) and expr.limits[0][2] == sp.oo and len(expr.limits) == len(self.columns) == 1:
            return self._sum_positive_series(expr)
        if isinstance(expr, sp.Product):
            factors = [
                SignedLog(*map(np.where, [is_active] * 3, batch.evaluate_log(body), (1, 0, 0)))
                for batch, body, is_active in self._list_terms(expr)
            ]
            return _multiply_logs([*factors, SignedLog(ONE, self._mark_truncated(expr), ZERO)])
        if isinstance(expr, sp.exp):
            return SignedLog(ONE, self.evaluate(args[0]), self._compute_error_scale(args[0]))
        if expr.is_Pow:
            (sign, log, error_scale), exponent = self.evaluate_log(args[0]), self.evaluate(args[1])
            sign = np.power(sign, exponent) if np.any(sign < 0) else ONE
            log = np.where(exponent == 0, 0, exponent * log) + 0 * sign  # a nan sign makes the logarithm nan
            return SignedLog(sign, log, np.where(exponent == 0, 0, np.abs(exponent) * error_scale))
        if isinstance(expr, sp.Piecewise):
            fields = zip(*(self.evaluate_log(branch.expr) for branch in args), strict=True)
            return SignedLog(*(self._select_branch(expr, list(field)) for field in fields))
        if isinstance(expr, sp.Determinant):
            return _make_signed_log(*np.linalg.slogdet(self.evaluate(args[0])))
        if name in LOG_FUNCTIONS:
            return _make_signed_log(ONE, LOG_FUNCTIONS[name](*map(self.evaluate, args)))
        if name in ("sinh", "csch"):
            u = self.evaluate(args[0])
            log = np.abs(u) + np.log(-np.expm1(-2 * np.abs(u)) / 2)
            return _make_signed_log(np.where(u < 0, -1.0, 1.0), log if name == "sinh" else -log)
        if name in GAMMA_QUOTIENTS:
            numerator, denominator = GAMMA_QUOTIENTS[name](*map(self.evaluate, args))
            return _multiply_logs(
                _make_signed_log(np.where(x < 0, 1 - 2 * (np.floor(x) % 2), 1), exponent * compute_log_gamma(x))
                for arguments, exponent in ((numerator, 1), (denominator, -1))
                for x in arguments
            )
        value = self.evaluate(expr)
        sign, log = np.where(value < 0, -1.0, 1.0), np.log(np.abs(value))
        if expr.is_Add and not (is_in_range := np.abs(log) < MAX_SAFE_LOG).all():
            terms = list(map(self.evaluate_log, args))
            max_log = np.maximum(reduce(np.maximum, (term.log for term in terms)), -1e308)
            scaled_sum = sum((term.sign * np.exp(term.log - max_log) for term in terms), ZERO)
            sign = np.where(is_in_range, sign, np.where(scaled_sum < 0, -1.0, 1.0))
            log = np.where(is_in_range, log, max_log + np.log(np.abs(scaled_sum)))
        # A computed value has a rounding error even where its logarithm is 0.
        return SignedLog(sign, log, np.abs(log) + (not expr.is_Symbol))

    def _sum_positive_series(self, series: Expr) -> SignedLog:
        """Sum an infinite series. The result is nan if a term is negative or the last terms are not negligible."""
        ((x, column),), (index, first, _) = self.columns.items(), series.limits[0]
        indices = self.evaluate(first) + np.arange(SERIES_TERM_COUNT)
        columns = {x: np.repeat(column, len(indices)), index: np.tile(indices, len(column))}
        grid = BatchEvaluator(self.assignment, columns)
        sign, log, error_scale = (
            np.broadcast_to(field, grid.node_count).reshape(len(column), -1)
            for field in grid.evaluate_log(series.function)
        )
        log_total = np.logaddexp.reduce(log, 1)
        converged = (sign > 0).all(1) & (log[:, -2:].max(1) < log_total + 2 * np.log(EPS))
        peak_error_scale = np.take_along_axis(error_scale, log.argmax(1)[:, None], 1)[:, 0]
        return SignedLog(ONE, np.where(converged, log_total, np.nan), peak_error_scale + 1)

    def _sum_ragged_terms(self, total: Expr) -> FloatArray:
        """Evaluate a sum whose length depends on the node, with a row for each term; nan where it is too long."""
        index, *bounds = total.limits[0]
        lower, upper = (np.broadcast_to(self.evaluate(bound), self.node_count) for bound in bounds)
        is_short = upper - lower <= MAX_TERM_COUNT
        counts = np.where(is_short, np.maximum(np.floor(upper - lower) + 1, 0), 0).astype(int)
        rows = np.repeat(np.arange(self.node_count), counts)
        columns = {x: column[rows] for x, column in self.columns.items()}
        columns[index] = lower[rows] + np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
        terms = BatchEvaluator(self.assignment, columns).evaluate(total.function) if len(rows) else ZERO
        return np.where(is_short, np.bincount(rows, np.broadcast_to(terms, len(rows)), self.node_count), np.nan)

    def _compute_error_scale(self, expr: Expr) -> FloatArray:
        """Return the magnitude to which the rounding error of the scalar `expr` is proportional."""
        if expr.is_Add or expr.is_Mul:
            return reduce(np.add if expr.is_Add else np.multiply, map(self._compute_error_scale, expr.args))
        return self.evaluate_log(expr.args[0]).error_scale if isinstance(expr, sp.log) else np.abs(self.evaluate(expr))

    def _select_branch(self, piecewise: Expr, branch_values: list[FloatArray]) -> FloatArray:
        conditions = [np.asarray(self.evaluate(branch.cond), bool) for branch in piecewise.args]
        return np.select(conditions, branch_values, np.nan)

    def _bind_index(self, index: Expr, value: int) -> BatchEvaluator:
        return BatchEvaluator({**self.assignment, index: mp.mpf(value)}, self.columns)

    def _list_terms(self, expr: Expr) -> list[tuple[BatchEvaluator, Expr, Mask]]:
        """For each value of the outermost index, return its evaluator, the term, and the nodes whose range has it."""
        *inner_limits, (index, *bounds) = expr.limits
        body = expr.func(expr.args[0], *inner_limits) if inner_limits else expr.args[0]
        lower, upper = map(self.evaluate, bounds)
        first = int(np.min(lower))
        last = int(min(float(np.max(upper)), first + MAX_TERM_COUNT))
        return [(self._bind_index(index, n), body, (lower <= n) & (n <= upper)) for n in range(first, last + 1)]

    def _mark_truncated(self, expr: Expr) -> FloatArray:
        """Return nan at the nodes for which `_list_terms` omits terms, and 0 elsewhere."""
        lower, upper = map(self.evaluate, expr.limits[-1][1:])
        return np.where(upper > np.min(lower) + MAX_TERM_COUNT, np.nan, 0.0)

    def _build_array(self, expr: Expr) -> FloatArray:
        batches = [self]
        for index, lower, upper in expr.limits:
            batches = [
                batch._bind_index(index, n)
                for batch in batches
                for n in range(int(batch.evaluate(lower)), int(batch.evaluate(upper)) + 1)
            ]
        entries = np.hstack([batch.tabulate(expr.body) for batch in batches])
        return entries.reshape(self.node_count, *(int(self.evaluate(dimension)) for dimension in expr.shape))


def _make_signed_log(sign: FloatArray, log: FloatArray) -> SignedLog:
    return SignedLog(sign, log, np.abs(log))


def _multiply_logs(factors: Iterable[SignedLog]) -> SignedLog:
    signs, logs, error_scales = zip(*factors, strict=True)
    return SignedLog(math.prod(signs, start=ONE), sum(logs, ZERO), sum(error_scales, ZERO))
