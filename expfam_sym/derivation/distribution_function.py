"""The distribution function of one scalar variable: the incomplete form of the integral that gives its mass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import sympy as sp

from expfam_sym.derivation.change_of_variable import SIGN, integrate_scalar
from expfam_sym.derivation.family import Family
from expfam_sym.derivation.integrals import MAX_EXPLICIT_TERMS, UNIT, SamplingStep, Y
from expfam_sym.symbolic.arrays import Expr, make_scalar
from expfam_sym.symbolic.calculus import compute_differential, substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import POSITIVE, REALS, Domain, Integers, Interval, Union, list_points
from expfam_sym.symbolic.evaluate import are_close
from expfam_sym.symbolic.functions import regularized_beta
from expfam_sym.symbolic.invert import isolate_unknown
from expfam_sym.symbolic.normal_form import expand_log, to_normal_form
from expfam_sym.symbolic.rational import count_nodes
from expfam_sym.symbolic.simplify import exponentiate_expression, simplify_expression

FAR_TAIL_MASS = 1e-6  # beyond a lower bound, below which a truncation is written in the survival function
MAX_SIMPLIFIED_MASS_NODES = 1000  # of all the masses; simplifying the sums of longer ones takes seconds
# The support of each standard continuous distribution.
SUPPORTS = {
    "normal": REALS,
    "half_normal": POSITIVE,
    "exponential": POSITIVE,
    "gamma": POSITIVE,
    "wald": POSITIVE,
    "beta": UNIT,
    "tilted_uniform": UNIT,
}
STANDARD_QUANTILES: dict[str, Callable[[Expr], Expr]] = {
    "normal": lambda q: sp.sqrt(2) * sp.erfinv(2 * q - 1),
    "half_normal": lambda q: sp.sqrt(2) * sp.erfinv(q),
    "exponential": lambda q: -sp.log(1 - q),
}
ROUND_TRIP_POINT_COUNT = 6


@dataclass(frozen=True)
class StandardForm:
    """P(X ≤ x) as a tail of a standard distribution at `argument`: the lower one if `is_increasing`.

    For a discrete X this holds at the integers, and x may enter through `shapes`. With a `center`, X is symmetric
    about it and the standard variable is a function of the distance from it.
    """

    name: str  # a key of SUPPORTS, or "zipf"
    shapes: tuple[Expr, ...]
    argument: Expr
    is_increasing: bool = True
    inverse: Expr | None = None  # X in terms of the standard variable Y, and of SIGN; a count rounds up
    center: Expr | None = None


@dataclass(frozen=True)
class DistributionFunction:
    """P(X ≤ x) and P(X > x) for x in the support, and the quantile at the probability `q` if it is elementary."""

    cdf: Expr
    sf: Expr
    q: Expr
    quantile: Expr | None = None


def get_scalar_variable(family: Family) -> tuple[Expr, Domain] | None:
    """Return the variable and its support, if the family has only one and that is a scalar."""
    (x, domain), *others = family.spec.variables.items()
    return None if others or domain.shape else (x, domain)


def find_standard_form(family: Family) -> StandardForm | None:
    """Return the reduction of the family to a standard distribution on its whole support, if there is one."""
    if not (variable := get_scalar_variable(family)) or not family.integral or not family.integral.draws:
        return None
    draw = family.integral.draws[-1]
    arguments = tuple(map(family.express_in_parameters, draw.arguments))
    return _standardize_variable(
        replace(draw, arguments=arguments, value=substitute(draw.value, family.to_classical)), *variable, family.context
    )


def find_untruncated_form(family: Family) -> tuple[StandardForm, Interval | Integers] | None:
    """Return the standard distribution of which the family is a truncation, with its larger support, if any."""
    x, domain = get_scalar_variable(family) or (None, None)
    if not isinstance(domain, Interval | Integers):
        return None
    ctx = family.context
    candidates: list[Interval | Integers] = (
        [Integers(sp.S.Zero, sp.oo), Integers(sp.S.One, sp.oo)] if domain.discrete else [REALS, POSITIVE, UNIT]
    )
    for support in candidates:
        margins = (domain.lo - support.lo, support.hi - domain.hi)
        if not all(m in (sp.nan, sp.oo) or (m != -sp.oo and ctx.infer_sign(m, proved=True) == 1) for m in margins):
            continue
        wider = Context({**family.spec.domains, x: support}, ctx.conditions)
        integral = integrate_scalar(family.log_kernel, x, support, wider)
        if not integral or not integral.draws or not all(_is_proved(c, wider) for c in integral.conditions):
            continue
        form = _standardize_variable(integral.draws[-1], x, support, wider)
        if form and form.center is None and not integral.log_value.has(sp.oo, sp.zoo, sp.nan):
            return form, support
    return None


def _is_proved(condition: Expr, ctx: Context) -> bool:
    return bool(condition.is_Relational) and ctx.infer_sign(condition.gts - condition.lts, proved=True) == 1


def _standardize_variable(draw: SamplingStep, x: Expr, domain: Domain, ctx: Context) -> StandardForm | None:
    if isinstance(domain, Integers):
        return _standardize_count(draw, x, ctx)
    if draw.method not in SUPPORTS or not isinstance(domain, Interval | Union):
        return None
    name, shapes, variate = draw.method, draw.arguments, Y
    match name, shapes:
        case "normal", (mean, deviation):
            shapes, variate = (), mean + deviation * Y
        case "gamma", (sp.S.Half, scale):
            name, shapes, variate = "half_normal", (), scale * Y**2 / 2
        case "exponential" | "gamma", (*_, scale):
            shapes, variate = shapes[:-1], scale * Y
        case "wald", (mean, shape):
            shapes, variate = (simplify_expression(shape / mean, ctx),), mean * Y
        case "beta", (a, b) if 1 in (a, b):
            name, shapes, variate = "exponential", (), sp.exp(-Y / a) if b == 1 else 1 - sp.exp(-Y / b)
    ctx = ctx.extend({Y: SUPPORTS[name], SIGN: REALS})
    inverse = _choose_shorter_form(composed := draw.value.xreplace({Y: variate}), ctx)
    branch = inverse.xreplace({SIGN: sp.S.One})
    slope = compute_differential(composed.xreplace({SIGN: sp.S.One}), {Y: sp.S.One})
    direction = ctx.infer_sign(to_normal_form(slope, ctx), proved=True) or ctx.infer_sign(sp.factor(slope), proved=True)
    center = simplify_expression(inverse.xreplace({SIGN: sp.S.Zero}), ctx) if inverse.has(SIGN) else None
    for equations in isolate_unknown(branch, x, Y, ctx) if direction else ():
        argument = equations[-1][1]
        round_trip = ctx.evaluate_samples(argument.xreplace({x: branch}), ROUND_TRIP_POINT_COUNT)
        if all(map(are_close, round_trip, ctx.evaluate_samples(Y))):
            argument = (
                _choose_shorter_form(argument, ctx)
                if center is None
                else argument.xreplace({x: center + sp.Abs(x - center)})
            )
            return StandardForm(name, tuple(shapes), argument, direction == 1, inverse, center)
    return None


def _choose_shorter_form(expr: Expr, ctx: Context) -> Expr:
    return min(expr, simplify_expression(expr, ctx), key=count_nodes)


def _standardize_count(draw: SamplingStep, x: Expr, ctx: Context) -> StandardForm | None:
    """Relate a count to the waiting time for its next event, or to an order statistic of uniform variables."""
    offset = draw.value.xreplace({Y: sp.S.Zero})
    k = x - offset
    match draw.method, draw.arguments:
        case "poisson", (rate,):
            return StandardForm("gamma", (k + 1,), rate, is_increasing=False)
        case "binomial", (n, success, _):
            return StandardForm("beta", (k + 1, n - k), success, is_increasing=False)
        case "negative_binomial", (r, _, failure) if r != 0 and ctx.infer_sign(r) == 1:
            return StandardForm("beta", (k + 1, r), failure, is_increasing=False)
        case "geometric", (_, failure):
            rate = simplify_expression(-expand_log(failure, ctx), ctx)
            return StandardForm("exponential", (), k * rate, inverse=Y / rate + offset)
        case "zipf", (exponent,):
            return StandardForm("zipf", (exponent,), k)
    return None


def _compute_tails(form: StandardForm, ctx: Context) -> tuple[Expr, Expr]:
    """Return P(X ≤ x) and P(X > x), or for a symmetric X those of the distance from the center."""
    y, shapes, root_two = form.argument, form.shapes, sp.sqrt(2)
    match form.name, shapes:
        case "normal", ():
            lower, upper = (sp.erfc(sign * y / root_two, evaluate=y.is_number) / 2 for sign in (-1, 1))
        case "half_normal", ():
            lower, upper = sp.erf(y / root_two), sp.erfc(y / root_two)
        case "exponential", ():
            upper = exponentiate_expression(-y, ctx) if y.has(sp.log) else sp.exp(-y)
            lower = 1 - upper
        case "gamma", (a,):
            lower, upper = (
                simplify_expression(g(a, y) / sp.gamma(a), ctx) if a.is_number else g(a, y) / sp.gamma(a)
                for g in (sp.lowergamma, sp.uppergamma)
            )
        case "beta", (a, b):
            lower, upper = regularized_beta(a, b, y), regularized_beta(b, a, simplify_expression(1 - y, ctx))
        case "tilted_uniform", (rate,):
            lower, upper = (
                part / (sp.exp(rate) - 1) for part in (sp.exp(rate * y) - 1, sp.exp(rate) - sp.exp(rate * y))
            )
        case "wald", (ratio,):
            scale = sp.sqrt(ratio / (2 * y))
            reflected = sp.exp(2 * ratio) * sp.erfc(scale * (y + 1)) / 2
            lower, upper = (sp.erfc(s * scale * (1 - y), evaluate=False) / 2 + s * reflected for s in (1, -1))
        case _:
            upper = sp.zeta(shapes[0], y + 1) / sp.zeta(shapes[0])
            lower = 1 - upper
    return (lower, upper) if form.is_increasing else (upper, lower)


def _compute_quantile(form: StandardForm, q: Expr) -> Expr | None:
    if form.inverse is None or form.name not in STANDARD_QUANTILES:
        return None
    lower = q if form.center is None else sp.Abs(2 * q - 1)
    lower = lower if form.is_increasing else 1 - lower
    return form.inverse.xreplace({Y: STANDARD_QUANTILES[form.name](lower), SIGN: sp.sign(2 * q - 1)})


def _accumulate_masses(log_density: Expr, x: Expr, values: Sequence[Expr], ctx: Context) -> list[Expr]:
    """Return the cdf and the survival function, with a case for each of the `values`."""
    masses = [exponentiate_expression(substitute(log_density, {x: value}), ctx) for value in values]
    if count_nodes(sp.Tuple(*masses)) > MAX_SIMPLIFIED_MASS_NODES:
        lower, upper = [*accumulate(masses[:-1]), sp.S.One], [sp.Add(*masses[n + 1 :]) for n in range(len(masses))]
    else:
        lower = [*(simplify_expression(total, ctx) for total in accumulate(masses[:-1])), sp.S.One]
        upper = [simplify_expression(1 - total, ctx) for total in lower]
    conditions = [*(x < value for value in values[1:]), True]
    return [sp.Piecewise(*zip(tails, conditions, strict=True)) for tails in (lower, upper)]


def derive_distribution_function(family: Family) -> DistributionFunction | None:
    """Return the closed distribution function of a family of one scalar variable, or None if none is found."""
    if not (variable := get_scalar_variable(family)):
        return None
    (x, domain), ctx = variable, family.context
    q = make_scalar(
        next(name for n in range(len(family.spec.names) + 1) if (name := "q" + "_" * n) not in family.spec.names)
    )
    if (values := list_points(domain)) and len(values) <= MAX_EXPLICIT_TERMS and family.log_density is not None:
        cdf, sf = _accumulate_masses(family.log_density, x, values, ctx)
        return DistributionFunction(cdf, sf, q)
    if form := find_standard_form(family):
        cdf, sf = _compute_tails(form, ctx)
        if form.center is not None:
            cdf, sf = (sp.Piecewise((sf / 2, side), (1 - sf / 2, True)) for side in (x < form.center, x > form.center))
        quantile = _compute_quantile(form, q)
        return DistributionFunction(cdf, sf, q, quantile and (sp.ceiling(quantile) if domain.discrete else quantile))
    if (untruncated := find_untruncated_form(family)) and isinstance(domain, Interval | Integers):
        cdf, sf = _compute_tails(untruncated[0], ctx)
        bounds = list(enumerate((domain.lo - int(domain.discrete), domain.hi)))
        first, last = (_evaluate_at_bound(cdf, x, bound, side) for side, bound in bounds)
        if all(value > 1 - FAR_TAIL_MASS for value in ctx.evaluate_samples(first)):  # the cdf's differences cancel
            cdf, (first, last) = -sf, (-_evaluate_at_bound(sf, x, bound, 1 - side) for side, bound in bounds)
        if not sp.Tuple(first, last).has(sp.nan, sp.zoo, sp.oo, -sp.oo):
            return DistributionFunction((cdf - first) / (last - first), (last - cdf) / (last - first), q)
    return None


def _evaluate_at_bound(cdf: Expr, x: Expr, bound: Expr, limit: int) -> Expr:
    return sp.Integer(limit) if bound.is_infinite else cdf.xreplace({x: bound})
