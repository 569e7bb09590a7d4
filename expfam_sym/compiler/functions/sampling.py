"""The function `sample`."""

import math

from expfam_sym.compiler.calls import format_ranks, format_targets, join_names
from expfam_sym.compiler.formula import get_rank, list_names
from expfam_sym.compiler.functions.context import FunctionContext, join_lines
from expfam_sym.compiler.generators import format_generator
from expfam_sym.compiler.integration import SamplerCall, SupportKind
from expfam_sym.ir.layout import format_tuple
from expfam_sym.ir.nodes import Op
from expfam_sym.ir.printer import format_inline
from expfam_sym.ir.targets import NUMPY, Target
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Interval

# The generators that give nan for a nan argument, so that invalid parameters need not be set aside.
NAN_SAFE_GENERATORS = {
    format_generator("normal"): "rng.normal({}, shape_)",
    format_generator("exponential"): "rng.exponential({}, shape_)",
    format_generator("gamma"): "_sample_gamma(rng, {}, shape_)",
    format_generator("log_gamma"): "_sample_log_gamma(rng, {}, shape_)",
}
NUMPY_FUNCTIONS = Target(NUMPY.spellings, namespace="np")


def format_direct_sampler(context: FunctionContext) -> str | None:
    """Return one call of a generator, if its arguments need no more than one operation each, which cannot cancel."""
    plan, steps = context.plan, context.integration.sampler_calls
    if len(steps) != 1 or not (context.is_scalar and plan.valid_parameters and steps[0].arguments) or context.constants:
        return None
    (step,), (arguments,) = steps, steps[0].arguments
    operands = [operand for node in arguments.values for operand in node.operands]
    formulas = [arguments, *filter(None, [step.value])]
    inlined = [format_inline(formula, NUMPY_FUNCTIONS) for formula in formulas]
    calls = {node.attribute for formula in formulas for node in formula.walk() if node.op in (Op.PRIMITIVE, Op.KERNEL)}
    depends_on_parameter = any(node.inputs & {*context.parameter_names} for f in formulas for node in f.values)
    if (
        any(x.operands for x in operands)
        or not all(inlined)
        or not calls <= {"exp", "log", "sqrt"}
        or not depends_on_parameter
        or _format_clipping(context, step.target)
    ):
        return None
    listed, *transforms = (inline[0] for inline in inlined if inline)
    entries = listed[1:-1].removesuffix(",").split(", ")
    if step.method == format_generator("binomial") and entries[0] == "1":
        call = f"_sample_bernoulli(rng, {entries[1]}, shape_)"
    elif step.method in NAN_SAFE_GENERATORS:
        call = NAN_SAFE_GENERATORS[step.method].format(", ".join(entries)) + "[()]"
    else:
        return None
    statements = (
        [f"{join_names([step.drawn])} = {call}", f"return {transforms[0]}"] if transforms else [f"return {call}"]
    )
    if transforms or operands:
        statements = ['with np.errstate(all="ignore"):', *(f"    {statement}" for statement in statements)]
    inputs = f"{format_tuple(context.parameter_names)}, {plan.valid_parameters.name}, size, rng"
    return join_lines(f"{join_names(plan.parameters)}, shape_, rng = _prepare_sampling({inputs})", *statements)


def _format_step(context: FunctionContext, step: SamplerCall) -> str:
    calls, target = context.calls, join_names([step.target])
    if step.arguments:
        ranks = format_tuple(step.arguments[0].ranks)
        call = f"_call_generator({step.method}, arguments_, {ranks}, shape_{', entrywise=True' * step.is_entrywise})"
        lines = [
            f"arguments_ = {calls.evaluate(step.arguments, context.plan.valid_parameters)}",
            f"{join_names([step.drawn]) if step.value else target} = {call}",
        ]
    else:
        shape = f"(*shape_, {to_text(step.target.rows)})" if get_rank(step.target) else "shape_"
        lines = [f"{target} = _sample_sign(rng, {shape})"]
    if step.value:
        inputs = [s for s in step.value.inputs if s in (*context.plan.parameters, *context.spec.known)]
        lines += [f"{format_targets(inputs)} = map(np.asarray, {format_tuple(list_names(inputs))})"] * bool(inputs)
        lines += ['with np.errstate(all="ignore"):', f"    {target} = {calls.format_value(step.value)}"]
    return join_lines(*lines, *_format_clipping(context, step.target))


def _format_numeric_sampler(context: FunctionContext) -> str:
    calls, integration, inputs = context.calls, context.integration, f"_weight, {context.input_tuple}"
    constants, options = join_names(context.constants), "size=size, rng=np.random.default_rng(rng)"
    if integration.kind is SupportKind.LIST:
        arguments = f"{format_ranks(context.inputs)}, _points({constants}), size, np.random.default_rng(rng)"
        return f"return _sample_finite({inputs}, {arguments})"
    if integration.kind is SupportKind.BOX:
        return f"return _sample_region({inputs}, _describe_region({constants}){context.ranks_option}, {options})"
    bounds = f"lower_, upper_, *breaks_ = {calls.format_direct_call(integration.bounds)}[0]"
    support = f"lower_, upper_, {integration.options}, breaks=breaks_"
    if not integration.mass_points:
        return f"{bounds}\nreturn _sample_by_rejection({inputs}, {support}{context.ranks_option}, {options})"
    points = f"points_ = {calls.format_direct_call(integration.mass_points)}[0]"
    return f"{bounds}\n{points}\nreturn _sample_mixed({inputs}, points_, {support}, {options})"


def _format_clipping(context: FunctionContext, variable: Expr) -> list[str]:
    """Return the statements that move a draw that has rounded to an open, nonzero bound to the nearest float inside."""
    if not isinstance(domain := context.spec.variables.get(variable), Interval):
        return []
    statements, name = [], join_names([variable])
    for function, bound, is_closed, inward in (
        ("maximum", domain.lo, domain.lo_closed, math.inf),
        ("minimum", domain.hi, domain.hi_closed, -math.inf),
    ):
        if is_closed or bound.is_infinite or bound == 0:
            continue
        if bound.is_number:
            limit = repr(math.nextafter(float(bound), inward))
        else:
            earlier = [x for x in context.plan.variables if bound.has(x)]
            formula = context.plan.writer.add_formula(
                f"_{function}_{name}", earlier, bound, context.plan.ctx, bounded=False
            )
            limit = f"np.nextafter(np.float64({context.calls.format_value(formula)}), {'-' * (inward < 0)}np.inf)"
        statements.append(f"{name} = np.{function}({name}, {limit})  # the support excludes {to_text(bound)}")
    return statements


def _format_sampler(context: FunctionContext) -> str:
    plan, integration = context.plan, context.integration
    if direct := format_direct_sampler(context):
        return direct
    if integration.sampler_calls:
        inputs = (*plan.parameters, *context.spec.known)
        return join_lines(
            "rng = np.random.default_rng(rng)",
            f"shape_ = _get_batch_shape({format_tuple(list_names(inputs))}, {format_ranks(inputs)}, size)",
            *(_format_step(context, step) for step in integration.sampler_calls),
            f"return {join_names(plan.variables)}",
        )
    if integration.kind:
        return join_lines(
            context.format_validation(plan.parameters, plan.valid_parameters), _format_numeric_sampler(context)
        )
    message = "no generator matches this family, and its density does not split into ones that have one"
    return f'raise NotImplementedError("{message}")'


def define_sampler(context: FunctionContext) -> None:
    parameters = [*context.parameter_names, "size: Any = None", "rng: Any = None"]
    doc, body = "Random draws; `size` and `rng` are as in NumPy.", _format_sampler(context)
    context.calls.define_function("sample", parameters, context.point_type, doc, body, context.plan.parameters)
