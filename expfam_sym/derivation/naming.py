"""Symbols for new quantities, under letters that the family does not use."""

import re
from collections.abc import Iterable
from itertools import chain, count

from expfam_sym.derivation.family import Blocks, Family
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.calculus import make_symbol_like


def get_stem(name: str) -> str:
    """Return theta for theta1 and for theta_1."""
    return re.sub(r"_?\d+$", "", name)


def choose_unused_name(preferred_names: str, names: Iterable[str]) -> str:
    """Return the first of the space-separated `preferred_names` that is the stem of none of `names`."""
    taken, letters = set(map(get_stem, names)), preferred_names.split()
    fallbacks = (f"{letters[0].partition('_')[0]}_{'o' * n}" for n in count(1))
    return next(letter for letter in chain(letters, fallbacks) if letter not in taken)


def choose_free_name(preferred_names: str, family: Family) -> str:
    """Return the first of the space-separated `preferred_names` that `family` does not use."""
    return choose_unused_name(preferred_names, [*family.spec.names, *(s.name for s in (*family.thetas, *family.mus))])


def number_names(letter: str, name_count: int) -> list[str]:
    """Return theta1, theta2 and so on, or only theta if `name_count` is 1."""
    return [letter] if name_count == 1 else [f"{letter}{n}" for n in range(1, name_count + 1)]


def make_block_symbols(preferred_names: str, family: Family) -> Blocks:
    """Return a symbol with the shape of each block of θ."""
    names = number_names(choose_free_name(preferred_names, family), len(family.thetas))
    return tuple(map(make_symbol_like, family.thetas, names))


def make_substitution(symbols: Iterable[Expr], values: Iterable[Expr]) -> dict[Expr, Expr]:
    return dict(zip(symbols, values, strict=True))
