"""What the writers of a JAX or PyTorch module's functions share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import sympy as sp

from expfam_sym.compiler.calls import format_ranks, join_names
from expfam_sym.compiler.distribution_formulas import TailFormulas
from expfam_sym.compiler.divergences import Divergences
from expfam_sym.compiler.formula import get_rank, list_names
from expfam_sym.compiler.integration import Integration, SupportKind
from expfam_sym.compiler.solvers import Solvers
from expfam_sym.compiler.traced_calls import TracedCalls
from expfam_sym.ir.definition import Definition
from expfam_sym.ir.layout import format_call
from expfam_sym.symbolic.arrays import Expr, depends_on
from expfam_sym.symbolic.domains import list_points


@dataclass
class TracedContext:
    calls: TracedCalls
    integration: Integration
    solvers: Solvers
    divergences: Divergences
    tails: TailFormulas | None

    def __post_init__(self) -> None:
        self.plan, self.family, self.spec = self.calls.plan, self.calls.plan.family, self.calls.plan.spec
        self.parameter_names = list_names(self.plan.parameters)
        self.point_name = self.calls.choose_name("x", self.plan.parameters, self.plan.thetas)
        self.unpack_point = self.calls.unpack(self.plan.variables, self.point_name)

    @cached_property
    def has_fixed_points(self) -> bool:
        """Whether the support is a list of points that depends on no known constant."""
        domains = self.spec.variables.values()
        is_listed = self.integration.kind is SupportKind.LIST
        return is_listed and not any(d.entry.free_symbols or not list_points(d.entry) for d in domains)

    @cached_property
    def is_smooth_univariate(self) -> bool:
        """Whether the density is of one scalar, and has no steps or endless waves that fixed nodes would miss."""
        (x, domain), *others = self.spec.variables.items()
        if others or get_rank(x) or not self.integration.kind:
            return False
        log = self.family.exponent + self.family.log_carrier
        is_bounded_interval = not domain.discrete and not (domain.entry.hi - domain.entry.lo).is_infinite
        uneven = log.atoms(sp.Mod, sp.floor, sp.ceiling, *[sp.sin, sp.cos] * (not is_bounded_interval))
        signs = [power.exp for power in log.atoms(sp.Pow) if power.base.is_negative]
        return not any(depends_on(expr, [x]) for expr in (*uneven, *signs))

    def format_integrand(self, loss: Definition, mask: Definition | None, inputs: Sequence[Expr]) -> str:
        """Return the `_FixedIntegrand` exp(−`loss`) over the support, for `inputs` that are valid where `mask` is."""
        calls, integration, listed = self.calls, self.integration, join_names(inputs)
        calls.record_primitives((loss,))
        support = self.format_at_point(self.plan.support) if self.plan.support else "True"
        arguments = [
            f"lambda xp, {self.point_name}, {listed}: {self.format_at_point(loss)}",
            format_ranks(inputs),
            f"valid=lambda {listed}: {' & '.join(calls.list_conditions([mask], inputs)) or 'True'}",
            f"support=lambda {self.point_name}, {listed}: {support}",
            f"safe={calls.format_safe_inputs(inputs)}",
        ]
        if self.has_fixed_points or not self.is_smooth_univariate:
            return format_call("_FixedIntegrand", [*arguments, f"points=_points({join_names(calls.constants)})"])
        arguments += [
            f"bounds=lambda xp, {listed}: {integration.bounds.call()}[0]",
            f"is_discrete={self.spec.discrete}",
        ]
        if integration.mass_points:
            arguments.append(f"atoms=lambda xp, {listed}: {integration.mass_points.call()}[0]")
        return format_call("_FixedIntegrand", arguments)

    def format_at_point(self, definition: Definition) -> str:
        """Return a call of `definition` whose variables are the components of `point_name`."""
        variables, call = self.plan.variables, definition.call()
        if list_names(variables) == [self.point_name]:
            return call
        return f"(lambda {join_names(variables)}: {call})({'*' * (len(variables) > 1)}{self.point_name})"
