"""Summation and quadrature rules that estimate their own error, and a density evaluated on such a rule."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.evaluate import Assignment
from expfam_sym.verification.accuracy.arrays import EPS, FloatArray, IndexArray, Mask
from expfam_sym.verification.accuracy.batch import BatchEvaluator

# A log-density is discarded if its rounding error exceeds MAX_LOG_ERROR and it has fewer than five correct digits.
MAX_LOG_ERROR = 1e-2
MIN_LOG_TO_ERROR_RATIO = 1e5
NEGLIGIBLE_WEIGHT = 1e-30  # an integrand may overflow at a node with a smaller weight
MIN_TRUNCATION_ERROR = 1e-3  # a rule with a smaller relative error has not cut off the bulk of the mass
# The integral diverges if the log-terms vary by more than this over the nodes next to the end of the rule.
MIN_DIVERGENT_LOG_RANGE = 8
DIVERGENCE_NODE_COUNT = 40
STANDARD_ERROR_COUNT = 8  # in a Monte Carlo error bar; the standard error itself comes from only a few groups
# The offset between the nodes of successive seeds, as a fraction of the step. Its multiples rarely coincide modulo 1.
SEED_SHIFT = 0.37


class RuleKind(Enum):
    DIRECT_SUM = auto()
    QUADRATURE = auto()
    MONTE_CARLO = auto()


@dataclass(frozen=True)
class QuadratureRule:
    """The approximation ∫ g ≈ Σ exp(log_weight) g(columns)."""

    kind: RuleKind
    columns: dict[Expr, FloatArray]
    log_weight: FloatArray
    group: IndexArray  # each group from 1 up is a coarser rule by itself; group 0 is summed exactly
    relative_error: FloatArray  # from truncation and rounded nodes, as a multiple of the node's term
    # Univariate rules only, whose nodes are in order: the relative error to add where a neighbour cannot be evaluated.
    truncation_error: FloatArray | None = None
    group_count: int = 0  # including the groups that have lost all their nodes

    def select_nodes(self, mask: Mask) -> QuadratureRule:
        return replace(
            self,
            columns={x: column[mask] for x, column in self.columns.items()},
            log_weight=self.log_weight[mask],
            group=self.group[mask],
            relative_error=self.relative_error[mask],
        )


class Estimate(NamedTuple):
    """Values, conservative estimates of their errors, and the sums of the magnitudes of their terms."""

    value: FloatArray
    error: FloatArray
    scale: FloatArray


def compute_log_density(density: Expr, batch: BatchEvaluator) -> tuple[FloatArray, FloatArray]:
    """Return log |density|, which is nan where rounding destroys it, and its rounding error."""
    _, log, error_scale = (np.broadcast_to(field, batch.node_count) for field in batch.evaluate_log(density))
    error = np.where(np.isfinite(log), 4 * EPS * error_scale, 0)
    is_inaccurate = (log == np.inf) | ((error > MAX_LOG_ERROR) & ~(np.abs(log) > MIN_LOG_TO_ERROR_RATIO * error))
    return np.where(is_inaccurate, np.nan, log), np.minimum(np.nan_to_num(error), 1)


class DiscretizedDensity:
    """A density, which need not have mass 1, on the nodes of `rule`. The `probabilities` of the nodes sum to 1."""

    def __init__(self, density: Expr, assignment: Assignment, rule: QuadratureRule) -> None:
        self.rule, self.batch = rule, BatchEvaluator(assignment, rule.columns)
        self.log_density, rounding_error = compute_log_density(density, self.batch)
        is_missing = np.isnan(self.log_density)
        self._term_errors = rule.relative_error + rounding_error
        if rule.truncation_error is not None:
            padded = np.pad(is_missing, 1)
            self._term_errors = self._term_errors + np.where(padded[:-2] | padded[2:], rule.truncation_error, 0)
        self.log_terms = np.where(is_missing, -np.inf, self.log_density + rule.log_weight)
        max_log_term = self.log_terms.max()
        terms = np.exp(self.log_terms - max_log_term)
        self.probabilities: FloatArray = terms / terms.sum()
        self.log_mass = float(max_log_term + np.log(terms.sum()))

    @cached_property
    def error(self) -> float:
        """The relative error of the mass."""
        return float(np.nan_to_num(self._estimate_error(self.probabilities), nan=np.inf))

    @property
    def is_divergent(self) -> bool:
        """Whether a univariate rule ends at its largest term, with the terms still growing fast."""
        peak, truncation_error = int(self.log_terms.argmax()), self.rule.truncation_error
        if truncation_error is None or self.error <= MIN_TRUNCATION_ERROR:
            return False
        neighbors = self.log_terms[max(peak - DIVERGENCE_NODE_COUNT, 0) : peak + DIVERGENCE_NODE_COUNT + 1]
        neighbors = neighbors[np.isfinite(neighbors)]
        ends_at_peak = self._term_errors[peak] >= truncation_error[peak]
        return bool(ends_at_peak and len(neighbors) and np.ptp(neighbors) > MIN_DIVERGENT_LOG_RANGE)

    def compute_means(self, table: FloatArray) -> Estimate:
        """Return the expectation of each column of `table`, which has a row for each node."""
        probabilities, estimates = self.probabilities, []
        for column in np.reshape(table, (len(probabilities), -1)).T:
            values = np.where(np.isfinite(column) | (probabilities > NEGLIGIBLE_WEIGHT), column, 0)
            mean = probabilities @ values
            error = self._estimate_error(probabilities * (values - mean))
            estimates.append((mean, error, probabilities @ np.abs(values)))
        return Estimate(*np.array(estimates).T)

    def _estimate_error(self, terms: FloatArray) -> float:
        group_sums = np.bincount(self.rule.group, terms, self.rule.group_count + 1)[1:]
        node_error = self._term_errors @ np.abs(terms)
        if self.rule.kind is RuleKind.MONTE_CARLO:
            # The standard error is too small where a few samples dominate the sum, so add the largest term too.
            sampling_error = STANDARD_ERROR_COUNT * group_sums.std(ddof=1) * len(group_sums) ** 0.5
            return float(node_error + sampling_error + 4 * np.abs(terms).max())
        return float(node_error + (2 * len(group_sums) * np.ptp(group_sums) if len(group_sums) else 0))
