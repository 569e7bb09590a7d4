"""The numeric runtime. The catalog's modules import it; a standalone module copies the definitions that it uses."""

# Defining a primitive is what makes it available as `xp.name`.
from expfam_sym.kernels import bessel, elementary, gamma, linalg, special

__all__ = ["bessel", "elementary", "gamma", "linalg", "special"]
