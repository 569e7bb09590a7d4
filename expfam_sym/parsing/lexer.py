"""One stream of tokens from plain text, Unicode and LaTeX. Nearly all their differences end here."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing import limits
from expfam_sym.parsing.names import KEYWORDS
from expfam_sym.parsing.tokens import (
    CONNECTIVES,
    WIDE_SPACE,
    Token,
    TokenKind,
    TokenStyle,
    get_spelled_name,
    make_caret_error,
)
from expfam_sym.printing.letters import GREEK, GREEK_NAMES


def _invert_spellings(rows: dict[str, str]) -> dict[str, str]:
    return {spelling: meaning for meaning, spellings in rows.items() for spelling in spellings.split()}


SIGNS = _invert_spellings(
    {
        "-": "− – — ‐ ‑ ‒ ﹣",
        "*": r"∗ \ast @",
        "·": r"⋅ ∙ • \cdot \cdotp \bullet",
        "×": r"\times",
        "/": r"÷ ∕ ⁄ \div",
        "<=": r"≤ ⩽ ≦ \le \leq \leqslant",
        ">=": r"≥ ⩾ ≧ \ge \geq \geqslant",
        "≻": r"\succ",
        "≺": r"\prec",
        "<": r"\lt",
        ">": r"\gt",
        "!=": r"≠ \ne \neq",
        "=": r":= ≡ ≔ \equiv \coloneqq \triangleq",
        "∝": r"∼ \propto \sim",
        "in": r"∈ ∊ \in",
        "and": r"∧ \land \wedge",
        "or": r"∨ \lor \vee",
        "not": r"¬ \lnot \neg",
        "for": r"∀ \forall",
        "∪": r"\cup",
        "\\setminus": r"∖ \backslash \smallsetminus",
        "...": r"… ⋯ \dots \ldots \cdots \dotsc \dotsb",
        "oo": r"∞ \infty",
        "{": r"\{ \lbrace",
        "}": r"\} \rbrace",
        "[": r"\lbrack",
        "]": r"\rbrack",
        "|": r"∣ \vert \mid",
        "|(": r"\lvert",
        "|)": r"\rvert",
        "‖": r"∥ \| \Vert",
        "‖(": r"\lVert",
        "‖)": r"\rVert",
        "⟨": r"〈 \langle",
        "⟩": r"〉 \rangle",
        "⌊": r"\lfloor",
        "⌋": r"\rfloor",
        "⌈": r"\lceil",
        "⌉": r"\rceil",
        "'": r"′ ’ \prime",
        "⊤": r"\top \intercal",
        "⊗": r"\otimes",
        "†": r"\dagger",
        "_": r"\_",
        "\\\\": r"\cr",
        "\\frac": r"\dfrac \tfrac \cfrac \nicefrac",
        "\\binom": r"\dbinom \tbinom",
        "\\sum": "∑",
        "\\prod": "∏",
        "\\int": "∫",
    }
)
PLAIN_SIGNS = {
    *SIGNS.values(),
    *"+^()!,;:&√.~",
    "**",
    "==",
    "\\sqrt",
    "\\over",
    "\\choose",
    "\\underbrace",
    "\\overbrace",
}
BLACKBOARD = {"R": "reals", "Z": "integers", "N": "naturals", "1": "indicator", "I": "indicator", "S": "sphere"}
BLACKBOARD |= {"C": "complex"}
WORDS = _invert_spellings(
    {"reals": r"ℝ \R \Reals", "integers": r"ℤ \Z", "naturals": r"ℕ \N", "indicator": "𝟙 𝕀 𝟏", "sphere": "𝕊"}
)
WORDS |= {"ℂ": "complex", r"\Re": "Re", r"\Im": "Im", "ℜ": "Re", "ℑ": "Im"}
WORDS |= {f"\\var{name}": name for name in ("epsilon", "theta", "phi", "rho", "sigma", "kappa")}
OPERATORS = re.compile(r"\\(exp|ln|log|det|tr|min|max|Pr|erfc?|sgn|(arc)?(sin|cos|tan|cot|sec|csc)h?)")
SYNONYMS = {"when": "if", "with": "where", "elsewhere": "otherwise"}

_BOLD = "mathbf|boldsymbol|bm|pmb|vec|textbf"
_FONTS = rf"{_BOLD}|mathrm|mathit|mathsf|mathcal|mathop|operatorname\*?|text|textrm|textit|textnormal|mbox"
_SIZES = r"left|right|middle|[bB]igg?[lrm]?"
_LIBRARIES = "np|numpy|jnp|jax|scipy|special|sc|sp|sympy|math|Math|mp|mpmath|torch|tf"
_END = "(?![A-Za-z])"
_LETTER = r"[A-Za-zÀ-ÖØ-öø-ɏЀ-ӿ]"
_LAYOUT = r"equation|align|aligned|gather|gathered|displaymath|math|split|eqnarray"
_PATTERN = re.compile(
    "|".join(
        f"(?P<{name}>{pattern})"
        for name, pattern in {
            "fraction": r"[0-9]+⁄[0-9]+|[¼-¾⅐-⅞]",
            "qualified": rf"(?:{_LIBRARIES})(?:\.(?:numpy|scipy|special|linalg|math))*\.(?!T\b)[A-Za-z][A-Za-z0-9_]*",
            "number": r"(?:[0-9]+(?:\.[0-9]+|\.(?=[-+*/)]))?|(?<![\w)\]])\.[0-9]+)(?:[eE][-+]?[0-9]+)?",
            "word": rf"{_LETTER}(?:{_LETTER}|[0-9])*",
            "greek": rf"[{''.join(GREEK)}][0-9]*",
            "wide": rf"\\q?quad{_END}|\\hspace\*?\{{[^{{}}]*\}}",
            "space": r"\s+|\\[,;:> ]|~(?!\()",
            "cases": r"\\begin\{d?cases\*?\}|(?:\\left\s*)?\\(?:\{|lbrace)\s*\\begin\{(?:array\}\{[lcr@{} ]*|matrix)\}",
            "column": r"\\(?:begin|end)\{[pb]matrix\}",
            "hyper": r"\{\}_(?:[0-9]|\{[0-9]\})\s*F_(?:[0-9]|\{[0-9]\})",
            "end": r"\\end\{(?:d?cases\*?|array|matrix)\}",
            "nothing": r"\$+(?:\s*\([0-9.]+[a-z]?\)\s*$)?|\\[!()\[\]]|[\u200b-\u200d\u2060-\u2064\ufeff]"
            r"|(?:(?<=[.,])\s*|(?<=\s\s))\([0-9.]+[a-z]?\)\s*$"  # an equation's number
            rf"|\\(?:left|right)\s*\.|\\(?:tag\*?|label)\{{[^{{}}]*\}}|\\(?:begin|end)\{{(?:{_LAYOUT})\*?\}}"
            rf"|\\(?:(?:display|text|script)style|(?:no)?limits|nonumber|notag|rm|bf|it){_END}",
            "size": rf"\\(?:{_SIZES}){_END}",
            "row": r"\\\\(?:\[[0-9.]+[a-z]{2}\])?",
            "blackboard": r"\\(?:mathbbm?|mathds|Bbb)\s*(?:\{\s*[A-Z1]\s*\}|[A-Z1])"
            r"|\\(?:mathbf|boldsymbol)\s*(?:\{1\}|1)",
            "differential": r"\\(?:mathrm|text|operatorname)\{d\}",
            "spelt": rf"\\(?:mathrm|operatorname(?=\{{\w+\\_))\{{{_LETTER}(?:{_LETTER}|[0-9]|\\_)*\}}",
            "accent": r"\\(?:(?:wide)?hat|(?:wide)?tilde|bar|overline)" + _END,
            "font": rf"\\(?:{_FONTS}){_END}(?:\s*\{{)?",
            "dots": r"[.·⋅](?: ?[.·⋅]){2}",  # a PDF gives them with spaces between
            "other": r"\\[A-Za-z]+|\\.|\*\*|[<>=:]=|(?<=\s)!=|!=(?=\S)|\.\.|(?s:.)",
        }.items()
    )
)


def _normalize_character(character: str) -> str:
    """Replace a letter in a mathematical font, as PDFs store it, by the ordinary letter."""
    if character.isascii() or character in WORDS or character in GREEK or _get_script_sign(character):
        return character
    normalized = unicodedata.normalize("NFKC", character)
    return normalized if len(normalized) == 1 else character


def _get_script_sign(character: str) -> str:
    return {"<super>": "^", "<sub>": "_"}.get(unicodedata.decomposition(character).split(" ")[0], "")


class _Lexer:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[Token] = []
        self.braces: list[str] = []  # for each open brace: the style of the font that opened it, or "{"
        self.spacing, self.side, self.accent, self.style, self.script = 0, "", "", "", ""
        self.span = (0, 0)

    def scan(self) -> list[Token]:
        for match in _PATTERN.finditer(
            self.text if self.text.isascii() else "".join(map(_normalize_character, self.text))
        ):
            self.span = match.span()
            script = _get_script_sign(match[0][0])
            if script != self.script:
                self.switch_script(script)
            if script:
                self.read_script_character(unicodedata.normalize("NFKC", match[0]))
            else:
                self.read_match(str(match.lastgroup), match[0])
        self.switch_script("")
        if self.accent or any(brace != "{" for brace in self.braces):
            raise self.make_error("a } is missing")
        return self.tokens

    def make_error(self, message: str) -> InvalidSpec:
        return make_caret_error(self.text, *self.span, message)

    def emit(self, kind: TokenKind, text: str, style: TokenStyle = TokenStyle.PLAIN) -> None:
        if kind == TokenKind.WORD:
            style = TokenStyle.BOLD if self.style == TokenStyle.BOLD or TokenStyle.BOLD in self.braces else style
            text, self.accent = text + self.accent, ""
        elif self.accent:
            raise self.make_error("an accent belongs on a name")
        self.tokens.append(Token(kind, text, *self.span, self.spacing, style))
        self.spacing, self.side, self.style = 0, "", ""

    def switch_script(self, script: str) -> None:
        """Open or close a run of superscript characters as ^{...}, or of subscript characters as _{...}."""
        for sign in "}" * bool(self.script) + (script and script + "{"):
            self.tokens.append(Token(TokenKind.SIGN, sign, self.span[0], self.span[0]))
        self.script = script

    def read_script_character(self, text: str) -> None:
        if text.isdigit() and self.tokens[-1].kind == TokenKind.NUMBER:
            self.tokens[-1] = self.tokens[-1]._replace(text=self.tokens[-1].text + text, end=self.span[1])
        elif text.isalnum():
            self.emit(TokenKind.NUMBER if text.isdigit() else TokenKind.WORD, GREEK.get(text, text))
        else:
            self.read_symbol(text)

    def read_match(self, group: str, text: str) -> None:
        match group:
            case "number":
                self.emit(TokenKind.NUMBER, text)
            case "fraction":
                numerator, denominator = unicodedata.normalize("NFKC", text).split("⁄")
                self.emit(TokenKind.SIGN, "(", TokenStyle.FRACTION)
                for symbol in (numerator, "/", denominator, ")"):
                    self.emit(TokenKind.NUMBER if symbol.isdigit() else TokenKind.SIGN, symbol)
            case "qualified":
                self.emit(TokenKind.WORD, text.rpartition(".")[2], TokenStyle.QUALIFIED)
            case "word":
                text = SYNONYMS.get(text, text) if self.braces else text
                after_underscore = self.text[: self.span[0]][-1:] == "_" or self.text[self.span[1] :][:1] == "_"
                self.emit(TokenKind.SIGN if text in KEYWORDS and not after_underscore else TokenKind.WORD, text)
            case "greek":
                self.emit(TokenKind.WORD, GREEK[text[0]] + text[1:], TokenStyle.GREEK)
            case "wide" | "space":
                self.spacing = max(self.spacing, WIDE_SPACE if group == "wide" else 1)
            case "column":
                self.emit(TokenKind.SIGN, "(" if "begin" in text else ")")
            case "cases" | "end" | "hyper":
                self.emit(TokenKind.SIGN, "\\" + group)
            case "dots":
                self.emit(TokenKind.SIGN, "...")
            case "row":
                self.emit(TokenKind.SIGN, "\\\\")
            case "size":
                self.spacing = self.spacing or 1  # so x\left[...\right] is a product, and x[...] an entry
                self.side = "(" if text == "\\left" or text[-1] == "l" else ")" if text[-1] in "tr" else ""
            case "blackboard":
                if (letter := text.rstrip("} \t\n")[-1]) not in BLACKBOARD:
                    raise self.make_error(f"unknown symbol {text}")
                self.emit(TokenKind.WORD, BLACKBOARD[letter], TokenStyle.INDIVISIBLE)
            case "differential":
                self.emit(TokenKind.WORD, "d", TokenStyle.INDIVISIBLE)
            case "spelt":
                word = text[text.index("{") + 1 : -1].replace("\\_", "_")
                self.emit(TokenKind.SIGN if word in KEYWORDS else TokenKind.WORD, word, TokenStyle.INDIVISIBLE)
            case "accent":
                self.accent = "_" + text[1:].removeprefix("wide").replace("overline", "bar")
            case "font":
                self.style = TokenStyle.BOLD if re.match(rf"\\({_BOLD})", text) else ""
                if text.endswith("{"):
                    self.braces.append(self.style)
            case "other":
                self.read_symbol(text)

    def read_symbol(self, text: str) -> None:
        sign = SIGNS.get(text, {"..": "...", "~": "not"}.get(text, text))
        if text == "{":
            self.braces.append("" if self.accent else "{")
            if self.accent:
                return
        elif text == "}" and self.braces and self.braces.pop() != "{":
            return
        if text == "}" and len(self.tokens) > 1 and self.tokens[-2].text == "{" and self.tokens[-1].text in CONNECTIVES:
            del self.tokens[-2]  # Wikipedia writes {\text{if }}
        elif text in WORDS:
            self.emit(
                TokenKind.WORD, WORDS[text], TokenStyle.GREEK if text.startswith("\\var") else TokenStyle.INDIVISIBLE
            )
        elif text[0] == "\\" and (text[1:] in GREEK_NAMES or OPERATORS.fullmatch(text)):
            self.emit(TokenKind.WORD, text[1:], TokenStyle.GREEK if text[1:] in GREEK_NAMES else TokenStyle.INDIVISIBLE)
        elif sign in PLAIN_SIGNS:
            self.emit(TokenKind.SIGN, sign + self.side * (sign in ("|", "‖")))
        else:
            previous = self.tokens[-2:]
            is_in_call = len(previous) == 2 and previous[0].kind == TokenKind.WORD and previous[1].text == "("
            shown = text if text.isprintable() else ascii(text)
            message = f"unknown command {shown}" if text[0] == "\\" else f"unexpected character {shown}"
            raise self.make_error(message + (f" in {previous[0].text}(...)" if is_in_call else ""))


def tokenize_text(text: str) -> list[Token]:
    limits.check_limit(len(text), limits.MAX_FORMULA_LENGTH, "characters in one formula")
    return _Lexer(text).scan()


def normalize_name(symbol: Any) -> str:
    """Return the ASCII name of a symbol, or of a name that is typed in any notation."""
    text = str(getattr(symbol, "name", symbol))
    name = None
    with suppress(InvalidSpec):
        name = text if text.isascii() and text.isidentifier() else get_spelled_name(tokenize_text(text))
    if not name or name.startswith("_") or name in KEYWORDS or len(name) > 64:
        raise InvalidSpec(
            f"{text[:80]!r} cannot be a name: use letters, digits and underscores, beginning with a letter, "
            f"and none of the words {', '.join(sorted(KEYWORDS))}"
        )
    return name
