"""The ball-arithmetic form of each function, by the name of its SymPy class."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from math import factorial, prod
from typing import Any

from flint import acb, arb, arb_mat, ctx

type Ball = Any  # arb, acb, arb_mat, or a truth value; FLINT's stubs cover few of their methods

NAN = arb.nan()
# FLINT's algorithms take time in proportion to these arguments.
MAX_ORDER = 100_000
MAX_INTEGER = 10**7
_COMPARISONS = {"<": (operator.lt, operator.ge), "<=": (operator.le, operator.gt), "==": (operator.eq, operator.ne)}
_COMPARISONS |= {">": (operator.gt, operator.le), ">=": (operator.ge, operator.lt), "!=": (operator.ne, operator.eq)}


def convert_to_integer(value: Ball) -> int:
    if not (value.is_exact() and value.real.is_integer() and abs(value) < MAX_INTEGER):
        raise ValueError(f"{value} is not a small integer")
    return int(value.real.unique_fmpz())


def compare_balls(relation: str, left: Ball, right: Ball) -> bool | None:
    """Compare real parts. The result is None where the balls do not decide."""
    is_true, is_false = _COMPARISONS[relation]
    return True if is_true(left.real, right.real) else False if is_false(left.real, right.real) else None


def _is_complex(*arguments: Ball) -> bool:
    return any(isinstance(argument, acb) for argument in arguments)


def _call_method(name: str, z: Ball, *arguments: Any) -> Ball:
    """Call a meromorphic function of `z`."""
    return getattr(acb(z) if _is_complex(*arguments) else z, name)(*arguments)


def _call_with_cut(name: str, z: Ball, *arguments: Any) -> Ball:
    """Call a function that is analytic in the right half-plane of `z`."""
    return NAN if isinstance(z, acb) and not z.real > 0 else _call_method(name, z, *arguments)


def _call_in_strip(name: str, z: Ball) -> Ball:
    """Call a function whose branch cuts lie on the real axis outside (−1, 1)."""
    return NAN if isinstance(z, acb) and not abs(z.real) < 1 else getattr(z, name)()


def _call_near_axis(name: str, z: Ball) -> Ball:
    """Call a function whose branch cuts lie on the imaginary axis outside (−i, i)."""
    return NAN if isinstance(z, acb) and z.real.contains(0) and not abs(z.imag) < 1 else getattr(z, name)()


def _call_complex(function: Callable[..., Ball], *arguments: Ball) -> Ball:
    """Call a function that FLINT has only for complex balls, and that is real at these real arguments."""
    value = function(*map(acb, arguments))
    return value if _is_complex(*arguments) else value.real


def _compute_exp(z: Ball) -> Ball:
    # The ball of a wide argument would reach far below 0.
    return z.lower().exp().union(z.upper().exp()) if isinstance(z, arb) and z.rad() > 1 else z.exp()


def _compute_power(base: Ball, exponent: Ball) -> Ball:
    if exponent.is_exact() and not _is_complex(exponent) and exponent.is_integer():
        if isinstance(base, arb) and base.contains(0) and exponent > 0 and base.is_finite():
            # FLINT's power of a ball about 0 is needlessly wide, or not finite.
            ends = (base.lower() ** exponent).union(base.upper() ** exponent)
            return ends.union(arb(0)).nonnegative_part() if (exponent / 2).is_integer() else ends
        return base**exponent
    if isinstance(base, arb) and base >= 0 and base.contains(0) and not _is_complex(exponent) and exponent > 0:
        return arb(0) if base.is_zero() else (base.upper() ** exponent).union(arb(0)).nonnegative_part()
    return _compute_exp(exponent * _call_with_cut("log", base))


def _compute_abs(z: Ball) -> Ball:
    if isinstance(z, acb):
        return z if z.real > 0 else -z if z.real < 0 else NAN
    return abs(z).nonnegative_part()


def _compute_step(name: str, z: Ball) -> Ball:
    """Evaluate a piecewise constant function."""
    value = getattr(z.real, name)()
    return value if value.is_exact() or not isinstance(z, acb) else NAN


def _compute_max(*arguments: Ball) -> Ball:
    def select_larger(a: Ball, b: Ball) -> Ball:
        return a if a.real >= b.real else b if b.real >= a.real else NAN if _is_complex(a, b) else a.max(b)

    return reduce(select_larger, arguments)


def _compute_indicator(is_satisfied: bool | None) -> Ball:
    return NAN if is_satisfied is None else arb(int(is_satisfied))


def _compute_bessel(name: str, order: Ball, z: Ball) -> Ball:
    if not abs(order) < MAX_ORDER:
        return NAN
    is_entire = name in ("bessel_i", "bessel_j") and order.is_exact() and order.real.is_integer()
    return (_call_method if is_entire else _call_with_cut)(name, z, order)


def _compute_order_derivative(name: str, n: Ball, order: Ball, z: Ball) -> Ball:
    """Differentiate a Bessel function in its order, by the trapezoid rule for Cauchy's integral on a small circle.

    With m nodes at radius r, the error is below M n! r^m · 2, where M bounds the function on the unit circle. There
    |K_ν| ≤ K_{|Re ν|}, and |I_ν| ≤ cosh π · (eᶻ + K_{|Re ν|}) by DLMF 10.32.4.
    """
    if _is_complex(order, z):
        return NAN
    degree, node_count, bits = convert_to_integer(n), 8, ctx.prec
    bound = _compute_bessel("bessel_k", abs(order).upper() + 1, z)
    bound = bound if name == "bessel_k" else 12 * (z.exp() + bound)
    radius = arb(2) ** -(bits // node_count + 1)
    ctx.prec = 2 * bits
    try:
        nodes = [acb(arb(2 * j) / node_count).exp_pi_i() * radius for j in range(node_count)]
        total = sum(getattr(acb(z), name)(order + node) / node**degree for node in nodes) / node_count
    finally:
        ctx.prec = bits
    return (total.real + arb(0, 1) * 2 * bound * radius**node_count) * factorial(degree)


def _compute_zeta_derivative(n: Ball, s: Ball, a: Ball) -> Ball:
    from flint import arb_series

    degree = convert_to_integer(n)
    return arb_series([s, 1], prec=degree + 1).zeta(a).coeffs()[degree] * factorial(degree) if s < MAX_ORDER else NAN


def _compute_hyper(upper: tuple[Ball, ...], lower: tuple[Ball, ...], z: Ball) -> Ball:
    if not all(abs(value) < MAX_ORDER for value in (*upper, *lower, z)):
        return NAN
    if len(upper) > len(lower) and not (z.real < 1 or z == 1):
        return NAN
    return (acb(z) if _is_complex(*upper, *lower) else z).hypgeom(list(upper), list(lower))


def _compute_log_abs_gamma(a: Ball, x: Ball) -> Ball:
    """Return (log Γ(a + ix) + log Γ(a − ix))/2, which continues log |Γ(a + ix)| to complex arguments."""
    if not _is_complex(a, x):
        return abs(acb(a, x).gamma()).log() if a <= 0 else acb(a, x).lgamma().real
    return sum(_call_with_cut("lgamma", a + sign * acb(0, 1) * x) for sign in (1, -1)) / 2


def _compute_log_abs_gamma_derivative(m: Ball, n: Ball, a: Ball, x: Ball) -> Ball:
    """Return the derivative of order `m` in `a` and `n` in `x` of the function above."""
    units = (acb(0, 1), acb(0, -1))
    value = sum(i ** convert_to_integer(n) * _compute_polygamma(m + n - 1, a + i * x) for i in units) / 2
    return value if _is_complex(a, x) else value.real


def _compute_polylog(s: Ball, z: Ball) -> Ball:
    if z == 1:
        return s.zeta() if s.real > 1 else NAN
    return _call_complex(acb.polylog, z, s) if z.real < 1 and abs(s) < MAX_ORDER else NAN


def _compute_lambert_w(z: Ball, branch: Ball = None) -> Ball:
    return NAN if isinstance(z, acb) else z.lambertw(convert_to_integer(branch) if branch else 0)


def _compute_incomplete_gamma(name: str, a: Ball, z: Ball) -> Ball:
    return _call_with_cut(name, z, a) if abs(a) < MAX_ORDER else NAN


def _compute_polygamma(n: Ball, z: Ball) -> Ball:
    return z.digamma() if n == 0 else _call_complex(acb.polygamma, z, n)


def _list_shifts(a: Ball, k: Ball) -> list[Ball]:
    return [a - arb(i) / 2 for i in range(convert_to_integer(k))]


def _combine_conditions(decisive: bool, *conditions: bool | None) -> bool | None:
    return decisive if decisive in conditions else None if None in conditions else not decisive


def _check_positive(values: list[Ball]) -> bool | None:
    return _combine_conditions(False, *(compare_balls(">", value, arb(0)) for value in values))


def _list_leading_minors(matrix: Ball) -> list[Ball]:
    return [arb_mat([row[:n] for row in matrix.tolist()[:n]]).det() for n in range(1, matrix.nrows() + 1)]


def _make_identity(n: Ball) -> Ball:
    indices = range(convert_to_integer(n))
    return arb_mat([[int(i == j) for j in indices] for i in indices])


def _raise_matrix(matrix: Ball, exponent: Ball) -> Ball:
    power = convert_to_integer(exponent)
    return (matrix.inv() if power < 0 else matrix) ** abs(power)


def _multiply_balls(*factors: Ball) -> Ball:
    return reduce(operator.mul, factors)


def _add_balls(*terms: Ball) -> Ball:
    return reduce(operator.add, terms)


_MEROMORPHIC = ("sin", "cos", "tan", "cot", "sec", "csc", "sinh", "cosh", "tanh", "coth", "sech", "csch", "sinc")
FUNCTIONS: dict[str, Callable[..., Ball]] = {
    **{name: partial(_call_method, name) for name in (*_MEROMORPHIC, "erf", "erfc", "erfi", "gamma", "digamma")},
    **{name: partial(_call_in_strip, name) for name in ("asin", "acos", "atanh", "erfinv")},
    **{name: partial(_call_near_axis, name) for name in ("atan", "asinh")},
    **{f"bessel{letter}": partial(_compute_bessel, f"bessel_{letter}") for letter in "ijky"},
    **{f"bessel{letter}_order": partial(_compute_order_derivative, f"bessel_{letter}") for letter in "ik"},
    "Add": _add_balls,
    "Mul": _multiply_balls,
    "Pow": _compute_power,
    "exp": _compute_exp,
    "log": partial(_call_with_cut, "log"),
    "log_abs": lambda z: _call_with_cut("log", _compute_abs(z)),
    "Abs": _compute_abs,
    "Max": _compute_max,
    "Min": lambda *arguments: -_compute_max(*map(operator.neg, arguments)),
    "sign": partial(_compute_step, "sgn"),
    "floor": partial(_compute_step, "floor"),
    "ceiling": partial(_compute_step, "ceil"),
    "Mod": lambda a, b: a - b * _compute_step("floor", a / b),
    "Heaviside": lambda z, at_zero: at_zero if z == 0 else (_compute_step("sgn", z) + 1) / 2,
    "KroneckerDelta": lambda a, b: _compute_indicator(compare_balls("==", a, b)),
    "acosh": lambda z: z.acosh() if z.real >= 1 else NAN,
    "acot": lambda z: _call_near_axis("atan", 1 / z),
    "acoth": lambda z: _call_in_strip("atanh", 1 / z),
    "atan2": arb.atan2,
    "erfcinv": lambda z: z.erfcinv(),
    "Ei": lambda z: z.ei() if not isinstance(z, acb) or z.real > 0 else NAN,
    "Si": partial(_call_method, "si"),
    "Ci": partial(_call_with_cut, "ci"),
    "expint": lambda s, z: _call_with_cut("expint", z, s),
    "factorial": lambda n: (n + 1).gamma(),
    "loggamma": partial(_call_with_cut, "lgamma"),
    "log_abs_gamma": _compute_log_abs_gamma,
    "log_abs_gamma_derivative": _compute_log_abs_gamma_derivative,
    "binomial": lambda n, k: (n + 1).gamma() * (k + 1).rgamma() * (n - k + 1).rgamma(),
    "beta": lambda a, b: a.gamma() * b.gamma() * (a + b).rgamma(),
    "RisingFactorial": lambda a, n: _call_method("rising", a, n),
    "FallingFactorial": lambda a, n: _call_method("rising", a - n + 1, n),
    "polygamma": _compute_polygamma,
    "trigamma": partial(_compute_polygamma, arb(1)),
    "harmonic": lambda n, m=None: (n + 1).digamma() + arb.const_euler() if m is None else m.zeta() - m.zeta(n + 1),
    "regularized_beta": lambda a, b, z: z.beta_lower(a, b, regularized=True) if 0 < z.real < 1 else NAN,
    "multigamma": lambda a, k: arb.pi() ** (k * (k - 1) / 4) * prod(z.gamma() for z in _list_shifts(a, k)),
    "multipolygamma": lambda n, a, k: sum(_compute_polygamma(n, z) for z in _list_shifts(a, k)),
    "lowergamma": partial(_compute_incomplete_gamma, "gamma_lower"),
    "uppergamma": partial(_compute_incomplete_gamma, "gamma_upper"),
    "zeta": lambda s, a=None: s.zeta() if a is None else _call_method("zeta", s, a) if a.real > 0 else NAN,
    "zeta_derivative": _compute_zeta_derivative,
    "polylog": _compute_polylog,
    "LambertW": _compute_lambert_w,
    "hyper": _compute_hyper,
    "Tuple": lambda *items: items,
    "TupleArg": lambda *items: items,
    "And": partial(_combine_conditions, False),
    "Or": partial(_combine_conditions, True),
    "Not": lambda condition: None if condition is None else not condition,
    "all_positive": lambda vector: _check_positive(vector.entries()),
    "positive_definite": lambda matrix: _check_positive(_list_leading_minors(matrix)),
    "MatAdd": _add_balls,
    "MatMul": _multiply_balls,
    "MatPow": _raise_matrix,
    "Inverse": lambda matrix, _=None: matrix.inv(),
    "Transpose": lambda matrix: matrix.transpose(),
    "Determinant": lambda matrix: matrix.det(),
    "Trace": lambda matrix: matrix.trace(),
    "Identity": _make_identity,
    "ZeroMatrix": lambda rows, columns: arb_mat(convert_to_integer(rows), convert_to_integer(columns)),
    "Entry": lambda array, i, j=None: array[convert_to_integer(i) - 1, convert_to_integer(j) - 1 if j else 0],
    "Stacked": lambda head, last: arb_mat([[entry] for entry in (*head.entries(), last)]),
}
