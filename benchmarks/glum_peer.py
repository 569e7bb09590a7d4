# /// script
# requires-python = ">=3.12,<3.15"
# dependencies = ["glum>=3.4"]
# ///
"""Time glum for benchmarks/glm.py, in an environment of its own, since glum has no build for Python 3.15.

It answers pickled requests on standard input. It also holds the code that both environments share.
"""

import pickle
import sys
import time
import warnings

import numpy as np
from threadpoolctl import threadpool_limits


def add_standard_errors(family, X, y, beta, with_errors):
    """Return beta and, if asked, its standard errors: in one pass, by chunks that stay in cache."""
    if not with_errors:
        return (beta,)
    information, pearson, chunk_size = 0, 0, 2**17 // X.shape[1]
    for start in range(0, len(X), chunk_size):
        chunk = X[start : start + chunk_size]
        mean = np.exp(chunk @ beta)
        if family == "gamma":
            pearson += np.sum((y[start : start + chunk_size] / mean - 1) ** 2)
        else:
            chunk = chunk * (np.sqrt(mean) if family == "poisson" else np.sqrt(mean) / (1 + mean))[:, None]
        information = information + chunk.T @ chunk
    dispersion = pearson / (len(X) - len(beta)) if family == "gamma" else 1
    return beta, np.sqrt(dispersion * np.linalg.inv(information).diagonal())


def time_calls(function, arguments, repeats=1):
    """Return the CPU time of one call, and its result."""
    start = time.process_time()
    for _ in range(repeats):
        result = function(*arguments)
    return (time.process_time() - start) / repeats, result


def serve_requests():
    import glum

    def fit_glum(family, X, y, with_errors, tolerance):
        name = "binomial" if family == "logistic" else family
        model = glum.GeneralizedLinearRegressor(family=name, alpha=0, fit_intercept=False, gradient_tol=tolerance)
        return add_standard_errors(family, X, y, model.fit(X, y).coef_, with_errors)

    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        while sys.stdin.buffer.peek(1):
            arguments, repeats = pickle.load(sys.stdin.buffer)
            pickle.dump(time_calls(fit_glum, arguments, repeats), sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve_requests()
