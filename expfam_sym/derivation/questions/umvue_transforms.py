"""Unbiased estimators by matching transforms.

E[u(S)] = g(θ) says that u·hₙ has the transform g(θ) Z(θ)ⁿ, where hₙ is the carrier of S.
"""

from dataclasses import dataclass, replace

import sympy as sp

from expfam_sym.derivation.convergence import make_positive_condition
from expfam_sym.derivation.family import Family
from expfam_sym.derivation.naming import make_substitution
from expfam_sym.derivation.questions.density import ExpectedValue, compute_expectation
from expfam_sym.derivation.questions.estimands import Estimand, NoUnbiasedEstimatorError, Umvue
from expfam_sym.derivation.questions.exact import (
    compute_derivative_factor,
    exponentiate_log,
    merge_reciprocal_powers,
    require_identity,
    rewrite_hyperbolic_functions,
    select_binding_conditions,
    simplify_exactly,
)
from expfam_sym.derivation.questions.sums import (
    SumDistribution,
    derive_sum_density,
    get_size_symbol,
    get_sum_symbols,
    make_sample_context,
)
from expfam_sym.derivation.questions.transforms import Inversion, invert_transform, shift_support
from expfam_sym.errors import Undecided
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import Expr, depends_on, make_scalar
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Integers, Interval
from expfam_sym.symbolic.normal_form import expand_log, factor_expression, to_normal_form
from expfam_sym.symbolic.rational import collect_coefficients, count_nodes
from expfam_sym.symbolic.simplify import simplify_expression


@dataclass(frozen=True)
class UmvueTerm:
    """One term of the estimand in θ, and its unbiased estimator, which is 0 outside `support` if that is given."""

    estimand: Expr
    estimator: Expr
    log_inverse: Expr | None  # of the inverse transform of `estimand`·Zⁿ, if one row of the table gives it directly
    support: Interval | Integers | None
    positives: tuple[Expr, ...]
    context: Context  # with S in `support`


@dataclass(frozen=True)
class TransformUmvue(Umvue):
    terms: tuple[UmvueTerm, ...]
    total: SumDistribution


def match_transforms(family: Family, estimand: Estimand) -> TransformUmvue:
    """Invert g Zⁿ, and confirm the estimator's expectation for every n with the forward table of integrals."""
    if family.inverse is None:
        raise Undecided("the parameters have no closed form in θ, so the estimand has none")
    total = derive_sum_density(family, get_size_symbol(family))
    total = add_constants(total, estimand)
    ctx = total.density.context
    in_theta = to_normal_form(rewrite_hyperbolic_functions(substitute(estimand.expression, family.inverse)), ctx)
    try:
        terms = [_invert_term(factor_expression(in_theta, ctx), family, total)]
    except NoUnbiasedEstimatorError:
        raise
    except Undecided:
        summands = collect_coefficients(in_theta, lambda e: depends_on(e, family.thetas))
        if len(summands) == 1:
            raise
        terms = [_invert_term(c * term, family, total, is_summand=True) for term, c in summands.items()]
    means = [_compute_term_expectation(term, total) for term in terms]
    require_identity(sp.Add(*(mean.value for mean in means)), estimand.expression, ctx, "the estimator's unbiasedness")
    conditions = [make_positive_condition(quantity, ctx) for term in terms for quantity in term.positives]
    conditions += [
        make_positive_condition(quantity, ctx) for inversion in total.inversions for quantity in inversion.positives
    ]
    conditions += [condition for mean in means for condition in mean.conditions]
    full_ctx = make_sample_context(family, 1).extend(estimand.constants)
    conditions = [c for c in conditions if not depends_on(c, (*get_sum_symbols(family), *family.thetas))]
    binding = select_binding_conditions(conditions, full_ctx)
    return TransformUmvue(estimand, _add_terms(terms, total), binding, tuple(terms), total)


def add_constants(total: SumDistribution, estimand: Estimand) -> SumDistribution:
    ctx = total.density.context.extend(estimand.constants)
    return replace(total, density=replace(total.density, context=ctx))


def _invert_term(term: Expr, family: Family, total: SumDistribution, is_summand: bool = False) -> UmvueTerm:
    """A factor θ is −∂/∂S of the inverse, and a factor log w is ∂/∂ε of the inverse with a factor w^ε."""
    ctx, sum_symbols = total.density.context, make_substitution(family.thetas, get_sum_symbols(family))
    coefficient, product = term.as_independent(*family.thetas, as_Add=False)
    log_factor, derivative_symbols, exponents = sp.S.Zero, [], []
    for index, factor in enumerate(sp.Mul.make_args(product)):
        base, power = factor.as_base_exp()
        sign = 1 if isinstance(factor, sp.exp) or factor == 1 else ctx.infer_sign(base, proved=True)
        if isinstance(base, sp.log) and power.is_Integer and power > 0 and not total.is_discrete:
            exponents += [make_scalar(f"_exponent{index}")] * int(power)
            log_factor += exponents[-1] * base
        elif base in sum_symbols and power.is_Integer and power > 0 and (sign is None or is_summand):
            derivative_symbols += [sum_symbols[base]] * int(power)
        elif sign is not None:
            coefficient *= sign**power
            log_factor += expand_log(factor, ctx)
        else:
            raise Undecided(f"the factor {to_text(factor)} of the estimand changes sign, and is not a polynomial in θ")
    origin = dict.fromkeys(exponents, sp.S.Zero)
    ctx = ctx.extend(definitions=origin)
    inversions = invert_transform(log_factor + total.size * family.log_partition, sum_symbols, ctx)
    is_same_table_row = inversions and [i.rule for i in inversions] == [i.rule for i in total.inversions]
    if not inversions or not is_same_table_row or (total.is_discrete and derivative_symbols):
        raise Undecided(f"the transform {to_text(term)} · Z(θ)ⁿ is not in the table of inverse transforms")
    support = _compare_supports(inversions[-1], total.inversions[-1], ctx, is_summand)
    if support is not None:
        ctx = ctx.extend({(s := inversions[-1].variable): support})
        ctx = replace(ctx, parent=None, definitions={k: v for k, v in ctx.definitions.items() if k != s})
    log_inverse = inversions[-1].log_value
    factor = compute_derivative_factor(log_inverse, [*derivative_symbols, *exponents], ctx)
    ratio = exponentiate_log(substitute(log_inverse, origin) - total.log_carrier, ctx)
    estimator = coefficient * (-1) ** len(derivative_symbols) * substitute(factor, origin) * ratio
    positives = tuple(substitute(quantity, origin) for inversion in inversions for quantity in inversion.positives)
    is_direct = not derivative_symbols and not exponents and ctx.infer_sign(coefficient) == 1
    log_inverse = simplify_expression(log_inverse + expand_log(coefficient, ctx), ctx) if is_direct else None
    return UmvueTerm(term, simplify_exactly(estimator, ctx), log_inverse, support, positives, ctx)


def _compare_supports(
    inversion: Inversion, reference: Inversion, ctx: Context, is_summand: bool
) -> Interval | Integers | None:
    """Return the term's support if it is smaller than that of S and the formula does not vanish outside it."""
    actual, full = inversion.support, reference.support
    support: Interval | Integers | None
    if isinstance(actual, Integers) and isinstance(full, Integers):
        shift = simplify_expression((inversion.offset - reference.offset) / reference.step, ctx)
        margins = [shift] if actual.hi == sp.oo else [shift, simplify_expression(full.hi - actual.hi - shift, ctx)]
        is_outside = any(m.is_number and not (m.is_Integer and m >= 0) for m in margins)
        support = None
        if not all(m.is_number for m in margins) and inversion.step == 1:
            support = shift_support(actual, inversion.offset)
    else:
        assert isinstance(actual, Interval) and isinstance(full, Interval)
        margins = [
            simplify_expression(m, ctx)
            for m in (actual.lo - full.lo, full.hi - actual.hi)
            if not m.has(sp.nan, sp.oo, -sp.oo)
        ]
        if all(m == 0 for m in margins):
            return None
        signs = {ctx.infer_sign(m, proved=True) for m in margins}
        if None in signs:
            raise Undecided(f"the sign of {to_text(margins[0])}, which decides the estimator's support, is not known")
        is_outside, support = -1 in signs, actual
    # Several terms may cancel outside the support; the check of the expectation then decides.
    if is_outside and not is_summand:
        raise NoUnbiasedEstimatorError(
            "no unbiased estimator exists: the inverse transform of the estimand times Z(θ)ⁿ has mass outside the "
            "support of S"
        )
    return None if is_outside else support


def _compute_term_expectation(term: UmvueTerm, total: SumDistribution) -> ExpectedValue:
    density = total.density
    if term.support is not None:
        restriction = {total.inversions[-1].variable: term.support}
        ctx = replace(density.context.extend(restriction), parent=None)
        density = replace(density, variables={**density.variables, **restriction}, context=ctx)
    return compute_expectation(substitute(term.estimator, total.in_variables), density)


def _add_terms(terms: list[UmvueTerm], total: SumDistribution) -> Expr:
    s = total.inversions[-1].variable
    unrestricted = sp.Add(*(term.estimator for term in terms if term.support is None))
    estimator = min(simplify_exactly(unrestricted, total.density.context), unrestricted, key=count_nodes)
    for term in terms:
        if term.support is None:
            continue
        bounds = Interval(term.support.lo, term.support.hi, *[term.support.discrete] * 2)
        sign = -1 if term.estimator.could_extract_minus_sign() else 1
        estimator += sign * sp.Piecewise((sign * term.estimator, bounds.contains(s)), (0, True))
    return merge_reciprocal_powers(estimator)
