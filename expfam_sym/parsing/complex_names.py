"""Complex variables and parameters, which a Spec holds as their real and imaginary parts."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import sympy as sp

from expfam_sym.parsing.imaginary import UNIT
from expfam_sym.symbolic.arrays import Expr, make_scalar
from expfam_sym.symbolic.domains import POSITIVE, REALS, Domain, Interval, Power
from expfam_sym.symbolic.entries import assemble_array

MAX_HERMITIAN_SIZE = 2  # results are written out in k² real entries, and at 3 cannot be verified within the timeout
MAX_LISTED_LENGTH = MAX_HERMITIAN_SIZE  # a longer complex vector cannot meet a Hermitian matrix, so it stays an array


@dataclass(frozen=True)
class Complex(Domain):
    """ℂ, or ℂᵏ for one of `sizes`. The measure is Lebesgue on the real and imaginary parts."""

    sizes: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class Hermitian(Domain):
    """Hermitian positive definite matrices of a numeric size."""

    k: Expr


def expand_complex_name(name: str, domain: Complex | Hermitian) -> tuple[Expr, dict[str, Domain]]:
    """Return the value of `name` in terms of real symbols, and the domain of each of those by its name."""
    if isinstance(domain, Hermitian):
        return _expand_hermitian(name, int(domain.k))
    if domain.sizes and (length := domain.sizes[0]).is_Integer and length <= MAX_LISTED_LENGTH:
        entries = {(n,): expand_complex_name(f"{name}{n}", Complex()) for n in range(1, length + 1)}
        value = assemble_array(
            sp.MatrixSymbol(name, length, 1), {indices: entry for indices, (entry, _) in entries.items()}
        )
        return value, {component: d for _, components in entries.values() for component, d in components.items()}
    part_domain = Power(REALS, domain.sizes) if domain.sizes else REALS
    real, imaginary = (part_domain.make_symbol(f"{name}_{suffix}") for suffix in ("re", "im"))
    return real + UNIT * imaginary, {real.name: part_domain, imaginary.name: part_domain}


def _expand_hermitian(name: str, size: int) -> tuple[Expr, dict[str, Domain]]:
    matrix = sp.zeros(size)
    domains: dict[str, Domain] = {}
    for row, column in combinations(range(size), 2):
        matrix[row, column], components = expand_complex_name(f"{name}{row + 1}{column + 1}", Complex())
        matrix[column, row] = matrix[row, column].xreplace({UNIT: -UNIT})
        domains |= components
    diagonal = [make_scalar(f"{name}{n}{n}") for n in range(1, size + 1)]
    matrix += sp.diag(*diagonal)
    entries: dict[tuple[int, ...], Expr] = {
        (row + 1, column + 1): matrix[row, column] for row in range(size) for column in range(size)
    }
    bounds = dict(zip((entry.name for entry in diagonal), _list_diagonal_domains(matrix), strict=True))
    return assemble_array(sp.MatrixSymbol(name, size, size), entries), bounds | domains


def _list_diagonal_domains(matrix: Expr) -> Iterator[Domain]:
    """Yield the range of each diagonal entry that makes its leading minor positive (Sylvester's criterion)."""
    yield POSITIVE
    for n in range(1, matrix.rows):
        minor = sp.expand(matrix[: n + 1, : n + 1].det().xreplace({UNIT: sp.I}))
        yield Interval(-minor.coeff(matrix[n, n], 0) / minor.coeff(matrix[n, n], 1), sp.oo)
