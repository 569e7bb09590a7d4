"""The bias, variance and efficiency of an estimator that is a function of S."""

from contextlib import suppress
from dataclasses import dataclass, replace

import sympy as sp

from expfam_sym.derivation.extras import get_extras
from expfam_sym.derivation.family import Family
from expfam_sym.derivation.naming import make_substitution
from expfam_sym.derivation.questions.density import compute_expectation
from expfam_sym.derivation.questions.estimands import Estimand
from expfam_sym.derivation.questions.exact import compute_derivative, select_binding_conditions, simplify_exactly
from expfam_sym.derivation.questions.sums import (
    SumDistribution,
    derive_sum_density,
    get_size_symbol,
    get_sum_symbols,
    make_sample_context,
)
from expfam_sym.derivation.questions.umvue_arrays import correct_quadratic_bias
from expfam_sym.derivation.questions.umvue_transforms import add_constants
from expfam_sym.errors import Undecided
from expfam_sym.symbolic.arrays import Expr, depends_on
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.rational import count_nodes
from expfam_sym.symbolic.simplify import simplify_expression


@dataclass(frozen=True)
class Performance:
    """Exact properties of an estimator at sample size n. A field is None where it has no closed form.

    Attributes
    ----------
    estimator, mean, bias, variance, mean_squared_error : Expr or None
    bound : Expr or None
        The Cramér–Rao bound on the variance of an unbiased estimator of the same estimand.
    efficiency : Expr or None
        `bound` over `mean_squared_error`. It can exceed 1 only for a biased estimator.
    first_order_bias : Expr or None
        The term of order 1/n in the bias of the MLE, for one statistic.
    conditions : tuple of Expr
        Where all of these are finite.
    """

    estimator: Expr
    mean: Expr | None = None
    bias: Expr | None = None
    variance: Expr | None = None
    mean_squared_error: Expr | None = None
    bound: Expr | None = None
    efficiency: Expr | None = None
    first_order_bias: Expr | None = None
    conditions: tuple[Expr, ...] = ()


def derive_mle(family: Family, function: Expr) -> Expr:
    """Return the MLE of a function of the parameters, in n and S, by invariance."""
    sample, n = get_extras(family).sample, get_size_symbol(family)
    if not sample.estimates or sample.remaining:
        raise Undecided("the MLE has no closed form")
    averages = make_substitution(sample.averages, (total / n for total in get_sum_symbols(family)))
    return substitute(substitute(function, sample.estimates), averages)


def derive_unconstrained_mle(family: Family, function: Expr) -> Expr:
    """As `derive_mle`, but undecided where the range of the parameters can move the maximum to its boundary."""
    if family.image or any(domain.discrete for domain in family.spec.parameters.values()):
        raise Undecided("the parameters cover only a part of the natural space, so the MLE may lie on its boundary")
    return derive_mle(family, function)


def assess_mle(family: Family, estimand: Estimand) -> Performance:
    if not family.scalar:
        with suppress(Undecided):
            result = correct_quadratic_bias(family, estimand)
            mean = simplify_expression(estimand.expression + result.mle_bias, result.context)
            return Performance(result.mle, mean, result.mle_bias)
    performance = Performance(derive_unconstrained_mle(family, estimand.expression))
    with suppress(Undecided):
        total = add_constants(derive_sum_density(family, get_size_symbol(family)), estimand)
        estimator = min(
            simplify_expression(performance.estimator, total.density.context), performance.estimator, key=count_nodes
        )
        performance = assess_estimator(family, estimand, estimator, total)
    if performance.bias is None and len(family.blocks) == 1:
        return replace(performance, first_order_bias=_compute_first_order_bias(family, estimand))
    return performance


def assess_estimator(family: Family, estimand: Estimand, estimator: Expr, total: SumDistribution) -> Performance:
    ctx, target = total.density.context, estimand.expression
    performance = Performance(estimator, bound=_compute_bound(family, target, total))
    if estimator.has(sp.Piecewise):
        return performance
    in_variables = substitute(estimator, total.in_variables)
    conditions: list[Expr] = []
    with suppress(Undecided):
        mean = compute_expectation(in_variables, total.density)
        conditions += mean.conditions
        performance = replace(performance, mean=mean.value, bias=simplify_exactly(mean.value - target, ctx))
        square = compute_expectation(in_variables**2, total.density)
        conditions += square.conditions
        error = simplify_exactly(square.value - 2 * target * mean.value + target**2, ctx)
        performance = replace(
            performance,
            variance=simplify_exactly(square.value - mean.value**2, ctx),
            mean_squared_error=error,
            efficiency=None if performance.bound is None else simplify_exactly(performance.bound / error, ctx),
        )
    full_ctx = make_sample_context(family, 1).extend(estimand.constants)
    conditions = [c for c in conditions if not depends_on(c, total.density.variables)]
    return replace(performance, conditions=select_binding_conditions(conditions, full_ctx))


def _compute_bound(family: Family, target: Expr, total: SumDistribution) -> Expr | None:
    sample, ctx = get_extras(family).sample, total.density.context
    if sample.bound is None:
        return None
    gradient = sp.Matrix([compute_derivative(target, p, ctx) for p in family.spec.parameters])
    return simplify_exactly((gradient.T * sample.bound * gradient)[0, 0].xreplace({sample.size: total.size}), ctx)


def _compute_first_order_bias(family: Family, estimand: Estimand) -> Expr | None:
    """By the delta method it is V(μ) ∂²g/∂μ² / (2n), where ∂/∂μ is ∂/∂p over ∂μ/∂p."""
    if not family.scalar or family.mean_classical is None or family.fisher is None or len(family.spec.parameters) > 1:
        return None
    ctx, (parameter,) = family.context.extend(estimand.constants), family.spec.parameters
    mean_derivative, derivative = compute_derivative(family.mean_classical[0], parameter, ctx), estimand.expression
    for _ in range(2):
        derivative = simplify_expression(compute_derivative(derivative, parameter, ctx) / mean_derivative, ctx)
    return simplify_expression(
        family.express_in_parameters(family.fisher[0, 0]) * derivative / 2, ctx
    ) / get_size_symbol(family)
