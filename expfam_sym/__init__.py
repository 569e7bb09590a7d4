"""Exponential families, derived from a density."""

from expfam_sym.api import check, derive, fit_data, fit_glm, fit_mixture, glm, module_for, posterior
from expfam_sym.errors import ExpfamError, InvalidSpec, NotExponentialFamily, Undecided

__all__ = [
    "ExpfamError",
    "InvalidSpec",
    "NotExponentialFamily",
    "Undecided",
    "check",
    "derive",
    "fit_data",
    "fit_glm",
    "fit_mixture",
    "glm",
    "module_for",
    "posterior",
]
