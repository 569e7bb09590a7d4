"""Compare a generated module with high-precision references, in ordinary and in extreme cases."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import ModuleType

import numpy as np
import sympy as sp
from mpmath import mp

from expfam_sym.derivation.family import Family
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Interval, Power
from expfam_sym.symbolic.evaluate import Assignment
from expfam_sym.timeout import CpuTimeoutError, limit_cpu_time
from expfam_sym.verification.accuracy.arrays import FloatArray, convert_to_mpmath, flatten_blocks
from expfam_sym.verification.accuracy.assignments import MutableAssignment, is_in_domain
from expfam_sym.verification.accuracy.calling import ARGUMENTS, TAIL_FUNCTIONS, ModuleCaller, flatten_result
from expfam_sym.verification.accuracy.cases import AccuracyCase, CaseGenerator
from expfam_sym.verification.accuracy.cost import MAX_UNIFORM_COST_DIGITS, compute_digit_limit
from expfam_sym.verification.accuracy.fit import compute_reference_fit
from expfam_sym.verification.accuracy.measure import use_precision
from expfam_sym.verification.accuracy.oracle import Oracle, assign_entries
from expfam_sym.verification.accuracy.reference import ReferenceUnavailableError, ReferenceValue
from expfam_sym.verification.accuracy.report import Audit, CallResult, Coverage
from expfam_sym.verification.accuracy.sampler import SAMPLE_COUNT, check_sampler
from expfam_sym.verification.accuracy.tails import check_tail, list_tail_cases
from expfam_sym.verification.accuracy.tolerance import CONVERGENCE_ATOL, Comparison, EntryCountError, Inputs

__all__ = ["Audit", "Coverage", "audit_module"]

DIVERGENCES = ("kl", "bregman", "dual_bregman")
LONG_ARRAY_SIZE = 2048  # large enough for the code paths that a module reserves for long arrays
LONG_ARRAY_STRIDE = 5  # an exhaustive audit repeats every fifth extreme case on long arrays
MAX_NEWTON_FAILURE_COUNT = 4  # a failure is slow, so after this many the function's other extreme cases are skipped
MAX_CORRELATION_CONDITION = 1e9  # beyond this, float64 cannot invert moments that have nine correct digits
BASE_OBSERVATION_COUNT = 12
# In a standard audit, so that slow extreme cases cannot cost the user the module. The timeout is in CPU seconds.
EXTREME_CASE_TIMEOUT, MAX_TIMEOUT_COUNT = 1.5, 4
# The (offset, factor) that makes a sample extreme for `fit`. A standard audit uses only the first.
DATA_TRANSFORMS = ((1e9, 1.0), (1e6, 1.0), (0.0, 1e-12), (0.0, 1e100), (0.0, 1e-100))


def audit_module(
    family: Family,
    module: ModuleType,
    coverage: Coverage = Coverage.STANDARD,
    seed: int = 0,
    *,
    skips_slow_cases: bool = True,
) -> Audit:
    """Compare each function of a module with its reference.

    Parameters
    ----------
    family : Family
        The verified family.
    module : module
        Its generated module, or any object with some of the same functions.
    coverage : Coverage
        How many cases to try.
    seed : int
        Any other value than 0 changes the ordinary cases, and the magnitudes of the extreme ones.
    skips_slow_cases : bool
        Whether a standard audit interrupts slow extreme cases. Pass False for a module that compiles on first use.

    Returns
    -------
    Audit
        The result of each call.
    """
    is_exhaustive, results = coverage is Coverage.EXHAUSTIVE, list[CallResult]()
    with use_precision():
        auditor = _Auditor(family, module, coverage)
        generator = CaseGenerator(auditor.oracle, coverage, seed)
        assignments = generator.list_ordinary_assignments()
        for index, case in enumerate(generator.generate_cases(assignments) if assignments else ()):
            uses_long_arrays = is_exhaustive and (case.is_ordinary or index % LONG_ARRAY_STRIDE == 0)
            is_limited = skips_slow_cases and not (is_exhaustive or case.is_ordinary)
            results += auditor.check_case_in_time(case) if is_limited else auditor.check_case(case, uses_long_arrays)
        for index, assignment in enumerate(assignments[: None if is_exhaustive else 1]):
            results += auditor.check_sample_and_fit(assignment, uses_extreme_data=index == 0)
            results += auditor.check_tails(assignment)
    return Audit(tuple(results))


class _Auditor:
    def __init__(self, family: Family, module: ModuleType, coverage: Coverage) -> None:
        self.family, self.spec, self.coverage = family, family.spec, coverage
        self.oracle, self.caller = Oracle(family), ModuleCaller(family, module)
        self.missing_functions = {name for name in ARGUMENTS if not hasattr(module, name)}
        self.missing_functions |= {"from_natural", "fit"} if family.unidentifiable else set()
        self.newton_failure_counts: Counter[str] = Counter()
        self.is_collinear, self.timeout_count = False, 0

    def _compute_digit_limit(self, name: str) -> int:
        family, arguments = self.family, {argument.removesuffix("_q") for argument in ARGUMENTS[name]}
        formulas = [family.log_partition, *(family.mean or ()), family.dual]
        # A closed form in θ or μ alone is free of the special functions of the carrier.
        if not arguments or arguments - {"theta", "mu"} or family.log_partition is None:
            formulas += [self.spec.density, family.entropy]
        return compute_digit_limit(sp.Tuple(*(formula for formula in formulas if formula is not None)))

    def _try_call[T](self, name: str, call: Callable[[], T]) -> T | Exception | None:
        """Return the result or the exception of `call`, or None if the module does not implement `name`."""
        if name in self.missing_functions:
            return None
        try:
            return call()
        except NotImplementedError:
            self.missing_functions.add(name)
            return None
        except Exception as error:  # any exception from a module is a result of the audit
            return error

    def _select_inexact(self, symbols: list[Expr]) -> list[Expr]:
        """Return the symbols that are subject to rounding, which integers are not."""
        integers = {s for s, domain in self.spec.domains.items() if domain.discrete} | {*self.spec.sizes}
        integers |= {self.family.other[symbol] for symbol in integers if symbol in self.spec.parameters}
        return [symbol for symbol in symbols if symbol not in integers]

    def _compute_finite_fisher(self, assignment: Assignment) -> FloatArray | None:
        """Return the module's ∇²A, or None unless every entry is finite."""
        fisher = self._try_call("fisher", lambda: self.caller("fisher", assignment))
        return fisher if isinstance(fisher, np.ndarray) and np.isfinite(fisher).all() else None

    def _detect_collinearity(self, assignment: Assignment) -> None:
        """Set `is_collinear` if the moments from quadrature are too ill-conditioned to invert in float64."""
        if self.family.mean is not None or self.is_collinear:
            return
        if (fisher := self._compute_finite_fisher(assignment)) is not None:
            scale = np.sqrt(fisher.diagonal())
            self.is_collinear = bool(np.linalg.cond(fisher / scale / scale[:, None]) > MAX_CORRELATION_CONDITION)

    def _has_closed_form(self, name: str) -> bool:
        family = self.family
        means, variances = zip(*family.moments.values(), strict=True)
        formulas = {"mean": means, "variance": variances, "entropy": [family.entropy], "from_natural": [family.inverse]}
        return None not in [family.mean_inverse if "mu" in ARGUMENTS[name] else family.mean, *formulas.get(name, ())]

    def check_case(self, case: AccuracyCase, uses_long_arrays: bool) -> Iterator[CallResult]:
        """Yield the result of `case`. With `uses_long_arrays`, also yield that on long arrays, if it differs."""
        name, assignment, is_ordinary = case
        takes_mu = "mu" in ARGUMENTS[name]
        if takes_mu and is_ordinary:
            self._detect_collinearity(assignment)
        if takes_mu and self.is_collinear:
            if is_ordinary:
                detail = "is unreliable: the statistics are too collinear for Newton's method in float64"
                yield CallResult(name, f"{name}(…)", False, np.inf, detail)
            return
        # A curve can lie on the boundary of the natural space of the full family, where its integrals fail.
        needs_integral = (
            self.family.mean is None and (takes_mu or "theta" in ARGUMENTS[name]) and name != "from_natural"
        )
        may_be_nan = self.family.curved and needs_integral
        if (
            may_be_nan
            and takes_mu
            and (self.newton_failure_counts[name] or self._compute_finite_fisher(assignment) is None)
        ):
            if is_ordinary:
                yield CallResult(
                    name, f"{name}(…)", False, np.inf, "may be nan: the curve is near the natural boundary"
                )
            return
        if not is_ordinary and self.newton_failure_counts[name] >= MAX_NEWTON_FAILURE_COUNT:
            yield CallResult(name, self.caller.format_call(name, assignment), is_ordinary, None)
            return

        def call_function(copy_count: int) -> FloatArray | Exception | None:
            return self._try_call(name, lambda: flatten_result(self.caller(name, assignment, copy_count=copy_count)))

        if (actual := call_function(0)) is None:
            return
        if takes_mu and self.family.mean_inverse is None and not isinstance(actual, Exception):
            self.newton_failure_counts[name] += bool(np.isnan(actual).any())
        inexact = self._select_inexact(self.caller.list_inputs(name))
        limit_keys = [symbol for symbol in inexact if symbol not in self.spec.variables | self.spec.known]
        if name in ("logpdf", "pdf") and not self.spec.normalize:
            limit_keys = []  # the user's formula is the definition
        reference, digit_limit = getattr(self.oracle, name), self._compute_digit_limit(name)
        comparison = Comparison(reference, assignment, inexact, self.oracle.rtol, digit_limit, limit_keys)
        is_undecided = may_be_nan and not isinstance(actual, Exception) and np.isnan(actual).all()
        result = CallResult(name, self.caller.format_call(name, assignment), is_ordinary and not is_undecided, None)
        yield self._compare_result(result, comparison, actual)
        if uses_long_arrays and self._has_closed_form(name) and not isinstance(actual, Exception):
            from_array = call_function(LONG_ARRAY_SIZE)
            assert from_array is not None  # the scalar call has shown that the function is implemented
            if isinstance(from_array, Exception) or not np.array_equal(from_array, actual, equal_nan=True):
                yield self._compare_result(
                    result._replace(call=f"{result.call} on long arrays"), comparison, from_array
                )

    def check_case_in_time(self, case: AccuracyCase) -> list[CallResult]:
        """Return the results of an extreme `case`, which is skipped if it is slow or too many before it were."""
        if self.timeout_count < MAX_TIMEOUT_COUNT:
            with suppress(CpuTimeoutError), limit_cpu_time(EXTREME_CASE_TIMEOUT):
                return list(self.check_case(case, False))
            self.timeout_count += 1
        return [CallResult(case.function, self.caller.format_call(case.function, case.assignment), False, None)]

    def _compare_result(self, result: CallResult, comparison: Comparison, actual: FloatArray | Exception) -> CallResult:
        """Return `result` with the error of `actual`, or unchanged if there is no reference."""
        is_fit, is_divergence = result.function == "fit", result.function in DIVERGENCES
        try:
            if isinstance(actual, Exception):
                # A module may reject data with no maximum, or a sum beyond its limit, if there is no reference either.
                if isinstance(actual, ValueError) and (is_fit or not result.is_ordinary):
                    comparison.compute_reference(comparison.inputs)
                # The maximum for a few counts is often on the boundary, where the reference only appears to converge.
                if isinstance(actual, ValueError) and is_fit and self.spec.discrete:
                    result = result._replace(is_ordinary=False)
                return result._replace(error=np.inf, detail=_describe_exception(actual))
            if is_divergence and actual[0] < 0:
                return result._replace(error=np.inf, detail=f"is negative: {actual[0]:.3g}")
            error, index, expected = comparison.measure_error(actual)
        except ReferenceUnavailableError:
            return result
        except EntryCountError as mismatch:
            return result._replace(error=np.inf, detail=str(mismatch))
        if is_divergence and expected < 0 and error > 1:  # the terms of the reference have cancelled
            return result
        expected_text = mp.nstr(mp.mpf(0 if abs(expected) < CONVERGENCE_ATOL else expected), 17).removesuffix(".0")
        prefix = f"entry {index} " if len(actual) > 1 else ""
        return result._replace(error=error, detail=f"{prefix}is {actual[index]:.17g} and should be {expected_text}")

    def check_tails(self, assignment: MutableAssignment) -> Iterator[CallResult]:
        names = set(TAIL_FUNCTIONS) - self.missing_functions
        for probability, tail in list_tail_cases(self.coverage) if names else ():
            try:
                for result, *_ in check_tail(self.oracle, self.caller, names, assignment, probability, tail):
                    yield result
            except Exception as error:  # any exception from a module is a result of the audit
                call = self.caller.format_call(min(names), assignment)
                yield CallResult(min(names), call, True, np.inf, _describe_exception(error))

    def check_sample_and_fit(self, assignment: MutableAssignment, uses_extreme_data: bool) -> Iterator[CallResult]:
        """Test the sampler, then `fit` on some of its samples."""
        rng = np.random.default_rng(0)
        samples = self._try_call("sample", lambda: self.caller("sample", assignment, size=SAMPLE_COUNT, rng=rng))
        if samples is None:
            return
        result = CallResult("sample", self.caller.format_call("sample", assignment), True, None)
        if isinstance(samples, Exception):
            yield result._replace(error=np.inf, detail=_describe_exception(samples))
            return
        columns = [np.asarray(column, float) for column in (samples if isinstance(samples, tuple) else (samples,))]
        with suppress(ReferenceUnavailableError):
            density = self.oracle.discretize_user_density(assignment)
            error, detail = check_sampler(self.family, density, assignment, columns)
            result = result._replace(error=error, detail=detail)
        yield result
        if result.exceeds_tolerance or self.is_collinear:
            return
        row_count = BASE_OBSERVATION_COUNT * (1 + sum(column[0].size for column in columns) // 3)
        # Including the largest sample keeps the data from lying entirely at the lower bound of a discrete support.
        rows = [*range(row_count - 1), int(columns[0].reshape(SAMPLE_COUNT, -1)[:, 0].argmax())]
        data = [column[rows] for column in columns]
        yield from self._check_fit(assignment, data, "", True)
        for offset, factor in self._list_data_transforms() if uses_extreme_data else ():
            transformed = [offset + factor * column for column in data]
            yield from self._check_fit(assignment, transformed, f" * {factor:g} + {offset:g}", False)

    def _list_data_transforms(self) -> tuple[tuple[float, float], ...]:
        domains = self.spec.variables.values()
        if not all(
            isinstance(domain, Interval | Power) or (domain.discrete and not domain.shape) for domain in domains
        ):
            return ()
        if self.coverage is Coverage.EXHAUSTIVE:
            return DATA_TRANSFORMS
        return DATA_TRANSFORMS[:1] if self.family.mean_inverse is not None else ()

    def _check_fit(
        self, assignment: MutableAssignment, data: list[FloatArray], transform_text: str, is_ordinary: bool
    ) -> Iterator[CallResult]:
        """Yield the result of `fit` on `data`, unless the module has no `fit` or extreme data leave the support."""
        variables, parameters, row_count = self.spec.variables, tuple(self.spec.parameters), len(data[0])
        data_inputs = {
            (x, index): convert_to_mpmath(value)
            for x, column in zip(variables, data, strict=True)
            for index, value in enumerate(column)
        }

        def list_observations(inputs: Inputs) -> list[Assignment]:
            return [{x: inputs[x, index] for x in variables} for index in range(row_count)]

        observations = list_observations(data_inputs)
        if not is_ordinary and not all(is_in_domain(variables, {**assignment, **row}) for row in observations):
            return
        argument = tuple(data) if len(data) > 1 else data[0]
        actual = self._try_call("fit", lambda: flatten_result(self.caller("fit", assignment, argument)))
        if actual is None:
            return
        starts, entry_count = [assignment], len(flatten_blocks(assignment[parameter] for parameter in parameters))
        if not isinstance(actual, Exception) and len(actual) == entry_count and np.isfinite(actual).all():
            starts.insert(0, assign_entries(assignment, parameters, list(map(mp.mpf, actual.tolist()))))

        def compute_reference(inputs: Inputs) -> ReferenceValue:
            constants = {symbol: inputs[symbol] for symbol in self.spec.known}
            for start in starts:
                with suppress(ReferenceUnavailableError):
                    return compute_reference_fit(self.oracle, start | constants, list_observations(inputs))
            raise ReferenceUnavailableError

        inexact = [(x, index) for x, index in data_inputs if not variables[x].discrete]
        inexact += self._select_inexact(list(self.spec.known))
        digit_limit = min(self._compute_digit_limit("fit"), MAX_UNIFORM_COST_DIGITS)
        comparison = Comparison(compute_reference, assignment | data_inputs, inexact, self.oracle.rtol, digit_limit)
        call = f"fit({row_count} draws of {self.caller.format_call('sample', assignment)}{transform_text})"
        yield self._compare_result(CallResult("fit", call, is_ordinary, None), comparison, actual)


def _describe_exception(error: Exception) -> str:
    verb = "warns" if isinstance(error, Warning) else f"raises {type(error).__name__}"
    return f"{verb}: {' '.join(str(error).split())[:80]}"
