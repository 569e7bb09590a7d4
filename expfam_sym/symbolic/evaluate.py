"""High-precision values of expressions, by a memoised walk at mpmath's current precision.

A scalar is an `mpf`. A vector or matrix is an `mpmath.matrix` (a vector is one column). Sizes are given like scalars.
Where an expression has no real value the result is nan.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial, reduce
from typing import Any

import flint
import sympy as sp
from mpmath import mp

from expfam_sym.symbolic.arrays import Each, Entry, Expr, Stacked

Assignment = Mapping[Expr, Any]
_MAX_MEIJERG_MAGNITUDE = 40  # binary exponent of z; beyond it mpmath takes seconds, and often fails
_CLOSE_TOLERANCE = 1e-18  # below the precision of float64, so that no float passes for an exact value
_MAX_FLINT_PARAMETER = 1e5  # FLINT's series can take this many terms, and cannot be interrupted
_MAX_BESSEL_ORDER = 1e5  # where the argument is as large too, mpmath has only series that take about this many terms
_BESSEL_FUNCTIONS = (sp.besseli, sp.besselj, sp.besselk, sp.bessely)
_MAX_SERIES_TERMS = 5000
_PROBE_INDEX = 20  # a series that has not converged by this term is tested at its last
_ACCEPTS_HUGE_ARGUMENTS = (
    sp.exp,
    sp.log,
    sp.Abs,
    sp.sign,
    sp.Heaviside,
    sp.KroneckerDelta,
    sp.atan,
    sp.atan2,
    sp.LambertW,
)


def _list_multigamma_arguments(a: Any, k: Any) -> list[Any]:
    return [a - mp.mpf(i) / 2 for i in range(int(k))]


def _compute_exp(x: Any) -> Any:
    # mpmath would spend unbounded time on the digits of the exponent.
    if mp.mag(x) > 1100:
        return mp.inf if x > 0 else mp.zero
    return mp.exp(x)


def _has_huge_exponent(x: Any) -> bool:
    """Return True if mpmath would run out of memory in expanding `x`, as most of its functions do."""
    return isinstance(x, mp.mpf) and abs(x.exp + x.bc) > 50_000


def _call_flint(method: str, z: Any, parameter: Any) -> Any:
    """Return a method of FLINT's balls at z > 0, or None if it lacks digits. mpmath can be a hundred times slower."""
    for factor in (1, 2, 4, 8) if 0 < z < mp.inf and abs(parameter) < _MAX_FLINT_PARAMETER else ():
        with flint.ctx.workprec(factor * mp.prec + 30):
            value = getattr(flint.arb(mp.mpf(z)), method)(flint.arb(mp.mpf(parameter)))
            if value.is_finite() and value.rel_accuracy_bits() > mp.prec:
                return mp.mpf(value.mid())
    return None


def _compute_besselk(nu: Any, z: Any) -> Any:
    return _call_flint("bessel_k", z, nu) or mp.besselk(nu, z)


def _compute_incomplete_gamma(a: Any, z: Any, is_upper: bool) -> Any:
    if z < 0 and not mp.isint(a):  # mpmath can take minutes to find a complex value
        return mp.nan
    value = _call_flint("gamma_upper" if is_upper else "gamma_lower", z, a)
    return value or (mp.gammainc(a, z) if is_upper else mp.gammainc(a, 0, z))


@lru_cache(maxsize=1024)
def _compute_erfinv(x: Any, precision: int) -> Any:
    """mpmath searches for this value, and a derivation needs it at the same few points many times."""
    with mp.workprec(precision):
        return mp.erfinv(x)


@lru_cache(maxsize=1024)
def _compute_meijerg(upper: Any, lower: Any, z: Any, precision: int) -> Any:
    """mpmath takes a slow limit where parameters differ by integers, and a derivation repeats its points."""
    with mp.workprec(precision):
        return mp.meijerg(upper, lower, z) if abs(mp.mag(z)) < _MAX_MEIJERG_MAGNITUDE else mp.nan


def _compute_power(base: Any, exponent: Any) -> Any:
    if base == 0 and exponent < 0:
        return mp.inf
    return _compute_exp(exponent * mp.log(base)) if abs(exponent) > 1e30 and base > 0 else base**exponent


def _make_infinite_at_poles(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: mp.inf if x <= 0 and mp.isint(x) else function(x)


# By SymPy's class name. A function that is not here has the same name and arguments in mpmath.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": abs,
    "And": lambda *parts: all(parts),
    "Equality": operator.eq,
    "GreaterThan": operator.ge,
    "Heaviside": lambda x, at_zero=0.5: at_zero if x == 0 else mp.mpf(x > 0),
    "KroneckerDelta": lambda a, b: mp.mpf(a == b),
    "LambertW": lambda x, branch=0: mp.lambertw(x, int(branch)),
    "LessThan": operator.le,
    "Max": lambda *parts: max(parts),
    "Min": lambda *parts: min(parts),
    "Mod": operator.mod,
    "Not": operator.not_,
    "Or": lambda *parts: any(parts),
    "Pow": _compute_power,
    "RisingFactorial": mp.rf,
    "FallingFactorial": mp.ff,
    "StrictGreaterThan": operator.gt,
    "StrictLessThan": operator.lt,
    "Unequality": operator.ne,
    "all_positive": lambda vector: all(entry > 0 for entry in vector),
    "positive_definite": lambda matrix: all(mp.det(matrix[:n, :n]) > 0 for n in range(1, matrix.rows + 1)),
    # At a negative integer order mpmath takes a slow limit, though I₋ₙ = Iₙ.
    "besseli": lambda nu, z: mp.besseli(abs(nu) if mp.isint(nu) else nu, z),
    "besseli_order": lambda n, nu, z: mp.diff(lambda v: mp.besseli(v, z), nu, int(n)),
    "besselk": _compute_besselk,
    "besselk_order": lambda n, nu, z: mp.diff(lambda v: _compute_besselk(v, z), nu, int(n)),
    "ceiling": mp.ceil,
    "erfcinv": lambda x: _compute_erfinv(1 - x, mp.prec),
    "erfinv": lambda x: _compute_erfinv(x, mp.prec),
    "Ci": mp.ci,
    "Ei": mp.ei,
    "Si": mp.si,
    "exp": _compute_exp,
    "factorial": lambda x: FUNCTIONS["gamma"](x + 1),
    "gamma": _make_infinite_at_poles(mp.gamma),
    "log_abs_gamma": lambda a, x: mp.loggamma(mp.mpc(a, x)).real,
    "log_abs_gamma_derivative": lambda m, n, a, x: (mp.j ** int(n) * mp.psi(int(m + n) - 1, mp.mpc(a, x))).real,
    "loggamma": _make_infinite_at_poles(mp.loggamma),
    "lowergamma": partial(_compute_incomplete_gamma, is_upper=False),
    "meijerg": lambda a, b, z: _compute_meijerg(a, b, z, mp.prec),
    "multigamma": lambda a, k: mp.pi ** (k * (k - 1) / 4) * mp.fprod(map(mp.gamma, _list_multigamma_arguments(a, k))),
    "multipolygamma": lambda n, a, k: mp.fsum(mp.psi(int(n), x) for x in _list_multigamma_arguments(a, k)),
    "polygamma": lambda n, x: mp.psi(int(n), x),
    "regularized_beta": lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True),
    "uppergamma": partial(_compute_incomplete_gamma, is_upper=True),
    "zeta_derivative": lambda n, s, a: mp.zeta(s, a, int(n)),
    "Tuple": lambda *parts: parts,
    "TupleArg": lambda *parts: parts,
    "Add": lambda *terms: mp.fsum(terms),
    "Mul": lambda *factors: reduce(operator.mul, factors),
    "MatAdd": lambda *terms: reduce(operator.add, terms),
    "MatMul": lambda *factors: reduce(operator.mul, factors),
    "MatPow": lambda matrix, n: matrix ** int(n),
    "Inverse": lambda matrix, _=-1: mp.inverse(matrix),
    "Transpose": lambda matrix: matrix.T,
    "Determinant": lambda matrix: mp.mpf(mp.det(matrix)),
    "Trace": lambda matrix: mp.fsum(matrix[i, i] for i in range(matrix.rows)),
    "Identity": lambda n: mp.eye(int(n)),
    "ZeroMatrix": lambda n, m: mp.zeros(int(n), int(m)),
    Entry.__name__: lambda array, i, j=1: array[int(i) - 1, int(j) - 1],
    Stacked.__name__: lambda head, last: mp.matrix([*head, last]),
}


def get_mpmath_function(name: str) -> Callable[..., Any] | None:
    """Return the mpmath implementation of the SymPy function `name`, or None."""
    return FUNCTIONS.get(name) or getattr(mp, name, None)


def evaluate(expr: Expr, values: Assignment) -> Any:
    """Return the value of `expr` under the assignment `values`: a number, a matrix or a truth value."""
    try:
        return _evaluate_cached(expr, dict(values), values)
    except ZeroDivisionError, ValueError, OverflowError, mp.NoConvergence:
        return mp.nan


def _evaluate_cached(expr: Expr, cache: dict[Expr, Any], values: Assignment) -> Any:
    if (value := cache.get(expr)) is None:
        value = cache[expr] = _evaluate_node(expr, cache, values)
    return value


def _evaluate_node(expr: Expr, cache: dict[Expr, Any], values: Assignment) -> Any:
    if not expr.args and not isinstance(expr, sp.Tuple):
        return _evaluate_atom(expr)
    if isinstance(expr, sp.Piecewise):
        branch = next((value for value, condition in expr.args if _evaluate_cached(condition, cache, values)), sp.nan)
        return _evaluate_cached(branch, cache, values)
    if isinstance(expr, sp.Sum | sp.Product | Each):
        return _evaluate_over_limits(expr, values)
    function = get_mpmath_function(type(expr).__name__)
    if function is None:
        raise NotImplementedError(f"{expr} has no numeric value here")
    args = [_evaluate_cached(arg, cache, values) for arg in expr.args]
    if (
        isinstance(expr, sp.Function)
        and not isinstance(expr, _ACCEPTS_HUGE_ARGUMENTS)
        and any(map(_has_huge_exponent, args))
    ):
        return mp.nan
    if isinstance(expr, _BESSEL_FUNCTIONS) and min(map(abs, args)) > _MAX_BESSEL_ORDER:
        return mp.nan
    result = function(*args)
    if isinstance(result, mp.mpc):
        return result.real if abs(result.imag) <= 16 * mp.eps * abs(result.real) else mp.nan
    return result


def _evaluate_atom(expr: Expr) -> Any:
    if isinstance(expr, sp.logic.boolalg.BooleanAtom):
        return bool(expr)
    if expr.is_Rational:
        return mp.mpf(expr.p) / expr.q
    if not expr.is_number:
        raise KeyError(f"no value for {expr}")
    return expr._to_mpmath(mp.prec) if expr.is_extended_real else mp.nan


@lru_cache(maxsize=1024)
def _find_loop_invariants(expr: Expr) -> tuple[Expr, ...]:
    """Return the sums and arrays in the body of `expr` that depend on no index."""

    def visit_node(e: Expr) -> Iterator[Expr]:
        is_costly = isinstance(e, sp.Sum | sp.Trace | sp.MatrixExpr) and not e.is_symbol
        if is_costly and not any(s.is_Symbol and s.is_integer and not s.is_positive for s in e.free_symbols):
            yield e
        elif not isinstance(e, sp.Piecewise):
            for arg in e.args:
                yield from visit_node(arg)

    return tuple(visit_node(expr.args[0]))


def _evaluate_over_limits(expr: Expr, values: Assignment) -> Any:
    """Evaluate a sum, a product or an array. SymPy lists the innermost limit first."""

    def evaluate_nested(limits: list[Expr], assignment: Assignment, combine: Callable[[list[Any]], Any]) -> Any:
        if not limits:
            return _evaluate_cached(expr.args[0], dict(assignment), assignment)
        i, lo, hi = limits[0]

        def evaluate_term(n: int) -> Any:
            return evaluate_nested(limits[1:], {**assignment, i: mp.mpf(n)}, combine)

        first = int(_evaluate_cached(lo, dict(assignment), assignment))
        if hi == sp.oo and isinstance(expr, sp.Sum):
            return _sum_series(evaluate_term, first)
        last = int(_evaluate_cached(hi, dict(assignment), assignment))
        if last - first > _MAX_SERIES_TERMS and not (hi - lo).is_number:  # at a probe far out in the support
            return mp.nan
        return combine([evaluate_term(n) for n in range(first, last + 1)])

    # What is free of the indices is the same in every term.
    values = {
        **values,
        **{invariant: _evaluate_cached(invariant, dict(values), values) for invariant in _find_loop_invariants(expr)},
    }
    if isinstance(expr, Each):
        return mp.matrix(evaluate_nested(list(expr.limits), values, list))
    return evaluate_nested(list(expr.limits)[::-1], values, mp.fsum if isinstance(expr, sp.Sum) else mp.fprod)


def _sum_series(evaluate_term: Callable[[int], Any], first: int) -> Any:
    """Return an infinite sum, or nan if it does not converge within `_MAX_SERIES_TERMS` terms."""
    total, negligible_count = mp.zero, 0
    last = first + _MAX_SERIES_TERMS
    for n in range(first, last):
        if n == first + _PROBE_INDEX and abs(evaluate_term(last + 1)) > abs(evaluate_term(last)):
            break  # the terms still grow at the limit
        total += (value := evaluate_term(n))
        negligible_count = negligible_count + 1 if abs(value) <= mp.eps * abs(total) and total else 0
        if negligible_count == 4 or mp.isnan(total):
            return total
    return mp.nan


def list_entries(value: Any) -> list[Any]:
    """Return the numbers in a scalar or a matrix, row by row."""
    return list(value) if isinstance(value, mp.matrix) else [value]


def are_close(a: Any, b: Any, tolerance: float = _CLOSE_TOLERANCE) -> bool:
    """Return True if `a` and `b` are finite and differ by at most `tolerance` · (1 + |a|)."""
    left, right = list_entries(a), list_entries(b)
    return len(left) == len(right) and all(
        mp.isfinite(u) and abs(u - v) <= tolerance * (1 + abs(u)) for u, v in zip(left, right, strict=True)
    )
