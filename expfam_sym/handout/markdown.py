"""A derivation as Markdown, for a notebook."""

import html
import re

from expfam_sym.handout.line_breaking import LATEX
from expfam_sym.handout.model import Block, Display, Math, Prose, SummaryTable
from expfam_sym.handout.overview import Result, make_overview
from expfam_sym.handout.render import SUMMARY_WIDTH, align_rows


def render_notebook(result: Result) -> str:
    """Return the main steps and the results."""
    chapter = make_overview(result, (), is_plain=False)
    paragraphs = [f"### {_escape_text(chapter.title[0])}"]
    for section in chapter.sections:
        paragraphs.append(f"#### {section.title}")
        paragraphs += (_render_block(block) for subsection in section.parts for block in subsection.blocks)
    return "\n\n".join(paragraphs) + "\n"


def _render_block(block: Block) -> str:
    if isinstance(block, Prose):
        return "".join(f"${run.strip()}$" if isinstance(run, Math) else _escape_text(run) for run in block.line)
    if isinstance(block, Display):
        formula = align_rows(LATEX.break_display(block))
        return f"$$\n\\boxed{{{formula}}}\n$$" if block.boxed else f"$$\n{formula}\n$$"
    assert isinstance(block, SummaryTable)
    # A list, since the bars in a formula would split the cells of a table.
    entries = ((label, align_rows(LATEX.break_display(Display(chains), SUMMARY_WIDTH))) for label, chains in block.rows)
    return "\n".join(rf"- {label}: $\displaystyle {formula}$".replace("\n", " ") for label, formula in entries)


def _escape_text(text: str) -> str:
    escaped = re.sub(r"[\\`*_{}\[\]#|$~]", lambda match: "\\" + match[0], re.sub(r"\s", " ", text))
    return html.escape(escaped, quote=False)
