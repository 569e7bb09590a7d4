"""The spelling of names: subscripts, keywords and suggestions for misspellings."""

import re
from collections.abc import Iterable

KEYWORDS = frozenset({"and", "or", "not", "in", "if", "for", "where", "otherwise", "else", "True", "False", "oo"})


def get_name_key(name: str) -> str:
    """Return what all spellings of `name` share: theta_1 is theta1."""
    return re.sub(r"_(?=\d)", "", name)


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return "; did you mean ...?" with the closest of `candidates`, or "" if none is close."""
    from difflib import get_close_matches

    choices = list(candidates)
    matches = [c for c in choices if c.lower() == name.lower()] or get_close_matches(name[:60], choices, 1, 0.65)
    return f"; did you mean {matches[0]}?" if matches else ""
