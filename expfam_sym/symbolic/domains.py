"""The sets over which variables, parameters and constants range. Their bounds and sizes are SymPy expressions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import sympy as sp

from expfam_sym.symbolic.arrays import Expr, Symmetric, make_scalar


@dataclass(frozen=True)
class Domain:
    @property
    def shape(self) -> tuple[Expr, ...]:
        return ()

    @property
    def discrete(self) -> bool:
        return False

    @property
    def entry(self) -> Scalars:
        """A scalar domain that contains every entry."""
        assert isinstance(self, Scalars)
        return self

    def make_symbol(self, name: str) -> Expr:
        """Return the symbol for a quantity that ranges over this domain."""
        return sp.MatrixSymbol(name, *(*self.shape, 1)[:2]) if self.shape else make_scalar(name)

    def iterate_expressions(self) -> Iterator[Expr]:
        for field in fields(self):
            value = getattr(self, field.name)
            for component in value if isinstance(value, tuple) else (value,):
                if isinstance(component, Domain):
                    yield from component.iterate_expressions()
                elif isinstance(component, sp.Basic):
                    yield component

    @property
    def free_symbols(self) -> set[Expr]:
        return {symbol for expr in self.iterate_expressions() for symbol in expr.free_symbols}

    def xreplace(self, values: Mapping[Expr, Expr]) -> Self:
        def replace_in_field(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(replace_in_field, value))
            return value if isinstance(value, bool) else value.xreplace(values)

        return replace(self, **{field.name: replace_in_field(getattr(self, field.name)) for field in fields(self)})


@dataclass(frozen=True)
class Interval(Domain):
    """The real numbers between two bounds. An infinite bound is open."""

    lo: Expr
    hi: Expr
    lo_closed: bool = False
    hi_closed: bool = False

    def contains(self, x: Expr) -> Expr:
        above = below = True
        if self.lo != -sp.oo:
            above = x >= self.lo if self.lo_closed else x > self.lo
        if self.hi != sp.oo:
            below = x <= self.hi if self.hi_closed else x < self.hi
        return sp.And(above, below)


@dataclass(frozen=True)
class Union(Domain):
    """Disjoint intervals, from left to right."""

    pieces: tuple[Interval, ...]

    @property
    def lo(self) -> Expr:
        return self.pieces[0].lo

    @property
    def hi(self) -> Expr:
        return self.pieces[-1].hi

    def contains(self, x: Expr) -> Expr:
        return sp.Or(*(piece.contains(x) for piece in self.pieces))


@dataclass(frozen=True)
class Integers(Domain):
    """Consecutive integers; `lo` may be −∞ and `hi` ∞."""

    lo: Expr
    hi: Expr

    @property
    def discrete(self) -> bool:
        return True

    def contains(self, x: Expr) -> Expr:
        return sp.And(Interval(self.lo, self.hi, True, True).contains(x), sp.Eq(sp.floor(x), x))


@dataclass(frozen=True)
class Finite(Domain):
    """Numbers in ascending order that are not consecutive integers."""

    values: tuple[Expr, ...]

    @property
    def discrete(self) -> bool:
        return True

    @property
    def lo(self) -> Expr:
        return self.values[0]

    @property
    def hi(self) -> Expr:
        return self.values[-1]

    def contains(self, x: Expr) -> Expr:
        return sp.Or(*(sp.Eq(x, value) for value in self.values))


@dataclass(frozen=True)
class Mixed(Domain):
    """Point masses beside intervals, as in {0} ∪ (0, ∞). Only a single scalar variable has such a domain.

    The measure is counting measure on `mass_points` plus Lebesgue measure on `continuous`, so at a mass point the
    density is a probability. The points ascend, and `continuous` contains none of them.
    """

    mass_points: tuple[Expr, ...]
    continuous: Interval | Union

    @property
    def lo(self) -> Expr:
        return sp.Min(self.mass_points[0], self.continuous.lo)

    @property
    def hi(self) -> Expr:
        return sp.Max(self.mass_points[-1], self.continuous.hi)

    def contains(self, x: Expr) -> Expr:
        return sp.Or(*(sp.Eq(x, point) for point in self.mass_points), self.continuous.contains(x))

    def restrict_to_continuous(self, expr: Expr, x: Expr) -> Expr:
        """Return `expr` on the continuous part, where `x` equals no mass point."""
        tests = (test for test in expr.atoms(sp.Eq, sp.Ne, sp.KroneckerDelta) if x in test.args)
        off_points = {sp.Eq: sp.false, sp.Ne: sp.true, sp.KroneckerDelta: sp.S.Zero}
        values = {test: off_points[test.func] for test in tests if set(test.args) - {x} <= set(self.mass_points)}
        return expr.xreplace(values | {test: sp.S(is_true) for test, is_true in self._list_bound_tests(x)})

    def _list_bound_tests(self, x: Expr) -> Iterator[tuple[Expr, bool]]:
        """Yield the comparisons of `x` with the bounds of the continuous part, each with its truth value there."""
        for bound, inside in ((self.continuous.lo, sp.Gt), (self.continuous.hi, sp.Lt)):
            if bound in self.mass_points:
                for test in (inside(x, bound), inside(bound, x).negated):  # the strict test, and the weak one
                    yield from (
                        (test, True),
                        (test.reversed, True),
                        (test.negated, False),
                        (test.negated.reversed, False),
                    )


Scalars = Interval | Union | Integers | Finite | Mixed
REALS = Interval(-sp.oo, sp.oo)
POSITIVE = Interval(sp.S.Zero, sp.oo)


@dataclass(frozen=True)
class Power(Domain):
    """Vectors or matrices whose entries range freely over `base`."""

    base: Scalars
    sizes: tuple[Expr, ...]

    @property
    def shape(self) -> tuple[Expr, ...]:
        return self.sizes

    @property
    def discrete(self) -> bool:
        return self.base.discrete

    @property
    def entry(self) -> Scalars:
        """A scalar domain that contains every entry."""
        return self.base


@dataclass(frozen=True)
class _Vectors(Domain):
    k: Expr

    @property
    def shape(self) -> tuple[Expr, ...]:
        return (self.k,)


@dataclass(frozen=True)
class Simplex(_Vectors):
    """Positive entries that sum to 1; the measure is Lebesgue on the first k − 1."""

    @property
    def entry(self) -> Scalars:
        """A scalar domain that contains every entry."""
        return Interval(sp.S.Zero, sp.S.One)


@dataclass(frozen=True)
class Counts(_Vectors):
    """Non-negative integers that sum to n."""

    n: Expr

    @property
    def discrete(self) -> bool:
        return True

    @property
    def entry(self) -> Scalars:
        """A scalar domain that contains every entry."""
        return Integers(sp.S.Zero, self.n)


@dataclass(frozen=True)
class Sphere(_Vectors):
    """Unit vectors; the measure is surface area."""

    @property
    def entry(self) -> Scalars:
        """A scalar domain that contains every entry."""
        return Interval(sp.S.NegativeOne, sp.S.One, True, True)


@dataclass(frozen=True)
class Spd(Domain):
    """Symmetric positive definite matrices; the measure is Lebesgue on the upper triangle."""

    k: Expr

    @property
    def shape(self) -> tuple[Expr, ...]:
        return (self.k, self.k)

    @property
    def entry(self) -> Scalars:
        """A scalar domain that contains every entry."""
        return REALS

    def make_symbol(self, name: str) -> Expr:
        """Return the symbol for a quantity that ranges over this domain."""
        return Symmetric(name, self.k, self.k)


def list_points(domain: Domain) -> tuple[Expr, ...] | None:
    """Return the elements of a scalar domain that has a fixed, finite number of them; otherwise None."""
    if isinstance(domain, Finite):
        return domain.values
    if isinstance(domain, Integers) and domain.lo.is_Integer and domain.hi.is_Integer:
        return tuple(map(sp.Integer, range(domain.lo, domain.hi + 1)))
    return None
