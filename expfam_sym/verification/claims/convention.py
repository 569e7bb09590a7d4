"""The canonical forms of one family, each as a change of the derived one: another T, a shift of θ, a constant."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, product

import sympy as sp

from expfam_sym.derivation.convention import make_coefficients
from expfam_sym.derivation.family import Blocks, Family
from expfam_sym.derivation.naming import make_substitution
from expfam_sym.derivation.restrictions import choose_value
from expfam_sym.derivation.separate import separate_log_density
from expfam_sym.errors import Undecided
from expfam_sym.parsing.model import Spec
from expfam_sym.symbolic.arrays import (
    Each,
    Entry,
    Expr,
    I,
    J,
    depends_on,
    get_shape,
    inner_product,
    is_array,
    make_scalar,
)
from expfam_sym.symbolic.calculus import compute_gradient, substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import REALS, Counts, Domain, Simplex, Spd, Sphere
from expfam_sym.symbolic.normal_form import to_normal_form
from expfam_sym.symbolic.rational import collect_coefficients
from expfam_sym.symbolic.simplify import simplify_expression
from expfam_sym.verification.claims.comparison import Comparison, Scope, get_real_domain

MAX_SHIFT_CANDIDATES = 8


@dataclass(frozen=True)
class Combination:
    """expr = Σ ⟨coefficients, basis⟩ + remainder, wherever each of `constraints` is 0."""

    coefficients: Blocks
    remainder: Expr
    constraints: Blocks


def find_combination(
    expr: Expr, basis: Blocks, varying: Mapping[Expr, Domain], family: Family, extra_symbols: Blocks = ()
) -> Combination | None:
    """Write `expr` in the `basis`, with coefficients free of the `varying` symbols. None unless they are unique."""
    ctx, marker = family.context, make_scalar("_one")
    unknowns = make_coefficients(basis, "_coefficient", ctx)
    spec = family.spec
    fixed = {s: d for s, d in (spec.parameters | spec.variables).items() if s not in varying}
    fixed |= (
        {symbol: get_real_domain(symbol) for symbol in extra_symbols if symbol not in fixed}
        | unknowns
        | {marker: REALS}
    )
    # With 1 counted as a parameter, each statistic of the difference must have the coefficient 0.
    difference = Spec(
        spec.name, marker * expr - sp.Add(*map(inner_product, unknowns, basis)), dict(varying), fixed, spec.known
    )
    ctx = Context(difference.domains, indexed=ctx.indexed)
    try:
        split = separate_log_density(to_normal_form(difference.density, ctx), difference, ctx)
    except Undecided:
        return None
    # Each of `equations` must be 0, and the remainder is carried along as the unknowns are eliminated.
    *equations, remainder = (
        substitute(e, {marker: sp.S.One}) for e in (*split.natural, split.log_carrier - split.remainder)
    )
    values = {unknown: unknown for unknown in unknowns}
    for unknown in unknowns:
        root = next((r for e in equations if (r := _solve_linear(e, unknown, ctx)) is not None), None)
        if root is None or split.mixed:
            return None
        equations = [simplify_expression(substitute(e, {unknown: root}), ctx) for e in equations]
        values = {u: simplify_expression(substitute(e, {unknown: root}), ctx) for u, e in values.items()}
    constraints = tuple(e for e in equations if (Entry(e, *(I, J)[: len(get_shape(e))]) if is_array(e) else e) != 0)
    return Combination(tuple(values.values()), simplify_expression(substitute(remainder, values), ctx), constraints)


def _solve_linear(expr: Expr, unknown: Expr, ctx: Context) -> Expr | None:
    """Return the root of `expr` = a·`unknown` + r, where a is a scalar, a square matrix, or acts entry by entry."""
    if get_shape(expr) != get_shape(unknown) or not depends_on(expr, [unknown]):
        return None
    if not is_array(expr) or isinstance(expr, Each):
        body, atom = (
            (expr.body, Entry(unknown, *(limit[0] for limit in expr.limits))) if is_array(expr) else (expr, unknown)
        )
        terms = collect_coefficients(body, lambda e: depends_on(e, [unknown]))
        rest, slope = terms.pop(sp.S.One, 0), simplify_expression(terms.pop(atom, sp.S.Zero), ctx)
        return None if terms or slope == 0 else Each(-rest / slope, *expr.limits) if is_array(expr) else -rest / slope
    rest = to_normal_form(substitute(expr, {unknown: sp.ZeroMatrix(*unknown.shape)}), ctx)
    slope, (*matrices, last) = sp.MatMul(to_normal_form(expr - rest, ctx)).doit(deep=False).as_coeff_matrices()
    if last != unknown or not all(matrix.is_square for matrix in matrices):
        return None
    return sp.MatMul(-1 / slope, *map(sp.Inverse, reversed(matrices)), rest)


def make_scope(family: Family) -> Scope:
    spec = family.spec
    return Scope(frozendict(spec.domains), frozenset({*spec.known, *spec.sizes}), family.conditions)


def make_pair_scope(family: Family) -> Scope:
    """Return the scope that also has the parameters of a second distribution."""
    scope, other = make_scope(family), family.other
    domains = scope.domains | {other[p]: domain.xreplace(other) for p, domain in family.spec.parameters.items()}
    conditions = (*family.conditions, *(substitute(condition, other) for condition in family.conditions))
    return replace(scope, domains=domains, conditions=conditions)


def _choose_reference(domain: Domain, index: int) -> Expr:
    """Return an ordinary point of `domain`, for any size."""
    match domain:
        case Spd():
            return sp.Identity(domain.k)
        case Simplex() | Sphere():
            entry = 1 / (domain.k if isinstance(domain, Simplex) else sp.sqrt(domain.k))
        case Counts():
            entry = domain.n * sp.KroneckerDelta(I, 1)
        case _:
            entry = choose_value(domain.entry, index)
    return Each(entry, *((i, 1, n) for i, n in zip((I, J), domain.shape, strict=False))) if domain.shape else entry


def evaluate_at_reference(expr: Expr, scope: Scope, ctx: Context) -> Expr:
    """Return `expr` at one ordinary point, in the known constants. That is all of it if it is constant."""
    expr = scope.resolve(expr)
    can_tidy = not expr.has(sp.Integral, sp.oo, sp.zoo, sp.nan, sp.I)
    expr = simplify_expression(expr, ctx) if can_tidy else expr
    # The value of one symbol may name those before it.
    for index, symbol in reversed(list(enumerate(scope.make_sampler().order))):
        if symbol not in scope.constants:
            expr = substitute(expr, {symbol: _choose_reference(scope.domains[symbol], index + 2)})
    return simplify_expression(expr, ctx) if can_tidy else expr


@dataclass(frozen=True, eq=False)
class Convention:
    """A canonical form in the claimant's symbols: A(θ) = A₀(`derived_thetas`) + `offset`, with A₀ the derived A.

    `natural` is θ in the parameters, or None where T is not minimal and leaves that open. With `has_spare_statistic`,
    A₀ gives A only on the family itself. `shift` and `constant` say how h differs from the derived one.
    """

    family: Family
    thetas: Blocks
    mus: Blocks
    statistics: Blocks
    natural: Blocks | None
    derived_thetas: Blocks
    offset: Expr
    log_carrier: Expr
    has_spare_statistic: bool = False
    is_minimal: bool = True
    shift: Blocks = ()
    constant: Expr = sp.S.Zero

    def shift_natural(self, shift: Blocks) -> Convention:
        """Return the form with θ + `shift` for θ."""
        assert self.natural is not None
        values = {theta: theta - s for theta, s in zip(self.thetas, shift, strict=True)}
        return replace(
            self,
            natural=tuple(e + s for e, s in zip(self.natural, shift, strict=True)),
            derived_thetas=tuple(substitute(e, values) for e in self.derived_thetas),
            offset=substitute(self.offset, values),
            log_carrier=self.log_carrier - sp.Add(*map(inner_product, shift, self.statistics)),
            shift=shift,
        )

    def add_constant(self, constant: Expr) -> Convention:
        return replace(self, offset=self.offset + constant, log_carrier=self.log_carrier + constant, constant=constant)

    def convert_derived(self, expr: Expr) -> Expr:
        """Return an expression in the derived θ, in the claimant's."""
        return substitute(expr, make_substitution(self.family.thetas, self.derived_thetas))

    @cached_property
    def exponent(self) -> Expr:
        return sp.Add(*map(inner_product, self.thetas, self.statistics))

    @cached_property
    def scope(self) -> Scope:
        """The scope in which θ is a function of the parameters or, if `natural` is None, they are one of θ."""
        scope, family = make_scope(self.family), self.family
        if self.natural is not None:
            return replace(scope, definitions=frozendict(make_substitution(self.thetas, self.natural)))
        if family.inverse is None or family.natural_space is None:
            raise Undecided("T is not minimal, so it does not determine theta: claim theta too")
        domains = {s: d for s, d in scope.domains.items() if s not in family.inverse}
        domains |= {theta: get_real_domain(theta) for theta in self.thetas}
        definitions = {p: self.convert_derived(e) for p, e in family.inverse.items()}
        return Scope(frozendict(domains), scope.constants, self.space_conditions, frozendict(definitions))

    @cached_property
    def space_conditions(self) -> tuple[Expr, ...]:
        """Where a formula in θ alone must hold: on the image of the parameters, or for a curve all around it."""
        return tuple(map(self.convert_derived, (*(self.family.natural_space or ()), *(self.family.image or ()))))

    @cached_property
    def context(self) -> Context:
        return self.scope.make_context(self.family.context.indexed)

    @cached_property
    def mean(self) -> Blocks | None:
        """∇A(θ), where that is closed and is the mean of all of T."""
        if self.family.mean is None or self.has_spare_statistic:
            return None
        if self.statistics == self.family.statistics:
            return tuple(map(self.convert_derived, self.family.mean))
        log_partition = self.convert_derived(self.family.log_partition) + self.offset
        mean = tuple(compute_gradient(log_partition, theta, self.context) for theta in self.thetas)
        return None if sp.Tuple(*mean).has(sp.Derivative) else mean

    @cached_property
    def premise(self) -> Comparison:
        """The identities that make this a canonical form. They do not trust `find_combination`."""
        family = self.family
        derived_exponent = sp.Add(*map(inner_product, self.derived_thetas, family.statistics))
        claimed = (self.exponent + self.log_carrier, *self.derived_thetas)
        return Comparison(claimed, (derived_exponent + family.log_carrier + self.offset, *family.natural), self.scope)

    @cached_property
    def is_proved(self) -> bool:
        return self.premise.prove()


def make_convention(family: Family, statistics: Blocks, thetas: Blocks, mus: Blocks) -> Convention | None:
    """Return the form with this T and the derived h, if it can be found."""
    if list(map(get_shape, statistics)) != list(map(get_shape, thetas)):
        return None
    convention = Convention(family, thetas, mus, statistics, family.natural, thetas, sp.S.Zero, family.log_carrier)
    if statistics == family.statistics:
        return convention
    variables = family.spec.variables
    forward = find_combination(convention.exponent, family.statistics, variables, family, thetas)
    backward = find_combination(
        sp.Add(*map(inner_product, family.natural, family.statistics)), statistics, variables, family
    )
    if forward is None or (backward.constraints if backward else forward.constraints):
        return None
    return replace(
        convention,
        natural=backward.coefficients if backward else None,
        derived_thetas=forward.coefficients,
        offset=forward.remainder,
        has_spare_statistic=bool(forward.constraints),
        is_minimal=bool(backward) and not forward.constraints,
    )


def iterate_statistics(family: Family, natural: Blocks) -> Iterator[Blocks]:
    """Yield the T that goes with a claimed θ; on a finite support also as it is counted from an end or the middle."""
    spec = family.spec
    exponent = sp.Add(*map(inner_product, family.natural, family.statistics))
    if not (combination := find_combination(exponent, natural, spec.parameters, family)) or combination.constraints:
        return
    yield (statistics := combination.coefficients)
    (x, domain), *others = spec.variables.items()
    if (
        not others
        and not domain.shape
        and domain.discrete
        and not sp.Tuple(domain.entry.lo, domain.entry.hi).has(sp.oo, -sp.oo)
    ):
        ends = [[substitute(t, {x: end}) for t in statistics] for end in (domain.entry.lo, domain.entry.hi)]
        for origin in (*ends, [(a + b) / 2 for a, b in zip(*ends, strict=True)]):
            yield tuple(sp.expand(t - value) for t, value in zip(statistics, origin, strict=True))


def iterate_plain_shifts(convention: Convention) -> Iterator[Blocks]:
    """Yield the shifts that need no claim: those that remove a constant from θ, or a multiple of T from log h."""
    family, ctx = convention.family, convention.context
    carrier_terms = collect_coefficients(
        to_normal_form(convention.log_carrier, ctx), lambda e: depends_on(e, family.spec.variables)
    )
    choices = []
    for natural, statistic in zip(convention.natural or (), convention.statistics, strict=False):
        shifts = [sp.ZeroMatrix(*natural.shape) if is_array(natural) else sp.S.Zero]
        if len(get_shape(natural)) < 2:
            entry = to_normal_form(Entry(natural, I) if is_array(natural) else natural, ctx)
            constant = collect_coefficients(entry, lambda e: depends_on(e, family.spec.parameters)).get(
                sp.S.One, sp.S.Zero
            )
            values = [value for value in (-constant, carrier_terms.get(statistic, 0)) if value != 0]
            shifts += [Each(value, (I, 1, natural.rows)) if is_array(natural) else value for value in values]
        choices.append(shifts)
    yield from islice(product(*choices), 1, MAX_SHIFT_CANDIDATES)
