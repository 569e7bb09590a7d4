"""Rational functions over Q in a growing list of generators, some of which are roots of earlier ones."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, Flag, auto
from fractions import Fraction
from functools import cached_property
from typing import Any

import sympy as sp
from flint import fmpq, fmpq_mpoly_ctx

from expfam_sym.symbolic.arrays import Expr

INITIAL_CAPACITY = 24
# Past these sizes an operation takes seconds, and ball arithmetic is the better method.
MAX_GENERATORS = 1536
MAX_TERM_PRODUCTS = 1_000_000
MAX_DEGREE = 1100
MAX_EXPRESSION_TERMS = 1000  # of a polynomial that is handed back to SymPy


class UnprovedError(Exception):
    """A step needs a fact that could not be proved. It says nothing about whether the fact is true."""


class UnknownSignError(UnprovedError):
    """The argument of a logarithm or a root, `args[0]`, is not proved to be nonnegative."""

    def __str__(self) -> str:
        return f"{self.args[0]} is not proved to be nonnegative"


class Sign(Flag):
    """The set of signs that a quantity may take."""

    NEGATIVE = auto()
    ZERO = auto()
    POSITIVE = auto()
    NONPOSITIVE = NEGATIVE | ZERO
    NONNEGATIVE = ZERO | POSITIVE
    NONZERO = NEGATIVE | POSITIVE
    ANY = NEGATIVE | ZERO | POSITIVE


class Kind(Enum):
    """How a generator is defined by its `arguments`."""

    SYMBOL = auto()
    LOG = auto()  # log |argument|
    EXP = auto()
    ROOT = auto()  # the nonnegative g with g ** degree == argument
    FUNCTION = auto()
    SUM = auto()
    TRACE = auto()


@dataclass(frozen=True)
class Bound:
    value: Element
    is_upper: bool = False
    is_strict: bool = True


@dataclass(eq=False)
class Generator:
    kind: Kind
    build_expr: Callable[[], Expr]
    symbols: frozenset[Expr]
    arguments: tuple[Element, ...] = ()
    label: Any = None  # the SymPy class of a function, or the word of a trace
    degree: int = 0  # if not 0, generator ** degree == radicand
    radicand: Element | None = None
    compute_bounds: Callable[[], Iterable[Bound]] = tuple
    assumed_bounds: list[Bound] = field(default_factory=list)
    logarithm: Element | None = None  # log |generator|, where an identity gives it
    index: int = 0

    @cached_property
    def expr(self) -> Expr:
        return self.build_expr()


class Field:
    """The generators, and what is known about signs. Elements of two fields never meet."""

    def __init__(self, get_sign: Callable[[Element], Sign]) -> None:
        self.get_sign = get_sign
        self.generators: list[Generator] = []
        self.elements: dict[Hashable, Element] = {}
        self.root_mask = 0
        self.assumed_signs: dict[Hashable, Sign] = {}
        self.sign_cache: dict[Hashable, Sign] = {}
        self.remaining_steps: int | None = None  # of the sign search that is under way
        self._allocate_ring(INITIAL_CAPACITY)

    def _allocate_ring(self, capacity: int) -> None:
        # Later generators are greater in the monomial order, so a root leads its own relation.
        self.context = fmpq_mpoly_ctx.get(tuple(f"g{i}" for i in reversed(range(capacity))), "lex")
        self.capacity = capacity
        self.unit = self.context.constant(1)

    def add_generator(self, key: Hashable, generator: Generator) -> Element:
        """Return the generator that is registered under `key`, which is `generator` if the key is new."""
        if key not in self.elements:
            generator.index = len(self.generators)
            if generator.index == self.capacity:
                if self.capacity >= MAX_GENERATORS:
                    raise UnprovedError(f"more than {MAX_GENERATORS} generators")
                self._allocate_ring(2 * self.capacity)
            self.generators.append(generator)
            self.root_mask |= bool(generator.degree) << generator.index
            self.elements[key] = self.get_element(generator)
        return self.elements[key]

    def get_element(self, generator: Generator) -> Element:
        return Element(self, self.context.gen(self.capacity - 1 - generator.index), self.unit, 1 << generator.index)

    def make_number(self, value: int | Fraction) -> Element:
        return Element(self, self.context.constant(fmpq(value.numerator, value.denominator)), self.unit, 0)

    def list_generators(self, mask: int) -> Iterator[Generator]:
        """Yield the generators of a bit mask, the latest first."""
        while mask:
            yield self.generators[index := mask.bit_length() - 1]
            mask ^= 1 << index

    def make_fraction(self, numerator: Any, denominator: Any, mask: int) -> Element:
        """Reduce by the relations of the roots, and cancel."""
        remaining = mask & self.root_mask
        while remaining:
            root = self.generators[remaining.bit_length() - 1]
            assert root.radicand is not None
            variable = self.context.gen(position := self.capacity - 1 - root.index)
            if root.kind is Kind.ROOT and (shift := -denominator.term_content().degrees()[position] % root.degree):
                numerator, denominator = numerator * variable**shift, denominator * variable**shift
            relation = variable**root.degree - root.radicand.numerator
            numerator, denominator = numerator % relation, denominator % relation
            mask |= root.radicand.mask
            remaining = mask & self.root_mask & ((1 << root.index) - 1)
        if denominator.is_zero():
            raise UnprovedError("division by zero")
        if not denominator.is_constant() and not (divisor := numerator.gcd(denominator)).is_one():
            numerator, denominator = numerator / divisor, denominator / divisor
        if (leading := denominator.leading_coefficient()) != 1:
            numerator, denominator = numerator / leading, denominator / leading
        return Element(self, numerator, denominator, mask)


type Operand = Element | int | Fraction


class Element:
    """numerator / denominator in lowest terms. `mask` has a bit for at least each generator that occurs."""

    def __init__(self, owner: Field, numerator: Any, denominator: Any, mask: int) -> None:
        self.field, self.mask = owner, mask
        self._polynomials = numerator, denominator

    def _get_polynomials(self) -> tuple[Any, Any]:
        numerator, denominator = self._polynomials
        if numerator.context() is not (context := self.field.context):
            self._polynomials = numerator.project_to_context(context), denominator.project_to_context(context)
        return self._polynomials

    @property
    def numerator(self) -> Any:
        return self._get_polynomials()[0]

    @property
    def denominator(self) -> Any:
        return self._get_polynomials()[1]

    def _coerce_operand(self, other: Operand) -> Element:
        return other if isinstance(other, Element) else self.field.make_number(other)

    def _wrap_polynomial(self, polynomial: Any) -> Element:
        return Element(self.field, polynomial, self.field.unit, self.mask)

    def _get_operands(self, other: Element) -> tuple[Any, Any, Any, Any]:
        (a, b), (c, d) = self._get_polynomials(), other._get_polynomials()
        if (len(a) + len(b)) * (len(c) + len(d)) > MAX_TERM_PRODUCTS:
            raise UnprovedError("the polynomials are too large")
        return a, b, c, d

    def __add__(self, other: Operand) -> Element:
        a, b, c, d = self._get_operands(other := self._coerce_operand(other))
        mask = self.mask | other.mask
        if b == d:
            return Element(self.field, a + c, b, mask) if b.is_one() else self.field.make_fraction(a + c, b, mask)
        common = b.gcd(d)
        return self.field.make_fraction(a * (d / common) + c * (b / common), b * (d / common), mask)

    def __mul__(self, other: Operand) -> Element:
        a, b, c, d = self._get_operands(other := self._coerce_operand(other))
        return self.field.make_fraction(a * c, b * d, self.mask | other.mask)

    def __truediv__(self, other: Operand) -> Element:
        a, b, c, d = self._get_operands(other := self._coerce_operand(other))
        return self.field.make_fraction(a * d, b * c, self.mask | other.mask)

    def __pow__(self, exponent: int) -> Element:
        if exponent < 0:
            return (1 / self) ** -exponent
        if exponent <= 1:
            return self if exponent else self.field.make_number(1)
        if exponent > MAX_DEGREE and self.rational is None:
            raise UnprovedError(f"the exponent {exponent} is too large")
        half = self ** (exponent // 2)
        return half * half * self if exponent % 2 else half * half

    def __neg__(self) -> Element:
        return Element(self.field, -self.numerator, self.denominator, self.mask)

    def __sub__(self, other: Operand) -> Element:
        return self + -other

    def __rsub__(self, other: Operand) -> Element:
        return -self + other

    def __rtruediv__(self, other: Operand) -> Element:
        return self._coerce_operand(other) / self

    __radd__, __rmul__ = __add__, __mul__

    def __bool__(self) -> bool:
        return not self._polynomials[0].is_zero()

    def __repr__(self) -> str:
        return f"Element({self.expr})"

    @cached_property
    def key(self) -> tuple[str, str]:
        return str(self._polynomials[0]), str(self._polynomials[1])

    @cached_property
    def rational(self) -> Fraction | None:
        """The value, if it is a rational number."""
        numerator, denominator = self._polynomials
        if not (numerator.is_constant() and denominator.is_one()):
            return None
        return _to_fraction(numerator.leading_coefficient()) if self else Fraction(0)

    @property
    def integer(self) -> int | None:
        """The value, if it is an integer."""
        return int(self.rational) if self.rational is not None and self.rational.denominator == 1 else None

    @cached_property
    def generators(self) -> tuple[Generator, ...]:
        """The generators that occur, the latest first."""
        above, below = (polynomial.degrees() for polynomial in self._polynomials)
        generators = tuple(
            g for g in self.field.list_generators(self.mask) if above[~g.index] > 0 or below[~g.index] > 0
        )
        self.mask = sum(1 << generator.index for generator in generators)
        return generators

    @property
    def generator(self) -> Generator | None:
        """The generator that this element is equal to, if any."""
        is_generator = len(self.generators) == 1 and self.key == (f"g{self.generators[0].index}", "1")
        return self.generators[0] if is_generator else None

    @cached_property
    def symbols(self) -> frozenset[Expr]:
        return frozenset().union(*(generator.symbols for generator in self.generators))

    def split_fraction(self) -> tuple[Element, Element]:
        return self._wrap_polynomial(self.numerator), self._wrap_polynomial(self.denominator)

    @cached_property
    def factors(self) -> tuple[Fraction, list[tuple[Element, int]]]:
        """A number and irreducible polynomials with their powers, whose product is the element."""
        if self.rational is not None:
            return self.rational, []
        (above, upper), (below, lower) = (polynomial.factor() for polynomial in self._get_polynomials())
        powers = [(self._wrap_polynomial(f), int(n)) for f, n in upper] + [
            (self._wrap_polynomial(f), -int(n)) for f, n in lower
        ]
        return _to_fraction(above / below), powers

    def list_terms(self) -> list[tuple[Fraction, Element]]:
        """Return the numerator as pairs of a coefficient and a monomial."""
        make_term = self.field.context.term
        return [
            (_to_fraction(c), self._wrap_polynomial(make_term(exp_vec=powers))) for powers, c in self.numerator.terms()
        ]

    def divide_with_remainder(self, divisor: Element) -> tuple[Element, Element]:
        """Divide the numerator by that of `divisor`."""
        quotient, remainder = divmod(self.numerator, divisor.numerator)
        mask = self.mask | divisor.mask
        return Element(self.field, quotient, self.field.unit, mask), Element(
            self.field, remainder, self.field.unit, mask
        )

    def collect(self, selected: Iterable[Generator]) -> list[tuple[Element, Element]]:
        """Return pairs of a monomial in the `selected` generators and its coefficient. The denominator is not split."""
        context, positions = self.field.context, [self.field.capacity - 1 - g.index for g in selected]
        groups: dict[tuple[int, ...], dict[tuple[int, ...], Any]] = {}
        for powers, coefficient in self.numerator.terms():
            inner, outer = [0] * len(powers), list(powers)
            for position in positions:
                inner[position], outer[position] = powers[position], 0
            groups.setdefault(tuple(inner), {})[tuple(outer)] = coefficient
        return [
            (
                self._wrap_polynomial(context.term(exp_vec=powers)),
                self.field.make_fraction(context.from_dict(terms), self.denominator, self.mask),
            )
            for powers, terms in groups.items()
        ]

    def list_coefficients(self, generator: Generator) -> list[Element]:
        """Return the coefficients of 1, g, g², ... in the numerator, over the denominator."""
        position = self.field.capacity - 1 - generator.index
        by_degree = {int(m.numerator.degrees()[position]): c for m, c in self.collect([generator])}
        return [by_degree.get(n, self.field.make_number(0)) for n in range(max(by_degree, default=0) + 1)]

    def separate(self, symbols: Iterable[Expr]) -> list[tuple[Element, Element]]:
        """Return pairs of a function of `symbols` (or 1) and a coefficient that is free of them."""
        symbols = frozenset(symbols)
        numerator, denominator = self.split_fraction()
        if not denominator.symbols & symbols:
            return self.collect(g for g in self.generators if g.symbols & symbols)
        pairs: dict[Hashable, tuple[Element, Element]] = {}
        outer = [g for g in numerator.generators if g.symbols & symbols and g not in denominator.generators]
        for monomial, fraction in self.collect(outer):
            divisor = self.field.make_number(1)
            for factor, power in fraction.factors[1]:
                divisor *= factor**-power if power < 0 and factor.symbols & symbols else 1
            quotient, remainder = _divide_polynomials(fraction * divisor, divisor, symbols)
            fractions = [(quotient, monomial)]
            # Over a power of one factor, each lower power gets its own remainder.
            (factor, power), *others = divisor.factors[1] or [(divisor, 1)]
            for _ in range(0 if others else power - 1):
                remainder, lowest = _divide_polynomials(remainder, factor, symbols)
                fractions.append((lowest, monomial / divisor))
                divisor /= factor
            for polynomial, scale in (*fractions, (remainder, monomial / divisor)):
                for inner, coefficient in polynomial.collect(g for g in polynomial.generators if g.symbols & symbols):
                    atom = inner * scale
                    pairs[atom.key] = atom, coefficient + (pairs[atom.key][1] if atom.key in pairs else 0)
        return [pair for pair in pairs.values() if pair[1]]

    @cached_property
    def expr(self) -> Expr:
        """The element in SymPy, factored."""
        number, powers = self.factors
        factors = [factor._expand_expr() ** power for factor, power in powers]
        if number < 0 and (index := next((i for i, f in enumerate(factors) if f.is_Add), None)) is not None:
            number, factors[index] = -number, -factors[index]
        return sp.Mul(sp.Rational(number.numerator, number.denominator), *factors)

    def _expand_expr(self) -> Expr:
        if len(self.numerator) > MAX_EXPRESSION_TERMS:
            raise UnprovedError(f"a polynomial has more than {MAX_EXPRESSION_TERMS} terms")
        generators = self.generators
        return sp.Add(
            *(
                sp.Mul(sp.Rational(int(c.p), int(c.q)), *(g.expr ** int(powers[~g.index]) for g in generators))
                for powers, c in self.numerator.terms()
            )
        )


def _divide_polynomials(dividend: Element, divisor: Element, symbols: frozenset[Expr]) -> tuple[Element, Element]:
    """Divide with remainder in the latest generator of `divisor` that depends on `symbols`, if it is monic in it."""
    quotient = dividend * 0
    generator = next((g for g in divisor.generators if g.symbols & symbols), None)
    if generator is None or (leading := divisor.list_coefficients(generator))[-1].symbols & symbols:
        return quotient, dividend
    variable = divisor.field.get_element(generator)
    while dividend and len(coefficients := dividend.list_coefficients(generator)) >= len(leading):
        term = coefficients[-1] / leading[-1] * variable ** (len(coefficients) - len(leading))
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient, dividend


def _to_fraction(value: Any) -> Fraction:
    return Fraction(int(value.p), int(value.q))
