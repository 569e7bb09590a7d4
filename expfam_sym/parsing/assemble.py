"""Combine a density and its declarations into a Spec, and report missing or unused names."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import sympy as sp

from expfam_sym.errors import InvalidSpec, MissingOptions
from expfam_sym.parsing.declare import PendingName, declare_symbols, parse_pending_names
from expfam_sym.parsing.grammar import Parser
from expfam_sym.parsing.identifiers import UndeclaredNameError
from expfam_sym.parsing.markup import strip_markup
from expfam_sym.parsing.model import Spec
from expfam_sym.parsing.names import get_name_key
from expfam_sym.parsing.operands import (
    describe_shape,
)
from expfam_sym.parsing.read import read_density, split_pasted_density
from expfam_sym.parsing.support import (
    define_zero_powers,
    drop_redundant_abs,
    expand_harmonic_numbers,
    intersect_domains,
    narrow_support,
)
from expfam_sym.parsing.tokens import Token, get_spelled_name, split_tokens
from expfam_sym.printing.text import domain_to_text
from expfam_sym.symbolic.arrays import Expr, depends_on, is_array, make_scalar
from expfam_sym.symbolic.domains import Domain


def assemble_spec(text: str, groups: Sequence[Sequence[PendingName]], uses_mappings: bool) -> Spec:
    """Return the spec of a density. With `uses_mappings`, errors give no advice on command-line options."""
    text = strip_markup(text)
    groups = groups if any(groups) else _infer_declarations(text)
    if not groups[0]:
        message, names = (
            "no variable is declared",
            {item.name: make_scalar(item.name) for group in groups for item in group},
        )
        raise (
            InvalidSpec(message)
            if uses_mappings
            else MissingOptions(message, _suggest_options(text, names, has_variable=False))
        )
    names = {}
    try:
        (variables, parameters, constants), names = declare_symbols(*groups)
        density, ranges, is_proportional = read_density(text, names)
    except UndeclaredNameError as error:
        raise _add_advice(error, text, names, uses_mappings) from None
    for symbol, typed_range in ranges:
        for group in (group for group in (variables, parameters, constants) if symbol in group):
            group[symbol] = _intersect_with_range(symbol, typed_range, constants | parameters | variables)
    density, variables = narrow_support(density, variables, constants | parameters)
    density = drop_redundant_abs(density, constants | parameters)
    density = define_zero_powers(expand_harmonic_numbers(density, constants | parameters | variables), variables)
    return Spec("family", density, variables, parameters, constants, normalize=is_proportional)


def _infer_declarations(text: str) -> Sequence[Sequence[PendingName]]:
    """Return the groups of `f(x; θ) = ..., x > 0, θ > 0`, whose left side shows which names are variables."""
    pasted = split_pasted_density(text)
    names = list(parse_pending_names(text, pasted.ranges)) if pasted.ranges else []
    variable_names = _list_variable_names(pasted.left_side)
    variables = [item for item in names if get_name_key(item.name) in variable_names]
    return (variables, [item for item in names if item not in variables], []) if variables else ([], [], [])


def _list_variable_names(left_side: list[Token]) -> list[str]:
    """Return the x of f(x | θ), the x and y of f(x, y; θ), or the k of P(X = k); nothing for f(x, θ)."""
    contents = left_side[
        next((index + 1 for index, token in enumerate(left_side) if token.text == "("), len(left_side)) : -1
    ]
    first, *others = split_tokens(contents, ("|", ";"))
    arguments = split_tokens(first, (",",))
    if arguments[1:] and not others:
        return []
    return [
        get_name_key(name) for argument in arguments if (name := get_spelled_name(split_tokens(argument, ("=",))[-1]))
    ]


def _intersect_with_range(symbol: Expr, typed_range: Domain, domains: Mapping[Expr, Domain]) -> Domain:
    """Return the declared domain of `symbol`, narrowed by the range that follows the formula."""
    declared = domains[symbol]
    if declared.shape and declared.shape == typed_range.shape:
        return declared
    common = intersect_domains(symbol, declared, typed_range, domains)
    if common is None or common.shape != declared.shape:
        raise InvalidSpec(
            f"{symbol} is declared in {domain_to_text(declared)}, but the density gives it the range "
            f"{domain_to_text(typed_range)}: keep one of the two"
        )
    return common


def _add_advice(error: UndeclaredNameError, text: str, names: Mapping[str, Expr], uses_mappings: bool) -> InvalidSpec:
    """Add how to declare the missing name. `names` is empty if a domain used that name."""
    missing = error.args[1]
    if "did you mean" in error.reason.partition("\n")[0]:
        return InvalidSpec(error.reason)
    if uses_mappings:
        return InvalidSpec(f"{error.reason}\nAdd {missing} to the parameters or the known constants.")
    if names and (options := _suggest_options(text, names, has_variable=True)):
        return MissingOptions(error.reason, options)
    return InvalidSpec(
        f'{error.reason}\nDeclare it, as in --known "{missing} in {{1, 2, ...}}" or --param "{missing} > 0".'
    )


def _suggest_options(text: str, declared: Mapping[str, Expr], has_variable: bool) -> str:
    """Return the command-line options that would declare the missing names."""
    missing: dict[str, Expr] = {}
    left_side: list[str] = []
    with suppress(InvalidSpec):
        pasted = split_pasted_density(text)
        left_side = _list_variable_names(pasted.left_side)
        parser = Parser(text, pasted.formula, declared, lambda name: missing.setdefault(name, make_scalar(name)))
        parser.parse_all(parser.parse_expression)
    options = []
    if not has_variable:
        x = next((name for name in (*left_side, "x", "y", "k", "xi", "t", *missing) if name in missing), "x")
        missing.pop(x, None)
        options.append(f'--var "{x} in {"{0, 1, ...}" if re.search(rf"{x}!|factorial", text) else "reals"}"')
    return " ".join([*options, *(f'--param "{name} > 0"' for name in list(missing)[:12])])


def check_roles(spec: Spec) -> None:
    """Raise `InvalidSpec` if a name is unused, or a formula does not fit its role."""
    if spec.density == 0:
        raise InvalidSpec("the density is zero everywhere")
    if spec.density.has(sp.oo, -sp.oo) and not spec.density.has(sp.Sum, sp.Product, sp.Integral, sp.Piecewise):
        raise InvalidSpec("the density is infinite")
    formulas = [("statistic", t) for t in spec.statistics] + [("carrier", h) for h in [spec.carrier] if h is not None]
    for role, formula in formulas:
        for symbol in sorted(formula.free_symbols & set(spec.parameters), key=str):
            raise InvalidSpec(f"a {role} cannot depend on the parameter {symbol}")
        if role == "statistic" and not depends_on(formula, spec.variables):
            raise InvalidSpec(f"the statistic {formula} does not depend on the variable")
        if role == "carrier" and is_array(formula):
            raise InvalidSpec(f"the carrier must be a scalar, not {describe_shape(formula)}")
    used = set(spec.density.free_symbols).union(*(formula.free_symbols for _, formula in formulas))
    used = used.union(*(domain.free_symbols for domain in spec.domains.values()))
    for role, group in (("parameter", spec.parameters), ("known constant", spec.known)):
        for symbol in group:
            if symbol not in used:
                raise InvalidSpec(f"the {role} {symbol} is declared, but the density does not depend on it")
    if not spec.parameters and not spec.statistics:
        x = next(iter(spec.variables))
        raise InvalidSpec(
            "the density has no parameters. Declare one with --param, or take the density as a carrier and give the "
            f'statistics that generate a family from it: --statistic "{x}", or statistics = ["{x}"] in a spec file'
        )
