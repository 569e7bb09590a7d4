"""The inputs at which a generated module is audited. Each number is a float, represented exactly in mpmath."""

from collections.abc import Callable, Iterator
from itertools import islice, product
from random import Random
from typing import NamedTuple

import numpy as np
import sympy as sp
from mpmath import mp

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Counts, Domain, Integers, Interval, Power, Scalars, Spd
from expfam_sym.symbolic.evaluate import Assignment, evaluate
from expfam_sym.symbolic.sampling import sample_assignment
from expfam_sym.verification.accuracy.arrays import (
    MpValue,
    convert_to_numpy,
    flatten_blocks,
    is_finite,
    unflatten_blocks,
)
from expfam_sym.verification.accuracy.assignments import (
    MutableAssignment,
    find_breakpoints,
    generate_assignments,
    interpolate_parameters,
    is_in_domain,
    list_size_assignments,
    move_from_bounds,
    round_to_float,
    satisfies_conditions,
    scale_assignment,
)
from expfam_sym.verification.accuracy.batch import get_free_symbols
from expfam_sym.verification.accuracy.cost import MAX_SERIES_DIGITS, compute_digit_limit, has_order_derivative
from expfam_sym.verification.accuracy.extremes import ExtremeValues
from expfam_sym.verification.accuracy.measure import use_precision
from expfam_sym.verification.accuracy.oracle import Oracle
from expfam_sym.verification.accuracy.reference import ReferenceUnavailableError, ReferenceValue, evaluate_formulas
from expfam_sym.verification.accuracy.report import Coverage

# The relative distances between the arguments of a divergence. A standard audit uses only the first.
DIVERGENCE_DISTANCES = (1e-8, 1e-3, 1e-13)
JOINT_MAGNITUDES = (1e15, 1e9, 1e-12, 1e-6)  # of all parameters at once; likewise
MAX_SAMPLED_TOTAL = 1e4  # a vector of counts is sampled one trial at a time
MAX_THETA_BLOCK_COUNT = 4
MOMENT_DIGITS = 60
BOUNDARY_OFFSET = 1e-20  # a relative step from a bound of the mean space, which the working precision resolves


class AccuracyCase(NamedTuple):
    function: str
    assignment: MutableAssignment
    is_ordinary: bool


class Argument(NamedTuple):
    """An observation, or the second distribution of a divergence."""

    assignment: MutableAssignment
    is_ordinary: bool


class CaseGenerator:
    """Generates the cases of an audit. A `seed` other than 0 changes both the ordinary and the extreme values."""

    def __init__(self, oracle: Oracle, coverage: Coverage, seed: int = 0) -> None:
        self.oracle, self.family, self.spec, self.seed = oracle, oracle.family, oracle.spec, seed
        self.is_exhaustive, self.extremes = coverage is Coverage.EXHAUSTIVE, ExtremeValues(coverage, seed)
        self.domains = {s: d for s, d in (self.spec.known | self.spec.parameters).items() if s not in self.spec.sizes}
        self.is_univariate = len(self.spec.variables) == 1 and not next(iter(self.spec.variables.values())).shape
        self.uses_quadrature = self.family.mean is None
        # Each reference value then takes about a second, and Newton's method far longer.
        self.has_slow_reference = has_order_derivative(sp.Tuple(*self.family.mean or ()))

    def _is_valid(self, assignment: Assignment) -> bool:
        return is_in_domain(self.domains, assignment) and satisfies_conditions(self.family.conditions, assignment)

    def list_ordinary_assignments(self) -> list[MutableAssignment]:
        spec, assignments = self.spec, []
        count = 1 if spec.sizes else 3 if self.is_exhaustive else 2 if self.is_univariate else 1
        for sizes in list_size_assignments(spec)[: None if self.is_exhaustive else 1 if self.uses_quadrature else 2]:
            for assignment in islice(generate_assignments(spec, self.family.conditions, sizes, 3 * self.seed), count):
                moved = assignment if self.is_univariate or spec.discrete else move_from_bounds(spec, assignment)
                assignments.append(round_to_float(moved if self._is_valid(moved) else assignment))
        return assignments

    def generate_cases(self, ordinary_assignments: list[MutableAssignment]) -> Iterator[AccuracyCase]:
        """Yield the cases at `ordinary_assignments`, then at extreme variations of the first of them."""
        for assignment in ordinary_assignments:
            yield from self._generate_parameter_cases(assignment, True)
        base = ordinary_assignments[0]
        extremes, limit = self._list_extreme_assignments(base), self._get_extreme_count_limit()
        for assignment in extremes[:: len(extremes) // limit + 1] if len(extremes) > limit else extremes:
            yield from self._generate_parameter_cases(assignment, False)
        if self._is_valid(scaled := round_to_float(scale_assignment(self.spec, base, 100))) and scaled != base:
            yield from self._generate_parameter_cases(scaled, False, allows_newton=not self.has_slow_reference)
        if (with_theta := self._add_theta(base)) is not None:
            yield from self._generate_extreme_theta_cases(base, with_theta)
            yield from self._generate_mean_boundary_cases(with_theta)
        yield from self._generate_invalid_cases(base)

    # Parameters and observations

    def _get_extreme_count_limit(self) -> int:
        if self.is_exhaustive:
            return 12 if self.has_slow_reference else 150 if self.family.scalar else 24
        return 10 if not self.uses_quadrature else 4 if self.is_univariate else 1

    def _list_extreme_assignments(self, base: MutableAssignment) -> list[MutableAssignment]:
        """Vary each parameter and known constant alone, then all together."""
        by_symbol = {s: self.extremes.list_values(domain, base[s], base) for s, domain in self.domains.items()}
        changes = [{symbol: value} for symbol, values in by_symbol.items() for value in values]
        changes += [{symbol: root} for symbol, root in find_breakpoints(self.spec.density, self.domains, base)]
        for magnitude in JOINT_MAGNITUDES[: None if self.is_exhaustive else 1] if len(by_symbol) > 1 else ():
            changes.append({s: _select_by_magnitude(values, magnitude) for s, values in by_symbol.items() if values})
        assignments: list[MutableAssignment] = []
        for assignment in (round_to_float(base | change) for change in changes):
            if assignment not in assignments and self._is_valid(assignment):
                assignments.append(assignment)
        return assignments

    def _list_observations(self, assignment: MutableAssignment, is_ordinary: bool) -> list[Argument]:
        """Extend `assignment` by values of the variables: random, near the mean, in the tails and at the bounds."""
        variables, rng = self.spec.variables, Random(0)
        if any(isinstance(d, Counts) and evaluate(d.n, assignment) > MAX_SAMPLED_TOTAL for d in variables.values()):
            samples = [self._assign_large_counts(assignment)]
        else:
            samples = [sample_assignment(variables, rng, assignment) for _ in range(1 + is_ordinary)]
        candidates = [(sample, is_ordinary) for sample in samples]
        for x, domain in variables.items():
            values = self._list_values_around_mean(x, domain, assignment)
            if is_ordinary or self.is_exhaustive:
                values += self.extremes.list_values(domain, samples[0][x], samples[0])[:: 1 if is_ordinary else 3]
            candidates += [(samples[0] | {x: value}, False) for value in values]
        observations = (Argument(round_to_float(values), flag) for values, flag in candidates)
        return [observation for observation in observations if is_in_domain(variables, observation.assignment)]

    def _assign_large_counts(self, assignment: Assignment) -> MutableAssignment:
        """Assign each vector of counts a value near its mean, or equal counts if the mean has no closed form."""
        extended = dict(assignment)
        for x, domain in self.spec.variables.items():
            if isinstance(domain, Counts):
                dimension, total = int(evaluate(domain.k, extended)), evaluate(domain.n, extended)
                mean, _ = self.family.moments[x]
                targets = [total / dimension] * dimension if mean is None else list(evaluate(mean, assignment))
                counts = [mp.floor(target) for target in targets[:-1]]
                extended[x] = mp.matrix([*counts, total - mp.fsum(counts)])
        return sample_assignment(self.spec.variables, Random(0), extended)

    def _list_values_around_mean(self, x: Expr, domain: Domain, assignment: Assignment) -> list[MpValue]:
        formulas = self.family.moments[x]
        if None in formulas or not isinstance(domain, Scalars | Power):
            return []
        try:
            with use_precision(MOMENT_DIGITS):
                means, variances = (evaluate_formulas(assignment, formula).values for formula in formulas)
        except ReferenceUnavailableError:
            return []
        values, template = [], evaluate(formulas[0], assignment)
        for z_score in (0.3, -3, 40) if self.is_exhaustive else (0.3, 40):
            entries = [mean + z_score * mp.sqrt(abs(variance)) for mean, variance in zip(means, variances, strict=True)]
            entries = [mp.nint(entry) if domain.discrete and mp.isfinite(entry) else entry for entry in entries]
            values += unflatten_blocks(entries, [template])
        return values

    def _generate_second_distributions(self, assignment: MutableAssignment, is_ordinary: bool) -> Iterator[Argument]:
        """Yield a distant distribution and nearly equal ones, with the same sizes and known constants."""
        constants = {s: value for s, value in assignment.items() if s not in self.spec.parameters}
        for distant in islice(generate_assignments(self.spec, self.family.conditions, constants, seed=2), 1):
            if is_ordinary or self.is_exhaustive:
                yield Argument(round_to_float(distant), is_ordinary)
            for distance in DIVERGENCE_DISTANCES[: None if self.is_exhaustive else 1]:
                nearby = interpolate_parameters(self.spec, assignment, distant, distance)
                for parameter, domain in self.spec.parameters.items():
                    if domain.discrete:
                        nearby[parameter] = assignment[parameter]
                    elif isinstance(domain, Interval | Spd | Power):
                        # The name varies the factor, so that the parameters do not all change in proportion.
                        nearby[parameter] = assignment[parameter] * (1 - distance * (1 + len(str(parameter)) % 3))
                if self._is_valid(nearby := round_to_float(nearby)):
                    yield Argument(nearby, False)

    def _join_distributions(self, first: MutableAssignment, second: Assignment) -> MutableAssignment:
        return first | {q: second[symbol] for symbol, q in self.family.other.items() if symbol in second}

    # Coordinates

    def _add_coordinates(
        self,
        assignment: MutableAssignment,
        symbols: tuple[Expr, ...],
        compute_reference: Callable[[Assignment], ReferenceValue],
        conditions: tuple[Expr, ...] | None,
    ) -> MutableAssignment | None:
        """Extend `assignment` by rounded reference values for `symbols`; None unless they satisfy `conditions`."""
        digit_limit = compute_digit_limit(self.family.log_partition or self.spec.density)
        with use_precision(min(MAX_SERIES_DIGITS, digit_limit)):
            try:
                entries = compute_reference(assignment).values
            except ReferenceUnavailableError:
                return None
            blocks = unflatten_blocks(entries, [evaluate(formula, assignment) for formula in self.family.natural])
            rounded = round_to_float(dict(zip(symbols, blocks, strict=True)))
            # An entry that underflows to 0 may have left the interior of the space.
            pairs = zip(entries, flatten_blocks(rounded.values()), strict=True)
            is_representable = all(is_finite(after) and (after or not before) for before, after in pairs)
            extended = assignment | rounded
            return extended if is_representable and satisfies_conditions(conditions, extended) else None

    def _add_theta(self, assignment: MutableAssignment) -> MutableAssignment | None:
        return self._add_coordinates(assignment, self.family.thetas, self.oracle.to_natural, self.family.natural_space)

    def _add_mu(self, assignment: MutableAssignment) -> MutableAssignment | None:
        family = self.family
        extended = self._add_coordinates(assignment, family.mus, self.oracle.to_mean, family.mean_space)
        if extended and family.mean_space is None and family.mean_inverse is not None:
            # Only the inverse map can show whether rounding has moved μ out of the mean space.
            inverted = self._add_coordinates(extended, family.thetas, self.oracle.from_mean, family.natural_space)
            return extended if inverted else None
        return extended

    # Cases

    def _generate_parameter_cases(
        self, assignment: MutableAssignment, is_ordinary: bool, allows_newton: bool = False
    ) -> Iterator[AccuracyCase]:
        """Yield the cases of every function at one value of the parameters."""
        means, variances = zip(*self.family.moments.values(), strict=True)
        for name, formulas in (("mean", means), ("variance", variances), ("entropy", (self.family.entropy,))):
            # Multivariate quadrature is too slow for the extreme cases of a standard audit.
            if is_ordinary or self.is_exhaustive or self.is_univariate or None not in formulas:
                yield AccuracyCase(name, assignment, is_ordinary)
        yield AccuracyCase("to_natural", assignment, is_ordinary)
        observations = self._list_observations(assignment, is_ordinary)
        for index, observation in enumerate(observations):
            names = ["logpdf", "pdf", "statistics", "log_carrier"]
            for name in names[: None if is_ordinary else 2 if self.is_exhaustive and index < 2 else 1]:
                yield AccuracyCase(name, *observation)
        seconds = list(self._generate_second_distributions(assignment, is_ordinary))
        for second in seconds:
            yield AccuracyCase("kl", self._join_distributions(assignment, second.assignment), second.is_ordinary)
        if (with_theta := self._add_theta(assignment)) is None:
            return
        if is_ordinary or not self.family.curved:  # rounding moves θ off a curve
            yield AccuracyCase("from_natural", with_theta, is_ordinary)
        seconds = [Argument(q, s.is_ordinary) for s in seconds if (q := self._add_theta(s.assignment)) is not None]
        yield from self._generate_theta_cases(with_theta, is_ordinary, observations[:2], seconds, allows_newton)

    def _generate_theta_cases(
        self,
        assignment: MutableAssignment,
        is_ordinary: bool,
        observations: list[Argument],
        seconds: list[Argument],
        allows_newton: bool = False,
    ) -> Iterator[AccuracyCase]:
        """Yield the cases of the functions of θ and μ.

        Newton's method for θ can take seconds at an extreme μ, so a standard audit runs it only if `allows_newton`.
        """
        family, is_unrestricted = self.family, is_ordinary or self.is_exhaustive
        for name in ("log_partition", "partition", "to_mean", "fisher"):
            yield AccuracyCase(name, assignment, is_ordinary)
        for observation in observations:
            variables = {x: observation.assignment[x] for x in self.spec.variables}
            yield AccuracyCase("loss", assignment | variables, observation.is_ordinary and is_ordinary)
        for second in seconds:
            yield AccuracyCase("bregman", self._join_distributions(assignment, second.assignment), second.is_ordinary)
        is_fast = family.mean_inverse is not None or (allows_newton and not self.uses_quadrature)
        if not (is_unrestricted or is_fast) or (with_mu := self._add_mu(assignment)) is None:
            return
        yield AccuracyCase("from_mean", with_mu, is_ordinary)
        yield AccuracyCase("dual", with_mu, is_ordinary)
        for second in seconds if is_unrestricted or family.dual is not None else ():
            is_included = second.is_ordinary or self.is_exhaustive or not self.has_slow_reference
            if is_included and (q := self._add_mu(second.assignment)) is not None:
                yield AccuracyCase("dual_bregman", self._join_distributions(with_mu, q), second.is_ordinary)

    def _generate_extreme_theta_cases(
        self, base: MutableAssignment, with_theta: MutableAssignment
    ) -> Iterator[AccuracyCase]:
        """Yield cases at values of θ to which no moderate parameter maps."""
        family, space = self.family, self.family.natural_space
        if space is None and not self.uses_quadrature:
            return
        observations = self._list_observations(base, False)[:1]
        values = self.extremes.thetas[: 2 if self.uses_quadrature and not self.is_exhaustive else None]
        for theta, value in product(family.thetas[:MAX_THETA_BLOCK_COUNT], values):
            block = with_theta[theta] * abs(value) if isinstance(with_theta[theta], mp.matrix) else mp.mpf(value)
            extreme = with_theta | round_to_float({theta: block})
            if satisfies_conditions(space, extreme):
                nearby = extreme | round_to_float({theta: extreme[theta] * (1 + DIVERGENCE_DISTANCES[0])})
                candidates = (nearby, with_theta) if self.is_exhaustive else (nearby,)
                seconds = [Argument(q, False) for q in candidates if satisfies_conditions(space, q)]
                yield from self._generate_theta_cases(extreme, False, observations, seconds)
                if not family.curved:
                    yield AccuracyCase("from_natural", extreme, False)

    def _generate_mean_boundary_cases(self, with_theta: MutableAssignment) -> Iterator[AccuracyCase]:
        """Yield `dual` at each constant bound of the mean space that a float represents exactly."""
        family = self.family
        if family.dual is None or (with_mu := self._add_mu(with_theta)) is None:
            return
        for condition in filter(lambda condition: condition.is_Relational, family.mean_space or ()):
            if condition.lhs in family.mus and get_free_symbols(condition.rhs).isdisjoint(family.mus):
                mu, bound = condition.lhs, evaluate(condition.rhs, with_theta)
                neighbors = (with_mu | {mu: bound + sign * BOUNDARY_OFFSET * (1 + abs(bound))} for sign in (1, -1))
                if bound == float(bound) and any(satisfies_conditions(family.mean_space, n) for n in neighbors):
                    yield AccuracyCase("dual", with_mu | {mu: bound}, False)

    def _generate_invalid_cases(self, base: MutableAssignment) -> Iterator[AccuracyCase]:
        """Yield `logpdf` with a variable outside its support, or a parameter outside its domain."""
        for assignment, _ in self._list_observations(base, True)[:1]:
            for symbol, domain in (self.spec.variables | self.spec.parameters).items():
                if isinstance(domain, Interval | Integers):
                    values = [evaluate(domain.lo, assignment) - 1, evaluate(domain.hi, assignment) + 1]
                    values += [assignment[symbol] + 0.5] if domain.discrete and symbol in self.spec.variables else []
                    for value in filter(mp.isfinite, values):
                        yield AccuracyCase("logpdf", round_to_float(assignment | {symbol: value}), False)


def _select_by_magnitude(values: list[MpValue], magnitude: float) -> MpValue:
    """Return the value whose largest entry is nearest to `magnitude` on a logarithmic scale."""
    return min(values, key=lambda value: abs(np.log(np.abs(convert_to_numpy(value)).max() / magnitude + 1e-320)))
