"""The checker of reductions. It searches for nothing: each step either meets its premises or is rejected."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import singledispatch
from itertools import pairwise

import sympy as sp

from expfam_sym.derivation.reduction import steps
from expfam_sym.derivation.reduction.search import find_reduction
from expfam_sym.derivation.reduction.steps import Problem, Reduction
from expfam_sym.derivation.reduction.table import TABLE
from expfam_sym.symbolic.arrays import Entry, Expr, inner_product
from expfam_sym.symbolic.calculus import compute_differential
from expfam_sym.symbolic.domains import (
    POSITIVE,
    REALS,
    Counts,
    Domain,
    Finite,
    Integers,
    Interval,
    Mixed,
    Power,
    Simplex,
    Union,
    list_points,
)
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.asymptotics import Endpoint, Expander
from expfam_sym.symbolic.exact.field import Element, Sign, UnprovedError
from expfam_sym.symbolic.exact.identities import expand_entries
from expfam_sym.symbolic.exact.regularity import is_analytic
from expfam_sym.symbolic.functions import positive_definite
from expfam_sym.verification.convergence import find_convergence_conditions


@dataclass(frozen=True)
class ProvedIntegral:
    """A reduction that the checker accepted. If `is_sharp`, the total diverges where a condition fails strictly."""

    reduction: Reduction
    is_sharp: bool

    @property
    def value(self) -> Expr:
        return self.reduction.value

    @property
    def conditions(self) -> tuple[Expr, ...]:
        return self.reduction.conditions


def prove_integral(integrand: Expr, variables: dict[Expr, Domain], algebra: ExactAlgebra) -> ProvedIntegral | None:
    """Search for the closed form of a sum or integral, and return it if its proof is accepted."""
    problem = Problem(integrand, frozendict(variables))
    reduction = find_reduction(problem, algebra)
    try:
        return None if reduction is None else check_reduction(reduction, problem, algebra)
    except UnprovedError:
        return None


def check_reduction(reduction: Reduction, problem: Problem, algebra: ExactAlgebra) -> ProvedIntegral:
    """Accept `reduction` as a proof about `problem`, or raise UnprovedError with the premise that is not met."""
    _require_premise(reduction.problem == problem, "the proof is about this problem")
    try:
        return ProvedIntegral(reduction, _check_with_parts(reduction, algebra))
    except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
        raise UnprovedError(f"a step is malformed: {error}") from error


def describe_reduction(reduction: Reduction) -> str:
    """Name the standard results on which a reduction ends."""

    def generate_names(step: Reduction) -> Iterator[str]:
        if isinstance(step, steps.StandardForm):
            yield f"the {TABLE[step.row_name].title} ({TABLE[step.row_name].reference})"
        elif isinstance(step, steps.Antiderivative):
            yield "an antiderivative"
        elif not step.parts:
            yield "a finite sum" if isinstance(step, steps.Enumeration) else "the normaliser's own definition"
        for part in step.parts:
            yield from generate_names(part)

    return f"reduced to {' and '.join(dict.fromkeys(generate_names(reduction)))}"


def _require_premise(is_met: object, premise: str) -> None:
    if not is_met:
        raise UnprovedError(f"not proved: {premise}")


def _check_with_parts(step: Reduction, algebra: ExactAlgebra) -> bool:
    """Check a step and its parts. Return True if its conditions are also necessary."""
    variables = step.problem.variables
    _require_premise(variables.keys().isdisjoint(algebra.definitions), "no variable has a definition")
    _require_premise(
        all(variables.keys().isdisjoint(c.free_symbols) for c in algebra.conditions), "no variable is constrained"
    )
    free_symbols = sp.Tuple(step.value, *step.conditions).free_symbols
    _require_premise(variables.keys().isdisjoint(free_symbols), "the value is free of the variables")
    return _check_step(step, algebra.extend(variables))


def _are_same_bounds(left: Expr, right: Expr, algebra: ExactAlgebra) -> bool:
    return left == right if left.is_infinite or right.is_infinite else algebra.are_equal(left, right)


def _are_same_domains(left: Domain, right: Domain, algebra: ExactAlgebra) -> bool:
    """Compare two domains up to the endpoints of intervals, which have measure 0."""
    if isinstance(left, Power) and isinstance(right, Power):
        return left.sizes == right.sizes and _are_same_domains(left.base, right.base, algebra)
    pairs = zip(left.iterate_expressions(), right.iterate_expressions(), strict=False)
    is_comparable = type(left) is type(right) and not isinstance(left, Union | Mixed | Finite)
    return left == right or (is_comparable and all(_are_same_bounds(a, b, algebra) for a, b in pairs))


def _is_nonnegative(step: Reduction, algebra: ExactAlgebra) -> bool:
    return Sign.NEGATIVE not in algebra.extend(step.problem.variables).get_sign(step.problem.integrand)


def _require_fresh(symbols: set[Expr], step: Reduction, algebra: ExactAlgebra) -> None:
    taken = step.problem.integrand.free_symbols | algebra.domains.keys()
    _require_premise(taken.isdisjoint(symbols), "the new variables are not in use")


@singledispatch
def _check_step(step: Reduction, algebra: ExactAlgebra) -> bool:
    raise UnprovedError(f"no rule for a step of type {type(step).__name__}")


@_check_step.register
def _check_standard_form(step: steps.StandardForm, algebra: ExactAlgebra) -> bool:
    problem, formula, row = step.problem, step.formula, TABLE[step.row_name]
    _require_premise(
        len(step.orders) <= row.natural_count and min(step.orders, default=0) >= 0, "the row has these derivatives"
    )
    _require_premise(
        problem.variable not in sp.Tuple(step.constant, *step.arguments).free_symbols, "the arguments are constants"
    )
    _require_premise(
        _are_same_domains(problem.domain, formula.domain, algebra), f"the domain is that of the {row.title}"
    )
    if isinstance(problem.domain, Integers) and problem.domain.hi != sp.oo:
        _require_premise(algebra.is_integer(algebra.convert(problem.domain.hi)), "the upper limit is an integer")
    _require_premise(all(map(algebra.decide, formula.requirements)), f"the requirements of the {row.title} hold")
    _require_premise(
        algebra.are_equal(problem.integrand, step.constant * formula.kernel), f"the integrand is a {row.title}"
    )
    # A statistic as a factor can move the threshold of convergence, as y does beside yᵃ.
    return not any(step.orders) or not formula.conditions or step.row_name in ("gaussian", "geometric_series")


@_check_step.register
def _check_substitution(step: steps.Substitution, algebra: ExactAlgebra) -> bool:
    x, old, g, result = step.problem.variable, step.problem.domain, step.definition, step.result.problem
    _require_fresh({result.variable}, step, algebra)
    _require_premise(x not in result.integrand.free_symbols | result.domain.free_symbols, "the old variable is gone")
    _require_premise(
        type(old) is type(result.domain) and isinstance(old, Interval | Integers), "both domains are of one kind"
    )
    slope = compute_differential(g, {x: sp.S.One})
    sign = algebra.get_sign(slope)
    _require_premise(Sign.NONZERO not in sign and is_analytic(g, {x}, algebra), f"{g} is smooth and monotone")
    direction = -1 if Sign.NEGATIVE in sign else 1
    endpoints = Endpoint(old.entry.lo, 1), Endpoint(old.entry.hi, -1)
    if old.discrete:
        _require_premise(slope == direction and algebra.is_integer(algebra.convert(g)), "the index moves by an integer")
        limits = [
            g.xreplace({x: e.location}) if not e.location.is_infinite else direction * e.location for e in endpoints
        ]
    else:
        limits = [Expander(x, endpoint, algebra).compute_limit(g) for endpoint in endpoints]
    image = type(old)(*limits[::direction])
    _require_premise(_are_same_domains(image, result.domain, algebra), f"{g} maps the old domain onto the new one")
    composed = algebra.extend(definitions={result.variable: g})
    _require_premise(
        composed.are_equal(step.problem.integrand, result.integrand * direction * slope), "the integrands agree"
    )
    return _check_with_parts(step.result, algebra)


@_check_step.register
def _check_partition(step: steps.Partition, algebra: ExactAlgebra) -> bool:
    x, whole = step.problem.variable, step.problem.domain
    domains = tuple(piece.problem.domain for piece in step.pieces)
    if isinstance(whole, Mixed | Union):
        expected = whole.pieces if isinstance(whole, Union) else (Finite(whole.mass_points), whole.continuous)
        _require_premise(domains == expected, "the pieces are those of the domain")
    else:
        _require_premise(
            isinstance(whole, Interval | Integers) and {type(d) for d in domains} == {type(whole)}, "one kind"
        )
        pieces, gap = [domain.entry for domain in domains], int(whole.discrete)
        _require_premise(
            (pieces[0].lo, pieces[-1].hi) == (whole.entry.lo, whole.entry.hi), "the pieces span the domain"
        )
        for left, right in pairwise(pieces):
            _require_premise(
                x not in right.lo.free_symbols and algebra.are_equal(left.hi + gap, right.lo), "the pieces touch"
            )
            _require_premise(not gap or algebra.is_integer(algebra.convert(right.lo)), "a piece starts at an integer")
        _require_premise(
            all(algebra.decide(sp.Le(p.lo, p.hi, evaluate=False)) for p in pieces), "the pieces are in order"
        )
    for piece in step.pieces:
        _require_premise(piece.problem.variable == x, "the variable is the same")
        local, integrand = algebra.extend(piece.problem.variables), piece.problem.integrand
        _require_premise(
            integrand == step.problem.integrand or local.are_equal(integrand, step.problem.integrand), "same f"
        )
    return all([_check_with_parts(piece, algebra) for piece in step.pieces])


@_check_step.register
def _check_completion(step: steps.Completion, algebra: ExactAlgebra) -> bool:
    x, domain, start = step.problem.variable, step.problem.domain.entry, step.whole.problem.domain.entry.lo
    _require_premise(
        isinstance(domain, Integers) and start.is_Integer and domain.lo.is_Integer and start < domain.lo, "a start"
    )
    for part, last in ((step.whole, domain.hi), (step.missing, domain.lo - 1)):
        _require_premise(
            part.problem == steps.make_problem(step.problem.integrand, x, Integers(start, last)), "the same terms"
        )
    _require_premise(
        algebra.decide(sp.Le(domain.lo - 1, domain.hi, evaluate=False)), "the whole sum has the missing terms"
    )
    return all([_check_with_parts(step.whole, algebra), _check_with_parts(step.missing, algebra)])


@_check_step.register
def _check_expansion(step: steps.Expansion, algebra: ExactAlgebra) -> bool:
    expected = [Problem(step.factor * summand, step.problem.variables) for summand in step.summands]
    _require_premise([term.problem for term in step.terms] == expected, "each term is the factor times a summand")
    _require_premise(
        algebra.are_equal(step.problem.integrand, step.factor * sp.Add(*step.summands)), "the terms add up"
    )
    is_sharp = all([_check_with_parts(term, algebra) for term in step.terms])
    return not step.conditions or (is_sharp and all(_is_nonnegative(term, algebra) for term in step.terms))


@_check_step.register
def _check_enumeration(step: steps.Enumeration, algebra: ExactAlgebra) -> bool:
    values = list_points(step.problem.domain)
    _require_premise(values is not None and len(values) == len(step.terms), "there is a term for each point")
    for value, term in zip(values or (), step.terms, strict=True):
        at_point = algebra.extend(definitions={step.problem.variable: value})
        _require_premise(
            at_point.are_equal(step.problem.integrand, term), f"the term at {value} is the integrand there"
        )
    return True


@_check_step.register
def _check_definition(step: steps.Definition, algebra: ExactAlgebra) -> bool:
    x, domain = step.problem.variable, step.problem.domain
    _require_premise(isinstance(step.total, sp.Sum if domain.discrete else sp.Integral), "the total is of this kind")
    _require_premise(isinstance(domain, Integers | Interval) and len(step.total.limits) == 1, "the total has one range")
    index, *bounds = step.total.limits[0]
    _require_premise(bounds == [domain.entry.lo, domain.entry.hi], "the ranges are the same")
    body = step.total.function.xreplace({index: x})
    _require_premise(algebra.are_equal(step.problem.integrand, step.constant * body), "the integrands are proportional")
    _require_premise(
        all(map(algebra.decide, find_convergence_conditions(body, {x: domain}, algebra))), "the total converges"
    )
    return True


@_check_step.register
def _check_antiderivative(step: steps.Antiderivative, algebra: ExactAlgebra) -> bool:
    x, domain, assumed = step.problem.variable, step.problem.domain, algebra.extend(conditions=step.assumptions)
    _require_premise(
        isinstance(domain, Interval) and is_analytic(step.function, {x}, assumed), "the antiderivative is smooth"
    )
    slope = compute_differential(step.function, {x: sp.S.One})
    _require_premise(assumed.are_equal(slope, step.problem.integrand), "its derivative is the integrand")
    endpoints = Endpoint(domain.entry.lo, 1), Endpoint(domain.entry.hi, -1)
    for endpoint, limit in zip(endpoints, (step.lower_limit, step.upper_limit), strict=True):
        _require_premise(
            assumed.are_equal(Expander(x, endpoint, assumed).compute_limit(step.function), limit), "the limit"
        )
    infinite = [endpoint for endpoint in endpoints if endpoint.location.is_infinite]
    if len(step.assumptions) != 1 or len(infinite) != 1 or not isinstance(condition := step.assumptions[0], sp.Gt):
        return not step.assumptions
    # A polynomial in x and in sinusoids does not tend to 0, so it diverges beside a growing exponential.
    rate = infinite[0].side * (condition.lhs - condition.rhs)
    return _is_trigonometric_polynomial(algebra.convert(step.problem.integrand * sp.exp(-rate * x)), x, algebra)


def _is_trigonometric_polynomial(element: Element, x: Expr, algebra: ExactAlgebra) -> bool:
    """Return True if `element` is a nonzero polynomial in `x` and in sines and cosines of multiples of `x`."""
    variable = algebra.convert(x)
    return (
        bool(element)
        and x not in element.split_fraction()[1].symbols
        and all(
            g is variable.generator or (g.label in (sp.sin, sp.cos) and x not in (g.arguments[0] / variable).symbols)
            for g in element.generators
            if x in g.symbols
        )
    )


@_check_step.register
def _check_iteration(step: steps.Iteration, algebra: ExactAlgebra) -> bool:
    x, variables = step.inner.problem.variable, step.problem.variables
    others = frozendict({other: domain for other, domain in variables.items() if other != x})
    _require_premise(
        x in variables and all(x not in d.free_symbols for d in others.values()), "no other domain names x"
    )
    _require_premise(
        step.inner.problem == steps.make_problem(step.problem.integrand, x, variables[x]), "the inner problem"
    )
    _require_premise(step.outer.problem == Problem(step.inner.value, others), "the outer integrand is the inner value")
    _require_premise(_is_nonnegative(step, algebra), "the integrand is nonnegative")
    if isinstance(inner := variables[x], Interval | Integers) and not inner.free_symbols.isdisjoint(others):
        # Over a reversed range the total is 0, which no formula of the table gives.
        _require_premise(algebra.decide(sp.Le(inner.lo, inner.hi, evaluate=False)), "the inner range is in order")
    assumed = algebra.extend(conditions=step.inner_conditions)
    _require_premise(all(map(assumed.decide, step.inner.conditions)), "the inner total converges")
    is_sharp = all([_check_with_parts(step.inner, algebra), _check_with_parts(step.outer, assumed)])
    return is_sharp and all(map(algebra.extend(conditions=step.inner.conditions).decide, step.inner_conditions))


@_check_step.register
def _check_independence(step: steps.Independence, algebra: ExactAlgebra) -> bool:
    x, domain, entry = step.problem.variable, step.problem.domain, step.entry.problem
    _require_premise(
        isinstance(domain, Power) and len(domain.sizes) == 1 and entry.domain == domain.base, "a product domain"
    )
    _require_fresh({entry.variable, step.index}, step, algebra)
    _require_premise(step.index.is_integer and step.index.is_positive, "the index counts from 1")
    _require_premise(x not in entry.integrand.free_symbols, "a factor depends on one entry")
    factors = sp.Product(entry.integrand.xreplace({entry.variable: Entry(x, step.index)}), step.limits)
    _require_premise(algebra.are_equal(step.problem.integrand, step.constant * factors), "the integrand is the product")
    return _check_with_parts(step.entry, algebra)


@_check_step.register
def _check_coordinates(step: steps.Coordinates, algebra: ExactAlgebra) -> bool:
    x, domain, result = step.problem.variable, step.problem.domain, step.result.problem
    _require_premise(
        isinstance(domain, Power | Simplex | Counts) and len(domain.shape) == 1, "the variable is a vector"
    )
    _require_fresh(set(result.variables), step, algebra)
    symbols = [*result.variables, *([] if isinstance(domain, Power) else [sp.Dummy()])]
    entries, variables = steps.list_coordinates(domain, symbols)
    _require_premise(len(entries) == x.rows and variables == result.variables, "the coordinates range over the domain")
    explicit = expand_entries(step.problem.integrand)
    expected = explicit and explicit.xreplace({Entry(x, i): entry for i, entry in enumerate(entries, 1)})
    _require_premise(expected == result.integrand and x not in result.integrand.free_symbols, "the integrands agree")
    return _check_with_parts(step.result, algebra)


@_check_step.register
def _check_radial(step: steps.Radial, algebra: ExactAlgebra) -> bool:
    x, result = step.problem.variable, step.result.problem
    _require_premise(
        step.problem.domain == Power(REALS, (x.rows,)) and result.domain == POSITIVE, "the domains are whole"
    )
    _require_fresh({result.variable}, step, algebra)
    _require_premise(x not in sp.Tuple(step.center, result.integrand).free_symbols, "the old variable is gone")
    _require_premise(algebra.decide(positive_definite(step.matrix)), "the form is positive definite")
    _require_premise(
        algebra.are_equal(step.form, inner_product(x - step.center, step.matrix * (x - step.center))),
        "the form is centred",
    )
    profile = step.problem.integrand.xreplace({step.form: result.variable})
    _require_premise(
        result.integrand == profile * steps.get_shell_volume(result.variable, step.matrix), "the integrands agree"
    )
    return _check_with_parts(step.result, algebra)
