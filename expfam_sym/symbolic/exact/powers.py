"""Absolute values, roots and exponentials of field elements."""

from collections.abc import Iterator
from fractions import Fraction

import sympy as sp

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.exact.field import Bound, Element, Generator, Kind, Sign
from expfam_sym.symbolic.exact.logarithms import take_logarithm
from expfam_sym.symbolic.exact.signs import get_sign

# exp(c u) is a power of exp(u) for a c within these limits, and otherwise a generator of its own.
MAX_NUMERATOR = 200
MAX_DENOMINATOR = 12


def take_absolute_value(element: Element) -> Element:
    if Sign.NONZERO not in (sign := get_sign(element)):
        return -element if Sign.NEGATIVE in sign else element
    number, powers = element.factors
    result = element.field.make_number(abs(number))
    for factor, power in powers:
        if Sign.NONZERO in (sign := get_sign(factor)):
            result *= _make_root(factor * factor, 2) ** power
        else:
            result *= (-factor if Sign.NEGATIVE in sign else factor) ** power
    return result


def _make_root(radicand: Element, degree: int) -> Element:
    """Return the generator for the root of a nonnegative polynomial."""

    def compute_bounds() -> Iterator[Bound]:
        yield Bound(radicand * 0, is_strict=Sign.ZERO not in get_sign(radicand))

    def build_expr() -> Expr:
        return radicand.expr ** sp.Rational(1, degree)

    root = Generator(Kind.ROOT, build_expr, radicand.symbols, (radicand,), None, degree, radicand, compute_bounds)
    return radicand.field.add_generator((Kind.ROOT, degree, radicand.key), root)


def _raise_to_fraction(base: Element, exponent: Fraction) -> Element:
    """Raise a nonnegative polynomial to a power, through roots of prime degree so that equal powers look equal."""
    result = base.field.make_number(1)
    for prime, multiplicity in sp.factorint(exponent.denominator).items():
        modulus, root = int(prime**multiplicity), base
        for _ in range(multiplicity):
            root = _make_root(root, int(prime))
        power = exponent.numerator * pow(exponent.denominator // modulus, -1, modulus) % modulus
        result *= root**power
        exponent -= Fraction(power, modulus)
    return result * base ** int(exponent)


def split_terms(element: Element) -> Iterator[tuple[Fraction, Element]]:
    """Yield the terms of `element` as a rational coefficient and a monomial over a denominator."""
    numerator, denominator = element.split_fraction()
    if len(denominator.numerator) == 1:
        yield from ((coefficient, monomial / denominator) for coefficient, monomial in numerator.list_terms())
        return
    for outer, fraction in element.collect(g for g in numerator.generators if g not in denominator.generators):
        above, below = fraction.split_fraction()
        quotient, remainder = above.divide_with_remainder(below)
        yield from ((coefficient, outer * monomial) for coefficient, monomial in quotient.list_terms())
        yield from ((coefficient, outer * monomial / below) for coefficient, monomial in remainder.list_terms())


def is_small_fraction(value: Fraction) -> bool:
    return abs(value.numerator) <= MAX_NUMERATOR and value.denominator <= MAX_DENOMINATOR


def exponentiate(element: Element) -> Element:
    """Return exp(element) as a product over its terms."""
    result = element.field.make_number(1)
    for coefficient, term in split_terms(element):
        if not is_small_fraction(coefficient):
            coefficient, term = Fraction(1 if coefficient > 0 else -1), term * abs(coefficient)
        generator = term.generator
        if generator is not None and generator.kind is Kind.LOG:
            result *= _raise_to_fraction(take_absolute_value(generator.arguments[0]), coefficient)
        elif generator is not None and generator.label is sp.LambertW and coefficient.denominator == 1:
            result *= (generator.arguments[0] / term) ** int(coefficient)
        else:
            result *= _raise_to_fraction(_make_exponential(term), coefficient)
    return result


def _make_exponential(term: Element) -> Element:
    logarithms = [generator for generator in term.generators if generator.kind is Kind.LOG]

    def compute_bounds() -> Iterator[Bound]:
        # A power of a base that may be 0 may be 0.
        is_strict = all(Sign.ZERO not in get_sign(logarithm.arguments[0]) for logarithm in logarithms)
        yield Bound(term * 0, is_strict=is_strict)
        if Sign.NONZERO not in (sign := get_sign(term)):
            yield Bound(term * 0 + 1, is_upper=Sign.NEGATIVE in sign, is_strict=Sign.ZERO not in sign)
        yield Bound(term + 1, is_strict=Sign.ZERO not in sign)

    def build_expr() -> Expr:
        if term.generator is not None and term.generator.label is sp.loggamma:
            argument = term.generator.arguments[0]
            return sp.gamma(argument.expr) if Sign.NEGATIVE not in get_sign(argument) else sp.exp(term.expr)
        for logarithm in logarithms:
            if logarithm not in (exponent := term / term.field.get_element(logarithm)).generators:
                return take_absolute_value(logarithm.arguments[0]).expr ** exponent.expr
        return sp.exp(term.expr)

    exponential = Generator(Kind.EXP, build_expr, term.symbols, (term,), compute_bounds=compute_bounds, logarithm=term)
    return term.field.add_generator((Kind.EXP, term.key), exponential)


def raise_to_power(base: Element, exponent: Element | Fraction) -> Element:
    """Return |base| ** exponent."""
    return exponentiate(take_logarithm(base) * exponent)


def take_square_root(element: Element) -> Element:
    """Return the square root of |element|."""
    return raise_to_power(element, Fraction(1, 2)) if element else element
