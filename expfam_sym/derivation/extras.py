"""The results beyond the canonical form and its dual: cumulants, samples, the GLM view and the conjugate prior."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from expfam_sym.derivation.cumulants import Cumulants, derive_cumulants
from expfam_sym.derivation.direct_sum import ShiftedSum, derive_shifted_sum
from expfam_sym.derivation.family import Family
from expfam_sym.derivation.glm_view import Glm, derive_glm
from expfam_sym.derivation.minimality import derive_minimality_conditions
from expfam_sym.derivation.prior import Prior, derive_prior
from expfam_sym.derivation.sample import Sample, derive_sample


class Extras:
    """Each result is derived when it is first asked for."""

    def __init__(self, family: Family) -> None:
        self.family = family

    @cached_property
    def minimality_conditions(self) -> tuple[Any, ...] | None:
        return derive_minimality_conditions(self.family)

    @cached_property
    def cumulants(self) -> Cumulants | None:
        return derive_cumulants(self.family)

    @cached_property
    def shifted_sum(self) -> ShiftedSum | None:
        return derive_shifted_sum(self.family)

    @cached_property
    def sample(self) -> Sample:
        return derive_sample(self.family)

    @cached_property
    def glm(self) -> Glm | None:
        return derive_glm(self.family)

    @cached_property
    def prior(self) -> Prior:
        return derive_prior(self.family)


def get_extras(family: Family) -> Extras:
    """Return the one `Extras` of `family`, so that what is printed is what was verified."""
    cached = family.context.cache.get(Extras)
    if cached is None or cached.family is not family:
        cached = family.context.cache[Extras] = Extras(family)
    return cached


def _key_by_name(pairs: dict[Any, Any]) -> dict[str, Any]:
    return {str(getattr(key, "name", key)): value for key, value in pairs.items()}


# The public name of each result: the part of `Extras` that holds it, and how to read it from there.
RESULTS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "minimality_conditions": ("minimality_conditions", lambda conditions: conditions),
    "mgf_arguments": ("cumulants", lambda c: c.arguments),
    "cgf": ("cumulants", lambda c: c.cgf),
    "mgf": ("cumulants", lambda c: c.mgf),
    "variable_mgf": ("cumulants", lambda c: c.variable_mgf and c.variable_mgf[2]),
    "third_cumulants": ("cumulants", lambda c: c.higher.get(3)),
    "fourth_cumulants": ("cumulants", lambda c: c.higher.get(4)),
    "sample_size": ("sample", lambda s: s.size),
    "sample_averages": ("sample", lambda s: s.averages),
    "log_likelihood": ("sample", lambda s: s.log_likelihood),
    "likelihood_equations": ("sample", lambda s: s.equations or None),
    "estimates": ("sample", lambda s: _key_by_name(s.estimates) or None),
    "remaining_equations": ("sample", lambda s: s.remaining if s.equations else None),
    "likelihood_roots": ("sample", lambda s: s.roots or None),
    "cramer_rao": ("sample", lambda s: s.bound),
    "response": ("glm", lambda g: g.response),
    "link": ("glm", lambda g: g.link),
    "inverse_link": ("glm", lambda g: g.inverse_link),
    "variance_function": ("glm", lambda g: g.variance),
    "unit_deviance": ("glm", lambda g: g.deviance),
    "margin": ("glm", lambda g: g.margin),
    "dispersion_form": (
        "glm",
        lambda g: (
            (d := g.dispersion) and _key_by_name({g.theta: d.natural, d.symbol: d.value, "b": d.cumulant, "c": d.rest})
        ),
    ),
    "prior_update": ("prior", lambda p: _key_by_name(p.update)),
    "prior_log_kernel": ("prior", lambda p: p.log_kernel),
    "prior_kernel_classical": ("prior", lambda p: p.kernel),
    "prior_log_normaliser": ("prior", lambda p: p.log_normaliser),
    "prior_conditions": ("prior", lambda p: None if p.log_normaliser is None else p.conditions),
    "log_marginal_likelihood": ("prior", lambda p: p.log_marginal),
}


def get_extra_result(family: Family, name: str) -> Any:
    """Return one of `RESULTS`: an expression, a tuple or dict of them, or None if it has no closed form."""
    attribute, read = RESULTS[name]
    group = getattr(get_extras(family), attribute)
    return None if group is None else read(group)


def collect_extra_results(family: Family) -> dict[str, Any]:
    return {name: get_extra_result(family, name) for name in RESULTS}
