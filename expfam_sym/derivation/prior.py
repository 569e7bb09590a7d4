"""The conjugate prior: the density over θ that is proportional to e^(χ·θ − ν A(θ)), and its normaliser."""

from dataclasses import dataclass, replace

import sympy as sp

from expfam_sym.derivation.array_integrals import integrate_exponent
from expfam_sym.derivation.convergence import make_positive_condition
from expfam_sym.derivation.family import Blocks, Family
from expfam_sym.derivation.integrals import Integral, SamplingStep
from expfam_sym.derivation.jacobian import compute_log_jacobian
from expfam_sym.derivation.naming import choose_free_name, make_block_symbols, make_substitution
from expfam_sym.derivation.sample import make_sample_size
from expfam_sym.symbolic.arrays import Each, Entry, Expr, I, Stacked, depends_on, inner_product, make_scalar
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Interval, Simplex
from expfam_sym.symbolic.functions import all_positive
from expfam_sym.symbolic.normal_form import to_normal_form
from expfam_sym.symbolic.rational import count_nodes
from expfam_sym.symbolic.simplify import exponentiate_expression, simplify_expression

MAX_EXPONENT_SIZE = 150  # nodes; the table of integrals has no row for a longer exponent


@dataclass(frozen=True)
class Prior:
    """A sample of n updates the hyperparameters (χ, ν) to (χ + ΣT, ν + n).

    The θ of a curved family has no density. Its `kernel` is the same function, as a density over the parameters.
    """

    totals: Blocks  # χ
    count: Expr  # ν
    update: dict[Expr, Expr]
    log_kernel: Expr | None = None  # in θ
    jacobian: Expr | None = None  # |det ∂θ/∂parameters|
    kernel: Expr | None = None  # as a density over the classical parameters, so with the Jacobian
    log_normaliser: Expr | None = None
    normaliser: Expr | None = None
    conditions: tuple[Expr, ...] = ()  # for the normaliser to be finite
    log_marginal: Expr | None = None  # of the sample, less the sum of C
    context: Context | None = None  # has sample values of χ and ν at which the prior is proper
    integral: Integral | None = None  # of the kernel, with its draws


def derive_prior(family: Family) -> Prior:
    totals, count = make_block_symbols("chi xi omega", family), make_scalar(choose_free_name("nu n_0 rho", family))
    n, averages = make_sample_size(family), make_block_symbols("T_bar t_bar", family)
    update = {chi: chi + n * t for chi, t in make_substitution(totals, averages).items()} | {count: count + n}
    prior = Prior(totals, count, update)
    if family.log_partition is not None:
        prior = replace(
            prior, log_kernel=sp.Add(*map(inner_product, totals, family.thetas)) - count * family.log_partition
        )
    log_jacobian = compute_log_jacobian(family)
    if family.remainder is None or (log_jacobian is None and not family.curved):
        return prior
    ctx = _make_context(family, totals, count)
    exponent = sp.Add(*map(inner_product, totals, family.natural)) - count * family.remainder
    if log_jacobian is not None:
        exponent += log_jacobian
        prior = replace(prior, jacobian=exponentiate_expression(log_jacobian, family.context))
    prior = replace(prior, kernel=exponentiate_expression(exponent, ctx), context=ctx)
    if not _is_worth_integrating(family, exponent):
        return prior
    integral = integrate_exponent(exponent, family.spec.parameters, ctx) or _integrate_over_simplex(
        exponent, family, totals, ctx
    )
    if integral is None or sp.false in integral.conditions:
        return prior
    value = simplify_expression(integral.log_value, ctx)
    return replace(
        prior,
        integral=integral,
        context=ctx,
        log_normaliser=value,
        normaliser=exponentiate_expression(value, ctx),
        conditions=integral.conditions,
        log_marginal=substitute(value, update) - value,
    )


def _integrate_over_simplex(exponent: Expr, family: Family, totals: Blocks, ctx: Context) -> Integral | None:
    """Dirichlet's integral, where a minimal T gives the last entry an exponent of its own."""
    (p, domain), *others = family.spec.parameters.items()
    if others or not isinstance(domain, Simplex) or family.scalar or len(totals) > 1:
        return None
    shape, limits = Entry(totals[0], I), (I, 1, domain.k - 1)
    last_term = to_normal_form(exponent - sp.Sum((shape - 1) * sp.log(Entry(p, I)), limits), ctx)
    last_shape = simplify_expression(last_term / sp.log(Entry(p, domain.k)) + 1, ctx)
    if depends_on(last_shape, [p]):
        return None
    value = sp.Sum(sp.loggamma(shape), limits) + sp.loggamma(last_shape)
    value -= sp.loggamma(simplify_expression(sp.Sum(shape, limits) + last_shape, ctx))
    draws = (SamplingStep(p, "dirichlet", (Stacked(totals[0], last_shape),), p, p),)
    return Integral(value, (all_positive(Each(shape, limits)), make_positive_condition(last_shape, ctx)), draws)


def _make_context(family: Family, totals: Blocks, count: Expr) -> Context:
    """The prior is proper when χ/ν is in the mean space, and ν is large enough for any base measure."""
    means = family.mean_classical or family.statistics
    values = {chi: count * substitute(mean, family.other) for chi, mean in make_substitution(totals, means).items()}
    return family.pair_context.extend({count: Interval(sp.Integer(8), sp.oo)}, values)


def _is_worth_integrating(family: Family, exponent: Expr) -> bool:
    """Return True if the parameters cover the natural space and the table of integrals may have a row."""
    parameters = family.spec.parameters
    special = (f for f in exponent.atoms(sp.Function) if not isinstance(f, sp.log | sp.exp | sp.Abs | sp.cosh))
    return (
        family.mean_classical is not None
        and (family.curved or family.image == ())
        and not family.conditions
        and len(parameters) <= 2
        and count_nodes(exponent) < MAX_EXPONENT_SIZE
        and not any(domain.discrete for domain in parameters.values())
        and not any(f.free_symbols & parameters.keys() for f in special)
    )
