"""The generating functions of T, and its third and fourth cumulants."""

from dataclasses import dataclass

import sympy as sp

from expfam_sym.derivation.family import Blocks, Family
from expfam_sym.derivation.naming import choose_free_name, make_block_symbols, make_substitution
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.calculus import compute_differential, make_symbol_like, substitute
from expfam_sym.symbolic.rational import count_nodes
from expfam_sym.symbolic.simplify import exponentiate_expression, simplify_expression

MAX_DERIVATIVE_SIZE = 70  # nodes in a derivative that is still worth differentiating again


@dataclass(frozen=True)
class Cumulants:
    """log E[e^(s·T)] = A(θ + s) − A(θ), so the cumulants of T are the derivatives of A."""

    arguments: Blocks  # s
    cgf: Expr
    mgf: Expr
    conditions: tuple[Expr, ...]  # that θ + s is in the natural space
    higher: dict[int, Blocks]  # by order: that cumulant of each scalar statistic, in θ
    # x, s and E[e^(s·x)] in the classical parameters, where x is a statistic.
    variable_mgf: tuple[Expr, Expr, Expr] | None


def make_argument_symbols(family: Family) -> Blocks:
    return make_block_symbols("s t u", family)


def derive_cumulants(family: Family) -> Cumulants | None:
    """Return the generating functions and higher cumulants of T; None if A has no closed form."""
    if family.log_partition is None:
        return None
    arguments = make_argument_symbols(family)
    shifted = {theta: theta + s for theta, s in make_substitution(family.thetas, arguments).items()}
    conditions = tuple(substitute(c, shifted) for c in family.natural_space or ())
    cgf = substitute(family.log_partition, shifted) - family.log_partition
    if len(arguments) == 1 and family.scalar:
        # With θ + s the parameter of a second distribution, every sign that holds for θ holds for it too.
        steps = {s: family.other[theta] - theta for theta, s in make_substitution(family.thetas, arguments).items()}
        ctx = family.pair_context.extend(definitions=steps)
        cgf = min(simplify_expression(cgf, ctx), cgf, key=count_nodes)
        return Cumulants(
            arguments,
            cgf,
            exponentiate_expression(cgf, ctx),
            conditions,
            _derive_higher_cumulants(family),
            _derive_variable_mgf(family),
        )
    return Cumulants(
        arguments,
        cgf,
        sp.exp(cgf, evaluate=False),
        conditions,
        _derive_higher_cumulants(family),
        _derive_variable_mgf(family),
    )


def _derive_variable_mgf(family: Family) -> tuple[Expr, Expr, Expr] | None:
    block = next((b for b in family.blocks if b.statistic in family.spec.variables), None)
    if (
        block is None
        or family.log_partition is None
        or family.inverse is None
        or count_nodes(family.log_partition) > MAX_DERIVATIVE_SIZE
    ):
        return None
    s = make_symbol_like(block.theta, choose_free_name("s t u", family))
    # Signs are sampled with s near 0, where the function is sure to be finite.
    ctx = family.context.extend(definitions={s: block.natural / 10**9})
    natural = make_substitution(family.thetas, family.natural)
    shifted = substitute(family.log_partition, natural | {block.theta: block.natural + s})
    return block.statistic, s, exponentiate_expression(shifted - substitute(family.log_partition, natural), ctx)


def _derive_higher_cumulants(family: Family) -> dict[int, Blocks]:
    if not family.scalar or family.fisher is None or len(family.blocks) > 2:
        return {}
    by_order, last = {}, tuple(family.fisher.diagonal())
    for order in (3, 4):
        if max(map(count_nodes, last)) > MAX_DERIVATIVE_SIZE:
            break
        derivatives = [compute_differential(e, {theta: sp.S.One}) for e, theta in zip(last, family.thetas, strict=True)]
        if any(e.has(sp.Derivative, sp.Subs) for e in derivatives):
            break
        by_order[order] = last = tuple(simplify_expression(e, family.context) for e in derivatives)
    return by_order
