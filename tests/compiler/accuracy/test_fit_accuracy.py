"""`fit` is accurate for products, design matrices and long vectors; its direct attempt is accurate or declines."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from expfam_sym.generated import (
    beta,
    birnbaum_saunders,
    dirichlet,
    gamma,
    gumbel,
    linear_model,
    normal,
    normal_gamma,
    normal_inverse_gamma,
    normal_wishart,
    pareto,
    von_mises,
)
from expfam_sym.kernels.direct_fit import _fit_directly

from support.families import compile_spec

pytestmark = pytest.mark.filterwarnings("error")

mp = mpmath.MPContext()
mp.prec = 600
to_exact = np.vectorize(mp.mpf, [object])


def list_estimates(module, *columns, **known):
    """Return the estimates of `fit`, and of two merged accumulators."""
    whole, head, tail = (
        tuple(x[part] for x in columns) if len(columns) > 1 else columns[0][part]
        for part in (slice(None), slice(40), slice(40, None))
    )
    merged = module.Accumulator(**known).add(head).merge(module.Accumulator(**known).add(tail))
    return module.fit(whole, **known), merged.estimate()


def compute_weighted_moments(x, weights):
    """Return the weighted mean of the rows of x, and the mean of the weighted squared distance from it."""
    x, weights = to_exact(x), to_exact(weights)
    center = (weights * x.T).T.sum(0) / weights.sum()
    return np.array(center, float), float((weights * ((x - center) ** 2).T).sum() / len(x))


@pytest.mark.parametrize("alpha", [1e-4, 0.5, 100, 1e7])
def test_statistic_that_is_a_product_in_one_variable(alpha):
    x = birnbaum_saunders.sample(alpha, beta=2.2, size=100, rng=1)
    exact = to_exact(x)
    expected = float(mp.sqrt(((exact - 2.2) ** 2 / exact).mean() / 2.2))
    assert_allclose(list_estimates(birnbaum_saunders, x, beta=2.2), [[expected]] * 2, rtol=1e-12)


@pytest.mark.parametrize(("module", "power"), [(normal_gamma, 1), (normal_inverse_gamma, -1)])
@pytest.mark.parametrize(("location", "shape"), [(0.3, 0.02), (-2.0, 0.08), (1e7, 3.0)])
def test_statistic_that_a_second_variable_weights(module, power, location, shape):
    x, scale = module.sample(location, 2.0, shape, 1.5, size=100, rng=2)
    center, spread = compute_weighted_moments(x, to_exact(scale) ** power)
    for estimate in list_estimates(module, x, scale):
        assert_allclose(estimate[:2], [center, 1 / spread], rtol=1e-12)


def test_vector_that_a_scalar_weights():
    density = "(c*tau/(2*pi))^(k/2)*exp(-c*tau*(x - m).T*(x - m)/2)*b^a*tau^(a - 1)*exp(-b*tau)/gamma(a)"
    module = compile_spec(density, "x in reals^k; tau > 0", "m in reals^k; c > 0; a > 0; b > 0")
    for offset, shape in (1e7, 3.0), (0.0, 0.03):
        x, tau = module.sample(offset + np.arange(1.0, 4.0), 2.0, shape, 1.0, size=100, rng=3)
        center, spread = compute_weighted_moments(x, tau)
        for estimate in list_estimates(module, x, tau):
            assert_allclose([*estimate.m, estimate.c], [*center, 3 / spread], rtol=1e-12)


def test_outer_product_with_an_offset_that_a_scalar_weights():
    density = "(tau/(2*pi))^(k/2)*exp(-tau*(x - m).T*inv(V)*(x - m)/2)/sqrt(det(V))*b*exp(-b*tau)"
    module = compile_spec(density, "x in reals^k; tau > 0", "m in reals^k; V in spd(k); b > 0")
    x, tau = module.sample([1e7, 2.0], [[2.0, 0.5], [0.5, 1.0]], 1.0, size=100, rng=3)
    deviations = to_exact(x) - to_exact(tau) @ to_exact(x) / to_exact(tau).sum()
    expected = np.array(deviations.T * tau @ deviations / len(x), float)
    half = np.array(abs(x).T * tau @ abs(deviations) / len(x), float)  # of Σ|input·derivative|
    for estimate in list_estimates(module, x, tau):
        assert np.all(abs(estimate.V - expected) <= 1e-12 * abs(expected) + 4e-15 * (half + half.T))


def test_vector_with_an_offset_that_a_matrix_weights():
    x, precision = normal_wishart.sample([1e7, -3e6], 2.0, [[2.0, 0.5], [0.5, 1.0]], 5.0, size=100, rng=4)
    pairs = [
        (mp.matrix(vector), mp.matrix(matrix)) for vector, matrix in zip(x.tolist(), precision.tolist(), strict=True)
    ]
    center = mp.lu_solve(sum(matrix for _, matrix in pairs), sum(matrix * vector for vector, matrix in pairs))
    spread = sum(((vector - center).T * matrix * (vector - center))[0] for vector, matrix in pairs) / len(x)
    for estimate in list_estimates(normal_wishart, x, precision):
        assert_allclose([*estimate.mu, estimate.lambda_], np.array([*center, 2 / spread], float), rtol=1e-12)


@pytest.mark.parametrize("row_count", [20, 2000])
def test_design_of_powers_of_the_year(row_count):
    design = np.linspace(2000, 2020, row_count)[:, None] ** np.arange(4)
    y = linear_model.sample(1 / design.max(0), 0.1, X=design, size=1, rng=1)
    exact = to_exact(design)
    inverse = np.array(mp.inverse(mp.matrix((exact.T @ exact).tolist())).tolist())
    expected = inverse @ exact.T @ y[0]
    # A bound on Σ|input·derivative|, for the accuracy guarantee.
    residuals, pseudoinverse = y[0] - exact @ expected, inverse @ exact.T
    sensitivity = abs(pseudoinverse) @ (abs(y[0]) + exact @ abs(expected)) + abs(inverse) @ exact.T @ abs(residuals)
    assert np.all(abs(linear_model.fit(y, X=design).beta - expected) < 4e-15 * sensitivity)
    assert not np.all(abs(np.linalg.solve(design.T @ design, y[0] @ design) - expected) < 4e-15 * sensitivity)


@pytest.mark.parametrize("row_count", [2, 8, 5000])
def test_collinear_design_is_named(row_count):
    columns, y = np.random.default_rng(0).random((2, 2, row_count))
    with pytest.raises(ValueError, match="columns of X are collinear"):
        linear_model.fit(y, X=np.column_stack([*columns, 0.3 * columns[0] + 0.7 * columns[1]]))


@pytest.mark.parametrize("scale", [0.1, 100])
def test_dirichlet_too_large_for_a_dense_hessian(scale):
    x = dirichlet.sample(scale * np.linspace(1, 2, 100_000), size=10, rng=6)
    alpha = dirichlet.fit(x).alpha
    assert_allclose(special.digamma(alpha) - special.digamma(alpha.sum()), np.log(x).mean(0), rtol=1e-13)


@pytest.mark.parametrize(
    ("module", "parameters", "known"),
    [
        (normal, (0.7, 1.8), {}),
        (gamma, (2.6, 1.7), {}),
        (gamma, (0.05, 1e6), {}),
        (beta, (2.6, 4.2), {}),
        (beta, (0.3, 0.5), {}),
        (von_mises, (0.1, 2.5), {}),
        (pareto, (3.0,), {"x_m": 2.0}),
    ],
)
def test_ordinary_sample_is_fitted_directly(module, parameters, known):
    x = module.sample(*parameters, size=1000, rng=5, **known)
    actual = _fit_directly(module._estimate_directly, x, *known.values())
    assert_allclose(actual, module.Accumulator(**known).add(x).estimate(), rtol=1e-12)
    assert module.fit(x.tolist(), **known) == actual


def test_direct_attempt_takes_a_constant_beyond_64_bits():
    module = compile_spec("a*(1e25)^a/x^(a + 1)", "x > 1e25", "a > 0")
    assert module.fit([2e25, 4e25]).a == pytest.approx(2 / np.log(8), rel=1e-12)


@pytest.mark.parametrize(
    ("module", "x"),
    [
        (normal, [1e4 + 0.1, 1e4 + 0.3, 1e4 + 0.4]),
        (normal, [1e-170, 3e-170, -1e-170]),
        (normal, [1e170, 3e170, -1e170]),
        (gamma, [1.001, 1.002, 1.004]),
        (beta, [0.3001, 0.3002, 0.3004]),
    ],
)
def test_direct_attempt_declines_where_it_would_lose_digits(module, x):
    assert _fit_directly(module._estimate_directly, x) is None
    assert module.fit(x) == module.Accumulator().add(x).estimate()


@pytest.mark.parametrize(
    ("module", "x", "known", "message"),
    [
        (pareto, [1.9, 5.0, 9.0], {"x_m": 2.0}, "observation 0"),
        (pareto, [3.0, 5.0, 9.0], {"x_m": [1.0, 2.0, 2.0]}, "one value"),
        (gumbel, [0.5, np.inf, 1.0], {"beta": 1.0}, "observation 1"),
        (normal, [1.0, np.nan, 2.0], {}, "observation 1"),
        (normal, [2.0, 2.0], {}, "no maximum"),
    ],
)
def test_direct_attempt_hides_no_error(module, x, known, message):
    with pytest.raises(ValueError, match=message):
        module.fit(x, **known)


@pytest.mark.parametrize("row_count", [400, 200_000])
def test_linear_model_with_a_small_residual(row_count):
    # The residuals are orthogonal to both columns, and every number is exact.
    design = np.column_stack([np.ones(row_count), np.arange(row_count) % 128])
    y = design @ [3, 5] + 2.0**-30 * np.tile([1, -1, -1, 1], row_count // 4)
    beta, sigma = linear_model.fit([y], X=design)
    assert_allclose(beta, [3, 5], rtol=1e-13)
    assert sigma == pytest.approx(2.0**-30, rel=4e-15 * y.max() * 2**30)


@pytest.mark.parametrize("name", ["x_center", "moment1"])
def test_constant_may_have_the_name_of_an_internal_symbol(name):
    module = compile_spec(
        f"exp(-(x - m)^2/(2*({name}*m)^2))/(sqrt(2*pi)*{name}*m)", "x in reals", "m > 0", f"{name} > 0"
    )
    assert module.fit([1, 2, 4], **{name: 0.5}).m == pytest.approx(np.roots([0.25, 7 / 3, -7]).max(), rel=1e-12)
