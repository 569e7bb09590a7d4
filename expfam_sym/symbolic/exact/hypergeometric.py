"""Bessel functions, hypergeometric series and Lambert's W as field elements."""

from fractions import Fraction
from math import prod

import sympy as sp

from expfam_sym.symbolic.exact.field import Element, Kind, Sign, UnprovedError
from expfam_sym.symbolic.exact.gamma import convert_loggamma, convert_lowergamma
from expfam_sym.symbolic.exact.generators import MAX_SHIFT, declare_positive, get_shift, list_calls, make_call, make_pi
from expfam_sym.symbolic.exact.logarithms import take_logarithm
from expfam_sym.symbolic.exact.powers import exponentiate, raise_to_power, take_absolute_value, take_square_root
from expfam_sym.symbolic.exact.signs import assume_sign, get_sign, is_nonnegative, is_positive, require_nonnegative
from expfam_sym.symbolic.exact.trigonometry import convert_asin
from expfam_sym.symbolic.functions import besseli_order, besselk_order

HALF = Fraction(1, 2)


def convert_bessel(function: type, n: Element, order: Element, z: Element) -> Element:
    """Return derivative `n` in the order of I or K. `function` is `besseli_order` or `besselk_order`."""
    if function is besseli_order and not n and order.integer is not None:
        if not z:
            return z + (order.integer == 0)
        if not is_nonnegative(z):
            magnitude = take_absolute_value(z)
            return convert_bessel(function, n, order, magnitude) * (z / magnitude) ** (order.integer % 2)
    require_nonnegative(z)
    value = _reduce_order(function, n, order, z)
    if n:
        return value
    is_strict = function is besselk_order or not order
    return declare_positive(value, where=() if is_strict else (z, order + 1))


def _reduce_order(function: type, n: Element, order: Element, z: Element) -> Element:
    """Write the value through two neighbouring orders, by DLMF 10.29.1 and its derivatives in the order."""
    is_k = function is besselk_order
    base = order
    if order.rational is not None and abs(order.rational) < MAX_SHIFT:
        base = order.field.make_number((order.rational + HALF) % 1 - HALF)
    for call in list_calls(z.field, function) if base is order else ():
        if call.arguments[0] - n or call.arguments[2] - z:
            continue
        if get_shift(order - call.arguments[1]) is not None:
            base = call.arguments[1]
            break
        if is_k and get_shift(order + call.arguments[1]) is not None:
            return _reduce_order(function, n, -order, z) * (-1 if (n.integer or 0) % 2 else 1)
    shift = (order - base).integer or 0
    values = {j: _make_bessel(function, n, base + j, z) for j in ((0, 1) if shift else (0,))}
    step = 1 if shift > 0 else -1
    for j in range(max(step, 0), shift, step):
        lower = n * _reduce_order(function, n - 1, base + j, z) if n else 0
        values[j + step] = values[j - step] + ((base + j) * values[j] + lower) * (2 * step if is_k else -2 * step) / z
    return values[shift]


def _make_bessel(function: type, n: Element, order: Element, z: Element) -> Element:
    if n or order.rational not in (HALF, -HALF):
        return make_call(function, n, order, z)
    if function is besselk_order:
        return take_square_root(make_pi(z) / (2 * z)) * exponentiate(-z)
    return (exponentiate(z) - 2 * order * exponentiate(-z)) / take_square_root(2 * make_pi(z) * z)


def convert_hyper(upper: list[Element], lower: list[Element], z: Element) -> Element:
    """Return pFq(upper; lower; z), in simpler functions where one of the reductions of DLMF 13.6 or 15.4 applies."""
    if len(upper) > len(lower) + 1 or not all(map(is_positive, lower)):
        raise UnprovedError("the hypergeometric series is not proved to converge")
    if len(upper) > len(lower):
        require_nonnegative(1 - z)
    value = _reduce_hyper(upper, lower, z)
    if all(map(is_nonnegative, upper)) and is_nonnegative(z):
        declare_positive(value)
    elif len(lower) == 1 and len(upper) <= 2 and any(is_positive(a) and is_positive(lower[0] - a) for a in upper):
        declare_positive(value)  # Euler's integral has a positive integrand
    return value


def _reduce_hyper(upper: list[Element], lower: list[Element], z: Element) -> Element:
    one = z.field.make_number(1)
    if not z or not all(upper):
        return one
    pairs = [(get_shift(a - b), i, j) for i, a in enumerate(upper) for j, b in enumerate(lower)]
    if contiguous := [(shift, i, j) for shift, i, j in pairs if shift is not None and shift >= 0]:
        # (a)_k / (a − 1)_k = 1 + k/(a − 1)
        shift, i, j = min(contiguous)
        if shift == 0:
            return _reduce_hyper(upper[:i] + upper[i + 1 :], lower[:j] + lower[j + 1 :], z)
        lowered = [*upper[:i], upper[i] - 1, *upper[i + 1 :]]
        raised = _reduce_hyper([a + 1 for a in lowered], [b + 1 for b in lower], z)
        return _reduce_hyper(lowered, lower, z) + z * prod(lowered, start=one) / prod(lower) / lowered[i] * raised
    if (closed := _get_closed_form(upper, lower, z)) is not None:
        return closed
    if (unit := next((j for j, a in enumerate(upper) if a.rational == 1), None)) is not None:
        rest = [a - 1 for a in upper[:unit] + upper[unit + 1 :]]
        if any(get_shift(b) is not None for b in lower) and all(rest) and all(is_positive(b - 1) for b in lower):
            # The series is the tail of the one whose parameters are smaller by 1.
            whole = _reduce_hyper([one, *rest], [b - 1 for b in lower], z)
            return (whole - 1) * prod(b - 1 for b in lower) / (z * prod(rest))
    if len(upper) == len(lower) == 1 and z.factors[0] < 0:
        return exponentiate(z) * _reduce_hyper([lower[0] - upper[0]], lower, -z)  # Kummer's transformation
    count = len(upper)

    def build_call(*arguments: sp.Expr) -> sp.Expr:
        return sp.hyper(arguments[:count], arguments[count:-1], arguments[-1])

    ordered = [*sorted(upper, key=lambda a: a.key), *sorted(lower, key=lambda b: b.key)]
    return make_call((sp.hyper, count), *ordered, z, build=build_call)


def _get_closed_form(upper: list[Element], lower: list[Element], z: Element) -> Element | None:
    def compute_gamma(u: Element) -> Element:
        return exponentiate(convert_loggamma(u))

    match upper, lower:
        case [], []:
            return exponentiate(z)
        case [a], []:
            return raise_to_power(1 - z, -a)
        case [], [b] if is_nonnegative(z):
            bessel = convert_bessel(besseli_order, z * 0, b - 1, 2 * take_square_root(z))
            return compute_gamma(b) * raise_to_power(z, (1 - b) / 2) * bessel
        case [a], [b] if a.rational == 1 and b.integer is None and is_nonnegative(z):
            return 1 + raise_to_power(z, 1 - b) * exponentiate(z) * convert_lowergamma(b, z)
        case [a], [b] if (b - a).rational == 1 and is_positive(a) and is_nonnegative(-z):
            return a * raise_to_power(z, -a) * convert_lowergamma(a, -z)
        case [a], [b] if not b - 2 * a and a.integer is None:
            bessel = convert_bessel(besseli_order, z * 0, a - HALF, take_absolute_value(z) / 2)
            return compute_gamma(a + HALF) * exponentiate(z / 2) * raise_to_power(z / 4, HALF - a) * bessel
        case [a, b], [c] if z.rational == 1 and is_positive(c - a - b):
            return compute_gamma(c) * compute_gamma(c - a - b) / (compute_gamma(c - a) * compute_gamma(c - b))
        case [a, b], [c] if (a.integer, b.integer, c.integer) == (1, 1, 2):
            return -take_logarithm(1 - z) / z
        case [a, b], [c] if is_nonnegative(z):
            return _get_quadratic_form(a, b, c, z) or _get_quadratic_form(b, a, c, z)
    return None


def _get_quadratic_form(a: Element, b: Element, c: Element, z: Element) -> Element | None:
    """Return F(a, b; c; z) for 0 ≤ z ≤ 1, where it is one of the elementary functions of DLMF 15.4(i)."""
    if (a.rational, b.rational, c.rational) == (HALF, HALF, 3 * HALF):
        return convert_asin(take_square_root(z)) / take_square_root(z)
    if (b - a).rational != HALF:
        return None
    if (c - 2 * a).rational in (0, 1):
        root = take_square_root(1 - z)
        return raise_to_power((1 + root) / 2, 1 - c) / (1 if c - 2 * a else root)
    if c.rational not in (HALF, 3 * HALF):
        return None
    root = take_square_root(z)
    if c.rational == HALF:
        return (raise_to_power(1 + root, -2 * a) + raise_to_power(1 - root, -2 * a)) / 2
    if a.rational == HALF:
        return take_logarithm((1 + root) / (1 - root)) / (2 * root)
    return (raise_to_power(1 + root, 1 - 2 * a) - raise_to_power(1 - root, 1 - 2 * a)) / ((2 - 4 * a) * root)


def convert_lambert_w(z: Element) -> Element:
    """Return the principal branch, which inverts w eʷ on w ≥ −1."""
    candidate = z
    for factor, power in z.factors[1]:
        if factor.generator is not None and factor.generator.kind is Kind.EXP:
            candidate /= factor**power
    if not candidate * exponentiate(candidate) - z and is_nonnegative(candidate + 1):
        return candidate
    margin = z + exponentiate(z.field.make_number(-1))
    require_nonnegative(margin)
    value = make_call(sp.LambertW, z)
    assert value.generator is not None
    value.generator.logarithm = take_logarithm(z) - value
    assume_sign(value + 1, get_sign(margin) | Sign.POSITIVE)
    assume_sign(value, get_sign(z))
    return value
