"""Lay displayed formulas out in lines that fit.

Widths of LaTeX are estimates in ems; TeX shrinks a formula that is still too wide.
"""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from expfam_sym.handout.model import Chain, Display

type Row = tuple[str, str]  # the text left and right of the alignment point

TOKEN = re.compile(r"\\[A-Za-z]+|\\.|.", re.DOTALL)
OPENS, CLOSES = ("{", r"\left", r"\begin"), ("}", r"\right", r"\end")
ARGUMENTS = {r"\frac": 2, r"\tfrac": 2, r"\binom": 2, "^": 1, "_": 1} | {
    f"\\{name}": 1
    for name in "sqrt underbrace mathrm mathbf mathbb mathcal boldsymbol operatorname text hat bar tilde dot".split()
}
RELATIONS = {"=", "<", ">", *(f"\\{name}" for name in ("in", "le", "ge", "ne", "mid", "succ", "prec", "propto"))}
WORDS = {f"\\{name}" for name in ("log", "exp", "det", "sin", "cos", "tan", "sinh", "cosh", "tanh", "arctan", "min")}
WIDTHS = {" ": 0, "(": 0.4, ")": 0.4, ",": 0.45, "'": 0.3, "!": 0.3, "|": 0.3, r"\,": 0.17, r"\quad": 1, r"\qquad": 2}
WIDTHS |= {r"\sum": 1.9, r"\prod": 1.7, r"\int": 1.0, r"\cdot": 0.75, r"\dots": 1.3, r"\implies": 2.8, "m": 0.88}
WIDTHS |= {r"\displaystyle": 0, r"\;": 0.28}
WIDTHS |= {r"\biggl": 0.35, r"\biggr": 0.35, r"\bigl": 0.05, r"\bigr": 0.05, r"\langle": 0.4, r"\rangle": 0.4}


def split_atoms(tex: str) -> list[list[str]]:
    """What stands at the top level: each token or group, a command together with its arguments."""
    groups, depth, pending, is_incomplete = [], 0, "", False
    for token in TOKEN.findall(tex):
        pending += token
        depth += (token in OPENS) - (token in CLOSES)
        is_incomplete = token in (r"\right", r"\end")  # the delimiter or the name is still to come
        if depth == 0 and not is_incomplete:
            groups.append(pending)
            pending = ""
    results: list[list[str]] = []
    for group in groups:
        if results and len(results[-1]) <= ARGUMENTS.get(results[-1][0], 0):
            results[-1].append(group)
        else:
            results.append([group])
    return results


@lru_cache(maxsize=4096)
def estimate_width(tex: str, is_script: bool = False) -> float:
    total, script = 0.0, 0.0
    for head, *args in split_atoms(tex):
        if head in "^_":
            # A subscript and a superscript share their width.
            script_width = 0.72 * estimate_width(args[0], True) if args else 0
            total, script = total + max(script_width - script, 0), max(script_width, script)
            continue
        total += _estimate_atom_width(head, args, is_script)
        script = {r"\underbrace": total, r"\sum": 2.0, r"\prod": 2.0}.get(head, 0.0)
    return total


def _estimate_atom_width(head: str, args: list[str], is_script: bool) -> float:
    if args:
        return max(estimate_width(arg, is_script) for arg in args) + {r"\frac": 0.3, r"\binom": 1.5, r"\sqrt": 1.0}.get(
            head, 0.08
        )
    if head.startswith("{"):
        return estimate_width(head[1:-1], is_script)
    if inner := re.fullmatch(r"\\left(?:\\[a-z]+|\\?.)(.*)\\right(?:\\[a-z]+|\\?.)", head, re.DOTALL):
        return estimate_width(inner[1], is_script) + 1.6
    if inner := re.fullmatch(r"\\begin\{\w+\}(.*)\\end\{\w+\}", head, re.DOTALL):
        rows = re.split(r"\\\\(?:\[\w+\])?", inner[1])
        return 1.8 + max(sum(1 + estimate_width(cell) for cell in row.split("&")) for row in rows)
    if head in ("+", "-") or head in RELATIONS:
        return 0.78 if is_script else 1.25
    return 0.45 * len(head) - 0.1 if head in WORDS else WIDTHS.get(head, 0.78 if head.isupper() else 0.55)


def count_columns(text: str) -> float:
    return sum(not unicodedata.combining(letter) for letter in text)


def _find_break_points(tokens: list[str]) -> list[tuple[int, int]]:
    """Return the index of each sign or comma at which a line may break, and how many brackets deep it lies."""
    results, depth = [], 0
    for index, token in enumerate(tokens):
        depth += (token in ("(", "[", "⟨", r"\langle")) - (token in (")", "]", "⟩", r"\rangle"))
        if token in ("+", "-") and index > 1 and tokens[index - 1] == " " == tokens[min(index + 1, len(tokens) - 1)]:
            results.append((index, 2 * depth))
        elif token == " " and index and tokens[index - 1] == ",":
            results.append((index, 2 * depth + 1))
        elif token in (r"\propto", r"\ge", r"\le", r"\sim", r"\succeq", "∝") and index and not depth:
            results.append((index, -1))
    return results


def _make_breakable(tex: str) -> str:
    """The same formula with its widest bracket or fraction in a form that a line can break inside."""
    parts = split_atoms(tex)
    index = max(range(len(parts)), key=lambda n: estimate_width("".join(parts[n])))
    head, *args = parts[index]
    if head == r"\frac" and "".join(map("".join, parts[:index])).endswith(r"\log "):
        parts[index] = [rf"\left({''.join(parts[index])}\right)"]  # it was the fraction that held the argument together
    elif head.startswith(r"\left(") and head.endswith(r"\right)"):
        parts[index] = [rf"\biggl({head[6:-7]}\biggr)"]
    elif head == r"\frac" and args[0] != "{1}" and estimate_width(args[0]) > estimate_width(args[1]):
        parts[index] = [rf"\frac{{1}}{args[1]} \biggl({args[0][1:-1]}\biggr)"]
    elif head == r"\frac":
        parts[index] = [
            rf"\left({args[0][1:-1]}\right) " * (args[0] != "{1}") + rf"\biggl({args[1][1:-1]}\biggr)^{{-1}}"
        ]
    elif head == r"\sqrt":
        parts[index] = [rf"\biggl({args[0][1:-1]}\biggr)^{{1/2}}"]
    return "".join(map("".join, parts))


@dataclass(frozen=True)
class LineBreaker:
    """How one kind of output measures, splits and joins formulas."""

    max_width: float
    estimate_width: Callable[[str], float]
    tokenize: Callable[[str], list[str]]
    make_breakable: Callable[[str], str]
    separator: str
    implies: str
    indent: str

    def break_formula(self, formula: str, max_width: float, depth: int = 40) -> list[str]:
        """A formula broken before the min_depth deeply bracketed signs that will do."""
        results: list[str] = []
        for term in self._split_terms(formula, max_width, depth):
            if results and self.estimate_width(results[-1] + term) <= max_width:
                results[-1] += term
            else:
                results.append(term)
        return [line.strip() for line in results]

    def _split_terms(self, formula: str, max_width: float, remaining_depth: int) -> list[str]:
        if self.estimate_width(formula) <= max_width or not remaining_depth:
            return [formula]
        tokens = self.tokenize(formula)
        if not (breaks := _find_break_points(tokens)):
            breakable = self.make_breakable(formula)
            results = (
                [formula] if breakable == formula else self._split_terms(breakable, max_width, remaining_depth - 1)
            )
            return results if results[1:] else [formula]
        min_depth = min(depth for _, depth in breaks)
        if min_depth > 0 and remaining_depth == 1:
            return [formula]
        cuts = [0, *(index for index, depth in breaks if depth == min_depth), len(tokens)]
        return [
            t
            for a, b in pairwise(cuts)
            for t in self._split_terms("".join(tokens[a:b]), max_width, remaining_depth - 1)
        ]

    def break_chain(self, chain: Chain, max_width: float) -> list[Row]:
        """One row if the chain fits; else a row for each side, aligned at the equals signs."""
        first, *rest = chain
        if rest and self.estimate_width(" = ".join(chain)) <= max_width:
            return [(first, "= " + " = ".join(rest))]
        left = first if rest and self.estimate_width(first) < max_width / 3 else ""
        rows = [] if left else self._make_continued_rows("", first, max_width - 2)
        for side in rest:
            more = self._make_continued_rows(
                "= ", side, max_width - self.estimate_width(left) - self.estimate_width(self.indent) - 1
            )
            rows += [(left if not rows and not n else "", right) for n, (_, right) in enumerate(more)]
        return rows

    def _make_continued_rows(self, lead: str, formula: str, max_width: float) -> list[Row]:
        first, *rest = self.break_formula(formula, max_width)
        return [("", lead + first), *(("", self.indent + line) for line in rest)]

    def break_display(self, display: Display, max_width: float | None = None) -> list[Row]:
        max_width = max_width or self.max_width
        delimiter = self.implies if display.follows else self.separator
        single_line = delimiter.join(" = ".join(chain) for chain in display.chains)
        if self.estimate_width(single_line) <= max_width:
            return [("", single_line)]
        texts = [" = ".join(chain) for chain in display.chains]
        if (
            not display.follows
            and (
                column_count := int(
                    max_width // (max(map(self.estimate_width, texts)) + self.estimate_width(delimiter))
                )
            )
            > 2
        ):
            return [
                ("", delimiter.join(texts[index : index + column_count]))
                for index in range(0, len(texts), column_count)
            ]
        # The rows share one alignment, so each has the width that the widest left side leaves.
        lefts = [
            self.estimate_width(chain[0]) if chain[1:] and self.estimate_width(chain[0]) < max_width / 3 else 0
            for chain in display.chains
        ]
        indents = (max(lefts) - left for left in lefts)
        return [
            row
            for chain, indent in zip(display.chains, indents, strict=True)
            for row in self.break_chain(chain, max_width - indent)
        ]


LATEX = LineBreaker(
    39,
    estimate_width,
    lambda tex: list(map("".join, split_atoms(tex))),
    _make_breakable,
    r", \qquad ",
    r" \;\implies\; ",
    r"\qquad {}",
)
PLAIN = LineBreaker(94, count_columns, list, str, ",   ", "   ⟹   ", "    ")
