"""Samples of the benchmarks' random families, whose canonical form is known by construction, and published ones."""

import importlib
import math
from pathlib import Path

import numpy as np
import pytest
from mpmath import mp

from support.families import make_spec


@pytest.fixture
def import_benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module


@pytest.mark.parametrize("seed", range(1000, 1004))
def test_family_is_derived_and_verified(import_benchmark, seed):
    result = import_benchmark("random_families").run_family(seed, "proof")
    assert result.status in (("proved",) if seed % 2 else ("proved", "numeric")), result.detail


@pytest.mark.slow
@pytest.mark.parametrize("seed", [12, 40, 61, 107, 3010, 3135, 3150, 3231, 3297, 3460, *range(1000, 1010)])
def test_family_has_a_module_and_a_handout(import_benchmark, seed):
    result = import_benchmark("random_families").run_family(seed, "handout")
    assert result.has_passed, result.detail


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pearson_iv", "haight", "jorgensen_simplex", "maxwell_juttner", "vasicek"])
def test_published_family_is_proved(import_benchmark, name):
    result = import_benchmark("published_families").run_family(name, "handout")
    assert result.status == "proved", result.detail


@pytest.mark.parametrize(
    ("density", "variable", "a", "expected"),
    [
        ("a*x^(-a - 1)", "x > 1", 1, {"mean": math.inf, "variance": math.inf}),
        ("a*x^(-a - 1)", "x > 1", 2.01, {}),
        ("(1 + x^2)^(-a)", "x in reals", 1.25, {"variance": math.inf}),
        ("exp(-a*abs(asinh(x)))/sqrt(1 + x^2)", "x in reals", 0.9, {"mean": math.nan, "variance": math.nan}),
        ("(1 - x/(1 + x))^a/(1 + x)", "x > 0", 0.6, {"mean": math.inf, "variance": math.inf}),
        ("log(x)^4*x^(-a - 1)", "x > 1", 2.001, {}),
        ("exp(-a*cosh(x))", "x in reals", 1, {}),
    ],
)
def test_benchmark_finds_the_divergent_moments(import_benchmark, density, variable, a, expected):
    spec = make_spec(density, variable, "a > 0")
    actual = import_benchmark("family_stages").find_divergent_moments(spec, dict.fromkeys(spec.parameters, mp.mpf(a)))
    np.testing.assert_equal(actual, expected)
