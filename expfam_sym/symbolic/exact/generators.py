"""Generators for function values, and the lookups through which recurrences relate them."""

from collections.abc import Callable, Iterator
from typing import Any

import sympy as sp

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.exact.field import Element, Field, Generator, Kind, Sign
from expfam_sym.symbolic.exact.signs import assume_sign, get_sign

MAX_SHIFT = 40  # steps of a recurrence
MAX_NUMBER_SHIFT = 1001  # the same where each step is a number, so that Γ(n + 1) meets the n! that SymPy has evaluated


def make_call(function: Any, *arguments: Element, build: Callable[..., Expr] | None = None, **fields: Any) -> Element:
    """Return the generator for `function` at `arguments`."""
    field = arguments[0].field
    for generator in list_calls(field, function):
        if len(generator.arguments) == len(arguments) and are_same(generator.arguments, arguments):
            return field.get_element(generator)

    def build_expr() -> Expr:
        exprs = [argument.expr for argument in arguments]
        return build(*exprs) if build else function(*exprs)

    symbols = frozenset().union(*(argument.symbols for argument in arguments))
    generator = Generator(Kind.FUNCTION, build_expr, symbols, arguments, function, **fields)
    return field.add_generator((function, len(field.generators)), generator)


def make_constant(field: Field, constant: Expr) -> Element:
    """Return the generator for a number such as π."""
    return field.add_generator(constant, Generator(Kind.SYMBOL, lambda: constant, frozenset()))


def make_pi(like: Element) -> Element:
    return make_constant(like.field, sp.pi)


def list_calls(field: Field, function: Any) -> Iterator[Generator]:
    return (g for g in tuple(field.generators) if g.kind is Kind.FUNCTION and g.label == function)


def are_same(left: tuple[Element, ...], right: tuple[Element, ...]) -> bool:
    return not any(a - b for a, b in zip(left, right, strict=True))


def get_shift(difference: Element) -> int | None:
    """Return `difference` if it is an integer that a recurrence can bridge."""
    return difference.integer if abs(difference.integer or 0) <= MAX_SHIFT else None


def find_base(function: Any, argument: Element, *others: Element) -> tuple[Element, int]:
    """Split `argument` into a base and an integer shift. Calls that differ by an integer get the same base."""
    if argument.rational is not None and abs(argument.rational) <= MAX_NUMBER_SHIFT:
        shift: int | None = -(-argument.rational // 1) - 1
        return argument - (shift or 0), shift or 0
    for generator in list_calls(argument.field, function):
        base, *rest = generator.arguments
        if (shift := get_shift(argument - base)) is not None and are_same(tuple(rest), others):
            return base, shift
    return argument, 0


def sum_increments(base: Element, shift: int, increment: Callable[[Element], Element]) -> Element:
    """Return f(base + shift) − f(base), where `increment(u)` is f(u + 1) − f(u)."""
    total = sum((increment(base + j) for j in range(min(shift, 0), max(shift, 0))), base * 0)
    return total if shift >= 0 else -total


def declare_positive(value: Element, *, where: tuple[Element, ...] = ()) -> Element:
    """Record a function value as positive if all of `where` are, and as nonnegative if they are that."""
    signs = [get_sign(element) for element in where]
    if not any(Sign.NEGATIVE in sign for sign in signs):
        assume_sign(value, Sign.POSITIVE if all(sign is Sign.POSITIVE for sign in signs) else Sign.NONNEGATIVE)
    return value
