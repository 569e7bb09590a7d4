"""For one parameter: the monotone likelihood ratio, the UMP test and the exact interval."""

from expfam_sym.derivation.family import Family
from expfam_sym.derivation.questions.answers import try_answer
from expfam_sym.derivation.questions.hypothesis import derive_exact_interval, derive_ump_test
from expfam_sym.handout.sections.named import add_distributions, define_distribution, format_distribution
from expfam_sym.handout.sections.sample import require_sample
from expfam_sym.handout.writer import Writer


def describe_tests(family: Family, writer: Writer) -> None:
    test = try_answer(derive_ump_test, family)
    if test is None:
        return
    require_sample(family, writer)
    direction = "increasing" if test.direction > 0 else "decreasing"
    writer.add_text("likelihood_ratio.lead")
    writer.add_equation(
        r"\frac{\tilde{<f>}(\text{data})}{<f>(\text{data})}",
        r"\exp\bigl((\tilde{<theta>} - <theta>) \, <S> - <n> <A>(\tilde{<theta>}) + <n> <A>(<theta>)\bigr)",
    )
    writer.add_text(f"likelihood_ratio.{direction}", derivative=test.derivative)
    writer.set_question("likelihood_ratio")
    writer.end_subsection()

    sign = writer.format_math(">" if test.direction > 0 else "<")
    writer.add_text(
        "ump_test.discrete" if family.spec.discrete else "ump_test.continuous", null=test.null_value, sign=sign
    )
    size = r"\operatorname{P}_{<null>}(<S> <sign> <S>^{*})"
    if family.spec.discrete:
        size += r" + <randomization> \operatorname{P}_{<null>}(<S> = <S>^{*})"
    writer.add_equation(writer.format_math(size, null=test.null_value, sign=sign), "<level>")
    if test.null_distribution is not None:
        writer.add_text("ump_test.null_distribution", null=test.null_value)
        add_distributions(writer, test.null_distribution)
    writer.confirmed.append("likelihood_ratio")
    writer.set_question("ump_test", null=test.null_value)
    writer.end_subsection()
    _describe_interval(family, writer)


def _describe_interval(family: Family, writer: Writer) -> None:
    writer.add_text("interval.lead")
    interval = try_answer(derive_exact_interval, family)
    if interval is None:
        writer.add_text("interval.numeric")
        return
    is_discrete = interval.lower != interval.upper
    writer.add_text("interval.discrete" if is_discrete else "interval.continuous", function=interval.lower.variable)
    limits = (format_distribution(writer, limit) for limit in (interval.lower, interval.upper))
    pattern = r"<q>_{<level>/2}\bigl[<0>\bigr] \le <2> \le <q>_{1 - <level>/2}\bigl[<1>\bigr]"
    writer.add_equation(writer.format_math(pattern, *limits, interval.lower.variable), boxed=True)
    define_distribution(writer, interval.lower.name)
    if is_discrete:
        writer.add_text("interval.conservative")
    elif interval.lower.name == "gamma":
        shape, rate = interval.lower.parameters.values()
        writer.add_text("interval.chi_squared", pivot=2 * rate * interval.lower.variable, degrees=2 * shape)
    writer.confirmed.append("interval")
    writer.set_question("interval", function=interval.lower.variable)
