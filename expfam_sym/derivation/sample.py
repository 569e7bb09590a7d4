"""An i.i.d. sample: its likelihood, the maximum, and the Cramér-Rao bound."""

from dataclasses import dataclass, field, replace

import sympy as sp

from expfam_sym.derivation.family import Blocks, Family
from expfam_sym.derivation.naming import choose_free_name, make_block_symbols, make_substitution
from expfam_sym.symbolic.arrays import Expr, depends_on, inner_product, is_array, make_dimension
from expfam_sym.symbolic.calculus import compute_differential, substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.normal_form import to_normal_form
from expfam_sym.symbolic.rational import count_nodes, factorize
from expfam_sym.symbolic.simplify import simplify_expression
from expfam_sym.symbolic.solve import solve_system

MAX_INFORMATION_SIZE = 120  # nodes in an information matrix that is still worth inverting


@dataclass(frozen=True)
class Sample:
    """The data enter only through their number and the average of T."""

    size: Expr
    averages: Blocks
    log_likelihood: Expr | None  # in the classical parameters, less the sum of C
    bound: Expr | None  # the inverse of the sample's information, over scalar classical parameters
    equations: tuple[Expr, ...] = ()  # that the score is 0; none where μ has no closed form
    # The parameters that could be eliminated, in the averages and the other parameters.
    estimates: dict[Expr, Expr] = field(default_factory=dict)
    remaining: tuple[Expr, ...] = ()  # the equations left for those others
    roots: tuple[Expr, ...] = ()  # of a quadratic equation in one parameter, where the data decide which is the MLE


def make_sample_size(family: Family) -> Expr:
    return make_dimension(choose_free_name("n N n_obs", family))


def derive_sample(family: Family) -> Sample:
    n, averages = make_sample_size(family), make_block_symbols("T_bar t_bar", family)
    average = (
        None if family.remainder is None else sp.Add(*map(inner_product, family.natural, averages)) - family.remainder
    )
    sample = Sample(n, averages, None if average is None else n * average, _derive_bound(family, n))
    return _solve_on_curve(family, sample, average) if family.curved else _match_moments(family, sample)


def _make_equations(pairs: list[tuple[Expr, Expr]]) -> tuple[Expr, ...]:
    return tuple(sp.Eq(lhs, rhs, evaluate=False) for lhs, rhs in pairs)


def _match_moments(family: Family, sample: Sample) -> Sample:
    """Equate μ with the average of T, which the inverse mean map solves."""
    solution = family.mean_solution
    if solution is None or family.mean_classical is None:
        return sample
    sample = replace(sample, equations=_make_equations(list(zip(family.mean_classical, sample.averages, strict=True))))
    averages = make_substitution(family.mus, sample.averages)
    if family.solved_classically and not solution.ambiguous:
        unsolved = [(substitute(lhs, averages), substitute(rhs, averages)) for lhs, rhs in solution.remaining_equations]
        estimates = {p: substitute(value, averages) for p, value in solution.values.items()}
        return replace(sample, estimates=estimates, remaining=_make_equations(unsolved))
    if family.inverse is not None and family.mean_inverse is not None:
        estimates = {p: substitute(family.at_mean(value), averages) for p, value in family.inverse.items()}
        return replace(sample, estimates=estimates)
    return replace(sample, remaining=sample.equations)


def _solve_on_curve(family: Family, sample: Sample, average_log_likelihood: Expr | None) -> Sample:
    """The residual T̄ − μ is orthogonal to the curve."""
    parameters = list(family.spec.parameters)
    if average_log_likelihood is None or any(map(is_array, parameters)):
        return sample
    scores = [compute_differential(average_log_likelihood, {p: sp.S.One}) for p in parameters]
    if any(score.has(sp.Derivative, sp.Subs) for score in scores):
        return sample
    # At T̄ = μ the true parameters solve the equations, which distinguishes the maximum from the other roots.
    ctx = family.context.extend(
        definitions=make_substitution(sample.averages, family.mean_classical or family.statistics)
    )
    pairs = [(_drop_data_free_factors(score, sample.averages, ctx), sp.S.Zero) for score in scores]
    sample = replace(sample, equations=_make_equations(pairs), remaining=_make_equations(pairs))
    if family.mean_classical is None or len(parameters) > 1 or family.unidentifiable:
        return sample
    solution = solve_system(pairs, parameters, ctx)
    if not solution.free and not solution.ambiguous and not depends_on(solution.values[parameters[0]], parameters):
        return replace(sample, estimates=solution.values, remaining=())
    polynomial = pairs[0][0].as_poly(*parameters)
    if polynomial is None or polynomial.degree() != 2:
        return sample
    a, b, c = polynomial.all_coeffs()
    return replace(sample, roots=tuple((-b + sign * sp.sqrt(b**2 - 4 * a * c)) / (2 * a) for sign in (1, -1)))


def _drop_data_free_factors(score: Expr, averages: Blocks, ctx: Context) -> Expr:
    """Return the score without the factors that are free of the data, which do not vanish at the maximum."""
    _, powers = factorize(to_normal_form(score, ctx))
    return simplify_expression(
        sp.Mul(*(factor for factor, power in powers if power > 0 and depends_on(factor, averages))), ctx
    )


def _derive_bound(family: Family, n: Expr) -> Expr | None:
    parameters = family.spec.parameters
    if family.unidentifiable or len(parameters) > 2 or any(map(is_array, parameters)):
        return None
    information = family.fisher_classical
    if information is None or sum(map(count_nodes, information)) > MAX_INFORMATION_SIZE:
        return None
    if information.rows == 1 or information[0, 1] == 0:
        return sp.ImmutableMatrix(
            sp.diag(*(simplify_expression(1 / e, family.context) / n for e in information.diagonal()))
        )
    (a, b), (_, d) = information.tolist()
    determinant = simplify_expression(a * d - b * b, family.context)
    first, cross, second = (simplify_expression(e / determinant, family.context) / n for e in (d, -b, a))
    return sp.ImmutableMatrix([[first, cross], [cross, second]])
