"""Regression by formulas, on a data frame or a file."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import pandas as pd

from expfam_sym.errors import InvalidSpec
from expfam_sym.stats.data import table as tables
from expfam_sym.stats.data.columns import select_complete_rows
from expfam_sym.stats.data.encoding import Encoder, create_encoder
from expfam_sym.stats.data.formula import Formula, Terms, merge_roles, parse_formula
from expfam_sym.stats.data.partitions import MemoryPartitions, get_first_partition
from expfam_sym.stats.data.table import Role, Schema
from expfam_sym.stats.info import FamilyInfo, get_family_info
from expfam_sym.stats.regression.arrays_interface import create_settings, encode_array_labels, fit_partitions
from expfam_sym.stats.regression.estimate import Labels
from expfam_sym.stats.regression.result import Regression
from expfam_sym.stats.regression.rows import KNOWN_PREFIX, Rows, collect_columns, create_rows, encode_classes


@dataclass(frozen=True)
class _RowBuilder:
    """Turns a partition of the table into Rows. `response` is the name of a column of labels, or an Encoder."""

    module: ModuleType
    schema: Schema
    encoders: list[Encoder]
    response: str | Encoder
    options: tables.RowOptions

    def __call__(self, frame: pd.DataFrame) -> Rows:
        frame = self.schema.convert(frame)
        if isinstance(self.response, str):
            codes = frame[self.response].cat.codes.to_numpy(int)
            y = encode_classes(get_family_info(self.module), codes, self.schema.levels[self.response])
        else:
            y = self.response.encode(frame)
        return create_rows(
            self.module, [encoder.encode(frame) for encoder in self.encoders], y, frame.index, self.options.read(frame)
        )


@dataclass(frozen=True)
class _NewRowEncoder:
    """Encodes new rows as the fitted ones were. `column_names` has the options that were named columns."""

    schema: Schema
    encoders: list[Encoder]
    column_names: dict[str, str]

    def __call__(self, new: Any, offset: Any, known: dict[str, Any]) -> tuple[list[Any], Any, Any, dict[str, Any]]:
        values = self.column_names | collect_columns(known, offset=offset)
        roles = {name: self.schema.roles[name] for encoder in self.encoders for name in encoder.input_names}
        roles = {name: Role.LABEL if name in self.schema.levels else role for name, role in roles.items()}
        merge_roles(roles, tables.list_option_roles(values))
        partitions, options = tables.align_options(tables.read_partitions(tables.open_source(new), roles), values)
        frame = self.schema.convert(select_complete_rows(tables.concatenate_partitions(partitions), None))
        if not len(frame):
            raise InvalidSpec("there are no new rows")
        values = options.read(frame)
        known = {key.removeprefix(KNOWN_PREFIX): value for key, value in values.items() if key != "offset"}
        return [encoder.encode(frame) for encoder in self.encoders], frame.index, values.get("offset"), known


def _parse_formulas(formula: Any, columns: list[str], allow_python: bool) -> tuple[dict[Any, Formula], Terms]:
    """Return the formulas by parameter, or under None, beginning with the one that has the response."""
    texts = formula if isinstance(formula, Mapping) else {None: formula}
    formulas = {name: parse_formula(text, columns, allow_python=allow_python) for name, text in texts.items()}
    responses = {str(parsed.response.formula): parsed.response for parsed in formulas.values() if parsed.response}
    if len(responses) != 1:
        raise InvalidSpec(
            f"one formula must have the form 'response ~ terms', and any others '~ terms', unlike {formula!r}"
        )
    return dict(sorted(formulas.items(), key=lambda item: item[1].response is None)), responses.popitem()[1]


def _is_single_column(response: Terms) -> bool:
    names, terms = list(response.roles), [str(term).replace("`", "") for term in response.formula]
    return len(names) == 1 and terms in (names, [f"C({names[0]})"])


def _get_response_roles(info: FamilyInfo, response: Terms) -> dict[str, Role]:
    if _is_single_column(response) and (info.takes_labels or info.is_binary):
        return {name: Role.LABEL if info.takes_labels else role for name, role in response.roles.items()}
    if Role.LABEL in response.roles.values():
        raise InvalidSpec(f"the response of {info.name} is numeric, so it cannot be {response.formula}")
    return {name: Role.NUMBER if role is Role.INFERRED else role for name, role in response.roles.items()}


def glm(
    module: ModuleType,
    formula: str | Mapping[str, str],
    frame: Any,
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
    drop_missing: bool = False,
    case_sensitive: bool = False,
    allow_python: bool = True,
) -> Regression:
    """Regress by a formula. The other options are those of `fit_glm`; a value for each row may be a column's name.

    Parameters
    ----------
    formula
        Such as "y ~ x + C(g)", or "a + b + c ~ x" for a vector response, or a mapping from the spec's parameters to
        formulas, such as {"mu": "y ~ x", "phi": "~ z"}. The offset belongs to the formula that has the response.
    frame
        A pandas, Polars or Dask frame, or the path of a CSV or Parquet file. A file or a Dask frame is processed by
        partitions, unless an option is an array or a term is arbitrary Python.
    drop_missing
        Leave out the rows with a missing value, instead of raising.
    allow_python
        If False, a formula may contain only columns, arithmetic and a fixed list of functions.
    """
    settings = create_settings(link, block, cov_type, groups is not None, alpha, l1_ratio)
    source, info = tables.open_source(frame), get_family_info(module)
    formulas, response = _parse_formulas(formula, tables.list_columns(source), allow_python)
    if not isinstance(groups, str | None):
        codes = encode_array_labels(groups, "groups", None, case_sensitive)[0]
        groups = pd.Series(codes, groups.index) if isinstance(groups, pd.Series) else codes
    values = collect_columns(
        known, weights=weights, offset=offset, left_censored=left_censored, right_censored=right_censored, groups=groups
    )
    roles = _get_response_roles(info, response)
    for other_roles in (*(parsed.regressors.roles for parsed in formulas.values()), tables.list_option_roles(values)):
        merge_roles(roles, other_roles)
    partitions, options = tables.align_options(tables.read_partitions(source, roles), values)
    if any(terms.python_fragment for terms in (response, *(parsed.regressors for parsed in formulas.values()))):
        # An arbitrary expression, such as x - x.mean(), may depend on all rows.
        partitions = MemoryPartitions([tables.concatenate_partitions(partitions)])
    table = tables.create_table(partitions, roles, drop_missing=drop_missing, case_sensitive=case_sensitive)
    first = table.schema.convert(get_first_partition(table.partitions))
    encoders = [create_encoder(parsed.text, parsed.regressors, table, first) for parsed in formulas.values()]
    if not all(encoder.column_names for encoder in encoders):
        raise InvalidSpec(f"a formula needs at least one term, unlike {formula!r}")
    response_names, levels = list(response.roles), None
    response_encoder: str | Encoder
    if _is_single_column(response) and response_names[0] in table.schema.levels:
        response_encoder, levels = response_names[0], table.schema.levels[response_names[0]]
    else:
        response_encoder = create_encoder(next(iter(formulas.values())).text, response, table, first)
        response_names = response_encoder.column_names
    rows = table.partitions.map(_RowBuilder(module, table.schema, encoders, response_encoder, options))
    parameter_names = list(formulas) if isinstance(formula, Mapping) else None
    labels = Labels(True, parameter_names is not None, response_names, levels)
    result = fit_partitions(rows, [encoder.column_names for encoder in encoders], parameter_names, labels, settings)
    result.dropped = table.dropped_count
    reused = {
        key: name for key, name in values.items() if isinstance(name, str) and key.startswith((KNOWN_PREFIX, "offset"))
    }
    result.row_encoder = _NewRowEncoder(table.schema, encoders, reused)
    return result
