"""The difference of an expression at two values of a variable, written so that its large terms do not cancel.

Its rounding error is then proportional to the distance between the two values, and not to the expression itself.
"""

import sympy as sp

from expfam_sym.compiler.bounded_functions import call_kernel
from expfam_sym.symbolic.arrays import Expr

MAX_FACTORED_POWER = 8  # beyond it, uⁿ − vⁿ is shorter by way of logarithms


def subtract_at_origin(expr: Expr, x: Expr, origin: Expr) -> Expr:
    """Return `expr` less its value at x = `origin`."""

    def at_origin(e: Expr) -> Expr:
        return e.xreplace({x: origin})

    def make_product(*factors: Expr) -> Expr:
        return sp.Mul(*(sp.UnevaluatedExpr(f) if f.is_Add else f for f in factors))

    def call_difference(name: str, u: Expr) -> Expr:
        return call_kernel(name, u, at_origin(u), get_difference(u))

    def get_difference(e: Expr) -> Expr:
        if not e.has(x):
            return sp.S.Zero
        if e == x:
            return sp.UnevaluatedExpr(x - origin)
        if e.is_Add:
            return sp.Add(*map(get_difference, e.args))
        if e.is_Mul:
            first, rest = e.as_two_terms()
            return make_product(get_difference(first), rest) + make_product(at_origin(first), get_difference(rest))
        u = e.args[0]
        if e.is_Pow and e.exp.is_Integer and abs(n := int(e.exp)) <= MAX_FACTORED_POWER:
            if n < 0:
                return -make_product(get_difference(u**-n), e, at_origin(e))
            return make_product(get_difference(u), sp.Add(*(u**i * at_origin(u) ** (n - 1 - i) for i in range(n))))
        if e.is_Pow or isinstance(e, sp.exp):
            exponent = e.exp * sp.log(u, evaluate=False) if e.is_Pow else u
            return at_origin(e) * call_kernel("np.expm1", get_difference(exponent))
        if isinstance(e, sp.log):
            return call_difference("_subtract_logs", u)
        if isinstance(e, sp.loggamma):
            return call_difference("_compute_log_gamma_excess", u) + make_product(
                get_difference(u), sp.log(at_origin(u))
            )
        if isinstance(e, sp.sin | sp.cos | sp.sinh | sp.cosh):
            sine = sp.sin if isinstance(e, sp.sin | sp.cos) else sp.sinh
            return 2 * sine(get_difference(u) / 2) * e.func((u + at_origin(u)) / 2, evaluate=False).fdiff()
        return sp.UnevaluatedExpr(e - at_origin(e))

    # In powers of the distance, the large linear terms cancel in a constant, and not at each node.
    polynomial, remainder = sp.S.Zero, sp.S.Zero
    for term in sp.Add.make_args(expr):
        factor, call = term.as_independent(x, as_Add=False)
        if call.is_polynomial(x) and sp.degree(call, x) <= MAX_FACTORED_POWER:
            polynomial += term
        elif isinstance(call, sp.loggamma) and not (slope := (u := call.args[0]).diff(x)).has(x):
            polynomial += factor * slope * sp.log(at_origin(u)) * x
            remainder += factor * call_difference("_compute_log_gamma_excess", u)
        else:
            remainder += get_difference(term)
    nested = sp.S.Zero
    for n in range(max(sp.degree(polynomial, x), 0), 0, -1):
        nested = make_product(at_origin(polynomial.diff(x, n)) / sp.factorial(n) + nested, get_difference(x))
    return nested + remainder
