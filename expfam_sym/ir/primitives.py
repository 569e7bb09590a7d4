"""The registry of the functions that formulas may call: their SymPy names, result types and error rules.

A row with a `library` entry is complete in itself. Any other has a kernel `_name` in `expfam_sym.kernels`, or is a
function of NumPy's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sympy as sp

from expfam_sym.symbolic.arrays import Expr

# The unit roundoff, for the bounds that need a second-order term.
EPS = sp.Symbol("_eps", positive=True)


def call(name: str, *args: Any) -> Expr:
    """Return `xp.name(*args)`, as an expression that SymPy does not evaluate."""
    return sp.Function(name, real=True)(*args)


def magnitude(expr: Expr) -> Expr:
    """Return |expr|, unevaluated so that a bound shares the subexpression with the value."""
    return abs(expr) if expr.is_Number else call("abs", expr)


@dataclass(frozen=True)
class Primitive:
    """What the compiler knows of one function."""

    # From the arguments to (r, a): a relative error δ in them causes a relative error rδ plus an absolute error aδ.
    # Without a rule the derivative is used.
    error_rule: Callable[..., tuple[Any, Any]] | None = None
    sign: int | None = None
    has_bounded_slope: bool = False  # whether |f′| ≤ 1 in each argument
    has_absolute_error: bool = False  # whether the kernel's own error is absolute near a zero, not relative
    sympy_name: str = ""  # where that differs
    library: tuple[str, str] | None = None  # its names in scipy.special and mpmath, from which the kernel is written
    rank: int | None = None  # of the result, unless the function is elementwise
    degree: float | None = None  # if the result's magnitude, and its reciprocal, grow at most as this power does
    label: str = ""  # for the name of a variable that holds the result


def keep_relative_error(*_: Expr) -> tuple[Any, Any]:
    return 1, 0


def _make_error_absolute(*_: Expr) -> tuple[Any, Any]:
    return 0, 1


def _scale_by_argument(u: Expr) -> tuple[Any, Any]:
    return magnitude(u), 0


PRIMITIVES = {
    "abs": Primitive(keep_relative_error, 1, has_bounded_slope=True, sympy_name="Abs", degree=1),
    "ceil": Primitive(lambda u: (0, 0), sympy_name="ceiling"),
    **dict.fromkeys(("sign", "floor"), Primitive(lambda u: (0, 0))),
    "maximum": Primitive(keep_relative_error, sympy_name="Max"),
    "minimum": Primitive(keep_relative_error, sympy_name="Min"),
    "where": Primitive(degree=1, label="case"),
    **dict.fromkeys(("number", "sqrt", "subtract"), Primitive(degree=1)),
    **dict.fromkeys(("power", "relative", "less_product"), Primitive()),
    **dict.fromkeys(("call_mpmath_by_name", "call_mpmath"), Primitive(label="mpmath")),
    # Exponentials and logarithms
    **dict.fromkeys(("exp", "expit", "cosh"), Primitive(_scale_by_argument, 1)),
    "expm1": Primitive(_scale_by_argument),
    "log": Primitive(_make_error_absolute, degree=0),
    "log1mexp": Primitive(_scale_by_argument, -1),
    "log1p": Primitive(lambda u: (0, magnitude(u / (1 + u))), degree=1),
    "logaddexp": Primitive(lambda x, y: (1, 1), has_absolute_error=True),
    "softplus": Primitive(_scale_by_argument, 1, has_bounded_slope=True),
    "log_ratio": Primitive(),
    "xlogy": Primitive(degree=1),
    "xlog1py": Primitive(degree=2),
    "deviance": Primitive(lambda x, m: (1, magnitude(x - m) + EPS * magnitude(x)), 1),
    "deviance_by": Primitive(keep_relative_error, 1, label="deviance"),
    # Trigonometric and hyperbolic functions
    "sin": Primitive(has_bounded_slope=True, degree=1),
    "cos": Primitive(has_bounded_slope=True, has_absolute_error=True, degree=0),
    **dict.fromkeys(("sinh", "tan"), Primitive()),
    **dict.fromkeys(("tanh", "erf"), Primitive(keep_relative_error, has_bounded_slope=True)),
    "hypot": Primitive(keep_relative_error, 1, has_bounded_slope=True),
    "arctan": Primitive(keep_relative_error, has_bounded_slope=True, sympy_name="atan"),
    "arcsinh": Primitive(keep_relative_error, has_bounded_slope=True, sympy_name="asinh"),
    "arctan2": Primitive(sympy_name="atan2"),
    **{f"arc{name}": Primitive(sympy_name=f"a{name}") for name in ("sin", "cos", "cosh", "tanh")},
    # Gamma and zeta functions
    "gammaln": Primitive(lambda u: (1, 1), has_absolute_error=True, sympy_name="loggamma", degree=1),
    "digamma": Primitive(lambda u: (1, 1), has_absolute_error=True, degree=1),
    "log_factorial": Primitive(lambda u: (1, 1), degree=1),
    "polygamma": Primitive(keep_relative_error),
    **dict.fromkeys(("stirling", "log_minus_digamma", "trigamma"), Primitive(keep_relative_error, 1, degree=2)),
    "log_abs_gamma": Primitive(lambda a, x: (1, 1 + magnitude(a) + magnitude(x)), has_absolute_error=True),
    "log_abs_gamma_derivative": Primitive(lambda m, n, a, x: (1, 1), has_absolute_error=True),
    **dict.fromkeys(("lowergamma", "uppergamma", "zeta", "zeta_derivative"), Primitive()),
    # Error functions and Bessel functions
    "erfc": Primitive(lambda u: (1 + u * (u + magnitude(u)), 0), 1),
    "erfcx": Primitive(keep_relative_error, 1),
    "log_half_erfc": Primitive(lambda u: (2 + u * (u - magnitude(u)), 0), -1),
    **dict.fromkeys(("erfinv", "erfcinv"), Primitive()),
    **dict.fromkeys(("ive", "kve"), Primitive(lambda nu, z: (1 + magnitude(nu), 0), 1)),
    **dict.fromkeys(("log_ive", "log_kve"), Primitive(lambda nu, z: (1, 1 + magnitude(nu)), degree=2)),
    "kve_order": Primitive(lambda n, nu, z: (1 + magnitude(nu), 0)),
    "log_meijerg": Primitive(lambda *args: (1, 1 + sp.Add(*map(magnitude, args[3:-1]))), has_absolute_error=True),
    "lambertw": Primitive(sympy_name="LambertW"),
    "erfi": Primitive(lambda u: (1 + 2 * u**2, 0), library=("erfi", "erfi")),
    "expi": Primitive(sympy_name="Ei", library=("expi", "ei")),
    # Linear algebra
    "total": Primitive(degree=1, label="sum"),
    **dict.fromkeys(("dot", "log_abs_det"), Primitive(rank=0)),
    "cho_logdet": Primitive(rank=0, label="logdet"),
    **dict.fromkeys(("append", "matvec", "minus"), Primitive(rank=1)),
    "cho_solve_vector": Primitive(rank=1, label="solved"),
    "solve_lower_vector": Primitive(rank=1, label="whitened"),
    **dict.fromkeys(("eye", "inverse"), Primitive(rank=2)),
    "cho_inverse": Primitive(rank=2, label="inverse"),
    **dict.fromkeys(("cholesky", "gram_cholesky"), Primitive(rank=2, label="chol")),
}


def get_function_name(expr: Expr) -> str:
    """Return the name in `PRIMITIVES` of the function that `expr` calls, or else SymPy's name for it."""
    name = type(expr).__name__
    return next((key for key, primitive in PRIMITIVES.items() if primitive.sympy_name == name), name)


def get_primitive(expr: Expr) -> Primitive:
    return PRIMITIVES.get(get_function_name(expr), Primitive())


def format_library_kernels() -> dict[str, str]:
    """Return the source of a kernel for each row with a `library` entry, by name."""
    return {
        f"_{name}": f"""@_primitive(lambda mp, *args: mp.{primitive.library[1]}(*args), extended=False)
def _{name}(xp: Any, *args: Array) -> Array:
    value = scipy.special.{primitive.library[0]}(*args)
    return np.where(abs(value) > 1e-300, value, np.nan)[()]  # SciPy underflows without a flag"""
        for name, primitive in PRIMITIVES.items()
        if primitive.library
    }
