"""For a density whose support depends on the parameters: the sufficient statistic and the MLE."""

from dataclasses import dataclass, replace

import sympy as sp

from expfam_sym.derivation.cases import expand_log_density
from expfam_sym.derivation.naming import choose_unused_name, number_names
from expfam_sym.derivation.questions.exact import compute_derivative, is_identically_zero, require_identity
from expfam_sym.derivation.terms import sort_terms
from expfam_sym.errors import Undecided
from expfam_sym.parsing.model import Spec
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import Expr, depends_on, is_array, make_scalar
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Integers, Interval
from expfam_sym.symbolic.invert import isolate_unknown
from expfam_sym.symbolic.normal_form import to_normal_form
from expfam_sym.symbolic.simplify import simplify_expression
from expfam_sym.symbolic.solve import solve_system


@dataclass(frozen=True)
class BoundaryEstimate:
    """The likelihood is monotone in `parameter`, or constant, between the bounds that the data put on it."""

    parameter: Expr
    direction: int  # the sign of ∂ log f/∂parameter; 0 if every value between the bounds is an MLE
    lower_bounds: tuple[Expr, ...]
    upper_bounds: tuple[Expr, ...]


@dataclass(frozen=True)
class MovingSupport:
    """The likelihood is exp(`log_likelihood`) where `constraints` hold, times a factor that is free of the parameters.

    Attributes
    ----------
    size : Expr
        The sample size n.
    minimum, maximum : Expr or None
        Symbols for the extreme observations, where they are part of the sufficient statistic.
    sums : dict
        The rest of the sufficient statistic: each symbol, and the function of one observation that it sums.
    estimates : dict
        The MLE of each parameter for which it is unique and has a closed form.
    """

    size: Expr
    minimum: Expr | None
    maximum: Expr | None
    sums: dict[Expr, Expr]
    log_likelihood: Expr
    constraints: tuple[Expr, ...]
    boundaries: tuple[BoundaryEstimate, ...]
    estimates: dict[Expr, Expr]

    @property
    def sufficient_statistics(self) -> tuple[Expr, ...]:
        return tuple(s for s in (self.minimum, self.maximum, *self.sums) if s is not None)


def derive_moving_support(spec: Spec) -> MovingSupport:
    """Apply the factorisation theorem, then maximise over the parameters of the support and then the others."""
    (x, domain), *other_variables = spec.variables.items()
    parameters = spec.parameters
    if other_variables or not isinstance(domain, Interval | Integers) or any(map(is_array, parameters)):
        raise Undecided("a moving support is analysed for one scalar variable on an interval")
    if spec.normalize or not domain.free_symbols & parameters.keys():
        raise Undecided("the support does not depend on the parameters, or the density is a kernel")
    ctx = Context(spec.domains)
    log_density = expand_log_density(spec.density, spec, ctx)
    terms = sort_terms(log_density, [x], parameters, ctx, expand=True)
    if terms.mixed:
        raise Undecided(f"the term {to_text(terms.mixed[0])} does not separate, so the whole sample is needed")
    coefficients = {t: c for t, c in terms.scalars.items() if depends_on(c, parameters)}
    n = make_scalar(choose_unused_name("n N n_obs", spec.names))
    sums = dict(
        zip(
            map(make_scalar, number_names(choose_unused_name("S U R", spec.names), len(coefficients))),
            coefficients,
            strict=False,
        )
    )
    constant = sp.Add(*(term for term in sp.Add.make_args(terms.constant) if depends_on(term, parameters)))
    log_likelihood = n * constant + sp.Add(*(coefficients[t] * s for s, t in sums.items()))
    minimum, maximum = (
        make_scalar(choose_unused_name(f"{x.name}_{word}", spec.names)) if depends_on(bound, parameters) else None
        for bound, word in ((domain.lo, "min"), (domain.hi, "max"))
    )
    extremes = [(bound, s, side) for bound, s, side in ((domain.lo, minimum, 1), (domain.hi, maximum, -1)) if s]
    constraints = tuple((sp.Le if side > 0 else sp.Ge)(bound, s, evaluate=False) for bound, s, side in extremes)
    result = MovingSupport(n, minimum, maximum, sums, simplify_expression(log_likelihood, ctx), constraints, (), {})
    boundary_parameters = [p for p in parameters if p in domain.free_symbols]
    boundaries = [_derive_boundary(p, log_density, extremes, spec, ctx) for p in boundary_parameters]
    if not all(boundaries):
        return result
    estimates = {
        b.parameter: sp.Min(*b.upper_bounds) if b.direction > 0 else sp.Max(*b.lower_bounds)
        for b in filter(None, boundaries)
        if b.direction
    }
    result = replace(result, boundaries=tuple(filter(None, boundaries)), estimates=estimates)
    free = [p for p in parameters if p not in boundary_parameters]
    is_solvable = len(free) == len(sums) == 1 and len(estimates) == len(boundaries)
    if is_solvable and (value := _solve_score(free[0], log_likelihood, result, ctx)) is not None:
        estimates[free[0]] = substitute(value, estimates)
    return result


def _derive_boundary(
    parameter: Expr, log_density: Expr, extremes: list[tuple[Expr, Expr, int]], spec: Spec, ctx: Context
) -> BoundaryEstimate | None:
    """Solve each constraint for the parameter. Return None unless the likelihood is monotone between the bounds."""
    score = simplify_expression(compute_derivative(log_density, parameter, ctx), ctx)
    direction = 0 if is_identically_zero(score, ctx) else ctx.infer_sign(score, proved=True)
    bounds: dict[int, list[Expr]] = {1: [], -1: []}
    for bound, extreme, side in (entry for entry in extremes if depends_on(entry[0], [parameter])):
        bound_direction = ctx.infer_sign(compute_derivative(bound, parameter, ctx), proved=True)
        solver_ctx = ctx.extend(definitions={extreme: bound})
        solution = solve_system([(bound, extreme)], [parameter], solver_ctx)
        if (
            bound_direction is None
            or solution.free
            or solution.ambiguous
            or depends_on(solution.values[parameter], spec.parameters)
        ):
            return None
        bounds[side * bound_direction].append(solution.values[parameter])
    if direction is None or (direction and not bounds[direction]):
        return None
    domain, (x,) = spec.parameters[parameter].entry, spec.variables
    for side, limit in ((1, domain.hi), (-1, domain.lo)):
        # The parameter's own range binds too, unless the bounds from any one observation already imply it.
        margins = [
            side * (limit - value.xreplace({extreme: x for _, extreme, _ in extremes})) for value in bounds[side]
        ]
        is_relevant = direction in (0, side) and not limit.is_infinite and not depends_on(limit, spec.parameters)
        if is_relevant and not any(
            ctx.infer_sign(m, proved=True) == 1 for m in (*margins, *[sp.Add(*margins)] * bool(margins))
        ):
            bounds[side].append(limit)
    return BoundaryEstimate(parameter, direction, tuple(bounds[-1]), tuple(bounds[1]))


def _solve_score(parameter: Expr, log_likelihood: Expr, result: MovingSupport, ctx: Context) -> Expr | None:
    """With the support fixed the family has one parameter, so a single root of its score is the maximum."""
    ((total, statistic),) = result.sums.items()
    ctx = ctx.extend({result.size: Integers(sp.S.One, sp.oo)}, {total: result.size * statistic})
    score = compute_derivative(log_likelihood, parameter, ctx)
    roots = {to_normal_form(steps[-1][1], ctx) for steps in isolate_unknown(score, sp.S.Zero, parameter, ctx)}
    roots = {root for root in roots if ctx.is_in_domain(root, ctx.domains[parameter].entry, 4)}
    if len(roots) != 1:
        return None
    root = simplify_expression(roots.pop(), ctx)
    require_identity(substitute(score, {parameter: root}), sp.S.Zero, ctx, f"the MLE of {parameter.name}")
    return root
