"""Complex arithmetic inside a real density.

The parser writes a complex value with the placeholder symbol `UNIT` for √−1, and eliminates it before it returns a
formula. So nothing after the parser meets a complex number. Invalid input raises `ValueError`.
"""

from collections.abc import Iterable
from functools import reduce

import sympy as sp

from expfam_sym.symbolic.arrays import Each, Entry, Expr, is_array
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.entries import expand_into_entries
from expfam_sym.symbolic.functions import log_abs_gamma
from expfam_sym.symbolic.normal_form import to_normal_form
from expfam_sym.symbolic.rational import is_zero

# SymPy's own unit would trigger simplifications that branch on signs.
UNIT = sp.Dummy("i")

type Pair = tuple[Expr, Expr]  # the real and the imaginary part


def take_conjugate(expr: Expr) -> Expr:
    """Return the complex conjugate. It commutes with every function that `split_complex` takes."""
    return expr.xreplace({UNIT: -UNIT})


def take_modulus(expr: Expr) -> Expr:
    """Return |expr| for a scalar."""
    if not expr.has(UNIT):
        return sp.Abs(expr)
    if expr.is_Mul:
        return sp.Mul(*map(take_modulus, expr.args))
    if expr.is_Pow and not expr.exp.has(UNIT):
        return take_modulus(expr.base) ** expr.exp
    if isinstance(expr, sp.gamma):
        return sp.exp(log_abs_gamma(*split_complex(expr.args[0])))
    real, imaginary = split_complex(expr)
    return sp.sqrt(real**2 + imaginary**2)


def require_real(expr: Expr) -> Expr:
    """Return `expr` without the imaginary unit, which must cancel."""
    if not expr.has(UNIT):
        return expr
    real, imaginary = split_complex(expr)
    if not _is_zero(imaginary):
        raise ValueError("this is not a real number")
    return real


def split_complex(expr: Expr) -> Pair:
    """Return the real and imaginary parts of a scalar or an array."""
    if not expr.has(UNIT):
        return expr, sp.ZeroMatrix(*expr.shape) if is_array(expr) else sp.S.Zero
    if expr == UNIT:
        return sp.S.Zero, sp.S.One
    if expr.is_Add or isinstance(expr, sp.MatAdd):
        real, imaginary = zip(*map(split_complex, expr.args), strict=True)
        return _add_terms(real), _add_terms(imaginary)
    if isinstance(expr, sp.MatMul):
        return reduce(_multiply_pairs, map(split_complex, expr.args))
    if expr.is_Mul:
        return reduce(_multiply_pairs, map(split_complex, _pair_conjugate_gammas(expr.args)))
    if isinstance(expr, sp.Trace | sp.Determinant) and expr.has(sp.Piecewise):  # arrays that are listed by entries
        return _split_rational(expand_into_entries(expr))
    if isinstance(expr, sp.Trace):
        real, imaginary = map(_distribute_trace, split_complex(expr.arg))
        return real, imaginary
    if isinstance(expr, sp.Transpose | sp.Sum | Each | Entry):  # these are linear
        real, imaginary = (expr.func(part, *expr.args[1:]) for part in split_complex(expr.args[0]))
        return real, imaginary
    if expr.is_Pow and expr.exp.is_Integer:
        real, imaginary = split_complex(expr.base)
        if expr.exp < 0:
            squared_modulus = real**2 + imaginary**2
            real, imaginary = real / squared_modulus, -imaginary / squared_modulus
        return reduce(_multiply_pairs, [(real, imaginary)] * abs(int(expr.exp)))
    # Any other function takes real arguments only.
    return expr.func(*map(require_real, expr.args)), sp.S.Zero


def _distribute_trace(matrix: Expr) -> Expr:
    terms = (term.as_coeff_mmul() for term in (matrix.args if isinstance(matrix, sp.MatAdd) else [matrix]))
    return sp.Add(*(coefficient * sp.Trace(product) for coefficient, product in terms))


def _split_rational(expr: Expr) -> Pair:
    """Split a rational function of the unit. That of a Hermitian form has a real denominator, and so cancels."""
    numerator, denominator = (sp.expand(side.xreplace({UNIT: sp.I})) for side in sp.together(expr).as_numer_denom())
    if denominator.has(sp.I):
        conjugated = denominator.xreplace({sp.I: -sp.I})
        numerator, denominator = sp.expand(numerator * conjugated), sp.expand(denominator * conjugated)
    return numerator.coeff(sp.I, 0) / denominator, numerator.coeff(sp.I, 1) / denominator


def _pair_conjugate_gammas(factors: Iterable[Expr]) -> list[Expr]:
    """Replace both factors of Γ(z) Γ(z̄) by |Γ(z)|."""
    factors = list(factors)
    is_paired = [
        f.has(UNIT) and isinstance(f.as_base_exp()[0], sp.gamma) and take_conjugate(f) in factors for f in factors
    ]
    return [take_modulus(factor) if paired else factor for factor, paired in zip(factors, is_paired, strict=True)]


def _add_terms(terms: Iterable[Expr]) -> Expr:
    return reduce(lambda left, right: left + right, terms)


def _multiply_pairs(left: Pair, right: Pair) -> Pair:
    (a, b), (c, d) = left, right
    return a * c - b * d, a * d + b * c


def _is_zero(expr: Expr) -> bool:
    return not is_array(expr) and is_zero(to_normal_form(expr, Context({})))
