"""A candidate for the natural space, from the conditions of a reduction."""

from collections.abc import Mapping

import sympy as sp

from expfam_sym.derivation.reduction import steps
from expfam_sym.derivation.reduction.search import find_reduction
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Domain
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.field import Sign, UnprovedError


def find_convergence_margins(
    kernel: Expr, variables: Mapping[Expr, Domain], constants: Mapping[Expr, Domain]
) -> list[Expr] | None:
    """Return quantities that are positive exactly inside the region where the total of `kernel` is finite.

    The result is None if there is no reduction, or if its conditions may be only sufficient.
    """
    algebra = ExactAlgebra({**constants, **variables})
    reduction = find_reduction(steps.Problem(kernel, frozendict(variables)), algebra)
    if reduction is None or not _has_necessary_conditions(reduction):
        return None
    conditions = [condition for condition in reduction.conditions if not algebra.decide(condition)]
    if not all(isinstance(condition, sp.Gt) for condition in conditions):
        return None
    try:
        return [_take_logarithms(condition.lhs - condition.rhs, algebra) for condition in conditions]
    except UnprovedError:
        return None


def _has_necessary_conditions(step: steps.Reduction) -> bool:
    """Return False if terms may cancel, or a factor may move a threshold of convergence."""
    is_derivative = isinstance(step, steps.StandardForm) and any(step.orders)
    if step.conditions and (is_derivative or isinstance(step, steps.Expansion | steps.Antiderivative)):
        return False
    return all(map(_has_necessary_conditions, step.parts))


def _take_logarithms(margin: Expr, algebra: ExactAlgebra) -> Expr:
    """Write 1 − 4 eᶿ as −θ − log 4, which has the same sign."""
    terms = {algebra.get_sign(term): term for term in sp.Add.make_args(margin)}
    if len(margin.args) != 2 or set(terms) != {Sign.POSITIVE, Sign.NEGATIVE} or not margin.has(sp.exp):
        return margin
    return (algebra.take_logarithm(terms[Sign.POSITIVE]) - algebra.take_logarithm(terms[Sign.NEGATIVE])).expr
