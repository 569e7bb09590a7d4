"""A proof that an expression, continued into the complex plane, is singular inside a small ball."""

import sympy as sp
from flint import acb, arb

from expfam_sym.symbolic.arrays import Expr, depends_on
from expfam_sym.symbolic.ball_functions import Ball
from expfam_sym.symbolic.balls import BallValues, evaluate_ball

# A root from a float64 search is much closer than this to the true one.
ROOT_RADIUS = 1e-8

_ENTIRE = (sp.exp, sp.sin, sp.cos, sp.sinh, sp.cosh, sp.erf, sp.erfc, sp.erfi)
_MEROMORPHIC = (*_ENTIRE, sp.tan, sp.cot, sp.sec, sp.csc, sp.tanh, sp.coth, sp.sech, sp.csch, sp.gamma)


class ComplexNeighborhood:
    """A ball of radius `ROOT_RADIUS` about `center` for `variable`, with fixed `values` for the other symbols."""

    def __init__(self, variable: Expr, center: complex, values: BallValues) -> None:
        self.variable = variable
        self._at_center = {**values, variable: acb(center)}
        self._on_ball = {**values, variable: acb(arb(center.real, ROOT_RADIUS), arb(center.imag, ROOT_RADIUS))}

    def enclose(self, expr: Expr) -> Ball:
        return evaluate_ball(expr, self._on_ball)

    def is_single_valued(self, expr: Expr) -> bool:
        """Return True if `expr` is a composition of meromorphic functions, so that no path changes its value."""
        if not depends_on(expr, [self.variable]) or expr == self.variable:
            return True
        if expr.is_Pow:
            is_meromorphic = expr.exp.is_Integer or not depends_on(expr.base, [self.variable])
        elif isinstance(expr, sp.besseli | sp.besselj):
            is_meromorphic = expr.order.is_Integer
        else:
            is_meromorphic = expr.is_Add or expr.is_Mul or isinstance(expr, _MEROMORPHIC)
        return bool(is_meromorphic) and all(map(self.is_single_valued, expr.args))

    def is_analytic(self, expr: Expr) -> bool:
        """Return True if every branch of `expr` is analytic on the ball."""
        if self.is_single_valued(expr):
            return bool(self.enclose(expr).is_finite())
        if isinstance(expr, sp.log) or (expr.is_Pow and not (expr.exp.is_Integer and expr.exp > 0)):
            return self.is_nonzero(expr.args[0]) and all(map(self.is_analytic, expr.args[1:]))
        if isinstance(expr, sp.loggamma):
            return self.is_nonzero(sp.gamma(expr.args[0]))
        is_entire = expr.is_Add or expr.is_Mul or expr.is_Pow or isinstance(expr, _ENTIRE)
        return bool(is_entire) and all(map(self.is_analytic, expr.args))

    def is_nonzero(self, expr: Expr) -> bool:
        """Return True if every branch of `expr` is analytic and has no zero on the ball."""
        if self.is_single_valued(expr):
            value = self.enclose(expr)
            return bool(value.is_finite() and not value.contains(0))
        if expr.is_Mul:
            return all(map(self.is_nonzero, expr.args))
        if expr.is_Pow:
            return self.is_nonzero(expr.base) and self.is_analytic(expr.exp)
        return isinstance(expr, sp.exp) and self.is_analytic(expr)

    def has_simple_zero(self, expr: Expr) -> bool:
        """Return True if one interval Newton step stays inside the ball, which proves a unique simple zero."""
        derivative = sp.diff(expr, self.variable)
        if not (self.is_single_valued(expr) and self.is_analytic(expr) and self.is_nonzero(derivative)):
            return False
        return bool(abs(evaluate_ball(expr, self._at_center) / self.enclose(derivative)) < ROOT_RADIUS)

    def is_singular(self, expr: Expr, factor: Expr) -> bool:
        """Return True if `expr` is singular at a simple zero of `factor` in the ball.

        `expr` is written as Σ a·factorᵉ·logᵏ(factor) with analytic a. Of the terms that are not analytic, the one that
        dominates near the zero must have a ≠ 0, and then nothing can cancel it.
        """
        if not self.has_simple_zero(factor):
            return False
        power, logarithm = sp.Dummy(positive=True), sp.Dummy()
        # log Γ(u) = log Γ(u + 1) − log u
        values = {sp.log(factor): logarithm, sp.loggamma(factor): sp.loggamma(factor + 1) - logarithm}
        values |= {e: power**e.exp for e in expr.atoms(sp.Pow) if e.base == factor}
        coefficients: dict[tuple[Expr, Expr], Expr] = {}
        for term in _distribute_products(expr.xreplace(values), [power, logarithm]):
            coefficient, monomial = term.as_independent(power, logarithm, as_Add=False)
            exponents = sp.powsimp(monomial).as_powers_dict()
            key = (sp.S(exponents[power]), sp.S(exponents[logarithm]))
            if not set(exponents) <= {1, power, logarithm} or depends_on(key[0], [self.variable, power, logarithm]):
                return False
            coefficients[key] = coefficients.get(key, 0) + coefficient
        if not all(k.is_Integer and k >= 0 and self.is_analytic(a) for (_, k), a in coefficients.items()):
            return False
        orders = {(e, k): self.enclose(e).real for e, k in coefficients if k or not (e.is_Integer and e >= 0)}
        return any(
            (k or e.is_Integer or not order.contains_integer())
            and self.is_nonzero(coefficients[e, k])
            and all(order < other or (e == e2 and k >= k2) for (e2, k2), other in orders.items())
            for (e, k), order in orders.items()
        )


def _distribute_products(expr: Expr, symbols: list[Expr]) -> list[Expr]:
    """Return the terms of `expr`, multiplied out only over sums that hold one of `symbols`."""
    if not depends_on(expr, symbols) or not (expr.is_Add or expr.is_Mul):
        return [expr]
    if expr.is_Add:
        return [term for operand in expr.args for term in _distribute_products(operand, symbols)]
    first, rest = expr.as_two_terms()
    return [
        left * right for left in _distribute_products(first, symbols) for right in _distribute_products(rest, symbols)
    ]
