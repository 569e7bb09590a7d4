"""log |u| as a sum over irreducible factors, and the zero test that recombines logarithms."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from math import lcm

import sympy as sp

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.exact.field import Bound, Element, Generator, Kind, Sign, UnprovedError

MAX_TRIAL_DIVISOR = 1000
MAX_COMBINED_POWER = 24  # of one factor, when a sum of logarithms becomes a product


class log_abs(sp.Function):
    """log |u|, which needs no sign of u."""

    nargs = 1

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / self.args[0]


def take_logarithm(element: Element) -> Element:
    """Return log |element|."""
    if not element:
        raise UnprovedError("the logarithm of zero")
    number, powers = element.factors
    primes = sp.factorrat(sp.Rational(abs(number.numerator), number.denominator), limit=MAX_TRIAL_DIVISOR)
    powers = powers + [(element.field.make_number(int(prime)), int(power)) for prime, power in primes.items()]
    return sum((_take_factor_logarithm(factor) * power for factor, power in powers), element.field.make_number(0))


def _take_factor_logarithm(factor: Element) -> Element:
    if (generator := factor.generator) is not None:
        if generator.logarithm is not None:
            return generator.logarithm
        if generator.kind is Kind.ROOT:
            return take_logarithm(generator.arguments[0]) / generator.degree

    for root in (g for g in factor.generators if g.kind is Kind.ROOT and g.symbols and generator is None):
        # x² + 1 − x √(x² + 1) is irreducible only until √(x² + 1) is taken out.
        quotient = factor / (element := factor.field.get_element(root))
        if quotient.split_fraction()[1].rational is not None:
            return take_logarithm(element) + take_logarithm(quotient)

    def build_expr() -> Expr:
        magnitude = _get_magnitude(factor)
        return log_abs(factor.expr) if magnitude is None else sp.log(magnitude.expr)

    def compute_bounds() -> Iterator[Bound]:
        if (magnitude := _get_magnitude(factor)) is not None:
            is_strict = Sign.ZERO not in factor.field.get_sign(magnitude - 1)
            yield Bound(magnitude - 1, is_upper=True, is_strict=is_strict)
            yield Bound(1 - 1 / magnitude, is_strict=is_strict)
        if generator is not None and generator.kind is Kind.SYMBOL and magnitude is factor:
            # x > eᵇ gives log x > b, which is no sum of logarithms.
            for bound in generator.compute_bounds():
                is_exponential = any(g.kind is Kind.EXP for g in bound.value.generators)
                if is_exponential and factor.field.get_sign(bound.value) is Sign.POSITIVE:
                    yield replace(bound, value=take_logarithm(bound.value))

    logarithm = Generator(Kind.LOG, build_expr, factor.symbols, (factor,), compute_bounds=compute_bounds)
    return factor.field.add_generator((Kind.LOG, factor.key), logarithm)


def _get_magnitude(element: Element) -> Element | None:
    sign = element.field.get_sign(element)
    return None if Sign.NONZERO in sign else -element if Sign.NEGATIVE in sign else element


def combine_logarithms(polynomial: Element) -> Element | None:
    """Return a u for which `polynomial` is a positive multiple of log |u|, if it is a rational sum of logarithms."""
    terms: list[tuple[Fraction, Element]] = []
    for coefficient, monomial in polynomial.list_terms():
        if monomial.generator is None or monomial.generator.kind is not Kind.LOG:
            return None
        terms.append((coefficient, monomial.generator.arguments[0]))
    unit = min(abs(coefficient) for coefficient, _ in terms)
    scale = lcm(*((coefficient / unit).denominator for coefficient, _ in terms)) / unit
    if any(abs(coefficient * scale) > MAX_COMBINED_POWER for coefficient, _ in terms):
        return None
    product = polynomial.field.make_number(1)
    for coefficient, argument in terms:
        product *= argument ** int(coefficient * scale)
    return product


def is_zero(element: Element) -> bool:
    """Return True if `element` is proved to be 0.

    Factorisation is not unique among roots: log(x − 1) = log(√x − 1) + log(√x + 1) shows only in the product.
    """
    if not element:
        return True
    numerator = element.split_fraction()[0]
    logarithms = [generator for generator in numerator.generators if generator.kind is Kind.LOG]
    if not any(g.degree for logarithm in logarithms for g in logarithm.arguments[0].generators):
        return False
    groups = numerator.collect(generator for generator in numerator.generators if generator not in logarithms)
    products = (combine_logarithms(coefficient) for _, coefficient in groups)
    return all(product is not None and not (product - 1 and product + 1) for product in products)
