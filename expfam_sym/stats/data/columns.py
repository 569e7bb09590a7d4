"""Conversion of data frame columns to numbers and to class labels."""

import numbers
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from expfam_sym.errors import InvalidSpec
from expfam_sym.stats.arrays import Array

_NUMERAL_PREFIX = re.compile(r"\W{0,3}\d")
_GROUPED_NUMBER = re.compile(r"[-+]?[\d.,' \u00a0\u202f]*\d[,' \u00a0\u202f]\d[\d.,]*([eE][-+]?\d+)?")
_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{2,4}")
_BOOLEANS = {"true": 1.0, "false": 0.0}


def select_complete_rows(frame: pd.DataFrame, drop_missing: bool | None) -> pd.DataFrame:
    """Return the rows without missing values, or raise unless `drop_missing`. None means there is no such option."""
    is_missing = frame.isna().to_numpy()
    if not is_missing.any():
        return frame
    if drop_missing:
        return frame[~is_missing.any(1)]
    row, column = np.argwhere(is_missing)[0]
    advice = "" if drop_missing is None else ". Fill it in, or omit such rows with --drop-missing (drop_missing=True)"
    raise InvalidSpec(f"row {frame.index[row]}: {frame.columns[column]} is missing{advice}")


def is_temporal(column: pd.Series) -> bool:
    return column.dtype.kind in "mM" or types.infer_dtype(column) in ("date", "datetime", "timedelta", "period")


def convert_to_numbers(column: pd.Series, advice: str = "") -> Array:
    """Return a complete column as float64, with true and false as 1 and 0. `advice` ends the error message."""
    if types.is_numeric_dtype(column) and not types.is_complex_dtype(column):
        return column.to_numpy(float)
    date_advice = f". For a date or a duration, write days({column.name}) in the formula; dates must be ISO 8601"
    if is_temporal(column):
        raise InvalidSpec(f"{column.name} has type {column.dtype}, which is not a number{date_advice}")
    texts = column.astype(str).str.replace("\N{MINUS SIGN}", "-")
    is_number = pd.to_numeric(texts, errors="coerce").notna()
    if is_number.all():
        return texts.to_numpy(object).astype(float)  # correctly rounded, unlike `to_numeric`
    if not is_number.any() and (booleans := texts.str.lower().map(_BOOLEANS)).notna().all():
        return booleans.to_numpy(float)
    row = int(is_number.argmin())
    text = str(column.iloc[row])
    if _GROUPED_NUMBER.fullmatch(text):
        advice = ". Write numbers with a decimal point, not a decimal comma, and without thousands separators"
    elif _DATE.match(text):
        advice = date_advice + advice
    raise InvalidSpec(f"row {column.index[row]}: {column.name} is {text!r}, which is not a number{advice}")


def holds_labels(column: pd.Series) -> bool:
    """Return True if the column is categorical, or is text in which no cell starts like a number."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if types.is_numeric_dtype(column) or is_temporal(column):
        return False
    return not any(_NUMERAL_PREFIX.match(str(value)) for value in column.unique())


def format_label(value: Any) -> str:
    """Return the text of a class label, in Unicode normal form C."""
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral) and float(value).is_integer():
        return str(int(float(value)))
    return unicodedata.normalize("NFC", str(value).strip())


def list_labels(column: pd.Series) -> list[str]:
    """Return the distinct labels of a complete column; those of a categorical column in its own order."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return [format_label(value) for value in column.cat.remove_unused_categories().cat.categories]
    return [format_label(value) for value in column.unique()]


def _parse_number(text: str) -> int | float | None:
    try:
        return int(text) if re.fullmatch(r"[-+]?\d+", text) else float(text)
    except ValueError:
        return None


def create_levels(name: str, labels: Iterable[str], *, keep_order: bool, case_sensitive: bool) -> list[Any]:
    """Return the sorted levels of a factor: numerals in numeric order, then other text.

    The levels are numbers only if that conversion is reversible, so "1.1" and "1.10" remain two levels.
    """
    texts = list(dict.fromkeys(labels))
    spellings: dict[str, str] = {}
    for text in () if case_sensitive else texts:
        if (other := spellings.setdefault(text.casefold(), text)) != text:
            raise InvalidSpec(
                f"{name} has the labels {other!r} and {text!r}, which differ only in letter case. Spell them alike "
                "if they are one class; otherwise pass --case-sensitive (case_sensitive=True)"
            )
    values = {text: _parse_number(text) for text in texts}
    if not keep_order:
        texts.sort(key=lambda text: (values[text] is None, values[text] or 0, text))
    is_reversible = all(value is not None and str(value) == text for text, value in values.items())
    return [values[text] for text in texts] if is_reversible and len({*values.values()}) == len(texts) else texts


def encode_labels(column: pd.Series, levels: Sequence[Any]) -> Array:
    """Return the index in `levels` of each label of a complete column."""
    codes, uniques = pd.factorize(column)
    indices = {level: index for index, level in enumerate(levels)}
    labels: list[Any] = [format_label(value) for value in uniques]
    keys = labels if not levels or isinstance(levels[0], str) else list(map(_parse_number, labels))
    for code, key in enumerate(keys):
        if key not in indices:
            row = column.index[np.argmax(codes == code)]
            raise InvalidSpec(f"row {row}: {column.name} is {labels[code]!r}, a class that the fitted data lack")
    return np.array([indices[key] for key in keys], int)[codes]
