"""The Python interface. SymPy is loaded only by what has to derive."""

import inspect
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from os import PathLike
from types import ModuleType
from typing import Any

lazy import sympy as sp

from expfam_sym import catalog
from expfam_sym.errors import append_to_errors
from expfam_sym.loader import import_module, load_module, make_picklable
from expfam_sym.worker import DEFAULT_TIMEOUT, run_with_timeout
lazy from expfam_sym import pipeline, stats
lazy from expfam_sym.parsing.files import describe_reading
lazy from expfam_sym.parsing.load import load_fixed_spec, load_spec
lazy from expfam_sym.parsing.model import Spec
lazy from expfam_sym.result import Derivation
lazy from expfam_sym.stats import Fit, Mixture, Posterior, Regression
lazy from expfam_sym.verification.claims.outcome import Outcome
lazy from expfam_sym.verification.claims.statements import collect_claim_texts


def derive(
    density: Any,
    variable: Any = None,
    parameters: Any = None,
    known: Any = None,
    *,
    fix: str | Sequence[str] = (),
    timeout: float = DEFAULT_TIMEOUT,
    **options: Any,
) -> Derivation:
    """Derive and verify the exponential-family form of a density.

    Parameters
    ----------
    density : str, path, mapping, SymPy expression or sympy.stats variable
        A formula, a catalog name, a spec file, or a mapping with the keys of a spec file.
    variable, parameters, known : mapping, str or sequence, optional
        The domain of each name in a formula, as in ``{"x": "(0, oo)"}`` or ``"a, b > 0"``.
    fix : str or sequence of str, optional
        Parameters to make known (``"sigma"``), or to replace by a value (``"sigma = 2 mu"``).
    timeout : float, optional
        The limit on wall-clock time in seconds, for this call and for each method of the result.
    **options
        The other keys of a spec: `name`, `title`, `normalize`, `statistics`, `carrier` and `transform`.

    Returns
    -------
    Derivation
        The results as SymPy expressions, with `compile`, `latex` and `check`.

    Raises
    ------
    NotExponentialFamily
        With the argument, and the parameters to fix.
    InvalidSpec
        If the input cannot be read, or is not a density.
    Undecided
        After a timeout, or if no answer could be found and verified.

    Examples
    --------
    >>> derive("b exp(-b x)", "x > 0", "b > 0").log_partition
    -log(-theta)
    """
    spec = _load_spec(
        density, fix, timeout, {"variable": variable, "parameters": parameters, "known": known, **options}
    )
    declared = [s for group in (variable, parameters, known) for s in group or ()]
    user_symbols = [*declared, *(density.atoms(sp.Symbol) if isinstance(density, sp.Basic) else ())]
    symbols_by_name = {s.name: s for s in user_symbols if isinstance(s, sp.Symbol)}
    with append_to_errors(lambda: describe_reading(spec)):
        return Derivation(spec, run_with_timeout(timeout, pipeline.derive_job, spec), symbols_by_name, timeout)


def check(
    family: Any, claims: Any = None, *, fix: str | Sequence[str] = (), timeout: float = DEFAULT_TIMEOUT, **options: Any
) -> Outcome:
    """Check formulas for a family, in their author's own convention.

    Parameters
    ----------
    family : Derivation, or any `density` of `derive`
    claims : str, sequence of str or mapping, optional
        Texts such as ``"T = [x, x^2]"``, or formulas by name. The default is the claims of the spec file.
    fix, timeout, **options
        As in `derive`. `options` include `variable`, `parameters` and `known`.

    Returns
    -------
    Outcome
        True only if every claim holds.

    Raises
    ------
    InvalidSpec, Undecided
        As in `derive`.
    """
    spec = _load_spec(family.spec if isinstance(family, Derivation) else family, fix, timeout, options)
    with append_to_errors(lambda: describe_reading(spec)):
        return run_with_timeout(timeout, pipeline.check_job, spec, collect_claim_texts(claims))


def _load_spec(source: Any, fix: str | Sequence[str], timeout: float, options: dict[str, Any]) -> Spec:
    inspect.signature(load_spec).bind(source, **options)  # a misspelt option is a TypeError, not a verdict
    load = partial(load_fixed_spec, source, [fix] if isinstance(fix, str) else [str(name) for name in fix], **options)
    # SymPy can take any time to build what a user typed, so text is read under the timeout too.
    is_user_text = isinstance(source, str | PathLike | Mapping) and str(source) not in catalog.list_spec_paths()
    return run_with_timeout(timeout, load) if is_user_text else load()


def module_for(family: Any) -> ModuleType:
    """Return the numeric module of a catalog name, a spec, a derivation or a module."""
    if isinstance(family, ModuleType):
        return make_picklable(family)
    if isinstance(family, str) and family in catalog.list_spec_paths():
        return import_module(f"expfam_sym.generated.{family}")
    return (family if hasattr(family, "compile") else derive(family)).compile()


def load_likelihood_module(family: Any) -> ModuleType:
    """Like `module_for`, but the density need not be an exponential family."""
    if isinstance(family, ModuleType) or hasattr(family, "compile") or str(family) in catalog.list_spec_paths():
        return module_for(family)
    return _compile_likelihood(_load_spec(family, (), DEFAULT_TIMEOUT, {}))


@lru_cache(maxsize=32)
def _compile_likelihood(spec: Spec) -> ModuleType:
    return load_module(run_with_timeout(DEFAULT_TIMEOUT, pipeline.likelihood_module_job, spec), spec.name)


@lru_cache(maxsize=32)
def _compile_prior(module: ModuleType) -> ModuleType | None:
    source = run_with_timeout(DEFAULT_TIMEOUT, pipeline.prior_module_job, module.INFO)
    return load_module(source, f"{module.INFO['name']}_prior") if source else None


def glm(family: Any, formula: str | Mapping[str, str], frame: Any, **options: Any) -> Regression:
    """Regress by a formula, or by one for each parameter, on a frame or a file. See `expfam_sym.stats.glm`."""
    return stats.glm(load_likelihood_module(family), formula, frame, **options)


def fit_glm(family: Any, X: Any, y: Any, **options: Any) -> Regression:
    """Regress y on the columns of X, as they are given. See `expfam_sym.stats.fit_glm`."""
    return stats.fit_glm(load_likelihood_module(family), X, y, **options)


def fit_data(family: Any, data: Any, columns: Sequence[str] | None = None, **options: Any) -> Fit:
    """Estimate by maximum likelihood, from an array, a frame or a file. See `expfam_sym.stats.fit_data`."""
    return stats.fit_data(load_likelihood_module(family), data, columns, **options)


def fit_mixture(
    family: Any, x: Any, component_count: int, hard: bool = False, rng: Any = None, **options: Any
) -> Mixture:
    """Fit a mixture by EM or, if `hard`, by Bregman k-means. See `expfam_sym.stats.fit_mixture`."""
    return stats.fit_mixture(load_likelihood_module(family), x, component_count, hard, rng, **options)


def posterior(family: Any, prior: Any, x: Any, **options: Any) -> Posterior:
    """Update the conjugate prior (χ, ν) by data. See `expfam_sym.stats.posterior`."""
    return stats.posterior(module_for(family), prior, x, compile_prior=_compile_prior, **options)
