"""Why a density is no exponential family, and what would make it one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations, count
from typing import Any

import sympy as sp

from expfam_sym.derivation.obstruction_arguments import Argument
from expfam_sym.derivation.obstruction_search import iterate_arguments
from expfam_sym.derivation.separate import separate_log_density
from expfam_sym.derivation.steps import Text, make_text
from expfam_sym.errors import NotExponentialFamily, Undecided
from expfam_sym.parsing.model import Spec
from expfam_sym.symbolic.arrays import Expr, depends_on, is_array, make_scalar
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Integers
from expfam_sym.symbolic.rational import count_nodes, expand_products
from expfam_sym.symbolic.simplify import simplify_expression

# Fixes are sought among the subsets of at most this many parameters.
MAX_FIX_CANDIDATES = 8


@dataclass(frozen=True)
class Shift:
    """`variable` = `definition` has the density of `spec`, which lacks `parameter`."""

    parameter: Expr
    variable: Expr
    definition: Expr
    spec: Spec


@dataclass(frozen=True)
class Obstruction:
    """Why a density is no exponential family. Its `argument` is a proposal until `verify_obstruction` has accepted it.

    `mixed_terms` are the terms of `log_density` that do not separate, or the bounds of the support that depend on a
    parameter. Each of `fixes` is a minimal set of parameters that leaves a family when it is fixed.
    """

    spec: Spec
    log_density: Expr
    mixed_terms: tuple[Expr, ...]
    argument: Argument
    fixes: tuple[tuple[Expr, ...], ...]
    shifts: tuple[Shift, ...]

    @property
    def steps(self) -> tuple[Text, ...]:
        """The whole argument, sentence by sentence."""
        if self.argument.kind == "support":
            return self.argument.steps
        return describe_mixed_terms(self.spec, self.mixed_terms), *self.argument.steps

    def iterate_arguments(self) -> Iterator[Argument]:
        """Yield every proposal, of which `argument` is the first."""
        return iterate_arguments(self.spec, _list_involved_parameters(self.spec, self.mixed_terms))

    def make_error(self, checks: tuple[Any, ...] = ()) -> NotExponentialFamily:
        fixes = [[parameter.name for parameter in fix] for fix in self.fixes]
        return NotExponentialFamily(" ".join(map(str, self.steps)), fixes, self, checks)


def find_parameter_bounds(spec: Spec) -> tuple[Expr, ...]:
    """Return the bounds of the support that depend on a parameter."""
    return tuple(
        e for domain in spec.variables.values() for e in domain.iterate_expressions() if depends_on(e, spec.parameters)
    )


def with_known(spec: Spec, fixed: tuple[Expr, ...]) -> Spec:
    known = spec.known | {p: spec.parameters[p] for p in fixed}
    return replace(spec, parameters={p: d for p, d in spec.parameters.items() if p not in fixed}, known=known)


def describe_mixed_terms(spec: Spec, mixed_terms: tuple[Expr, ...]) -> Text:
    if find_parameter_bounds(spec):
        return make_text("mixed_terms.bound", bound=mixed_terms[0])
    return make_text("mixed_terms.term", term=min(mixed_terms, key=count_nodes), variable=next(iter(spec.variables)))


def find_obstruction(spec: Spec, log_density: Expr, mixed_terms: tuple[Expr, ...], ctx: Context) -> Obstruction:
    """Propose an argument against a density whose support depends on a parameter, or that has `mixed_terms`.

    Raises
    ------
    Undecided
        If there is none to propose.
    """
    if bounds := find_parameter_bounds(spec):
        mixed_terms = bounds
    elif any(map(is_array, spec.variables)) and all(_is_polynomial(term, spec) for term in mixed_terms):
        raise Undecided(f"{describe_mixed_terms(spec, mixed_terms)} {make_text('mixed_terms.polynomial')}")
    argument = next(iterate_arguments(spec, _list_involved_parameters(spec, mixed_terms)), None)
    if argument is None:
        is_finite = all(
            isinstance(d, Integers) and not sp.Tuple(d.lo, d.hi).has(sp.oo, -sp.oo) for d in spec.variables.values()
        )
        reason = make_text("mixed_terms.finite_support" if is_finite else "mixed_terms.no_argument")
        raise Undecided(f"{describe_mixed_terms(spec, mixed_terms)} {reason}")
    fixes = _find_fixes(spec, log_density, mixed_terms, ctx)
    shifts = tuple(shift for fix in fixes if len(fix) == 1 and (shift := _find_shift(spec, fix[0])))
    return Obstruction(spec, simplify_expression(log_density, ctx), mixed_terms, argument, fixes, shifts)


def _list_involved_parameters(spec: Spec, terms: tuple[Expr, ...]) -> list[Expr]:
    return [p for p in spec.parameters if depends_on(sp.Tuple(*terms), [p])][:MAX_FIX_CANDIDATES]


def _is_polynomial(term: Expr, spec: Spec) -> bool:
    """Return True if variables and parameters meet only in sums, products and positive integer powers."""
    nonlinear = (
        node
        for node in term.atoms(sp.Function, sp.Pow, sp.Inverse, sp.Determinant)
        if not (node.is_Pow and node.exp.is_Integer and node.exp > 0)
    )
    return not any(depends_on(node, spec.variables) and depends_on(node, spec.parameters) for node in nonlinear)


def _is_separable(spec: Spec, log_density: Expr, ctx: Context) -> bool:
    try:
        return not find_parameter_bounds(spec) and bool(separate_log_density(log_density, spec, ctx).statistics)
    except Undecided:
        return False


def _find_fixes(
    spec: Spec, log_density: Expr, mixed_terms: tuple[Expr, ...], ctx: Context
) -> tuple[tuple[Expr, ...], ...]:
    """Return the minimal sets of parameters that leave a family when fixed."""
    required = [p for p in spec.parameters if depends_on(sp.Tuple(*find_parameter_bounds(spec)), [p])]
    if required and len(required) < len(spec.parameters):
        mixed_terms = separate_log_density(log_density, with_known(spec, tuple(required)), ctx).mixed
    optional = [p for p in _list_involved_parameters(spec, mixed_terms) if p not in required]
    fixes: list[tuple[Expr, ...]] = []
    for subset in (c for n in range(len(optional) + 1) for c in combinations(optional, n)):
        fix = tuple(p for p in spec.parameters if p in required or p in subset)
        if (
            0 < len(fix) < len(spec.parameters)
            and not any(set(smaller) <= set(fix) for smaller in fixes)
            and _is_separable(with_known(spec, fix), log_density, ctx)
        ):
            fixes.append(fix)
    return tuple(fixes)


def _find_shift(spec: Spec, parameter: Expr) -> Shift | None:
    """Return the density of x − `parameter`, if that is free of `parameter`."""
    (x, domain), *others = spec.variables.items()
    if others or domain.shape or is_array(parameter) or (domain.discrete and not spec.parameters[parameter].discrete):
        return None
    t = make_scalar(next(name for n in count() for stem in "tuz" if (name := stem + "_" * n) not in spec.names))
    density = spec.density.xreplace({x: t + parameter}).replace(
        lambda e: e.is_Add and depends_on(e, [parameter]), expand_products
    )
    bounds = {e: e - parameter for e in domain.iterate_expressions() if e.is_finite is not False}
    shifted_domain = domain.xreplace(bounds)
    parameters = {p: d for p, d in spec.parameters.items() if p != parameter}
    if depends_on(density, [parameter]) or any(
        parameter in d.free_symbols for d in (shifted_domain, *parameters.values())
    ):
        return None
    shifted = replace(
        spec,
        name=f"{spec.name}_shifted",
        density=density,
        variables={t: shifted_domain},
        parameters=parameters,
        statistics=(),
        carrier=None,
        claims=(),
    )
    return Shift(parameter, t, x - parameter, shifted)
