"""Fitting a generalised linear model: the predictor's range, the score, and the weights and response of IRLS."""

from dataclasses import dataclass, replace

import sympy as sp

from expfam_sym.derivation.convergence import get_margin, make_positive_condition
from expfam_sym.derivation.extras import get_extras
from expfam_sym.derivation.family import Family
from expfam_sym.derivation.naming import choose_free_name
from expfam_sym.derivation.questions.exact import compute_derivative, require_identity
from expfam_sym.errors import Undecided
from expfam_sym.symbolic.arrays import Expr, depends_on, is_array, make_scalar
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.normal_form import factor_with_signs
from expfam_sym.symbolic.simplify import simplify_expression
from expfam_sym.symbolic.solve import solve_system


@dataclass(frozen=True)
class ScoringStep:
    """One observation's part in Fisher scoring under one link. `score` and `weight` are at a dispersion of 1.

    Attributes
    ----------
    link : Expr
        The linear predictor η, in μ.
    score : Expr
        ∂ log f/∂η, in the response and μ.
    weight : Expr
        The IRLS weight 1/(V(μ) η′(μ)²).
    working_response : Expr
        η + (y − μ) η′(μ).
    """

    link: Expr
    score: Expr
    weight: Expr
    working_response: Expr


@dataclass(frozen=True)
class Irls:
    predictor: Expr  # η
    response: Expr  # a symbol for the response y
    constraints: tuple[Expr, ...] | None  # on η, under the canonical link; None if the natural space is unknown
    canonical: ScoringStep
    log_link: ScoringStep | None  # where the mean ranges over (0, ∞) and the canonical link constrains η


def derive_irls(family: Family) -> Irls:
    glm = get_extras(family).glm
    if glm is None or is_array(glm.response) or glm.variance is None or glm.link is None:
        raise Undecided("IRLS is derived for a scalar response whose link and variance function have closed forms")
    block = family.blocks[family.statistics.index(glm.response)]
    assert family.mean is not None
    predictor = make_scalar(choose_free_name("eta xi zeta", family))
    response = glm.response if glm.response.is_Symbol else make_scalar(choose_free_name("y r w", family))
    ctx = family.context.extend(definitions={glm.mu: family.mean[family.blocks.index(block)]})
    if response != glm.response:
        ctx = ctx.extend(definitions={response: glm.response})
    if glm.dispersion is not None:
        ctx = ctx.extend(definitions={glm.theta: glm.link, glm.dispersion.symbol: glm.dispersion.value})
    cumulant = glm.dispersion.cumulant if glm.dispersion else family.log_partition
    mean = compute_derivative(cumulant, glm.theta, ctx)
    require_identity(substitute(mean, {glm.theta: glm.link}), glm.mu, ctx, "the inverse of the canonical link")
    # By the chain rule, since ∂(yθ − b)/∂θ is y − μ.
    mean_score = (response - glm.mu) * compute_derivative(glm.link, glm.mu, ctx)

    def derive_step(link: Expr) -> ScoringStep:
        derivative = simplify_expression(compute_derivative(link, glm.mu, ctx), ctx)
        factor = simplify_expression(1 / (glm.variance * derivative), ctx)
        score = (response - glm.mu) * factor
        require_identity(score * derivative, mean_score, ctx, "the score")
        return ScoringStep(
            link, score, simplify_expression(factor / derivative, ctx), predictor + (response - glm.mu) * derivative
        )

    constraints = _derive_constraints(family, predictor, ctx)
    # A power of μ as the variance function means that μ ranges over a half-line that ends at 0.
    has_power_variance = glm.variance.as_coeff_exponent(glm.mu)[1] != 0 and not glm.variance.has(sp.Add)
    log_link = (
        derive_step(sp.log(glm.mu)) if constraints and has_power_variance and ctx.infer_sign(glm.mu) == 1 else None
    )
    # The check in `derive_step` shows that the canonical link has the derivative 1/V.
    residual = response - glm.mu
    canonical = replace(
        derive_step(glm.link), score=residual, weight=glm.variance, working_response=predictor + residual / glm.variance
    )
    return Irls(predictor, response, constraints, canonical, log_link)


def _derive_constraints(family: Family, predictor: Expr, ctx: Context) -> tuple[Expr, ...] | None:
    """Restate the natural space in the θ of the regression, without the conditions on the dispersion alone."""
    glm = get_extras(family).glm
    assert glm is not None
    if family.natural_space is None:
        return None
    replacements = {}
    if glm.dispersion is not None:
        main, other = sorted(family.blocks, key=lambda block: block.statistic != glm.response)
        scale = substitute(glm.dispersion.value, family.inverse or {})
        solution = solve_system([(simplify_expression(scale, ctx), glm.dispersion.symbol)], [other.theta], ctx)
        if solution.free or family.inverse is None:
            return None
        replacements = {main.theta: glm.theta / glm.dispersion.symbol, other.theta: solution.values[other.theta]}
    constraints = []
    for quantity in (simplify_expression(substitute(get_margin(c), replacements), ctx) for c in family.natural_space):
        number, factors = factor_with_signs(quantity, ctx)
        relevant = sp.Mul(*(factor**power for factor, power, _ in factors if depends_on(factor, [glm.theta])))
        if relevant != 1:
            constraints.append(
                make_positive_condition(sp.sign(number) * relevant, ctx).xreplace({glm.theta: predictor})
            )
    return tuple(constraints)
