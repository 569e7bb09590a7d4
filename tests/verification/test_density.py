"""Validation rejects what is no density and nothing else; the error bars of expectations cover the true values."""

import numpy as np
import pytest
import sympy as sp
from mpmath import mp

from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing.load import load_spec
from expfam_sym.verification.accuracy.measure import discretize_density, expectations, use_precision
from expfam_sym.verification.density import validate_density

from support.families import make_spec

POSITIVE, COUNTS, UNIT = "(0, oo)", "{0, 1, ...}", "(0, 1)"


def make_univariate_spec(density, support, domain=POSITIVE, **options):
    return load_spec(density, variable={"x": support}, parameters={"a": domain}, **options)


# Densities that are hard to sum or integrate; most are no exponential families.
HARD = [
    ("a*exp(a + x - a*exp(x))", POSITIVE, POSITIVE),
    ("a/(1 + x)^(a + 1)", POSITIVE, POSITIVE),
    ("1/(pi*(1 + (x - a)^2))", "reals", "reals"),
    ("a*exp(-x^2/2)/sqrt(2*pi) + (1 - a)*1000*exp(-10^6*(x - 1000)^2/2)/sqrt(2*pi)", "reals", UNIT),
    ("exp(-Abs(x - a))/2", "reals", "reals"),
    ("1/(pi*sqrt(x*(a - x)))", "(0, a)", POSITIVE),
    ("15*a^4/pi^4*x^3/(exp(a*x) - 1)", POSITIVE, POSITIVE),
    ("a/2*exp(-a*(Abs(x) - 1))", "(-oo, -1) U (1, oo)", POSITIVE),
    ("exp(-(x - a)^2/2)*2/(sqrt(2*pi)*(1 + erf(a/sqrt(2))))", POSITIVE, "reals"),
    ("a*beta(x, a + 1)", "{1, 2, ...}", POSITIVE),
    ("exp(-10^5*a)*(10^5*a)^x/x!", COUNTS, POSITIVE),
    ("exp(-2*a)*besseli(x, 2*a)", "integers", POSITIVE),
    ("(1 + (-1)^x)/2*a^x/x!/cosh(a)", COUNTS, POSITIVE),
    ("gamma((a + k)/2)/gamma(a/2)/(a*pi)^(k/2)*(1 + x.T*x/a)^(-(a + k)/2)", "reals^k", "(2, oo)"),
]
# No rule here can follow these to the end.
UNMEASURABLE = [
    ("1/(pi*x*(1 + (log(x) - a)^2))", POSITIVE, "reals"),
    ("sin(a*x)^2/(pi*a*x^2)", "reals", POSITIVE),
    ("(1 - a)*a^floor(x)", POSITIVE, UNIT),
]
# These cancel: in a tail, or in a constant that no precision can save.
CANCELLING = [
    ("a/2*exp(a^2/2 - a*x)*(1 - erf((a - x)/sqrt(2)))", "reals", POSITIVE),
    ("a*(1 - 1/(1 + exp(-x)))^a/(1 + exp(-x))", "reals", POSITIVE),
    ("a*(sqrt(x^2 + 1) - x)^a/sqrt(x^2 + 1)", POSITIVE, POSITIVE),
    ("x^(-a) - (x + 1)^(-a)", "{1, 2, ...}", POSITIVE),
    ("(x - 1)^(-a) - x^(-a)", "{2, 3, ...}", POSITIVE),
    ("2*x*exp(-2*a*x - x^2)/(1 - a*sqrt(pi)*exp(a^2)*(1 - erf(a)))", POSITIVE, POSITIVE),
    ("2*(x - 2)*exp(-2*a*(x - 2) - (x - 2)^2)/(1 - a*sqrt(pi)*exp(a^2)*(1 - erf(a)))", "(2, oo)", POSITIVE),
]


@pytest.mark.slow
@pytest.mark.parametrize(("density", "support", "domain"), HARD + UNMEASURABLE + CANCELLING)
def test_a_hard_density_is_let_through(density, support, domain):
    validate_density(make_univariate_spec(density, support, domain))


@pytest.mark.parametrize(("density", "support", "domain"), HARD)
def test_a_small_excess_of_mass_is_refused(density, support, domain):
    with pytest.raises(InvalidSpec, match=r"its mass is 1\.001\d* at a = .*--normalize"):
        validate_density(make_univariate_spec(f"1001/1000*({density})", support, domain))


@pytest.mark.parametrize(
    ("density", "support", "domain", "message"),
    [
        ("a^2/(1 - a)*(x - 1)*exp(-a*x)", POSITIVE, UNIT, "negative: it is -.* at x = 0."),
        ("a*exp(-a*x)", POSITIVE, "reals", "negative: .* a = -"),
        ("a*x^(a - 1)", "(-1, 1)", POSITIVE, "not real at x = -"),
        ("a*exp(-a*x)", "reals", POSITIVE, "mass is infinite"),
        ("a/x", "(1, oo)", POSITIVE, "mass is infinite"),
        ("exp(-a)*a^x/x!", "{1, 2, ...}", POSITIVE, "does not sum to 1"),
        ("exp(-a)*a^x/x!", "{0, 1, ..., 90000}", "(0, 1)", r"mass 1 for x in \{0, 1, ...\}, and is positive"),
        ("exp(-a)*a^x/x!", "{0, 1, ..., 100}", POSITIVE, "does not sum to 1"),
        ("1000/a*exp(-1000*x/a)", UNIT, POSITIVE, r"Multiplied by exp\(1000/a\)/\(exp\(1000/a\) - 1\)"),
        ("Piecewise((1, Eq(a, 1/3)), (a^x*(1 - a)^(1 - x), True))", "{0, 1}", UNIT, "mass is 2 at a = 0.333"),
        ("exp(-(x - a).T*(x - a)/2)/(2*pi)", "reals^k", "reals^k", "mass is 2.5066.* k = 3"),
    ],
)
def test_what_is_no_density_is_refused(density, support, domain, message):
    with pytest.raises(InvalidSpec, match=message):
        validate_density(make_univariate_spec(density, support, domain))


def test_a_kernel_or_carrier_needs_no_mass_but_must_not_be_negative():
    validate_density(make_univariate_spec("exp(-a*x^2)", "reals", normalize=True))
    validate_density(load_spec("1/x!", variable={"x": COUNTS}, statistics=["x"]))
    with pytest.raises(InvalidSpec, match="negative"):
        validate_density(make_univariate_spec("x*exp(-a*x^2)", "reals", normalize=True))


def test_expectations_are_right_or_say_that_they_are_not():
    lomax = make_univariate_spec("a/(1 + x)^(a + 1)", POSITIVE)
    (x,), (a,) = lomax.variables, lomax.parameters
    mean, log, square = expectations(lomax, {a: mp.mpf(1.5)}, [x, sp.log(1 + x), x**2])
    assert abs(mean.value - 2) <= mean.error < 1e-8
    assert abs(log.value - 1 / 1.5) <= log.error < 1e-8
    assert not square.error < 0.1 * square.value


@pytest.mark.parametrize("seed", range(4))
def test_sampling_errors_cover_the_exact_values(seed):
    wishart = load_spec("wishart")
    names = wishart.names
    (x,) = wishart.variables
    scale = mp.matrix([[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 1]])
    point = {p: scale if domain.shape else mp.mpf(7) for p, domain in wishart.parameters.items()}
    with use_precision():
        discretized = discretize_density(wishart.density, wishart.variables, point | {names["k"]: mp.mpf(3)}, seed)
        mean = discretized.compute_means(discretized.batch.tabulate(x))
    assert abs(discretized.log_mass) < discretized.error < 0.03
    assert (np.abs(mean.value - 7 * np.array(scale.tolist(), float).ravel()) < mean.error).all()


@pytest.mark.parametrize("second_term", ["100 exp(-50 ((x - 20)^2 + y^2))", "exp(-((x - 50)^2 + y^2)/2)"])
def test_quadrature_counts_every_component_of_a_mixture(second_term):
    density = f"exp(t y) (exp(-(x^2 + y^2)/2) + {second_term})"
    spec = make_spec(density, "x in reals; y in reals", "t in reals", normalize=True)
    with use_precision():
        discretized = discretize_density(spec.density, spec.variables, dict.fromkeys(spec.parameters, mp.zero))
    assert discretized.log_mass == pytest.approx(float(mp.log(4 * mp.pi)), rel=1e-9)
