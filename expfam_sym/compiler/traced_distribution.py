"""A JAX or PyTorch module's distribution class, and its map onto the natural space."""

import json
from typing import Any

from expfam_sym.compiler.calls import join_names
from expfam_sym.compiler.domain_maps import format_constraint, order_bounds
from expfam_sym.compiler.formula import get_rank, list_names
from expfam_sym.compiler.traced_context import TracedContext
from expfam_sym.ir.layout import format_tuple
from expfam_sym.symbolic.arrays import Expr, Symmetric, depends_on, get_shape

# Attributes of the frameworks' distribution classes, which hide a parameter of the same name.
DISTRIBUTION_ATTRIBUTES = ("mean", "variance", "mode", "stddev", "support", "entropy", "shape", "mask")
DISTRIBUTION_FUNCTIONS = ("logpdf", "mean", "variance", "entropy", "kl", "sample", "cdf", "ppf", "_describe_event")


def define_constrain_natural(context: TracedContext) -> None:
    calls = context.calls
    raw, returns = calls.choose_name("raw"), "tuple[Array, ...]" if len(context.plan.thetas) > 1 else "Array"
    doc = "Map real numbers of shape (..., d) smoothly onto the natural space; d counts the entries of the blocks."
    calls.define_function("constrain_natural", [raw], returns, doc, _format_natural_map(context, raw))


def _format_natural_map(context: TracedContext, raw: str) -> str:
    calls, plan, space, thetas = context.calls, context.plan, context.family.natural_space, context.plan.thetas
    ordered = None if space is None else order_bounds(space, thetas, plan.ctx)
    if ordered is None:
        message = "the conditions of the natural space do not bound its blocks one after another"
        return f'raise NotImplementedError("{message}")'
    used_constants: set[Expr] = set()

    def format_bound(name: str, bound: Expr | None, block: Expr) -> str:
        if bound is None or bound.is_zero or getattr(bound, "is_ZeroMatrix", False):
            return "None" if bound is None else "0.0"
        arguments = [theta for theta in thetas if theta == block or depends_on(bound, [theta])]
        formula = plan.writer.add_formula(name, arguments, bound, plan.ctx, bounded=False)
        used_constants.update(formula.known)
        return formula.call(f"_TracedBackend({join_names([block])})") + "[0]"

    unbounded = [t for t in thetas if isinstance(t, Symmetric) and t not in [bounds.block for bounds in ordered]]
    steps = [f"{name} = _retract_to_symmetric({name})" for name in list_names(unbounded)]
    for index, bounds in enumerate(ordered, 1):
        name, option = join_names([bounds.block]), ", is_matrix=True" * (get_rank(bounds.block) == 2)
        lower = format_bound(f"_theta_lower{index}", bounds.lower, bounds.block)
        upper = format_bound(f"_theta_upper{index}", bounds.upper, bounds.block)
        steps.append(f"{name} = _constrain_block({name}, {lower}, {upper}{option})")

    arrays = [raw, *list_names(constant for constant in context.spec.known if constant in used_constants)]
    lines = [f"{format_tuple(arrays)} = _to_arrays({', '.join(arrays)})"]
    dimensions = [n for n in context.spec.sizes if any(axis.has(n) for t in thetas for axis in get_shape(t))]
    shapes = calls.format_shapes(thetas, {dimensions[0]: "dimension_"} if len(dimensions) == 1 else {})
    if len(dimensions) == 1:
        lines.append(f"dimension_ = _infer_dimension({raw}, lambda dimension_: {shapes})")
    lines.append(f"{format_tuple(list_names(thetas))} = _split_raw({raw}, {shapes})")
    return "\n".join([*lines, *steps, f"return {join_names(thetas)}"])


def describe_distribution_class(context: TracedContext, backend: str) -> dict[str, Any]:
    """Define `_describe_event`, and return the variables of the template of the distribution class."""
    calls, plan, parameters = context.calls, context.plan, context.parameter_names
    arguments, doc = (
        ["constraints: Any", *parameters],
        "The shape of one observation, and the constraint of the support.",
    )
    calls.define_function("_describe_event", arguments, "tuple[Any, Any]", doc, _format_event(context), plan.parameters)
    functions = [name for name in DISTRIBUTION_FUNCTIONS if name in calls.functions]
    constants = calls.list_constants(functions)
    positional, keywords = ([f"{name}: ArrayLike" for name in group] for group in (parameters, constants))
    symbols = [*plan.parameters, *context.spec.known]
    return {
        "backend": backend,
        "functions": {name: format_tuple([f'"{k}"' for k in calls.keywords[name]]) for name in functions},
        "ranks": json.dumps(dict(zip(list_names(symbols), map(get_rank, symbols), strict=True)), ensure_ascii=False),
        "constraints": _format_parameter_constraints(context),
        "has_rsample": not context.spec.discrete and (bool(calls.generators) or calls.has_implicit_sampler),
        "signature": ", ".join([*positional, *["*"] * (bool(constants) or backend == "torch"), *keywords]),
        "arguments": ", ".join(f"dict({', '.join(f'{n}={n}' for n in group)})" for group in (parameters, constants)),
    }


def _format_event(context: TracedContext) -> str:
    plan, (domain, *others) = context.plan, context.spec.variables.values()
    if others:
        message = f"a distribution class takes one variable, not {join_names(plan.variables)}: call logpdf"
        return f'raise NotImplementedError("{message}")'

    def format_bound(name: str, bound: Expr) -> str:
        if bound.is_number:
            return _format_number(bound)
        formula = plan.writer.add_formula(name, (), bound, plan.ctx, bounded=False)
        return formula.call(f"_TracedBackend({join_names(plan.parameters)})") + "[0]"

    bounds = format_bound("_support_lower", domain.entry.lo), format_bound("_support_upper", domain.entry.hi)
    return f"return {context.calls.format_shapes(plan.variables)}[0], {format_constraint(domain, *bounds)}"


def _format_parameter_constraints(context: TracedContext) -> dict[str, str]:
    """Return the constraint of each parameter by name. One whose bounds are not numbers is `dependent`."""
    constraints = {}
    for name, domain in zip(context.parameter_names, context.spec.parameters.values(), strict=True):
        bounds = domain.entry.lo, domain.entry.hi
        is_fixed = all(bound.is_number for bound in bounds)
        constraints[name] = (
            format_constraint(domain, *map(_format_number, bounds)) if is_fixed else "constraints.dependent"
        )
    return {name: text for name, text in constraints.items() if name not in DISTRIBUTION_ATTRIBUTES}


def _format_number(number: Expr) -> str:
    return repr(float(number)).replace("inf", "np.inf")
