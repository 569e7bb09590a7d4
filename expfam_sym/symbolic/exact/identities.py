"""Proofs of equality that split into cases: the branches of a formula, the points of a small domain, the entries."""

from collections.abc import Iterator, Mapping
from itertools import islice

import sympy as sp
from sympy.core.relational import Relational

from expfam_sym.symbolic.arrays import Expr, Symmetric, inner_product, is_array
from expfam_sym.symbolic.domains import Domain, list_points
from expfam_sym.symbolic.entries import expand_into_entries
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.field import Sign, UnknownSignError, UnprovedError
from expfam_sym.symbolic.exact.rules import DEFINITIONS
from expfam_sym.symbolic.exact.signs import get_sign
from expfam_sym.symbolic.rational import count_nodes

MAX_CASES = 256
MAX_SIGN_SPLITS = 3
MAX_EXPLICIT_ENTRIES = 130  # of all arrays together, for an identity to be tried entry by entry
_STEP_FUNCTIONS = (sp.sign, sp.Heaviside, sp.KroneckerDelta)


def is_identity(left: Expr, right: Expr, domains: Mapping[Expr, Domain], conditions: tuple[Expr, ...] = ()) -> bool:
    """Return True if `left` equals `right` for all values in the `domains` that meet the `conditions`."""
    return prove_equal(left, right, ExactAlgebra(domains, conditions))


def prove_equal(left: Expr, right: Expr, algebra: ExactAlgebra) -> bool:
    """Return True if two scalars or arrays are proved to be real and equal. False means unproved."""
    if is_array(left) or is_array(right):
        if not (is_array(left) and is_array(right) and left.shape == right.shape):
            return False
        direction = sp.MatrixSymbol("_direction", *left.shape)
        left, right = inner_product(direction, left), inner_product(direction, right)
    if _prove_by_signs(left, right, algebra, MAX_SIGN_SPLITS):
        return True
    both = sp.Tuple(left, right)
    for generate in (generate_cases, generate_points):
        cases = list(islice(generate(both, algebra), MAX_CASES + 1))
        if (
            cases != [algebra]
            and len(cases) <= MAX_CASES
            and all(_prove_by_signs(left, right, case, 1) for case in cases)
        ):
            return True
    explicit = expand_entries(algebra.resolve(both))
    return explicit is not None and algebra.are_equal(*explicit)


def _prove_by_signs(left: Expr, right: Expr, algebra: ExactAlgebra, split_count: int) -> bool:
    """Split on the sign of a factor under a logarithm, as (eᶿ − 1)/θ needs. At its roots the sides are undefined."""
    try:
        return algebra.compare(left, right)
    except UnknownSignError as error:
        argument = error.args[0]
    except UnprovedError:
        return False
    try:
        factors = [f.expr for f, _ in algebra.convert(argument).factors[1] if Sign.NONZERO in get_sign(f)]
    except UnprovedError:
        return False
    if not split_count or len(factors) < 2:
        return False
    cases = (
        algebra.extend(conditions=[side(min(factors, key=count_nodes), 0, evaluate=False)]) for side in (sp.Lt, sp.Gt)
    )
    return all(_prove_by_signs(left, right, case, split_count - 1) for case in cases)


def expand_entries(expr: Expr) -> Expr | None:
    """Write small arrays of numeric size entry by entry. Return None if there are none, or too many entries."""
    sizes = [array.rows * array.cols for array in expr.atoms(sp.MatrixSymbol, Symmetric)]
    sizes += [upper - lower for total in expr.atoms(sp.Sum, sp.Product) for _, lower, upper in total.limits]
    if not sizes or not all(size.is_Integer for size in sizes) or max(sizes) > MAX_EXPLICIT_ENTRIES:
        return None
    is_matrix_large = any(array.is_square and array.rows > 4 for array in expr.atoms(sp.MatrixSymbol, Symmetric))
    return None if is_matrix_large and expr.has(sp.Determinant, sp.MatPow) else expand_into_entries(expr)


def list_comparisons(expr: Expr) -> list[Expr]:
    """Return the comparisons on which the branches of `expr` depend."""
    steps = [DEFINITIONS[call.func](*call.args) for call in expr.atoms(*_STEP_FUNCTIONS)]
    comparisons = sp.Tuple(expr, *steps).atoms(Relational)
    return sorted((c for c in comparisons if c.free_symbols <= expr.free_symbols), key=sp.default_sort_key)


def list_switches(expr: Expr) -> list[Expr]:
    """Return the expressions at whose roots `expr` changes its formula."""
    switches = [comparison.lhs - comparison.rhs for comparison in list_comparisons(expr)]
    switches += [call.args[0] for call in expr.atoms(sp.Abs)]
    switches += [call.args[0] - other for call in expr.atoms(sp.Max, sp.Min) for other in call.args[1:]]
    return sorted(switches, key=sp.default_sort_key)


def solve_linear(equation: Expr, symbol: Expr, algebra: ExactAlgebra) -> Expr | None:
    """Return the root of `equation` = 0, if it is linear in `symbol` with a slope that is never 0."""
    try:
        element, generator = algebra.convert(equation), algebra.convert(symbol).generator
        if generator is None or [g for g in element.generators if symbol in g.symbols] != [generator]:
            return None
        constant, *higher = element.split_fraction()[0].list_coefficients(generator)
        is_linear = len(higher) == 1 and algebra.decide(sp.Ne(higher[0].expr, 0, evaluate=False))
        return (-constant / higher[0]).expr if is_linear else None
    except UnprovedError:
        return None


def generate_cases(expr: Expr, algebra: ExactAlgebra, symbols: set[Expr] | None = None) -> Iterator[ExactAlgebra]:
    """Yield algebras that cover `algebra`, in each of which as many comparisons as possible are decided.

    With `symbols`, only comparisons among those are split.
    """

    def visit_case(case: ExactAlgebra, comparisons: list[Expr]) -> Iterator[ExactAlgebra]:
        if not comparisons:
            yield case
            return
        comparison, *rest = comparisons
        if case.decide(comparison) is not None:
            yield from visit_case(case, rest)
        elif isinstance(comparison, sp.Eq | sp.Ne):
            for side in (sp.Lt(*comparison.args, evaluate=False), sp.Gt(*comparison.args, evaluate=False)):
                yield from visit_case(case.extend(conditions=[side]), rest) if case.decide(side) is not False else ()
            yield from visit_case(assume_equal(comparison.lhs, comparison.rhs, case), rest)
        else:
            for condition in (comparison, comparison.negated):
                yield from visit_case(case.extend(conditions=[condition]), rest)

    yield from visit_case(algebra, [c for c in list_comparisons(expr) if symbols is None or c.free_symbols <= symbols])


def assume_equal(left: Expr, right: Expr, algebra: ExactAlgebra) -> ExactAlgebra:
    """Return the algebra in which left = right, by eliminating a symbol where that is possible."""
    candidates = algebra.resolve(left - right).free_symbols
    for symbol in (s for s in reversed(list(algebra.domains)) if s in candidates and s.is_Symbol):
        if (root := solve_linear(left - right, symbol, algebra)) is not None:
            return algebra.extend(definitions={symbol: root})
    return algebra.extend(conditions=[sp.Eq(left, right, evaluate=False)])


def generate_points(expr: Expr, algebra: ExactAlgebra) -> Iterator[ExactAlgebra]:
    """Yield an algebra for each combination of values of the symbols with a finite domain."""
    for symbol in sorted(algebra.resolve(expr).free_symbols & algebra.domains.keys(), key=str):
        domain = algebra.domains[symbol]
        if not domain.shape and domain.discrete and (domain.entry.hi - domain.entry.lo).is_number:
            for value in list_points(domain) or ():
                yield from generate_points(expr, algebra.extend(definitions={symbol: value}))
            if list_points(domain):
                return
    yield algebra
