"""The equalities from which every result follows, once A is known to be the cumulant function."""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import sympy as sp

from expfam_sym.derivation.family import Family
from expfam_sym.symbolic.arrays import Expr, inner_product
from expfam_sym.symbolic.calculus import compute_differential
from expfam_sym.symbolic.functions import Over
from expfam_sym.verification.comparison import Equality, Scope
from expfam_sym.verification.scopes import FamilyScopes

type Blocks = tuple[Expr, ...]


def sum_inner_products(left: Blocks, right: Blocks) -> Expr:
    return sp.Add(*map(inner_product, left, right))


def generate_block_equalities(
    name: str, description: str, claimed: Blocks, expected: Blocks, scope: Scope
) -> Iterator[Equality]:
    for position, pair in enumerate(zip(claimed, expected, strict=True), 1):
        yield Equality(name, f"block {position} of {description}", *pair, scope)


def generate_form_equalities(family: Family, scopes: FamilyScopes) -> Iterator[Equality]:
    """Yield what holds whatever the mass is."""
    classical = scopes.classical
    yield Equality("carrier", "h", family.carrier, sp.exp(family.log_carrier, evaluate=False), classical)
    for symbol, value in (family.inverse or {}).items():
        yield Equality("inverse map", f"{symbol.name} from θ", value, symbol, classical)
    for constraint in family.constraints:
        yield Equality("constraints", "a side of a constraint", constraint.lhs, constraint.rhs, classical)
    if family.remainder is not None and not family.spec.normalize:
        yield Equality("canonical form", "A in the parameters", family.remainder, family.offset, classical)
    # Where the density is 0, its logarithm is no number to compare.
    if family.log_density is not None and not family.log_density.has(-sp.oo):
        expected = family.exponent + family.log_carrier - family.remainder
        yield Equality("canonical form", "the normalised log f", family.log_density, expected, classical)


def generate_cumulant_equalities(family: Family, scopes: FamilyScopes) -> Iterator[Equality]:
    """Yield what follows from A."""
    a, natural, classical = family.log_partition, scopes.natural, scopes.classical
    if a is None:
        return
    yield Equality("partition", "Z(θ)", family.partition, sp.exp(a, evaluate=False), natural)
    loss = a - family.exponent - family.log_carrier
    yield Equality("loss", "the loss", family.loss, loss, natural)
    if family.mean is None or family.mean_classical is None:
        return
    moves = {theta: family.direction[theta] for theta in family.thetas}
    slope = sum_inner_products(family.mean, tuple(moves.values()))
    yield Equality("mean", "the slope of A in one direction", slope, compute_differential(a, moves), natural)
    yield from generate_block_equalities("mean", "μ in the parameters", family.mean_classical, family.mean, classical)
    yield from _generate_information_equalities(family, scopes)
    conjugate = sum_inner_products(family.thetas, family.mean) - a
    if family.mean_inverse is not None:
        yield from generate_block_equalities(
            "inverse mean map", "θ from μ", family.mean_inverse, family.thetas, natural
        )
        yield Equality("dual", "F(μ)", family.dual, conjugate, natural)
        yield Equality("loss in μ", "the loss", family.loss_mean, loss, natural)
    other_thetas = tuple(family.other[theta] for theta in family.thetas)
    divergence = scopes.copy_to_other(a) - sum_inner_products(other_thetas, family.mean) + conjugate
    for name, claimed, scope in (
        ("Bregman divergence", family.bregman, natural),
        ("dual Bregman divergence", family.dual_bregman, natural),
        ("KL", family.kl, classical),
    ):
        if claimed is not None:
            yield Equality(name, "its value", claimed, divergence, scope)


def _generate_information_equalities(family: Family, scopes: FamilyScopes) -> Iterator[Equality]:
    if family.fisher_action is None or family.mean is None or family.mean_classical is None:
        return
    moves = {theta: family.direction[theta] for theta in family.thetas}
    action = tuple(compute_differential(block, moves) for block in family.mean)
    name = "Fisher information"
    yield from generate_block_equalities(name, "the slope of μ", family.fisher_action, action, scopes.natural)
    parameters = tuple(family.spec.parameters)
    for name, form, symbols, theta, mu, scope in (
        ("Fisher information", family.fisher, family.thetas, family.thetas, family.mean, scopes.natural),
        (
            "classical Fisher information",
            family.fisher_classical,
            parameters,
            family.natural,
            family.mean_classical,
            scopes.classical,
        ),
    ):

        def differentiate_blocks(blocks: Blocks, moves: dict[Expr, Expr]) -> Blocks:
            return tuple(compute_differential(block, moves) for block in blocks)

        if isinstance(form, sp.MatrixBase):
            slopes = [
                [differentiate_blocks(blocks, {symbol: sp.S.One}) for symbol in symbols] for blocks in (theta, mu)
            ]
            for i, j in combinations_with_replacement(range(len(symbols)), 2):
                expected = sum_inner_products(slopes[0][i], slopes[1][j])
                for entry in {form[i, j], form[j, i]}:
                    yield Equality(name, f"entry ({i + 1}, {j + 1})", entry, expected, scope)
        elif form is not None:
            moves = {symbol: family.direction[symbol] for symbol in symbols}
            expected = sum_inner_products(differentiate_blocks(theta, moves), differentiate_blocks(mu, moves))
            yield Equality(name, "its value in one direction", form, expected, scope)


def generate_step_equalities(family: Family, scopes: FamilyScopes) -> Iterator[Equality]:
    """Yield each recorded step that holds no sum or integral over the support."""
    if family.unidentifiable:
        return
    scope, solution = scopes.classical, family.mean_solution
    available = {*scope.domains, *scope.definitions, *family.spec.sizes}
    for number, step in enumerate((*family.steps, *family.duality_steps), 1):
        description, both = f"step {number} ({step.reason})", sp.Tuple(step.before, step.after)
        indices = {limit[0] for total in both.atoms(sp.Sum) for limit in total.limits}
        if (
            both.has(sp.Integral, Over, -sp.oo)
            or indices & family.spec.variables.keys()
            or both.free_symbols - available
        ):
            continue
        if isinstance(step.before, sp.Derivative):
            slope = compute_differential(step.before.expr, dict.fromkeys(step.before.variables, sp.S.One))
            yield Equality("steps", description, step.after, slope, scope)
        elif not isinstance(step.before, sp.Eq):
            yield Equality("steps", description, step.after, step.before, scope)
        elif not (step.topic == "invert_mean" and solution is not None and solution.ambiguous):
            yield from (Equality("steps", description, side.lhs, side.rhs, scope) for side in both)
