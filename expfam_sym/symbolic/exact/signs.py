"""Proved signs: factor, then eliminate one generator at a time through its bounds.

With g = a + u, or g = (a + b u)/(1 + u) between two bounds, u ranges over the positive numbers. A polynomial in u
has the sign that all its coefficients share.
"""

from collections.abc import Iterable, Iterator
from functools import cache, reduce
from itertools import combinations, product
from math import prod

from expfam_sym.symbolic.balls import evaluate_ball, use_precision
from expfam_sym.symbolic.exact.field import Bound, Element, Generator, Kind, Sign, UnprovedError
from expfam_sym.symbolic.exact.logarithms import combine_logarithms, take_logarithm

# Limits of the search. Past them a sign is unknown.
MAX_DEPTH = 14
MAX_TERMS = 400
MAX_STEPS = 600  # terms of all the polynomials that one question examines
MAX_DEGREE = 40
MAX_ROOTS = 4
CONSTANT_PRECISION = 512  # bits

_VALUES = {Sign.NEGATIVE: -1, Sign.ZERO: 0, Sign.POSITIVE: 1}
_DECIDED = (Sign.NEGATIVE, Sign.ZERO, Sign.POSITIVE)


def get_number_sign(value: float) -> Sign:
    return Sign.POSITIVE if value > 0 else Sign.NEGATIVE if value < 0 else Sign.ZERO


@cache
def multiply_signs(left: Sign, right: Sign) -> Sign:
    result = Sign(0)
    for a, b in product(left, right):
        result |= get_number_sign(_VALUES[a] * _VALUES[b])
    return result


def negate_sign(sign: Sign) -> Sign:
    return multiply_signs(sign, Sign.NEGATIVE)


def raise_sign(sign: Sign, power: int) -> Sign:
    """Return the sign of a power, where that is defined."""
    if power < 0:
        sign = sign & Sign.NONZERO or Sign.ANY
    return sign if power % 2 else multiply_signs(sign, sign) & Sign.NONNEGATIVE


def add_signs(signs: Iterable[Sign]) -> Sign:
    result = Sign.ZERO
    for sign in signs:
        union = result | sign
        if Sign.NONZERO in union:
            return Sign.ANY
        result = union if Sign.ZERO in result & sign else union & Sign.NONZERO
    return result


def get_sign(element: Element, depth: int = 0) -> Sign:
    """Return a set of signs that contains that of `element`, wherever it is defined."""
    if element.rational is not None:
        return get_number_sign(float(element.rational > 0) - float(element.rational < 0))
    sign, undecided = _split_by_sign(element, depth)
    if len(undecided) > 1 and (assumed := element.field.assumed_signs.get(prod(undecided[1:], start=undecided[0]).key)):
        return multiply_signs(sign, assumed)
    return reduce(multiply_signs, (_get_factor_sign(factor, depth) for factor in undecided), sign)


def _split_by_sign(element: Element, depth: int) -> tuple[Sign, list[Element]]:
    """Return the factors of odd power that may take both signs, and the sign of the rest."""
    number, powers = element.factors
    sign, undecided = Sign.POSITIVE if number > 0 else Sign.NEGATIVE, []
    for factor, power in powers:
        factor_sign = raise_sign(_get_factor_sign(factor, depth), power)
        if Sign.NONZERO in factor_sign:
            undecided.append(factor)
        else:
            sign = multiply_signs(sign, factor_sign)
    return sign, undecided


def _get_factor_sign(factor: Element, depth: int) -> Sign:
    field = factor.field
    if factor.key in field.sign_cache:
        return field.sign_cache[factor.key]
    sign, is_outermost = field.assumed_signs.get(factor.key, Sign.ANY), field.remaining_steps is None
    remaining = MAX_STEPS if field.remaining_steps is None else field.remaining_steps
    if sign in _DECIDED or depth >= MAX_DEPTH or len(factor.numerator) > min(MAX_TERMS, remaining):
        return sign
    # The entry also ends a search that comes back to the same polynomial.
    field.sign_cache[factor.key], field.remaining_steps = sign, remaining - len(factor.numerator)
    try:
        for candidate in _generate_signs(factor, depth + 1):
            sign = sign & candidate or sign
            if sign in _DECIDED or not field.remaining_steps:
                break
    except UnprovedError:
        pass
    finally:
        field.remaining_steps = None if is_outermost else field.remaining_steps
    field.sign_cache[factor.key] = sign
    return sign


def _generate_signs(polynomial: Element, depth: int) -> Iterator[Sign]:
    """Yield the result of each method that applies."""
    varying = [generator for generator in polynomial.generators if generator.symbols]
    if not varying:
        with use_precision(CONSTANT_PRECISION):
            value = evaluate_ball(polynomial.expr, {})
        yield Sign.POSITIVE if value > 0 else Sign.NEGATIVE if value < 0 else Sign.ANY
        return
    yield _get_common_sign(polynomial, depth)
    yield from _look_up_multiples(polynomial)
    if (argument := combine_logarithms(polynomial)) is not None:
        yield get_sign(argument * argument - 1, depth)
    generator = varying[0]
    coefficients = polynomial.list_coefficients(generator)
    if len(coefficients) > MAX_DEGREE:
        return
    yield from _generate_signs_between_bounds(coefficients, generator, depth)
    if not any(coefficients[1::2]):
        signs = [get_sign(coefficient, depth) for coefficient in coefficients[::2]]
        yield add_signs([signs[0], *(sign | Sign.ZERO for sign in signs[1:])])
    if len(coefficients) == 3 and (leading := get_sign(coefficients[2], depth)) in _DECIDED:
        # a g² + b g + c = a (g + b/2a)² + (c − b²/4a)
        minimum = coefficients[0] - coefficients[1] ** 2 / (4 * coefficients[2])
        yield add_signs([leading | Sign.ZERO, get_sign(minimum, depth)])
    if generator.degree == 2 and len(coefficients) == 2:
        # Of two terms, the one with the greater square decides.
        constant, term = coefficients[0], polynomial - coefficients[0]
        comparison = get_sign(term * term - constant * constant, depth)
        if Sign.NONZERO not in comparison and constant:
            sign = get_sign(term if Sign.POSITIVE in comparison else constant, depth)
            yield sign | Sign.ZERO if Sign.ZERO in comparison else sign & Sign.NONZERO or sign
    if (difference := _compare_logarithms(polynomial, depth)) is not None:
        yield get_sign(difference, depth)
    yield from _bound_logarithm_of_product(polynomial, depth)


def _get_common_sign(polynomial: Element, depth: int) -> Sign:
    """Return the sign that all terms share if each generator is positive. That is cheap at any degree."""
    sign = add_signs(Sign.POSITIVE if c > 0 else Sign.NEGATIVE for c, _ in polynomial.list_terms())
    if sign is Sign.ANY or len(polynomial.numerator) == 1:
        return Sign.ANY
    generators = map(polynomial.field.get_element, polynomial.generators)
    return sign if all(get_sign(generator, depth) is Sign.POSITIVE for generator in generators) else Sign.ANY


def _bound_logarithm_of_product(polynomial: Element, depth: int) -> Iterator[Sign]:
    """Apply 1 − 1/u ≤ log u ≤ u − 1 to several logarithms at once, as in log a + log b − a b + 1."""
    terms = [(c, m.generator) for c, m in polynomial.list_terms() if m.generator and m.generator.kind is Kind.LOG]
    if len(terms) < 2 or len(scales := {abs(c) for c, _ in terms}) > 1:
        return
    (scale,), one = scales, polynomial.field.make_number(1)
    rest = polynomial - sum((polynomial.field.get_element(logarithm) * c for c, logarithm in terms), one * 0)
    u = prod((logarithm.arguments[0] ** (1 if c > 0 else -1) for c, logarithm in terms), start=one)
    if not rest or (sign := get_sign(u, depth)) not in (Sign.POSITIVE, Sign.NEGATIVE):
        return
    u = u if sign is Sign.POSITIVE else -u
    gap = Sign.NONNEGATIVE if Sign.ZERO in get_sign(u - 1, depth) else Sign.POSITIVE
    yield add_signs([get_sign(rest + (u - 1) * scale, depth), negate_sign(gap)])
    yield add_signs([get_sign(rest + (1 - 1 / u) * scale, depth), gap])


def _look_up_multiples(polynomial: Element) -> Iterator[Sign]:
    """Look for a fact about the polynomial times square roots: 2 + √2 x is √2 (√2 + x), yet both are irreducible."""
    field = polynomial.field
    roots = [field.get_element(g) for g in polynomial.generators if g.kind is Kind.ROOT and g.degree == 2]
    roots = [root for root in roots[:MAX_ROOTS] if len(polynomial.numerator) > 1 and get_sign(root) is Sign.POSITIVE]
    for subset in (subset for count in range(len(roots)) for subset in combinations(roots, count + 1)):
        number, powers = prod(subset, start=polynomial).factors
        signs = (
            raise_sign(field.assumed_signs.get(f.key, Sign.ANY) if len(f.numerator) > 1 else get_sign(f), n)
            for f, n in powers
        )
        yield reduce(multiply_signs, signs, Sign.POSITIVE if number > 0 else Sign.NEGATIVE)


def _compare_logarithms(polynomial: Element, depth: int) -> Element | None:
    """Return log a − log b, if `polynomial` is a − b with positive monomials that contain an exponential."""
    if len(polynomial.numerator) != 2 or not any(g.kind in (Kind.EXP, Kind.ROOT) for g in polynomial.generators):
        return None
    terms = {get_sign(monomial * c, depth): monomial * c for c, monomial in polynomial.list_terms()}
    if set(terms) != {Sign.POSITIVE, Sign.NEGATIVE}:
        return None
    return take_logarithm(terms[Sign.POSITIVE]) - take_logarithm(terms[Sign.NEGATIVE])


def _generate_signs_between_bounds(coefficients: list[Element], generator: Generator, depth: int) -> Iterator[Sign]:
    bounds = [*generator.assumed_bounds, *generator.compute_bounds()]
    lower, upper = ([bound for bound in bounds if bound.is_upper is side] for side in (False, True))
    zero, one = coefficients[0].field.make_number(0), coefficients[0].field.make_number(1)
    for first, second in [*product(lower, upper), *((bound, None) for bound in bounds)]:
        # Horner's rule for the polynomial at (a + b u)/(1 + w u), times (1 + w u) to the degree.
        a, b, w = first.value, second.value if second else -one if first.is_upper else one, one if second else zero
        result, weight = [coefficients[-1]], [one]
        for coefficient in reversed(coefficients[:-1]):
            weight = [p + q * w for p, q in zip([*weight, zero], [zero, *weight], strict=True)]
            rows = zip([*result, zero], [zero, *result], weight, strict=True)
            result = [p * a + q * b + coefficient * r for p, q, r in rows]
        signs = []
        for coefficient in result:
            signs.append(get_sign(coefficient, depth))
            if add_signs(signs) is Sign.ANY:
                break
        else:
            sign = add_signs(signs)
            sign |= sign if first.is_strict else signs[0]
            yield sign if second is None or second.is_strict else sign | signs[-1]


def assume_sign(element: Element, sign: Sign) -> None:
    """Record that `element` has `sign`. A fact that cannot be stored is dropped, which only leaves less provable."""
    if element.rational is not None:
        return
    rest, undecided = _split_by_sign(element, 0)
    if Sign.ZERO not in sign:
        rest &= Sign.NONZERO
        for factor, _ in element.factors[1]:
            if Sign.ZERO in (known := _get_factor_sign(factor, 0)):
                _record_sign(factor, known & Sign.NONZERO or Sign.NONZERO)
    if undecided and rest in (Sign.POSITIVE, Sign.NEGATIVE):
        polynomial, sign = prod(undecided[1:], start=undecided[0]), multiply_signs(sign, rest)
        _record_sign(polynomial, sign)
        if len(undecided) == 1 and Sign.NONZERO not in sign and polynomial.symbols:
            _record_consequences(polynomial, sign)


def _record_sign(polynomial: Element, sign: Sign) -> None:
    field = polynomial.field
    field.sign_cache.pop(polynomial.key, None)
    field.assumed_signs[polynomial.key] = field.assumed_signs.get(polynomial.key, Sign.ANY) & sign or sign
    _forget_undecided_signs(polynomial)


def _forget_undecided_signs(like: Element) -> None:
    field = like.field
    field.sign_cache = {key: cached for key, cached in field.sign_cache.items() if cached in _DECIDED}


def _record_consequences(polynomial: Element, sign: Sign) -> None:
    """Turn a sign into bounds on the generators, and restate it with or without logarithms."""
    varying = [generator for generator in polynomial.generators if generator.symbols]
    # Bounds in both directions between function values would send the search in circles.
    for generator in varying if all(generator.kind is Kind.SYMBOL for generator in varying) else varying[:1]:
        constant, slope, *higher = polynomial.list_coefficients(generator)
        if not higher and (direction := get_sign(slope)) in _DECIDED:
            is_upper = Sign.NEGATIVE in multiply_signs(sign, direction)
            generator.assumed_bounds.insert(0, Bound(-constant / slope, is_upper, Sign.ZERO not in sign))
            _forget_undecided_signs(polynomial)
    argument = combine_logarithms(polynomial)
    restated = _compare_logarithms(polynomial, 0) if argument is None else argument * argument - 1
    if restated is not None:
        assume_sign(restated, sign)


def is_positive(element: Element) -> bool:
    return get_sign(element) is Sign.POSITIVE


def is_nonnegative(element: Element) -> bool:
    return Sign.NEGATIVE not in get_sign(element)


def require_nonnegative(element: Element) -> None:
    if not is_nonnegative(element):
        raise UnprovedError(f"{element.expr} is not proved to be nonnegative")
