"""Turn the user's declarations into symbols with domains. A domain may name any other symbol, in any order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import sympy as sp

from expfam_sym.errors import InvalidSpec, prefix_errors
from expfam_sym.parsing import limits
from expfam_sym.parsing.base import UndeclaredResolver
from expfam_sym.parsing.clauses import Declaration, parse_declaration, parse_declared_domain, split_clauses
from expfam_sym.parsing.complex_names import Complex, Hermitian, expand_complex_name
from expfam_sym.parsing.convert import formula_to_text, infer_domain, set_to_text
from expfam_sym.parsing.grammar import Parser
from expfam_sym.parsing.imaginary import take_conjugate
from expfam_sym.parsing.lexer import normalize_name, tokenize_text
from expfam_sym.parsing.markup import strip_markup
from expfam_sym.parsing.names import get_name_key
from expfam_sym.parsing.read import read_domain
from expfam_sym.parsing.tokens import Token, strip_punctuation
from expfam_sym.symbolic.arrays import Expr, depends_on, make_dimension, make_scalar
from expfam_sym.symbolic.domains import Domain, Mixed

Declarations = Mapping[Any, Any] | Sequence[Any] | str | None


class PendingName(NamedTuple):
    """A name, and a function that reads its domain once the other names are known."""

    name: str
    read: Callable[[Mapping[str, Expr], UndeclaredResolver], Domain]


def _read_declared_domain(
    text: str, declaration: Declaration, names: Mapping[str, Expr], resolve_undeclared: UndeclaredResolver
) -> Domain:
    return parse_declared_domain(Parser(text, [], names, resolve_undeclared), declaration)


def list_pending_names(declarations: Declarations) -> Iterator[PendingName]:
    """Yield the names that a mapping, a sequence or a text declares."""
    if isinstance(declarations, Mapping):
        for symbol, domain in declarations.items():
            text = domain if isinstance(domain, str) else set_to_text(domain)
            yield PendingName(normalize_name(symbol), partial(read_domain, text))
        return
    for item in [declarations] if isinstance(declarations, str | sp.Basic) else declarations or ():
        if isinstance(item, sp.Symbol) and item.is_real:
            yield from list_pending_names({item: infer_domain(item)})
            continue
        if not isinstance(item, str | sp.Rel):
            raise InvalidSpec(f"give {item} its domain, in a mapping such as {{x: 'reals'}} or as text, 'x > 0'")
        text = strip_markup(formula_to_text(item))
        yield from parse_pending_names(text, strip_punctuation(tokenize_text(text)))


def parse_pending_names(text: str, tokens: Sequence[Token]) -> Iterator[PendingName]:
    """Yield the names that `a, b > 0, k = 0, 1, ...` declares. `tokens` come from `text`."""
    for clause in split_clauses(tokens):
        parsed = parse_declaration(Parser(text, [], {}), strip_punctuation(clause))
        yield from (
            PendingName(normalize_name(name), partial(_read_declared_domain, text, parsed)) for name in parsed.names
        )


def declare_symbols(*groups: Sequence[PendingName]) -> tuple[list[dict[Expr, Domain]], dict[str, Expr]]:
    """Return the domains of the variables, the parameters and the known constants, and every symbol by its name."""
    groups, complex_values = _expand_complex_names(groups)
    variables, parameters, known = groups
    limits.check_limit(len(variables), limits.MAX_VARIABLES, "variables")
    limits.check_limit(len(parameters) + len(known), limits.MAX_PARAMETERS, "parameters and known constants")
    all_names = [*variables, *parameters, *known]
    names: dict[str, Expr] = {}
    for name, _ in all_names:
        if get_name_key(name) in names:
            raise InvalidSpec(f"{name} is declared twice")
        names[get_name_key(name)] = make_scalar(name)

    # A first, lenient reading shows which names are arrays and which are sizes.
    array_domains = {}
    for name, read in all_names:
        with suppress(InvalidSpec):
            if (domain := read(names, make_scalar)).shape:
                array_domains[name] = domain
    sizes = {
        s: make_dimension(s.name) for domain in array_domains.values() for n in domain.shape for s in n.free_symbols
    }
    size_names = {get_name_key(s.name) for s in sizes}
    for name, _ in (*variables, *parameters, *(item for item in known if item.name in array_domains)):
        if get_name_key(name) in size_names:
            raise InvalidSpec(f"{name} is the size of an array, so it is a known integer: leave it undeclared")
    names |= {get_name_key(s.name): s for s in sizes.values()}
    names |= {get_name_key(name): domain.xreplace(sizes).make_symbol(name) for name, domain in array_domains.items()}

    def resolve_group(group: Sequence[PendingName]) -> dict[Expr, Domain]:
        group_domains = {}
        for name, read in group:
            with prefix_errors(f"in the domain of {name}"):
                group_domains[name] = read(names, None)
        return {
            names[get_name_key(name)]: domain
            for name, domain in group_domains.items()
            if get_name_key(name) not in size_names
        }

    domains = [resolve_group(group) for group in groups]
    check_dependency_order(*domains)
    _check_mass_points(*domains)
    if clashes := sorted(names.keys() & complex_values.keys()):
        raise InvalidSpec(f"{clashes[0]} is declared twice")
    return domains, {str(symbol.name): symbol for symbol in names.values()} | complex_values


def _expand_complex_names(
    groups: Sequence[Sequence[PendingName]],
) -> tuple[tuple[list[PendingName], ...], dict[str, Expr]]:
    """Replace each complex name by its real parts. Also return the value of each such name, and of its conjugate."""
    values: dict[str, Expr] = {}

    def expand_declaration(item: PendingName) -> list[PendingName]:
        try:
            domain = item.read({}, make_dimension)
        except InvalidSpec:
            return [item]
        if not isinstance(domain, Complex | Hermitian):
            return [item]
        value, components = expand_complex_name(item.name, domain)
        values.update({item.name: value, f"{item.name}_bar": take_conjugate(value)})
        return list(list_pending_names(components))

    return tuple([component for item in group for component in expand_declaration(item)] for group in groups), values


def _check_mass_points(
    variables: dict[Expr, Domain], parameters: dict[Expr, Domain], known: dict[Expr, Domain]
) -> None:
    for symbol, domain in (known | parameters | variables).items():
        if isinstance(domain, Mixed) and list(variables) != [symbol]:
            raise InvalidSpec(f"{symbol} cannot have point masses: only the variable of a univariate density can")
        if isinstance(domain, Mixed) and depends_on(sp.Tuple(*domain.mass_points), parameters):
            raise InvalidSpec(f"the point masses of {symbol} must be at numbers or known constants")


def check_dependency_order(
    variables: dict[Expr, Domain], parameters: dict[Expr, Domain], known: dict[Expr, Domain]
) -> None:
    """Raise `InvalidSpec` if a domain depends on a later variable, or the domains form a cycle."""
    order = list(variables)
    for symbol, domain in (known | parameters | variables).items():
        later = order[order.index(symbol) + 1 :] if symbol in variables else order
        for other in sorted(domain.free_symbols & set(later), key=str):
            advice = f"declare {other} first" if symbol in variables else f"put the bound in the domain of {other}"
            raise InvalidSpec(f"the domain of {symbol} names the variable {other}: {advice}")
    try:
        TopologicalSorter({s: domain.free_symbols for s, domain in (known | parameters | variables).items()}).prepare()
    except CycleError as error:
        cycle = " and ".join(sorted(set(map(str, error.args[1]))))
        raise InvalidSpec(f"the domain of {cycle} is circular: remove one of the bounds") from None
