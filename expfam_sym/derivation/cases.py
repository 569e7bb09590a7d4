"""Rewrite a density that is given by cases as one formula."""

import sympy as sp

from expfam_sym.derivation.terms import sort_terms
from expfam_sym.parsing.model import Spec
from expfam_sym.symbolic.arrays import Expr, depends_on
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Mixed, list_points
from expfam_sym.symbolic.evaluate import evaluate
from expfam_sym.symbolic.normal_form import expand_log, to_normal_form
from expfam_sym.symbolic.rational import collect_coefficients
from expfam_sym.symbolic.simplify import simplify_expression


def multiply_by_indicator(value: Expr, condition: Expr) -> Expr:
    """Return `value` where `condition` holds, and 0 elsewhere."""
    return sp.Piecewise((value, condition), (0, True))


def drop_null_cases(expr: Expr, spec: Spec) -> Expr:
    """Remove the cases that hold on a null set, such as the value at a removable singularity."""

    def is_null_set(condition: Expr) -> bool:
        domains = [spec.domains.get(symbol) for symbol in condition.free_symbols]
        return bool(domains) and all(d and not d.discrete and not isinstance(d, Mixed) for d in domains)

    def drop_from_piecewise(cases: Expr) -> Expr:
        kept = [(v, c) for v, c in cases.args if not (isinstance(c, sp.Eq) and is_null_set(c))]
        return sp.Piecewise(*((v, True if isinstance(c, sp.Ne) and is_null_set(c) else c) for v, c in kept))

    return expr.replace(lambda e: isinstance(e, sp.Piecewise), drop_from_piecewise)


def expand_log_density(density: Expr, spec: Spec, ctx: Context) -> Expr:
    """Return log f. A sum that contains cases is first rewritten as cases of sums."""
    density = density.replace(sp.KroneckerDelta, lambda a, b: multiply_by_indicator(1, sp.Eq(a, b)))
    factors = sp.Mul.make_args(drop_null_cases(density, spec))
    return sp.Add(*(expand_log(sp.piecewise_fold(f) if f.is_Add and not f.has(sp.Sum) else f, ctx) for f in factors))


def expand_piecewise(expr: Expr, spec: Spec, ctx: Context) -> Expr:
    """Rewrite cases in the variable as a sum of indicator terms, with the constant factors outside each."""

    def is_varying(e: Expr) -> bool:
        return depends_on(e, spec.variables)

    def restrict_to_case(value: Expr, condition: Expr) -> Expr:
        if (point_value := _evaluate_at_point(value, condition, spec, ctx)) is not None:
            return point_value * multiply_by_indicator(1, condition)
        return sp.Add(
            *(c * multiply_by_indicator(atom, condition) for atom, c in collect_coefficients(value, is_varying).items())
        )

    def expand_cases(cases: Expr) -> Expr:
        conditions = [case_condition for _, case_condition in cases.args]
        if any(depends_on(case_condition, spec.parameters) for case_condition in conditions) or not depends_on(
            cases, spec.parameters
        ):
            return cases
        last, result = cases.args[-1][0], sp.S.Zero
        # If the other cases are single points at which the last is finite too, the last needs no indicator.
        at_points = [_evaluate_at_point(last, case_condition, spec, ctx) for case_condition in conditions[:-1]]
        if None not in at_points and not last.has(sp.oo, -sp.oo):
            pairs = zip(cases.args, at_points, strict=False)
            return last + sp.Add(
                *(restrict_to_case(value - last_value, case_condition) for (value, case_condition), last_value in pairs)
            )
        for n, (value, case_condition) in enumerate(cases.args):
            if value != -sp.oo:
                result += restrict_to_case(value, sp.And(case_condition, *map(sp.Not, conditions[:n])))
        return result

    return expr.replace(lambda e: isinstance(e, sp.Piecewise) and is_varying(e), expand_cases)


def expand_mass_points(log_density: Expr, x: Expr, domain: Mixed, spec: Spec, ctx: Context) -> Expr:
    """Return log f as its continuous part plus an indicator term for each point mass.

    A statistic that is not finite at every point mass, such as log x at 0, is given the value 0 at all of them.
    """
    on_interval = expand_piecewise(domain.restrict_to_continuous(log_density, x), spec, ctx)
    terms = sort_terms(on_interval, [x], spec.parameters, ctx)
    at_points = [sp.Eq(x, point) for point in domain.mass_points]

    def extend_statistic(statistic: Expr) -> Expr:
        is_finite = all(_evaluate_at_point(statistic, test, spec, ctx) is not None for test in at_points)
        return statistic if is_finite else sp.Piecewise(*((0, test) for test in at_points), (statistic, True))

    extended = sp.Add(terms.constant, *terms.mixed, *(c * extend_statistic(t) for t, c in terms.scalars.items()))
    jumps = (_select_case(log_density, test) - _select_case(extended, test) for test in at_points)
    return extended + sp.Add(
        *(
            to_normal_form(substitute(jump, {x: point}), ctx) * multiply_by_indicator(1, test)
            for jump, point, test in zip(jumps, domain.mass_points, at_points, strict=True)
        )
    )


def merge_mass_point_cases(expr: Expr, spec: Spec, ctx: Context) -> Expr:
    """Return a sum of indicator terms as one case for each point mass, and one for the continuous part."""
    x, domain = next(iter(spec.variables.items()))
    if not (isinstance(domain, Mixed) and expr.has(sp.Piecewise)):
        return expr
    cases = [(simplify_expression(expr.subs(x, point), ctx), sp.Eq(x, point)) for point in domain.mass_points]
    return sp.Piecewise(*cases, (simplify_expression(domain.restrict_to_continuous(expr, x), ctx), True))


def _select_case(expr: Expr, equation: Expr) -> Expr:
    """Return `expr` where `equation` holds, without the cases of other point masses."""
    return expr.xreplace({equation: sp.true, equation.reversed: sp.true})


def _evaluate_at_point(value: Expr, condition: Expr, spec: Spec, ctx: Context) -> Expr | None:
    """Return `value` at x = c if `condition` is that equation and the result is finite; otherwise None."""
    if not isinstance(condition, sp.Eq):
        return None
    x, c = condition.args if condition.lhs in spec.variables else condition.args[::-1]
    if x not in spec.variables or depends_on(c, spec.variables):
        return None
    point_value = substitute(value, {x: c})
    return None if point_value.has(sp.oo, -sp.oo, sp.zoo, sp.nan) else to_normal_form(point_value, ctx)


def expand_in_indicators(expr: Expr, spec: Spec, ctx: Context, max_points: int) -> Expr | None:
    """Rewrite `expr` on a finite support as a sum of indicators, or on two points as an affine function."""
    (x, domain), *others = spec.variables.items()
    support = list_points(domain)
    if others or support is None or not 1 < len(support) <= max_points:
        return None
    values = [to_normal_form(substitute(expr, {x: point}), ctx) for point in support]
    if any(
        v.has(sp.oo, -sp.oo, sp.zoo, sp.nan) or evaluate(v, ctx.sample_points[0]) in (float("inf"), -float("inf"))
        for v in values
    ):
        return None
    if len(support) == 2:
        return values[0] + (values[1] - values[0]) * (x - support[0]) / (support[1] - support[0])
    return values[0] + sp.Add(
        *((v - values[0]) * multiply_by_indicator(1, sp.Eq(x, m)) for v, m in zip(values[1:], support[1:], strict=True))
    )
