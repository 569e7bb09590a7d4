"""The reference value of each function of a generated module, at mpmath's current precision.

`logpdf` comes from the user's density. The others come from the family's verified formulas, or else from quadrature.
"""

import numpy as np
import sympy as sp
from mpmath import mp

from expfam_sym.derivation.family import Family
from expfam_sym.symbolic.arrays import Expr, Symmetric
from expfam_sym.symbolic.evaluate import Assignment
from expfam_sym.verification.accuracy.arrays import FloatArray, MpValue, flatten_blocks, unflatten_blocks
from expfam_sym.verification.accuracy.assignments import MutableAssignment, is_in_domain, satisfies_conditions
from expfam_sym.verification.accuracy.batch import BatchEvaluator, get_free_symbols
from expfam_sym.verification.accuracy.cost import is_within_cost_limit
from expfam_sym.verification.accuracy.measure import (
    DEFAULT_DIGITS,
    MAX_RELATIVE_ERROR,
    discretize_density,
    use_precision,
)
from expfam_sym.verification.accuracy.multiprecision import evaluate_log, evaluate_with_cache
from expfam_sym.verification.accuracy.nodes import DiscretizedDensity, RuleKind, compute_log_density
from expfam_sym.verification.accuracy.reference import (
    ReferenceUnavailableError,
    ReferenceValue,
    evaluate_formulas,
    invert_matrix,
    solve_newton,
)

# The accuracy guarantee, for a log-partition function in closed form and for one from quadrature.
CLOSED_FORM_RTOL, NUMERIC_RTOL = 1e-12, 1e-9
# A rule with a larger relative error in the mass is not used as a reference.
MAX_QUADRATURE_ERROR, MAX_MONTE_CARLO_ERROR = 1e-4, 0.05
NODE_RTOL = 1e-15  # the rounding error of a float64 value at a node
MAX_CACHED_DENSITY_COUNT = 9


def assign_entries(
    assignment: Assignment, symbols: tuple[Expr, ...], entries: list[MpValue], templates: list[MpValue] | None = None
) -> MutableAssignment:
    """Return `assignment` with `symbols` set from `entries`, in the shapes of `templates` or of their old values."""
    blocks = unflatten_blocks(entries, templates or [assignment[symbol] for symbol in symbols])
    return {**assignment, **dict(zip(symbols, blocks, strict=True))}


class Oracle:
    """Has a method for each function of a module, with the same name.

    The method takes an assignment with the function's arguments under the family's symbols, and raises
    `ReferenceUnavailableError` if it has no reliable value.
    """

    def __init__(self, family: Family) -> None:
        self.family, self.spec = family, family.spec
        self.rtol = CLOSED_FORM_RTOL if family.log_partition is not None else NUMERIC_RTOL
        self._kernel = sp.exp(family.exponent + family.log_carrier, evaluate=False)
        self._density_cache: dict[tuple[object, ...], DiscretizedDensity | None] = {}
        self._theta_cache: dict[tuple[object, ...], ReferenceValue] = {}
        self._inverse_hessian_cache: dict[tuple[object, ...], MpValue] = {}

    # Quadrature

    def discretize(self, integrand: Expr, assignment: Assignment) -> DiscretizedDensity:
        variables = self.spec.variables
        symbols = get_free_symbols(integrand).union(*(domain.free_symbols for domain in variables.values()))
        inputs = {s: value for s, value in assignment.items() if s in symbols and s not in variables}
        inputs |= {size: assignment[size] for size in self.spec.sizes}
        key = (integrand, *map(float, flatten_blocks(inputs.values())))
        if key not in self._density_cache:
            if len(self._density_cache) >= MAX_CACHED_DENSITY_COUNT:
                del self._density_cache[next(iter(self._density_cache))]
            with use_precision(max(mp.dps, DEFAULT_DIGITS)):
                is_feasible = is_within_cost_limit(integrand, inputs)
                self._density_cache[key] = discretize_density(integrand, variables, inputs) if is_feasible else None
        if (result := self._density_cache[key]) is None:
            raise ReferenceUnavailableError
        if not result.error < (
            MAX_MONTE_CARLO_ERROR if result.rule.kind is RuleKind.MONTE_CARLO else MAX_QUADRATURE_ERROR
        ):
            raise ReferenceUnavailableError
        return result

    def discretize_user_density(self, assignment: Assignment) -> DiscretizedDensity:
        """Discretize the spec's density. If its mass has a closed form, the rule must reproduce that."""
        result = self.discretize(self.spec.density, assignment)
        if self.family.remainder is not None:
            (log_mass,) = self._compute_log_mass(assignment).values
            if not abs(result.log_mass - log_mass) <= 3 * result.error + CLOSED_FORM_RTOL:
                raise ReferenceUnavailableError
        return result

    def _make_reference(
        self, value: FloatArray | float, error: FloatArray | float, scale: FloatArray | float
    ) -> ReferenceValue:
        values, errors, scales = np.atleast_1d(value, error, scale)
        # A scale of 0 means only that no node lies where the integrand is nonzero.
        if not ((errors <= MAX_RELATIVE_ERROR * scales) & (scales > 0)).all():
            raise ReferenceUnavailableError
        return ReferenceValue(list(map(mp.mpf, values.tolist())), (errors + self.rtol * scales).tolist())

    def _integrate_log(self, integrand: Expr, assignment: Assignment) -> ReferenceValue:
        result = self.discretize(integrand, assignment)
        return self._make_reference(result.log_mass, result.error, 1 + abs(result.log_mass))

    def _compute_log_mass(self, assignment: Assignment) -> ReferenceValue:
        if not self.spec.normalize:
            return ReferenceValue([mp.zero])
        if self.family.remainder is None:
            return self._integrate_log(self.spec.density, assignment)
        return evaluate_formulas(assignment, self.family.remainder) - evaluate_formulas(assignment, self.family.offset)

    # Functions of the classical parameters

    def logpdf(self, assignment: Assignment) -> ReferenceValue:
        if not is_in_domain(self.spec.parameters, assignment):
            return ReferenceValue([mp.nan], [0])
        if not is_in_domain(self.spec.variables, assignment):
            return ReferenceValue([-mp.inf], [0])
        if not is_within_cost_limit(self.spec.density, assignment):
            raise ReferenceUnavailableError
        log_density = evaluate_log(self.spec.density, assignment)
        # 1 − 1/(1 + exp(−u)) cancels at any precision if u is large enough. The verified logarithm does not.
        if mp.isinf(log_density) and mp.isfinite(log_kernel := evaluate_with_cache(self.family.log_kernel, assignment)):
            log_density = log_kernel
        return ReferenceValue([log_density]) - self._compute_log_mass(assignment)

    def pdf(self, assignment: Assignment) -> ReferenceValue:
        return self.logpdf(assignment).exponentiate()

    def mean(self, assignment: Assignment) -> ReferenceValue:
        formulas = [mean for mean, _ in self.family.moments.values()]
        if None not in formulas:
            return evaluate_formulas(assignment, *formulas)
        density = self.discretize_user_density(assignment)
        return self._make_reference(*density.compute_means(density.batch.tabulate(*self.spec.variables)))

    def variance(self, assignment: Assignment) -> ReferenceValue:
        formulas = [variance for _, variance in self.family.moments.values()]
        if None not in formulas:
            return evaluate_formulas(assignment, *formulas)
        density = self.discretize_user_density(assignment)
        table = density.batch.tabulate(*self.spec.variables)
        mean = density.compute_means(table)
        value, error, scale = density.compute_means((table - mean.value) ** 2)
        rounding_error = NODE_RTOL * mean.scale
        error = error + (mean.error + rounding_error) ** 2 + rounding_error * np.sqrt(scale)
        return self._make_reference(value, error, scale)

    def entropy(self, assignment: Assignment) -> ReferenceValue:
        if self.family.entropy is not None:
            return evaluate_formulas(assignment, self.family.entropy)
        density = self.discretize_user_density(assignment)
        value, error, scale = density.compute_means(density.log_mass - density.log_density)
        return self._make_reference(value, error + 2 * density.error + NODE_RTOL, scale)

    def _select_second_distribution(self, assignment: Assignment) -> MutableAssignment:
        """Return the values of a divergence's second distribution q, under the symbols of the first."""
        return {**assignment, **{s: assignment[q] for s, q in self.family.other.items() if q in assignment}}

    def kl(self, assignment: Assignment) -> ReferenceValue:
        if self.family.kl is not None:
            return evaluate_formulas(assignment, self.family.kl)
        density, second = self.discretize_user_density(assignment), self._select_second_distribution(assignment)
        log_q, rounding_error = compute_log_density(self.spec.density, BatchEvaluator(second, density.rule.columns))
        value, error, scale = density.compute_means(density.log_density - density.log_mass - log_q)
        error = error + 2 * density.error + density.probabilities @ rounding_error
        return self._make_reference(value, error, 1 + scale) + self._compute_log_mass(second)

    def to_natural(self, assignment: Assignment) -> ReferenceValue:
        return evaluate_formulas(assignment, *self.family.natural)

    def statistics(self, assignment: Assignment) -> ReferenceValue:
        return evaluate_formulas(assignment, *self.family.statistics)

    def log_carrier(self, assignment: Assignment) -> ReferenceValue:
        return evaluate_formulas(assignment, self.family.log_carrier)

    # Functions of θ

    def from_natural(self, assignment: Assignment) -> ReferenceValue:
        if self.family.inverse is None or not satisfies_conditions(self.family.image, assignment):
            raise ReferenceUnavailableError
        return evaluate_formulas(assignment, *self.family.inverse.values())

    def log_partition(self, assignment: Assignment) -> ReferenceValue:
        if self.family.log_partition is not None:
            return evaluate_formulas(assignment, self.family.log_partition)
        return self._integrate_log(self._kernel, assignment)

    def partition(self, assignment: Assignment) -> ReferenceValue:
        log_partition = self.log_partition(assignment)
        if log_partition.values[0] == -mp.inf:  # Z is positive, so its formula has cancelled
            raise ReferenceUnavailableError
        return log_partition.exponentiate()

    def loss(self, assignment: Assignment) -> ReferenceValue:
        log_kernel = self.family.exponent + self.family.log_carrier
        return self.log_partition(assignment) - evaluate_formulas(assignment, log_kernel)

    def to_mean(self, assignment: Assignment) -> ReferenceValue:
        if self.family.mean is not None:
            return evaluate_formulas(assignment, *self.family.mean)
        density = self.discretize(self._kernel, assignment)
        return self._make_reference(*density.compute_means(density.batch.tabulate(*self.family.statistics)))

    def fisher(self, assignment: Assignment) -> ReferenceValue:
        family = self.family
        if family.fisher_action is None:
            return self._integrate_covariance(assignment)
        entries = []
        for blocks in self._list_symmetric_directions(assignment):
            direction = {family.direction[theta]: block for theta, block in zip(family.thetas, blocks, strict=True)}
            entries += evaluate_formulas({**assignment, **direction}, *family.fisher_action).values
        return ReferenceValue(entries)

    def _integrate_covariance(self, assignment: Assignment) -> ReferenceValue:
        density = self.discretize(self._kernel, assignment)
        table = density.batch.tabulate(*self.family.statistics)
        mean = density.compute_means(table)
        centered = table - mean.value
        value, error, scale = density.compute_means(centered[:, :, None] * centered[:, None, :])
        mean_error = mean.error + NODE_RTOL * mean.scale
        deviation = np.sqrt(np.abs(density.probabilities @ np.nan_to_num(centered**2)))
        error = error + (np.outer(mean_error, mean_error) + NODE_RTOL * np.outer(mean.scale, deviation)).ravel()
        return self._make_reference(value, error, np.maximum(scale, np.outer(deviation, deviation).ravel()))

    def _list_symmetric_directions(self, assignment: Assignment) -> list[list[MpValue]]:
        """Return the blocks of each unit vector in θ, symmetrised where the block of θ is symmetric."""
        thetas = self.family.thetas
        templates = [assignment[theta] for theta in thetas]
        return [
            [
                (block + block.T) / 2 if isinstance(theta, Symmetric) else block
                for theta, block in zip(thetas, unflatten_blocks(unit_vector, templates), strict=True)
            ]
            for unit_vector in mp.eye(len(flatten_blocks(templates))).tolist()
        ]

    def bregman(self, assignment: Assignment) -> ReferenceValue:
        """Return B_A(θ_q, θ)."""
        second = self._select_second_distribution(assignment)
        divergence, mean = self.log_partition(second) - self.log_partition(assignment), self.to_mean(assignment)
        for index, difference in enumerate(flatten_blocks(second[s] - assignment[s] for s in self.family.thetas)):
            divergence = divergence.add_multiple(-difference, mean.get_entry(index))
        return divergence

    # Functions of μ. The assignment's θ is only the starting point of Newton's method.

    def from_mean(self, assignment: Assignment) -> ReferenceValue:
        if self.family.mean_inverse is not None:
            theta = evaluate_formulas(assignment, *self.family.mean_inverse)
            if len(theta.values) != len(flatten_blocks(assignment[mu] for mu in self.family.mus)):
                raise ReferenceUnavailableError  # a singular matrix has made a whole block one nan
            return theta
        # A divergence and its condition number need the same θ many times.
        key = self._make_cache_key(assignment, self.family.mus)
        if key not in self._theta_cache:
            self._theta_cache[key] = self._solve_for_theta(assignment)
        return self._theta_cache[key]

    def _make_cache_key(self, assignment: Assignment, symbols: tuple[Expr, ...]) -> tuple[object, ...]:
        return mp.prec, symbols, *flatten_blocks(assignment[s] for s in (*symbols, *self.spec.known, *self.spec.sizes))

    def dual(self, assignment: Assignment) -> ReferenceValue:
        family = self.family
        if family.dual is not None:
            return evaluate_formulas(assignment, family.dual)
        theta, mu = self.from_mean(assignment).values, [assignment[mu] for mu in family.mus]
        log_partition = self.log_partition(assign_entries(assignment, family.thetas, theta, mu))
        return ReferenceValue([mp.fdot(theta, flatten_blocks(mu))]) - log_partition

    def dual_bregman(self, assignment: Assignment) -> ReferenceValue:
        """Return B_F(μ, μ_q)."""
        second = self._select_second_distribution(assignment)
        divergence, theta = self.dual(assignment) - self.dual(second), self.from_mean(second)
        for index, difference in enumerate(flatten_blocks(assignment[s] - second[s] for s in self.family.mus)):
            divergence = divergence.add_multiple(-difference, theta.get_entry(index))
        return divergence

    def _solve_for_theta(self, assignment: Assignment) -> ReferenceValue:
        """Return the θ at which ∇A equals the assignment's μ."""
        family = self.family
        target = mp.matrix(flatten_blocks(assignment[mu] for mu in family.mus))
        dimension = len(target)
        # A symmetric block makes ∇²A singular in the antisymmetric directions, in which the residual is 0.
        symmetric_projection = mp.matrix(list(map(flatten_blocks, self._list_symmetric_directions(assignment))))
        antisymmetric_projection = mp.eye(dimension) - symmetric_projection

        def assign_theta(theta: MpValue) -> MutableAssignment:
            return assign_entries(assignment, family.thetas, list(theta))

        def invert_hessian(theta: MpValue) -> MpValue:
            key = self._make_cache_key(assign_theta(theta), family.thetas)
            if key not in self._inverse_hessian_cache:
                entries = self.fisher(assign_theta(theta)).values
                hessian = mp.matrix(np.reshape(entries, (dimension, dimension)).tolist())
                diagonal = mp.diag([hessian[i, i] for i in range(dimension)])
                self._inverse_hessian_cache[key] = invert_matrix(hessian + antisymmetric_projection * diagonal)
            return self._inverse_hessian_cache[key]

        return solve_newton(
            lambda theta: self.to_mean(assign_theta(theta)),
            invert_hessian,
            target,
            mp.matrix(flatten_blocks(assignment[theta] for theta in family.thetas)),
            lambda theta: satisfies_conditions(family.natural_space, assign_theta(theta)),
        )
