"""The functions that a formula may call. To add one, add a row."""

from collections.abc import Callable, Collection
from functools import partial
from itertools import islice, product
from typing import NamedTuple

import sympy as sp

from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing import build, imaginary, limits
from expfam_sym.parsing.operands import (
    estimate_digits,
    estimate_value,
    is_condition,
    make_indicator,
    require_condition,
    require_evaluable,
    require_few_cases,
    require_matrix,
    require_scalar,
    require_square,
    require_vector,
)
from expfam_sym.symbolic import functions
from expfam_sym.symbolic.arrays import Entry, Expr, Stacked, is_array, transpose_array
from expfam_sym.symbolic.kronecker import make_kronecker, make_vec


class Function(NamedTuple):
    arity: Collection[int]
    build: Callable[..., Expr]


MANY_ARGUMENTS, FEW_ARGUMENTS = range(1, limits.MAX_PARAMETERS + 1), range(1, limits.MAX_OPERANDS + 1)
CONSTANTS = {
    "pi": sp.pi,
    "e": sp.E,
    "E": sp.E,
    "EulerGamma": sp.EulerGamma,
    "gamma_E": sp.EulerGamma,
    "Catalan": sp.Catalan,
}
CONSTANTS |= dict.fromkeys(("inf", "infinity", "Inf"), sp.oo)

_RELATIONS = {"Eq": "=", "Ne": "!=", "Lt": "<", "Le": "<=", "Gt": ">", "Ge": ">="}
_ELEMENTARY = "sin cos tan cot sec csc sinh cosh tanh coth sech csch asin acos atan acot asinh acosh atanh acoth sinc"
_ELEMENTARY += " sign floor ceiling erf erfc erfi erfinv erfcinv"
_SPECIAL = {
    (1,): "gamma loggamma factorial digamma trigamma Ei Si Ci",
    (2,): "beta besseli besselj besselk bessely atan2 Mod KroneckerDelta",
    (1, 2): "LambertW Heaviside",
}
# SymPy unrolls these at an integer order. Each value is the index of that argument.
_UNROLLED = {"polygamma": 0, "lowergamma": 0, "uppergamma": 0, "expint": 0}
_UNROLLED |= {"RisingFactorial": 1, "FallingFactorial": 1}


def _call_within_limits(function: Callable[..., Expr], order_index: int | None, *args: Expr) -> Expr:
    """Return `function(*args)`, unless its order or a numeric argument exceeds the limits."""
    # SymPy may evaluate each branch of a Piecewise on its own.
    for case in islice(product(*map(_list_branches, args)), 100):
        if order_index is not None and _exceeds_limit(case[order_index], limits.MAX_ORDER):
            raise ValueError(f"this order is too large: the limit is {limits.MAX_ORDER}")
        if all(arg.is_number for arg in case) and any(_exceeds_limit(arg, limits.MAX_ARGUMENT) for arg in case):
            raise ValueError(f"this argument is too large: the limit is {limits.MAX_ARGUMENT:,}")
    return function(*args)


def _list_branches(expr: Expr) -> list[Expr]:
    return [value for value, _ in expr.args] if isinstance(expr, sp.Piecewise) else [expr]


def _exceeds_limit(expr: Expr, limit: int) -> bool:
    magnitude = abs(estimate_value(expr)) if expr.is_number else sp.S.Zero
    return bool(magnitude.is_Float and (magnitude > limit or estimate_digits(expr) > 20))


def _make_elementwise(function: Callable[..., Expr], *arity: int) -> Function:
    return Function(arity, lambda *args: build.apply_elementwise(function, *map(require_evaluable, args)))


def _make_special(function: Callable[..., Expr], *arity: int, order_index: int | None = None) -> Function:
    return _make_elementwise(partial(_call_within_limits, function, order_index), *arity)


def _make_binomial(n: Expr, k: Expr) -> Expr:
    """Return C(n, k). For a numeric k, SymPy evaluates k!, and expands a product if n is irrational."""
    return _call_within_limits(partial(sp.binomial, n), 0 if n.is_number and not n.is_Rational else None, k)


def _make_harmonic(n: Expr, m: Expr = sp.S.One) -> Expr:
    """Return a harmonic number. For a numeric n, SymPy writes out all n terms."""
    return _call_within_limits(lambda n: _call_within_limits(partial(sp.harmonic, n), 0, m), None, n)


def _make_double_factorial(n: Expr) -> Expr:
    """Return n!! in the gamma function, with a factor of √(2/π) where n is odd."""
    if n.is_Integer:
        return sp.factorial2(n)
    if n.has(sp.gamma):  # each level would triple the size of the formula
        raise InvalidSpec("a double factorial of a gamma function or of another one is nested too deeply")
    return 2 ** (n / 2) * sp.gamma(n / 2 + 1) * (2 / sp.pi) ** ((1 - sp.cos(sp.pi * n)) / 4)


def _make_dirichlet_eta(s: Expr) -> Expr:
    return sp.dirichlet_eta(s) if s == 1 else (1 - 2 ** (1 - s)) * sp.zeta(s)


def _make_bell(n: Expr) -> Expr:
    """Return the Bell number by Dobiński's series, whose term at k = 0 is 1 only for n = 0."""
    k = build.make_unused_index(n)
    return (make_indicator(sp.Eq(n, 0)) + sp.Sum(k**n / sp.factorial(k), (k, 1, sp.oo))) / sp.E


def _make_polylog(s: Expr, z: Expr) -> Expr:
    """Return Li_s(z), without the `simplify` that SymPy runs on z to compare it with 1."""
    return sp.polylog(s, z, evaluate=bool(z.is_Atom))


def _reduce_vector(operator: Callable[..., Expr], array: Expr) -> Expr:
    i = build.make_unused_index(array)
    return operator(require_few_cases(Entry(require_vector(array), i)), (i, 1, array.rows))


def make_support_total(body: Expr, array: Expr, discrete: Expr) -> Expr:
    if not isinstance(array, sp.MatrixSymbol) or discrete not in (0, 1):
        raise ValueError("write Over(f, x, 1) for a sum over the array x, or Over(f, x, 0) for an integral")
    return functions.Over(require_scalar(body), array, discrete)


def _require_scalars(function: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda *args: function(*(require_evaluable(require_scalar(arg)) for arg in args))


def _require_conditions(function: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda *args: function(*map(require_condition, args))


def require_dimension(n: Expr) -> Expr:
    if is_array(n) or is_condition(n) or (n.is_number and not (n.is_Integer and n >= 1)):
        raise ValueError("a size is a positive integer, or a symbol")
    if n.is_number and n > limits.MAX_DIMENSION:
        raise ValueError(f"this size is too large: the limit is {limits.MAX_DIMENSION:,}; a symbol stands for any size")
    if not n.is_polynomial() or any(not c.is_Integer for c in n.atoms(sp.Number, sp.NumberSymbol)):
        raise ValueError("a size is an integer, a symbol, or a sum such as k - 1")
    return n


FUNCTIONS: dict[str, Function] = {
    **{name: _make_elementwise(getattr(sp, name), 1) for name in _ELEMENTARY.split()},
    **{name: _make_special(getattr(sp, name), *arity) for arity, names in _SPECIAL.items() for name in names.split()},
    **{name: _make_special(getattr(sp, name), 2, order_index=order) for name, order in _UNROLLED.items()},
    **{
        name: _make_special(function, *function.nargs)
        for name, function in vars(functions).items()
        if isinstance(function, sp.FunctionClass) and not name.startswith("_")
    },
    **{name: Function((2,), partial(build.make_comparison, sign)) for name, sign in _RELATIONS.items()},
    "zeta": _make_special(sp.zeta, 1, 2, order_index=0),
    "harmonic": _make_special(_make_harmonic, 1, 2),
    "factorial2": _make_special(_make_double_factorial, 1),
    "bell": _make_special(_make_bell, 1),
    "dirichlet_eta": _make_special(_make_dirichlet_eta, 1, order_index=0),
    "polylog": _make_special(_make_polylog, 2, order_index=0),
    "binomial": _make_special(_make_binomial, 2),
    "Abs": _make_elementwise(imaginary.take_modulus, 1),
    "conjugate": Function((1,), imaginary.take_conjugate),
    "Re": Function((1,), lambda z: imaginary.split_complex(z)[0]),
    "Im": Function((1,), lambda z: imaginary.split_complex(z)[1]),
    "exp": _make_elementwise(build.make_exp, 1),
    "log": _make_elementwise(sp.log, 1, 2),
    "log2": _make_elementwise(lambda x: sp.log(x, 2), 1),
    "log10": _make_elementwise(lambda x: sp.log(x, 10), 1),
    "log1p": _make_elementwise(lambda x: sp.log(1 + x), 1),
    "expm1": _make_elementwise(lambda x: build.make_exp(x) - 1, 1),
    "betaln": _make_special(lambda a, b: sp.log(sp.beta(a, b)), 2),
    "lchoose": _make_special(lambda n, k: sp.log(_make_binomial(n, k)), 2),
    "lfactorial": _make_special(lambda n: sp.loggamma(n + 1), 1),
    "xlogy": _make_elementwise(lambda x, y: x * sp.log(y), 2),
    "xlog1py": _make_elementwise(lambda x, y: x * sp.log(1 + y), 2),
    "softplus": _make_elementwise(lambda x: sp.log(1 + build.make_exp(x)), 1),
    "logit": _make_elementwise(lambda p: sp.log(p / (1 - p)), 1),
    "sigmoid": _make_elementwise(lambda x: 1 / (1 + build.make_exp(-x)), 1),
    "Phi": _make_elementwise(lambda x: (1 + sp.erf(x / sp.sqrt(2))) / 2, 1),
    "phi": _make_elementwise(lambda x: build.make_exp(-(x**2) / 2) / sp.sqrt(2 * sp.pi), 1),
    "Gamma": _make_special(
        lambda *args: sp.gamma(*args) if len(args) == 1 else _call_within_limits(sp.uppergamma, 0, *args), 1, 2
    ),
    "sqrt": Function((1,), lambda x: build.make_power(x, sp.S.Half)),
    "cbrt": Function((1,), lambda x: build.make_power(x, sp.Rational(1, 3))),
    "pow": Function((2,), build.make_power),
    "Rational": Function((2,), lambda a, b: build.multiply_factors(build.divide_factors([a], b))),
    "Min": Function(FEW_ARGUMENTS, _require_scalars(sp.Min)),
    "Max": Function(FEW_ARGUMENTS, _require_scalars(sp.Max)),
    "And": Function(MANY_ARGUMENTS, _require_conditions(sp.And)),
    "Or": Function(MANY_ARGUMENTS, _require_conditions(sp.Or)),
    "ITE": Function((3,), _require_conditions(sp.ITE)),
    "positive_definite": Function((1,), lambda a: functions.positive_definite(require_square(a))),
    "all_positive": Function((1,), lambda v: functions.all_positive(require_vector(v))),
    "Over": Function((3,), make_support_total),
    "Not": Function((1,), _require_conditions(sp.Not)),
    "det": Function((1,), lambda a: sp.Determinant(require_square(a))),
    "logdet": Function((1,), lambda a: sp.log(sp.Determinant(require_square(a)))),
    "trace": Function((1,), lambda a: sp.Trace(require_square(a)) if is_array(a) else require_scalar(a)),
    "inv": Function((1,), lambda a: build.make_power(require_square(a), sp.S.NegativeOne)),
    "transpose": Function((1,), transpose_array),
    "norm": Function((1,), build.make_norm),
    "vec": Function((1,), lambda a: make_vec(require_matrix(a))),
    "kron": Function((2,), lambda a, b: make_kronecker(require_matrix(a), require_matrix(b))),
    "dot": Function((2,), build.make_inner_product),
    "eye": Function((1,), lambda n: sp.Identity(require_dimension(n))),
    "zeros": Function((2,), lambda n, m: sp.ZeroMatrix(require_dimension(n), require_dimension(m))),
    "stack": Function((2,), lambda head, last: Stacked(require_vector(head), require_scalar(last))),
    "sum": Function((1,), partial(_reduce_vector, sp.Sum)),
    "prod": Function((1,), partial(_reduce_vector, sp.Product)),
}
_ALIASES = {
    "log": "ln",
    "Abs": "abs",
    "conjugate": "conj",
    "sign": "sgn",
    "ceiling": "ceil",
    "Min": "min",
    "Max": "max",
    "beta": "B Beta",
    "binomial": "choose comb binom C",
    "loggamma": "lgamma gammaln",
    "betaln": "lbeta",
    "digamma": "psi",
    "sigmoid": "expit logistic sigma",
    "LambertW": "W lambertw",
    "trace": "tr Tr Trace",
    "det": "Determinant",
    "inv": "Inverse",
    "eye": "Identity",
    "RisingFactorial": "rf",
    "FallingFactorial": "ff",
} | {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "cot", "sinh", "cosh", "tanh")}
FUNCTIONS |= {alias: FUNCTIONS[name] for name, aliases in _ALIASES.items() for alias in aliases.split()}

# Names that are functions only after a library's prefix, as in np.power. Alone, k0 or power may name a parameter.
LIBRARY_FUNCTIONS: dict[str, Function] = {
    **{
        alias: FUNCTIONS[name]
        for name, aliases in {
            "pow": "power",
            "Abs": "fabs absolute",
            "Max": "maximum fmax",
            "Min": "minimum fmin",
            "Phi": "ndtr",
            "RisingFactorial": "poch",
            "besseli": "iv",
            "besselj": "jv",
            "besselk": "kv kn",
        }.items()
        for alias in aliases.split()
    },
    **{f"{k}{n}": Function((1,), partial(FUNCTIONS[f"bessel{k}"].build, sp.S(n))) for k in "ijk" for n in (0, 1)},
    "square": Function((1,), lambda x: build.apply_elementwise(lambda entry: entry**2, x)),
    "multigammaln": _make_special(lambda a, k: sp.log(functions.multigamma(a, k)), 2),
    "hyp0f1": _make_elementwise(lambda b, z: sp.hyper([], [b], z), 2),
    "hyp1f1": _make_elementwise(lambda a, b, z: sp.hyper([a], [b], z), 3),
    "hyp2f1": _make_elementwise(lambda a, b, c, z: sp.hyper([a, b], [c], z), 4),
}
# Names whose meaning depends on the library, each with what to write instead.
LIBRARY_CONFLICTS = {
    "sinc": "sin(x)/x or sin(pi x)/(pi x)",
    "gammainc": "lowergamma(a, x) or uppergamma(a, x), over gamma(a) if it is regularised",
    "max": "Max(x, y)",
    "min": "Min(x, y)",
}

# Letters that a declaration shadows: once σ is declared, σ(1 − x) is a product.
SHADOWABLE_NAMES = frozenset({"sigma", "phi", "W"})
# Functions whose argument needs no brackets, as in log x.
PREFIX_FUNCTIONS = frozenset(
    {"exp", "log", "ln", "det", "tr", "Tr", "trace", "logit", "sgn", "sign", *_ELEMENTARY.split()[:12]}
)
PREFIX_FUNCTIONS |= {"arcsin", "arccos", "arctan"}


def _make_multipolygamma(n: Expr, k: Expr, a: Expr) -> Expr:
    return FUNCTIONS["multipolygamma"].build(sp.S(n), a, k)


# f_n(x), as a function of n and then the arguments.
SUBSCRIPTED: dict[str, Function] = {
    "I": FUNCTIONS["besseli"],
    "J": FUNCTIONS["besselj"],
    "K": FUNCTIONS["besselk"],
    "Y": FUNCTIONS["bessely"],
    "Li": FUNCTIONS["polylog"],
    "psi": Function(
        (2,), lambda n, x: FUNCTIONS["polygamma"].build(n, x) if n.is_number else _make_multipolygamma(0, n, x)
    ),
    "W": Function((2,), lambda branch, x: FUNCTIONS["LambertW"].build(x, branch)),
    "Gamma": Function((2,), lambda k, a: FUNCTIONS["multigamma"].build(a, k)),
    "log": Function((2,), lambda base, x: FUNCTIONS["log"].build(x, base)),
}
# f′(x) or f^{(n)}(x), as a function of n, the subscript if the key shows one, and the arguments.
DERIVATIVES: dict[str, Function] = {
    "psi": FUNCTIONS["polygamma"],
    "zeta": Function((2, 3), lambda n, s, a=sp.S.One: FUNCTIONS["zeta_derivative"].build(n, s, a)),
    "psi_": Function((3,), _make_multipolygamma),
    "I_": FUNCTIONS["besseli_order"],
    "K_": FUNCTIONS["besselk_order"],
}
INVERSES: dict[str, Function] = {
    **{name: FUNCTIONS[f"a{name}"] for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: FUNCTIONS[f"{name}inv"] for name in ("erf", "erfc")},
    "Phi": _make_elementwise(lambda p: sp.sqrt(2) * sp.erfinv(2 * p - 1), 1),
}
