"""Point masses, complex variables, quadratic forms in arrays, and special functions."""

import numpy as np
import pytest
import sympy as sp
from mpmath import mp
from scipy import integrate, special, stats

import expfam_sym
from expfam_sym.derivation.canonical import derive_family
from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing.load import load_spec
from expfam_sym.parsing.read import read_expression
from expfam_sym.printing.latex import to_latex
from expfam_sym.printing.text import domain_to_text, to_text
from expfam_sym.symbolic.evaluate import are_close, evaluate

from support.families import matches_formula

ZERO_MASS = "y in {0} U (0, oo)"
HURDLE_GAMMA = "p 1_{y = 0} + (1 - p) 1_{y > 0} b^a y^(a - 1) exp(-b y)/gamma(a)"
TWEEDIE = "exp(-2 sqrt(mu) - 2y/sqrt(mu)) Piecewise((1, Eq(y, 0)), (2 besseli(1, 4 sqrt(y))/sqrt(y), True))"
MATRIX_NORMAL = "exp(-tr(V^-1 (X - M)^T U^-1 (X - M))/2)/sqrt((2 pi)^(n m) det(U)^m det(V)^n)"


def derive_density(density, variable, parameters, **options):
    return derive_family(load_spec(density, variable=variable, parameters=parameters, **options))


def assert_canonical_form(family, **values):
    """Assert that θ·T + C − offset is log f at the family's sample points, with `values` in place of some."""
    canonical = family.exponent + family.log_carrier - family.offset
    with mp.workdps(40):
        for point in family.context.sample_points[:4]:
            point = point | {family.spec.names[name]: mp.mpf(value) for name, value in values.items()}
            assert are_close(mp.log(evaluate(family.spec.density, point)), evaluate(canonical, point))


@pytest.mark.parametrize(
    ("density", "variable", "parameters", "verdict", "order", "mean"),
    [
        ("Piecewise((Phi(-m), Eq(y, 0)), (phi(y - m), True))", ZERO_MASS, "m in reals", "curved", 2, None),
        (HURDLE_GAMMA, ZERO_MASS, "0 < p < 1, a, b > 0", "full", 3, "a (1 - p)/b"),
        (TWEEDIE, ZERO_MASS, "mu > 0", "full", 1, "mu"),
        (
            "Piecewise((p, Eq(y, 0)), (q, Eq(y, 1)), ((1 - p - q) a y^(a - 1), True))",
            "y in {0, 1} U [0, 1]",
            "0 < p < 1, 0 < q < 1 - p, a > 0",
            "full",
            3,
            "q + (1 - p - q) a/(a + 1)",
        ),
    ],
    ids=["censored normal", "hurdle gamma", "Tweedie", "two points"],
)
def test_point_masses(density, variable, parameters, verdict, order, mean):
    family = derive_density(density, variable, parameters)
    assert (family.verdict, len(family.blocks)) == (verdict, order)
    for y in (0, 0.4, 1):
        assert_canonical_form(family, y=y)
    if mean:
        difference = family.moments[family.spec.names["y"]][0] - read_expression(mean, family.spec.names)
        assert all(abs(value) < 1e-30 for value in family.context.evaluate_samples(difference, 4))


def test_the_normaliser_of_a_kernel_counts_the_point_mass():
    family = derive_density("exp(-b y)", ZERO_MASS, "b > 0", normalize=True)
    assert evaluate(family.partition, {family.thetas[0]: mp.mpf(-4)}) == pytest.approx(1.25, rel=1e-14)


@pytest.mark.parametrize(
    ("domain", "expected"),
    [("{0} U [0, oo)", "{0} U (0, oo)"), ("(0, c) U {c}", "{c} U (0, c)"), ("reals U {0}", "{0} U (-oo, 0) U (0, oo)")],
)
def test_a_point_mass_is_removed_from_the_interval(domain, expected):
    spec = load_spec("exp(-b c y^2)", variable={"y": domain}, parameters="b > 0", known="c > 0")
    assert domain_to_text(spec.variables[spec.names["y"]]) == expected


@pytest.mark.parametrize(
    ("density", "variable", "parameters", "message"),
    [
        ("b y^(b - 1)", ZERO_MASS, "b > 0", "positive, finite probability"),
        ("b exp(-b y)", "y in {b} U (b, oo)", "b > 0", "known constants"),
        ("b exp(-b y)", "y > 0", "b in {0} U (0, oo)", "cannot have point masses"),
        ("exp(-z^2/v)", "z in complex", "v > 0", "not a real number"),
        ("gamma(a + i x)", "x in reals", "a > 0", "not a real number"),
        ("exp(-a i^2 x)", "x > 0", "a > 0", "i is not declared"),
        ("exp(-z^H S z)", "z in complex^k", "S in hpd(k)", "a number from 1 to 2"),
    ],
)
def test_invalid_specs(density, variable, parameters, message):
    with pytest.raises(InvalidSpec, match=message):
        load_spec(density, variable=variable, parameters=parameters)


@pytest.mark.parametrize(
    ("density", "variable", "parameters", "entropy"),
    [
        ("exp(-|z - mu|^2/v)/(pi v)", "z in ℂ", "mu in complex, v > 0", "log(pi v) + 1"),
        ("exp(-‖z - mu‖^2/v)/(pi v)^k", "z in complex^k", "mu in complex^k, v > 0", "k log(pi v) + k"),
        ("exp(-z^H S^-1 z)/(pi^k |S|)", "z in complex^k", "S in spd(k)", "k log(pi) + k + log(det(S))"),
    ],
)
def test_circular_complex_normals(density, variable, parameters, entropy):
    family = derive_density(density, variable, parameters)
    difference = family.entropy - read_expression(entropy, family.spec.names)
    assert family.verdict == "full"
    assert all(abs(value) < 1e-30 for value in family.context.evaluate_samples(difference, 4))


def test_a_hermitian_covariance():
    family = derive_density("exp(-z^H S^-1 z)/(pi^2 det(S))", "z in complex^2", "S in hpd(2)")
    z, covariance = np.array([1 + 2j, 0.5 - 1j]), np.array([[2, 0.5 + 1j], [0.5 - 1j, 3]])
    values = dict(z1_re=1, z1_im=2, z2_re=0.5, z2_im=-1, S11=2, S22=3, S12_re=0.5, S12_im=1)
    expected = np.exp(-z.conj() @ np.linalg.solve(covariance, z)) / (np.pi**2 * np.linalg.det(covariance))
    density = evaluate(family.spec.density, {family.spec.names[name]: value for name, value in values.items()})
    assert (family.verdict, len(family.blocks)) == ("full", 4)
    assert float(density) == pytest.approx(expected.real, rel=1e-13)


def test_the_watson_distribution_in_any_dimension():
    family = derive_density("exp(kappa (mu^T x)^2)", "x in sphere(k)", "mu in sphere(k), kappa > 0", normalize=True)
    assert (family.verdict, [p.name for p in family.unidentifiable]) == ("curved", ["mu"])
    assert_canonical_form(family)


def test_the_matrix_normal_with_both_covariances_free():
    family = derive_density(MATRIX_NORMAL, "X in reals^(n, m)", "M in reals^(n, m), U in spd(n), V in spd(m)")
    names = family.spec.names
    assert (family.verdict, [p.name for p in family.unidentifiable]) == ("curved", ["U", "V"])
    assert [to_text(e) for e in (family.statistics[1], family.natural[1])] == [
        "vec(X)*vec(X).T",
        "-kron(V**-1, U**-1)/2",
    ]
    assert family.moments[names["X"]][0] == names["M"]
    assert_canonical_form(family)
    point = family.context.sample_points[0]
    for expr in (family.statistics[1], family.natural[1]):
        assert are_close(evaluate(read_expression(to_latex(expr), names), point), evaluate(expr, point), 1e-12)


@pytest.mark.parametrize("carrier", ["|Γ(d + ix)|^2", "Γ(d + ix) Γ(d - ix)", "Abs(gamma(d + sqrt(-1)*x))**2"])
def test_the_modulus_of_a_complex_gamma_function(carrier):
    family = derive_density(
        f"(2 cos(b/2))^(2d) exp(b x) {carrier}/(2 pi Γ(2d))", "x in reals", "-pi < b < pi", known="d > 0"
    )
    x, d = family.spec.names["x"], family.spec.names["d"]
    expected = 2 * abs(special.gamma(1 + 0.7j)) ** 2 / np.pi
    assert float(evaluate(family.carrier, {x: 0.7, d: 1})) == pytest.approx(expected, rel=1e-13)
    assert to_text(family.moments[x][0]) == "d*tan(b/2)"


def test_a_formula_for_a_that_is_not_real_on_the_natural_space_is_dropped():
    argus = "c^3/(sqrt(2 pi) (Phi(c) - c phi(c) - 1/2)) * x sqrt(1 - x^2) exp(-c^2 (1 - x^2)/2)"
    family = derive_density(argus, "0 < x < 1", "c > 0")
    assert (family.natural_space, family.log_partition) == ((), None)
    assert family.remainder.has(sp.erf)


def test_a_hypergeometric_function_of_free_parameters_has_no_closed_mean():
    kummer = "x^(a - 1) (1 - x)^(b - 1) exp(-c x)/(beta(a, b) hyper([a], [a + b], -c))"
    family = derive_density(kummer, "0 < x < 1", "a, b > 0, c in reals")
    assert family.log_partition.has(sp.hyper)
    assert family.mean is None


def test_a_meijer_g_function_is_a_carrier():
    family = derive_density("exp(-b x) meijerg([[], []], [[0, 0], []], x)", "x > 0", "b > 0", normalize=True)
    x = family.spec.names["x"]
    assert float(evaluate(family.carrier, {x: 0.7})) == pytest.approx(2 * special.k0(2 * 0.7**0.5), rel=1e-13)
    assert read_expression(to_latex(family.carrier), family.spec.names) == family.carrier


def test_no_moment_depends_on_an_earlier_variable():
    family = derive_density("exp(-a x) a^2", "x > 0, 0 < y < x", "a > 0")
    shifted = derive_density("a b exp(-a x - b (y - x))", "x > 0, y > x", "a, b > 0")
    for mean, variance in (*family.moments.values(), *shifted.moments.values()):
        assert {s.name for e in (mean, variance) if e is not None for s in e.free_symbols} <= {"a", "b"}


def test_the_inverted_dirichlet_integral():
    kernel = "Product(x[i]^(a[i] - 1), (i, 1, k)) (1 + sum(x))^(-b - sum(a))"
    family = derive_density(kernel, "x in (0, oo)^k", "a in (0, oo)^k, b > 0", normalize=True)
    names = family.spec.names
    expected = integrate.dblquad(lambda u, v: u * v**2 / (1 + u + v) ** 9, 0, np.inf, 0, np.inf, epsabs=1e-14)[0]
    log_mass = evaluate(family.remainder - family.offset, {names["a"]: mp.matrix([2, 3]), names["b"]: 4, names["k"]: 2})
    assert float(mp.exp(log_mass)) == pytest.approx(expected, rel=1e-7)


def get_mass_status(derivation):
    return next(check.status for check in derivation.checks if check.name == "mass")


@pytest.mark.slow
def test_the_tweedie_mass_is_proved():
    derivation = expfam_sym.derive(TWEEDIE, ZERO_MASS, "mu > 0")
    assert get_mass_status(derivation) == "proved"
    assert derivation.compile().cdf(0.0, 4.0) == pytest.approx(np.exp(-4), rel=1e-10)


def test_a_point_mass_that_spoils_the_total_is_rejected():
    with pytest.raises(InvalidSpec, match="does not integrate to 1"):
        expfam_sym.derive("Piecewise((p, Eq(y, 0)), (b exp(-b y), True))", ZERO_MASS, "0 < p < 1, b > 0")


def test_the_watson_module():
    density = "gamma(k/2)/(2 pi^(k/2) hyper([1/2], [k/2], kappa)) * exp(kappa (mu^T x)^2)"
    derivation = expfam_sym.derive(density, "x in sphere(k)", "mu in sphere(k), kappa > 0")
    # On the circle, 1F1(1/2; 1; κ) = exp(κ/2) I₀(κ/2).
    expected = np.exp(3 * 0.36 - 1.5) / (2 * np.pi * special.i0(1.5))
    assert get_mass_status(derivation) == "proved"
    module = derivation.compile()
    assert module.pdf([0.6, 0.8], [1.0, 0.0], 3.0) == pytest.approx(expected, rel=1e-12)
    x = module.sample([0.6, 0.0, 0.8], 3.0, size=20_000, rng=0)
    assert x.var(0) == pytest.approx(module.variance([0.6, 0.0, 0.8], 3.0), abs=0.01)


@pytest.mark.slow
def test_the_matrix_normal_module():
    module = expfam_sym.module_for(
        {
            "density": MATRIX_NORMAL,
            "variable": {"X": "reals^(n, m)"},
            "parameters": {"M": "reals^(n, m)", "U": "spd(n)", "V": "spd(m)"},
        }
    )
    x, mean = np.arange(6.0).reshape(3, 2), np.ones((3, 2))
    rows, columns = np.eye(3) + 0.5, np.array([[2, 0.5], [0.5, 1]])
    expected = stats.matrix_normal.logpdf(x, mean, rows, columns)
    assert module.logpdf(x, mean, rows, columns) == pytest.approx(expected, rel=1e-12)
    assert module.to_natural(mean, rows, columns)[1] == pytest.approx(-np.linalg.inv(np.kron(columns, rows)) / 2)
    x = module.sample(mean, rows, columns, size=20_000, rng=0)
    assert np.cov(x.reshape(-1, 6).T) == pytest.approx(np.kron(rows, columns), abs=0.1)


@pytest.mark.slow
def test_the_tweedie_series_has_unit_mass():
    series = "Sum((y/(p - 1))^(j (2 - p)/(p - 1))/((2 - p)^j j! gamma(j (2 - p)/(p - 1))), (j, 1, oo))/y"
    density = f"exp(-mu^(2 - p)/(2 - p) - y mu^(1 - p)/(p - 1)) Piecewise((1, Eq(y, 0)), ({series}, True))"
    derivation = expfam_sym.derive(density, ZERO_MASS, "mu > 0", "1 < p < 2", timeout=300)
    assert (get_mass_status(derivation), str(derivation.variance_of_x["y"])) == ("numeric", "mu**p")


def test_the_mean_of_a_truncated_pareto_is_positive():
    family = derive_density("a lo^a x^(-a - 1)/(1 - (lo/hi)^a)", "lo < x < hi", "a > 0", known="lo > 0, hi > lo")
    a, lo, hi, x = (family.spec.names[name] for name in ("a", "lo", "hi", "x"))
    for shape in (0.5, 3):
        moments = [
            float(evaluate(moment, {a: mp.mpf(shape), lo: mp.one, hi: mp.mpf(2)})) for moment in family.moments[x]
        ]
        assert moments == pytest.approx(stats.truncpareto.stats(shape, 2), rel=1e-12)


def test_a_series_whose_first_term_is_zero():
    family = derive_density("k (k + 1) q^k/k!", "k in {0, 1, ...}", "q > 0", normalize=True)
    mass = evaluate(sp.exp(family.remainder - family.offset), {family.spec.names["q"]: mp.mpf(3)})
    assert float(mass) == pytest.approx(15 * np.exp(3), rel=1e-13)


def test_linear_model_has_a_closed_dual():
    family = derive_family(load_spec("linear_model"))
    assert matches_formula(family, family.dual, "n*log(n/(2*pi*(mu2 - mu1.T*inv(X.T*X)*mu1)))/2 - n/2")


@pytest.mark.slow
def test_weighted_and_multivariate_linear_models_are_fitted_by_least_squares():
    rng = np.random.default_rng(0)
    X, Y, variances = rng.normal(size=(6, 2)), rng.normal(size=(6, 3)), rng.uniform(1, 4, 6)
    weighted = expfam_sym.derive(
        "exp(-(y - X b).T inv(S) (y - X b)/(2 v))/sqrt((2 pi v)^n det(S))",
        variable="y in reals^n",
        parameters=["b in reals^m", "v > 0"],
        known=["X in reals^(n, m)", "S in spd(n)"],
    ).compile()
    expected = np.linalg.lstsq(X / np.sqrt(variances)[:, None], Y[:, 0] / np.sqrt(variances))[0]
    assert weighted.fit(Y.T[:1], X=X, S=np.diag(variances)).b == pytest.approx(expected, rel=1e-12)
    multivariate = expfam_sym.derive(
        "exp(-trace((Y - X B).T (Y - X B))/2)/(2 pi)^(n q/2)",
        variable="Y in reals^(n, q)",
        parameters="B in reals^(m, q)",
        known="X in reals^(n, m)",
    ).compile()
    assert pytest.approx(np.linalg.lstsq(X, Y)[0], rel=1e-12) == multivariate.fit(Y[None], X=X).B
