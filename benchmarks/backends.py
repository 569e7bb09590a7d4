"""The accuracy of the JAX and PyTorch modules against NumPy's, as a Markdown table.

python benchmarks/backends.py jax|torch [NAME...]
"""

import sys

import numpy as np

from expfam_sym.compiler.backends import generate_traced_body
from expfam_sym.compiler.module import generate_body
from expfam_sym.derivation.canonical import derive_family
from expfam_sym.loader import load_module
from expfam_sym.parsing.load import load_spec

COUNT = 500
rng = np.random.default_rng(0)


def draw_log_uniform(lo, hi):
    return np.exp(rng.uniform(np.log(lo), np.log(hi), COUNT))


def draw_covariances():
    a = rng.normal(size=(COUNT, 3, 6))
    return (a @ a.swapaxes(1, 2)).astype(np.float32)


MEMBERS = {
    "normal": lambda: (rng.normal(size=COUNT), draw_log_uniform(1e-1, 1e2)),
    "bernoulli": lambda: (rng.uniform(size=COUNT),),
    "poisson": lambda: (draw_log_uniform(1e-2, 1e5),),
    "gamma": lambda: (draw_log_uniform(0.3, 1e4), draw_log_uniform(1e-2, 1e2)),
    "beta": lambda: (draw_log_uniform(1, 1e3), draw_log_uniform(1, 1e3)),
    "von_mises": lambda: (rng.uniform(-3, 3, COUNT), draw_log_uniform(1e-4, 1e3)),
    "continuous_bernoulli": lambda: (0.5 + rng.choice([-1, 1], COUNT) * draw_log_uniform(1e-6, 0.49),),
    "multivariate_normal": lambda: (rng.normal(size=(COUNT, 3)), draw_covariances()),
}


def load_framework(backend):
    """How to make an array, and the elementwise values and gradients of a function."""
    if backend == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        array, vjp, run = jax.numpy.asarray, jax.vjp, jax.jit
    else:
        import torch

        array, vjp, run = torch.tensor, torch.func.vjp, lambda function: function

    def differentiate(function, fixed, moving, dtype):
        def compute_value_and_gradient(fixed, moving):
            value, pull = vjp(lambda *at: function(*fixed, *at), *moving)
            return value, pull(0 * value + 1)

        value, slopes = run(compute_value_and_gradient)(
            *([array(np.asarray(x, dtype)) for x in group] for group in (fixed, moving))
        )
        return np.asarray(value, float), [np.asarray(slope, float) for slope in slopes]

    return differentiate


def to_blocks(value):
    return value if isinstance(value, tuple) else (value,)


def compute_max_error(found, expected):
    pairs = zip(found, expected, strict=True)
    return max(
        np.max(abs(a - b) / (1 + abs(b).reshape(COUNT, -1).max(1).reshape(-1, *[1] * (b.ndim - 1)))) for a, b in pairs
    )


def compile_modules(name, backend):
    family = derive_family(load_spec(name))
    return load_module(generate_body(family), name), load_module(generate_traced_body(family, backend)[0], name)


def measure_errors(name, backend, differentiate):
    plain, traced = compile_modules(name, backend)

    def round_to_float32(arrays):  # so that both precisions see the same inputs
        return tuple(np.asarray(x, np.float32).astype(float) for x in arrays)

    p, q = round_to_float32(MEMBERS[name]()), round_to_float32(MEMBERS[name]())
    (x,), n = round_to_float32([plain.sample(*p, rng=rng)]), len(p)
    means = to_blocks(plain.to_mean(plain.to_natural(*p)))

    def exact_slopes(at, weights):
        """The gradient of θ·(weights − μ), which is that of log f for weights T(x), and of −KL for weights μ."""
        gaps = [w - m for w, m in zip(weights, to_blocks(plain.to_mean(plain.to_natural(*at))), strict=True)]

        def paired(*args):
            terms = zip(args[: len(gaps)], to_blocks(traced.to_natural(*args[len(gaps) :])), strict=True)
            return sum((gap * theta).reshape(COUNT, -1).sum(-1) for gap, theta in terms)

        return differentiate(paired, gaps, at, float)[1]

    cases = [
        (traced.logpdf, [x], p, plain.logpdf(x, *p), exact_slopes(p, to_blocks(plain.statistics(x)))),
        (lambda *at: -traced.kl(at[:n], at[n:]), p, q, -plain.kl(p, q), exact_slopes(q, means)),
    ]
    cells = []
    for dtype in (np.float64, np.float32):
        found = [(differentiate(f, fixed, moving, dtype), value, slopes) for f, fixed, moving, value, slopes in cases]
        cells.append(max(compute_max_error([got[0]], [value]) for got, value, _ in found))
        cells.append(max(compute_max_error(got[1], slopes) for got, _, slopes in found))
    print(f"| `{name}` | {' | '.join(f'{cell:.0e}' for cell in cells)} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] in (["jax"], ["torch"]):
        print("| family | float64 value | float64 gradient | float32 value | float32 gradient |")
        for name in sys.argv[2:] or MEMBERS:
            measure_errors(name, sys.argv[1], load_framework(sys.argv[1]))
    else:
        sys.exit(__doc__)
