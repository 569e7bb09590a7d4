"""An antiderivative by undetermined coefficients, for integrands such as xⁿ eᵃˣ cos(b x)."""

import sympy as sp

from expfam_sym.derivation.reduction import steps
from expfam_sym.derivation.reduction.matching import solve_linear_system
from expfam_sym.derivation.reduction.recursion import Search
from expfam_sym.derivation.reduction.steps import Problem, Reduction
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.calculus import compute_differential
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.asymptotics import Endpoint, Expander
from expfam_sym.symbolic.exact.field import Element

MAX_BASIS_SIZE = 16


def use_antiderivative(search: Search, problem: Problem, algebra: ExactAlgebra, depth: int) -> Reduction | None:
    x, domain = problem.variable, problem.domain.entry
    # The table has the exponential times a polynomial, and few other functions span their own derivatives.
    if not any(x in call.free_symbols for call in problem.integrand.atoms(sp.sin, sp.cos)):
        return None
    endpoints = Endpoint(domain.lo, 1), Endpoint(domain.hi, -1)
    exponentials = (factor.exp for factor in sp.Mul.make_args(problem.integrand) if isinstance(factor, sp.exp))
    rate = compute_differential(sp.Add(*exponentials), {x: sp.S.One})
    if x in rate.free_symbols:
        return None
    if (antiderivative := _find_antiderivative(algebra.convert(problem.integrand), x, algebra)) is None:
        return None
    conditions = tuple(sp.Gt(e.side * rate, 0, evaluate=False) for e in endpoints if e.location.is_infinite)
    converging = algebra.extend(conditions=conditions)
    lower, upper = (Expander(x, endpoint, converging).compute_limit(antiderivative) for endpoint in endpoints)
    return steps.Antiderivative(problem, antiderivative, lower, upper, conditions)


def _find_antiderivative(integrand: Element, x: Expr, algebra: ExactAlgebra) -> Expr | None:
    """Look for an antiderivative in the span of the integrand's terms and their derivatives, if that is finite."""
    zero, target = algebra.field.make_number(0), integrand.separate([x])
    basis = [atom for atom, _ in target]
    derivatives: list[dict[tuple[str, str], Element]] = []
    while len(derivatives) < len(basis):
        if len(basis) > MAX_BASIS_SIZE:
            return None
        pairs = algebra.convert(compute_differential(basis[len(derivatives)].expr, {x: sp.S.One})).separate([x])
        derivatives.append({atom.key: coefficient for atom, coefficient in pairs if coefficient})
        basis += [atom for atom, _ in pairs if atom.key not in {other.key for other in basis}]
    columns = [*derivatives, {atom.key: coefficient for atom, coefficient in target}]
    rows = [[column.get(atom.key, zero) for column in columns] for atom in basis]
    coefficients = solve_linear_system(rows, len(basis))
    return coefficients and sp.Add(*(c.expr * atom.expr for c, atom in zip(coefficients, basis, strict=True)))
