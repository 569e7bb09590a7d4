"""The moments of T, from A and from the density itself."""

from typing import Any

import sympy as sp

from expfam_sym.derivation.cumulants import make_argument_symbols
from expfam_sym.derivation.extras import get_extras
from expfam_sym.derivation.family import Family
from expfam_sym.derivation.questions.answers import try_answer
from expfam_sym.derivation.questions.direct_mean import Antidifference, SizeBiasedDensity, derive_direct_mean
from expfam_sym.handout.notation import omit_if_long
from expfam_sym.handout.sections.formulas import (
    format_logistic,
    format_statistic_names,
    format_sum,
    make_total_pattern,
    require_canonical_form,
)
from expfam_sym.handout.sections.named import define_distribution, format_distribution
from expfam_sym.handout.writer import Writer
from expfam_sym.printing.wording import get_wording
from expfam_sym.symbolic.arrays import Expr, depends_on, inner_product, is_array
from expfam_sym.symbolic.calculus import compute_gradient
from expfam_sym.symbolic.domains import list_points
from expfam_sym.symbolic.functions import positive_definite
from expfam_sym.symbolic.simplify import exponentiate_expression, simplify_expression

MAX_WRITTEN_TERMS = 4  # of a sum that is written out term by term
CUMULANT_SIZE_FRACTION = 0.45  # of the size limit; a higher cumulant is a minor result
EXPECTATION = r"\operatorname{E}\left[<0>\right]"


def describe_mean_rule(family: Family, writer: Writer) -> None:
    require_canonical_form(family, writer)
    writer.claim_definition("mean")
    total = make_total_pattern(writer.notation, r"<T>(<x>) \, <h>(<x>) \, e^{<theta_T>}")
    writer.add_text("mean.rule")
    writer.add_equation("<dA>(<theta>)", rf"\frac{{1}}{{<Z>(<theta>)}} {total}", r"\operatorname{E}[<T>(<x>)]", "<mu>")


def describe_mean(family: Family, writer: Writer) -> None:
    if family.mean is None or family.mean_classical is None:
        writer.add_text("mean.no_closed_form")
        return
    if writer.is_detailed and not family.scalar:
        _describe_matrix_derivatives(family, writer)
    writer.add_text("mean.result")
    chains = []
    for block, value, classical in zip(family.blocks, family.mean, family.mean_classical, strict=True):
        pattern = "<dA>(<theta>)" if writer.notation.has_scalar_theta else r"\frac{\partial <A>}{\partial <0>}"
        derivative = writer.format_math(pattern, block.theta)
        chains.append((block.mu, derivative, value, format_logistic(value, writer.notation), omit_if_long(classical)))
    writer.add_equations(chains)
    writer.set_question("mean")


def _describe_matrix_derivatives(family: Family, writer: Writer) -> None:
    """State the rules that A needs, and apply them to each of its terms."""
    log_partition, ctx = family.log_partition, family.context
    assert log_partition is not None
    arrays = [theta for theta in family.thetas if is_array(theta)]
    rules = {"trace": sp.Trace, "determinant": sp.Determinant, "inverse": sp.Inverse}
    needed = [name for name, kind in rules.items() if any(depends_on(e, arrays) for e in log_partition.atoms(kind))]
    if not needed:
        return
    writer.add_text("matrix_derivative.lead")
    writer.add_equations([writer.format_math(get_wording(f"matrix_derivative.{name}"))] for name in needed)
    writer.add_text("matrix_derivative.terms")
    terms = [term.as_coeff_Mul()[1] for term in sp.Add.make_args(log_partition)]
    writer.add_equations(
        (
            writer.format_math(r"\frac{\partial}{\partial <0>} <1:term>", theta, term),
            simplify_expression(compute_gradient(term, theta, ctx), ctx),
        )
        for theta in arrays
        for term in terms
        if depends_on(term, [theta])
    )


def describe_direct_mean(family: Family, writer: Writer) -> None:
    """Derive one mean again from the density. Nothing is written unless the sum or integral can be worked."""
    (x, domain), *other_variables = family.spec.variables.items()
    if family.mean_classical is None or family.log_density is None or other_variables or domain.shape:
        return
    ctx, spec, support = family.context, family.spec, list_points(domain)
    density = exponentiate_expression(family.log_density, ctx) if spec.normalize else spec.density
    index = family.statistics.index(x) if x in family.statistics else 0
    function, mean = family.statistics[index], family.mean_classical[index]

    def make_total(integrand: Expr) -> Expr:
        # log(1 + x) before a bracket would read as the logarithm of a product, so it goes last.
        if isinstance(integrand, sp.log):
            return family.sum_over_support(integrand * density)
        return family.sum_over_support(sp.Mul(integrand, sp.UnevaluatedExpr(density), evaluate=False))

    if support and len(support) <= MAX_WRITTEN_TERMS:
        pairs = [[simplify_expression(e.xreplace({x: value}), ctx) for e in (function, density)] for value in support]
        if omit_if_long(sp.Tuple(*(e for pair in pairs for e in pair), mean)) is None:
            return
        terms = format_sum(writer.notation, *(writer.format_math(r"<0:factor> \cdot <1:factor>", *p) for p in pairs))
        writer.add_text("direct_mean.finite_sum")
        writer.add_equation(writer.format_math(EXPECTATION, function), terms, mean)
    elif (shift := get_extras(family).shifted_sum) is not None:
        writer.add_text("direct_mean.shifted_sum", index=shift.index)
        shifted = writer.format_math(r"<0:factor> \, <1>", mean, sp.Sum(shift.term, (shift.index, 0, shift.domain.hi)))
        writer.add_equation(writer.format_math(EXPECTATION, x), make_total(x), shifted, mean)
    elif isinstance(result := try_answer(derive_direct_mean, family), SizeBiasedDensity):
        function = result.function
        writer.add_text("direct_mean.size_biased")
        rescaled = writer.format_math(r"<0:factor> \, <1>", result.mean, family.sum_over_support(result.density))
        writer.add_equation(writer.format_math(EXPECTATION, function), make_total(function), rescaled, result.mean)
        distribution = format_distribution(writer, result.distribution)
        entry = "mass_one" if result.distribution.variable == x else "mass_one_after_substitution"
        writer.add_text(f"direct_mean.{entry}", distribution=distribution, function=result.distribution.variable)
        define_distribution(writer, result.distribution.name)
        writer.confirmed.append("direct_mean")
    elif isinstance(result, Antidifference):
        function = result.function
        _describe_antidifference(writer, result)
    else:
        return
    writer.set_question("direct_mean", function=function)


def _describe_antidifference(writer: Writer, result: Antidifference) -> None:
    (x,) = writer.notation.spec.variables
    residual = format_sum(writer.notation, result.function, -result.mean)
    if writer.notation.spec.discrete:
        pattern = r"<0:factor> \, <f>(<x>) - <1:factor> \, <f>(<x> + 1)"
        right_side = writer.format_math(
            pattern, result.factor, simplify_expression(result.factor.xreplace({x: x + 1}), writer.notation.ctx)
        )
    else:
        right_side = writer.format_math(
            r"-\frac{\mathrm{d}}{\mathrm{d}<x>} \left[<0:factor> \, <f>(<x>)\right]", result.factor
        )
    writer.add_text("direct_mean.difference" if writer.notation.spec.discrete else "direct_mean.derivative")
    writer.add_equation(writer.format_math(r"\left(<0>\right) <f>(<x>)", residual), right_side)
    writer.add_text("direct_mean.telescopes", factor=result.factor)
    writer.add_equation(writer.format_math(EXPECTATION, result.function), result.mean)
    writer.confirmed.append("direct_mean")


def describe_variance(family: Family, writer: Writer) -> None:
    """Show ∇²A as a number, a matrix or a quadratic form, or its diagonal where the matrix is long."""
    fisher = family.fisher
    chains: list[tuple[Any, ...]]
    if writer.notation.has_scalar_theta:
        value = fisher and fisher[0, 0]
        forms = omit_if_long(value), omit_if_long(value and family.express_in_parameters(value))
        chains = [(r"\operatorname{Var}[<T>(<x>)]", "<ddA>(<theta>)", *forms)]
    else:
        matrix = omit_if_long(fisher) if family.scalar and len(family.blocks) <= 2 else None
        chains = [(r"\operatorname{Cov}[<T>(<x>)]", "<ddA>(<theta>)", matrix)]
        if fisher is not None and family.scalar and matrix is None:
            for index, name in enumerate(format_statistic_names(family, writer.notation)):
                if (value := omit_if_long(family.express_in_parameters(fisher[index, index]))) is not None:
                    chains.append((writer.format_math(r"\operatorname{Var}[<0>]", name), value))
        elif not family.scalar and omit_if_long(fisher) is not None:
            chains.append((r"\operatorname{Var}\langle <u>, <T>(<x>) \rangle", fisher))
    writer.add_text("variance.quadratic_form" if chains[1:] and not family.scalar else "variance.lead")
    writer.add_equations(chains)
    describe_convexity(family, writer)
    if fisher is not None:
        writer.set_question("variance")


def describe_convexity(family: Family, writer: Writer) -> None:
    writer.claim_definition("convexity")
    conditions = get_extras(family).minimality_conditions
    if conditions is None:
        writer.add_text("convexity.unresolved", constants=list(family.spec.known))
    elif conditions:
        writer.add_conditions("convexity.conditions", conditions)
        for gram in (condition.args[0] for condition in conditions if isinstance(condition, positive_definite)):
            first, second, *others = gram.args
            if not others:
                is_tall = isinstance(first, sp.Transpose)
                writer.add_text(
                    "convexity.column_rank" if is_tall else "convexity.row_rank", matrix=second if is_tall else first
                )
        writer.add_text("convexity.assumed")
    else:
        writer.add_text("convexity.scalar" if writer.notation.has_scalar_theta else "convexity.vector")


def describe_variable_moments(family: Family, writer: Writer) -> None:
    """Show the moments of the variable itself, unless it is the statistic."""
    chains = []
    for x, (mean, variance) in family.moments.items() if family.statistics != tuple(family.spec.variables) else ():
        moments = {"E": mean} | ({} if is_array(x) else {"Var": variance})
        for operator, value in moments.items():
            if omit_if_long(value) is not None:
                chains.append((writer.format_math(rf"\operatorname{{{operator}}}[<0>]", x), value))
    if chains:
        writer.add_text("mean.variable")
        writer.add_equations(chains)


def describe_generating_function(family: Family, writer: Writer) -> None:
    notation, cumulants = writer.notation, get_extras(family).cumulants
    s = notation.format_blocks(make_argument_symbols(family))
    power = writer.format_math(f"e^{{{notation.make_inner_product('<0>', '<T>(<x>)')}}}", s)
    has_closed_form = cumulants is not None and notation.has_scalar_theta
    writer.add_text("mgf.lead", power=power)
    writer.add_equation(
        writer.format_math(r"\operatorname{E}\bigl[<0>\bigr]", power),
        writer.format_math(r"\exp\bigl(<A>(<theta> + <0>) - <A>(<theta>)\bigr)", s),
        omit_if_long(cumulants.mgf) if cumulants and has_closed_form else None,
    )
    writer.add_text("mgf.domain", argument=s)
    if cumulants and cumulants.variable_mgf and omit_if_long(cumulants.variable_mgf[2]) is not None:
        x, argument, mgf = cumulants.variable_mgf
        writer.add_text("mgf.variable", variable=x)
        writer.add_equation(writer.format_math(r"\operatorname{E}\bigl[e^{<0>}\bigr]", inner_product(argument, x)), mgf)
    chains = [
        (
            writer.format_math(r"\operatorname{cum}_{<0>}[<1>]", order, name),
            value if notation.has_scalar_theta else None,
            omit_if_long(family.express_in_parameters(value), CUMULANT_SIZE_FRACTION),
        )
        for order, values in (cumulants.higher.items() if cumulants else ())
        for name, value in zip(format_statistic_names(family, notation), values, strict=True)
        if omit_if_long(value, CUMULANT_SIZE_FRACTION) is not None
    ]
    chains = [chain for chain in chains if chain[1:] != (None, None)]
    writer.add_text("mgf.cumulants" if chains else "mgf.cumulant_rule")
    writer.add_equations(chains)
    writer.set_question("mgf", "question" if has_closed_form else "question_in_terms_of_A")
