"""The divergence between nearby distributions, from the derivatives of θ and μ on the line from one to the other."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.kernels.blocks import _flatten_blocks, _get_core_shapes
from expfam_sym.kernels.precision import Array, _Function


@functools.cache
def _make_gauss_rule() -> tuple[Array, Array, Array, Array]:
    """Return nodes and weights on (0, 1), and matrices for the integral to each node and the last Legendre terms."""
    legendre = np.polynomial.legendre
    nodes, weights = legendre.leggauss(7)
    analysis = np.linalg.inv(legendre.legvander(nodes, 6))
    integrator = legendre.legvander(nodes, 7) @ legendre.legint(analysis, lbnd=-1) / 2
    return (nodes + 1) / 2, weights / 2, integrator, analysis[-2:]


def _integrate_divergence(
    xp: Any, compute_slopes: _Function, count: int, *inputs: Array, ranks: Sequence[int] = ()
) -> tuple[Array, Array]:
    """KL(p ‖ q) = ∫₀¹ θ′(t)·(μ(t) − μ(0)) dt, in which nothing cancels as q nears p.

    The inputs are the `count` coordinates of p, those of q, and the known constants.
    `compute_slopes(xp, *point, *direction, *known)` gives the blocks of θ′ and then of μ′.
    """
    if xp.eps < 1e-25:
        raise NotImplementedError("the rule has only the digits of a float64")
    nodes, weights, integrator, last = _make_gauss_rule()
    args = [np.expand_dims(x, -1 - ranks[n] if ranks else -1) for n, x in enumerate(inputs)]
    starts, steps = args[:count], list(map(np.subtract, args[count : 2 * count], args))
    points: list[Array] = []
    is_near: Array = True
    for n, (start, step) in enumerate(zip(starts, steps, strict=True)):
        points.append(start + (nodes.reshape(-1, *[1] * ranks[n]) if ranks else nodes) * step)
        is_short = 4 * abs(step) < 1 + abs(start)  # on a long line the nodes could step over a peak
        is_near = is_near & is_short.all(tuple(range(-1 - ranks[n], 0)) if ranks else -1)
    values, error_bounds = compute_slopes(xp, *points, *steps, *args[2 * count :])
    if ranks:  # those of the inputs are followed by those of θ's blocks
        cores = _get_core_shapes(values, 2 * tuple(ranks[len(inputs) :]))
        flat = _flatten_blocks([*values, *error_bounds, nodes], [*cores, *cores, ()])
    else:
        flat = np.moveaxis(np.array(np.broadcast_arrays(*values, *error_bounds, nodes)), 0, -1)
    theta, mu, theta_error, mu_error = np.split(flat[..., :-1], 4, -1)
    with np.errstate(under="ignore"):
        a, b = weights @ abs(theta), weights @ abs(mu)
        # Gauss's rule is exact to twice the degree of the last terms, so its error is about their square.
        truncation = sum((abs(last @ slope).sum(-2) / (size + 1e-300)) ** 2 for slope, size in ((theta, a), (mu, b)))
        error_bound = a * b * (truncation + 1e-15) / xp.eps + a * (weights @ mu_error) + b * (weights @ theta_error)
    return (weights @ (theta * (integrator @ mu))).sum(-1), np.where(is_near, error_bound.sum(-1), np.inf)
