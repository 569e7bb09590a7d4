"""Move what a density states about its support, by a zero branch or an indicator, into the domains."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import sympy as sp
from sympy.core.relational import Relational

from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing.build import make_unused_index
from expfam_sym.parsing.domains import (
    INTEGERS,
    EmptyDomainError,
    make_finite_set,
    make_integer_range,
    make_interval,
    make_union,
)
from expfam_sym.symbolic.arrays import Entry, Expr, depends_on, is_array
from expfam_sym.symbolic.domains import REALS, Domain, Finite, Integers, Interval, Mixed, Union, list_points
from expfam_sym.symbolic.rational import factorize, is_zero

Domains = Mapping[Expr, Domain]


def narrow_support(density: Expr, variables: Domains, others: Domains) -> tuple[Expr, dict[Expr, Domain]]:
    """Return `density` without the zeros that the domains can express, and the narrowed domains."""
    domains = dict(variables)
    for x, domain in domains.items():
        if isinstance(domain, Mixed):
            return _separate_mass_points(density, x, domain), domains
    kept = []
    for factor in sp.Mul.make_args(density):
        for value, condition in _find_nonzero_case(factor):
            if (narrowed := restrict_domains(domains, condition, others)) is not None:
                factor, domains = (factor, narrowed) if value == factor else narrow_support(value, narrowed, others)
                break
        kept.append(factor)
    return sp.Mul(*kept), domains


def _separate_mass_points(density: Expr, x: Expr, domain: Mixed) -> Expr:
    """Return the density with one case for each point mass, and a last case for the continuous part."""
    cases = []
    for point in domain.mass_points:
        # Conditions go first, so that a case which is infinite at the point, and does not apply there, drops out.
        tests = {test: test.xreplace({x: point}) for test in density.atoms(Relational, sp.KroneckerDelta)}
        mass = density.xreplace(tests).xreplace({x: point})
        if 0 in (mass, *(power.base for power in mass.atoms(sp.Pow))) or mass.has(sp.nan, sp.zoo) or mass.is_infinite:
            raise InvalidSpec(
                f"the density must give a positive, finite probability at the point mass {x} = {point}, not {mass}: "
                f"write Piecewise((probability, Eq({x}, {point})), (density, True))"
            )
        cases.append((mass, sp.Eq(x, point)))
    return sp.Piecewise(*cases, (domain.restrict_to_continuous(density, x), True))


def drop_redundant_abs(density: Expr, domains: Domains) -> Expr:
    """Replace |σ|, which SymPy makes of √(σ²), by σ if σ cannot be negative."""
    return density.xreplace(
        {sp.Abs(s): s for s, d in domains.items() if not d.shape and _is_at_least(s, sp.S.Zero, domains)}
    )


def expand_harmonic_numbers(density: Expr, domains: Domains) -> Expr:
    """Write H(n, m) as its sum where n is an integer, and otherwise as that sum's continuation ζ(m) − ζ(m, n + 1)."""

    def expand_call(call: Expr) -> Expr:
        (n, m), k = call.args, make_unused_index(density)
        is_integer = isinstance(domains.get(n.as_coeff_Add()[1]), Integers) and n.as_coeff_Add()[0].is_Integer
        return sp.Sum(k**-m, (k, 1, n)) if is_integer else sp.zeta(m) - sp.zeta(m, n + 1)

    return density.xreplace({call: expand_call(call) for call in density.atoms(sp.harmonic) if len(call.args) == 2})


def define_zero_powers(density: Expr, variables: Domains) -> Expr:
    """Give 0⁰ the value 1, and 0 log 0 the value 0, at the bounds of a discrete variable: kᵏ becomes max(k, 1)ᵏ.

    The two agree at every other integer, and the second has a finite logarithm at k = 0.
    """
    for x in sorted(density.atoms(sp.Symbol, Entry), key=sp.default_sort_key):
        domain = variables.get(x.args[0] if isinstance(x, Entry) else x)
        if domain and isinstance(support := domain.entry, Integers):
            for bound, distance in ((support.lo, x - support.lo), (support.hi, support.hi - x)):
                density = density if bound.is_infinite else _guard_zero_base(density, x, bound, distance)
    return density


def _guard_zero_base(density: Expr, x: Expr, bound: Expr, distance: Expr) -> Expr:
    """Replace the factor `distance` by max(distance, 1) in each base or logarithm whose exponent is 0 at `bound`."""

    def is_zero_at_bound(expr: Expr) -> bool:
        return expr.has(x) and is_zero(expr.xreplace({x: bound}))

    def guard_base(base: Expr) -> Expr:
        number, pairs = factorize(base)
        guarded = {distance: sp.Max(distance, 1), -distance: -sp.Max(distance, 1)}
        if not any(factor in guarded for factor, _ in pairs):
            return base
        return number * sp.Mul(*(guarded.get(factor, factor) ** power for factor, power in pairs))

    def visit_node(node: Expr) -> Expr:
        if node.is_Pow:
            return guard_base(node.base) ** node.exp if node.base.has(x) and is_zero_at_bound(node.exp) else node
        logs = [factor for factor in node.args if isinstance(factor, sp.log) and factor.has(x)]
        if logs and is_zero_at_bound(sp.Mul(*(factor for factor in node.args if factor not in logs))):
            return node.xreplace({log: sp.log(guard_base(log.args[0])) for log in logs})
        return node

    return density.replace(lambda node: node.is_Pow or (node.is_Mul and not is_array(node)), visit_node)


def _find_nonzero_case(factor: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Yield the value of `factor` where it is not zero, with the condition for that."""
    if isinstance(factor, sp.Heaviside):
        yield sp.S.One, factor.args[0] >= 0
    if not isinstance(factor, sp.Piecewise):
        return
    *branches, (default, always) = factor.args if factor.args[-1].cond == sp.true else (*factor.args, (0, sp.true))
    values = [value for value, _ in branches]
    if default == 0 and 0 not in values:
        kept = sp.Piecewise(*branches[:-1], (values[-1], True)) if factor.args[-1].cond == always else factor
        yield values[0] if len(values) == 1 else kept, sp.Or(*(condition for _, condition in branches))
    elif values[0] == 0 and len(factor.args) > 1:
        yield sp.Piecewise(*factor.args[1:]), sp.Not(branches[0][1]).to_nnf(simplify=False)


def restrict_domains(variables: Domains, condition: Expr, others: Domains) -> dict[Expr, Domain] | None:
    """Return the domains under `condition`, or None if they cannot express it."""
    domains = dict(variables)
    for operand in sorted(
        sp.And.make_args(condition), key=lambda operand: (not operand.has(sp.floor), sp.default_sort_key(operand))
    ):
        x = next((x for x in reversed(domains) if depends_on(operand, [x])), None)
        if x is None or domains[x].shape or (solution_set := _solve_condition(operand, x)) is None:
            return None
        if (common := intersect_domains(x, domains[x], solution_set, {**others, **domains})) is None:
            return None
        domains[x] = common
    return domains


def _solve_condition(condition: Expr, x: Expr) -> Domain | None:
    """Return the set of `x` for which `condition` holds, or None."""
    if isinstance(condition, sp.Or | sp.And):
        operands = [operand for arg in condition.args if (operand := _solve_condition(arg, x)) is not None]
        if len(operands) < len(condition.args):
            return None
        if isinstance(condition, sp.And):
            return intersect_domains(x, operands[0], operands[1], {}) if len(operands) == 2 else None
        with suppress(ValueError):
            if all(map(list_points, operands)):
                return make_finite_set([value for operand in operands for value in list_points(operand) or ()])
            return make_union(operands)
    if not isinstance(condition, Relational):
        return None
    if isinstance(condition, sp.Eq) and set(condition.args) == {x, sp.floor(x)}:
        return INTEGERS
    if not depends_on(condition.lhs, [x]):
        condition = condition.reversed
    if isinstance(condition.lhs, sp.Abs) and condition.rel_op in ("<", "<=") and not depends_on(condition.rhs, [x]):
        argument = condition.lhs.args[0]
        sides = [_solve_condition(condition.func(sign * argument, condition.rhs), x) for sign in (1, -1)]
        return intersect_domains(x, sides[0], sides[1], {}) if sides[0] and sides[1] else None
    rest, term = (condition.lhs - condition.rhs).as_independent(x, as_Add=True)
    coefficient, varying_term = term.as_coeff_Mul()
    if varying_term != x or (not rest.is_finite and rest.is_number):
        return None
    bound, is_closed = -rest / coefficient, "=" in condition.rel_op
    if condition.rel_op == "==":
        return make_finite_set([bound]) if bound.is_number else None
    if condition.rel_op == "!=":
        return Union((Interval(-sp.oo, bound), Interval(bound, sp.oo)))
    is_upper_bound = (condition.rel_op[0] == "<") == bool(coefficient > 0)
    return Interval(-sp.oo, bound, False, is_closed) if is_upper_bound else Interval(bound, sp.oo, is_closed, False)


def _is_at_least(a: Expr, b: Expr, domains: Domains) -> bool:
    """Return True if a ≥ b follows directly from the domains of their symbols."""
    if a == b or a == sp.oo or b == -sp.oo:
        return True
    shifted = {}
    for symbol in (a - b).free_symbols:
        domain = domains.get(symbol)
        if isinstance(domain, Interval | Integers) and (domain.lo != -sp.oo or domain.hi != sp.oo):
            step = sp.Dummy(nonnegative=True)
            shifted[symbol] = domain.lo + step if domain.lo != -sp.oo else domain.hi - step
    return bool((a - b).xreplace(shifted).is_extended_nonnegative)


def intersect_domains(x: Expr, a: Domain, b: Domain, domains: Domains) -> Domain | None:
    """Return the values of `x` in both domains, or None if their bounds cannot be compared."""
    if a == b or REALS in (a, b):
        return b if a == REALS else a
    try:
        return _compute_intersection(a, b, domains)
    except EmptyDomainError:
        raise InvalidSpec(f"the density is zero on the whole domain of {x}: nothing is left of its support") from None
    except ValueError as error:
        raise InvalidSpec(f"in the range that the density gives {x}: {error}") from None


def _compute_intersection(a: Domain, b: Domain, domains: Domains) -> Domain | None:
    if isinstance(b, Finite) or (isinstance(a, Interval | Union) and not isinstance(b, Interval)):
        a, b = b, a
    if isinstance(a, Finite) and isinstance(b, Interval | Union | Integers | Finite):
        if b.free_symbols:
            return None
        return make_finite_set([v for v in a.values if (v in b.values if isinstance(b, Finite) else b.contains(v))])
    if isinstance(a, Union) and isinstance(b, Interval):
        intervals = []
        for component in a.pieces:
            with suppress(EmptyDomainError):
                intervals.append(_compute_intersection(component, b, domains))
        if not intervals:
            raise EmptyDomainError
        return None if None in intervals else make_union([component for component in intervals if component])
    if isinstance(a, Integers) and isinstance(b, Interval):
        lo = _round_lower_bound(b.lo, b.lo_closed, domains)
        hi = _round_lower_bound(-b.hi, b.hi_closed, domains)
        return None if lo is None or hi is None else _compute_intersection(a, Integers(lo, -hi), domains)
    if not (isinstance(a, Interval | Integers) and isinstance(b, type(a)) and isinstance(b, Interval | Integers)):
        return None
    lo = a.lo if _is_at_least(a.lo, b.lo, domains) else b.lo if _is_at_least(b.lo, a.lo, domains) else None
    hi = a.hi if _is_at_least(b.hi, a.hi, domains) else b.hi if _is_at_least(a.hi, b.hi, domains) else None
    if lo is None or hi is None:
        return None
    if isinstance(a, Integers) or isinstance(b, Integers):
        return make_integer_range(lo, hi)
    lo_closed = all(side.lo_closed for side in (a, b) if side.lo == lo)
    return make_interval(lo, hi, lo_closed, all(side.hi_closed for side in (a, b) if side.hi == hi))


def _round_lower_bound(bound: Expr, is_closed: bool, domains: Domains) -> Expr | None:
    """Return the smallest integer that a lower `bound` admits."""
    if bound.is_number:
        return sp.ceiling(bound) if is_closed else sp.floor(bound) + 1
    integer_symbols = {s: sp.Dummy(integer=True) for s in bound.free_symbols if isinstance(domains.get(s), Integers)}
    return bound + int(not is_closed) if bound.xreplace(integer_symbols).is_integer else None
