"""The Jacobian determinant of θ with respect to the classical parameters, for scalars and arrays of symbolic size."""

import sympy as sp

from expfam_sym.derivation.family import Family
from expfam_sym.symbolic.arrays import Entry, Expr, I, Symmetric, depends_on, get_shape, is_array
from expfam_sym.symbolic.calculus import compute_differential, make_symbol_like
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Domain, Simplex, Sphere
from expfam_sym.symbolic.normal_form import expand_log, to_normal_form
from expfam_sym.symbolic.rational import collect_coefficients
from expfam_sym.symbolic.simplify import simplify_expression
from expfam_sym.symbolic.words import matrix_to_terms, transpose_word, word_to_expr

MAX_DETERMINANT_ORDER = 4  # the cofactor expansion has order! terms


def compute_log_jacobian(family: Family) -> Expr | None:
    """Return log |det ∂θ/∂parameters|, or None if the map is not square or has no supported structure.

    The Jacobian is reduced to block-triangular form. A symmetric matrix is measured by its upper triangle, and a
    point of a simplex by its first k − 1 entries.
    """
    parameters, blocks, ctx = dict(family.spec.parameters), list(family.natural), family.context
    if family.curved or family.unidentifiable or len(parameters) != len(blocks):
        return None
    if any(domain.discrete or isinstance(domain, Sphere) for domain in parameters.values()):
        return None
    terms = []
    while pivot := _find_pivot(blocks, parameters):
        block, parameter = pivot
        blocks.remove(block)
        terms.append(_compute_block_log_jacobian(block, parameter, parameters.pop(parameter), ctx))
    if blocks:
        if len(blocks) > MAX_DETERMINANT_ORDER or any(map(is_array, (*blocks, *parameters))):
            return None
        rows = [[compute_differential(block, {p: sp.S.One}) for p in parameters] for block in blocks]
        terms.append(expand_log(simplify_expression(expand_determinant(rows), ctx), ctx))
    if any(term is None or term.has(sp.Derivative, sp.Subs, sp.meijerg) for term in terms):
        return None
    return simplify_expression(sp.Add(*terms), ctx)


def expand_determinant(rows: list[list[Expr]]) -> Expr:
    """Expand a determinant by cofactors, without simplification. SymPy's `det` can take seconds at order 2."""
    first, *others = rows
    if not others:
        return first[0]
    minors = ([row[:column] + row[column + 1 :] for row in others] for column in range(len(first)))
    return sp.Add(*((-1) ** j * first[j] * expand_determinant(minor) for j, minor in enumerate(minors)))


def _find_pivot(blocks: list[Expr], parameters: dict[Expr, Domain]) -> tuple[Expr, Expr] | None:
    """Return a (block, parameter) pair that is the only nonzero entry in its row or column of the Jacobian."""
    pairs = [(block, p) for block in blocks for p in parameters if depends_on(block, [p])]
    for block, parameter in pairs:
        if sum(b == block for b, _ in pairs) == 1 or sum(p == parameter for _, p in pairs) == 1:
            return block, parameter
    return None


def _compute_block_log_jacobian(block: Expr, parameter: Expr, domain: Domain, ctx: Context) -> Expr | None:
    if not is_array(block) and not is_array(parameter):
        return expand_log(simplify_expression(compute_differential(block, {parameter: sp.S.One}), ctx), ctx)
    if len(get_shape(block)) != len(domain.shape):
        return None
    direction = make_symbol_like(parameter, "_direction")
    change = to_normal_form(compute_differential(block, {parameter: direction}), ctx)
    if isinstance(domain, Simplex):
        return _compute_elementwise_log_jacobian(change, direction, ctx) if block.rows == domain.k - 1 else None
    if block.shape != parameter.shape:
        return None
    log_jacobian = _compute_product_log_jacobian(change, direction, ctx)
    if log_jacobian is None and len(domain.shape) == 1:
        return _compute_elementwise_log_jacobian(change, direction, ctx)
    return log_jacobian


def _compute_elementwise_log_jacobian(change: Expr, direction: Expr, ctx: Context) -> Expr | None:
    """dθᵢ = aᵢ uᵢ + bᵢ uₖ, where uₖ = −Σ uᵢ on a simplex. By the determinant lemma it is Π aᵢ · (1 − Σ bᵢ/aᵢ)."""
    coefficients = collect_coefficients(to_normal_form(Entry(change, I), ctx), lambda e: depends_on(e, [direction]))
    diagonal = coefficients.pop(Entry(direction, I), None)
    is_constrained = change.rows != direction.rows
    coupling = coefficients.pop(Entry(direction, direction.rows), sp.S.Zero) if is_constrained else sp.S.Zero
    if coefficients or diagonal is None:
        return None
    limits = (I, 1, change.rows)
    correction = simplify_expression(1 - sp.Sum(coupling / diagonal, limits), ctx)
    return sp.Sum(expand_log(simplify_expression(diagonal, ctx), ctx), limits) + expand_log(correction, ctx)


def _compute_product_log_jacobian(change: Expr, direction: Expr, ctx: Context) -> Expr | None:
    """dθ = c L U R, with square L and R. For a symmetric U, R must be Lᵀ."""
    (word, scale), *other_terms = matrix_to_terms(change).items()
    indices = [index for index, letter in enumerate(word) if letter.base == direction and not letter.transposed]
    if other_terms or len(indices) != 1 or depends_on(scale, [direction]):
        return None
    left, right = word[: indices[0]], word[indices[0] + 1 :]
    if not all(letter.square for letter in (*left, *right)):
        return None
    row_count, column_count = direction.shape
    log_left, log_right = (
        expand_log(sp.Determinant(word_to_expr(side)), ctx) if side else sp.S.Zero for side in (left, right)
    )
    log_scale = expand_log(scale, ctx)
    if isinstance(direction, Symmetric):
        return (row_count + 1) * (row_count * log_scale / 2 + log_left) if right == transpose_word(left) else None
    return row_count * column_count * log_scale + column_count * log_left + row_count * log_right
