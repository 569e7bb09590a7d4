"""For one parameter: the monotone likelihood ratio, the UMP test and the exact confidence interval."""

from contextlib import suppress
from dataclasses import dataclass, replace

import sympy as sp

from expfam_sym.derivation.family import Family
from expfam_sym.derivation.naming import choose_free_name
from expfam_sym.derivation.questions.density import Density, find_antidifference_factor
from expfam_sym.derivation.questions.exact import (
    compute_derivative,
    exponentiate_log,
    require_identity,
    rewrite_hyperbolic_functions,
)
from expfam_sym.derivation.questions.identification import identify_density
from expfam_sym.derivation.questions.named import NamedDistribution, compute_log_density
from expfam_sym.derivation.questions.sums import (
    derive_sum_density,
    derive_sum_distribution,
    get_size_symbol,
    get_sum_symbols,
)
from expfam_sym.errors import Undecided
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import Expr, is_array, make_scalar
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.domains import Integers, Interval
from expfam_sym.symbolic.normal_form import expand_log
from expfam_sym.symbolic.simplify import simplify_expression


@dataclass(frozen=True)
class UmpTest:
    """The uniformly most powerful test of `parameter` ≤ `null_value` against `parameter` > `null_value`.

    Attributes
    ----------
    parameter, null_value : Expr
    derivative : Expr
        dθ/d`parameter`, whose sign is proved.
    direction : int
        1 if the likelihood ratio increases with S and the test rejects for large S; -1 for the reverse.
    null_distribution : NamedDistribution or None
        That of S at `null_value`, from which the critical value is taken.
    """

    parameter: Expr
    null_value: Expr
    derivative: Expr
    direction: int
    null_distribution: NamedDistribution | None


@dataclass(frozen=True)
class ExactInterval:
    """An equal-tailed interval of level 1 − α for `lower.variable`, which is the parameter or a function of it.

    Its limits are the α/2 quantile of `lower` and the 1 − α/2 quantile of `upper`. They differ if S is discrete.
    """

    lower: NamedDistribution
    upper: NamedDistribution


def derive_ump_test(family: Family) -> UmpTest:
    (parameter, domain), *other_parameters = family.spec.parameters.items()
    if other_parameters or len(family.blocks) > 1 or is_array(parameter) or not family.scalar:
        raise Undecided("a monotone likelihood ratio needs one scalar parameter and one scalar statistic")
    derivative = simplify_expression(compute_derivative(family.natural[0], parameter, family.context), family.context)
    direction = family.context.infer_sign(derivative, proved=True)
    if direction is None or not isinstance(domain, Interval | Integers):
        raise Undecided(f"θ was not proved monotone in {parameter.name}: its derivative is {to_text(derivative)}")
    name = f"{parameter.name}_0" if parameter.name.isalpha() else choose_free_name("q_0 r_0", family)
    null_value, null_distribution = make_scalar(name if name not in family.spec.names else f"{name}0"), None
    with suppress(Undecided):
        null_distribution = _substitute_into(derive_sum_distribution(family), {parameter: null_value})
    return UmpTest(parameter, null_value, derivative, direction, null_distribution)


def derive_exact_interval(family: Family) -> ExactInterval:
    """Invert the two one-sided tests. As a function of the parameter, a tail of S is a distribution function.

    The derivative of P(S ≥ s) in θ is E[(S − nμ); S ≥ s], which is R(s) f(s) for an antidifference factor R.
    """
    test, n = derive_ump_test(family), get_size_symbol(family)
    total, (s,) = derive_sum_density(family, n), get_sum_symbols(family)
    ((variable, support),), (inversion,) = total.density.variables.items(), total.inversions
    ctx = total.density.context
    if family.mean_classical is None:
        raise Undecided("the mean of T has no closed form")
    mean = n * rewrite_hyperbolic_functions(family.mean_classical[0])
    factor = find_antidifference_factor(total.in_variables.get(s, s) - mean, total.density)
    if factor is None:
        raise Undecided("the derivative of the tail probability of S has no closed form")
    if isinstance(support, Integers):
        # At a bound of the support one tail is 1, and the corresponding limit is a bound of the parameter.
        ctx = replace(ctx.extend({variable: Integers(support.lo + 1, support.hi - 1)}), parent=None)
    log_density = total.density.log_density + expand_log(factor, ctx) + expand_log(test.derivative, ctx)
    distribution = identify_density(Density(family.spec.parameters, log_density, ctx))
    if distribution is None:
        raise Undecided(f"the tail probability of S is no catalog distribution function of {test.parameter.name}")
    derivative = compute_derivative(distribution.variable, test.parameter, ctx)
    named_log_density = compute_log_density(distribution, (distribution.variable,), ctx) + expand_log(derivative, ctx)
    require_identity(exponentiate_log(named_log_density - log_density, ctx), sp.S.One, ctx, "the tail probability of S")
    limits = [distribution, distribution]
    if support.discrete:
        is_increasing = test.direction == ctx.infer_sign(inversion.step * derivative)
        limits[is_increasing] = _substitute_into(distribution, {variable: variable + 1})
    index = {variable: (s - inversion.offset) / inversion.step} if total.in_variables else {}
    return ExactInterval(*(_substitute_into(limit, index) for limit in limits))


def _substitute_into(distribution: NamedDistribution, values: dict[Expr, Expr]) -> NamedDistribution:
    parameters = {name: substitute(value, values) for name, value in distribution.parameters.items()}
    return replace(distribution, parameters=parameters)
