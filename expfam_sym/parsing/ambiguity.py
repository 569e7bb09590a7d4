"""Notation with two plausible readings, which the parser rejects.

Most of it arises when a formula loses its superscripts or braces in copying. Each function inspects the tokens at the
parser's position, and raises an error that shows how to write each reading.
"""

from expfam_sym.parsing.cursor import Cursor
from expfam_sym.parsing.tokens import Token, TokenKind, TokenStyle, find_closing_bracket, is_sign

_BRACKETS = ("(", "[", "{")


def check_adjacent_factor(cursor: Cursor) -> None:
    """Check a factor that follows another with no operator between them."""
    previous, token = cursor.peek(-1), cursor.peek()
    is_fraction = token.style == TokenStyle.FRACTION or _is_numeric_fraction(cursor)
    if is_fraction and previous.kind == TokenKind.NUMBER and not is_sign(cursor.peek(-2), ("^", "_")):
        raise cursor.make_error("an integer before a fraction is ambiguous: write (2 + 1/2) or 2 * 1/2")
    is_number = token.kind == TokenKind.NUMBER and not cursor.is_at("^", "**", "_", "!", *_BRACKETS, ahead=1)
    if is_number or (token.style == TokenStyle.FRACTION and not token.spacing):  # (x − μ)2, x½
        raise cursor.make_error("a number after a factor is ambiguous: put ^ or * before it")
    if previous.kind == TokenKind.NUMBER and "e" in previous.text.lower() and not token.spacing:  # 2e-3x
        raise cursor.make_error(
            "scientific notation before a factor is ambiguous: write 2e-3 * x, or 2 e^(-3x)", previous
        )
    if previous.text == "1" and _is_subtracted(cursor, -1) and not _is_bracketed_condition(cursor):  # x^a-1 e^-x
        raise cursor.make_error(
            "a factor after `- 1` is ambiguous: if the 1 ends an exponent, write x^(a - 1)", previous
        )
    if _is_euler_number(cursor, previous) and not token.spacing and cursor.text[token.start] != "\\":  # eθx, e(-x)
        raise cursor.make_error(f"this is ambiguous: write {previous.text}^(...) or {previous.text} * ...", previous)


def check_subtraction(cursor: Cursor) -> None:
    """Check a binary minus, which in λe−λx is the start of an exponent."""
    before, previous, minus, following = (cursor.peek(offset) for offset in (-2, -1, 0, 1))
    if not _is_euler_number(cursor, previous) or is_sign(before, ("/", "^", "**")):
        return
    is_constant = following.kind == TokenKind.NUMBER and not (
        cursor.peek(2).kind == TokenKind.WORD or cursor.is_at("(", ahead=2)
    )
    ends_product = (
        before.kind == TokenKind.WORD or is_sign(before, (")", "]", "}", "!")) or is_sign(cursor.peek(-3), ("^",))
    )
    if ends_product or not (is_constant or (minus.spacing and following.spacing)):
        raise cursor.make_error("e−x is ambiguous: write e^(−x) for a power, or exp(1) − x for a difference")


def check_exponent_start(cursor: Cursor) -> None:
    """Check what follows a caret."""
    if cursor.is_at("+"):
        raise cursor.make_error("^+ is ambiguous: write Max(x, 0) for a positive part, or put the exponent in brackets")
    if (
        cursor.is_at("-")
        and cursor.peek(1).spacing
        and not cursor.peek().spacing
        and is_sign(cursor.peek(-2), (")", "]"))
    ):
        raise cursor.make_error(
            "^- is ambiguous: write Max(-x, 0) for a negative part, or put the exponent in brackets"
        )
    if (
        cursor.is_at("{")
        and cursor.is_at("(", ahead=1)
        and cursor.peek(2).kind == TokenKind.WORD
        and cursor.is_at("}", ahead=4)
    ):
        raise cursor.make_error("x^{(n)} is ambiguous: write x^n, RisingFactorial(x, n) or FallingFactorial(x, n)")


def check_exponent_end(cursor: Cursor, start: int, is_euler_base: bool, is_caret: bool) -> None:
    """Check what follows the exponent that begins at the token index `start`, unless brackets delimit it."""
    first, last, token = cursor.tokens[start], cursor.peek(-1), cursor.peek()
    if token.spacing or last.kind == TokenKind.SIGN:
        return
    is_plain_text = is_caret and "\\" not in cursor.text  # TeX and Python have rules, which their users follow
    is_negative = is_sign(first, ("-",))
    if token.kind == TokenKind.WORD:  # e^-λx, x^ab
        stands_alone = not cursor.is_at("^", "_", *_BRACKETS, ahead=1) and (
            len(token.text) == 1 or token.style == TokenStyle.GREEK
        )
        is_ambiguous = is_euler_base or (is_plain_text and last.kind == TokenKind.WORD and stands_alone)
    elif cursor.is_at("("):  # e^-λ(x − 1)
        after_bracket = find_closing_bracket(cursor.tokens, cursor.position) + 1 - cursor.position
        is_ambiguous = is_plain_text and is_euler_base and not cursor.is_at("^", ahead=after_bracket)
    elif cursor.is_at("/") and is_caret and not cursor.is_at("!", ahead=2):  # e^-x/β, x^1/2, (2π)^-n/2
        is_fraction = cursor.peek(1).kind == TokenKind.NUMBER and (is_negative or first.text == "1")
        is_ambiguous = is_fraction or (is_euler_base and is_negative and cursor.peek(1).kind == TokenKind.WORD)
        is_ambiguous &= not cursor.is_at("(", ahead=2)  # e^-x/Γ(a)
    else:
        return
    if is_ambiguous:
        raise cursor.make_error("where the exponent ends is ambiguous: put it in brackets")


def check_function_power(cursor: Cursor, name: Token) -> None:
    """Check a caret between a function's name and its argument."""
    if name.text == "exp":
        raise cursor.make_error("exp^ is ambiguous: write exp(x) or e^(x)", name)
    if cursor.is_at("{", ahead=1) and cursor.is_at("(", ahead=2):
        raise cursor.make_error("f^{(n)} is ambiguous: write f(x)^n for a power; derivatives are not read", name)


def _is_euler_number(cursor: Cursor, token: Token) -> bool:
    is_subscript = is_sign(cursor.peek(-2), ("_",))
    return (
        token.kind == TokenKind.WORD
        and token.text in ("e", "E")
        and token.text not in cursor.names
        and not is_subscript
    )


def _is_subtracted(cursor: Cursor, offset: int) -> bool:
    operand = cursor.peek(offset - 2)
    return cursor.is_at("-", ahead=offset - 1) and (
        operand.kind in (TokenKind.WORD, TokenKind.NUMBER) or is_sign(operand, (")", "}"))
    )


def _is_bracketed_condition(cursor: Cursor) -> bool:
    """Return True at the bracket of the indicator 1(x > 0)."""
    contents = (
        cursor.tokens[cursor.position : find_closing_bracket(cursor.tokens, cursor.position)]
        if cursor.is_at(*_BRACKETS)
        else []
    )
    return any(is_sign(token, ("=", "==", "!=", "<", "<=", ">", ">=", "in")) for token in contents)


def _is_numeric_fraction(cursor: Cursor) -> bool:
    r"""Return True at \frac{1}{2} or \frac12."""
    spelling = "".join("0" * len(t.text) if t.kind == TokenKind.NUMBER else t.text for t in map(cursor.peek, range(7)))
    numerator, _, rest = spelling.removeprefix("\\frac{").partition("}{")
    is_braced = set(numerator) == set(rest.partition("}")[0]) == {"0"} and "}" in rest
    return cursor.is_at("\\frac") and (spelling.startswith("\\frac00") or is_braced)
