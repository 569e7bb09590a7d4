"""Solve a system by elimination, choosing each branch by a round trip at the context's sample points."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain, permutations
from typing import Any

import sympy as sp
from mpmath import mp

from expfam_sym.symbolic.arrays import Each, Entry, Expr, I, Stacked, depends_on, get_shape, is_array, make_scalar
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.context import DIGITS, MODERATE_POINT_COUNT, Context
from expfam_sym.symbolic.domains import Interval, Simplex, Sphere
from expfam_sym.symbolic.entries import assemble_array, expand_into_entries, iterate_indices
from expfam_sym.symbolic.evaluate import are_close, evaluate
from expfam_sym.symbolic.invert import SolutionSteps, isolate_unknown
from expfam_sym.symbolic.normal_form import make_matrix_algebra, to_normal_form
from expfam_sym.symbolic.rational import count_nodes, is_zero
from expfam_sym.symbolic.simplify import simplify_expression
from expfam_sym.symbolic.words import Word, invert_word, terms_to_matrix, transpose_word, word_to_expr

Equation = tuple[Expr, Expr]
ROUND_TRIP_TOLERANCE = 1e-12  # an ill-conditioned inverse loses many of the 50 digits, and a wrong branch all of them
_RESIDUAL_TOLERANCE = 1e-20  # an equation is evaluated forwards, which loses fewer
_MAX_SPLIT_ENTRIES = 64
SPECIAL = (sp.polygamma, sp.loggamma, sp.gamma, sp.besseli, sp.besselk, sp.zeta)


class _RoundTrip(Enum):
    EXACT = auto()
    EXACT_NEARBY = auto()  # at the samples; farther out it is the wrong branch, or cannot be evaluated
    OTHER_SOLUTION = auto()
    WRONG = auto()


@dataclass
class Solution:
    """`values` gives each eliminated unknown in terms of the right-hand sides and the `free` unknowns.

    An `ambiguous` unknown has a second solution in its domain.
    """

    values: dict[Expr, Expr] = field(default_factory=dict)
    free: list[Expr] = field(default_factory=list)
    remaining_equations: list[Equation] = field(default_factory=list)
    ambiguous: list[Expr] = field(default_factory=list)
    steps: list[tuple[Expr, SolutionSteps]] = field(default_factory=list)


def solve_system(equations: Sequence[Equation], unknowns: Sequence[Expr], ctx: Context) -> Solution:
    """Solve lhs(unknowns) = rhs, together with the constraints of the unknowns' domains."""
    composites, components = _split_array_unknowns(equations, unknowns)
    names = {
        component: definition for definitions in components.values() for component, definition in definitions.items()
    }
    ctx = ctx.extend(definitions=names) if names else ctx
    pending = [
        (to_normal_form(substitute(lhs, composites), ctx), rhs)
        for lhs, rhs in _convert_to_polar(list(equations), unknowns, ctx)
    ]
    for unknown in unknowns:
        v, domain = composites.get(unknown, unknown), ctx.domains.get(unknown)
        if isinstance(domain, Simplex | Sphere):
            constraint = sp.Trace(v.T * v) if isinstance(domain, Sphere) else sp.Sum(Entry(v, I), (I, 1, domain.k))
            # The normal form would replace the constraint on an undivided vector by its value.
            if isinstance(v, Each):
                constraint = expand_into_entries(constraint)
            elif v != unknown:
                constraint = to_normal_form(constraint, ctx)
            pending.append((constraint, sp.S.One))
    result = Solution(
        free=[component for unknown in unknowns for component in components.get(unknown, [unknown])],
        remaining_equations=pending,
    )
    while step := _eliminate_unknown(result, ctx):
        unknown, value = step
        result.free.remove(unknown)
        result.values = {v: substitute(e, {unknown: value}) for v, e in result.values.items()} | {unknown: value}
        substituted = (
            (substitute(lhs, {unknown: value}), rhs, depends_on(lhs, [unknown]))
            for lhs, rhs in result.remaining_equations
        )
        result.remaining_equations = [
            (simplify_expression(lhs, ctx) if changed else lhs, rhs) for lhs, rhs, changed in substituted
        ]
    solved = {unknown: substitute(composites.get(unknown, unknown), result.values) for unknown in unknowns}

    def restore_entries(steps: SolutionSteps) -> SolutionSteps:
        return tuple((substitute(a, names), substitute(b, names)) for a, b in steps)

    return Solution(
        values={
            unknown: simplify_expression(substitute(value, names), ctx)
            for unknown, value in solved.items()
            if value != composites.get(unknown, unknown)
        },
        free=[unknown for unknown in unknowns if set(components.get(unknown, [unknown])) & set(result.free)],
        remaining_equations=[(substitute(lhs, names), rhs) for lhs, rhs in result.remaining_equations if lhs != rhs],
        ambiguous=result.ambiguous,
        steps=[(names.get(unknown, unknown), restore_entries(steps)) for unknown, steps in result.steps],
    )


def _split_array_unknowns(
    equations: Sequence[Equation], unknowns: Sequence[Expr]
) -> tuple[dict[Expr, Expr], dict[Expr, dict[Expr, Expr]]]:
    """Return each array unknown in terms of its components, and the definition of each component.

    An array is split into entries if all equations are scalar. A vector is split from its last entry if the equations
    are one entry shorter.
    """
    lengths = {lhs.rows for lhs, _ in equations if is_array(lhs)}
    composites, components = {}, {}
    for unknown in filter(is_array, unknowns):
        if (
            not lengths
            and all(n.is_Integer for n in unknown.shape)
            and unknown.rows * unknown.cols <= _MAX_SPLIT_ENTRIES
        ):
            entry_symbols = {
                indices: make_scalar(f"_{unknown.name}_{'_'.join(map(str, indices))}")
                for indices in iterate_indices(unknown)
            }
            composites[unknown], components[unknown] = (
                assemble_array(unknown, entry_symbols),
                {component: Entry(unknown, *indices) for indices, component in entry_symbols.items()},
            )
        elif len(get_shape(unknown)) == 1 and unknown.rows - 1 in lengths and unknown.rows not in lengths:
            head, last = (
                sp.MatrixSymbol(f"_{unknown.name}_head", unknown.rows - 1, 1),
                make_scalar(f"_{unknown.name}_last"),
            )
            composites[unknown] = Stacked(head, last)
            components[unknown] = {
                head: Each(Entry(unknown, I), (I, 1, unknown.rows - 1)),
                last: Entry(unknown, unknown.rows),
            }
    return composites, components


def _convert_to_polar(equations: list[Equation], unknowns: Sequence[Expr], ctx: Context) -> list[Equation]:
    """Replace r cos φ = a and r sin φ = b by r = √(a² + b²) and φ = atan2(b, a)."""
    if not any(lhs.has(sp.cos) for lhs, _ in equations):
        return equations
    for first, second in permutations(equations, 2):
        for cosine in (c for c in first[0].atoms(sp.cos) if depends_on(c, unknowns)):
            angle = cosine.args[0]
            radius = simplify_expression(first[0] / cosine, ctx)
            if not radius.has(cosine) and is_zero(to_normal_form(radius * sp.sin(angle) - second[0], ctx)):
                sign = ctx.infer_sign(radius) or 1
                a, b = sign * first[1], sign * second[1]
                rest = [equation for equation in equations if equation not in (first, second)]
                return _convert_to_polar(
                    [(sign * radius, sp.sqrt(a**2 + b**2)), (angle, sp.atan2(b, a)), *rest], unknowns, ctx
                )
    return equations


def _eliminate_unknown(state: Solution, ctx: Context) -> tuple[Expr, Expr] | None:
    """Solve the simplest equation for one unknown, and remove it from `state`."""
    # An unknown inside a special function is eliminated last, since it may have no closed form.
    special = [
        f
        for lhs, _ in state.remaining_equations
        for f in lhs.atoms(sp.Function)
        if isinstance(f, SPECIAL) or f.func.__module__.startswith("expfam_sym")
    ]
    inside_special = {unknown for unknown in state.free if any(depends_on(f, [unknown]) for f in special)}
    pairs = [
        (equation, unknown)
        for equation in state.remaining_equations
        for unknown in state.free
        if depends_on(equation[0], [unknown])
    ]

    def rank_pair(pair: tuple[Equation, Expr]) -> Any:
        (lhs, _), unknown = pair
        return (
            unknown in inside_special,
            len(lhs.free_symbols.intersection(state.free)),
            not is_array(unknown),
            lhs.count(unknown),
            count_nodes(lhs),
        )

    fallback: tuple[Equation, Expr, Expr, SolutionSteps] | None = None
    for equation, unknown in sorted(pairs, key=rank_pair):
        candidates: dict[_RoundTrip, tuple[Equation, Expr, Expr, SolutionSteps]] = {}
        for value, steps in _generate_candidates(*equation, unknown, ctx):
            if (outcome := _check_round_trip(equation, unknown, value, ctx)) is _RoundTrip.EXACT:
                return _record_solution(state, equation, unknown, value, steps, ctx)
            candidates.setdefault(outcome, (equation, unknown, value, steps))
        if _RoundTrip.EXACT_NEARBY in candidates and _RoundTrip.OTHER_SOLUTION not in candidates:
            return _record_solution(state, *candidates[_RoundTrip.EXACT_NEARBY], ctx)
        fallback = fallback or candidates.get(_RoundTrip.OTHER_SOLUTION)
    if fallback is None:
        return None
    state.ambiguous.append(fallback[1])
    return _record_solution(state, *fallback, ctx)


def _record_solution(
    state: Solution, equation: Equation, unknown: Expr, value: Expr, steps: SolutionSteps, ctx: Context
) -> Equation:
    state.remaining_equations.remove(equation)
    state.steps.append((unknown, steps))
    return unknown, simplify_expression(value, ctx)


def _generate_candidates(lhs: Expr, rhs: Expr, unknown: Expr, ctx: Context) -> Iterator[tuple[Expr, SolutionSteps]]:
    """Yield the values of `unknown` that may solve the equation, each with its steps."""
    if not is_array(unknown):
        if not is_array(lhs):
            for steps in isolate_unknown(lhs, rhs, unknown, ctx):
                yield steps[-1][1], steps
                domain = ctx.domains.get(unknown)
                if steps[-1][1].has(sp.atan2) and isinstance(domain, Interval) and (domain.hi - domain.lo).is_finite:
                    wrapped = domain.lo + sp.Mod(steps[-1][1] - domain.lo, domain.hi - domain.lo, evaluate=False)
                    yield wrapped, ((unknown, wrapped),)
    elif is_array(lhs):
        if (value := _solve_linear_word(lhs, rhs, unknown, ctx)) is not None:
            yield value, ((lhs, rhs), (unknown, value))
        elif get_shape(lhs) == get_shape(unknown) == (unknown.rows,):
            entry = make_scalar("_entry")
            body = _replace_outside_sums(Entry(lhs, I), Entry(unknown, I), entry)
            if not depends_on(body, [unknown]):
                for steps in isolate_unknown(
                    body, Entry(rhs, I), entry, ctx.extend(definitions={entry: Entry(unknown, I)})
                ):
                    entry_steps = tuple((a.xreplace({entry: Entry(unknown, I)}), b) for a, b in steps)
                    yield Each(steps[-1][1], (I, 1, unknown.rows)), entry_steps


def _replace_outside_sums(expr: Expr, old: Expr, new: Expr) -> Expr:
    """Replace `old` by `new`, except inside a sum, where its index is bound."""
    if expr == old:
        return new
    if isinstance(expr, sp.Sum) or not expr.has(old):
        return expr
    return expr.func(*(_replace_outside_sums(arg, old, new) for arg in expr.args))


def _invert_factors(word: Word) -> list[Expr] | None:
    """Return the factors of the inverse of a product of square matrices, or of a Gram matrix such as XᵀX."""
    if all(letter.square for letter in word):
        return [letter.expr for letter in invert_word(word)]
    return [sp.Inverse(word_to_expr(word))] if word == transpose_word(word) and word[0].shape[0] != 1 else None


def _solve_linear_word(lhs: Expr, rhs: Expr, unknown: Expr, ctx: Context) -> Expr | None:
    """Solve c·L·unknown·R + rest = rhs, where L and R are invertible."""
    terms = make_matrix_algebra(ctx).to_terms(lhs)
    varying_words = [word for word, c in terms.items() if depends_on(word_to_expr(word, lhs.rows, c), [unknown])]
    if len(varying_words) != 1 or depends_on(terms[varying_words[0]], [unknown]):
        return None
    word = varying_words[0]
    positions = [i for i, letter in enumerate(word) if depends_on(letter.base, [unknown])]
    position = positions[0]
    inverses = [_invert_factors(side) for side in (word[:position], word[position + 1 :])]
    if len(positions) > 1 or word[position].base != unknown or None in inverses:
        return None
    coefficient = terms.pop(word)
    difference = sp.MatAdd(rhs, sp.MatMul(-1, terms_to_matrix(terms, lhs.shape))) if terms else rhs
    before, after = (factors or [] for factors in inverses)
    value = sp.MatMul(1 / coefficient, *before, difference, *after)
    value = sp.Inverse(value) if word[position].inverted else value
    return sp.Transpose(value) if word[position].transposed else value


def _generate_far_points(equation: Equation, unknown: Expr, ctx: Context) -> Iterator[dict[Expr, Any]]:
    """Yield points beyond the samples, where a branch may change, if the equation still determines `unknown` there."""
    lhs, rhs = equation
    is_movable = rhs.is_Symbol and not depends_on(lhs, ctx.definitions)
    for point in ctx.list_far_points(unknown) if is_movable else ():
        value, nearby = (evaluate(lhs, point | {unknown: point[unknown] * (1 + step)}) for step in (0, mp.eps**0.25))
        if abs(nearby - value) > mp.eps**0.5 * (abs(value) + 1):
            yield point | {rhs: value}


def _check_round_trip(equation: Equation, unknown: Expr, value: Expr, ctx: Context) -> _RoundTrip:
    """Test whether `value` recovers `unknown` at the sample points, or is another solution in its domain."""
    outcome = _RoundTrip.EXACT
    with mp.workdps(DIGITS):
        samples = ctx.sample_points[:MODERATE_POINT_COUNT]
        for index, point in enumerate(chain(samples, _generate_far_points(equation, unknown, ctx))):
            if unknown not in point:
                return outcome
            recovered = evaluate(value, point)
            if are_close(recovered, point[unknown], ROUND_TRIP_TOLERANCE):
                continue
            candidate_point = {**point, unknown: recovered}
            domain = ctx.domains.get(unknown)
            is_in_domain = isinstance(domain, Interval) and evaluate(domain.contains(unknown), candidate_point) is True
            if not (
                is_in_domain
                and are_close(evaluate(equation[0], candidate_point), evaluate(equation[1], point), _RESIDUAL_TOLERANCE)
            ):
                if index < len(samples):
                    return _RoundTrip.WRONG
                return _RoundTrip.EXACT_NEARBY if outcome is _RoundTrip.EXACT else outcome
            outcome = _RoundTrip.OTHER_SOLUTION
    return outcome
