"""Named distributions: how they are written and defined, and which one the family is."""

import sympy as sp

from expfam_sym.derivation.family import Family
from expfam_sym.derivation.naming import choose_unused_name
from expfam_sym.derivation.questions.answers import try_answer
from expfam_sym.derivation.questions.identification import identify_distribution
from expfam_sym.derivation.questions.named import NamedDistribution, bind_family, load_catalog_spec
from expfam_sym.handout.model import Math
from expfam_sym.handout.writer import Writer
from expfam_sym.symbolic.arrays import Expr, make_scalar


def format_distribution(writer: Writer, distribution: NamedDistribution) -> Math:
    """Return Gamma(n, t). Known constants come first, as in Binomial(n, p)."""
    spec = load_catalog_spec(distribution.name)
    values = [distribution.parameters[symbol.name] for symbol in (*spec.known, *spec.parameters)]
    name = distribution.name.title().replace("_", "")
    arguments = writer.notation.format_value(values)
    pattern = r"{\left(<0>\right)}" if r"\frac" in arguments else "(<0>)"
    return writer.format_math(rf"\mathrm{{{name}}}{pattern}", arguments)


def add_distributions(writer: Writer, *distributions: NamedDistribution, pattern: str = r"<0> \sim <1>") -> None:
    """Display each variable with its distribution, and define the parameterisation of each new family."""
    writer.add_equations(
        [writer.format_math(pattern, d.variable, format_distribution(writer, d))] for d in distributions
    )
    for distribution in distributions:
        define_distribution(writer, distribution.name)


def define_distribution(writer: Writer, name: str) -> None:
    """Give the density of a catalog family in placeholder letters, since textbooks differ on rates and scales."""
    spec, notation = load_catalog_spec(name), writer.notation
    if any(domain.shape for domain in spec.domains.values()) or not writer.claim_definition(name):
        return
    used_names = [*notation.used_names, *(notation.letters[role] for role in ("theta", "mu", "T", "level", "weight"))]

    def make_symbols(candidates: str, count: int) -> list[Expr]:
        used_names.append(letter := choose_unused_name(candidates, used_names))
        return [make_scalar(letter if count == 1 else f"{letter}{index}") for index in range(1, count + 1)]

    names = [symbol.name for symbol in (*spec.known, *spec.parameters)]
    values = dict(zip(names, make_symbols("a xi zeta omega upsilon", len(names)), strict=True))
    variables = make_symbols("y v xi zeta", len(spec.variables))
    generic = bind_family(name, values, tuple(variables))
    writer.add_text(
        "named.kernel" if spec.normalize else "named.mass_function" if spec.discrete else "named.density",
        distribution=format_distribution(writer, NamedDistribution(name, values, sp.Tuple(*variables))),
    )
    supports = [[writer.format_math(r"<0> \in <1>", *pair)] for pair in generic.variables.items()]
    writer.add_equations([[generic.density], *supports])


def describe_identity(family: Family, writer: Writer) -> None:
    """Say which catalog family this is, unless it is that family in its own parameters."""
    distribution = try_answer(identify_distribution, family)
    if distribution is None:
        return
    is_transformed = distribution.variable not in (*family.spec.variables, sp.Tuple(*family.spec.variables))
    if distribution.name == family.spec.name and not is_transformed:
        return
    writer.add_text("identity.transformed" if is_transformed else "identity.direct", function=distribution.variable)
    add_distributions(writer, distribution)
    writer.confirmed.append("distribution")
    writer.set_question("identity")
