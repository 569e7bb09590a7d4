"""The family as the response of a generalised linear model."""

from dataclasses import dataclass

import sympy as sp

from expfam_sym.derivation.family import Block, Family
from expfam_sym.derivation.naming import choose_free_name
from expfam_sym.symbolic.arrays import Expr, depends_on, is_array, make_scalar
from expfam_sym.symbolic.calculus import compute_differential, substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import list_points
from expfam_sym.symbolic.normal_form import factor_with_signs, to_normal_form
from expfam_sym.symbolic.rational import collect_coefficients, count_nodes, is_zero, sum_terms
from expfam_sym.symbolic.simplify import simplify_expression
from expfam_sym.symbolic.solve import solve_system


@dataclass(frozen=True)
class Dispersion:
    """log f = (yθ − b(θ))/φ + c(y, φ), with the response y and the θ of the `Glm` that holds it."""

    symbol: Expr  # φ
    value: Expr  # φ in the classical parameters
    natural: Expr  # θ in the classical parameters
    cumulant: Expr  # b(θ)
    rest: Expr  # c(y, φ)


@dataclass(frozen=True)
class Glm:
    response: Expr  # the statistic y whose mean is modelled
    theta: Expr
    mu: Expr
    link: Expr | None  # θ in μ
    inverse_link: Expr  # μ in θ
    variance: Expr | None  # V(μ), for a scalar response
    deviance: Expr | None  # of one observation; 0 log 0 is 0
    margin: Expr | None = None  # M, where the support has two points: the loss is log(1 + e^(−M))
    dispersion: Dispersion | None = None


def derive_glm(family: Family) -> Glm | None:
    """Return the GLM view; None unless the family has one block, or two that take the dispersion form."""
    if family.mean is None or family.curved or len(family.blocks) > 2:
        return None
    if len(family.blocks) == 1:
        return _derive_one_block_glm(family)
    if not family.scalar or len(family.spec.variables) > 1:
        return None
    orders = sorted((family.blocks, family.blocks[::-1]), key=lambda pair: count_nodes(pair[0].statistic))
    return next((view for pair in orders if (view := _derive_dispersion_glm(family, *pair))), None)


def _derive_one_block_glm(family: Family) -> Glm:
    assert family.mean is not None
    (block,), (mean,) = family.blocks, family.mean
    link = variance = deviance = None
    if family.mean_inverse is not None:
        (link,) = family.mean_inverse
        if family.scalar and family.fisher is not None:
            variance = family.at_mean(family.fisher[0, 0])
        # The saturated model has μ = y.
        deviance = 2 * substitute(family.dual_bregman, {block.mu: block.statistic, family.other[block.mu]: block.mu})
    return Glm(block.statistic, block.theta, block.mu, link, mean, variance, deviance, _derive_margin(family))


def _derive_margin(family: Family) -> Expr | None:
    """Return the log-odds of the observed point against the other, on a support of two points."""
    (x, domain), *others = family.spec.variables.items()
    support = list_points(domain)
    if others or support is None or len(support) != 2:
        return None
    a, b = support
    low, high = ((family.exponent + family.log_carrier).xreplace({x: point}) for point in support)
    return sp.expand((2 * x - a - b) / (b - a)) * simplify_expression(high - low, family.context)


def _derive_dispersion_glm(family: Family, main: Block, other: Block) -> Glm | None:
    """Return the dispersion form, if Var y = φ V(μ) with φ a function of the other natural parameter alone."""
    assert family.mean is not None and family.log_partition is not None
    mean = family.mean[family.blocks.index(main)]
    mu, phi = make_scalar(family.mus[0].name.rstrip("1")), make_scalar(choose_free_name("phi varphi s", family))
    theta = make_scalar(family.thetas[0].name.rstrip("1"))
    ctx = family.context.extend(definitions={mu: mean})
    if (first := _solve_uniquely(mean, mu, main.theta, ctx)) is None:
        return None
    response_variance = substitute(compute_differential(mean, {main.theta: sp.S.One}), {main.theta: first})
    if (split := _separate_product(response_variance, mu, other.theta, ctx)) is None:
        return None
    variance, scale = split
    link = simplify_expression(scale * first, ctx)
    ctx = ctx.extend(definitions={phi: scale, theta: link})
    second, inverse_link = _solve_uniquely(scale, phi, other.theta, ctx), _solve_uniquely(link, theta, mu, ctx)
    if depends_on(link, [other.theta]) or second is None or inverse_link is None:
        return None
    log_partition = to_normal_form(
        substitute(family.log_partition, {main.theta: theta / phi, other.theta: second}), ctx
    )
    terms = collect_coefficients(log_partition, lambda e: depends_on(e, [theta]))
    rest = simplify_expression(second * other.statistic + family.log_carrier - terms.pop(sp.S.One, sp.S.Zero), ctx)
    cumulant = simplify_expression(phi * sum_terms(terms), ctx)
    if depends_on(cumulant, [phi]):
        return None
    y = main.statistic
    fit = y * link - substitute(cumulant, {theta: link})
    deviance = simplify_expression(2 * (substitute(fit, {mu: y}) - fit), ctx)
    dispersion = Dispersion(
        phi, family.express_in_parameters(scale), family.express_in_parameters(scale * main.theta), cumulant, rest
    )
    return Glm(y, theta, mu, link, inverse_link, variance, deviance, dispersion=dispersion)


def _solve_uniquely(lhs: Expr, rhs: Expr, unknown: Expr, ctx: Context) -> Expr | None:
    solution = solve_system([(lhs, rhs)], [unknown], ctx)
    return None if solution.free or solution.ambiguous else solution.values[unknown]


def _separate_product(expr: Expr, u: Expr, v: Expr, ctx: Context) -> tuple[Expr, Expr] | None:
    """Split a positive `expr` into a positive function of `u`, with no constant factor, and a function of `v`."""
    if is_array(expr) or expr.has(sp.Derivative, sp.Subs):
        return None
    _, pairs = factor_with_signs(to_normal_form(expr, ctx), ctx)
    of_u = simplify_expression(sp.Mul(*(factor**n for factor, n, _ in pairs if depends_on(factor, [u]))), ctx)
    of_v = simplify_expression(expr / of_u, ctx)
    is_separated = not depends_on(of_u, [v]) and not depends_on(of_v, [u]) and depends_on(of_v, [v])
    return (of_u, of_v) if is_separated and not is_zero(of_v) else None
