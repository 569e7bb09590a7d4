"""∫ e^(exponent) over one scalar variable: changes of variable are tried until a row of the table fits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import sympy as sp
from mpmath import mp

from expfam_sym.derivation.convergence import find_limit
from expfam_sym.derivation.integrals import (
    MAX_EXPLICIT_TERMS,
    UNIT,
    Integral,
    Marginal,
    SamplingStep,
    Y,
    look_up_integral,
)
from expfam_sym.derivation.terms import sort_terms
from expfam_sym.symbolic.arrays import Expr, depends_on, make_scalar
from expfam_sym.symbolic.calculus import compute_differential, substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.dependence import find_switching_functions
from expfam_sym.symbolic.domains import POSITIVE, REALS, Domain, Finite, Integers, Interval, Mixed, Union, list_points
from expfam_sym.symbolic.evaluate import are_close, evaluate
from expfam_sym.symbolic.invert import isolate_unknown
from expfam_sym.symbolic.normal_form import cancel_factors, expand_exp, expand_log, factor_expression, to_normal_form
from expfam_sym.symbolic.rational import (
    LinearCombination,
    collect_coefficients,
    count_nodes,
    expand_products,
    is_zero,
    sum_terms,
)
from expfam_sym.symbolic.simplify import exponentiate_expression, simplify_expression

SIGN = make_scalar("_sign")  # the side of the centre on which x lies, once the line is folded


@dataclass(frozen=True)
class StandardVariable:
    """With x = `inverse`, the integrand is e^(`exponent` + `log_constant`) over Y in `domain`, and `row` fits it."""

    inverse: Expr
    domain: Domain
    exponent: Expr
    log_constant: Expr
    row: Integral


def find_standard_variable(exponent: Expr, x: Expr, domain: Domain, ctx: Context) -> StandardVariable | None:
    """Return the first change of variable that reaches a row of the table. The result is cached in `ctx`."""
    if (key := ("standard variable", exponent, x, domain)) not in ctx.cache:
        ctx.cache[key] = next(_generate_standard_variables(exponent, x, domain, ctx), None)
    return ctx.cache[key]  # type: ignore[no-any-return]


def _generate_standard_variables(exponent: Expr, x: Expr, domain: Domain, ctx: Context) -> Iterator[StandardVariable]:
    if any(depends_on(series, [x]) and series.limits[0].has(sp.oo) for series in exponent.atoms(sp.Sum)):
        return  # no row has a series, and testing each change would sum it many times
    for new_domain, inverse, log_jacobian in _generate_changes(exponent, x, domain, ctx):
        new_context = ctx.extend({Y: new_domain})
        new_exponent = _substitute_terms(exponent, x, inverse.xreplace({SIGN: 1}), new_context) + log_jacobian
        terms = sort_terms(to_normal_form(new_exponent, new_context), [Y], [], new_context, expand=True)
        atoms = {
            atom: c for atom, value in terms.scalars.items() if (c := simplify_expression(value, new_context)) != 0
        }
        atoms = _merge_conjugate_logs(atoms, Y) if inverse.has(sp.sqrt(Y)) else atoms
        if row := look_up_integral(atoms, new_domain, new_context):
            yield StandardVariable(inverse, new_domain, sum_terms(atoms), terms.constant, row)


def _substitute_terms(exponent: Expr, x: Expr, value: Expr, ctx: Context) -> Expr:
    """Substitute for `x`, and cancel within each term that is a product, as x/(1 − x) is."""

    def substitute_term(term: Expr) -> Expr:
        result = substitute(term, {x: value})
        is_product = value != Y and sum(depends_on(factor, [x]) for factor in sp.Mul.make_args(term)) > 1
        return cancel_factors(result, ctx) if is_product else result

    return sp.Add(*map(substitute_term, sp.Add.make_args(exponent)))


def _merge_conjugate_logs(terms: LinearCombination, x: Expr) -> LinearCombination:
    """Write c log(a + u) + c log(a − u), which the normal form has factored, as c log(a² − u²)."""
    terms = dict(terms)
    logs = [atom for atom in terms if isinstance(atom, sp.log) and atom.args[0].is_Add]
    for left, right in combinations(logs, 2):
        u, v = left.args[0], right.args[0]
        is_conjugate = not depends_on(u + v, [x]) or not depends_on(u - v, [x])
        product = expand_products(u * v)
        if (
            is_conjugate
            and len(product.args) == 2
            and {left, right} <= terms.keys()
            and is_zero(terms[left] - terms[right])
        ):
            terms[sp.log(product)] = terms.pop(left)
            del terms[right]
    return terms


def integrate_scalar(exponent: Expr, x: Expr, domain: Domain, ctx: Context) -> Integral | None:
    """Integrate by the first change of variable that reaches a row; failing that, write a short sum out."""
    if isinstance(domain, Mixed):
        return _integrate_with_mass_points(exponent, x, domain, ctx)
    if standard := find_standard_variable(exponent, x, domain, ctx):
        row, inverse = standard.row, standard.inverse
        draws = row.draws and _transform_draws(row.draws, x, inverse)
        if not draws and not find_switching_functions(exponent) and isinstance(domain, Interval | Integers):
            marginal = Marginal(substitute(exponent, {x: Y}), domain, sp.S.Zero)
            draws = (SamplingStep(x, "invert", (), marginal=marginal),)
        moments = {x: row.moments[Y]} if inverse == Y and Y in row.moments else {}
        return Integral(row.log_value + standard.log_constant, row.conditions, draws, moments)
    support = list_points(domain)
    if support and len(support) <= MAX_EXPLICIT_TERMS:
        logs = [to_normal_form(substitute(exponent, {x: point}), ctx) for point in support]
        return Integral(sp.log(sp.Add(*(expand_exp(log, ctx) for log in logs)), evaluate=False))
    return None if domain.discrete else _integrate_termwise(exponent, x, domain, ctx)


def _integrate_with_mass_points(exponent: Expr, x: Expr, domain: Mixed, ctx: Context) -> Integral | None:
    """Add the point masses to the integral over the continuous part."""
    continuous = integrate_scalar(
        to_normal_form(domain.restrict_to_continuous(exponent, x), ctx), x, domain.continuous, ctx
    )
    log_masses = [exponent.subs(x, point) for point in domain.mass_points]
    if continuous is None or any(log_mass.has(sp.nan, sp.zoo, sp.oo, -sp.oo) for log_mass in log_masses):
        return None
    masses = (exponentiate_expression(log_mass, ctx) for log_mass in (continuous.log_value, *log_masses))
    return Integral(sp.log(sp.Add(*masses), evaluate=False), continuous.conditions)


def _integrate_termwise(exponent: Expr, x: Expr, domain: Domain, ctx: Context) -> Integral | None:
    """Integrate a product with a short sum of positive terms, such as (1 + x²) e^(θx)."""
    atoms = collect_coefficients(exponent, lambda e: depends_on(e, [x]))
    sums = (a for a, c in atoms.items() if c == 1 and isinstance(a, sp.log) and a.args[0].is_Add)
    factor = next((a for a in sums if len(a.args[0].args) <= 6 and a.args[0].is_polynomial(x)), None)
    if factor is None or any(ctx.infer_sign(term, proved=True) != 1 for term in factor.args[0].args):
        return None
    rest = sum_terms({atom: c for atom, c in atoms.items() if atom != factor})
    term_integrals = [integrate_scalar(rest + expand_log(term, ctx), x, domain, ctx) for term in factor.args[0].args]
    integrals = [integral for integral in term_integrals if integral]
    if len(integrals) < len(term_integrals):
        return None
    value = sp.Add(*(exponentiate_expression(integral.log_value, ctx) for integral in integrals))
    return Integral(
        sp.log(value, evaluate=False), tuple(dict.fromkeys(c for integral in integrals for c in integral.conditions))
    )


def _transform_draws(draws: tuple[SamplingStep, ...], x: Expr, inverse: Expr) -> tuple[SamplingStep, ...]:
    """Return the sampler of `x` from that of Y, where `inverse` is `x` in terms of Y."""
    draws = tuple(replace(d, target=x, value=inverse.xreplace({Y: d.value})) for d in draws)
    first = draws[0]
    if first.method in ("gamma", "exponential") and depends_on(first.value.diff(Y), [Y]):
        # The scale of y may overflow where x does not, so it is applied together with the change of variable.
        *shape, scale = first.arguments
        draws = (replace(first, arguments=(*shape, sp.S.One), value=first.value.xreplace({Y: scale * Y})),)
    return (SamplingStep(SIGN, "sign", ()), *draws) if inverse.has(SIGN) else draws


def _generate_changes(exponent: Expr, x: Expr, domain: Domain, ctx: Context) -> Iterator[tuple[Domain, Expr, Expr]]:
    """Yield changes of variable as the domain of Y, x in terms of Y, and log |dx/dY|."""
    if isinstance(domain, Integers):
        if domain.lo.is_finite is not False:
            start = _skip_zero_terms(exponent, x, domain, ctx)
            yield Integers(sp.S.Zero, domain.hi - start), Y + start, sp.S.Zero
        return
    if isinstance(domain, Finite):
        if len(domain.values) == 2:
            yield Integers(sp.S.Zero, sp.S.One), domain.lo + (domain.hi - domain.lo) * Y, sp.S.Zero
        return
    assert isinstance(domain, Interval | Union)
    if (
        domain.lo == -sp.oo
        and domain.hi == sp.oo
        and (center := find_symmetry_center(exponent, x, domain, ctx)) is not None
    ):
        # An integrand that is even about a point folds onto the half-line.
        if exponent.has(sp.Abs) or isinstance(domain, Union):
            yield POSITIVE, center + SIGN * Y, sp.log(2)
            return
        yield REALS, Y, sp.S.Zero
        yield POSITIVE, center + SIGN * Y, sp.log(2)
    if isinstance(domain, Union):
        return
    if is_zero(domain.hi - domain.lo - 2 * sp.pi) and exponent.has(sp.cos, sp.sin):
        yield domain, Y, sp.S.Zero
        return
    for g in _list_candidate_functions(exponent, x):
        if (change := _make_change(g, x, domain, ctx)) is not None:
            yield change


def _skip_zero_terms(exponent: Expr, x: Expr, domain: Integers, ctx: Context) -> Expr:
    """Return the first integer of `domain` at which the term is not 0, as that of k qᵏ is at k = 0."""
    samples = ctx.sample_points[:2]

    def is_zero_term(k: Expr) -> bool:
        return bool(samples) and all(evaluate(exponent, s | {x: evaluate(k, s)}) == -mp.inf for s in samples)

    starts = (domain.lo + n for n in range(MAX_EXPLICIT_TERMS))
    return next((k for k in starts if k == domain.hi or not is_zero_term(k)), domain.lo)


def find_symmetry_center(exponent: Expr, x: Expr, domain: Interval | Union, ctx: Context) -> Expr | None:
    """Return the point about which an `exponent` on the real line is even, or None."""
    bases = [f.args[0] for f in exponent.atoms(sp.Abs, sp.Pow) if depends_on(f.args[0], [x])]
    zeros = [x - b / b.diff(x) for b in bases if b.is_Add and b.diff(x).is_Number]
    intervals = domain.pieces if isinstance(domain, Union) else (domain,)
    inner_bounds = [p.hi for p in intervals[:-1]] + [p.lo for p in intervals[1:]]
    for center in dict.fromkeys([*zeros, sp.S.Zero]):
        if all(bound == center for bound in inner_bounds):
            odd_part = exponent.xreplace({x: center + Y}) - exponent.xreplace({x: center - Y})
            if is_zero(to_normal_form(odd_part, ctx.extend({Y: POSITIVE}))):
                return center
    return None


def _list_candidate_functions(exponent: Expr, x: Expr) -> list[Expr]:
    """Return the functions of `x` to try as the new variable, the simplest first."""
    candidates = {
        e for e in sp.preorder_traversal(exponent) if isinstance(e, sp.Function | sp.Pow) and depends_on(e, [x])
    }
    merged_terms = _merge_conjugate_logs(collect_coefficients(exponent, lambda e: depends_on(e, [x])), x)
    logged_sums = {e.args[0] for e in (*candidates, *merged_terms) if isinstance(e, sp.log) and e.args[0].is_Add}
    for add in logged_sums:
        # With y = g(x)/a, log(a + g(x)) becomes the table's log(1 + y).
        constant, varying_terms = add.as_independent(x, as_Add=True)
        scaled = varying_terms / constant
        if scaled.is_finite is not False and not scaled.has(sp.zoo):
            candidates.add(scaled)

    logs = sorted((e for e in candidates if isinstance(e, sp.log)), key=sp.default_sort_key)
    if len(logs) == 2 and any(e.is_Pow and e.base in logs for e in candidates):
        candidates.add(logs[0] - logs[1])  # the square of a logit has been multiplied out

    def is_integer_power(e: Expr) -> bool:
        return bool(e.is_Pow and e.base == x and e.exp.is_Integer and e.exp > 0)

    usable = {
        e for e in candidates if not e.has(sp.Piecewise, sp.loggamma) and (logged_sums or not is_integer_power(e))
    }
    return [x, *sorted(usable - {x}, key=lambda e: (count_nodes(e), sp.default_sort_key(e)))[:8]]


def _make_change(g: Expr, x: Expr, domain: Interval, ctx: Context) -> tuple[Domain, Expr, Expr] | None:
    """Return the change to Y = g(x), shifted and scaled to cover the line, the half-line or the unit interval."""
    x_context = ctx.extend({x: domain}) if x not in ctx.domains else ctx
    if (
        g != x
        and x_context.infer_sign(to_normal_form(compute_differential(g, {x: sp.S.One}), x_context), proved=True) is None
    ):
        return None
    a, b = (find_limit(g, x, endpoint, x_context) for endpoint in ((domain.lo, 1), (domain.hi, -1)))
    if a is None or b is None:
        return None
    if a.is_infinite and b.is_infinite:
        new_domain, target = REALS, Y
    elif a.is_infinite or b.is_infinite:
        near, far = (b, a) if a.is_infinite else (a, b)
        new_domain, target = POSITIVE, near + sp.sign(far) * Y
    else:
        a, b = (b, a) if b == 0 else (a, b)
        new_domain, target = UNIT, a + (b - a) * Y
    if g == x:
        return new_domain, target, expand_log(target.diff(Y), ctx)
    new_context = x_context.extend({Y: new_domain})
    for steps in isolate_unknown(g, target, x, new_context):
        inverse = to_normal_form(steps[-1][1], new_context)
        # Y/(1 + Y) keeps its digits near 0, where 1 − 1/(1 + Y) loses them.
        factored = factor_expression(inverse, new_context) if inverse.is_rational_function(Y) else inverse
        inverse = inverse if factored.as_numer_denom()[0].has(sp.Add) else factored
        in_support = new_context.is_in_domain(inverse, Interval(domain.lo, domain.hi), 4)
        if in_support and all(
            map(
                are_close,
                new_context.evaluate_samples(g.xreplace({x: inverse}), 4),
                new_context.evaluate_samples(target, 4),
            )
        ):
            return (
                new_domain,
                inverse,
                expand_log(to_normal_form(compute_differential(inverse, {Y: sp.S.One}), new_context), new_context),
            )
    return None
