import copy
import inspect
import pickle
import subprocess
import sys

import pytest
import sympy as sp

import expfam_sym

from support.families import CASES


def test_results_are_in_the_callers_symbols():
    k, lam = sp.Symbol("k"), sp.Symbol("lambda", positive=True)
    family = expfam_sym.derive(lam**k * sp.exp(-lam) / sp.factorial(k), {k: "{0, 1, ...}"}, {lam: "(0, oo)"})
    assert (family.natural, family.log_partition) == ([sp.log(lam)], sp.exp(sp.Symbol("theta")))
    assert family.compile().pmf(2, 3) == pytest.approx(4.5 * float(sp.exp(-3)), rel=1e-14)
    assert "\\theta" in family._repr_markdown_()


def test_not_exponential_family_has_its_fixes():
    with pytest.raises(expfam_sym.NotExponentialFamily) as caught:
        expfam_sym.derive(CASES / "laplace.toml")
    assert (caught.value.fixes, "Abs" in caught.value.reason) == ([["mu"]], True)


def test_a_mapping_is_a_spec():
    spec = {"density": "b exp(-b x)", "variable": {"x": "(0, oo)"}, "parameters": {"b": "(0, oo)"}}
    assert expfam_sym.derive(spec).natural == [-sp.Symbol("b")]
    assert expfam_sym.module_for(spec).mean(4.0) == 0.25
    assert expfam_sym.check(spec, "T = x")
    with pytest.raises(expfam_sym.InvalidSpec, match="unknown key densty"):
        expfam_sym.derive({"densty": "1"})


def test_a_compiled_family_unpickles_in_another_process():
    family = expfam_sym.derive("exponential")
    family.compile()
    assert copy.deepcopy(family).compile() is family.compile()
    script = "import pickle, sys; a, b = pickle.load(sys.stdin.buffer); print(a.compile().mean(4.0), b.mean(3.0))"
    data = pickle.dumps((family, expfam_sym.module_for("poisson")))
    output = subprocess.run([sys.executable, "-c", script], input=data, capture_output=True, check=True).stdout
    assert output.split() == [b"0.25", b"3.0"]


def test_signatures_can_be_inspected():
    assert inspect.signature(expfam_sym.derive).return_annotation.__name__ == "Derivation"


def test_importing_the_package_loads_no_large_library():
    script = "import sys, expfam_sym; print(*{'sympy', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.split() == []
