"""Where the total of a nonnegative integrand is finite, from its leading term at each end of the support."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import sympy as sp

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Domain, Finite, Integers, Interval, Mixed, Spd, Union
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.asymptotics import Endpoint, Expander, compare_scales
from expfam_sym.symbolic.exact.field import UnprovedError
from expfam_sym.symbolic.exact.regularity import is_analytic


def find_convergence_conditions(
    integrand: Expr, variables: Mapping[Expr, Domain], algebra: ExactAlgebra
) -> tuple[Expr, ...]:
    """Return conditions under which the total converges. It diverges where one of them fails strictly."""
    symbols, inside = set(variables), algebra.extend(variables)
    if all(map(_is_bounded, variables.values())):
        # An interval is not closed, so the integrand must be bounded beyond its ends as well.
        closure = {s: d for s, d in inside.domains.items() if s not in symbols or d.discrete}
        if is_analytic(integrand, symbols, ExactAlgebra(closure, algebra.conditions, algebra.definitions), True):
            return ()
    (x, domain), *others = variables.items()
    if others or domain.shape:
        raise UnprovedError("leading terms are known in one variable only")
    conditions = []
    for piece in _list_pieces(domain):
        local = algebra.extend({x: piece})
        if not is_analytic(integrand, symbols, local, allows_kinks=True):
            raise UnprovedError("the integrand may be unbounded inside its support")
        conditions += [_compute_condition(integrand, x, endpoint, local) for endpoint in _generate_endpoints(piece)]
    return tuple(dict.fromkeys(condition for condition in conditions if not inside.decide(condition)))


def prove_divergence(integrand: Expr, x: Expr, domain: Domain, algebra: ExactAlgebra) -> bool:
    """Return True if the total of |integrand| is infinite near some endpoint, whatever the other symbols are."""
    for piece in _list_pieces(domain):
        local = algebra.extend({x: piece})
        for endpoint in _generate_endpoints(piece):
            with suppress(UnprovedError):
                if local.decide(reverse_condition(_compute_condition(integrand, x, endpoint, local))):
                    return True
    return False


@dataclass(frozen=True)
class LeadingTerm:
    """Towards `endpoint`, the logarithm of an integrand is `term` plus smaller terms. The total needs `condition`."""

    endpoint: Endpoint
    term: Expr
    condition: Expr


def list_leading_terms(integrand: Expr, x: Expr, domain: Domain, algebra: ExactAlgebra) -> list[LeadingTerm]:
    """Return the argument of `find_convergence_conditions` at each endpoint, for a handout."""
    results = []
    for piece in _list_pieces(domain):
        local = algebra.extend({x: piece})
        for endpoint in _generate_endpoints(piece):
            expander = Expander(x, endpoint, local)
            t = -endpoint.side * x if endpoint.location.is_infinite else 1 / (endpoint.side * (x - endpoint.location))
            log_t = sp.log(t) if endpoint.location.is_infinite else -sp.log(1 / t)
            term = sp.S.Zero
            for scale, coefficient in expander.expand_logarithm(integrand).terms[:1]:
                if compare_scales(scale, expander.constant_scale) > 0:
                    powers = zip((sp.exp(t), t, log_t, sp.log(log_t)), scale, strict=True)
                    term = coefficient.expr * sp.Mul(*(base**exponent.expr for base, exponent in powers))
            results.append(LeadingTerm(endpoint, term, _compute_condition(integrand, x, endpoint, local)))
    return results


def reverse_condition(condition: Expr) -> Expr:
    """Return the condition under which one of those above fails strictly."""
    return sp.Gt(condition.lts, condition.gts, evaluate=False) if condition.is_Relational else ~condition


def _is_bounded(domain: Domain) -> bool:
    return not isinstance(domain, Spd) and not (domain.entry.lo.has(-sp.oo) or domain.entry.hi.has(sp.oo))


def _list_pieces(domain: Domain) -> list[Domain]:
    if isinstance(domain, Mixed):
        return [*(Finite((point,)) for point in domain.mass_points), *_list_pieces(domain.continuous)]
    return list(domain.pieces) if isinstance(domain, Union) else [domain]


def _generate_endpoints(domain: Domain) -> Iterator[Endpoint]:
    for bound, side in ((domain.entry.lo, 1), (domain.entry.hi, -1)):
        if isinstance(domain, Interval) or (isinstance(domain, Integers) and bound.is_infinite):
            yield Endpoint(bound, side)


def _compute_condition(integrand: Expr, x: Expr, endpoint: Endpoint, algebra: ExactAlgebra) -> Expr:
    """With the distance d to the endpoint (or to 0), the total is that of exp(S) over log d, for S = log(f d)."""
    expander = Expander(x, endpoint, algebra)
    distance = x if endpoint.location.is_infinite else x - endpoint.location
    series = expander.add(expander.expand_logarithm(integrand), expander.expand_logarithm(distance))
    log_scale, log_log_scale = expander.make_scale(2, 1), expander.make_scale(3, 1)
    if series.terms and compare_scales(series.terms[0][0], log_scale) >= 0:
        return sp.Lt(series.terms[0][1].expr, 0, evaluate=False)
    if series.terms and compare_scales(series.terms[0][0], log_log_scale) == 0:
        return sp.Lt(series.terms[0][1].expr, -1, evaluate=False)
    bound = series.terms[0][0] if series.terms else series.remainder
    if bound is None or compare_scales(bound, expander.constant_scale) <= 0:
        return sp.false
    raise UnprovedError("the leading term does not decide convergence")
