"""Linear dependence among columns of high-precision numbers."""

from collections.abc import Sequence
from typing import Any

from mpmath import mp


def find_dependencies(columns: Sequence[Sequence[Any]], tolerance: Any) -> dict[int, dict[int, Any]]:
    """Return each column that earlier ones span, with its coefficients on the independent ones.

    A residual counts as zero if, in every row, it is below `tolerance` times the terms that cancelled in it.
    """
    basis: list[tuple[int, list[Any], list[Any], dict[int, Any]]] = []
    dependent = {}
    for j, column in enumerate(columns):
        residual, scale = list(column), [abs(v) for v in column]
        combination: dict[int, Any] = {j: mp.one}
        for row, vector, magnitudes, basis_combination in basis:
            if factor := residual[row] / vector[row]:
                residual = [u - factor * v for u, v in zip(residual, vector, strict=True)]
                scale = [u + abs(factor) * v for u, v in zip(scale, magnitudes, strict=True)]
                for i, c in basis_combination.items():
                    combination[i] = combination.get(i, 0) - factor * c
        error_bound = max(scale, default=0) * mp.eps * 1e6
        residual = [
            u if abs(u) > max(tolerance * s, error_bound) else mp.zero for u, s in zip(residual, scale, strict=True)
        ]
        if any(residual):
            basis.append((max(range(len(residual)), key=lambda r: abs(residual[r])), residual, scale, combination))
        else:
            dependent[j] = {i: -c for i, c in combination.items() if i != j}
    return dependent


def compute_rank(columns: Sequence[Sequence[Any]], tolerance: Any) -> int:
    return len(columns) - len(find_dependencies(columns, tolerance))
