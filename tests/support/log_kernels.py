"""Logarithms of densities, up to a constant, for the tests of quadrature and sampling."""

import numpy as np

from expfam_sym.kernels.precision import _DOUBLE as xp


def gamma_log_kernel(x, shape, scale):
    return (shape - 1) * (np.log(x) - np.log(scale)) - x / scale


def gaussian_log_kernel(x, mu, sigma):
    return -(((x - mu) / sigma) ** 2) / 2


def beta_log_kernel(x, a, b):
    return (a - 1) * np.log(x) + (b - 1) * np.log1p(-x)


def poisson_log_density(k, rate):
    return np.where(k == 0, -rate, -xp.deviance(k, rate) - xp.stirling(k) - np.log(2 * np.pi * k) / 2)


def zeta_log_kernel(k, s):
    return -s * np.log(k)


def quartic_log_kernel(x, a, b):
    return -((x * x - a * a) ** 2) + b * x
