"""Time the generated modules beside their peers: `python benchmarks/speed.py [GROUP ...] [--only TEXT]`.

One thread, float64, CPU time, the least of several interleaved runs. Results are compared before they are timed.
The modules are generated afresh, and the tables are Markdown.
"""

import argparse
import ctypes
import math
import os
import platform
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial

os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
os.environ |= {"JAX_ENABLE_X64": "1", "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"}
if hasattr(os, "sched_setaffinity"):
    # XLA would still use every core, and the CPU time of a thread on another core is counted late.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
if platform.libc_ver()[0] == "glibc":
    # Otherwise the heap's history decides whether each output is faulted in afresh, which takes up to 5 ms.
    for option, value in {-1: 2**30, -3: 2**25, -8: 1}.items():  # M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX
        ctypes.CDLL(None).mallopt(option, value)

import numpy as np
import speed_cases as cases
import speed_costs as costs
from speed_numba import list_numba_cases

# The cases of each group, and the ratio that their geometric mean is to reach.
GROUPS = {
    "numba": (list_numba_cases, 3),
    "logpdf": (partial(cases.list_logpdf_cases, cases.FAMILY_NAMES), None),
    "fit": (partial(cases.list_fit_cases, cases.CATALOG_NAMES), 2),
    "outside_fit": (partial(cases.list_fit_cases, list(cases.OUTSIDE)), None),
    "multivariate": (cases.list_multivariate_cases, None),
    "large": (cases.list_large_parameter_cases, None),
    "sample": (cases.list_sample_cases, None),
    "distribution": (cases.list_distribution_cases, None),
    "from_mean": (cases.list_from_mean_cases, None),
}

Row = tuple[str, float, str, float, float | None]  # label, our seconds, the best peer, its seconds, the ratio to reach


def measure_min_times(runs: dict[str, Callable], rounds: int = 5) -> dict[str, float]:
    def measure_time(run: Callable, repeats: int) -> float:
        start = time.process_time()
        for _ in range(repeats):
            run()
        return (time.process_time() - start) / repeats

    best = {name: measure_time(run, 1) for name, run in runs.items()}
    for _ in range(rounds):
        for name, run in runs.items():
            if best[name] < 0.5:
                best[name] = min(best[name], measure_time(run, math.ceil(0.004 / max(best[name], 1e-6))))
    return best


def compare_with_peers(case: cases.Case) -> Row:
    ours, peers = case.build()
    expected = ours()
    for name, peer in peers.items():
        if not case.agree(expected, peer()):
            raise AssertionError(f"{case.label}: {name} disagrees")
    best = measure_min_times({"ours": ours} | peers)
    seconds = best.pop("ours")
    return case.label, seconds, min(best, key=best.get), min(best.values()), case.target


def format_seconds(seconds: float) -> str:
    return f"{1e6 * seconds:.3g} µs" if seconds < 9.9e-4 else f"{1e3 * seconds:.4g} ms"


def format_ratio(ratio: float, target: float | None) -> str:
    return f"{ratio:.2f}× | {f'{target:.2g}×' + ', missed' * (ratio < target) if target else ''}"


def print_ratios(rows: Iterable[Row], mean_target: float | None = None) -> None:
    print("| case | ours | best peer | its time | ratio | target |\n| --- | --- | --- | --- | --- | --- |")
    ratios = []
    for label, seconds, peer, theirs, target in rows:
        ratios.append(theirs / seconds)
        cells = label, format_seconds(seconds), peer, format_seconds(theirs), format_ratio(ratios[-1], target)
        print(f"| {' | '.join(cells)} |", flush=True)
    if mean_target and ratios:
        print(f"| geometric mean | | | | {format_ratio(float(np.exp(np.mean(np.log(ratios)))), mean_target)} |")


def main() -> None:
    groups = [*GROUPS, *costs.TABLES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(groups)} (the default), or glm")
    parser.add_argument("--glm", action="store_true", help="add the GLM's rows, which take some minutes")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the rows whose label contains this")
    options = parser.parse_args()
    if unknown := set(options.groups) - {*groups, "glm"}:
        parser.error(f"no such group: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    for group in [*(options.groups or groups), *["glm"] * options.glm]:
        print(f"\n### {group}\n")
        if group == "glm":
            import glm

            print_ratios(row for row in glm.measure_rows() if options.only in row[0])
        elif group in costs.TABLES:
            for line in costs.TABLES[group](options.only):
                print(line, flush=True)
        else:
            list_cases, mean_target = GROUPS[group]
            print_ratios((compare_with_peers(case) for case in list_cases() if options.only in case.label), mean_target)


if __name__ == "__main__":
    main()
