"""Turn parameters into known constants, give them values, or tie them to other parameters."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import sympy as sp

from expfam_sym.errors import InvalidSpec, prefix_errors
from expfam_sym.parsing.declare import check_dependency_order
from expfam_sym.parsing.lexer import normalize_name
from expfam_sym.parsing.model import Spec
from expfam_sym.parsing.names import format_suggestion, get_name_key
from expfam_sym.parsing.operands import (
    is_condition,
)
from expfam_sym.parsing.read import read_domain, read_expression
from expfam_sym.parsing.restrict import restrict_by_inequality
from expfam_sym.parsing.support import restrict_domains
from expfam_sym.printing.text import domain_to_text, to_text
from expfam_sym.symbolic.arrays import Expr, depends_on, is_array
from expfam_sym.symbolic.domains import Domain, Integers, Interval, Scalars


def fix_parameters(spec: Spec, assignments: Sequence[str]) -> Spec:
    """Apply each `NAME` (the parameter becomes a known constant) or `NAME=VALUE` (the value replaces it).

    A value is a number, or an expression in the other parameters and the known constants.
    """
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        candidates = {get_name_key(s.name): s for s in (*spec.parameters, *spec.known, *spec.sizes)}
        symbol = candidates.get(get_name_key(name := normalize_name(name.strip())))
        if symbol is None:
            hint = format_suggestion(name, candidates) or f"; the parameters are {', '.join(map(str, spec.parameters))}"
            raise InvalidSpec(f"cannot fix {name}: it is not a parameter{hint}")
        with prefix_errors(f"cannot fix {assignment.strip()}"):
            if equals:
                spec = _substitute_value(spec, symbol, _read_value(spec, symbol, text))
            else:
                spec = _make_known(spec, symbol)
    if assignments and not spec.parameters and not spec.statistics:
        raise InvalidSpec("every parameter is fixed: leave at least one free")
    return spec


def _make_known(spec: Spec, symbol: Expr) -> Spec:
    if symbol not in spec.parameters:
        return spec
    parameters = {other: domain for other, domain in spec.parameters.items() if other != symbol}
    return replace(spec, parameters=parameters, known=spec.known | {symbol: spec.parameters[symbol]})


def _read_value(spec: Spec, symbol: Expr, text: str) -> Expr:
    value = read_expression(text, spec.names)
    if depends_on(value, [symbol, *spec.variables]):
        raise InvalidSpec(f"the value cannot depend on {symbol} itself, or on the variable")
    if symbol not in spec.parameters and depends_on(value, spec.parameters):
        raise InvalidSpec(f"{symbol} is known, so its value cannot depend on a parameter")
    if is_array(symbol):
        if spec.domains.get(value) != spec.domains[symbol]:
            raise InvalidSpec(
                f"an array can be tied only to another in the same domain; --fix {symbol} keeps it as a known constant"
            )
    elif is_array(value) or is_condition(value) or (value.is_number and not value.is_finite):
        raise InvalidSpec("the value must be a finite number, or a scalar expression in the other parameters")
    elif symbol in spec.sizes and not (value.is_number or value in spec.sizes):
        raise InvalidSpec(f"{symbol} is the size of an array, so its value is a number or another size")
    return value


def _substitute_value(spec: Spec, symbol: Expr, value: Expr) -> Spec:
    domain = spec.domains.get(symbol, Integers(sp.S.One, sp.oo))
    condition = domain.contains(value) if isinstance(domain, Scalars) else sp.true
    if condition == sp.false:
        raise InvalidSpec(f"{to_text(value)} is outside {domain_to_text(domain)}, the domain of {symbol}")

    # Reading the text again, with the value for the name, applies the reader's checks and bounds to the result.
    renamed = {name: other.xreplace({symbol: value}) for name, other in spec.names.items() if other != symbol}
    names = renamed | {symbol.name: value}

    def substitute_symbol(expr: Expr) -> Expr:
        return read_expression(to_text(expr, names), names) if expr.has(symbol) else expr

    def substitute_in_domains(domains: Mapping[Expr, Domain]) -> dict[Expr, Domain]:
        return {names[s.name]: read_domain(domain_to_text(d, names), names) for s, d in domains.items() if s != symbol}

    conditions, others = [condition], spec.known | spec.parameters
    for other in sorted(value.free_symbols & others.keys(), key=str):
        if symbol in (bounds := others[other]).free_symbols and isinstance(bounds, Interval):
            # In a < b, the value b = 2a would define the domain of a by a itself.
            conditions.append(bounds.xreplace({symbol: value}).contains(other))
            others[other] = Interval(-sp.oo, sp.oo)
    others = _apply_conditions(substitute_in_domains(others), sp.And(*conditions))
    variables = substitute_in_domains(spec.variables)
    parameters, known = (
        {names[s.name]: others[names[s.name]] for s in group if s != symbol} for group in (spec.parameters, spec.known)
    )
    check_dependency_order(variables, parameters, known)
    return replace(
        spec,
        density=substitute_symbol(spec.density),
        variables=variables,
        parameters=parameters,
        known=known,
        statistics=tuple(map(substitute_symbol, spec.statistics)),
        carrier=None if spec.carrier is None else substitute_symbol(spec.carrier),
    )


def _apply_conditions(domains: dict[Expr, Domain], conditions: Expr) -> dict[Expr, Domain]:
    """Narrow `domains` so that `conditions` hold: in a < b, a value for b bounds a."""
    integers = {s: sp.Dummy(integer=True) for s, domain in domains.items() if isinstance(domain, Integers)}
    for condition in sorted(sp.And.make_args(conditions), key=sp.default_sort_key):
        if condition.xreplace(integers) == sp.true:
            continue
        narrowed = None if condition == sp.false else restrict_by_inequality(condition, domains)
        with suppress(InvalidSpec):  # no value is left
            narrowed = narrowed or restrict_domains(domains, condition, {})
        if narrowed is None:
            raise InvalidSpec(f"the value must satisfy {to_text(condition)}, which the domains do not ensure")
        domains = narrowed
    return domains
