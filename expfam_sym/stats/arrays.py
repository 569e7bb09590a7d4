"""Values as a generated module passes them: one array, or a tuple of arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

type Array = Any


def unpack_blocks(value: Any) -> tuple[Array, ...]:
    """Return the blocks of θ, μ or T, or the variables of x, as a tuple even if there is only one."""
    return value if isinstance(value, tuple) else (value,)


def pack_blocks(values: Sequence[Array]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


def select_rows(x: Any, index: Any) -> Any:
    return tuple(variable[index] for variable in x) if isinstance(x, tuple) else x[index]


def count_rows(x: Any) -> int:
    return len(unpack_blocks(x)[0])


def concatenate_rows(values: Sequence[Any]) -> Any:
    return pack_blocks([np.concatenate(variable) for variable in zip(*map(unpack_blocks, values), strict=True)])


def stack_columns(x: Any) -> Array:
    """Return observations as a matrix with one row each."""
    columns = [variable.reshape(len(variable), -1) for variable in unpack_blocks(x)]
    return columns[0] if len(columns) == 1 else np.hstack(columns)
