"""Exercises with numbers: seeded parameter values and a sample, in the formulas that the handout derives."""

import math
from collections.abc import Iterable, Sequence
from random import Random

import sympy as sp
from mpmath import mp

from expfam_sym.derivation.family import Family
from expfam_sym.derivation.naming import make_substitution
from expfam_sym.derivation.questions.answers import try_answer, update_prior
from expfam_sym.derivation.questions.estimands import Estimand
from expfam_sym.derivation.questions.named import NamedDistribution
from expfam_sym.derivation.questions.performance import derive_unconstrained_mle
from expfam_sym.derivation.questions.sums import get_size_symbol, get_sum_symbols
from expfam_sym.derivation.questions.umvue import derive_umvue
from expfam_sym.handout.figures.density import format_assignment
from expfam_sym.handout.figures.discretization import discretize_density
from expfam_sym.handout.figures.parameter_points import (
    CHOICE_COUNT,
    Assignment,
    choose_parameter_points,
    choose_round_value,
    evaluate_float,
    satisfies_conditions,
)
from expfam_sym.handout.model import Math
from expfam_sym.handout.notation import omit_if_long
from expfam_sym.handout.sections.formulas import KL_DIVERGENCE, format_statistic_names
from expfam_sym.handout.sections.named import format_distribution
from expfam_sym.handout.sections.sample import require_sample
from expfam_sym.handout.writer import Writer
from expfam_sym.symbolic.arrays import Expr, is_array
from expfam_sym.symbolic.domains import Integers

SAMPLE_SIZES = range(5, 9)
DATA_DIGITS, RESULT_DIGITS = 3, 4
FORMULA_SIZE_FRACTION = 0.3  # of the size limit, for a formula that is repeated before its value
MAX_SAMPLE_ATTEMPTS = 20  # to find data whose MLE is in the interior


def format_number(value: float) -> Math:
    mantissa, _, exponent = f"{value + 0:.{RESULT_DIGITS}g}".partition("e")
    return Math(mantissa + (rf" \times 10^{{{int(exponent)}}}" if exponent else ""))


def _add_values(writer: Writer, formulas: Iterable[tuple[object, Expr]], values: Assignment) -> bool:
    """Add `name = formula = number` for each formula that has a finite value. Return False if none has."""
    results = [(name, formula, evaluate_float(formula, values)) for name, formula in formulas]
    chains = [
        (name, omit_if_long(formula, FORMULA_SIZE_FRACTION), format_number(value))
        for name, formula, value in results
        if math.isfinite(value)
    ]
    writer.add_equations(chains)
    return bool(chains)


def describe_numeric_exercises(
    family: Family, writer: Writer, seed: int, estimands: Sequence[Estimand], prior: str | None
) -> None:
    spec = family.spec
    points = choose_parameter_points(spec.parameters, spec.known, family.conditions, seed)
    if not points or not family.scalar or any(map(is_array, (*spec.parameters, *spec.known))):
        return
    values, rng = points[0], Random(seed)
    require_sample(family, writer)
    if constants := format_assignment(writer, (*spec.sizes, *spec.known), values):
        writer.add_text("numeric.constants", constants=constants)
        writer.end_subsection(is_given=True)
    parameters = format_assignment(writer, spec.parameters, values)
    formulas: list[tuple[object, Expr]] = list(zip(family.thetas, family.natural, strict=True))
    if family.remainder is not None and family.mean_classical is not None and family.fisher is not None:
        names, variances = (
            format_statistic_names(family, writer.notation),
            map(family.express_in_parameters, family.fisher.diagonal()),
        )
        formulas.append(("<A>", family.remainder))
        for operator, moments in (("E", family.mean_classical), ("Var", variances)):
            formulas += zip(
                (writer.format_math(rf"\operatorname{{{operator}}}[<0>]", t) for t in names), moments, strict=True
            )
    if _add_values(writer, formulas, values):
        entry = "question" if len(formulas) > len(family.thetas) else "question_for_theta"
        writer.set_question("numeric_moments", entry, parameters=parameters)
    writer.end_subsection()
    if family.kl is not None and points[1:]:
        second = {family.other[p]: points[1][p] for p in spec.parameters}
        if _add_values(writer, [(KL_DIVERGENCE, family.kl)], values | second):
            writer.set_question("numeric_kl", parameters=parameters, second=format_assignment(writer, second, second))
        writer.end_subsection()
    if (sample_values := _add_sample(family, writer, values, rng)) is not None:
        _describe_estimates(family, writer, sample_values, estimands, rng)
        if prior is not None:
            _describe_posterior(family, writer, sample_values, prior, rng)


def _add_sample(family: Family, writer: Writer, values: Assignment, rng: Random) -> Assignment | None:
    """State rounded data. Return the known constants with n and S, or None if no data can be sampled."""
    (x, domain), *other_variables = family.spec.variables.items()
    if other_variables or (grid := discretize_density(family.log_kernel, x, domain, values)) is None:
        return None
    constants = {symbol: value for symbol, value in values.items() if symbol not in family.spec.parameters}
    decile_range = grid.get_quantile(0.9) - grid.get_quantile(0.1)
    decimals = 0 if isinstance(domain, Integers) else DATA_DIGITS - 1 - math.floor(math.log10(decile_range or 1))
    for _ in range(MAX_SAMPLE_ATTEMPTS):
        data = [round(grid.get_quantile(rng.uniform(0.02, 0.98)), decimals) for _ in range(rng.choice(SAMPLE_SIZES))]
        rows = [constants | {x: mp.mpf(repr(value))} for value in data]
        sums = [math.fsum(evaluate_float(t, row) for row in rows) for t in family.statistics]
        is_in_support = all(satisfies_conditions([domain.entry.contains(x)], row) for row in rows)
        if is_in_support and len(set(data)) > 1 and all(map(math.isfinite, sums)):
            break
    else:
        return None
    writer.add_text("numeric.data", size=str(len(data)))
    writer.add_equation(Math(r",\quad ".join(f"{value:.{max(decimals, 0)}f}" for value in data)))
    writer.end_subsection(is_given=True)
    return (
        constants
        | make_substitution(get_sum_symbols(family), map(mp.mpf, sums))
        | {get_size_symbol(family): mp.mpf(len(data))}
    )


def _describe_estimates(
    family: Family, writer: Writer, values: Assignment, estimands: Sequence[Estimand], rng: Random
) -> None:
    writer.add_equations((total, format_number(float(values[total]))) for total in get_sum_symbols(family))
    estimates = {p: try_answer(derive_unconstrained_mle, family, p) for p in family.spec.parameters}
    formulas = [(writer.notation.make_estimate_symbol(p), mle) for p, mle in estimates.items() if mle is not None]
    writer.set_question("numeric_mle", "question" if _add_values(writer, formulas, values) else "question_for_sum")
    writer.end_subsection()
    for estimand in estimands:
        umvue = try_answer(derive_umvue, family, estimand)
        constants = {constant: mp.mpf(rng.choice((0.5, 1, 2))) for constant in estimand.constants}
        is_new = umvue is not None and umvue.estimator != estimates.get(estimand.expression)
        if umvue and is_new and satisfies_conditions(umvue.conditions, values | constants):
            if _add_values(writer, [("<estimator>(<S>)", umvue.estimator)], values | constants):
                entry = "question_with_constants" if constants else "question"
                assignment = format_assignment(writer, constants, constants)
                writer.set_question("numeric_umvue", entry, estimand=estimand.expression, constants=assignment)
            writer.end_subsection()


def _describe_posterior(family: Family, writer: Writer, values: Assignment, prior: str, rng: Random) -> None:
    update = try_answer(update_prior, family, prior)
    if update is None or update.prior.distribution is None:
        return
    values = dict(values)
    symbols = sp.Tuple(*update.prior.distribution.parameters.values()).free_symbols - values.keys()
    for symbol in sorted(symbols, key=str):
        values[symbol] = choose_round_value(update.context.domains[symbol], values, rng.randrange(CHOICE_COUNT))

    def evaluate_parameters(distribution: NamedDistribution) -> NamedDistribution:
        numbers = {name: format_number(evaluate_float(e, values)) for name, e in distribution.parameters.items()}
        return NamedDistribution(distribution.name, numbers, distribution.variable)

    posterior = update.posterior
    left_side = writer.format_math(
        r"<0> \mid \text{data} \sim <1>", posterior.variable, format_distribution(writer, posterior)
    )
    writer.add_equation(left_side, format_distribution(writer, evaluate_parameters(posterior)))
    numeric_prior = evaluate_parameters(update.prior.distribution)
    writer.set_question(
        "numeric_posterior", variable=numeric_prior.variable, prior=format_distribution(writer, numeric_prior)
    )
    writer.end_subsection()
