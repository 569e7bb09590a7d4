"""The likely slip in a false formula: the smallest edit of the claimant's own formula that makes it agree."""

from collections.abc import Callable, Iterator
from itertools import combinations, islice

import sympy as sp

from expfam_sym.symbolic.arrays import Expr, is_array
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.rational import count_nodes
from expfam_sym.verification.claims.read import format_blocks

MAX_EDITS = 150
# A factor or a term with more nodes than this is no slip, but another formula.
MAX_SLIP_LENGTH = 8


def find_slip(claimed: Expr, agrees: Callable[[Expr], bool], factor: Expr, term: Expr) -> str | None:
    """Describe the first edit of `claimed` that `agrees`. Multiplying by `factor` or adding `term` would correct it."""
    for edited, template, *operands in islice(_iterate_edits(claimed, factor, term), MAX_EDITS):
        if edited != claimed and agrees(edited):
            return str(template).format(*(format_blocks([operand]) for operand in operands))
    return None


def _iterate_edits(claimed: Expr, factor: Expr, term: Expr) -> Iterator[tuple[Expr, ...]]:
    """Yield an edited formula, a sentence, and the expressions for its placeholders; the likeliest slips first."""
    yield -claimed, "the sign is wrong"
    if not is_array(claimed) and claimed != 0:
        yield 1 / claimed, "it is the reciprocal of the right formula"
        yield sp.log(claimed), "the logarithm is missing"
        yield sp.exp(claimed), "it is the logarithm of the right formula"
    # SymPy rejects an edited size or index.
    nodes = [e for e in dict.fromkeys(sp.preorder_traversal(claimed)) if isinstance(e, sp.Expr) and not is_array(e)]
    ranges = sp.Tuple(*claimed.atoms(sp.Tuple), *(n for array in claimed.atoms(sp.MatrixSymbol) for n in array.shape))
    nodes = [e for e in nodes if e not in sp.preorder_traversal(ranges)]
    for node in (node for node in nodes if node.is_Add):
        for operand in node.args:
            yield claimed.xreplace({node: node - 2 * operand}), "the term {0} has the wrong sign", operand
            yield claimed.xreplace({node: node - operand}), "the term {0} should not be there", operand
    for call in (node for node in nodes if isinstance(node, sp.exp)):
        yield claimed.xreplace({call: 1 / call}), "the exponent {0} has the wrong sign", call.args[0]
    symbols = sorted((s for s in claimed.free_symbols if not is_array(s) and not s.is_integer), key=str)
    for left, right in combinations(symbols, 2):
        yield substitute(claimed, {left: right, right: left}), "{0} and {1} are exchanged", left, right
    pairs = {s: q for s in symbols for q in symbols if q.name == f"{s.name}_q"}
    yield substitute(claimed, pairs | {q: s for s, q in pairs.items()}), "the two distributions are exchanged"
    for symbol in symbols:
        for value in (-symbol, 1 / symbol, symbol**2, sp.sqrt(symbol), symbol + 1, symbol - 1, 1 - symbol):
            yield substitute(claimed, {symbol: value}), "{0} should be {1} throughout", symbol, value
    for node in (node for node in nodes if node.is_Mul):
        for operand in node.args:
            yield claimed.xreplace({node: node / operand}), "the factor {0} should not be there", operand
    is_short = factor is not sp.nan and count_nodes(factor) <= min(MAX_SLIP_LENGTH, count_nodes(term))
    if is_short and not factor.has(sp.nan, sp.zoo, sp.oo, 1 / claimed):
        yield claimed * factor, "a factor {0} is missing", factor
    if count_nodes(term) <= MAX_SLIP_LENGTH and not term.has(sp.nan, sp.oo, -claimed):
        yield claimed + term, "the term {0} is missing", term
    for node in (node for node in nodes if node is not claimed and not node.is_Number):
        edited_nodes = [-node, 2 * node, node / 2, node**2]
        edited_nodes += [node.base ** (node.exp + step) for step in (1, -1)] if node.is_Pow else []
        for edited in edited_nodes:
            yield claimed.xreplace({node: edited}), "{0} should be {1}", node, edited
