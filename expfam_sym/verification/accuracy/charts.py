"""Maps from unconstrained real coordinates onto the support of arrays and joint variables, with their Jacobians."""

import math
from collections.abc import Mapping
from graphlib import TopologicalSorter
from itertools import pairwise

import numpy as np

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Counts, Domain, Finite, Integers, Power, Scalars, Simplex, Spd, Sphere, Union
from expfam_sym.symbolic.evaluate import Assignment, evaluate
from expfam_sym.verification.accuracy.arrays import EPS, FloatArray
from expfam_sym.verification.accuracy.batch import MAX_SAFE_LOG, BatchEvaluator

MAX_NODE_COUNT = 400_000
MAX_ENTRY_COUNT = 20 * MAX_NODE_COUNT
# Nodes with larger coordinates are dropped, since their exponentials overflow when they are multiplied or squared.
MAX_SCALAR_COORDINATE, MAX_CHOLESKY_COORDINATE = 200, 50
# A node with a larger relative rounding error is dropped. Its neighbours' errors are multiplied to cover its term.
MAX_ROUNDING_ERROR = 0.01
ROUNDING_ERROR_FACTOR = 1000


class TooManyNodesError(Exception):
    """Enumerating the discrete values would exceed `MAX_NODE_COUNT` or `MAX_ENTRY_COUNT`."""


def evaluate_shape(domain: Domain, assignment: Assignment) -> list[int]:
    return [int(evaluate(dimension, assignment)) for dimension in domain.shape]


def count_coordinates(domain: Domain, assignment: Assignment) -> int:
    shape = evaluate_shape(domain, assignment)
    if isinstance(domain, Spd):
        return shape[0] * (shape[0] + 1) // 2
    return math.prod(shape) - isinstance(domain, Simplex | Counts | Sphere)


def sort_variables(variables: Mapping[Expr, Domain]) -> list[tuple[Expr, Domain]]:
    """Return the variables with their domains, each after those on which its domain depends."""
    dependencies = {x: [y for y in variables if y in domain.free_symbols] for x, domain in variables.items()}
    return [(x, variables[x]) for x in TopologicalSorter(dependencies).static_order()]


class Chart:
    """The image of the rows of `coordinates` in the support.

    If `enumeration_limit` is 0, a discrete entry is the floor of a continuous one. Otherwise it uses no coordinate:
    each row is repeated for each value of the entry, up to that many values of an unbounded one. `source_rows` has the
    row of `coordinates` for each node.
    """

    def __init__(
        self,
        variables: Mapping[Expr, Domain],
        assignment: Assignment,
        coordinates: FloatArray,
        enumeration_limit: int = 0,
    ) -> None:
        self._assignment, self._enumeration_limit = assignment, enumeration_limit
        self._unused_coordinates = iter(coordinates.T)
        self.source_rows = np.arange(len(coordinates))
        self.log_jacobian: FloatArray = np.zeros(len(coordinates))
        self.relative_error: FloatArray = np.zeros(len(coordinates))
        self.columns: dict[Expr, FloatArray] = {}
        self._entries: list[FloatArray] = []  # those of the current variable that are already mapped
        for x, domain in sort_variables(variables):
            self._entries = []
            self.columns[x] = self._map_variable(domain, evaluate_shape(domain, assignment))

    def _take_coordinate(self) -> FloatArray:
        return np.asarray(next(self._unused_coordinates)[self.source_rows])

    def _evaluate_columns(self, expr: Expr) -> FloatArray:
        return BatchEvaluator(self._assignment, self.columns).evaluate(expr)

    def _map_variable(self, domain: Domain, shape: list[int]) -> FloatArray:
        if not shape:
            assert isinstance(domain, Scalars)
            return self._map_scalar(domain)
        dimension = shape[0]
        match domain:
            case Power():
                for _ in range(math.prod(shape)):
                    self._entries.append(self._map_scalar(domain.base))
                return np.stack(self._entries, 1).reshape(-1, dimension, (*shape, 1)[1])
            case Counts():
                for _ in range(dimension - 1):
                    self._entries.append(self._map_integer(0.0, self._evaluate_columns(domain.n) - sum(self._entries)))
                last = self._evaluate_columns(domain.n) - sum(self._entries) + np.zeros(len(self.source_rows))
                return np.stack([*self._entries, last], 1)[:, :, None]
            case Simplex():
                logits = [self._take_coordinate() for _ in range(dimension - 1)]
                logs: FloatArray = np.stack([*logits, np.zeros(len(self.source_rows))], 1)
                logs -= np.logaddexp.reduce(logs, 1, keepdims=True)
                self.log_jacobian += np.where(logs.min(1) > -MAX_SAFE_LOG, logs.sum(1), -np.inf)
                return np.exp(logs)[:, :, None]
            case Sphere():
                return self._map_sphere(dimension)
        return self._map_positive_definite(dimension)

    def _map_scalar(self, domain: Scalars) -> FloatArray:
        if isinstance(domain, Finite):
            index = self._map_integer(0.0, len(domain.values) - 1.0)
            return np.select(
                [index == i for i in range(len(domain.values))], list(map(self._evaluate_columns, domain.values))
            )
        lower, upper = self._evaluate_columns(domain.lo), self._evaluate_columns(domain.hi)
        if isinstance(domain, Integers):
            return self._map_integer(np.ceil(lower), np.floor(upper))
        x = self._map_real(lower, upper)
        for left, right in pairwise(domain.pieces) if isinstance(domain, Union) else ():
            self.log_jacobian[
                (self._evaluate_columns(left.hi) <= x) & (x <= self._evaluate_columns(right.lo))
            ] = -np.inf
        return x

    def _map_real(self, lower: FloatArray | float, upper: FloatArray | float, epsilon: float = EPS) -> FloatArray:
        """Map a coordinate onto (lower, upper). `epsilon` is the relative rounding error of the result that counts."""
        u = self._take_coordinate()
        has_lower, has_upper = np.any(np.isfinite(lower)), np.any(np.isfinite(upper))
        if not has_lower and not has_upper:
            return u
        if has_lower and has_upper:
            distance, endpoint = (upper - lower) / (1 + np.exp(np.abs(u))), np.where(u < 0, lower, upper)
            x = endpoint + np.where(u < 0, distance, -distance)
            log_jacobian = np.log(distance) - np.log1p(np.exp(-np.abs(u)))
        else:
            distance, endpoint, log_jacobian = np.exp(u), np.asarray(lower if has_lower else upper), u
            x = endpoint + (distance if has_lower else -distance)
        rounding_error = epsilon * np.abs(endpoint) / distance if epsilon else 0 * u
        self._accumulate_jacobian(log_jacobian, np.where(np.abs(u) < MAX_SCALAR_COORDINATE, rounding_error, 1))
        return np.asarray(x)

    def _accumulate_jacobian(self, log_jacobian: FloatArray, rounding_error: FloatArray) -> None:
        is_kept = (rounding_error < MAX_ROUNDING_ERROR) & ~np.isnan(log_jacobian)
        self.log_jacobian += np.where(is_kept, log_jacobian, -np.inf)
        self.relative_error += np.where(is_kept, ROUNDING_ERROR_FACTOR * rounding_error, 0)

    def _map_integer(self, lower: FloatArray | float, upper: FloatArray | float) -> FloatArray:
        limit, row_count = self._enumeration_limit, len(self.source_rows)
        if not limit:
            return np.asarray(np.minimum(np.floor(self._map_real(lower, upper + 1, epsilon=0)), upper))
        lower, upper = np.broadcast_to(lower, row_count), np.broadcast_to(upper, row_count)
        first = np.maximum(lower, np.where(np.isfinite(lower), lower, np.minimum(upper - limit + 1, -(limit // 2))))
        max_counts = np.where(np.isfinite(upper - lower), MAX_NODE_COUNT, limit)
        counts = np.nan_to_num(np.clip(upper - first + 1, 0, max_counts)).astype(int)
        if counts.sum() > MAX_NODE_COUNT or counts.sum() * len(self._entries) > MAX_ENTRY_COUNT:
            raise TooManyNodesError
        rows = np.repeat(np.arange(row_count), counts)
        offsets = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        # The two outermost values on a truncated side bound the omitted tail.
        borders_lower_tail = (offsets < 2) & (first > lower)[rows]
        borders_upper_tail = (offsets >= counts[rows] - 2) & (first + counts <= upper)[rows]
        self.source_rows, self.log_jacobian = self.source_rows[rows], self.log_jacobian[rows]
        self.relative_error = self.relative_error[rows] + 3 * limit * (borders_lower_tail | borders_upper_tail)
        self.columns.update({y: column[rows] for y, column in self.columns.items()})
        self._entries[:] = [entry[rows] for entry in self._entries]
        return np.asarray(first[rows] + offsets)

    def _map_sphere(self, dimension: int) -> FloatArray:
        if dimension < 2:
            raise NotImplementedError(f"a sphere needs a dimension of at least 2, not {dimension}")
        entries, radius = [], np.ones(len(self.source_rows))
        for sine_power in range(dimension - 2, -1, -1):
            angle = self._map_real(0.0, np.pi if sine_power else 2 * np.pi)
            if sine_power:
                self.log_jacobian += sine_power * np.log(np.abs(np.sin(angle)))
            entries.append(radius * np.cos(angle))
            radius = radius * np.sin(angle)
        return np.stack([*entries, radius], 1)[:, :, None]

    def _map_positive_definite(self, dimension: int) -> FloatArray:
        """Return L Lᵀ, where the coordinates are the logarithms of L's diagonal and the entries below it."""
        cholesky = np.zeros((len(self.source_rows), dimension, dimension))
        for i in range(dimension):
            u = self._take_coordinate()
            cholesky[:, i, i] = np.exp(u)
            for j in range(i):
                cholesky[:, i, j] = self._take_coordinate()
            # det(L Lᵀ) loses digits when a diagonal entry of L is small relative to its row.
            rounding_error = EPS * (cholesky[:, i] ** 2).sum(1) / cholesky[:, i, i] ** 2
            rounding_error = np.where(np.abs(u) < MAX_CHOLESKY_COORDINATE, rounding_error, 1)
            self._accumulate_jacobian(np.log(2) + (dimension - i + 1) * u, rounding_error)
        return cholesky @ cholesky.swapaxes(1, 2)
