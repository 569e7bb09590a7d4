"""Each traced primitive against mpmath, in float64 and in double-double."""

import mpmath
import numpy as np
import pytest

pytest.importorskip("numba")

from expfam_sym.backends.numba import vector_gamma, vector_special, vector_tails
from expfam_sym.backends.numba.fusion import _FusedFunction
from expfam_sym.backends.numba.lane_arithmetic import _VECTOR_PRIMITIVES
from expfam_sym.backends.numba.loops import _Stage, _StageMode
from expfam_sym.compiler.numba_module import BESSEL_ORDERS
from expfam_sym.kernels.precision import _get_mpmath

REGISTERING_MODULES = vector_gamma, vector_special
SAMPLE_COUNT = 403  # no multiple of a vector's width
MAX_ULPS = 4  # the loop doubles each error bound, and the tolerance is twice that at which it accepts
DOUBLE_DOUBLE_EPS = 2.0**-80


def draw_positive(rng, lo=1e-12, hi=1e12):
    return np.exp(
        np.where(
            rng.random(SAMPLE_COUNT) < 0.5,
            *(rng.uniform(np.log(a), np.log(b), SAMPLE_COUNT) for a, b in ((lo, hi), (max(lo, 0.1), min(hi, 30)))),
        )
    )


def draw_real(rng, hi=300):
    return draw_positive(rng, hi=hi) * rng.choice([-1, 1], SAMPLE_COUNT)


def draw_pair(rng):
    x = draw_positive(rng, 1e-6, 1e6)
    return x, x * np.exp(draw_real(rng, 10))


def draw_pair_and_difference(rng):
    x, y = (values.astype(np.float32).astype(float) for values in draw_pair(rng))
    return x, y, x - y


# By name: how to draw the arguments, and the absolute error that `ir.primitives` allows, in units of eps.
CASES = {
    **dict.fromkeys(["log", "stirling", "log_minus_digamma", "trigamma"], (lambda rng: [draw_positive(rng)], 0)),
    **dict.fromkeys(["gammaln", "digamma"], (lambda rng: [draw_positive(rng)], 1)),
    **dict.fromkeys(
        "exp expm1 expm1mx softplus expit sin tan sinh cosh tanh arcsinh arctan sign ceil".split(),
        (lambda rng: [draw_real(rng)], 0),
    ),
    **dict.fromkeys(["erf", "erfc", "erfcx", "log_half_erfc"], (lambda rng: [draw_real(rng, 20)], 0)),
    **dict.fromkeys(["maximum", "minimum", "hypot", "arctan2"], (lambda rng: [draw_real(rng), draw_real(rng)], 0)),
    **dict.fromkeys(["xlogy", "xlog1py", "deviance", "relative"], (draw_pair, 0)),
    **dict.fromkeys(["log_ratio", "deviance_by"], (draw_pair_and_difference, 0)),
    "cos": (lambda rng: [draw_real(rng, 9e4)], 0),
    "log1p": (lambda rng: [np.expm1(draw_real(rng, 30))], 0),
    "arctanh": (lambda rng: [np.tanh(draw_real(rng, 15))], 0),
    "log1mexp": (lambda rng: [-draw_positive(rng, hi=300)], 0),
    "logaddexp": (lambda rng: [draw_real(rng, 40), draw_real(rng, 40)], 1),
    "power": (lambda rng: [draw_positive(rng, 1e-6, 1e6), draw_real(rng, 40)], 0),
    "log_factorial": (lambda rng: [np.rint(draw_positive(rng, 0.1, 1e4))], 0),
    "less_product": (lambda rng: (lambda b, c: [b * c, b, c])(*draw_pair(rng)), 0),
}


def run_loop(formula, mode, *inputs):
    """Return the values of one stage, with nan where it rejects."""
    stage = _Stage(lambda xp, *lanes: (formula(xp, *lanes), 0), mode, None, None, 0.0)
    fused, output = _FusedFunction(lambda *_: None, [stage], (), 0), np.empty(len(inputs[0]))
    output[fused.run_stage(0, inputs, (output,))] = np.nan
    return output


def check_primitive(name, mode, inputs, absolute_error, constants=()):
    def call_primitive(xp, *args):
        return getattr(xp, name)(*constants, *args)

    exact = call_primitive(_get_mpmath(200), *inputs)
    rounded = exact.astype(float)
    remainder, scale = (exact - rounded).astype(float), abs(rounded) + absolute_error + 1e-300
    if mode is _StageMode.DOUBLE_DOUBLE:
        difference = run_loop(lambda xp, high, *args: call_primitive(xp, *args) - high, mode, rounded, *inputs)
        assert np.max(abs(difference - remainder) / scale) <= DOUBLE_DOUBLE_EPS
    else:
        difference = run_loop(call_primitive, mode, *inputs) - rounded
        assert np.max(abs(difference - remainder) / scale) <= MAX_ULPS * np.finfo(float).eps


def test_every_primitive_has_a_case():
    assert set(_VECTOR_PRIMITIVES) == {*CASES, "ive", "log_ive"}


@pytest.mark.slow
@pytest.mark.parametrize("mode", [_StageMode.GENERAL, _StageMode.DOUBLE_DOUBLE])
@pytest.mark.parametrize("name", CASES)
def test_primitive_matches_mpmath(name, mode):
    draw, absolute_error = CASES[name]
    check_primitive(name, mode, draw(np.random.default_rng(0)), absolute_error)


@pytest.mark.slow
@pytest.mark.parametrize("mode", [_StageMode.GENERAL, _StageMode.DOUBLE_DOUBLE])
@pytest.mark.parametrize(("name", "order"), [("log_ive", "0"), *(("ive", order) for order in sorted(BESSEL_ORDERS))])
def test_bessel_function_matches_mpmath(name, order, mode):
    check_primitive(name, mode, [draw_positive(np.random.default_rng(0), 1e-6, 1e6)], 0, [float(order)])


@pytest.mark.slow
@pytest.mark.parametrize("mode", [_StageMode.FAST, _StageMode.GENERAL])
@pytest.mark.parametrize("name", "log log1p exp expm1 gammaln digamma trigamma stirling log_factorial sin erfc".split())
def test_primitive_is_right_or_rejects_at_special_values(name, mode):
    magnitudes = np.array(
        [0, 5e-324, 1e-310, 1e-300, 1e-160, 0.5, 1, 2, 708.5, 745, 1e17, 1e160, 1.7e308, np.inf, np.nan]
    )
    points = np.concatenate([magnitudes, -magnitudes])
    x = np.repeat(points, 96)  # an exception flag rejects its neighbours too
    values = run_loop(lambda xp, x: getattr(xp, name)(x), mode, x)[::96]
    is_accepted = ~np.isnan(values)
    assert is_accepted[5:8].all()
    expected = getattr(_get_mpmath(200), name)(points[is_accepted]).astype(float)
    np.testing.assert_allclose(values[is_accepted], expected, rtol=2e-15, atol=1e-15 * (name in ("gammaln", "digamma")))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["log", "deviance"])
def test_first_stage_is_right_or_rejects_at_every_exponent(name):
    x = np.ldexp([[1], [1.41], [1.42]], np.arange(-400, 400)).ravel()
    inputs = (x, 3 * x) if name == "deviance" else (x,)
    values = run_loop(lambda xp, *args: getattr(xp, name)(*args), _StageMode.FAST, *inputs)
    is_accepted = ~np.isnan(values)
    assert is_accepted[abs(np.log2(x)) < 250].all()
    expected = x * (2 - np.log(3)) if name == "deviance" else np.log(x)
    np.testing.assert_allclose(values[is_accepted], expected[is_accepted], rtol=2e-15)


@pytest.mark.slow
@pytest.mark.parametrize("mode", [_StageMode.FAST, _StageMode.GENERAL])
def test_nan_input_is_rejected_even_if_the_output_is_finite(mode):
    # The test of x is implied by that of the output. That of y is not, since the selection discards its nan.
    x, y = np.array([1, np.nan, 1, np.inf]), np.array([1, 1, np.nan, 1])
    values = run_loop(lambda xp, x, y: 2 * x + xp.select(y > 0, 1, 0), mode, x, y)
    np.testing.assert_array_equal(values, [3, np.nan, np.nan, np.nan])


@pytest.mark.slow
def test_floor_receives_exact_quotients_of_a_shared_divisor():
    divisor = np.arange(1.0, 200)  # 49·(1/49) < 1
    values = run_loop(
        lambda xp, x, y, d: xp.floor(x / d) + xp.floor(y / d), _StageMode.FAST, divisor, 2 * divisor, divisor
    )
    np.testing.assert_array_equal(values, 3)


@pytest.mark.slow
def test_arctan2_is_right_on_the_axes_and_diagonals():
    y, x = (values.ravel() for values in np.meshgrid(*[[-2.0, -0.0, 0.0, 2.0]] * 2))
    values = run_loop(lambda xp, y, x: xp.arctan2(y, x), _StageMode.FAST, y, x)
    np.testing.assert_allclose(values, np.where((x == 0) & (y == 0), np.nan, np.arctan2(y, x)), rtol=3e-16)


def draw_gamma_arguments(rng):
    a = draw_positive(rng, 1e-2, 900)
    return a, rng.gamma(a) * np.exp(rng.normal(size=a.size) / np.sqrt(1 + a)) + 1e-30


def draw_beta_arguments(rng):
    a, b = draw_positive(rng, 0.1, 400), draw_positive(rng, 0.1, 400)
    y = np.clip(np.rint(rng.beta(a / 2, b / 2) * 2**53), 1, 2**53 - 1) / 2**53
    return a, b, y, 1 - y


def compute_wald_tail(u, gap, upper):
    correction = mpmath.exp(gap * u + gap**2 / 2) * mpmath.ncdf(-u - gap)
    return mpmath.ncdf(-u) - correction if upper else mpmath.ncdf(u) + correction


def compute_beta_tail(a, b, y, complement, upper):
    return mpmath.betainc(*((b, a, 0, complement) if upper else (a, b, 0, y)), regularized=True)


# By name: how to draw the arguments, and the tail in mpmath.
TAILS = {
    "normal": (lambda rng: [draw_real(rng, 30)], lambda z, upper: mpmath.ncdf(-z if upper else z)),
    "half_normal": (
        lambda rng: [draw_positive(rng, hi=30)],
        lambda y, upper: (mpmath.erfc if upper else mpmath.erf)(y / mpmath.sqrt(2)),
    ),
    "exponential": (
        lambda rng: [draw_positive(rng, hi=600)],
        lambda y, upper: mpmath.exp(-y) if upper else -mpmath.expm1(-y),
    ),
    "gamma": (
        draw_gamma_arguments,
        lambda a, y, upper: mpmath.gammainc(a, *((y, mpmath.inf) if upper else (0, y)), regularized=True),
    ),
    "beta": (draw_beta_arguments, compute_beta_tail),
    "wald": (lambda rng: (lambda u: [u, abs(u) + draw_positive(rng, 1e-2, 30)])(draw_real(rng, 10)), compute_wald_tail),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TAILS)
def test_tail_matches_mpmath(name):
    draw, compute_tail = TAILS[name]
    inputs, emit_tail = draw(np.random.default_rng(0)), getattr(vector_tails, f"_emit_{name}_tail")
    with mpmath.workdps(40):
        points = [list(map(mpmath.mpf, point)) for point in zip(*inputs, strict=True)]
        tails = np.array([[compute_tail(*point, upper) for point in points] for upper in (False, True)], float)
    for upper in (False, True):
        tail, complement = tails[int(upper)], tails[int(not upper)]
        with np.errstate(divide="ignore"):
            log_tail = np.where(tail < 0.5, np.log(tail), np.log1p(-complement))
        for log, expected in ((False, tail), (True, log_tail)):
            values = run_loop(
                lambda xp, *args, flags=(upper, log): emit_tail(xp, *args, *flags), _StageMode.GENERAL, *inputs
            )
            is_accepted = ~np.isnan(values) & (tails.min(0) > 1e-300)
            assert is_accepted.mean() > 0.85
            np.testing.assert_allclose(values[is_accepted], expected[is_accepted], rtol=5e-13)
