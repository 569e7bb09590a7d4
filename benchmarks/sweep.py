"""Every distribution of sympy.stats through the engine, then with each fix that it suggests.

    python benchmarks/sweep.py [NAME...] [--deep]

prints a Markdown table. Each verdict is confirmed by the rank of a table of SymPy's own log-density. With --deep,
each module also goes through the exhaustive audit and each handout through pdflatex.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from mpmath import mp
from sweep_specs import list_distribution_names, spec_of

from expfam_sym import pipeline
from expfam_sym.errors import ExpfamError, NotExponentialFamily
from expfam_sym.parsing.load import fix_parameters
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import Symmetric, get_shape
from expfam_sym.symbolic.evaluate import evaluate
from expfam_sym.symbolic.sampling import sample_assignment
from expfam_sym.worker import DEFAULT_TIMEOUT, run_with_timeout

SIDE = 12


def table_rank(spec):
    """The rank of log f(xᵢ | pⱼ), centred both ways; None if the support moves."""
    if any(domain.free_symbols & set(spec.parameters) for domain in spec.variables.values()):
        return None
    best = 0
    with mp.workdps(120):
        for seed in range(3):
            rng = random.Random(seed)
            known = sample_assignment(spec.known, rng, log_range=1 + seed / 2)
            xs = [sample_assignment(spec.variables, rng, known, 1.5 + spec.discrete) for _ in range(3 * SIDE)]
            ps = [sample_assignment(spec.parameters, rng, known, 1.5) for _ in range(SIDE + 1)]
            values = [[evaluate(spec.density, x | p) for x in xs] for p in ps]
            if any(v == 0 for row in values for v in row) and any(
                len({v == 0 for v in c}) > 1 for c in zip(*values, strict=True)
            ):
                return None
            logs = [[mp.log(v) for v, first in zip(row, values[0], strict=True) if first != 0] for row in values]
            centered = mp.matrix(
                [[v - row[0] - u + logs[0][0] for v, u in zip(row, logs[0], strict=True)] for row in logs[1:]]
            )
            singular = mp.svd_r(centered.T, compute_uv=False)
            best = max(best, sum(s > mp.mpf(10) ** -90 * (1 + max(singular)) for s in singular))
            if best == SIDE:
                break
    return best


def free_entries(block):
    rows, columns = (*get_shape(block), 1, 1)[:2]
    return rows * (rows + 1) // 2 if isinstance(block, Symmetric) else rows * columns


def derive_and_verify(spec):
    """The family and its checks, or the refusal; and the time that this took."""
    start = time.process_time()
    try:
        return pipeline.derive_and_verify(spec), time.process_time() - start
    except NotExponentialFamily as error:
        return error, time.process_time() - start


def examine_spec(spec, deep):
    """The verdict, what it rests on, the fixes, the faults found, and the engine's own time."""
    from expfam_sym.compiler.module import generate_body
    from expfam_sym.handout.document import render_latex_handout
    from expfam_sym.loader import load_module
    from expfam_sym.verification.accuracy.audit import Coverage, audit_module

    (result, seconds), found = derive_and_verify(spec), table_rank(spec)
    faults = [f"it took {seconds:.0f} s"] * (seconds > DEFAULT_TIMEOUT)
    if isinstance(error := result, NotExponentialFamily):
        # A kink that moves among few sample points can leave the table short of full rank.
        confirmed = found is None or found >= (SIDE if error.obstruction.argument.kind != "kink" else SIDE // 2)
        faults += [] if confirmed else [f"the table has rank {found}"]
        return (
            "no",
            error.obstruction.argument.kind,
            error.fixes,
            faults + (compile_latex(render_latex_handout(error.obstruction)) if deep else []),
            seconds,
        )
    family, checks = result
    faults += [] if found == min(sum(map(free_entries, family.thetas)), SIDE) else [f"the table has rank {found}"]
    if deep:
        audit = audit_module(family, load_module(generate_body(family), spec.name), Coverage.EXHAUSTIVE)
        faults += [
            *audit.violations,
            *[audit.check.detail] * (audit.check.status == "failed"),
            *compile_latex(render_latex_handout(family, checks)),
        ]
    shown = (
        f"`{', '.join(map(to_text, family.statistics))}`" if len(family.blocks) < 9 else f"{len(family.blocks)} scalars"
    )
    return family.verdict, shown, [], faults, seconds


def compile_latex(tex):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "sheet.tex").write_text(tex, encoding="utf-8")
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", "sheet.tex"]
        run = subprocess.run(command, cwd=directory, capture_output=True, check=False)
    return ["the handout does not compile"] if run.returncode else []


def generate_rows(name, deep):
    pending, spec = [[]], None
    while pending:
        fixed = pending.pop(0)
        try:
            spec = spec or spec_of(name)
            verdict, detail, fixes, faults, seconds = run_with_timeout(
                10 * DEFAULT_TIMEOUT, examine_spec, fix_parameters(spec, fixed), deep
            )
            faults += ["the suggested fix leaves no family"] * bool(fixed and verdict == "no")
            pending += fixes * (not fixed)
        except ExpfamError as error:
            verdict, detail, faults, seconds = error.verdict, " ".join(error.reason.split())[:150], [], 0
        yield name, ", ".join(fixed), verdict, detail.replace("|", "\\|"), faults, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--deep", action="store_true")
    options = parser.parse_args()
    if options.deep and not shutil.which("pdflatex"):
        parser.error("--deep needs pdflatex")
    print("| distribution | fixed | verdict | T, or what moves |\n| --- | --- | --- | --- |")
    verdicts, faulty, slowest = Counter(), 0, 0.0
    for name in options.names or list_distribution_names():
        for _, fixed, verdict, detail, faults, seconds in generate_rows(name, options.deep):
            print(f"| {name} | {fixed} | {verdict} | {detail} |", flush=True)
            for fault in faults:
                print(f"FAULT {name} [{fixed}]: {fault}", file=sys.stderr, flush=True)
            verdicts[verdict] += 1
            faulty += bool(faults)
            slowest = max(slowest, seconds)
    print(f"\n{verdicts.total()} runs: {dict(verdicts)}; {faulty} with a fault; the slowest took {slowest:.1f} s.")
    return bool(faulty)


if __name__ == "__main__":
    from sweep import main  # a worker cannot import jobs from `__main__`

    sys.exit(main())
