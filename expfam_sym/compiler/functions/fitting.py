"""Maximum likelihood: the class `Accumulator`, `fit`, and the derivatives that regression uses."""

from collections.abc import Sequence

import sympy as sp

from expfam_sym.compiler.calls import format_ranks, format_targets, join_names
from expfam_sym.compiler.formula import get_rank, list_names
from expfam_sym.compiler.functions.context import FunctionContext, format_to_floats, join_lines
from expfam_sym.compiler.functions.direct_fit import define_direct_estimate, list_finiteness_tests
from expfam_sym.compiler.likelihood import LikelihoodFormulas
from expfam_sym.compiler.plan import Variants
from expfam_sym.compiler.templates import render_template
from expfam_sym.compiler.translations import list_location_translations
from expfam_sym.ir.layout import format_call, format_function, format_tuple
from expfam_sym.ir.passes.error_bounds import is_gram_matrix
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Interval


def _format_method(
    context: FunctionContext,
    name: str,
    parameters: Sequence[str],
    returns: str,
    doc: str,
    body: str,
    shown_by: Sequence[Expr],
) -> str:
    """Return a method of the accumulator, which holds the known constants."""
    body, known = context.calls.bind_constants(body, shown_by)
    lookups = [f'{constant} = self.known["{constant}"]' for constant in known]
    return format_function(name, ["self", *parameters], returns, doc, join_lines(*lookups, body))


def _format_on_summary(context: FunctionContext, variants: Variants, is_unpacked: bool = False) -> str:
    """Return the evaluation of a formula of the center and the moments, with all their digits."""
    (formula,), summary = variants, context.estimators.centered.inputs
    inputs = list_names(formula.inputs)
    if context.is_scalar and not is_unpacked:
        start = formula.inputs.index(summary[0])
        inputs[start : start + len(summary)] = ["*self.get_summary()"]
    options = [option for option in context.calls.list_formula_options(variants) if "_valid_known" not in option]
    return format_call("self.evaluate", [f"_Formula({', '.join(options)})", *inputs])


def _format_maximization(context: FunctionContext) -> str:
    """Return the search for the maximum over the classical parameters."""
    calls, plan, estimators, parameters = context.calls, context.plan, context.estimators, context.parameter_names
    (data_mean,), centered, likelihood = estimators.data_mean, estimators.centered, estimators.likelihood
    estimates = dict(zip(plan.parameters, parameters, strict=True))
    lines = [calls.unpack(centered.inputs, "self.get_summary()")]
    for translation in list_location_translations(context.family, centered):
        shift, *centers = list_names([translation.shift, *map(centered.center.__getitem__, translation.variables)])
        lines += f"{shift} = {centers[0]}", *(f"{center} = {center} - {shift}" for center in centers)
        estimates[translation.parameter] += f" + {shift}"
    lines.append(calls.unpack(plan.mus, _format_on_summary(context, (data_mean,), is_unpacked=True)))
    if estimators.has_closed_likelihood:
        summary, constants = (format_tuple(list_names(inputs)) for inputs in (data_mean.inputs, likelihood.known))
        lines.append(f"means_ = _cache_means({data_mean.name}, {summary}, {len(plan.mus)})")
        value = f"return _evaluate_likelihood({likelihood.name}, {format_tuple(parameters)}, means_, {constants})"
    else:
        entries = f"lambda point, _, *at: _entries(point, *at[{len(parameters)}:])"
        cores = f"_get_core_shapes({format_tuple(list_names(plan.mus))}, {format_ranks(plan.mus)})"
        inputs = ", ".join([*parameters, f"*_unflatten_blocks(means_, {cores})", *list_names(likelihood.known)])
        value = f"""log_mass_, means_, _ = {context.format_integral("_weight", entries, plan.parameters, 1)}
    expected_ = {likelihood.name}(_DOUBLE, {inputs})[0]
    return list(map(np.subtract, {calls.format_direct_call(likelihood)}[0], [log_mass_, *expected_[1:]]))"""
    masking = ""
    if plan.valid_parameters:
        arguments = (
            format_tuple(parameters),
            format_ranks(plan.parameters),
            calls.format_direct_call(plan.valid_parameters),
        )
        masking = f"{format_targets(plan.parameters)} = _mask_invalid({', '.join(arguments)})\n    "
    return f"""{join_lines(*lines)}

def compute_likelihood({", ".join(f"{name}: Array" for name in parameters)}) -> Sequence[Array]:
    {masking}{value}

constraints_ = {format_tuple(estimators.parameter_constraints)}
initial_ = {calls.format_direct_call(estimators.initial_parameters)}[0]
bounds_ = {calls.format_direct_call(estimators.parameter_bounds)}[0]
{format_tuple(parameters)} = _maximize_likelihood(compute_likelihood, initial_, constraints_, bounds_)
return Parameters({", ".join(estimates.values())})"""


def _format_centered_search(context: FunctionContext) -> str:
    """Return the search for θ by integrals about the center."""
    calls, plan, solvers = context.calls, context.plan, context.solvers
    (data_mean,), thetas = context.estimators.data_mean, join_names(plan.thetas)
    summary = join_names(context.estimators.centered.inputs)
    arguments = [
        "self",
        f"lambda xp, {summary}: {data_mean.call()}[0]",
        f"lambda functions, {thetas}: {context.format_integral('_tilted', 'functions', plan.thetas, 2)}",
        f"lambda {thetas}: {plan.valid_theta.call() if plan.valid_theta else True}",
        calls.format_direct_call(solvers.start) + "[0]",
        f"lambda mu_: {calls.call('from_mean', 'mu_')}",
        *([f"lambda {thetas}: {region.call()}"] if (region := solvers.initial_region) else []),
    ]
    unpacking = calls.unpack(plan.mus, "self.mean()") * bool(solvers.start.arguments)
    return f"{unpacking}theta_ = {format_call('_solve_about_center', arguments)}"


def _list_design_matrices(context: FunctionContext) -> list[Expr]:
    """Return the known matrices whose columns must be independent for the mean to determine θ."""
    inverted = [m.arg for m in sp.Tuple(*context.family.mean_inverse or ()).atoms(sp.Inverse) if is_gram_matrix(m.arg)]
    return [k for k in context.spec.known if get_rank(k) == 2 and k.rows != k.cols and any(m.has(k) for m in inverted)]


def _format_estimate(context: FunctionContext) -> str:
    calls, plan, family = context.calls, context.plan, context.family
    solvers, estimators = context.solvers, context.estimators
    if family.unidentifiable:
        return context.format_unidentifiable()
    if any(domain.discrete for domain in context.spec.parameters.values()):
        return 'raise NotImplementedError("an integer parameter cannot be estimated; derive the family with it fixed")'
    is_integrable = bool(context.integration.kind)
    is_direct = not family.curved and bool(plan.inverse or solvers.natural_root) and (plan.closed or is_integrable)
    # A maximum inside open intervals solves ∇A = μ. A search would spend thousands of integrals to confirm that.
    is_open = all(
        isinstance(d, Interval) and not (d.lo_closed or d.hi_closed) for d in context.spec.parameters.values()
    )
    is_decided = family.image == () or (is_open and not plan.closed and not family.conditions)
    needs_search = not estimators.estimate and not (is_direct and is_decided)
    searches = needs_search and (estimators.has_closed_likelihood or is_integrable) and estimators.can_maximize
    if not is_direct and not searches:
        message = "the likelihood of this family has no gradient, in closed form or by a sum or integral"
        return f'raise NotImplementedError("{message}")'
    variants, targets = (
        estimators.estimate or (() if family.curved else estimators.estimate_by_theta),
        format_targets(plan.parameters),
    )
    lines = [calls.unpack(estimators.centered.inputs, "self.get_summary()")] * bool(
        (variants and not context.is_scalar) or context.spec.sizes
    )
    if estimators.estimate and estimators.fit_root and solvers.classical_equation:
        lines.append(
            f"{join_names([solvers.classical_equation.unknown])} = {_format_on_summary(context, estimators.fit_root)}"
        )
    if estimators.estimate and (translation := estimators.translation):
        design, shift, center = list_names(
            [translation.design, translation.shift, *estimators.centered.center.values()]
        )
        lines.append(f'{shift}, {center} = _split_by_projection({design}, {center}, "{design}")')
    if variants:
        lines.append(f"{targets} = {_format_on_summary(context, variants)}")
    elif is_direct and context.is_scalar and not plan.closed and len(plan.thetas) > 1:
        lines += _format_centered_search(context), f"{targets} = {calls.call('from_natural', 'theta_')}"
    elif is_direct:
        lines.append(f"{targets} = {calls.call('from_natural', calls.call('from_mean', 'self.mean()'))}")
    parameters = format_tuple(context.parameter_names)
    is_finite = (
        f"np.isfinite({parameters}).all()"
        if context.is_scalar
        else f"_are_finite({parameters}, {format_ranks(plan.parameters)})"
    )
    # The mask of a scalar's domain is false for an infinity.
    tests = [calls.format_direct_call(plan.valid_parameters)] if plan.valid_parameters else []
    is_valid = " and ".join(tests + [is_finite] * (not (tests and context.is_scalar)))
    if is_direct or estimators.estimate:
        lines.append(f"if {is_valid}:\n    return Parameters({join_names(plan.parameters)})")
    message = "the likelihood has no maximum: the mean of T over the data is on the boundary of its range"
    if not plan.closed:
        message = "no maximum was found: the mean of T is on the boundary of its range, or the integrals fail near it"
    if designs := _list_design_matrices(context):
        message = f"there is no single maximum: the columns of {join_names(designs)} are collinear, or the fit is exact"
    return join_lines(*lines, _format_maximization(context) if searches else f'raise ValueError("{message}")')


def _list_class_attributes(context: FunctionContext) -> dict[str, object]:
    """Return those attributes of `_SufficientStatistics` that differ from the defaults."""
    centered, plan = context.estimators.centered, context.plan
    is_sensitive = (not context.solvers.tolerance or len(plan.thetas) == 1) and centered.has_continuous_scalars
    attributes = {
        "variable_ranks": tuple(map(get_rank, plan.variables)) * (format_ranks(plan.variables) != "(0,)"),
        "monomials": tuple(factors for factors, _ in centered.monomials),
        "has_core_axes": any(map(get_rank, (*plan.variables, *centered.monomials.values()))),
        "outer_products": tuple(n for n, (_, is_outer) in enumerate(centered.monomials) if is_outer),
        "relative_factors": tuple(centered.relative_factors),
        "weight_factors": tuple(centered.weights),
        "log_factors": tuple(centered.logarithms),
        "is_sensitive": is_sensitive and (len(centered.generators) > 1 or centered.has_cancelling_factor),
        "has_cancelling_factor": is_sensitive and centered.has_cancelling_factor,
        "is_uncentered": not centered.center,
    }
    return {name: value for name, value in attributes.items() if value}


def define_accumulator(context: FunctionContext) -> None:
    calls, plan, estimators, summary = (
        context.calls,
        context.plan,
        context.estimators,
        context.estimators.centered.inputs,
    )
    methods, stable, direct = [], estimators.write_differences(True), estimators.write_differences(False)
    parameters = [f"{name}: Array" for name in list_names(plan.variables)]
    if tests := ([calls.format_direct_call(plan.support)] if plan.support else []) + list_finiteness_tests(context):
        body = f"return {' & '.join(tests)}"
        methods.append(_format_method(context, "check_support", parameters, "Array", "", body, plan.variables))
    if estimators.centered.weights:
        body = f"return {calls.format_value(estimators.weight)}"
        methods.append(_format_method(context, "compute_weight", parameters, "Array", "", body, plan.variables))
    for name, formula in {
        "compute_differences": stable,
        **({"subtract_directly": direct} if direct.name != stable.name else {}),
    }.items():
        parameters = ["xp: Any", *(f"{argument}: Array" for argument in list_names(formula.arguments))]
        body = f"return {calls.format_value(formula, is_generic=True)}"
        methods.append(_format_method(context, name, parameters, "Sequence[Array]", "", body, plan.variables))
    unpacking = "" if context.is_scalar else calls.unpack(summary, "self.get_summary()")
    body = f"{unpacking}return {_format_on_summary(context, estimators.data_mean)}"
    methods.append(
        _format_method(context, "mean", [], context.blocks_type, "The mean of T over the data.", body, summary)
    )
    doc = "The maximum-likelihood parameters."
    methods.append(_format_method(context, "estimate", [], "Parameters", doc, _format_estimate(context), summary))
    known = {
        name: get_rank(symbol) for name, symbol in zip(list_names(context.spec.known), context.spec.known, strict=True)
    }
    calls.functions["Accumulator"] = render_template(
        "accumulator.py.j2", attributes=_list_class_attributes(context), known=known, methods=methods
    ).strip()
    keywords = ", ".join(f"{name}={name}" for name in known)
    estimate = f"Accumulator({keywords}).add({context.point_name}, weights).estimate()"
    body = f"return {estimate}"
    # A framework's `fit` spends far longer on the call to the host.
    if not calls.prefix and define_direct_estimate(context):
        attempt = f"_fit_directly({', '.join(['_estimate_directly', context.point_name, *known])})"
        body = f"estimate_ = {attempt} if weights is None else None\nreturn estimate_ or {estimate}"
    doc = "The maximum-likelihood parameters; observations run along the first axis."
    calls.define_function("fit", [context.point_parameter, "weights: ArrayLike | None = None"], "Parameters", doc, body)


def _format_likelihood_derivatives(context: FunctionContext, formulas: LikelihoodFormulas) -> str:
    calls, plan, count = context.calls, context.plan, len(context.parameter_names)
    values = f"{calls.format_direct_call(formulas.derivatives)}[0]"
    value = (
        f"np.where({calls.format_direct_call(plan.valid_parameters)}, values_[0], np.nan)"
        if plan.valid_parameters
        else "values_[0]"
    )
    head = f"""{calls.unpack(*context.point)}{format_to_floats((*plan.variables, *context.inputs))}
with np.errstate(all="ignore"):
    values_ = {values}"""
    if context.family.remainder is not None:
        return f"{head}\n    return {value}, values_[1:{count + 1}], values_[{count + 1}:]"
    parameters = ", ".join(f"{name}: Array" for name in ("point_", "_", *list_names(context.inputs)))
    return f"""{head}

    def compute_score({parameters}) -> list[Array]:
        {join_names(plan.variables)} = point_
        return list({values}[1:])

    log_mass_, means_, covariance_ = {context.format_integral("_weight", "compute_score", plan.parameters, 2)}
    scores_ = tuple(values_[1 + i_] - means_[..., i_] for i_ in range({count}))
    return {value} - log_mass_, scores_, tuple(np.moveaxis(covariance_, (-2, -1), (0, 1))[np.triu_indices({count})])"""


def define_likelihood_functions(context: FunctionContext) -> None:
    calls, formulas = context.calls, LikelihoodFormulas(context.family, context.plan.writer)
    if formulas.likelihood:
        kind = "expected" if context.family.remainder is None else "observed"
        doc = f"In float64: log f less its terms in x alone, the score, and the {kind} information's upper triangle."
        parameters = [
            context.point_parameter,
            *context.parameter_names,
            *["smoothing_: float = 0.0"] * formulas.has_smoothing,
        ]
        body = _format_likelihood_derivatives(context, formulas)
        calls.define_function("likelihood_derivatives", parameters, "tuple[Array, Any, Any]", doc, body)
    if formula := formulas.expected_information:
        doc = "In float64: the upper triangle of the Fisher information in the parameters."
        value = calls.format_value(formula)
        body = f'{format_to_floats(formula.inputs)}\nwith np.errstate(all="ignore"):\n    return {value}'
        calls.define_function("expected_information", context.parameter_names, "tuple[Array, ...]", doc, body)
