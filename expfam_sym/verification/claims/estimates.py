"""Claims about the MLE. In a full family it is the one function of the average of T that inverts the mean map."""

from dataclasses import replace

import sympy as sp

from expfam_sym.derivation.extras import get_extras
from expfam_sym.derivation.naming import make_substitution
from expfam_sym.errors import Undecided
from expfam_sym.symbolic.arrays import Entry, Expr, I, is_array
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Integers, Power
from expfam_sym.symbolic.normal_form import to_normal_form
from expfam_sym.verification.claims.comparison import Comparison
from expfam_sym.verification.claims.convention import Convention, make_pair_scope
from expfam_sym.verification.claims.moments import compute_expectation, compute_statistic_mean, express_in_statistics
from expfam_sym.verification.claims.read import Claim, Symbols


def compare_estimate(claim: Claim, convention: Convention, symbols: Symbols) -> Comparison:
    """Compare an estimate with the MLE, on a sample in which each statistic averages to its mean."""
    family, n, sample_mean = convention.family, symbols.sample_size, symbols.sample_mean
    parameters, (variable, domain) = family.spec.parameters, next(iter(family.spec.variables.items()))
    if family.unidentifiable or any(domain.discrete for domain in parameters.values()):
        raise Undecided("the likelihood equations do not determine the maximum for this family")
    # A parameter inside the estimate gets an independent value.
    claimed = substitute(sp.Tuple(*claim.parts), {p: family.other[p] for p in parameters})
    domains = convention.scope.domains | {n: Integers(sp.Integer(2), sp.oo)}
    domains |= {s: d for s, d in make_pair_scope(family).domains.items() if s in claimed.free_symbols - domains.keys()}
    definitions = make_substitution(symbols.averages, compute_statistic_mean(convention))
    definitions |= make_substitution(symbols.sums, (n * average for average in symbols.averages))
    if sample_mean in claim.symbols and (is_array(variable) or express_in_statistics(variable, family)):
        definitions[sample_mean] = compute_expectation(variable, convention)
    data = sp.MatrixSymbol(variable.name, n, 1)
    if not is_array(variable) and claim.symbols & {data, sample_mean}:
        # A sum that is no function of T stays one over a random sample, on which the claim then wrongly depends.
        domains |= {data: Power(domain.entry, (n,))}
        average = sp.Sum(Entry(data, I), (I, 1, n)) / n
        definitions.setdefault(sample_mean, average)
        ctx = Context(domains, indexed=True).extend(definitions={sample_mean: average})
        claimed = sp.Tuple(*(to_normal_form(part, ctx) if data in part.free_symbols else part for part in claimed))
        for total in (total for total in claimed.atoms(sp.Sum) if total.limits == ((I, 1, n),)):
            term = total.function.xreplace({Entry(data, I): variable})
            if data not in term.free_symbols and express_in_statistics(term, family):
                claimed = claimed.xreplace({total: n * compute_expectation(term, convention)})
    scope = replace(convention.scope, domains=domains, definitions=convention.scope.definitions | definitions)
    estimates = _derive_estimates(convention, symbols)
    return Comparison(tuple(claimed), tuple(substitute(operand, estimates) for operand in claim.operands), scope)


def _derive_estimates(convention: Convention, symbols: Symbols) -> dict[Expr, Expr]:
    """Return the closed MLE in the claimant's S and n. Without one, each parameter stands for its own estimate."""
    family, sums = convention.family, make_substitution(convention.statistics, symbols.sums)
    sample = get_extras(family).sample
    if sample.remaining or len(sample.estimates) < len(family.spec.parameters):
        if family.curved:
            raise Undecided("the MLE has no closed form for this curved family")
        return {}
    averages = (
        sums[t] / symbols.sample_size if t in sums else compute_expectation(t, convention) for t in family.statistics
    )
    values = make_substitution(sample.averages, averages)
    return {parameter: substitute(estimate, values) for parameter, estimate in sample.estimates.items()}
