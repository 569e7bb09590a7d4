"""A file or a pandas, Polars or Dask frame, as partitions of typed columns."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from expfam_sym.errors import InvalidSpec
from expfam_sym.stats.data import columns
from expfam_sym.stats.data.files import DataFile
from expfam_sym.stats.data.partitions import DaskPartitions, MemoryPartitions, Partitions, store_partitions


class Role(Enum):
    """How a column is used, which determines its conversion."""

    NUMBER = auto()
    LABEL = auto()
    #: Labels if no cell starts like a number, and otherwise numbers.
    INFERRED = auto()
    #: An operand in a Python expression: like INFERRED, but dates and booleans keep their types.
    OPERAND = auto()
    UNCONVERTED = auto()


def _is_instance(data: Any, module_name: str, *class_names: str) -> bool:
    """Test for a class of an optional library without importing it."""
    module = sys.modules.get(module_name)
    return module is not None and isinstance(data, tuple(getattr(module, name) for name in class_names))


def is_tabular(data: Any) -> bool:
    return (
        isinstance(data, str | os.PathLike | DataFile | pd.DataFrame | Mapping)
        or _is_instance(data, "polars", "DataFrame", "LazyFrame")
        or _is_instance(data, "dask.dataframe", "DataFrame")
    )


def open_source(data: Any) -> Any:
    """Return a DataFile or a pandas, Polars or Dask frame."""
    if isinstance(data, str | os.PathLike):
        return DataFile(data)
    if is_tabular(data) and not isinstance(data, Mapping):
        return data
    try:
        return pd.DataFrame(data)
    except ValueError as error:
        raise InvalidSpec(f"the data must be a data frame, a mapping of columns or a path: {error}") from error


def list_columns(source: Any) -> list[str]:
    return list(source.collect_schema() if _is_instance(source, "polars", "LazyFrame") else source.columns)


def read_partitions(source: Any, roles: Mapping[str, Role]) -> Partitions[pd.DataFrame]:
    """Return the columns in `roles`, not yet converted."""
    names = list(roles)
    if isinstance(source, DataFile):
        text_names = [name for name, role in roles.items() if role in (Role.LABEL, Role.UNCONVERTED)]
        frames = source.read_frames(names or source.columns[:1], text_names)
        return store_partitions(frame[names] for frame in frames)
    available = list_columns(source)
    for name in names:
        if name not in available:
            raise InvalidSpec(f"there is no column {name}; the columns are {', '.join(map(str, available))}")
        if available.count(name) > 1:
            raise InvalidSpec(f"{available.count(name)} columns are named {name}")
    if _is_instance(source, "dask.dataframe", "DataFrame"):
        return DaskPartitions(source[names].to_delayed())
    if isinstance(source, pd.DataFrame):
        return MemoryPartitions([source[names]])
    selected = source.lazy().select(names or available[:1]).collect()
    return MemoryPartitions([selected.to_pandas(integer_object_nulls=True, date_as_object=False)[names]])


# The column that holds each row's position in the caller's arrays.
_POSITION = "<position>"


@dataclass(frozen=True)
class RowOptions:
    """Options such as weights. Each is a column's name, one value for all rows, or one of the `arrays` over them."""

    values: Mapping[str, Any]
    arrays: Mapping[str, Any]

    def read(self, frame: pd.DataFrame) -> dict[str, Any]:
        """Return the options for the rows of a converted frame. Those of "groups" are integer codes."""
        options = dict(self.values)
        for key, value in self.values.items():
            if key in self.arrays:
                options[key] = self.arrays[key][frame[_POSITION].to_numpy(int)]
            elif isinstance(value, str):
                column = frame[value]
                options[key] = (
                    column.cat.codes if isinstance(column.dtype, pd.CategoricalDtype) else column
                ).to_numpy()
        return options


def list_option_roles(options: Mapping[str, Any]) -> dict[str, Role]:
    return {
        name: Role.LABEL if key == "groups" else Role.NUMBER for key, name in options.items() if isinstance(name, str)
    }


def align_options(
    partitions: Partitions[pd.DataFrame], options: Mapping[str, Any]
) -> tuple[Partitions[pd.DataFrame], RowOptions]:
    """If an option is an array over the rows, load them as one partition that records their positions.

    A Series is aligned by its index if that covers the frame's.
    """
    candidates = {key: value for key, value in options.items() if not isinstance(value, str) and np.ndim(value)}
    row_count = sum(partitions.apply(len)) if candidates else 0
    candidates = {key: value for key, value in candidates.items() if len(value) >= row_count}
    if not candidates:
        return partitions, RowOptions(options, {})
    frame, arrays = concatenate_partitions(partitions), {}
    for key, value in candidates.items():
        if isinstance(value, pd.Series) and value.index.is_unique and frame.index.isin(value.index).all():
            value = value.loc[frame.index]
        if len(value) == row_count:
            arrays[key] = np.asarray(value)
    return MemoryPartitions([frame.assign(**{_POSITION: np.arange(row_count)})]), RowOptions(options, arrays)


def concatenate_partitions(partitions: Partitions[pd.DataFrame], names: Sequence[str] | None = None) -> pd.DataFrame:
    return pd.concat(partitions.apply(lambda frame: frame if names is None else frame[list(names)]))


@dataclass(frozen=True)
class Schema:
    """The role of each column, and the levels of those that hold labels."""

    roles: Mapping[str, Role]
    levels: Mapping[str, list[Any]]

    def convert(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return complete rows with categorical labels and float64 numbers, whose arithmetic cannot wrap around."""
        return pd.DataFrame({name: self._convert_column(frame[name]) for name in frame.columns}, frame.index)

    def _convert_column(self, column: pd.Series) -> Any:
        name, role = column.name, self.roles.get(column.name, Role.NUMBER)
        if name in self.levels:
            return pd.Categorical.from_codes(columns.encode_labels(column, self.levels[name]), self.levels[name])
        if role is Role.UNCONVERTED or (role is Role.OPERAND and columns.is_temporal(column)):
            return column.array
        if role is Role.OPERAND and types.infer_dtype(column) == "boolean":
            return column.to_numpy(bool)
        return columns.convert_to_numbers(column, "" if role is Role.NUMBER else f". If it is a class, write C({name})")


@dataclass(frozen=True)
class Table:
    """Partitions without missing values. `schema.convert` gives them their types."""

    partitions: Partitions[pd.DataFrame]
    schema: Schema
    row_count: int
    dropped_count: int


class _Profile(NamedTuple):
    row_count: int
    dropped_count: int
    #: None for a column that does not hold labels.
    labels: dict[str, list[str] | None]
    categorical_names: set[str]


def _compute_profile(roles: Mapping[str, Role], drop_missing: bool, frame: pd.DataFrame) -> _Profile:
    complete = columns.select_complete_rows(frame, drop_missing)
    labels = {}
    for name, role in roles.items() if len(complete) else ():
        is_inferred = role in (Role.INFERRED, Role.OPERAND) and columns.holds_labels(complete[name])
        labels[name] = columns.list_labels(complete[name]) if role is Role.LABEL or is_inferred else None
    categorical_names = {name for name in roles if isinstance(frame[name].dtype, pd.CategoricalDtype)}
    return _Profile(len(complete), len(frame) - len(complete), labels, categorical_names)


def create_table(
    partitions: Partitions[pd.DataFrame], roles: Mapping[str, Role], *, drop_missing: bool, case_sensitive: bool
) -> Table:
    """Drop or reject incomplete rows, and collect the levels of each factor over all partitions."""
    profiles = list(partitions.apply(partial(_compute_profile, roles, drop_missing)))
    row_count, dropped_count = sum(p.row_count for p in profiles), sum(p.dropped_count for p in profiles)
    if not row_count:
        raise InvalidSpec("there are no complete rows")
    levels = {}
    for name in roles:
        label_lists = [profile.labels[name] for profile in profiles if profile.row_count]
        if None not in label_lists:
            is_categorical = name in profiles[0].categorical_names
            labels = (label for label_list in label_lists for label in label_list or ())
            levels[name] = columns.create_levels(
                name,
                labels,
                keep_order=is_categorical and len(profiles) == 1,
                case_sensitive=case_sensitive or is_categorical,
            )
    partitions = partitions.select([profile.row_count > 0 for profile in profiles])
    if dropped_count:
        partitions = partitions.map(partial(columns.select_complete_rows, drop_missing=True))
    return Table(partitions, Schema(roles, levels), row_count, dropped_count)
