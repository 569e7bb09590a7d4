"""Checks of the design matrices: finite entries, full rank, and an orthonormal basis where XᵀX is ill-conditioned."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import linalg

from expfam_sym.errors import InvalidSpec
from expfam_sym.stats.arrays import Array
from expfam_sym.stats.data.partitions import Partitions
from expfam_sym.stats.linalg import Cholesky
from expfam_sym.stats.regression.rows import Rows

# A column is a combination of the earlier ones if less than this fraction of it is new, as in R's glm.
COLLINEARITY_TOLERANCE = 1e-11
# The same for a sparse design, which is tested through XᵀX and so has half the digits.
GRAM_COLLINEARITY_TOLERANCE = 1e-6
_MAX_LISTED_COLUMNS = 8


class RankDeficientError(InvalidSpec):
    """The columns of a design do not determine their coefficients."""


def check_finite_design(index: int, names: Sequence[str], rows: Rows) -> None:
    for chunk in rows.get_chunks():
        design = chunk.designs[index]
        if not np.isfinite(design if type(design) is np.ndarray else design.data).all():
            row = int(np.argmax(np.isnan(design @ np.zeros(len(names)))))
            values = design[row] if type(design) is np.ndarray else design[[row]].toarray()[0]
            column = int(np.isfinite(values).argmin())
            raise InvalidSpec(f"{chunk.format_label(row)}: {names[column]} is missing or not finite ({values[column]})")


def _update_triangle(triangle: Array, matrix: Array) -> Array:
    return np.linalg.qr(np.vstack([triangle, matrix]), mode="r")


def _compute_triangle(index: int, rows: Rows) -> Array:
    """Return R in the QR decomposition of the weighted design, which does not square its condition number."""
    matrices = (c.designs[index] * np.sqrt(1.0 if c.weights is None else c.weights[:, None]) for c in rows.get_chunks())
    return reduce(_update_triangle, matrices, np.zeros((rows.designs[index].shape[1],) * 2))


def compute_orthonormal_basis(partitions: Partitions[Rows], index: int, names: Sequence[str]) -> Array:
    """Return B such that the columns of X·B are orthonormal. Raise InvalidSpec if those of X are collinear."""
    triangle = reduce(_update_triangle, partitions.apply(partial(_compute_triangle, index)))
    norms = np.hypot.reduce(triangle, axis=0)
    scaled = triangle / np.where(norms, norms, 1)
    if abs(scaled.diagonal()).min() <= COLLINEARITY_TOLERANCE:
        _reject_collinear_columns(scaled, names, COLLINEARITY_TOLERANCE)
    return linalg.solve_triangular(triangle, np.eye(len(names)))


def check_rank(gram: Cholesky, names: Sequence[str]) -> None:
    """Raise InvalidSpec if XᵀX is singular."""
    if not gram.is_regular:
        norms = np.where(gram.norms, gram.norms, 1)
        eigenvalues, eigenvectors = np.linalg.eigh(gram.matrix / norms / norms[:, None])
        eigenvalues[eigenvalues < GRAM_COLLINEARITY_TOLERANCE**2] = 0
        triangle = np.linalg.qr((eigenvectors * np.sqrt(eigenvalues)).T, mode="r")
        _reject_collinear_columns(triangle, names, GRAM_COLLINEARITY_TOLERANCE)


def _reject_collinear_columns(triangle: Array, names: Sequence[str], tolerance: float) -> None:
    """`triangle` is R for columns of unit length. Each dependent column is deleted from it in turn."""
    remaining, messages = list(names), list[str]()
    orthogonal: Any = np.eye(len(names))
    while (
        len(dependent := np.flatnonzero(abs(triangle.diagonal()) <= tolerance)) and len(messages) <= _MAX_LISTED_COLUMNS
    ):
        j = dependent[0]
        multiples = linalg.solve_triangular(triangle[:j, :j], triangle[:j, j]) if j else ()
        others = [name for name, multiple in zip(remaining, multiples, strict=False) if abs(multiple) > 1e-6]
        listed = ", ".join(others[:_MAX_LISTED_COLUMNS]) + ", ..." * (len(others) > _MAX_LISTED_COLUMNS)
        name = remaining.pop(j)
        messages.append(f"{name} is a combination of {listed}" if others else f"{name} is zero in every row")
        if not remaining:
            break
        orthogonal, triangle = linalg.qr_delete(orthogonal, triangle, j, which="col")
    if messages:
        listed = "; ".join(messages[:_MAX_LISTED_COLUMNS]) + "; ..." * (len(messages) > _MAX_LISTED_COLUMNS)
        raise RankDeficientError(f"the columns are collinear, so their coefficients are not determined: {listed}")
