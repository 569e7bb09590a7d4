import json

import pytest

from expfam_sym.derivation.canonical import derive_family
from expfam_sym.errors import InvalidSpec, NotExponentialFamily, Undecided
from expfam_sym.parsing.fixing import fix_parameters
from expfam_sym.parsing.load import load_spec
from expfam_sym.pipeline import derive_and_verify

from support.families import CASES, list_case_names, load_family, make_spec, matches_formula


def get_error(name):
    with pytest.raises(NotExponentialFamily) as caught:
        load_family(name)
    return caught.value


@pytest.mark.parametrize("name", list_case_names("not_exponential"))
def test_fixes_are_the_smallest_and_they_work(name):
    error = get_error(name)
    assert sorted(map(sorted, error.fixes)) == sorted(
        map(sorted, json.loads((CASES / f"{name}.json").read_text())["fixes"])
    )
    for names in error.fixes:
        assert derive_family(fix_parameters(error.obstruction.spec, names)).verdict == "full"


def test_the_laplace_can_be_shifted():
    (shift,) = get_error("laplace").obstruction.shifts
    family = derive_and_verify(shift.spec)[0]
    assert matches_formula(family, shift.spec.density, "exp(-|t|/b)/(2 b)")


@pytest.mark.parametrize("name", list_case_names("invalid"))
def test_what_is_no_density_is_rejected(name):
    with pytest.raises(InvalidSpec):
        derive_and_verify(load_spec(str(CASES / f"{name}.toml")))


@pytest.mark.parametrize(
    ("density", "domain", "order"),
    [
        ("exp(-(x - m)^16)", "reals", 15),
        ("exp(-abs(x - m)^4)", "reals", 3),
        ("exp(Sum(cos(j (x - m)), (j, 1, 8)))", "(-pi, pi]", 16),
        ("exp(Sum(cos(x - m)^j, (j, 1, 3)))", "(-pi, pi]", 6),
        ("Product(exp(-(x - m)^(2 j)), (j, 1, 3))", "reals", 5),
    ],
)
def test_expansion_separates_a_family_of_high_order(density, domain, order):
    assert len(derive_family(make_spec(density, f"x in {domain}", f"m in {domain}", normalize=True)).blocks) == order


def test_a_finite_support_of_unknown_size_is_never_rejected():
    density = "binomial(n, k)*beta(k + a, n - k + b)/beta(a, b)"
    with pytest.raises(Undecided, match="finite support"):
        derive_family(make_spec(density, "k in {0, 1, ..., n}", "a > 0;b > 0", "n in {1, 2, ...}"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("density", "variable", "limit"),
    [
        ("exp(-b*(x - 1)^2 - (x - b)^202)", "x in reals", "200 statistics"),
        ("exp(-b sum(x[i]^4 + x[i], (i, 1, 65)))", "x in reals^65", "is 64"),
    ],
)
def test_a_limit_of_the_engine_is_named(density, variable, limit):
    with pytest.raises(Undecided, match=limit):
        derive_and_verify(make_spec(density, variable, "b > 0", normalize=True))


def test_constraints_between_angles_are_verified():
    family, _ = derive_and_verify(
        make_spec("exp(cos(x - m) + cos(2 (x - m)))", "x in (-pi, pi]", "m in (-pi, pi]", normalize=True)
    )
    assert family.curved and len(family.constraints) == 4
