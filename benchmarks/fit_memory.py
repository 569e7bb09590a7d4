"""Peak memory of `expfam fit` and `glm` on a file and on one five times larger, and of a GLM against the size of X.

Run `python benchmarks/fit_memory.py`; the exit status is 1 if either grows too much.
"""

import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from expfam_sym.generated import poisson
from expfam_sym.stats import fit_glm

# A process starts with its parent's peak, so a small one stands between this and the command.
MEASURE = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-c", "from expfam_sym.cli import main; main()", *sys.argv[1:]],
               check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), usage.ru_utime + usage.ru_stime)
"""


def write_file(path: Path, row_count: int) -> None:
    rng, writer = np.random.default_rng(0), None
    for _ in range(row_count // 250_000):
        x = rng.standard_normal((3, 250_000)).round(4)
        columns = {"y": rng.poisson(np.exp(0.3 * x[0])), "g": rng.integers(5, size=250_000)}
        table = pa.table(columns | {f"x{i}": values for i, values in enumerate(x)})
        writer = writer or (pa.csv.CSVWriter if path.suffix == ".csv" else pa.parquet.ParquetWriter)(path, table.schema)
        writer.write_table(table)
    writer.close()


def measure_command(*arguments: str) -> tuple[float, float]:
    """Return the peak resident memory in MB, and the CPU seconds."""
    output = subprocess.run([sys.executable, "-c", MEASURE, *arguments], check=True, capture_output=True).stdout
    peak_bytes, seconds = map(float, output.split())
    return peak_bytes / 1e6, seconds


def measure_array_fit(n: int, p: int, shift: float) -> float:
    """X and everything that the fit allocates, in units of X. A large shift makes the design need QR."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    y = rng.poisson(np.exp(0.3 * X[:, 1])).astype(float)
    X += shift
    X[:, 0] = 1
    tracemalloc.start()
    fit_glm(poisson, X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return 1 + peak / X.nbytes


def main() -> int:
    is_bounded = True
    with tempfile.TemporaryDirectory() as directory:
        for suffix in ("csv", "parquet"):
            path, peaks = Path(directory, f"data.{suffix}"), []
            for row_count in (2_000_000, 10_000_000):
                write_file(path, row_count)
                for command in (["fit", "--column", "y"], ["glm", "--formula", "y ~ x0 + x1 + x2 + C(g)"]):
                    peak, seconds = measure_command(command[0], "poisson", str(path), *command[1:])
                    print(f"{command[0]}, {suffix}, {row_count:.0e} rows: {peak:.0f} MB, {seconds:.1f} s", flush=True)
                    peaks.append(peak)
            is_bounded &= max(peaks[2:]) < 1.25 * max(peaks[:2])
        path, rng = Path(directory, "levels.csv"), np.random.default_rng(0)
        columns = {"y": rng.poisson(3, 100_000), "x": rng.random(100_000), "g": rng.integers(2000, size=100_000)}
        pa.csv.write_csv(pa.table(columns), path)
        peak, seconds = measure_command("glm", "poisson", str(path), "--formula", "y ~ x + C(g)")
        print(f"glm, 2,000 levels on 1e5 rows: {peak:.0f} MB, {seconds:.1f} s")
        peak, seconds = measure_command("fit", "categorical", str(path), "--column", "g")
        print(f"fit, 2,000 levels on 1e5 rows: {peak:.0f} MB, {seconds:.1f} s")
    for n, p, shift in [(1_000_000, 20, 0), (1_000_000, 20, 1e6), (1_000_000, 5, 0), (100_000, 200, 0)]:
        ratio = measure_array_fit(n, p, shift)
        print(f"GLM, {n} × {p}{', badly scaled' * bool(shift)}: {ratio:.2f} times X, with X")
        is_bounded &= ratio < (2.2 if shift else 1.5)
    return not is_bounded


if __name__ == "__main__":
    sys.exit(main())
