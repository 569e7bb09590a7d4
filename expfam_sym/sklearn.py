"""A scikit-learn estimator for any family. Importing this module needs scikit-learn."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from expfam_sym.api import load_likelihood_module
from expfam_sym.errors import InvalidSpec
from expfam_sym.stats import fit_glm
from expfam_sym.stats.info import get_family_info
from expfam_sym.stats.regression.conditioning import RankDeficientError

# scikit-learn's estimators accept collinear columns. They get this ridge penalty, relative to the largest square.
COLLINEAR_ALPHA = 1e-10


class ExpFamRegressor(RegressorMixin, BaseEstimator):
    """Regression with any univariate family as the response.

    Parameters
    ----------
    family
        A catalog name, a spec file, a mapping with a spec's keys, a derivation or a generated module.
    link
        The link on E[y] or, with `parameter`, on that parameter.
    alpha, l1_ratio
        The elastic net, on the scale of `PoissonRegressor` and `ElasticNet`. The intercept is not penalised.
    parameter
        The spec's parameter to regress. By default, the family's conventional model is fitted.
    known
        The values of the family's known constants.
    fit_intercept
        Whether to add a column of ones.

    Attributes
    ----------
    coef_, intercept_
        The coefficients.
    result_
        The `Regression`, with the constants and, without a penalty, the standard errors.

    Examples
    --------
    >>> model = ExpFamRegressor("poisson").fit([[0.0], [1.0]], [3, 6])
    >>> model.predict([[2.0]]).round(6)
    array([12.])
    """

    def __init__(
        self,
        family: Any,
        link: str | None = None,
        alpha: float = 0,
        l1_ratio: float = 0,
        *,
        parameter: str | None = None,
        known: dict[str, Any] | None = None,
        fit_intercept: bool = True,
    ) -> None:
        self.family, self.link, self.alpha, self.l1_ratio = family, link, alpha, l1_ratio
        self.parameter, self.known, self.fit_intercept = parameter, known, fit_intercept

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _create_design(self, X: Any) -> Any:
        if self.fit_intercept:
            ones = np.ones((X.shape[0], 1))
            X = sparse.hstack([ones, X], "csr") if sparse.issparse(X) else np.hstack([ones, X])
        return X if self.parameter is None else {self.parameter: X}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=float, y_numeric=True)
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, X, ensure_non_negative=True)
        module, design = load_likelihood_module(self.family), self._create_design(X)
        if not get_family_info(module).is_univariate:
            raise InvalidSpec(f"ExpFamRegressor needs a family of one scalar variable, unlike {self.family!r}")
        options: dict[str, Any] = {"link": self.link, "weights": weights, "known": self.known}
        try:
            self.result_ = fit_glm(module, design, y, alpha=self.alpha, l1_ratio=self.l1_ratio, **options)
        except RankDeficientError:
            self.result_ = fit_glm(module, design, y, alpha=COLLINEAR_ALPHA * (abs(X).max() ** 2 or 1), **options)
        coefficients = self.result_.params
        self.intercept_, self.coef_ = (
            (float(coefficients[0]), coefficients[1:]) if self.fit_intercept else (0.0, coefficients)
        )
        self.n_iter_ = self.result_.iterations
        return self

    def _validate_new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._create_design(validate_data(self, X, accept_sparse="csr", dtype=float, reset=False))

    def predict(self, X: Any) -> Any:
        """Return E[y | x] for each row."""
        design = self._validate_new_rows(X)
        return self.result_.predict(design)

    def predict_distribution(self, X: Any) -> Any:
        """Return the family's `Distribution` of each row, for quantiles, draws and `logpdf`."""
        design = self._validate_new_rows(X)
        return self.result_.get_distribution(design)
