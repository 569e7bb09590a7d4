"""The mean parameter, the convex conjugate, the divergences and the entropy."""

from typing import Any

import sympy as sp

from expfam_sym.derivation.family import Family
from expfam_sym.handout.notation import Notation, omit_if_long
from expfam_sym.handout.sections.formulas import (
    DUAL_DIVERGENCE,
    KL_DIVERGENCE,
    PRIMAL_DIVERGENCE,
    add_solution_steps,
    format_inner_product,
    format_logistic,
    format_sum,
    has_only_negative_terms,
    require_mean,
    select_steps,
)
from expfam_sym.handout.writer import Writer
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.rational import count_nodes
from expfam_sym.symbolic.simplify import simplify_expression
lazy from expfam_sym.handout.sections.moments import describe_convexity

MAIN_RESULT_SIZE_FRACTION = 3  # of the size limit, for KL and the entropy
COLLECTED_SIZE_RATIO = 0.8  # a collected divergence replaces its definition only if it is this much shorter


def describe_mean_map(family: Family, writer: Writer) -> None:
    require_mean(family, writer)
    if "convexity" not in writer.defined:
        describe_convexity(family, writer)
    writer.add_text("mean_map.lead")
    solution = family.mean_solution
    if solution is not None and (family.mean_inverse is not None or (solution.values and not solution.ambiguous)):
        steps = select_steps(family.duality_steps, "invert_mean")
        if family.solved_classically and any(step.before.lhs != step.after.lhs for step in steps):
            writer.add_text("mean_map.through_parameters")
        add_solution_steps(writer, steps, family.mus)
    if family.mean_inverse is not None:
        writer.add_text("mean_map.inverse")
        pairs = zip(family.thetas, family.mean_inverse, strict=True)
        writer.add_equations((theta, value, format_logistic(value, writer.notation)) for theta, value in pairs)
        writer.set_question("mean_map")
    elif solution is not None and solution.free and solution.remaining_equations:
        writer.add_text("mean_map.root", unknowns=solution.free)
        writer.add_equations(solution.remaining_equations)
        writer.set_question("mean_map", "question_without_closed_form", unknowns=solution.free)
        if not writer.is_displayed(solution.values.items()):
            writer.add_text("mean_map.remaining")
            writer.add_equations(solution.values.items())
    else:
        writer.add_text("mean_map.no_closed_form")
    writer.add_conditions("mean_map.space", family.mean_space or ())


def describe_dual(family: Family, writer: Writer) -> None:
    notation, substituted = writer.notation, None
    if family.mean_inverse is not None and notation.has_scalar_theta:
        value = family.at_mean(family.log_partition)
        negated = -value if has_only_negative_terms(value) else writer.format_math("-<0:term>", value)
        substituted = format_sum(notation, format_inner_product(notation, family.mus, family.mean_inverse), negated)
    result = omit_if_long(family.dual or family.dual_in_unknowns)
    writer.add_text("dual.lead")
    writer.add_equation("<F>(<mu>)", "<theta_mu> - <A>(<theta>)", substituted, result)
    if result is not None and family.dual is not None:
        writer.set_question("dual")
    elif result is not None and family.mean_solution and family.mean_solution.free:
        writer.add_text("dual.root", unknowns=family.mean_solution.free)
        writer.set_question("dual", "question_with_root", unknowns=family.mean_solution.free)
    writer.add_text("dual.symmetry")


def _make_tangent_pattern(notation: Notation, difference: str, gradient: str) -> str:
    return notation.make_inner_product(f"({difference})" if notation.has_scalar_theta else difference, gradient)


def format_primal_divergence(family: Family, notation: Notation) -> Any:
    """Return the definition with A and μ substituted, unless collecting its terms makes it much shorter."""
    if not notation.has_scalar_theta or family.bregman is None or family.mean is None or family.log_partition is None:
        return omit_if_long(family.bregman)
    (theta,), value = family.thetas, family.log_partition
    terms = substitute(value, family.other), -value, sp.Mul(-1, family.other[theta] - theta, family.mean[0])
    is_shorter = count_nodes(family.bregman) < COLLECTED_SIZE_RATIO * sum(map(count_nodes, terms))
    return family.bregman if is_shorter else format_sum(notation, *terms)


def describe_divergences(family: Family, writer: Writer) -> None:
    notation = writer.notation
    primal = r"<A>(\tilde{<theta>}) - <A>(<theta>) - " + _make_tangent_pattern(
        notation, r"\tilde{<theta>} - <theta>", "<mu>"
    )
    dual = r"<F>(<mu>) - <F>(\tilde{<mu>}) - " + _make_tangent_pattern(
        notation, r"<mu> - \tilde{<mu>}", r"\tilde{<theta>}"
    )
    primal_value, dual_value = format_primal_divergence(family, notation), omit_if_long(family.dual_bregman)
    writer.add_text("bregman.lead")
    writer.add_equations([(PRIMAL_DIVERGENCE, primal, primal_value), (DUAL_DIVERGENCE, dual, dual_value)])
    if primal_value is not None:
        writer.set_question("bregman", "question_for_A" if dual_value is None else "question")


def describe_relative_entropy(family: Family, writer: Writer) -> None:
    log_ratio = _make_tangent_pattern(writer.notation, r"<theta> - \tilde{<theta>}", "<T>(<x>)")
    expectation = rf"\operatorname{{E}}\bigl[{log_ratio} - <A>(<theta>) + <A>(\tilde{{<theta>}})\bigr]"
    writer.add_text("kl.lead")
    writer.add_equation(KL_DIVERGENCE, expectation, PRIMAL_DIVERGENCE, DUAL_DIVERGENCE)
    if (kl := omit_if_long(family.kl, MAIN_RESULT_SIZE_FRACTION / (1 + family.curved))) is not None:
        writer.add_text("kl.classical")
        writer.add_equation(KL_DIVERGENCE, kl, boxed=True)
    writer.set_question("kl", "question_without_closed_form" if kl is None else "question")


def describe_integral_forms(family: Family, writer: Writer) -> None:
    if writer.notation.has_scalar_theta:
        primal = r"\int_{<theta>}^{\tilde{<theta>}} \bigl(<g>(<u>) - <mu>\bigr) \,\mathrm{d}<u>"
        dual = r"\int_{\tilde{<mu>}}^{<mu>} \bigl(<g>^{-1}(<u>) - \tilde{<theta>}\bigr) \,\mathrm{d}<u>"
    else:
        primal = r"\int_{<theta>}^{\tilde{<theta>}} \langle <g>(<u>) - <mu>, \mathrm{d}<u> \rangle"
        dual = r"\int_{\tilde{<mu>}}^{<mu>} \langle <g>^{-1}(<u>) - \tilde{<theta>}, \mathrm{d}<u> \rangle"
    writer.add_text("bregman.area" if writer.notation.has_scalar_theta else "bregman.path_integral")
    writer.add_equations([(PRIMAL_DIVERGENCE, primal), (DUAL_DIVERGENCE, dual)])


def describe_entropy(family: Family, writer: Writer) -> None:
    size_fraction = MAIN_RESULT_SIZE_FRACTION / (1 + family.curved)
    value: Any = omit_if_long(family.entropy, size_fraction)
    if value is not None:
        writer.set_question("entropy")
    elif family.entropy is None and omit_if_long(family.entropy_less_carrier, size_fraction) is not None:
        sign = -1 if has_only_negative_terms(family.log_carrier) else 1
        carrier_term = writer.format_math(
            "-" * (sign > 0) + r"\operatorname{E}\left[<0>\right]", sign * family.log_carrier
        )
        value = format_sum(
            writer.notation, simplify_expression(family.entropy_less_carrier, family.context), carrier_term
        )
    writer.add_text("entropy.lead")
    writer.add_equation("<H>", "-<F>(<mu>)" + r" - \operatorname{E}[<C>(<x>)]" * (family.log_carrier != 0), value)
