"""Asymptotic expansions at an end of a domain, with exact coefficients.

The variable is written through t → +∞, and an expression becomes a few terms c · exp(r t) tᵃ (log t)ᵇ (log log t)ᶜ
with a bound on the rest. Where that is not possible, `UnprovedError` is raised.
"""

from dataclasses import dataclass
from functools import cmp_to_key, reduce

import sympy as sp

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.field import Element, Sign, UnprovedError
from expfam_sym.symbolic.exact.logarithms import log_abs, take_logarithm
from expfam_sym.symbolic.exact.powers import exponentiate
from expfam_sym.symbolic.exact.signs import get_sign
from expfam_sym.symbolic.functions import besseli_order, besselk_order, differentiate_function, log_abs_gamma

type Scale = tuple[Element, ...]  # the exponents (r, a, b, c)
type Term = tuple[Scale, Element]

MAX_TERMS = 6
TAYLOR_DEGREE = 3
_LOGARITHM_LEVELS = 4


@dataclass(frozen=True)
class Series:
    """Σ terms + O(remainder), the fastest-growing term first. A remainder of None is 0."""

    terms: tuple[Term, ...]
    remainder: Scale | None = None


@dataclass(frozen=True)
class Endpoint:
    """A bound of a domain, and the side (1 from above, −1 from below) from which it is approached."""

    location: Expr
    side: int


def compare_scales(left: Scale, right: Scale) -> int:
    for a, b in zip(left, right, strict=True):
        if (sign := get_sign(a - b)) is not Sign.ZERO:
            if sign not in (Sign.POSITIVE, Sign.NEGATIVE):
                raise UnprovedError(f"the growth rates {a.expr} and {b.expr} cannot be ordered")
            return 1 if sign is Sign.POSITIVE else -1
    return 0


def _add_scales(left: Scale, right: Scale) -> Scale:
    return tuple(a + b for a, b in zip(left, right, strict=True))


class Expander:
    """Expands expressions in `x` at `endpoint`. `algebra` knows the domain of `x`."""

    def __init__(self, x: Expr, endpoint: Endpoint, algebra: ExactAlgebra) -> None:
        self.x, self.algebra = x, algebra
        self.one = algebra.field.make_number(1)
        self.constant_scale = self.make_scale(0, 0)
        if endpoint.location.is_infinite:
            self.variable = Series(((self.make_scale(1, 1), self.one * -endpoint.side),))
        else:
            step = (self.make_scale(1, -1), self.one * endpoint.side)
            self.variable = self.make_series([(self.constant_scale, algebra.convert(endpoint.location)), step])

    def make_scale(self, level: int, exponent: Element | int) -> Scale:
        return tuple(self.one * exponent if i == level else self.one * 0 for i in range(_LOGARITHM_LEVELS))

    def make_series(self, terms: list[Term], *remainders: Scale | None) -> Series:
        key = cmp_to_key(compare_scales)
        remainder = max((scale for scale in remainders if scale is not None), key=key, default=None)
        merged: list[Term] = []
        for scale, coefficient in sorted(terms, key=lambda term: key(term[0]), reverse=True):
            is_same = merged and compare_scales(merged[-1][0], scale) == 0
            merged.append((scale, coefficient + (merged.pop()[1] if is_same else 0)))
        kept = [term for term in merged if term[1] and (remainder is None or compare_scales(term[0], remainder) > 0)]
        return Series(tuple(kept[:MAX_TERMS]), kept[MAX_TERMS][0] if len(kept) > MAX_TERMS else remainder)

    def make_constant(self, value: Element) -> Series:
        return self.make_series([(self.constant_scale, value)])

    def add(self, left: Series, right: Series) -> Series:
        return self.make_series([*left.terms, *right.terms], left.remainder, right.remainder)

    def multiply(self, left: Series, right: Series) -> Series:
        terms = [(_add_scales(s, t), a * b) for s, a in left.terms for t, b in right.terms]
        remainders = [
            _add_scales(first.remainder, bound)
            for first, second in ((left, right), (right, left))
            if first.remainder is not None and (bound := second.terms[0][0] if second.terms else second.remainder)
        ]
        return self.make_series(terms, *remainders)

    def _split_leading_term(self, series: Series) -> tuple[Scale, Element, Series]:
        """Return (scale, c, ε) with series = c · scale · (1 + ε), where c ≠ 0 and ε → 0."""
        if not series.terms or Sign.ZERO in get_sign(series.terms[0][1]):
            raise UnprovedError("the leading term is unknown")
        (scale, coefficient), *rest = series.terms
        inverse = Series(((tuple(-exponent for exponent in scale), 1 / coefficient),))
        return scale, coefficient, self.multiply(Series(tuple(rest), series.remainder), inverse)

    def _apply_taylor(self, coefficients: list[Element], small: Series) -> Series:
        """Return Σ cⱼ εʲ + O(εⁿ), for ε → 0 and n coefficients."""
        result, power = Series(()), self.make_constant(self.one)
        for coefficient in coefficients:
            result = self.add(result, self.multiply(self.make_constant(coefficient), power))
            power = self.multiply(power, small)
        return self.add(result, Series((), power.terms[0][0] if power.terms else power.remainder))

    def _raise_series(self, series: Series, exponent: Element) -> Series:
        if exponent.integer is not None and 0 <= exponent.integer <= MAX_TERMS:
            return reduce(self.multiply, [series] * exponent.integer, self.make_constant(self.one))
        scale, coefficient, small = self._split_leading_term(series)
        if exponent.integer is None:
            coefficient = exponentiate(take_logarithm(coefficient) * exponent)
        else:
            coefficient **= exponent.integer
        binomials = [self.one]
        for j in range(TAYLOR_DEGREE - 1):
            binomials.append(binomials[-1] * (exponent - j) / (j + 1))
        leading = Series(((tuple(power * exponent for power in scale), coefficient),))
        return self.multiply(leading, self._apply_taylor(binomials, small))

    def _take_logarithm(self, series: Series) -> Series:
        scale, coefficient, small = self._split_leading_term(series)
        if scale[-1]:
            raise UnprovedError("too many nested logarithms")
        terms = [(self.make_scale(level + 1, 1), exponent) for level, exponent in enumerate(scale[:-1])]
        leading = self.make_series([*terms, (self.constant_scale, take_logarithm(coefficient))])
        return self.add(leading, self._apply_taylor([self.one * 0, self.one, -self.one / 2], small))

    def _split_at_constant(self, series: Series) -> tuple[list[Term], Element, Series]:
        """Return the growing terms, the constant, and the rest, which tends to 0."""
        if series.remainder is not None and compare_scales(series.remainder, self.constant_scale) >= 0:
            raise UnprovedError("the remainder does not tend to 0")
        orders = [(compare_scales(term[0], self.constant_scale), term) for term in series.terms]
        constant = sum((term[1] for order, term in orders if order == 0), self.one * 0)
        small = Series(tuple(term for order, term in orders if order < 0), series.remainder)
        return [term for order, term in orders if order > 0], constant, small

    def _exponentiate_series(self, series: Series) -> Series:
        is_superlinear = series.terms and compare_scales(series.terms[0][0], self.make_scale(1, 1)) > 0
        if is_superlinear and get_sign(series.terms[0][1]) is Sign.NEGATIVE:
            return Series((), self.make_scale(0, -1))
        growing, constant, small = self._split_at_constant(series)
        exponents = list(self.constant_scale)
        for scale, coefficient in growing:
            levels = [i for i in range(1, _LOGARITHM_LEVELS) if compare_scales(scale, self.make_scale(i, 1)) == 0]
            if not levels:
                raise UnprovedError("the exponential grows on no supported scale")
            exponents[levels[0] - 1] = coefficient
        leading = Series(((tuple(exponents), exponentiate(constant)),))
        return self.multiply(leading, self._apply_taylor([self.one, self.one, self.one / 2], small))

    def expand(self, expr: Expr) -> Series:
        if self.x not in self.algebra.resolve(expr).free_symbols:
            return self.make_constant(self.algebra.convert(expr))
        if expr.is_Symbol:
            return self.variable if expr == self.x else self.expand(self.algebra.definitions[expr])
        if expr.is_Add or expr.is_Mul:
            return reduce(self.add if expr.is_Add else self.multiply, map(self.expand, expr.args))
        if expr.is_Pow and self.x not in expr.exp.free_symbols:
            return self._raise_series(self.expand(expr.base), self.algebra.convert(expr.exp))
        if expr.is_Pow or isinstance(expr, sp.exp | sp.gamma | besseli_order | besselk_order):
            if Sign.NEGATIVE in self.algebra.get_sign(expr):
                raise UnprovedError(f"the sign of {expr} is unknown")
            return self._exponentiate_series(self.expand_logarithm(expr))
        if isinstance(expr, sp.log | log_abs):
            return self.expand_logarithm(expr.args[0])
        if isinstance(expr, sp.loggamma):
            return self._expand_loggamma(expr.args[0])
        if isinstance(expr, log_abs_gamma) and self.x not in expr.args[0].free_symbols:
            return self._expand_log_abs_gamma(*expr.args)
        if isinstance(expr, sp.Abs):
            series = self.expand(expr.args[0])
            return self.multiply(series, self.make_constant(self.one * self.get_direction(series)))
        if isinstance(expr, sp.Piecewise):
            return self.expand(self._select_branch(expr))
        if (definition := self.algebra.expand_definition(expr)) is not None:
            return self.expand(definition)
        return self._expand_function(expr)

    def get_direction(self, series: Series) -> int:
        """Return the sign that `series` has near the endpoint."""
        sign = get_sign(series.terms[0][1]) if series.terms else Sign.ANY
        if sign not in (Sign.POSITIVE, Sign.NEGATIVE):
            raise UnprovedError("the sign of the leading term is unknown")
        return 1 if sign is Sign.POSITIVE else -1

    def _select_branch(self, expr: Expr) -> Expr:
        for value, condition in expr.args:
            comparisons = condition.atoms(sp.core.relational.Relational)
            if condition.xreplace({c: c.func(self.get_direction(self.expand(c.lhs - c.rhs)), 0) for c in comparisons}):
                return value
        raise UnprovedError("no branch holds near the endpoint")

    def _expand_function(self, expr: Expr) -> Series:
        if not isinstance(expr, sp.sin | sp.cos | sp.erf | sp.atan | sp.asin):
            raise UnprovedError(f"no expansion of {expr.func.__name__}")
        series = self.expand(expr.args[0])
        growing, constant, small = self._split_at_constant(series)
        if growing and isinstance(expr, sp.sin | sp.cos):
            return Series((), self.constant_scale)
        if growing:
            limit = self.algebra.convert(sp.S.One if isinstance(expr, sp.erf) else sp.pi / 2) * self.get_direction(
                series
            )
            inverse = self._raise_series(series, -self.one)
            rest = [self.one * 0, -self.one, self.one * 0] if isinstance(expr, sp.atan) else [self.one * 0] * MAX_TERMS
            return self.add(self.make_constant(limit), self._apply_taylor(rest, inverse))
        if isinstance(expr, sp.asin) and constant.rational in (1, -1):
            bound = small.terms[0][0] if small.terms else small.remainder
            rest_series = Series((), bound and tuple(exponent / 2 for exponent in bound))
            return self.add(self.make_constant(self.algebra.convert(sp.pi / 2) * constant), rest_series)
        u = sp.Dummy(real=True)
        value, at_limit = expr.func(u), {u: constant.expr}
        slope = differentiate_function(value, 0)
        derivatives = (value, slope, slope.diff(u) / 2)
        return self._apply_taylor([self.algebra.convert(d.xreplace(at_limit)) for d in derivatives], small)

    def expand_logarithm(self, expr: Expr) -> Series:
        """Expand log |expr|, factor by factor."""
        if self.x not in self.algebra.resolve(expr).free_symbols:
            return self.make_constant(self.algebra.take_logarithm(expr))
        if expr.is_Mul:
            return reduce(self.add, map(self.expand_logarithm, expr.args))
        if expr.is_Pow:
            return self.multiply(self.expand(expr.exp), self.expand_logarithm(expr.base))
        if isinstance(expr, sp.exp):
            return self.expand(expr.args[0])
        if isinstance(expr, sp.gamma):
            return self._expand_loggamma(expr.args[0])
        if isinstance(expr, sp.Piecewise):
            return self.expand_logarithm(self._select_branch(expr))
        if isinstance(expr, besseli_order | besselk_order):
            return self._expand_log_bessel(expr)
        if (definition := self.algebra.expand_definition(expr)) is not None:
            return self.expand_logarithm(definition)
        return self._take_logarithm(self.expand(expr))

    def _add_error(self, expr: Expr, error: Expr) -> Series:
        series = self.expand(error)
        return self.add(self.expand(expr), Series((), series.terms[0][0] if series.terms else series.remainder))

    def _expand_loggamma(self, u: Expr) -> Series:
        series = self.expand(u)
        growing, constant, _ = self._split_at_constant(series)
        if growing and self.get_direction(series) > 0:
            return self._add_error((u - sp.S.Half) * log_abs(u) - u + sp.log(2 * sp.pi) / 2, 1 / u)  # Stirling
        if growing or Sign.NEGATIVE in get_sign(constant) or (constant and Sign.ZERO in get_sign(constant)):
            raise UnprovedError(f"no expansion of the gamma function at {u}")
        return self._add_error(sp.loggamma(constant.expr) if constant else -log_abs(u), u - constant.expr)

    def _expand_log_abs_gamma(self, a: Expr, y: Expr) -> Series:
        """Apply DLMF 5.11.9 far along the imaginary axis."""
        if not self._split_at_constant(self.expand(y))[0]:
            raise UnprovedError(f"no expansion of the gamma function at {a} + i {y}")
        return self._add_error((a - sp.S.Half) * log_abs(y) - sp.pi * sp.Abs(y) / 2 + sp.log(2 * sp.pi) / 2, 1 / y)

    def _expand_log_bessel(self, expr: Expr) -> Series:
        """Apply DLMF 10.40.1 and 10.40.2 at a large argument, and 10.30.1 at a small one."""
        n, order, z = expr.args
        series, is_k = self.expand(z), isinstance(expr, besselk_order)
        growing, constant, _ = self._split_at_constant(series)
        if n != 0 or self.x in order.free_symbols or self.get_direction(series) < 0:
            raise UnprovedError(f"no expansion of {expr}")
        if growing:
            leading = -z + sp.log(sp.pi / 2) / 2 if is_k else z - sp.log(2 * sp.pi) / 2
            return self._add_error(leading - log_abs(z) / 2, 1 / z)
        if get_sign(constant) is Sign.POSITIVE:
            return self._add_error(log_abs(expr.func(n, order, constant.expr)), z - constant.expr)
        if constant or is_k or self.algebra.get_sign(order + 1) is not Sign.POSITIVE:
            raise UnprovedError(f"no expansion of {expr}")
        return self._add_error(order * log_abs(z / 2) - sp.loggamma(order + 1), z)

    def compute_limit(self, expr: Expr) -> Expr:
        """Return the limit, which may be ±∞."""
        try:
            series = self.expand(expr)
        except UnprovedError:
            return self._compute_limit_by_operands(expr)
        if series.terms and compare_scales(series.terms[0][0], self.constant_scale) > 0:
            return sp.oo * self.get_direction(series)
        return self._split_at_constant(series)[1].expr

    def _compute_limit_by_operands(self, expr: Expr) -> Expr:
        """Handle growth that has no scale here, such as exp(t²), where no two operands compete."""
        constant, varying = expr.as_independent(self.x, as_Add=expr.is_Add)
        if isinstance(varying, sp.erfinv | sp.erfcinv) and not expr.is_Add:
            return self._scale_limit(constant, varying.func(self.compute_limit(varying.args[0])))
        if expr.is_Add:
            limits = list(map(self.compute_limit, sp.Add.make_args(varying)))
            infinite = {limit for limit in limits if limit.is_infinite}
            if len(infinite) < 2:
                return infinite.pop() if infinite else constant + sp.Add(*limits)
        elif (sign := self.algebra.get_sign(expr)) in (Sign.POSITIVE, Sign.NEGATIVE):
            series, direction = self.expand_logarithm(expr), 1 if sign is Sign.POSITIVE else -1
            if series.terms and compare_scales(series.terms[0][0], self.constant_scale) > 0:
                return direction * sp.oo if self.get_direction(series) > 0 else sp.S.Zero
            return direction * exponentiate(self._split_at_constant(series)[1]).expr
        raise UnprovedError(f"the limit of {expr} is unknown")

    def _scale_limit(self, factor: Expr, limit: Expr) -> Expr:
        if not limit.is_infinite:
            return factor * limit
        return limit * self.get_direction(self.make_constant(self.algebra.convert(factor)))
