"""Regression on arrays."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from expfam_sym.errors import InvalidSpec
from expfam_sym.stats.data import columns as column_types
from expfam_sym.stats.data.partitions import MemoryPartitions, Partitions, get_first_partition
from expfam_sym.stats.info import get_family_info
from expfam_sym.stats.regression.estimate import Labels
from expfam_sym.stats.regression.estimation import Penalty, estimate_coefficients
from expfam_sym.stats.regression.inference import CovarianceType
from expfam_sym.stats.regression.natural_model import NaturalModel
from expfam_sym.stats.regression.result import Regression
from expfam_sym.stats.regression.rows import Rows, collect_columns, convert_design, create_rows, encode_classes
from expfam_sym.stats.regression.selection import select_model


@dataclass(frozen=True)
class Settings:
    """The options of a regression that have no value for each row. See `fit_glm`."""

    link: Any
    block: int | str | None
    cov_type: CovarianceType
    penalty: Penalty | None


def create_settings(
    link: Any, block: Any, cov_type: str | None, has_groups: bool, alpha: float, l1_ratio: float
) -> Settings:
    name = cov_type or ("cluster" if has_groups else "nonrobust")
    if name not in CovarianceType:
        raise InvalidSpec(f"cov_type must be one of {', '.join(CovarianceType)}, not {cov_type!r}")
    if (name == "cluster") != has_groups:
        raise InvalidSpec(f'cov_type="cluster" and groups= (--groups) require each other, but cov_type is {name!r}')
    if not (0 <= alpha < math.inf and 0 <= l1_ratio <= 1):
        raise InvalidSpec(f"a penalty needs alpha ≥ 0 and 0 ≤ l1_ratio ≤ 1, not alpha={alpha} and l1_ratio={l1_ratio}")
    if alpha and name != "nonrobust":
        raise InvalidSpec(f"a penalised estimate has no standard errors, so alpha={alpha} excludes cov_type={name!r}")
    return Settings(link, block, CovarianceType(name), Penalty(alpha, l1_ratio) if alpha else None)


def fit_partitions(
    partitions: Partitions[Rows],
    term_names: Sequence[Sequence[str]],
    parameter_names: Sequence[str] | None,
    labels: Labels,
    settings: Settings,
) -> Regression:
    first = get_first_partition(partitions)
    model = select_model(first, parameter_names, settings.link, settings.block)
    if first.offset is not None and first.offset.shape[1] not in (1, len(model.offset_indices)):
        raise InvalidSpec(
            f"the model has {len(model.offset_indices)} predictors, but the offset has shape {first.offset.shape}"
        )
    if isinstance(model, NaturalModel):
        partitions = partitions.map(model.add_statistics)
    problem, solution = estimate_coefficients(model, partitions, term_names, settings.penalty)
    return Regression(problem, solution, labels, settings.cov_type, settings.penalty)


def encode_array_labels(values: Any, name: str, labels: Any, case_sensitive: bool) -> tuple[Any, list[Any]]:
    """Return the codes and the levels of a vector of class labels."""
    column = pd.Series(values.array if isinstance(values, pd.Series) else values, name=name)
    column = column if labels is None or len(labels) != len(column) else column.set_axis(labels)
    column_types.select_complete_rows(column.to_frame(), None)
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    texts = column_types.list_labels(column)
    levels = column_types.create_levels(
        name, texts, keep_order=is_categorical, case_sensitive=case_sensitive or is_categorical
    )
    return column_types.encode_labels(column, levels), levels


def fit_glm(
    module: ModuleType,
    X: Any,
    y: Any,
    *,
    link: str | Mapping[str, str] | None = None,
    weights: Any = None,
    offset: Any = None,
    known: Mapping[str, Any] | None = None,
    block: int | str | None = None,
    left_censored: Any = None,
    right_censored: Any = None,
    cov_type: str | None = None,
    groups: Any = None,
    alpha: float = 0.0,
    l1_ratio: float = 0.0,
    case_sensitive: bool = False,
) -> Regression:
    """Regress y on the columns of X, which is used as given: no column is added.

    Parameters
    ----------
    X
        A matrix, dense or SciPy sparse, or a mapping from the spec's parameters to matrices.
    link
        With one matrix, a link on E[y]. With named parameters, a mapping from them to links.
    weights
        Prior weights, as in R.
    offset
        Added to the predictor of the first matrix.
    known
        The known constants: one value each, or one for each row.
    block
        The statistic whose natural parameter is regressed, by its text or its number from 1.
    left_censored, right_censored
        True where the response is only known to be at most, or at least, y.
    cov_type, groups
        "HC0" to "HC3", or "cluster" with each row's cluster in `groups`.
    alpha, l1_ratio
        The elastic net, on scikit-learn's scale. A constant column is not penalised.
    case_sensitive
        Accept class labels that differ only in letter case as distinct.

    Raises
    ------
    InvalidSpec, NoMaximum, NotConverged
    """
    settings = create_settings(link, block, cov_type, groups is not None, alpha, l1_ratio)
    parameter_names = list(X) if isinstance(X, Mapping) else None
    matrices = [X] if parameter_names is None else list(X.values())
    if not matrices:
        raise InvalidSpec("X must map at least one parameter to a matrix")
    designs = [convert_design(matrix, "X") for matrix in matrices]
    term_names = [
        list(map(str, matrix.columns))
        if hasattr(matrix, "columns")
        else [f"column {j}" for j in range(design.shape[1])]
        for matrix, design in zip(matrices, designs, strict=True)
    ]
    row_labels = matrices[0].index if isinstance(matrices[0], pd.DataFrame) else None
    response_names = list(map(str, y.columns)) if hasattr(y, "columns") else None
    info, levels = get_family_info(module), None
    if info.takes_labels or info.is_binary:
        is_vector = np.ndim(y) == 1
        if is_vector and (info.takes_labels or np.asarray(y).dtype.kind not in "biuf"):
            codes, levels = encode_array_labels(y, "the response", row_labels, case_sensitive)
            y = encode_classes(info, codes, levels)
    groups = None if groups is None else encode_array_labels(groups, "groups", row_labels, case_sensitive)[0]
    columns = collect_columns(
        known, weights=weights, offset=offset, left_censored=left_censored, right_censored=right_censored, groups=groups
    )
    partitions = MemoryPartitions([create_rows(module, designs, y, row_labels, columns)])
    labels = Labels(row_labels is not None, parameter_names is not None, response_names, levels)
    return fit_partitions(partitions, term_names, parameter_names, labels, settings)
