"""The penalised negative log-likelihood as a function of the coefficients, summed over partitions of rows."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from expfam_sym.stats.arrays import Array
from expfam_sym.stats.data.partitions import Partitions
from expfam_sym.stats.linalg import Cholesky, compute_cross_product
from expfam_sym.stats.regression.model import Curvature, Model, Predictors, RowTerms
from expfam_sym.stats.regression.rows import Rows


class LikelihoodState(NamedTuple):
    """`loss` includes the penalty; `score` is the negative gradient of its smooth part."""

    coefficients: Array
    loss: float
    score: Array
    information: Cholesky


class Layout:
    """The coefficients of each predictor in turn, as one vector. A constant predictor has one coefficient."""

    def __init__(self, model: Model, column_counts: Sequence[int]) -> None:
        self.design_indices, self.offset_indices = model.design_indices, model.offset_indices
        counts = [1 if index is None else column_counts[index] for index in model.design_indices]
        stops = list(itertools.accumulate(counts))
        self.slices = [slice(stop - count, stop) for stop, count in zip(stops, counts, strict=True)]
        self.size = stops[-1]
        self.are_dimensionless = list(map(model.is_dimensionless, range(len(counts))))

    def get_designs(self, rows: Rows) -> list[Any]:
        return [None if index is None else rows.designs[index] for index in self.design_indices]

    def multiply(self, rows: Rows, coefficients: Array) -> list[Array]:
        """Return Xβ for each predictor, without the offset."""
        return [
            coefficients[indices.start] if index is None else rows.designs[index] @ coefficients[indices]
            for index, indices in zip(self.design_indices, self.slices, strict=True)
        ]

    def compute_predictors(self, rows: Rows, coefficients: Array) -> Predictors:
        eta = self.multiply(rows, coefficients)
        if rows.offset is not None:
            for column, index in enumerate(self.offset_indices):
                eta[index] = eta[index] + rows.offset[:, column % rows.offset.shape[1]]
        return eta

    def sum_scores(self, rows: Rows, scores: Sequence[Array]) -> Array:
        """Return the derivatives in the coefficients, from each row's derivatives in the predictors."""
        sums = [
            [rows.compute_total(score)]
            if design is None
            else _broadcast_to_rows(rows.apply_weights(score), rows) @ design
            for design, score in zip(self.get_designs(rows), scores, strict=True)
        ]
        return sums[0] if len(sums) == 1 and type(sums[0]) is np.ndarray else np.concatenate(sums)

    def sum_information(self, rows: Rows, information: Any) -> Array:
        """Return the information on the coefficients, from each row's upper triangle on the predictors."""
        designs = self.get_designs(rows)
        if len(designs) == 1 and designs[0] is not None:
            return compute_cross_product(designs[0], rows.apply_weights(information[0][0]), designs[0])
        matrix = np.empty((self.size, self.size))
        for a, b in itertools.combinations_with_replacement(range(len(designs)), 2):
            left, right, entry = designs[a], designs[b], information[a][b]
            if left is None and right is None:
                block = np.array([[rows.compute_total(entry)]])
            elif left is None or right is None:
                products = _broadcast_to_rows(rows.apply_weights(entry), rows) @ (right if left is None else left)
                block = products[None] if left is None else products[:, None]
            else:
                block = compute_cross_product(left, rows.apply_weights(entry), right)
            matrix[self.slices[a], self.slices[b]], matrix[self.slices[b], self.slices[a]] = block, block.T
        return matrix


def _broadcast_to_rows(values: Array, rows: Rows) -> Array:
    return values if type(values) is np.ndarray and values.ndim else np.full(rows.row_count, values)


type Evaluator = Callable[[Rows, Predictors, Curvature], RowTerms]
type _Sums = tuple[float, Array, Array]


@np.errstate(all="ignore")
def _sum_partition(
    evaluate: Evaluator, layout: Layout, coefficients: Array, curvature: Curvature, rows: Rows
) -> _Sums | None:
    total = None
    for chunk in rows.get_chunks(len(layout.slices)):
        loss, scores, information = evaluate(chunk, layout.compute_predictors(chunk, coefficients), curvature)
        if curvature is Curvature.NONE:
            sums = 0.0, layout.sum_scores(chunk, scores), 0.0
        elif not math.isfinite(loss := chunk.compute_total(loss)):
            return None
        else:
            if curvature is Curvature.OUTER_PRODUCT:
                information = [[left * right for right in scores] for left in scores]
            elif curvature is Curvature.DAMPING:
                means = np.array(list(map(chunk.compute_total, scores))) / chunk.compute_total(1.0)
                information = np.diag(np.nan_to_num(abs(means)) * layout.are_dimensionless)
            sums = loss, layout.sum_scores(chunk, scores), layout.sum_information(chunk, information)
        total = sums if total is None else _add_sums(total, sums)
    return total


def _add_sums(left: _Sums | None, right: _Sums | None) -> _Sums | None:
    return None if left is None or right is None else (left[0] + right[0], left[1] + right[1], left[2] + right[2])


@dataclass
class Objective:
    """Σ wᵢ·lossᵢ + Σ l1ⱼ|βⱼ| + Σ l2ⱼβⱼ²/2.

    Attributes
    ----------
    evaluate_rows
        `model.evaluate`, or a wrapper of it.
    scale
        The total weight times the dispersion. A change in the loss divided by this is a log-likelihood per row.
    """

    model: Model
    evaluate_rows: Evaluator
    layout: Layout
    partitions: Partitions[Rows]
    row_count: int
    scale: float
    l1: Array = None
    l2: Array = None

    def _sum_terms(self, coefficients: Array, curvature: Curvature) -> _Sums | None:
        function = partial(_sum_partition, self.evaluate_rows, self.layout, coefficients, curvature)
        return reduce(_add_sums, self.partitions.apply(function))

    def evaluate(self, coefficients: Array, curvature: Curvature = Curvature.STEP) -> LikelihoodState | None:
        """Make one pass over the rows. Return None outside the parameter space."""
        sums = self._sum_terms(coefficients, curvature)
        if sums is None or not math.isfinite(sum(sums[1].tolist())):
            return None
        loss, score, information = sums
        if self.l2 is not None:
            loss += self.l2 @ coefficients**2 / 2 + (0 if self.l1 is None else self.l1 @ abs(coefficients))
            score, information = score - self.l2 * coefficients, information + np.diag(self.l2)
        return LikelihoodState(coefficients, loss, score, Cholesky(information))

    def compute_score(self, coefficients: Array) -> Array:
        sums = self._sum_terms(coefficients, Curvature.NONE)
        assert sums is not None
        return sums[1] if self.l2 is None else sums[1] - self.l2 * coefficients

    def apply[R](self, function: Callable[[Rows, Predictors], R], coefficients: Array) -> Iterable[R]:
        """Return `function(rows, eta)` for each partition."""
        return self.partitions.apply(partial(_apply_to_predictors, function, self.layout, coefficients))


@np.errstate(all="ignore")
def _apply_to_predictors[R](
    function: Callable[[Rows, Predictors], R], layout: Layout, coefficients: Array, rows: Rows
) -> R:
    return function(rows, layout.compute_predictors(rows, coefficients))
