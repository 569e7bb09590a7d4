"""Forms of −log f(x | θ) that cancel less than A − θ·T − C."""

import sympy as sp

from expfam_sym.derivation.family import Family
from expfam_sym.ir.passes.error_bounds import ErrorAnalysis
from expfam_sym.ir.passes.saddle_point import substitute_parameters
from expfam_sym.ir.passes.stabilize import stabilize
from expfam_sym.symbolic.arrays import Each, Entry, Expr, I, depends_on, inner_product, is_array
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Counts


def rewrite_loss(family: Family, log_density: Expr, large_log_density: Expr | None) -> Expr | None:
    """Return a form that cancels less, if there is one. The log-densities are those of `logpdf`'s variants."""
    if any(map(is_array, family.spec.domains)):
        return _sum_other_classes(family)
    if not (family.scalar and family.inverse and family.image == ()) or family.curved:
        return None
    if large_log_density is not None:
        return -substitute_parameters(large_log_density, family.inverse)
    loss, spec, ctx = -substitute_parameters(log_density, family.inverse), family.spec, family.context
    # A − θ·T has multiplied out any square of a difference, as in the normal, and has terms of both signs.
    squared = (power.base for power in log_density.atoms(sp.Pow) if power.exp == 2 and power.base.is_Add)
    has_square = any(depends_on(base, spec.variables) and depends_on(base, spec.parameters) for base in squared)
    is_positive = spec.discrete and not _can_cancel(loss, ctx) and _can_cancel(family.loss, ctx)
    return loss if has_square or is_positive else None


def _sum_other_classes(family: Family) -> Expr | None:
    """Return log(1 + Σ f(y)/f(x)) over the points y ≠ x of a one-hot support. It is accurate near f(x) = 1."""
    (x, domain), *others = family.spec.variables.items()
    if others or not isinstance(domain, Counts) or domain.n != 1 or family.log_carrier != 0:
        return None
    limits = (I, 1, domain.k - 1)
    if tuple(family.statistics) != (Each(Entry(x, I), limits),):
        return None
    (theta,) = family.thetas
    score = inner_product(theta, family.statistics[0])
    odds = sp.Sum((1 - Entry(x, I)) * sp.exp(Entry(theta, I) - score), limits)
    return sp.log(1 + odds + (1 - Entry(x, domain.k)) * sp.exp(-score))


def _can_cancel(expr: Expr, ctx: Context) -> bool:
    return bool(ErrorAnalysis(ctx).bound_output(stabilize(expr, ctx)) != 0)
