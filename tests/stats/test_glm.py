"""Regressions that other libraries get wrong or cannot run, and those that must be rejected."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from expfam_sym.errors import InvalidSpec, NoMaximum
from expfam_sym.generated import (
    bernoulli,
    beta,
    binomial,
    categorical,
    conway_maxwell_poisson,
    dirichlet,
    gamma,
    generalized_inverse_gaussian,
    inverse_gaussian,
    multinomial,
    normal,
    poisson,
    zero_truncated_poisson,
)
from expfam_sym.stats import fit_glm, glm


def add_intercept(x):
    return np.column_stack([np.ones(len(x)), x])


@pytest.fixture
def frame():
    return pd.DataFrame({"y": [2, 0, 3, 5, 1, 4], "x": [0.5, -1, 0.2, 1.5, 0, 1], "g": list("ababab")})


def test_logistic_on_which_plain_scoring_diverges():
    result = fit_glm(
        bernoulli, add_intercept([0, 0, 0.001, 100, -1, -1]), [0, 1, 0, 0, 0, 1], weights=[50, 1, 50, 1, 5, 10]
    )
    assert_allclose(result.params, [-4.603050221181, -5.296345453903], rtol=1e-11)


def test_a_saturated_poisson_is_not_separated():
    result = fit_glm(poisson, add_intercept([0, 1]), [3, 7])
    assert_allclose(result.params, np.log([3, 7 / 3]), rtol=1e-13)
    assert result.deviance == pytest.approx(0, abs=1e-20)


@pytest.mark.parametrize("link", [None, "probit", "cloglog"])
def test_an_outlier_is_not_separation(link):
    x, y = [0, 0, 1, 1, 1], [1, 0, 1, 1, 0]
    result = fit_glm(bernoulli, add_intercept([*x, 1e9]), [*y, 1], link=link)
    assert_allclose(result.predict(add_intercept([0, 1])), [1 / 2, 2 / 3], rtol=1e-9)


@pytest.mark.parametrize(
    ("module", "link", "y", "x", "named"),
    [
        (bernoulli, None, [1, 1, 0, 0], [0, 0, 2, 1], "of Intercept, x grow"),
        (bernoulli, "probit", [1, 1, 0, 0], [0, 0, 2, 1], "of Intercept, x grow"),
        (bernoulli, "cloglog", [1, 0, 1, 1], [0, 0, 1, 1], "of x grows"),
        (bernoulli, None, [1, 0, 1, 0, 0], [0, 0, 0, 1e-8, 1e-8], "of x grows"),
        (bernoulli, None, [1, 1, 1], [0, 1, 2], "of Intercept"),
        (bernoulli, None, [1] + [0] * 199 + [1], [0] * 200 + [1], "of x grows"),
        (poisson, None, [0, 0, 3, 7], list("aabb"), r"of Intercept, x\[T.b\] grow"),
        (zero_truncated_poisson, None, [2, 4, 1, 1], list("aabb"), r"of x\[T.b\] grows"),
        (categorical, None, list("uvwuv"), [0, 0, 0, 1, 1], "of x grows"),
    ],
)
def test_separation_is_named(module, link, y, x, named):
    with pytest.raises(NoMaximum, match=f"separation.*{named}"):
        glm(module, "y ~ x", {"y": y, "x": x}, link=link)


@pytest.mark.parametrize("rare", [1, 20, 5000])
@pytest.mark.parametrize("parameter", [None, "p"])
def test_separation_in_a_tall_design(rare, parameter):
    rng = np.random.default_rng(0)
    X = np.column_stack([add_intercept(rng.standard_normal(60_000)), np.arange(60_000) < rare])
    with pytest.raises(NoMaximum, match="of column 2 grows"):
        fit_glm(bernoulli, {parameter: X} if parameter else X, (rng.random(60_000) < 0.05) | (X[:, 2] == 1))


@pytest.mark.parametrize("repeat_count", [1, 20_000])
@pytest.mark.parametrize(
    ("module", "link", "x", "y", "row"),
    [
        (poisson, "identity", [0, 1, 1, 1], [0, 0, 3, 7], 0),
        (poisson, "identity", [0, 1, 2, 3], [0, 0, 3, 7], 0),
        (poisson, "sqrt", [0, 1, 1, 1], [0, 0, 3, 7], 0),
        (poisson, "sqrt", [0, 1, 2, 3], [0, 0, 3, 7], 0),
        (bernoulli, "log", [0, 1, 1, 1], [1, 1, 0, 1], 0),
        (bernoulli, "log", [0, 1, 2, 9], [0, 1, 1, 1], 3),
        (bernoulli, "identity", [0, 4, 5, 6], [1, 1, 0, 1], 0),
        (inverse_gaussian, "inverse", [0, 1, 2, 3], [0.1, 0.2, 10, 0.5], 3),
    ],
)
def test_a_maximum_on_the_boundary_is_no_maximum(module, link, x, y, row, repeat_count):
    with pytest.raises(NoMaximum, match="reaches the boundary") as raised:
        fit_glm(module, add_intercept(np.tile(x, repeat_count)), np.tile(y, repeat_count), link=link)
    assert int(re.search(r"row (\d+)", str(raised.value))[1]) % 4 == row


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "y"),
    [(conway_maxwell_poisson, [0, 0, 0, 0, 1, 0, 40, 0, 2]), (generalized_inverse_gaussian, [1, 1, 2, 1, 1.5, 1, 90])],
)
def test_a_constant_on_its_boundary_is_no_maximum(module, y):
    with pytest.raises(NoMaximum, match=r"theta\d = .* tends to"):
        fit_glm(module, np.ones((len(y), 1)), y)


def test_a_class_that_never_occurs_is_separation():
    with pytest.raises(NoMaximum, match="separation"):
        fit_glm(categorical, np.ones((3, 1)), np.eye(3)[[0, 1, 1]])


def test_a_maximum_near_a_repelling_boundary_is_found():
    rng = np.random.default_rng(0)
    X = add_intercept(rng.standard_normal((100, 2)))
    y, offset = rng.wald(np.exp(X @ [0, 2, 2]), 3), rng.random(100)
    eta = X @ fit_glm(inverse_gaussian, X, y, offset=offset).params + offset
    assert 0 < eta.min() < 1e-6 * eta.max()
    assert_allclose(eta**-0.5 @ X, y @ X, rtol=1e-7)


@pytest.mark.parametrize("seed", [0, 3, 8])
def test_heavy_tails_that_the_subsample_misses_do_not_affect_standard_errors(seed):
    rng = np.random.default_rng(seed)
    X = add_intercept(rng.lognormal(size=(30_000, 7)))
    result = fit_glm(poisson, X, rng.poisson(np.exp(X @ np.linspace(0.03, -0.03, 8))))
    assert_allclose(result.bse, np.linalg.inv(X.T * np.exp(X @ result.params) @ X).diagonal() ** 0.5, rtol=1e-6)


def test_a_tall_factor_of_many_levels():
    rng = np.random.default_rng(0)
    group, y = rng.integers(60, size=30_000), rng.poisson(3, 30_000)
    result, sums = fit_glm(poisson, np.eye(60)[group], y), np.bincount(group, y)
    assert_allclose([result.params, result.bse], [np.log(sums / np.bincount(group)), sums**-0.5], rtol=1e-6)


def test_a_prediction_outside_the_parameter_space_is_nan():
    result = fit_glm(gamma, add_intercept([0, 0, 1, 1]), [0.5, 1.5, 1, 3])
    assert_allclose(result.predict(add_intercept([1, 3])), [2, np.nan])


def test_collinear_columns_are_named(frame):
    with pytest.raises(InvalidSpec, match=r"collinear.*z is a combination of Intercept, x$"):
        glm(poisson, "y ~ x + g + z", frame.assign(z=3 - 2 * frame.x))


@pytest.mark.parametrize(("shift", "scale"), [(0, 1e-150), (0, 1e170), (1e7, 1)])
def test_the_units_of_a_column_do_not_matter(frame, shift, scale):
    baseline, transformed = (glm(poisson, "y ~ x", data) for data in (frame, frame.assign(x=scale * frame.x + shift)))
    assert_allclose(
        [scale * transformed.params["x"], scale * transformed.bse["x"]],
        [baseline.params["x"], baseline.bse["x"]],
        rtol=1e-7,
    )


@pytest.mark.parametrize(("module", "power"), [(normal, 1), (gamma, -1), (inverse_gaussian, -2)])
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_units_of_the_response_do_not_matter(frame, module, power, scale):
    baseline, scaled = (fit_glm(module, add_intercept(frame.x), c * (frame.y + 1)) for c in (1, scale))
    assert_allclose([scaled.params, scaled.bse], scale**power * np.array([baseline.params, baseline.bse]), rtol=1e-7)
    assert scaled.llf == pytest.approx(baseline.llf - 6 * np.log(scale), rel=1e-9)


def test_a_response_with_a_large_offset(frame):
    baseline, transformed = (fit_glm(normal, add_intercept(frame.x), frame.y + c) for c in (0, 1e9))
    assert_allclose(
        [transformed.params[1], *transformed.bse, transformed.deviance, transformed.llf],
        [baseline.params[1], *baseline.bse, baseline.deviance, baseline.llf],
        rtol=1e-6,
    )


def test_a_row_of_weight_zero_is_left_out(frame):
    frame["y"] += 1
    weighted, shorter = glm(gamma, "y ~ x", frame, weights=[1, 1, 0, 1, 1, 1]), glm(gamma, "y ~ x", frame.drop(2))
    assert_allclose([*weighted.bse, weighted.llf, weighted.nobs], [*shorter.bse, shorter.llf, 5], rtol=1e-7)


def sample_conway_maxwell(rng, rate, nu):
    k = np.arange(80)
    probabilities = special.softmax(np.log(rate)[:, None] * k - nu * special.gammaln(k + 1), 1)
    return (probabilities.cumsum(1) < rng.random((len(rate), 1))).sum(1)


@pytest.mark.slow
@pytest.mark.parametrize(("module", "repeat_count"), [(zero_truncated_poisson, 400), (conway_maxwell_poisson, 150)])
def test_intervals_cover_simulated_coefficients(module, repeat_count):
    rng = np.random.default_rng(2)
    X, true_coefficients = add_intercept(rng.uniform(-1, 1, 200)), np.array([0.8, 0.6])
    rate, scores = np.exp(X @ true_coefficients), []
    for _ in range(repeat_count):
        if module is zero_truncated_poisson:
            result = fit_glm(module, X, stats.poisson.ppf(rng.uniform(np.exp(-rate), 1), rate))
            scores.append((result.params - true_coefficients) / result.bse)
        else:
            result = fit_glm(module, X, sample_conway_maxwell(rng, rate, 0.7))
            nu, error = result.constants["nu"]
            scores.append([*(result.params - true_coefficients) / result.bse, (nu - 0.7) / error])
    # Three standard errors of each frequency, and of each standard deviation.
    assert_allclose((np.abs(scores) < 1.96).mean(0), 0.95, atol=3 * np.sqrt(0.95 * 0.05 / repeat_count))
    assert_allclose(np.std(scores, 0), 1, atol=3 / np.sqrt(2 * repeat_count))


@pytest.mark.parametrize(("link", "block"), [(None, 1), (None, 2), ("logit", 1)])
def test_other_blocks_are_constants(link, block):
    rng = np.random.default_rng(3)
    X = add_intercept(rng.uniform(-1, 1, 150))
    y = rng.beta(3 + X[:, 1], 4)

    def compute_shapes(coefficients):
        eta, other = X @ coefficients[:2], coefficients[2] + 1
        return (other * np.exp(eta), other) if link else (other, eta + 1) if block == 2 else (eta + 1, other)

    result = fit_glm(beta, X, y, link=link, block=block)
    best = optimize.minimize(
        lambda coefficients: -stats.beta.logpdf(y, *compute_shapes(coefficients)).sum(),
        [1, 0, 2],
        method="Nelder-Mead",
        options={"xatol": 1e-9, "fatol": 1e-13},
    )
    assert_allclose([*result.params, result.constants["alpha" if block == 2 else "beta"][0] - 1], best.x, atol=1e-6)
    assert result.llf == pytest.approx(-best.fun, rel=1e-10)
    assert_allclose(result.predict(X), stats.beta.mean(*compute_shapes(best.x)), rtol=1e-6)


def test_a_log_link_on_the_mean_of_counts_with_a_constant():
    rng = np.random.default_rng(4)
    group = np.arange(200) % 2
    y = sample_conway_maxwell(rng, 2.0 + 2 * group, 1.3)
    linked, baseline = (fit_glm(conway_maxwell_poisson, add_intercept(group), y, link=link) for link in ("log", None))
    means = y[::2].mean(), y[1::2].mean()
    assert_allclose(linked.params, np.log([means[0], means[1] / means[0]]), rtol=1e-8)
    assert_allclose(
        [*linked.constants["nu"], linked.deviance], [*baseline.constants["nu"], baseline.deviance], rtol=1e-6
    )


@pytest.mark.slow
def test_a_constant_does_not_stall_on_its_boundary():
    # Pooled, these counts are more dispersed than any ν > 0 allows.
    rng = np.random.default_rng(6)
    X = add_intercept(rng.uniform(-2, 2, 200))
    result = fit_glm(conway_maxwell_poisson, X, rng.poisson(np.exp(2 * X[:, 1])))
    nu, error = result.constants["nu"]
    assert abs(nu - 1) < 3 * error < 1


def test_counts_of_classes_equal_their_rows():
    counts = pd.DataFrame({"a": [3, 1, 2], "b": [1, 4, 0], "c": [2, 2, 5], "x": [0, 1, 2], "n": [6, 7, 7]})
    rows = counts.melt(["x", "n"]).pipe(lambda d: d.loc[d.index.repeat(d.value)])
    rows["y"] = pd.Categorical(rows.variable, ["c", "a", "b"])
    grouped, single = glm(multinomial, "a + b + c ~ x", counts, known={"n": "n"}), glm(categorical, "y ~ x", rows)
    pd.testing.assert_frame_equal(grouped.params, single.params, rtol=1e-9)
    pd.testing.assert_frame_equal(grouped.bse, single.bse, rtol=1e-7)
    assert_allclose(grouped.predict(counts).sum(axis=1), counts.n)


def test_a_dirichlet_regression_on_groups_fits_each():
    y = np.random.default_rng(5).dirichlet([2, 3, 4], 60)
    result = fit_glm(dirichlet, np.kron(np.eye(2), np.ones((30, 1))), y)
    assert_allclose(result.params + 1, [dirichlet.fit(y[:30])[0], dirichlet.fit(y[30:])[0]], rtol=1e-8)
    assert result.deviance == np.inf


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], ["FALSE", "TRUE"]])
def test_a_binary_response_may_be_labels(frame, labels):
    y = np.array([1, 0, 0, 1, 1, 0])
    result = glm(bernoulli, "y ~ x", frame.assign(y=np.array(labels)[y]))
    assert_allclose(result.params, fit_glm(bernoulli, add_intercept(frame.x), y).params)


def test_prediction_keeps_the_formula_s_state(frame):
    result = glm(poisson, "y ~ center(x) + C(g)", frame)
    assert list(result.params.index) == ["Intercept", "center(x)", "C(g)[T.b]"]
    assert_allclose(result.predict({"x": [1.5], "g": ["b"]}), result.fittedvalues[3])
    with pytest.raises(InvalidSpec, match="'z'"):
        result.predict({"x": [1.5], "g": ["z"]})


@pytest.mark.parametrize("term", ["a.b", "center(`a.b`)", "scale(x)", "Q('a.b')", "I(np.pi * x)"])
def test_a_file_gives_every_column_that_a_formula_reads(frame, tmp_path, term):
    frame.assign(**{"a.b": frame.x}).to_csv(tmp_path / "data.csv")
    assert glm(poisson, f"y ~ {term}", tmp_path / "data.csv").llf == pytest.approx(glm(poisson, "y ~ x", frame).llf)


def test_a_series_of_weights_is_aligned_by_its_index(frame):
    weights = frame.x + 2
    assert glm(poisson, "y ~ x", frame, weights=weights[::-1]).llf == glm(poisson, "y ~ x", frame, weights=weights).llf


def test_incomplete_rows_are_dropped_only_on_request(frame):
    frame.loc[4, "g"] = None
    with pytest.raises(InvalidSpec, match="row 4: g is missing"):
        glm(poisson, "y ~ g", frame)
    result = glm(poisson, "y ~ g", frame, weights=np.arange(1, 7), drop_missing=True)
    assert_allclose(result.params, glm(poisson, "y ~ g", frame.drop(4), weights=[1, 2, 3, 4, 6]).params)
    assert "5 rows (1 incomplete left out)" in result.summary()


@pytest.mark.parametrize(
    ("module", "formula", "options", "message"),
    [
        (gamma, "y ~ x", {}, "row 1: x = 0 is outside the support"),
        (binomial, "y ~ x", {"known": {"n": 4}}, "row 3: .* outside the support.*n = 4"),
        (binomial, "y ~ x", {"known": {"n": 5.5}}, "n must lie in .*, unlike 5.5"),
        (poisson, "y ~ x", {"link": "logit"}, "not defined at the mean"),
        (binomial, "y ~ x", {}, "n needs a value"),
        (poisson, "y ~ x", {"known": {"n": 4}}, "n is not a known constant"),
        (poisson, "y ~ np.log(x)", {}, r"row 1: np.log\(x\) is missing or not finite"),
        (poisson, "y ~ z", {}, "no column z"),
        (poisson, "y ~ x +", {}, "cannot use the formula"),
        (poisson, "y ~ wait time", {}, "backticks"),
        (poisson, "y ~ nothing(x)", {}, "nothing"),
        (poisson, "x", {}, "response ~ terms"),
        (poisson, "g ~ x", {}, "row 0: g is 'a', which is not a number"),
        (poisson, "y + x ~ g", {}, "2 columns cannot hold"),
        (poisson, "y ~ x", {"weights": "x"}, "row 1: the weight -1 is negative"),
        (poisson, "y ~ x", {"offset": [1, 2]}, "the offset has shape"),
        (poisson, "y ~ x", {"link": "cubic"}, "no link 'cubic'"),
        (poisson, "y ~ x", {"block": 2}, "no block 2"),
        (poisson, "y ~ C(x) + g", {}, "7 coefficients cannot be estimated from 6 rows"),
    ],
)
def test_bad_input(frame, module, formula, options, message):
    with pytest.raises(InvalidSpec, match=message):
        glm(module, formula, frame, **options)


def test_a_missing_value_that_the_subsample_misses():
    X = add_intercept(np.linspace(0, 1, 100_000))
    X[12_345, 1] = np.nan
    with pytest.raises(InvalidSpec, match="row 12345: column 1 is missing"):
        fit_glm(poisson, X, np.arange(100_000) % 3)
