"""The lines of an answer: which quantity each statement is about, and the text of its formula."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import pairwise
from typing import Any

import sympy as sp

from expfam_sym.derivation.naming import get_stem
from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing.convert import formula_to_text
from expfam_sym.parsing.lexer import normalize_name, tokenize_text
from expfam_sym.parsing.model import Spec
from expfam_sym.parsing.names import format_suggestion, get_name_key
from expfam_sym.parsing.tokens import RELATIONS, Token, has_top_level_sign, is_sign, iterate_top_level

MAX_STATEMENTS = 100


class Kind(StrEnum):
    """What a claim is about, in the order in which claims fix a convention. The value is the name in reports."""

    STATISTIC = "T"
    NATURAL = "theta"
    DISPERSION = "phi"
    CARRIER = "h"
    LOG_CARRIER = "C"
    LOG_PARTITION = "A"
    PARTITION = "Z"
    CUMULANT = "b"
    DISPERSION_CARRIER = "c"
    MEAN = "mean"
    DUAL = "F"
    DENSITY = "pdf"
    LOSS = "loss"
    PARAMETER = "parameter"
    EXPECTATION = "E"
    VARIANCE = "Var"
    VARIANCE_FUNCTION = "V"
    LINK = "link"
    ESTIMATE = "mle"
    DIVERGENCE = "KL"
    ENTROPY = "entropy"
    RANGE = "range"


# A spelling is tried as it is written, and then in lower case.
_SPELLINGS = {
    Kind.STATISTIC: "t statistic statistics",
    Kind.NATURAL: "theta eta natural",
    Kind.DISPERSION: "phi dispersion",
    Kind.CARRIER: "h carrier",
    Kind.LOG_CARRIER: "C logh lnh log_carrier",
    Kind.LOG_PARTITION: "a G logz lnz log_partition psi",
    Kind.PARTITION: "z partition",
    Kind.CUMULANT: "b cumulant",
    Kind.DISPERSION_CARRIER: "c",
    Kind.MEAN: "mean mu m g a' g' b' ∇a",
    Kind.DUAL: "F dual a^* g^*",
    Kind.DENSITY: "pdf pmf density",
    Kind.LOSS: "loss l ell nll",
    Kind.EXPECTATION: "E expectation",
    Kind.VARIANCE: "var variance cov a'' g''",
    Kind.VARIANCE_FUNCTION: "V b'' variancefunction",
    Kind.LINK: "link canonicallink",
    Kind.ESTIMATE: "mle",
    Kind.DIVERGENCE: "kl d_kl",
    Kind.ENTROPY: "H entropy",
    Kind.RANGE: "Theta naturalspace naturalparameterspace natural_space",
}
_KINDS = {spelling: kind for kind, spellings in _SPELLINGS.items() for spelling in spellings.split()}
LIST_KINDS = (Kind.STATISTIC, Kind.NATURAL, Kind.MEAN, Kind.ESTIMATE)
MATRIX_CONDITIONS = ("positive_definite(", "all_positive(")
_EQUALS = ("=", "==")
_USAGE = (
    "a claim is NAME = formula, for T, theta, h, Z, A, mean, F, pdf, loss, E[x], Var[x], phi, b, c, V, link, mle, KL, "
    "entropy or a parameter, or an inequality"
)
_TEXT_RULES = (
    (r"^\s*(?:\(?(?:\d{1,2}|[a-z])\)|\d{1,2}\.|[•*])\s+", ""),  # the marker of a list item
    (r"\\mathbb\s*\{?E\}?", "E"),
    (r"(\w)\u0302", r"\\hat{\1}"),
    (r"(\w)[\u0304\u0305]", r"\\bar{\1}"),
    ("ȳ", r"\\bar{y}"),
    (r"^\s*[A-Za-z][A-Za-z -]+:(?!=)(?=[^{]*[=<>≤≥∈])", ""),  # a label, as in "natural parameter: η = log λ"
    (r"^(\s*[A-Za-z][A-Za-z ]*):(?!=)", r"\1 ="),
)
# A line goes on where it ends with an operator, or the next one starts with one.
_LINE_BREAK = re.compile(r"(?<![-+*/^,=(\[{\s])[ \t]*\r?\n(?!\s*(?:&?\s*=|[-+/)\]}]|\\end))")


@dataclass(frozen=True)
class Statement:
    """One claim before its formula is read, or with `error` one that cannot be.

    `texts` holds one formula, or one for each numbered block, and `lines` their line numbers.
    `operand` is the x of E[x], or a parameter's name.
    """

    lines: tuple[int, ...]
    kind: Kind | None
    texts: tuple[str, ...]
    operand: str = ""
    block_number: int | None = None
    error: str | None = None

    @property
    def name(self) -> str:
        if self.kind in (Kind.EXPECTATION, Kind.VARIANCE, Kind.ESTIMATE) and self.operand:
            return f"{self.kind}[{self.operand}]"
        return self.operand if self.kind is Kind.PARAMETER else str(self.kind or "")


def collect_claim_texts(claims: Any) -> tuple[str, ...]:
    """Return the texts of a string, a sequence of them, or a mapping of names to formulas in text or SymPy."""

    def format_formula(value: Any) -> str:
        is_list = isinstance(value, list | tuple | sp.Tuple) or (isinstance(value, sp.MatrixBase) and 1 in value.shape)
        return f"[{', '.join(map(formula_to_text, value))}]" if is_list else formula_to_text(value)

    if isinstance(claims, Mapping):
        return tuple(
            f"{k if isinstance(k, str) else normalize_name(k)} = {format_formula(v)}" for k, v in claims.items()
        )
    texts = [claims] if isinstance(claims, str) else () if claims is None else claims
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise InvalidSpec('give the claims as texts, such as ["T = x"], or as a mapping, such as {"T": x}')
    return tuple(texts)


def split_lines(text: str) -> list[str]:
    return [line.strip() for line in _LINE_BREAK.split(text) if line.strip()]


def split_statements(texts: Sequence[str], spec: Spec) -> list[Statement]:
    """Return the statements of an answer in order, with θ1 = ... and θ2 = ... merged into one."""
    lines = [line for text in texts for line in split_lines(text)]
    if not lines:
        raise InvalidSpec('there is nothing to check: give --claim "A = ...", or claims = [...] in the spec file')
    statements = [s for number, line in enumerate(lines, 1) for s in _read_line(number, line, spec)]
    if len(statements) > MAX_STATEMENTS:
        raise InvalidSpec(f"there are {len(statements)} claims, and the limit is {MAX_STATEMENTS}")
    merged = []
    for statement in statements:
        blocks = [s for s in statements if s.kind is statement.kind and s.block_number is not None]
        if statement.block_number is None:
            merged.append(statement)
        elif statement is blocks[0]:
            blocks.sort(key=lambda block: block.block_number or 0)
            is_complete = [block.block_number for block in blocks] == list(range(1, len(blocks) + 1))
            error = None if is_complete else f"give each part of {statement.kind} once, numbered from 1"
            numbers, formulas = zip(*((block.lines[0], block.texts[0]) for block in blocks), strict=True)
            merged.append(replace(statement, lines=numbers, texts=formulas, error=error))
    return merged


def _read_line(number: int, line: str, spec: Spec) -> Iterator[Statement]:
    """Yield the statements of a line, up to and including the first that cannot be read."""
    text = line
    for pattern, replacement in _TEXT_RULES:
        text = re.sub(pattern, replacement, text)
    try:
        for clause in _split_clauses(text):
            yield from _split_equation(number, clause, spec)
    except InvalidSpec as error:
        yield Statement((number,), None, (line,), error=error.reason)


def _split_clauses(text: str) -> Iterator[str]:
    """Yield the claims of a line such as `η = log λ, A = e^η for η < 0`."""
    tokens = tokenize_text(text)
    cuts = [at for at in iterate_top_level(tokens) if is_sign(tokens[at], (",", ";", "\\\\", "and", "for", "where"))]
    first, start = 0, 0
    for cut, end in pairwise([*cuts, len(tokens)]):
        if has_top_level_sign(tokens[first:cut], RELATIONS) and has_top_level_sign(tokens[cut + 1 : end], RELATIONS):
            yield text[start : tokens[cut].start]
            first, start = cut + 1, tokens[cut + 1].start
    yield text[start:]


def _split_equation(number: int, text: str, spec: Spec) -> Iterator[Statement]:
    """Yield a statement for each right side: a chain A = a = b claims both."""
    tokens = tokenize_text(text)
    marks = [at for at in iterate_top_level(tokens) if is_sign(tokens[at], _EQUALS)]
    if has_top_level_sign(tokens, RELATIONS) and (
        not marks or (marks[0] == 1 and tokens[0].text in _list_variables(spec))
    ):
        yield Statement((number,), Kind.RANGE, (text,))
        return
    if text.lstrip().startswith(MATRIX_CONDITIONS):
        yield Statement((number,), Kind.RANGE, (text,))
        return
    if not marks or marks[0] == 0:
        raise InvalidSpec(f"{_USAGE}: {text[:80]!r} is not one")
    kind, operand, block_number = _read_subject(text, tokens[: marks[0]], spec)
    for at, end in zip(marks, [*(tokens[at].start for at in marks[1:]), len(text)], strict=True):
        formula = re.sub(r"(\\\\|\\[\])]|[\s&$,;])*$", "", text[tokens[at].end : end]).strip()
        yield Statement((number,), kind, (formula,), operand, block_number)


def _list_variables(spec: Spec) -> set[str]:
    return {str(variable.name) for variable in spec.variables}


def _read_subject(text: str, left: list[Token], spec: Spec) -> tuple[Kind, str, int | None]:
    """Return the kind, the operand and the block number that the left side of a claim names."""
    joined = "".join(token.text for token in left if token.text not in "{}&")
    head, bracket, rest = re.split(r"([(\[]|$)", joined, maxsplit=1)
    arguments = {token.text for token in left[1:]}
    opening = next((token for token in left if is_sign(token, ("(", "["))), left[-1])
    operand = re.sub(r"\\right\s*$", "", text[opening.end : left[-1].start]).strip() if bracket else ""
    parameters = {get_name_key(parameter.name): str(parameter.name) for parameter in spec.parameters}
    if estimate := re.fullmatch(r"(.+?)(?:_hat|_(?:mle|ml|MLE|ML))+(?:_n)?(\^\d)?", joined):
        return Kind.ESTIMATE, estimate[1] + (estimate[2] or ""), None
    if bracket and re.fullmatch(r"[fpP](_\w+)?", head) and arguments & _list_variables(spec):
        return Kind.DENSITY, "", None
    if head == "a" and rest == "phi)":
        return Kind.DISPERSION, "", None
    if head == "g" and rest == "mu)":
        return Kind.LINK, "", None
    is_function = bracket == "(" and head in ("b", "c", "V")
    if (
        get_name_key(head) in parameters
        and get_stem(head) != "theta"
        and head not in ("T", "h", "C", "A", "Z", "F")
        and not is_function
    ):
        return Kind.PARAMETER, parameters[get_name_key(head)], None
    word = get_stem(re.sub(r"^(L|E|Var)_\w+$", r"\1", head))
    if (kind := _KINDS.get(word) or _KINDS.get(word.lower())) is None:
        hint = "; write F for the dual and pdf for the density" if head == "f" else format_suggestion(head, Kind)
        raise InvalidSpec(f"{_USAGE}, not for {head[:40]}{hint}")
    if kind is Kind.EXPECTATION and re.fullmatch(r"[Tt](\(.*\))?", operand):
        return Kind.MEAN, "T", None
    if kind is Kind.VARIANCE_FUNCTION and operand.lower() in _list_variables(spec) | {"x", "y"}:
        kind = Kind.VARIANCE
    if kind in (Kind.EXPECTATION, Kind.VARIANCE, Kind.ESTIMATE, Kind.DIVERGENCE):
        return kind, "T" if head.endswith("''") else operand, None
    number = re.search(r"\d{1,4}$", head) or (bracket == "[" and re.match(r"\d{1,4}(?=\])", rest))
    if number and kind not in LIST_KINDS:
        raise InvalidSpec(f"{kind} is one number, and has no part {number[0]}")
    return kind, "", int(number[0]) if number else None
