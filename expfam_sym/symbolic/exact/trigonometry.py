"""Trigonometric functions as polynomials in the cosines and sines of single terms."""

from fractions import Fraction

import sympy as sp

from expfam_sym.symbolic.exact.field import Element, Sign
from expfam_sym.symbolic.exact.generators import declare_positive, list_calls, make_call, make_pi
from expfam_sym.symbolic.exact.logarithms import take_logarithm
from expfam_sym.symbolic.exact.powers import split_terms, take_square_root
from expfam_sym.symbolic.exact.signs import assume_sign, get_sign, is_nonnegative, is_positive, require_nonnegative

MAX_MULTIPLE = 32  # of an angle, that is expanded by the addition formulas

type Rotation = tuple[Element, Element]  # a cosine and a sine


def _compose_rotations(first: Rotation, second: Rotation) -> Rotation:
    (a, b), (c, d) = first, second
    return a * c - b * d, a * d + b * c


def _make_rotation(angle: Element) -> Rotation:
    """Return the cosine and sine of an angle that is not split further."""
    if (generator := angle.generator) is not None and generator.label is sp.atan2:
        y, x = generator.arguments
        radius = take_square_root(x * x + y * y)
        return x / radius, y / radius
    if (turns := (angle / make_pi(angle)).rational) in (
        1,
        Fraction(1, 2),
        Fraction(1, 3),
        Fraction(1, 4),
        Fraction(1, 6),
    ):
        square = {1: 4, 2: 0, 3: 1, 4: 2, 6: 3}[turns.denominator] * angle.field.make_number(Fraction(1, 4))
        return take_square_root(square) * (-1 if turns == 1 else 1), take_square_root(1 - square)
    cosine = make_call(sp.cos, angle)
    square = 1 - cosine * cosine
    sine = make_call(sp.sin, angle, degree=2, radicand=square, logarithm=take_logarithm(square) / 2)
    for value in (cosine, -cosine, sine, -sine):
        assume_sign(1 - value, Sign.NONNEGATIVE)
    return cosine, sine


def _expand_rotation(angle: Element) -> Rotation:
    rotation = angle.field.make_number(1), angle.field.make_number(0)
    for coefficient, term in split_terms(angle):
        # An earlier fraction of the same term is the unit, if the coefficient is a multiple of it.
        earlier = ((call.arguments[0] / term).rational for call in list_calls(angle.field, sp.cos))
        units = [unit for unit in earlier if unit and (coefficient / unit).denominator == 1]
        unit = min(units, default=Fraction(1, coefficient.denominator))
        unit = unit if abs(coefficient / unit) <= MAX_MULTIPLE else abs(coefficient)
        cosine, sine = _make_rotation(term * unit)
        for _ in range(int(abs(coefficient / unit))):
            rotation = _compose_rotations(rotation, (cosine, sine if coefficient > 0 else -sine))
    cosine, sine = rotation
    pi = make_pi(angle)
    for value, start in ((cosine, -pi / 2), (-cosine, pi / 2), (sine, 0 * pi), (-sine, -pi), (-sine, pi)):
        declare_positive(value, where=(angle - start, start + pi - angle))
    if is_positive(pi * pi - angle * angle):
        declare_positive(1 + cosine)
        declare_positive(1 - cosine, where=(angle * angle,))
    if is_positive(pi * pi / 4 - angle * angle):
        for value in (1 - sine, 1 + sine):
            declare_positive(value)
    return rotation


def convert_cos(angle: Element) -> Element:
    return _expand_rotation(angle)[0]


def convert_sin(angle: Element) -> Element:
    return _expand_rotation(angle)[1]


def convert_atan2(y: Element, x: Element) -> Element:
    """Return the angle in (−π, π] of the point (x, y)."""
    pi = make_pi(x)
    if not (x and y) and (sign := get_sign(x or y)) in (Sign.POSITIVE, Sign.NEGATIVE):
        is_forward = sign is Sign.POSITIVE
        return pi * (0 if is_forward else 1) if x else pi / (2 if is_forward else -2)
    is_right = is_positive(x)
    if is_right:
        y, x = y / x, x / x
        if y.rational in (1, -1):
            return pi * y / 4
        if y.factors[0] < 0:
            return -convert_atan2(-y, x)
    for call in list_calls(x.field, sp.cos):
        angle = call.arguments[0]
        cosine, sine = _make_rotation(angle)
        if not y * cosine - x * sine and is_positive(x * cosine + y * sine) and is_positive(pi * pi - angle * angle):
            return angle
    value = make_call(sp.atan2, y, x, build=lambda v, u: sp.atan(v) if u == 1 else sp.atan2(v, u))
    for side in (value, -value):
        assume_sign(pi / (2 if is_right else 1) - side, Sign.POSITIVE if is_right else Sign.NONNEGATIVE)
    if is_right or is_nonnegative(y):
        assume_sign(value, get_sign(y) if is_right else Sign.NONNEGATIVE)
    return value


def convert_asin(u: Element) -> Element:
    require_nonnegative(1 - u * u)
    return convert_atan2(u, take_square_root(1 - u * u))
