"""Choose the convention of an answer, from the few that its claims and the derived form suggest."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache

import sympy as sp

from expfam_sym.derivation.cases import expand_log_density
from expfam_sym.derivation.family import Blocks, Family
from expfam_sym.errors import Undecided
from expfam_sym.symbolic.arrays import get_shape, inner_product, is_array
from expfam_sym.symbolic.normal_form import to_normal_form
from expfam_sym.verification.claims.affine import find_affine_mismatch
from expfam_sym.verification.claims.convention import (
    Convention,
    evaluate_at_reference,
    find_combination,
    iterate_plain_shifts,
    iterate_statistics,
    make_convention,
    make_scope,
)
from expfam_sym.verification.claims.dispersion import iterate_dispersion_forms
from expfam_sym.verification.claims.outcome import ClaimResult, Status
from expfam_sym.verification.claims.quantities import Quantities
from expfam_sym.verification.claims.read import Answer, Claim, format_blocks
from expfam_sym.verification.claims.statements import Kind

# The sign with which a constant that is added to A enters each quantity, or its logarithm.
_CONSTANT_SIGNS = {Kind.CARRIER: 1, Kind.LOG_CARRIER: 1, Kind.LOG_PARTITION: 1, Kind.PARTITION: 1, Kind.DUAL: -1}


def find_structural_errors(family: Family, answer: Answer) -> dict[Claim, ClaimResult]:
    """Return the result of a claimed T or θ that belongs to no canonical form, whatever the convention."""
    spec, errors = family.spec, {}
    for kind, derived, own, foreign, noun in (
        (Kind.STATISTIC, family.statistics, spec.variables, spec.parameters, "a parameter"),
        (Kind.NATURAL, family.natural, spec.parameters, spec.variables, "the variable"),
    ):
        if (claim := answer.get_claim(kind)) is None or not claim.symbols <= {*spec.domains, *spec.sizes}:
            continue
        scope, counterexample = make_scope(family), None
        if claim.symbols & foreign.keys() and (relation := find_affine_mismatch((), claim.parts, scope, set(foreign))):
            reason, counterexample = f"{kind} may not depend on {noun}, so it should keep one value", relation[1]
        elif claim.parts != derived and (relation := find_affine_mismatch(claim.parts, derived, scope, set(own))):
            missing, counterexample = relation
            reason = (
                f"{kind} must have a real value"
                if missing is None
                else (
                    f"the density needs {format_blocks([missing])}, which is no affine function of this {kind}: "
                    "take the one that fits at other points"
                )
            )
        if counterexample:
            errors[claim] = ClaimResult(
                kind, format_blocks(claim.parts), Status.FALSE, claim.statement.lines, reason, counterexample
            )
    return errors


def select_quantities(family: Family, answer: Answer, structural_errors: Mapping[Claim, ClaimResult]) -> Quantities:
    """Return the quantities under the convention and the dispersion form with which the most claims agree."""
    derived = Convention(
        family,
        family.thetas,
        family.mus,
        family.statistics,
        family.natural,
        family.thetas,
        sp.S.Zero,
        family.log_carrier,
    )
    quantities = Quantities(family, answer, derived, None, None)
    get_agreement = cache(lambda comparison: comparison.agreement)

    def select_candidate(candidates: Iterable[Quantities], claims: list[Claim], default: Quantities) -> Quantities:
        """A valid θ is never blamed. Of two candidates that agree with as many claims, the earlier kinds decide."""
        best, best_score = default, (False, -1.0, [0.0])
        claims = sorted(claims, key=lambda claim: list(Kind).index(claim.kind))
        for candidate in candidates:
            scores = []
            for claim in claims:
                try:
                    scores.append(get_agreement(candidate.make_comparison(claim)))
                except Undecided:
                    scores.append(0.0)
            score = (scores[:1] == [1] and claims[0].kind is Kind.NATURAL, sum(scores), scores)
            if score > best_score:
                best, best_score = candidate, score
            if sum(scores) == len(claims):
                break
        return best

    dispersion_claims = [claim for claim in answer.claims if quantities.uses_dispersion_form(claim)]
    if dispersion_claims:
        forms = iterate_dispersion_forms(family, answer)
        quantities = select_candidate(
            (replace(quantities, dispersion_form=form) for form in forms), dispersion_claims, quantities
        )
    canonical_claims = [c for c in answer.claims if c not in dispersion_claims and c.kind is not Kind.STATISTIC]
    statistic, natural = (
        None if (c := answer.get_claim(kind)) in structural_errors else c for kind in (Kind.STATISTIC, Kind.NATURAL)
    )
    conventions = (
        convention
        for base in _iterate_bases(family, answer, statistic, natural)
        for shifted in _iterate_shifts(base, answer, natural)
        for convention in _iterate_constants(replace(quantities, convention=shifted), canonical_claims)
    )
    return select_candidate((replace(quantities, convention=c) for c in conventions), canonical_claims, quantities)


def _iterate_bases(
    family: Family, answer: Answer, statistic: Claim | None, natural: Claim | None
) -> Iterator[Convention]:
    """Yield a form for the claimed T; without one, for the derived T and then for the T that a claimed θ implies."""

    def iterate_candidates() -> Iterator[Blocks]:
        if statistic:
            yield tuple(to_normal_form(t, family.context) if is_array(t) else t for t in statistic.parts)
            return
        implied = list(iterate_statistics(family, natural.parts)) if natural and natural.parts != family.natural else []
        # A valid θ whose T was not found must not be blamed for differing from the derived one.
        yield from implied if implied or (natural and natural.parts != family.natural) else ()
        if implied or not natural or natural.parts == family.natural:
            yield family.statistics

    for statistics in dict.fromkeys(iterate_candidates()):
        convention = make_convention(family, statistics, answer.symbols.thetas, answer.symbols.mus)
        if convention and convention.natural is None and natural and len(natural.parts) == len(statistics):
            convention = _adopt_natural(convention, natural.parts)
        if convention and (statistics == family.statistics or convention.premise.agreement == 1):
            yield convention


def _adopt_natural(convention: Convention, natural: Blocks) -> Convention:
    """Return the form with the claimed θ, where a T that is not minimal leaves θ open; unchanged if θ does not fit."""
    family = convention.family
    if list(map(get_shape, natural)) != list(map(get_shape, convention.thetas)):
        return convention
    claimed = replace(convention, natural=natural)
    shift = [
        evaluate_at_reference(a - b, claimed.scope, family.context)
        for a, b in zip(convention.derived_thetas, family.natural, strict=True)
    ]
    shifted = replace(
        claimed,
        derived_thetas=tuple(e - s for e, s in zip(convention.derived_thetas, shift, strict=True)),
        log_carrier=convention.log_carrier - sp.Add(*map(inner_product, shift, family.statistics)),
    )
    return next((c for c in (claimed, shifted) if c.premise.agreement == 1), convention)


def _iterate_shifts(base: Convention, answer: Answer, natural: Claim | None) -> Iterator[Convention]:
    """Yield `base`, and its shifts: the plain ones, and those that a claimed θ or h makes."""
    yield base
    if base.natural is None:
        return
    family = base.family
    if natural and list(map(get_shape, natural.parts)) == list(map(get_shape, base.natural)):
        differences = (a - b for a, b in zip(natural.parts, base.natural, strict=True))
        yield base.shift_natural(tuple(evaluate_at_reference(e, base.scope, family.context) for e in differences))
    if (
        claim := answer.get_claim(Kind.CARRIER) or answer.get_claim(Kind.LOG_CARRIER)
    ) and claim.symbols <= base.scope.constants | {*family.spec.variables}:
        claimed = (
            expand_log_density(claim.parts[0], family.spec, family.context)
            if claim.kind is Kind.CARRIER
            else claim.parts[0]
        )
        relation = find_combination(base.log_carrier - claimed, base.statistics, family.spec.variables, family)
        if relation and not relation.constraints:
            yield base.shift_natural(relation.coefficients)
    yield from map(base.shift_natural, iterate_plain_shifts(base))


def _iterate_constants(quantities: Quantities, claims: list[Claim]) -> Iterator[Convention]:
    """Yield the convention, and the same with the constant that each claim of h, A, Z or F moves between h and A."""
    convention = quantities.convention
    assert convention is not None
    yield convention
    for claim in (claim for claim in claims if claim.kind in _CONSTANT_SIGNS):
        try:
            comparison = quantities.make_comparison(claim)
        except Undecided:
            continue
        sides = comparison.claimed + comparison.expected
        claimed, expected = (sp.log(e) if claim.kind in (Kind.CARRIER, Kind.PARTITION) else e for e in sides)
        difference = _CONSTANT_SIGNS[claim.kind] * (claimed - expected)
        yield convention.add_constant(evaluate_at_reference(difference, comparison.scope, quantities.family.context))
