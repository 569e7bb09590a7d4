"""vec(X) and A ⊗ B, defined by their entries, so that whatever handles `Each` handles them too."""

import sympy as sp

from expfam_sym.symbolic.arrays import Each, Entry, Expr, I, J, get_shape, substitute_indices


def _split_index(index: Expr, inner_length: Expr) -> tuple[Expr, Expr]:
    """Return the block that a flat `index` lies in, and its index inside that block. All count from 1."""
    # The half keeps the quotient away from the integers, where a rounding error would change its floor.
    earlier_block_count = sp.floor((index - sp.S.Half) / inner_length)
    return earlier_block_count + 1, index - inner_length * earlier_block_count


def make_vec(matrix: Expr) -> Expr:
    """Return the columns of `matrix`, stacked into one vector."""
    column, row = _split_index(I, matrix.rows)
    return Each(Entry(matrix, row, column), (I, 1, matrix.rows * matrix.cols))


def make_kronecker(left: Expr, right: Expr) -> Expr:
    """Return the Kronecker product of two matrices."""
    rows, columns = _split_index(I, right.rows), _split_index(J, right.cols)
    body = Entry(left, rows[0], columns[0]) * Entry(right, rows[1], columns[1])
    return Each(body, (I, 1, left.rows * right.rows), (J, 1, left.cols * right.cols))


def match_vec(array: Expr) -> Expr | None:
    """Return X if the `Each` is vec(X)."""
    matrix = array.body.args[0] if isinstance(array.body, Entry) else sp.S.Zero
    return matrix if len(get_shape(matrix)) == 2 and _is_same_array(array, make_vec(matrix)) else None


def match_kronecker(array: Expr) -> tuple[Expr, Expr] | None:
    """Return A and B if the `Each` is A ⊗ B."""
    matrices = [factor.args[0] for factor in array.body.args if isinstance(factor, Entry) and len(factor.args) == 3]
    if len(matrices) != 2 or not array.body.has(sp.floor):
        return None
    pairs = ((matrices[0], matrices[1]), (matrices[1], matrices[0]))
    return next((pair for pair in pairs if _is_same_array(array, make_kronecker(*pair))), None)


def _is_same_array(array: Expr, template: Expr) -> bool:
    indices = dict(zip((limit[0] for limit in array.limits), (I, J), strict=False))
    difference = substitute_indices(array.body, indices) - template.body
    return bool(array.shape == template.shape and sp.expand(difference) == 0)
