"""Restrict the domain of a scalar by an inequality in that scalar, or split it where an expression changes sign."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

import sympy as sp

from expfam_sym.parsing.domains import make_union
from expfam_sym.symbolic.arrays import Expr, depends_on
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.dependence import find_breakpoints
from expfam_sym.symbolic.domains import Domain, Interval, Union
from expfam_sym.symbolic.rational import factorize


def split_by_sign(expr: Expr, x: Expr, domains: Mapping[Expr, Domain]) -> Iterator[tuple[Interval, int | None]]:
    """Split the intervals of `x` at the zeros and poles of `expr`, and yield each with the proved sign of `expr`."""
    domain, context = domains[x], Context(domains)
    assert isinstance(domain, Interval | Union)
    zero_tests = sp.Tuple(
        *(sp.Abs(factor, evaluate=False) for factor, _ in factorize(expr)[1] if depends_on(factor, [x]))
    )
    roots = find_breakpoints(zero_tests, x, context)
    for component in domain.pieces if isinstance(domain, Union) else (domain,):
        inner_roots = [
            root
            for root in roots
            if context.is_in_domain(root, Interval(component.lo, component.hi), len(context.sample_points))
        ]
        inner_roots.sort(key=lambda root: context.evaluate_samples(root, 1)[0])
        for lo, hi in pairwise([component.lo, *inner_roots, component.hi]):
            interval = Interval(
                lo, hi, component.lo_closed and lo == component.lo, component.hi_closed and hi == component.hi
            )
            yield interval, Context({**domains, x: interval}).infer_sign(expr, proved=True)


def restrict_by_inequality(condition: Expr, domains: Mapping[Expr, Domain]) -> dict[Expr, Domain] | None:
    """Return the `domains` under an inequality that always holds or has one scalar in it; otherwise None."""
    if not isinstance(condition, sp.Gt | sp.Ge | sp.Lt | sp.Le):
        return None
    margin = condition.gts - condition.lts
    x, *others = margin.free_symbols
    if others or not isinstance(domains.get(x), Interval | Union):
        return dict(domains) if Context(domains).infer_sign(margin, proved=True) == 1 else None
    signs = dict(split_by_sign(margin, x, domains))
    kept = [
        replace(
            interval,
            lo_closed=interval.lo_closed and condition.xreplace({x: interval.lo}) == sp.true,
            hi_closed=interval.hi_closed and condition.xreplace({x: interval.hi}) == sp.true,
        )
        for interval, sign in signs.items()
        if sign == 1
    ]
    return {**domains, x: make_union(kept)} if kept and None not in signs.values() else None
