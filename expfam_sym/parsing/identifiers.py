"""What an identifier means: a declared name, a constant, a call, or several names written together."""

import re
from collections.abc import Iterator

import sympy as sp

from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing import constructs, imaginary
from expfam_sym.parsing.base import BaseParser
from expfam_sym.parsing.calls import (
    BINDERS,
    count_arguments,
    find_script_end,
    parse_binder,
    parse_call,
    parse_derivative_order,
    parse_library_name,
    parse_subscripted_call,
    parse_tuple_call,
)
from expfam_sym.parsing.functions import (
    CONSTANTS,
    DERIVATIVES,
    FUNCTIONS,
    PREFIX_FUNCTIONS,
    SHADOWABLE_NAMES,
    SUBSCRIPTED,
    Function,
)
from expfam_sym.parsing.names import format_suggestion, get_name_key
from expfam_sym.parsing.tokens import (
    RELATIONS,
    TokenKind,
    TokenStyle,
    find_closing_bracket,
    get_spelled_name,
    has_top_level_sign,
    strip_brackets,
)
from expfam_sym.symbolic.arrays import Expr, is_array

INDICATORS = ("indicator", "Indicator", "I", "chi", "ind")
_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


def parse_identifier(parser: BaseParser) -> Expr:
    if parser.peek().style == TokenStyle.QUALIFIED:
        return parse_library_name(parser, parser.advance())
    _move_subscript_first(parser)
    _join_subscript(parser)
    token = parser.peek()
    name, declared = token.text, parser.names.get(get_name_key(token.text))
    count = count_arguments(parser, 1)
    is_spelled_call = count > 1 or (parser.is_at("(", ahead=1) and len(name) > 1 and not token.style)
    if (
        declared is not None
        and is_array(declared)
        and not (is_spelled_call and name in FUNCTIONS and parser.is_at("(", ahead=1))
    ):
        parser.advance()
        return declared
    if name in BINDERS and count > 1:
        return parse_binder(parser, parser.advance())
    if name in ("Piecewise", "hyper", "meijerg") and count:
        return parse_tuple_call(parser, parser.advance())
    if name == "gamma" and token.style == TokenStyle.GREEK and (declared is not None or count == 2):
        function = FUNCTIONS["lowergamma"]  # the letter γ is not Γ
    else:
        function = FUNCTIONS.get(name, Function((), sp.S))
    if declared is not None and count == 1 and (name == "psi" or (name == "zeta" and token.style == TokenStyle.GREEK)):
        function_name = "digamma" if name == "psi" else name
        raise parser.make_error(
            f"{name}(...) is ambiguous: write {name} * (...) for a product, or {function_name}(...)"
        )
    if count in function.arity and not (
        declared is not None and (name in SHADOWABLE_NAMES or parser.is_at("[", ahead=1))
    ):
        return parse_call(parser, parser.advance(), function)
    if name in INDICATORS and declared is None and (name in INDICATORS[:2] or _is_at_indicator(parser)):
        return constructs.parse_indicator(parser, parser.advance())
    if name in SUBSCRIPTED and parser.is_at("_", ahead=1) and not (name == "I" and token.style == TokenStyle.BOLD):
        return parse_subscripted_call(parser, parser.advance())
    if name in DERIVATIVES and (order := parse_derivative_order(parser, token, 1)) is not None:
        return parse_call(parser, token, DERIVATIVES[name], order)
    if (
        declared is None
        and function.arity
        and (name in PREFIX_FUNCTIONS or count or parser.is_at("^", ahead=1))
        and name not in SHADOWABLE_NAMES
    ):
        return parse_call(parser, parser.advance(), function)
    if declared is None and name == "I" and (identity := _parse_identity(parser)) is not None:
        return identity
    if declared is None and name == "i" and parser.reads_imaginary_unit:
        parser.advance()
        return imaginary.UNIT
    if parser.is_at("_", ahead=1) or (declared is None and name not in CONSTANTS):
        return _parse_undeclared(parser)
    parser.advance()
    if declared is None and parser.is_at("(") and parser.is_at(")", ahead=1):  # pi(), as in SQL and spreadsheets
        parser.position += 2
    return CONSTANTS[name] if declared is None else declared


def _move_subscript_first(parser: BaseParser) -> None:
    """Reorder σ^2_x as σ_x^2."""
    if parser.is_at("^", ahead=1):
        middle = find_script_end(parser, parser.position + 2)
        if parser.is_at("_", ahead=middle - parser.position):
            start, end = parser.position + 1, find_script_end(parser, middle + 1)
            parser.tokens[start:end] = parser.tokens[middle:end] + parser.tokens[start:middle]


def _generate_spellings(parser: BaseParser) -> Iterator[tuple[str, int]]:
    """Yield the names that the word and its subscript may spell, longest first, each with its end index."""
    token = parser.peek()
    if not token.style and (match := _IDENTIFIER.match(parser.text, token.start)):
        end = parser.position
        while end < len(parser.tokens) and token.start <= parser.tokens[end].start < match.end():
            end += 1
        if parser.tokens[end - 1].end == match.end() and not (
            match[0].endswith("_") and parser.is_at("{", ahead=end - parser.position)
        ):
            yield match[0], end
    end = find_script_end(parser, parser.position + 2)
    if name := get_spelled_name(parser.tokens[parser.position : end]):
        yield name, end


def _join_subscript(parser: BaseParser) -> None:
    """Merge a word and its subscript into one token if together they are a name."""
    if not parser.is_at("_", ahead=1):
        return

    def is_known(name: str) -> bool:
        return get_name_key(name) in parser.names or name in FUNCTIONS or name in CONSTANTS

    token = parser.peek()
    match = next(((name, end) for name, end in _generate_spellings(parser) if is_known(name)), None)
    if (
        match is None
        and parser.peek(2).kind != TokenKind.SIGN
        and is_known(short_name := f"{token.text}_{parser.peek(2).text[:1]}")
    ):
        parser.position += 2  # TeX's subscript is one character: \theta_1x
        parser.split_token(1)
        parser.position -= 2
        match = (short_name, parser.position + 3) if len(parser.peek(2).text) == 1 else None
    if match is None and parser.is_at("{", ahead=2) and parser.is_at(",", ahead=4):
        name = f"{token.text}_{parser.peek(3).text}"
        if is_array(parser.names.get(get_name_key(name))):  # θ_{1,i} is an entry of θ_1
            parser.tokens[parser.position : parser.position + 5] = [
                token._replace(text=name, style=TokenStyle.INDIVISIBLE),
                parser.peek(1),
                parser.peek(2),
            ]
    if match is not None:
        name, end = match
        parser.tokens[parser.position : end] = [
            token._replace(text=name, end=parser.tokens[end - 1].end, style=TokenStyle.INDIVISIBLE)
        ]


def _parse_undeclared(parser: BaseParser) -> Expr:
    token = parser.peek()
    name, end = next(_generate_spellings(parser), (token.text, 0)) if parser.is_at("_", ahead=1) else (token.text, 0)
    segmentations = (
        _list_segmentations(parser, token.text)
        if token.style in (TokenStyle.PLAIN, TokenStyle.BOLD) and len(token.text) <= 24
        else []
    )
    if len(segmentations) > 1:
        readings = " or ".join(" ".join(items) for items in segmentations[:2])
        raise parser.make_error(f"{name} is ambiguous: write {readings}")
    if segmentations and len(segmentations[0]) > 1:
        parser.tokens[parser.position] = token._replace(style=TokenStyle.PLAIN)
        parser.split_token(len(segmentations[0][0]))
        parser.tokens[parser.position] = parser.peek()._replace(style=TokenStyle.INDIVISIBLE)
        return parse_identifier(parser)
    parser.position = max(end, parser.position + 1)
    if parser.resolve_undeclared:
        return parser.resolve_undeclared(name)
    if name in FUNCTIONS and name not in SHADOWABLE_NAMES and name not in ("beta", "gamma", "psi", "zeta", "B", "C"):
        raise parser.make_error(f"{name} is a function: give it an argument in brackets", token)
    declared = [str(getattr(value, "name", name)) for name, value in parser.names.items()]
    if parser.is_at("(") and not parser.peek().spacing and len(name) > 1 and not token.style:
        raise parser.make_error(
            f"unknown function {name}{format_suggestion(name, [*FUNCTIONS, *BINDERS, *declared])}", token
        )
    if parser.is_at(".") and parser.peek(1).text in FUNCTIONS:
        raise parser.make_error(f"write {parser.peek(1).text}(...) without {name}.", token)
    hint = format_suggestion(name, declared)
    if (match := re.fullmatch(r"(.*\D)(\d)", name)) and match[1] in parser.names:
        hint = f"; did you mean {match[1]}^{match[2]}?"
    raise UndeclaredNameError(parser.make_error(f"{name} is not declared{hint}", token).reason, name)


class UndeclaredNameError(InvalidSpec):
    """A name is not declared. The second argument is the name."""


def _list_segmentations(parser: BaseParser, text: str) -> list[list[str]]:
    """Return up to two ways to split `text` into declared names. The last may be e^, a call or subscripted."""
    names = parser.names.keys() | ({"i"} if parser.reads_imaginary_unit else set())
    endings: dict[int, list[list[str]]] = {}
    for start in reversed(range(len(text))):
        rest = text[start:]
        last = (
            get_name_key(rest) in names
            or (rest == "e" and parser.is_at("^", ahead=1))
            or (start > 0 and rest in PREFIX_FUNCTIONS and parser.is_at("(", ahead=1))
            or (
                parser.is_at("_", ahead=1)
                and any(name.startswith(rest) and name != rest for name in parser.names)
                and start > 0
            )
        )
        endings[start] = [[rest]] * last + [
            [text[start:split_index], *tail]
            for split_index in range(start + 1, len(text))
            if text[start:split_index] in names and not text[split_index].isdigit()
            for tail in endings[split_index]
        ][:2]
    return endings.get(0, [])


def _is_at_indicator(parser: BaseParser) -> bool:
    """Return True if I precedes a condition or a set, and so is neither Bessel's function nor the identity."""
    start = parser.position + 1 + parser.is_at("_", ahead=1)
    if not parser.is_at("(", "[", "{", ahead=start - parser.position):
        return False
    script = strip_brackets(parser.tokens[start : find_closing_bracket(parser.tokens, start) + 1], ("{",))
    contents = strip_brackets(script, ("(", "[", "{"))
    return has_top_level_sign(contents, (*RELATIONS, ",")) or any(
        token.text in ("reals", "naturals") for token in contents[:1]
    )


def _parse_identity(parser: BaseParser) -> Expr | None:
    if parser.is_at("_", ahead=1):
        token, _ = parser.advance(), parser.advance()
        return parser.build_value(token, FUNCTIONS["eye"].build, parser.parse_argument())
    sizes = {symbol.rows for symbol in parser.names.values() if is_array(symbol)}
    return sp.Identity(sizes.pop()) if len(sizes) == 1 and parser.advance() else None


def parse_indices(parser: BaseParser, count: int) -> list[Expr]:
    """Parse the subscript of an array: x_i, X_{ij} or X_{i, j + 1}."""
    parser.expect("_")
    if not parser.is_at("{"):
        return [parser.parse_argument()]
    if count == 1:
        return parser.parse_list(parser.parse_sum)
    pair = parser.peek(1).text
    if parser.is_at("}", ahead=2) and len(pair) == 2 and pair.isalpha() and pair not in parser.names:
        parser.advance()
        index_pair = [parser.parse_argument(), parser.parse_argument()]
        parser.expect("}")
        return index_pair
    if parser.is_at("}", ahead=3) and parser.peek(1).kind == parser.peek(2).kind == TokenKind.WORD:
        parser.tokens.insert(parser.position + 2, parser.peek(2)._replace(kind=TokenKind.SIGN, text=","))
    return parser.parse_list(parser.parse_sum)
