"""The mean of a count by the textbook's direct sum: x/x! = 1/(x − 1)!, and a shift of the index."""

from dataclasses import dataclass

import sympy as sp

from expfam_sym.derivation.family import Family
from expfam_sym.derivation.naming import choose_free_name
from expfam_sym.symbolic.arrays import Expr, make_scalar
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.domains import Integers
from expfam_sym.symbolic.normal_form import expand_log, to_normal_form
from expfam_sym.symbolic.rational import sum_terms
from expfam_sym.symbolic.simplify import collect_log_terms, exponentiate_expression


@dataclass(frozen=True)
class ShiftedSum:
    """x f(x) = μ·term at x = index + 1, so the terms sum to 1 over `domain`."""

    index: Expr
    domain: Integers
    term: Expr


def derive_shifted_sum(family: Family) -> ShiftedSum | None:
    (x, domain), *_ = family.spec.variables.items()
    is_count = family.statistics == (x,) and isinstance(domain, Integers) and domain.lo == 0
    if not is_count or family.mean_classical is None or family.log_density is None:
        return None
    if (
        collect_log_terms(to_normal_form(family.log_carrier, family.context), family.context).get(sp.loggamma(x + 1))
        != -1
    ):
        return None
    assert isinstance(domain, Integers)
    index, shifted = make_scalar(choose_free_name("t j r", family)), Integers(sp.S.Zero, domain.hi - 1)
    ctx = family.context.extend({index: shifted})
    log_term = substitute(family.log_density + sp.loggamma(x + 1), {x: index + 1}) - sp.loggamma(index + 1)
    terms = collect_log_terms(to_normal_form(log_term - expand_log(family.mean_classical[0], ctx), ctx), ctx)
    # u Γ(u) = Γ(u + 1) absorbs what the mean leaves behind.
    for u, c in [(atom.args[0], c) for atom, c in terms.items() if isinstance(atom, sp.log)]:
        for old, new, expected in ((u, u + 1, c), (u + 1, u, -c)):
            if terms.get(sp.loggamma(old)) == expected and sp.log(u) in terms and not u.is_number:
                del terms[sp.log(u)], terms[sp.loggamma(old)]
                terms[sp.loggamma(new)] = terms.get(sp.loggamma(new), 0) + expected
    return ShiftedSum(index, shifted, exponentiate_expression(sum_terms(terms), ctx))
