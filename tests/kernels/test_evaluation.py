"""The ladder of precisions, on small stand-in formulas."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from expfam_sym.kernels.chunks import _apply_in_chunks
from expfam_sym.kernels.linalg import _is_spd
from expfam_sym.kernels.masks import _is_integer_within
from expfam_sym.kernels.precision import _DOUBLE, _EXTENDED

from support.formulas import evaluate_formula

pytestmark = pytest.mark.filterwarnings("error")


def normal_log_density(xp, x, mu, sigma):
    square, log = (x - mu) ** 2 / sigma**2 / 2, xp.log(sigma) + xp.log(2 * xp.pi) / 2
    return -square - log, 3 * square + abs(log) + 1


def poisson_log_density(xp, k, rate):
    a, b = k * xp.log(rate), xp.log_factorial(k)
    return a - rate - b, abs(a) + rate + b


def saddle_poisson(xp, k, rate):
    return -xp.deviance(k, rate) - xp.stirling(k) - xp.log(2 * xp.pi * k) / 2, 0


def poisson_logpmf(k, rate, forms=poisson_log_density):
    return evaluate_formula(
        forms,
        (k, rate),
        valid=lambda k, rate: rate >= 0,
        support=lambda k, rate: _is_integer_within(k, 0, np.inf, "[)"),
        variable_count=1,
    )


def compute_exp_excess(xp, x):
    return xp.exp(x) - 1 - x, 2 * xp.exp(x)


def multivariate_log_density(xp, x, mu, sigma):
    lower = xp.cholesky(sigma)
    z = xp.solve_lower_vector(lower, x - mu)
    square, log = xp.dot(z, z), xp.cho_logdet(lower) + x.shape[-1] * xp.log(2 * xp.pi)
    return -(square + log) / 2, square + abs(log)


@pytest.mark.parametrize("x", [3, 3.0, np.float32(3), np.int8(3), np.array(3), np.array(3.0)])
def test_a_scalar_of_any_type_gives_a_numpy_float(x):
    value = evaluate_formula(normal_log_density, (x, 1, 2))
    assert type(value) is np.float64
    assert value == pytest.approx(stats.norm.logpdf(3, 1, 2), rel=1e-15)


def test_integers_do_not_overflow():
    expected = -5e59
    assert_allclose(evaluate_formula(normal_log_density, (10**30, 0, 1)), expected)
    assert_allclose(evaluate_formula(normal_log_density, ([10**30, -(10**30)], 0, 1)), [expected] * 2)
    assert_allclose(
        evaluate_formula(normal_log_density, (np.int8([127]), np.int8([-128, -128]), 1)), stats.norm.logpdf([255, 255])
    )


@pytest.mark.parametrize(
    "shapes",
    [((0,), (), ()), ((1, 1), (), (1,)), ((40_000,), (), ()), ((300, 1), (200,), ()), ((2, 1, 20_000), (3, 1), (1,))],
)
def test_leading_axes_broadcast_across_blocks(shapes):
    rng = np.random.default_rng(0)
    x, mu, sigma = (rng.uniform(0.1, 2, shape) for shape in shapes)
    value, expected = evaluate_formula(normal_log_density, (x, mu, sigma)), stats.norm.logpdf(x, mu, sigma)
    assert value.shape == expected.shape
    assert_allclose(value, expected, rtol=1e-12, atol=1e-15)


def test_outputs_fill_the_batch_even_where_they_ignore_an_input():
    def formula(xp, a, v):
        return (xp.log(2), 2 * v, xp.eye(2) * a[..., None, None]), (0, 0, 0)

    constant, vector, matrix = evaluate_formula(formula, ([1, np.nan, 3], [1, 2]), ranks=(0, 1), output_ranks=(0, 1, 2))
    assert_array_equal(constant, [np.log(2), np.nan, np.log(2)])
    assert_array_equal(vector, [[2, 4], [np.nan, np.nan], [2, 4]])
    assert_array_equal(matrix[2], 3 * np.eye(2))


def test_masks():
    value = poisson_logpmf([1, 1.5, -1, np.nan, 1, -1, np.inf], [1, 1, 1, 1, -1, -1, 1])
    assert_array_equal(value, [-1, -np.inf, -np.inf, np.nan, np.nan, np.nan, -np.inf])
    assert poisson_logpmf(1.5, 1) == -np.inf
    assert np.isnan(poisson_logpmf(1, -1.0))


def test_cancellation_is_repaired_at_every_depth():
    x = np.array([1, 1e-2, 1e-3, 1e-8, 1e-40, 1e-150, 1e-200, 0, 1e-8])
    with mpmath.workprec(2000):
        expected = [float(mpmath.exp(v) - 1 - v) for v in x]
    assert_allclose(evaluate_formula(compute_exp_excess, (x,)), expected, rtol=1e-12)
    assert_allclose([evaluate_formula(compute_exp_excess, (v,)) for v in x], expected, rtol=1e-12)


def test_threads_do_not_share_a_precision():
    x = 10.0 ** -np.arange(5, 100, 3)
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(
            list(pool.map(lambda v: evaluate_formula(compute_exp_excess, (v,)), x)), x * x / 2 * (1 + x / 3), rtol=1e-10
        )


def test_the_form_that_served_one_block_starts_the_next():
    calls = []

    def counted(xp, k, rate):
        calls.append(xp)
        return poisson_log_density(xp, k, rate)

    k = 1e15 + np.arange(300_000)
    assert_allclose(poisson_logpmf(k, 1e15, (counted, saddle_poisson))[0], -np.log(2e15 * np.pi) / 2, rtol=1e-14)
    assert calls == [_DOUBLE] * 2  # on the first block, and to see whether its error can be excused


@pytest.mark.parametrize("scale", [1e200, 1e-200, 1e-160, 1e-310])
def test_silent_overflow_and_underflow_are_caught(scale):
    expected = -0.5 - np.log(scale) - np.log(2 * np.pi) / 2
    assert_allclose(evaluate_formula(normal_log_density, (scale, 0, scale)), expected, rtol=1e-14)
    assert_allclose(evaluate_formula(normal_log_density, ([1, scale], 0, [1, scale]))[1], expected, rtol=1e-14)
    assert_allclose(evaluate_formula(lambda xp, a: (a * (1 / a**2), 0), (max(scale, 1e-300),)), 1 / max(scale, 1e-300))


def test_only_the_neighbors_of_a_flagged_element_go_to_mpmath_when_long_double_cannot_serve():
    exact = []

    def formula(xp, x):
        if xp not in (_DOUBLE, _EXTENDED):
            exact.append(x)
        return xp.log(xp.erfc(x)) + 1 / xp.exp(x**4), 0

    x = np.append(np.linspace(1, 2, 500), 40)
    assert_allclose(evaluate_formula(formula, (x,))[-1], float(mpmath.log(mpmath.erfc(40))), rtol=1e-14)
    assert 1 <= len(exact) <= 16


def test_duplicates_reach_mpmath_once():
    exact = []

    def formula(xp, x):
        if xp not in (_DOUBLE, _EXTENDED):
            exact.append(x)
        return compute_exp_excess(xp, x)

    assert_allclose(evaluate_formula(formula, (np.full(40_000, 1e-9),)), 5e-19 * (1 + 1e-9 / 3), rtol=1e-12)
    assert len(exact) == 1


def bernoulli_entropy(xp, p):
    return -p * xp.log(p) - (1 - p) * xp.log(1 - p), abs(xp.log(1 - p)) + 1


def are_probabilities(*args):
    return np.all([(p >= 0) & (p <= 1) for p in args], 0)


@pytest.mark.parametrize(
    ("formula", "point", "limit"),
    [
        (bernoulli_entropy, (0,), 0),
        (bernoulli_entropy, (1,), 0),
        (lambda xp, t: (xp.expm1(t) / t, 0), (0,), 1),
        (lambda xp, t: (1 / t - 1 / xp.expm1(t), 2 / abs(t)), (0,), 0.5),
        (lambda xp, a, b: (xp.log_ratio(a, b, a - b) / (a - b), 0), (0.25, 0.25), 4),
        (lambda xp, p: (1 / (1 - p), 0), (1,), np.inf),
        (lambda xp, p, q: (p * xp.log(p / q), 0), (1e-30, 0), np.inf),
        (lambda xp, p: (xp.log(p), 0), (0,), -np.inf),
        (lambda xp, p: (p / p / xp.log(p), 0), (0,), 0),
    ],
)
def test_limits(formula, point, limit):
    assert evaluate_formula(formula, point, valid=are_probabilities) == pytest.approx(limit, rel=1e-14, abs=0)


def test_limits_at_the_corners_of_a_joint_constraint():
    def dual(xp, mu):
        rest = 1 - xp.total(mu)
        return xp.total(mu * xp.log(mu)) + rest * xp.log(rest), 1

    value = evaluate_formula(
        dual, ([[0, 1], [0.5, 0.5], [0, 0]],), ranks=(1,), valid=lambda mu: (mu >= 0).all(-1) & (mu.sum(-1) <= 1)
    )
    assert_allclose(value, [0, -np.log(2), 0], rtol=1e-14)


def test_limits_at_infinity():
    assert_array_equal(evaluate_formula(lambda xp, t: (xp.exp(t) / (1 + xp.exp(t)), 0), ([np.inf, -np.inf],)), [1, 0])
    assert evaluate_formula(lambda xp, t: (t * xp.log(t) - t, 0), (np.inf,)) == np.inf


def test_a_held_input_moves_only_if_it_must():
    assert_array_equal(poisson_logpmf([0, 1], 0), [0, -np.inf])

    def gamma(xp, x, shape):
        return (shape - 1) * xp.log(x) - x - xp.gammaln(shape) + 1, 0

    value = evaluate_formula(
        gamma, (0, [0.5, 1, 2]), valid=lambda x, a: a > 0, support=lambda x, a: x >= 0, variable_count=1
    )
    assert_array_equal(value, [np.inf, 1, -np.inf])


def test_what_is_undefined_all_around_is_nan():
    assert np.isnan(evaluate_formula(lambda xp, x: (xp.log(x) + x**0.5, 0), (-1,)))


def test_a_bad_matrix_spoils_its_own_element_alone():
    sigma = np.array([[[2, 0.6], [0.6, 1]], [[1, 2], [2, 1]], [[2, 0.6], [0.6, 1]]]) * [[[1]], [[1]], [[1e-310]]]
    x = np.array([[[0.5, 1]], [[0, 0]]])
    value = evaluate_formula(
        multivariate_log_density, (x, [0, 0], sigma), ranks=(1, 1, 2), valid=lambda x, mu, sigma: _is_spd(sigma)
    )
    expected = stats.multivariate_normal([0, 0], sigma[0]).logpdf(x[:, 0])
    assert_allclose(value, [[expected[0], np.nan, -np.inf], [expected[1], np.nan, expected[1] - np.log(1e-310)]])


def test_matrices_go_up_the_ladder_too():
    def log_det_ratio(xp, a, b):
        first, second = xp.cho_logdet(xp.cholesky(a)), xp.log_abs_det(b)
        return first - second, abs(first) + abs(second) + 4

    a = np.array([[2, 0.5], [0.5, 1]])
    assert_allclose(evaluate_formula(log_det_ratio, (a * (1 + 2.0**-50), a), ranks=(2, 2)), 2.0**-49, rtol=1e-12)
    large = np.eye(40) + 1
    assert abs(evaluate_formula(log_det_ratio, (large, large), ranks=(2, 2))) < 1e-15


def test_memory_is_the_output_and_a_constant():
    x = np.arange(2_000_000, dtype=np.int32)
    tracemalloc.start()
    value = evaluate_formula(normal_log_density, (x, 0, 3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < value.nbytes + 2_000_000


def test_the_result_is_never_the_input_itself():
    x = np.arange(3.0)
    assert not np.shares_memory(evaluate_formula(lambda xp, x: (x, 0), (x,)), x)


def test_a_function_of_several_passes_can_go_block_by_block():
    def both(pair, *, shift):
        return pair[0] + pair[1] + shift, (pair[0] * pair[1] * shift)[..., None] * [1, 2]

    pair, shift = (np.arange(700.0)[:, None], np.arange(500.0)), np.arange(500.0)
    for found, expected in zip(_apply_in_chunks(both, 2)(pair, shift=shift), both(pair, shift=shift), strict=True):
        assert_array_equal(found, expected)
