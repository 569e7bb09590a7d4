"""The observations of one distribution, from an array, a frame or a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from expfam_sym.errors import InvalidSpec
from expfam_sym.stats.arrays import Array, concatenate_rows
from expfam_sym.stats.data import table as tables
from expfam_sym.stats.data.files import NUMBER_PATTERN, DataFile
from expfam_sym.stats.data.formula import merge_roles
from expfam_sym.stats.data.partitions import MemoryPartitions, Partitions, get_first_partition
from expfam_sym.stats.data.table import Role
from expfam_sym.stats.data.validation import convert_weights
from expfam_sym.stats.info import FamilyInfo, get_family_info
from expfam_sym.stats.regression.rows import Rows, create_rows


@dataclass(frozen=True)
class Sample:
    """Validated observations.

    Attributes
    ----------
    partitions
        Rows without designs. None for a column of labels, which is summarised by `class_weights`.
    levels, class_weights
        For a column of labels: its classes, and the total weight of each.
    """

    module: ModuleType
    partitions: Partitions[Rows] | None
    column_names: list[str]
    row_count: int
    dropped_count: int = 0
    levels: list[Any] | None = None
    class_weights: Array = None

    def get_partitions(self) -> Partitions[Rows]:
        """For labels, return one weighted indicator vector for each class."""
        if self.partitions is not None:
            return self.partitions
        indicators = np.eye(len(self.class_weights))
        return MemoryPartitions([create_rows(self.module, (), indicators, None, {"weights": self.class_weights})])

    def load_rows(self) -> Rows:
        """Return all observations and their weights in memory."""
        partitions = self.get_partitions()
        first = get_first_partition(partitions)
        if len(partitions) == 1:
            return first
        y, weights = zip(*partitions.apply(lambda rows: (rows.y, rows.weights)), strict=True)
        all_weights = None if first.weights is None else np.concatenate(weights)
        return Rows(self.row_count, (), first.family, concatenate_rows(y), all_weights)


def _infer_column_names(info: FamilyInfo, source: Any, option_names: Sequence[str]) -> list[str]:
    names = [name for name in tables.list_columns(source) if name not in option_names]
    if info.is_univariate and len(named := [name for name in names if name != ""]) == 1:
        names = named  # the others are an index, or follow a trailing delimiter
    invalid = [name for name in names if isinstance(source, DataFile) and (not name or NUMBER_PATTERN.fullmatch(name))]
    if invalid:
        # Without a header the first observation would be lost, and an unnamed column is usually an index.
        raise InvalidSpec(f"the first row must name the columns, not {invalid[0]!r}: add a header, or use --column")
    if info.is_univariate and len(names) > 1:
        raise InvalidSpec(f"name the column to fit (--column): one of {', '.join(map(str, names))}")
    return names


def _build_rows(
    module: ModuleType, schema: tables.Schema, names: list[str], options: tables.RowOptions, frame: pd.DataFrame
) -> Rows:
    frame = schema.convert(frame)
    rows = create_rows(module, (), frame[names].to_numpy(float), frame.index, options.read(frame))
    rows.family.require_shared_constants()
    return rows


def _sum_class_weights(schema: tables.Schema, name: str, options: tables.RowOptions, frame: pd.DataFrame) -> Array:
    frame = schema.convert(frame)
    weights = convert_weights(options.read(frame).get("weights"), len(frame), frame.index)
    return np.bincount(frame[name].cat.codes, weights, len(schema.levels[name])).astype(float)


def load_sample(
    module: ModuleType,
    data: Any,
    columns: Sequence[str] | str | None,
    options: Mapping[str, Any],
    *,
    drop_missing: bool = False,
    case_sensitive: bool = False,
) -> Sample:
    """Read and validate observations. `options` are as from `collect_columns`, and a string names a column."""
    info = get_family_info(module)
    if isinstance(data, pd.Series):
        data = data.to_frame(data.name or "x")
    elif not tables.is_tabular(data) and info.takes_labels and np.ndim(data) == 1:
        data = pd.DataFrame({"x": data})
    if not tables.is_tabular(data):
        if columns or any(isinstance(value, str) for value in options.values()):
            raise InvalidSpec("columns can be named only in a data frame or a file")
        rows = create_rows(module, (), data, None, options)
        rows.family.require_shared_constants()
        return Sample(module, MemoryPartitions([rows]), [], rows.row_count)
    source, option_roles = tables.open_source(data), tables.list_option_roles(options)
    names = (
        [columns]
        if isinstance(columns, str)
        else list(columns or _infer_column_names(info, source, list(option_roles)))
    )
    has_labels = info.takes_labels and len(names) == 1
    roles = dict.fromkeys(names, Role.LABEL if has_labels else Role.NUMBER)
    merge_roles(roles, option_roles)
    partitions, row_options = tables.align_options(tables.read_partitions(source, roles), options)
    table = tables.create_table(partitions, roles, drop_missing=drop_missing, case_sensitive=case_sensitive)
    if not has_labels:
        rows_partitions = table.partitions.map(partial(_build_rows, module, table.schema, names, row_options))
        return Sample(module, rows_partitions, names, table.row_count, table.dropped_count)
    levels = table.schema.levels.get(names[0], [])
    if len(levels) < 2:
        raise InvalidSpec(f"{names[0]} needs two classes or more, but has {len(levels)}")
    if unused := [name for name in options if name != "weights"]:
        raise InvalidSpec(f"{unused[0]} does not apply to a column of class labels")
    class_weights = sum(table.partitions.apply(partial(_sum_class_weights, table.schema, names[0], row_options)))
    return Sample(module, None, names, table.row_count, table.dropped_count, levels, class_weights)
