"""A family's conjugate prior, as a density over the classical parameters, with χ and ν as its parameters."""

from dataclasses import dataclass
from functools import cached_property

import sympy as sp

from expfam_sym.compiler.likelihood import GeneralDensity
from expfam_sym.derivation.family import Family
from expfam_sym.derivation.integrals import Integral
from expfam_sym.derivation.prior import Prior, derive_prior
from expfam_sym.parsing.model import Spec
from expfam_sym.symbolic.arrays import Expr, get_shape
from expfam_sym.symbolic.domains import POSITIVE, REALS, Domain, Power
from expfam_sym.symbolic.normal_form import expand_log


@dataclass(frozen=True)
class ConjugateDensity(GeneralDensity):
    prior: Prior | None = None

    @cached_property
    def integral(self) -> Integral | None:
        return self.prior.integral if self.prior else None

    @cached_property
    def moments(self) -> dict[Expr, tuple[Expr | None, Expr | None]]:
        return dict.fromkeys(self.spec.variables, (None, None))


def create_conjugate_density(family: Family) -> ConjugateDensity | None:
    """Return None unless the prior's normaliser has a closed form."""
    prior, spec = derive_prior(family), family.spec
    if family.curved or prior.log_normaliser is None or prior.context is None:
        return None
    hyperparameters: dict[Expr, Domain] = {
        chi: Power(REALS, get_shape(chi)) if get_shape(chi) else REALS for chi in prior.totals
    }
    hyperparameters[prior.count] = POSITIVE
    prior_spec = Spec(f"{spec.name}_prior", prior.kernel, spec.parameters, hyperparameters, spec.known, normalize=True)
    log_kernel, zero = expand_log(prior.kernel, prior.context), sp.S.Zero
    return ConjugateDensity(
        prior_spec,
        prior.context,
        (),
        log_kernel,
        log_kernel,
        zero,
        prior.log_normaliser,
        conditions=prior.conditions,
        prior=prior,
    )
