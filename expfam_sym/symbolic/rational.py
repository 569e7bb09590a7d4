"""Rational-function arithmetic in which everything else is an opaque generator."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add, mul
from typing import Any, SupportsInt

import sympy as sp
from flint import fmpq_mpoly_ctx, fmpz_mpoly, fmpz_mpoly_ctx

from expfam_sym.symbolic.arrays import Expr

LinearCombination = dict[Expr, Expr]
# Past these sizes, factoring gives no shorter formula.
MAX_GENERATORS, MAX_TERMS, MAX_DEGREE, MAX_PRODUCTS = 14, 120, 12, 1200


def collect_coefficients(
    expr: Expr, is_varying: Callable[[Expr], bool], is_kept_power: Callable[[Expr], bool] = lambda _: False
) -> LinearCombination:
    """Return `expr` as {atom: coefficient}, expanded only where `is_varying` and not `is_kept_power`."""

    def multiply_sums(left: LinearCombination, right: LinearCombination) -> LinearCombination:
        pairs = ((a * b, u * v) for a, u in left.items() for b, v in right.items())
        return sum_by_key((atom, u * v) for key, u in pairs for atom, v in split_key(key).items())

    def split_key(key: Expr) -> LinearCombination:
        # Two roots may multiply back into a sum or a constant.
        is_monomial = all(is_varying(f) and not f.is_Add for f in sp.Mul.make_args(key))
        return {key: sp.S.One} if is_monomial else visit_node(key)

    def visit_node(e: Expr) -> LinearCombination:
        if not is_varying(e):
            return {sp.S.One: e}
        if e.is_Add:
            return sum_by_key(pair for term in e.args for pair in visit_node(term).items())
        if e.is_Mul:
            return reduce(multiply_sums, map(visit_node, e.args))
        if e.is_Pow and e.base.is_Add and e.exp.is_Integer and e.exp > 0 and not is_kept_power(e):
            return reduce(multiply_sums, [visit_node(e.base)] * int(e.exp))
        return {e: sp.S.One}

    return {atom: coefficient for atom, coefficient in visit_node(expr).items() if coefficient != 0}


def sum_by_key(pairs: Any) -> dict[Any, Expr]:
    """Return the sum of the values in `pairs` for each key."""
    groups: dict[Any, list[Expr]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return {key: sp.Add(*values) for key, values in groups.items()}


def sum_terms(terms: LinearCombination) -> Expr:
    return sp.Add(*(atom * coefficient for atom, coefficient in terms.items()))


def has_high_degree(expr: Expr) -> bool:
    """Return whether `expr` has a sum, and a power too high to be multiplied out."""
    return expr.has(sp.Add) and any(
        power.exp.is_Integer and abs(power.exp) > MAX_DEGREE for power in expr.atoms(sp.Pow)
    )


def expand_products(expr: Expr) -> Expr:
    """Multiply out sums and their powers, but not inside functions."""
    return sum_terms(collect_coefficients(expr, lambda e: not e.is_Number))


def _split_power(expr: Expr) -> list[tuple[Expr, int]] | None:
    """Return a power as integer powers of generators, which relates e^(2θ) to e^θ, and x^(3/2) to x."""
    if not (isinstance(expr, sp.exp) or expr.is_Pow):
        return None
    base, exponent = (sp.E, expr.args[0]) if isinstance(expr, sp.exp) else expr.args
    pairs = []
    for term in sp.Add.make_args(exponent):
        number, rest = term.as_coeff_Mul()
        if not number.is_Rational or abs(number.p) > 2 * MAX_DEGREE:
            return None
        if rest == 1 and base != sp.E:
            pairs += [(base, number.p // number.q), (base ** sp.Rational(1, number.q), number.p % number.q)]
        else:
            pairs.append((base ** (rest / number.q), number.p))
    pairs = [(generator, power) for generator, power in pairs if power]
    return None if pairs == [(expr, 1)] else pairs


@dataclass(frozen=True)
class RationalFunction:
    """A quotient of integer polynomials in lowest terms. The leading coefficient of the denominator is positive."""

    numerator: fmpz_mpoly
    denominator: fmpz_mpoly

    @classmethod
    def from_quotient(cls, numerator: fmpz_mpoly, denominator: fmpz_mpoly) -> RationalFunction:
        if denominator.is_zero():
            raise ZeroDivisionError
        common = numerator.gcd(denominator) * (1 if denominator.leading_coefficient() > 0 else -1)
        return cls(numerator / common, denominator / common)

    def __add__(self, other: RationalFunction) -> RationalFunction:
        self._check_cost(other)
        numerator = self.numerator * other.denominator + other.numerator * self.denominator
        return self.from_quotient(numerator, self.denominator * other.denominator)

    def __mul__(self, other: RationalFunction) -> RationalFunction:
        self._check_cost(other)
        return self.from_quotient(self.numerator * other.numerator, self.denominator * other.denominator)

    def __pow__(self, exponent: int) -> RationalFunction:
        numerator, denominator = (self.numerator, self.denominator)[:: 1 if exponent > 0 else -1]
        return self.from_quotient(numerator ** abs(exponent), denominator ** abs(exponent))

    def _check_cost(self, other: RationalFunction) -> None:
        if math.prod(len(side.numerator) + len(side.denominator) for side in (self, other)) > MAX_PRODUCTS:
            raise OverflowError


def _fold_arithmetic(
    expr: Expr, convert_number: Callable[[Expr], Any], convert_generator: Callable[[Expr], Any]
) -> Any:
    """Repeat the arithmetic of `expr` on the converted values of its numbers and generators."""
    if expr.is_Rational:
        return convert_number(expr)
    if expr.is_Add or expr.is_Mul:
        operands = (_fold_arithmetic(arg, convert_number, convert_generator) for arg in expr.args)
        return reduce(add if expr.is_Add else mul, operands)
    if (powers := _split_power(expr)) is not None:
        # A root stays a generator even where SymPy writes it as a product, as in √2·√x.
        return reduce(
            mul,
            (
                (convert_generator(g) if _is_root(g) else _fold_arithmetic(g, convert_number, convert_generator)) ** n
                for g, n in powers
            ),
        )
    return convert_generator(expr)


def _is_root(expr: Expr) -> bool:
    return isinstance(expr, sp.exp) or bool(expr.is_Pow and not expr.exp.is_Integer)


def find_generators(expr: Expr) -> list[Expr]:
    """Return the subexpressions of which `expr` is a rational function."""
    generator_set: set[Expr] = set()

    def record_generator(generator: Expr) -> float:
        generator_set.add(generator)
        return 1.0

    _fold_arithmetic(expr, lambda _: 1.0, record_generator)
    return sorted(generator_set, key=sp.default_sort_key)


def to_rational_function(expr: Expr) -> tuple[RationalFunction, list[Expr]] | None:
    """Return `expr` in lowest terms, with its generators; None if it is too large or not finite."""
    try:
        gens = find_generators(expr)
        if not 0 < len(gens) <= MAX_GENERATORS or expr.has(sp.oo, -sp.oo, sp.zoo, sp.nan):
            return None
        ring = fmpz_mpoly_ctx.get(("x", len(gens)), "lex")
        variables = {g: RationalFunction(x, ring.constant(1)) for g, x in zip(gens, ring.gens(), strict=True)}
        return _fold_arithmetic(
            expr, lambda q: RationalFunction(ring.constant(q.p), ring.constant(q.q)), variables.get
        ), gens
    except ZeroDivisionError, OverflowError:
        return None


def factorize(expr: Expr, refactor_roots: bool = True) -> tuple[Expr, list[tuple[Expr, int]]]:
    """Return a number, and irreducible factors with their powers, whose product is `expr`."""
    if expr.is_Number or (converted := to_rational_function(expr)) is None:
        number, rest = expr.as_coeff_Mul()
        return number, [] if rest == 1 else [(rest, 1)]
    element, gens = converted
    if element.numerator.is_zero():
        return sp.S.Zero, []
    number, pairs = sp.S.One, []
    for polynomial, sign in ((element.numerator, 1), (element.denominator, -1)):
        content, irreducible = _factor_polynomial(polynomial)
        number *= sp.Integer(content) ** sign
        for factor, power in irreducible:
            value = sp.Add(*(int(c) * sp.Mul(*map(_raise_to_power, gens, powers)) for powers, c in factor.terms()))
            # (√u)² has become u again, which may cancel further.
            has_squared_root = any(
                g.is_Pow and g.exp.is_Rational and n > 1 for g, n in zip(gens, factor.degrees(), strict=True)
            )
            inner_number, inner_pairs = (
                factorize(value, refactor_roots=False)
                if refactor_roots and has_squared_root
                else (sp.S.One, [(value, 1)])
            )
            number *= inner_number ** (sign * power)
            pairs += [(inner_factor, sign * power * n) for inner_factor, n in inner_pairs]
    return number, pairs


def _raise_to_power(base: Expr, exponent: SupportsInt) -> Expr:
    return base ** int(exponent)


def _factor_polynomial(polynomial: fmpz_mpoly) -> tuple[int, list[tuple[fmpz_mpoly, int]]]:
    """Return the content, and primitive factors with positive leading coefficients. A large cofactor stays whole."""
    monomial = polynomial.term_content() * (1 if polynomial.leading_coefficient() > 0 else -1)
    cofactor = polynomial / monomial
    is_large = len(cofactor) > MAX_TERMS or max(cofactor.degrees()) > MAX_DEGREE
    # Over the integers, python-flint 0.9 overflows as it sorts factors with large coefficients.
    ring = polynomial.context()
    rationals = fmpq_mpoly_ctx.get(ring.names(), ring.ordering())
    content, pairs = rationals.from_dict((monomial if is_large else polynomial).to_dict()).factor()
    integral = [(ring.from_dict({powers: c.p for powers, c in f.terms()}), int(power)) for f, power in pairs]
    return int(content), integral + [(cofactor, 1)] * is_large


def is_zero(expr: Expr) -> bool:
    return bool(expr == 0 or (expr.has(sp.Add) and (expand_products(expr) == 0 or factorize(expr)[0] == 0)))


def count_nodes(expr: Expr) -> int:
    """Return the number of nodes of `expr`, by which equal formulas are ranked."""
    return 1 + sum(map(count_nodes, expr.args)) if not expr.is_symbol else 1


def complete_squares(expr: Expr) -> Expr:
    """Return `expr` with each quadratic in one symbol as a square plus a positive number, where that is shorter."""

    def complete_square(total: Expr) -> Expr:
        (x,) = total.free_symbols
        if not total.is_polynomial(x) or sp.degree(total, x) != 2:
            return total
        a, b, c = sp.Poly(total, x).all_coeffs()
        is_definite = (a * (rest := c - b**2 / (4 * a))).is_positive
        return min(total, a * (x + b / (2 * a)) ** 2 + rest, key=count_nodes) if is_definite else total

    def is_trinomial(e: Expr) -> bool:
        return e.is_Add and len(e.args) == 3 and len(e.free_symbols) == 1 and not e.has(sp.MatrixSymbol)

    return expr.replace(is_trinomial, complete_square)
