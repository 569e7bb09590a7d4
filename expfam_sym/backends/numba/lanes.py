"""Vectors of float64 whose operators emit LLVM instructions, so that running a formula on them compiles it.

The vectors are explicit because LLVM's loop vectoriser gives up at a branch, an inner loop or a call of libm.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

_MAX_UNROLLED_EXPONENT = 32

# A comparison of traced lanes with a Python number: the lanes, the relation and the number.
_Comparison = tuple["_Lanes", str, float]


class _LaneNumber:
    """The operators of a traced number, in terms of its arithmetic `xp`."""

    __array_ufunc__ = None
    xp: Any

    def __add__(self, other: Any) -> Any:
        return self.xp.add(self, other)

    def __sub__(self, other: Any) -> Any:
        return self.xp.subtract(self, other)

    def __rsub__(self, other: Any) -> Any:
        return self.xp.subtract(other, self)

    def __mul__(self, other: Any) -> Any:
        return self.xp.multiply(self, other)

    def __truediv__(self, other: Any) -> Any:
        return self.xp.divide(self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return self.xp.divide(other, self)

    def __mod__(self, other: Any) -> Any:
        return self - self.xp.floor(self / other) * other

    def __neg__(self) -> Any:
        return self.xp.negate(self)

    def __abs__(self) -> Any:
        return self.xp.abs(self)

    def __pow__(self, exponent: Any) -> Any:
        if not isinstance(exponent, int | float) or 2 * exponent % 1 or abs(exponent) > _MAX_UNROLLED_EXPONENT:
            return self.xp.power(self, exponent)
        if exponent <= 0:
            return 1 / self**-exponent if exponent else self.xp.number(1)
        if exponent <= 1:
            return self if exponent == 1 else self.xp.sqrt(self)
        if exponent % 2:
            return self ** (exponent - 1) * self
        root = self ** (exponent // 2)
        return root * root

    def __rpow__(self, base: Any) -> Any:
        return self.xp.power(self.xp.number(base), self)

    def __lt__(self, other: Any) -> Any:
        return self.xp.compare_numbers("<", self, other)

    def __le__(self, other: Any) -> Any:
        return self.xp.compare_numbers("<=", self, other)

    def __gt__(self, other: Any) -> Any:
        return self.xp.compare_numbers(">", self, other)

    def __ge__(self, other: Any) -> Any:
        return self.xp.compare_numbers(">=", self, other)

    def __eq__(self, other: Any) -> Any:
        return self.xp.compare_numbers("==", self, other)

    def __ne__(self, other: Any) -> Any:
        return ~self.xp.compare_numbers("==", self, other)

    __radd__, __rmul__ = __add__, __mul__


class _Lanes(_LaneNumber):
    """LLVM vectors: one for each register of the unrolled loop, or just one if all would be equal.

    Unless it `is_varying`, it is computed before the loop.
    """

    fraction: tuple[_Lanes, _Lanes] | None = None  # a numerator and a denominator, if it is a quotient
    finite_operands: Sequence[_Lanes] = ()  # those that are finite wherever it is

    def __init__(self, xp: Any, vectors: Sequence[Any], is_varying: bool) -> None:
        self.xp, self.vectors, self.is_varying = xp, vectors, is_varying


class _LaneMask:
    """A boolean for each lane. `is_undefined` marks the lanes in which a comparison met nan.

    The mask is the conjunction of its `terms`, which lets a loop drop the comparisons that others imply.
    """

    __array_ufunc__ = None

    def __init__(
        self, lanes: _Lanes, is_undefined: _Lanes, terms: Sequence[_Lanes | _Comparison] | None = None
    ) -> None:
        self.lanes, self.is_undefined, self.terms = lanes, is_undefined, terms

    def list_terms(self) -> list[_Lanes | _Comparison]:
        return (
            [self.lanes, self.lanes.xp.emit_operation("not_", self.is_undefined)]
            if self.terms is None
            else [*self.terms]
        )

    def _combine_masks(self, instruction: str, other: Any) -> _LaneMask:
        xp = self.lanes.xp
        other = xp.to_mask(other)
        return _LaneMask(
            xp.emit_operation(instruction, self.lanes, other.lanes),
            xp.emit_operation("or_", self.is_undefined, other.is_undefined),
            self.list_terms() + other.list_terms() if instruction == "and_" else None,
        )

    def __and__(self, other: Any) -> _LaneMask:
        return self._combine_masks("and_", other)

    def __or__(self, other: Any) -> _LaneMask:
        return self._combine_masks("or_", other)

    def __invert__(self) -> _LaneMask:
        return self._combine_masks("xor", True)

    def __bool__(self) -> bool:
        raise NotImplementedError("a mask has no truth value while a loop is traced")

    __rand__, __ror__ = __and__, __or__
