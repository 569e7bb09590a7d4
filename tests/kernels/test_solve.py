"""Inverse mean maps and the maximiser."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from expfam_sym.kernels.maximize import _maximize_objective
from expfam_sym.kernels.newton import _solve_mean_equation
from expfam_sym.kernels.precision import _DOUBLE
from expfam_sym.kernels.root import _find_root

from support.formulas import evaluate_formula

pytestmark = pytest.mark.filterwarnings("error")

INF = np.inf
WIDE = 10.0 ** np.array([-300, -100, -20, -5, -1, 0, 0.3, 2, 9, 50, 300])


def solve_equation(function, lo, hi, target, calls=None):
    def residual(xp, u, y):
        if calls is not None:
            calls.append(xp)
        value = function(xp, u)
        return value - y, 4 * abs(value)

    return evaluate_formula(lambda xp, y: _find_root(xp, residual, lo, hi, (y,)), (target,))


@pytest.mark.parametrize(
    ("function", "lo", "hi", "roots"),
    [
        (lambda xp, u: xp.log_minus_digamma(u), 0, INF, WIDE),
        (lambda xp, u: xp.sqrt(u), 0, INF, WIDE),
        (lambda xp, u: u**-3, 0, INF, WIDE[1:-1]),
        (lambda xp, u: -1 / u, -INF, 0, -WIDE),
        (lambda xp, u: xp.arcsinh(u) + u, -INF, INF, [*WIDE, *-WIDE, 0]),
        (lambda xp, u: u**3, -INF, INF, [*WIDE[1:-1], *-WIDE[1:-1]]),
        (lambda xp, u: xp.exp(u - 1e9), -INF, INF, [1e9 - 300, 1e9 + 0.5, 1e9 + 40]),
        (lambda xp, u: xp.exp(u), -INF, INF, [-690, -30, -1, 0.5, 40, 700]),
        (lambda xp, u: xp.arctanh(u), -1, 1, [-1 + 1e-15, -0.5, 1e-200, 0.9, 1 - 1e-9]),
        (lambda xp, u: xp.zeta(u), 1, INF, [1 + 1e-14, 1 + 1e-6, 2, 5]),
        (lambda xp, u: xp.ive(1, u) / xp.ive(0, u), 0, INF, [1e-200, 1e-9, 1, 30]),
    ],
)
def test_roots_on_every_scale(function, lo, hi, roots):
    with np.errstate(all="ignore"):
        targets = function(_DOUBLE, np.array(roots, float))
    assert_allclose(solve_equation(function, lo, hi, targets), roots, rtol=1e-13)
    assert_allclose([solve_equation(function, lo, hi, y) for y in targets], roots, rtol=1e-13)


def test_an_ill_conditioned_root_is_solved_again_in_higher_precision():
    y = np.array([0.5, 0.5 + 1e-13, 1 - 2.0**-50, 1 - 2.0**-53, 0.3])
    with mpmath.workprec(200):
        expected = [float(mpmath.log(mpmath.mpf(v) / (1 - mpmath.mpf(v)))) for v in y]
    assert_allclose(solve_equation(lambda xp, u: xp.expit(u), -INF, INF, y), expected, rtol=1e-12)
    assert_allclose(solve_equation(lambda xp, u: xp.log(u), 0, INF, [-700, 700]), np.exp([-700, 700]), rtol=1e-12)


def test_ordinary_roots_take_few_evaluations():
    calls = []
    shape = np.geomspace(0.01, 1e4, 1000)
    assert_allclose(
        solve_equation(lambda xp, u: xp.log_minus_digamma(u), 0, INF, _DOUBLE.log_minus_digamma(shape), calls), shape
    )
    assert len(calls) <= 12


def test_elements_without_a_root_are_nan_without_higher_precision():
    calls = []
    value = solve_equation(lambda xp, u: xp.log_minus_digamma(u), 0, INF, [np.euler_gamma, -1, -0.5, np.nan], calls)
    assert_allclose(value, [1, np.nan, np.nan, np.nan])
    assert set(calls) == {_DOUBLE}


def test_residual_whose_error_exceeds_its_bound_still_has_a_root():
    rng, y = np.random.default_rng(0), np.geomspace(1e-3, 1e3, 2000)

    def residual(xp, u, y):
        return np.sinh(u) * (1 + 1e-13 * rng.standard_normal(y.shape)) - y, 0

    assert_allclose(_find_root(_DOUBLE, residual, -INF, INF, (y,))[0], np.arcsinh(y), rtol=1e-11)


def test_a_mean_on_the_boundary_gives_the_limit():
    def formula(xp, y):
        return _find_root(xp, lambda xp, u, y: (xp.expit(u) - y, xp.expit(u)), -INF, INF, (y,))

    assert evaluate_formula(formula, ([0, 1],), valid=lambda y: (y >= 0) & (y <= 1)).tolist() == [-INF, INF]


def test_bounds_may_be_arrays():
    def formula(xp, lo, hi):
        return _find_root(xp, lambda xp, u: (u**3 - 8, 3 * abs(u) ** 3), lo, hi, ())

    assert_allclose(evaluate_formula(formula, ([0, -INF, -INF, 1, 3], [INF, INF, 5, 3, 4])), [2, 2, 2, 2, np.nan])


def compute_dirichlet_cumulants(xp, alpha):
    total = xp.total(alpha)
    digammas, digamma_total = xp.digamma(alpha), xp.digamma(total)[..., None]
    hessian = xp.trigamma(alpha)[..., None] * xp.eye(alpha.shape[-1]) - xp.trigamma(total)[..., None, None]
    return (
        xp.total(xp.gammaln(alpha)) - xp.gammaln(total),
        digammas - digamma_total,
        hessian,
        abs(digammas) + abs(digamma_total) + 1,
    )


def dirichlet_from_mean(mu, derivatives=compute_dirichlet_cumulants, **options):
    def formula(xp, target):
        start = np.ones(target.shape[-1])
        return _solve_mean_equation(xp, derivatives, lambda a: (a > 0).all(-1), start, [target], [1], **options)

    return evaluate_formula(formula, (mu,), ranks=(1,), output_ranks=(1,))


@pytest.mark.parametrize(
    "alpha", [(2.3, 5.1), (1e9, 1e9), (1e-9, 1e-9), (1e-9, 1e3), (2.5, 1e10), (0.1, 3, 700), (0.5, 1e100)]
)
def test_newton_reaches_extreme_solutions(alpha):
    with mpmath.workprec(800):

        def mean(*a):
            return [mpmath.digamma(x) - mpmath.digamma(sum(a)) for x in a]

        mu = [float(m) for m in mean(*map(mpmath.mpf, alpha))]
        actual = mean(*map(mpmath.mpf, dirichlet_from_mean(mu)))
    # The solution is that of a μ which differs by no more than rounding.
    assert_allclose([float(m) for m in actual], mu, rtol=1e-12)
    assert_allclose(dirichlet_from_mean(mu), alpha, rtol=1e-5)


def test_newton_gives_nan_for_an_impossible_mean_alone():
    backends = set()

    def record_backend(xp, alpha):
        backends.add(xp)
        return compute_dirichlet_cumulants(xp, alpha)

    value = dirichlet_from_mean([[-1, -1], [-0.1, -0.2], [1, -3], [np.nan, -1]], record_backend)
    assert_allclose(value, [[1, 1], *[[np.nan] * 2] * 3])
    assert backends == {_DOUBLE}


def test_newton_with_noisy_derivatives():
    rng = np.random.default_rng(0)

    def add_noise(xp, alpha):
        a, gradient, hessian, _ = compute_dirichlet_cumulants(xp, alpha)
        return a, gradient * (1 + 1e-13 * rng.standard_normal(gradient.shape)), hessian, 0

    alpha = rng.uniform(0.2, 30, (50, 3))
    mu = special.digamma(alpha) - special.digamma(alpha.sum(1, keepdims=True))
    assert_allclose(dirichlet_from_mean(mu, add_noise, tolerance=1e-9), alpha, rtol=1e-9)


def test_newton_on_exponentials():
    def derivatives(xp, theta):
        mean = xp.exp(theta)
        return xp.total(mean), mean, mean[..., None] * xp.eye(2), mean

    def formula(xp, mu):
        return _solve_mean_equation(xp, derivatives, lambda theta: (theta < INF).all(-1), np.zeros(2), [mu], [1])

    mu = np.array([[1e-200, 1e-200], [1e100, 1e90], [1e-20, 5]])
    assert_allclose(evaluate_formula(formula, (mu,), ranks=(1,), output_ranks=(1,)), np.log(mu), rtol=1e-13)


def maximize_pointwise(objective, gradient, bounds, starts):
    def evaluate_rows(points):
        return np.array([objective(p) for p in points]), np.array([gradient(p) for p in points])

    return _maximize_objective(evaluate_rows, bounds, starts)


@pytest.mark.parametrize(("center", "deviation"), [(3, 2), (1e9, 1e-3), (-1e-7, 1e-9), (0, 1e12)])
def test_maximize_is_free_of_scale(center, deviation):
    def objective(p):
        return -np.log(p[1]) - (deviation**2 + (center - p[0]) ** 2) / (2 * p[1] ** 2)

    def gradient(p):
        return [(center - p[0]) / p[1] ** 2, -1 / p[1] + (deviation**2 + (center - p[0]) ** 2) / p[1] ** 3]

    actual = maximize_pointwise(objective, gradient, [(-INF, INF), (0, INF)], [(1, 1), (-1, 10)])
    assert actual[0] == pytest.approx(center, rel=1e-14, abs=1e-14 * deviation)
    assert actual[1] == pytest.approx(deviation, rel=1e-13)


def test_maximize_takes_the_highest_local_maximum():
    actual = maximize_pointwise(
        lambda p: -((p[0] ** 2 - 1) ** 2) + p[0] / 2, lambda p: 0.5 - 4 * p * (p**2 - 1), [(-INF, INF)], [[-1], [0.3]]
    )
    assert_allclose(actual, [np.roots([-4, 0, 4, 0.5]).max()], rtol=1e-14)


def test_maximize_reaches_a_closed_bound_but_not_an_open_one():
    def objective(p):
        return np.log1p(-p[0]) - (p[1] - 2) ** 2

    def gradient(p):
        return [-1 / (1 - p[0]), 2 * (2 - p[1])]

    bounds, starts = [(0, 1), (0, INF)], [(0.5, 1)]
    assert_allclose(maximize_pointwise(objective, gradient, bounds, starts), [0, 2], rtol=1e-14)
    with pytest.raises(ValueError, match="no maximum"):
        maximize_pointwise(lambda p: objective(p) if p[0] > 0 else np.nan, gradient, bounds, starts)


@pytest.mark.parametrize(
    ("objective", "gradient"), [(lambda p: np.log(p[0]), lambda p: 1 / p), (lambda p: -1 / p[0], lambda p: p**-2)]
)
def test_maximize_raises_for_a_likelihood_that_keeps_rising(objective, gradient):
    with pytest.raises(ValueError, match="no maximum"):
        maximize_pointwise(objective, gradient, [(0, INF)], [[1.0]])
