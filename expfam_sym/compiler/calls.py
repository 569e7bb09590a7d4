"""The code of signatures and of calls, for the writers of a module's functions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

from expfam_sym.compiler.formula import get_rank, list_names
from expfam_sym.compiler.integrands import IntegrandText
from expfam_sym.compiler.plan import Plan, Variants
from expfam_sym.ir.definition import Definition
from expfam_sym.ir.layout import LINE_LENGTH, format_call, format_function, format_tuple
from expfam_sym.ir.nodes import Node, Op
from expfam_sym.ir.printer import format_inline
from expfam_sym.ir.targets import NUMPY, NUMPY_MASK
from expfam_sym.symbolic.arrays import Expr

MAX_DOC_LENGTH = 1000  # no one would read a longer formula in a docstring
MAX_CALL_LENGTH = LINE_LENGTH - len("    return ")
MAX_INLINE_LENGTH = 60
# The result of these can be a number although an operand is nan.
NAN_HIDING_CALLS = ("where", "power", "hypot", "call_mpmath", "call_mpmath_by_name", "log_sum")


def join_names(symbols: Sequence[Expr]) -> str:
    return ", ".join(list_names(symbols))


def pack_names(symbols: Sequence[Expr]) -> str:
    """Return the code of one argument: a tuple of `symbols`, or the only one."""
    return format_tuple(list_names(symbols)) if len(symbols) > 1 else join_names(symbols)


def format_targets(symbols: Sequence[Expr]) -> str:
    """Return the left side of an assignment that unpacks a tuple into `symbols`."""
    return join_names(symbols) if len(symbols) > 1 else format_tuple(list_names(symbols))


def format_ranks(symbols: Sequence[Expr]) -> str:
    return format_tuple([get_rank(symbol) for symbol in symbols])


def _list_nan_sources(node: Node) -> set[str]:
    """Return the scalar inputs whose being nan is certain to make `node` nan."""
    if node.op is Op.INPUT:
        return set() if node.type.rank else {node.attribute}
    is_arithmetic = node.op in (Op.SUM, Op.PRODUCT, Op.NEGATE, Op.POWER, Op.PRIMITIVE)
    is_propagating = is_arithmetic and node.attribute not in NAN_HIDING_CALLS
    return set().union(*map(_list_nan_sources, node.operands)) if is_propagating else set()


class Signature(NamedTuple):
    parameters: Sequence[str]
    returns: str
    doc: str


@dataclass
class Calls:
    plan: Plan
    prefix: str = ""  # of the public functions' names, where a framework's functions have those names
    signatures: dict[str, Signature] = field(default_factory=dict)
    unavailable: dict[str, str] = field(default_factory=dict)  # the body of each function that only raises
    functions: dict[str, str] = field(default_factory=dict)
    keywords: dict[str, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        spec = self.plan.spec
        self.constants = (*spec.known, *spec.sizes)

    def choose_name(self, name: str, *others: Sequence[Expr]) -> str:
        """Return a name for an argument of the interface that none of the spec's own hides."""
        taken = set(list_names((*self.constants, *(s for symbols in others for s in symbols))))
        return name if name not in taken else self.choose_name(f"{name}_", *others)

    def define_function(
        self, name: str, arguments: Sequence[str], returns: str, doc: str, body: str, shown_by: Sequence[Expr] = ()
    ) -> None:
        """Store a function. The known constants that its body mentions become keyword arguments."""
        body, self.keywords[name] = self.bind_constants(body.strip("\n").rstrip(), shown_by)
        doc = doc if len(doc) < MAX_DOC_LENGTH else doc.partition(" = ")[0] + "."
        inputs = [a if ":" in a else f"{a}: ArrayLike" for a in arguments]
        inputs += ["*", *(f"{k}: ArrayLike" for k in self.keywords[name])] * bool(self.keywords[name])
        self.signatures[name] = Signature(inputs, returns, doc)
        self.functions[name] = format_function(self.get_python_name(name), inputs, returns, doc, body)
        if body.startswith("raise "):
            self.unavailable[name] = body

    def get_python_name(self, name: str) -> str:
        return self.prefix + name if name.islower() and not name.startswith("_") else name

    def define_private(self, name: str, arguments: Sequence[str], returns: str, doc: str, body: str) -> None:
        """Store a private function, which takes all its inputs by position."""
        inputs = [a if ":" in a else f"{a}: Array" for a in arguments]
        self.functions[name] = format_function(name, inputs, returns, doc, body.rstrip())

    def decorate(self, name: str, integrand: IntegrandText) -> None:
        """Put a decorator on a stored function, and store the helpers that it names before it."""
        function = integrand.decorator + self.functions.pop(name)
        self.functions |= integrand.helpers | {name: function}

    def bind_constants(self, body: str, shown_by: Sequence[Expr]) -> tuple[str, list[str]]:
        """Return the body, which reads each dimension that it needs from a shape, and the constants that it needs."""
        words = set(re.findall(r"(?<![\w.\"])[A-Za-z_]\w*(?![\w\"]|=[^=])", re.sub(r'"[^"\n]*"|#.*', "", body)))
        used = [c for c in self.constants if list_names([c])[0] in words]
        shown = self.plan.writer.locate_dimensions([*shown_by, *used])
        lines = body.split("\n")
        start = len(list(takewhile(lambda line: "= _to_blocks(" in line or re.fullmatch(r"\w+ = \w+", line), lines)))
        dimensions = [_format_dimension(n, shown[n]) for n in used if n in shown]
        return "\n".join([*lines[:start], *dimensions, *lines[start:]]), list_names(c for c in used if c not in shown)

    def call(self, name: str, *arguments: str) -> str:
        """Return a call of a function that is already defined, with the constants that it takes."""
        return f"{self.get_python_name(name)}({', '.join([*arguments, *(f'{k}={k}' for k in self.keywords[name])])})"

    def list_constants(self, functions: Sequence[str]) -> list[str]:
        """Return the names of the known constants, and of the dimensions that any of these functions takes."""
        sizes = (n for n in list_names(self.plan.spec.sizes) if any(n in self.keywords[f] for f in functions))
        return [*list_names(self.plan.spec.known), *sizes]

    def unpack(self, symbols: Sequence[Expr], argument: str, bare: bool = False) -> str:
        """Return the line that binds the symbols to an argument. With `bare`, a lone one may come in a tuple."""
        if len(symbols) == 1 and not bare:
            return "" if list_names(symbols) == [argument] else f"{join_names(symbols)} = {argument}\n"
        return f"{format_targets(symbols)} = _to_blocks({argument}, {len(symbols)})\n"

    def format_direct_call(
        self, d: Definition, xp: str = "_DOUBLE", rename: Mapping[Expr, Expr] = {}, shown: Mapping[Expr, str] = {}
    ) -> str:
        """Return a direct call of a formula or a mask."""
        return d.call(xp, rename, shown)

    def format_value(self, formula: Definition, is_generic: bool = False) -> str:
        """Return a formula's value alone, in place if it is short: in float64, or with `is_generic` in `xp`."""
        inline = format_inline(formula, NUMPY if is_generic else NUMPY_MASK)
        is_short = inline and len(inline[0]) <= MAX_INLINE_LENGTH
        return inline[0] if inline and is_short else f"{formula.call('xp' if is_generic else '_DOUBLE')}[0]"

    def list_conditions(
        self, masks: Sequence[Definition | None], inputs: Sequence[Expr], both: bool = False
    ) -> list[str]:
        """Return the calls of `masks` (with `both`, for a second distribution too), and those for known inputs."""
        shown = self.plan.writer.locate_dimensions(inputs)
        renames = [{}, self.plan.family.other] if both else [{}]
        calls = [
            self.format_direct_call(mask, rename=rename, shown=shown) for rename in renames for mask in masks if mask
        ]
        known = (mask for symbol in inputs if (mask := self.plan.valid_known(symbol)))
        return calls + [
            self.format_direct_call(mask, shown=shown) for mask in known if set(mask.inputs) <= {*inputs, *shown}
        ]

    def format_masks(
        self, first: Definition, valid: Sequence[Definition | None], support: Definition | None, both: bool
    ) -> tuple[list[str], list[str]]:
        """Return the conditions for valid inputs and for the support. A divergence's is where its two sides differ."""
        supports = (
            [self.format_direct_call(support, shown=self.plan.writer.locate_dimensions(first.inputs))]
            if support
            else []
        )
        if both:
            ranks = [f"ranks={format_ranks(first.arguments[: len(first.arguments) // 2])}"]
            arguments = list_names(first.arguments) + ranks * any(map(get_rank, first.arguments))
            supports = [f"_are_different({', '.join(arguments)})"]
        return self.list_conditions(valid, first.inputs, both), supports

    def count_variables(self, formula: Definition) -> int:
        """Return how many inputs are the density's variables, if the formula has parameters as well."""
        count = len(self.plan.variables)
        return count * (formula.arguments[:count] == self.plan.variables and len(formula.arguments) > count)

    def evaluate(
        self,
        variants: Variants,
        *valid: Definition | None,
        support: Definition | None = None,
        outside: str = "",
        both: bool = False,
        through: str = "{}",
        arguments: Sequence[str] = (),
    ) -> str:
        """Return the evaluation of equivalent formulas, each passed `through` a wrapper.

        With `both` they are a divergence. `arguments` replaces the names of the inputs before the constants.
        """
        first = variants[0]
        inputs = [*(arguments or list_names(first.arguments)), *list_names(first.known)]
        options = self.list_formula_options(variants, valid, support, outside, both, through)
        inline = format_inline(first) if len(variants) == 1 and through == "{}" else None
        suffix = f".evaluate({', '.join(inputs)})"
        if inline:
            function = f"lambda xp, {join_names(first.inputs)}: ({', '.join(inline)})"
            if len(line := f"_Formula({', '.join([function, *options[1:]])}){suffix}") <= MAX_CALL_LENGTH:
                return line
        return format_call("_Formula", options, MAX_CALL_LENGTH - len(suffix)) + suffix

    def list_formula_options(
        self,
        variants: Variants,
        valid: Sequence[Definition | None] = (),
        support: Definition | None = None,
        outside: str = "",
        both: bool = False,
        through: str = "{}",
    ) -> list[str]:
        """Return the arguments of the runtime's `_Formula`."""
        first, inputs = variants[0], list_names(variants[0].inputs)
        conditions, supports = self.format_masks(first, valid, support, both)
        functions = [through.format(variant.name) for variant in variants]
        options = [format_tuple(functions) if len(variants) > 1 else functions[0]]
        # A mask gets as many of the last inputs, or for the support of the first, as it has parameters.
        suffixes, prefixes = [inputs[n:] for n in range(len(inputs))], [inputs[:n] for n in range(1, len(inputs) + 1)]
        valid_code, valid_count = _format_mask(conditions, suffixes[::-1])
        options += [valid_code] * bool(conditions)
        if both:
            options += ["outside=0.0", f"side_size={len(first.arguments) // 2}"]
        elif supports:
            options.append("support=" * (not conditions) + _format_mask(supports, prefixes)[0])
            options += [f"outside={outside}"] * bool(outside)
        if (count := self.count_variables(first)) and count != len(inputs) - valid_count:
            options.append(f"variable_count={count}")
        # The masks of the classical parameters and of the constants are false for nan.
        plan = self.plan
        masked = (
            (*plan.parameters, *plan.get_counterparts(plan.parameters))
            if plan.valid_parameters and plan.valid_parameters in valid
            else ()
        )
        checked = set(list_names([*masked, *filter(plan.valid_known, first.known)])).union(
            *map(_list_nan_sources, first.values)
        )
        options += ["hides_nan=True"] * (not checked.issuperset(inputs))
        if any(map(get_rank, first.inputs)) or any(first.ranks):
            options.append(f"ranks={format_ranks(first.inputs)}")
        return options + [f"output_ranks={format_tuple(first.ranks)}"] * any(first.ranks)

    def list_traced_arguments(
        self, variants: Variants, *valid: Definition | None, support: Definition | None = None, **options: Any
    ) -> list[str]:
        """Return the arguments of a framework's `_evaluate_traced`, whose masks take all the inputs."""
        first, both = variants[0], options.get("both", False)
        inputs, functions = (
            list_names(first.inputs),
            [options.get("through", "{}").format(variant.name) for variant in variants],
        )
        arguments = [format_tuple(functions) if len(variants) > 1 else functions[0], format_tuple(inputs)]
        if any(map(get_rank, first.inputs)):
            arguments.append(f"ranks={format_ranks(first.inputs)}")
        if any(first.ranks):
            arguments.append(f"result={format_tuple(first.ranks) if first.is_tuple else first.ranks[0]}")
        for keyword, calls in zip(("valid", "support"), self.format_masks(first, valid, support, both), strict=True):
            arguments += [f"{keyword}={_format_mask(calls, [inputs])[0]}"] * bool(calls)
        outside = "0.0" if both else support and options.get("outside")
        count = self.count_variables(first)
        return arguments + [f"outside={outside}"] * bool(outside) + [f"variable_count={count}"] * bool(count)


def _format_mask(calls: Sequence[str], candidates: Sequence[Sequence[str]]) -> tuple[str, int]:
    """Return the conjunction of `calls` as a function of the first sufficient list of inputs, and their number."""
    body = " & ".join(calls)
    used = set(re.findall(r"\w+", body)).intersection(candidates[-1] if candidates else ())
    parameters = next((inputs for inputs in candidates if used.issubset(inputs)), ()) if calls else ()
    direct = re.fullmatch(rf"(\w+)\({', '.join(parameters)}\)", body)
    return direct[1] if direct else f"lambda {', '.join(parameters)}: {body}", len(parameters)


def _format_dimension(dimension: Expr, shown: str) -> str:
    array, _, rest = shown.partition(".shape")
    return f"{list_names([dimension])[0]} = np.shape({array}){rest}"
