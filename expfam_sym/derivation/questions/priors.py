"""Priors on a family's own parameters: a named one, read from text, and Jeffreys's."""

import re
from dataclasses import dataclass, replace

import sympy as sp

from expfam_sym import catalog
from expfam_sym.derivation.array_integrals import integrate_exponent
from expfam_sym.derivation.convergence import find_limit
from expfam_sym.derivation.extras import get_extras
from expfam_sym.derivation.family import Family
from expfam_sym.derivation.jacobian import MAX_DETERMINANT_ORDER, expand_determinant
from expfam_sym.derivation.naming import choose_unused_name
from expfam_sym.derivation.questions.density import Density
from expfam_sym.derivation.questions.identification import identify_density
from expfam_sym.derivation.questions.named import (
    NamedDistribution,
    bind_family,
    compute_log_density,
    load_catalog_spec,
    match_catalog,
)
from expfam_sym.derivation.questions.reading import CONSTANT_NAME, read_with_constants
from expfam_sym.derivation.questions.sums import get_size_symbol, get_sum_symbols
from expfam_sym.errors import InvalidSpec, Undecided, prefix_errors
from expfam_sym.parsing.names import format_suggestion
from expfam_sym.parsing.read import read_list
from expfam_sym.printing.letters import GREEK
from expfam_sym.printing.text import domain_to_text, to_text
from expfam_sym.symbolic.arrays import Each, Expr, I, depends_on, is_array, make_scalar
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import POSITIVE, Domain, Interval
from expfam_sym.symbolic.evaluate import evaluate
from expfam_sym.symbolic.normal_form import expand_log
from expfam_sym.symbolic.rational import collect_coefficients, count_nodes
from expfam_sym.symbolic.simplify import exponentiate_expression, simplify_expression
from expfam_sym.symbolic.solve import solve_system

JEFFREYS = "jeffreys"
PRIOR_SYNTAX = re.compile(r"(?:(?P<target>[^~]+)~)?\s*(?P<name>[A-Za-z][\w -]*?)\s*\((?P<arguments>.*)\)\s*", re.DOTALL)
MAX_INFORMATION_SIZE = 300  # nodes; the determinant of a larger information matrix takes seconds to simplify


@dataclass(frozen=True)
class NamedPrior:
    """A prior density over new variables, each of which stands for a parameter or a function of one."""

    density: Density
    distribution: NamedDistribution | None  # None for an improper or unnamed prior
    targets: dict[Expr, Expr]  # each variable, in the parameters
    parameters: dict[Expr, Expr]  # each parameter, in the variables


@dataclass(frozen=True)
class JeffreysPrior:
    """The prior proportional to √det I.

    Attributes
    ----------
    kernel : Expr
        The density over the parameters, up to a constant.
    distribution : NamedDistribution or None
    is_proper : bool or None
        None if that was not decided.
    """

    kernel: Expr
    distribution: NamedDistribution | None
    is_proper: bool | None


def derive_jeffreys_prior(family: Family) -> JeffreysPrior:
    parameters, ctx = family.spec.parameters, family.context
    if family.unidentifiable or any(domain.shape or domain.discrete for domain in parameters.values()):
        raise Undecided("the Jeffreys prior is derived for continuous, identifiable, scalar parameters")
    information = family.fisher_classical if len(parameters) <= MAX_DETERMINANT_ORDER else None
    if information is None or sum(map(count_nodes, information)) > MAX_INFORMATION_SIZE:
        raise Undecided("the Fisher information has no closed form that is short enough for its determinant")
    log_determinant = expand_log(simplify_expression(expand_determinant(information.tolist()), ctx), ctx)
    terms = collect_coefficients(log_determinant / 2, lambda e: depends_on(e, parameters))
    log_kernel = sp.Add(*(term * c for term, c in terms.items() if term != 1))
    is_proper = _decide_propriety(log_kernel, parameters, ctx)
    distribution = None if is_proper is False else match_catalog(Density(parameters, log_kernel, ctx))
    return JeffreysPrior(exponentiate_expression(log_kernel, ctx), distribution, True if distribution else is_proper)


def _decide_propriety(log_kernel: Expr, parameters: dict[Expr, Domain], ctx: Context) -> bool | None:
    for parameter, domain in parameters.items():
        terms = set(collect_coefficients(log_kernel, lambda e, p=parameter: depends_on(e, [p]))) - {sp.S.One}  # type: ignore[misc]
        is_unbounded = isinstance(domain, Interval) and (domain.lo.is_infinite or domain.hi.is_infinite)
        # No power is integrable over the whole half-line.
        if is_unbounded and (not terms or (terms == {sp.log(parameter)} and domain.entry.lo == 0)):
            return False
    integral = integrate_exponent(log_kernel, parameters, ctx) if len(parameters) == 1 else None
    if integral is None or any(condition is not sp.false for condition in integral.conditions):
        return None
    return not integral.conditions


def suggest_conjugate_prior(family: Family) -> str | None:
    """Return the text of the named prior that is the conjugate prior of one scalar parameter, with new letters."""
    kernel, ctx = get_extras(family).prior.kernel, get_extras(family).prior.context
    domain, *other_parameters = family.spec.parameters.values()
    if kernel is None or ctx is None or other_parameters or domain.shape or family.curved:
        return None
    distribution = identify_density(
        Density(family.spec.parameters, expand_log(kernel, ctx), ctx), allows_constants=False
    )
    if distribution is None or (prior_spec := load_catalog_spec(distribution.name)).normalize:
        return None
    used_names = [
        name.partition("_")[0] for name in (*family.spec.names, *(s.name for s in family.thetas + family.mus))
    ]
    for _ in prior_spec.parameters:
        used_names.append(choose_unused_name("a b c d u v", used_names))
    arguments = ", ".join(f"{letter}_0" for letter in used_names[-len(prior_spec.parameters) :])
    return f"{to_text(distribution.variable)} ~ {distribution.name}({arguments})"


def list_new_names(family: Family, text: str) -> list[str]:
    """Return the names that a prior adds to the family's."""
    if text.strip().lower() == JEFFREYS:
        return []
    prior = read_prior(family, text)
    return sorted({s.name for s in prior.density.log_density.free_symbols} - family.spec.names.keys())


def read_prior(family: Family, text: str) -> NamedPrior:
    """Read ``gamma(a, b)``, ``sigma^2 ~ inverse_gamma(alpha = 2, beta = 1)`` or ``jeffreys``."""
    spec, ctx = family.spec, family.pair_context
    identity = {p: p for p in spec.parameters}
    if text.strip().lower() == JEFFREYS:
        prior = derive_jeffreys_prior(family)
        density = Density(spec.parameters, expand_log(prior.kernel, ctx), ctx)
        return NamedPrior(density, prior.distribution, identity, identity)
    match = PRIOR_SYNTAX.fullmatch(text)
    if match is None:
        raise InvalidSpec(f"cannot read the prior {text!r}: write a catalog family, as in gamma(2, 0.5), or {JEFFREYS}")
    name = re.sub("[- ]", "_", match["name"].lower())
    if name not in catalog.list_spec_paths():
        hint = format_suggestion(name, catalog.list_spec_paths()) or "; `expfam list` shows the catalog"
        raise InvalidSpec(f"the prior {name} is not a family in the catalog{hint}")
    with prefix_errors(f"in the prior {text.strip()}"):
        functions = read_list(match["target"], spec.names) if match["target"] else tuple(spec.parameters)
        targets, parameters = _change_parameters(family, functions)
        if len(targets) != len(load_catalog_spec(name).variables) or any(
            len(domain.shape) != (len(x.shape) - (x.cols == 1) if is_array(x) else 0)
            for x, domain in zip(targets, load_catalog_spec(name).variables.values(), strict=True)
        ):
            raise InvalidSpec(
                f"{name} is not a distribution of {', '.join(map(to_text, functions))}; "
                "--fix NAME makes a parameter known"
            )
        values, hyperparameters = _read_arguments(family, name, match["arguments"], tuple(targets))
        supports = bind_family(name, values, tuple(targets)).variables
        for variable, support in supports.items():
            _require_same_range(targets[variable], support, family, name)
    ctx = replace(ctx.extend(hyperparameters), parent=None).extend(supports)
    distribution = NamedDistribution(name, values, functions[0] if len(functions) == 1 else sp.Tuple(*functions))
    density = Density(supports, compute_log_density(distribution, tuple(targets), ctx), ctx)
    return NamedPrior(density, distribution, targets, parameters)


def _change_parameters(family: Family, functions: tuple[Expr, ...]) -> tuple[dict[Expr, Expr], dict[Expr, Expr]]:
    """Give each function of a parameter a symbol. Return the functions by symbol, and the parameters in the symbols."""
    parameters = family.spec.parameters
    parameter_sets = [function.free_symbols & parameters.keys() for function in functions]
    if (
        any(len(parameter_set) != 1 for parameter_set in parameter_sets)
        or set().union(*parameter_sets) != parameters.keys()
    ):
        raise InvalidSpec(f"left of ~ there must be one function of each of {', '.join(p.name for p in parameters)}")
    targets, inverses = {}, {}
    for function, (parameter,) in zip(functions, parameter_sets, strict=True):
        if function == parameter:
            targets[parameter] = inverses[parameter] = parameter
            continue
        variable = make_scalar(choose_unused_name("v w tau", [*family.spec.names, *(s.name for s in targets)]))
        ctx = family.context.extend(definitions={variable: function})
        solution = None if is_array(parameter) else solve_system([(function, variable)], [parameter], ctx)
        if solution is None or solution.free or solution.ambiguous:
            raise InvalidSpec(f"{to_text(function)} is not a one-to-one scalar function with a closed inverse")
        targets[variable], inverses[parameter] = function, solution.values[parameter]
    return targets, inverses


def _require_same_range(function: Expr, support: Domain, family: Family, name: str) -> None:
    (parameter,) = function.free_symbols & family.spec.parameters.keys()
    domain = family.spec.parameters[parameter]
    if isinstance(domain, Interval) and isinstance(support, Interval):
        bounds = {find_limit(function, parameter, end, family.context) for end in ((domain.lo, 1), (domain.hi, -1))}
        is_same = bounds == {support.lo, support.hi}
    else:
        is_same = type(domain) is type(support) and [*domain.iterate_expressions()] == [*support.iterate_expressions()]
    if not is_same:
        raise InvalidSpec(
            f"{name} has the support {domain_to_text(support)}, which is not the range of {to_text(function)} for "
            f"{parameter.name} in {domain_to_text(domain)}"
        )


def _split_arguments(text: str) -> list[str]:
    """Split at the commas outside brackets."""
    arguments, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and depth == 0:
            arguments.append("")
        else:
            arguments[-1] += character
    return [argument.strip() for argument in arguments]


def _read_arguments(
    family: Family, name: str, text: str, variables: tuple[Expr, ...]
) -> tuple[dict[str, Expr], dict[Expr, Domain]]:
    """Return the value of each of the prior's names, and the domain of each new symbol."""
    prior_spec, spec = load_catalog_spec(name), family.spec
    names = [s.name for s in (*prior_spec.parameters, *prior_spec.known)]
    arguments = [argument.rpartition("=") for argument in _split_arguments(text)]
    texts = {
        key.strip() or position: value.strip() for position, (key, _, value) in zip(names, arguments, strict=False)
    }
    if len(arguments) != len(names) or texts.keys() != set(names):
        raise InvalidSpec(f"{name} takes the arguments {', '.join(names)}")
    reserved = {s.name for s in (*spec.domains, *variables, get_size_symbol(family), *get_sum_symbols(family))}
    reserved = (reserved | {s.name for s in (*family.thetas, *family.mus)}) - {s.name for s in spec.known}
    symbols = {s.name: s for s in (*spec.known, *spec.sizes)}
    values: dict[str, Expr] = {}
    hyperparameters: dict[Expr, Domain] = {}
    for key in sorted(names, key=lambda key: prior_spec.names[key] not in prior_spec.known):
        template = bind_family(name, values, variables)
        domain = next(d for s, d in (template.known | template.parameters).items() if s.name == f"_{key}_catalog")
        word = GREEK.get(texts[key], texts[key])
        if CONSTANT_NAME.fullmatch(word) and word not in symbols and word not in ("e", "pi"):
            new_domains = {(value := domain.make_symbol(word)): domain}
        else:
            (value, *extra), constants = read_with_constants(texts[key], symbols)
            new_domains = dict.fromkeys(constants, POSITIVE)
            if extra or (is_array(value) != bool(domain.shape) and len(domain.shape) != 1):
                raise InvalidSpec(f"{key} = {texts[key]} must be in {domain_to_text(domain)}")
            is_testable = value.is_number and not domain.entry.free_symbols
            if is_testable and evaluate(domain.entry.contains(value), {}) is not True:
                raise InvalidSpec(f"{key} = {texts[key]} is outside its domain {domain_to_text(domain)}")
            if domain.shape and not is_array(value):
                value = Each(value, (I, 1, domain.shape[0]))
        if clashes := [s.name for s in new_domains if s.name in reserved]:
            raise InvalidSpec(f"{clashes[0]} already has a meaning for this family: give {key} another name")
        hyperparameters |= new_domains
        symbols |= {s.name: s for s in new_domains}
        values[key] = value
    return {key: values[key] for key in names}, hyperparameters
