"""Fits, regressions, mixtures and posteriors, from a generated module and data. Nothing here imports SymPy."""

from expfam_sym.stats.conjugate import Conjugate, Posterior, posterior
from expfam_sym.stats.fit import Fit, fit_data
from expfam_sym.stats.mixture import Mixture, fit_mixture
from expfam_sym.stats.regression.arrays_interface import fit_glm
from expfam_sym.stats.regression.formula_interface import glm
from expfam_sym.stats.regression.result import Regression

__all__ = [
    "Conjugate",
    "Fit",
    "Mixture",
    "Posterior",
    "Regression",
    "fit_data",
    "fit_glm",
    "fit_mixture",
    "glm",
    "posterior",
]
