"""The functions of μ."""

from textwrap import indent

from expfam_sym.compiler.calls import format_ranks, join_names, pack_names
from expfam_sym.compiler.formula import list_names
from expfam_sym.compiler.functions.context import (
    FunctionContext,
    format_hessian,
    format_to_floats,
    format_unavailable,
    join_formulas,
    join_lines,
)
from expfam_sym.compiler.functions.natural import NaturalWriter
from expfam_sym.compiler.plan import Variants
from expfam_sym.ir.definition import Definition
from expfam_sym.ir.layout import fold_sum, format_call, format_tuple
from expfam_sym.printing.text import to_text


def _format_derivatives(context: FunctionContext) -> str:
    """Return the body that gives A, ∇A, ∇²A and the error bounds of ∇A."""
    plan, count = context.plan, len(context.plan.thetas)
    if not plan.closed:
        writer, names = NaturalWriter(context), [*list_names(plan.thetas), *context.constant_names]
        body = writer.format_integration(2, f"cumulants_[0], {writer.numeric_mean}, cumulants_[2]")
        doc = "A, ∇A and ∇²A, without the last digits of ∇²A, which a search does not need."
        context.calls.define_private("_integrate_cumulants", names, "tuple[Any, ...]", doc, body)
        return f"return *_integrate_cumulants({', '.join(names)}), {format_tuple([0] * count)}"
    if context.family.scalar:
        gradient, hessian = f"[1:{count + 1}]", format_hessian("values_" + f"[{count + 1}:]" * (count > 1), count)
        results = f"values_[0], values_{gradient}, {hessian}, bounds_{gradient}"
        return f"values_, bounds_ = {plan.cumulants[0].call()}\nreturn {results}"
    inputs = (*plan.thetas, *plan.curvature[0].known)
    arguments = (
        f"lambda *at: _curvature(xp, *at)[0], {format_tuple(list_names(inputs))}, {format_ranks(inputs)}, SYMMETRIC"
    )
    parts = context.solvers.rank_one_curvature
    hessian = f"_RankOneHessian(*{parts.call()}[0])" if parts else f"_build_hessian({arguments})"
    return join_lines(
        f"gradient_, bounds_ = {plan.gradient[0].call()}",
        f"return {plan.log_partition[0].call()}[0], gradient_, {hessian}, bounds_",
    )


def _define_newton_search(context: FunctionContext) -> None:
    plan, solvers, thetas = context.plan, context.solvers, join_names(context.plan.thetas)
    parameters = ", ".join(f"{name}: Array" for name in list_names(plan.thetas))
    valid = f"lambda {thetas}: {plan.valid_theta.call() if plan.valid_theta else True}"
    arguments = [
        "xp",
        "compute_derivatives",
        valid,
        "start_",
        format_tuple(list_names(plan.mus)),
        format_ranks(plan.thetas),
    ]
    arguments += [f"tolerance={solvers.tolerance:g}"] * bool(solvers.tolerance) + ["limit=limit"]
    arguments += [f"initial_region=lambda {thetas}: {region.call()}"] if (region := solvers.initial_region) else []
    body = f"""
def compute_derivatives(xp: Any, {parameters}) -> tuple[Any, ...]:
{indent(_format_derivatives(context), "    ")}

start_ = {solvers.start.call()}[0]
return {format_call("_solve_mean_equation", arguments)}"""
    inputs = ["xp: Any", *list_names(plan.mus), *context.constant_names, "limit: bool = False"]
    doc = "The θ with ∇A(θ) = μ, by Newton's method on the convex A(θ) − θ·μ."
    context.calls.define_private("_newton_theta", inputs, "tuple[Array, Array]", doc, body)


def _can_evaluate_near_boundary(context: FunctionContext) -> bool:
    """Return whether F is infinite on a curved boundary, next to which a formula can be evaluated in long double."""
    plan, solvers = context.plan, context.solvers
    is_costly = solvers.tolerance and not (plan.mean_inverse or solvers.equation)
    return bool(plan.closed and solvers.boundary.proximity_mask and context.is_scalar and not is_costly)


def _format_from_boundary(context: FunctionContext, variants: Variants, is_divergence: bool) -> str:
    """Return the evaluation of F or its divergence, which sets aside the μ that are within rounding of the boundary."""
    calls, boundary, first = context.calls, context.solvers.boundary, variants[0]
    proximity, inputs = boundary.proximity_mask, list_names(first.inputs)
    assert proximity
    mask, margins = proximity.name, boundary.margins.name
    if is_divergence or first.inputs != proximity.inputs:
        conditions = [proximity.call(), *[f"~{proximity.call(rename=context.family.other)}"] * is_divergence]
        mask = "_is_from_boundary" if is_divergence else "_is_dual_near_boundary"
        calls.define_private(mask, inputs, "Array", "", f"return {fold_sum(' & '.join(conditions))}")
    if first.inputs != boundary.margins.inputs:
        margins = f"lambda xp, {', '.join(inputs)}: {boundary.margins.call()}"
    options = calls.list_formula_options(variants, [context.plan.valid_mu], both=is_divergence)
    options[0] = format_tuple([variant.name for variant in variants])
    return format_call("_evaluate_from_boundary", [format_call("_Formula", options), mask, margins, *inputs])


def _format_dual(context: FunctionContext, mu: str) -> str:
    calls, plan, solvers = context.calls, context.plan, context.solvers
    variants = () if not plan.closed else plan.dual if plan.mean_inverse else solvers.dual
    if _can_evaluate_near_boundary(context):
        return f"{calls.unpack(plan.mus, mu)}return {_format_from_boundary(context, variants, False)}"
    if plan.mean_inverse:
        return context.format_evaluation("return {}", [(plan.mus, mu)], variants, plan.valid_mu)
    if plan.closed:
        lines = [f"value_ = {calls.evaluate(variants, plan.valid_mu)}"]
    else:
        thetas, mus = (format_tuple(list_names(blocks)) for blocks in (plan.thetas, plan.mus))
        product = f"{thetas}, {mus}, {format_ranks(plan.thetas)}"
        lines = [
            f"{join_names(plan.thetas)} = {calls.evaluate(solvers.theta, plan.valid_mu, through='_stop_at_limit({})')}",
            f"value_ = _inner_product({product}) - {calls.call('log_partition', pack_names(plan.thetas))}",
        ]
    if not solvers.boundary.dual_value:
        return join_lines(calls.unpack(plan.mus, mu), *lines, "return value_")
    mask, value = solvers.boundary.dual_value
    condition = calls.format_direct_call(mask) + " & np.isnan(value_)" * (plan.closed and not context.spec.discrete)
    return join_lines(
        calls.unpack(plan.mus, mu),
        *lines,
        format_to_floats(mask.inputs),
        'with np.errstate(all="ignore"):  # on the boundary of the mean space no θ attains the supremum',
        f"    return np.where({condition}, {calls.format_value(value)}, value_)[()]",
    )


def _format_searched_divergence(context: FunctionContext, boundary: Definition | None) -> str:
    """Return the body of `dual_bregman` where θ takes a costly search, which would not end soon on the boundary."""
    calls, plan, mus = context.calls, context.plan, context.plan.mus
    others = plan.get_counterparts(mus)
    theta_a, theta_b = (calls.call("from_mean", pack_names(side)) for side in (mus, others))
    value = calls.call("bregman", theta_b, theta_a)
    if plan.closed:
        value = calls.evaluate(context.solvers.dual_bregman, plan.valid_mu, both=True)
    if not boundary:
        return f"return {value}"
    conditions = [
        calls.format_direct_call(boundary),
        f"np.isfinite({' + '.join(list_names(mus))})",
        f"~{calls.format_direct_call(boundary, rename=context.family.other)}",
        *calls.list_conditions([plan.valid_mu], mus),
    ]
    return f"""{format_to_floats(boundary.inputs + others)}
with np.errstate(all="ignore"):  # F is infinite on the boundary, where T(x) lies to within rounding
    is_near_ = {" & ".join(conditions)}
{join_names(mus[:1])} = np.where(is_near_, np.nan, {join_names(mus[:1])})
value_ = {value}
if not is_near_.any():
    return value_
return np.where(is_near_, np.inf + 0 * {theta_b}[0], value_)[()]"""


def _format_dual_bregman(context: FunctionContext, a: str, b: str) -> str:
    calls, plan, mus = context.calls, context.plan, context.plan.mus
    others, boundary = plan.get_counterparts(mus), context.solvers.boundary.proximity_mask
    unpacking, groups = calls.unpack(others, b) + calls.unpack(mus, a), [(mus, a), (others, b)]
    if not plan.closed or (boundary and not _can_evaluate_near_boundary(context)):
        return unpacking + _format_searched_divergence(context, boundary)
    variants = context.divergences.dual_bregman or context.solvers.dual_bregman
    if boundary:
        return f"{unpacking}return {_format_from_boundary(context, variants, True)}"
    variants = context.solvers.extend_to_boundary(variants) + context.solvers.dual_bregman_at_end
    return context.format_divergence("return {}", groups, variants, plan.valid_mu)


def define_dual_functions(context: FunctionContext) -> None:
    calls, plan, family = context.calls, context.plan, context.family
    mu, a, b = map(calls.choose_name, ("mu", "a", "b"))
    is_available, parameters = plan.closed or context.integration.kind, [context.annotate_blocks(mu)]
    if is_available and not plan.mean_inverse:
        _define_newton_search(context)
    doc = f" = {join_formulas(family.mean_inverse or ())}" if plan.mean_inverse else ", the solution of ∇A(θ) = μ"
    body = format_unavailable("∇F")
    if is_available:
        body = context.format_evaluation("return {}", [(plan.mus, mu)], context.solvers.theta, plan.valid_mu)
    calls.define_function("from_mean", parameters, context.blocks_type, f"θ = ∇F(μ){doc}.", body, plan.mus)
    doc = f"F(μ) = {to_text(family.dual) if plan.mean_inverse else 'θ·μ − A(θ) at θ = ∇F(μ)'}."
    body = _format_dual(context, mu) if is_available else format_unavailable("F")
    calls.define_function("dual", parameters, "Array", doc, body, plan.mus)
    doc, parameters = "F(a) − F(b) − (a − b)·∇F(b), which is KL(a ‖ b).", list(map(context.annotate_blocks, (a, b)))
    calls.define_function("dual_bregman", parameters, "Array", doc, _format_dual_bregman(context, a, b), plan.mus)
