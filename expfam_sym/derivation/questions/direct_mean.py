"""The mean of the variable, or of the first statistic, from the density itself and not from A."""

from contextlib import suppress
from dataclasses import dataclass

import sympy as sp

from expfam_sym.derivation.convergence import find_limit
from expfam_sym.derivation.family import Family
from expfam_sym.derivation.questions.density import Density, find_antidifference_factor
from expfam_sym.derivation.questions.exact import (
    compute_derivative,
    exponentiate_log,
    is_identically_zero,
    simplify_exactly,
)
from expfam_sym.derivation.questions.identification import identify_density
from expfam_sym.derivation.questions.named import NamedDistribution, compute_log_density, load_catalog_spec
from expfam_sym.errors import Undecided
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Integers, Interval
from expfam_sym.symbolic.normal_form import expand_log
from expfam_sym.symbolic.simplify import exponentiate_expression


@dataclass(frozen=True)
class SizeBiasedDensity:
    """`function`·f is `mean` times `density`, which is that of a named distribution and so has mass 1."""

    function: Expr
    mean: Expr
    density: Expr
    distribution: NamedDistribution


@dataclass(frozen=True)
class Antidifference:
    """(`function` − `mean`)·f is −(R f)′, or R f at x minus R f at x + 1, and R f vanishes at both bounds."""

    function: Expr
    mean: Expr
    factor: Expr  # R


def derive_direct_mean(family: Family) -> SizeBiasedDensity | Antidifference:
    (x, domain), *other_variables = family.spec.variables.items()
    if other_variables or not isinstance(domain, Interval | Integers) or family.log_density is None:
        raise Undecided("a direct mean is derived for one scalar variable with a closed normaliser")
    density = Density(family.spec.variables, family.log_density, family.context)
    candidates = {x: family.moments[x][0]} | dict(zip(family.statistics[:1], family.mean_classical or (), strict=False))
    for function, mean in candidates.items():
        if mean is not None and not any(e.has(sp.Piecewise, sp.oo) for e in (mean, density.log_density)):
            for method in (_derive_size_biased_density, _derive_antidifference):
                with suppress(Undecided):
                    if result := method(function, mean, density):
                        return result
    raise Undecided("the direct sum or integral reduces to no named density, and does not telescope")


def _derive_size_biased_density(function: Expr, mean: Expr, density: Density) -> SizeBiasedDensity | None:
    ((x, domain),), ctx = density.variables.items(), density.context
    if domain.discrete or ctx.infer_sign(function, proved=True) is None:
        return None
    log_density = density.log_density + expand_log(function, ctx) - expand_log(mean, ctx)
    distribution = identify_density(Density(density.variables, log_density, ctx))
    if distribution is None or load_catalog_spec(distribution.name).normalize:
        return None
    log_jacobian = expand_log(compute_derivative(distribution.variable, x, ctx), ctx)
    named_log_density = compute_log_density(distribution, (distribution.variable,), ctx) + log_jacobian
    if not is_identically_zero(exponentiate_log(named_log_density - log_density, ctx) - 1, ctx):
        return None
    return SizeBiasedDensity(function, mean, exponentiate_expression(named_log_density, ctx), distribution)


def _derive_antidifference(function: Expr, mean: Expr, density: Density) -> Antidifference | None:
    ((x, domain),), ctx = density.variables.items(), density.context
    assert isinstance(domain, Interval | Integers)
    if (factor := find_antidifference_factor(function - mean, density)) is None:
        return None
    # The mean is finite, so the telescoped terms at the two bounds are equal. It is enough that one is 0.
    if domain.discrete and not domain.lo.is_infinite:
        vanishes = simplify_exactly(factor.xreplace({x: domain.lo}), ctx) == 0
    else:
        log_product = expand_log(factor, ctx) + density.log_density
        vanishes = any(find_limit(log_product, x, end, ctx) == -sp.oo for end in ((domain.lo, 1), (domain.hi, -1)))
    return Antidifference(function, mean, factor) if vanishes else None
