"""Rigorous bounds on the tail of an integral, from enclosures that hold for every t ≥ X at once."""

from dataclasses import dataclass
from functools import reduce

import sympy as sp
from flint import arb

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.ball_functions import FUNCTIONS, Ball
from expfam_sym.symbolic.balls import BallEvaluator
from expfam_sym.symbolic.exact.rules import DEFINITIONS

_BOUNDED_FUNCTIONS = {sp.sin: 1, sp.cos: 1, sp.erf: 1, sp.tanh: 1, sp.atan: 2}


class UnboundedError(Exception):
    """No enclosure of this form was found."""


@dataclass(frozen=True)
class Growth:
    """For each t ≥ X, the value lies in `coefficient` · t^power · (log t)^log_power."""

    coefficient: Ball
    power: Ball = 0
    log_power: Ball = 0


def _extend_to_zero(value: Ball) -> Ball:
    return value.union(arb(0))


class TailBounder:
    def __init__(self, t: Expr, start: Ball, evaluator: BallEvaluator) -> None:
        self.t, self.start, self.evaluator = t, start, evaluator
        self.log_start = start.log()

    def bound_tail(self, integrand: Expr) -> Ball:
        """Bound both the integral of |integrand| over t ≥ X and its sum over the integers above X."""
        logarithm = self._add_growths(self._bound_logarithm(integrand), Growth(arb(1), 0, 1))
        rate = self._get_decay_rate(logarithm)
        return (self.start**-rate / rate).upper()

    def _get_decay_rate(self, logarithm: Growth) -> Ball:
        """Return an s > 0 for which the value is at most −s log t."""
        ratio = Growth(arb(1), logarithm.power, logarithm.log_power - 1)
        if not (logarithm.coefficient < 0 and self._is_decreasing(self._raise_growth(ratio, arb(-1)))):
            raise UnboundedError
        return (-logarithm.coefficient * self._evaluate_scale(ratio)).lower()

    def _evaluate_scale(self, growth: Growth) -> Ball:
        return self.start**growth.power * self.log_start**growth.log_power

    def _is_decreasing(self, growth: Growth) -> bool:
        """Return True if the scale does not grow beyond X."""
        return bool(growth.power <= 0 and growth.power * self.log_start + growth.log_power <= 0)

    def _get_range(self, growth: Growth) -> Ball:
        if growth.power == 0 and growth.log_power == 0:
            return growth.coefficient
        if not self._is_decreasing(growth):
            raise UnboundedError
        return _extend_to_zero(growth.coefficient * self._evaluate_scale(growth))

    def _add_growths(self, left: Growth, right: Growth) -> Growth:
        if left.coefficient == 0 or right.coefficient == 0:
            return right if left.coefficient == 0 else left
        if left.power < right.power or (left.power == right.power and left.log_power < right.log_power):
            left, right = right, left
        ratio = Growth(right.coefficient, right.power - left.power, right.log_power - left.log_power)
        return Growth(left.coefficient + self._get_range(ratio), left.power, left.log_power)

    @staticmethod
    def _multiply_growths(left: Growth, right: Growth) -> Growth:
        return Growth(left.coefficient * right.coefficient, left.power + right.power, left.log_power + right.log_power)

    @staticmethod
    def _raise_growth(base: Growth, exponent: Ball) -> Growth:
        return Growth(FUNCTIONS["Pow"](base.coefficient, exponent), base.power * exponent, base.log_power * exponent)

    def _take_logarithm(self, growth: Growth) -> Growth:
        # log log t / log t decreases beyond e^e.
        log_log = Growth(growth.log_power * _extend_to_zero(self.log_start.log() / self.log_start), 0, 1)
        return reduce(
            self._add_growths, [Growth(arb(growth.power), 0, 1), log_log, Growth(abs(growth.coefficient).log())]
        )

    def _exponentiate_growth(self, growth: Growth) -> Growth:
        if self._is_decreasing(growth):
            return Growth(self._get_range(growth).exp())
        return Growth(_extend_to_zero(arb(1)), -self._get_decay_rate(growth))

    def _bound_logarithm(self, expr: Expr) -> Growth:
        """Enclose a function that is at least log |expr|."""
        if expr.is_Mul:
            return reduce(self._add_growths, map(self._bound_logarithm, expr.args))
        if expr.is_Pow and self.t not in expr.exp.free_symbols and (exponent := self.evaluator.evaluate(expr.exp)) > 0:
            return self._multiply_growths(Growth(exponent), self._bound_logarithm(expr.base))
        try:
            return self._enclose_logarithm(expr)
        except UnboundedError:
            growth = self.enclose(expr)
            return self._take_logarithm(Growth(growth.coefficient.abs_upper(), growth.power, growth.log_power))

    def _enclose_logarithm(self, expr: Expr) -> Growth:
        if self.t not in expr.free_symbols:
            growth = Growth(abs(self.evaluator.evaluate(expr)).log())
        elif expr.is_Mul:
            growth = reduce(self._add_growths, map(self._enclose_logarithm, expr.args))
        elif expr.is_Pow:
            growth = self._multiply_growths(self.enclose(expr.exp), self._enclose_logarithm(expr.base))
        elif isinstance(expr, sp.exp | sp.gamma):
            growth = self.enclose(expr.args[0] if isinstance(expr, sp.exp) else sp.loggamma(expr.args[0]))
        elif isinstance(expr, sp.cosh):
            growth = self._add_growths(self.enclose(sp.Abs(expr.args[0])), Growth(_extend_to_zero(-arb.const_log2())))
        elif isinstance(expr, sp.factorial | sp.binomial | sp.beta | sp.rf | sp.ff | sp.sech):
            growth = self._enclose_logarithm(DEFINITIONS[expr.func](*expr.args))
        else:
            growth = self._take_logarithm(self.enclose(expr))
        if not growth.coefficient.is_finite():
            raise UnboundedError
        return growth

    def enclose(self, expr: Expr) -> Growth:
        if self.t not in expr.free_symbols:
            return Growth(self.evaluator.evaluate(expr))
        if expr == self.t:
            return Growth(arb(1), 1)
        if expr.is_Add or expr.is_Mul:
            return reduce(self._add_growths if expr.is_Add else self._multiply_growths, map(self.enclose, expr.args))
        if expr.is_Pow and self.t not in expr.exp.free_symbols:
            return self._raise_growth(self.enclose(expr.base), self.evaluator.evaluate(expr.exp))
        if isinstance(expr, sp.exp) or (expr.is_Pow and self.enclose(expr.base).coefficient > 0):
            return self._exponentiate_growth(self._enclose_logarithm(expr))
        if isinstance(expr, sp.log):
            return self._enclose_logarithm(expr.args[0])
        if isinstance(expr, sp.Piecewise):
            return self.enclose(self._select_branch(expr))
        if not isinstance(expr, sp.Function) or not all(isinstance(argument, sp.Expr) for argument in expr.args):
            raise UnboundedError
        arguments = list(map(self.enclose, expr.args))
        if isinstance(expr, sp.Abs):
            return Growth(abs(arguments[0].coefficient), arguments[0].power, arguments[0].log_power)
        if all(map(self._is_decreasing, arguments)) and type(expr).__name__ in FUNCTIONS:
            return Growth(FUNCTIONS[type(expr).__name__](*map(self._get_range, arguments)))
        if expr.func in _BOUNDED_FUNCTIONS:
            return Growth(arb(0, _BOUNDED_FUNCTIONS[expr.func]))
        if isinstance(expr, sp.floor | sp.ceiling):
            return self._add_growths(arguments[0], Growth(arb(0, 1)))
        if isinstance(expr, sp.loggamma) and self._get_range(self._raise_growth(arguments[0], arb(-1))) < 1:
            # Stirling: for u ≥ 1 the rest lies between log √(2π) and that plus 1/12.
            u = expr.args[0]
            return self._add_growths(self.enclose((u - sp.S.Half) * sp.log(u) - u), Growth(arb(0.96, 0.05)))
        raise UnboundedError

    def _select_branch(self, expr: Expr) -> Expr:
        for value, condition in expr.args:
            signs = {}
            for comparison in condition.atoms(sp.core.relational.Relational):
                if (coefficient := self.enclose(comparison.lhs - comparison.rhs).coefficient).contains(0):
                    raise UnboundedError
                signs[comparison] = comparison.func(1 if coefficient > 0 else -1, 0)
            if condition.xreplace(signs):
                return value
        raise UnboundedError
