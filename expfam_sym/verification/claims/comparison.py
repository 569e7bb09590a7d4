"""Compare claimed formulas with expected ones: by an exact identity, and failing that by enclosures."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, product

import sympy as sp
from flint import arb, arb_mat

from expfam_sym.derivation.family import Blocks
from expfam_sym.errors import Undecided
from expfam_sym.symbolic.arrays import Expr, get_shape, is_array
from expfam_sym.symbolic.ball_functions import NAN, Ball
from expfam_sym.symbolic.balls import BallEvaluator, find_unreal_operand, is_finite, use_precision
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.dependence import find_breakpoints, find_switching_functions
from expfam_sym.symbolic.domains import REALS, Domain, Power
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.identities import prove_equal
from expfam_sym.timeout import CpuTimeoutError, limit_cpu_time
from expfam_sym.verification.assignments import PRECISION, Assignment, Sampler, convert_to_balls
from expfam_sym.verification.claims.outcome import Counterexample
from expfam_sym.verification.comparison import HIGH_PRECISION, compare_values
from expfam_sym.verification.enclosure import IntegratingEvaluator

ORDINARY_COUNT = 12
# The assignments at which a convention or a slip is tried.
SCREENING_COUNT = 3
# A proof only improves on a verdict that enclosures give too.
PROOF_SECONDS = 2.0
# The values that each scalar θ takes in turn. An array θ is multiplied by them.
_THETA_VALUES = tuple(sign * sp.Integer(10) ** n for n in (0, 1, -1, 3, 30, -30) for sign in (1, -1))
_BREAKPOINT_OFFSETS = tuple(sign * sp.Integer(10) ** n for n in (0, -30) for sign in (1, -1))
# A breakpoint may lie inside a domain only when a constant, such as n, is this large.
_LARGE_CONSTANT = sp.Integer(10**6)


@lru_cache(maxsize=64)
def _draw_ordinary(domains: frozendict[Expr, Domain], conditions: tuple[Expr, ...]) -> list[Assignment]:
    return list(Sampler(domains, conditions).generate_ordinary(ORDINARY_COUNT))


def get_real_domain(symbol: Expr) -> Domain:
    return Power(REALS, get_shape(symbol)) if is_array(symbol) else REALS


@dataclass(frozen=True)
class Scope:
    """The symbols of a comparison, and where they range.

    Each of `definitions` stands for an expression in the symbols before it. Those that are also in `free` range over
    all values that meet the `conditions`, and their definitions only give the starting values.
    """

    domains: frozendict[Expr, Domain]
    constants: frozenset[Expr]
    conditions: tuple[Expr, ...] = ()
    definitions: frozendict[Expr, Expr] = frozendict()
    free: Blocks = ()

    def resolve(self, expr: Expr, kept: Sequence[Expr] = ()) -> Expr:
        """Substitute the definitions, except those of `kept`."""
        for symbol, definition in reversed(self.definitions.items()):
            expr = expr if symbol in kept else substitute(expr, {symbol: definition})
        return expr

    def find_unknown_symbols(self, expr: Expr) -> set[Expr]:
        return set(expr.free_symbols - {*self.domains, *self.constants, *self.definitions})

    def make_context(self, indexed: bool) -> Context:
        conditions = () if self.free else self.conditions
        return Context(self.domains, conditions, indexed=indexed).extend(definitions=self.definitions)

    def make_sampler(self) -> Sampler:
        return Sampler(self.domains, () if self.free else self.conditions)

    def list_ordinary_assignments(self) -> list[Assignment]:
        return _draw_ordinary(self.domains, () if self.free else self.conditions)

    def make_evaluator(self, assignment: Assignment, exprs: Sequence[Expr]) -> BallEvaluator | None:
        """Return an evaluator that knows the symbols of `exprs`, or None if `assignment` fails a condition."""
        evaluator = IntegratingEvaluator(convert_to_balls(assignment))
        required = set(sp.Tuple(*exprs, *self.conditions).free_symbols)
        for symbol, definition in reversed(self.definitions.items()):
            required |= definition.free_symbols if symbol in required else set()
        for symbol, definition in self.definitions.items():
            if symbol in required and (symbol not in assignment or is_array(symbol)):
                evaluator.cache[symbol] = evaluator.evaluate(definition) * evaluator.cache.get(symbol, 1)
        return evaluator if all(map(evaluator.evaluate, self.conditions)) else None

    @property
    def open_domains(self) -> Mapping[Expr, Domain]:
        """The domains of the symbols that have no definition here."""
        return self.domains | {symbol: get_real_domain(symbol) for symbol in self.free}

    def can_locate(self, switch: Expr) -> bool:
        """Return True if `iterate_variations` finds the zeros of `switch`."""
        test, ctx = sp.Abs(self.resolve(switch, self.free), evaluate=False), Context(self.open_domains)
        return any(find_breakpoints(test, s, ctx) for s in test.free_symbols & ctx.domains.keys() if not is_array(s))

    def iterate_variations(self, exprs: Sequence[Expr], start: Assignment, symbols: set[Expr]) -> Iterator[Assignment]:
        """Yield assignments with `symbols` near their bounds and beside each breakpoint; the rest are as in `start`."""
        sampler, ctx = self.make_sampler(), Context(self.open_domains)
        yield from (start | {theta: value} for value, theta in product(_THETA_VALUES, self.free) if theta in symbols)
        yield from sampler.generate_all(fixed={s: v for s, v in start.items() if s not in symbols}, ordinary_count=0)
        # The breakpoints of the conditions are the bounds of the natural space.
        whole = self.resolve(sp.Tuple(*exprs, *self.conditions), self.free)
        large = {s: _LARGE_CONSTANT for s in symbols & self.constants if s.is_Symbol and not s.is_integer}
        for symbol in (s for s in ctx.domains if s in symbols and not is_array(s)):
            for root, base in product(find_breakpoints(whole, symbol, ctx), (start, large and sampler.draw(large))):
                with use_precision(PRECISION):
                    evaluator = replace(self, conditions=()).make_evaluator(base, [root]) if base else None
                    location = evaluator.evaluate(root) if evaluator else NAN
                if base and (location.is_zero() or 1e-300 < abs(location) < 1e300):
                    center, is_discrete = sp.Rational(str(location.mid().fmpq())), ctx.domains[symbol].discrete
                    for offset in range(-1, 3) if is_discrete else _BREAKPOINT_OFFSETS:
                        # Symbols whose domains name this one are drawn again.
                        kept = {s: v for s, v in base.items() if symbol not in self.domains.get(s, REALS).free_symbols}
                        yield from sampler.generate_ordinary(
                            1, kept | {symbol: (sp.floor(center) if is_discrete else center) + offset}
                        )


@dataclass(frozen=True)
class Comparison:
    """The statement that `claimed` equals `expected`, block by block, throughout `scope`."""

    claimed: Blocks
    expected: Blocks
    scope: Scope

    def prove(self) -> bool:
        """Return True if an exact identity proves the statement."""
        scope = self.scope
        definitions = {s: e for s, e in scope.definitions.items() if s not in scope.free}
        with suppress(CpuTimeoutError), limit_cpu_time(PROOF_SECONDS):
            algebra = ExactAlgebra(scope.open_domains, scope.conditions, definitions)
            pairs = zip(self.claimed, self.expected, strict=True)
            return all(a == b or prove_equal(*_unify_integrals(a, b, algebra), algebra) for a, b in pairs)
        return False

    @cached_property
    def agreement(self) -> float:
        """The fraction of the blocks that agree at a few ordinary assignments."""
        if len(self.claimed) != len(self.expected):
            return 0.0
        results = []
        for assignment in self.scope.list_ordinary_assignments():
            with use_precision(PRECISION):
                if evaluator := self.scope.make_evaluator(assignment, self.claimed + self.expected):
                    results.append(self._compare_blocks(evaluator))
            if len(results) == SCREENING_COUNT or (results and all(result is False for result in results[-1])):
                break
        return sum(True in column and False not in column for column in zip(*results, strict=True)) / len(self.claimed)

    def find_counterexample(self) -> Counterexample | None:
        """Return a counterexample, or None if the enclosures agree. Raises `Undecided` if they settle nothing."""
        exprs = self.claimed + self.expected
        symbols = set(self.scope.resolve(sp.Tuple(*exprs), self.scope.free).free_symbols)
        symbols |= {s for e in symbols if e in self.scope.domains for s in self.scope.domains[e].free_symbols}
        ordinary = self.scope.list_ordinary_assignments()
        # An integral that failed costs many times more at a higher precision, and fails again.
        precisions = (PRECISION,) if sp.Tuple(*exprs).has(sp.Integral, sp.oo) else (PRECISION, HIGH_PRECISION)
        agreed_count, undecided_point = 0, None
        for assignment in chain(
            ordinary, *(self.scope.iterate_variations(exprs, start, symbols) for start in ordinary[:1])
        ):
            for precision in precisions:
                with use_precision(precision):
                    if (evaluator := self.scope.make_evaluator(assignment, exprs)) is None:
                        break
                    results = self._compare_blocks(evaluator)
                    if False in results:
                        return self._make_counterexample(evaluator, symbols)
                    if None not in results:
                        agreed_count += 1
                        break
                    if precision == precisions[-1]:
                        undecided_point = undecided_point or self._make_counterexample(evaluator, symbols)
        # An analytic formula that agrees at many points can differ nowhere; one with a cut-off may, beyond them.
        whole = sp.Tuple(*self.claimed)
        if whole.has(sp.floor, sp.ceiling, sp.Mod) or not all(
            map(self.scope.can_locate, find_switching_functions(whole))
        ):
            raise Undecided("it agrees at every point that was tried, but not all of its breakpoints could be located")
        has_cutoff = find_switching_functions(whole) or any(
            e.limits[0][2].is_Integer for e in whole.atoms(sp.Sum, sp.Product)
        )
        if agreed_count < SCREENING_COUNT or (undecided_point and has_cutoff):
            raise Undecided(
                f"the formulas could not be enclosed {undecided_point.location if undecided_point else 'anywhere'}"
            )
        return None

    def _compare_blocks(self, evaluator: BallEvaluator) -> list[bool | None]:
        """Return for each block True if it agrees, False if it differs, and None if the enclosures do not decide."""
        results: list[bool | None] = []
        for claimed, expected in zip(self.claimed, self.expected, strict=True):
            left, right = evaluator.evaluate(claimed), evaluator.evaluate(expected)
            # Terms that both sides share cancel in the difference, so they cannot hide a small one.
            is_different = (
                not is_array(claimed) and not is_array(expected) and abs(evaluator.evaluate(claimed - expected)) > 0
            )
            is_unreal = is_finite(right) and not is_finite(left) and has_no_real_value(claimed, evaluator)
            is_different |= expected == sp.oo and is_finite(left)
            results.append(False if is_different or is_unreal else compare_values(left, right))
        return results

    def _make_counterexample(self, evaluator: BallEvaluator, symbols: set[Expr]) -> Counterexample:
        shown = symbols | sp.Tuple(*self.claimed).free_symbols
        ordered = [
            s for s in (*self.scope.definitions, *reversed(self.scope.domains), *self.scope.constants) if s in shown
        ]
        sides = ([evaluator.evaluate(e) for e in side] for side in (self.claimed, self.expected))
        return make_counterexample({s: evaluator.evaluate(s) for s in ordered}, *sides)


def has_no_real_value(expr: Expr, evaluator: BallEvaluator) -> bool:
    is_undefined = expr.has(sp.I, sp.zoo, sp.nan) or expr.is_infinite
    return bool(is_undefined or find_unreal_operand(expr, evaluator) is not None)


def _unify_integrals(claimed: Expr, expected: Expr, algebra: ExactAlgebra) -> tuple[Expr, Expr]:
    """Replace each expected integral or series, and each claimed one with the same range and integrand, by a symbol."""
    for total in (
        e for e in expected.atoms(sp.Integral, sp.Sum) if len(e.limits) == 1 and e.limits[0][0] in algebra.domains
    ):
        (variable, *bounds), placeholder = total.limits[0], sp.exp(sp.Dummy(real=True))
        for other in claimed.atoms(total.func):
            integrand = other.function.xreplace({other.limits[0][0]: variable})
            if other.limits == ((other.limits[0][0], *bounds),) and prove_equal(integrand, total.function, algebra):
                claimed, expected = claimed.xreplace({other: placeholder}), expected.xreplace({total: placeholder})
    return claimed, expected


def format_value(value: Ball, digits: int = 6) -> str:
    if isinstance(value, arb_mat):
        rows = [[format_value(entry, digits) for entry in row] for row in value.tolist()]
        return f"[{', '.join(row[0] if len(row) == 1 else f'[{", ".join(row)}]' for row in rows)}]"
    if not value.is_finite():
        return "oo" if value == arb.pos_inf() else "no real value"
    mantissa, marker, exponent = ("0" if value.contains(0) else value.mid().str(digits, radius=False)).partition("e")
    return (mantissa.rstrip("0").rstrip(".") if "." in mantissa else mantissa) + marker + exponent


def make_counterexample(values: dict[Expr, Ball], claimed: Sequence[Ball], expected: Sequence[Ball]) -> Counterexample:
    """Show as many digits as it takes to tell the two sides apart."""

    def format_side(side: Sequence[Ball], digits: int) -> str:
        texts = [format_value(value, digits) for value in side]
        return texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"

    digits = next((n for n in (6, 10, 16, 35, 70) if format_side(claimed, n - 2) != format_side(expected, n - 2)), 0)
    qualifier, digits = ("", digits) if digits else ("slightly more or less than ", 6)
    at = {str(symbol.name): format_value(value, min(digits, 35)) for symbol, value in values.items()}
    return Counterexample(at, qualifier + format_side(claimed, digits), format_side(expected, digits))
