"""The LaTeX of names and of function symbols."""

import re

from expfam_sym.printing.layout import Printer
from expfam_sym.printing.letters import ACCENTS, GREEK_NAMES
from expfam_sym.symbolic.arrays import Expr

# Functions that drop their brackets around one letter: log x.
PREFIX_OPERATORS = {
    name: f"\\{name}" for name in ("log", "sin", "cos", "tan", "cot", "sec", "csc", "sinh", "cosh", "tanh", "coth")
}
PREFIX_OPERATORS |= {"asin": r"\arcsin", "acos": r"\arccos", "atan": r"\arctan", "Determinant": r"\det"}
PREFIX_OPERATORS |= {"Trace": r"\operatorname{tr}", "sign": r"\operatorname{sgn}", "logit": r"\operatorname{logit}"}
FUNCTION_SYMBOLS = {
    "gamma": r"\Gamma",
    "uppergamma": r"\Gamma",
    "lowergamma": r"\gamma",
    "loggamma": r"\log \Gamma",
    "beta": r"\mathrm{B}",
    "zeta": r"\zeta",
    "digamma": r"\psi",
    "trigamma": r"\psi'",
    "erfinv": r"\operatorname{erf}^{-1}",
    "erfcinv": r"\operatorname{erfc}^{-1}",
    "Min": r"\min",
    "Max": r"\max",
}
# Functions whose first argument is a subscript.
SUBSCRIPTED_FUNCTIONS = {
    "besseli": "I",
    "besselj": "J",
    "besselk": "K",
    "bessely": "Y",
    "polylog": r"\operatorname{Li}",
}


def format_word(word: str, bold: bool = False) -> str:
    if word in GREEK_NAMES:
        return rf"\boldsymbol{{\{word}}}" if bold else f"\\{word}"
    if word.isdigit() or (len(word) == 1 and not bold):
        return word
    return rf"\{'mathbf' if bold else 'mathrm'}{{{word}}}"


def split_name(name: str, bold: bool) -> tuple[str, str]:
    """Return the letter and the subscript of `name`: theta1 is θ₁, mu_x is μₓ, and mu_hat is μ̂."""
    match = re.fullmatch(rf"([^\W\d_]+)(?:_({'|'.join(ACCENTS)}))?(?:_?(\d+)|_([^\W\d_][^\W_]*))?", name)
    if not match:
        return "\\mathrm{" + name.replace("_", r"\_") + "}", ""
    letter, accent, digits, word = match.groups()
    base = format_word(letter, bold)
    return rf"\{accent}{{{base}}}" if accent else base, digits or (format_word(word) if word else "")


def format_derivative_order(order: Expr, printer: Printer) -> str:
    return "'" * int(order) if order in (0, 1, 2) else f"^{{({printer.format_expr(order)})}}"
