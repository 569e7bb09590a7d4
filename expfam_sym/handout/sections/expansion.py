"""The algebra between log f and its collected form: expanding a square, and moving a factor inside a trace."""

from collections.abc import Iterator

import sympy as sp

from expfam_sym.derivation.family import Family
from expfam_sym.derivation.terms import sort_terms
from expfam_sym.handout.notation import omit_if_long
from expfam_sym.handout.writer import Writer
from expfam_sym.symbolic.arrays import Expr, depends_on, is_array
from expfam_sym.symbolic.normal_form import to_normal_form
from expfam_sym.symbolic.rational import expand_products
from expfam_sym.symbolic.words import Word, transpose_word, word_to_expr

MAX_EXPANSION_COUNT = 4  # more identities of one kind teach nothing new


def describe_expansions(family: Family, writer: Writer, log_density: Expr) -> None:
    """Show each factor in which the data and the parameters are entangled, multiplied out."""
    ctx = family.context
    for call in list(dict.fromkeys(_find_entangled_factors(family, log_density)))[:MAX_EXPANSION_COUNT]:
        if isinstance(call, sp.Trace):
            key, result = "expansion.quadratic_form", to_normal_form(call, ctx)
        elif call.is_Pow:
            key, result = "expansion.power", _expand_by_degree(family, call)
        else:
            key, result = "expansion.angle", sp.expand_trig(call)
        if result != call and omit_if_long(result) is not None:
            if writer.claim_definition(key):
                writer.add_text(key)
            writer.add_equation(call, result)
    if not family.scalar:
        _describe_trace_steps(family, writer, to_normal_form(log_density, ctx))


def _expand_by_degree(family: Family, power: Expr) -> Expr:
    """Multiply out, with the terms that hold only the data first and those without the data last."""
    terms = sp.Add.make_args(expand_products(power))
    groups = family.spec.variables, family.spec.parameters
    return sp.Add(*sorted(terms, key=lambda t: depends_on(t, groups[1]) - depends_on(t, groups[0])), evaluate=False)


def _find_entangled_factors(family: Family, expr: Expr) -> Iterator[Expr]:
    if not depends_on(expr, family.spec.variables) or not depends_on(expr, family.spec.parameters) or is_array(expr):
        return
    is_power_of_sum = expr.is_Pow and expr.base.is_Add and expr.exp.is_Integer and expr.exp > 1
    if is_power_of_sum or isinstance(expr, sp.cos | sp.sin) or (isinstance(expr, sp.Trace) and expr.has(sp.MatAdd)):
        yield expr
    elif expr.is_Add or expr.is_Mul or isinstance(expr, sp.Sum):
        for argument in expr.args:
            yield from _find_entangled_factors(family, argument)


def _describe_trace_steps(family: Family, writer: Writer, log_density: Expr) -> None:
    """xᵀP x is its own trace, and a trace is invariant under cyclic shifts, so it is ⟨P, x xᵀ⟩."""
    terms = sort_terms(log_density, family.spec.variables, family.spec.parameters, family.context)
    for statistic, partners in terms.words.items():
        is_outer_product = len(statistic) == 2 and statistic[0].shape[1] == 1 and statistic[1] == statistic[0].T
        for partner in partners if is_outer_product else ():
            rotated: Word = (*transpose_word(partner), *statistic)
            row_first = word_to_expr((rotated[-1], *rotated[:-1]))
            writer.add_text("expansion.trace")
            writer.add_equation(
                sp.Trace(row_first),
                writer.format_math(r"\operatorname{tr}(<0>)", row_first),
                writer.format_math(r"\operatorname{tr}(<0>)", word_to_expr(rotated)),
                writer.format_math(
                    r"\langle <0>, <1> \rangle", word_to_expr(partner, statistic[0].shape[0]), word_to_expr(statistic)
                ),
            )
