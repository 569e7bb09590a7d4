"""Limits on the arguments and the precision within which mpmath evaluates a formula in bounded time."""

from functools import lru_cache

import sympy as sp

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.evaluate import Assignment, evaluate
from expfam_sym.symbolic.functions import besseli_order, besselk_order, multigamma, multipolygamma, zeta_derivative
from expfam_sym.verification.accuracy.batch import get_free_symbols
from expfam_sym.verification.accuracy.numpy_functions import DIRECT_FUNCTIONS, GAMMA_QUOTIENTS, SCIPY_FUNCTIONS

# The cost of these depends only on the precision.
UNIFORM_COST_FUNCTIONS = (sp.loggamma, sp.polygamma, multigamma, multipolygamma, sp.erf, sp.erfc, sp.LambertW)
NUMERIC_DERIVATIVES = (besseli_order, besselk_order, zeta_derivative)
BESSEL_FUNCTIONS = (sp.besseli, sp.besselk, sp.besselj, sp.bessely, besseli_order, besselk_order)

MAX_ELEMENTARY_DIGITS = 1500
MAX_UNIFORM_COST_DIGITS = 200  # the first call of a gamma function at 1000 digits takes seconds
MAX_SERIES_DIGITS = 100
MAX_NUMERIC_DERIVATIVE_DIGITS = 60

MAX_ORDER = 600  # of a Bessel function or another series, and the length of a sum
MAX_NEGATIVE_BESSELI_ORDER = 20  # at a negative integer order mpmath takes a limit, which is far slower
MAX_ZETA_ARGUMENT = 1e4


def _has_uniform_cost(call: Expr) -> bool:
    return isinstance(call, UNIFORM_COST_FUNCTIONS) or type(call).__name__ in GAMMA_QUOTIENTS


def _is_elementary(call: Expr) -> bool:
    has_numpy_function = type(call).__name__ in DIRECT_FUNCTIONS.keys() - SCIPY_FUNCTIONS.keys()
    return "elementary" in type(call).__module__ or has_numpy_function


@lru_cache(maxsize=1024)
def _find_special_functions(expr: Expr) -> list[Expr]:
    calls = (call for call in expr.atoms(sp.Function) if _has_uniform_cost(call) or not _is_elementary(call))
    return sorted(calls, key=sp.count_ops)


def has_order_derivative(expr: Expr) -> bool:
    """Return True if `expr` contains a derivative of I_ν or K_ν with respect to the order ν.

    mpmath evaluates these by numerical differentiation, so callers reduce the number of test points.
    """
    return any(isinstance(call, besseli_order | besselk_order) for call in _find_special_functions(expr))


def compute_digit_limit(expr: Expr) -> int:
    def get_limit(call: Expr) -> int:
        if isinstance(call, NUMERIC_DERIVATIVES):
            return MAX_NUMERIC_DERIVATIVE_DIGITS
        return MAX_UNIFORM_COST_DIGITS if _has_uniform_cost(call) else MAX_SERIES_DIGITS

    return min(map(get_limit, _find_special_functions(expr)), default=MAX_ELEMENTARY_DIGITS)


@lru_cache(maxsize=1024)
def _list_argument_limits(expr: Expr) -> list[tuple[Expr, float]]:
    """Return subexpressions with the limits on their magnitudes, innermost first."""
    limits: list[tuple[Expr, float]] = [
        (upper - lower, MAX_ORDER)
        for reduction in expr.atoms(sp.Sum, sp.Product)
        for _, lower, upper in reduction.limits
    ]
    for call in _find_special_functions(expr):
        if isinstance(call, BESSEL_FUNCTIONS):
            order = call.args[-2]
            negative_limit = MAX_NEGATIVE_BESSELI_ORDER if call.func is sp.besseli else MAX_ORDER
            limits += [(order, MAX_ORDER), (sp.Min(order, 0, evaluate=False), negative_limit)]
        elif isinstance(call, sp.zeta | zeta_derivative):
            limits += [(arg, MAX_ZETA_ARGUMENT) for arg in call.args]
        elif not _has_uniform_cost(call):
            limits += [(arg, MAX_ORDER) for arg in call.args if isinstance(arg, sp.Expr) and not arg.is_Matrix]
    return limits


def is_within_cost_limit(expr: Expr, assignment: Assignment) -> bool:
    return not any(
        get_free_symbols(argument) <= assignment.keys() and abs(evaluate(argument, assignment)) > limit
        for argument, limit in _list_argument_limits(expr)
    )
