"""What each claim is compared with, under one convention and one dispersion form."""

from dataclasses import dataclass, replace

import sympy as sp

from expfam_sym.derivation.family import Blocks, Family
from expfam_sym.derivation.naming import make_substitution
from expfam_sym.errors import Undecided
from expfam_sym.symbolic.arrays import Expr, depends_on, get_shape, inner_product
from expfam_sym.symbolic.calculus import make_symbol_like, substitute
from expfam_sym.verification.claims.comparison import Comparison, Scope, get_real_domain
from expfam_sym.verification.claims.convention import Convention, make_pair_scope, make_scope
from expfam_sym.verification.claims.dispersion import DispersionForm, get_constant_factor
from expfam_sym.verification.claims.estimates import compare_estimate
from expfam_sym.verification.claims.moments import (
    compute_expectation,
    compute_statistic_mean,
    compute_variance,
    integrate_density,
    split_finite_case,
)
from expfam_sym.verification.claims.ranges import compare_moment_condition, compare_range
from expfam_sym.verification.claims.read import Answer, Claim
from expfam_sym.verification.claims.statements import Kind

DISPERSION_KINDS = (Kind.DISPERSION, Kind.CUMULANT, Kind.DISPERSION_CARRIER, Kind.VARIANCE_FUNCTION, Kind.LINK)
# In these, θ and μ are those of the canonical form even beside a dispersion form.
_CANONICAL_KINDS = (
    Kind.STATISTIC,
    Kind.CARRIER,
    Kind.LOG_CARRIER,
    Kind.LOG_PARTITION,
    Kind.PARTITION,
    Kind.DUAL,
    Kind.ESTIMATE,
)


@dataclass(frozen=True, eq=False)
class Quantities:
    """`convention` is None where the claimed T or θ has no canonical form of its shape."""

    family: Family
    answer: Answer
    derived: Convention
    convention: Convention | None
    dispersion_form: DispersionForm | None

    def uses_dispersion_form(self, claim: Claim) -> bool:
        if claim.kind in DISPERSION_KINDS or not self.answer.uses_dispersion_form:
            return claim.kind in DISPERSION_KINDS
        s = self.answer.symbols
        own = {s.dispersion_theta, s.response_mean, s.phi}
        is_about_response = claim.kind in (Kind.NATURAL, Kind.MEAN) and claim.is_single_formula
        is_canonical = claim.kind in _CANONICAL_KINDS or not claim.symbols.isdisjoint({*s.thetas, *s.mus} - own)
        return not is_canonical and (is_about_response or not own.isdisjoint([*claim.symbols, *claim.operands]))

    def make_comparison(self, claim: Claim) -> Comparison:
        """Return the comparison that decides `claim`. Raises `Undecided` if there is none."""
        if self.uses_dispersion_form(claim):
            return self._compare_in_dispersion_form(claim)
        family, s = self.family, self.answer.symbols
        needs_convention = claim.kind in (*_CANONICAL_KINDS, Kind.NATURAL) or self._is_about_statistic(claim)
        if self.convention is None and (
            needs_convention or not {*s.thetas, *s.mus}.isdisjoint([*claim.symbols, *claim.operands])
        ):
            raise Undecided(
                "no canonical form was found with the claimed T and theta; claim both, with the same number of parts"
            )
        convention = self.convention or self.derived
        if claim.kind is Kind.RANGE and (condition := self._get_moment_condition(claim)) is not None:
            return compare_moment_condition(claim, self.derived.scope, condition)
        if claim.kind is Kind.RANGE:
            space = family.natural_space and tuple(map(convention.convert_derived, family.natural_space))
            log_partition = family.log_partition and convention.convert_derived(family.log_partition)
            return compare_range(claim, self.answer, convention.scope, convention.thetas, space, log_partition)
        if claim.kind is Kind.ESTIMATE:
            comparison = compare_estimate(claim, convention, s)
            return self._release_thetas(comparison, convention) if family.curved else comparison
        claimed, expected, scope = self._get_sides(claim, convention)
        if depends_on(sp.Tuple(*claimed, *expected), convention.mus):
            scope = replace(
                scope,
                definitions=scope.definitions | make_substitution(convention.mus, compute_statistic_mean(convention)),
            )
        if scope.find_unknown_symbols(sp.Tuple(*claimed)):
            raise Undecided("it mixes the symbols of the canonical form and of the dispersion form")
        return self._release_thetas(Comparison(claimed, expected, scope), convention)

    def _release_thetas(self, comparison: Comparison, convention: Convention) -> Comparison:
        """Let θ range over its whole space, if the comparison names no parameter."""
        scope, thetas = comparison.scope, convention.thetas
        whole = scope.resolve(sp.Tuple(*comparison.claimed, *comparison.expected), thetas)
        is_bound = not convention.is_minimal or self.family.natural_space is None
        if is_bound or depends_on(whole, self.family.spec.parameters) or not depends_on(whole, thetas):
            return comparison
        return replace(comparison, scope=replace(scope, free=thetas, conditions=convention.space_conditions))

    def _is_about_statistic(self, claim: Claim) -> bool:
        """A mean with one entry, where T has several, is that of the variable."""
        if claim.kind is Kind.MEAN:
            return not claim.is_single_formula or len(self.answer.symbols.mus) == 1 or claim.statement.operand == "T"
        return claim.kind is Kind.VARIANCE and not claim.operands

    def get_log_partition(self, convention: Convention, is_classical: bool) -> Expr:
        family = self.family
        if family.log_partition is None and family.remainder is not None and (is_classical or not family.curved):
            return family.remainder + convention.offset
        if family.log_partition is None:
            return sp.log(family.sum_over_support(sp.exp(convention.exponent + convention.log_carrier)), evaluate=False)
        return convention.convert_derived(family.log_partition) + convention.offset

    def _get_sides(self, claim: Claim, convention: Convention) -> tuple[Blocks, Blocks, Scope]:
        family, scope = self.family, convention.scope
        log_partition = self.get_log_partition(convention, not claim.symbols.isdisjoint(family.spec.parameters))
        log_density = convention.exponent + convention.log_carrier - log_partition
        is_derived = convention.statistics == family.statistics
        mus = make_substitution(family.mus, convention.mus) if is_derived else {}
        shift = convention.shift or tuple(0 * theta for theta in convention.thetas)
        expected: Expr | Blocks
        match claim.kind:
            case Kind.STATISTIC:
                expected = convention.statistics
            case Kind.NATURAL if not claim.symbols.isdisjoint(convention.mus):
                link = is_derived and family.mean_inverse
                expected = (
                    tuple(substitute(e, mus) + s for e, s in zip(link, shift, strict=True))
                    if link
                    else convention.thetas
                )
            case Kind.NATURAL:
                expected = convention.natural or convention.thetas
            case Kind.CARRIER | Kind.LOG_CARRIER:
                expected = convention.log_carrier if claim.kind is Kind.LOG_CARRIER else sp.exp(convention.log_carrier)
            case Kind.LOG_PARTITION | Kind.PARTITION:
                expected = log_partition if claim.kind is Kind.LOG_PARTITION else sp.exp(log_partition)
            case Kind.DENSITY | Kind.LOSS:
                expected = sp.exp(log_density) if claim.kind is Kind.DENSITY else -log_density
            case Kind.DUAL if is_derived and family.dual is not None:
                expected = (
                    substitute(family.dual, mus)
                    + sp.Add(*map(inner_product, shift, convention.mus))
                    - convention.constant
                )
            case Kind.DUAL:
                expected = sp.Add(*map(inner_product, convention.thetas, convention.mus)) - log_partition
            case Kind.MEAN if self._is_about_statistic(claim):
                expected = compute_statistic_mean(convention)[
                    : len(claim.parts) if claim.statement.block_number else None
                ]
            case _:
                return self._get_invariant_sides(claim, convention, scope)
        return claim.parts, expected if isinstance(expected, tuple) else (expected,), scope

    def _get_invariant_sides(self, claim: Claim, convention: Convention, scope: Scope) -> tuple[Blocks, Blocks, Scope]:
        """Return the sides of a claim about a quantity that no convention changes."""
        family, claimed = self.family, claim.parts
        operand, *others = claim.operands or (
            convention.statistics if claim.kind is Kind.VARIANCE else family.spec.variables
        )
        if others and claim.kind in (Kind.MEAN, Kind.VARIANCE):
            raise Undecided(
                f"there are several components: name one, as in {claim.kind.replace('mean', 'E')}[{operand}]"
            )
        match claim.kind:
            case Kind.PARAMETER:
                expected = operand
            case Kind.MEAN | Kind.EXPECTATION:
                expected = compute_expectation(operand, convention)
            case Kind.VARIANCE if len(get_shape(operand)) == 1 and len(get_shape(claimed[0])) == 2:
                # A covariance matrix M is right if uᵀMu is the variance of uᵀx for every u.
                direction = make_symbol_like(
                    operand if operand.is_symbol else sp.MatrixSymbol("u", *operand.shape), "u_direction"
                )
                scope = replace(scope, domains=scope.domains | {direction: get_real_domain(direction)})
                claimed = (inner_product(direction, claimed[0] * direction),)
                expected = compute_variance(inner_product(direction, operand), convention)
            case Kind.VARIANCE:
                expected = compute_variance(operand, convention)
            case Kind.DIVERGENCE if family.kl is not None:
                expected, scope = family.kl, make_pair_scope(family)
            case Kind.ENTROPY if family.log_density is not None:
                expected = -integrate_density(family.log_density, family) if family.entropy is None else family.entropy
            case _:
                raise Undecided(f"{claim.kind} has no closed form for this family")
        if not claimed[0].has(sp.oo):
            # A moment is usually stated only where it is finite.
            expected, conditions = split_finite_case(expected)
            scope = replace(scope, conditions=(*scope.conditions, *conditions))
        return claimed, (expected,), scope

    def _get_moment_condition(self, claim: Claim) -> Expr | None:
        """Return where the moment before `claim` on its line is finite, if `claim` is meant as that condition."""
        line = [c for c in self.answer.claims if c.statement.lines == claim.statement.lines]
        moments = [c for c in line[: line.index(claim)] if c.kind in (Kind.MEAN, Kind.EXPECTATION, Kind.VARIANCE)]
        scope = (
            self.make_comparison(moments[-1]).scope
            if moments and claim.symbols <= {*self.family.spec.domains}
            else None
        )
        conditions = (
            [c for c in scope.conditions if c not in self.family.conditions] if scope and not scope.free else []
        )
        return sp.And(*conditions) if conditions else None

    def _compare_in_dispersion_form(self, claim: Claim) -> Comparison:
        form, s, family = self.dispersion_form, self.answer.symbols, self.family
        if form is None or family.log_density is None:
            raise Undecided("no dispersion form was found for this family")
        scope, theta = form.scope, s.dispersion_theta
        if scope.find_unknown_symbols(sp.Tuple(*claim.parts)):
            raise Undecided("it mixes the symbols of the canonical form and of the dispersion form")
        is_in_mean = s.response_mean in claim.symbols or claim.kind in (Kind.LINK, Kind.VARIANCE_FUNCTION)
        expected = {
            Kind.NATURAL: (form.link or theta) if is_in_mean else form.natural,
            Kind.LINK: form.link or theta,
            Kind.DISPERSION: form.dispersion,
            Kind.CUMULANT: form.cumulant,
            Kind.DISPERSION_CARRIER: form.carrier,
            Kind.MEAN: form.differentiate_cumulant(1),
            Kind.VARIANCE_FUNCTION: (theta not in claim.symbols and form.variance) or form.differentiate_cumulant(2),
            Kind.DENSITY: sp.exp(family.log_density),
            Kind.LOSS: -family.log_density,
        }.get(claim.kind)
        if claim.kind is Kind.RANGE:
            return compare_range(claim, self.answer, scope, (theta,), form.natural_space, form.cumulant)
        if expected is None:
            claimed, sides, other_scope = self._get_invariant_sides(claim, self.derived, make_scope(family))
            return Comparison(
                claimed,
                tuple(map(self.derived.scope.resolve, sides)),
                replace(other_scope, definitions=scope.definitions),
            )
        comparison = Comparison(claim.parts, (expected,), scope)
        if claim.kind is Kind.LINK and form.link is not None and not comparison.agreement:
            # Tables drop the constant factor of a canonical link: 1/μ for −1/μ.
            bare = replace(comparison, expected=(form.link / get_constant_factor(form.link, s.response_mean),))
            return bare if bare.agreement else comparison
        return comparison
