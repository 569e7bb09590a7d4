"""The jobs: read, validate, derive, verify, and only then report or generate. Each runs under a timeout."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import lru_cache
from typing import Any

import sympy as sp

from expfam_sym.derivation.canonical import derive_family
from expfam_sym.derivation.family import Family
from expfam_sym.errors import NotExponentialFamily, Undecided, require_checks_passed
from expfam_sym.module_options import ModuleOptions
from expfam_sym.parsing.model import Spec
from expfam_sym.printing.text import domain_to_text, to_text
from expfam_sym.verification.check import Check
from expfam_sym.verification.density import validate_density
from expfam_sym.verification.expectations import list_unchecked_results
from expfam_sym.verification.family import verify_family
lazy from expfam_sym.derivation.distribution_function import derive_distribution_function
lazy from expfam_sym.derivation.extras import collect_extra_results
lazy from expfam_sym.derivation.questions.answers import (
    QUESTIONS,
    collect_basic_answers,
    collect_inference_answers,
    collect_support_answers,
)
lazy from expfam_sym.generation import generate_module
lazy from expfam_sym.verification.accuracy.charts import count_coordinates
lazy from expfam_sym.verification.accuracy.multivariate import MAX_COORDINATE_COUNT
lazy from expfam_sym.verification.claims.check import check_claims, reject_claims
lazy from expfam_sym.verification.claims.outcome import Outcome
lazy from expfam_sym.verification.obstruction import verify_obstruction


def derive_and_verify(spec: Spec) -> tuple[Family, tuple[Check, ...]]:
    validate_density(spec)
    try:
        family = derive_family(spec)
    except NotExponentialFamily as error:
        raise verify_obstruction(error.obstruction) from None
    checks = verify_family(family)
    if any(check.name == "mass" and check.status == "failed" for check in checks):
        _require_sampled_dimension(spec)
    require_checks_passed(checks)
    if unchecked := list_unchecked_results(family, checks):
        family = replace(family, withheld=unchecked)
        checks = require_checks_passed(verify_family(family))
    return family, checks


def _require_sampled_dimension(spec: Spec) -> None:
    entry_count = sum(count_coordinates(domain, {}) for domain in spec.variables.values() if not spec.sizes)
    if entry_count > MAX_COORDINATE_COUNT:
        raise Undecided(
            f"{entry_count} entries are too many to integrate numerically: the limit is {MAX_COORDINATE_COUNT}"
        )


def collect_results(family: Family) -> dict[str, Any]:
    """Return everything that was derived, as SymPy expressions, under the names of the JSON."""

    def key_by_name(values: dict[Any, Any] | None) -> dict[str, Any] | None:
        return values and {symbol.name: value for symbol, value in values.items()}

    closed = derive_distribution_function(family)
    solution = family.mean_solution if family.mean_inverse is None else None
    implicit = solution and [
        sp.Eq(*sides, evaluate=False) for sides in [*solution.values.items(), *solution.remaining_equations]
    ]
    return {
        "verdict": family.verdict,
        "reason": family.reason,
        "fixes": [],
        "unidentifiable": [p.name for p in family.unidentifiable],
        "order": len(family.blocks),
        "theta_names": [theta.name for theta in family.thetas],
        "mu_names": [mu.name for mu in family.mus],
        **{name: getattr(family, name) for name in _PLAIN},
        "log_partition_integral": family.log_partition_integral,
        "natural_image": family.image,
        "convergence": family.conditions,
        "inverse": key_by_name(family.inverse),
        "mean_equations": implicit,
        **{name: closed and getattr(closed, name) for name in ("cdf", "sf", "quantile")},
        "mean_of_x": key_by_name({x: pair[0] for x, pair in family.moments.items()}),
        "variance_of_x": key_by_name({x: pair[1] for x, pair in family.moments.items()}),
    } | collect_extra_results(family)


_PLAIN = [
    "statistics",
    "natural",
    "mean",
    "carrier",
    "log_carrier",
    "partition",
    "log_partition",
    "dual",
    "natural_space",
    "constraints",
    "mean_classical",
    "mean_space",
    "mean_inverse",
    "fisher",
    "fisher_classical",
    "bregman",
    "dual_bregman",
    "kl",
    "entropy",
    "loss",
    "loss_mean",
]


def collect_all_results(family: Family, checks: tuple[Check, ...]) -> dict[str, Any]:
    from expfam_sym.verification.distribution_function import verify_distribution_function
    from expfam_sym.verification.extras import verify_extras

    return (
        collect_results(family)
        | collect_basic_answers(family)
        | {"checks": list(require_checks_passed(checks + verify_extras(family) + verify_distribution_function(family)))}
    )


def convert_to_json(value: Any) -> Any:
    if isinstance(value, sp.MatrixBase):
        return convert_to_json(value.tolist())
    if is_dataclass(value):
        return convert_to_json({f.name: getattr(value, f.name) for f in fields(value) if f.compare})
    if isinstance(value, dict):
        return {str(key): convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json(item) for item in value]
    return to_text(value) if isinstance(value, sp.Basic) else value


def describe_spec(spec: Spec) -> dict[str, Any]:
    """Return the spec as it was parsed."""
    groups = {"variable": spec.variables, "parameters": spec.parameters, "known": spec.known}
    domains = {key: {s.name: domain_to_text(d) for s, d in group.items()} for key, group in groups.items()}
    return {"name": spec.name, "density": to_text(spec.density), **domains}


@dataclass
class Report:
    """What `expfam derive` prints and writes."""

    status: int
    text: str = ""
    json: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def build_report(spec: Spec, as_data: bool, options: ModuleOptions | None = None) -> Report:
    from expfam_sym.handout.terminal import render_terminal

    try:
        family, checks = get_verified_family(spec)
    except NotExponentialFamily as error:
        answer = {"verdict": error.verdict, "reason": error.reason, "fixes": error.fixes, **describe_spec(spec)}
        answer |= convert_to_json({"checks": error.checks} | collect_support_answers(spec)) if as_data else {}
        return Report(error.status, "" if as_data else render_terminal(error.obstruction, error.checks), answer)
    output = Report(0)
    if options is not None:
        from expfam_sym.handout.document import render_latex_handout

        output.files[f"{spec.name}.tex"] = render_latex_handout(family, checks)
        module = generate_module(family, options)
        output.files[f"{spec.name}.py"], output.notes = module.source, module.notes
        output.files |= {f"test_{spec.name}.py": module.test_source} if module.test_source else {}
        checks += (module.check,)
    if as_data:
        return replace(
            output,
            json=convert_to_json(collect_all_results(family, checks))
            | describe_spec(spec)
            | {"notes": list(output.notes)},
        )
    return replace(output, text=render_terminal(family, checks))


# A worker serves many jobs, so `derive(...).compile()` finds the family that `derive` left.
get_verified_family = lru_cache(maxsize=16)(derive_and_verify)


def check_job(spec: Spec, texts: Sequence[str]) -> Outcome:
    """Check the claims in `texts`, or if there are none the spec's own, against the verified family."""
    try:
        family, checks = get_verified_family(spec)
    except NotExponentialFamily as error:
        return reject_claims(error, texts or spec.claims, spec)
    return check_claims(family, checks, texts or spec.claims, spec)


def derive_job(spec: Spec) -> dict[str, Any]:
    try:
        return collect_all_results(*get_verified_family(spec))
    except NotExponentialFamily as error:
        vars(error).update(collect_support_answers(spec))
        raise


def question_job(spec: Spec, name: str, arguments: tuple[Any, ...]) -> Any:
    return QUESTIONS[name](get_verified_family(spec)[0], *arguments)


def inference_job(spec: Spec, estimands: tuple[str, ...], prior: str | None) -> dict[str, Any]:
    """Return the JSON of the course questions that `derive --json` leaves out unless it is asked for them."""
    return dict(convert_to_json(collect_inference_answers(get_verified_family(spec)[0], estimands, prior)))


def module_job(spec: Spec, backend: str = "numpy") -> str:
    return generate_module(get_verified_family(spec)[0], ModuleOptions(backend)).source


def likelihood_module_job(spec: Spec) -> str:
    """Return the source of a module for fits and regressions, also of a density that is no exponential family."""
    from expfam_sym.compiler.likelihood import create_general_density
    from expfam_sym.compiler.module import generate_body

    try:
        derive_family(spec)
    except NotExponentialFamily:
        require_checks_passed(validate_density(spec))
        return generate_body(create_general_density(spec))
    return module_job(spec)


def prior_module_job(info: dict[str, Any]) -> str | None:
    """Return the source of the conjugate prior of the family with this INFO, or None if it has no closed normaliser."""
    from expfam_sym.compiler.conjugate import create_conjugate_density
    from expfam_sym.compiler.info import restore_spec
    from expfam_sym.compiler.module import generate_body

    density = create_conjugate_density(derive_family(restore_spec(info)))
    return generate_body(density) if density else None


def handout_job(spec: Spec) -> str:
    from expfam_sym.handout.document import render_latex_handout

    return render_latex_handout(*get_verified_family(spec))


def notebook_job(spec: Spec) -> str:
    from expfam_sym.handout.markdown import render_notebook

    return render_notebook(get_verified_family(spec)[0])
