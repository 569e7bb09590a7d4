"""The mean and variance of any function of the variable: from A where that gives them, else derived or integrated."""

import sympy as sp

from expfam_sym.derivation.family import Blocks, Family
from expfam_sym.derivation.naming import make_substitution
from expfam_sym.errors import Undecided
from expfam_sym.symbolic.arrays import Entry, Expr, inner_product, is_array
from expfam_sym.symbolic.calculus import compute_differential
from expfam_sym.verification.claims.convention import Combination, Convention, find_combination


def express_in_statistics(expr: Expr, family: Family) -> Combination | None:
    """Write a scalar as an affine function of the derived T, if it is one and the mean of T is closed."""
    cache, key = family.context.cache, (express_in_statistics, expr)
    if key not in cache and not is_array(expr) and family.mean:
        extra_symbols = tuple(expr.free_symbols - {*family.spec.domains, *family.spec.sizes})
        cache[key] = find_combination(expr, family.statistics, family.spec.variables, family, extra_symbols)
    combination: Combination | None = cache.get(key)
    return combination if combination and not combination.constraints else None


def _get_derived_moments(expr: Expr, family: Family) -> tuple[Expr | None, ...]:
    """Return the derived mean and variance of a variable or of one of its entries."""
    if isinstance(expr, Entry):
        return tuple(moment and Entry(moment, *expr.args[1:]) for moment in _get_derived_moments(expr.args[0], family))
    return family.moments.get(expr, (None, None))


def integrate_density(expr: Expr, family: Family) -> Expr:
    """Return E[expr] as an unevaluated sum or integral."""
    if any(map(is_array, family.spec.variables)):
        raise Undecided("this expectation over an array has no closed form here")
    density = family.spec.density
    return family.sum_over_support(expr * density) / (family.sum_over_support(density) if family.spec.normalize else 1)


def compute_expectation(expr: Expr, convention: Convention) -> Expr:
    family = convention.family
    if expr in family.statistics and family.mean:
        return convention.convert_derived(family.mean[family.statistics.index(expr)])
    if combination := express_in_statistics(expr, family):
        mean = sp.Add(*map(inner_product, combination.coefficients, family.mean or ()))
        return convention.convert_derived(mean) + combination.remainder
    if (mean := _get_derived_moments(expr, family)[0]) is not None:
        return mean
    mean, variance = _get_derived_moments(expr.base, family) if expr.is_Pow and expr.exp == 2 else (None, None)
    return integrate_density(expr, family) if mean is None or variance is None else variance + mean**2


def compute_variance(expr: Expr, convention: Convention) -> Expr:
    family = convention.family
    if (combination := express_in_statistics(expr, family)) and family.fisher_action:
        mean = sp.Add(*map(inner_product, combination.coefficients, family.mean or ()))
        directions = make_substitution(family.thetas, combination.coefficients)
        return convention.convert_derived(compute_differential(mean, directions))
    if (variance := _get_derived_moments(expr, family)[1]) is not None:
        return variance
    mean = integrate_density(expr, family)
    return integrate_density(expr**2, family) - mean**2


def compute_statistic_mean(convention: Convention) -> Blocks:
    return convention.mean or tuple(compute_expectation(t, convention) for t in convention.statistics)


def split_finite_case(moment: Expr) -> tuple[Expr, tuple[Expr, ...]]:
    """Return the formula of a moment where it exists, and the conditions for that."""
    cases = [e for e in moment.atoms(sp.Piecewise) if e.args[-1].expr in (sp.oo, sp.nan)]
    return moment.xreplace({e: e.args[0].expr for e in cases}), tuple(e.args[0].cond for e in cases)
