"""Sums about a center: adding in parts, merging, and the choice of how to subtract."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

from expfam_sym.kernels.accumulate import _SufficientStatistics
from expfam_sym.kernels.chunks import _CHUNK_SIZE

pytestmark = pytest.mark.filterwarnings("error")


class Powers(_SufficientStatistics):
    monomials = ((0,), (0, 0), (0, 0, 0))

    def compute_differences(self, xp, x, center):
        return [x - center]

    def central(self):
        center, m1, m2, m3 = map(float, self.get_summary())
        return center + m1, m2 - m1**2, m3 - 3 * m1 * m2 + 2 * m1**3


class Vectors(Powers):
    variable_ranks = (1,)
    has_core_axes = True
    monomials = ((0,), (0, 0))
    outer_products = (1,)


class Logs(_SufficientStatistics):
    monomials = ((0,),)

    def check_support(self, x):
        return x > 0

    def compute_differences(self, xp, x, center):
        return [xp.log_ratio(x, center, x - center)]

    def subtract_directly(self, xp, x, center):
        return [xp.log(x) - xp.log(center)]


def compute_central_moments(x):
    exact = list(map(Fraction, x))
    mean = sum(exact) / len(exact)
    return [float(mean), *(float(sum((v - mean) ** n for v in exact) / len(exact)) for n in (2, 3))]


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("cuts", [[], [1], [399], [0, 0, 150, 151, 400]])
def test_parts_merge_in_any_order_whatever_the_offset(offset, cuts):
    x = np.sort(offset + np.random.default_rng(0).exponential(size=400))
    for parts in (np.split(x, cuts), np.split(x, cuts)[::-1]):
        added, merged = Powers(), Powers()
        for part in parts:
            added.add(part)
            merged.merge(pickle.loads(pickle.dumps(Powers().add(part))))
        assert added.count == merged.count == len(x)
        assert_allclose([added.central(), merged.central()], [compute_central_moments(x)] * 2, rtol=1e-12)


def test_merging_leaves_the_other_side_as_it_was():
    other = Powers().add([5, 6, 9])
    before = other.get_summary()
    Powers().add([1]).merge(other).add([100, 200])
    assert other.get_summary() == before
    assert_allclose(other.merge(other).central(), compute_central_moments([5, 6, 9]))


def test_outer_products_move_with_the_center():
    x = 1e6 + np.random.default_rng(0).standard_normal((300, 3))
    _, first, second = Vectors().add(x[:100]).merge(Vectors().add(x[100:])).get_summary()
    assert_allclose(second - np.outer(first, first), np.cov(x.T, bias=True), rtol=1e-11)


def test_weights_count_as_repeats():
    x, weights = np.array([1e300, 2, 3, 7]), [0, 1, 3, 2]
    assert_allclose(Powers().add(x, weights).central(), compute_central_moments(np.repeat(x, weights)), rtol=1e-13)


def test_different_constants_do_not_merge():
    with pytest.raises(ValueError, match="different known constants"):
        Powers(n=3).merge(Powers(n=4))


def test_an_invalid_observation_in_a_late_block_keeps_nothing():
    sums, x = Logs().add([1, 2]), np.ones(2 * _CHUNK_SIZE)
    x[-1] = -1
    with pytest.raises(ValueError, match=f"observation {len(x) - 1} "):
        sums.add(x)
    assert sums.count == 2


@pytest.mark.parametrize("spread", [1, 1e-3, 1e-9])
@pytest.mark.parametrize("scale", [1, 1e100])
def test_long_data_are_subtracted_directly_only_where_that_costs_no_digits(scale, spread):
    x = scale * np.exp(spread * np.random.default_rng(0).standard_normal(2 * _CHUNK_SIZE))
    center, mean = Logs().add(x).get_summary()
    assert abs(mean - np.log1p((np.longdouble(x) - center) / center).mean()) < 1e-15 * spread


class FoldedLogs(Logs):
    log_factors = (0,)


@pytest.mark.parametrize("spread", [1e-9, 0.05, 0.3, 4, 100])  # the last overflows a product
@pytest.mark.parametrize("scale", [1, 1e-30])
def test_logarithms_summed_as_products_keep_their_digits(spread, scale):
    x = scale * np.exp(spread * np.random.default_rng(0).normal(size=2 * _CHUNK_SIZE + 7))
    for data in (x, np.sort(x)):
        center, mean = FoldedLogs().add(data).get_summary()
        logs = np.log1p((data - np.longdouble(center)) / center) if spread < 1 else np.log(data / np.longdouble(center))
        assert abs(mean - logs.mean()) < 2e-16 * spread
