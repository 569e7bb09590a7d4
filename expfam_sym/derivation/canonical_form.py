"""The canonical form f = h(x) exp(θ·T(x) − A(θ)) of a density.

A result is None where it has no closed form. A costly one is derived on first access.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import sympy as sp

from expfam_sym.derivation.array_integrals import integrate_exponent
from expfam_sym.derivation.integrals import Integral
from expfam_sym.derivation.steps import Step
from expfam_sym.parsing.model import Spec
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import Expr, inner_product, is_array
from expfam_sym.symbolic.calculus import compute_differential, compute_gradient, make_symbol_like, substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Finite, Integers, Interval, Mixed, Union
from expfam_sym.symbolic.functions import Over
from expfam_sym.symbolic.rational import count_nodes
from expfam_sym.symbolic.simplify import exponentiate_expression, simplify_expression

Blocks = tuple[Expr, ...]


def _has_closed_form(*exprs: Expr) -> bool:
    """Return True if no unevaluated derivative is left in `exprs`."""
    return not any(e.has(sp.Derivative, sp.Subs) for e in exprs)


def sum_over_support(integrand: Expr, spec: Spec) -> Expr:
    """Return the unevaluated sum or integral of `integrand` over the support."""
    for x, domain in reversed(spec.variables.items()):
        if isinstance(domain, Mixed):
            on_interval = replace(spec, variables={x: domain.continuous})
            masses = (integrand.subs(x, point) for point in domain.mass_points)
            integrand = sp.Add(*masses, sum_over_support(domain.restrict_to_continuous(integrand, x), on_interval))
        elif isinstance(domain, Integers):
            integrand = sp.Sum(integrand, (x, domain.lo, domain.hi))
        elif isinstance(domain, Interval | Union):
            intervals = domain.pieces if isinstance(domain, Union) else (domain,)
            integrand = sp.Add(*(sp.Integral(integrand, (x, interval.lo, interval.hi)) for interval in intervals))
        elif isinstance(domain, Finite):
            integrand = sp.Add(*(integrand.xreplace({x: value}) for value in domain.values))
        else:
            integrand = Over(integrand, x, int(domain.discrete))
    return integrand


@dataclass(frozen=True)
class Block:
    """One scalar, vector or matrix of T, with the symbols for its θ and μ, and θ in the classical parameters."""

    statistic: Expr
    theta: Expr
    mu: Expr
    natural: Expr


@dataclass(frozen=True)
class CanonicalForm:
    """The results of `derive_family`, and the derivatives of A. `Family` adds duality and expectations."""

    spec: Spec
    context: Context  # knows the domains, and θ in the classical parameters
    blocks: tuple[Block, ...]
    log_kernel: Expr  # the logarithm of the density as given: θ·T + C − offset
    log_carrier: Expr  # C(x)
    offset: Expr
    remainder: Expr | None = None  # A in the classical parameters: the offset, unless the density is a kernel
    log_partition: Expr | None = None  # A(θ); for a curved family, that of the full family around it
    natural_space: tuple[Expr, ...] | None = None  # conditions for the interior of {θ: Z(θ) < ∞}; None if unknown
    conditions: tuple[Expr, ...] = ()  # on the classical parameters, for a kernel to converge
    inverse: dict[Expr, Expr] | None = None  # each classical parameter in θ
    inverse_range: tuple[Expr, ...] = ()  # conditions on θ that `inverse` needs but does not show, as θ > 0 for θ = √a
    curved: bool = False
    constraints: tuple[Expr, ...] = ()  # equations in θ that make the curve, where the parameters could be eliminated
    unidentifiable: tuple[Expr, ...] = ()
    steps: tuple[Step, ...] = ()

    @property
    def verdict(self) -> str:
        return "curved" if self.curved else "full"

    @property
    def reason(self) -> str | None:
        if not self.curved:
            return None
        curve = f": {', '.join(map(to_text, self.constraints))}" if self.constraints else ""
        return (
            f"θ has fewer free directions than there are minimal statistics, so it keeps to a curve or surface{curve}"
        )

    @property
    def statistics(self) -> Blocks:
        return tuple(block.statistic for block in self.blocks)

    @property
    def natural(self) -> Blocks:
        return tuple(block.natural for block in self.blocks)

    @property
    def thetas(self) -> Blocks:
        return tuple(block.theta for block in self.blocks)

    @property
    def mus(self) -> Blocks:
        return tuple(block.mu for block in self.blocks)

    @property
    def scalar(self) -> bool:
        """Whether every block is a scalar."""
        return not any(map(is_array, self.statistics))

    @cached_property
    def other(self) -> dict[Expr, Expr]:
        """The symbols of a second distribution q of the family, for those of the parameters, θ and μ."""
        return self._copy_symbols("{}_q")

    @cached_property
    def direction(self) -> dict[Expr, Expr]:
        """A symbol for a small change in each parameter, θ and μ."""
        return self._copy_symbols("d_{}")

    def _copy_symbols(self, pattern: str) -> dict[Expr, Expr]:
        """Return a symbol like each parameter, θ and μ, named by `pattern`."""
        symbols = (*self.spec.parameters, *self.thetas, *self.mus)
        while any(pattern.format(s.name) in self.spec.names for s in symbols):
            pattern += "q"
        return {s: make_symbol_like(s, pattern.format(s.name)) for s in symbols}

    @property
    def to_classical(self) -> dict[Expr, Expr]:
        return dict(zip(self.thetas, self.natural, strict=True))

    def express_in_parameters(self, expr: Expr) -> Expr:
        """Rewrite an expression in θ in the classical parameters."""
        return simplify_expression(substitute(expr, self.to_classical), self.context)

    def sum_over_support(self, integrand: Expr) -> Expr:
        """Return the unevaluated sum or integral over the support."""
        return sum_over_support(integrand, self.spec)

    # The canonical forms

    @cached_property
    def exponent(self) -> Expr:
        """θ·T"""
        return sp.Add(*map(inner_product, self.thetas, self.statistics))

    @cached_property
    def carrier(self) -> Expr:
        """h(x)"""
        return self.spec.carrier or exponentiate_expression(self.log_carrier, self.context)

    @cached_property
    def partition(self) -> Expr | None:
        """Z(θ)"""
        return None if self.log_partition is None else exponentiate_expression(self.log_partition, self.context)

    @cached_property
    def log_partition_integral(self) -> Expr:
        """A(θ) by its definition."""
        return sp.log(self.sum_over_support(self.carrier * sp.exp(self.exponent)), evaluate=False)

    @cached_property
    def integral(self) -> Integral | None:
        """Z(θ) from the table of integrals, with a sampler for the family."""
        return integrate_exponent(self.exponent + self.log_carrier, self.spec.variables, self.context)

    @cached_property
    def classical_integral(self) -> Integral | None:
        """The integral in the classical parameters, which a row may fit even if it does not fit θ off the curve."""
        return integrate_exponent(self.log_kernel, self.spec.variables, self.context) if self.curved else None

    @cached_property
    def log_density(self) -> Expr | None:
        """log f in the classical parameters."""
        return None if self.remainder is None else self.log_kernel + self.offset - self.remainder

    # Derivatives of A

    @cached_property
    def mean(self) -> Blocks | None:
        """μ = ∇A(θ)"""
        if self.log_partition is None:
            return None
        gradients = tuple(compute_gradient(self.log_partition, theta, self.context) for theta in self.thetas)
        return tuple(simplify_expression(e, self.context) for e in gradients) if _has_closed_form(*gradients) else None

    @cached_property
    def mean_classical(self) -> Blocks | None:
        """μ in the classical parameters."""
        return self.mean and tuple(map(self.express_in_parameters, self.mean))

    @cached_property
    def fisher_action(self) -> Blocks | None:
        """∇²A(θ) applied to the directions of θ."""
        directions = {theta: self.direction[theta] for theta in self.thetas}
        differentials = self.mean and tuple(compute_differential(e, directions) for e in self.mean)
        return differentials if differentials and _has_closed_form(*differentials) else None

    @cached_property
    def fisher(self) -> Expr | None:
        """∇²A(θ): a matrix over scalar blocks, and otherwise the quadratic form in the directions of θ."""
        return self._compute_information(self.thetas, self.thetas, self.mean) if self.fisher_action else None

    @cached_property
    def fisher_classical(self) -> Expr | None:
        """The Fisher information in the classical parameters, in the same two forms."""
        if not self.fisher_action:
            return None
        return self._compute_information(tuple(self.spec.parameters), self.natural, self.mean_classical)

    def _compute_information(self, symbols: Blocks, theta: Blocks, mu: Blocks | None) -> Expr | None:
        """Return the form dθ·dμ in `symbols`: a matrix if they are scalars, and otherwise a quadratic form."""
        assert mu is not None

        def compute_form(left: dict[Expr, Expr], right: dict[Expr, Expr]) -> Expr:
            pairs = zip(theta, mu, strict=True)
            product = sp.Add(
                *(inner_product(compute_differential(a, left), compute_differential(b, right)) for a, b in pairs)
            )
            # A very long form takes seconds to simplify, and stays long.
            return simplify_expression(product, self.context) if count_nodes(product) < 1000 else product

        if any(map(is_array, symbols)):
            directions = {s: self.direction[s] for s in symbols}
            information = compute_form(directions, directions)
        else:
            upper = {
                (i, j): compute_form({a: sp.S.One}, {b: sp.S.One})
                for i, a in enumerate(symbols)
                for j, b in enumerate(symbols)
                if i <= j
            }
            information = sp.ImmutableMatrix(len(symbols), len(symbols), lambda i, j: upper[min(i, j), max(i, j)])
        return information if _has_closed_form(information) else None
