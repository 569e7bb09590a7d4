"""Numerical moments, on densities whose answers are known."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from expfam_sym.kernels.cubature import _compute_cubature_moments, _Region
from expfam_sym.kernels.finite_support import _compute_finite_moments
from expfam_sym.kernels.quadrature import _compute_moments

from support.log_kernels import (
    beta_log_kernel,
    gamma_log_kernel,
    gaussian_log_kernel,
    poisson_log_density,
    quartic_log_kernel,
    zeta_log_kernel,
)

pytestmark = pytest.mark.filterwarnings("error")

INF = np.inf


def integrate_box(log_density, functions, inputs, *bounds, **options):
    return _compute_cubature_moments(log_density, functions, inputs, _Region(*bounds, **options))


def list_point(x, log, *_):
    return [x]


def list_logarithm(x, log, *_):
    return [np.log(x)]


def negate_log(x, log, *_):
    return [-log]


def test_gammas_of_any_shape_and_scale():
    shape, scale = np.array([0.01, 0.5, 1, 2.7, 40, 300])[:, None], np.array([1e-200, 1e-5, 1, 30, 1e200])
    log_mass, means, covariances = _compute_moments(
        gamma_log_kernel, lambda x, log, a, s: [x / s, np.log(x) - np.log(s)], (shape, scale), 0, INF
    )
    assert_allclose(log_mass, special.gammaln(shape) + np.log(scale), rtol=1e-12, atol=1e-12)
    for a, mean, covariance in zip(shape[:, 0], means, covariances, strict=True):
        assert_allclose(mean, [[a, special.digamma(a)]] * 5, rtol=1e-11)
        assert_allclose(covariance, [[[a, 1], [1, special.polygamma(1, a)]]] * 5, rtol=1e-10)


@pytest.mark.parametrize(("mu", "sigma"), [(0.5, 1), (1, 1e-6), (-1e9, 1), (3e200, 1e194), (1e-200, 1e-203), (1, 1e30)])
def test_mode_is_located_on_any_scale(mu, sigma):
    log_mass, means, covariances = _compute_moments(
        gaussian_log_kernel, lambda x, log, m, s: [(x - m) / s], (mu, sigma), -INF, INF
    )
    assert_allclose(log_mass, np.log(sigma * np.sqrt(2 * np.pi)), rtol=1e-13)
    assert_allclose([means[0], covariances[0, 0]], [0, 1], atol=1e-12)


@pytest.mark.parametrize(("a", "b"), [(2, 3), (0.01, 0.5), (0.5, 0.01), (1, 1), (3, 1e9), (3000, 0.04)])
def test_singularities_at_both_bounds(a, b):
    log_mass, means, _ = _compute_moments(beta_log_kernel, lambda x, *_: [np.log(x), np.log1p(-x)], (a, b), 0, 1)
    with mpmath.workprec(100):
        a, b = mpmath.mpf(a), mpmath.mpf(b)
        expected = [mpmath.log(mpmath.beta(a, b)), *(mpmath.digamma(c) - mpmath.digamma(a + b) for c in (a, b))]
    assert_allclose([log_mass, *means], np.array(expected, float), rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("rate", [1e-300, 1e-12, 3.7, 200, 3000, 1e6, 1e15])
def test_poisson_entropy(rate):
    if rate < 1e4:
        with mpmath.workprec(120):
            logs = [k * mpmath.log(rate) - rate - mpmath.loggamma(k + 1) for k in range(int(1.3 * rate) + 60)]
            expected = float(-mpmath.fsum(log * mpmath.exp(log) for log in logs))
    else:
        expected = np.log(2 * np.pi * np.e * rate) / 2 - 1 / (12 * rate) - 1 / (24 * rate**2)
    assert_allclose(
        _compute_moments(poisson_log_density, negate_log, (rate,), 0, INF, discrete=True, order=1)[1],
        [expected],
        rtol=1e-13,
    )


def test_binomials_with_different_bounds():
    def binomial(k, n, p):
        return poisson_log_density(k, n * p) + poisson_log_density(n - k, n * (1 - p)) - poisson_log_density(n, n)

    n, p = np.array([1, 10, 47, 48, 49, 130, 5000, 1e12])[:, None], np.array([2.0**-40, 0.25, 1 - 2.0**-10])
    log_mass, means, covariances = _compute_moments(binomial, list_point, (n, p), 0, n, discrete=True)
    assert_allclose(log_mass, 0, atol=1e-13)
    assert_allclose(means[..., 0], n * p, rtol=1e-13)
    assert_allclose(covariances[..., 0, 0], n * p * (1 - p), rtol=1e-11)


@pytest.mark.parametrize("s", [1.001, 1.5, 2.6, 60])
def test_power_law_sums(s):
    log_mass, means, covariances = _compute_moments(zeta_log_kernel, list_logarithm, (s,), 1, INF, discrete=True)
    with mpmath.workprec(200):
        z, first, second = (mpmath.zeta(s, 1, n) for n in range(3))
        expected = [mpmath.log(z), -first / z, second / z - (first / z) ** 2]
    assert_allclose([log_mass, means[0], covariances[0, 0]], np.array(expected, float), rtol=1e-10)


def test_levy_entropy():
    def levy(x, c):
        return np.log(c / (2 * np.pi)) / 2 - c / (2 * x) - 1.5 * np.log(x)

    c = np.array([1.3, 1e200])
    expected = (1 + 3 * np.euler_gamma + np.log(16 * np.pi)) / 2 + np.log(c)
    assert_allclose(_compute_moments(levy, negate_log, (c,), 0, INF, order=1)[1][:, 0], expected, rtol=1e-12)


def compute_finite_moments(log_masses, x):
    """The moments of x over a list of points."""
    return _compute_finite_moments(lambda _, rows: rows[:, 0], lambda x, *_: [x], [log_masses], [1], x)


@pytest.mark.parametrize(("a", "b", "center"), [(1, 0.3, 0), (40, 0.01, 0), (5, 0.1, 1000)])
def test_two_modes(a, b, center):
    x = np.arange(-45 * 1024, 45 * 1024) / 1024
    expected = compute_finite_moments(quartic_log_kernel(x, a, b) - np.log(1024), x)
    actual = _compute_moments(
        lambda x, *p: quartic_log_kernel(x - center, *p), lambda x, *_: [x - center], (a, b), -INF, INF
    )
    for value, expected_value in zip(actual, expected, strict=True):
        assert_allclose(value, expected_value, rtol=1e-11)


@pytest.mark.parametrize(("rate", "nu"), [(3, 1.2), (1e8, 30), (2, 0.1), (0.999, 1e-4), (1e-12, 1)])
def test_conway_maxwell_poisson(rate, nu):
    def log_density(k, rate, nu):
        return k * np.log(rate) - nu * special.gammaln(k + 1)

    k = np.arange(40_000.0)
    expected = compute_finite_moments(log_density(k, rate, nu), k)
    for value, expected_value in zip(
        _compute_moments(log_density, list_point, (rate, nu), 0, INF, discrete=True), expected, strict=True
    ):
        assert_allclose(value, expected_value, rtol=1e-11)


def test_steep_tail_far_from_the_mode():
    kappa = np.array([3e11, 2e13])
    log_mass = _compute_moments(lambda x, k: -2 * k * np.sin((x - 0.76) / 2) ** 2, list_point, (kappa,), -np.pi, np.pi)[
        0
    ]
    assert_allclose(log_mass, np.log(2 * np.pi * special.i0e(kappa)), rtol=1e-12)
    gumbel = _compute_moments(lambda x: 4810 - x - np.exp(4810 - x), list_point, (), -INF, INF)
    assert_allclose(gumbel[2], [[np.pi**2 / 6]], rtol=1e-12)


def test_boundary_layers():
    theta = np.array([-1e200, -1e9, -30, 1e3, 1e9])
    log_mass, means, _ = _compute_moments(lambda x, t: t * (x - (t > 0)), lambda x, _, t: [x - (t > 0)], (theta,), 0, 1)
    assert_allclose(log_mass, np.log(-np.expm1(-abs(theta)) / abs(theta)), rtol=1e-12)
    assert_allclose(means[:, 0], -1 / theta, rtol=1e-10)


def test_breaks():
    center = np.array([-3, 50, 1e6])
    log_mass, means, covariances = _compute_moments(
        lambda x, c: -abs(x - c), list_point, (center,), -INF, INF, breaks=(center,)
    )
    assert_allclose([log_mass, means[:, 0], covariances[:, 0, 0]], [[np.log(2)] * 3, center, [2] * 3], rtol=1e-12)

    def log_density_with_gap(x):
        return np.where(abs(x) < 1, -INF, -abs(x))

    assert_allclose(
        _compute_moments(log_density_with_gap, list_point, (), -INF, INF, breaks=(-1, 1))[0], np.log(2) - 1, rtol=1e-13
    )

    def inflated(k, at):
        return np.logaddexp(poisson_log_density(k, 2.0), np.where(k == at, 0, -INF))

    at = np.array([0, 40, 70_000])
    assert_allclose(
        _compute_moments(inflated, list_point, (at,), 0, INF, discrete=True, breaks=(at,))[1][:, 0], 1 + at / 2
    )


def test_all_the_integers():
    mu, sigma = np.array([0.3, -500, 1e7]), np.array([3, 40, 2])
    log_mass, means, _ = _compute_moments(gaussian_log_kernel, list_point, (mu, sigma), -INF, INF, discrete=True)
    assert_allclose([log_mass, means[:, 0]], [np.log(sigma * np.sqrt(2 * np.pi)), mu], rtol=1e-13)


def test_divergent_mass_is_nan_and_divergent_moment_is_infinite():
    log_mass, means, covariances = _compute_moments(
        zeta_log_kernel, list_point, ([0.5, 1, 1.5, 2, 2.5, 3, 3.5, np.nan],), 1, INF
    )
    assert_allclose(np.exp(log_mass), [np.nan, np.nan, 2, 1, 2 / 3, 0.5, 0.4, np.nan])
    assert_allclose(means[:, 0], [np.nan, np.nan, INF, INF, 3, 2, 5 / 3, np.nan])
    assert_allclose(covariances[:, 0, 0], [np.nan] * 2 + [INF] * 4 + [5 - 25 / 9, np.nan])
    assert np.isnan(_compute_moments(gamma_log_kernel, list_point, ([0, -1, 2], [1, 1, -1]), 0, INF)[0]).all()
    assert np.isnan(_compute_moments(lambda k, t: t * k, list_point, ([0, 1e-9, 2],), 0, INF, discrete=True)[0]).all()
    assert np.isnan(
        _compute_moments(lambda x, t: t * x**4 - x * x, list_point, ([1e-9, 1e-40, 1],), -INF, INF)[0]
    ).all()


def test_moment_that_converges_slowly_is_extrapolated():
    s = np.array([2.001, 3.001])
    _, means, covariances = _compute_moments(zeta_log_kernel, list_point, (s,), 1, INF)
    assert_allclose(means[:, 0], (s - 1) / (s - 2), rtol=1e-9)
    assert_allclose(covariances[:, 0, 0], [INF, (s[1] - 1) / (s[1] - 3) - means[1, 0] ** 2], rtol=1e-9)


@pytest.mark.parametrize(
    ("log_density", "bounds", "expected"),
    [
        (lambda x: -2 * np.log(np.hypot(1, x)), (-INF, INF), [np.nan, np.nan]),
        (lambda x: -2.5 * np.log(np.hypot(1, x - 3)), (-INF, INF), [3, INF]),
        (lambda x: -1.5 * np.log(-x), (-INF, -1), [-INF, INF]),
        (lambda x: np.log(np.log(x)) - 2.5 * np.log(x), (1, INF), [9, INF]),
        (lambda x: -1.5 * np.log(x) - 1e-306 * x, (1, INF), [np.nan, np.nan]),  # finite, but beyond the last node
    ],
)
def test_heavy_tails_decide_which_moments_are_infinite(log_density, bounds, expected):
    _, means, covariances = _compute_moments(log_density, list_point, (), *bounds)
    assert_allclose([means[0], covariances[0, 0]], expected, rtol=1e-9)


def test_an_empty_batch():
    assert [r.shape for r in _compute_moments(gamma_log_kernel, list_point, ([], 1), 0, INF)] == [
        (0,),
        (0, 1),
        (0, 1, 1),
    ]


def test_enumerated_moments_keep_their_digits_at_a_corner():
    log_mass, means, covariances = compute_finite_moments([[0, -200], [-200, 0], [0, 0]], np.array([1e9, 1e9 + 1]))
    assert_allclose(log_mass, [np.exp(-200), np.exp(-200), np.log(2)])
    assert_allclose(means[:, 0], [1e9, 1e9 + 1, 1e9 + 0.5], rtol=1e-15)
    assert_allclose(covariances[:, 0, 0], [np.exp(-200), np.exp(-200), 0.25])


def test_a_correlated_pair():
    def log_density(x, rho, mu):
        u, v = x[0] - mu, x[1]
        return -(u * u - 2 * rho * u * v + v * v) / (2 * (1 - rho * rho))

    rho, mu = np.array([0.3, -0.999]), np.array([1, 500])
    log_mass, means, covariances = integrate_box(
        log_density, lambda x, *_: list(x), (rho, mu), (-INF, -INF), (INF, INF)
    )
    assert_allclose(log_mass, np.log(2 * np.pi * np.sqrt(1 - rho**2)), rtol=1e-9)
    assert_allclose(means, [[1, 0], [500, 0]], atol=1e-9)
    assert_allclose(covariances, [[[1, r], [r, 1]] for r in rho], rtol=1e-9)


def test_a_count_with_a_random_rate():
    def log_density(x, a):
        return (a - 1 + x[0]) * np.log(x[1]) - 2 * x[1] - special.gammaln(x[0] + 1)

    actual = integrate_box(log_density, lambda x, *_: list(x), (2.5,), (0, 0), (INF, INF), discrete=(True, False))
    for value, expected_value in zip(actual, (special.gammaln(2.5), [2.5, 2.5], [[5, 2.5], [2.5, 2.5]]), strict=True):
        assert_allclose(value, expected_value, rtol=1e-9)


@pytest.mark.parametrize("gap", [0.1, 1e-3])
def test_two_counts_with_a_long_common_tail(gap):
    def log_density(x, a, b):
        return special.gammaln(2.5 + sum(x)) + sum(
            n * np.log(p) - special.gammaln(n + 1) for n, p in zip(x, (a, b), strict=True)
        )

    p = np.array([0.4, 0.6 - gap])
    actual = integrate_box(log_density, lambda x, *_: list(x), p, (0, 0), (INF, INF), discrete=(True, True))
    mean = 2.5 * p / gap
    expected_values = special.gammaln(2.5) - 2.5 * np.log(gap), mean, np.diag(mean) + np.outer(mean, mean) / 2.5
    for value, expected_value in zip(actual, expected_values, strict=True):
        assert_allclose(value, expected_value, rtol=1e-9)


def test_two_counts_with_extra_weight_on_their_diagonal():
    def log_density(x, q):
        return sum(x) * np.log(q) + np.log(1 + 9 * (x[0] == x[1] + 100))

    log_mass = integrate_box(
        log_density, lambda *_: [], (0.97,), (0, 0), (INF, INF), discrete=(True, True), smooth=False
    )[0]
    assert_allclose(log_mass, np.log(1 / 0.03**2 + 9 * 0.97**100 / (1 - 0.97**2)), rtol=1e-9)


def test_a_funnel_and_a_divergent_pair():
    def funnel(x, a):
        return (a - 0.5) * np.log(x[1]) - x[1] * (1 + (x[0] - 3) ** 2 / 2)

    log_mass, means, _ = integrate_box(funnel, lambda x, *_: [x[1]], ([0.4, -1],), (-INF, 0), (INF, INF))
    assert_allclose(log_mass, [special.gammaln(0.4) + np.log(2 * np.pi) / 2, np.nan], rtol=1e-9)
    assert_allclose(means[:, 0], [0.4, np.nan], rtol=1e-9)


def test_three_variables():
    def log_density(x, a):
        return (a - 0.5) * np.log(x[0]) - x[0] * (1 + (x[1] - x[2]) ** 2 / 2) + np.log(x[2])

    log_mass, means, _ = integrate_box(log_density, lambda x, *_: list(x), (4,), (0, -INF, 0), (INF, INF, 1))
    assert_allclose([log_mass, *means], [np.log(3 * np.sqrt(2 * np.pi)), 4, 2 / 3, 2 / 3], rtol=1e-9)
