"""Whether S = ΣT is complete, with a witness where it is not."""

from dataclasses import dataclass

import sympy as sp

from expfam_sym.derivation.family import Family
from expfam_sym.derivation.questions.polynomials import find_polynomial_with_mean
from expfam_sym.derivation.questions.sums import make_sample_context
from expfam_sym.errors import Undecided, prefix_errors
from expfam_sym.symbolic.arrays import Expr

MAX_WITNESS_DEGREE = 3


@dataclass(frozen=True)
class Completeness:
    """If S is not complete, `witness` is a polynomial in S with mean 0 at every parameter value.

    It is not identically 0 on the support once n reaches its degree: T is minimal, so S then takes the values of a
    simplex lattice of that order, on which only the zero polynomial vanishes.
    """

    is_complete: bool
    witness: Expr | None = None
    moments: tuple[tuple[Expr, Expr], ...] = ()  # each monomial of the witness, with its mean


def derive_completeness(family: Family) -> Completeness:
    """Decide whether S is complete at every sample size."""
    if not family.curved:
        if any(domain.discrete for domain in family.spec.parameters.values()):
            raise Undecided("a parameter is discrete, so θ does not range over an open set")
        return Completeness(True)
    with prefix_errors("the family is curved, and no witness was found"):
        witness = find_polynomial_with_mean(family, sp.S.Zero, MAX_WITNESS_DEGREE, make_sample_context(family))
    return Completeness(False, witness.polynomial, witness.moments)
