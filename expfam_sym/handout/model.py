"""The document that the terminal, the notebook, LaTeX and HTML all render."""

from dataclasses import dataclass

from expfam_sym.handout.figures.plot import Figure


class Math(str):
    """A formatted formula: LaTeX, or plain text for the terminal."""


type Line = tuple[str, ...]  # text and `Math`, in turn
type Chain = tuple[Math, ...]  # sides that are all equal; one side alone is a statement, such as a condition


@dataclass(frozen=True)
class Prose:
    line: Line


@dataclass(frozen=True)
class Display:
    """Formulas on lines of their own. If `follows`, each chain is a consequence of the one before."""

    chains: tuple[Chain, ...]
    boxed: bool = False
    follows: bool = False


@dataclass(frozen=True)
class SummaryTable:
    """Results, each with its label."""

    rows: tuple[tuple[str, tuple[Chain, ...]], ...]


@dataclass(frozen=True)
class ComparisonTable:
    """A row is a name and its cells. A cell is a stack of formulas, and empty where there is no closed form."""

    header: tuple[Math, ...]
    rows: tuple[tuple[str, tuple[tuple[Math, ...], ...]], ...]


type Block = Prose | Display | SummaryTable | ComparisonTable | Figure


@dataclass(frozen=True)
class Subsection:
    """One result with its steps.

    On a problem sheet, `question` asks for it and `blocks` are the solution. A subsection that `is_given` defines
    notation or states data, and is printed on the problem sheet too.
    """

    blocks: tuple[Block, ...]
    question: Prose | None = None
    hint: Prose | None = None
    marks: int = 0
    is_given: bool = False


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    parts: tuple[Subsection, ...]
    variant: int | None = None  # the index of its seed, for numeric exercises


@dataclass(frozen=True)
class Chapter:
    """The sections on one density. A `remedy` is nested in the chapter of the density that it repairs."""

    title: Line
    sections: tuple[Section, ...]
    remedy: bool = False


@dataclass(frozen=True)
class Document:
    title: str
    chapters: tuple[Chapter, ...]

    @property
    def exercises(self) -> list[Subsection]:
        sections = (section for chapter in self.chapters for section in chapter.sections)
        return [subsection for section in sections for subsection in section.parts if subsection.question]
