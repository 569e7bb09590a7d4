"""Choose among the canonical forms of one family."""

from collections.abc import Collection
from dataclasses import replace

import sympy as sp

from expfam_sym.derivation.cases import expand_log_density
from expfam_sym.derivation.family import Family
from expfam_sym.derivation.identify import is_symmetric_statistic
from expfam_sym.derivation.naming import number_names
from expfam_sym.derivation.separate import Split, separate_log_density
from expfam_sym.errors import InvalidSpec, Undecided
from expfam_sym.parsing.model import Spec
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import Expr, Symmetric, depends_on, get_shape, inner_product, is_array
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import REALS, Domain, Power, Spd
from expfam_sym.symbolic.normal_form import to_normal_form
from expfam_sym.symbolic.rational import collect_coefficients, is_zero
from expfam_sym.symbolic.simplify import collect_log_terms, simplify_expression
from expfam_sym.symbolic.solve import solve_system


def make_coefficients(statistics: tuple[Expr, ...], stem: str, ctx: Context) -> dict[Expr, Domain]:
    """Return a symbol to multiply each statistic, with a domain to sample it from."""
    names = number_names(stem, len(statistics))
    domains = [
        Spd(t.rows) if is_symmetric_statistic(t, ctx) else Power(REALS, get_shape(t)) if is_array(t) else REALS
        for t in statistics
    ]
    return {domain.make_symbol(name): domain for name, domain in zip(names, domains, strict=True)}


def tilt_spec(spec: Spec) -> Spec:
    """Return the spec of the kernel e^(θ·T) h that a density h without parameters generates."""
    if not spec.statistics:
        raise InvalidSpec(
            "the density has no parameters; add some, or give the statistics to tilt it by (--statistic x)"
        )
    stem = "eta" if any(name.startswith("theta") for name in spec.names) else "theta"
    thetas = make_coefficients(spec.statistics, stem, Context(spec.domains))
    if any(isinstance(theta, Symmetric) for theta in thetas):
        raise Undecided(
            "tilting by a symmetric matrix statistic is not supported; write the kernel with a parameter in "
            "spd(k) and set normalize"
        )
    density = sp.exp(sp.Add(*map(inner_product, thetas, spec.statistics))) * spec.density
    return replace(spec, density=density, parameters=thetas, normalize=True, carrier=spec.density)


def apply_chosen_form(split: Split, log_kernel: Expr, spec: Spec, ctx: Context) -> Split:
    """Return the canonical form that has the T, the h, or both that `spec` gives."""
    statistics = tuple(to_normal_form(t, ctx) if is_array(t) else t for t in spec.statistics) or split.statistics
    if any(depends_on(e, spec.parameters) for e in (*statistics, spec.carrier or sp.S.One)):
        raise InvalidSpec("the statistics and the carrier may not depend on a parameter")
    log_carrier = expand_log_density(spec.carrier, spec, ctx) if spec.carrier is not None else split.log_carrier
    unknown = make_coefficients(statistics, "_theta", ctx)
    # The rest of log f must be free of x: with 1 counted as a parameter, each of its coefficients must vanish.
    one = sp.Symbol("_one", real=True)
    rest = one * (split.expression - log_carrier) - sp.Add(*map(inner_product, unknown, statistics))
    wider = replace(spec, parameters=spec.parameters | unknown | {one: REALS})
    wider_context = replace(ctx, domains=wider.domains)
    residual = separate_log_density(to_normal_form(rest, wider_context), wider, wider_context)
    equations = [
        (substitute(e, {one: sp.S.One}), sp.ZeroMatrix(*e.shape) if is_array(e) else sp.S.Zero)
        for e in residual.natural
    ]
    solution = solve_system(equations, list(unknown), ctx)
    names = ", ".join(map(to_text, statistics))
    if solution.free:
        raise InvalidSpec(f"the statistics {names} are not minimal: some combination of them is constant")
    natural = tuple(solution.values[t] for t in unknown)
    if residual.mixed or any(simplify_expression(lhs, ctx) != rhs for lhs, rhs in solution.remaining_equations):
        with_carrier = f" and the carrier {to_text(spec.carrier)}" if spec.carrier is not None else ""
        raise InvalidSpec(
            f"the density has no canonical form with the statistics {names}{with_carrier}; its own are "
            f"{', '.join(map(to_text, split.statistics))}"
        )
    if len(natural) != len(split.natural) or not all(depends_on(e, spec.parameters) for e in natural):
        raise InvalidSpec(
            f"the statistics {names} are not minimal: {', '.join(map(to_text, split.statistics))} would do"
        )
    remainder = substitute(residual.remainder, {one: sp.S.One, **solution.values})
    return Split(statistics, natural, simplify_expression(log_carrier, ctx), simplify_expression(remainder, ctx))


def assign_constant(family: Family) -> Family:
    """Keep the constant term in A if a logarithm there absorbs it, and otherwise move it to h."""
    ctx = family.context
    varying_symbols = {*family.spec.parameters, *family.thetas}
    integrated = family.log_partition is not None and (family.curved or family.spec.normalize)
    source = to_normal_form(family.log_partition if integrated else family.offset, ctx)
    constant = simplify_expression(_get_constant_term(source, varying_symbols), ctx)
    terms = (
        pair
        for e in (source, family.log_partition or source)
        for pair in collect_log_terms(to_normal_form(e, ctx), ctx).items()
    )
    absorbs = any(
        isinstance(_get_summand(a), sp.log) and depends_on(a, varying_symbols) and not depends_on(c, varying_symbols)
        for a, c in terms
    )
    if is_zero(constant) or (
        absorbs and all(isinstance(a, sp.log) for a in collect_log_terms(to_normal_form(constant, ctx), ctx))
    ):
        return _cancel_shared_constant(family)
    return _cancel_shared_constant(_subtract_constant(family, constant))


def _get_constant_term(expr: Expr, varying_symbols: Collection[Expr]) -> Expr:
    return collect_coefficients(expr, lambda e: depends_on(e, varying_symbols)).get(sp.S.One, sp.S.Zero)


def _cancel_shared_constant(family: Family) -> Family:
    """Remove the numbers that A(θ) has in common with log h, as a shift or a unit in the parameters leaves them."""
    if family.log_partition is None:
        return family
    normal_forms = (to_normal_form(e, family.context) for e in (family.log_partition, family.log_carrier))
    in_partition, in_carrier = (sp.Add.make_args(_get_constant_term(e, e.free_symbols)) for e in normal_forms)
    shared = sp.Add(*(term for term in in_partition if term in in_carrier))
    return _subtract_constant(family, shared) if shared != 0 else family


def _subtract_constant(family: Family, constant: Expr) -> Family:
    def subtract_from(expr: Expr | None) -> Expr | None:
        return None if expr is None else simplify_expression(expr - constant, family.context)

    return replace(
        family,
        log_carrier=subtract_from(family.log_carrier),
        offset=subtract_from(family.offset),
        remainder=subtract_from(family.remainder),
        log_partition=subtract_from(family.log_partition),
    )


def _get_summand(atom: Expr) -> Expr:
    return atom.function if isinstance(atom, sp.Sum) else atom
