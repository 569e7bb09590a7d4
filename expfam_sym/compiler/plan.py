"""Which formulas a family's module has. Each is written on first access."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import sympy as sp

from expfam_sym.compiler.fallback import has_numeric_support, has_opaque
from expfam_sym.compiler.formula import Writer
from expfam_sym.compiler.losses import rewrite_loss
from expfam_sym.derivation.cases import expand_log_density
from expfam_sym.derivation.family import Family
from expfam_sym.derivation.spaces import find_pair_conditions
from expfam_sym.ir.definition import Definition
from expfam_sym.ir.passes.saddle_point import cancel_constant_term, cancel_stirling_terms
from expfam_sym.ir.passes.stability import is_backward_stable
from expfam_sym.ir.passes.stabilize import stabilize
from expfam_sym.parsing.model import Spec
from expfam_sym.symbolic.arrays import Entry, Expr, I, inner_product, is_array
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.functions import all_positive
from expfam_sym.symbolic.simplify import simplify_expression

Variants = tuple[Definition, ...]


def close_conditions(conditions: Sequence[Expr]) -> list[Expr]:
    """With the boundary included, where a function has its limit."""

    def close_condition(c: Expr) -> Expr:
        if isinstance(c, all_positive):
            return sp.Eq(
                sp.Sum(sp.Piecewise((0, Entry(c.args[0], I) >= 0), (1, True)), (I, 1, c.args[0].rows)),
                0,
                evaluate=False,
            )
        return c.weak if isinstance(c, sp.Lt | sp.Gt) else c

    return list(map(close_condition, conditions))


def is_support_bound(symbol: Expr, spec: Spec) -> bool:
    """Whether a known constant is an endpoint of a variable's range, and so may be infinite."""
    return any(symbol in (domain.entry.lo, domain.entry.hi) for domain in spec.variables.values())


@dataclass
class Plan:
    family: Family
    writer: Writer

    def __post_init__(self) -> None:
        spec = self.spec = self.family.spec
        self.ctx = self.family.context
        self.variables, self.parameters = tuple(spec.variables), tuple(spec.parameters)
        self.thetas, self.mus = self.family.thetas, self.family.mus
        if self.family.scalar and self.family.image != ():
            self.writer.unsampled = frozenset((*self.thetas, *self.mus)) - set(self.parameters)
        # Whether A and its two derivatives have closed forms; if not, all three are sums or integrals.
        self.closed = self.family.fisher_action is not None

    def get_counterparts(self, symbols: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(self.family.other[s] for s in symbols)

    def write_variants(
        self,
        name: str,
        arguments: Sequence[Expr],
        exprs: Sequence[Expr | None],
        ctx: Context,
        masks: Sequence[Definition | None],
        doc: str,
        varying: Sequence[Expr] = (),
        bounded: bool = True,
    ) -> Variants:
        """Equal formulas of a logarithm that take the same inputs: the plain one, and one that cancels less."""
        forms = [e for e in exprs if e is not None]
        also = [*forms, *(k for mask in masks if mask for k in mask.known)]
        docs = doc, "The same, with the large terms cancelled symbolically."
        written = (
            self.writer.add_formula(
                name + "_large" * n, arguments, e, ctx, varying=varying, doc=docs[n], also=also, bounded=bounded
            )
            for n, e in enumerate(forms)
        )
        return tuple(replace(variant, is_logarithm=True) for variant in written)

    def write_formula(
        self,
        name: str,
        arguments: Sequence[Expr],
        outputs: Sequence[Expr],
        ctx: Context,
        masks: Sequence[Definition | None],
        doc: str,
        bare: bool = False,
        cancelling: Sequence[Expr] = (),
    ) -> Variants:
        """One formula with a tuple of outputs. With `bare`, a lone output comes by itself, as a lone block does."""
        also = [k for mask in masks if mask for k in mask.known]
        value = outputs[0] if bare and len(outputs) == 1 else list(outputs)
        return (self.writer.add_formula(name, arguments, value, ctx, doc=doc, also=also, cancelling=cancelling),)

    # Masks

    @cached_property
    def valid_parameters(self) -> Definition | None:
        return self.writer.add_mask(
            "_valid_parameters",
            self.parameters,
            self.spec.parameters,
            self.family.conditions,
            self.ctx,
            "",
        )

    @cached_property
    def support(self) -> Definition | None:
        return self.writer.add_mask(
            "_in_support",
            self.variables,
            self.spec.variables,
            (),
            self.ctx,
            "",
            finite=False,
        )

    @cached_property
    def valid_theta(self) -> Definition | None:
        space = self.family.natural_space if self.family.natural_space is not None else self.family.image or ()
        return self.writer.add_mask(
            "_valid_theta",
            self.thetas,
            {},
            close_conditions(space),
            self.ctx,
            "Where θ is in the closure of the natural space.",
        )

    @cached_property
    def valid_image(self) -> Definition | None:
        conditions = [] if self._image_in_formula else close_conditions(self.family.image or ())
        for equation in (c for c in self.family.constraints if not is_array(c.lhs)):
            # A rounded θ is only near the curve.
            scale = sp.Add(*(abs(term) for side in equation.args for term in sp.Add.make_args(side)))
            conditions.append(sp.Le(abs(equation.lhs - equation.rhs) * 10**6, scale, evaluate=False))
        doc = "Where θ belongs to some classical parameters."
        return self.writer.add_mask("_has_parameters", self.thetas, {}, conditions, self.ctx, doc)

    @property
    def _image_in_formula(self) -> bool:
        """Whether the inverse map tests θ itself, so that a test which overflows is repeated in a wider type."""
        return not any(map(is_array, (*self.parameters, *self.thetas)))

    @cached_property
    def mean_conditions(self) -> tuple[Expr, ...]:
        """The conditions of the mean space, or else some that it implies, which spare a search for θ."""
        family = self.family
        return find_pair_conditions(family, family.dual_context) if family.mean_space is None else family.mean_space

    @cached_property
    def valid_mu(self) -> Definition | None:
        # A difference of matrices is left to its factorisation, which can be repeated in higher precision.
        space = close_conditions([c for c in self.mean_conditions if not c.has(sp.MatAdd)])
        doc = "Where μ is in the closure of the mean space, as far as float64 can tell."
        return self.writer.add_mask("_valid_mu", self.mus, {}, space, self.family.dual_context, doc, lenient=True)

    def valid_known(self, symbol: Expr) -> Definition | None:
        if symbol not in self.spec.known:
            return None
        return self.writer.add_mask(
            f"_valid_known_{symbol.name}",
            [symbol],
            {symbol: self.spec.known[symbol]},
            (),
            self.ctx,
            "Where the known constant is in its domain.",
            finite=not is_support_bound(symbol, self.spec),
        )

    # Functions of the classical parameters

    @cached_property
    def log_kernel(self) -> Expr:
        """The logarithm of the density as it was given, with no square multiplied out."""
        return expand_log_density(self.spec.density, self.spec, replace(self.ctx, expanding=False))

    @cached_property
    def log_density_expression(self) -> Expr:
        """log f, or the kernel's logarithm where the normaliser has no closed form."""
        if self.spec.normalize and self.family.remainder is not None:
            return self.log_kernel + simplify_expression(self.family.offset - self.family.remainder, self.ctx)
        return self.log_kernel

    @cached_property
    def large_log_density_expression(self) -> Expr | None:
        expr = self.log_density_expression
        return cancel_stirling_terms(expr, self.ctx) or cancel_constant_term(stabilize(expr, self.ctx))

    @cached_property
    def log_density(self) -> Variants:
        family, expr, large = self.family, self.log_density_expression, self.large_log_density_expression
        doc = "The logarithm of the kernel." * (family.remainder is None)
        return self.write_variants(
            "_log_density",
            self.variables + self.parameters,
            [expr, large],
            self.ctx,
            [self.valid_parameters, self.support],
            doc,
            self.variables,
            bounded=large is not None or not is_backward_stable(stabilize(expr, self.ctx), self.ctx),
        )

    def _write_with_large_variant(
        self, name: str, arguments: Sequence[Expr], expr: Expr, ctx: Context, mask: Definition | None, doc: str
    ) -> Variants:
        return self.write_variants(name, arguments, [expr, cancel_stirling_terms(expr, ctx)], ctx, [mask], doc)

    @cached_property
    def entropy(self) -> Variants:
        """The entropy, less the expectations that have no closed form."""
        family = self.family
        if family.entropy_less_carrier is None or family.carrier_mean is None:
            return ()
        expr = (
            family.entropy
            if family.entropy is not None
            else simplify_expression(family.entropy_less_carrier - family.carrier_mean.closed, self.ctx)
        )
        if has_opaque(expr, self.spec):
            return ()
        return self._write_with_large_variant("_entropy", self.parameters, expr, self.ctx, self.valid_parameters, "")

    def write_moment(self, which: int) -> Variants:
        exprs = [pair[which] for pair in self.family.moments.values()]
        name = ("_mean_of_x", "_variance_of_x")[which]
        if any(expr is None or (has_opaque(expr, self.spec) and has_numeric_support(self.spec)) for expr in exprs):
            return ()
        # These stand for a hypergeometric normaliser, and are singular at some orders where the sum is not.
        if self.family.remainder is None and sp.Tuple(*exprs).has(sp.lowergamma, sp.uppergamma):
            return ()
        return self.write_formula(name, self.parameters, exprs, self.ctx, [self.valid_parameters], "", bare=True)

    @cached_property
    def natural(self) -> Variants:
        return self.write_formula(
            "_natural", self.parameters, self.family.natural, self.ctx, [self.valid_parameters], "", bare=True
        )

    @cached_property
    def inverse_expressions(self) -> list[Expr]:
        values = list(self.family.inverse.values()) if self.family.inverse else []
        if self._image_in_formula and self.family.image:
            inside = sp.And(*close_conditions(self.family.image))
            return [sp.Piecewise((value, inside), (sp.nan, True), evaluate=False) for value in values]
        return values

    @cached_property
    def inverse(self) -> Variants:
        if not self.inverse_expressions:
            return ()
        masks = [self.valid_theta, self.valid_image]
        return self.write_formula("_classical", self.thetas, self.inverse_expressions, self.ctx, masks, "")

    # Functions of x and θ

    @cached_property
    def statistics(self) -> Variants:
        values = self.family.statistics
        return self.write_formula("_statistics", self.variables, values, self.ctx, [self.support], "", bare=True)

    @cached_property
    def log_carrier(self) -> Variants:
        expr = self.family.log_carrier
        return self._write_with_large_variant("_log_carrier", self.variables, expr, self.ctx, self.support, "")

    @cached_property
    def log_partition(self) -> Variants:
        return self.write_variants(
            "_log_partition", self.thetas, [self.family.log_partition], self.ctx, [self.valid_theta], ""
        )

    @cached_property
    def loss(self) -> Variants:
        """−log f(x | θ), without A where that has no closed form."""
        family, masks = self.family, [self.valid_theta, self.support]
        exprs = [-family.exponent - family.log_carrier]
        if self.closed:
            exprs = [family.loss, rewrite_loss(family, self.log_density_expression, self.large_log_density_expression)]
        doc = "" if self.closed else "−θ·T(x) − C(x)."
        return self.write_variants("_loss", self.variables + self.thetas, exprs, self.ctx, masks, doc, self.variables)

    @cached_property
    def gradient(self) -> Variants:
        values = self.family.mean or ()
        return self.write_formula("_gradient", self.thetas, values, self.ctx, [self.valid_theta], "", bare=True)

    @cached_property
    def curvature(self) -> Variants:
        family = self.family
        if family.scalar:
            upper = self._upper_triangle
            return self.write_formula(
                "_curvature", self.thetas, upper, self.ctx, [self.valid_theta], "The upper triangle of ∇²A(θ)."
            )
        directions = tuple(family.direction[theta] for theta in self.thetas)
        action = [simplify_expression(e, self.ctx) for e in family.fisher_action or ()]
        also = self.valid_theta.known if self.valid_theta else ()
        return (
            self.writer.add_formula(
                "_curvature",
                self.thetas + directions,
                action,
                self.ctx,
                doc="∇²A(θ) applied to a direction.",
                also=also,
            ),
        )

    @cached_property
    def cumulants(self) -> Variants:
        """One formula, so that what the three share is computed once."""
        outputs = [self.family.log_partition, *(self.family.mean or ()), *self._upper_triangle]
        doc = "A(θ), ∇A(θ) and the upper triangle of ∇²A(θ)."
        return self.write_formula("_cumulants", self.thetas, outputs, self.ctx, [self.valid_theta], doc)

    @property
    def _upper_triangle(self) -> list[Expr]:
        matrix: Any = self.family.fisher
        return [matrix[i, j] for i in range(matrix.rows) for j in range(i, matrix.rows)]

    # Functions of μ

    @cached_property
    def mean_inverse(self) -> Variants:
        if not (values := self.closed and self.family.mean_inverse):
            return ()
        ctx = self.family.dual_context
        return self.write_formula("_mean_inverse", self.mus, values, ctx, [self.valid_mu], "", bare=True)

    @cached_property
    def dual(self) -> Variants:
        return self.write_variants("_dual", self.mus, [self.family.dual], self.family.dual_context, [self.valid_mu], "")

    @cached_property
    def conjugate(self) -> Variants:
        expr = sp.Add(*map(inner_product, self.thetas, self.mus)) - self.family.log_partition
        return self.write_variants(
            "_conjugate",
            self.thetas + self.mus,
            [expr],
            self.family.dual_context,
            [],
            "θ·μ − A(θ), which is stationary in θ at ∇F(μ).",
        )
