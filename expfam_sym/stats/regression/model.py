"""The interface between a response distribution and the solver."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from expfam_sym.errors import InvalidSpec
from expfam_sym.stats.arrays import Array, stack_columns
from expfam_sym.stats.data.partitions import Partitions
from expfam_sym.stats.regression.rows import Rows

#: One value for each linear predictor: a vector over the rows, or a number if the predictor is a constant.
type Predictors = Sequence[Array]


class Curvature(Enum):
    """The information matrix that an evaluation returns."""

    #: Neither a matrix nor the loss.
    NONE = auto()
    #: The matrix for steps: the Hessian if `Model.has_exact_hessian`, and otherwise the expected information.
    STEP = auto()
    #: The expected information where the family has it in closed form, and otherwise the Hessian.
    #: The loss and the score may be omitted, as zeros.
    EXPECTED = auto()
    #: The sum of the outer products of the rows' scores, which is never indefinite.
    OUTER_PRODUCT = auto()
    #: A diagonal in the predictors: the magnitude of the mean score of each one that is dimensionless.
    DAMPING = auto()


class RowTerms(NamedTuple):
    """Each row's −log f up to a constant, the derivatives of log f in η, and `information[a][b]` for a ≤ b."""

    loss: Array
    score: Any
    information: Any


class Start(NamedTuple):
    """A value of each predictor that suits the pooled rows, and their dispersion about it."""

    predictors: Array
    dispersion: float = 1.0


class Model(ABC):
    """The likelihood of a row as a function of its linear predictors.

    Attributes
    ----------
    predictor_names
        As messages and summaries name them.
    design_indices
        The index in `Rows.designs` of each predictor's design, or None for a constant.
    offset_indices
        The predictors to which the offset is added.
    """

    predictor_names: list[str]
    design_indices: list[int | None]
    offset_indices: Sequence[int] = (0,)
    link_name: Any
    has_exact_hessian = False
    has_dispersion = False
    #: Whether an evaluation without the information costs much less than one with it.
    has_cheap_score = False
    information_name = "expected"
    information_is_semidefinite = True

    @abstractmethod
    def evaluate(self, rows: Rows, eta: Predictors, curvature: Curvature) -> RowTerms:
        """Return the unweighted terms. The loss is nan or infinite outside the parameter space."""

    @abstractmethod
    def propose_starts(self, partitions: Partitions[Rows]) -> Iterator[Start]:
        """Yield starting values, the best first."""

    @abstractmethod
    def get_bounds(self) -> list[tuple[float, float]]:
        """Return an interval for each predictor, outside which the parameters are invalid."""

    @abstractmethod
    def compute_parameters(self, rows: Rows, eta: Predictors, dispersion: float) -> Sequence[Array]:
        """Return the classical parameters of each row."""

    @abstractmethod
    def compute_log_likelihood(self, rows: Rows, eta: Predictors, dispersion: float) -> float: ...

    @abstractmethod
    def format_equations(self) -> list[tuple[str, int | None]]:
        """Return each left side in the spec's parameters, with the index of its design or None for a constant."""

    def compute_mean(self, rows: Rows, eta: Predictors) -> Array:
        """Return E[y] as a matrix."""
        return self._compute_moment("mean", rows, eta)

    def compute_variance(self, rows: Rows, eta: Predictors) -> Array:
        """Return the variance of each entry of y, at unit dispersion."""
        return self._compute_moment("variance", rows, eta)

    def _compute_moment(self, name: str, rows: Rows, eta: Predictors) -> Array:
        try:
            parameters = self.compute_parameters(rows, eta, 1.0)
            return stack_columns(rows.family.call_function(name, *parameters))
        except (ValueError, NotImplementedError) as error:
            raise InvalidSpec(f"cannot compute the {name} of the response: {error}") from error

    def compute_deviances(self, rows: Rows, eta: Predictors) -> Array:
        """Return each row's unweighted deviance, or nan if the model has no saturated counterpart."""
        return np.full(rows.row_count, np.nan)

    def is_dimensionless(self, index: int) -> bool:
        """Return True if predictor `index` is on a logarithmic scale, so that its changes have no unit."""
        return False

    def describe_limit(self, index: int, direction: float) -> str | None:
        """Say what happens to a classical parameter as predictor `index` tends to ±∞ or to its bound."""
        return None
