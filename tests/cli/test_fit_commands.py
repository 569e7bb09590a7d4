"""`expfam fit` and `expfam glm`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from expfam_sym.cli import main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text("y,n,x,g,kind\n1,4,0,a,u\n3,4,0,a,v\n6,8,1,b,u\n4,8,1,b,v\n5,8,1,b,v\n")
    Path("new.csv").write_text("x,n,g\n1,16,b\n0,2,a\n")


@pytest.fixture
def run(capsys):
    def run(*words, status=0):
        assert main([*words, "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return run


def test_fit(run):
    result = run("fit", "binomial", "data.csv", "--column", "y", "--set", "n=10", "--plot")
    assert result["parameters"] == pytest.approx({"p": 0.38})
    assert result["standard_errors"] == pytest.approx({"p": np.sqrt(0.38 * 0.62 / 50)})
    assert (result["n"], result["aic"]) == (5, 2 - 2 * result["log_likelihood"])
    assert Path("fit.svg").read_text().count("<circle") == 6


@pytest.mark.parametrize("columns", [["--column", "y", "n"], ["--column", "y", "--column", "n"]])
def test_fit_a_vector(run, columns):
    assert run("fit", "multivariate_normal", "data.csv", *columns)["parameters"]["mu"] == pytest.approx([3.8, 6.4])


def test_fit_a_typed_curved_family(run):
    density = "exp(-(x - m)^2 / (2 m^2)) / (m sqrt(2 pi))", "--var", "x in reals", "--param", "m > 0"
    result = run("fit", density[0], "data.csv", *density[1:], "--column", "y")
    m = (np.sqrt(3.8**2 + 4 * 17.4) - 3.8) / 2
    assert_allclose([result["parameters"]["m"], result["standard_errors"]["m"]], [m, m / np.sqrt(15)], rtol=1e-6)


def test_glm_predicts_with_trials_from_a_column(run):
    result = run("glm", "binomial", "data.csv", "--formula", "y ~ C(g)", "--set", "n=n", "--predict", "new.csv")
    assert result["coefficients"] == pytest.approx({"Intercept": 0, "C(g)[T.b]": np.log(15 / 9)})
    assert result["standard_errors"]["Intercept"] == pytest.approx(np.sqrt(1 / 2))
    assert result["predictions"] == pytest.approx([10, 1])
    assert (result["link"], result["dispersion"], result["n"]) == ("logit", 1, 5)


def test_glm_with_classes(run):
    Path("three.csv").write_text("y\n" + "\n".join("abbcccc"))
    result = run("glm", "categorical", "three.csv", "--formula", "y ~ 1")
    assert result["coefficients"]["Intercept"] == pytest.approx({"b": np.log(2), "c": np.log(4)})


def test_glm_prints_a_summary_and_writes_residuals(capsys):
    assert main(["glm", "gamma", "data.csv", "--formula", "y ~ x", "--residuals", "out.csv"]) == 0
    assert capsys.readouterr().out.startswith("gamma regression, inverse link, 5 rows\n")
    table = pd.read_csv("out.csv", index_col="row")
    assert_allclose([table.fitted, table.pearson], [[2, 2, 5, 5, 5], [-0.5, 0.5, 0.2, -0.2, 0]], atol=1e-10)


@pytest.mark.parametrize(
    ("words", "status", "reason"),
    [
        (["glm", "bernoulli", "data.csv", "--formula", "x ~ n"], 1, "separation"),
        (["glm", "poisson", "data.csv", "--formula", "x ~ y", "--link", "identity"], 1, "row 1 reaches the boundary"),
        (["glm", "poisson", "data.csv", "--formula", "y ~ x + n"], 2, "collinear"),
        (
            ["glm", "normal_known_cv", "data.csv", "--formula", "y ~ x", "--block", "1", "--set", "c=1"],
            2,
            "full exponential family",
        ),
        (["glm", "normal", "data.csv", "--formula", "y ~ I(x + open('marker', 'w').write('a'))"], 2, "only columns"),
        (["glm", "normal", "data.csv", "--formula", "y ~ x", "--formula", "sigma: ~ x"], 2, "each must name"),
        (["glm", "normal", "data.csv", "--formula", "y ~ x", "--interval", "0.9"], 2, "needs --predict"),
        (["mixture", "normal", "data.csv", "--column", "y", "--components", "4"], 1, "collapsed"),
        (["fit", "bernoulli", "data.csv", "--column", "y"], 2, "row 2"),
        (["fit", "normal", "nowhere.csv"], 2, "no file"),
        (["fit", "binomial", "data.csv", "--column", "y", "--set", "n"], 2, "NAME=VALUE"),
        (["fit", "normal", "data.csv", "--column", "y", "--plot", "fit.png"], 2, "SVG"),
    ],
)
def test_exit_status(run, words, status, reason):
    assert reason in run(*words, status=status)["reason"]


def test_glm_on_named_parameters(run):
    formulas = "--formula", "mu: y ~ x", "--formula", "sigma: ~ x", "--link", "mu=log", "--compare", "mu: y ~ x"
    result = run(
        "glm", "normal", "data.csv", *formulas, "--predict", "new.csv", "--interval", "0.9", "--plot", "--profile"
    )
    deviations = np.array([np.sqrt(2 / 3), 1])
    assert_allclose(list(result["coefficients"].values()), np.log([2, 2.5, 1, deviations[0]]), atol=1e-9)
    assert result["model"] == ["y ~ normal(mu, sigma)", "log(mu) = b0 + b1 x", "log(sigma) = b2 + b3 x"]
    assert_allclose(result["prediction_upper"], [5, 2] + 1.6448536269514722 * deviations)
    assert result["lr_test"]["statistic"] == pytest.approx(5 * np.log(0.8) - 3 * np.log(2 / 3))
    assert Path("residuals.svg").read_text().count("<circle") == 10


def test_mixture(run):
    Path("counts.csv").write_text("k\n" + "\n".join(map(str, [1, 2, 3, 2, 100, 110])))
    result = run("mixture", "poisson", "counts.csv", "--column", "k", "--components", "2", "--hard", "--plot")
    assert_allclose([result["weights"], [c["lambda"] for c in result["components"]]], [[2 / 3, 1 / 3], [2, 105]])
    assert Path("mixture.svg").read_text().count("stroke-dasharray") == 2


def test_a_catalog_family_loads_no_sympy():
    program = """
import sys
from expfam_sym.cli import main
assert main(["fit", "gamma", "data.csv", "--column", "y", "--plot"]) == 0
assert main(["glm", "poisson", "data.csv", "--formula", "y ~ C(g)"]) == 0
assert main(["mixture", "poisson", "data.csv", "--column", "y", "--components", "1"]) == 0
print("sympy" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.endswith("False\n")
