"""Fuzz the reader: any text is either read or refused with InvalidSpec, quickly, and what is read prints back.

python benchmarks/fuzz.py --minutes 60      # batches of seeds, each in a process of its own
python benchmarks/fuzz.py --seeds 17 18     # the case of seed 17 alone
"""

import argparse
import re
import signal
import subprocess
import sys
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from random import Random

import sympy as sp
from mpmath import mp

from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing.declare import declare_symbols, list_pending_names
from expfam_sym.parsing.files import spec_to_toml
from expfam_sym.parsing.functions import FUNCTIONS
from expfam_sym.parsing.load import load_spec
from expfam_sym.parsing.read import read_expression
from expfam_sym.printing.latex import to_latex
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.evaluate import are_close, evaluate, list_entries
from expfam_sym.symbolic.functions import besseli_order, besselk_order
from expfam_sym.symbolic.sampling import sample_assignment

SECONDS = 5  # of processor time, for one case
BATCH = 2000
SLOW = (sp.Integral, besseli_order, besselk_order)  # too slow to evaluate at random points
# SymPy may combine parts that were each within a limit into one that is past it. That is no misprint.
VALUE_FAULTS = "limit is|at most|too many digits|give its value"
TYPED = list(tomllib.loads((Path(__file__).parents[1] / "tests/cases/typed.toml").read_text("utf-8")).values())
DECLARED = (
    ["x > 0", "v in reals^k"],
    ["a > 0", "0 < p < 1", "beta > 0", "theta1 < 0", "mu in reals^k", "S in spd(k)"],
    ["n = 1, 2, ..."],
)
GROUPS, NAMES = declare_symbols(*(list(list_pending_names(group)) for group in DECLARED))
DOMAINS = {symbol: domain for group in GROUPS for symbol, domain in group.items()}

LEAVES = [*"xxxxaappn0112", "beta", "β", r"\theta_1", "pi", "e", "0.5", "3", "-1", "v[1]", "det(S)", "v.T*mu", "1/2"]
EXTREMES = ["999", "1e300", "1e-300", "99999", "9^999", "oo", "40", "0.123456789", "S", "v", "(x>0)", "True"]
SHAPES = re.findall(
    r"`(.*?)`",
    r"""`# + #` `# - #` `#*#` `(#)/(#)` `(#)(#)` `(#)^(#)` `(#)^2` `-(#)` `|#|` `(#)!` `√(#)` `\frac{#}{#}` `e^{#}`
    `\sqrt{#}` `\ln(#)` `{#}^{#}` `{# \over #}` `\binom{#}{#}` `I_{#}(#)` `\Gamma_k(#)` `\psi'(#)` `1_{# < #}`
    `Piecewise((#, # >= #), (#, True))` `\begin{cases} # & x > # \\ 0 & \text{otherwise} \end{cases}`
    `Sum((#)*v[i], (i, 1, k))` `\prod_{j=1}^k (# + mu_j)` `Integral(#, (x, #, #))` `(v - mu)' S^{-1} (v - (#) mu)`
    `trace((#) S v v^T)` `\|v - (#) mu\|^2` `vector(#, (i, 1, k)).T * v` `hyper([#], [#], #)` `det(S + (#) I)`""",
)
PIECES = re.findall(
    r"\S+",
    r"""( ) [ ] { } \{ \} | || \| ^ _ ** ! ' . , ; ... = < >= != & \\ \frac \sqrt \left( \right) \over \sum \prod_i
    \int dx \begin{cases} \end{cases} \text{ \mathbb{1} \hat \tag{1} $ ² ⁻¹ ₁ √ · × − ∞ ∈ ℝ ℕ λ ½ log exp Sum Gamma
    in and or not for 0 1 9999 1e999 oo x k T I e reals spd(k) simplex(2) counts( U \quad \ " # é""",
)
SETS = ["(#, #)", "[#, oo)", "{#, #}", "{0, 1, ..., #}", "reals^(#)", "(#, 0) U (1, #]", "counts(#, #)", "spd(#)"]


def draw_formula(rng: Random, depth: int) -> str:
    if depth <= 0 or rng.random() < 0.15:
        return rng.choice(EXTREMES if rng.random() < 0.06 else LEAVES)
    if rng.random() < 0.3:
        name = rng.choice(sorted(FUNCTIONS))
        return fill_template(rng, f"{name}({', '.join('#' * rng.choice(list(FUNCTIONS[name].arity)[:3]))})", depth)
    return fill_template(rng, rng.choice(SHAPES), depth)


def fill_template(rng: Random, shape: str, depth: int) -> str:
    return re.sub("#", lambda _: draw_formula(rng, depth - 1), shape)


def mutate_text(rng: Random, text: str) -> str:
    for _ in range(rng.choice((1, 1, 2, 4))):
        start = rng.randint(0, len(text))
        end = min(len(text), start + rng.choice((0, 0, 1, 2, 8)))
        repeated = text[start:end] * rng.choice((2, 3, 30, 300))
        text = (
            text[:start]
            + rng.choice(["", repeated, *rng.choices(PIECES, k=3), chr(rng.randrange(0x2300))])
            + text[end:]
        )
    return text


def draw_case(seed: int) -> dict[str, object]:
    """A formula alone, or a density with its declarations."""
    rng = Random(seed)
    kind = rng.random()
    if kind < 0.6:
        text = draw_formula(rng, rng.randint(1, 4))
        return {"formula": mutate_text(rng, text) if kind < 0.2 else text}
    typed = rng.choice(TYPED)
    found = {"source": typed["density"], "variable": typed["var"], "parameters": typed["param"]}
    found["known"] = typed.get("known", [])
    if kind < 0.8:
        found["source"] = mutate_text(rng, typed["density"])
    elif kind < 0.9:
        role = rng.choice(("variable", "parameters"))
        found[role] = [mutate_text(rng, found[role][0]), *found[role][1:]]
    else:
        found = dict(zip(("variable", "parameters", "known"), DECLARED, strict=True))
        found["variable"] = ["x in " + fill_template(rng, rng.choice(SETS), 1), "v in reals^k"]
        found["source"] = f"a p beta theta1 n det(S) v.T*mu * ({draw_formula(rng, 2)})"
    return found


def same_value(a: Expr, b: Expr) -> bool:
    """False only if the two differ at a point where both can be evaluated."""
    if a == b or a.has(*SLOW) or any(abs(n.p) + n.q > 50 for n in a.atoms(sp.Rational)):
        return True
    try:
        with mp.workdps(40):
            point = sample_assignment(DOMAINS, Random(0))
            left, right = evaluate(a, point), evaluate(b, point)
            return not all(
                mp.isfinite(u) and abs(u) < 1e9 for u in (*list_entries(left), *list_entries(right))
            ) or are_close(left, right, 1e-9)
    except Exception:  # the evaluator is not what is on trial here
        return True


def find_fault(given: dict[str, object]) -> str | None:
    try:
        if "formula" not in given:
            tomllib.loads(spec_to_toml(load_spec(**given)))
            return None
        expr = read_expression(str(given["formula"]), NAMES)
    except InvalidSpec:
        return None
    for text in (to_text(expr, NAMES), to_latex(expr, declared=NAMES)):
        try:
            if not same_value(expr, read_expression(text, NAMES)):
                return f"changed by printing as {text[:300]}"
        except InvalidSpec as error:
            if not re.search(VALUE_FAULTS, error.reason):
                return f"printed as {text[:300]}, which is refused: {error.reason.splitlines()[0]}"
    return None


class _TimeoutError(BaseException):
    pass


def _raise_timeout(*_: object) -> None:
    raise _TimeoutError


def generate_failures(seeds: range) -> Iterator[str]:
    """One line for each case that fails. It needs POSIX timers, and leaves the virtual one to the reader."""
    previous = signal.signal(signal.SIGPROF, _raise_timeout)
    for seed in seeds:
        given = draw_case(seed)
        signal.setitimer(signal.ITIMER_PROF, SECONDS, 1)
        try:
            found = find_fault(given)
        except _TimeoutError:
            found = "hang"
        except Exception as error:
            found = f"crash: {error!r:.200}"
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        if found:
            yield f"seed {seed}: {found} <- {given.get('formula', given)!s:.400}"
    signal.signal(signal.SIGPROF, previous)


def _limit_resources() -> None:
    """A hang inside one big-integer operation ignores the timer; these limits end it."""
    import resource

    resource.setrlimit(resource.RLIMIT_CPU, (300, 300))
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--first", type=int, default=0, help="the first seed of a timed run")
    parser.add_argument("--seeds", type=int, nargs=2, metavar=("FIRST", "STOP"))
    options = parser.parse_args()
    if options.seeds:
        for line in generate_failures(range(*options.seeds)):
            print(ascii(line)[1:-1].replace("\\\\", "\\"), flush=True)
        return
    seed, stop = options.first, time.monotonic() + 60 * options.minutes
    while time.monotonic() < stop:
        command = [sys.executable, __file__, "--seeds", str(seed), str(seed + BATCH)]
        status = subprocess.run(command, preexec_fn=_limit_resources, check=False).returncode
        print(f"# {time.strftime('%X')} seeds {seed} to {seed + BATCH}: exit status {status}", flush=True)
        seed += BATCH


if __name__ == "__main__":
    main()
