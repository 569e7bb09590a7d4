"""Takes a module's expressions through the passes, and collects the resulting formulas and masks."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import sympy as sp

from expfam_sym.ir.definition import Definition
from expfam_sym.ir.lowering import Lowering
from expfam_sym.ir.matrix_lowering import get_axes, get_entry
from expfam_sym.ir.naming import python_name
from expfam_sym.ir.nodes import OBJECT, Graph, Kind, Node, Op, Type
from expfam_sym.ir.passes.error_bounds import ErrorAnalysis, allow_rounding
from expfam_sym.ir.passes.stabilize import lower_bessel_orders, stabilize
from expfam_sym.parsing.model import Spec
from expfam_sym.symbolic.arrays import Expr, depends_on, get_shape, is_array
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Counts, Domain, Finite, Integers, Interval, Mixed, Simplex, Spd, Sphere, Union

DOMAIN_KERNELS = {Spd: "is_positive_definite", Simplex: "has_unit_sum", Sphere: "has_unit_norm"}


def list_names(symbols: Iterable[Expr]) -> list[str]:
    return [python_name(s.name) for s in symbols]


def get_rank(expr: Expr) -> int:
    return len(get_shape(expr))


class Composer(Graph):
    """A graph whose nodes call other formulas."""

    def add_inputs(self, symbols: Iterable[Expr]) -> list[Node]:
        return [self.add(Op.INPUT, python_name(s.name), type=Type(rank=get_rank(s))) for s in symbols]

    def add_call(self, formula: Definition, *operands: Node) -> Node:
        """Return a call of `formula` on `operands`, and then on its remaining inputs."""
        remaining = self.add_inputs(formula.inputs[len(operands) :])
        return self.add(Op.CALL, formula.name, *operands, *remaining, type=OBJECT)

    def add_propagation(self, variants: Sequence[Definition], calls: Sequence[Node], output_count: int) -> Node:
        """Return a formula whose first inputs are the `output_count` outputs of `calls`, with their errors."""
        functions = self.add_tuple(*(self.add_literal(variant.name) for variant in variants))
        remaining = self.add_inputs(variants[0].inputs[output_count:])
        return self.add_kernel("propagate_error", functions, self.add_tuple(*calls), *remaining, kind=Kind.OBJECT)


@dataclass
class Writer:
    """Collects the definitions of one module."""

    spec: Spec
    definitions: dict[str, Definition] = field(default_factory=dict)
    # Symbols that range beyond the sample points, as θ does beyond the user's parameters: no sign of theirs is assumed.
    unsampled: frozenset[Expr] = frozenset()

    def list_required_constants(self, arguments: Sequence[Expr], exprs: Iterable[Any]) -> tuple[Expr, ...]:
        """Return the known constants in `exprs`, then the dimensions that no shape of those or `arguments` gives."""
        free = set().union(*(e.free_symbols for e in exprs))
        free |= {s for e in free if is_array(e) for n in e.shape for s in n.free_symbols}
        known = [k for k in self.spec.known if k in free and k not in arguments]
        shown = self.locate_dimensions([*arguments, *known])
        return (*known, *(n for n in self.spec.sizes if n in free and n not in shown))

    def locate_dimensions(self, inputs: Sequence[Expr]) -> dict[Expr, str]:
        """Return the code that reads each dimension from the shape of one of `inputs`."""
        codes: dict[Expr, str] = {}
        for symbol in inputs:
            for axis, length in enumerate(get_shape(symbol), -get_rank(symbol)):
                extra, dimension = length.as_coeff_Add()
                if dimension.is_Symbol:
                    offset = f" {'-' if extra > 0 else '+'} {abs(extra)}" if extra else ""
                    codes.setdefault(dimension, f"{python_name(symbol.name)}.shape[{axis}]{offset}")
        return codes

    def _lower_outputs(
        self,
        outputs: Sequence[Expr],
        ctx: Context,
        varying: Sequence[Expr],
        bounded: bool,
        input_errors: Mapping[Expr, Expr],
        cancelling: Container[Expr] = (),
    ) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
        """Run the passes. Return the node of each output, and that of each output's error bound."""
        if any(depends_on(output, self.unsampled) for output in outputs):
            ctx = Context(self.spec.domains, closed_symbols=ctx.closed_symbols)
        lowering, analysis = Lowering(ctx, self.spec.sizes, varying), ErrorAnalysis(ctx, varying, input_errors)
        values, bounds = [], []
        for output in outputs:
            axes = get_axes(output)
            stable = stabilize(get_entry(output) if axes else lower_bessel_orders(output, ctx), ctx)
            values.append(lowering.lower_broadcast(stable, axes))
            can_cancel = len(axes) < 2 or output in cancelling
            bound = analysis.bound_output(stable, can_cancel) if bounded else sp.S.Zero
            bounds.append(lowering.lower_scalar(bound, axes))
        return tuple(values), tuple(bounds)

    def add_formula(
        self,
        name: str,
        arguments: Sequence[Expr],
        outputs: Expr | Sequence[Expr],
        ctx: Context,
        *,
        varying: Sequence[Expr] = (),
        doc: str = "",
        also: Iterable[Any] = (),
        bounded: bool = True,
        input_errors: Mapping[Expr, Expr] = {},
        cancelling: Container[Expr] = (),
    ) -> Definition:
        """Add a function that returns (value, error_bound), or two tuples for a list of outputs.

        It also takes the constants in `also`. An argument is exact unless `input_errors` has its error bound.
        The entries of a matrix cancel only as far as the rounding of the inputs allows, unless it is in `cancelling`.
        """
        is_tuple = not isinstance(outputs, sp.Basic)
        exprs = list(outputs) if is_tuple else [outputs]
        known, ranks = self.list_required_constants(arguments, [*exprs, *also]), tuple(map(get_rank, exprs))
        values, bounds = self._lower_outputs(exprs, ctx, varying, bounded, input_errors, cancelling)
        return self._add_definition(
            Definition(name, tuple(arguments), known, values, bounds, ranks, doc, is_tuple=is_tuple)
        )

    def add_root(
        self,
        name: str,
        arguments: Sequence[Expr],
        residual: Expr,
        unknown: Expr,
        interval: Sequence[Expr],
        ctx: Context,
        doc: str,
        also: Iterable[Any] = (),
        input_errors: Mapping[Expr, Expr] = {},
    ) -> Definition:
        """Add a formula whose value is the zero of `residual` in `interval`."""
        known = self.list_required_constants(arguments, [residual, *interval, *also])
        values, bounds = self._lower_outputs([residual, *interval], ctx, [unknown], True, input_errors)
        return self._add_definition(
            Definition(name, tuple(arguments), known, values, bounds[:1], (0,), doc, unknown=python_name(unknown.name))
        )

    def add_composition(
        self,
        name: str,
        arguments: Sequence[Expr],
        callees: Sequence[Definition],
        build: Callable[[Composer], Node],
        doc: str,
    ) -> Definition:
        """Add a formula made of others. It takes their constants, and has the outputs of the last."""
        known = self.list_required_constants(arguments, [k for callee in callees for k in callee.known])
        formula = replace(callees[-1], values=(build(Composer()),), bounds=(), unknown=None)
        return self._add_definition(replace(formula, name=name, arguments=tuple(arguments), known=known, doc=doc))

    def add_mask(
        self,
        name: str,
        arguments: Sequence[Expr],
        domains: Mapping[Expr, Domain],
        conditions: Sequence[Expr],
        ctx: Context,
        doc: str,
        finite: bool = True,
        also: Iterable[Any] = (),
        lenient: bool = False,
    ) -> Definition | None:
        """Add the mask of where the symbols lie in their domains and the conditions hold; None if that is everywhere.

        A `lenient` mask also passes what fails a condition by no more than its rounding error.
        """
        lowering = Lowering(ctx, self.spec.sizes)
        tests = [_lower_membership(symbol, domain, lowering, finite) for symbol, domain in domains.items()]
        stable = [stabilize(condition, ctx) for condition in conditions]
        tests += [lowering.lower_scalar(allow_rounding(c, ctx) if lenient else c) for c in stable]
        if not (node := lowering.join_conditions(tests)).inputs:
            return None
        known = tuple(
            k
            for k in self.list_required_constants(arguments, [*domains.values(), *conditions, *also])
            if k not in arguments
        )
        return self._add_definition(Definition(name, tuple(arguments), known, (node,), doc=doc, is_mask=True))

    def _add_definition(self, definition: Definition) -> Definition:
        used_names = {node.attribute for node in definition.walk() if node.op is Op.INPUT}
        shown = self.locate_dimensions(definition.inputs)
        is_passed_on = not definition.is_portable  # to the formulas that it calls, which convert it
        dimensions = {
            name: shown.get(dimension, f"round(float(np.max({name})))")
            for dimension, name in zip(self.spec.sizes, list_names(self.spec.sizes), strict=True)
            if name in used_names and (dimension in shown or not is_passed_on)
        }
        self.definitions[definition.name] = replace(definition, dimensions=dimensions)
        return self.definitions[definition.name]


def _lower_membership(symbol: Expr, domain: Domain, lowering: Lowering, finite: bool) -> Node:
    if kernel := DOMAIN_KERNELS.get(type(domain)):
        return lowering.graph.add_kernel(kernel, lowering.lower_array(symbol), kind=Kind.BOOLEAN)
    axes, entry, base = get_axes(symbol), get_entry(symbol), domain.entry
    assert isinstance(base, Interval | Union | Integers | Finite | Mixed)
    if isinstance(base, Interval):
        # No float is π itself, and the nearest one may well be inside.
        lower, upper = (bool(bound.is_irrational) for bound in (base.lo, base.hi))
        base = replace(base, lo_closed=base.lo_closed or lower, hi_closed=base.hi_closed or upper)
    if not axes and isinstance(base, Interval | Integers) and base.lo.is_number and base.hi.is_number:
        return _lower_range_test(symbol, base, lowering, finite or base.discrete)
    conditions = [base.contains(entry)]
    if finite or isinstance(base, Integers):
        comparisons = (sp.Lt, base.hi), (sp.Gt, base.lo)
        conditions += [compare(entry, bound, evaluate=False) for compare, bound in comparisons if bound.is_infinite]
    tests = [lowering.lower_all(condition, axes) for condition in conditions]
    if isinstance(domain, Counts):
        tests.append(lowering.lower_scalar(sp.Eq(sp.Sum(entry, *axes), domain.n, evaluate=False)))
    return lowering.join_conditions(tests)


def _lower_range_test(symbol: Expr, domain: Interval | Integers, lowering: Lowering, finite: bool) -> Node:
    """Return the test that a scalar is between two numbers, and an integer if it must be."""
    closed = (True, True) if isinstance(domain, Integers) else (domain.lo_closed, domain.hi_closed)
    left, right = (not finite if end.is_infinite else c for end, c in zip((domain.lo, domain.hi), closed, strict=True))
    if left and right and domain.lo.is_infinite and domain.hi.is_infinite:
        return lowering.lower_scalar(sp.true)
    operands = list(map(lowering.lower_scalar, (symbol, domain.lo, domain.hi)))
    operands += [lowering.graph.add_literal(f'"{"(["[left]}{")]"[right]}"')] * (left or right)
    kernel = "is_integer_within" if domain.discrete else "is_within"
    return lowering.graph.add_kernel(kernel, *operands, kind=Kind.BOOLEAN)


def avoid_user_names(name: str, spec: Spec) -> str:
    """Return `name`, with as many underscores as it takes to differ from every symbol of `spec`."""
    return avoid_user_names(f"{name}_", spec) if name in spec.names else name
