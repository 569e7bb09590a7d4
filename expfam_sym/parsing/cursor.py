"""A position in the tokens of a formula, and errors that point at it."""

from collections.abc import Mapping, Sequence

from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing.names import get_name_key
from expfam_sym.parsing.tokens import Token, TokenKind, is_sign, make_caret_error
from expfam_sym.symbolic.arrays import Expr


class Cursor:
    """Steps through `tokens`, which come from `text`. `names` are the declared symbols."""

    def __init__(self, text: str, tokens: Sequence[Token], names: Mapping[str, Expr]) -> None:
        self.text = text
        self.names = {get_name_key(name): symbol for name, symbol in names.items()}
        self.tokens, self.position = list(tokens), 0
        self.end_offset = len(text.rstrip())  # where to point when the tokens run out

    def peek(self, ahead: int = 0) -> Token:
        index = self.position + ahead
        return (
            self.tokens[index]
            if 0 <= index < len(self.tokens)
            else Token(TokenKind.END, "", self.end_offset, self.end_offset + 1)
        )

    def is_at(self, *signs: str, ahead: int = 0) -> bool:
        return is_sign(self.peek(ahead), signs)

    def advance(self) -> Token:
        token = self.peek()
        self.position += token.kind != TokenKind.END
        return token

    def accept(self, *signs: str) -> bool:
        return self.is_at(*signs) and bool(self.advance())

    def expect(self, *signs: str) -> Token:
        if not self.is_at(*signs):
            raise self.make_unexpected_error(" or ".join(signs))
        return self.advance()

    def split_token(self, length: int) -> None:
        r"""Split the next token after `length` characters, since TeX reads \frac12 one character at a time."""
        token = self.peek()
        if len(token.text) > length and not token.style and token.kind != TokenKind.SIGN:
            rest, offset = token.text[length:], token.start + length
            kind = TokenKind.NUMBER if rest[0].isdigit() else TokenKind.WORD
            if kind == TokenKind.WORD or rest.isdigit():
                halves = [token._replace(text=token.text[:length], end=offset), Token(kind, rest, offset, token.end)]
                self.tokens[self.position : self.position + 1] = halves

    def make_error(self, message: str, first: Token | None = None) -> InvalidSpec:
        """Return an error at the next token, or from `first` to the last token read."""
        token = first or self.peek()
        end = max(token.end, self.tokens[self.position - 1].end) if first and self.position else token.end
        return make_caret_error(self.text, token.start, end, message)

    def make_unexpected_error(self, expected: str) -> InvalidSpec:
        token = self.peek()
        if self.is_at("..."):
            return self.make_error("dots cannot be read here: write a sum or product over an index")
        actual = "the end" if token.kind == TokenKind.END else self.text[token.start : token.end] or token.text
        return self.make_error(f"expected {expected}, found {actual}")
