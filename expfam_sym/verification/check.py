"""The record of one verified result."""

from dataclasses import dataclass, field
from enum import StrEnum, auto


class Status(StrEnum):
    PROVED = auto()  # for every parameter, known constant and size
    NUMERIC = auto()
    FAILED = auto()


class Method(StrEnum):
    """From the strongest evidence to the weakest."""

    IDENTITY = auto()
    REDUCTION = auto()
    CERTIFICATE = auto()
    ENCLOSURE = auto()
    SAMPLING = auto()


@dataclass(frozen=True)
class Check:
    """`detail` says how the check was made, or shows a counterexample. `proof` is the accepted proof, if it is data."""

    name: str
    status: Status
    method: Method
    detail: str
    proof: object = field(default=None, compare=False, repr=False)
