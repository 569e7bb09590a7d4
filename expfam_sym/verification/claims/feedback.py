"""What is said about a false claim beyond its counterexample: the correct formula, the wrong parts and the slip."""

from contextlib import suppress
from dataclasses import dataclass, replace

import sympy as sp

from expfam_sym.derivation.family import Blocks
from expfam_sym.symbolic.arrays import Expr, depends_on, is_array
from expfam_sym.symbolic.calculus import compute_gradient
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.simplify import exponentiate_expression, simplify_expression
from expfam_sym.timeout import CpuTimeoutError, limit_cpu_time
from expfam_sym.verification.claims.comparison import Comparison
from expfam_sym.verification.claims.outcome import ClaimResult
from expfam_sym.verification.claims.quantities import Quantities
from expfam_sym.verification.claims.ranges import RangeComparison
from expfam_sym.verification.claims.read import Claim, format_blocks
from expfam_sym.verification.claims.slips import find_slip
from expfam_sym.verification.claims.statements import Kind

# Feedback only explains a verdict that stands.
FEEDBACK_SECONDS = 3.0
_PRODUCT_KINDS = (Kind.CARRIER, Kind.PARTITION, Kind.DENSITY)


@dataclass(frozen=True)
class FalseClaim:
    claim: Claim
    comparison: Comparison
    quantities: Quantities

    def add_feedback(self, result: ClaimResult) -> ClaimResult:
        claim, comparison = self.claim, self.comparison
        if isinstance(comparison, RangeComparison):
            return (
                result
                if comparison.correct is sp.true
                else replace(result, correct=format_blocks([comparison.correct]))
            )
        if claim.kind is Kind.ESTIMATE:
            result = replace(result, reason="it is tested on a sample in which each statistic averages to its mean")
        with suppress(CpuTimeoutError), limit_cpu_time(FEEDBACK_SECONDS):
            correct = self._simplify_expected()
            is_quadratic_form = claim.kind is Kind.VARIANCE and comparison.claimed != claim.parts
            if correct != claim.operands and not is_quadratic_form:
                result = replace(result, correct=format_blocks(correct))
            if len(comparison.claimed) != len(correct):
                return result
            pairs = zip(comparison.claimed, correct, strict=True)
            parts = [replace(comparison, claimed=(a,), expected=(b,)) for a, b in pairs]
            if not (wrong := [index for index, part in enumerate(parts) if not part.agreement]):
                is_on_curve = self.quantities.family.curved and comparison.scope.free
                region = "on the family's curve, not around it" if is_on_curve else "in part of the domain"
                return replace(result, reason=result.reason or f"it is right only {region}")
            if len(result.lines) == len(parts):
                result = replace(result, lines=tuple(dict.fromkeys((result.lines[wrong[0]], *result.lines))))
            if len(parts) > 1 and not result.reason:
                result = replace(result, reason=f"wrong: part {', part '.join(str(index + 1) for index in wrong)}")
            slip = self._find_propagated_error() or self._find_slip(parts[wrong[0]], wrong[0])
            return replace(result, slip=slip and (f"in part {wrong[0] + 1}, {slip}" if len(parts) > 1 else slip))
        return result

    @property
    def _context(self) -> Context:
        return self.comparison.scope.make_context(self.quantities.family.context.indexed)

    def _simplify_expression(self, expr: Expr, is_product: bool = False) -> Expr:
        if expr.has(sp.Integral, sp.oo, sp.zoo, sp.nan, sp.I):
            return expr
        ctx = self._context
        simplified = simplify_expression(sp.log(expr) if is_product else expr, ctx)
        return exponentiate_expression(simplified, ctx) if is_product else simplified

    def _simplify_expected(self) -> Blocks:
        """Return the expected blocks, in the classical parameters if the claim is in those alone."""
        claim, scope, expected = self.claim, self.comparison.scope, self.comparison.expected
        family, convention = self.quantities.family, self.quantities.convention
        is_classical = claim.symbols.isdisjoint(scope.definitions) and claim.symbols & family.spec.parameters.keys()
        if is_classical and claim.kind is not Kind.ESTIMATE:
            expected = tuple(map(scope.resolve, expected))
        is_inverse = claim.kind is Kind.PARAMETER and not self.quantities.uses_dispersion_form(claim)
        if is_inverse and family.inverse and convention:
            expected = (convention.convert_derived(family.inverse[claim.operands[0]]),)
        simplified = tuple(self._simplify_expression(e, claim.kind in _PRODUCT_KINDS) for e in expected)
        # Simplification trusts sampled signs, so its result is tested.
        is_equal = simplified == expected or replace(self.comparison, claimed=simplified).agreement == 1
        return simplified if is_equal else expected

    def _find_slip(self, part: Comparison, index: int) -> str | None:
        claim, (claimed,), (expected,) = self.claim, part.claimed, part.expected
        written = claim.parts[index]

        def is_correct_after_edit(edited: Expr) -> bool:
            if claimed != written:  # a claim about a sample or a covariance is rewritten before it is compared
                parts = (*claim.parts[:index], edited, *claim.parts[index + 1 :])
                edited = self.quantities.make_comparison(replace(claim, parts=parts)).claimed[index]
            return bool(replace(part, claimed=(edited,)).agreement)

        if is_array(written) or is_array(expected) or expected in claim.operands:
            return find_slip(written, is_correct_after_edit, sp.nan, sp.nan)
        return find_slip(
            written,
            is_correct_after_edit,
            self._simplify_expression(expected / claimed),
            self._simplify_expression(expected - claimed),
        )

    def _find_propagated_error(self) -> str | None:
        """Return a sentence if the claim follows correctly from the claimant's own A or b, which is then the fault."""
        answer, is_dispersion = self.quantities.answer, self.quantities.uses_dispersion_form(self.claim)
        source = answer.get_claim(Kind.CUMULANT if is_dispersion else Kind.LOG_PARTITION)
        thetas = (answer.symbols.dispersion_theta,) if is_dispersion else answer.symbols.thetas
        if source is None or not depends_on(cumulant := source.parts[0], thetas) or cumulant.has(sp.Integral, sp.oo):
            return None
        mean = tuple(compute_gradient(cumulant, theta, self._context) for theta in thetas)
        variance = () if is_array(mean[0]) else (compute_gradient(mean[0], thetas[0], self._context),)
        consequences = {Kind.PARTITION: (sp.exp(cumulant),), Kind.MEAN: mean, Kind.EXPECTATION: mean[:1]}
        consequences |= {Kind.VARIANCE: variance, Kind.VARIANCE_FUNCTION: variance}
        if replace(self.comparison, expected=consequences.get(self.claim.kind, ())).agreement < 1:
            return None
        return f"it follows from the {source.kind} of line {source.statement.lines[0]}"
