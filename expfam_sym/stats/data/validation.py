"""Validation of the caller's arrays. Each message names the row and the cause."""

from typing import Any

import numpy as np

from expfam_sym.errors import InvalidSpec
from expfam_sym.stats.arrays import Array, pack_blocks, stack_columns
from expfam_sym.stats.info import FamilyInfo


def format_value(value: Array) -> str:
    return f"{value:.15g}" if np.ndim(value) == 0 else f"[{', '.join(map(format_value, value))}]"


def format_row_label(labels: Any, index: int) -> str:
    """Name a row by the index of its frame or, if `labels` is None, by its position."""
    return f"row {index if labels is None else labels[index]}"


def convert_to_floats(values: Any, description: str) -> Array:
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InvalidSpec(f"{description} must hold numbers: {error}") from error


def check_finite(values: Array, description: str, labels: Any = None) -> None:
    is_finite = np.isfinite(values)
    if not is_finite.all():
        index = int(np.argmin(stack_columns(is_finite).all(1)))
        raise InvalidSpec(
            f"{format_row_label(labels, index)}: {description} is missing or not finite ({format_value(values[index])})"
        )


def convert_observations(info: FamilyInfo, x: Any) -> Any:
    """Return data as a module takes them: floats, one observation to a row, and a tuple for a joint density."""
    ranks = info.variable_ranks
    if len(ranks) > 1 and isinstance(x, tuple) and len(x) == len(ranks):
        variables = tuple(convert_to_floats(values, name) for name, values in zip(info.variables, x, strict=True))
        if [values.ndim - 1 for values in variables] != ranks or len(set(map(len, variables))) > 1:
            raise InvalidSpec("the variables need the same number of observations, along their first axes")
        return variables
    x = convert_to_floats(x, "the data")
    if x.ndim == 0 or x.size == 0:
        raise InvalidSpec("there are no observations")
    if ranks == [x.ndim - 1]:
        return x
    # The columns are assigned in order, to variables that share one dimension.
    matrix = stack_columns(x)
    width = matrix.shape[1]
    dimension = next((k for k in range(1, width + 1) if sum(k**rank for rank in ranks) == width), None)
    if dimension is None:
        expected = ", ".join(f"{name} in {domain.text}" for name, domain in info.variables.items())
        raise InvalidSpec(f"{width} column{'s' * (width > 1)} cannot hold {expected}")
    groups = np.split(matrix, np.cumsum([dimension**rank for rank in ranks])[:-1], axis=1)
    return pack_blocks([group.reshape(len(x), *[dimension] * rank) for group, rank in zip(groups, ranks, strict=True)])


def convert_row_values(values: Any, row_count: int, description: str, labels: Any = None) -> Array:
    values = convert_to_floats(values, description)
    if values.shape != (row_count,):
        raise InvalidSpec(f"there are {row_count} rows, but {description} has shape {values.shape}")
    check_finite(values, description, labels)
    return values


def convert_weights(weights: Any, row_count: int, labels: Any = None) -> Array:
    if weights is None:
        return None
    weights = convert_row_values(weights, row_count, "the weight", labels)
    if weights.min() < 0:
        index = int(np.argmax(weights < 0))
        raise InvalidSpec(f"{format_row_label(labels, index)}: the weight {format_value(weights[index])} is negative")
    return weights


def convert_offset(offset: Any, row_count: int, labels: Any = None) -> Array:
    """Return an offset as a matrix with one row for each observation."""
    if offset is None:
        return None
    offset = convert_to_floats(offset, "the offset")
    if offset.ndim > 2 or offset.shape[:1] not in ((), (row_count,)):
        raise InvalidSpec(f"there are {row_count} rows, but the offset has shape {offset.shape}")
    offset = np.full((row_count, 1), offset) if offset.ndim == 0 else offset.reshape(row_count, -1)
    check_finite(offset, "the offset", labels)
    return offset


def convert_censoring(left_censored: Any, right_censored: Any, row_count: int, labels: Any = None) -> Array:
    """Return −1 for a left-censored row, 1 for a right-censored one and 0 for an observed one; None for no flags."""
    if left_censored is None and right_censored is None:
        return None
    flags = []
    for name, values in (("left_censored", left_censored), ("right_censored", right_censored)):
        values = np.zeros(row_count) if values is None else convert_row_values(values, row_count, name, labels)
        if (is_invalid := (values != 0) & (values != 1)).any():
            index = int(is_invalid.argmax())
            raise InvalidSpec(
                f"{format_row_label(labels, index)}: {name} is {format_value(values[index])}, not a boolean"
            )
        flags.append(values.astype(np.int8))
    if (is_both := flags[0] & flags[1]).any():
        raise InvalidSpec(f"{format_row_label(labels, int(is_both.argmax()))} is both left- and right-censored")
    return flags[1] - flags[0]
