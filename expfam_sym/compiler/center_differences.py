"""The difference between a function of the variables at an observation and at the center of the data."""

from collections.abc import Mapping
from dataclasses import dataclass

import sympy as sp

from expfam_sym.ir.passes.stabilize import is_integer_valued
from expfam_sym.ir.primitives import call, magnitude
from expfam_sym.symbolic.arrays import Each, Entry, Expr, depends_on, is_array
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.context import Context


@dataclass(frozen=True)
class CenterDifferences:
    center: Mapping[Expr, Expr]  # the symbol for each variable's center
    ctx: Context

    def subtract_center(self, g: Expr) -> Expr:
        return g - substitute(g, self.center)

    def _subtract_unevaluated(self, g: Expr) -> Expr:
        """SymPy would regroup a sum or a multiple of plain differences."""
        return call("subtract", g, self.center[g]) if g in self.center and not is_array(g) else self.compute_delta(g)

    def compute_delta(self, g: Expr) -> Expr:
        """Return g(x) − g(center), with a rounding error that vanishes as x nears the center, where a rule is known."""
        at_center, varying = substitute(g, self.center), [a for a in g.args if depends_on(a, self.center)]
        if isinstance(g, Each | sp.Sum | sp.Trace | sp.Transpose):
            return g.func(self.compute_delta(g.args[0]), *g.args[1:])
        if isinstance(g, sp.MatMul) and all(map(is_array, varying)):
            # One factor moves at a time.
            before = [substitute(factor, self.center) for factor in g.args]
            indices = (n for n, factor in enumerate(g.args) if factor in varying)
            terms = [sp.MatMul(*before[:n], self.compute_delta(g.args[n]), *g.args[n + 1 :]) for n in indices]
            return sp.MatAdd(*terms) if len(terms) > 1 else terms[0]
        if isinstance(g, sp.MatAdd) and len(varying) == 1:
            return self.compute_delta(varying[0])
        if is_array(g) or not varying or isinstance(g, Entry):
            return self.subtract_center(g)
        if g.is_Add:
            return sp.Add(*map(self._subtract_unevaluated if len(varying) > 1 else self.compute_delta, varying))
        if g.is_Mul:
            return self._subtract_product(g)
        u, v = g.args[0], substitute(g.args[0], self.center)
        if isinstance(g, sp.log) and not u.has(sp.Determinant):
            powers = [factor.as_base_exp() for factor in sp.Mul.make_args(u)]
            if powers != [(u, 1)] and not any(depends_on(n, self.center) for _, n in powers):
                return sp.Add(*(n * self.compute_delta(sp.log(base, evaluate=False)) for base, n in powers))
            return call("log_ratio", u, v, self.compute_delta(u))
        if isinstance(g, sp.loggamma):
            d, remainder = self.compute_delta(u), call("stirling", u) - call("stirling", v)
            return d * sp.log(v) + call("deviance_by", u, v, d) - call("log_ratio", u, v, d) / 2 + remainder
        if isinstance(g, sp.exp):
            return at_center * call("expm1", self.compute_delta(u))
        if isinstance(g, sp.cos | sp.sin):
            slope = -sp.sin((u + v) / 2) if isinstance(g, sp.cos) else sp.cos((u + v) / 2)
            return 2 * slope * sp.sin(self.compute_delta(u) / 2)
        if g.is_Pow and g.exp == -1:
            return -self.compute_delta(u) / (u * v)
        if g.is_Pow and varying == [u] and self.ctx.infer_sign(u) == 1:
            return at_center * call("expm1", g.exp * self.compute_delta(sp.log(u, evaluate=False)))
        return self.subtract_center(g)

    def _subtract_product(self, g: Expr) -> Expr:
        constant, product = g.as_independent(*self.center, as_Add=False)
        if not product.is_Mul:
            return constant * (self._subtract_unevaluated if constant.is_Number else self.compute_delta)(product)
        if is_integer_valued(product, self.ctx):
            return self.subtract_center(g)
        after, before = product.args, [substitute(factor, self.center) for factor in product.args]
        terms = [sp.Mul(*before[:n], self.compute_delta(factor), *after[n + 1 :]) for n, factor in enumerate(after)]
        # Far from the center these terms can cancel more than the plain difference does.
        is_near = sp.Lt(sp.Add(*map(magnitude, terms)), magnitude(product) + magnitude(sp.Mul(*before)), evaluate=False)
        return constant * sp.Piecewise((sp.Add(*terms), is_near), (self.subtract_center(product), True), evaluate=False)

    def compute_ratio_less_one(self, g: Expr) -> Expr:
        if isinstance(g, Each):
            return Each(self.compute_ratio_less_one(g.body), *g.limits)
        logs = (
            self.compute_delta(g.args[0])
            if isinstance(g, sp.exp)
            else g.exp * self.compute_delta(sp.log(g.base, evaluate=False))
        )
        return call("expm1", logs)
