"""Domains as a framework's constraints, and the bounds by which real numbers are mapped onto the natural space."""

from collections.abc import Sequence
from dataclasses import dataclass

import sympy as sp

from expfam_sym.symbolic.arrays import Each, Entry, Expr, I, depends_on, is_array
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Counts, Domain, Interval, Simplex, Spd, Sphere
from expfam_sym.symbolic.functions import all_positive, positive_definite


def format_constraint(domain: Domain, lower: str, upper: str) -> str:
    """Return the constraint of PyTorch or NumPyro for `domain`, or for its hull, given the code of its bounds."""
    if name := {Simplex: "simplex", Spd: "positive_definite"}.get(type(domain)):
        return f"constraints.{name}"
    if isinstance(domain, Sphere):
        return "_get_sphere_constraint(constraints)"
    entry = domain.entry
    if domain.discrete:
        text = f"integer_interval({lower}, {upper})"
    elif entry.hi != sp.oo:
        text = f"less_than({upper})" if entry.lo == -sp.oo else f"interval({lower}, {upper})"
    elif entry.lo == -sp.oo:
        text = "real"
    else:
        is_open = isinstance(entry, Interval) and not entry.lo_closed
        text = "positive" if is_open and entry.lo == 0 else f"greater_than{'' if is_open else '_eq'}({lower})"
    rank = 1 if isinstance(domain, Counts) else len(domain.shape)
    return f"constraints.independent(constraints.{text}, {rank})" if rank else f"constraints.{text}"


@dataclass(frozen=True)
class BlockBounds:
    """The range of one block of θ given the blocks before it. A matrix is bounded in the Loewner order."""

    block: Expr
    lower: Expr | None
    upper: Expr | None


def order_bounds(conditions: Sequence[Expr], blocks: Sequence[Expr], ctx: Context) -> list[BlockBounds] | None:
    """Return bounds that describe `conditions` block by block, by Fourier–Motzkin elimination, or None.

    A block is eliminated only if it has at most one bound on each side, so that the resulting map is smooth.
    """
    if not all(isinstance(c, sp.Lt | sp.Gt | sp.Le | sp.Ge | all_positive | positive_definite) for c in conditions):
        return None
    margins = [c.gts - c.lts if isinstance(c, sp.Rel) else c.args[0] for c in conditions]
    return _eliminate_blocks([margin for margin in margins if depends_on(margin, blocks)], blocks, ctx)


def _eliminate_blocks(margins: list[Expr], blocks: Sequence[Expr], ctx: Context) -> list[BlockBounds] | None:
    if not margins:
        return []
    for block in blocks:
        solutions = [_solve_margin(margin, block, ctx) for margin in margins if depends_on(margin, [block])]
        bounds = dict(filter(None, solutions))
        if not solutions or len(bounds) < len(solutions) or (len(bounds) == 2 and is_array(block)):
            continue
        remaining = [margin for margin in margins if not depends_on(margin, [block])]
        if len(bounds) == 2 and depends_on(width := sp.expand(bounds[-1] - bounds[1]), blocks):
            remaining += [width] * all(not sp.cancel(width / m).is_positive for m in remaining if not is_array(m))
        if (earlier := _eliminate_blocks(remaining, blocks, ctx)) is not None:
            return [*earlier, BlockBounds(block, bounds.get(1), bounds.get(-1))]
    return None


def _solve_margin(margin: Expr, block: Expr, ctx: Context) -> tuple[int, Expr] | None:
    """Return the sign of the slope of an affine `margin` in `block`, and the value of `block` at which it is 0."""
    if isinstance(margin, Each) and is_array(block):
        unknown = sp.Dummy(real=True)
        solution = _solve_margin(margin.args[0].xreplace({Entry(block, I): unknown}), unknown, ctx)
        is_separable = solution is not None and not depends_on(solution[1], [block])
        return (solution[0], Each(solution[1], *margin.args[1:])) if solution and is_separable else None
    if is_array(margin) != is_array(block):
        return None
    if is_array(block):
        terms = list(margin.args) if isinstance(margin, sp.MatAdd) else [margin]
        linear = [term.as_coeff_mmul() for term in terms if depends_on(term, [block])]
        if len(linear) != 1 or linear[0][1].doit() != block or block.rows != block.cols:
            return None
        slope = linear[0][0]
        rest = sp.MatAdd(0 * block, *(term for term in terms if not depends_on(term, [block]))).doit(deep=False)
    else:
        slope, rest = margin.diff(block), margin.xreplace({block: sp.S.Zero})
    sign = None if slope == 0 or depends_on(slope, [block]) else ctx.infer_sign(slope, proved=True)
    return (sign, (-1 / slope) * rest) if sign else None
