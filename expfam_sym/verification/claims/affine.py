"""A counterexample to "these formulas are affine functions of those", which every valid T, θ and h has to pass."""

from dataclasses import replace

import sympy as sp
from flint import arb

from expfam_sym.derivation.family import Blocks
from expfam_sym.errors import Undecided
from expfam_sym.symbolic.arrays import Expr, depends_on, get_shape
from expfam_sym.symbolic.ball_functions import Ball
from expfam_sym.symbolic.balls import is_finite, list_entries, use_precision
from expfam_sym.verification.claims.comparison import Scope, has_no_real_value, make_counterexample
from expfam_sym.verification.claims.outcome import Counterexample
from expfam_sym.verification.comparison import HIGH_PRECISION

# More rows than columns, so that a relation is tested and not only fitted.
SPARE_ROW_COUNT = 8
MAX_ENTRY_COUNT = 200
# A reduced entry that encloses 0 this tightly is taken to be 0. At the working precision, others lost all their digits.
ZERO_TOLERANCE = 1e-100


def find_affine_mismatch(
    inputs: Blocks, outputs: Blocks, scope: Scope, symbols: set[Expr]
) -> tuple[Expr | None, Counterexample] | None:
    """Return an output that is no affine function of the `inputs` as `symbols` vary, with a counterexample.

    The counterexample sets the affine function that fits at earlier points against the output. In place of the output
    there is None if an input has no real value.
    """
    exprs, sampler = inputs + outputs, scope.make_sampler()
    # A small n leaves too few points of {0, ..., n} to tell anything apart.
    large = {
        s: sp.Integer(10**6)
        for s, d in scope.domains.items()
        if s in scope.constants and d.discrete and s.is_Symbol and not s.is_integer
    }
    shown = [s for s in reversed(scope.domains) if s in symbols or depends_on(sp.Tuple(*exprs), [s])]
    for start in filter(None, (sampler.draw(), large and sampler.draw(large))):
        entry_count = int(sp.Add(*(sp.prod(get_shape(e)) for e in inputs)).xreplace(start))
        if entry_count > MAX_ENTRY_COUNT:
            raise Undecided(f"there are {entry_count} entries, and the limit is {MAX_ENTRY_COUNT}")
        ordinary = sampler.generate_ordinary(
            2 * entry_count + SPARE_ROW_COUNT, {s: v for s, v in start.items() if s not in symbols}
        )
        # Each row is (1, inputs, outputs), reduced by the pivot rows before it.
        pivots: list[tuple[int, list[Ball]]] = []
        for assignment in (*ordinary, *scope.iterate_variations(exprs, start, symbols)):
            with use_precision(HIGH_PRECISION):
                if (evaluator := scope.make_evaluator(assignment, exprs)) is None:
                    continue
                at, values = {s: evaluator.evaluate(s) for s in shown}, [evaluator.evaluate(e) for e in exprs]
                if all(map(is_finite, values[len(inputs) :])) and any(has_no_real_value(e, evaluator) for e in inputs):
                    return None, replace(make_counterexample(at, values[: len(inputs)], [arb(1)]), correct="a number")
                row = original = [arb(1), *(entry for value in values for entry in list_entries(value))]
                for column, pivot in pivots:
                    row = [a - row[column] / pivot[column] * b for a, b in zip(row, pivot, strict=True)]
                index = next((index for index, entry in enumerate(row) if abs(entry) > 0), None)
                if index is None or not all(map(is_finite, row)):
                    continue
                if index <= entry_count:
                    pivots.append((index, row))
                elif all(abs(entry) < ZERO_TOLERANCE for entry in row[: entry_count + 1]):
                    source_exprs = [e for e, value in zip(exprs, values, strict=True) for _ in list_entries(value)]
                    return source_exprs[index - 1], make_counterexample(
                        at, [original[index] - row[index]], [original[index]]
                    )
    return None
