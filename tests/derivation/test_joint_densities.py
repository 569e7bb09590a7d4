"""Densities of a variable and of another one given the first."""

import numpy as np
import pytest

import expfam_sym
from expfam_sym.derivation.canonical import derive_family

from support.families import make_spec, matches_formula

QUADRATIC_MEAN = "exp(-x^2/2 - (y - a*x^2)^2/(2*s^2))/(2*pi*s)"


def test_natural_space_where_a_rate_mixes_theta_with_the_other_variable():
    family = derive_family(make_spec("l*exp(-l*x)*b*x*exp(-b*x*y)", "x > 0; y > 0", "l > 0; b > 0"))
    assert set(family.natural_space) == {theta < 0 for theta in family.thetas}


def test_moments_average_a_conditional_mean():
    family = derive_family(make_spec(QUADRATIC_MEAN, "x in reals; y in reals", "a in reals; s > 0"))
    mean, variance = family.moments[family.spec.names["y"]]
    assert matches_formula(family, mean, "a")
    assert matches_formula(family, variance, "s^2 + 2*a^2")


@pytest.mark.slow
def test_curve_on_the_boundary_of_the_natural_space_has_a_module():
    result = expfam_sym.derive(
        QUADRATIC_MEAN, variable=["x in reals", "y in reals"], parameters=["a in reals", "s > 0"], timeout=120
    )
    x, y = np.array([0.5, -1, 2, 1.5]), np.array([1, 0.5, 3, 2.5])
    a = (x**2 @ y) / (x**4).sum()
    assert result.compile().fit((x, y)) == pytest.approx((a, np.sqrt(np.mean((y - a * x**2) ** 2))), rel=1e-10)
