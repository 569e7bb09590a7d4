"""Evaluation at many points of the support at once."""

import numpy as np
from mpmath import mp
from numpy.testing import assert_allclose

from expfam_sym.verification.accuracy.batch import BatchEvaluator

from support.families import make_spec


def test_sum_of_array_entries_up_to_the_variable():
    spec = make_spec(
        "exp(t*k - Sum(d[j], (j, 1, k)))", "k in {0, ..., 3}", "t in reals", "d in reals^3", normalize=True
    )
    t, d, k = (spec.names[name] for name in "tdk")
    batch = BatchEvaluator({t: mp.mpf(0), d: mp.matrix([1, 2, 4])}, {k: np.arange(4.0)})
    assert_allclose(batch.evaluate(spec.density), np.exp([0, -1, -3, -7]))
