"""Recognize formulas that neither overflow nor underflow in float64 if their inputs are float32."""

import math

from expfam_sym.ir.definition import Definition
from expfam_sym.ir.nodes import Kind, Node, Op
from expfam_sym.ir.primitives import PRIMITIVES

# Each is a bound on |log₁₀| of a magnitude that is neither 0 nor infinite.
FLOAT32_DECADES, FLOAT64_DECADES = 45, 307
CANCELLATION_DECADES = 17  # what a sum of float64 numbers can lose, and more than a constant or a logarithm has


def _bound_decades(node: Node, operands: list[float]) -> float:
    match node.op:
        case Op.INPUT:
            return FLOAT32_DECADES
        case Op.LITERAL:
            return abs(math.log10(abs(float(node.attribute)) or 1)) if node.type.kind is Kind.REAL else 0
        case Op.CONSTANT | Op.COMPARE | Op.AND | Op.OR:
            return CANCELLATION_DECADES
        case Op.NEGATE | Op.SUBSCRIPT:
            return operands[0]
        case Op.SUM:
            return max(operands) + CANCELLATION_DECADES
        case Op.PRODUCT:
            return sum(operands)
        case Op.POWER:
            return abs(float(node.operands[1].attribute)) * operands[0]
        case Op.PRIMITIVE if node.attribute in PRIMITIVES and (degree := PRIMITIVES[node.attribute].degree) is not None:
            return degree * max(operands) + CANCELLATION_DECADES
    return math.inf


def fits_float64(formula: Definition) -> bool:
    """Return whether every step towards the values of `formula` is in the range of float64, for any float32 inputs."""
    decades: dict[Node, float] = {}
    visited: set[Node] = set()
    for node in (node for value in formula.values for node in value.walk(visited)):
        decades[node] = _bound_decades(node, [decades[operand] for operand in node.operands])
    return all(bound < FLOAT64_DECADES for bound in decades.values())
