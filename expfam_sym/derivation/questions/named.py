"""Recognise a density as a distribution of a catalog family, by matching its statistics, carrier and support."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby, permutations, product

import sympy as sp

from expfam_sym import catalog
from expfam_sym.derivation.cases import expand_log_density
from expfam_sym.derivation.identify import is_symmetric_statistic
from expfam_sym.derivation.questions.density import Density
from expfam_sym.derivation.questions.exact import is_identically_zero
from expfam_sym.derivation.terms import sort_terms
from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing.files import read_spec_file
from expfam_sym.parsing.load import load_spec
from expfam_sym.parsing.model import Spec
from expfam_sym.parsing.read import read_domain
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import Expr, Symmetric, depends_on, is_array, make_scalar
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.context import MODERATE_POINT_COUNT, Context
from expfam_sym.symbolic.domains import Domain, Integers, Interval, Scalars
from expfam_sym.symbolic.normal_form import to_normal_form
from expfam_sym.symbolic.rational import LinearCombination, collect_coefficients, count_nodes
from expfam_sym.symbolic.simplify import simplify_expression
from expfam_sym.symbolic.solve import solve_system

TEMPLATE_VARIABLE = make_scalar("_template")
MAX_RENAMED_COUNT = 2  # parameters for which every permutation is tried


@dataclass(frozen=True)
class NamedDistribution:
    """A catalog family with values for its names.

    Attributes
    ----------
    name : str
        The family's name in the catalog.
    parameters : dict
        An expression for each of that family's parameters and known constants, by name.
    variable : Expr
        What has this distribution: the variable itself, or a function of it such as ``-S``.
    """

    name: str
    parameters: dict[str, Expr]
    variable: Expr

    def __str__(self) -> str:
        values = ", ".join(f"{name} = {to_text(value)}" for name, value in self.parameters.items())
        return f"{to_text(self.variable)} ~ {self.name}({values})"


@cache
def load_catalog_spec(name: str) -> Spec:
    return load_spec(catalog.list_spec_paths()[name])


@cache
def _read_catalog_index(section: catalog.Section) -> list[tuple[tuple[bool, int], str, list[Domain | None]]]:
    """Return (rank, name, supports) for each family, without parsing its density. A lower rank is preferred."""

    def read_support(text: str) -> Domain | None:
        try:
            return read_domain(text, {}, make_scalar)
        except InvalidSpec:
            return None  # its sizes must be declared first

    tables = {name: read_spec_file(path) for name, path in catalog.list_spec_paths(section).items()}
    return sorted(
        (("known" in keys, len(keys["parameters"])), name, [*map(read_support, keys["variable"].values())])
        for name, keys in tables.items()
    )


def match_catalog(
    density: Density, section: catalog.Section = catalog.Section.STANDARD, *, allows_constants: bool = True
) -> NamedDistribution | None:
    """Return the simplest family in `section` with a distribution proportional to `density`.

    A family without known constants is preferred, then one with fewer parameters, then shorter values.
    """
    domains = list(density.variables.values())

    def has_compatible_support(supports: list[Domain | None]) -> bool:
        if len(supports) != len(domains):
            return False
        return len(domains) > 1 or supports[0] is None or _bind_support(supports[0], domains[0]) is not None

    for (has_constants, _), entries in groupby(_read_catalog_index(section), key=lambda entry: entry[0]):
        if has_constants and not allows_constants:
            break
        candidates = (match_family(name, density) for _, name, supports in entries if has_compatible_support(supports))
        if matches := [match for match in candidates if match]:
            return min(matches, key=lambda match: sum(map(count_nodes, match.parameters.values())))
    return None


def match_family(name: str, density: Density) -> NamedDistribution | None:
    """Return the distribution of a catalog family that an exact identity shows to be proportional to `density`."""
    spec = load_catalog_spec(name)
    if len(spec.variables) != len(density.variables):
        return None
    if _has_foreign_statistic(name, density):
        return None
    for order in permutations(density.variables):
        variables = {x: density.variables[x] for x in order}
        for template, constants in _generate_templates(spec, replace(density, variables=variables)):
            if (values := _solve_parameters(template, density)) is not None:
                parameters = dict(zip((p.name for p in spec.parameters), values, strict=True)) | constants
                return NamedDistribution(name, parameters, order[0] if len(order) == 1 else sp.Tuple(*order))
    return None


@cache
def _list_template_statistics(name: str) -> frozenset[Expr] | None:
    """Return the functions of `TEMPLATE_VARIABLE` in a family's log-density, if they hold no known constant."""
    spec = load_catalog_spec(name)
    if len(spec.variables) > 1 or any(domain.shape for domain in spec.domains.values()):
        return None
    template = bind_family(name, {}, (TEMPLATE_VARIABLE,))
    ctx = Context(template.domains)
    terms = _collect_terms(expand_log_density(template.density, template, ctx), template.variables, ctx)
    return frozenset(terms) if terms and all(t.free_symbols == {TEMPLATE_VARIABLE} for t in terms) else None


def _has_foreign_statistic(name: str, density: Density) -> bool:
    """Reject a family cheaply: the density holds a function of the variable that the family does not."""
    statistics = _list_template_statistics(name)
    if statistics is None:
        return False
    (x,), terms = density.variables, _collect_density_terms(density)
    return terms is None or not {term.xreplace({x: TEMPLATE_VARIABLE}) for term in terms} <= statistics


def _collect_density_terms(density: Density) -> LinearCombination | None:
    if (key := ("catalog terms", density.log_density, *density.variables)) not in density.context.cache:
        density.context.cache[key] = _collect_terms(density.log_density, density.variables, density.context)
    return density.context.cache[key]  # type: ignore[no-any-return]


def bind_family(name: str, values: Mapping[str, Expr], variables: tuple[Expr, ...]) -> Spec:
    """Return a catalog spec with `variables` and with `values` for its names. Other names get private symbols."""
    spec = load_catalog_spec(name)
    replacements = dict(zip(spec.variables, variables, strict=True))
    for actual, variable in replacements.copy().items():
        if is_array(actual):
            replacements |= {a: b for a, b in zip(actual.shape, variable.shape, strict=True) if a.is_Symbol}
    sizes = {size: replacements[size] for size in spec.sizes if size in replacements}
    for symbol, domain in (spec.known | spec.parameters).items():
        replacements[symbol] = values.get(symbol.name, domain.xreplace(sizes).make_symbol(f"_{symbol.name}_catalog"))

    def bind_domains(domains: Mapping[Expr, Domain]) -> dict[Expr, Domain]:
        unbound = (s for s in domains if s.name not in values or s in spec.variables)
        return {replacements[s]: domains[s].xreplace(replacements) for s in unbound}

    return replace(
        spec,
        density=spec.density.xreplace(replacements),
        variables=bind_domains(spec.variables),
        parameters=bind_domains(spec.parameters),
        known=bind_domains(spec.known),
    )


def compute_log_density(distribution: NamedDistribution, variables: tuple[Expr, ...], ctx: Context) -> Expr:
    """Return the log-density of a named distribution at `variables`. That of a kernel lacks its constant."""
    spec = bind_family(distribution.name, distribution.parameters, variables)
    return expand_log_density(spec.density, spec, ctx)


def _bind_support(template: Domain, domain: Domain) -> dict[str, Expr] | None:
    """Return values for the names in the bounds of `template` that make it `domain`, whichever bounds are closed."""
    if type(template) is not type(domain) or len(template.shape) != len(domain.shape):
        return None
    if not isinstance(template, Interval | Integers) and template.entry.discrete != domain.entry.discrete:
        return None
    expected, actual = list(template.iterate_expressions()), list(domain.iterate_expressions())
    bindings = {}
    for bound, value in zip(expected, actual, strict=False):
        if bound.is_Symbol and not value.is_infinite:
            bindings[bound.name] = value
        elif bound.is_number and bound != value:
            return None
    return bindings if len(expected) == len(actual) else None


def _collect_terms(log_density: Expr, variables: Mapping[Expr, Domain], ctx: Context) -> LinearCombination | None:
    """Return {function of the variables: its coefficient}, or None if an array and a variable do not separate."""
    arrays = [s for s in log_density.free_symbols if is_array(s) and s not in variables]
    terms = sort_terms(to_normal_form(log_density, ctx), variables, arrays, ctx, expand=True)
    pairs = ((statistic, simplify_expression(coefficient, ctx)) for statistic, coefficient in terms.list_pairs())
    return None if terms.mixed else {t: c for t, c in pairs if c != 0 and not isinstance(c, sp.ZeroMatrix)}


def _generate_templates(spec: Spec, density: Density) -> Iterator[tuple[Spec, dict[str, Expr]]]:
    """Yield the spec on the density's variables, with each plausible choice of its known constants."""
    constants: dict[str, Expr] = {}
    for support, domain in zip(spec.variables.values(), density.variables.values(), strict=True):
        if (bindings := _bind_support(support, domain)) is None:
            return
        constants |= {name: value for name, value in bindings.items() if spec.names[name] in spec.known}
    variables = tuple(density.variables)
    template = bind_family(spec.name, constants, variables)
    choices = [_propose_values(constant, template, density) for constant in template.known]
    unbound = [constant.name for constant in spec.known if constant.name not in constants]
    for values in product(*choices):
        bound = constants | dict(zip(unbound, values, strict=True))
        template = bind_family(spec.name, bound, variables)
        has_same_support = all(
            list(template.variables[x].iterate_expressions()) == list(domain.iterate_expressions())
            for x, domain in density.variables.items()
        )
        if has_same_support and all(_is_in_domain(bound[c.name], d, density.context) for c, d in spec.known.items()):
            yield template, {constant.name: bound[constant.name] for constant in spec.known}


def _propose_values(constant: Expr, template: Spec, density: Density) -> list[Expr]:
    """Return the values of a known constant that equate an argument in the template with one in the density."""
    if is_array(constant) or len(density.variables) > 1:
        return []
    ctx = density.context.extend(template.known | template.parameters)
    (x,) = density.variables

    def list_arguments(log_density: Expr) -> list[tuple[type, Expr]]:
        terms = _collect_terms(log_density, density.variables, ctx) or {}
        calls = (call for term in terms for call in sp.Mul.make_args(term) if call.args and depends_on(call, [x]))
        return [(type(call), call.args[-1]) for call in calls]

    proposals = []
    density_arguments = list_arguments(density.log_density)
    for kind, argument in list_arguments(expand_log_density(template.density, template, ctx)):
        coefficients = collect_coefficients(argument, lambda e: depends_on(e, [constant]))
        intercept = coefficients.pop(sp.S.One, sp.S.Zero)
        if set(coefficients) in ({constant}, {1 / constant}):
            ((power, slope),) = coefficients.items()
            values = (
                simplify_expression((actual - intercept) / slope, ctx)
                for actual_kind, actual in density_arguments
                if actual_kind is kind
            )
            proposals += [v if power == constant else 1 / v for v in values if not depends_on(v, [x])]
    return list(dict.fromkeys(proposals))


def _is_in_domain(value: Expr, domain: Domain, ctx: Context) -> bool:
    """Test membership at the sample points. The identity of the densities, not this test, confirms a match."""
    if not isinstance(domain, Scalars) or domain.free_symbols - ctx.sample_points[0].keys():
        return True
    return not value.has(sp.nan, sp.zoo) and ctx.is_in_domain(value, domain, MODERATE_POINT_COUNT)


def _solve_parameters(template: Spec, density: Density) -> list[Expr] | None:
    """Equate the coefficients of each statistic, and return the values of the template's parameters."""
    ctx, unknowns = density.context.extend(template.parameters), list(template.parameters)
    log_template = expand_log_density(template.density, template, ctx)
    expected, actual = _collect_terms(log_template, density.variables, ctx), _collect_density_terms(density)
    if expected is None or actual is None or not actual.keys() <= expected.keys():
        return None
    if any(depends_on(statistic, unknowns) for statistic in expected):
        return None
    coefficients = {t: actual.get(t, sp.ZeroMatrix(*t.shape) if is_array(t) else sp.S.Zero) for t in expected}
    if any(
        not depends_on(c, unknowns) and not is_identically_zero(c - coefficients[t], ctx) for t, c in expected.items()
    ):
        return None

    def is_match(values: dict[Expr, Expr]) -> bool:
        domains = template.parameters.items()
        return all(_is_in_domain(values[p], d.xreplace(values), density.context) for p, d in domains) and all(
            is_identically_zero(substitute(c, values) - coefficients[t], ctx) for t, c in expected.items()
        )

    # A renaming of the parameters needs no solver, which may have only Lambert's W or an angle to offer.
    density_symbols = sorted({s for c in actual.values() for s in c.free_symbols}, key=str)
    if len(density_symbols) == len(unknowns) <= MAX_RENAMED_COUNT and not any(
        map(is_array, (*density_symbols, *unknowns))
    ):
        renamings = (dict(zip(unknowns, order, strict=True)) for order in permutations(density_symbols))
        if renaming := next(filter(is_match, renamings), None):
            return list(renaming.values())
    # The solver chooses branches by a round trip, so it needs symbols that are defined as the template's coefficients.
    statistics = [t for t, c in expected.items() if depends_on(c, unknowns)]
    symbols = {t: _make_coefficient_symbol(expected[t], index, ctx) for index, t in enumerate(statistics)}
    solver_ctx = ctx.extend(definitions={symbols[t]: expected[t] for t in statistics})
    solution = solve_system([(expected[t], symbols[t]) for t in statistics], unknowns, solver_ctx)
    if solution.free:
        return None
    replacements = {symbols[t]: coefficients[t] for t in statistics}
    values = {p: substitute(solution.values[p], replacements) for p in unknowns}
    if any(value.has(sp.nan, sp.zoo) for value in values.values()):
        return None
    values = {p: simplify_expression(value, density.context) for p, value in values.items()}
    # An identity in the coefficient symbols holds for any coefficients, and needs no inverse of a sum of matrices.
    is_generic_inverse = any(map(is_array, unknowns)) and all(
        is_identically_zero(substitute(expected[t], solution.values) - symbols[t], solver_ctx) for t in statistics
    )
    return list(values.values()) if is_generic_inverse or is_match(values) else None


def _make_coefficient_symbol(coefficient: Expr, index: int, ctx: Context) -> Expr:
    name = f"_coefficient{index}"
    if not is_array(coefficient):
        return make_scalar(name)
    return (Symmetric if is_symmetric_statistic(coefficient, ctx) else sp.MatrixSymbol)(name, *coefficient.shape)
