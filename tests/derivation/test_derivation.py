"""The symbolic results, against formulas worked out separately."""

import json

import pytest
import sympy as sp
from mpmath import mp

from expfam_sym.derivation.canonical import derive_family, make_context
from expfam_sym.derivation.spaces import list_solution_conditions
from expfam_sym.errors import InvalidSpec, Undecided
from expfam_sym.parsing.load import fix_parameters, load_spec
from expfam_sym.pipeline import derive_and_verify
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.evaluate import get_mpmath_function

from support.families import (
    CASES,
    compile_family,
    compile_spec,
    list_case_names,
    load_family,
    make_spec,
    matches_formula,
)


@pytest.mark.parametrize("name", list_case_names("full", "curved"))
def test_verdict_and_order(name):
    expected, family = json.loads((CASES / f"{name}.json").read_text()), load_family(name)
    assert family.verdict == expected["verdict"]
    assert len(family.blocks) == expected.get("order", len(family.blocks))


TEXTBOOK = {
    "bernoulli_piecewise": ["xi", "log(p/(1 - p))", "1", "log(1 + exp(theta))", "mu*log(mu) + (1 - mu)*log(1 - mu)"],
    "bernoulli": ["x", "log(mu/(1 - mu))", "1", "log(1 + exp(theta))", "m*log(m) + (1 - m)*log(1 - m)"],
    "gaussian_unit_variance": ["x", "theta", "exp(-x**2/2)/sqrt(2*pi)", "eta**2/2", "mu**2/2"],
    "poisson": ["k", "log(lambda)", "1/factorial(k)", "exp(theta)", "mu*log(mu) - mu"],
    "laplace_zero_mean": ["-Abs(y)", "1/b", "1", "log(2/theta)", "-log(-2*mu) - 1"],
}


@pytest.mark.parametrize("name", TEXTBOOK)
def test_results_are_written_as_in_a_textbook(name):
    f = load_family(name)
    assert list(map(to_text, (*f.statistics, *f.natural, f.carrier, f.log_partition, f.dual))) == TEXTBOOK[name]


def test_normal():
    f = load_family("normal")
    assert list(map(to_text, (*f.statistics, *f.natural))) == ["xi", "xi**2", "mu/sigma**2", "-1/(2*sigma**2)"]
    assert matches_formula(f, f.log_partition, "-theta1^2/(4 theta2) - log(sqrt(-theta2/pi))")
    assert matches_formula(f, f.kl, "log(sigma_q/sigma) + (sigma^2 + (mu - mu_q)^2)/(2 sigma_q^2) - 1/2")
    assert matches_formula(f, f.fisher_classical[1, 1], "2/sigma^2")
    assert list(map(to_text, f.natural_space)) == ["theta2 < 0"]


def test_multivariate_normal_stays_in_matrix_notation():
    f = load_family("multivariate_normal")
    assert list(map(to_text, (*f.statistics, *f.natural))) == ["x", "x*x.T", "Sigma**-1*mu", "-Sigma**-1/2"]
    assert matches_formula(f, f.partition, "sqrt((2*pi)^k * det(Sigma)) * exp(mu.T*Sigma^-1*mu/2)")
    assert matches_formula(f, f.mean_classical[1], "Sigma + mu*mu.T")


def test_constraints_make_the_statistic_minimal():
    categorical = load_family("categorical")
    assert categorical.statistics[0].rows == categorical.spec.sizes[0] - 1
    assert list(map(to_text, load_family("hardy_weinberg").statistics)) == ["2*x[1] + x[2]"]


def test_a_known_center_stays_unexpanded():
    density = "exp(-(x-m).T*S^-1*(x-m)/2)/sqrt((2*pi)^k*det(S))"
    f = derive_and_verify(make_spec(density, "x in reals^k", "S in spd(k)", "m in reals^k"))[0]
    assert matches_formula(f, f.statistics[0], "(x - m)*(x - m).T")


def test_a_known_design_joins_the_statistic():
    density = "Product(exp(y[i]*(X*b)[i] - exp((X*b)[i]))/y[i]!, (i, 1, n))"
    f = derive_family(make_spec(density, "y in {0, 1, ...}^n", "b in reals^m", "X in reals^(n, m)"))
    assert (f.verdict, to_text(f.statistics[0])) == ("full", "X.T*y")


def test_a_kink_far_from_the_origin_is_kept():
    f = derive_and_verify(make_spec("exp(-|x - 50|/b)/(2 b)", "x in reals", "b > 0"))[0]
    assert to_text(f.statistics[0]) == "Abs(x - 50)"


def test_an_indicator_far_from_the_origin_is_kept():
    density = "w*Piecewise((1, Eq(k, 40)), (0, True)) + (1 - w)*exp(-l)*l^k/k!"
    assert len(derive_and_verify(make_spec(density, "k in {0, 1, ...}", "0 < w < 1;l > 0"))[0].blocks) == 2


def test_known_constants_of_either_sign():
    f = load_family("normal_known_mean")
    assert {v > 0 for v in f.context.evaluate_samples(f.spec.names["mu"])} == {True, False}
    assert matches_formula(f, f.log_partition, "log(2*pi*v)/2")


@pytest.mark.parametrize(
    ("density", "variable", "parameters", "loose"),
    [
        ("exp(-(x - m^2)^2/2)/sqrt(2*pi)", "x in reals", "m in reals", ["m"]),
        ("exp(-(x - a - b)^2/(2*v))/sqrt(2*pi*v)", "x in reals", "a in reals;b in reals;v > 0", ["a", "b"]),
        ("exp(k*cos(x - m))/(2*pi*besseli(0, k))", "x in [0, 2*pi)", "m in reals;k > 0", ["m"]),
        ("exp(-(x - m^3)^2/2)/sqrt(2*pi)", "x in reals", "m in reals", []),
        ("exp(-(x - (m - 10)^3)^2/2)/sqrt(2*pi)", "x in reals", "m in reals", []),
        ("exp(-(x - (m - 1000)^2)^2/2)/sqrt(2*pi)", "x in reals", "m > 0", ["m"]),
        ("exp(-(x - Abs(m + 30))^2/2)/sqrt(2*pi)", "x in reals", "m in reals", ["m"]),
        ("exp(-(x - (m + 30)^2)^2/2)/sqrt(2*pi)", "x in reals", "m > 0", []),
        ("exp(-(x - m*(m - 100))^2/2)/sqrt(2*pi)", "x in reals", "m > 0", ["m"]),
        ("exp(-(x - sin(m/100))^2/2)/sqrt(2*pi)", "x in reals", "m > 0", ["m"]),
    ],
)
def test_unidentifiable_parameters_are_named(density, variable, parameters, loose):
    assert [p.name for p in derive_and_verify(make_spec(density, variable, parameters))[0].unidentifiable] == loose


@pytest.mark.parametrize("location", ["sinh(m)", "exp(exp(m))"])
def test_an_inverse_that_cannot_be_evaluated_far_out_is_kept(location):
    assert derive_family(make_spec(f"exp(-(x - ({location}))^2/2)/sqrt(2*pi)", "x in reals", "m in reals")).inverse


def test_a_cube_root_leaves_no_sign_in_the_mean_inverse():
    family = derive_family(make_spec("exp(-(x - m^3)^2/2)/sqrt(2*pi)", "x in reals", "m in reals"))
    assert family.mean_inverse == family.mus


def test_a_percentage_leaves_no_constant_in_the_carrier_and_compiles():
    family = derive_family(
        make_spec("binomial(1000, k)*(p/100)^k*(1 - p/100)^(1000 - k)", "k in {0, ..., 1000}", "0 < p < 100")
    )
    assert to_text(family.log_partition) == "1000*log(1 + exp(theta))"
    assert compile_family(family).fit([290, 310]).p == pytest.approx(30, rel=1e-12)


def test_a_map_that_turns_beyond_the_samples_is_not_inverted_numerically():
    module = compile_spec("exp(-(x - a*exp(-a/100))^2/2)/sqrt(2*pi)", "x in reals", "a > 0")
    with pytest.raises(NotImplementedError, match="could not be inverted"):
        module.from_natural(module.to_natural(250.0))


def test_the_dual_of_the_asymmetric_laplace_has_no_removable_singularity():
    family = load_family("asymmetric_laplace")
    assert family.dual.subs(dict.fromkeys(family.mus, 1)).equals(-2 * sp.log(2) - 1)


def test_the_natural_space_can_exceed_the_image():
    f = load_family("zero_inflated_poisson")
    assert f.natural_space == ()
    assert f.image


def test_a_curved_family_has_its_constraint_and_the_full_log_partition():
    f = load_family("normal_sd_equals_mean")
    assert matches_formula(f, f.constraints[0].lhs - f.constraints[0].rhs, "0")
    assert matches_formula(f, f.log_partition, "-theta1^2/(4 theta2) - log(sqrt(-theta2/pi))")
    assert f.log_partition.free_symbols == set(f.thetas)


@pytest.mark.parametrize(("statistic", "expected"), [("x", "theta^2/2"), ("x^2", "-log(1 - 2 theta)/2")])
def test_tilting(statistic, expected):
    f = derive_and_verify(make_spec("exp(-x^2/2)/sqrt(2*pi)", "x in reals", statistics=[statistic]))[0]
    assert matches_formula(f, f.log_partition, expected)


def test_a_kernel_keeps_the_parameters_at_which_it_converges():
    f = derive_and_verify(make_spec("exp(a*x + b*x^2)", "x in reals", "a in reals;b in reals", normalize=True))[0]
    assert list(map(to_text, f.conditions)) == ["b < 0"]


@pytest.mark.parametrize(
    ("density", "variable", "space", "means"),
    [
        ("l/2*exp(-l*(|x| - 1))", "x in (-oo, -1) U (1, oo)", ["theta < 0"], ["mu > 1"]),
        ("l/(x*log(x)^(l + 1))", "x in (E, oo)", ["theta < -1"], ["mu > 0"]),
    ],
)
def test_spaces(density, variable, space, means):
    f = derive_family(make_spec(density, variable, "l > 0"))
    assert (list(map(to_text, f.natural_space)), list(map(to_text, f.mean_space))) == (space, means)


@pytest.mark.parametrize(
    ("name", "result", "expected"),
    [
        ("rayleigh", "entropy", "1 + log(sigma/sqrt(2)) + EulerGamma/2"),
        ("weibull_known_shape", "entropy", "EulerGamma*(1 - 1/k) + log(lambda/k) + 1"),
        ("von_mises", "entropy", "log(2*pi*besseli(0, kappa)) - kappa*besseli(1, kappa)/besseli(0, kappa)"),
        ("isotropic_normal", "entropy", "k*log(2*pi*E*sigma^2)/2"),
    ],
)
def test_closed_expectations(name, result, expected):
    assert matches_formula(load_family(name), getattr(load_family(name), result), expected)


def test_a_large_literal_count_is_not_multiplied_out():
    f = derive_family(make_spec("binomial(50000, k)*p^k*(1 - p)^(50000 - k)", "k in {0, 1, ..., 50000}", "0 < p < 1"))
    assert to_text(f.carrier) == "binomial(50000, k)"


def test_small_arrays_are_taken_entry_by_entry():
    f = derive_and_verify(make_spec("exp(s.T*J*s/2)", "s in {-1, 1}^3", "J in reals^(3, 3)", normalize=True))[0]
    assert len(f.blocks) == 3


def test_a_quartic_in_a_vector_is_undecided():
    density = "exp(-x.T*x - (b.T*x)^4)"
    with pytest.raises(Undecided, match="polynomial"):
        derive_family(make_spec(density, "x in reals^k", "b in reals^k"))


@pytest.mark.parametrize(("statistics", "message"), [(["x^2"], "no canonical form"), (["x", "2*x"], "not minimal")])
def test_invalid_statistics_are_rejected(statistics, message):
    with pytest.raises(InvalidSpec, match=message):
        derive_family(make_spec("l*exp(-l*x)", "x > 0", "l > 0", statistics=statistics))


@pytest.mark.parametrize("nu", [0, 3, -1, 1e-40, 2.5, 60])
def test_bessel_k_is_accurate_at_integer_orders(nu):
    with mp.workdps(30):
        for z in map(mp.mpf, (1e-200, 0.3, 7, 45, 80)):
            assert abs(get_mpmath_function("besselk")(mp.mpf(nu), z) / mp.besselk(nu, z) - 1) < 1e-29


def test_a_joint_matrix_density_with_a_number_for_a_parameter():
    assert derive_family(fix_parameters(load_spec("normal_wishart"), ["lambda=1/2"])).entropy is not None


def test_a_statistic_whose_derivative_has_complex_poles():
    family = derive_family(make_spec("3*a*x^2/(1 + x^3)^(a + 1)", "x > 0", "a > 0"))
    assert [str(e) for e in (*family.statistics, *family.mean_space)] == ["log(x**3 + 1)", "mu > 0"]


def test_a_branch_that_sympy_takes_for_complex_is_tested_numerically():
    ctx = make_context(spec := make_spec("a*exp(-a*y)", "y > 0", "a > 0"))
    (y,) = spec.variables
    assert ctx.is_in_domain(-sp.LambertW(-sp.exp(-1 - y), -1), spec.variables[y], 4)
    assert not ctx.is_in_domain(1 + sp.I, spec.variables[y])


@pytest.mark.parametrize(("odds", "domain"), [("exp(a)", "a in reals"), ("sqrt(a)", "a > 0")])
def test_parameter_under_two_logarithms_is_inverted(odds, domain):
    family = derive_family(make_spec(f"{odds}^k/(1 + {odds})^(k + 1)", "k in {0, 1, ...}", domain))
    (inverse,) = family.inverse.values()
    assert matches_formula(family, inverse, "a")


def test_rational_statistics_are_partial_fractions():
    density = "sqrt(l/(2 pi (x - 2)^3)) exp(-l (x - 2 - m)^2/(2 m^2 (x - 2)))"
    assert set(map(to_text, derive_family(make_spec(density, "x > 2", "l > 0;m > 0")).statistics)) == {"x", "1/(x - 2)"}


def test_mean_space_keeps_the_sign_of_a_root():
    density = "sqrt(sqrt(a)/(2 pi x^3)) exp(-sqrt(a) (x - m)^2/(2 m^2 x))"
    family = derive_family(make_spec(density, "x > 0", "a > 0;m > 0"))
    conditions = sp.And(*list_solution_conditions(family.mean_solution, family, family.dual_context))
    # E[x] E[1/x] > 1, by Jensen's inequality.
    assert [bool(conditions.subs(dict.fromkeys(family.mus, value))) for value in (2, sp.S.Half)] == [True, False]


def test_a_root_of_the_inverse_map_cancels_in_the_log_partition():
    family = derive_family(make_spec("exp(-(x - (a - 1/a))^2/2)/sqrt(2*pi)", "x in reals", "a > 0"))
    assert (family.log_partition - family.thetas[0] ** 2 / 2).is_number
