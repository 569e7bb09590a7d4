"""Verify the generating functions, the estimates, the GLM view and the conjugate prior, as identities in A."""

from collections.abc import Collection, Iterator

import sympy as sp
from flint import arb, arb_mat

from expfam_sym.derivation.extras import get_extras
from expfam_sym.derivation.family import Family
from expfam_sym.symbolic.arrays import Expr, Symmetric, inner_product, is_array
from expfam_sym.symbolic.ball_functions import Ball
from expfam_sym.symbolic.balls import BallEvaluator, use_precision
from expfam_sym.symbolic.calculus import compute_differential, make_symbol_like, substitute
from expfam_sym.symbolic.domains import POSITIVE, Domain, Integers, Interval, Simplex, Spd, list_points
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.verification.assignments import PRECISION
from expfam_sym.verification.check import Check, Method, Status
from expfam_sym.verification.comparison import Effort, Equality, Scope, check_equality, compare_values, merge_checks
from expfam_sym.verification.family import get_scopes, limit_to_premises
from expfam_sym.verification.identities import sum_inner_products
from expfam_sym.verification.reduction import prove_integral
from expfam_sym.verification.scopes import FamilyScopes
from expfam_sym.verification.structure import list_free_entries
from expfam_sym.verification.totals import generate_totals

SAMPLE_SIZES = Integers(sp.S.One, sp.oo)
PRIOR_COUNTS = Interval(sp.Integer(10), sp.Integer(14))  # enough for the prior to be proper, and easy to integrate
type Result = Equality | Check


def _list_other(family: Family, symbols: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return tuple(family.other[symbol] for symbol in symbols)


def _generate_cumulant_results(family: Family, scopes: FamilyScopes) -> Iterator[Result]:
    if (cumulants := get_extras(family).cumulants) is None or family.mean is None:
        return
    # With s = θ_q − θ, both θ and θ + s are in the natural space.
    shifts = {
        s: other - theta
        for s, theta, other in zip(cumulants.arguments, family.thetas, _list_other(family, family.thetas), strict=True)
    }
    scope, name = scopes.natural.extend(definitions=shifts), "generating function"
    cgf = scopes.copy_to_other(family.log_partition) - family.log_partition
    yield Equality(name, "the cgf", cumulants.cgf, cgf, scope)
    yield Equality(name, "the mgf", cumulants.mgf, sp.exp(cgf, evaluate=False), scope)
    if cumulants.variable_mgf is not None:
        x, s, mgf = cumulants.variable_mgf
        theta = family.thetas[family.statistics.index(x)]
        shifted = substitute(family.log_partition, {theta: theta + s})
        # A small shift of one block stays in the natural space. A whole one is far cheaper to prove.
        fraction = sp.Rational(1, 1000) if family.blocks[1:] else sp.S.One
        scope = scopes.classical.extend(definitions={s: fraction * (family.other[theta] - theta)})
        yield Equality(name, f"the mgf of {x}", mgf, sp.exp(shifted - family.log_partition, evaluate=False), scope)
    for position, (theta, derivative) in enumerate(zip(family.thetas, family.mean, strict=True)):
        for order in range(2, max(cumulants.higher, default=0) + 1):
            derivative = compute_differential(derivative, {theta: sp.S.One})
            if order in cumulants.higher:
                claimed = cumulants.higher[order][position]
                yield Equality(
                    "cumulants", f"cumulant {order} of block {position + 1}", claimed, derivative, scopes.natural
                )
    if (total := get_extras(family).shifted_sum) is not None:
        (x,) = family.spec.variables
        expected = (total.index + 1) * substitute(sp.exp(family.log_density, evaluate=False), {x: total.index + 1})
        scope = scopes.classical.extend({total.index: total.domain})
        yield Equality("direct sum", "μ times a term", family.mean[0] * total.term, expected, scope)


def _generate_sample_results(family: Family, scopes: FamilyScopes) -> Iterator[Result]:
    sample = get_extras(family).sample
    scope = scopes.classical.extend({sample.size: SAMPLE_SIZES})
    if sample.log_likelihood is not None:
        at_observation = scope.extend(definitions=dict(zip(sample.averages, family.statistics, strict=True)))
        # Adding n A to both sides cancels it term by term, so that the proof need not split on its signs.
        terms = (sample.log_likelihood, sample.size * family.remainder)
        claimed = sp.Add(*(sp.expand_mul(term, deep=False) for term in terms))
        yield Equality(
            "likelihood", "the log-likelihood plus n A", claimed, sample.size * family.exponent, at_observation
        )
    if family.mean_classical is not None:
        # Data whose average is a member's mean are likeliest under that member.
        at_mean = scope.extend(definitions=dict(zip(sample.averages, family.mean_classical, strict=True)))
        for number, equation in enumerate((*sample.equations, *sample.remaining), 1):
            yield Equality("estimates", f"a side of likelihood equation {number}", equation.lhs, equation.rhs, at_mean)
        for parameter, value in sample.estimates.items():
            yield Equality("estimates", f"the estimate of {parameter}", value, parameter, at_mean)
    if sample.bound is not None and family.fisher_classical is not None:
        for i in range(sample.bound.rows):
            for j in range(sample.bound.rows):
                products = (sample.bound[i, k] * family.fisher_classical[k, j] for k in range(sample.bound.rows))
                yield Equality(
                    "Cramér–Rao bound",
                    "its product with the information",
                    sample.size * sp.Add(*products),
                    sp.Integer(i == j),
                    scope,
                )


def _generate_glm_results(family: Family, scopes: FamilyScopes) -> Iterator[Result]:
    if (glm := get_extras(family).glm) is None or family.mean_classical is None:
        return
    form, spec = glm.dispersion, family.spec
    values = {glm.mu: family.mean_classical[family.statistics.index(glm.response)]}
    values |= {glm.theta: form.natural, form.symbol: form.value} if form else {glm.theta: family.natural[0]}
    cumulant, scope = form.cumulant if form else family.log_partition, scopes.classical

    def substitute_values(expr: Expr) -> Expr:
        return substitute(expr, values)

    yield Equality("link", "the inverse link", substitute_values(glm.inverse_link), values[glm.mu], scope)
    if glm.link is not None:
        yield Equality("link", "the link", substitute_values(glm.link), values[glm.theta], scope)
    fit = inner_product(glm.theta, glm.response) - cumulant
    if form is not None:
        yield Equality(
            "dispersion form", "log f", substitute_values(fit / form.symbol + form.rest), family.log_density, scope
        )
    if glm.variance is not None:
        slope = compute_differential(glm.inverse_link, {glm.theta: sp.S.One})
        yield Equality("variance function", "V(μ)", substitute_values(glm.variance), substitute_values(slope), scope)
    x, domain = next(iter(spec.variables.items()))
    if glm.margin is not None and family.log_density is not None:
        sides = sp.log(1 + sp.exp(-glm.margin)), -family.log_density
        for value in list_points(domain) or ():
            claimed, expected = (substitute(side, {x: value}) for side in sides)
            yield Equality("margin", f"the loss at {value}", claimed, expected, scope)
    if glm.deviance is not None and not is_array(glm.mu):
        # The deviance is 0 at μ = y, and changes as −2 times the fit. The second member's mean stands for y.
        inverse = {x: scopes.copy_to_other(values[glm.mu])} if glm.response == x else {}
        slope = compute_differential(
            glm.deviance, {glm.mu: compute_differential(glm.inverse_link, {glm.theta: sp.S.One})}
        )
        expected = 2 * (glm.mu - glm.response)
        slope, expected = (substitute(substitute_values(side), inverse) for side in (slope, expected))
        yield Equality("deviance", "its slope in θ", slope, expected, scope)
        if inverse:
            yield Equality(
                "deviance",
                "its value at μ = y",
                substitute_values(substitute(glm.deviance, {x: glm.mu})),
                sp.S.Zero,
                scope,
            )


def _generate_prior_results(family: Family, scopes: FamilyScopes) -> Iterator[Result]:
    prior, sample, name = get_extras(family).prior, get_extras(family).sample, "conjugate prior"
    if prior.kernel is None:
        return
    means = tuple(map(scopes.copy_to_other, family.mean_classical or family.statistics))
    values = {total: prior.count * mean for total, mean in zip(prior.totals, means, strict=True)}
    values |= dict(zip(sample.averages, means, strict=True))
    scope = scopes.classical.extend({prior.count: PRIOR_COUNTS, sample.size: SAMPLE_SIZES}, values)
    exponent = sum_inner_products(prior.totals, family.natural) - prior.count * family.remainder
    kernel = sp.exp(exponent, evaluate=False) * (1 if prior.jacobian is None else prior.jacobian)
    if prior.jacobian is not None:
        yield _check_jacobian(family, scopes, prior.jacobian)  # first: it is numeric, which spares the proofs below
    yield Equality(name, "the kernel", prior.kernel, kernel, scope)
    if prior.log_kernel is not None:
        yield Equality(name, "the kernel in θ", prior.log_kernel, exponent, scope)
    for total, average in zip((*prior.totals, prior.count), (*sample.averages, sp.S.One), strict=True):
        yield Equality(name, f"the update of {total.name}", prior.update[total], total + sample.size * average, scope)
    if prior.log_normaliser is not None:
        normalizer = sp.exp(prior.log_normaliser, evaluate=False)
        gain = substitute(prior.log_normaliser, prior.update) - prior.log_normaliser
        yield Equality(name, "the marginal likelihood", prior.log_marginal, gain, scope)
        yield Equality(name, "the normaliser", prior.normaliser, normalizer, scope)
        yield from _check_prior_normalizer(family, scopes, normalizer, scope)


def _check_prior_normalizer(family: Family, scopes: FamilyScopes, normalizer: Expr, scope: Scope) -> Iterator[Result]:
    prior, name, parameters = get_extras(family).prior, "marginal likelihood", family.spec.parameters
    algebra = ExactAlgebra(family.spec.known | {prior.count: POSITIVE}, prior.conditions)
    integral = prove_integral(prior.kernel, parameters, algebra)
    if integral is not None and all(map(algebra.decide, integral.conditions)):
        yield Equality(
            name,
            "the normaliser",
            normalizer,
            integral.value,
            Scope([algebra], scope.domains, scope.conditions, scope.definitions),
        )
        return
    needed = {s: value for s, value in scope.definitions.items() if s in (*prior.totals, *family.other.values())}
    outer = Scope((), scope.domains, scope.conditions, needed)
    for total in generate_totals(prior.kernel, parameters, outer, max_count=1):
        with use_precision(PRECISION):
            is_right = total.evaluator.evaluate(normalizer).overlaps(total.value)
        detail = f"the normaliser {'agrees' if is_right else 'disagrees'} with the direct integral"
        yield Check(name, Status.NUMERIC if is_right else Status.FAILED, total.method, detail)


def _generate_unit_directions(value: Ball, symbol: Expr, domain: Domain) -> Iterator[Ball]:
    """Yield a direction for each coordinate: the upper triangle of a symmetric matrix, k − 1 entries of a simplex."""
    if not domain.shape:
        yield arb(1)
        return
    for i in range(value.nrows() - isinstance(domain, Simplex)):
        for j in range(i if isinstance(symbol, Symmetric) else 0, value.ncols()):
            direction = value * 0
            direction[i, j] = 1
            if isinstance(domain, Simplex | Spd):
                direction[(value.nrows() - 1, 0) if isinstance(domain, Simplex) else (j, i)] = (
                    -1 if isinstance(domain, Simplex) else 1
                )
            yield direction


def _check_jacobian(family: Family, scopes: FamilyScopes, jacobian: Expr) -> Check:
    assert scopes.classical.first_point is not None
    evaluator, rows = scopes.classical.first_point[1], []
    with use_precision(PRECISION):
        for parameter, domain in family.spec.parameters.items():
            symbol = make_symbol_like(parameter, "_direction")
            slopes = [compute_differential(block, {parameter: symbol}) for block in family.natural]
            for direction in _generate_unit_directions(evaluator.evaluate(parameter), parameter, domain):
                values = {s: v for s, v in evaluator.cache.items() if s.is_symbol} | {symbol: direction}
                rows.append(list_free_entries(family, list(map(BallEvaluator(values).evaluate, slopes))))
        is_right = compare_values(evaluator.evaluate(jacobian), abs(arb_mat(rows).det()))
    detail = f"the Jacobian {'agrees' if is_right else 'disagrees'} with the determinant of θ's derivatives at a point"
    return Check("conjugate prior", Status.NUMERIC if is_right else Status.FAILED, Method.ENCLOSURE, detail)


# By the name of the result in `Extras`.
PARTS = {
    "cumulants": _generate_cumulant_results,
    "sample": _generate_sample_results,
    "glm": _generate_glm_results,
    "prior": _generate_prior_results,
}


def verify_extras(family: Family, parts: Collection[str] = tuple(PARTS)) -> tuple[Check, ...]:
    """Return a check for each of these results that the family has. They rest on the checks of `verify_family`."""
    scopes = get_scopes(family)
    results = (result for name, generate in PARTS.items() if name in parts for result in generate(family, scopes))
    checks: list[Check] = []
    for result in results:
        # A check is as weak as its weakest part, so after one failed proof the others would change nothing.
        is_unproved = any(check.name == result.name and check.status is not Status.PROVED for check in checks)
        effort = Effort.ONE_POINT_THEN_PROOF if is_unproved else Effort.PROOF_THEN_ONE_POINT
        checks.append(check_equality(result, effort) if isinstance(result, Equality) else result)
    return tuple(limit_to_premises(check, scopes.premises) for check in merge_checks(checks))
