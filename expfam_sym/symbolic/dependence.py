"""Affine relations among expressions, and the points at which an expression has a kink or a jump."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import islice, pairwise, product
from random import Random
from typing import Any

import sympy as sp
from mpmath import mp

from expfam_sym.symbolic.arrays import Expr, I, depends_on, is_array
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Integers, Mixed, Scalars, list_points
from expfam_sym.symbolic.evaluate import evaluate, list_entries
from expfam_sym.symbolic.invert import isolate_unknown
from expfam_sym.symbolic.normal_form import to_normal_form
from expfam_sym.symbolic.rank import find_dependencies
from expfam_sym.symbolic.rational import LinearCombination, collect_coefficients
from expfam_sym.symbolic.sampling import sample_assignment
from expfam_sym.symbolic.simplify import simplify_expression

DIGITS = 100
TOLERANCE = mp.mpf(10) ** -70  # leaves 30 digits for cancellation
_RATIONAL_TOLERANCE = 1e-30  # far below the spacing of fractions with nine-digit denominators
CONSTANT = -1  # the index of the constant in a relation
Relations = dict[int, dict[int, Expr]]


def find_switching_functions(expr: Expr) -> list[Expr]:
    """Return the expressions at whose zeros `expr` has a kink or a jump."""
    functions = [r.lhs - r.rhs for r in expr.atoms(sp.core.relational.Relational)]
    functions += [f.args[0] for f in expr.atoms(sp.Abs, sp.sign, sp.Heaviside)]
    functions += [a - b for f in expr.atoms(sp.Max, sp.Min, sp.KroneckerDelta) for a, b in pairwise(f.args)]
    return sorted(set(functions), key=sp.default_sort_key)


def find_breakpoints(expr: Expr, x: Expr, ctx: Context) -> list[Expr]:
    """Return the values of the scalar `x` at which `expr` may have a kink or a jump."""
    roots = (
        steps[-1][1]
        for u in find_switching_functions(expr)
        if depends_on(u, [x])
        for steps in isolate_unknown(u, sp.S.Zero, x, ctx)
    )
    real_roots = (root for root in roots if not root.has(sp.I, sp.zoo, sp.nan, sp.oo, -sp.oo))
    return sorted(set(real_roots), key=sp.default_sort_key)


def sample_rows(
    exprs: Sequence[Expr], varying_symbols: Sequence[Expr], ctx: Context, seed: int, count: int
) -> list[list[Any]]:
    """Return rows of values of `exprs`, in which only `varying_symbols` change. The rows cover every breakpoint."""
    rng = Random(seed)
    dimensions = {s: mp.mpf(3 + seed % 2) for d in ctx.domains.values() for n in d.shape for s in n.free_symbols}
    fixed = sample_assignment(
        {s: d for s, d in ctx.domains.items() if s not in varying_symbols}, rng, {I: mp.one, **dimensions}, 1 + seed
    )
    samples = [sample_assignment(ctx.domains, rng, fixed, (1, 2, 3)[n % 3]) for n in range(count)]
    for x in varying_symbols:
        domain = ctx.domains[x]
        if not isinstance(domain, Scalars):
            continue
        abscissas = [evaluate(value, fixed) for value in (list_points(domain) or ())[: 4 * count]]
        abscissas += [evaluate(point, fixed) for point in domain.mass_points] if isinstance(domain, Mixed) else []
        for root in find_breakpoints(sp.Tuple(*exprs), x, ctx):
            location = evaluate(root, samples[0])
            steps = range(-count // 2, count // 2)
            # The value at a kink matters only if the point has mass, so a continuous domain is sampled beside it.
            abscissas += [
                mp.floor(location) + n if domain.discrete else location + (n + 0.37) / 4 * abs(n + 0.37) for n in steps
            ]
        if isinstance(domain, Integers):
            abscissas += [evaluate(domain.lo, samples[0]) + n for n in range(count)]
        candidates = ({**rng.choice(samples[:count]), x: abscissa} for abscissa in abscissas)
        is_in_support = sp.And(*(ctx.domains[v].entry.contains(v) for v in varying_symbols if not is_array(v)))
        samples += [point for point in candidates if evaluate(is_in_support, point) is True]
    rows = ([v for e in exprs for v in list_entries(evaluate(e, point))] for point in samples)
    return [row for row in rows if all(map(mp.isfinite, row))]


def _find_numeric_relations(
    exprs: Sequence[Expr], varying_symbols: Sequence[Expr], ctx: Context, seed: int
) -> dict[int, dict[int, Any]]:
    """Return the relations that hold in one table of samples. The column of ones has the index `CONSTANT`."""
    rows = sample_rows(exprs, varying_symbols, ctx, seed, len(exprs) + 6)
    columns = [[mp.one] * len(rows), *zip(*rows, strict=True)]
    return {
        j - 1: {i - 1: c for i, c in coefficients.items()}
        for j, coefficients in find_dependencies(columns, TOLERANCE).items()
    }


def find_affine_relations(exprs: Sequence[Expr], varying_symbols: Sequence[Expr], ctx: Context) -> Relations | None:
    """Return each of the scalar `exprs` that is an affine function of earlier ones, with its coefficients.

    The coefficients may depend on symbols other than `varying_symbols`. Returns None if they were not found exactly.
    """
    with mp.workdps(DIGITS):
        if not exprs or not (first := _find_numeric_relations(exprs, varying_symbols, ctx, 0)):
            return {}
        # A relation has to hold for all values of the other symbols: x² = x holds on {0, ..., n} at n = 1 alone.
        trials = [first, *(_find_numeric_relations(exprs, varying_symbols, ctx, seed) for seed in (1, 2, 3))]
        fewest = min(trials, key=len)
        trials = [trial for trial in trials if trial.keys() == fewest.keys()]
        candidates = {j: _guess_rational_relation([trial[j] for trial in trials]) for j in fewest}
    basis = [i for i in range(len(exprs)) if i not in candidates]
    for j in [j for j, relation in candidates.items() if relation is None]:
        candidates[j] = _solve_exact_relation(exprs, [i for i in basis if i < j], j, varying_symbols, ctx)
    exact_relations = {j: relation for j, relation in candidates.items() if relation is not None}
    return exact_relations if len(exact_relations) == len(candidates) else None


def guess_rational(value: Any, tolerance: Any = _RATIONAL_TOLERANCE, max_denominator: int = 10**9) -> Expr | None:
    """Return the simple fraction that is within `tolerance` of `value`, or None."""
    if not abs(value) < 1e15:
        return None
    guess = Fraction(int(value * 10**40), 10**40).limit_denominator(max_denominator)
    return sp.Rational(guess) if abs(value - mp.mpf(guess.numerator) / guess.denominator) <= tolerance else None


def _guess_rational_relation(trials: list[dict[int, Any]]) -> dict[int, Expr] | None:
    """Return the relation if all `trials`, and at least two, give the same simple fractions as coefficients."""
    guesses = [{i: q for i, c in trial.items() if (q := guess_rational(c)) != 0} for trial in trials]
    return guesses[0] if None not in guesses[0].values() and guesses.count(guesses[0]) == len(guesses) > 1 else None


def _solve_exact_relation(
    exprs: Sequence[Expr], basis: list[int], j: int, varying_symbols: Sequence[Expr], ctx: Context
) -> dict[int, Expr] | None:
    """Solve for the relation from the values of `exprs` on a finite domain, or else from their atoms."""
    chosen = [sp.S.One, *(exprs[i] for i in basis), exprs[j]]

    def collect_atoms(e: Expr) -> LinearCombination:
        is_rational = len(varying_symbols) == 1 and e.is_rational_function(varying_symbols[0])
        return collect_coefficients(
            sp.apart(e, varying_symbols[0]) if is_rational else e, lambda u: depends_on(u, varying_symbols)
        )

    supports = [support for x in varying_symbols if (support := list_points(ctx.domains[x])) is not None]
    if len(supports) == len(varying_symbols):
        assignments = (dict(zip(varying_symbols, values, strict=True)) for values in islice(product(*supports), 200))
        rows = [[to_normal_form(e.xreplace(assignment), ctx) for e in chosen] for assignment in assignments]
    else:
        columns = list(map(collect_atoms, chosen))
        atoms = sorted({atom for column in columns for atom in column}, key=sp.default_sort_key)
        rows = [[column.get(atom, 0) for column in columns] for atom in atoms]
    reduced, pivots = sp.Matrix(rows).rref(
        simplify=lambda e: simplify_expression(e, ctx), iszerofunc=lambda e: simplify_expression(e, ctx) == 0
    )
    if pivots != tuple(range(len(chosen) - 1)):
        return None
    return {i: simplify_expression(reduced[row, -1], ctx) for row, i in enumerate([CONSTANT, *basis])}
