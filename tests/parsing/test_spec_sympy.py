"""Specs from users' SymPy objects."""

import subprocess
import sys

import pytest
import sympy as sp
from sympy import stats

from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing.load import load_spec
from expfam_sym.printing.text import domain_to_text, to_text

x, a, b, n = sp.symbols("x a b n")
k, i = sp.symbols("k i", integer=True)


def summarize_spec(spec):
    return to_text(spec.density), {str(symbol): domain_to_text(domain) for symbol, domain in spec.domains.items()}


def test_symbols_go_by_name_and_floats_are_exact():
    lam = sp.Symbol(r"\lambda", positive=True)
    spec = load_spec(0.1 * sp.exp(-lam * x), variable={x: sp.Interval(0, sp.oo)}, parameters=[lam])
    assert spec == load_spec("exp(-lambda x)/10", variable=["x >= 0"], parameters=["lambda > 0"])


@pytest.mark.parametrize(
    ("given", "domain"),
    [
        (sp.Naturals0, "{0, 1, ...}"),
        (sp.Range(1, 9), "{1, 2, ..., 8}"),
        (range(0, 6, 2), "{0, 2, 4}"),
        (sp.FiniteSet(-1, 1), "{-1, 1}"),
        (sp.Reals - sp.FiniteSet(0), "(-oo, 0) U (0, oo)"),
        (sp.Interval.open(0, 1) | sp.Interval(2, 3), "(0, 1) U [2, 3]"),
        (sp.Interval.Lopen(0, a), "(0, a]"),
    ],
)
def test_sets(given, domain):
    spec = load_spec(a**x, variable={x: given}, parameters={a: "(0, oo)"})
    assert summarize_spec(spec)[1]["x"] == domain


def test_matrices():
    v, S = sp.MatrixSymbol("v", k, 1), sp.MatrixSymbol("S", k, k)
    density = sp.exp(-(v.T * S.I * v)[0, 0] / 2) / sp.sqrt(sp.Determinant(S))
    unexpanded = sp.exp(-sp.Trace(v.T * S.I * v) / 2) / sp.sqrt(sp.Determinant(S))
    declarations = {"variable": {v: "reals^k"}, "parameters": {S: "spd(k)"}}
    assert to_text(load_spec(unexpanded, **declarations).density) == "exp(-v.T*S**-1*v/2)/sqrt(det(S))"
    assert all(
        limit[1] == 1 for total in load_spec(density, **declarations).density.atoms(sp.Sum) for limit in total.limits
    )


@pytest.mark.parametrize("first", [0, 1])
def test_entries_count_from_one(first):
    y, p = sp.IndexedBase("y"), sp.IndexedBase("p")
    density = sp.Product(p[i] ** y[i], (i, first, k - 1 + first))
    spec = load_spec(density, variable={y: "counts(k, 1)"}, parameters={p: "simplex(k)"})
    assert to_text(spec.density) == "Product(p[i]**y[i], (i, 1, k))"


@pytest.mark.parametrize(
    ("rv", "name", "domains"),
    [
        (stats.Normal("X", a, sp.sqrt(b)), "normal", {"a": "reals", "b": "(0, oo)", "x": "reals"}),
        (stats.Geometric("K", a), "geometric", {"a": "(0, 1]", "k": "{1, 2, ...}"}),
        (stats.Binomial("X", n, a), "binomial", {"n": "{0, 1, ...}", "a": "[0, 1]", "x": "{0, 1, ..., n}"}),
        (stats.Uniform("X", a, b), "uniform", {"a": "reals", "b": "(a, oo)", "x": "[a, b]"}),
        (stats.Nakagami("A", a, b), "nakagami", {"a": "[1/2, oo)", "b": "(0, oo)", "x": "[0, oo)"}),
    ],
)
def test_random_variable(rv, name, domains):
    spec = load_spec(rv)
    assert (spec.name, summarize_spec(spec)[1]) == (name, domains)


def test_declarations_override_a_random_variable():
    spec = load_spec(stats.Binomial("X", n, a), parameters={a: "(0, 1)"}, known={n: "{1, 2, ...}"})
    assert list(map(str, spec.known)) == ["n"]
    assert summarize_spec(spec) == (
        "binomial(n, x)*a**x*(1 - a)**(n - x)",
        {"n": "{1, 2, ...}", "a": "(0, 1)", "x": "{0, 1, ..., n}"},
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (stats.Normal("X", a, 1) ** 2, "one random variable"),
        (sp.Function("f")(x, a), "f"),
        (object(), "expected a formula"),
    ],
)
def test_invalid_sympy_input_is_rejected(source, message):
    with pytest.raises(InvalidSpec, match=message):
        load_spec(source, variable={x: "reals"}, parameters={a: "reals"})


def test_text_input_imports_no_large_library():
    code = "import sys; from expfam_sym.parsing.load import load_spec as f; f('a x', variable='x>0', parameters='a>0');"
    code += "print(sorted({'sympy.stats', 'numpy', 'scipy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
