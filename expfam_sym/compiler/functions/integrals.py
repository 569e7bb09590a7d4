"""The private functions for sums and integrals over the support. The linker keeps only those that are used."""

from expfam_sym.compiler.calls import format_ranks, format_targets, join_names
from expfam_sym.compiler.formula import list_names
from expfam_sym.compiler.functions.context import FunctionContext, join_lines
from expfam_sym.compiler.integrands import IntegrandText
from expfam_sym.compiler.integration import SupportKind
from expfam_sym.errors import Undecided
from expfam_sym.ir.layout import format_tuple
from expfam_sym.printing.text import to_text


def _define_log_weights(context: FunctionContext) -> None:
    calls, plan, integration = context.calls, context.plan, context.integration
    x, unpacking = context.point_name, calls.unpack(*context.point)
    shape_option = ", has_core_axes=True" * (not context.is_scalar)

    def format_body(value: str) -> str:
        masked = (
            f"np.where({calls.format_direct_call(plan.support)}, {value}, -np.inf)"
            if integration.has_gaps and plan.support
            else value
        )
        return f"{unpacking}return {masked}"

    def define_integrand(name: str, is_classical: bool, sign: str, variants: str, doc: str) -> None:
        symbols, formula = (plan.parameters, plan.log_density[0]) if is_classical else (plan.thetas, plan.loss[0])
        parameters, inputs = [x, *list_names(symbols), *context.constant_names], join_names(formula.inputs)
        body = format_body(f"{sign}_evaluate_nodes({variants}, {inputs}{integration.precision_option}{shape_option})")
        calls.define_private(name, parameters, "Array", doc, body)
        integrand = integration.describe_integrand(name, is_classical)
        if integration.kind is SupportKind.LIST and not (is_classical and context.family.remainder is not None):
            value = f"{sign}_select_best_variant(xp_, {variants}, list(map(xp_.number, [{inputs}])))[0]"
            helper, doc = f"{name}_in", f"`{name}` in another numeric backend, at points of the support."
            calls.define_private(helper, ["xp_: Any", *parameters], "Array", doc, f"{unpacking}return {value}")
            integrand = IntegrandText(f"@_describe_integrand(log_density_in={helper})\n", {})
        calls.decorate(name, integrand)

    doc = "The logarithm of the density or kernel, for sums and integrals."
    define_integrand("_weight", True, "", integration.weight_variants, doc)
    if not context.family.blocks:
        return
    if not plan.closed:
        try:
            define_integrand("_tilted", False, "-", "(_loss,)", "θ·T(x) + C(x), for sums and integrals.")
        except Undecided:  # the classical functions still stand, since the known mass shows a mode that is missed
            message = "A has no closed form, and a function in the carrier has no interval bounds for a numeric one"
            calls.define_private("_tilted", ["*_: Array"], "Array", "", f'raise NotImplementedError("{message}")')
    if not plan.closed or not context.divergences.kl:
        (statistics,) = plan.statistics
        value = f"_avoid_overflow({statistics.name}, {join_names(statistics.inputs)}{shape_option})[0]"
        body = f"{unpacking}return _list_entries({value}, {format_ranks(plan.thetas)})"
        calls.define_private("_entries", [x, *context.constant_names], "list[Array]", "The entries of T(x).", body)
        value = f"{statistics.name}(xp_, *map(xp_.number, [{join_names(statistics.inputs)}]))[0]"
        body, doc = (
            f"{unpacking}return _list_entries({value}, {format_ranks(plan.thetas)})",
            "The same in `xp_`.",
        )
        calls.define_private("_entries_in", ["xp_: Any", x, *context.constant_names], "list[Array]", doc, body)


def _describe_points(context: FunctionContext) -> str:
    calls, integration = context.calls, context.integration
    factors = [f"({values}, {format_tuple(list(map(to_text, shape)))})" for values, shape in integration.entry_values]
    grid = f"_enumerate_support({', '.join(factors)})"
    body = join_lines(
        "bounds_" in grid and f"bounds_ = {calls.format_direct_call(integration.bounds)}[0]",
        f"return tuple({grid})" if len(context.plan.variables) > 1 else f"return {grid}[0]",
    )
    calls.define_private(
        "_points", context.constant_names, "Any", "Every point of the support, and perhaps others.", body
    )
    points = f"_points({join_names(context.constants)})"
    return f"return _compute_finite_moments(log_weight, functions, inputs, ranks, {points}, order)"


def _describe_line(context: FunctionContext) -> str:
    calls, integration = context.calls, context.integration
    bounds, options = (
        f"lower_, upper_, *breaks_ = {calls.format_direct_call(integration.bounds)}[0]",
        f"{integration.options}, breaks=breaks_",
    )
    doc = "The keyword arguments that tell a numeric method about the support."
    body = f"{bounds}\nreturn dict(lower_bound=lower_, upper_bound=upper_, {options})"
    calls.define_private("_describe_support", context.constant_names, "dict[str, Any]", doc, body)
    if not integration.mass_points:
        call = f"_compute_moments(log_weight, functions, inputs, lower_, upper_, {options}, ranks=ranks, order=order)"
        return f"{bounds}\nreturn {call}"
    call = f"_compute_mixed_moments(log_weight, functions, inputs, points_, lower_, upper_, {options}, order=order)"
    return f"{bounds}\npoints_ = {calls.format_direct_call(integration.mass_points)}[0]\nreturn {call}"


def _describe_region(context: FunctionContext) -> str:
    calls, integration, chart = context.calls, context.integration, context.integration.chart
    assert chart
    calls.functions["_map_coordinates"], count = integration.chart_source.strip(), len(chart.coordinates)
    options = integration.options + ", chart=_map_coordinates" * (not chart.is_identity)
    body = join_lines(
        f"bounds_ = {calls.format_direct_call(integration.bounds)}[0]",
        f"return _Region(bounds_[:{count}], bounds_[{count}:], {options})",
    )
    doc = "The support, as the image of a box of coordinates."
    calls.define_private("_describe_region", context.constant_names, "_Region", doc, body)
    region = f"_describe_region({join_names(context.constants)})"
    return f"return _compute_cubature_moments(log_weight, functions, inputs, {region}, ranks=ranks, order=order)"


def define_integrals(context: FunctionContext) -> None:
    integration, constants = context.integration, context.constants
    if not integration.kind:
        return
    _define_log_weights(context)
    describers = {
        SupportKind.LIST: _describe_points,
        SupportKind.LINE: _describe_line,
        SupportKind.BOX: _describe_region,
    }
    body = describers[integration.kind](context)
    needs_constants = integration.kind is not SupportKind.LINE or any(
        d and d.known for d in (integration.bounds, integration.mass_points)
    )
    context.calls.define_private(
        "_integrate",
        ["log_weight: Any", "functions: Any", "inputs: Any", "ranks: Any", "order: int"],
        "Any",
        "The log of a weight's mass over the support, and the means and covariances of functions under it.",
        join_lines(constants and needs_constants and f"{format_targets(constants)} = inputs[-{len(constants)}:]", body),
    )
