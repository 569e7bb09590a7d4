"""The UMVUE of a probability or another estimand that contains an incomplete integral, such as Φ((c − μ)/σ).

The estimand is written as an integral over t of a function of constant sign, whose UMVUE comes from matching
transforms. By Tonelli's theorem the integral of that estimator is unbiased. For P(X ≤ c) the integrand is the density,
its estimator is the density of one observation given S, and the result is the Rao-Blackwell estimator.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import sympy as sp

from expfam_sym.derivation.family import Family
from expfam_sym.derivation.naming import choose_unused_name
from expfam_sym.derivation.questions.estimands import Estimand, Umvue
from expfam_sym.derivation.questions.exact import exponentiate_log, select_binding_conditions, simplify_exactly
from expfam_sym.derivation.questions.sums import get_size_symbol, get_sum_symbols, make_sample_context
from expfam_sym.derivation.questions.umvue_transforms import TransformUmvue, match_transforms
from expfam_sym.errors import Undecided
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import Expr, depends_on, make_scalar
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import REALS, Interval
from expfam_sym.symbolic.functions import regularized_beta
from expfam_sym.symbolic.normal_form import expand_log, to_normal_form
from expfam_sym.symbolic.rational import collect_coefficients
from expfam_sym.symbolic.simplify import simplify_expression

# Each is an integral up to its last argument.
INCOMPLETE_INTEGRALS = (sp.erf, sp.erfc, sp.lowergamma, sp.uppergamma)


@dataclass(frozen=True)
class IntegralTerm:
    """`sign` times the integral of the estimand of `integrand` over `variable` in `interval`."""

    sign: int
    variable: Expr
    interval: Interval
    integrand: TransformUmvue
    estimator: Expr  # of this term, with its sign


@dataclass(frozen=True)
class IntegralUmvue(Umvue):
    """The estimand is `remainder`, which has no incomplete integral, plus `terms`."""

    remainder: Expr
    terms: tuple[IntegralTerm, ...]


def get_integrand_kernel(term: IntegralTerm) -> Expr:
    """Return the factors of the integrand's estimator that depend on the variable, with the support's bound in view."""
    (inverse,), t = term.integrand.terms, term.variable
    kernel = inverse.estimator.as_independent(t, as_Add=False)[1]
    if inverse.support is None:
        return kernel
    margin = _get_support_margin(term.integrand)
    return kernel.replace(lambda e: e.is_Pow and e.base.is_Add and e.base.has(t), lambda e: margin**e.exp)


def _get_support_margin(integrand: TransformUmvue) -> Expr:
    s, support = integrand.total.inversions[-1].variable, integrand.terms[0].support
    assert support is not None
    return s - support.lo if support.hi == sp.oo else support.hi - s


def find_integral_calls(family: Family, estimand: Estimand) -> list[Expr]:
    calls = estimand.expression.atoms(*INCOMPLETE_INTEGRALS)
    return sorted((call for call in calls if depends_on(call, family.spec.parameters)), key=sp.default_sort_key)


def integrate_umvue(family: Family, estimand: Estimand) -> IntegralUmvue:
    """Derive the UMVUE of an estimand that is linear in its incomplete integrals."""
    calls = find_integral_calls(family, estimand)
    coefficients = collect_coefficients(estimand.expression, lambda e: e.has(*calls))
    remainder, terms = coefficients.pop(sp.S.One, sp.S.Zero), []
    if not set(coefficients) <= set(calls):
        raise Undecided(f"the estimand is not linear in {to_text(calls[0])}")
    estimand = _extend_location_constants(family, estimand, calls)
    for call, coefficient in coefficients.items():
        boundary_value, term = _estimate_call(family, estimand, call, coefficient)
        remainder += coefficient * boundary_value
        terms.append(term)
    remainder = simplify_expression(remainder, family.context.extend(estimand.constants))
    conditions = [condition for term in terms for condition in term.integrand.conditions]
    estimator = remainder
    if depends_on(remainder, family.spec.parameters):
        matched = _match_without_verdict(family, Estimand(remainder, estimand.constants))
        estimator, conditions = matched.estimator, [*conditions, *matched.conditions]
    estimator += sp.Add(*(term.estimator for term in terms))
    binding = select_binding_conditions(conditions, make_sample_context(family, 1).extend(estimand.constants))
    return IntegralUmvue(estimand, estimator, binding, remainder, tuple(terms))


def _match_without_verdict(family: Family, estimand: Estimand) -> TransformUmvue:
    """As `match_transforms`, for a summand or an integrand: that it has no estimator says nothing of the whole."""
    try:
        return match_transforms(family, estimand)
    except Undecided:
        raise Undecided(f"no unbiased estimator of {to_text(estimand.expression)} was found") from None


def _extend_location_constants(family: Family, estimand: Estimand, calls: list[Expr]) -> Estimand:
    """Let a constant be any real number if it only shifts arguments whose sign is not known anyway."""
    ctx = family.context.extend(estimand.constants)
    arguments = [call.args[-1] for call in calls]
    if any(ctx.infer_sign(argument, proved=True) for argument in arguments):
        return estimand
    rest = estimand.expression.xreplace(dict.fromkeys(calls, sp.Dummy()))
    symbols = estimand.constants.keys()
    real = [
        c for c in symbols if not rest.has(c) and not any(z.diff(c).has(c, *_list_locations(family)) for z in arguments)
    ]
    return Estimand(estimand.expression, estimand.constants | dict.fromkeys(real, REALS))


def _list_locations(family: Family) -> list[Expr]:
    return [parameter for parameter, domain in family.spec.parameters.items() if domain == REALS]


def _generate_paths(family: Family, z: Expr, t: Expr, ctx: Context) -> Iterator[tuple[Expr, Expr, Interval]]:
    """Yield a function of t that ends at `z`, its value at the other end, and the interval of t."""
    if ctx.infer_sign(z, proved=True):
        yield z * t, sp.S.Zero, Interval(sp.S.Zero, sp.S.One)
    for parameter in family.spec.parameters:
        slope = z.diff(parameter)
        if slope != 0 and (sign := ctx.infer_sign(slope, proved=True)):
            yield z + sign * slope * t, -sp.oo, Interval(-sp.oo, sp.S.Zero)


def _estimate_call(family: Family, estimand: Estimand, call: Expr, coefficient: Expr) -> tuple[Expr, IntegralTerm]:
    """Write `call` as its value at the start of a path plus the integral of its derivative along it."""
    reserved = (*estimand.constants, get_size_symbol(family), *get_sum_symbols(family))
    t = make_scalar(choose_unused_name("t v w y", {*family.spec.names, *(symbol.name for symbol in reserved)}))
    error = Undecided(f"no integral for {to_text(call)} was found whose integrand has an unbiased estimator")
    *orders, z = call.args
    if depends_on(sp.Tuple(*orders), family.spec.parameters):
        raise error
    for path, start, interval in _generate_paths(family, z, t, family.context.extend(estimand.constants)):
        constants = estimand.constants | {t: interval}
        ctx = family.context.extend(constants)
        derivative = coefficient * call.func(*orders, path).diff(t).replace(sp.exp, lambda u: sp.exp(sp.factor(u)))
        if (sign := ctx.infer_sign(derivative, proved=True)) is None:
            continue
        try:
            integrand = match_transforms(family, Estimand(simplify_expression(sign * derivative, ctx), constants))
            estimator = sign * _integrate_estimator(integrand, t, interval)
        except Undecided:
            continue
        return call.func(*orders, start), IntegralTerm(sign, t, interval, integrand, estimator)
    raise error


def _integrate_estimator(integrand: TransformUmvue, t: Expr, interval: Interval) -> Expr:
    """Integrate over t, by a linear substitution into the normal or the beta integral."""
    (term, *other_terms), ctx = integrand.terms, integrand.total.density.context
    if other_terms or term.log_inverse is None or depends_on(sp.Tuple(*integrand.conditions), [t]):
        raise Undecided("the estimator of the integrand is not a single positive term")
    log_estimator = term.log_inverse - integrand.total.log_carrier
    atoms = collect_coefficients(log_estimator, lambda e: depends_on(e, [t]))
    log_constant = atoms.pop(sp.S.One, sp.S.Zero)
    if term.support is None and set(atoms) <= {t, t**2}:
        log_weight, antiderivative = _match_normal_integral(atoms.get(t**2, sp.S.Zero), atoms.get(t, sp.S.Zero), ctx)
    elif isinstance(term.support, Interval):
        t_exponent = atoms.pop(sp.log(t), sp.S.Zero)
        (log_base, exponent), *other_atoms = atoms.items()
        if other_atoms or not isinstance(log_base, sp.log):
            raise Undecided("the estimator of the integrand is no power of a polynomial")
        # The beta integral stops where the base vanishes, which must be where the estimator becomes 0.
        ratio = sp.cancel(log_base.args[0] / _get_support_margin(integrand))
        if depends_on(ratio, [t]) or ctx.infer_sign(ratio, proved=True) != 1:
            raise Undecided("the estimator of the integrand is not supported where its base is positive")
        base = sp.Poly(log_base.args[0], t).all_coeffs() if log_base.args[0].is_polynomial(t) else []
        log_weight, antiderivative = _match_beta_integral(t_exponent + 1, exponent + 1, base, ctx)
    else:
        raise Undecided("the estimator of the integrand is not in the table of integrals")
    weight = simplify_exactly(exponentiate_log(to_normal_form(log_constant + log_weight, ctx), ctx), ctx)
    return sp.expand_mul(weight * (antiderivative(interval.hi) - antiderivative(interval.lo)), deep=False)


type Antiderivative = tuple[Expr, Callable[[Expr], Expr]]  # the logarithm of a constant factor, and the function


def _take_positive_log(quantity: Expr, ctx: Context) -> Expr:
    if ctx.infer_sign(quantity, proved=True) != 1:
        raise Undecided(f"{to_text(quantity)} was not proved to be positive")
    return expand_log(quantity, ctx)


def _match_normal_integral(quadratic: Expr, linear: Expr, ctx: Context) -> Antiderivative:
    """Integrate exp(quadratic·t² + linear·t)."""
    log_precision, center = _take_positive_log(-quadratic, ctx), -linear / (2 * quadratic)

    def evaluate_at(t: Expr) -> Expr:
        if t == -sp.oo:
            return sp.S.NegativeOne
        return sp.erf(simplify_expression(sp.sqrt(-quadratic) * (t - center), ctx))

    return linear * center / 2 + (sp.log(sp.pi) - log_precision) / 2 - sp.log(2), evaluate_at


def _match_beta_integral(a: Expr, b: Expr, base: list[Expr], ctx: Context) -> Antiderivative:
    """Integrate t^(a − 1) Q^(b − 1) where Q is positive. `base` has the coefficients of Q, the leading one first."""
    a, b = simplify_expression(a, ctx), simplify_expression(b, ctx)
    if len(base) == 2:  # Q = Q₀ (1 − y), with y proportional to t
        peak, center, degree = base[1], sp.S.Zero, 1
    elif len(base) == 3 and a == 1:  # Q = Q₀ (1 − y), with y proportional to (t − centre)²
        center, degree, a = -base[1] / (2 * base[0]), 2, sp.S.Half
        peak = sp.factor(base[2] + base[1] * center / 2)
    else:
        raise Undecided("the estimator of the integrand is not in the table of integrals")
    rate = sp.factor(-base[0] / peak)

    def evaluate_at(t: Expr) -> Expr:
        if t == -sp.oo:
            return sp.S.NegativeOne
        if (distance := sp.factor(t - center)) == 0:
            return sp.S.Zero
        numerator, denominator = distance.as_numer_denom()
        is_positive = ctx.infer_sign(denominator, proved=True) == 1
        sign = ctx.infer_sign(distance, proved=True) or sp.sign(numerator if is_positive else distance)
        y = sp.Min(1, simplify_expression(rate * distance**degree, ctx), evaluate=False)
        return sign * regularized_beta(a, b, y)

    log_beta = sp.loggamma(a) + sp.loggamma(b) - sp.loggamma(sp.expand(a + b))
    log_scale = (b - 1) * _take_positive_log(peak, ctx) - a * _take_positive_log(rate, ctx) - sp.log(degree)
    return log_beta + log_scale, evaluate_at
