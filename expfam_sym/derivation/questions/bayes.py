"""Bayesian updating with a named prior: the named posterior, its mean and the predictive distribution."""

from contextlib import suppress
from dataclasses import dataclass, replace

import sympy as sp

from expfam_sym.derivation.array_integrals import integrate_exponent
from expfam_sym.derivation.cases import expand_log_density
from expfam_sym.derivation.family import Blocks, Family
from expfam_sym.derivation.naming import make_substitution
from expfam_sym.derivation.questions.density import Density, ExpectedValue, compute_expectation
from expfam_sym.derivation.questions.exact import exponentiate_log, select_binding_conditions, simplify_exactly
from expfam_sym.derivation.questions.named import (
    NamedDistribution,
    bind_family,
    compute_log_density,
    load_catalog_spec,
    match_catalog,
    match_family,
)
from expfam_sym.derivation.questions.performance import derive_mle
from expfam_sym.derivation.questions.priors import NamedPrior
from expfam_sym.derivation.questions.sums import get_size_symbol, get_sum_symbols
from expfam_sym.derivation.terms import sort_terms
from expfam_sym.errors import Undecided
from expfam_sym.symbolic.arrays import Each, Entry, Expr, I, depends_on, inner_product, is_array
from expfam_sym.symbolic.calculus import make_symbol_like, substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Counts, Integers, list_points
from expfam_sym.symbolic.normal_form import expand_log, to_normal_form
from expfam_sym.symbolic.rational import count_nodes
from expfam_sym.symbolic.simplify import exponentiate_expression, simplify_expression


@dataclass(frozen=True)
class PosteriorMean:
    """E[`quantity` | data] = `value`. With a `weight` w, that is w·`estimate` + (1 − w)·`prior_mean`."""

    quantity: Expr
    value: Expr
    conditions: tuple[Expr, ...] = ()
    weight: Expr | None = None
    estimate: Expr | None = None  # the MLE
    prior_mean: Expr | None = None


@dataclass(frozen=True)
class Predictive:
    """The distribution of one more observation, in symbols that stand for the posterior's parameters."""

    symbols: dict[Expr, Expr]
    density: Expr
    distribution: NamedDistribution | None


class NoNamedPosteriorError(Undecided):
    """The product of the prior and the likelihood matches no catalog family."""


@dataclass(frozen=True)
class BayesUpdate:
    prior: NamedPrior
    statistics: Blocks  # what S sums: T, or all k counts of a multinomial
    sums: Blocks
    log_likelihood: Expr  # in the prior's variables, less the sum of C
    posterior: NamedDistribution
    context: Context


def derive_posterior(family: Family, prior: NamedPrior) -> BayesUpdate:
    """Multiply the prior by the likelihood of n observations, and recognise the product in the catalog."""
    if family.remainder is None:
        raise Undecided("the likelihood's normaliser has no closed form, so the posterior is no catalog family")
    n, sums, statistics = get_size_symbol(family), get_sum_symbols(family), family.statistics
    log_likelihood = sp.Add(*map(inner_product, family.natural, sums)) - n * family.remainder
    means = [substitute(mean, family.other) for mean in family.mean_classical or statistics]
    (x, domain), *_ = family.spec.variables.items()
    if isinstance(domain, Counts) and statistics == (Each(Entry(x, I), (I, 1, domain.k - 1)),):
        # Courses count all k categories. log f − C is linear in the counts, so it sums to its value at their total.
        statistics, sums, means = (x,), (make_symbol_like(x, sums[0].name),), [x]
        log_likelihood = substitute(_drop_constants(family.log_density, family), {x: sums[0]})
    ctx = prior.density.context.extend(
        {n: Integers(sp.Integer(2), sp.oo)}, make_substitution(sums, (n * m for m in means))
    )
    log_likelihood = simplify_expression(substitute(log_likelihood, prior.parameters), ctx)
    posterior = _match_posterior(
        prior, Density(prior.density.variables, prior.density.log_density + log_likelihood, ctx)
    )
    return BayesUpdate(prior, statistics, sums, log_likelihood, posterior, ctx)


def _drop_constants(log_density: Expr, family: Family) -> Expr:
    terms = sort_terms(
        to_normal_form(log_density, family.context), family.spec.parameters, family.spec.variables, family.context
    )
    return sp.Add(*(inner_product(a, b) for a, b in terms.list_pairs()))


def _match_posterior(prior: NamedPrior, density: Density) -> NamedDistribution:
    posterior = (prior.distribution and match_family(prior.distribution.name, density)) or match_catalog(density)
    if posterior is None:
        raise NoNamedPosteriorError(
            "the prior is not conjugate: its product with the likelihood is no catalog family. A prior may be put on "
            "a function of a parameter, as in 'sigma^2 ~ inverse_gamma(a, b)'"
        )
    return replace(posterior, variable=substitute(posterior.variable, prior.targets))


def _make_posterior_density(update: BayesUpdate) -> Density:
    if load_catalog_spec(update.posterior.name).normalize:
        raise Undecided(f"the normaliser of {update.posterior.name} has no closed form")
    variables = update.prior.density.variables
    return Density(variables, compute_log_density(update.posterior, tuple(variables), update.context), update.context)


def derive_posterior_means(family: Family, update: BayesUpdate) -> list[PosteriorMean]:
    """Return the posterior mean of each variable of the prior, and that of E[T] if it alone is a weighted average."""
    prior, posterior = update.prior, _make_posterior_density(update)
    if any(map(is_array, prior.targets)):
        # In the catalog's own symbols the mean is short; simplifying inverses of sums of matrices is not.
        template = bind_family(update.posterior.name, {}, tuple(prior.targets))
        values = make_substitution(template.parameters, update.posterior.parameters.values())
        ctx = update.context.extend(template.parameters)
        generic = Density(posterior.variables, expand_log_density(template.density, template, ctx), ctx)
        means = {x: _find_tabulated_mean(x, generic) for x in prior.targets}
        return [PosteriorMean(x, substitute(mean.value, values)) for x, mean in means.items() if mean is not None]
    results = []
    for quantity in prior.targets.values():
        with suppress(Undecided):
            results.append(_derive_posterior_mean(family, update, posterior, quantity))
    if len(family.blocks) == 1 and family.mean_classical and not any(result.weight for result in results):
        with suppress(Undecided):
            result = _derive_posterior_mean(family, update, posterior, family.mean_classical[0])
            results += [result] if result.weight else []
    return results


def _find_tabulated_mean(variable: Expr, density: Density) -> ExpectedValue | None:
    integral = integrate_exponent(density.log_density, density.variables, density.context)
    if (
        integral is None
        or variable not in integral.moments
        or depends_on(integral.moments[variable][0], density.variables)
    ):
        return None
    return ExpectedValue(simplify_expression(integral.moments[variable][0], density.context), ())


def _compute_mean(function: Expr, density: Density) -> ExpectedValue:
    """Return the mean, with the conditions that it needs beyond those of the density itself."""
    if len(density.variables) == 1:
        return compute_expectation(function, density)
    if tabulated := _find_tabulated_mean(function, density):
        return tabulated
    mean, mass = compute_expectation(function, density), compute_expectation(sp.S.One, density)
    return replace(mean, conditions=tuple(c for c in mean.conditions if c not in mass.conditions))


def _derive_posterior_mean(family: Family, update: BayesUpdate, posterior: Density, quantity: Expr) -> PosteriorMean:
    prior, ctx = update.prior, update.context
    function = substitute(quantity, prior.parameters)
    mean = _compute_mean(function, posterior)
    result = PosteriorMean(quantity, mean.value, select_binding_conditions(mean.conditions, ctx))
    if prior.distribution is None or prior.distribution.name != update.posterior.name:
        return result
    with suppress(Undecided):
        prior_mean = _compute_mean(function, replace(prior.density, context=ctx))
        estimate = simplify_expression(derive_mle(family, quantity), ctx)
        weight = simplify_exactly((mean.value - prior_mean.value) / (estimate - prior_mean.value), ctx)
        if not depends_on(weight, update.sums):
            conditions = select_binding_conditions((*prior_mean.conditions, *mean.conditions), ctx)
            return PosteriorMean(quantity, mean.value, conditions, weight, estimate, prior_mean.value)
    return result


def derive_log_marginal_likelihood(update: BayesUpdate) -> Expr:
    """Return log p(data) less the sum of C: prior times likelihood over posterior, at any parameter value."""
    if update.prior.distribution is None or load_catalog_spec(update.prior.distribution.name).normalize:
        raise Undecided("the prior is improper or has no closed normaliser, so the data have no marginal likelihood")
    variables, ctx = tuple(update.prior.targets), update.context
    log_prior = compute_log_density(update.prior.distribution, variables, ctx)
    return _cancel_variables(log_prior + update.log_likelihood, _make_posterior_density(update))


def derive_predictive(family: Family, update: BayesUpdate) -> Predictive:
    """Update the posterior by one more observation. The ratio of the two normalisers is its predictive density."""
    variables, posterior = tuple(update.prior.targets), update.posterior
    template = bind_family(posterior.name, {}, variables)
    if template.normalize or template.known or family.log_density is None:
        raise Undecided(f"the predictive is derived for a posterior with a closed normaliser, unlike {posterior.name}")
    subscript = get_size_symbol(family).name
    renaming = {
        symbol: make_symbol_like(symbol, f"{_get_stem(update, name)}_{subscript}")
        for symbol, name in zip(template.parameters, posterior.parameters, strict=True)
    }
    ctx = update.context.extend({renaming[s]: domain.xreplace(renaming) for s, domain in template.parameters.items()})
    current = replace(posterior, parameters=dict(zip(posterior.parameters, renaming.values(), strict=True)))
    log_joint = compute_log_density(current, variables, ctx) + substitute(family.log_density, update.prior.parameters)
    joint = Density(update.prior.density.variables, log_joint, ctx)
    if (updated := match_family(posterior.name, joint)) is None:
        raise Undecided(f"one more observation does not keep the posterior in the family {posterior.name}")
    log_density = _cancel_variables(log_joint, replace(joint, log_density=compute_log_density(updated, variables, ctx)))
    (x, domain), *other_variables = family.spec.variables.items()
    if not other_variables and domain == Integers(sp.S.Zero, sp.S.One):
        # On two points every log-density is linear, which removes its gamma functions.
        failure, success = (
            expand_log(exponentiate_log(substitute(log_density, {x: k}), ctx), ctx) for k in list_points(domain) or ()
        )
        log_density = x * success + (1 - x) * failure
    distribution = match_catalog(Density(family.spec.variables, log_density, ctx))
    density = min(exponentiate_expression(log_density, ctx), exponentiate_log(log_density, ctx), key=count_nodes)
    return Predictive(make_substitution(renaming.values(), posterior.parameters.values()), density, distribution)


def _get_stem(update: BayesUpdate, name: str) -> str:
    """Return the user's letter for a hyperparameter, without its subscript, or else the catalog's."""
    prior = update.prior.distribution
    stems = (
        [value.name.rstrip("_0") if value.is_symbol else None for value in prior.parameters.values()] if prior else []
    )
    is_usable = prior and prior.name == update.posterior.name and all(stems) and len(set(stems)) == len(stems)
    return str(stems[list(prior.parameters).index(name)]) if prior and is_usable else name


def _cancel_variables(log_joint: Expr, posterior: Density) -> Expr:
    difference = simplify_expression(log_joint - posterior.log_density, posterior.context)
    if depends_on(difference, posterior.variables):
        raise Undecided("the parameters did not cancel from the ratio of the joint density to the posterior")
    return difference
