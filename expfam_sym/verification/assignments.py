"""Seeded, exact values of symbols: ordinary ones, ones near each end of a domain, and ones at each breakpoint."""

from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto
from graphlib import TopologicalSorter
from itertools import islice
from math import inf
from random import Random

import sympy as sp
from flint import arb_mat

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.ball_functions import Ball
from expfam_sym.symbolic.balls import evaluate_ball, use_precision
from expfam_sym.symbolic.domains import Counts, Domain, Finite, Integers, Interval, Mixed, Simplex, Spd, Sphere, Union
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.identities import list_switches, solve_linear

type Rows = tuple[tuple[Expr, ...], ...]
type Assignment = dict[Expr, Expr | Rows]

PRECISION = 256  # bits: enough to tell a point from an end that is 1e-30 away, with 40 digits to spare
EXTREME_EXPONENTS = (3, 30, 8)  # distances from an end, as powers of ten
LARGE_SIZES = (4, 7, 20)
MAX_KRONECKER_SIZE = 4  # a Kronecker product of two such matrices already has 256 entries
MAX_ATTEMPTS = 300  # to draw a point at which the conditions hold
MAX_VARIED_SYMBOLS = 12


class Side(Enum):
    LOWER = auto()
    UPPER = auto()


def convert_to_balls(assignment: Assignment) -> dict[Expr, Ball]:
    """Return the enclosures of the values, at the working precision."""
    return {
        symbol: arb_mat([[evaluate_ball(entry, {}) for entry in row] for row in value])
        if isinstance(value, tuple)
        else evaluate_ball(value, {})
        for symbol, value in assignment.items()
    }


def satisfies_conditions(conditions: Iterable[Expr], assignment: Assignment) -> bool:
    with use_precision(PRECISION):
        values = convert_to_balls(assignment)
        return all(evaluate_ball(condition, values) is True for condition in conditions)


def format_number(value: Expr, digits: int = 6) -> str:
    """Round a value, unless that would hide its distance from a nearby round number."""
    if value.is_Integer and abs(value) < 10**digits:
        return str(value)
    rounded = sp.Rational(f"{float(value):.{digits}g}")
    text, rest = f"{float(rounded):.{digits}g}", value - rounded
    is_hidden = rest.is_Rational and 0 < abs(rest) <= abs(rounded) / 10 ** (digits + 2)
    return f"{text} {'+' if rest > 0 else '-'} {float(abs(rest)):.3g}" if is_hidden else text


def format_assignment(assignment: Assignment, symbols: Iterable[Expr] | None = None) -> str:
    def format_value(value: Expr | Rows) -> str:
        if not isinstance(value, tuple):
            return format_number(value)
        rows = [", ".join(map(format_number, row[:6])) + ", ..." * (len(row) > 6) for row in value[:6]]
        rows = rows if len(value[0]) == 1 else [f"[{row}]" for row in rows]
        return f"[{', '.join(rows)}{', ...' * (len(value) > 6)}]"

    shown = dict.fromkeys(assignment if symbols is None else symbols)
    return ", ".join(f"{symbol.name} = {format_value(assignment[symbol])}" for symbol in shown if symbol in assignment)


class Sampler:
    """Draws assignments for `domains`, and for the sizes that they name, at which the `conditions` hold."""

    def __init__(
        self, domains: Mapping[Expr, Domain], conditions: Iterable[Expr] = (), seed: int = 0, max_size: float = inf
    ) -> None:
        self.large_sizes = [size for size in LARGE_SIZES if size <= max_size]
        self.domains, self.conditions, self.rng = domains, tuple(conditions), Random(seed)
        graph = {symbol: sorted(domain.free_symbols, key=str) for symbol, domain in domains.items()}
        self.order = list(TopologicalSorter(graph).static_order())
        lengths = [length for domain in domains.values() for length in domain.shape]
        self.sizes = list(dict.fromkeys(s for length in lengths for s in sorted(length.free_symbols, key=str)))

    def draw(
        self, fixed: Assignment | None = None, extremes: Mapping[Expr, tuple[Side, int]] = frozendict()
    ) -> Assignment | None:
        """Return an assignment that extends `fixed`. `extremes` gives a side and a power of ten for some symbols."""
        for attempt in range(MAX_ATTEMPTS if not extremes else MAX_ATTEMPTS // 20):
            assignment = dict(fixed or {})
            for symbol in (s for s in self.order if s not in assignment):
                scalars = {s: value for s, value in assignment.items() if not isinstance(value, tuple)}
                if symbol in self.sizes or symbol not in self.domains:
                    assignment[symbol] = self._choose_size(symbol)
                else:
                    domain = self.domains[symbol].xreplace(scalars)
                    assignment[symbol] = self._draw_value(domain, extremes.get(symbol), 1 + attempt // 40)
            memberships = (d.contains(s) for s, d in self.domains.items() if isinstance(d, Interval | Integers | Union))
            if satisfies_conditions([*memberships, *self.conditions], assignment):
                return assignment
        return None

    def _choose_size(self, symbol: Expr) -> Expr:
        # The first size is the largest, so that a design matrix is tall.
        size = sp.Integer(3 if self.sizes[:1] == [symbol] else 2)
        domain = self.domains.get(symbol)
        return sp.Min(sp.Max(size, domain.lo), domain.hi) if isinstance(domain, Integers) else size

    def _draw_magnitude(self, log_range: int) -> Expr:
        return sp.Rational(round(1000 * 2 ** self.rng.uniform(-1.5 * log_range, 1.5 * log_range)) or 1, 1000)

    def _draw_value(self, domain: Domain, extreme: tuple[Side, int] | None, log_range: int) -> Expr | Rows:
        if not domain.shape:
            return self._draw_scalar(domain, extreme, log_range)
        row_count, column_count = (int(length) for length in (*domain.shape, 1)[:2])
        entries = [self._draw_magnitude(log_range) for _ in range(row_count)]
        if extreme is not None and not domain.discrete:
            entries[0] = sp.Integer(10) ** (extreme[1] * (1 if extreme[0] is Side.UPPER else -1))
        if isinstance(domain, Spd):
            signs = (-1, 1)
            factor = sp.Matrix(
                row_count,
                row_count,
                lambda i, j: int(bool(i > j)) * self.rng.choice(signs) * self._draw_magnitude(1) / 4,
            )
            factor += sp.eye(row_count)
            return tuple(map(tuple, (factor * sp.diag(*entries) * factor.T).tolist()))
        if isinstance(domain, Simplex):
            entries = [entry / sum(entries) for entry in entries]
        elif isinstance(domain, Sphere):
            # The stereographic projection keeps the entries rational.
            entries = [entry * self.rng.choice((-1, 1)) for entry in entries[:-1]]
            square = sum(entry**2 for entry in entries)
            entries = [*(2 * entry / (square + 1) for entry in entries), (square - 1) / (square + 1)]
        elif isinstance(domain, Counts):
            cuts = sorted(self.rng.randint(0, int(domain.n)) for _ in range(row_count - 1))
            entries = [sp.Integer(b - a) for a, b in zip([0, *cuts], [*cuts, int(domain.n)], strict=True)]
        else:
            return tuple(
                tuple(
                    self._draw_scalar(domain.entry, None if i or j else extreme, log_range) for j in range(column_count)
                )
                for i in range(row_count)
            )
        return tuple((entry,) for entry in entries)

    def _draw_scalar(self, domain: Domain, extreme: tuple[Side, int] | None, log_range: int) -> Expr:
        if isinstance(domain, Finite | Union | Mixed):
            options = (
                domain.values if isinstance(domain, Finite) else domain.pieces if isinstance(domain, Union) else ()
            )
            option = self.rng.choice(
                (*domain.mass_points, *[domain.continuous] * 3) if isinstance(domain, Mixed) else options
            )
            return self._draw_scalar(option, extreme, log_range) if isinstance(option, Domain) else option
        assert isinstance(domain, Interval | Integers)
        lower, upper = domain.lo, domain.hi
        if extreme is not None:
            bound, direction = (lower, 1) if extreme[0] is Side.LOWER else (upper, -1)
            distance = sp.Integer(10) ** extreme[1]
            if bound.is_infinite:
                other = upper if direction > 0 else lower
                return (0 if other.is_infinite else other) - direction * distance
            if domain.discrete:
                return bound + direction * EXTREME_EXPONENTS.index(extreme[1])
            width = upper - lower
            return bound + direction * (width if width.is_finite and width < 1 else 1) / distance
        step = self._draw_magnitude(log_range)
        if domain.discrete:
            start = lower if lower.is_finite else sp.Min(upper, 4 * log_range) - 8 * log_range
            return start + self.rng.randint(0, max(0, int(sp.Min(upper - start, 8 * log_range))))
        if lower.is_infinite and upper.is_infinite:
            return step * self.rng.choice((-1, 1))
        if lower.is_infinite or upper.is_infinite:
            return upper - 3 * step / 2 if lower.is_infinite else lower + 3 * step / 2
        return lower + (upper - lower) * sp.Rational(round(1000 * step / (1 + step)) % 1000 or 1, 1000)

    def generate_ordinary(self, count: int, fixed: Assignment | None = None) -> Iterator[Assignment]:
        for _ in range(count):
            if (assignment := self.draw(fixed)) is None:
                return
            yield assignment

    def generate_all(
        self,
        expr: Expr = sp.S.One,
        fixed: Assignment | None = None,
        ordinary_count: int = 3,
        varied: list[Expr] | None = None,
    ) -> Iterator[Assignment]:
        """Yield ordinary assignments, then those at the breakpoints of `expr`, at larger sizes, and near each end."""
        fixed = fixed or {}
        varied = [s for s in (self.domains if varied is None else varied) if s not in fixed and s not in self.sizes][
            :MAX_VARIED_SYMBOLS
        ]
        ordinary = list(self.generate_ordinary(ordinary_count, fixed))
        yield from ordinary
        breakpoints = self._generate_breakpoints(expr, varied, ordinary[0]) if ordinary else ()
        sizes = [{s: sp.Integer(n) for s in self.sizes if s not in fixed} for n in (2, *self.large_sizes)]
        for values in (*islice(breakpoints, 60), *filter(None, sizes)):
            yield from self.generate_ordinary(1, fixed | values)
        for exponent in EXTREME_EXPONENTS:
            groups = [[symbol] for symbol in varied] + [varied] * (len(varied) > 1)
            for extremes in (dict.fromkeys(group, (side, exponent)) for group in groups for side in Side):
                if (assignment := self.draw(fixed, extremes)) is not None:
                    yield assignment

    def _generate_breakpoints(self, expr: Expr, symbols: list[Expr], start: Assignment) -> Iterator[Assignment]:
        """Yield `start` with one scalar at a root of a switch of `expr`, and on either side of it."""
        algebra = ExactAlgebra({})
        for switch in list_switches(expr):
            for symbol in (s for s in symbols if s in switch.free_symbols and s.is_Symbol):
                others = {s: start[s] for s in switch.free_symbols - {symbol} if s in start}
                if any(isinstance(value, tuple) for value in others.values()):
                    continue
                root = solve_linear(switch.xreplace(others), symbol, algebra)
                if root is not None and root.is_number:
                    is_discrete = self.domains[symbol].discrete
                    root, step = (sp.floor(root), 1) if is_discrete else (root, sp.Rational(1, 1000))
                    yield from (others | {symbol: root + side * step} for side in (0, -1, 1))
