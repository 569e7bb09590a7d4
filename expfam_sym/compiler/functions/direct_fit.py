"""The first attempt of `fit`: the parameters from plain means of T, with a bound that counts the error of those."""

from collections.abc import Sequence

import sympy as sp

from expfam_sym.compiler.calls import join_names
from expfam_sym.compiler.formula import list_names
from expfam_sym.compiler.functions.context import FunctionContext, join_lines
from expfam_sym.ir.layout import format_call, format_tuple
from expfam_sym.ir.printer import format_inline
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Interval, Mixed, Union


def _make_error_symbols(symbols: Sequence[Expr]) -> dict[Expr, Expr]:
    return {symbol: sp.Symbol(f"{symbol.name}_error_", positive=True) for symbol in symbols}


def _interleave_errors(symbols: Sequence[Expr]) -> list[Expr]:
    return [s for pair in _make_error_symbols(symbols).items() for s in pair]


def list_finiteness_tests(context: FunctionContext) -> list[str]:
    """Return a test for each scalar variable whose being infinite neither its support nor the sums of T reveal."""
    return [
        f"np.isfinite({join_names([x])})"
        for x, domain in context.spec.variables.items()
        if isinstance(domain, Interval | Union | Mixed)
        and not all(bound.is_number and bound.is_finite for bound in (domain.entry.lo, domain.entry.hi))
        and not any(t in (x, x**2, sp.log(x)) for t in context.family.statistics)
    ]


def _format_search(context: FunctionContext) -> tuple[Sequence[Expr], str] | None:
    """Return what ∇A = μ leaves unknown, and the call that gives each with its error bound; None if that is slow."""
    plan, family, solvers = context.plan, context.family, context.solvers
    means = _interleave_errors(plan.mus)
    if family.mean_inverse is not None:
        return (), ""
    if equation := solvers.classical_equation or solvers.equation:
        root = plan.writer.add_root(
            "_direct_root",
            means,
            equation.plain_residual,
            equation.unknown,
            equation.interval,
            family.dual_context,
            f"The {equation.unknown.name} at which ∇A = μ, for an inexact μ.",
            input_errors=_make_error_symbols(plan.mus),
        )
        return (equation.unknown,), root.call()
    if len(plan.thetas) != 2 or solvers.tolerance:
        return None
    calls = plan.cumulants[0].call(), plan.valid_theta.call() if plan.valid_theta else "True"
    functions = [f"lambda {join_names(plan.thetas)}: {call}" for call in calls]
    return plan.thetas, format_call("_solve_two_means", [*functions, f"{solvers.start.call()}[0]", *list_names(means)])


def _list_estimates(context: FunctionContext, unknowns: Sequence[Expr]) -> Sequence[Expr]:
    """Return the parameters in terms of μ and the `unknowns`; none if they have no closed form."""
    plan, family = context.plan, context.family
    if family.solved_classically and family.mean_solution and unknowns != plan.thetas:
        return [family.mean_solution.values.get(p, p) for p in plan.parameters]
    thetas = {} if unknowns == plan.thetas else {theta: family.at_mean(theta) for theta in plan.thetas}
    return [value.xreplace(thetas) for value in plan.inverse_expressions]


def define_direct_estimate(context: FunctionContext) -> bool:
    """Store the function `_estimate_directly`. Return whether the family has one."""
    calls, plan, family = context.calls, context.plan, context.family
    is_regular = plan.closed and not family.curved and not family.unidentifiable and not context.spec.sizes
    domain, *others = context.spec.variables.values()
    if not (is_regular and context.is_scalar and isinstance(domain, Interval | Union)) or others or domain.discrete:
        return False
    if not (search := _format_search(context)) or not (values := _list_estimates(context, search[0])):
        return False
    unknowns, call = search
    inexact = [s for s in (*unknowns, *plan.mus) if sp.Tuple(*values).has(s)]
    formula = plan.writer.add_formula(
        "_estimate_from_means",
        _interleave_errors(inexact),
        values,
        family.dual_context,
        doc="The maximum-likelihood parameters, for inexact inputs.",
        input_errors=_make_error_symbols(inexact),
    )
    statistics = plan.writer.add_formula("_list_statistics", plan.variables, list(family.statistics), plan.ctx)
    arguments = ", ".join(format_inline(statistics) or [f"*{statistics.call()}"])
    conditions = calls.list_conditions([plan.valid_parameters, plan.support], (*plan.parameters, *context.constants))
    conditions += list_finiteness_tests(context)
    body = join_lines(
        f"{join_names(_interleave_errors(plan.mus))} = _average_statistics({arguments})",
        call and f"{join_names(_interleave_errors(unknowns))} = {call}",
        f"{format_tuple(context.parameter_names)}, bounds_ = {formula.call()}",
        f"is_valid_ = {' & '.join(conditions) or True}",
        f"return Parameters({join_names(plan.parameters)}), bounds_, is_valid_",
    )
    inputs = ["xp: Any", *list_names((*plan.variables, *context.constants))]
    doc = "The estimate from plain means of T, its error bounds, and where the data and it are valid."
    calls.define_private("_estimate_directly", inputs, "tuple[Parameters, Any, Array]", doc, body)
    return True
