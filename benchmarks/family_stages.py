"""Run one family through derivation, proof, module and handout, and classify the result."""

import math
import time
from dataclasses import dataclass, field
from random import Random

import numpy as np
from mpmath import mp

from expfam_sym import pipeline
from expfam_sym.errors import ExpfamError
from expfam_sym.generation import generate_module
from expfam_sym.handout.document import render_latex_handout
from expfam_sym.handout.pdf import run_pdflatex
from expfam_sym.loader import load_module
from expfam_sym.module_options import ModuleOptions
from expfam_sym.symbolic.sampling import sample_assignment
from expfam_sym.verification.accuracy.calling import ARGUMENTS, TAIL_FUNCTIONS, ModuleCaller, flatten_result
from expfam_sym.verification.accuracy.multiprecision import evaluate_log
from expfam_sym.worker import DEFAULT_TIMEOUT, run_with_timeout

STAGES = ("proof", "module", "handout", "pdf")
CORE_CHECKS = {"mass", "canonical form", "log-partition", "mean", "Fisher information", "natural space"}
# A family fails once its CPU time passes the product's default timeout. This limit allows for a loaded machine.
WALL_TIMEOUT = 5 * DEFAULT_TIMEOUT
MOMENT_FUNCTIONS = ("mean", "variance")
# A tail is judged at these powers of ten. They double, so a second difference removes any power of log x.
TAIL_EXPONENTS = (50, 100, 200)
TAIL_DIGITS = 250  # which 1 − x/(1 + x) needs there


class WrongResultError(Exception):
    """A result contradicts the known answer."""


class MissingResultError(Exception):
    """A stage gave no usable result."""


@dataclass
class StageResult:
    """`status` is "proved", "numeric", "failed" or "wrong", and `seconds` has the CPU time of each stage."""

    status: str = "proved"
    detail: str = ""
    seconds: dict[str, float] = field(default_factory=dict)
    # Lines of the module's header that say where it misses its accuracy at extreme points.
    notes: tuple[str, ...] = ()

    @property
    def has_passed(self):
        return self.status in ("proved", "numeric")


def find_divergent_moments(spec, assignment):
    """Return the mean and the variance, by name, if the typed density's tails make them ±inf or undefined (nan)."""
    (x, domain), *others = spec.variables.items()
    if others or domain.shape:
        return {}

    def is_divergent(sign, order):
        with mp.workdps(TAIL_DIGITS):
            points = [sign * mp.mpf(10) ** exponent for exponent in TAIL_EXPONENTS]
            logs = [evaluate_log(spec.density, {**assignment, x: u}) + (order + 1) * mp.log(abs(u)) for u in points]
        return all(map(mp.isfinite, logs)) and logs[0] - 2 * logs[1] + logs[2] > -1e-6

    signs = [sign for sign, bound in ((-1, domain.entry.lo), (1, domain.entry.hi)) if bound.is_infinite]
    mean = sum(sign * math.inf for sign in signs if is_divergent(sign, 1))
    if mean:
        return {"mean": mean, "variance": abs(mean)}
    return {"variance": math.inf} if any(is_divergent(sign, 2) for sign in signs) else {}


def check_functions(family, module):
    """Raise unless each function of the parameters is finite at an ordinary point, but for a divergent moment."""
    caller, spec = ModuleCaller(family, module), family.spec
    assignment = sample_assignment(spec.domains, Random(0), log_range=0.5)
    draws = caller("sample", assignment, size=200, rng=0)
    values = {"sample": draws}
    # A few distinct counts may lie on a face of the hull of T, where the likelihood has no maximum.
    if len(np.unique(flatten_result(draws))) > 2 * len(family.blocks):
        values["fit"] = caller("fit", assignment, draws)
    names = [name for name, kinds in ARGUMENTS.items() if "*p" in kinds and name not in ("sample", *TAIL_FUNCTIONS)]
    values |= {name: caller(name, assignment) for name in names}
    if len(spec.variables) == 1:
        values |= {name: caller(name, assignment, 0.3) for name in ("ppf", "isf")}
        values |= {name: caller(name, assignment, draws[:3]) for name in ("cdf", "sf")}
    divergent_moments = find_divergent_moments(spec, assignment)
    for name, value in values.items():
        actual, expected = flatten_result(value), divergent_moments.get(name)
        if np.isfinite(actual).all() if expected is None else np.array_equal(actual, [expected], equal_nan=True):
            continue
        is_wrong = name in MOMENT_FUNCTIONS and not np.isnan(actual).any()
        message = f"{caller.format_call(name, assignment)} is {actual[:3]}, and should be {expected or 'finite'}"
        raise (WrongResultError if is_wrong else MissingResultError)(message)


def run_stages(spec, last_stage, check_family=None, check_module=None):
    """Return the result of the stages up to `last_stage`. The two callbacks compare with a known answer."""
    result, stages = StageResult(), STAGES[: STAGES.index(last_stage) + 1]
    start = time.process_time()

    def finish_stage(name):
        nonlocal start
        result.seconds[name], start = time.process_time() - start, time.process_time()

    try:
        family, checks = pipeline.get_verified_family(spec)
        all_checks = pipeline.collect_all_results(family, checks)["checks"]
        finish_stage("proof")
        if unproved := CORE_CHECKS - {check.name for check in all_checks if check.status == "proved"}:
            result.status, result.detail = "numeric", ", ".join(sorted(unproved))
        if check_family:
            check_family(family)
        if "module" in stages:
            generated = generate_module(family, ModuleOptions())
            finish_stage("module")
            result.notes, module = generated.notes, load_module(generated.source, spec.name)
            check_functions(family, module)
            if check_module:
                check_module(module)
            finish_stage("comparison")
        if "handout" in stages:
            tex = render_latex_handout(family, checks)
            finish_stage("handout")
            if "pdf" in stages and run_pdflatex(tex)[0] is None:
                raise MissingResultError("the handout does not compile")
        if (total := sum(result.seconds.values()) - result.seconds.get("comparison", 0)) > DEFAULT_TIMEOUT:
            raise MissingResultError(f"the stages took {total:.0f} s of CPU time")
    except WrongResultError as error:
        result.status, result.detail = "wrong", str(error)
    except MissingResultError as error:
        result.status, result.detail = "failed", str(error)
    return result


def run_in_worker(job, *args):
    """Return the StageResult of `job(*args)`. The worker process is reused, so imports are paid once."""
    try:
        return run_with_timeout(WALL_TIMEOUT, job, *args)
    except ExpfamError as error:
        return StageResult("failed", " ".join(error.reason.split()))


def format_result(label, result):
    seconds = ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in result.seconds.items())
    return "\n    ".join((f"{label}: {result.status} ({seconds}) {result.detail}".rstrip(), *result.notes))
