"""Vectorised float64 versions of SymPy's functions, by class name."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
lazy from scipy import special

from expfam_sym.verification.accuracy.arrays import FloatArray

type ArrayFunction = Callable[..., FloatArray]

MAX_LOG_GAMMA_ARGUMENT = 1e305  # math.lgamma raises OverflowError a little above this


def compute_log_gamma(x: FloatArray) -> FloatArray:
    """Return log |Γ(x)|, which is +inf at a pole."""
    x = np.asarray(x, float)
    is_infinite = ((x <= 0) & (x == np.floor(x))) | (x > MAX_LOG_GAMMA_ARGUMENT)
    # An integer grid repeats each of its few values many times.
    distinct, inverse_indices = np.unique(np.where(is_infinite, 1.0, x), return_inverse=True)
    values = np.array(list(map(math.lgamma, distinct.tolist())))
    return np.where(is_infinite, np.inf, values[inverse_indices].reshape(x.shape))


def _invert_matrices(matrices: FloatArray, *_: FloatArray) -> FloatArray:
    """Return the inverses, with nan in place of the inverse of a singular matrix."""
    is_singular = ~np.isfinite(np.linalg.slogdet(matrices)[1])[..., None, None]
    return np.where(is_singular, np.nan, np.linalg.inv(np.where(is_singular, np.eye(matrices.shape[-1]), matrices)))


def _make_variadic(binary_function: np.ufunc) -> ArrayFunction:
    return lambda *operands: reduce(binary_function, operands)


# Special functions, which mpmath would take milliseconds for at each node.
SCIPY_FUNCTIONS: dict[str, ArrayFunction] = {
    "Ei": lambda x: special.expi(x),
    "besselj": lambda order, z: special.jv(order, z),
    "bessely": lambda order, z: special.yv(order, z),
    "erfcinv": lambda x: special.erfcinv(x),
    "erfi": lambda x: special.erfi(x),
    "erfinv": lambda x: special.erfinv(x),
}

DIRECT_FUNCTIONS: dict[str, ArrayFunction] = {
    **SCIPY_FUNCTIONS,
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "sign", "floor")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "Abs": np.abs,
    "Add": _make_variadic(np.add),
    "And": _make_variadic(np.logical_and),
    "Determinant": np.linalg.det,
    "Equality": np.equal,
    "GreaterThan": np.greater_equal,
    "Heaviside": lambda x, value_at_zero=0.5: np.heaviside(x, value_at_zero),
    "Inverse": _invert_matrices,
    "KroneckerDelta": lambda a, b: 1.0 * (a == b),
    "LessThan": np.less_equal,
    "MatAdd": _make_variadic(np.add),
    "MatPow": lambda matrix, n: np.linalg.matrix_power(matrix if n > 0 else _invert_matrices(matrix), abs(int(n))),
    "Max": _make_variadic(np.maximum),
    "Min": _make_variadic(np.minimum),
    "Mod": np.mod,
    "Mul": _make_variadic(np.multiply),
    "Not": np.logical_not,
    "Or": _make_variadic(np.logical_or),
    "Pow": np.power,
    "StrictGreaterThan": np.greater,
    "StrictLessThan": np.less,
    "Trace": lambda matrix: np.einsum("...ii", matrix),
    "Transpose": lambda matrix: np.swapaxes(matrix, -1, -2),
    "Unequality": np.not_equal,
    "ceiling": np.ceil,
    "cot": lambda x: 1 / np.tan(x),
    "coth": lambda x: 1 / np.tanh(x),
    "csc": lambda x: 1 / np.sin(x),
    "erf": np.vectorize(math.erf, otypes=[float]),
    "erfc": np.vectorize(math.erfc, otypes=[float]),
    "loggamma": compute_log_gamma,
    "sec": lambda x: 1 / np.cos(x),
    "sinc": lambda x: np.sinc(x / np.pi),
}

# The logarithms of positive functions that overflow or underflow at moderate arguments.
LOG_FUNCTIONS: dict[str, ArrayFunction] = {
    "besseli": lambda order, z: np.where(z < 0, np.nan, np.log(special.ive(order, z)) + z),
    "besselk": lambda order, z: np.log(special.kve(order, z)) - z,
    "cosh": lambda x: np.logaddexp(x, -x) - math.log(2),
    "sech": lambda x: math.log(2) - np.logaddexp(x, -x),
}

# Quotients of gamma functions: the arguments of Γ in the numerator, and those in the denominator.
GAMMA_QUOTIENTS: dict[str, Callable[..., tuple[list[FloatArray], list[FloatArray]]]] = {
    "FallingFactorial": lambda x, n: ([x + 1], [x - n + 1]),
    "RisingFactorial": lambda x, n: ([x + n], [x]),
    "beta": lambda a, b: ([a, b], [a + b]),
    "binomial": lambda n, k: ([n + 1], [k + 1, n - k + 1]),
    "factorial": lambda x: ([x + 1], []),
    "gamma": lambda x: ([x], []),
}
