"""Smooth functions of a positive float64, on long arrays, from tables that are built when first needed.

The leading bits of a float identify a cell, of which there are 256 to each power of two. Across a cell a polynomial of
degree 5 has every digit, except near a zero of the function, where the error is absolute.
"""

import functools
import math
from typing import Any

import numpy as np

from expfam_sym.kernels.precision import _DOUBLE, _EXTENDED, Array, _Function, _get_minimum

_OFFSET_BITS = 44  # the trailing bits of a float, which give its offset within its cell

_OCTAVE_COUNT = 12  # a table runs from 2⁻¹² to 2¹²

_FIRST_CELL = (1023 - _OCTAVE_COUNT) << (52 - _OFFSET_BITS)


@functools.cache
@np.errstate(all="ignore")
def _build_table(function: _Function, *fixed_args: float) -> tuple[Array, ...]:
    """Return each cell's coefficients about its left edge, highest first. They are nan in the two outermost cells."""
    edges = ((_FIRST_CELL + np.arange(2 * _OCTAVE_COUNT << (52 - _OFFSET_BITS))) << _OFFSET_BITS).view(float)
    width = np.spacing(edges) * 2.0**_OFFSET_BITS
    nodes = np.array([8, 23, 41, 56, 63]) / 64  # with 0, near Chebyshev's
    offsets = nodes[:, None] * width
    first, values = (function(_EXTENDED, *map(_EXTENDED.number, (*fixed_args, x))) for x in (edges, edges + offsets))
    slopes = ((values - first) / offsets).astype(float)
    table = np.vstack([np.linalg.solve(np.vander(nodes), slopes) / width ** np.arange(4, -1, -1)[:, None], first])
    table[:, [0, -1]] = np.nan
    return tuple(table.astype(float))


def _interpolate_table(function: _Function, xp: Any, *args: Array, min_size: int = 500) -> Array:
    """Return `function(xp, *args)`, from a table in its last argument if that has `min_size` elements or more."""
    x, has_table = args[-1], xp is _DOUBLE and _EXTENDED.bits > xp.bits  # its differences need the wider type
    if not has_table or x.size < min_size or x.item(0) > 2**_OCTAVE_COUNT < _get_minimum(x):
        return function(xp, *args)
    cells = x.view(np.int64) & -(1 << _OFFSET_BITS)
    offset = x - cells.view(float)
    cells >>= _OFFSET_BITS
    cells -= _FIRST_CELL
    highest, *coefficients = _build_table(function, *args[:-1])
    value = highest.take(cells, mode="clip")
    for coefficient in coefficients:
        value *= offset
        value += coefficient.take(cells, mode="clip")
    if math.isnan(_get_minimum(value)):
        is_missing = np.isnan(value)
        value[is_missing] = function(xp, *args[:-1], x[is_missing])
    return value
