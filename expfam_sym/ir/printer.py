"""Graphs as Python statements, in the spelling of a target."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from enum import IntEnum, auto
from textwrap import indent
from typing import NamedTuple

from expfam_sym.ir.definition import Definition
from expfam_sym.ir.layout import MAX_EXPRESSION_LENGTH, fill_items, fold_sum, format_function, format_tuple
from expfam_sym.ir.naming import choose_name, python_name
from expfam_sym.ir.nodes import Node, Op
from expfam_sym.ir.targets import NUMPY, NUMPY_MASK, Target

# An operand of a long expression gets a name from this length on. A sum can be folded, so it needs fewer names.
MIN_NAMED_LENGTH, MIN_NAMED_TERM_LENGTH = 24, 64


class Precedence(IntEnum):
    COMPARISON = auto()
    OR = auto()
    AND = auto()
    SUM = auto()
    PRODUCT = auto()
    SIGN = auto()
    POWER = auto()
    ATOM = auto()


class Code(NamedTuple):
    text: str
    precedence: Precedence = Precedence.ATOM

    def parenthesize(self, minimum: Precedence) -> str:
        return self.text if self.precedence >= minimum else f"({self.text})"


class Statement(NamedTuple):
    node: Node
    name: str
    text: str

    def __str__(self) -> str:
        return f"{self.name} = {fold_sum(self.text)}"


def _format_chain(operands: Sequence[Code], operators: Sequence[str], precedence: Precedence) -> Code:
    """Return operands joined by left-associative operators; `operators` has one for each operand after the first."""
    first, *rest = operands
    pairs = zip(operators, rest, strict=True)
    tail = "".join(f" {operator} {code.parenthesize(Precedence(precedence + 1))}" for operator, code in pairs)
    return Code(first.parenthesize(precedence) + tail, precedence)


def format_node(node: Node, operands: Sequence[Code], target: Target) -> Code:
    """Return the code of one operation, given that of its operands."""
    attribute, texts = node.attribute, [operand.text for operand in operands]
    atoms = [operand.parenthesize(Precedence.ATOM) for operand in operands]
    match node.op:
        case Op.INPUT | Op.LITERAL:
            return Code(attribute, Precedence.SIGN if attribute.startswith("-") else Precedence.ATOM)
        case Op.SUM:
            return _format_chain(operands, ["+-"[flag] for flag in attribute[1:]], Precedence.SUM)
        case Op.PRODUCT:
            return _format_chain(operands, ["*/"[flag] for flag in attribute[1:]], Precedence.PRODUCT)
        case Op.MATMUL:
            return _format_chain(operands, ["@"], Precedence.PRODUCT)
        case Op.NEGATE:  # −(a·b) and (−a)·b are equal in floating point
            (operand,) = operands
            precedence = Precedence.PRODUCT if operand.precedence is Precedence.PRODUCT else Precedence.SIGN
            return Code(f"-{operand.parenthesize(Precedence.PRODUCT)}", precedence)
        case Op.POWER:
            return Code((" ** " if node.operands[0].operands else "**").join(atoms), Precedence.POWER)
        case Op.COMPARE | Op.AND | Op.OR:
            operator = {Op.AND: "&", Op.OR: "|"}.get(node.op, attribute)
            precedence = {Op.AND: Precedence.AND, Op.OR: Precedence.OR}.get(node.op, Precedence.COMPARISON)
            return Code(f" {operator} ".join(x.parenthesize(Precedence.SUM) for x in operands), precedence)
        case Op.SUBSCRIPT:
            return Code(f"{atoms[0]}[..., {attribute.format(*texts[1:])}]")
        case Op.TUPLE:
            return Code(format_tuple(texts))
        case Op.ITEM:
            return Code(f"{atoms[0]}[{attribute}]")
        case Op.CALL:
            return Code(f"{attribute}({', '.join([target.namespace] * target.is_namespace_passed + texts)})")
    default = {Op.CONSTANT: target.constant, Op.PRIMITIVE: target.primitive}.get(node.op)
    template = target.spellings.get(attribute, default) if default else target.spellings[attribute]
    return Code(template.format(*atoms, xp=target.namespace, name=attribute, args=", ".join(texts)))


def schedule_statements(
    definition: Definition, target: Target, varying: Collection[str] = ()
) -> tuple[list[Statement], list[str]]:
    """Return assignments of the shared and the long subexpressions, and the code of each value and each bound.

    Whatever is free of the `varying` inputs has a statement of its own, so that it can be hoisted out of a loop.
    """
    outputs, nodes = (*definition.values, *definition.bounds), list(definition.walk())
    value_nodes: set[Node] = set()
    value_nodes |= {node for value in definition.values for node in value.walk(value_nodes)}
    use_counts = Counter([*outputs, *(operand for node in nodes for operand in node.operands)])
    dependent = {node for node in nodes if not node.inputs.isdisjoint(varying)}
    invariant = {operand for node in dependent for operand in node.operands if operand.inputs} - dependent
    taken_names = {python_name(s.name) for s in definition.inputs} | {*definition.dimensions, *varying}
    taken_names |= {"value", "error_bound", "residual", "xp"}
    codes: dict[Node, Code] = {}
    statements: list[Statement] = []

    def update_code(node: Node) -> None:
        codes[node] = format_node(node, [codes[operand] for operand in node.operands], target)

    def assign_name(node: Node) -> None:
        statements.append(Statement(node, choose_name(node, taken_names, node not in value_nodes), codes[node].text))
        codes[node] = Code(statements[-1].name)

    for node in nodes:
        update_code(node)
        min_length = MIN_NAMED_TERM_LENGTH if node.op is Op.SUM else MIN_NAMED_LENGTH
        while len(codes[node].text) > MAX_EXPRESSION_LENGTH and (
            candidates := [x for x in node.operands if len(codes[x].text) > min_length and x.operands]
        ):
            if codes[longest := max(candidates, key=lambda x: len(codes[x].text))].text.isidentifier():
                break
            assign_name(longest)
            update_code(node)
        is_cheap = node.type.is_python_scalar or node.op is Op.SUBSCRIPT
        if node.operands and not is_cheap and (use_counts[node] > 1 or node in invariant):
            assign_name(node)
    return statements, [codes[output].text for output in outputs]


def _format_return(statements: Sequence[Statement], values: list[str], bounds: list[str], is_tuple: bool) -> list[str]:
    def join_outputs(texts: list[str]) -> str:
        if not is_tuple:
            return fold_sum(texts[0])
        line = format_tuple(texts)
        return line if len(line) <= MAX_EXPRESSION_LENGTH + 8 else f"(\n{fill_items(list(map(fold_sum, texts)))})"

    lines, value, bound = list(map(str, statements)), join_outputs(values), join_outputs(bounds)
    if len(value + bound) <= MAX_EXPRESSION_LENGTH + 12 or (set(bounds) == {"0"} and "\n" in value):
        return [*lines, f"return {value}, {bound}"]
    if len(bound) <= MAX_EXPRESSION_LENGTH:
        return [*lines, f"value = {value}", f"return value, {bound}"]
    return [*lines, f"value = {value}", f"error_bound = {bound}", "return value, error_bound"]


def _format_body(definition: Definition, target: Target) -> list[str]:
    unknown = definition.unknown
    statements, outputs = schedule_statements(definition, target, [unknown] if unknown else [])
    values, bounds = outputs[: len(definition.values)], outputs[len(definition.values) :]
    if not bounds:
        return [*map(str, statements), f"return {fold_sum(values[0])}"]
    if not unknown:
        return _format_return(statements, values, bounds, definition.is_tuple)
    inner = [statement for statement in statements if unknown in statement.node.inputs]
    outer = [str(statement) for statement in statements if statement not in inner]
    body = indent("\n".join(_format_return(inner, values[:1], bounds, False)), "    ")
    residual = f"def residual(xp: Any, {unknown}: Array) -> tuple[Array, Array]:\n{body}"
    call = target.spellings["find_root"].format(xp=target.namespace, args=f"residual, {values[1]}, {values[2]}, ()")
    return [*outer, *[""] * bool(outer), residual, "", f"return {call}"]


def format_inline(definition: Definition, target: Target = NUMPY) -> tuple[str, str] | None:
    """Return the code of a formula's value and of its bound, if they need no statements."""
    statements, outputs = schedule_statements(definition, target)
    if statements or definition.dimensions or definition.unknown or not definition.bounds:
        return None
    count = len(definition.values)
    value, bound = (format_tuple(x) if definition.is_tuple else x[0] for x in (outputs[:count], outputs[count:]))
    return value, bound


def format_definition(definition: Definition, target: Target = NUMPY, mask_target: Target = NUMPY_MASK) -> str:
    """Return the Python function of a formula or a mask."""
    target = mask_target if definition.is_mask else target
    inputs = [python_name(symbol.name) for symbol in definition.inputs]
    lines = [f"{name} = {code}" for name, code in definition.dimensions.items()] + _format_body(definition, target)
    body = "\n".join(lines)
    if target.namespace_factory and re.search(rf"\b{target.namespace}\b", body):
        body = f"{target.namespace} = {target.namespace_factory}({', '.join(inputs)})\n{body}"
    parameters = [f"{target.namespace}: Any"] * target.is_namespace_passed + [f"{name}: Array" for name in inputs]
    returns = "Array" if definition.is_mask else "tuple[Array, Array]"
    return format_function(definition.name, parameters, returns, definition.doc, body)
