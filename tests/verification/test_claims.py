"""Claims are checked in their author's convention, and the correction of a false one is true."""

import json
import tomllib
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import sympy as sp

import expfam_sym
from expfam_sym.cli import main
from expfam_sym.parsing.load import load_spec
from expfam_sym.pipeline import check_job, get_verified_family
from expfam_sym.verification.claims.check import check_claims

CASES = Path(__file__).parents[1] / "cases"
SOURCES, CATALOG, COURSE = (
    tomllib.loads((CASES / f"{name}.toml").read_text("utf-8")) for name in ("claims", "catalog_claims", "course_claims")
)


@cache
def get_family(source):
    return get_verified_family(load_spec(source))


def check_source_claims(source, *claims):
    return check_claims(*get_family(source), claims)


@pytest.mark.parametrize("name", SOURCES)
def test_sources_and_their_corrections(name):
    case = SOURCES[name]
    source = CASES / "families" / f"{case['family']}.toml"
    outcome = check_source_claims(source, *case["claims"])
    assert outcome.verdict == ("holds" if case["holds"] else "false")
    if not outcome:
        assert all(claim.counterexample for claim in outcome.claims if claim.status == "false")
        assert check_source_claims(
            source, *(f"{claim.name} = {claim.correct or claim.formula}" for claim in outcome.claims)
        )


@pytest.mark.parametrize("name", CATALOG | COURSE)
def test_false_claims_are_named(name):
    case = (CATALOG | COURSE)[name]
    outcome = check_source_claims(case["family"], *case["claims"])
    assert [claim.name for claim in outcome.claims if claim.status not in ("proved", "numeric")] == case["wrong"]
    assert outcome.verdict == ("false" if case["wrong"] else "holds")


def test_convention_is_reported():
    outcome = check_source_claims("gamma", "theta = [beta, alpha]")
    assert outcome.convention == {"T": "[-x, log(x)]", "theta": "[beta, alpha]", "h": "1/x"}
    assert "theta is shifted by [0, 1]" in outcome.differences[1]
    assert check_source_claims("categorical", "T = x").minimal is False


def test_claim_is_proved_only_by_an_identity_with_a_proved_result():
    family, checks = get_family("bernoulli")
    assert check_source_claims("bernoulli", "A = log(1 + e^theta)")["A"].status == "proved"
    unproved = [replace(item, status="numeric") if item.name == "log-partition" else item for item in checks]
    assert check_claims(family, unproved, ["A = log(1 + e^theta)"])["A"].status == "numeric"


@pytest.mark.parametrize(
    "claim",
    [
        "A = e^theta + floor(theta^2/10^100)",
        "A = e^theta + Piecewise((1, theta + sin(theta) + atan(theta) > 10^40), (0, True))",
    ],
)
def test_claim_with_a_breakpoint_that_is_not_located_is_undecided(claim):
    assert check_source_claims("poisson", claim).verdict == "undecided"


def test_python_takes_sympy():
    theta = sp.Symbol("theta")
    assert expfam_sym.check("poisson", {"A": sp.exp(theta)})
    assert expfam_sym.derive("poisson").check({"A": sp.exp(-theta)})["A"].correct == "exp(theta)"


@pytest.mark.parametrize(
    ("words", "status", "verdict"),
    [
        (["poisson", "--claim", "A = e^theta"], 0, "holds"),
        (["poisson", "--claim", "A = theta^2"], 1, "false"),
        (["1/b", "--var", "x in [0, b]", "--param", "b > 0", "--claim", "T = x"], 1, "false"),
        (["poisson", "--claim", "A = y"], 2, "invalid"),
        (["poisson", "--claim", "e^theta"], 2, "invalid"),
        (["poisson"], 2, "invalid"),
        (["poisson", "--claim", "Z = Product(1 + theta/j^2, (j, 1, oo))"], 3, "undecided"),
    ],
)
def test_exit_status(capsys, words, status, verdict):
    assert main(["check", *words, "--json"]) == status
    assert json.loads(capsys.readouterr().out)["verdict"] == verdict


def test_a_spec_file_keeps_its_claims(tmp_path):
    path = tmp_path / "wait.toml"
    path.write_text(
        'density = "r exp(-r x)"\nclaims = ["A = log(-theta)"]\n'
        '[variable]\nx = "(0, oo)"\n[parameters]\nr = "(0, oo)"\n'
    )
    assert expfam_sym.check(path).verdict == "false"


@pytest.mark.parametrize("separator", [", ", "; ", " and ", r", \quad ", ", where ", "\n"])
def test_one_text_holds_several_claims(separator):
    outcome = check_source_claims("normal", separator.join(["T = x, x^2", "η = μ/σ², −1/(2σ²)", "A = η1"]))
    assert [(c.name, c.status == "false") for c in outcome.claims] == [("T", False), ("theta", False), ("A", True)]


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ("T(x) = x", "the density is that of k, given lambda"),
        ("h(x) = 1/x!", "the density is that of k, given lambda"),
        ("A(η) = eη", r"is ambiguous: write e\^"),
        ("A = log(1 + 𝑒𝜂)", r"is ambiguous: write e\^"),
        ("theta2 = 1", "numbered from 1"),
        ("skewness = 1", "not for skewness"),
        ("mle = [1, 2]", "an estimate for each of lambda"),
    ],
)
def test_unreadable_claim_names_the_cause(claim, message):
    with pytest.raises(expfam_sym.InvalidSpec, match=message):
        check_source_claims("poisson", claim)


def test_answer_is_checked_past_an_unreadable_line():
    outcome = check_source_claims(
        "poisson", "T = k\nso the family is exponential\ntheta = log(\nlambda)\nA = e^(theta\nE[k] = 1/lambda"
    )
    assert [claim.status for claim in outcome.claims if claim.status not in ("proved", "numeric")] == [
        "unreadable",
        "unreadable",
        "false",
    ]
    assert (outcome.status, outcome.as_json()["first_wrong_line"]) == (1, 5)
    assert check_source_claims("poisson", "T = k", "A = e^(theta").status == 2


def test_first_wrong_line_is_that_of_the_wrong_block():
    outcome = check_source_claims("normal", "T = [x, x^2]", "theta1 = mu/sigma^2", "theta2 = 1/(2 sigma^2)")
    assert outcome.first_wrong.lines[0] == 3


@pytest.mark.parametrize(
    ("name", "claims", "slip"),
    [
        ("bernoulli", ["theta = p/(1 - p)"], "the logarithm is missing"),
        ("bernoulli", ["mean = 1/(1 + exp(theta))"], "the exponent theta has the wrong sign"),
        ("binomial", ["A = log(1 + e^theta)"], "a factor n is missing"),
        ("gamma", ["E[x] = alpha beta"], "beta should be 1/beta throughout"),
        ("normal", ["Var[x] = sigma"], "sigma should be sigma**2 throughout"),
        ("normal", ["entropy = log(2 pi sigma^2)/2"], "the term 1/2 is missing"),
        ("exponential", ["mle = (n - 1)/sum(x)"], "the term -1 should not be there"),
        ("exponential", ["KL = log(lambda_q/lambda) + lambda/lambda_q - 1"], "lambda and lambda_q are exchanged"),
        ("poisson", ["A = 2 e^theta", "mean = 2 e^theta"], "it follows from the A of line 1"),
    ],
)
def test_slip_is_named(name, claims, slip):
    assert check_source_claims(name, *claims).claims[-1].slip == slip


@pytest.mark.parametrize(
    ("name", "claim", "verdict"),
    [
        ("gamma", "A = loggamma(theta1) - theta1 log(-theta2)", "holds"),
        ("pareto", "Z = -x_m^theta/theta", "holds"),
        ("gamma", "A = loggamma(theta1 + 2) - (theta1 + 2) log(-theta2)", "false"),
        ("geometric", "A = -log(1 - exp(-3700) exp(theta))", "false"),
        ("exponential", "A = -log(1 - theta)", "false"),
    ],
)
def test_unclaimed_shift_is_accepted_only_if_it_removes_a_constant(name, claim, verdict):
    assert check_source_claims(name, claim).verdict == verdict


def test_natural_parameter_is_shown_as_eta_beside_a_parameter_theta():
    outcome = check_job(load_spec("f(x; θ) = θ e^(−θx), x > 0, θ > 0"), ["η = −θ"])
    assert outcome and str(outcome).splitlines()[0] == "eta = -theta"


def test_array_formula_with_a_wrong_factor_is_false_whatever_its_constant():
    assert (
        check_source_claims(
            "diagonal_normal", "A = k log(pi) - Sum(2 log(-theta2[i]) + theta1[i]^2/theta2[i], (i, 1, k))/2"
        ).verdict
        == "false"
    )
