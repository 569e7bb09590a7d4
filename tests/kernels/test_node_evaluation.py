"""The precision in which the nodes of an integral are evaluated."""

from functools import partial

import numpy as np
import pytest

from expfam_sym.kernels import node_evaluation
from expfam_sym.kernels.cumulative import _NumericDistribution
from expfam_sym.kernels.node_evaluation import _evaluate_nodes
from expfam_sym.kernels.precision import _DOUBLE, _get_mpmath


@pytest.mark.parametrize(("slope", "bits"), [(2.0**-40, 128), (2.0**-900, 1280)])
def test_only_a_node_with_no_correct_digit_needs_many_bits(slope, bits):
    epsilons = []

    def compute_difference(xp, x):
        epsilons.append(xp.eps)
        return x - (xp.number(1) + slope) * x, 2 * x

    x = np.array([1e300, 1.5e300])
    np.testing.assert_allclose(_evaluate_nodes((compute_difference,), x), -slope * x, rtol=1e-15)
    assert min(epsilons) == _get_mpmath(bits).eps


def test_undefined_bound_at_one_node_leaves_the_others_in_float64():
    def compute_log(xp, x):
        assert xp is _DOUBLE
        return xp.log(x), 0 * xp.log(x)

    np.testing.assert_array_equal(_evaluate_nodes((compute_log,), np.array([0.0, 1.0])), [-np.inf, 0])


def test_hyperbolic_functions_in_mpmath_take_any_float():
    xp = _get_mpmath(128)
    for x in (-1e300, 1e300):
        assert abs(xp.log(xp.cosh(xp.number(x))) / abs(x) - 1) < 1e-30
        assert xp.sinh(xp.number(x)) == np.sign(x) * xp.cosh(xp.number(x))
    for x in (1e-300, -0.5, 30.0):
        np.testing.assert_allclose([float(xp.sinh(x)), float(xp.cosh(x))], [np.sinh(x), np.cosh(x)], rtol=1e-15)


@np.errstate(all="ignore")
def test_nodes_beyond_the_work_limit_do_not_count_as_having_no_mass(monkeypatch):
    def compute_log(xp, x):
        return -x, xp.where((x > 1) & (x < 2), 1e30, 0)

    monkeypatch.setattr(node_evaluation, "_MAX_MULTIPRECISION_WORK", 0)
    distribution = _NumericDistribution(partial(_evaluate_nodes, (compute_log,)), (), 0, np.inf, breaks=[1, 2])
    assert np.isnan(distribution.compute_tail(np.array(3.0), False, False))
