"""Text in scripts that pdflatex has no font for, shaped by HarfBuzz and drawn as TikZ outlines."""

import shutil
import subprocess
from functools import cache

import uharfbuzz as hb

FONTCONFIG_TIMEOUT = 30  # seconds; the first call may have to build the font cache
UNITS_PER_EM = 1000


@cache
def find_font(text: str) -> tuple[str, int] | None:
    """Return the path and face index of an installed font that covers `text`, a serif one if possible."""
    if shutil.which("fc-match") is None:
        return None
    pattern = "serif:charset=" + " ".join(f"{ord(character):x}" for character in sorted(set(text)))
    command = ["fc-match", "--format=%{index}\n%{file}", pattern]
    output = subprocess.run(command, capture_output=True, text=True, timeout=FONTCONFIG_TIMEOUT, check=False).stdout
    index, _, path = output.partition("\n")
    if not path:
        return None
    # fc-match answers with its nearest font even if that lacks the characters.
    covered = hb.Face(hb.Blob.from_file_path(path), int(index)).unicodes
    return (path, int(index)) if all(ord(character) in covered for character in text) else None


def draw_text(text: str) -> str | None:
    """Return LaTeX that draws `text` at the current font size, or None if no installed font covers it."""
    if (location := find_font(text)) is None:
        return None
    font = hb.Font(hb.Face(hb.Blob.from_file_path(location[0]), location[1]))
    font.scale = UNITS_PER_EM, UNITS_PER_EM
    buffer = hb.Buffer()
    buffer.add_str(text)
    buffer.guess_segment_properties()
    hb.shape(font, buffer)
    segments: list[str] = []
    advance = 0
    for info, position in zip(buffer.glyph_infos, buffer.glyph_positions, strict=True):
        segments += _trace_glyph(font, info.codepoint, advance + position.x_offset, position.y_offset)
        advance += position.x_advance
    path, actual_text = "\n".join(segments), text.encode("utf-16-be").hex()
    return rf"\ExpfamGlyphs{{{advance / UNITS_PER_EM}}}{{{actual_text}}}{{{path}}}"


def _trace_glyph(font: hb.Font, glyph: int, x_origin: int, y_origin: int) -> list[str]:
    """Return TikZ path operations, in ems. HarfBuzz raises quadratic curves to cubic ones."""

    def format_point(x: float, y: float) -> str:
        return f"({(x + x_origin) / UNITS_PER_EM:.3f},{(y + y_origin) / UNITS_PER_EM:.3f})"

    def add_curve(x1: float, y1: float, x2: float, y2: float, x: float, y: float, _: object) -> None:
        segments.append(f".. controls {format_point(x1, y1)} and {format_point(x2, y2)} .. {format_point(x, y)}")

    segments: list[str] = []
    functions = hb.DrawFuncs()
    functions.set_move_to_func(lambda x, y, _: segments.append(format_point(x, y)))
    functions.set_line_to_func(lambda x, y, _: segments.append(f"-- {format_point(x, y)}"))
    functions.set_cubic_to_func(add_curve)
    functions.set_close_path_func(lambda _: segments.append("-- cycle"))
    font.draw_glyph(glyph, functions)
    return segments
