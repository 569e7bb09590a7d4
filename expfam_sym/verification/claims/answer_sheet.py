"""A row of a spreadsheet as an answer: a column is headed by the name of a claim, or holds whole claims."""

import re
from collections.abc import Mapping

from expfam_sym.parsing.model import Spec
from expfam_sym.verification.claims.statements import Kind, split_lines, split_statements

_WHOLE_CLAIMS_HEADER = re.compile(r"(answer|claim|line|response|solution|q|question)s?[\s_]*\d*", re.IGNORECASE)


def _get_kind(text: str, spec: Spec) -> Kind | None:
    return split_statements([text], spec)[0].kind if text.strip() else None


def is_claim_column(header: str, spec: Spec) -> bool:
    return bool(_WHOLE_CLAIMS_HEADER.fullmatch(header) or _get_kind(f"{header} = 0", spec))


def list_row_lines(cells: Mapping[str, str], spec: Spec) -> list[tuple[str, str]]:
    """Return each line of the claim columns `cells`, as its header and a text of the form NAME = formula."""
    lines = []
    for header, cell in cells.items():
        text, kind = cell.strip().removeprefix("="), _get_kind(f"{header} = 0", spec)
        is_complete = kind is None or not text or ("=" in text and _get_kind(text, spec) is kind)
        lines += [(header, line) for line in split_lines(text if is_complete else f"{header} = {text}")]
    return lines
