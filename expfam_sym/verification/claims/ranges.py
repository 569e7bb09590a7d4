"""Claims that are inequalities: the natural space, or the domain of a declared symbol."""

from dataclasses import dataclass, replace

import sympy as sp

from expfam_sym.derivation.cases import multiply_by_indicator
from expfam_sym.derivation.family import Blocks
from expfam_sym.errors import Undecided
from expfam_sym.symbolic.arrays import Expr, depends_on, is_array
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.dependence import find_breakpoints
from expfam_sym.symbolic.domains import REALS, Integers
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.verification.claims.comparison import Comparison, Scope
from expfam_sym.verification.claims.outcome import Counterexample
from expfam_sym.verification.claims.read import Answer, Claim, format_blocks
from expfam_sym.verification.claims.statements import Kind


@dataclass(frozen=True)
class RangeComparison(Comparison):
    """A comparison of two indicators. `condition` is the claim, and `correct` what it should be.

    `log_partition` decides whether the boundary of a claimed θ ≤ c belongs to the natural space.
    """

    condition: Expr = sp.true
    correct: Expr = sp.true
    log_partition: Expr | None = None

    def _list_closed_bounds(self) -> list[Expr]:
        return [e for e in self.condition.atoms(sp.Le, sp.Ge) if depends_on(e, self.scope.free)]

    def prove(self) -> bool:
        """Prove that the inequality holds on the whole set, and implies its share of the conditions."""
        scope, (necessary, sufficient) = (
            self.scope,
            (e.args[0].cond if e.is_Piecewise else sp.Eq(e, 1) for e in (*self.expected, *self.claimed)),
        )
        definitions = {s: e for s, e in scope.definitions.items() if s not in scope.free}
        pairs = ((necessary, _make_strict(self.condition, scope)), (sufficient, self.correct))
        return not self._list_closed_bounds() and all(
            a is not sp.false and ExactAlgebra(scope.open_domains, [a], definitions).decide(b) for a, b in pairs
        )

    def find_counterexample(self) -> Counterexample | None:
        if example := super().find_counterexample():
            words = {"1": "true", "0": "false"}
            return Counterexample(example.at, words[example.claimed], words[example.correct])
        for bound in self._list_closed_bounds():
            theta = next(theta for theta in self.scope.free if depends_on(bound, [theta]))
            roots = [] if is_array(theta) else find_breakpoints(bound, theta, Context(self.scope.open_domains))
            value = self.log_partition.xreplace({theta: roots[0]}) if self.log_partition and len(roots) == 1 else sp.nan
            if value.has(sp.nan):
                raise Undecided(f"it is not known whether Z is finite where {format_blocks([sp.Eq(*bound.args)])}")
            if value.has(sp.zoo, sp.oo):
                return Counterexample({theta.name: format_blocks(roots)}, "true", "false")
        return None


def _make_strict(condition: Expr, scope: Scope) -> Expr:
    """Drop the boundary of each inequality in continuous symbols, and the test that a discrete one is an integer."""
    is_discrete = all(s in scope.domains and scope.domains[s].discrete for s in condition.free_symbols)
    if is_discrete:
        return condition.xreplace({sp.Eq(sp.floor(s), s): sp.true for s in condition.free_symbols})
    return condition.xreplace({e: e.strict for e in condition.atoms(sp.Le, sp.Ge)})


def compare_moment_condition(claim: Claim, scope: Scope, condition: Expr) -> RangeComparison:
    """Compare the inequality in `E[x] = ... for α > 1` with the `condition` under which that moment is finite."""
    sides = ((multiply_by_indicator(1, e),) for e in (claim.parts[0], condition))
    return RangeComparison(next(sides), next(sides), scope, claim.parts[0], condition)


def compare_range(
    claim: Claim, answer: Answer, scope: Scope, thetas: Blocks, natural_space: Blocks | None, log_partition: Expr | None
) -> RangeComparison:
    """Compare an inequality with the natural space, or with the declared domains of its symbols."""
    if not set(claim.operands).isdisjoint(thetas):
        if natural_space is None:
            raise Undecided("the natural space is not known for this family")
        expected, subjects = natural_space, set(thetas)
        scope = (
            replace(scope, free=thetas, conditions=())
            if thetas[0] in scope.definitions
            else replace(scope, conditions=())
        )
    else:
        subjects = {s for s in claim.operands if s not in scope.constants} or set(claim.operands)
        if not subjects <= scope.domains.keys() or any(map(is_array, subjects)):
            raise Undecided("only the range of θ, or of a declared scalar, is checked")
        expected = tuple(scope.domains[s].entry.contains(s) for s in sorted(subjects, key=str))
        widened = {s: Integers(-sp.oo, sp.oo) if scope.domains[s].discrete else REALS for s in subjects}
        scope = Scope(scope.domains | widened, scope.constants)
        expected = tuple(_make_strict(e, scope) for e in expected)
    # Each inequality must hold on the whole set. Together they must imply the conditions on the symbols that they name.
    group = [c for c in answer.claims if c.kind is Kind.RANGE and not subjects.isdisjoint(c.operands)]
    named = {s for c in group for s in c.operands}
    own = [e for e in expected if depends_on(e, claim.operands) and e.free_symbols & subjects <= named]
    whole, others = sp.And(*expected), sp.And(*(_make_strict(c.parts[0], scope) for c in group if c is not claim))
    claimed = sp.And(_make_strict(claim.parts[0], scope), *(e for e in expected if e not in own), sp.Or(others, whole))
    return RangeComparison(
        (multiply_by_indicator(1, claimed),),
        (multiply_by_indicator(1, whole),),
        scope,
        claim.parts[0],
        sp.And(*own),
        log_partition,
    )
