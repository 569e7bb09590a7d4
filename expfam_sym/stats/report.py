"""Summaries as text, HTML and LaTeX, and values as JSON and CSV."""

import html
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

type TableRows = list[list[str]]

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}", '"': r"\texttt{\char34}"}
    | {
        character: f"\\text{name}{{}}"
        for character, name in zip(
            "\\~^<>|", ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar"), strict=True
        )
    }
)


class Summary(str):
    """A report as plain text. A notebook shows its HTML form, and `as_latex` gives it for a document.

    Each section is a paragraph of lines, or a table whose first row is a header if its first cell is empty.
    """

    sections: Sequence[str | TableRows]

    def __new__(cls, sections: Sequence[str | TableRows]) -> Self:
        sections = [section for section in sections if section]
        summary = super().__new__(cls, "\n\n".join(s if isinstance(s, str) else _format_table(s) for s in sections))
        summary.sections = sections
        return summary

    def __getnewargs__(self) -> tuple[Any]:
        return (self.sections,)

    __repr__ = str.__str__

    def as_html(self) -> str:
        def format_section(section: str | TableRows) -> str:
            if isinstance(section, str):
                return f"<p>{'<br>'.join(map(html.escape, section.splitlines()))}</p>"
            rows = []
            for name, *cells in section:
                tag = "td" if name else "th"
                values = "".join(f'<{tag} style="text-align:right">{html.escape(cell)}</{tag}>' for cell in cells)
                rows.append(f'<tr><th style="text-align:left">{html.escape(name)}</th>{values}</tr>')
            return "\n".join(["<table>", *rows, "</table>"])

        return "\n".join(map(format_section, self.sections))

    _repr_html_ = as_html

    def as_latex(self) -> str:
        """Return a fragment that needs no package."""

        def format_cell(cell: str) -> str:
            mantissa, _, exponent = cell.partition("e")
            if not mantissa.removeprefix("-").replace(".", "", 1).isdecimal():
                return cell.translate(_LATEX_ESCAPES)
            return f"${mantissa}\\times 10^{{{int(exponent)}}}$" if exponent else f"${mantissa}$"

        def format_section(section: str | TableRows) -> str:
            if isinstance(section, str):
                return "\\noindent " + "\\\\\n".join(line.translate(_LATEX_ESCAPES) for line in section.splitlines())
            rows = [
                " & ".join([name.translate(_LATEX_ESCAPES), *map(format_cell, cells)])
                + " \\\\"
                + " \\hline" * (not name)
                for name, *cells in section
            ]
            columns = "l" + "r" * (len(section[0]) - 1)
            return "\n".join(
                [f"{{\\noindent\\small\\begin{{tabular}}{{{columns}}}", "\\hline", *rows, "\\hline", "\\end{tabular}}"]
            )

        return "\n\n\\medskip\n".join(map(format_section, self.sections)) + "\n"


def _format_table(rows: TableRows) -> str:
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in rows
    )


def format_indexed_name(name: str, index: Sequence[int]) -> str:
    return f"{name}[{', '.join(str(i + 1) for i in index)}]" if index else name


def format_number(value: float, standard_error: float = math.nan) -> str:
    """Return six digits, or as many as resolve the standard error."""
    if math.isnan(value):
        return "-"
    extra_digits = math.log10(abs(value) / standard_error) if 0 < standard_error < abs(value) < math.inf else 0
    return f"{value:.{min(16, max(6, int(extra_digits) + 3))}g}"


def format_estimate(
    name: str, value: float, standard_error: float, bounds: Sequence[float], tests: Sequence[str] = ()
) -> list[str]:
    interval = [format_number(bound, standard_error) for bound in bounds]
    return [name, format_number(value, standard_error), format_number(standard_error), *tests, *interval]


def format_figures(figures: dict[str, float]) -> TableRows:
    return [[name, f"{value:.8g}"] for name, value in figures.items() if not math.isnan(value)]


def format_row_count(row_count: int, dropped_count: int) -> str:
    return f"{row_count} rows" + f" ({dropped_count} incomplete left out)" * bool(dropped_count)


def convert_to_json(value: Any) -> Any:
    """Return numbers and arrays as JSON takes them, with None for nan and infinity."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def format_csv(columns: dict[str, Any]) -> str:
    """Return Series, or frames for a vector response, side by side under their row numbers."""
    named = [
        values.rename(name) if values.ndim == 1 else values.add_prefix(f"{name}:") for name, values in columns.items()
    ]
    return str(pd.concat(named, axis=1).to_csv(index_label="row", lineterminator="\n", float_format="%.12g"))
