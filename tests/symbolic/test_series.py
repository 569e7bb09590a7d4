"""Enclosures of infinite series."""

import pytest
import sympy as sp
from flint import arb

from expfam_sym import NotExponentialFamily, pipeline
from expfam_sym.symbolic.balls import evaluate_ball

from support.families import make_spec

j, z = sp.Symbol("j", integer=True), sp.Symbol("z", real=True)


@pytest.mark.parametrize(
    ("term", "first", "expected"),
    [
        (z**j / sp.factorial(2 * j), 0, sp.cosh(sp.sqrt(z))),
        (z**j / j, 1, -sp.log(1 - z)),
        ((-z) ** j * sp.binomial(2 * j, j) / 4**j, 0, 1 / sp.sqrt(1 + z)),
        (j**2 * z ** (j + 1) / sp.factorial(j), 1, z**2 * (1 + z) * sp.exp(z)),
    ],
)
def test_enclosure_contains_the_sum(term, first, expected):
    values = {z: arb(0.375)}
    difference = evaluate_ball(sp.Sum(term, (j, first, sp.oo)), values) - evaluate_ball(expected, values)
    assert difference.contains(0) and abs(difference) < 1e-13


@pytest.mark.parametrize("term", [(-4 * z) ** j, sp.factorial(j) * (-z) ** j, (j - 3) * z**j, z ** (j**2)])
def test_no_enclosure_of_a_divergent_or_unrecognized_series(term):
    assert not evaluate_ball(sp.Sum(term, (j, 0, sp.oo)), {z: arb(0.375)}).is_finite()


@pytest.mark.slow
def test_poisson_mixture_is_no_family():
    density = "Sum(exp(-a)*a^j/j! * x^j*exp(-x)/j!, (j, 0, oo))"
    with pytest.raises(NotExponentialFamily, match="rank 64"):
        pipeline.derive_and_verify(make_spec(density, "x > 0", "a > 0"))
