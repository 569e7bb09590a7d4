"""The formulas by which a module inverts the mean map, where that takes more than substitution."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import sympy as sp
from mpmath import mp

from expfam_sym.compiler.boundary import MeanBoundary
from expfam_sym.compiler.calls import format_ranks
from expfam_sym.compiler.divergences import Divergences
from expfam_sym.compiler.formula import Composer, get_rank
from expfam_sym.compiler.plan import Plan, Variants, close_conditions
from expfam_sym.ir.definition import Definition
from expfam_sym.ir.matrix_lowering import get_axes, get_entry
from expfam_sym.ir.nodes import Node
from expfam_sym.ir.passes.saddle_point import cancel_stirling_terms
from expfam_sym.kernels.precision import _DOUBLE
from expfam_sym.kernels.root import _map_from_reals
from expfam_sym.symbolic.arrays import Each, Expr, I, J, depends_on, inner_product, is_array
from expfam_sym.symbolic.calculus import compute_differential, substitute
from expfam_sym.symbolic.context import DIGITS
from expfam_sym.symbolic.domains import Domain, Integers, Interval, Simplex, Spd, Sphere, Union
from expfam_sym.symbolic.evaluate import evaluate
from expfam_sym.symbolic.functions import besseli_order, besselk_order
from expfam_sym.symbolic.simplify import simplify_expression


@dataclass(frozen=True)
class Equation:
    """`residual` is monotone in `unknown` on `interval`, and 0 at the solution."""

    unknown: Expr
    residual: Expr
    interval: tuple[Expr, Expr]
    plain_residual: Expr  # the same before Stirling's terms are cancelled, which is quicker to evaluate

    def is_monotone(self, point: dict[Expr, Any]) -> bool:
        """Return whether that holds at some points along the range, with the other symbols at this point."""
        with mp.workdps(DIGITS), np.errstate(all="ignore"):
            interval = (np.float64(evaluate(end, point)) for end in self.interval)
            points = map(mp.mpf, _map_from_reals(_DOUBLE, np.array([-5, -2, -0.4, 1, 2.5, 5]), *interval))
            values = [evaluate(self.residual, point | {self.unknown: u}) for u in points]
        is_real = all(mp.isfinite(v) and not mp.im(v) for v in values)
        return is_real and len({mp.re(a) < mp.re(b) for a, b in pairwise(values) if a != b}) == 1


def _has_opposite_sign(expr: Expr, sign: int, point: dict[Expr, Any]) -> bool:
    """Return whether that is so at two precisions, so that it is no effect of cancellation."""
    values = []
    for digits in (DIGITS, 2 * DIGITS):
        with mp.workdps(digits):
            values.append(evaluate(expr, point))
    return bool(sign * mp.re(values[1]) < 0 and abs(values[0] - values[1]) < abs(values[1]) / 2)


def choose_interior_point(domain: Domain) -> Expr:
    """Return an ordinary element of a domain, away from the middle, where removable singularities tend to be."""
    if isinstance(domain, Spd):
        return sp.Identity(domain.k)
    if domain.shape:
        k = domain.shape[0]
        entry = (
            1 / k
            if isinstance(domain, Simplex)
            else 1 / sp.sqrt(k)
            if isinstance(domain, Sphere)
            else choose_interior_point(domain.entry)
        )
        return Each(entry, *((i, 1, n) for i, n in zip((I, J), domain.shape, strict=False)))
    component = domain.pieces[-1] if isinstance(domain, Union) else domain
    lo, hi = component.entry.lo, component.entry.hi
    if lo == -sp.oo:
        return sp.Rational(1, 4) if hi == sp.oo else hi - sp.Rational(5, 4)
    return lo + sp.Rational(5, 4) if hi == sp.oo else (3 * lo + 5 * hi) / 8


@dataclass
class Solvers:
    plan: Plan
    divergences: Divergences

    def __post_init__(self) -> None:
        self.family, self.writer, self.spec = self.plan.family, self.plan.writer, self.plan.spec
        self.boundary = MeanBoundary(self.plan)

    def _make_equation(self, unknown: Expr, sides: tuple[Expr, Expr], interval: tuple[Expr, Expr]) -> Equation | None:
        ctx = self.family.dual_context
        residual = simplify_expression(sides[0] - sides[1], ctx)
        equation = Equation(unknown, residual, interval, residual)
        if len(self.family.blocks) == 1:  # A is convex
            return equation
        # An elimination may have left an equation that holds only on a part of the range.
        if not all(map(equation.is_monotone, ctx.sample_points[:3])):
            return None
        return replace(equation, residual=cancel_stirling_terms(equation.residual, ctx) or equation.residual)

    @cached_property
    def _remaining_equation(self) -> tuple[Expr, tuple[Expr, Expr]] | None:
        """The unknown and the sides of the one scalar equation that elimination leaves of μ = ∇A."""
        solution = self.family.mean_solution if self.plan.closed else None
        if not solution or solution.ambiguous or len(solution.free) != 1 or len(solution.remaining_equations) != 1:
            return None
        (unknown,), (sides,) = solution.free, solution.remaining_equations
        return None if is_array(unknown) or is_array(sides[0]) else (unknown, sides)

    @cached_property
    def classical_equation(self) -> Equation | None:
        if not self._remaining_equation or not self.family.solved_classically:
            return None
        domain = self.spec.parameters[self._remaining_equation[0]]
        if not isinstance(domain, Interval | Integers) or domain.free_symbols & set(self.spec.parameters):
            return None
        return self._make_equation(*self._remaining_equation, (domain.lo, domain.hi))

    @cached_property
    def equation(self) -> Equation | None:
        """The scalar equation for `from_mean`: in θ if it can be, since θ's range may exceed the user's."""
        family = self.family
        if not self.plan.closed or family.mean_inverse is not None:
            return None
        remaining = None if family.solved_classically else self._remaining_equation
        if family.scalar and len(family.blocks) == 1 and family.mean:
            remaining = family.thetas[0], (family.mean[0], family.mus[0])
        if not remaining or family.natural_space is None:
            return self.classical_equation
        bounds = [c for c in family.natural_space if depends_on(c, remaining[:1])]
        if any(c.args[0] != remaining[0] or depends_on(c.args[1], family.thetas) for c in bounds):
            return self.classical_equation
        interval = {sp.Gt: -sp.oo, sp.Lt: sp.oo} | {c.func: c.rhs for c in bounds}
        return self._make_equation(*remaining, (interval[sp.Gt], interval[sp.Lt]))

    @cached_property
    def root(self) -> Variants:
        if not (e := self.equation):
            return ()
        also = self.plan.valid_mu.known if self.plan.valid_mu else ()
        doc = f"The {e.unknown.name} at which ∇A = μ."
        return (
            self.writer.add_root(
                "_mean_root", self.family.mus, e.residual, e.unknown, e.interval, self.family.dual_context, doc, also
            ),
        )

    @cached_property
    def theta_at_root(self) -> Variants:
        assert self.equation
        values = list(map(self.family.at_mean, self.family.thetas))
        return self.plan.write_formula(
            "_theta_at_root",
            (self.equation.unknown, *self.family.mus),
            values,
            self.family.dual_context,
            [],
            "θ, given that root.",
            bare=True,
        )

    @cached_property
    def dual_at_root(self) -> Variants:
        assert self.equation
        ctx, expr = self.family.dual_context, self.family.dual_in_unknowns
        exprs = [expr, cancel_stirling_terms(expr, ctx)]
        return self.plan.write_variants(
            "_dual_at_root", (self.equation.unknown, *self.family.mus), exprs, ctx, [], "F(μ), given that root."
        )

    def _write_propagation(
        self,
        name: str,
        variants: Variants,
        solver: Definition,
        points: Sequence[Sequence[Expr]],
        doc: str,
        option: str = "",
    ) -> Variants:
        """Write a formula that passes the results of `solver` at each of `points` to `variants`."""

        def build_graph(graph: Composer) -> Node:
            options = [graph.add_literal(option)] * bool(option)
            calls = [graph.add_call(solver, *graph.add_inputs((*point, *solver.known)), *options) for point in points]
            return graph.add_propagation(variants, calls, len(calls) * len(solver.ranks))

        arguments = [symbol for point in points for symbol in point]
        return (self.writer.add_composition(name, arguments, [solver, *variants], build_graph, doc),)

    @cached_property
    def search(self) -> Definition:
        """What is solved for: the root of the scalar equation, or else θ by `_newton_theta`."""
        if self.equation:
            return self.root[0]
        constants, ranks = (*self.spec.known, *self.spec.sizes), tuple(map(get_rank, self.family.thetas))
        return Definition("_newton_theta", self.family.mus, constants, ranks=ranks, is_tuple=len(ranks) > 1)

    @property
    def is_indirect(self) -> bool:
        """Whether the search is for something other than all of θ."""
        return bool(self.equation and (self.equation.unknown,) != self.family.thetas)

    @cached_property
    def theta(self) -> Variants:
        if not self.is_indirect:
            return self.plan.mean_inverse or (self.search,)
        return self._write_propagation("_theta", self.theta_at_root, self.search, [self.family.mus], "∇F(μ).")

    @cached_property
    def dual(self) -> Variants:
        variants = self.dual_at_root if self.is_indirect else self.plan.conjugate
        option = "" if self.equation else "limit=True"
        return self._write_propagation("_dual", variants, self.search, [self.family.mus], "F(μ).", option)

    @cached_property
    def dual_bregman(self) -> Variants:
        search, points = self.theta[0], (self.family.mus, self.plan.get_counterparts(self.family.mus))
        doc, near_doc = "KL between the θ of two means.", "The same with less cancellation."
        first = self._write_propagation("_dual_bregman", self._conjugate_gap, search, points, doc)
        return first + self._write_propagation("_dual_bregman_near", self.divergences.bregman, search, points, near_doc)

    @cached_property
    def _conjugate_gap(self) -> Variants:
        family, get_counterparts = self.family, self.plan.get_counterparts
        others, log_partition = get_counterparts(family.thetas), family.log_partition
        slopes = (inner_product(a - b, mu) for a, b, mu in zip(family.thetas, others, family.mus, strict=True))
        expr = substitute(log_partition, family.other) - log_partition + sp.Add(*slopes)
        doc = "A(θ_q) − A(θ) − (θ_q − θ)·μ, which is stationary in θ at ∇F(μ)."
        arguments = (*family.thetas, *others, *family.mus)
        return self.plan.write_variants("_conjugate_gap", arguments, [expr], family.pair_context, [], doc)

    @cached_property
    def dual_bregman_at_end(self) -> Variants:
        """The divergence from a count at an end of its range, where the other variants have only a limit."""
        plan, family, first = self.plan, self.family, (self.divergences.dual_bregman or self.dual_bregman)[0]
        is_defined = any("deviance" in variant.list_calls() for variant in self.divergences.dual_bregman)
        if is_defined or not (cases := self.boundary.list_end_cases(family.loss)):
            return ()
        arguments, doc = (*family.thetas, *family.mus), "−log f(x | θ), where μ is T(x) at an end of the support."
        cases.append((sp.nan, sp.true))
        loss = plan.write_formula("_loss_at_end", arguments, [sp.Piecewise(*cases)], family.dual_context, [], doc, True)

        def build_call(graph: Composer) -> Node:
            theta = graph.add_call(self.theta[0], *graph.add_inputs(plan.get_counterparts(family.mus)))
            return graph.add_kernel("reject_nan", graph.add_propagation(loss, [theta], 1))

        doc, callees = "The same from a point mass.", [first, self.theta[0], *loss]
        variant = self.writer.add_composition("_dual_bregman_at_end", first.arguments, callees, build_call, doc)
        return (variant,) if variant.known == first.known else ()

    def extend_to_boundary(self, variants: Variants) -> Variants:
        """Return variants of `dual_bregman` that take T(x) of a density of arrays, which may be on the boundary."""
        first = variants[0]
        if self.spec.discrete or not any(map(is_array, self.family.mus)):
            return variants

        def build_call(graph: Composer) -> Node:
            options = [f"ranks={format_ranks(self.family.mus)}"]
            options += ["is_searched=True"] * (not self.divergences.dual_bregman)
            function, inputs = graph.add_literal(first.name), graph.add_inputs(first.inputs)
            return graph.add_kernel("locate_boundary", function, *inputs, *map(graph.add_literal, options))

        name, doc = "_dual_bregman_to_boundary", "The same, up to the boundary of the mean space."
        return self.writer.add_composition(name, first.arguments, [first], build_call, doc), *variants[1:]

    @cached_property
    def rank_one_curvature(self) -> Definition | None:
        """The two parts of a ∇²A that is a diagonal matrix plus a constant, as where A is Σ f(θᵢ) − f(Σθ)."""
        family, (theta, *others) = self.family, self.family.thetas
        if others or get_rank(theta) != 1 or not family.fisher_action or self.tolerance:
            return None
        direction, entry, total = family.direction[theta], sp.Dummy(), sp.Dummy()
        action = get_entry(simplify_expression(family.fisher_action[0], self.plan.ctx))
        action = action.xreplace(
            {sp.Sum(get_entry(direction), *get_axes(direction)): total, get_entry(direction): entry}
        )
        diagonal, constant = action.diff(entry), action.diff(total)
        if action.has(direction) or any(s.has(entry) for s in action.atoms(sp.Sum)) or I in constant.free_symbols:
            return None
        parts, doc = [Each(diagonal, *get_axes(theta)), constant], "The diagonal and the constant part of ∇²A(θ)."
        return self.writer.add_formula("_curvature_parts", [theta], parts, self.plan.ctx, doc=doc, bounded=False)

    @property
    def tolerance(self) -> float:
        """Where a search stops, if higher precision is of no use or far too slow."""
        if not self.plan.closed:
            return 1e-10
        mean = sp.Tuple(*self.family.mean or ())
        # mpmath is slow at a derivative in a Bessel function's order, and at K of an integer order.
        has_integer_order = any(f.args[0].is_Integer for f in mean.atoms(sp.besselk))
        return 1e-13 * (has_integer_order or mean.has(besseli_order, besselk_order))

    @cached_property
    def start_parameters(self) -> dict[Expr, Expr]:
        """A point of the parameter space."""
        point: dict[Expr, Expr] = {}
        for p, domain in self.spec.parameters.items():
            is_sampled = self.family.conditions and not is_array(p)
            point[p] = (
                sp.Rational(int(self.plan.ctx.sample_points[0][p] * 1024), 1024)
                if is_sampled
                else choose_interior_point(domain)
            )
        for _ in point:
            point = {p: substitute(value, point) for p, value in point.items()}
        return point

    def _match_polynomial_start(self) -> list[Expr] | None:
        """Return the θ of exp(−((x − mean)/(2·deviation))ⁿ), if the statistics are all powers of x up to an even n.

        From a start with another location, a search on an unbounded range stalls at a far mode of little mass.
        """
        family, (x, domain), count = self.family, next(iter(self.spec.variables.items())), len(self.family.blocks)
        powers = [x**n for n in range(1, count + 1)] if not is_array(x) else []
        is_bounded = not (domain.entry.hi - domain.entry.lo).is_infinite
        if (
            count % 2
            or set(family.statistics) != set(powers)
            or is_bounded
            or family.log_carrier.has(x)
            or self.plan.closed
        ):
            return None
        mean, square = (family.mus[family.statistics.index(power)] for power in powers[:2])
        variance = sp.Max(square - mean**2, square * sp.Integer(2) ** -50)
        degrees = [powers.index(t) + 1 for t in family.statistics]
        coefficients = (-sp.binomial(count, n) * (-mean) ** (count - n) for n in degrees)
        return [c / (4 * variance) ** (count // 2) for c in coefficients]

    @cached_property
    def start(self) -> Definition:
        values = self._match_polynomial_start() or [
            simplify_expression(substitute(e, self.start_parameters), self.plan.ctx) for e in self.family.natural
        ]
        is_constant = self.family.scalar and not depends_on(sp.Tuple(*values), self.family.mus)
        arguments, doc = () if is_constant else self.family.mus, "A θ from which to start."
        return self.writer.add_formula("_start", arguments, values, self.family.dual_context, doc=doc, bounded=False)

    @cached_property
    def initial_region(self) -> Definition | None:
        """Beyond the user's parameters a numeric density can concentrate at a far end, which stalls a search."""
        family, doc = self.family, "Where θ belongs to some classical parameters, or nearly."
        if self.plan.closed or family.curved or family.natural_space is None:
            return None
        return self.writer.add_mask(
            "_is_in_image", self.plan.thetas, {}, close_conditions(family.image or ()), self.plan.ctx, doc
        )

    @cached_property
    def natural_root(self) -> Variants:
        """The lone parameter from θ, where no closed inverse was found."""
        (p, domain), *others = self.spec.parameters.items()
        if others or not isinstance(domain, Interval | Integers) or not self.family.scalar:
            return ()
        ctx = self.plan.ctx
        for block in self.family.blocks:
            slope = simplify_expression(compute_differential(block.natural, {p: sp.S.One}), ctx)
            if (sign := ctx.infer_sign(slope)) and not any(
                _has_opposite_sign(slope, sign, x) for x in ctx.list_far_points(p)
            ):
                interval = domain.lo, domain.hi
                return (
                    self.writer.add_root(
                        "_natural_root",
                        self.family.thetas,
                        block.natural - block.theta,
                        p,
                        interval,
                        ctx,
                        f"The {p.name} that gives θ.",
                    ),
                )
        return ()
