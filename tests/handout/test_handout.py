"""What a handout says: the working, the notation, the figures, and the terminal's and the notebook's views of it."""

import math
import os
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import pairwise
from unittest import mock

import pytest
import sympy as sp
from mpmath import mp

from expfam_sym.derivation.canonical import derive_family
from expfam_sym.derivation.extras import get_extras
from expfam_sym.errors import InvalidSpec, NotExponentialFamily, Undecided
from expfam_sym.handout.display_rules import rename_symbol
from expfam_sym.handout.document import make_document, render_latex_handout
from expfam_sym.handout.figures.plot import Figure, compute_ticks
from expfam_sym.handout.letters import NotationOptions, read_symbols
from expfam_sym.handout.line_breaking import LATEX, estimate_width
from expfam_sym.handout.markdown import render_notebook
from expfam_sym.handout.model import Display, SummaryTable
from expfam_sym.handout.notation import Notation
from expfam_sym.handout.outline import Options
from expfam_sym.handout.overview import make_notation
from expfam_sym.handout.render import render_document
from expfam_sym.handout.terminal import render_terminal
from expfam_sym.parsing.load import fix_parameters, load_spec
from expfam_sym.parsing.read import read_expression
from expfam_sym.symbolic.evaluate import are_close, evaluate
from expfam_sym.verification.check import Check

TYPED = {
    "free laplace": ("exp(-|y - mu|/b) / (2 b)", "y in reals", "mu in reals", "b > 0"),
    "cauchy": ("1 / (pi (1 + (x - a)^2))", "x in reals", "a in reals"),
    "mirrored": ("exp(-(x - a^2)^2 / 2) / sqrt(2 pi)", "x in reals", "a in reals"),
    "far poisson": ("l^k exp(-l) / k!", "k in {0, 1, ...}", "l in (500, 1000)"),
    "narrow": ("exp(-(x - a)^2 / 2) / sqrt(2 pi)", "x in reals", "a in (1000000, 1000010)"),
    "akash": ("t^3 / (t^2 + 2) * (1 + x^2) exp(-t x)", "x > 0", "t > 0"),
    "crowded": ("A^T exp(-A) / T!", "T in {0, 1, ...}", "A > 0"),
}
PASSED = (Check("mass", "proved", "reduction", ""), Check("mean", "numeric", "enclosure", ""))

SECTIONS = ("canonical", "moments", "duality", "glm", "summary")


@cache
def get_result(name):
    density, variable, *parameters = TYPED.get(name, (name, None))
    try:
        return derive_family(load_spec(density, variable=variable and [variable], parameters=parameters or None))
    except NotExponentialFamily as error:
        return error.obstruction


@cache
def list_blocks(name, kind, **options):
    (chapter, *_) = make_document([(get_result(name), ())], Options(SECTIONS, **options)).chapters
    return [b for s in chapter.sections for p in s.parts for b in p.blocks if isinstance(b, kind)]


@cache
def get_formulas(name):
    """Every displayed chain, without spaces."""
    chains = [c for b in list_blocks(name, Display, figures=False) for c in b.chains]
    return "\n".join("=".join(chain) for chain in chains).replace(" ", "").replace(r"\,", "")


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("bernoulli", r"x \log p + (1 - x) \log(1 - p)"),
        ("bernoulli", r"\underbrace{\log \frac{p}{1 - p}}_{\theta} \cdot \underbrace{x}_{T(x)}"),
        ("bernoulli", r"p = \frac{e^{\theta}}{1 + e^{\theta}} = \sigma(\theta)"),
        ("bernoulli", r"A(\theta) = -\log(1 - p) = \log(1 + e^{\theta})"),
        ("bernoulli", r"0 \cdot (1 - p) + 1 \cdot p = p"),
        ("bernoulli", r"\mu \log \mu + (1 - \mu) \log(1 - \mu)"),
        ("bernoulli", r"L(\mu) = -x \log \mu - (1 - x) \log(1 - \mu)"),
        ("bernoulli", r"0 < \mu < 1"),
        ("poisson", r"\lambda \sum_{t=0}^{\infty} \frac{\lambda^{t} e^{-\lambda}}{t!} = \lambda"),
        ("poisson", r"e^{\tilde{\theta}} - e^{\theta} - (\tilde{\theta} - \theta) e^{\theta}"),
        ("poisson", r"\mu \log \frac{\mu}{\tilde{\mu}} + \tilde{\mu} - \mu"),
        ("unit_normal", r"\frac{\theta^{2}}{2}"),
        ("normal", r"\theta_2 < 0"),
        ("normal", r"-\frac{(x - \mu)^{2}}{2 \sigma^{2}} - \log \sigma - \frac{1}{2} \log(2 \pi)"),
        ("gamma", r"\log \Gamma(\alpha) - \alpha \log \beta"),
        ("gamma", r"\phi = \frac{1}{\alpha}"),
        ("binomial", r"= \log \binom{n}{"),
        ("multivariate_normal", r"\boldsymbol{\theta}_1 = \boldsymbol{\Sigma}^{-1} \boldsymbol{\mu}"),
        ("multivariate_normal", r"\boldsymbol{\theta}_2 = -\frac{1}{2} \boldsymbol{\Sigma}^{-1}"),
        ("multivariate_normal", r"(2 \pi)^{k/2} \sqrt{\det \boldsymbol{\Sigma}} \exp"),
        ("wishart", r"-\left(\theta_1 + \frac{k + 1}{2}\right) \boldsymbol{\theta}_2^{-1}"),
        ("categorical", r"\sum_{i=1}^{k} p_i \log \frac{p_i}{\tilde{p}_i}"),
        ("conway_maxwell_poisson", r"A(\boldsymbol{\theta}) = \log\left(\sum_"),
    ],
)
def test_reads_as_a_textbook(name, formula):
    assert formula.replace(" ", "") in get_formulas(name)


def find_misprints(family, widths=(100,)):
    """Of the scalar formulas in a handout: how many were read back from their LaTeX, and those with another value."""
    shown, format_value = {}, Notation.format_value

    def record(notation, value, *level):
        text = format_value(notation, value, *level)
        if isinstance(value, sp.Expr) and value.args and not value.has(sp.MatrixSymbol, sp.MatrixBase, sp.Dummy):
            shown[value] = notation, text
        return text

    with mock.patch.object(Notation, "format_value", record):
        make_document([(family, ())], Options(figures=False))
    count, wrong = 0, []
    for expr, (notation, text) in shown.items():
        points = [p for p in family.pair_context.sample_points[:3] if expr.free_symbols <= p.keys()]
        symbols_by_name = {rename_symbol(s.name, notation.renamings): s for s in expr.free_symbols}
        parser_symbols = {name: sp.Symbol(name, real=True) for name in symbols_by_name}
        for width in widths:
            with suppress(InvalidSpec, NotImplementedError), mp.workdps(50):  # the reader lacks some of the notation
                read = read_expression(" ".join(LATEX.break_formula(text, width)), parser_symbols)
                read = read.xreplace({parser_symbols[name]: s for name, s in symbols_by_name.items()})
                pairs = [(value, evaluate(read, p)) for p in points if mp.isfinite(value := evaluate(expr, p))]
                count += bool(pairs)
                wrong += [text] * (not all(are_close(*pair) for pair in pairs))
    return count, wrong


@pytest.mark.parametrize(
    "words",
    [
        "binomial n=4",
        "gamma",
        *(
            pytest.param(words, marks=pytest.mark.slow)
            for words in ("bernoulli", "binomial", "normal", "geometric", "erlang k=3", "von_mises")
        ),
    ],
)
def test_display_rules_and_line_breaks_keep_the_value(words):
    name, *fixed = words.split()
    count, wrong = find_misprints(derive_family(fix_parameters(load_spec(name), fixed)), widths=(100, 7))
    assert count > 30
    assert not wrong


def test_a_long_sum_is_broken_to_fit():
    formula = r"\exp\left(" + " + ".join(rf"\frac{{a_{{{n}}}}}{{b}} x^{{{n}}}" for n in range(60)) + r"\right)"
    lines = LATEX.break_formula(formula, 30)
    assert len(lines) > 5
    assert max(map(estimate_width, lines)) <= 30
    assert r"\left" not in "".join(lines)  # it cannot span lines


def test_no_step_repeats_the_one_before():
    for name in ("poisson", "unit_normal"):
        assert all(len(set(c)) == len(c) for b in list_blocks(name, Display, figures=False) for c in b.chains)


def test_sections_are_chosen():
    text = render_document(make_document([(get_result("poisson"), ())], Options(sections=["prior"])), "tex")
    assert re.findall(r"\\section\*\{(.*)\}", text) == ["Definition", "Conjugate prior"]
    with pytest.raises(InvalidSpec, match="no section priors"):
        make_document([(get_result("poisson"), ())], Options(sections=["priors"]))


def test_symbols_are_renamed_everywhere():
    symbols = read_symbols(["A=G", r"θ=\eta", "lambda=nu"])
    text = render_document(
        make_document([(get_result("poisson"), ())], Options(notation=NotationOptions(symbols=symbols))), "tex"
    ).partition("{document}")[2]
    assert r"G(\eta) = \nu = e^{\eta}" in text
    assert not re.search(r"\\theta|\\lambda|\bA[('$]|\{A\}", text)
    assert r"\rho \mapsto \rho + n" in text  # the prior's ν has made way


@pytest.mark.parametrize("assignment", ["A", "A=", r"A=\input{x}", "Q=G", "theta=lambda", "A=mu"])
def test_a_bad_symbol_is_rejected(assignment):
    with pytest.raises(InvalidSpec, match="symbol"):
        make_document(
            [(get_result("poisson"), ())], Options(notation=NotationOptions(symbols=read_symbols([assignment])))
        )


def test_a_chosen_letter_has_one_meaning():
    text = render_document(
        make_document(
            [(get_result("gamma"), ())], Options(notation=NotationOptions(symbols={"A": "psi"}), figures=False)
        ),
        "tex",
    )
    assert r"\psi(\boldsymbol{\theta})" in text
    assert r"\psi(\alpha)" not in text


def test_asking_for_the_theorys_spare_letter_keeps_the_users():
    normal = get_result("normal")
    assert make_notation(normal, NotationOptions(symbols={"mu": "m"})).renamings == make_notation(normal).renamings


def test_the_theory_avoids_the_users_letters():
    assert r"G(\theta)=A=e^{\theta}" in get_formulas("crowded")
    assert "U(T)=T" in get_formulas("crowded")


def test_the_gap_and_the_area_are_the_divergence():
    _, tangent, area_figure = list_blocks("poisson", Figure)
    divergence = 1 * math.log(1 / 4) + 4 - 1
    (_, below), (_, above) = tangent.panels[0].marks[2].points
    assert above - below == pytest.approx(divergence)
    for panel in area_figure.panels:
        outline = panel.marks[0].points
        area = sum(a[0] * b[1] - a[1] * b[0] for a, b in pairwise((*outline, outline[0]))) / 2
        assert abs(area) == pytest.approx(divergence, rel=0.01)


@pytest.mark.parametrize("name", ["normal", "quartic", "conway_maxwell_poisson", "free laplace"])
def test_a_density_figure_holds_nearly_all_the_mass(name):
    marks = list_blocks(name, Figure)[0].panels[0].marks
    assert len(marks) == 3
    for mark in marks:
        trapezia = sum((b[0] - a[0]) * (a[1] + b[1]) / 2 for a, b in pairwise(mark.points))
        assert 0.95 < (sum(y for _, y in mark.points) if mark.kind == "stems" else trapezia) < 1.01


def test_a_density_figure_finds_distant_mass():
    panel = list_blocks("far poisson", Figure)[0].panels[0]
    peaks = [max(mark.points, key=lambda point: point[1])[0] for mark in panel.marks]
    assert peaks == pytest.approx([650, 750, 900], abs=20)


def test_the_mean_space_is_shaded():
    shade = list_blocks("normal", Figure)[1].panels[1].marks[0].points
    assert all(second > first**2 for first, second in shade)
    assert min(second - first**2 for first, second in shade) < 0.05


def test_figures_need_no_closed_form():
    assert len(list_blocks("conway_maxwell_poisson", Figure)) == 3


def test_ticks_are_round():
    assert [label for _, label in compute_ticks((-0.13, 0.94))] == ["0", "0.2", "0.4", "0.6", "0.8"]
    assert [label for _, label in compute_ticks((-0.5, 1.5), has_integer_ticks=True)] == ["0", "1"]


def test_each_remedy_is_worked_through_and_verified():
    text = render_latex_handout(get_result("free laplace"))
    assert re.findall(r"\\subsection\*\{\\raggedright (.*)\}", text) == [r"Fixing $\mu$", r"Shifting by $\mu$"]
    assert r"T(y) = \left|y - \mu\right|" in text
    assert text.count("Checked numerically") == 2


def test_a_result_that_fails_its_check_is_not_printed():
    family = derive_family(load_spec("poisson"))
    get_extras(family).glm = replace(get_extras(family).glm, variance=sp.S.One)
    with pytest.raises(Undecided, match="variance function"):
        render_latex_handout(family, PASSED)


def test_the_terminal_shows_the_reading_the_steps_and_the_checks():
    text = render_terminal(get_result("normal"), PASSED)
    for line in (
        "Normal: a full exponential family",
        "exp(-(x - mu)**2/(2*sigma**2))/(sigma*sqrt(2*pi))",
        "parameter  sigma in (0, oo)",
        "θ₂ = -1/(2 σ²)",
        "Proved: mass. Checked numerically against the density as given: mean.",
    ):
        assert line in text
    assert "\\" not in text
    assert max(map(len, text.splitlines())) <= 105


def test_the_terminal_reports_a_non_family_with_the_remedies():
    text = " ".join(render_terminal(get_result("free laplace")).split())
    assert "--fix mu" in text
    assert "t = y - μ" in text
    assert "No choice of parameters to fix" in render_terminal(get_result("cauchy"))
    assert "no data can tell them apart" in " ".join(render_terminal(get_result("mirrored")).split())


@pytest.mark.parametrize("name", ["categorical", "wishart", "conway_maxwell_poisson", "zero_inflated_poisson"])
def test_no_latex_reaches_the_terminal(name):
    assert not re.search(r"\\|<\w+>|_\{", render_terminal(get_result(name)))


def test_the_notebook_is_markdown_with_the_title_as_text():
    family = get_result("poisson")
    text = render_notebook(replace(family, spec=replace(family.spec, title="a_b $1 <i>")))
    assert text.startswith(r"### a\_b \$1 &lt;i&gt;")
    assert r"- log-partition: $\displaystyle A(\theta) = e^{\theta}$" in text


def test_the_summary_table_leaves_out_what_has_no_closed_form():
    (table,) = list_blocks("gamma", SummaryTable, figures=False)
    assert "dual" not in dict(table.rows)
    assert "divergence" in dict(table.rows)


def test_a_sheet_is_the_same_on_every_run_and_the_terminal_loads_little():
    script = """
import sys
from expfam_sym.derivation.canonical import derive_family
from expfam_sym.handout.terminal import render_terminal
from expfam_sym.parsing.load import load_spec
family = derive_family(load_spec("gamma"))
render_terminal(family)
assert not {"jinja2", "scipy", "rich", "latex2mathml"} & set(sys.modules)
from expfam_sym.handout.document import render_latex_handout
sys.stdout.buffer.write(render_latex_handout(family).encode())
"""
    env = os.environ | {"PYTHONHASHSEED": "7"}
    other = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, check=True).stdout.decode()
    assert other == render_latex_handout(get_result("gamma"))
    assert other.startswith("% Generated by expfam-sym.\n")


def test_a_narrow_peak_far_out_is_drawn():
    lo, hi = list_blocks("narrow", Figure)[0].panels[0].x_range
    assert (lo, hi) == (pytest.approx(1_000_000, abs=3), pytest.approx(1_000_011, abs=3))


@pytest.mark.slow
def test_an_exercise_asks_only_for_what_its_solution_has():
    def list_questions(name):
        (chapter,) = make_document([(get_result(name), ())], Options(figures=False)).chapters
        return " ".join("".join(p.question.line) for s in chapter.sections for p in s.parts if p.question)

    closed = ["Invert the map", "Find the convex conjugate", "Find the entropy", "link and its inverse", r"and in \mu"]
    assert [words for words in closed if words in list_questions("exponential")] == closed
    assert [words for words in closed if words in list_questions("akash")] == []
    assert r"solved numerically to find t from \mu" in list_questions("akash")
    assert r"A(\theta) as an integral" in list_questions("quartic").replace(r"\boldsymbol{\theta}", r"\theta")


def test_families_without_names_are_numbered():
    chapters = make_document(
        [(get_result(name), ()) for name in ("akash", "poisson", "narrow")], Options(sections=())
    ).chapters
    assert [chapter.title[0] for chapter in chapters] == ["Family 1", "Poisson", "Family 2", "Comparison"]
