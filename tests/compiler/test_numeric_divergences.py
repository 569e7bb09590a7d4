"""Divergences and duals by sums, integrals or a search."""

import numpy as np
import pytest
from mpmath import mp
from numpy.testing import assert_allclose
from scipy import stats

from expfam_sym.derivation.canonical import derive_family
from expfam_sym.parsing.load import load_spec

from support.families import compile_family, compile_kernel, load_family

slow = pytest.mark.slow


@slow
def test_divergence_that_underflows_is_zero():
    module = compile_kernel("(1 + k)^t/k!", "k in {0, ..., 6}", "t in reals")
    assert module.bregman(3.6592904326885963e64, 3.659301363434725e64) == 0


@slow
def test_numeric_divergence_from_a_narrow_distribution():
    module, sigma = compile_family(derive_family(load_spec("truncated_normal"))), 1e-5
    # All the mass is inside (0, 2), and the other distribution is nearly flat where it lies.
    expected = -stats.norm(1, sigma).entropy() - stats.truncnorm(0, 2).logpdf(1) + sigma**2 / 2
    assert module.kl((1.0, sigma), (0.0, 1.0), a=0.0, b=2.0) == pytest.approx(expected, rel=1e-9)
    assert module.kl((1e4, 1.0), (0.0, 1.0), a=0.0, b=2.0) == pytest.approx(
        np.log(9998) - 1 - stats.truncnorm(0, 2).logpdf(2 - 1 / 9998), rel=1e-7
    )


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("quartic", (0.3, 0.5, 0.8)), ("generalized_inverse_gaussian", (0.7, 2.0, 3.0))],
)
@slow
def test_divergence_of_one_observation_is_infinite(name, parameters):
    module = compile_family(load_family(name))
    mu, other = (module.to_mean(module.to_natural(*np.multiply(parameters, factor))) for factor in (1, 1.5))
    statistics = module.statistics(np.linspace(0.01, 0.99, 50))
    divergences = module.dual_bregman(tuple(map(np.append, statistics, other)), mu)
    assert_allclose(
        divergences, [*[np.inf] * 50, module.kl(tuple(np.multiply(parameters, 1.5)), parameters)], rtol=1e-9
    )
    assert np.isnan(module.dual_bregman(statistics, tuple(np.add(mu, 5)))).all()


@slow
def test_divergence_within_rounding_of_the_boundary():
    module, mu = compile_family(load_family("beta")), (-0.7557921534711127, -0.7746182604888193)
    divergences = module.dual_bregman(([-0.6599493625634052, np.log(0.5)], [-0.727485049161874, np.log(0.5)]), mu)
    assert_allclose(divergences, [16.173019833526331, np.inf], rtol=1e-3)  # an ulp of μ changes the first by 0.5


@pytest.mark.parametrize(
    ("name", "compute_margin"),
    [
        ("normal", lambda m1, m2: m2 - m1**2),
        pytest.param("gamma", lambda m1, m2: mp.log(m2) - m1, marks=slow),
        pytest.param("beta", lambda m1, m2: 1 - mp.exp(m1) - mp.exp(m2), marks=slow),
    ],
)
def test_dual_is_finite_exactly_inside_the_mean_space(name, compute_margin):
    module = compile_family(load_family(name))
    x = np.append(np.random.default_rng(0).uniform(0.05, 0.95, 3000), np.arange(1, 64) / 64)
    means = module.statistics(x)
    with mp.workdps(60):
        is_inside = [compute_margin(*map(mp.mpf, mean)) > 0 for mean in zip(*means, strict=True)]
    values = module.dual(means)
    assert np.isfinite(values).tolist() == is_inside and (values > 10).all()
    singly = [module.dual(mean) for mean in zip(*(block[:20] for block in means), strict=True)]
    assert_allclose(singly, values[:20], atol=2)  # the guarantee allows more than that within four ulps of the boundary


@slow
def test_numeric_divergence_where_theta_is_stationary():
    module, step = compile_kernel("exp(-(1 + (a - 1)^2)*x^4 - x)", "x > 0", "a > 1"), 2.0**-30
    # θ changes by 3 step², which is below its own rounding.
    expected = module.fisher(module.to_natural(1 + step))[0, 0] * (3 * step**2) ** 2 / 2
    assert module.kl(1 + step, 1 + 2 * step) == pytest.approx(expected, rel=1e-8, abs=0)


def test_difference_of_a_matrix_theta_keeps_its_digits():
    module = compile_kernel("exp(-trace((C + C*C)*X) - trace(X*X))", "X in spd(2)", "C in spd(2)")
    p, q = np.eye(2) / 3, np.eye(2) * (1 / 3 + 2.0**-40)
    actual = module._Formula(module._natural_difference, ranks=(2, 2), output_ranks=(2,)).evaluate(p, q)[0]
    assert actual[0, 0] == pytest.approx((p - q)[0, 0] * (1 + (p + q)[0, 0]), rel=1e-12, abs=0)


@slow
def test_numeric_divergence_of_a_vector_where_theta_is_stationary():
    module, step = (
        compile_kernel("exp((1 + (a - 1)^3)*x[1]*x[2] - x[1]^2*x[2])", "x in (0, 1)^2", "a in reals"),
        2.0**-20,
    )
    expected = module.fisher(module.to_natural(1.0))[0, 0] * step**6 / 2
    assert module.kl(1.0, 1 + step) == pytest.approx(expected, rel=1e-8, abs=0)
