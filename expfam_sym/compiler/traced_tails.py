"""A JAX or PyTorch module's tail probabilities and quantiles."""

from functools import partial

import sympy as sp

from expfam_sym.compiler.calls import format_ranks, join_names
from expfam_sym.compiler.distribution import TailMethod
from expfam_sym.compiler.distribution_formulas import TailFormulas
from expfam_sym.compiler.formula import list_names
from expfam_sym.compiler.traced_classical import format_implicit_quantile
from expfam_sym.compiler.traced_context import TracedContext
from expfam_sym.ir.layout import format_call, format_tuple
from expfam_sym.symbolic.arrays import depends_on

# By name: whether the function gives the upper tail, and whether its logarithm.
TAIL_OPTIONS = {"cdf": (False, False), "sf": (True, False), "logcdf": (False, True), "logsf": (True, True)}


def define_tail_functions(context: TracedContext) -> None:
    if not (tails := context.tails):
        return
    calls, plan = context.calls, context.plan
    inputs = plan.variables + plan.parameters
    arguments = list_names([*inputs, *calls.list_keywords("cdf")])
    body = _format_tail_body(context, tails)
    if body:
        doc = "P(X > x) if `upper_` and otherwise P(X ≤ x), or with `log_` its logarithm."
        body = calls.bind_constants(body, [*inputs, *calls.list_keywords("cdf")])[0]
        calls.define_private("_compute_native_tail", [*arguments, "upper_: bool", "log_: bool"], "Array", doc, body)

    def format_tail(name: str) -> str:
        if not body:
            return f"return {calls.format_function_call(name, list(zip(inputs)))}"
        upper, log = TAIL_OPTIONS[name]
        return f"return _compute_native_tail({', '.join(arguments)}, upper_={upper}, log_={log})"

    for name in TAIL_OPTIONS:
        calls.define_public(name, partial(format_tail, name), inputs, context.unpack_point)
    unpack_probability = calls.unpack(plan.variables, calls.choose_name("q", plan.parameters))
    for name in ("ppf", "isf"):
        calls.define_public(name, partial(_format_quantile, context, name), inputs, unpack_probability)


def _format_tail_body(context: TracedContext, tails: TailFormulas) -> str:
    """Return the body of `_compute_native_tail`, or an empty string if NumPy has to compute the tails."""
    if tails.tail.method == TailMethod.CLOSED:
        return _format_closed_tail(context, tails)
    if tails.tail.points:
        return _format_tabulated_tail(context, tails)
    return _format_numeric_tail(context, tails) if context.is_smooth_univariate else ""


def _format_closed_tail(context: TracedContext, tails: TailFormulas) -> str:
    calls, plan, closed, x = context.calls, context.plan, tails.closed, join_names([tails.tail.variable])
    evaluate = partial(calls.evaluate, support=tails.interior, outside="0.5")
    lines = [f"xp = _TracedBackend({x})", *[f"{x} = xp.floor({x})"] * tails.tail.is_discrete]
    lines.append(f"arguments_ = {evaluate(tails.arguments, plan.valid_parameters)}")
    if closed.log_argument is not None:
        lines.append(f"arguments_ += ({evaluate(tails.log_argument, plan.valid_parameters)},)")
    side = closed.is_increasing if closed.center is not None else "upper_" if closed.is_increasing else "not upper_"
    lines.append(f"value_ = _evaluate_tail(_compute_traced_{closed.name}_tail, arguments_, {side}, log_)")
    if closed.center is not None:
        has_density = calls.can_call("cdf", plan.parameters, "pdf")
        density = calls.call("pdf", "center_", *context.parameter_names) if has_density else "math.nan"
        lines.append(f"center_ = {calls.evaluate(tails.center, plan.valid_parameters)}")
        lines.append(f"value_ = _fold_traced_tail(value_, {x} - center_, {density}, upper_, log_)")
    return "\n".join([*lines, f"return _fill_traced_tail(value_, {x}, *{tails.closed_bounds.call()}[0], upper_, log_)"])


def _format_tabulated_tail(context: TracedContext, tails: TailFormulas) -> str:
    calls, x = context.calls, join_names([tails.tail.variable])
    inputs = [*context.plan.parameters, *(c for c in calls.list_keywords("cdf") if c in context.spec.known)]
    arrays = format_tuple(list_names(inputs))
    return (
        f"xp = _TracedBackend({x})\n"
        f"points_ = list(map(xp.number, {tails.points.call()}[0]))\n"
        "points_ = _concatenate_blocks(points_, [0] * len(points_))\n"
        f"{arrays} = _insert_batch_axis({arrays}, {format_ranks(inputs)})\n"
        f"log_masses_ = {calls.call('logpdf', 'points_', *context.parameter_names)}\n"
        f"return _sum_tabulated_tail(points_, log_masses_, {x}, upper_, log_)"
    )


def _format_numeric_tail(context: TracedContext, tails: TailFormulas) -> str:
    plan, x = context.plan, tails.tail.variable
    # The normalizer cancels in a ratio of two integrals, and with it its singularities.
    kernel = sp.Add(*(term for term in sp.Add.make_args(plan.log_kernel) if depends_on(term, [x])))
    doc = "The terms of −log f that depend on the variable."
    loss = plan.writer.add_formula(
        "_negative_log_kernel", (x, *plan.parameters), -kernel, plan.ctx, varying=[x], doc=doc
    )
    inputs = [*plan.parameters, *context.calls.list_keywords("cdf")]
    arguments = ["integrand_", join_names([x]), format_tuple(list_names(inputs)), "upper_", "log_"]
    integrand = context.format_integrand(loss, plan.valid_parameters, inputs)
    return f"integrand_ = {integrand}\nreturn {format_call('_compute_fixed_tail', arguments)}"


def _format_quantile(context: TracedContext, name: str) -> str:
    calls, plan = context.calls, context.plan
    groups = list(zip(plan.variables + plan.parameters))
    if not (calls.has_continuous_cdf and calls.can_call(name, plan.parameters, "logcdf", "logpdf")):
        return f"return {calls.format_function_call(name, groups)}"
    value = calls.format_function_call(name, groups, has_surrogate=True)
    probability = f"probability={'-' * (name == 'isf')}{join_names(plan.variables)}"
    inputs = [*plan.parameters, *calls.list_keywords(name)]
    return (
        f"quantile_ = {calls.format_detached(name, plan.variables + plan.parameters, value)}\n"
        f"return {format_implicit_quantile(context, 'quantile_', inputs, probability)}"
    )
