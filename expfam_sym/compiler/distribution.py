"""Which method gives a module its tail probabilities and quantiles, and the formulas that the method needs."""

from dataclasses import dataclass
from enum import StrEnum, auto

import sympy as sp

from expfam_sym.compiler.generators import substitute_exponential
from expfam_sym.derivation.change_of_variable import SIGN
from expfam_sym.derivation.distribution_function import (
    SUPPORTS,
    StandardForm,
    find_standard_form,
    find_untruncated_form,
    get_scalar_variable,
)
from expfam_sym.derivation.family import Family
from expfam_sym.derivation.integrals import Y
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import REALS, Finite, list_points
from expfam_sym.symbolic.normal_form import expand_log
from expfam_sym.symbolic.simplify import simplify_expression

TAIL_FUNCTIONS = ("cdf", "sf", "logcdf", "logsf", "ppf", "isf")
MAX_TABULATED_POINTS = 64


class TailMethod(StrEnum):
    TABLE = auto()  # cumulative sums over a finite support
    CLOSED = auto()  # a standard distribution's kernel
    TRUNCATED = auto()  # differences of that kernel, and the numeric method where they cancel
    NUMERIC = auto()  # quadrature or summation of the density


@dataclass(frozen=True)
class ClosedTail:
    """The calls of the kernels `_compute_NAME_tail` and `_compute_NAME_quantile`.

    tail = kernel(*arguments, [lambda: log_argument], upper, log), with `upper` negated unless `is_increasing`.
    quantile = inverse at Y = kernel(*shapes, q, upper), and at SIGN, the side of the `center`, if there is one.
    A discrete family without an `inverse` searches the integers instead.
    """

    name: str
    arguments: tuple[Expr, ...]
    log_argument: Expr | None
    is_increasing: bool
    center: Expr | None
    shapes: tuple[Expr, ...]
    inverse: Expr | None
    bounds: tuple[Expr, Expr]  # of the support on which this holds: for a truncated family, the larger one
    context: Context  # knows Y and SIGN


@dataclass(frozen=True)
class TailPlan:
    method: TailMethod
    variable: Expr
    bounds: tuple[Expr, Expr]
    is_discrete: bool
    points: tuple[Expr, ...] = ()  # of a finite support, if they are fixed
    closed: ClosedTail | None = None


def select_tail_method(family: Family, is_listed: bool) -> TailPlan | None:
    """Return the plan for a family of one scalar variable, whose support may be listed at run time if `is_listed`."""
    if not (variable := get_scalar_variable(family)):
        return None
    x, domain = variable
    common = x, (domain.entry.lo, domain.entry.hi), domain.discrete
    values = list_points(domain) or ()
    if isinstance(domain, Finite) or 0 < len(values) <= MAX_TABULATED_POINTS:
        return TailPlan(TailMethod.TABLE, *common, points=values)
    if (form := find_standard_form(family)) and form.name in SUPPORTS:
        return TailPlan(TailMethod.CLOSED, *common, closed=_plan_closed_tail(form, common[1], family.context))
    if (
        not is_listed
        and not form
        and (untruncated := find_untruncated_form(family))
        and untruncated[0].name in SUPPORTS
    ):
        form, support = untruncated
        ctx = Context({**family.spec.domains, x: support}, family.context.conditions)
        return TailPlan(TailMethod.TRUNCATED, *common, closed=_plan_closed_tail(form, (support.lo, support.hi), ctx))
    return TailPlan(TailMethod.TABLE if is_listed else TailMethod.NUMERIC, *common)


def _plan_closed_tail(form: StandardForm, bounds: tuple[Expr, Expr], ctx: Context) -> ClosedTail:
    y, arguments, log_argument = form.argument, (*form.shapes, form.argument), None
    if form.name in ("beta", "tilted_uniform"):
        arguments += (simplify_expression(1 - y, ctx),)
    if form.name in ("half_normal", "exponential", "gamma", "beta"):
        log_argument = simplify_expression(
            expand_log(y, ctx) - (expand_log(arguments[-1], ctx) if form.name == "beta" else 0), ctx
        )
    if form.name == "wald":
        root = sp.sqrt(simplify_expression(form.shapes[0] / y, ctx))
        arguments = root * sp.together(y - 1), 2 * root
    # These kernels return a logarithm or a logit, which keeps its digits where the quantile itself would not.
    variate = {"gamma": sp.exp(Y), "wald": sp.exp(Y), "beta": 1 / (1 + sp.exp(-Y))}.get(form.name)
    inverse, ctx = form.inverse, ctx.extend({SIGN: REALS})
    if inverse is not None and variate is not None:
        inverse = substitute_exponential(inverse, variate, ctx)
    ctx = ctx.extend({Y: SUPPORTS[form.name] if variate is None else REALS})
    return ClosedTail(
        form.name, arguments, log_argument, form.is_increasing, form.center, form.shapes, inverse, bounds, ctx
    )
