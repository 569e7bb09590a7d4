"""Domains as LaTeX, which the parser reads back."""

from collections.abc import Iterable

import sympy as sp

from expfam_sym.printing.latex import LatexPrinter
from expfam_sym.printing.layout import Level
from expfam_sym.printing.text import format_elements
from expfam_sym.symbolic.domains import REALS, Counts, Domain, Finite, Integers, Interval, Mixed, Power, Sphere, Union


def domain_to_latex(domain: Domain, declared: Iterable[str] = ()) -> str:
    """Format `domain` as LaTeX. `declared` is as in `to_text`."""
    printer = LatexPrinter(domain.iterate_expressions(), declared)
    printer.is_in_script = True
    match domain:
        case Interval() if domain == REALS:
            return r"\mathbb{R}"
        case Interval():
            return f"{'(['[domain.lo_closed]}{printer.format_list([domain.lo, domain.hi])}{')]'[domain.hi_closed]}"
        case Union():
            return r" \cup ".join(domain_to_latex(interval, declared) for interval in domain.pieces)
        case Mixed():
            return (
                rf"\{{{printer.format_list(domain.mass_points)}\}} \cup {domain_to_latex(domain.continuous, declared)}"
            )
        case Integers() if (domain.lo, domain.hi) == (-sp.oo, sp.oo):
            return r"\mathbb{Z}"
        case Integers() | Finite():
            return r"\{" + format_elements(domain, printer.format_expr, r"\dots") + r"\}"
        case Power():
            base = domain_to_latex(domain.base, declared)
            level = Level.PRODUCT if domain.sizes[1:] else Level.SUM
            sizes = r" \times ".join(printer.format_expr(n, level) for n in domain.sizes)
            return f"({base})^{{{sizes}}}" if isinstance(domain.base, Union) else f"{base}^{{{sizes}}}"
        case Sphere():
            return rf"\mathbb{{S}}^{printer.format_script(domain.k - 1)}"
    arguments = [domain.k, domain.n] if isinstance(domain, Counts) else domain.shape[:1]
    return rf"\operatorname{{{type(domain).__name__.lower()}}}({printer.format_list(arguments)})"
