"""Generated modules, against values computed independently in mpmath."""

import importlib
import inspect
import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from expfam_sym.derivation.canonical import derive_family
from expfam_sym.generated import (
    bernoulli,
    beta,
    gamma,
    generalized_dirichlet,
    multinomial,
    multivariate_normal,
    normal,
    poisson,
    weibull,
)
from expfam_sym.parsing.load import load_spec

from support.families import CASES, CATALOG_PARAMETERS, compile_family, list_case_names, load_family, make_spec

pytestmark = pytest.mark.filterwarnings("error")


def flatten_values(value):
    return np.concatenate([np.ravel(np.array(v, float)) for v in (value if isinstance(value, tuple) else (value,))])


def bind_constants(module, name, known):
    function = getattr(module, name)
    return partial(function, **{k: v for k, v in known.items() if k in inspect.signature(function).parameters})


QUICK_CASES = ("bernoulli", "poisson", "normal", "dirichlet", "von_mises", "categorical")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in QUICK_CASES else pytest.mark.slow)
        for name in list_case_names("full", "curved")
    ],
)
def test_values(name):
    case, module = json.loads((CASES / f"{name}.json").read_text()), compile_family(load_family(name))
    for row in case["values"]:
        f = bind_constants(module, row["fn"], case["known"] | row.get("known", {}))
        x, p = tuple(row["x"]) if case.get("joint") and "x" in row else row.get("x"), tuple(row.get("params", ()))
        arguments = {"logpdf": (x, *p), "entropy": p, "kl": (p, tuple(row.get("q", ()))), "fit": (x,)}[row["fn"]]
        truth, condition = (
            tuple(v) if row["fn"] == "fit" and isinstance(v, list) else v
            for v in (row["truth"], row.get("cond_each", row.get("cond", 0)))
        )
        rtol, atol = (1e-12, 4e-15 * flatten_values(condition)) if row["regime"] == "edge" else (1e-9, 1e-12)
        assert np.isclose(flatten_values(f(*arguments)), flatten_values(truth), rtol=rtol, atol=atol).all(), row


def an_ordinary_member(name):
    family = derive_family(load_spec(name))
    point = family.context.sample_points[0]

    def number(symbol):
        value, rank = point[symbol], len(family.spec.domains[symbol].shape)
        return float(value) if not rank else np.array(value.tolist(), float)[(slice(None), 0) if rank == 1 else ...]

    known = {s.name: number(s) for s in family.spec.known} | {s.name: int(point[s]) for s in family.spec.sizes}
    return tuple(map(number, family.spec.parameters)), known


@pytest.mark.parametrize("name", CATALOG_PARAMETERS)
def test_catalog_functions_agree_with_one_another(name):
    module = importlib.import_module(f"expfam_sym.generated.{name}")
    p, known = an_ordinary_member(name)
    m = {f: bind_constants(module, f, known) for f in module.__all__ if f.islower()}
    x, theta = m["sample"](*p, size=4000, rng=0), m["to_natural"](*p)
    mu, log = m["to_mean"](theta), m["logpdf"](x, *p)
    statistics = m["statistics"](x)
    for t, mean in zip(*((v if isinstance(v, tuple) else (v,)) for v in (statistics, mu)), strict=True):
        assert np.all(abs(t.mean(0) - mean) <= 6 * t.std(0) / 4000**0.5 + 1e-3)
    assert abs(log.mean() + m["entropy"](*p)) <= 6 * log.std() / 4000**0.5
    # A draw from far out in a heavy tail makes θ·T ill-conditioned.
    near = np.all([abs(v).reshape(4000, -1).max(1) < 100 for v in (x if isinstance(x, tuple) else (x,))], 0)
    assert near.sum() > 1000
    np.testing.assert_allclose(m["loss"](x, theta)[near], -log[near], rtol=1e-8, atol=1e-9)
    np.testing.assert_allclose(flatten_values(m["from_mean"](mu)), flatten_values(theta), rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(flatten_values(tuple(m["from_natural"](theta))), flatten_values(p), rtol=1e-9)
    np.testing.assert_allclose(
        m["dual"](mu), flatten_values(theta) @ flatten_values(mu) - m["log_partition"](theta), rtol=1e-7, atol=1e-9
    )
    assert m["kl"](p, p) == pytest.approx(0, abs=1e-15)


def test_catalog_module_does_not_import_sympy():
    script = "import sys; from expfam_sym.generated import gamma; gamma.logpdf(1, 2, 3); print('sympy' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "False\n"
    )


def test_a_bad_element_is_nan_alone():
    assert np.isnan(gamma.logpdf(1.0, [2, -1, np.nan, np.inf], 1)).tolist() == [False, True, True, True]
    sigma = np.array([np.eye(2), [[1, 2], [2, 1]]])
    assert np.isnan(multivariate_normal.logpdf([0, 0], [0, 0], sigma)).tolist() == [False, True]
    assert np.isnan(poisson.sample([1.0, -1.0], rng=0)).tolist() == [False, True]


@pytest.mark.parametrize("length", [3, 100_000])
@pytest.mark.parametrize("place", range(3))
def test_a_nan_gives_nan_even_where_the_formula_ignores_it(place, length):
    inputs = np.full((3, length), 1.5)
    inputs[place, 1] = np.nan
    x, mu, sigma = inputs
    calls = normal.logpdf(x, mu, sigma), normal.entropy(mu, sigma), normal.log_carrier(x), gamma.logpdf(x, mu, sigma)
    expected = [[1], [1] * (place > 0), [1] * (place == 0), [1]]
    assert [np.flatnonzero(np.isnan(found)).tolist() for found in calls] == expected


def test_closed_ends_and_boundaries_give_limits():
    assert bernoulli.logpdf([0, 1], 0).tolist() == [0, -np.inf]
    assert bernoulli.dual([0, 1]).tolist() == [0, 0]
    assert bernoulli.entropy(1) == 0
    assert poisson.dual(0) == 0
    assert gamma.dual((0.0, 1.0)) == np.inf


def test_inputs_as_numpy_users_give_them():
    expected = poisson.logpmf(100.0, 90.0)
    for k in (100, np.int8(100), np.float32(100), np.array(100), [100]):
        assert poisson.logpmf(k, np.uint8(90)) == expected


@pytest.mark.parametrize(
    ("module", "data", "message"),
    [
        (gamma, [1, -1], "outside the support"),
        (gamma, [2, 2], "no maximum"),
        (beta, [0.5], "no maximum"),
        (normal, [], "no observations"),
    ],
)
def test_fit_names_what_is_wrong(module, data, message):
    with pytest.raises(ValueError, match=message):
        module.fit(data)


def test_names_that_the_module_uses_itself_do_not_clash():
    density = "exp(-(np - x)^2/(2*mu*size))/sqrt(2*pi*mu*size)"
    module = compile_family(derive_family(make_spec(density, "np in reals", "x in reals;size > 0", "mu > 0")))
    assert module.logpdf(1.0, x=0.5, size_=2.0, mu=2.0) == pytest.approx(normal.logpdf(1.0, 0.5, 2.0), rel=1e-14)
    assert module.fit([0.0, 2.0], mu=2.0) == (1.0, 0.5)


def test_a_title_stays_text():
    title = '""" + 1/0 + """ \\N{x} \\'
    module = compile_family(derive_family(make_spec("l*exp(-l*x)", "x > 0", "l > 0", title=title)))
    assert title in module.__doc__


def test_a_point_off_the_curve_has_no_parameters():
    module = compile_family(load_family("normal_sd_equals_mean"))
    assert module.from_natural(module.to_natural(2.0)).mu == pytest.approx(2.0, rel=1e-14)
    assert np.isnan(module.from_natural((0.5, -3.0)).mu)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("density", "variable", "parameters", "values"),
    [
        (
            "Product(l[i]^x[i]/((exp(l[i]) - 1)*x[i]!), (i, 1, k))",
            "x in {1, 2, ...}^k",
            "l in (0, oo)^k",
            ([0.5, 4.0],),
        ),
        ("Product(p[i]^x[i]*(1 - p[i])^(1 - x[i]), (i, 1, k))", "x in {0, 1}^k", "p in (0, 1)^k", ([0.3] * 50,)),
        ("l^k/((exp(l) - 1)*k!)*b^k*y^(k - 1)*exp(-b*y)/(k - 1)!", "k in {1, 2, ...};y > 0", "l > 0;b > 0", (2.0, 3.0)),
    ],
)
def test_products_and_joint_densities_are_sampled_factor_by_factor(density, variable, parameters, values):
    module = compile_family(derive_family(make_spec(density, variable, parameters)))
    estimate = module.fit(module.sample(*values, size=20_000, rng=0))
    np.testing.assert_allclose(flatten_values(tuple(estimate)), flatten_values(values), rtol=0.06)


@pytest.mark.slow
def test_the_entropy_of_a_listed_joint_support():
    density = "n!/(x!*y!*(n - x - y)!)*p^x*q^y*(1 - p - q)^(n - x - y)"
    spec = make_spec(
        density, "x in {0, 1, ..., n};y in {0, 1, ..., n - x}", "0 < p < 1;q in (0, 1 - p)", "n in {1, 2, ...}"
    )
    expected = [multinomial.entropy([0.2, 0.3, 0.5], n=n) for n in (3, 7)]
    np.testing.assert_allclose(compile_family(derive_family(spec)).entropy(0.2, 0.3, n=[3, 7]), expected, rtol=1e-12)


def test_a_statistic_that_overflows_is_fitted_and_merged():
    x = weibull.sample(1000.0, k=500, size=400, rng=0)
    expected = 1000 * np.mean((x / 1000) ** 500) ** (1 / 500)
    merged = weibull.Accumulator(k=500).add(np.sort(x)[:100]).merge(weibull.Accumulator(k=500).add(np.sort(x)[100:]))
    assert (weibull.fit(x, k=500).lambda_, merged.estimate().lambda_) == pytest.approx((expected, expected), rel=1e-14)


def test_a_carrier_that_overflows_far_out():
    family = derive_family(make_spec("(1 + x^2) exp(-b x)", "x > 0", "b > 0", normalize=True))
    module = compile_family(family)
    assert module.partition(-2.0) == pytest.approx(1 / 2 + 2 / 8, rel=1e-14)
    assert module.sample(2.0, size=20_000, rng=0).mean() == pytest.approx(module.mean(2.0), rel=0.03)
    assert family.log_partition is not None


def test_a_search_does_not_jam_against_an_edge_that_does_not_repel_it():
    module = compile_family(load_family("quartic_exponential"))
    mu = (1.2447, 2.0536, 5.7325)
    assert module.to_mean(module.from_mean(mu)) == pytest.approx(mu, rel=1e-9)


def test_theta_beyond_the_users_parameters_and_beyond_long_double():
    module = compile_family(derive_family(make_spec("a*2^a*x^(-a - 1)/(1 - (2/3)^a)", "2 < x < 3", "a > 0")))
    assert module.log_partition(1.0) - module.log_partition(0.0) == pytest.approx(np.log(2.5), rel=1e-14)
    assert module.bregman(1.00000001e-9, 1e-9) > 0
    for rate in (1060, 1200, 16_400, 17_500, 20_000):  # 2 to the power −rate underflows a double, then a long double
        assert module.from_mean(np.log(2) + 1 / rate) == pytest.approx(-rate - 1, rel=1e-9)


@pytest.mark.parametrize("theta", [np.array([[-0.5, -0.2], [-0.3, -3.0]]), np.array([0.5, -0.2]), 0.5])
def test_single_array_in_place_of_blocks_raises(theta):
    with pytest.raises(ValueError, match="block axis"):
        normal.log_partition(theta)
    assert normal.log_partition([0.0, -0.5]) == normal.log_partition((0.0, -0.5))


def test_draws_stay_off_a_bound_that_depends_on_another_variable():
    x, y = generalized_dirichlet.sample(1, 0.01, 1, 0.01, size=2000, rng=0)
    assert np.isfinite(generalized_dirichlet.logpdf((x, y), 1, 0.01, 1, 0.01)).all()
