"""A module of only the log-density and the sampler, for a scalar family that needs no limits and no numeric method."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import sympy as sp

from expfam_sym.compiler.calls import join_names
from expfam_sym.compiler.formula import list_names
from expfam_sym.compiler.functions.context import FunctionContext
from expfam_sym.compiler.functions.sampling import define_sampler, format_direct_sampler
from expfam_sym.compiler.linker import Linkage
from expfam_sym.compiler.module import create_context, link_module
from expfam_sym.compiler.templates import render_template
from expfam_sym.derivation.family import Family
from expfam_sym.ir.layout import format_tuple
from expfam_sym.ir.printer import format_definition
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Interval

MINIMAL_FUNCTIONS = frozenset({"logpdf", "sample"})
# What the minimal runtime evaluates in mpmath, and what else it evaluates in floating point.
MULTIPRECISION_CALLS = frozenset({"abs", "gammaln", "log", "log1p", "number", "sqrt"})
FLOAT_CALLS = MULTIPRECISION_CALLS | {"deviance", "deviance_by", "less_product", "relative", "stirling"}


def _parameterize_interval(domain: Interval) -> Expr:
    """Return an expression that ranges over the interior of an interval, in a symbol whose sign SymPy knows."""
    lower, upper, u = domain.lo, domain.hi, sp.Dummy(positive=True)
    if lower.is_infinite:
        return sp.Dummy(real=True) if upper.is_infinite else upper - u
    return lower + u if upper.is_infinite else (lower + upper * u) / (1 + u)


def _find_regular_domains(context: FunctionContext) -> dict[Expr, Interval] | None:
    """Return intervals on which no logarithm, log Γ or reciprocal in log f is singular, and beyond which f is 0."""
    domains = {symbol: domain for symbol, domain in context.spec.domains.items() if isinstance(domain, Interval)}
    bounds = [bound for domain in domains.values() for bound in (domain.lo, domain.hi)]
    if len(domains) < len(context.spec.domains) or not all(b.is_Integer or b.is_infinite for b in bounds):
        return None
    expr, interior = context.plan.log_density_expression, {s: _parameterize_interval(d) for s, d in domains.items()}
    arguments = [call.args[0] for call in expr.atoms(sp.log, sp.loggamma)]
    arguments += [power.base for power in expr.atoms(sp.Pow) if not power.exp.is_nonnegative]

    def is_regular(point: dict[Expr, Expr]) -> bool:
        return all(sp.factor_terms(sp.together(argument.xreplace(point))).is_positive for argument in arguments)

    for symbol, domain in domains.items():
        for flag, bound in (("lo_closed", domain.lo), ("hi_closed", domain.hi)):
            if not getattr(domain, flag):
                continue
            point = interior | {symbol: bound}
            if symbol not in context.plan.variables:
                return None
            if not is_regular(point):
                if context.spec.density.xreplace(point) != 0:
                    return None
                domains[symbol] = replace(domains[symbol], **{flag: False})
    return domains if is_regular(interior) and not context.family.conditions else None


def _format_domain_test(domains: Mapping[Expr, Interval], symbols: Sequence[Expr]) -> str:
    def format_test(name: str, domain: Interval) -> str:
        lower, upper = (str(bound).replace("oo", "np.inf") for bound in (domain.lo, domain.hi))
        test = f"({name} >{'=' * domain.lo_closed} {lower}) & ({name} <{'=' * domain.hi_closed} {upper})"
        return f"np.isfinite({name})" if domain.lo.is_infinite and domain.hi.is_infinite else test

    return " & ".join(map(format_test, list_names(symbols), map(domains.__getitem__, symbols)))


def generate_minimal_body(family: Family, functions: Collection[str]) -> str | None:
    """Return the module of `functions` without its header, or None if they need the general runtime."""
    if not MINIMAL_FUNCTIONS.issuperset(functions):
        return None
    context = create_context(family)
    plan, calls, x = context.plan, context.calls, context.point_name
    is_closed = context.family.remainder is not None and context.is_scalar and len(plan.variables) == 1
    if not (
        is_closed and plan.valid_parameters and not context.constants and (domains := _find_regular_domains(context))
    ):
        return None
    first, *others = plan.log_density
    if not first.list_calls() <= MULTIPRECISION_CALLS or ("sample" in functions and not format_direct_sampler(context)):
        return None
    variants = [first, *(variant for variant in others if variant.list_calls() <= FLOAT_CALLS)]
    (variable,), parameters = list_names(plan.variables), join_names(plan.parameters)
    in_support = _format_domain_test(domains, plan.variables)
    body = f"""{variable}, {parameters} = map(np.float64, ({x}, {parameters}))
is_valid_, in_support_ = {plan.valid_parameters.call()} & ~np.isnan({variable}), {in_support}
value_ = _evaluate_where(is_valid_ & in_support_, {format_tuple([v.name for v in variants])}, {variable}, {parameters})
return np.where(is_valid_ & ~in_support_, -np.inf, value_)[()]"""
    calls.define_function("logpdf", [x, *context.parameter_names], "Array", "log f(x); −inf off the support.", body)
    define_sampler(context)
    test = f"return {_format_domain_test(domains, plan.parameters)}"
    calls.define_private(plan.valid_parameters.name, context.parameter_names, "Array", "", test)
    private = {plan.valid_parameters.name: calls.functions[plan.valid_parameters.name]}
    private |= {variant.name: format_definition(variant) for variant in variants}
    public = [calls.functions[name] for name in sorted(set(functions))]
    return link_module(
        render_template("minimal.py.j2", exported=set(functions), public=public), (), private, "numpy", Linkage.MINIMAL
    )
