"""Polynomials in S with a prescribed mean, from the moments that the derivatives of A give."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import sympy as sp

from expfam_sym.derivation.family import Family
from expfam_sym.derivation.naming import make_substitution
from expfam_sym.derivation.questions.exact import (
    compute_derivative_factor,
    is_identically_zero,
    simplify_exactly,
    solve_linear_identity,
)
from expfam_sym.derivation.questions.sums import get_size_symbol, get_sum_symbols
from expfam_sym.errors import Undecided
from expfam_sym.symbolic.arrays import Expr, make_scalar
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.rational import count_nodes

MAX_MONOMIAL_COUNT = 21  # all monomials of degree 2 in five statistics
MAX_MEAN_SIZE = 80  # nodes; the second moments of a longer mean take seconds to simplify
MAX_MOMENT_SIZE = 150  # nodes; the null space of longer moments takes seconds


@dataclass(frozen=True)
class MomentPolynomial:
    polynomial: Expr
    moments: tuple[tuple[Expr, Expr], ...]  # each of its monomials in S, with its mean


def find_polynomial_with_mean(family: Family, mean: Expr, max_degree: int, ctx: Context) -> MomentPolynomial:
    """Return a nonzero polynomial in S of least degree whose expectation is `mean` at every parameter value."""
    if family.log_partition is None or not family.scalar:
        raise Undecided("the moments of S are derived for scalar statistics with a closed A")
    if family.mean is None or sum(map(count_nodes, family.mean)) > MAX_MEAN_SIZE:
        raise Undecided(f"the mean of T has no closed form of at most {MAX_MEAN_SIZE} nodes")
    n, sums = get_size_symbol(family), get_sum_symbols(family)
    theta_of = make_substitution(sums, family.thetas)
    moments: dict[Expr, Expr] = {sp.S.One: sp.S.One}
    for degree in range(1, max_degree + 1):
        monomials = list(combinations_with_replacement(sums, degree))
        if len(moments) + len(monomials) > MAX_MONOMIAL_COUNT:
            break
        for factors in monomials:
            moment = compute_derivative_factor(n * family.log_partition, [theta_of[s] for s in factors], ctx)
            moment = simplify_exactly(substitute(moment, family.to_classical), ctx)
            if count_nodes(moment) <= MAX_MOMENT_SIZE:
                moments[sp.Mul(*factors)] = moment
        unknowns = [make_scalar(f"_unknown{index}") for index in range(len(moments))]
        residual = sp.Add(*(u * moment for u, moment in zip(unknowns, moments.values(), strict=True))) - mean
        for *vector, scale in solve_linear_identity(residual, unknowns, family.spec.parameters):
            if not any(vector) or (mean != 0 and scale == 0):
                continue
            values = _make_primitive(vector) if mean == 0 else [sp.factor(entry / scale) for entry in vector]
            coefficients = make_substitution(moments, values)
            if is_identically_zero(sp.Add(*(c * moments[m] for m, c in coefficients.items())) - mean, ctx):
                used = tuple((m, moments[m]) for m, c in coefficients.items() if c != 0 and m != 1)
                return MomentPolynomial(sp.Add(*(c * m for m, c in coefficients.items())), used)
    raise Undecided(f"no polynomial in S of degree at most {max_degree} was found with that mean")


def _make_primitive(vector: list[Expr]) -> list[Expr]:
    """Scale a vector of rational functions to coprime polynomials."""
    scale = sp.lcm_list([sp.together(entry).as_numer_denom()[1] for entry in vector])
    polynomials = [sp.cancel(entry * scale) for entry in vector]
    divisor = sp.gcd_list([entry for entry in polynomials if entry != 0])
    return [sp.factor(entry / divisor) for entry in polynomials]
