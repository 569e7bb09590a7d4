"""`expfam handout`, and its files in pdflatex and in a browser."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html import unescape

import pytest

from expfam_sym import catalog
from expfam_sym.cli import main
from expfam_sym.derivation.canonical import derive_family
from expfam_sym.errors import NotExponentialFamily
from expfam_sym.files import is_generated_file
from expfam_sym.handout.document import make_document, render_latex_handout
from expfam_sym.handout.outline import Options
from expfam_sym.handout.pdf import run_pdflatex
from expfam_sym.handout.render import render_document
from expfam_sym.parsing.load import load_spec

needs_tex = pytest.mark.skipif(shutil.which("pdflatex") is None, reason="pdflatex is not installed")
needs_browser = pytest.mark.skipif(shutil.which("chromium") is None, reason="chromium is not installed")

TITLE = "a_b 100% & #1 \\input{x} {<b>} ~^$ Erdős -- café θ 中"
NON_FAMILIES = [
    ("exp(-|y - mu|/b) / (2 b)", "y in reals", "mu in reals", "b > 0"),
    ("1 / (pi g (1 + ((x - a)/g)^2))", "x in reals", "a in reals", "g > 0"),
    ("1 / w", "x in (0, w)", "w > 0"),
    ("(k/s) (x/s)^(k - 1) exp(-(x/s)^k)", "x > 0", "k > 0", "s > 0"),
    ("binomial(n, k) p^k (1 - p)^(n - k)", "k in {0, 1, ..., n}", "n in {1, 2, ...}", "0 < p < 1"),
]


def get_result(source, variable=None, *parameters, **options):
    try:
        return derive_family(
            load_spec(source, variable=variable and [variable], parameters=parameters or None, **options)
        )
    except NotExponentialFamily as error:
        return error.obstruction


def list_latex_errors(tex):
    pdf, log = run_pdflatex(tex)
    return re.findall(r"^(?:!|Overfull|Missing character).*", log, re.MULTILINE) + ["no PDF"] * (pdf is None)


def run_handout(output_directory, *arguments):
    return main(["handout", *arguments, "-o", str(output_directory)])


@pytest.mark.slow
@needs_tex
def test_unlike_families_compile_in_one_document():
    results = [get_result("normal"), get_result("categorical"), get_result(*NON_FAMILIES[0])]
    assert list_latex_errors(render_document(make_document([(result, ()) for result in results]), "tex")) == []


@needs_tex
def test_long_formulas_and_awkward_names_compile():
    names = [f"coefficient_number_{n}" for n in range(1, 9)]
    exponent = " + ".join(f"{name} * cos({n} * é)" for n, name in enumerate(names, 1))
    family = get_result(f"exp({exponent})", "é in (0, 3)", *(f"{name} in reals" for name in names), normalize=True)
    family = replace(family, spec=replace(family.spec, title=TITLE + "W" * 70))
    assert (
        list_latex_errors(
            render_document(make_document([(family, ())] * 2, Options(figures=False, title=family.spec.title)), "tex")
        )
        == []
    )


@needs_tex
@pytest.mark.slow
@pytest.mark.parametrize("part", range(8))
def test_every_catalog_family_compiles(part):
    results = [(get_result(name), ()) for name in list(catalog.list_spec_paths())[part::8]]
    complete = make_document(results)
    assert list_latex_errors(render_document(complete, "tex")) == []
    assert "\\" not in re.sub(r"<style>.*</style>", "", render_document(complete, "html"), flags=re.DOTALL)


@needs_tex
@pytest.mark.slow
@pytest.mark.parametrize("spec", NON_FAMILIES)
def test_a_non_family_compiles(spec):
    text = render_latex_handout(get_result(*spec))
    assert "not an exponential family" in text
    assert list_latex_errors(text) == []


@needs_tex
def test_pdfs_exercises_and_a_fragment(tmp_path):
    arguments = ["poisson", "--pdf", "--exercises", "--fragment", "--sections", "glm", "--no-figures", "--title", TITLE]
    assert run_handout(tmp_path, *arguments) == 0
    stems = ("poisson", "poisson_exercises", "poisson_solutions")
    assert {path.name for path in tmp_path.iterdir()} == {stem + end for stem in stems for end in (".tex", ".pdf")}
    assert all(map(is_generated_file, tmp_path.iterdir()))
    fragment, questions, solutions = ((tmp_path / f"{stem}.tex").read_text(encoding="utf-8") for stem in stems)
    assert r"V(\mu) = \mu" in solutions
    assert r"V(\mu)" not in questions
    assert re.findall(r"\\textbf\{\d+\.\}.*", questions) == re.findall(r"\\textbf\{\d+\.\}.*", solutions) != []
    packages = ",".join(re.findall(r"\w+", re.search(r"load (.*)\.", fragment)[1].replace(" and ", " ")))
    preamble = rf"\documentclass{{article}}\usepackage[T1]{{fontenc}}\usepackage{{lmodern,{packages}}}"
    assert list_latex_errors(rf"{preamble}\begin{{document}}" + f"\n{fragment}{fragment}" + r"\end{document}") == []
    if shutil.which("pdftotext"):
        text = subprocess.run(["pdftotext", tmp_path / "poisson.pdf", "-"], capture_output=True, check=True).stdout
        assert "a_b 100% & #1 \\input{x} {<b>}" in text.decode()


def test_without_tex_the_latex_is_kept(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert run_handout(tmp_path, "exponential", "--pdf") == 2
    assert "pdflatex is not installed" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["exponential.tex"]


def test_several_specs_give_one_document_with_a_table(tmp_path):
    assert run_handout(tmp_path, "exponential", "poisson", "--sections", "summary", "--symbol", "A=G") == 0
    table = (tmp_path / "exponential_poisson.tex").read_text(encoding="utf-8").partition("{longtable}{")[2]
    assert all(word in table for word in ("Exponential", "Poisson", "$G$", r"e^{\theta}"))


def test_a_non_family_gets_a_handout(tmp_path):
    assert run_handout(tmp_path, "1/w", "--var", "x in (0, w)", "--param", "w > 0", "--name", "uniform") == 0
    assert "the support depends on the parameters" in (tmp_path / "uniform.tex").read_text(encoding="utf-8")


def test_a_users_file_is_not_overwritten(tmp_path):
    (tmp_path / "poisson.html").write_text("mine")
    assert run_handout(tmp_path, "poisson", "--html", "--sections", "summary") == 2
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("poisson.html", "mine")]


def test_a_users_template(tmp_path, capsys):
    template = tmp_path / "course.tex.j2"
    template.write_text('((* extends "handout.tex.j2" *))((* block title *))Week 3((* endblock *))')
    assert run_handout(tmp_path, "poisson", "--template", str(template), "--sections", "summary") == 0
    assert "Week 3" in (tmp_path / "poisson.tex").read_text(encoding="utf-8")
    template.write_text("((( document.title | text )))")
    assert run_handout(tmp_path, "poisson", "--template", str(template), "--sections", "summary") == 0
    assert (tmp_path / "poisson.tex").read_text() == "% Generated by expfam-sym.\nPoisson"
    template.write_text("((( lecturer )))")
    assert run_handout(tmp_path, "poisson", "--template", str(template), "--sections", "summary") == 2
    assert "'lecturer' is undefined" in capsys.readouterr().err


PROBE = """<pre id="probe"></pre><script>
const all = selector => [...document.querySelectorAll(selector)], size = node => node.getBoundingClientRect();
probe.textContent = JSON.stringify({
  title: document.querySelector("h1").textContent,
  formulas: all("math").length,
  unset: all("math").filter(m => !size(m).width || m.textContent.includes("\\\\")).length,
  flat: all("mfrac").filter(f => size(f.children[0]).bottom > size(f.children[1]).top + 1).length,
  clipped: all(".display").filter(d => d.scrollWidth > d.clientWidth + 1).length,
  sideways: document.documentElement.scrollWidth > innerWidth,
  curves: all("figure polyline").filter(line => line.getBBox().width + line.getBBox().height > 5).length,
  fetched: performance.getEntriesByType("resource").length,
});
</script>"""


@pytest.mark.slow
@needs_browser
def test_the_page_in_a_browser(tmp_path):
    assert run_handout(tmp_path, "normal", "multivariate_normal", "--html", "--title", TITLE, "--name", "page") == 0
    page = tmp_path / "page.html"
    text = page.read_text(encoding="utf-8")
    assert is_generated_file(page)
    assert not re.search(r"https?:|<script|\bsrc=|\bhref=", text)
    page.write_text(text.replace("</body>", f"{PROBE}</body>"), encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync window-size=1000,800 dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and not os.geteuid())
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run([*command, page.as_uri()], capture_output=True, timeout=120, check=True).stdout.decode()
    seen = json.loads(unescape(re.search(r'<pre id="probe">(.*?)</pre>', dom)[1]))
    assert seen.pop("formulas") > 200
    assert seen.pop("curves") > 20
    assert seen == {"title": TITLE, "unset": 0, "flat": 0, "clipped": 0, "sideways": False, "fetched": 0}


@pytest.mark.slow
def test_mean_plane_of_correlated_statistics_is_sheared():
    spec = load_spec("exp(a x^2 - b x^4)", variable="x in reals", parameters="a in reals, b > 0", normalize=True)
    tex = render_latex_handout(derive_family(spec), ())
    assert re.search(r"ylabel=\{\$\\mu_2 - [\d.]+ \\mu_1\$\}", tex) and r"ylabel={$\theta_2$}" in tex
