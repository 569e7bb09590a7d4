"""Tokens, and functions that split a sequence of them at its brackets and signs."""

from collections.abc import Collection, Iterator, Sequence
from enum import StrEnum, auto
from typing import NamedTuple

from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing import limits


class TokenKind(StrEnum):
    NUMBER = auto()
    WORD = auto()
    SIGN = auto()
    END = auto()


class TokenStyle(StrEnum):
    """How a token was typed. Only a plain or a bold word may be several names that are written together."""

    PLAIN = ""
    GREEK = auto()
    BOLD = auto()
    INDIVISIBLE = auto()  # a LaTeX command, or a name that has been recognised
    QUALIFIED = auto()  # after a library's prefix, as in np.exp
    FRACTION = auto()  # the bracket that the lexer opens for ½


class Token(NamedTuple):
    kind: TokenKind
    text: str
    start: int
    end: int
    spacing: int = 0  # before the token: 0, 1 for a space, or WIDE_SPACE
    style: TokenStyle = TokenStyle.PLAIN


WIDE_SPACE = 2
OPENERS, CLOSERS = ("(", "[", "{", "⟨", "⌊", "⌈", "\\cases"), (")", "]", "}", "⟩", "⌋", "⌉", "\\end")
RELATIONS = ("=", "==", "!=", "<", "<=", ">", ">=", "≻", "≺", "in")
CONNECTIVES = ("for", "if", "where", "and", "or", "otherwise", "else")


def make_caret_error(text: str, start: int, end: int, message: str) -> InvalidSpec:
    """Return an error that shows the line of `text` with carets under start:end."""
    line_start = text.rfind("\n", 0, start) + 1
    left = max(line_start, start - 60)
    line = "".join(c if c.isprintable() else " " for c in text[left : start + 60].split("\n")[0])
    ellipsis = "..." * (left > line_start)
    carets = " " * (len(ellipsis) + start - left) + "^" * max(1, min(end, left + len(line)) - start)
    return InvalidSpec(f"{message}\n  {ellipsis}{line}\n  {carets}")


def is_sign(token: Token, signs: Collection[str]) -> bool:
    return token.kind == TokenKind.SIGN and token.text in signs


def iterate_top_level(tokens: Sequence[Token], start: int = 0) -> Iterator[int]:
    """Yield the indices from `start` that are in no further bracket, up to the one that closes this level."""
    depth = 0
    for index in range(start, len(tokens)):
        depth -= is_sign(tokens[index], CLOSERS)
        if depth <= 0:
            yield index
        if depth < 0:
            return
        depth += is_sign(tokens[index], OPENERS)


def find_closing_bracket(tokens: Sequence[Token], index: int) -> int:
    """Return the index of the bracket that closes the one at `index`, or len(tokens) if there is none."""
    indices = iterate_top_level(tokens, index)
    next(indices, None)
    return next(indices, len(tokens))


def split_tokens(tokens: Sequence[Token], signs: Collection[str]) -> list[list[Token]]:
    """Split `tokens` at those of `signs` that are inside no bracket."""
    separators = [index for index in iterate_top_level(tokens) if is_sign(tokens[index], signs)]
    return [list(tokens[a + 1 : b]) for a, b in zip([-1, *separators], [*separators, len(tokens)], strict=True)]


def has_top_level_sign(tokens: Sequence[Token], signs: Collection[str]) -> bool:
    return any(is_sign(tokens[index], signs) for index in iterate_top_level(tokens))


def strip_brackets(tokens: Sequence[Token], openers: Collection[str] = ("{",)) -> list[Token]:
    """Return `tokens` without the brackets that enclose them all."""
    for _ in range(limits.MAX_NESTING):
        if not (tokens and is_sign(tokens[0], openers) and find_closing_bracket(tokens, 0) == len(tokens) - 1):
            break
        tokens = tokens[1:-1]
    return list(tokens)


def get_spelled_name(tokens: Sequence[Token]) -> str | None:
    """Return the name that `tokens` spell, with its subscript; None if they spell none."""
    if not tokens or tokens[0].kind != TokenKind.WORD or (len(tokens) > 1 and tokens[1].text != "_"):
        return None
    if any(token.spacing and token.kind != TokenKind.SIGN for token in tokens[1:]) and not is_sign(tokens[-1], ("}",)):
        return None
    if sum(token.text == "{" for token in tokens) != sum(token.text == "}" for token in tokens):
        return None
    name = "".join(token.text for token in tokens if not is_sign(token, ("{", "}", ",")))
    return name if name.isidentifier() else None


def strip_punctuation(tokens: Sequence[Token], extra_signs: Sequence[str] = ()) -> list[Token]:
    """Return `tokens` without punctuation or `extra_signs` at either end."""
    kept_indices = [
        index for index, token in enumerate(tokens) if not is_sign(token, (",", ";", ".", ":", "\\\\", *extra_signs))
    ]
    return list(tokens[kept_indices[0] : kept_indices[-1] + 1]) if kept_indices else []
