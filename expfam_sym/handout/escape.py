"""Users' text stays text."""

import re
import unicodedata

from expfam_sym.printing.letters import GREEK
lazy from expfam_sym.handout.glyphs import draw_text

SPECIAL = {letter: f"\\{letter}" for letter in "_%&#${}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\textquotedbl{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",
    "]": "{]}",
    "–": "--",
    "—": "---",
    "−": "$-$",
}
# The letters and signs that LaTeX's own UTF-8 tables and the T1 fonts cover.
DIRECT = {chr(code) for code in (*range(0x20, 0x7F), *range(0xA1, 0x17F))} - set("\xadĦħĸĿŀŉŦŧ") | set("‘’“”„…€")
ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327", "`'^~=u.\"rHvdc", strict=True)
)
MAX_WORD_LENGTH = 18


def _escape_character(letter: str) -> str:
    if letter in SPECIAL or letter in DIRECT:
        return SPECIAL.get(letter, letter)
    if letter in GREEK:
        return rf"\ensuremath{{\{GREEK[letter]}}}"
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and marks and all(mark in ACCENTS for mark in marks):
        for mark in marks:
            base = rf"\{ACCENTS[mark]}{{{base}}}"
        return base
    # No font has a glyph for it.
    return f"{{[}}U+{ord(letter):04X}{{]}}" if letter.isprintable() else " "


def _has_tex_glyph(letter: str) -> bool:
    return "U+" not in _escape_character(letter)


def _split_scripts(text: str) -> list[str]:
    """Split into words and spaces. Right-to-left words stay together, so that they are shaped in their order."""
    tokens: list[str] = []
    for token in re.findall(r"[\u2e80-\ud7ff]|[^\s\u2e80-\ud7ff]+|\s+", text):
        is_right_to_left = [unicodedata.bidirectional(t[0]) in ("R", "AL") for t in (*tokens[-2:-1], token)]
        if is_right_to_left == [True, True] and tokens[-1].isspace():
            tokens[-2:] = ["".join(tokens[-2:]) + token]
        else:
            tokens.append(token)
    return tokens


def list_missing_characters(text: str) -> list[str]:
    """Return the characters that neither TeX nor an installed font can show. They print as their code points."""
    tokens = (token for token in _split_scripts(text) if not all(map(_has_tex_glyph, token)) and not draw_text(token))
    return list(dict.fromkeys(letter for token in tokens for letter in token if not _has_tex_glyph(letter)))


def escape_text(text: str) -> str:
    """Return LaTeX that prints `text` literally. A word in a script that TeX lacks is drawn from an installed font."""
    text = unicodedata.normalize("NFC", text)
    if all(map(_has_tex_glyph, text)):
        return _escape_characters(text)
    drawings = ((token, not all(map(_has_tex_glyph, token)) and draw_text(token)) for token in _split_scripts(text))
    return "".join(drawing or _escape_characters(token) for token, drawing in drawings)


def _escape_characters(letters: str) -> str:
    """Escape each character, and allow a line break inside a long word."""
    output, run = [], 0
    for letter, following in zip(letters, f"{letters[1:]} ", strict=False):
        escaped = _escape_character(letter)
        run = 0 if letter == " " else run + (8 if "U+" in escaped else 1)
        output.append(escaped + "{}" * (letter == following and letter in "-',"))
        if run >= MAX_WORD_LENGTH:
            output.append(r"\allowbreak{}")
            run = MAX_WORD_LENGTH - 4
    return "".join(output)


def escape_math(tex: str) -> str:
    """An accented letter in a name is set as text, since pdflatex has none in mathematics."""
    return re.sub(r"[^\x00-\x7f]", lambda match: rf"\textit{{{_escape_character(match[0])}}}", tex)
