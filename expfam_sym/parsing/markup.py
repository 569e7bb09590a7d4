"""Remove the markup around a formula that was copied from a wiki, a docstring or an R help page."""

import re
lazy import html

from expfam_sym.parsing import limits

_WRAPPERS = re.compile(
    r"</?math\b[^<>]{0,200}>"  # MediaWiki
    r"|^\s*\.\. math::|:math:|`+(?:math\b)?"  # reStructuredText and Markdown
    r"|%(?=\n)",  # a TeX comment that only joins two lines
    re.MULTILINE,
)
_SCRIPT_TAG = re.compile(r"<(/?)(sup|sub)>")
_ENTITY = re.compile(r"&(?:#[0-9]{1,6}|#x[0-9A-Fa-f]{1,5}|[A-Za-z]{2,8});")
# MediaWiki puts each sized delimiter in a group of its own: {\biggl (}.
_BRACED_DELIMITER = re.compile(r"\{\s*(\\[bB]igg?[lrm]?\s*(?:\\[A-Za-z]+|\\[{}|]|[()\[\]|/]))\s*\}")
_RD_EQUATION = re.compile(r"\s*\\d?eqn\s*(?=\{)")


def strip_markup(text: str) -> str:
    """Return the formula in `text`, in notation that the lexer reads."""
    limits.check_limit(len(text), limits.MAX_FORMULA_LENGTH, "characters in one formula")
    text = _WRAPPERS.sub(" ", _unescape_backslashes(text))
    text = _SCRIPT_TAG.sub(lambda tag: "}" if tag[1] else "^{" if tag[2] == "sup" else "_{", text)
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    return _extract_rd_latex(_BRACED_DELIMITER.sub(r" \1 ", text))


def _unescape_backslashes(text: str) -> str:
    """Halve the backslashes of LaTeX that was copied from a string literal. One odd run shows that it was not."""
    is_escaped = re.search(r"\\[A-Za-z]", text) and all(len(run) % 2 == 0 for run in re.findall(r"\\+", text))
    return text.replace("\\\\", "\\") if is_escaped else text


def _extract_rd_latex(text: str) -> str:
    r"""Return the first group of R's \deqn{LaTeX}{plain text}, with whatever follows the command."""
    if not (command := _RD_EQUATION.match(text)):
        return text
    groups: list[str] = []
    depth, start, end = 0, command.end(), command.end()
    for brace in re.compile(r"\\.|[{}]").finditer(text, end):
        if not depth and (len(groups) == 2 or text[end : brace.start()].strip()):
            break
        start = start if depth else brace.end()
        depth += (brace[0] == "{") - (brace[0] == "}")
        if not depth:
            groups.append(text[start : brace.start()])
            end = brace.end()
    return groups[0] + text[end:] if groups else text
