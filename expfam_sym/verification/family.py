"""Verify a family against the density as the user gave it.

If f ≥ 0, its mass is 1 and log f = θ·T − A + C, then A is the cumulant function, and the rest follows by identities.
"""

from dataclasses import replace

from expfam_sym.derivation.family import Family
from expfam_sym.verification import identities
from expfam_sym.verification.check import Check, Status
from expfam_sym.verification.comparison import Effort, check_equality, merge_checks
from expfam_sym.verification.density import list_sign_facts, make_spec_algebra, validate_density
from expfam_sym.verification.expectations import check_entropy, check_moments
from expfam_sym.verification.log_partition import check_canonical_form, check_cumulant_function
from expfam_sym.verification.scopes import FamilyScopes
from expfam_sym.verification.structure import check_ranks, check_spaces

NAMES = (
    "nonnegativity",
    "mass",
    "canonical form",
    "carrier",
    "log-partition",
    "partition",
    "inverse map",
    "minimal statistics",
    "verdict",
    "constraints",
    "natural space",
    "image",
    "mean",
    "mean space",
    "inverse mean map",
    "dual",
    "Fisher information",
    "classical Fisher information",
    "Bregman divergence",
    "dual Bregman divergence",
    "KL",
    "entropy",
    "loss",
    "loss in μ",
    "moments",
    "steps",
)


def get_scopes(family: Family) -> FamilyScopes:
    """Return the one `FamilyScopes` of a family, so that all its checks share their algebra."""
    scopes = family.context.cache.get(FamilyScopes)
    if scopes is None or scopes.family is not family:
        scopes = family.context.cache[FamilyScopes] = FamilyScopes(
            family, make_spec_algebra(family.spec), list_sign_facts(family.spec)
        )
    return scopes


def verify_family(family: Family) -> tuple[Check, ...]:
    """Return a check for each result that the family has. Raises InvalidSpec if its spec is no density."""
    scopes, (nonnegativity, *masses) = get_scopes(family), validate_density(family.spec)
    form = [
        check_canonical_form(family, scopes),
        *map(check_equality, identities.generate_form_equalities(family, scopes)),
    ]
    cumulant = list(check_cumulant_function(family, scopes, next(iter(masses), None)))
    premises = scopes.premises = list(merge_checks([*masses, *form, *cumulant]))
    consequences = [
        *map(check_equality, identities.generate_cumulant_equalities(family, scopes)),
        *check_entropy(family, scopes),
        *check_moments(family, scopes),
    ]
    checks = [
        nonnegativity,
        *premises,
        *(limit_to_premises(check, premises) for check in consequences),
        *check_ranks(family),
        *check_spaces(family, scopes),
        *(
            check_equality(step, Effort.ONE_POINT_THEN_PROOF)
            for step in identities.generate_step_equalities(family, scopes)
        ),
    ]
    return tuple(sorted(merge_checks(checks), key=lambda check: NAMES.index(check.name)))


def limit_to_premises(check: Check, premises: list[Check]) -> Check:
    """A consequence of A is proved only if A and the canonical form are."""
    for premise in premises:
        is_weaker = premise.name in ("log-partition", "canonical form") and premise.status is not Status.PROVED
        if is_weaker and check.status is Status.PROVED:
            return replace(
                check, status=Status.NUMERIC, method=premise.method, detail=f"follows exactly from the {premise.name}"
            )
    return check
