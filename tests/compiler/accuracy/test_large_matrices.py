"""Where long double is not enough for a large matrix, the result is accurate or nan."""

import mpmath
import numpy as np
import pytest

from expfam_sym.generated import linear_model, wishart

pytestmark = pytest.mark.filterwarnings("error")

mp = mpmath.MPContext()
mp.prec = 300


def compute_wishart_entropy(k, n):
    """Return the entropy where V is the identity."""
    halves = [(mp.mpf(n) - i) / 2 for i in range(k)]
    constant = k * (k + 1) / 2 * mp.log(2) + k * (k - 1) / 4 * mp.log(mp.pi) + mp.mpf(n) * k / 2
    return float(constant + sum(mp.loggamma(u) - (mp.mpf(n) - k - 1) / 2 * mp.digamma(u) for u in halves))


def test_cancellation_beyond_long_double():
    assert wishart.entropy(np.eye(40), 1e14) == pytest.approx(compute_wishart_entropy(40, 1e14), rel=1e-12)


def test_matrix_too_large_for_mpmath_has_no_wrong_digits():
    assert wishart.entropy(np.eye(200), 300.0) == pytest.approx(compute_wishart_entropy(200, 300), rel=1e-12)
    assert wishart.entropy(np.eye(200), 1e8) == pytest.approx(compute_wishart_entropy(200, 1e8), rel=1e-9)
    assert np.isnan(wishart.entropy(np.eye(200), 1e14))


def test_loss_of_a_close_fit_to_a_tall_design():
    design, sigma = np.column_stack([np.ones(1000), np.arange(1000)]), 2.0**-20
    y = design @ [3, 5] + sigma * np.tile([1, -1], 500)
    actual = linear_model.loss(y, linear_model.to_natural([3, 5], sigma), X=design)
    assert actual == pytest.approx(1000 * (0.5 + np.log(2 * np.pi * sigma**2) / 2), rel=1e-12)
