"""Take the exponential growth out of sums, so that it cancels symbolically in a ratio whose sides would overflow."""

import sympy as sp

from expfam_sym.ir.passes.stabilize import lower_bessel_orders, scale_bessel_function
from expfam_sym.symbolic.arrays import Expr, is_array
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.functions import besselk_order

BESSEL_FUNCTIONS = (sp.besseli, sp.besselk, besselk_order)


def cancel_bessel_scales(expr: Expr, ctx: Context) -> Expr:
    """Return `expr` in scaled Bessel functions, with the exponential that all terms of a sum share factored out.

    In a ratio of such sums the exponentials then cancel symbolically, where each would overflow.
    """

    def factor_exponential(total: Expr) -> Expr:
        scales = {sp.Mul(*(f for f in sp.Mul.make_args(term) if isinstance(f, sp.exp))) for term in total.args}
        scale = scales.pop()
        return total if scales else scale * sp.Add(*(term / scale for term in total.args))

    if not expr.has(*BESSEL_FUNCTIONS):
        return expr
    lowered = expr if is_array(expr) else lower_bessel_orders(expr, ctx)
    if not any(factor.is_Add and factor.has(*BESSEL_FUNCTIONS) for mul in lowered.atoms(sp.Mul) for factor in mul.args):
        return expr
    scaled = lowered.replace(lambda e: isinstance(e, BESSEL_FUNCTIONS), lambda e: scale_bessel_function(e, ctx))
    return scaled.replace(lambda e: e.is_Add and not is_array(e), factor_exponential)


def scale_exponential_sums(expr: Expr, ctx: Context, needs_sign: bool = False) -> Expr:
    """Return `expr` with each polynomial of degree n in eᵘ written as exp(n·max(u, 0)) times a bounded sum.

    With `needs_sign` the sign of u must be proved, since the maximum hides eᵘ − 1 from `stabilize`. Negative powers
    are then allowed too.
    """

    def scale_sum(total: Expr) -> Expr:
        exponents = [sp.Add(*(f.exp for f in sp.Mul.make_args(t) if isinstance(f, sp.exp))) for t in total.args]
        base = next(filter(None, exponents), None)
        if base is None or base.has(sp.Max):
            return total
        sign, ratios = ctx.infer_sign(base, proved=True), [exponent / base for exponent in exponents]
        if not all(ratio.is_Rational for ratio in ratios):
            return total
        if needs_sign:
            shift = max(0, *(ratio * sign for ratio in ratios)) * sign * base if sign else 0
        else:
            shift = max(ratios) * sp.Max(base, 0) if sign != -1 and min(ratios) >= 0 else 0
        if shift == 0:
            return total
        return sp.exp(shift) * sp.Add(*(sp.powsimp(term * sp.exp(-shift)) for term in total.args))

    def extract_exponential(log: Expr) -> Expr:
        scale, rest = sp.sift(sp.Mul.make_args(log.args[0]), lambda f: isinstance(f, sp.exp), binary=True)
        return sp.Add(*(f.exp for f in scale)) + sp.log(sp.Mul(*rest))

    scaled = expr.replace(lambda e: e.is_Add, scale_sum)
    if scaled == expr:
        return expr
    return sp.powsimp(scaled, deep=True, combine="exp").replace(lambda e: isinstance(e, sp.log), extract_exponential)


def cancel_exponential_scales(expr: Expr, ctx: Context) -> Expr:
    """Return `expr` with every scale cancelled that costs no digits, for a formula that has no other variant."""

    def scale_hyperbolic(f: Expr) -> Expr:
        (u,), sign = f.args, 1 if isinstance(f, sp.cosh) else -1
        if ctx.infer_sign(u, proved=True) == 1:
            return sp.exp(u) * (1 + sign * sp.exp(-2 * u)) / 2
        return sp.tanh(u) * sp.cosh(u) if sign < 0 and expr.has(sp.cosh(u)) else f

    scaled = cancel_bessel_scales(expr, ctx).replace(lambda e: isinstance(e, sp.sinh | sp.cosh), scale_hyperbolic)
    # The outermost sum is in no ratio, so its scale would not cancel.
    return sp.Add(*(scale_exponential_sums(term, ctx, needs_sign=True) for term in sp.Add.make_args(scaled)))
