"""`--functions logpdf,sample` writes a short module with the values of the complete one."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from expfam_sym.compiler.minimal import generate_minimal_body
from expfam_sym.compiler.module import add_header
from expfam_sym.loader import load_module

from support.families import compile_family, load_family

MAGNITUDES = [1e-300, 1e-9, 0.3, 7.0, 1e15, 1e200]


def compile_minimal(name):
    return load_module(generate_minimal_body(load_family(name), ["logpdf", "sample"]), name)


@pytest.mark.parametrize(("name", "max_line_count"), [("normal", 120), ("rayleigh", 120), ("gamma", 300)])
def test_module_is_short(name, max_line_count):
    family = load_family(name)
    text = add_header(generate_minimal_body(family, ["logpdf", "sample"]), family, "expfam", (), is_brief=True)
    assert len(text.splitlines()) <= max_line_count


@pytest.mark.parametrize(
    "name", ["normal", "rayleigh", "exponential", *(pytest.param(n, marks=pytest.mark.slow) for n in ("gamma", "chi"))]
)
def test_values_equal_those_of_the_complete_module(name):
    minimal, complete = compile_minimal(name), compile_family(load_family(name))
    count = len(load_family(name).spec.parameters)
    x = [-1.0, 0.0, *MAGNITUDES, np.inf, np.nan]
    x, *parameters = np.array(list(itertools.product(x, *[[-1.0, *MAGNITUDES[::2], 1e15]] * count))).T
    actual, expected = minimal.logpdf(x, *parameters), complete.logpdf(x, *parameters)
    # In a batch the complete module may stop at the effect of rounding the inputs. For one element it does not.
    for index in np.flatnonzero(~np.isclose(actual, expected, rtol=2e-12, atol=0, equal_nan=True)):
        expected[index] = complete.logpdf(x[index], *(parameter[index] for parameter in parameters))
    assert_allclose(actual, expected, rtol=2e-12)
    assert_array_equal(minimal.sample(*parameters, rng=0), complete.sample(*parameters, rng=0))
    assert type(minimal.logpdf(1, *[2] * count)) is type(minimal.sample(*[2] * count)) is np.float64


@pytest.mark.parametrize(
    ("name", "functions"),
    [
        ("normal", ["logpdf", "kl"]),
        ("bernoulli", ["logpdf"]),  # a parameter's domain is closed, so it needs limits
        ("continuous_bernoulli", ["logpdf"]),  # it has a removable singularity
        ("quartic", ["logpdf"]),
    ],
)
def test_other_modules_keep_the_general_runtime(name, functions):
    assert generate_minimal_body(load_family(name), functions) is None
