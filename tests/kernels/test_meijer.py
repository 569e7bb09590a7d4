"""The contour integral for Meijer's G-function, against the closed forms of its simplest cases."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from expfam_sym.kernels.meijer import _log_meijerg
from expfam_sym.kernels.precision import _DOUBLE

POINTS = np.array([1e-300, 1e-30, 1e-5, 0.3, 1.0, 7.0, 1e3, 1e6, 1e12, 1e17])


@pytest.mark.parametrize(
    ("arguments", "compute_expected"),
    [
        ((0, 0, 1, 2.5), lambda z: 2.5 * np.log(z) - z),
        ((0, 0, 2, 0.25, -0.25), lambda z: np.log(2 * special.kve(0.5, 2 * z**0.5)) - 2 * z**0.5),
        ((0, 0, 2, 0.0, 0.0), lambda z: np.log(2 * special.k0e(2 * z**0.5)) - 2 * z**0.5),
        ((1, 0, 1, -4.0, 0.0), lambda z: np.log(24) - 5 * np.log1p(z)),
        ((1, 0, 0, 0.5), lambda z: -0.5 * np.log(z) - 1 / z),
        ((0, 1, 2, 1.0, 0.0, 0.5), lambda z: np.log(np.pi**0.5 * special.erfcx(z**0.5)) - z),
    ],
)
def test_log_meijerg(arguments, compute_expected):
    values = _log_meijerg(_DOUBLE, *map(np.float64, arguments), POINTS)
    assert_allclose(values, compute_expected(POINTS), rtol=1e-13, atol=1e-14)
