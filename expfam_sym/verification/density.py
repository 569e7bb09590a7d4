"""Whether a function is a density: it is nonnegative and, unless it is a kernel, its mass is 1."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice, product

import sympy as sp
from flint import arb

from expfam_sym.derivation.convergence import make_positive_condition
from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing.model import Spec
from expfam_sym.printing.text import domain_to_text, to_text
from expfam_sym.symbolic.arrays import Expr, rename_indices
from expfam_sym.symbolic.balls import use_precision
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Integers, Interval, Power, Union
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.field import Sign, UnprovedError
from expfam_sym.symbolic.exact.identities import generate_cases, list_comparisons, prove_equal
from expfam_sym.symbolic.exact.regularity import is_analytic
from expfam_sym.symbolic.exact.signs import get_sign
from expfam_sym.verification.assignments import PRECISION, Assignment, Sampler, format_assignment, satisfies_conditions
from expfam_sym.verification.check import Check, Method, Status
from expfam_sym.verification.comparison import HIGH_PRECISION, Scope, compare_values, merge_checks
from expfam_sym.verification.convergence import find_convergence_conditions
from expfam_sym.verification.counterexamples import find_violation, generate_between_roots, search_boxes
from expfam_sym.verification.nonnegativity import (
    describe_negative_value,
    find_infinite_term,
    find_negative_value,
    get_proved_sign,
    prove_nonnegative,
)
from expfam_sym.verification.reduction import ProvedIntegral, describe_reduction, prove_integral
from expfam_sym.verification.totals import TOTAL_RTOL, format_mass, generate_totals

MAX_CASES = 32  # of the parameters, each of which gets a proof of its own
MAX_PRECISION = 16_384  # bits, to show a difference that is proved to be nonzero
MAX_RESTRICTIONS = 4  # factors whose signs are tried, to find where a wrong density is valid
MAX_CONSTANT_LENGTH = 200  # characters of a right constant that is worth showing


@lru_cache(maxsize=4)
def make_spec_algebra(spec: Spec) -> ExactAlgebra:
    return ExactAlgebra(spec.domains)


@lru_cache(maxsize=4)
def validate_density(spec: Spec) -> tuple[Check, ...]:
    """Return the check of nonnegativity and, unless the spec is a kernel, that of the mass.

    Raises InvalidSpec with a counterexample. The mass check has failed if it could be neither confirmed nor refuted.
    """
    algebra, is_kernel = make_spec_algebra(spec), spec.normalize or not spec.parameters
    if (pole := find_infinite_term(spec, algebra)) is not None:
        raise InvalidSpec(pole)
    proof, detail = prove_nonnegative(spec.density, algebra), "each factor keeps its sign"
    if proof is None and not is_kernel:
        proof = prove_nonnegative(spec.density.as_independent(*spec.variables, as_Add=False)[1], algebra)
        proof = proof if proof and _prove_mass(spec, algebra)[0] else None
        detail = "each factor in the variable keeps its sign, and the constant is positive since the mass is 1"
    nonnegativity = (
        Check("nonnegativity", Status.PROVED, Method.CERTIFICATE, detail, proof) if proof else _enclose_sign(spec)
    )
    if is_kernel:
        return (nonnegativity,)
    checks = [_check_mass(spec, case) for case in list_parameter_cases(spec, algebra)] or [_enclose_mass(spec)]
    return nonnegativity, *merge_checks(checks)


def list_parameter_cases(spec: Spec, algebra: ExactAlgebra) -> list[ExactAlgebra]:
    """Return an algebra for each branch that the parameters and constants select, or none if there are too many.

    An algebra covers the interior of a domain, so a closed end at which the formula changes is a case of its own.
    """
    domains = spec.parameters | spec.known
    cases = list(islice(generate_cases(spec.density, algebra, set(domains)), MAX_CASES + 1))
    differences = [comparison.lhs - comparison.rhs for comparison in list_comparisons(spec.density)]
    for symbol, domain in domains.items() if differences else ():
        for piece in domain.pieces if isinstance(domain, Union) else [domain] * isinstance(domain, Interval):
            assert isinstance(piece, Interval)
            for end in [piece.lo] * piece.lo_closed + [piece.hi] * piece.hi_closed:
                case = algebra.extend(definitions={symbol: end})
                cases += [case] if any(d.has(symbol) and case.are_equal(d, sp.S.Zero) for d in differences) else []
    return cases if len(cases) <= MAX_CASES else []


def list_sign_facts(spec: Spec) -> tuple[Expr, ...]:
    """Return that the normalising constant is positive, if that was proved from the mass and not from its form."""
    proof = validate_density(spec)[0].proof
    # A new algebra, since the shared one has learnt signs from the proof of the mass.
    if proof is None or prove_nonnegative(spec.density, ExactAlgebra(spec.domains)):
        return ()
    return (sp.Gt(spec.density.as_independent(*spec.variables, as_Add=False)[0], 0, evaluate=False),)


def _enclose_sign(spec: Spec) -> Check:
    algebra = make_spec_algebra(spec)
    unproved = sp.Mul(*(f for f in sp.Mul.make_args(spec.density) if prove_nonnegative(f, algebra) is None))
    is_enclosed, counterexample = False, find_negative_value(spec)
    if counterexample is None:
        is_enclosed, assignment = search_boxes(unproved, Sampler(spec.domains))
        counterexample = None if assignment is None else describe_negative_value(spec, assignment)
    if counterexample is not None:
        raise InvalidSpec(counterexample + _describe_valid_domain(spec))
    if is_enclosed:
        return Check("nonnegativity", Status.NUMERIC, Method.ENCLOSURE, "enclosed on boxes to within 1e-30 of each end")
    return Check("nonnegativity", Status.NUMERIC, Method.SAMPLING, "no negative value up to the ends of the domains")


def list_exceptions(integral: ProvedIntegral, algebra: ExactAlgebra) -> list[Expr] | None:
    """Return None if convergence is not proved, and otherwise the quantities at whose roots the proof does not hold.

    Those are sets of measure 0 in continuous symbols, such as m = 0 for a scale m².
    """
    exceptions = []
    for condition in (c for c in integral.conditions if not algebra.decide(c)):
        try:
            is_weak = isinstance(condition, sp.Gt) and algebra.get_condition_sign(condition) is Sign.NONNEGATIVE
        except UnprovedError:
            return None
        if not is_weak or not _is_nonzero_almost_everywhere(condition.lhs - condition.rhs, algebra):
            return None
        exceptions.append(condition.lhs - condition.rhs)
    return exceptions


def _is_nonzero_almost_everywhere(expr: Expr, algebra: ExactAlgebra) -> bool:
    """Return True if `expr` is analytic up to its sign, in continuous symbols. |b| + b is 0 on a half-line."""
    domains = {symbol: algebra.domains.get(symbol) for symbol in expr.free_symbols}
    if not all(domain and not domain.discrete for domain in domains.values()):
        return False
    connected = algebra.extend({s: Interval(d.lo, d.hi) for s, d in domains.items() if isinstance(d, Union)})
    element = algebra.convert(expr)
    factors = (f for f, _ in element.factors[1] if Sign.ZERO in algebra.get_sign(f.expr))
    return bool(element) and all(is_analytic((f * f).expr, set(domains), connected) for f in factors)


@lru_cache(maxsize=1)
def _prove_mass(spec: Spec, algebra: ExactAlgebra) -> tuple[Check | None, ProvedIntegral | None]:
    """Return the check of the mass if it is proved to be 1, and its closed form if it has one."""
    integral = prove_integral(spec.density, spec.variables, algebra)
    exceptions = None if integral is None else list_exceptions(integral, algebra)
    if integral is None or exceptions is None or not prove_equal(integral.value, sp.S.One, algebra):
        return None, integral
    detail = describe_reduction(integral.reduction) + "".join(f", unless {to_text(e)} = 0" for e in exceptions)
    return Check("mass", Status.PROVED, Method.REDUCTION, detail, integral.reduction), integral


def _check_mass(spec: Spec, algebra: ExactAlgebra) -> Check:
    check, integral = _prove_mass(spec, algebra)
    check = check or (integral and _compare_closed_mass(spec, integral, algebra)) or _enclose_mass(spec)
    if check.status is not Status.PROVED:
        _reject_truncated_support(spec)
    return check


def _reject_truncated_support(spec: Spec) -> None:
    """A positive function that has mass 1 on a larger support has less on this one, however little less."""
    for x, domain in spec.variables.items():
        entry = domain.entry
        if not isinstance(entry, Interval | Integers) or (domain.shape and not isinstance(domain, Power)):
            continue
        lower_bounds = [bound for bound in (sp.S.Zero, -sp.oo) if (entry.lo - bound).is_extended_positive]
        for lower, upper in product([entry.lo, *lower_bounds], {entry.hi, sp.oo}):
            wider = replace(entry, lo=lower, hi=upper)
            larger = replace(
                spec, variables=spec.variables | {x: Power(wider, domain.shape) if domain.shape else wider}
            )
            algebra = ExactAlgebra(larger.domains)
            is_positive = wider != entry and get_proved_sign(spec.density, algebra) is Sign.POSITIVE
            if is_positive and _prove_mass(larger, algebra)[0]:
                raise InvalidSpec(
                    f"the density does not {'sum' if spec.discrete else 'integrate'} to 1: it has mass 1 for "
                    f"{x.name} in {domain_to_text(larger.variables[x])}, and is positive on the part that is left out"
                )


def _make_scope(spec: Spec, algebra: ExactAlgebra) -> Scope:
    domains = {symbol: domain for symbol, domain in spec.domains.items() if symbol not in algebra.definitions}
    return Scope(
        (), domains, map(algebra.resolve, algebra.conditions), {s: algebra.resolve(s) for s in algebra.definitions}
    )


def _compare_closed_mass(spec: Spec, integral: ProvedIntegral, algebra: ExactAlgebra) -> Check | None:
    """Evaluate a mass that has a closed form, but was not proved to be 1. Return None if that does not decide."""
    scope, agreement_count = _make_scope(spec, algebra), 0
    for condition in (c for c in integral.conditions if not algebra.decide(c)):
        if (violation := find_violation(algebra.resolve(condition), scope.make_sampler())) is not None:
            if integral.is_sharp:
                raise _make_divergence_error(spec, violation)
            return None
    excess, is_nonzero = _compute_excess(integral, algebra)
    varied = [symbol for symbol in scope.domains if symbol not in spec.variables]
    # The conditions of a case may hold only on a small or a remote region.
    remote = generate_between_roots(sp.Tuple(*scope.conditions), Sampler(scope.domains)) if scope.conditions else ()
    for assignment in chain(
        scope.make_sampler().generate_all(integral.value, varied=varied),
        (assignment for assignment in remote if satisfies_conditions(scope.conditions, assignment)),
    ):
        shown = assignment | {s: value for s, value in scope.definitions.items() if value.is_number}
        for bits in (PRECISION, HIGH_PRECISION, *[MAX_PRECISION] * is_nonzero):
            with use_precision(bits):
                evaluator = scope.make_evaluator(assignment)
                results = list(map(evaluator.evaluate, integral.conditions))
                if False in results and integral.is_sharp:
                    raise _make_divergence_error(spec, shown)
                mass = evaluator.evaluate(integral.value if all(results) else sp.nan)
                difference = evaluator.evaluate(excess if mass.is_finite() else sp.nan)
                if (result := compare_values(mass, arb(1))) is False or abs(difference) > 0:
                    text = format_mass(mass, mass - 1 if result is False else difference)
                    raise _make_mass_error(spec, text, shown, _describe_constant(integral, algebra))
            if not mass.is_finite() or integral.value.has(sp.Integral, sp.oo):
                break
        agreement_count += bool(result)
    if is_nonzero:
        return Check("mass", Status.FAILED, Method.REDUCTION, f"the mass is 1 only where {to_text(excess)} is 0")
    detail = f"{describe_reduction(integral.reduction)}, whose value is enclosed as 1 up to the ends of the domains"
    return Check("mass", Status.NUMERIC, Method.ENCLOSURE, detail) if agreement_count else None


def _compute_excess(integral: ProvedIntegral, algebra: ExactAlgebra) -> tuple[Expr, bool]:
    """Return the mass less 1 after exact cancellation, and whether it is proved to be nonzero at most points.

    That holds if each factor has a strict sign, or is a polynomial in scalars that take infinitely many values.
    """

    def is_unbounded(symbol: Expr) -> bool:
        domain = algebra.domains.get(symbol)
        return bool(symbol.is_Symbol) and (domain is None or not domain.discrete or domain.entry.hi == sp.oo)

    try:
        excess = algebra.extend(conditions=integral.conditions).convert(integral.value) - 1
        is_open = not any(isinstance(condition, sp.Eq) for condition in algebra.conditions)
        return excess.expr, bool(excess) and is_open and all(
            power < 0 or Sign.ZERO not in get_sign(factor) or all(is_unbounded(g.expr) for g in factor.generators)
            for factor, power in excess.factors[1]
        )
    except UnprovedError:
        return integral.value - 1, False


def _enclose_mass(spec: Spec) -> Check:
    algebra = make_spec_algebra(spec)
    scope = _make_scope(spec, algebra)
    try:
        conditions = find_convergence_conditions(spec.density, spec.variables, algebra)
    except UnprovedError:
        conditions = ()
    for condition in conditions:
        if (violation := find_violation(condition, scope.make_sampler())) is not None:
            raise _make_divergence_error(spec, violation)
    confirmed = []
    for total in generate_totals(spec.density, spec.variables, scope):
        if not total.value.contains(1):
            raise _make_mass_error(spec, format_mass(total.value, total.value - 1), total.assignment, "")
        confirmed += [total.method] * total.is_accurate
    if not confirmed:
        detail = f"the mass has no closed form here, and could not be computed to {TOTAL_RTOL:g}"
        return Check("mass", Status.FAILED, Method.SAMPLING, detail)
    how = "enclosed, with bounded tails," if confirmed[0] is Method.ENCLOSURE else "computed by quadrature"
    return Check("mass", Status.NUMERIC, confirmed[0], f"{how} to {TOTAL_RTOL:g} at {len(confirmed)} points")


def _describe_location(spec: Spec, assignment: Assignment) -> str:
    return format_assignment(assignment, [*spec.parameters, *spec.known, *spec.sizes])


def _make_divergence_error(spec: Spec, assignment: Assignment) -> InvalidSpec:
    verb, location = "sum" if spec.discrete else "integrate", _describe_location(spec, assignment)
    return InvalidSpec(
        f"the density does not {verb} to 1: its mass is infinite at {location}{_describe_valid_domain(spec)}"
    )


def _make_mass_error(spec: Spec, mass: str, assignment: Assignment, remedy: str) -> InvalidSpec:
    verb, location = "sum" if spec.discrete else "integrate", _describe_location(spec, assignment)
    return InvalidSpec(
        f"the density does not {verb} to 1: its mass is {mass} at {location}{remedy}. "
        "If it is a kernel, --normalize (normalize = true in a spec file) finds its constant"
    )


def _describe_constant(integral: ProvedIntegral, algebra: ExactAlgebra) -> str:
    try:
        factor = to_text(
            rename_indices((1 / algebra.extend(conditions=integral.conditions).convert(integral.value)).expr)
        )
    except UnprovedError:
        return ""
    return f". Multiplied by {factor} it has mass 1" if len(factor) <= MAX_CONSTANT_LENGTH else ""


def _generate_restrictions(spec: Spec, algebra: ExactAlgebra) -> Iterator[list[Expr]]:
    """Yield choices of a sign for each factor, free of the variables, that changes sign on the domain."""
    factors: dict[tuple[str, str], Expr] = {}
    for node in sp.preorder_traversal(spec.density):
        if (node.is_Add or node in spec.domains) and node.free_symbols.isdisjoint(spec.variables):
            try:
                pairs = algebra.convert(node).factors[1]
            except UnprovedError:
                continue
            factors |= {f.key: f.expr for f, _ in pairs if Sign.NONZERO in algebra.get_sign(f.expr)}
    choices = list(product((0, 1, -1), repeat=min(len(factors), MAX_RESTRICTIONS)))
    for signs in sorted(choices, key=lambda signs: sum(map(abs, signs))):
        yield [sp.Gt(sign * f, 0, evaluate=False) for sign, f in zip(signs, factors.values(), strict=False) if sign]


def _describe_valid_domain(spec: Spec) -> str:
    """Return a sentence with conditions under which the function is proved to be a density, if any are found."""
    whole = make_spec_algebra(spec)
    for conditions in _generate_restrictions(spec, whole):
        algebra = whole.extend(conditions=conditions)
        if prove_nonnegative(spec.density, algebra) is None:
            continue
        if not spec.normalize:
            integral = prove_integral(spec.density, spec.variables, algebra)
            if integral is None:
                continue
            conditions += [c for c in integral.conditions if not algebra.decide(c)]
            if not prove_equal(integral.value, sp.S.One, whole.extend(conditions=conditions)):
                continue
        sampler = Scope((), spec.domains, conditions).make_sampler()
        if conditions and all(isinstance(c, sp.Gt) for c in conditions) and next(sampler.generate_all(), None):
            texts = (to_text(make_positive_condition(c.lhs - c.rhs, Context(spec.domains))) for c in conditions)
            return f". It is a {'kernel' if spec.normalize else 'density'} where {' and '.join(dict.fromkeys(texts))}"
    return ""
