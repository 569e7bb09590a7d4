"""The functions of x and the classical parameters."""

from expfam_sym.compiler.calls import format_ranks, join_names
from expfam_sym.compiler.formula import get_rank, list_names
from expfam_sym.compiler.functions.context import (
    FunctionContext,
    format_to_floats,
    format_unavailable,
    join_formulas,
    join_lines,
)
from expfam_sym.compiler.integration import SupportKind
from expfam_sym.ir.layout import format_call, format_tuple
from expfam_sym.printing.text import to_text


def _format_logpdf(context: FunctionContext) -> str:
    plan, integration = context.plan, context.integration
    if context.family.remainder is not None:
        return context.format_evaluation(
            "return {}", [context.point], plan.log_density, plan.valid_parameters, support=plan.support
        )
    arguments = f"log_kernel_, log_mass_, _weight, {context.point_name}, {context.input_tuple}"
    arguments += f", {format_ranks(context.inputs)}"
    if integration.kind is SupportKind.LIST:
        value = f"_subtract_finite_log_mass({arguments}, _points({join_names(context.constants)}))"
    elif integration.kind is SupportKind.LINE and not integration.mass_points:
        value = f"_subtract_log_mass({arguments}, {context.support_options})"
    else:
        value = "_subtract_accurate_log(log_kernel_, log_mass_)"
    return join_lines(
        context.format_evaluation(
            "log_kernel_ = {}", [context.point], plan.log_density, plan.valid_parameters, support=plan.support
        ),
        context.format_validation(plan.parameters, plan.valid_parameters),
        f"log_mass_ = {context.format_integral('_weight', 'lambda *_: []', plan.parameters, 0)}[0]",
        f"return {value}",
    )


def _format_pdf(context: FunctionContext) -> str:
    plan = context.plan
    if context.family.remainder is None:
        logpdf = context.calls.call("logpdf", context.point_name, *context.parameter_names)
        return f'with np.errstate(all="ignore"):\n    return np.exp({logpdf})'
    options = {"support": plan.support, "outside": "0.0", "through": "_exponentiate_formula({})"}
    return context.format_evaluation("return {}", [context.point], plan.log_density, plan.valid_parameters, **options)


def _format_moment(context: FunctionContext, order: int) -> str:
    """Return the body of the mean for an `order` of 1, and of the variance for 2."""
    plan, integration = context.plan, context.integration
    if variants := plan.write_moment(order - 1):
        return f"return {context.calls.evaluate(variants, plan.valid_parameters)}"
    if not integration.kind:
        return format_unavailable("the mean" if order == 1 else "the variance")
    entries = f"lambda point, *_: _list_entries(point, {format_ranks(plan.variables)})"
    shapes = ", ".join(format_tuple(list(map(to_text, domain.shape))) for domain in integration.domains)
    value = f"_unflatten_blocks(moments_{'.diagonal(0, -2, -1)' * (order - 1)}, [{shapes}])"
    value += "[0]" * (len(plan.variables) == 1)
    validation = context.format_validation(plan.parameters, plan.valid_parameters)
    integral = context.format_integral("_weight", entries, plan.parameters, order)
    if "_estimate_closed_quantile" not in context.calls.functions:
        return join_lines(validation, f"moments_ = {integral}[{order}]", f"return {value}")
    arguments = [value, "log_mass_", "_estimate_closed_quantile", context.input_tuple, str(order)]
    return join_lines(
        validation,
        f"log_mass_, {'moments_, _' if order == 1 else '_, moments_'} = {integral}",
        f"return {format_call('_repair_moment', arguments)}",
    )


def _format_closed_entropy(context: FunctionContext) -> str:
    """Return the closed part, less each term of E[C(x)] that is an integral over one scalar."""
    calls, plan, terms = context.calls, context.plan, context.integration.expectations
    lines = [f"{'total_ =' if terms else 'return'} {calls.evaluate(plan.entropy, plan.valid_parameters)}"]
    for term in terms:
        log_weight, function = (
            format_tuple([variant.name for variant in variants]) for variants in (term.log_density, term.function)
        )
        arguments = [
            f"lambda *at: _evaluate_nodes({log_weight}, *at)",
            f"lambda point, _, *at: [_evaluate_nodes({function}, point, *at)]",
            *("inputs_", f"*{term.bounds.name}(_DOUBLE, *inputs_)[0]", term.options, "order=1"),
        ]
        lines += [
            f"inputs_ = {calls.evaluate(term.inputs, plan.valid_parameters)}",
            f"average_ = {format_call('_compute_moments', arguments)}[1][..., 0]",
            f"total_ = total_ - average_{'.sum(-1)' * term.is_summed}",
        ]
    return join_lines(*lines, terms and "return total_")


def _format_entropy(context: FunctionContext) -> str:
    plan = context.plan
    if plan.entropy:
        return _format_closed_entropy(context)
    if not context.integration.kind:
        return format_unavailable("the entropy")
    validation = context.format_validation(plan.parameters, plan.valid_parameters)
    if context.family.remainder is None:
        integral = context.format_integral(
            "_make_relative(_weight)", "lambda _, log, *inputs: [log]", plan.parameters, 1
        )
        return f"{validation}\nlog_mass_, means_, _ = {integral}\nreturn log_mass_ - means_[..., 0]"
    if not context.spec.discrete or len(plan.variables) > 1 or get_rank(plan.variables[0]):
        integral = context.format_integral("_weight", "lambda _, log, *inputs: [-log]", plan.parameters, 1)
        return f"{validation}\nreturn {integral}[1][..., 0][()]"
    logpdf = context.calls.call("logpdf", "np.where(is_likely, point, np.nan)", *context.parameter_names)
    parameters = ", ".join(f"{name}: Array" for name in ("point", "log", *list_names(context.inputs)))
    return f"""{validation}

def compute_surprisal({parameters}) -> list[Array]:
    is_likely = log > -0.05  # the logarithm of a probability near 1 needs more than float64 alone
    return [-np.where(is_likely, {logpdf}, log) if is_likely.any() else -log]

return {context.format_integral("_weight", "compute_surprisal", plan.parameters, 1)}[1][..., 0][()]"""


def _format_kl(context: FunctionContext, p: str, q: str) -> str:
    calls, plan, others = context.calls, context.plan, context.plan.get_counterparts(context.plan.parameters)
    if variants := context.divergences.kl:
        # Rounding is left where entries only nearly meet their constraint, or a matrix is very large.
        statement = (
            "value_ = {}\nreturn np.maximum(value_, 0.0)" if any(map(get_rank, plan.parameters)) else "return {}"
        )
        return context.format_divergence(
            statement, [(plan.parameters, p), (others, q)], variants, plan.valid_parameters, bare=True
        )
    if not context.integration.kind:
        return format_unavailable("the divergence")
    (difference,) = context.divergences.natural_difference
    inputs = join_names((*plan.parameters, *others, *context.constants))
    entries = f"_list_entries({{}}, {format_ranks(plan.thetas)})" if any(map(get_rank, plan.thetas)) else "{}"
    subtraction = f"lambda xp, {inputs}: {entries.format(difference.call() + '[0]')}"
    return join_lines(
        calls.unpack(others, q, bare=True),
        calls.unpack(plan.parameters, p, bare=True),
        context.format_validation(plan.parameters + others, plan.valid_parameters, both=True),
        f"sides_ = {format_tuple(context.parameter_names)}, {format_tuple(list_names(others))}",
        f"step_ = {entries.format(calls.evaluate((difference,)))}",
        f"return {context.format_numeric_kl('_weight', plan.parameters, subtraction, 'step_')}",
    )


def _format_in_support(context: FunctionContext) -> str:
    plan = context.plan
    finite = f"_are_finite({format_tuple(list_names(plan.variables))}, {format_ranks(plan.variables)})"
    if context.is_scalar:
        finite = " & ".join(f"np.isfinite({name})" for name in list_names(plan.variables))
    return join_lines(
        context.calls.unpack(*context.point),
        format_to_floats(plan.support.inputs if plan.support else plan.variables),
        f"return {context.calls.format_direct_call(plan.support)} & {finite}" if plan.support else f"return {finite}",
    )


def define_moments(context: FunctionContext) -> None:
    """Define `mean` and `variance`. A numeric one falls back on a closed quantile function, if one is defined."""
    plan, family, define = context.plan, context.family, context.calls.define_function
    entries = "each entry of " * any(map(get_rank, plan.variables))
    for order, (name, doc) in enumerate((("mean", "The mean of x"), ("variance", f"The variance of {entries}x")), 1):
        if plan.write_moment(order - 1):
            doc += f": {join_formulas([moments[order - 1] for moments in family.moments.values()])}"
        body = _format_moment(context, order)
        define(name, context.parameter_names, context.point_type, f"{doc}.", body, plan.parameters)


def define_classical_functions(context: FunctionContext) -> None:
    plan, family, define = context.plan, context.family, context.calls.define_function
    x, parameters, shown = context.point_parameter, context.parameter_names, plan.variables + plan.parameters
    define("logpdf", [x, *parameters], "Array", "log f(x); −inf off the support.", _format_logpdf(context), shown)
    define("pdf", [x, *parameters], "Array", "f(x); 0 off the support.", _format_pdf(context), shown)
    doc = "Whether each point is in the support."
    define("in_support", [x], "Array", doc, _format_in_support(context), plan.variables)
    if not family.blocks:
        return
    doc = "−E[log f(x)]." if family.entropy is None else f"−E[log f(x)] = {to_text(family.entropy)}."
    define("entropy", parameters, "Array", doc, _format_entropy(context), plan.parameters)
    body = f"return {context.calls.evaluate(plan.natural, plan.valid_parameters)}"
    define(
        "to_natural", parameters, context.blocks_type, f"θ = {join_formulas(family.natural)}.", body, plan.parameters
    )
    p, q, doc = (
        context.calls.choose_name("p"),
        context.calls.choose_name("q"),
        "KL(p ‖ q), for two tuples of classical parameters.",
    )
    define("kl", [f"{p}: Any", f"{q}: Any"], "Array", doc, _format_kl(context, p, q), plan.parameters)
    doc = f"T(x) = {join_formulas(family.statistics)}; nan off the support."
    body = context.format_evaluation("return {}", [context.point], plan.statistics, plan.support)
    define("statistics", [x], context.blocks_type, doc, body, plan.variables)
    doc = f"C(x) = log h(x) = {to_text(family.log_carrier)}; −inf off the support."
    body = context.format_evaluation("return {}", [context.point], plan.log_carrier, support=plan.support)
    define("log_carrier", [x], "Array", doc, body, plan.variables)
