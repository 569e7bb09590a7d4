"""Check an answer: choose the convention under which most of it holds, then decide each claim under that one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import sympy as sp

from expfam_sym.derivation.family import Blocks, Family
from expfam_sym.derivation.naming import get_stem
from expfam_sym.errors import InvalidSpec, NotExponentialFamily, Undecided, require_checks_passed
from expfam_sym.parsing.model import Spec
from expfam_sym.symbolic.simplify import exponentiate_expression, simplify_expression
from expfam_sym.verification.check import Check
from expfam_sym.verification.claims.convention import Convention
from expfam_sym.verification.claims.feedback import FalseClaim
from expfam_sym.verification.claims.outcome import ClaimResult, Outcome, Status
from expfam_sym.verification.claims.quantities import DISPERSION_KINDS, Quantities
from expfam_sym.verification.claims.read import Claim, format_blocks, read_answer
from expfam_sym.verification.claims.selection import find_structural_errors, select_quantities
from expfam_sym.verification.claims.statements import Kind, Statement, split_statements
from expfam_sym.verification.comparison import AGREEMENT_RTOL
from expfam_sym.verification.extras import verify_extras

# A claim is proved only if the canonical form is, and the derived results that the claim is compared with.
_RELATED_CHECKS = {
    "log-partition": {Kind.LOG_PARTITION, Kind.PARTITION, Kind.DENSITY, Kind.LOSS, Kind.DUAL, *DISPERSION_KINDS},
    "mean": {Kind.MEAN, Kind.EXPECTATION, Kind.ESTIMATE},
    "moments": {Kind.MEAN, Kind.EXPECTATION, Kind.VARIANCE},
    "Fisher information": {Kind.VARIANCE},
    "inverse mean map": {Kind.LINK, Kind.DUAL},
    "dual": {Kind.DUAL},
    "natural space": {Kind.RANGE},
    "KL": {Kind.DIVERGENCE},
    "entropy": {Kind.ENTROPY},
    "estimates": {Kind.ESTIMATE},
    "link": {Kind.LINK},
    "variance function": {Kind.VARIANCE_FUNCTION},
    "canonical form": set(Kind),
}
# The results that `verify_family` leaves to `verify_extras`.
_EXTRAS = {Kind.ESTIMATE: "sample", **dict.fromkeys(DISPERSION_KINDS, "glm")}
_METHOD = f"in ball arithmetic to {AGREEMENT_RTOL:g}, as near to the bounds and breakpoints as they could be enclosed"


def reject_claims(error: NotExponentialFamily, texts: Sequence[str], spec: Spec) -> Outcome:
    """Return the outcome for a density that has no canonical form."""
    statements = split_statements(texts, spec)
    results = (
        _report_unreadable(s) if s.error else ClaimResult(s.name, ", ".join(s.texts), Status.FALSE, s.lines)
        for s in statements
    )
    remedy = " or ".join(" ".join(f"--fix {name}" for name in names) for names in error.fixes)
    reason = f"The density has no canonical form: {error.reason}" + f"\nIt has one with {remedy}." * bool(remedy)
    return Outcome(tuple(results), reason=reason, fixes=error.fixes)


def check_claims(family: Family, checks: Sequence[Check], texts: Sequence[str], spec: Spec | None = None) -> Outcome:
    """Check the claims in `texts` against a verified family.

    `spec` is the user's own, where the family was generated from a density without parameters.

    Raises
    ------
    InvalidSpec
        If no claim can be read.
    """
    spec = spec or family.spec
    statements = split_statements(texts, spec)
    answer = read_answer(statements, family, spec.names)
    if not answer.claims:
        raise InvalidSpec(answer.unreadable[0].error)
    structural_errors = find_structural_errors(family, answer)
    quantities = select_quantities(family, answer, structural_errors)
    extras = verify_extras(family, {_EXTRAS[claim.kind] for claim in answer.claims if claim.kind in _EXTRAS})
    unproved = (check.name for check in (*checks, *require_checks_passed(extras)) if check.status != "proved")
    unproved_kinds = {kind for name in unproved for kind in _RELATED_CHECKS.get(name, ())}
    unreadable = iter(answer.unreadable)
    claims = {id(claim.statement): claim for claim in answer.claims}
    results = tuple(
        _report_unreadable(next(unreadable))
        if (claim := claims.get(id(s))) is None
        else _check_claim(claim, quantities, unproved_kinds, structural_errors.get(claim))
        for s in statements
    )
    convention = quantities.convention
    return Outcome(
        results,
        _describe_convention(quantities),
        tuple(_iterate_differences(convention)) if convention else (),
        convention.is_minimal if convention else None,
        _METHOD if any(result.status is Status.NUMERIC for result in results) else None,
        theta_name=get_stem(answer.symbols.thetas[0].name),
    )


def _report_unreadable(statement: Statement) -> ClaimResult:
    return ClaimResult(statement.name, ", ".join(statement.texts), Status.UNREADABLE, statement.lines, statement.error)


def _check_claim(
    claim: Claim, quantities: Quantities, unproved_kinds: set[Kind], error: ClaimResult | None
) -> ClaimResult:
    """Decide one claim. `error` is its result if it is a T or θ that belongs to no canonical form."""
    formula = claim.statement.texts[0] if claim.parts == (sp.true,) else format_blocks(claim.parts)
    result = error or ClaimResult(claim.statement.name, formula, Status.NUMERIC, claim.statement.lines)
    try:
        comparison = quantities.make_comparison(claim)
        if not error and len(comparison.claimed) != len(comparison.expected):
            reason = f"the number of parts is {len(comparison.claimed)}, and should be {len(comparison.expected)}"
            result = replace(result, status=Status.FALSE, reason=reason)
        elif not error and comparison.prove():
            form = quantities.dispersion_form if quantities.uses_dispersion_form(claim) else quantities.convention
            is_proved = claim.kind not in unproved_kinds and (form is None or form.is_proved)
            return replace(result, status=Status.PROVED) if is_proved else result
        elif not error:
            if (counterexample := comparison.find_counterexample()) is None:
                return result
            result = replace(result, status=Status.FALSE, counterexample=counterexample)
    except Undecided as undecided:
        if error is None:
            return replace(result, status=Status.UNDECIDED, reason=undecided.reason)
        family = quantities.family
        return replace(
            error, correct=format_blocks(family.statistics if claim.kind is Kind.STATISTIC else family.natural)
        )
    return FalseClaim(claim, comparison, quantities).add_feedback(result)


def _describe_convention(quantities: Quantities) -> dict[str, str]:
    formulas: dict[str, Blocks] = {}
    uses_form = [quantities.uses_dispersion_form(claim) for claim in quantities.answer.claims]
    if not all(uses_form):
        convention = quantities.convention or quantities.derived
        natural = tuple(simplify_expression(e, convention.context) for e in convention.natural or ())
        formulas = {"T": convention.statistics, "theta": natural}
        if not convention.constant.has(sp.Integral, sp.oo):
            formulas["h"] = (exponentiate_expression(convention.log_carrier, convention.context),)
    if any(uses_form) and (form := quantities.dispersion_form):
        theta, phi = (simplify_expression(e, quantities.family.context) for e in (form.natural, form.dispersion))
        formulas |= {"y": (form.response,), "theta of y" if formulas else "theta": (theta,), "phi": (phi,)}
    return {name: format_blocks(blocks) for name, blocks in formulas.items() if blocks}


def _iterate_differences(convention: Convention) -> Iterator[str]:
    derived = convention.family.statistics
    if not convention.is_minimal:
        yield f"T is valid but not minimal: {format_blocks(derived)} would do"
    elif convention.statistics != derived:
        change = "reordered" if set(convention.statistics) == set(derived) else "after an affine map"
        yield f"T is the derived {format_blocks(derived)}, {change}"
    if convention.shift:
        yield f"theta is shifted by {format_blocks(convention.shift)}, and h makes up for it"
    if convention.constant != 0:
        yield f"the constant {format_blocks([convention.constant])} is added to both log h and A"
