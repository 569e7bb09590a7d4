"""The coefficients of a fitted regression, and inference on them. What is costly is computed on first use."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from expfam_sym.errors import InvalidSpec
from expfam_sym.stats.arrays import Array, stack_columns
from expfam_sym.stats.data.partitions import get_first_partition
from expfam_sym.stats.linalg import Cholesky
from expfam_sym.stats.regression import inference
from expfam_sym.stats.regression.constants import Constant, describe_constants
from expfam_sym.stats.regression.diagnosis import Problem
from expfam_sym.stats.regression.estimation import Penalty, estimate_dispersion
from expfam_sym.stats.regression.inference import CovarianceType
from expfam_sym.stats.regression.natural_model import NaturalModel
from expfam_sym.stats.regression.parameter_model import ParameterModel
from expfam_sym.stats.regression.rows import Rows
from expfam_sym.stats.regression.solver import Solution


@dataclass(frozen=True)
class Labels:
    """How results are labelled.

    Attributes
    ----------
    uses_pandas
        Whether the design came from a frame, so that results are pandas objects.
    names_parameters
        Whether the caller named a parameter for each design, so that a coefficient is "parameter:term".
    response_names
        The columns of the response, if it has names.
    levels
        The classes of a response of labels. The first is the reference.
    """

    uses_pandas: bool
    names_parameters: bool
    response_names: list[str] | None = None
    levels: list[Any] | None = None


class LikelihoodRatioTest(NamedTuple):
    statistic: float
    pvalue: float
    df: int


class Estimate:
    """The part of `Regression` that concerns the coefficients. Names follow statsmodels."""

    def __init__(
        self, problem: Problem, solution: Solution, labels: Labels, cov_type: CovarianceType, penalty: Penalty | None
    ) -> None:
        self._problem, self._solution, self._labels = problem, solution, labels
        self._objective, self._model = problem.objective, problem.objective.model
        self._coefficients = problem.restore_coefficients(solution.coefficients)
        self.cov_type, self.penalty, self.levels = cov_type, penalty, labels.levels
        self.iterations, self.nobs = solution.iteration_count, problem.objective.row_count
        self.link, self.has_dispersion = self._model.link_name, self._model.has_dispersion
        if isinstance(self.link, dict) and not labels.names_parameters:
            (self.link,) = self.link.values()

    @cached_property
    def _order(self) -> Array:
        """The solver's index of each coefficient, and then of each constant."""
        layout, indices = self._objective.layout, np.arange(len(self._coefficients))
        pairs = sorted(zip(layout.design_indices, layout.slices, strict=True), key=lambda pair: pair[0] is None)
        return indices if len(pairs) == 1 else np.concatenate([indices[span] for _, span in pairs])

    @cached_property
    def _coefficient_count(self) -> int:
        return len(self._coefficients) - self._model.design_indices.count(None)

    @cached_property
    def _first_row(self) -> Rows:
        return get_first_partition(self._objective.partitions).select([0])

    @cached_property
    def terms(self) -> list[str]:
        """The row labels of `params`."""
        model, names = self._model, self._problem.term_names
        if not self._labels.names_parameters:
            return list(names[0])
        pairs = zip(model.predictor_names, model.design_indices, strict=True)
        return [f"{name}:{term}" for name, index in pairs if index is not None for term in names[index]]

    @cached_property
    def entries(self) -> list[str]:
        """The column labels of `params` for a vector response, which has one for each regressed entry of θ."""
        model, names = self._model, self._labels.response_names
        if self.levels:
            return [str(level) for level in self.levels[1:]]
        if not isinstance(model, NaturalModel):
            return (names or ["y"])[:1]
        count = model.regressed_count
        has_entry_names = (
            names and (model.regresses_response or len(model.info.blocks) == 1) and len(names) - count in (0, 1)
        )
        return (names if names and has_entry_names else model.predictor_names)[:count]

    @property
    def df_resid(self) -> int:
        if self.penalty:
            return self.nobs - int(np.count_nonzero(self._coefficients))
        return self.nobs - (len(self._coefficients) if isinstance(self._model, ParameterModel) else len(self.terms))

    @cached_property
    def dispersion(self) -> float:
        """Pearson's χ² over the residual degrees of freedom, for a family in dispersion form; otherwise 1."""
        return (
            estimate_dispersion(self._objective, self._solution.coefficients, self.df_resid)
            if self.has_dispersion
            else 1.0
        )

    @cached_property
    @np.errstate(all="ignore")
    def _information(self) -> Cholesky:
        if self.penalty:
            raise InvalidSpec("a penalised estimate is biased, so it has no standard errors, intervals or tests")
        return inference.compute_information(self._objective, self._solution)

    @cached_property
    @np.errstate(all="ignore")
    def _covariance_root(self) -> tuple[Array, float]:
        """S, where S Sᵀ is the covariance in the order of `_order`, and the degrees of freedom of a t statistic."""
        degrees_of_freedom = self.df_resid
        if self.penalty:
            root = np.full((len(self._coefficients), 1), np.nan)
        elif self.cov_type is CovarianceType.NONROBUST:
            root = self._information.compute_inverse_root()
            root = root * self.dispersion**0.5 if self.has_dispersion else root
        else:
            root, count = inference.compute_sandwich_root(
                self._objective, self._solution.coefficients, self._information, self.cov_type
            )
            degrees_of_freedom = count - 1 if self.cov_type is CovarianceType.CLUSTER else degrees_of_freedom
        return self._problem.restore_coefficients(root)[self._order], degrees_of_freedom

    @cached_property
    @np.errstate(all="ignore")
    def _standard_errors(self) -> Array:
        # The squares of a root's entries may overflow or underflow where their norm does not.
        root = self._covariance_root[0]
        errors = np.sqrt(np.einsum("ij,ij->i", root, root))
        return (
            errors if all(1e-140 < error < 1e140 for error in errors.tolist()) else np.hypot.reduce(root, 1, initial=0)
        )

    def cov_params(self) -> Array:
        """Return the covariance of the coefficients of each entry or parameter in turn, and then of the constants."""
        root, count = self._covariance_root[0].copy(), self._coefficient_count
        if isinstance(self._model, ParameterModel):
            known, constants = self._first_row.family.select(0).known, self._coefficients[self._order[count:]]
            links = (
                link for link, index in zip(self._model.links, self._model.design_indices, strict=True) if index is None
            )
            for row, link, value in zip(root[count:], links, constants, strict=True):
                row *= link.differentiate(value, known)[1]
        return root @ root.T

    def _label_by_term(self, values: Array) -> Any:
        matrix = values[: self._coefficient_count].reshape(-1, len(self.terms)).T
        if matrix.shape[1] == 1:
            return pd.Series(matrix[:, 0], self.terms) if self._labels.uses_pandas else matrix[:, 0].copy()
        return pd.DataFrame(matrix, self.terms, self.entries) if self._labels.uses_pandas else matrix.copy()

    @property
    def params(self) -> Any:
        return self._label_by_term(self._coefficients[self._order])

    @property
    def bse(self) -> Any:
        return self._label_by_term(self._standard_errors)

    @property
    def tvalues(self) -> Any:
        """Each coefficient over its standard error: a t statistic if `has_dispersion`, and otherwise a z statistic."""
        with np.errstate(all="ignore"):
            return self.params / self.bse

    zvalues = tvalues

    @property
    def pvalues(self) -> Any:
        lower_tail = -abs(self.tvalues)
        return 2 * (
            special.stdtr(self._covariance_root[1], lower_tail) if self.has_dispersion else special.ndtr(lower_tail)
        )

    def _compute_intervals(self, alpha: float, method: str, positions: slice) -> Array:
        if not 0 < alpha < 1 or method not in ("wald", "profile"):
            raise InvalidSpec(
                f"an interval needs 0 < alpha < 1 and the method 'wald' or 'profile', not {alpha} and {method!r}"
            )
        quantile = -(
            special.stdtrit(self._covariance_root[1], alpha / 2) if self.has_dispersion else special.ndtri(alpha / 2)
        )
        indices = self._order[positions]
        if method == "wald":
            return self._coefficients[indices, None] + quantile * np.outer(self._standard_errors[positions], [-1, 1])
        if self.cov_type is not CovarianceType.NONROBUST:
            raise InvalidSpec(
                f"a profile interval relies on the model's variance, so it cannot use cov_type={self.cov_type.value!r}"
            )
        root, cutoff = self._information.compute_inverse_root(), quantile * self.dispersion**0.5
        functionals, covariance = self._problem.restore_coefficients(np.eye(len(root)))[indices], root @ root.T
        bounds = [
            inference.compute_profile_bounds(self._objective, self._solution.coefficients, covariance, f, cutoff)
            for f in functionals
        ]
        return np.reshape(bounds, (-1, 2))

    def conf_int(self, alpha: float = 0.05, method: str = "wald") -> Any:
        """Return the lower and upper bound of each coefficient, in the order of `cov_params`.

        Parameters
        ----------
        alpha
            One minus the confidence level.
        method
            "wald", or "profile" to invert the likelihood-ratio test.
        """
        bounds = self._compute_intervals(alpha, method, slice(self._coefficient_count))
        index = self.terms if len(bounds) == len(self.terms) else pd.MultiIndex.from_product([self.entries, self.terms])
        return pd.DataFrame(bounds, index, ["lower", "upper"]) if self._labels.uses_pandas else bounds

    def _describe_constants(self, alpha: float = 0.05, method: str = "wald") -> dict[str, Constant]:
        positions = slice(self._coefficient_count, None)
        if self._coefficient_count == len(self._coefficients):
            return {}
        eta = self._objective.layout.compute_predictors(self._first_row, self._solution.coefficients)
        bounds = self._compute_intervals(alpha, method, positions)
        return describe_constants(self._model, self._first_row, eta, self._covariance_root[0][positions], bounds)

    @cached_property
    def constants(self) -> dict[str, tuple[float, float]]:
        """The estimate and the standard error of each parameter that has no formula."""
        return {
            name: (constant.estimate, constant.standard_error) for name, constant in self._describe_constants().items()
        }

    def conf_int_constants(self, alpha: float = 0.05, method: str = "wald") -> dict[str, tuple[float, float]]:
        """Return the interval of each of the `constants`. The arguments are those of `conf_int`."""
        return {
            name: (float(c.bounds[0]), float(c.bounds[1]))
            for name, c in self._describe_constants(alpha, method).items()
        }

    @property
    def _is_least_squares(self) -> bool:
        return self.has_dispersion and self._model.has_exact_hessian and self.link == "identity"

    @cached_property
    def llf(self) -> float:
        """The log-likelihood. As in statsmodels, it is at the estimated dispersion, or at RSS/n for least squares."""
        dispersion, model = self.deviance / self.nobs if self._is_least_squares else self.dispersion, self._model
        if not dispersion:
            return np.inf
        return sum(
            self._objective.apply(
                lambda rows, eta: model.compute_log_likelihood(rows, eta, dispersion), self._solution.coefficients
            )
        )

    @cached_property
    def deviance(self) -> float:
        """Twice the log-likelihood that a free θ in every row would gain, at unit dispersion and the same constants.

        It is infinite where one observation has no maximum of its own, and nan for a model of named parameters.
        """
        model = self._model
        return sum(
            self._objective.apply(
                lambda rows, eta: rows.compute_total(model.compute_deviances(rows, eta)), self._solution.coefficients
            )
        )

    @property
    def _parameter_count(self) -> float:
        return np.nan if self.penalty else len(self._coefficients) + self.has_dispersion

    @property
    def aic(self) -> float:
        """As in R, an estimated dispersion counts as a parameter."""
        return 2 * (self._parameter_count - self.llf)

    @property
    def bic(self) -> float:
        return float(self._parameter_count * np.log(self.nobs) - 2 * self.llf)

    @cached_property
    def _response_total(self) -> float:
        return sum(self._objective.partitions.apply(lambda rows: rows.compute_total(abs(stack_columns(rows.y)).sum(1))))

    def compare_lr_test(self, restricted: Estimate) -> LikelihoodRatioTest:
        """Test a nested model of the same rows against this one. The p-value is that of χ².

        With a dispersion, except for least squares, the statistic is the difference in deviance over this model's
        dispersion, as in R's `anova`.
        """
        if self.penalty or restricted.penalty:
            raise InvalidSpec("a likelihood-ratio test needs two fits without a penalty")
        if self.nobs != restricted.nobs or not np.isclose(self._response_total, restricted._response_total, 1e-10, 0):
            raise InvalidSpec(
                f"the two models were fitted to different responses or weights ({self.nobs} and {restricted.nobs} rows)"
            )
        df = int(self._parameter_count - restricted._parameter_count)
        statistic = 2 * (self.llf - restricted.llf)
        if self.has_dispersion and restricted.has_dispersion and not self._is_least_squares:
            statistic = (restricted.deviance - self.deviance) / self.dispersion
        if df < 1 or statistic < -1e-9 * abs(self.llf):
            raise InvalidSpec(f"the restricted model is not nested in this one: df={df}, statistic={statistic:.6g}")
        return LikelihoodRatioTest(max(statistic, 0.0), float(special.chdtrc(df, max(statistic, 0.0))), df)
