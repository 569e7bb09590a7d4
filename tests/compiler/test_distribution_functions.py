"""A module's cdf, sf, their logarithms and their inverses, and its frozen distribution."""

import importlib
import pickle

import numpy as np
import pytest
from mpmath import mp
from scipy import integrate, special, stats

from expfam_sym import catalog
from expfam_sym.derivation.canonical import derive_family
from expfam_sym.derivation.distribution_function import derive_distribution_function
from expfam_sym.generated import (
    bernoulli,
    beta,
    binomial,
    discrete_laplace,
    gamma,
    geometric,
    gumbel,
    laplace,
    multivariate_normal,
    normal,
    poisson,
    quartic,
    rademacher,
    truncated_normal,
    von_mises,
    weibull,
    zeta,
)
from expfam_sym.kernels.cumulative import _NumericDistribution
from expfam_sym.parsing.load import load_spec
from expfam_sym.symbolic.domains import Mixed
from expfam_sym.symbolic.evaluate import evaluate
from expfam_sym.verification.distribution_function import verify_distribution_function

from support.families import compile_family, make_spec

PROBABILITIES = np.array([1e-3, 0.2, 0.45, 0.8, 0.999])
MODULES = {name: importlib.import_module(f"expfam_sym.generated.{name}") for name in catalog.list_spec_paths()}
SCALAR_FAMILIES = [name for name, module in MODULES.items() if hasattr(module, "cdf")]


def make_distribution(name):
    family = derive_family(load_spec(name))
    point, module = family.context.sample_points[0], MODULES[name]
    constants = dict(zip(map(str, family.spec.known), (float(point[k]) for k in family.spec.known), strict=True))
    return family, module.Distribution(*(float(point[p]) for p in family.spec.parameters), **constants)


@pytest.mark.parametrize("name", SCALAR_FAMILIES)
def test_catalog_family_agrees_with_its_density_and_closed_form(name):
    family, distribution = make_distribution(name)
    x = distribution.ppf(PROBABILITIES)
    cdf, sf = distribution.cdf(x), distribution.sf(x)
    np.testing.assert_allclose(cdf + sf, 1, rtol=1e-13)
    np.testing.assert_allclose(np.exp([distribution.logcdf(x), distribution.logsf(x)]), [cdf, sf], rtol=1e-12)
    np.testing.assert_allclose(distribution.isf(1 - PROBABILITIES), x, rtol=1e-9)
    if family.spec.discrete:
        previous = distribution.cdf(x - 0.5)
        assert (previous < PROBABILITIES).all() and (cdf >= PROBABILITIES).all()
        np.testing.assert_allclose(cdf - previous, distribution.pmf(x), rtol=1e-9)
        np.testing.assert_array_equal(distribution.ppf(cdf), x)
    else:
        has_point_mass = isinstance(next(iter(family.spec.variables.values())), Mixed)  # in the catalog, at 0
        expected = np.maximum(PROBABILITIES, distribution.pdf(0) if has_point_mass else 0)
        np.testing.assert_allclose(cdf, expected, rtol=1e-10)
        mass = integrate.quad(distribution.pdf, x[1], x[3], epsabs=1e-10)[0]
        assert mass == pytest.approx(expected[3] - expected[1], rel=1e-7)
    if closed := derive_distribution_function(family):
        point = (
            family.context.sample_points[0]
            | dict.fromkeys(family.spec.variables, mp.mpf(x[1]))
            | {closed.q: mp.mpf(0.2)}
        )
        assert [evaluate(closed.cdf, point), evaluate(closed.sf, point)] == pytest.approx([cdf[1], sf[1]], rel=1e-10)
        assert closed.quantile is None or evaluate(closed.quantile, point) == pytest.approx(x[1], rel=1e-10)


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (normal.logsf, (50.0, 0.0, 1.0), -1254.8313611394199),
        (gamma.logsf, (2000.0, 3.0, 1.0), -1985.4903422616424),
        (gamma.logcdf, (1e-200, 2.0, 1e-200), -800 * np.log(10) - np.log(2)),
        (poisson.logcdf, (10, 2000.0), -1939.09037795847),
        (beta.logcdf, (1e-3, 500.0, 2.0), -3447.6620318923133),
        (lambda x: gumbel.logsf(x, 0.0, beta=1.0), (1000.0,), -1000.0),
        (lambda x: weibull.logcdf(x, 1.0, k=50.0), (1e-10,), -500 * np.log(10)),
        (lambda x: laplace.logcdf(x, 1.0, mu=0.0), (100.0,), -np.exp(-100) / 2),
        (lambda k: binomial.logsf(k, 0.5, n=5000), (4999,), -5000 * np.log(2)),
        (geometric.logsf, (1e6, 0.5), -(1e6 + 1) * np.log(2)),
        (rademacher.logcdf, (0.0, 400.0), -800.0),
        (discrete_laplace.logcdf, (-1e9, 0.5), -1e9 * np.log(2) - np.log(1.5)),
        (zeta.sf, (1e30, 1.5), 2e-15 / special.zeta(1.5)),
        (
            lambda x: truncated_normal.sf(x, 0.0, 1.0, a=50.0, b=np.inf),
            (50.5,),
            np.exp(np.subtract(*special.log_ndtr([-50.5, -50]))),
        ),
        (
            lambda x: truncated_normal.cdf(x, 0.0, 1.0, a=0.0, b=1.0),
            (1e-10,),
            1e-10 * stats.norm.pdf(0) / (special.ndtr(1) - 0.5),
        ),
    ],
)
def test_far_tail(function, arguments, expected):
    assert function(*arguments) == pytest.approx(expected, rel=1e-12, abs=0)


NUMERIC_CASES = {
    "offset_normal": (lambda x: -0.5 * (x - 1e3) ** 2, -np.inf, np.inf, stats.norm(1e3)),
    "narrow_normal": (lambda x: -0.5 * (x * 1e40) ** 2, -np.inf, np.inf, stats.norm(0, 1e-40)),
    "cauchy": (lambda x: -2 * np.log(np.hypot(1, x)), -np.inf, np.inf, stats.cauchy()),
    "pole_at_zero": (lambda x: -0.9 * np.log(x) - x, 0, np.inf, stats.gamma(0.1)),
    "pole_at_one": (lambda x: 2 * np.log(x) - 0.5 * np.log1p(-x), 0, 1, stats.beta(3, 0.5)),
    "nearly_divergent": (lambda x: -1.02 * np.log(x), 1, np.inf, stats.pareto(0.02)),
    "essential_zero": (lambda x: -3 * np.log(x) - 1 / x, 0, np.inf, stats.invgamma(2)),
    "poisson": (lambda k: k * np.log(3e4) - special.gammaln(k + 1), 0, np.inf, stats.poisson(3e4)),
    "slow_geometric": (lambda k: k * np.log1p(-1e-7), 1, np.inf, stats.geom(1e-7)),
    "discrete_uniform": (lambda k: 0 * k, -500, 99499, stats.randint(-500, 99500)),
}


@pytest.mark.parametrize("case", NUMERIC_CASES)
@np.errstate(all="ignore")
def test_numeric_method(case):
    log_density, lower_bound, upper_bound, reference = NUMERIC_CASES[case]
    is_discrete = hasattr(reference, "pmf")
    distribution = _NumericDistribution(log_density, (), lower_bound, upper_bound, discrete=is_discrete)
    q = np.array([1.3e-25, 1.3e-12, 1.3e-5, 0.123456, 0.498765])
    for upper, x in ((False, reference.ppf(q)), (True, reference.isf(q))):
        is_inside = (lower_bound < x) & (x < min(upper_bound, 1e300))
        x, expected = x[is_inside], (reference.sf if upper else reference.cdf)(x[is_inside])
        np.testing.assert_allclose(distribution.compute_tail(x, upper, False), expected, rtol=1e-9)
        np.testing.assert_allclose(distribution.compute_tail(x, not upper, True), np.log1p(-expected), rtol=1e-9)
        quantiles = distribution.compute_quantile(q[is_inside], upper)
        if is_discrete:
            tails = (reference.sf if upper else reference.cdf)([quantiles - 1, quantiles])
            assert (tails.min(0) < q[is_inside]).all() and (q[is_inside] < tails.max(0)).all()
        else:
            np.testing.assert_allclose(quantiles, x, rtol=1e-9)


def test_numeric_method_in_the_far_tail_of_a_module():
    def compute_log_mass(lower_bound):
        def log_density(x):
            return 3 * x**2 - x**4

        points = [lower_bound + mp.mpf(2) ** n / abs(4 * lower_bound**3) for n in range(-1, 12)]
        return log_density(lower_bound) + mp.log(
            mp.quad(lambda x: mp.exp(log_density(x) - log_density(lower_bound)), [lower_bound, *points])
        )

    module = compile_family(derive_family(make_spec("exp(a*x^2 - x^4)", "x in reals", "a in reals", normalize=True)))
    with mp.workdps(30):
        expected = compute_log_mass(mp.mpf(40)) - mp.log(mp.quad(lambda x: mp.exp(3 * x**2 - x**4), range(-6, 7)))
    assert [module.logsf(40.0, 3.0), module.logcdf(-40.0, 3.0)] == pytest.approx([float(expected)] * 2, rel=1e-13)


@pytest.mark.parametrize(
    ("density", "variable", "x", "expected"),
    [
        (
            "exp(-t*x)*(1 + sin(5*x))",
            "x > 0",
            3.0,
            1 - np.exp(-3) * (1 + (np.sin(15) + 5 * np.cos(15)) / 26) / (31 / 26),
        ),
        ("exp(-t*floor(x))", "x > 0", 2.5, 1 - np.exp(-2) + (1 - np.exp(-1)) * np.exp(-2) / 2),
        ("exp(-t*k)*(1 + Mod(k, 2))", "k in {0, 1, ...}", 3.0, 1 - np.exp(-4)),
        ("exp(-t*Abs(x))", "x in (-oo, -1) U (2, oo)", 0.0, 1 / (1 + np.exp(-1))),
    ],
)
def test_density_with_waves_steps_or_gaps(density, variable, x, expected):
    module = compile_family(derive_family(make_spec(density, variable, "t > 0", normalize=True)))
    assert module.cdf(x, 1.0) == pytest.approx(expected, rel=1e-9)
    assert module.cdf(module.ppf(0.9, 1.0), 1.0) >= 0.9 - 1e-9 >= module.cdf(module.ppf(0.9, 1.0) - 1e-5, 1.0)


@pytest.mark.parametrize(
    ("module", "parameters", "constants", "support"),
    [
        (gamma, (2.0, 3.0), {}, (0, np.inf)),
        (laplace, (2.0,), {"mu": 1.0}, (-np.inf, np.inf)),
        (poisson, (2.0,), {}, (0, np.inf)),
        (geometric, (0.2,), {}, (0, np.inf)),
        (binomial, (0.2,), {"n": 7}, (0, 7)),
        (bernoulli, (0.2,), {}, (0, 1)),
        (truncated_normal, (0.0, 2.0), {"a": 1.0, "b": 4.0}, (1, 4)),
        (von_mises, (0.0, 2.0), {}, (-np.pi, np.pi)),
        (zeta, (2.0,), {}, (1, np.inf)),
    ],
)
def test_bounds_invalid_inputs_and_broadcasting(module, parameters, constants, support):
    distribution = module.Distribution(*parameters, **constants)
    x = [-np.inf, support[0] - 0.5, support[1], np.inf, np.nan]
    np.testing.assert_array_equal(distribution.cdf(x), [0, 0, 1, 1, np.nan])
    np.testing.assert_array_equal(distribution.logsf(x), [0, 0, -np.inf, -np.inf, np.nan])
    assert distribution.support() == support
    assert np.isnan(distribution.ppf([-0.1, 1.1, np.nan])).all()
    assert distribution.cdf([]).shape == distribution.ppf([]).shape == (0,)
    assert type(distribution.cdf(1)) is type(distribution.ppf(0.3)) is np.float64
    batch = module.Distribution(*parameters[:-1], [[parameters[-1]], [-1.0]], **constants)
    for name, values in (("cdf", [-np.inf, 0.5, 2, np.inf]), ("isf", [0, 0.3, 1])):
        np.testing.assert_allclose(
            getattr(batch, name)(values), [getattr(distribution, name)(values), np.full(len(values), np.nan)]
        )


@pytest.mark.parametrize(
    ("module", "parameters"), [(poisson, (30.0,)), (discrete_laplace, (0.9,)), (geometric, (0.1,))]
)
def test_long_array_equals_its_elements(module, parameters):
    q = np.random.default_rng(0).random(2000)
    k = module.ppf(q, *parameters)
    np.testing.assert_array_equal(k[:20], module.ppf(q[:20], *parameters))
    np.testing.assert_allclose(module.sf(k, *parameters)[:20], module.sf(k[:20], *parameters), rtol=1e-13)


def test_closed_end_of_a_parameter_domain():
    np.testing.assert_array_equal(binomial.cdf([0, 2, 5], [[0.0], [1.0]], n=5), [[1, 1, 1], [0, 0, 1]])
    np.testing.assert_array_equal(binomial.ppf(0.5, [0.0, 1.0], n=5), [0, 5])
    assert geometric.ppf(0.5, 1.0) == bernoulli.ppf(0.7, 0.3) == 0


@pytest.mark.parametrize(
    ("ours", "reference"),
    [
        (gamma.Distribution(2.5, 4.0), stats.gamma(2.5, scale=0.25)),
        (normal.Distribution([0.0, 3.0], 2.0), stats.norm([0.0, 3.0], 2.0)),
        (binomial.Distribution(0.3, n=12), stats.binom(12, 0.3)),
    ],
)
def test_distribution_matches_scipy(ours, reference):
    ours = pickle.loads(pickle.dumps(ours))
    for method in ("mean", "var", "std", "median", "entropy", "support"):
        np.testing.assert_allclose(getattr(ours, method)(), getattr(reference, method)(), rtol=1e-10)
    for method in ("cdf", "logcdf", "sf", "logsf", "ppf", "isf", "interval"):
        np.testing.assert_allclose(getattr(ours, method)(0.3), getattr(reference, method)(0.3), rtol=1e-10)
    np.testing.assert_allclose(ours.stats("mvsk"), reference.stats("mvsk"), atol=1e-10)
    np.testing.assert_allclose(ours.moment(3), reference.moment(3), atol=1e-10)


def test_moment_that_diverges_is_nan():
    assert np.isnan(MODULES["pareto"].Distribution(2.5, x_m=1.0).moment(3))
    assert np.isnan(zeta.Distribution(5.0).moment(4))
    assert quartic.Distribution(0.0, 0.0, 1.0).moment(4) == pytest.approx(0.25, rel=1e-9)


def test_distribution_of_a_vector():
    distribution = multivariate_normal.Distribution(np.zeros(2), 4 * np.eye(2))
    assert distribution.rvs(5, random_state=0).shape == (5, 2) and not hasattr(distribution, "cdf")
    np.testing.assert_allclose(distribution.std(), [2, 2])


def test_closed_cdf_of_a_truncation_far_in_the_upper_tail_is_verified():
    family = derive_family(make_spec("exp(-(x - m)^2/2)", "x > 2000", "m in reals", normalize=True))
    assert [check.status for check in verify_distribution_function(family)] == ["numeric"]
