"""The canonical form, A as the cumulant function, and the natural space."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import sympy as sp

from expfam_sym.derivation.family import Family
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.balls import use_precision
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.field import UnprovedError
from expfam_sym.symbolic.exact.identities import prove_equal
from expfam_sym.symbolic.exact.regularity import is_analytic
from expfam_sym.verification.assignments import PRECISION, Sampler, format_assignment, satisfies_conditions
from expfam_sym.verification.check import Check, Method, Status
from expfam_sym.verification.comparison import (
    Equality,
    Scope,
    check_equality,
    compare_values,
    format_ball,
    merge_checks,
)
from expfam_sym.verification.convergence import find_convergence_conditions, reverse_condition
from expfam_sym.verification.counterexamples import find_violation
from expfam_sym.verification.density import list_parameter_cases
from expfam_sym.verification.reduction import ProvedIntegral, describe_reduction, prove_integral
from expfam_sym.verification.scopes import FamilyScopes, make_free_domains
from expfam_sym.verification.totals import TOTAL_RTOL, generate_totals

FINITE_POINT_COUNT = 3  # at which a total is only shown to be finite


def check_canonical_form(family: Family, scopes: FamilyScopes) -> Check:
    """Check f = exp(θ·T + C − A)."""
    spec, (algebra,) = family.spec, scopes.classical.algebras
    unnormalized = family.exponent + family.log_carrier
    form = sp.exp(unnormalized - family.offset, evaluate=False)
    cases = list_parameter_cases(spec, algebra)

    def is_proved(case: ExactAlgebra) -> bool:
        if prove_equal(spec.density, form, case):
            return True
        # At a removable singularity of A the ratio need only be free of the variable: the mass then makes it A's limit.
        try:
            case.convert(family.offset)
        except UnprovedError:
            with suppress(UnprovedError):
                return (case.take_logarithm(spec.density) - case.convert(unnormalized)).symbols.isdisjoint(
                    spec.variables
                )
        return False

    if len(cases) > 1 and all(map(is_proved, cases)):
        return Check("canonical form", Status.PROVED, Method.IDENTITY, "exact identity in each case")
    return check_equality(Equality("canonical form", "exp(θ·T + C − A)", form, spec.density, scopes.classical))


def _make_kernel(family: Family) -> Expr:
    return family.carrier * sp.exp(family.exponent)


def check_cumulant_function(family: Family, scopes: FamilyScopes, mass: Check | None) -> Iterator[Check]:
    """Yield the checks of the natural space and of A. For a kernel, where `mass` is None, also that of the mass."""
    integral = prove_integral(_make_kernel(family), family.spec.variables, scopes.free_algebra)
    conditions, detail = _find_natural_space(family, scopes, integral)
    if family.natural_space is not None:
        yield _check_natural_space(family, scopes, conditions, detail)
    (algebra,) = scopes.classical.algebras
    unproved = [condition for condition in conditions or () if not algebra.decide(condition)]
    converges = conditions is not None and not unproved
    for condition in unproved if mass is None else ():
        violation = find_violation(algebra.resolve(condition), scopes.classical.make_sampler())
        if violation is not None:
            location = format_assignment(violation, [*family.spec.parameters, *family.spec.known])
            yield Check("mass", Status.FAILED, Method.ENCLOSURE, f"the kernel's total is infinite at {location}")
    if family.log_partition is None:
        if mass is None:
            is_closed = family.remainder is not None
            yield (
                _check_kernel_mass(family, scopes)
                if is_closed
                else _check_finite_mass(family, scopes, converges, detail)
            )
        return
    restriction = Equality("log-partition", "A(θ)", family.log_partition, family.remainder, scopes.classical)
    (check,) = merge_checks([_check_log_partition(family, scopes, integral, mass), check_equality(restriction)])
    yield check
    if mass is None and (converges or check.status is not Status.PROVED):
        yield replace(check, name="mass")
    elif mass is None:
        yield _check_finite_mass(family, scopes, converges, detail)


def _find_natural_space(
    family: Family, scopes: FamilyScopes, integral: ProvedIntegral | None
) -> tuple[tuple[Expr, ...] | None, str]:
    """Return conditions on θ that are proved to make the interior of the natural space, and their source."""
    if integral is not None and integral.is_sharp:
        return integral.conditions, f"the conditions of convergence, once {describe_reduction(integral.reduction)}"
    try:
        conditions = find_convergence_conditions(_make_kernel(family), family.spec.variables, scopes.free_algebra)
    except UnprovedError:
        return None, ""
    return conditions, "the leading term at each end of the support"


def _check_natural_space(
    family: Family, scopes: FamilyScopes, conditions: tuple[Expr, ...] | None, detail: str
) -> Check:
    name, claimed, free = "natural space", family.natural_space or (), scopes.free_algebra
    if conditions is None:
        return replace(_check_finite_mass(family, scopes, False, ""), name=name)
    pairs = (claimed, conditions), (conditions, claimed)
    if all(all(map(free.extend(conditions=given).decide, implied)) for given, implied in pairs):
        return Check(name, Status.PROVED, Method.REDUCTION, detail)
    sampler = Sampler({**free.domains, **make_free_domains(family.thetas)}, free.conditions)
    for assignment in sampler.generate_all(ordinary_count=40, varied=list(family.thetas)):
        for (given, implied), verdict in zip(
            pairs, ("inside it, but Z is infinite", "outside it, but Z is finite"), strict=True
        ):
            violations = (reverse_condition(condition) for condition in implied)
            if satisfies_conditions(given, assignment) and any(
                satisfies_conditions([v], assignment) for v in violations
            ):
                location = format_assignment(assignment, [*family.thetas, *family.spec.known])
                return Check(name, Status.FAILED, Method.ENCLOSURE, f"{location} is said to be {verdict}")
    texts = " and ".join(map(to_text, conditions)) or "no condition"
    return Check(name, Status.NUMERIC, Method.SAMPLING, f"agrees at the points tried with {texts}: {detail}")


def _check_finite_mass(family: Family, scopes: FamilyScopes, is_proved: bool, detail: str) -> Check:
    if is_proved:
        return Check("mass", Status.PROVED, Method.REDUCTION, f"finite, by {detail}")
    for total in generate_totals(
        family.spec.density, family.spec.variables, scopes.classical, max_count=FINITE_POINT_COUNT
    ):
        if total.value > 0:
            return Check("mass", Status.NUMERIC, total.method, "the total is finite at the parameters that were tried")
    return Check("mass", Status.FAILED, Method.SAMPLING, "the kernel could not be summed or integrated at any point")


def _check_log_partition(
    family: Family, scopes: FamilyScopes, integral: ProvedIntegral | None, mass: Check | None
) -> Check:
    name, partition = "log-partition", sp.exp(family.log_partition, evaluate=False)
    inside = scopes.natural.algebras[0]
    if integral is not None:
        inside = inside if family.natural_space is not None else inside.extend(conditions=integral.conditions)
        if all(map(inside.decide, integral.conditions)) and prove_equal(integral.value, partition, inside):
            detail = f"Z(θ) is {describe_reduction(integral.reduction)}"
            return Check(name, Status.PROVED, Method.REDUCTION, detail, integral.reduction)
    # Integer parameters reach no open set of θ: A could be anything between them.
    is_open = not family.curved and not any(domain.discrete for domain in family.spec.parameters.values())
    if mass is not None and is_open:
        if mass.status is not Status.PROVED:
            return replace(mass, name=name)
        is_entire = is_analytic(family.log_partition, set(family.thetas), inside)
        extent = "on an open set of θ, and A is analytic" if is_entire else "for each θ that the parameters reach"
        return Check(name, Status.PROVED, Method.IDENTITY, f"the mass is 1 {extent}")
    if integral is not None and integral.is_sharp:
        check = check_equality(Equality(name, "Z(θ)", partition, integral.value, scopes.natural))
        if check.status is not Status.PROVED:
            return check
    return _enclose_total(name, _make_kernel(family), partition, family, scopes.natural)


def _check_kernel_mass(family: Family, scopes: FamilyScopes) -> Check:
    """Check a normaliser that is closed in the classical parameters only."""
    spec, algebra = family.spec, scopes.parameter_algebra
    claimed = sp.exp(family.remainder - family.offset, evaluate=False)
    integral = prove_integral(spec.density, spec.variables, algebra)
    if integral and all(map(algebra.decide, integral.conditions)) and prove_equal(integral.value, claimed, algebra):
        return Check(
            "mass", Status.PROVED, Method.REDUCTION, describe_reduction(integral.reduction), integral.reduction
        )
    return _enclose_total("mass", spec.density, claimed, family, scopes.classical)


def _enclose_total(name: str, integrand: Expr, partition: Expr, family: Family, scope: Scope) -> Check:
    methods = []
    for total in generate_totals(integrand, family.spec.variables, scope):
        with use_precision(PRECISION):
            claimed = total.evaluator.evaluate(partition)
            result = compare_values(claimed / total.value, claimed / claimed.mid(), TOTAL_RTOL)
        if result is False:
            location = format_assignment(total.assignment, [*family.spec.parameters, *family.spec.known])
            detail = f"Z is {format_ball(claimed)} but the total is {format_ball(total.value)} near {location}"
            return Check(name, Status.FAILED, total.method, detail)
        methods += [total.method] * bool(result)
    if not methods:
        return Check(name, Status.FAILED, Method.SAMPLING, f"Z could not be computed to {TOTAL_RTOL:g} at any point")
    return Check(
        name, Status.NUMERIC, methods[0], f"Z agrees with the total to {TOTAL_RTOL:g} at {len(methods)} points"
    )
