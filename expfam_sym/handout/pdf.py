"""Compile a handout with pdflatex."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from expfam_sym.errors import InvalidSpec
from expfam_sym.files import GENERATED_MARKER

TIMEOUT = 300
# Our own stamp, ahead of the document, so that a PDF from a user's template is recognised too.
STAMP = rf"\pdfobjcompresslevel=0 \pdfinfo{{/Generator ({GENERATED_MARKER}.)}}\input{{handout.tex}}"


def run_pdflatex(tex: str) -> tuple[bytes | None, str]:
    """The PDF, or None if LaTeX stopped, and the log."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        base = Path(temporary_directory, "handout")
        base.with_suffix(".tex").write_text(tex, encoding="utf-8")
        options = ["-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "-jobname=handout"]
        process = subprocess.run(
            ["pdflatex", *options, STAMP],
            cwd=temporary_directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT,
            check=False,
        )
        pdf = base.with_suffix(".pdf")
        log = process.stdout.decode(errors="replace")
        return pdf.read_bytes() if process.returncode == 0 and pdf.exists() else None, log


def compile_pdf(tex: str, tex_path: Path) -> bytes:
    """`tex_path` is where the user finds the LaTeX if this fails."""
    if shutil.which("pdflatex") is None:
        raise InvalidSpec(
            f"no PDF was made, because pdflatex is not installed. {tex_path} is kept: compile it elsewhere, "
            "install TeX Live, or use --html, which needs no TeX"
        )
    try:
        pdf, log = run_pdflatex(tex)
    except (subprocess.TimeoutExpired, OSError) as error:
        raise InvalidSpec(f"pdflatex did not finish ({type(error).__name__}); {tex_path} is kept") from None
    if pdf is None:
        message = " ".join(re.findall(r"^(?:! |l\.\d+ ).*", log, re.MULTILINE)[:2]) or "it gave no reason"
        raise InvalidSpec(f"pdflatex failed: {message.removeprefix('! ')}\n{tex_path} is kept")
    return pdf
