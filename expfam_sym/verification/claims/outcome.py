"""The result of checking an answer. Formulas are text that the reader takes back."""

import textwrap
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any


class Status(StrEnum):
    PROVED = "proved"
    NUMERIC = "numeric"
    FALSE = "false"
    UNDECIDED = "undecided"
    UNREADABLE = "unreadable"


_LABELS = {
    Status.PROVED: "true, proved",
    Status.NUMERIC: "true, checked numerically",
    Status.FALSE: "FALSE",
    Status.UNDECIDED: "undecided",
    Status.UNREADABLE: "cannot be read",
}
# The verdict on an answer is that of the first status here that one of its claims has.
_VERDICTS = {Status.FALSE: "false", Status.UNREADABLE: "invalid", Status.UNDECIDED: "undecided"}
_EXIT_STATUSES = {"holds": 0, "false": 1, "invalid": 2, "undecided": 3}


@dataclass(frozen=True)
class Counterexample:
    """The values of the symbols, what the claim gives there, and what it should give."""

    at: dict[str, str]
    claimed: str
    correct: str

    @property
    def location(self) -> str:
        return "at " + ", ".join(f"{name} = {value}" for name, value in self.at.items())

    def __str__(self) -> str:
        return f"{f'{self.location} ' if self.at else ''}it gives {self.claimed}, and should give {self.correct}"


@dataclass(frozen=True)
class ClaimResult:
    """One claim, as it was read. `correct` is the right formula in the claimant's convention.

    `lines` holds its line number, or one for each numbered block with that of the first wrong block first.
    """

    name: str
    formula: str
    status: Status
    lines: tuple[int, ...]
    reason: str | None = None
    counterexample: Counterexample | None = None
    correct: str | None = None
    slip: str | None = None

    def __str__(self) -> str:
        return self.format_text(self.name)

    def format_text(self, name: str) -> str:
        prefix = "" if name in ("", "range") else f"{name} = "
        slip, correct = self.slip and f"likely slip: {self.slip}", self.correct and f"correct: {prefix}{self.correct}"
        details = (_LABELS[self.status], self.reason, self.counterexample, slip, correct)
        return f"{prefix}{self.formula}\n" + textwrap.indent("\n".join(map(str, filter(None, details))), "    ")


@dataclass(frozen=True)
class Outcome:
    """The results of all claims. As a truth value it is True only if every claim holds.

    `convention` holds the T, theta and h under which the claims were checked, and `differences` says in words how
    they differ from the derived ones. `reason` and `fixes` are set for a density that is no exponential family.
    `theta_name` is what the text calls the natural parameter: eta, where the density has a theta of its own.
    """

    claims: tuple[ClaimResult, ...]
    convention: dict[str, str] = field(default_factory=dict)
    differences: tuple[str, ...] = ()
    minimal: bool | None = None
    method: str | None = None
    reason: str | None = None
    fixes: list[list[str]] = field(default_factory=list)
    theta_name: str = "theta"

    @property
    def verdict(self) -> str:
        statuses = {claim.status for claim in self.claims}
        return next((verdict for status, verdict in _VERDICTS.items() if status in statuses), "holds")

    @property
    def status(self) -> int:
        """The exit status."""
        return _EXIT_STATUSES[self.verdict]

    @property
    def first_wrong(self) -> ClaimResult | None:
        """The false claim on the earliest line."""
        return min((c for c in self.claims if c.status is Status.FALSE), key=lambda c: c.lines[0], default=None)

    def __bool__(self) -> bool:
        return self.verdict == "holds"

    def __getitem__(self, name: str) -> ClaimResult:
        """Return the first claim of this name."""
        return {claim.name: claim for claim in reversed(self.claims)}[name]

    def as_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "first_wrong_line": self.first_wrong and self.first_wrong.lines[0],
            **asdict(self),
        }

    def get_display_name(self, name: str) -> str:
        return self.theta_name if name == "theta" else name

    def _format_summary(self) -> str:
        def list_claims(status: Status) -> str:
            claims = (claim for claim in self.claims if claim.status is status)
            return ", ".join(self.get_display_name(claim.name) or f"line {claim.lines[0]}" for claim in claims)

        labels = {Status.FALSE: "False", Status.UNREADABLE: "Not read", Status.UNDECIDED: "Undecided"}
        sentences = [f"{label}: {names}." for status, label in labels.items() if (names := list_claims(status))]
        if self.first_wrong and self.claims[-1].lines[-1] > 1:
            sentences.append(f"The first wrong line is line {self.first_wrong.lines[0]}.")
        return " ".join(sentences) or "Every claim holds."

    def __str__(self) -> str:
        convention = [f"{self.get_display_name(name)} = {formula}" for name, formula in self.convention.items()]
        sections = [
            "\n".join(claim.format_text(self.get_display_name(claim.name)) for claim in self.claims),
            self.reason,
            _format_list("Checked in the convention", convention),
            _format_list("Against the derived form", list(self.differences)),
            self.method and f"Numbers were compared {self.method}.",
            self._format_summary(),
        ]
        # A formula that cannot be read is the user's text: it must not steer the terminal.
        return "".join(c if c.isprintable() or c == "\n" else " " for c in "\n\n".join(filter(None, sections)))

    __repr__ = __str__


def _format_list(heading: str, lines: list[str]) -> str:
    return f"{heading}\n" + textwrap.indent("\n".join(lines), "    ") if lines else ""
