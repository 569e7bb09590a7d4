"""The results that are expectations of something other than T: the entropy, and the moments of the variables."""

from collections.abc import Iterable, Iterator

import sympy as sp

from expfam_sym.derivation.family import Family
from expfam_sym.symbolic.arrays import Each, Entry, Expr, I, J, Symmetric, depends_on, get_shape, is_array, make_scalar
from expfam_sym.symbolic.balls import list_entries, use_precision
from expfam_sym.symbolic.calculus import compute_differential
from expfam_sym.symbolic.domains import Interval
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.field import Sign, UnprovedError
from expfam_sym.symbolic.exact.identities import prove_equal
from expfam_sym.verification.assignments import PRECISION, format_assignment
from expfam_sym.verification.check import Check, Method, Status
from expfam_sym.verification.comparison import Effort, Equality, Scope, check_equality, format_ball
from expfam_sym.verification.convergence import prove_divergence
from expfam_sym.verification.identities import sum_inner_products
from expfam_sym.verification.nonnegativity import get_proved_sign
from expfam_sym.verification.reduction import describe_reduction, prove_integral
from expfam_sym.verification.scopes import FamilyScopes
from expfam_sym.verification.totals import generate_totals

_TILT, _TILT_RANGE = make_scalar("_tilt"), Interval(sp.Rational(-1, 1000), sp.Rational(1, 1000))
# From where a moment becomes infinite. Closer to that, the tails are too heavy for the error bars of a cubature.
MIN_TAIL_MARGIN = 8
POINT_COUNT = 2  # at which an expectation without a proof is computed

type Proof = tuple[Status, Method, str]


def check_entropy(family: Family, scopes: FamilyScopes) -> Iterator[Check]:
    """The entropy is A − θ·μ − E[C]."""
    if family.entropy is None or family.mean_classical is None:
        return
    carrier_mean = family.remainder - sum_inner_products(family.natural, family.mean_classical) - family.entropy
    yield from _check_expectation("entropy", "E[C(x)]", carrier_mean, family.log_carrier, family, scopes)


def check_moments(family: Family, scopes: FamilyScopes) -> list[Check]:
    """Return the checks of the means and variances. If one of them has no check, return only the failures."""
    groups = [list(group) for group in _generate_moment_checks(family, scopes)]
    return [check for group in groups for check in group if all(groups) or check.status is Status.FAILED]


def _generate_moment_checks(family: Family, scopes: FamilyScopes) -> Iterator[Iterable[Check]]:
    for x, (mean, variance) in family.moments.items():
        is_statistic = x in family.statistics and family.mean is not None
        if mean is not None and is_statistic and family.mean is not None:
            expected = family.mean[family.statistics.index(x)]
            yield [check_equality(Equality("moments", f"the mean of {x.name}", mean, expected, scopes.classical))]
        elif mean is not None:
            yield _check_expectation("moments", f"the mean of {x.name}", mean, x, family, scopes)
        if mean is None or variance is None:
            continue
        description = f"the variance of {x.name}"
        if is_statistic:
            yield [_check_statistic_variance(description, variance, family.statistics.index(x), family, scopes)]
        else:
            square, second_moment = _square_entries(x), variance + _square_entries(mean)
            yield _check_expectation(
                "moments", f"{description} plus its squared mean", second_moment, square, family, scopes
            )


def list_unchecked_results(family: Family, checks: Iterable[Check]) -> frozenset[str]:
    """Return the names of the expectations that `family` has in closed form, but `checks` do not cover."""
    has_moments = any(mean is not None for mean, _ in family.moments.values())
    derived = {"entropy"} if family.entropy is not None else set()
    return frozenset(derived | ({"moments"} if has_moments else set())) - {check.name for check in checks}


def _square_entries(value: Expr) -> Expr:
    limits = [(index, 1, length) for index, length in zip((I, J), get_shape(value), strict=False)]
    return Each(Entry(value, *(limit[0] for limit in limits)) ** 2, *limits) if limits else value**2


def _check_statistic_variance(
    description: str, variance: Expr, position: int, family: Family, scopes: FamilyScopes
) -> Check:
    """The variance of an entry of T is the slope of its mean in the same entry of θ."""
    assert family.mean is not None
    theta, mean = family.thetas[position], family.mean[position]
    if not is_array(theta):
        slope = compute_differential(mean, {theta: sp.S.One})
        return check_equality(Equality("moments", description, variance, slope, scopes.classical))
    # One entry stands for all: in a matrix, one off the diagonal.
    indices = (2, 1)[: len(get_shape(theta))]
    limits = [(index, 1, length) for index, length in zip((I, J), get_shape(theta), strict=False)]
    unit = Each(sp.Mul(*(sp.KroneckerDelta(limit[0], i) for limit, i in zip(limits, indices, strict=True))), *limits)
    direction = (unit + sp.Transpose(unit)) / 2 if isinstance(theta, Symmetric) else unit
    slope = compute_differential(mean, {theta: direction})
    equality = Equality("moments", description, Entry(variance, *indices), Entry(slope, *indices), scopes.classical)
    return check_equality(equality, Effort.ONE_POINT_THEN_PROOF)


def _is_expectation_infinite(statistic: Expr, density: Expr, family: Family, algebra: ExactAlgebra) -> bool:
    """Return True if `statistic` is bounded below, and its total against `density` diverges."""
    (x, domain), *others = family.spec.variables.items()
    if others or domain.shape:
        return False
    is_bounded_below = Sign.NEGATIVE not in get_proved_sign(statistic, algebra) or (
        statistic == x and not domain.entry.lo.is_infinite
    )
    return is_bounded_below and prove_divergence(density * statistic, x, domain, algebra)


def _prove_expectation(
    claimed: Expr, statistic: Expr, density: Expr, family: Family, algebra: ExactAlgebra
) -> Proof | None:
    if claimed == sp.oo:
        is_infinite = _is_expectation_infinite(statistic, density, family, algebra)
        return (Status.PROVED, Method.REDUCTION, "infinite, by the leading term at an end") if is_infinite else None
    # The table has no row with a logarithm as a factor, and tilting turns that into a power.
    methods = (_prove_by_tilting, _prove_directly) if statistic.has(sp.log) else (_prove_directly, _prove_by_tilting)
    return next(filter(None, (method(claimed, statistic, density, family, algebra) for method in methods)), None)


def _prove_directly(
    claimed: Expr, statistic: Expr, density: Expr, family: Family, algebra: ExactAlgebra
) -> Proof | None:
    """Reduce the total of statistic · density."""
    variables = family.spec.variables
    if any(map(is_array, variables)) or (integral := prove_integral(density * statistic, variables, algebra)) is None:
        return None
    converging = algebra.extend(conditions=(c for c in integral.conditions if not algebra.decide(c)))
    if not prove_equal(claimed, integral.value, converging):
        return None
    # Where the conditions fail, the claim that the expectation is infinite is not proved.
    status, suffix = (Status.PROVED, "") if converging is algebra else (Status.NUMERIC, ", where it is finite")
    return status, Method.REDUCTION, describe_reduction(integral.reduction) + suffix


def _prove_by_tilting(
    claimed: Expr, statistic: Expr, density: Expr, family: Family, algebra: ExactAlgebra
) -> Proof | None:
    """Differentiate the total of exp(t · statistic) · density at t = 0."""
    tilted, at_zero = algebra.extend({_TILT: _TILT_RANGE}), algebra.extend(definitions={_TILT: sp.S.Zero})
    integral = prove_integral(density * sp.exp(_TILT * statistic), family.spec.variables, tilted)
    if integral is None or not all(map(at_zero.decide, integral.conditions)):
        return None
    try:
        cumulant_function = tilted.extend(conditions=integral.conditions).take_logarithm(integral.value).expr
    except UnprovedError:
        return None
    is_proved = prove_equal(claimed, compute_differential(cumulant_function, {_TILT: sp.S.One}), at_zero)
    detail = f"the generating function is {describe_reduction(integral.reduction)}"
    return (Status.PROVED, Method.REDUCTION, detail) if is_proved else None


def _restrict_to_finite_cases(claimed: Expr, family: Family, scope: Scope) -> Scope:
    """Return the part of `scope` on which `claimed` exists, and can be compared with a total."""
    symbols, (x, *others) = {*scope.domains, *family.spec.sizes}, family.spec.variables
    is_multivariate = bool(others) or is_array(x)
    if is_multivariate:
        claimed = sp.Tuple(
            claimed, *(moment for pair in family.moments.values() for moment in pair if moment is not None)
        )
    cases = (e.args[0].cond for e in claimed.atoms(sp.Piecewise) if e.args[-1].expr in (sp.oo, sp.nan))
    conditions = [condition for condition in cases if condition.free_symbols <= symbols]
    if is_multivariate:
        inequalities = sp.Tuple(*conditions).atoms(sp.Lt, sp.Gt)
        conditions += [sp.Gt(c.gts - c.lts, MIN_TAIL_MARGIN) for c in sorted(inequalities, key=sp.default_sort_key)]
    return Scope((), scope.domains, (*scope.conditions, *conditions), scope.definitions)


def _check_expectation(
    name: str, description: str, claimed: Expr, statistic: Expr, family: Family, scopes: FamilyScopes
) -> Iterator[Check]:
    """Yield the checks of E[statistic], or nothing if it can be neither proved nor computed."""
    spec, scope = family.spec, scopes.classical
    if depends_on(claimed, spec.variables):
        yield Check(name, Status.FAILED, Method.IDENTITY, f"{description} depends on a variable")
        return
    if not depends_on(statistic, spec.variables):
        yield check_equality(Equality(name, description, claimed, statistic, scope))
        return
    density = spec.density * sp.exp(family.offset - family.remainder) if spec.normalize else spec.density
    proof = (
        None
        if is_array(statistic)
        else _prove_expectation(claimed, statistic, density, family, scopes.parameter_algebra)
    )
    if proof is not None:
        yield Check(name, *proof)
        return
    scope = _restrict_to_finite_cases(claimed, family, scope)
    for total in generate_totals(density, spec.variables, scope, statistic, POINT_COUNT):
        with use_precision(PRECISION):
            value = total.evaluator.evaluate(claimed)
        pairs = list(zip(list_entries(value), list_entries(total.value), strict=False))
        if any(a.is_finite() and not a.overlaps(b) for a, b in pairs):
            location = format_assignment(total.assignment, [*spec.parameters, *spec.known, *spec.sizes])
            detail = f"{description} is {format_ball(value)} but the total is {format_ball(total.value)} at {location}"
            yield Check(name, Status.FAILED, total.method, detail)
        elif all(a.is_finite() for a, _ in pairs):
            radius = max(float(b.rad() / (1 + abs(b))) for _, b in pairs)
            yield Check(name, Status.NUMERIC, total.method, f"agrees with the direct total to {radius:.0e}")
            if total.method is Method.SAMPLING:
                return
