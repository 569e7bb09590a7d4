"""A JAX or PyTorch module's functions of x and the classical parameters."""

from collections.abc import Callable
from functools import partial

from expfam_sym.compiler.calls import format_ranks, join_names, pack_names
from expfam_sym.compiler.formula import get_rank, list_names
from expfam_sym.compiler.traced_context import TracedContext
from expfam_sym.ir.layout import format_call, format_tuple
from expfam_sym.symbolic.domains import Interval, Simplex, Spd, Sphere

# By the type of a parameter's domain, the kernel that maps a neighborhood onto it.
RETRACTIONS = {Simplex: "_retract_to_simplex", Sphere: "_retract_to_sphere", Spd: "_retract_to_symmetric"}


def define_classical_functions(context: TracedContext) -> None:
    calls, plan, unpack = context.calls, context.plan, context.unpack_point
    variables, parameters, others = plan.variables, plan.parameters, plan.get_counterparts(plan.parameters)
    unpack_pair = calls.unpack(others, calls.choose_name("q"), bare=True) + calls.unpack(
        parameters, calls.choose_name("p"), bare=True
    )

    def define_function(name: str, format_body: Callable[..., str], *signature: object) -> None:
        calls.define_public(name, partial(format_body, context), *signature)  # type: ignore[arg-type]

    define_function("logpdf", _format_logpdf, variables + parameters, unpack)
    define_function("pdf", _format_pdf)
    define_function("mean", partial(_format_moment, "mean"), parameters)
    define_function("variance", partial(_format_moment, "variance"), parameters)
    define_function("entropy", _format_entropy, parameters)
    define_function("kl", _format_kl, parameters + others, unpack_pair)
    define_function("sample", _format_native_sample if calls.generators else _format_host_sample, parameters)
    define_function("fit", _format_fit, variables, unpack)
    define_function("to_natural", lambda _: f"return {calls.evaluate(plan.natural, plan.valid_parameters)}", parameters)
    define_function(
        "statistics", lambda _: f"return {calls.evaluate(plan.statistics, plan.support)}", variables, unpack
    )
    carrier = partial(calls.evaluate, plan.log_carrier, support=plan.support)
    define_function("log_carrier", lambda _: f"return {carrier()}", variables, unpack)
    define_function("in_support", _format_in_support, variables, unpack)


def _format_logpdf(context: TracedContext) -> str:
    calls, plan = context.calls, context.plan
    if context.family.remainder is not None:
        return f"return {calls.evaluate(plan.log_density, plan.valid_parameters, support=plan.support)}"
    if calls.can_call("logpdf", plan.variables + plan.parameters, "loss", "to_natural"):
        theta = calls.call("to_natural", *context.parameter_names)
        return f"return -{calls.call('loss', pack_names(plan.variables), theta)}"
    return f"return {calls.format_function_call('logpdf', [plan.variables, *zip(plan.parameters)])}"


def _format_pdf(context: TracedContext) -> str:
    return f"return _exponentiate_log({context.calls.call('logpdf', context.point_name, *context.parameter_names)})"


def _format_moment(name: str, context: TracedContext) -> str:
    calls, plan = context.calls, context.plan
    if variants := plan.write_moment(("mean", "variance").index(name)):
        return f"return {calls.evaluate(variants, plan.valid_parameters)}"
    return f"return {calls.format_function_call(name, list(zip(plan.parameters)), plan.variables)}"


def _format_entropy(context: TracedContext) -> str:
    calls, plan = context.calls, context.plan
    if plan.entropy and not context.integration.expectations:
        return f"return {calls.evaluate(plan.entropy, plan.valid_parameters)}"
    return f"return {calls.format_function_call('entropy', list(zip(plan.parameters)))}"


def _format_kl(context: TracedContext) -> str:
    calls, plan = context.calls, context.plan
    pair = plan.parameters, plan.get_counterparts(plan.parameters)
    if context.divergences.kl:
        return f"return {calls.evaluate(context.divergences.kl, plan.valid_parameters, both=True)}"
    if calls.can_call("kl", plan.parameters, "bregman", "to_natural"):
        return f"return {calls.call('bregman', *(calls.call('to_natural', *list_names(side)) for side in pair[::-1]))}"
    return f"return {calls.format_function_call('kl', pair)}"


def _format_in_support(context: TracedContext) -> str:
    plan = context.plan
    masks = [context.calls.format_direct_call(plan.support)] if plan.support else []
    masks.append(f"_all_finite({format_tuple(list_names(plan.variables))}, {format_ranks(plan.variables)})")
    return f"return {' & '.join(masks)}"


def _format_sampling_context(context: TracedContext) -> str:
    inputs = [*context.plan.parameters, *context.calls.list_keywords("sample")]
    return f"sampler_ = _SamplingContext(rng, {format_tuple(list_names(inputs))}, {format_ranks(inputs)}, size)"


def _format_clipping(context: TracedContext) -> list[str]:
    """Return the statements that keep the draws off each open bound that is a number or a known scalar."""
    statements, constants = [], context.calls.list_keywords("sample")
    for variable, domain in context.spec.variables.items():
        if not isinstance(entry := domain.entry, Interval):
            continue
        name = join_names([variable])
        for bound, is_closed, direction in ((entry.lo, entry.lo_closed, 1), (entry.hi, entry.hi_closed, -1)):
            if not is_closed and (
                bound.is_finite if bound.is_number else bound in constants and not get_rank(variable)
            ):
                argument = float(bound) if bound.is_number else join_names([bound])
                statements.append(f"{name} = _clip_to_open_bound({name}, {argument}, {direction})")
    return statements


def _format_native_sample(context: TracedContext) -> str:
    calls, plan = context.calls, context.plan
    lines = [_format_sampling_context(context)]
    for kernel, step in zip(calls.generators, context.integration.sampler_calls, strict=True):
        if not step.arguments:
            call = f"sampler_.sample_signs(*{calls.format_shapes([step.target])}[0])"
        else:
            lines.append(f"arguments_ = {calls.evaluate(step.arguments, plan.valid_parameters)}")
            ranks = "" if step.is_entrywise else f", {format_tuple(step.arguments[0].ranks)}, {get_rank(step.drawn)}"
            call = f"sampler_{'.sample_entries' * step.is_entrywise}({kernel}, arguments_{ranks})"
        lines.append(f"{join_names([step.drawn if step.value else step.target])} = {call}")
        if step.value:
            lines.append(f"{join_names([step.target])} = {calls.evaluate((step.value,))}")
    return "\n".join([*lines, *_format_clipping(context), f"return {join_names(plan.variables)}"])


def _format_host_sample(context: TracedContext) -> str:
    calls, plan = context.calls, context.plan
    inputs = [*plan.parameters, *calls.list_keywords("sample")]
    arguments = [
        f"lambda size, rng, {join_names(inputs)}: "
        + calls.host.call("sample", *context.parameter_names, "size", "rng"),
        format_tuple(list_names(inputs)),
        calls.format_shapes(plan.variables),
        f"is_detached={context.spec.discrete or calls.has_implicit_sampler}",
    ]
    call = format_call("sampler_.sample_on_host", arguments) + "[0]" * (len(plan.variables) == 1)
    variates = join_names(plan.variables)
    result = format_implicit_quantile(context, variates, inputs) if calls.has_implicit_sampler else variates
    return "\n".join(
        [_format_sampling_context(context), f"{variates} = {call}", *_format_clipping(context), f"return {result}"]
    )


def format_implicit_quantile(context: TracedContext, quantile: str, inputs: list[object], *options: str) -> str:
    """Return the code of `quantile`, with the derivatives in `inputs` that keep its tail probabilities fixed."""
    functions = [
        f"lambda point_, {join_names(inputs)}: {context.calls.call(name, 'point_', *context.parameter_names)}"
        for name in ("logcdf", "logpdf")
    ]
    arguments = [quantile, *functions, format_tuple(list_names(inputs)), format_ranks(inputs), *options]
    return format_call("_attach_quantile_gradient", arguments)


def _format_fit(context: TracedContext) -> str:
    calls, plan = context.calls, context.plan
    data = [*plan.variables, *calls.list_keywords("fit")]
    retractions = [RETRACTIONS.get(type(domain), "None") for domain in context.spec.parameters.values()]
    arguments = [
        f"lambda {join_names(data)}, weights_: {calls.host.call('fit', pack_names(plan.variables), 'weights_')}",
        f"lambda {join_names([*plan.parameters, *data])}: "
        + calls.call("logpdf", pack_names(plan.variables), *context.parameter_names),
        format_tuple(list_names(data)),
        "weights",
        calls.format_shapes(plan.parameters),
        format_tuple(retractions),
    ]
    if not calls.can_call("fit", [*plan.variables, *plan.parameters], "logpdf"):
        arguments[1] = "None"
    return f"return Parameters(*{format_call('_fit_on_host', arguments)})"
