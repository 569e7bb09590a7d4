"""Formulas in plain text, Unicode or LaTeX, as SymPy expressions. No text is ever run as Python."""

from collections.abc import Mapping
from typing import NamedTuple

from expfam_sym.parsing import build, limits
from expfam_sym.parsing.base import UndeclaredResolver
from expfam_sym.parsing.clauses import parse_declaration, parse_declared_domain, split_clauses
from expfam_sym.parsing.functions import FUNCTIONS
from expfam_sym.parsing.grammar import Parser
from expfam_sym.parsing.lexer import tokenize_text
from expfam_sym.parsing.markup import strip_markup
from expfam_sym.parsing.operands import (
    is_condition,
    require_scalar,
)
from expfam_sym.parsing.tokens import (
    CLOSERS,
    CONNECTIVES,
    RELATIONS,
    WIDE_SPACE,
    Token,
    TokenKind,
    TokenStyle,
    has_top_level_sign,
    is_sign,
    iterate_top_level,
    split_tokens,
    strip_brackets,
    strip_punctuation,
)
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Domain


def _make_parser(text: str, names: Mapping[str, Expr], resolve_undeclared: UndeclaredResolver = None) -> Parser:
    text = strip_markup(text)
    return Parser(text, strip_punctuation(tokenize_text(text)), names, resolve_undeclared)


def read_expression(text: str, names: Mapping[str, Expr]) -> Expr:
    """Parse a formula or a condition in the symbols of `names`."""
    parser = _make_parser(text, names)
    return parser.parse_all(parser.parse_expression)


def read_list(text: str, names: Mapping[str, Expr]) -> tuple[Expr, ...]:
    """Parse `[a, b]`, `(a, b)`, `a, b` or one formula. A list may be transposed, as a column often is."""
    parser = _make_parser(text, names)
    tokens = parser.tokens
    operator_indices = [index for index in iterate_top_level(tokens) if is_sign(tokens[index], ("^", ".", "'"))]
    suffix = (
        "".join(token.text for token in strip_brackets(tokens[operator_indices[-1] + 1 :]))
        if operator_indices
        else None
    )
    for candidate in (tokens, tokens[: operator_indices[-1]] if suffix in ("T", "⊤", "") else []):
        items = split_tokens(strip_brackets(candidate, ("(", "[", "{")), (",", "\\\\"))
        if len(items) > 1:
            limits.check_limit(len(items) - (not items[-1]), limits.MAX_STATISTICS, "formulas in one list")
            return tuple(
                parser.parse_all(parser.parse_expression, item) for item in (items if items[-1] else items[:-1])
            )
    return (parser.parse_all(parser.parse_expression),)


def read_domain(text: str, names: Mapping[str, Expr], resolve_undeclared: UndeclaredResolver = None) -> Domain:
    """Parse a domain whose bounds may use the symbols of `names`."""
    parser = _make_parser(text, names, resolve_undeclared)
    return parser.parse_all(parser.parse_domain)


class PastedDensity(NamedTuple):
    """The tokens of `f(x | θ) = formula, ranges`."""

    left_side: list[Token]
    formula: list[Token]
    ranges: list[Token]
    is_proportional: bool


def split_pasted_density(text: str) -> PastedDensity:
    """Split a pasted density into its left side, its formula and its ranges."""
    tokens = strip_punctuation(strip_brackets(strip_punctuation(tokenize_text(text))))
    outer = set(iterate_top_level(tokens))
    tokens = [  # without the marks that align an equation
        token
        for index, token in enumerate(tokens)
        if not (
            index in outer and (is_sign(token, ("\\\\",)) or (token.text == "&" and _is_alignment_mark(tokens, index)))
        )
    ]
    left_side: list[Token] = []
    equals = next((index for index in iterate_top_level(tokens) if is_sign(tokens[index], ("=", "∝"))), None)
    is_proportional = False
    if equals is not None and _is_function_header(tokens[:equals]):
        left_side, is_proportional, tokens = tokens[:equals], tokens[equals].text == "∝", tokens[equals + 1 :]
    range_start = next(
        (index for index in iterate_top_level(tokens) if index and _starts_range(tokens, index)), len(tokens)
    )
    # In a chain f = a = b the first form is the definition.
    formula = split_tokens(tokens[:range_start], ("=", "∝"))[0] if left_side else tokens[:range_start]
    ranges: list[Token] = []
    for token in strip_brackets(strip_punctuation(tokens[range_start:], CONNECTIVES), ("(",)):
        is_connective = is_sign(token, CONNECTIVES)
        ends_statement = ranges and (ranges[-1].kind != TokenKind.SIGN or is_sign(ranges[-1], (*CLOSERS, "...", "oo")))
        if ends_statement and (
            is_connective or (token.spacing == WIDE_SPACE and not is_sign(token, (",", *RELATIONS)))
        ):
            ranges.append(token._replace(kind=TokenKind.SIGN, text=","))
        if not is_connective or token.text == "or":
            ranges.append(token)
    return PastedDensity(left_side, strip_punctuation(formula), ranges, is_proportional)


def _is_alignment_mark(tokens: list[Token], index: int) -> bool:
    return index == 0 or any(is_sign(token, ("=", "∝", "\\\\")) for token in tokens[index - 1 : index + 2])


def _is_function_header(tokens: list[Token]) -> bool:
    """Return True if `tokens` are empty, or a name with arguments, such as f_X(x; θ) or P(X = k)."""
    arithmetic = ("+", "-", "*", "/", "^", "**", ",", "\\frac", "for", "where", "if", *RELATIONS)
    name = tokens[1:] if _is_logarithm(tokens) else tokens
    words = [
        name[index]
        for index in iterate_top_level(name)
        if name[index].kind == TokenKind.WORD and not is_sign(name[index - 1], ("_",))
    ]
    # The x of `x f(x) =` is a factor, and the words of `normal pdf(x) =` are a name.
    is_product = len(words) > 1 and (
        len(words[0].text) == 1 or words[0].style == TokenStyle.GREEK or words[0].text in FUNCTIONS
    )
    return not tokens or (
        tokens[0].kind == TokenKind.WORD
        and not (is_product or has_top_level_sign(tokens, arithmetic))
        and all(token.spacing < WIDE_SPACE for token in tokens[1:])
    )


def _is_logarithm(left_side: list[Token]) -> bool:
    """Return True for a head such as log f(x) or logpdf(x), which a log-density follows."""
    return bool(left_side) and left_side[0].text in ("log", "ln", "logpdf", "logpmf", "logp")


def _starts_range(tokens: list[Token], index: int) -> bool:
    if is_sign(tokens[index], (",", ";", "for", "where", "if")):
        return True
    if tokens[index].spacing < WIDE_SPACE or tokens[index].text in ("=", "∝"):
        return False
    return has_top_level_sign(strip_brackets(strip_punctuation(tokens[index:]), ("(",)), RELATIONS)


def read_density(text: str, names: Mapping[str, Expr]) -> tuple[Expr, list[tuple[Expr, Domain]], bool]:
    """Parse a pasted density. Return its formula, the ranges after it, and whether it lacks its constant."""
    pasted = split_pasted_density(text := strip_markup(text))
    parser = Parser(text, pasted.formula, names)
    parser.reads_square_as_norm = True
    first = parser.peek()
    density = parser.parse_all(parser.parse_expression)
    if is_condition(density) and has_top_level_sign(pasted.formula, RELATIONS):
        raise parser.make_error("a density is a formula, not an equation; a range goes after a comma", first)
    if _is_logarithm(pasted.left_side):
        if pasted.is_proportional:
            raise parser.make_error("log f ∝ g is ambiguous: write f ∝ exp(g)", first)
        density = parser.build_value(first, lambda: build.make_exp(require_scalar(density)))
    ranges = []
    for clause in split_clauses(pasted.ranges) if pasted.ranges else ():
        parsed = parse_declaration(parser, strip_punctuation(clause))
        ranges += [
            (parser.parse_all(parser.parse_atom, name), parse_declared_domain(parser, parsed))
            for name in parsed.subjects
        ]
    return parser.build_value(first, require_scalar, density), ranges, pasted.is_proportional
