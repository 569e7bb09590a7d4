"""The ways in which a job ends without a result. Each has its verdict and its exit status."""

import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class ExpfamError(Exception):
    """Base class of the errors that describe the input or the outcome, as opposed to bugs."""

    verdict = "undecided"
    status = 3

    @property
    def reason(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        return self.reason


class InvalidSpec(ExpfamError, ValueError):
    """Bad input, a density that does not sum to 1 included."""

    verdict = "invalid"
    status = 2


class MissingOptions(InvalidSpec):
    """A typed density has undeclared names. `options` are the command-line options that declare them."""

    def __init__(self, message: str, options: str) -> None:
        super().__init__(message, options)
        self.options = options

    @property
    def reason(self) -> str:
        return f"{self.args[0]}\nAdd these options, with the domains that you mean:\n  {self.options}"


class Undecided(ExpfamError):
    """The engine cannot tell, ran out of time, or found a result that failed its verification."""


class Unverified(Undecided):
    """A result failed its verification."""

    def __init__(self, reason: str, checks: tuple[Any, ...]) -> None:
        super().__init__(reason, checks)
        self.checks = checks


class NotExponentialFamily(ExpfamError):
    """The density is no exponential family. `obstruction` holds the argument and the remedies."""

    verdict = "not_exponential"
    status = 1

    def __init__(
        self, reason: str, fixes: list[list[str]], obstruction: Any = None, checks: tuple[Any, ...] = ()
    ) -> None:
        super().__init__(reason, fixes, obstruction, checks)
        self.fixes = fixes
        self.obstruction = obstruction
        self.checks = checks


class NoMaximum(ExpfamError, ValueError):
    """The likelihood of the data has no maximum inside the parameter space."""

    verdict = "no_maximum"
    status = 1


class NotConverged(ExpfamError):
    """A fit stopped short of a maximum, and could not show that there is none."""

    verdict = "not_converged"


def require_checks_passed[Check: Any](checks: tuple[Check, ...]) -> tuple[Check, ...]:
    """Return `checks`, or raise `Unverified` if any has failed."""
    if failed := [f"{check.name} ({check.detail})" for check in checks if check.status == "failed"]:
        raise Unverified(f"the result is withheld because it failed its verification: {'; '.join(failed)}", checks)
    return checks


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prefix the message of any `ExpfamError` that the block raises with `location`, unless that is empty."""
    try:
        yield
    except ExpfamError as error:
        if location and not error.reason.startswith(f"{location}: "):
            error.args = (f"{location}: {error.args[0]}", *error.args[1:])
        raise


@contextmanager
def append_to_errors(get_text: Callable[[], str]) -> Iterator[None]:
    """End the message of any `ExpfamError` that the block raises with the lines that `get_text` returns."""
    try:
        yield
    except ExpfamError as error:
        if (text := get_text()) and text not in error.reason:
            error.args = (f"{error.args[0]}\n{text}", *error.args[1:])
        raise


def to_user_error(error: Exception) -> ExpfamError:
    """Return the error to show to the user. An internal error becomes `Undecided`."""
    if isinstance(error, ExpfamError):
        return error
    if os.environ.get("EXPFAM_TRACEBACK"):
        traceback.print_exception(error)
    if isinstance(error, MemoryError):
        return Undecided("no answer within the memory that is available")
    return Undecided(f"internal error ({type(error).__name__}: {str(error)[:200]})")
