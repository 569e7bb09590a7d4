"""Rigorous enclosures of a sum or integral over one scalar, with a bound on each tail.

The integrator bounds the integrand on every subinterval, so it cannot miss a mode. Where it cannot finish within its
limits, the ball is wide or not finite.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from math import ceil

import sympy as sp
from flint import acb, arb, ctx

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.ball_functions import NAN, Ball, convert_to_integer
from expfam_sym.symbolic.balls import MAX_TERMS, BallEvaluator, BallValues
from expfam_sym.symbolic.domains import Domain, Finite, Integers, Interval, Mixed, Union
from expfam_sym.verification.tails import TailBounder, UnboundedError

DEFAULT_ACCURACY = 50  # bits
MAX_EVALUATIONS = 12_000  # of the integrand, for one end of an interval
MAX_LOG_DISTANCE = 4096  # an end is approached to within exp(−this), or exp(this) if it is infinite
_T = sp.Dummy("t", positive=True)
_U = sp.Dummy("u", real=True)


class IntegratingEvaluator(BallEvaluator):
    """Also encloses the integrals and the infinite sums inside an expression."""

    def _compute_ball(self, expr: Expr) -> Ball:
        is_series = isinstance(expr, sp.Sum) and expr.limits[-1].has(sp.oo, -sp.oo)
        if not (is_series or isinstance(expr, sp.Integral)):
            return super()._compute_ball(expr)
        if (
            len(expr.limits) > 1
            or len(expr.limits[0]) != 3
            or any(isinstance(self.cache.get(s), acb) for s in expr.free_symbols)
        ):
            return NAN
        x, lower, upper = expr.limits[0]
        values = {key: value for key, value in self.cache.items() if x not in key.free_symbols}
        first, last = self.evaluate(lower), self.evaluate(upper)
        if not (is_series or first <= last or first > last):
            return NAN
        is_reversed = not is_series and first > last
        domain = (Integers if is_series else Interval)(*((upper, lower) if is_reversed else (lower, upper)))
        return (-1 if is_reversed else 1) * enclose_integral(expr.function, x, domain, values, ctx.prec * 3 // 4)


def enclose_integral(
    integrand: Expr, x: Expr, domain: Domain, values: BallValues, accuracy: int = DEFAULT_ACCURACY
) -> Ball:
    """Enclose the total of `integrand` over `domain`.

    The radius is about 2^−accuracy times the largest term if all goes well. The working precision must be higher.
    """
    if isinstance(domain, Mixed):
        parts = [
            (integrand, Finite(domain.mass_points)),
            (domain.restrict_to_continuous(integrand, x), domain.continuous),
        ]
    elif isinstance(domain, Union):
        parts = [(integrand, piece) for piece in domain.pieces]
    else:
        try:
            return _Integrator(integrand, x, IntegratingEvaluator(values), accuracy).enclose(domain)
        except UnboundedError, ValueError:
            return NAN
    return sum(enclose_integral(part, x, piece, values, accuracy) for part, piece in parts)


class _Integrator:
    def __init__(self, integrand: Expr, x: Expr, evaluator: BallEvaluator, accuracy: int) -> None:
        self.integrand, self.x, self.evaluator = integrand, x, evaluator
        self.function = evaluator.bind(x, integrand)
        self.rtol = arb(2) ** -accuracy

    def enclose(self, domain: Domain) -> Ball:
        if isinstance(domain, Finite):
            return sum(self.function(self.evaluator.evaluate(value)) for value in domain.values)
        lower, upper = domain.entry.lo, domain.entry.hi
        if domain.discrete:
            if lower.is_infinite and upper.is_infinite:
                return self._sum_to_infinity(sp.S.Zero, 1) + self._sum_to_infinity(sp.S.NegativeOne, -1)
            if lower.is_infinite or upper.is_infinite:
                return self._sum_to_infinity(*((upper, -1) if lower.is_infinite else (lower, 1)))
            first, last = (convert_to_integer(self.evaluator.evaluate(bound)) for bound in (lower, upper))
            return sum(self.function(arb(n)) for n in range(first, last + 1)) if last - first < MAX_TERMS else NAN
        inner_series = (series for series in self.integrand.atoms(sp.Sum) if series.limits[-1].has(sp.oo, -sp.oo))
        if any(self.x in series.free_symbols for series in inner_series):
            return NAN  # the rule needs bounds at complex points, where a series has none
        return self._integrate_tails(list(_generate_maps(lower, upper)))

    def _change_variable(self, value: Expr) -> Expr:
        """Substitute for the variable, and multiply out polynomials so that their terms cancel at an end."""
        integrand = self.integrand.xreplace({self.x: value})
        is_shifted = value.is_Add and value.has(1 / _T)
        polynomials = [
            e for e in integrand.atoms(sp.Add) if is_shifted and e.has(_T) and e.subs(_T, 1 / _T).is_polynomial(_T)
        ]
        return integrand.xreplace({polynomial: sp.expand(polynomial) for polynomial in polynomials})

    def _bound_tail(self, integrand: Expr, start: Ball) -> Ball:
        try:
            return TailBounder(_T, start, self.evaluator).bound_tail(integrand)
        except UnboundedError, TypeError, ValueError:
            return NAN

    def _sum_to_infinity(self, origin: Expr, direction: int) -> Ball:
        first, term = (
            convert_to_integer(self.evaluator.evaluate(origin)),
            self._change_variable(origin + direction * _T),
        )
        # Past the last term that can be afforded there is no need to sum.
        if not self._bound_tail(term, arb(MAX_TERMS)).is_finite():
            return NAN
        total, magnitude, count = arb(0), arb(0), 0
        for end in (min(MAX_TERMS, 2**n) for n in range(5, MAX_TERMS.bit_length() + 1)):
            terms = [self.function(arb(first + direction * n)) for n in range(count, end + 1)]
            total, magnitude, count = total + sum(terms), magnitude + sum(map(abs, terms)), end + 1
            if (tail := self._bound_tail(term, arb(end))) <= self.rtol * magnitude or not total.is_finite():
                break
        return total + arb(0, 1) * tail

    def _integrate_tails(self, maps: list[Expr]) -> Ball:
        """Integrate over t ≥ 1 for each map, in u = log t."""
        integrands = [self._change_variable(value) * abs(value.diff(_T)) for value in maps]
        functions = [self.evaluator.bind(_U, (f * _T).xreplace({_T: sp.exp(_U)})) for f in integrands]
        nodes = [arb(n) / 4 for n in range(32)] + [arb(8) * 1.5**n for n in range(16)]
        samples = (abs(function(node)).lower() for function in functions for node in nodes)
        scale = max((sample for sample in samples if sample.is_finite()), default=NAN)
        total, atol = arb(0), self.rtol * scale
        for value, integrand, function in zip(maps, integrands, functions, strict=True):
            if not total.is_finite() or not atol > 0:
                return NAN
            end, start = (self.evaluator.evaluate(value.xreplace({_T: t})) for t in (sp.oo, sp.S.One))
            if end.is_finite() and self.function(acb(arb(end, 1e-6), arb(0, 1e-6))).is_finite():
                lower, upper = sorted([end, start], key=arb.mid)
                total += self._integrate_between(self.function, lower, upper, atol)
                continue
            # Beyond e^e, which is below e^3, the bounds of tails hold.
            for log_end in (ceil(3 * 1.3**n) for n in range(MAX_LOG_DISTANCE.bit_length() * 9 // 4)):
                if (tail := self._bound_tail(integrand, arb(log_end).exp())) <= atol:
                    break
            if not tail.is_finite():
                return NAN
            total += self._integrate_between(function, arb(0), arb(log_end), atol) + arb(0, 1) * tail
        return total

    def _integrate_between(self, function: Callable[[Ball], Ball], lower: Ball, upper: Ball, atol: Ball) -> Ball:
        def evaluate_integrand(z: Ball, is_analytic: bool) -> Ball:
            return acb(function(z if is_analytic else z.real))

        # The ends need not be exact, so each is a piece of its own.
        points = [lower, lower.upper(), upper.lower(), upper]
        ends = (function(a.union(b)) * (b - a) for a, b in list(pairwise(points))[::2] if not (b - a).is_zero())
        options = {"rel_tol": self.rtol, "abs_tol": atol, "eval_limit": MAX_EVALUATIONS, "use_heap": True}
        return sum(ends, acb.integral(evaluate_integrand, points[1], points[2], **options).real)


def _generate_maps(lower: Expr, upper: Expr) -> Iterator[Expr]:
    """Yield functions of t ≥ 1 whose images tile the interval."""
    if lower.is_infinite and upper.is_infinite:
        yield from (-_T, -1 / _T, 1 / _T, _T)
    elif lower.is_infinite or upper.is_infinite:
        origin, direction = (upper, -1) if lower.is_infinite else (lower, 1)
        yield from (origin + direction / _T, origin + direction * _T)
    else:
        yield from (lower + (upper - lower) / (2 * _T), upper - (upper - lower) / (2 * _T))
