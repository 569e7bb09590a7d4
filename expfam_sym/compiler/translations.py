"""Symmetries by which `fit` moves data next to the origin, where the terms of the likelihood do not cancel."""

import itertools
import operator
from collections.abc import Mapping
from typing import NamedTuple

import sympy as sp

from expfam_sym.compiler.centered_moments import CenteredMoments
from expfam_sym.compiler.formula import avoid_user_names, get_rank
from expfam_sym.derivation.family import Family
from expfam_sym.ir.primitives import call
from expfam_sym.symbolic.arrays import Expr, depends_on
from expfam_sym.symbolic.calculus import make_symbol_like, substitute
from expfam_sym.symbolic.domains import REALS
from expfam_sym.symbolic.normal_form import to_normal_form

MAX_SHIFTED_VARIABLES = 4  # every subset of them is tried


class Translation(NamedTuple):
    """Adding `shift` to `parameter`, and `design` times it to the `variables`, leaves the density as it is."""

    parameter: Expr
    shift: Expr
    variables: tuple[Expr, ...]
    design: Expr = sp.S.One


def _make_shift(parameter: Expr, family: Family) -> Expr:
    return make_symbol_like(parameter, avoid_user_names(f"{parameter.name}_shift", family.spec))


def _list_real_parameters(family: Family, rank: int) -> list[Expr]:
    """Return the parameters of that rank which no bound or condition restricts."""
    restrictions = sp.Tuple(*family.conditions, *(s for d in family.spec.domains.values() for s in d.free_symbols))
    pairs = family.spec.parameters.items()
    return [p for p, d in pairs if get_rank(p) == rank and d.entry == REALS and not depends_on(restrictions, [p])]


def _is_symmetry(translation: Translation, family: Family, centered: CenteredMoments) -> bool:
    """Return whether it changes neither the support, the density nor the differences from the center."""
    parameter, shift, variables, design = translation
    domains = family.spec.variables
    if any(domains[x].entry != REALS or any(x in d.free_symbols for d in domains.values()) for x in variables):
        return False
    moved = [y for x in variables for y in (x, centered.center[x])]
    shifts: Mapping[Expr, Expr] = {parameter: parameter + shift} | {y: y + design * shift for y in moved}
    differences = (e.replace(call("subtract", 0, 0).func, operator.sub) for e in centered.list_differences(False))
    return all(
        to_normal_form(substitute(e, shifts), centered.context) == to_normal_form(e, centered.context)
        for e in (sp.log(family.spec.density), *differences)
    )


def find_design_translation(family: Family, centered: CenteredMoments) -> Translation | None:
    """Return the translation of a lone vector along the columns of a known matrix, if that is a symmetry."""
    x, *others = family.spec.variables
    candidates = (
        Translation(beta, _make_shift(beta, family), (x,), design)
        for design, beta in itertools.product(family.spec.known, _list_real_parameters(family, 1))
        if not others and get_rank(x) == 1 and get_rank(design) == 2 and not design.is_square
        if design.shape == (x.rows, beta.rows)
    )
    return next((candidate for candidate in candidates if _is_symmetry(candidate, family, centered)), None)


def list_location_translations(family: Family, centered: CenteredMoments) -> list[Translation]:
    """Return a translation for each scalar location parameter. None moves the first variable of an earlier one."""
    variables = [x for x in centered.center if not get_rank(x)][:MAX_SHIFTED_VARIABLES]
    translations = []
    for p in _list_real_parameters(family, 0):
        subsets = (s for count in range(len(variables)) for s in itertools.combinations(variables, count + 1))
        candidates = (Translation(p, _make_shift(p, family), subset) for subset in subsets)
        if translation := next((c for c in candidates if _is_symmetry(c, family, centered)), None):
            translations.append(translation)
            variables.remove(translation.variables[0])
    return translations
