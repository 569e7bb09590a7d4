"""Right results pass their checks, and each corrupted one fails its own."""

from dataclasses import fields, replace
from functools import cache, cached_property

import pytest
import sympy as sp
from mpmath import mp

from expfam_sym import catalog
from expfam_sym.derivation.canonical import derive_family
from expfam_sym.derivation.family import Family
from expfam_sym.parsing.load import load_spec
from expfam_sym.verification.accuracy.measure import expectations
from expfam_sym.verification.check import Check, Method, Status
from expfam_sym.verification.family import NAMES, limit_to_premises, verify_family
from expfam_sym.verification.structure import check_ranks

from support.families import make_spec

POSITIVE, COUNTS, UNIT = "(0, oo)", "{0, 1, ...}", "(0, 1)"
LOCATED = "exp(-Abs(x - 50)/b)/(2*b)", {"x": "reals"}, {"b": POSITIVE}
TYPED = {
    "located": LOCATED,
    "kernel": ("x^(a - 1)*exp(-b*x)", {"x": POSITIVE}, {"a": POSITIVE, "b": POSITIVE}, {"normalize": True}),
    "curved": ("exp(-(x - m)^2/(2*m^2))/(m*sqrt(2*pi))", {"x": "reals"}, {"m": POSITIVE}),
    "signed constant": ("exp(-x/(m^2*s))/(m^2*s)", {"x": POSITIVE}, {"s": POSITIVE}, {"known": {"m": "reals"}}),
    "spike": ("exp(-10^8*(x - m - 1000)^2/2)*10^4/sqrt(2*pi)", {"x": "reals"}, {"m": "reals"}),
    "two poles": ("sin(pi*a)/pi*x^(-a)*(1 - x)^(a - 1)", {"x": UNIT}, {"a": UNIT}),
    "inflated": (
        "Piecewise((w + (1 - w)*exp(-l)*l^k/k!, Eq(k, 40)), ((1 - w)*exp(-l)*l^k/k!, True))",
        {"k": COUNTS},
        {"w": UNIT, "l": POSITIVE},
    ),
    "mixed": (
        "exp(-l)*l^k/k!*exp(-(y - b*k)^2/2)/sqrt(2*pi)",
        {"k": COUNTS, "y": "reals"},
        {"l": POSITIVE, "b": "reals"},
    ),
    "nested": ("a*b*exp(-a*x - b*(y - x))", {"x": POSITIVE, "y": "(x, oo)"}, {"a": POSITIVE, "b": POSITIVE}),
    "kinked vector": ("Product(exp(-Abs(x[i])/b[i])/(2*b[i]), (i, 1, k))", {"x": "reals^k"}, {"b": "(0, oo)^k"}),
    "bessel order": ("besselj(a, 1)*exp(-besselj(a, 1)*x)", {"x": POSITIVE}, {"a": "(1, oo)"}),
    "ten": ("*".join(f"l*exp(-l*x{i})" for i in range(10)), {f"x{i}": POSITIVE for i in range(10)}, {"l": POSITIVE}),
}
CATALOG = [
    "bernoulli",
    "poisson",
    "normal",
    "gamma",
    "beta",
    "zeta",
    "gompertz",
    "levy",
    "von_mises",
    "continuous_bernoulli",
    "zero_inflated_poisson",
    "conway_maxwell_poisson",
    "ising_chain",
    "multinomial",
    "negative_multinomial",
    "dirichlet",
    "multivariate_normal",
    "von_mises_fisher",
    "wishart",
    "normal_gamma",
]
NOT_CLOSED = ("conway_maxwell_poisson", "ising_chain", "mixed", "bessel order")
CORE_CHECKS = {
    "nonnegativity",
    "mass",
    "canonical form",
    "log-partition",
    "mean",
    "Fisher information",
    "natural space",
}
RESULTS = [name for name in dir(Family) if isinstance(getattr(Family, name), cached_property)]


@cache
def derive_case(name):
    if name not in TYPED:
        return derive_family(load_spec(name))
    density, variable, parameters, *options = TYPED[name]
    return derive_family(load_spec(density, variable=variable, parameters=parameters, **dict(*options)))


def corrupt_family(family, **changes):
    """The family with these results changed, and all the others as they were."""
    stored = {field.name for field in fields(Family)}
    copy = replace(family, **{name: value for name, value in changes.items() if name in stored})
    vars(copy).update({name: changes.get(name, getattr(family, name)) for name in RESULTS})
    return copy


def list_failed_checks(family):
    return {check.name for check in verify_family(family) if check.status == "failed"}


def perturb_value(value):
    """Wrong in the sixth digit."""
    if isinstance(value, dict):
        return {key: perturb_value(item) for key, item in value.items()}
    return (
        (*value[:-1], perturb_value(value[-1])) if isinstance(value, tuple) else value * sp.Rational(1000001, 1000000)
    )


@pytest.mark.parametrize("name", [*CATALOG, *TYPED])
def test_right_results_pass(name):
    assert [check for check in verify_family(derive_case(name)) if check.status == "failed"] == []


def test_every_check_is_made_for_some_family():
    assert {check.name for name in ("normal", "curved") for check in verify_family(derive_case(name))} == set(NAMES)


@pytest.mark.parametrize(
    ("result", "check"),
    [
        ("log_carrier", "canonical form"),
        ("offset", "canonical form"),
        ("log_density", "canonical form"),
        ("carrier", "carrier"),
        ("log_partition", "log-partition"),
        ("remainder", "log-partition"),
        ("partition", "partition"),
        ("inverse", "inverse map"),
        ("mean", "mean"),
        ("mean_classical", "mean"),
        ("mean_inverse", "inverse mean map"),
        ("dual", "dual"),
        ("fisher", "Fisher information"),
        ("fisher_action", "Fisher information"),
        ("fisher_classical", "classical Fisher information"),
        ("bregman", "Bregman divergence"),
        ("dual_bregman", "dual Bregman divergence"),
        ("kl", "KL"),
        ("entropy", "entropy"),
        ("loss", "loss"),
        ("loss_mean", "loss in μ"),
        ("moments", "moments"),
    ],
)
def test_a_corrupted_result_fails(result, check):
    family = derive_case("inverse_gaussian" if result not in ("entropy", "moments") else "normal")
    assert check in list_failed_checks(corrupt_family(family, **{result: perturb_value(getattr(family, result))}))


@pytest.mark.parametrize(("result", "check"), [("mean", "mean"), ("fisher", "Fisher information"), ("kl", "KL")])
def test_a_corrupted_array_result_fails(result, check):
    family = derive_case("dirichlet")
    assert check in list_failed_checks(corrupt_family(family, **{result: perturb_value(getattr(family, result))}))


def test_wrong_entropy_in_ten_variables_fails():
    family = derive_case("ten")
    checks = verify_family(corrupt_family(family, entropy=family.entropy + sp.Rational(1, 2)))
    (entropy,) = (check for check in checks if check.name == "entropy")
    assert entropy.status == "failed"


def test_a_kernel_s_wrong_constant_fails():
    family = derive_case("kernel")
    wrong = corrupt_family(family, log_partition=family.log_partition + 1, remainder=family.remainder + 1)
    assert "mass" in list_failed_checks(wrong)


def test_a_curved_family_s_log_partition_must_hold_off_the_curve():
    family = derive_case("curved")
    (curve,) = family.constraints
    assert "log-partition" in list_failed_checks(
        corrupt_family(family, log_partition=family.log_partition + curve.lhs - curve.rhs)
    )


def test_wrong_constraints_and_verdicts_fail():
    curved, full = derive_case("curved"), derive_case("normal")
    (curve,) = curved.constraints
    assert list_failed_checks(corrupt_family(curved, constraints=(sp.Eq(curve.lhs, 2 * curve.rhs),))) == {"constraints"}
    assert list_failed_checks(corrupt_family(curved, curved=False)) == {"verdict"}
    assert list_failed_checks(corrupt_family(full, curved=True)) == {"verdict"}


def test_a_redundant_statistic_fails():
    family = derive_case("poisson")
    (block,) = family.blocks
    extra = replace(
        block, theta=sp.Symbol("t"), mu=sp.Symbol("u"), natural=sp.S.Zero, statistic=2 * block.statistic + 1
    )
    checks = check_ranks(replace(family, blocks=(block, extra)))
    assert {check.name: check.status for check in checks}["minimal statistics"] == "failed"


@pytest.mark.parametrize("edge", [-2, sp.Rational(-1, 2), 5])
def test_a_natural_space_too_small_or_too_large_fails(edge):
    family = derive_case("exponential")
    assert "natural space" in list_failed_checks(corrupt_family(family, natural_space=(family.thetas[0] < edge,)))


@pytest.mark.parametrize("edge", [1, -5])
def test_a_mean_space_too_small_or_too_large_fails(edge):
    family = derive_case("exponential")
    assert "mean space" in list_failed_checks(corrupt_family(family, mean_space=(family.mus[0] > edge,)))


def test_an_image_that_forgets_a_condition_fails():
    family = derive_case("zero_inflated_poisson")
    assert list_failed_checks(corrupt_family(family, image=())) == {"image"}


@pytest.mark.parametrize("group", ["steps", "duality_steps"])
def test_each_corrupted_step_fails(group):
    family = derive_case("poisson")
    steps = getattr(family, group)
    for i, step in enumerate(steps):
        after = step.after
        wrong = sp.Eq(after.lhs, after.rhs + 1, evaluate=False) if isinstance(after, sp.Eq) else after + 1
        changed = (*steps[:i], replace(step, after=wrong), *steps[i + 1 :])
        assert list_failed_checks(corrupt_family(family, **{group: changed})) == {"steps"}


def test_an_absolute_value_dropped_far_from_the_origin_fails():
    family = derive_case("located")
    (block,) = family.blocks
    (x,) = family.spec.variables
    blocks = (replace(block, statistic=50 - x),)
    assert "canonical form" in list_failed_checks(
        corrupt_family(family, blocks=blocks, exponent=block.theta * (50 - x))
    )


def test_an_indicator_dropped_in_the_tail_fails():
    (k,) = (family := derive_case("conway_maxwell_poisson")).spec.variables
    density = family.spec.density * sp.Piecewise((2, sp.Eq(k, 400)), (1, True))
    assert "canonical form" in list_failed_checks(corrupt_family(family, spec=replace(family.spec, density=density)))


def test_a_special_parameter_value_is_examined():
    (p,) = (family := derive_case("bernoulli")).spec.parameters
    density = sp.Piecewise((sp.S.Half, sp.Eq(p, sp.Rational(1, 3))), (family.spec.density, True))
    assert "canonical form" in list_failed_checks(corrupt_family(family, spec=replace(family.spec, density=density)))


@pytest.mark.parametrize("sign", [1, -1])
def test_known_constants_take_both_signs(sign):
    family = derive_case("signed constant")
    (m,) = family.spec.known
    one_sided = family.log_partition + sp.log(sign * m) - sp.log(sp.Abs(m))
    assert "log-partition" in list_failed_checks(corrupt_family(family, log_partition=one_sided))


@pytest.mark.parametrize("name", [name for name in (*CATALOG, *TYPED) if name not in NOT_CLOSED])
def test_closed_forms_are_proved(name):
    assert {check.name for check in verify_family(derive_case(name)) if check.status == "proved"} >= CORE_CHECKS


@pytest.mark.slow
@pytest.mark.parametrize("name", catalog.list_spec_paths())
def test_catalog_is_proved(name):
    family = derive_case(name)
    expected = CORE_CHECKS if family.log_partition is not None else {"nonnegativity", "mass", "canonical form"}
    assert {check.name for check in verify_family(family) if check.status == "proved"} >= expected


def test_details_cite_the_standard_result():
    (mass,) = (check for check in verify_family(derive_case("multinomial")) if check.name == "mass")
    assert (mass.method, mass.detail) == ("reduction", "reduced to the multinomial theorem (DLMF 26.4.9)")


def test_consequences_of_an_unproved_log_partition_are_not_proved():
    family = derive_family(make_spec("exp(t x) sin(pi t)/(pi (1 + exp(x)))", "x in reals", "0 < t < 1"))
    check = Check("log-partition", Status.NUMERIC, Method.ENCLOSURE, "")
    (mean,) = (c for c in verify_family(family) if c.name == "mean")
    assert (mean.status, limit_to_premises(mean, [check]).status) == ("proved", "numeric")


def test_a_tail_is_weighed_beyond_where_sinh_overflows():
    spec = make_spec("exp(-b*x)*sinh(x)", "x > 0", "b > 1", normalize=True)
    (x,), (b,) = spec.variables, spec.parameters
    (mean,) = expectations(spec, {b: mp.mpf(1.001)}, [x])
    assert mean.value == pytest.approx(2 * 1.001 / (1.001**2 - 1), rel=1e-9)
