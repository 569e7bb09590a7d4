"""How a module sums, integrates and samples over its support."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, partial

import sympy as sp

from expfam_sym.compiler.charts import Chart, make_chart
from expfam_sym.compiler.generators import ARRAY_GENERATORS, format_generator, select_generator
from expfam_sym.compiler.integrands import IntegrandText, describe_integrand, format_chart
from expfam_sym.compiler.plan import Plan, Variants
from expfam_sym.derivation.integrals import Marginal, SamplingStep, Y
from expfam_sym.ir.definition import Definition
from expfam_sym.ir.layout import format_tuple
from expfam_sym.ir.passes.saddle_point import cancel_stirling_terms
from expfam_sym.symbolic.arrays import Each, Entry, Expr, I, depends_on, is_array, make_scalar
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.dependence import find_breakpoints, find_switching_functions
from expfam_sym.symbolic.domains import Counts, Domain, Finite, Interval, Mixed, Union, list_points
from expfam_sym.symbolic.simplify import simplify_expression

MAX_LISTED_POINTS = 64  # points of one scalar range; a longer range of integers is summed like an infinite one


def _is_oscillating(expr: Expr, varying_symbols: Sequence[Expr]) -> bool:
    """Return whether a step function, a wave or an alternating sign can give the integrand any number of modes."""
    signs = [power.exp for power in expr.atoms(sp.Pow) if power.base.is_negative]
    return any(
        depends_on(e, varying_symbols) for e in (*expr.atoms(sp.Mod, sp.floor, sp.ceiling, sp.sin, sp.cos), *signs)
    )


def _can_lose_digits(normalizer: Expr) -> bool:
    """Return whether it has the logarithm of a sum of function values, or of an incomplete Γ, which may overflow."""
    has_sum = any(log.args[0].is_Add and log.args[0].atoms(sp.Function) for log in normalizer.atoms(sp.log))
    return has_sum or bool(normalizer.has(sp.lowergamma, sp.uppergamma))


def _format_options(discrete: object, is_oscillating: bool) -> str:
    return f"discrete={discrete}" + ", smooth=False" * is_oscillating


class SupportKind(Enum):
    """How a numeric method covers the support."""

    LIST = auto()  # by enumerating its points
    LINE = auto()  # by quadrature or summation in one scalar
    BOX = auto()  # by cubature in the coordinates of a chart


@dataclass(frozen=True)
class SamplerCall:
    """One call of a generator: its arguments, and the variable as a function of its variate."""

    target: Expr
    method: str
    arguments: Variants
    drawn: Expr
    value: Definition | None
    is_entrywise: bool  # whether a generator of scalars draws each entry of a vector


@dataclass(frozen=True)
class Expectation:
    """The mean of `function` under `log_density`, both of a scalar and of the outputs of `inputs`."""

    inputs: Variants
    log_density: Variants
    function: Variants
    bounds: Definition
    options: str
    is_summed: bool


@dataclass
class Integration:
    plan: Plan

    def __post_init__(self) -> None:
        self.family, self.writer, self.spec = self.plan.family, self.plan.writer, self.plan.spec
        self.domains = list(self.spec.variables.values())

    @cached_property
    def ranges(self) -> list[tuple[Expr, Expr]]:
        """The bounds of each variable's entries, wide enough for every value of the variables before it."""
        ranges: dict[Expr, tuple[Expr, Expr]] = {}
        for x, domain in self.spec.variables.items():
            lower_bounds, upper_bounds = [domain.entry.lo], [domain.entry.hi]
            for earlier, bounds in ranges.items():
                lower_bounds, upper_bounds = (
                    [e.xreplace({earlier: bound}) for e in side for bound in bounds]
                    for side in (lower_bounds, upper_bounds)
                )
            ranges[x] = sp.Min(*lower_bounds), sp.Max(*upper_bounds)
        return list(ranges.values())

    @cached_property
    def kind(self) -> SupportKind | None:
        """None if no numeric method covers the support."""
        is_line = len(self.domains) == 1 and not self.domains[0].shape and not isinstance(self.domains[0], Finite)
        is_bounded = self.spec.discrete and not any(bound.is_infinite for bounds in self.ranges for bound in bounds)
        if is_bounded and (not is_line or 0 < len(list_points(self.domains[0]) or ()) <= MAX_LISTED_POINTS):
            return SupportKind.LIST
        return SupportKind.LINE if is_line else SupportKind.BOX if self.chart else None

    @cached_property
    def chart(self) -> Chart | None:
        if len(self.domains) == 1 and isinstance(domain := self.domains[0], Mixed):
            (x,) = self.spec.variables
            return Chart({x: Interval(domain.lo, domain.hi)}, {x: [x]})
        return make_chart(self.spec)

    @cached_property
    def weight_variants(self) -> str:
        """The code of the equal formulas for the log-density at a node. One takes a long normalizer on its own."""
        plan, first = self.plan, self.plan.log_density[0]
        names = [variant.name for variant in plan.log_density]
        constant, kernel = plan.log_density_expression.as_independent(*self.spec.variables, as_Add=True)
        if self.kind is SupportKind.LINE and not any(map(is_array, first.inputs)) and _can_lose_digits(constant):
            x, *inputs = first.inputs
            write = partial(self.writer.add_formula, ctx=plan.ctx, also=inputs)
            formulas = (
                write("_log_kernel", (x, *plan.parameters), kernel, doc="The terms of log f in the variable."),
                write("_log_normalizer", plan.parameters, constant, doc="The other terms of log f."),
            )
            names.append(f"_add_normalizer({', '.join(formula.name for formula in formulas)})")
        return format_tuple(names)

    @property
    def precision_option(self) -> str:
        """In mpmath, K at every node of a quadrature would take minutes. What then cancels too much is nan."""
        calls = (self.family.exponent + self.family.log_carrier).atoms(sp.besselk)
        return ", use_multiprecision=False" * any(depends_on(call, self.spec.variables) for call in calls)

    @property
    def chart_source(self) -> str:
        assert self.chart
        return format_chart(self.chart, (*self.spec.known, *self.spec.sizes))

    def describe_integrand(self, name: str, is_classical: bool) -> IntegrandText:
        """Describe the log-density in the classical parameters, or else θ·T + C."""
        plan, family = self.plan, self.family
        if self.kind is SupportKind.LIST or not self.chart:
            return IntegrandText("", {})
        log = plan.log_kernel if is_classical else family.exponent + family.log_carrier
        for x, domain in self.spec.variables.items():
            if isinstance(domain, Union):  # a mode in a gap must not make the others look negligible
                log += sp.Piecewise((0, domain.contains(x)), (-sp.oo, True))
        parameters, constants = plan.parameters if is_classical else plan.thetas, (*self.spec.known, *self.spec.sizes)
        is_normalized = is_classical and family.remainder is not None
        return describe_integrand(name, log, self.chart, parameters, constants, plan.ctx, is_normalized)

    @property
    def options(self) -> str:
        """The keyword arguments that describe the integrand to a kernel. In one variable, `breaks` covers the cases."""
        log, chart = (
            self.family.exponent + self.family.log_carrier,
            self.chart if self.kind is SupportKind.BOX else None,
        )
        discrete = [d.discrete for d in (chart.coordinates.values() if chart else self.domains)]
        counts = [x for x, d in self.spec.variables.items() if d.discrete]
        has_cases = bool(
            chart and (not chart.is_smooth or any(depends_on(u, counts) for u in find_switching_functions(log)))
        )
        varying_symbols = counts if self.kind is SupportKind.BOX else list(self.spec.variables)
        return _format_options(
            format_tuple(discrete) if self.kind is SupportKind.BOX else discrete[0],
            has_cases or _is_oscillating(log, varying_symbols),
        )

    @property
    def has_dependent_range(self) -> bool:
        return any(d.free_symbols & set(self.spec.variables) for d in self.domains)

    @property
    def entry_values(self) -> list[tuple[str, tuple[Expr, ...]]]:
        """The code for the values of each variable's entries, and its shape."""

        def format_values(n: int, domain: Domain) -> str:
            points = list_points(domain.entry)
            if points and (isinstance(domain.entry, Finite) or len(points) <= 4):
                return str([int(v) if v.is_Integer else float(v) for v in points])
            return f"range(int(np.min(bounds_[{n}])), int(np.max(bounds_[{n + len(self.domains)}])) + 1)"

        return [(format_values(n, domain), domain.shape) for n, domain in enumerate(self.domains)]

    @property
    def has_gaps(self) -> bool:
        """Whether some points between the bounds are not in the support."""
        is_varying = self.kind is SupportKind.LIST and any(d.entry.free_symbols for d in self.domains)
        return (
            (self.has_dependent_range and self.kind is SupportKind.LIST)
            or is_varying
            or any(isinstance(d, Union | Counts | Mixed) for d in self.domains)
        )

    @cached_property
    def mass_points(self) -> Definition | None:
        """The points that have a mass of their own, beside a density."""
        if not isinstance(domain := self.domains[0], Mixed):
            return None
        doc = "The points at which the density gives a probability."
        return self.writer.add_formula(
            "_mass_points", (), list(domain.mass_points), self.plan.ctx, doc=doc, bounded=False
        )

    @cached_property
    def bounds(self) -> Definition:
        """The lower bounds, the upper bounds, and for one variable the points at which the density is not smooth."""
        is_box = self.kind is SupportKind.BOX and self.chart
        ranges = [(d.lo, d.hi) for d in self.chart.coordinates.values()] if is_box and self.chart else self.ranges
        points = [bounds[side] for side in range(2) for bounds in ranges]
        if self.kind is SupportKind.LINE:
            (x, domain), ctx = next(iter(self.spec.variables.items())), self.plan.ctx
            support = domain.continuous if isinstance(domain, Mixed) else domain
            pieces = support.pieces if isinstance(support, Union) else (support.entry,)
            inner = [bound for piece in pieces for bound in (piece.lo, piece.hi) if bound not in points]
            kinks = find_breakpoints(self.family.exponent + self.family.log_carrier, x, ctx)
            points += dict.fromkeys([*inner, *(kink for kink in kinks if not depends_on(kink, self.plan.parameters))])
        doc = "The bounds of the support, then the points where the density is not smooth."
        return self.writer.add_formula("_support_bounds", (), points, self.plan.ctx, doc=doc, bounded=False)

    @cached_property
    def sampler_calls(self) -> list[SamplerCall]:
        # Off the curve, θ may fit no row of the table.
        integral = self.family.integral or (self.family.classical_integral if self.domains[0].shape else None)
        draws = (integral and integral.draws) or ()
        if (
            self.kind in (SupportKind.LINE, SupportKind.LIST)
            and not self.domains[0].shape
            and any(draw.marginal for draw in draws)
        ):
            return []
        return [self._plan_sampler_call(draw, draws[:n], str(n + 1) * (len(draws) > 1)) for n, draw in enumerate(draws)]

    def _plan_sampler_call(
        self, draw: SamplingStep, earlier_steps: tuple[SamplingStep, ...], suffix: str
    ) -> SamplerCall:
        plan, earlier = self.plan, [d.target for d in earlier_steps]
        if draw.marginal:
            marginal = replace(
                draw.marginal, log_density=substitute(draw.marginal.log_density, self.family.to_classical)
            )
            length = draw.target.rows if is_array(draw.target) else None
            factor = self._plan_expectation(f"_factor{suffix}", sp.S.Zero, marginal, length, earlier)
            variants = format_tuple([variant.name for variant in factor.log_density])
            method = f"_make_rejection_generator(rng, {variants}, {factor.bounds.name}, {factor.options})"
            return SamplerCall(draw.target, method, factor.inputs, draw.drawn, None, length is not None)
        draw = select_generator(draw, self.family)
        exprs = list(draw.arguments)
        inputs = (*plan.parameters, *(s for s in earlier if depends_on(sp.Tuple(*exprs), [s])))
        doc = f"The arguments of the {draw.method.replace('_', ' ')} generator."
        name = f"_generator_arguments{suffix}"
        arguments = plan.write_formula(name, inputs, exprs, plan.ctx, [plan.valid_parameters], doc) if exprs else ()
        value = None
        if draw.value != draw.drawn:
            inputs = (draw.drawn, *(s for s in (*plan.parameters, *earlier) if depends_on(draw.value, [s])))
            doc = "The variable, as a function of the generator's variate."
            value = self.writer.add_formula(
                f"_from_draws{suffix}", inputs, draw.value, plan.ctx, doc=doc, bounded=False
            )
        is_entrywise = is_array(draw.target) and draw.method not in ARRAY_GENERATORS
        return SamplerCall(draw.target, format_generator(draw.method), arguments, draw.drawn, value, is_entrywise)

    @cached_property
    def expectations(self) -> list[Expectation]:
        """The terms of E[C(x)] that have no closed form."""
        terms = self.family.carrier_mean.numeric if self.family.carrier_mean else ()
        return [self._plan_expectation(f"_marginal{n}", *term) for n, term in enumerate(terms, 1)]

    def _plan_expectation(
        self, name: str, g: Expr, marginal: Marginal, length: Expr | None, earlier_targets: Sequence[Expr] = ()
    ) -> Expectation:
        plan, domain = self.plan, marginal.domain.entry
        # Quadrature takes scalars, so each entry or sum becomes an input of its own.
        atoms: dict[Expr, Expr] = {}

        def replace_atoms(e: Expr) -> Expr:
            if isinstance(e, Entry | sp.Sum | sp.Trace) or (e.is_Symbol and e != Y):
                return atoms.setdefault(e, make_scalar(f"_input{len(atoms) + 1}"))
            return e.func(*map(replace_atoms, e.args)) if e.args else e

        def write_variants(suffix: str, expr: Expr, doc: str) -> Variants:
            return plan.write_variants(
                name + suffix, (Y, *atoms.values()), [expr, cancel_stirling_terms(expr, ctx)], ctx, [], doc, [Y]
            )

        g, log_density, *bounds = replace_atoms(sp.Tuple(g, marginal.log_density, domain.lo, domain.hi))
        ctx = plan.ctx.extend({Y: domain}, {symbol: atom for atom, symbol in atoms.items()})
        log_density = simplify_expression(log_density, ctx)
        values = [atom if length is None else Each(atom, (I, 1, length)) for atom in atoms]
        inputs = (*plan.parameters, *(s for s in earlier_targets if depends_on(sp.Tuple(*atoms), [s])))
        return Expectation(
            plan.write_formula(
                f"{name}_inputs",
                inputs,
                values,
                plan.ctx,
                [plan.valid_parameters],
                "The inputs of one scalar's marginal density.",
            ),
            write_variants("", log_density, "That scalar's log-density, up to a constant."),
            write_variants("_term", g, "A term of C(x), less its tangent at the mean."),
            self.writer.add_formula(f"{name}_bounds", tuple(atoms.values()), bounds, ctx, bounded=False),
            _format_options(domain.discrete, _is_oscillating(sp.Tuple(g, log_density), [Y])),
            length is not None,
        )
