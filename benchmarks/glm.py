"""Time regressions and a mixture against glum, scikit-learn and statsmodels: `python benchmarks/glm.py [WORD]`.

One thread, CPU time, the least of several interleaved runs. Each peer runs at the loosest of its tolerances at which
it comes within a thousandth of a standard error of our result; `--agreement 1e-6` holds it to our accuracy instead.
scikit-learn has no standard errors and glum's are slow, so both get them by the fastest NumPy that we know.
"""

import argparse
import pickle
import subprocess
import warnings
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from glum_peer import add_standard_errors, time_calls
from scipy.special import expit
from sklearn import linear_model
from sklearn.mixture import GaussianMixture
from statsmodels.othermod.betareg import BetaModel
from threadpoolctl import threadpool_limits
from uv import find_uv_bin

from expfam_sym import fit_glm, fit_mixture
from expfam_sym.api import load_likelihood_module
from expfam_sym.generated import bernoulli, gamma, poisson

NEGATIVE_BINOMIAL = {
    "density": "gamma(k + r) / (k! gamma(r)) * (r/(r + m))^r (m/(r + m))^k",
    "variable": {"k": "{0, 1, ...}"},
    "parameters": {"m": "(0, oo)", "r": "(0, oo)"},
}
ROUND_COUNT = 5
COMMON, ALL = ("poisson", "logistic"), ("poisson", "logistic", "gamma")

# The name, the rows, the columns, the kind of columns, the families, and the ratio to reach.
CASES = [
    ("1e6 × 20", 1_000_000, 20, "independent", COMMON, 4),
    ("1e5 × 200", 100_000, 200, "independent", COMMON, 2),
    ("500 × 5", 500, 5, "independent", COMMON, 2),
    ("3e5 × 30, rare dummies and correlated columns", 300_000, 30, "rare", COMMON, 2),
    ("1e5 × 200, correlated columns", 100_000, 200, "correlated", COMMON, 1),
    ("1e5 × 50", 100_000, 50, "independent", ALL, 1),
    ("5000 × 10", 5000, 10, "independent", ALL, 1),
]


def simulate_glm(family: str, n: int, p: int, kind: str) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(n + p)
    X = rng.standard_normal((n, p))
    if kind == "correlated":  # by 0.8 with the next, 0.64 with the one after, ...
        for j in range(1, p):
            X[:, j] = 0.8 * X[:, j - 1] + 0.6 * X[:, j]
    if kind == "rare":
        X = 0.3 * X + 0.95 * rng.standard_normal((n, 1))
        X[:, -10:] = rng.random((n, 10)) < np.geomspace(1e-4, 1e-2, 10)
    X[:, 0] = 1
    eta = X @ (rng.standard_normal(p) * 0.6 / np.sqrt(p))
    if family == "gamma":
        return X, rng.gamma(3, np.exp(eta) / 3)
    return X, (rng.poisson(np.exp(eta)) if family == "poisson" else rng.random(n) < expit(eta)).astype(float)


def fit_expfam(family, X, y, with_errors):
    module = {"poisson": poisson, "logistic": bernoulli, "gamma": gamma}[family]
    result = fit_glm(module, X, y, link="log" if family == "gamma" else None)
    return (result.params, result.bse) if with_errors else (result.params,)


def fit_scikit_learn(solver, family, X, y, with_errors, tolerance):
    estimator = {
        "poisson": partial(linear_model.PoissonRegressor, alpha=0),
        "logistic": partial(linear_model.LogisticRegression, alpha=0),
        "gamma": partial(linear_model.GammaRegressor, alpha=0),
    }[family]
    model = estimator(solver=solver, fit_intercept=False, tol=tolerance, max_iter=200).fit(X, y)
    return add_standard_errors(family, X, y, model.coef_.ravel(), with_errors)


@cache
def start_glum_process():
    command = [find_uv_bin(), "run", "--quiet", "--no-project", Path(__file__).with_name("glum_peer.py")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def time_glum(arguments, repeats=1):
    process = start_glum_process()
    pickle.dump((arguments, repeats), process.stdin)
    process.stdin.flush()
    return pickle.load(process.stdout)


def fit_statsmodels(family, X, y, with_errors, tolerance):
    if family == "gamma":
        result = sm.GLM(y, X, sm.families.Gamma(sm.families.links.Log()), hasconst=True).fit(tol=tolerance)
    else:  # these classes are faster than its GLM
        model = sm.Poisson if family == "poisson" else sm.Logit
        result = model(y, X, check_rank=False, hasconst=True).fit(disp=0, tol=tolerance)
    return (result.params, result.bse) if with_errors else (result.params,)


GLM_PEERS = {
    "scikit-learn (lbfgs)": partial(time_calls, partial(fit_scikit_learn, "lbfgs")),
    "scikit-learn (newton-cholesky)": partial(time_calls, partial(fit_scikit_learn, "newton-cholesky")),
    "glum": time_glum,
    "statsmodels": partial(time_calls, fit_statsmodels),
}


def compare_times(fit, peers, arguments, is_accurate, repeats=1):
    """Return our time, the fastest peer that reaches an accurate result, and its time."""
    runs, first_times = {}, {}
    for name, peer in peers.items():
        for tolerance in 10.0 ** -np.arange(1, 13):
            seconds, result = peer((*arguments, tolerance))
            if is_accurate(result):
                runs[name], first_times[name] = partial(peer, (*arguments, tolerance)), seconds
                break
            if seconds > 0.1 and seconds > 2 * min(first_times.values(), default=np.inf):
                break  # it would only get slower
    if not runs:
        raise AssertionError("no peer agrees with our result")
    runs = {
        name: run for name, run in runs.items() if repeats > 1 or first_times[name] < 1.5 * min(first_times.values())
    }
    runs["expfam"] = partial(time_calls, fit, arguments)
    best = dict.fromkeys(runs, np.inf)
    for _ in range(ROUND_COUNT):
        for name, run in runs.items():
            best[name] = min(best[name], run(repeats)[0])
    return best.pop("expfam"), min(best, key=best.get), min(best.values())


def create_agreement_test(coefficients, errors, agreement):
    return lambda result: all(
        np.max(abs(a - b) / errors) < agreement for a, b in zip(result, (coefficients, errors), strict=False)
    )


def compare_glm(family, n, p, kind, with_errors, agreement):
    X, y = simulate_glm(family, n, p, kind)
    is_accurate = create_agreement_test(*fit_expfam(family, X, y, True), agreement)
    return compare_times(fit_expfam, GLM_PEERS, (family, X, y, with_errors), is_accurate, 20 if X.size < 1e5 else 1)


def compare_named_parameters(family, agreement):
    """Both sides give the standard errors of a regression on 1e5 rows and 5 columns."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(100_000), rng.standard_normal((100_000, 4))])
    eta = X @ [0.6, 0.3, -0.2, 0.1, 0]
    source, parameter, y, model, indices = {
        "beta": ("beta_mean_precision", "mu", rng.beta(8 * expit(eta), 8 * expit(-eta)), BetaModel, slice(5)),
        "negative binomial": (
            NEGATIVE_BINOMIAL,
            "m",
            rng.negative_binomial(2, 2 / (2 + np.exp(eta))),
            sm.NegativeBinomial,
            slice(5),
        ),
        "zero-inflated": (
            "zero_inflated_poisson",
            "lambda",
            rng.poisson(np.exp(eta)) * (rng.random(len(X)) > 0.3),
            sm.ZeroInflatedPoisson,
            slice(1, 6),
        ),
    }[family]
    module = load_likelihood_module(source)

    def fit():
        result = fit_glm(module, {parameter: X}, y)
        return result.params, result.bse

    def fit_peer(method, tolerance):
        result = model(y, X).fit(
            method=method, disp=0, maxiter=200, **{"gtol" if method == "bfgs" else "tol": tolerance}
        )
        return result.params[indices], result.bse[indices]

    coefficients, errors = fit()
    # Our standard errors may come from the expected information, so only the coefficients are compared.
    is_close = create_agreement_test(coefficients, errors, agreement)
    peers = {f"statsmodels ({method})": partial(time_calls, partial(fit_peer, method)) for method in ("bfgs", "newton")}
    return compare_times(fit, peers, (), lambda result: is_close(result[:1]))


def compare_mixture():
    """Five overlapping components. scikit-learn makes one start, and must come within 0.1 of our log-likelihood."""
    rng = np.random.default_rng(0)
    x = np.vstack(
        [
            rng.standard_normal((20_000, 10)) @ (np.eye(10) + 0.2 * rng.standard_normal((10, 10)))
            + 1.5 * rng.standard_normal(10)
            for _ in range(5)
        ]
    )

    def fit():
        return fit_mixture("multivariate_normal", x, 5, rng=0).log_likelihood

    def fit_peer(tolerance):
        return GaussianMixture(5, tol=tolerance, max_iter=1000, random_state=0).fit(x)

    log_likelihood = fit()
    peers = {"scikit-learn": partial(time_calls, fit_peer)}
    return compare_times(fit, peers, (), lambda model: model.score(x) * len(x) > log_likelihood - 0.1)


def measure_rows(only: str = "", agreement: float = 1e-3) -> Iterator[tuple[str, float, str, float, float]]:
    """Yield what was timed, our seconds, the best peer, its seconds, and the target ratio."""
    comparisons = [
        (f"{family} GLM, {design}, {output}", partial(compare_glm, family, n, p, kind, with_errors, agreement), target)
        for design, n, p, kind, families, target in CASES
        for family in families
        for with_errors, output in enumerate(("coefficients", "standard errors"))
    ]
    for family in ("beta", "negative binomial", "zero-inflated"):
        comparisons.append((f"{family} regression, 1e5 × 5", partial(compare_named_parameters, family, agreement), 10))
    for name, compare, target in [*comparisons, ("Gaussian mixture, 1e5 × 10", compare_mixture, 2)]:
        if only in name:
            with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
                figures = compare()
            yield name, *figures, target


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="time the rows whose name contains this")
    parser.add_argument("--agreement", type=float, default=1e-3, help="in standard errors")
    for name, seconds, peer, peer_seconds, target in measure_rows(**vars(parser.parse_args())):
        ratio = f"{peer_seconds / seconds:4.1f}× (target {target}×)"
        print(f"{name:62} {1e3 * seconds:8.2f} ms  {peer:31} {1e3 * peer_seconds:8.2f} ms  {ratio}", flush=True)
