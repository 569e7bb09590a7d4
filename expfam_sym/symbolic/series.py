"""Infinite series as hypergeometric functions."""

from functools import lru_cache

import sympy as sp

from expfam_sym.symbolic.arrays import Expr


def _split_ratio(term: Expr, index: Expr) -> tuple[list[Expr], list[Expr], Expr] | None:
    """Return (a, b, z) with term(j + 1)/term(j) = z ∏(j + a)/∏(j + b), for a product of Γ and powers in j."""
    upper, lower, z = list[Expr](), list[Expr](), sp.S.One
    for factor in sp.Mul.make_args(term.rewrite([sp.factorial, sp.binomial, sp.beta, sp.rf], sp.gamma)):
        base, power = factor.as_base_exp()
        if not base.has(index):
            if (slope := sp.expand(power.diff(index))).has(index):
                return None
            z *= base**slope
            continue
        argument = base.args[0] if isinstance(base, sp.gamma) else base
        slope, offset = argument.diff(index), argument.xreplace({index: sp.S.Zero})
        if not (power.is_Integer and argument.is_polynomial(index) and slope.is_Integer and slope > 0):
            return None
        if isinstance(base, sp.gamma):
            numerator, denominator = [(offset + n) / slope for n in range(slope)], []
            z *= slope ** (slope * power)
        else:
            numerator, denominator = [offset / slope + 1], [offset / slope]
        upper += (numerator if power > 0 else denominator) * abs(power)
        lower += (denominator if power > 0 else numerator) * abs(power)
    return upper, lower, z


@lru_cache(maxsize=64)
def rewrite_as_hypergeometric(series: Expr) -> Expr:
    """Return a sum over j ≥ first as its first term times a ₚF_q, or nan if it is none.

    The result is nan too where the ratio test fails, or a parameter is not positive and so a term may be 0 or infinite.
    """
    (index, first, _), *other_limits = series.limits
    term = series.function.xreplace({index: index + first})
    if other_limits or first.is_infinite or not (ratio := _split_ratio(term, index)):
        return sp.nan
    upper, lower, z = ratio
    value = term.xreplace({index: sp.S.Zero}) * sp.hyper([*upper, 1], lower, z)
    converges = abs(z) < 1 if len(upper) == len(lower) else len(upper) < len(lower)
    return sp.Piecewise((value, sp.And(converges, *(parameter > 0 for parameter in upper + lower))), (sp.nan, True))
