"""Rewrite an expression in the few operations that interval arithmetic can bound.

An elementary function is monotone, or is written in terms of ones that are. For a special function one fact suffices:
that its logarithm is convex or concave, in the argument or in the logarithm of the argument. Secants then bound its
derivative, and nothing overflows.
"""

from collections.abc import Callable, Mapping
from typing import Any

import sympy as sp

from expfam_sym.ir.opaque import list_meijer_arguments, take_log_of_term
from expfam_sym.symbolic.arrays import Expr, depends_on
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Integers, Interval
from expfam_sym.symbolic.functions import log_abs_gamma

type Coordinates = Mapping[Expr, Interval | Integers]

U = sp.Symbol("_v")  # the argument of a `body` below
MONOTONE_FUNCTIONS = (
    *(sp.exp, sp.sinh, sp.tanh, sp.asin, sp.acos, sp.atan, sp.asinh, sp.acosh, sp.atanh),
    *(sp.erf, sp.erfc, sp.erfinv, sp.erfcinv, sp.sign),
)
IDENTITIES: dict[type, Callable[..., Expr]] = {
    sp.tan: lambda u: sp.sin(u) / sp.cos(u),
    sp.cot: lambda u: sp.cos(u) / sp.sin(u),
    sp.sec: lambda u: 1 / sp.cos(u),
    sp.csc: lambda u: 1 / sp.sin(u),
    sp.sinc: lambda u: sp.sin(u) / u,
    sp.coth: lambda u: 1 / sp.tanh(u),
    sp.sech: lambda u: 1 / sp.cosh(u),
    sp.csch: lambda u: 1 / sp.sinh(u),
    sp.acot: lambda u: sp.atan(1 / u),
    sp.acoth: lambda u: sp.atanh(1 / u),
    sp.atan2: lambda y, x: 2 * sp.atan(y / (sp.sqrt(x**2 + y**2) + x)),
    sp.gamma: lambda u: sp.exp(sp.loggamma(u)),
    sp.factorial: lambda u: sp.exp(sp.loggamma(u + 1)),
    sp.harmonic: lambda n: sp.digamma(n + 1) + sp.EulerGamma,
    sp.ceiling: lambda u: -sp.floor(-u),
    sp.Mod: lambda u, m: u - m * sp.floor(u / m),
    sp.Heaviside: lambda u, *_: (1 + sp.sign(u)) / 2,
    sp.KroneckerDelta: lambda a, b: sp.Piecewise((1, sp.Eq(a, b)), (0, True)),
    sp.Max: lambda a, *b: sp.Piecewise((a, a > sp.Max(*b)), (sp.Max(*b), True)),
    sp.Min: lambda a, *b: sp.Piecewise((a, a < sp.Min(*b)), (sp.Min(*b), True)),
}


class Bounded(sp.Function):
    """f(body, u) is a function of the expression `body` at U = u. `method` of `_Interval` bounds it."""

    method: str
    is_real = True


class Monotone(Bounded):
    method = "map"


class Convex(Bounded):
    """The body is convex or concave. A third argument, 0 or 1, is the floor of the scale on which it varies."""

    method = "map_convex"

    def fdiff(self, argindex: int = 2) -> Expr:
        return ConvexSlope(*self.args)


class ConvexSlope(Bounded):
    method = "bound_slope"


class Smooth(Bounded):
    """The body has a derivative with bounds, which is the third argument."""

    method = "map_smooth"

    def fdiff(self, argindex: int = 2) -> Expr:
        return self.args[2] if argindex == 2 else sp.S.Zero


class Staircase(sp.Function):
    """The floor of a continuous variable. Its derivative is its mean slope over a box."""

    is_real = True

    def fdiff(self, argindex: int = 1) -> Expr:
        return StaircaseSlope(*self.args)


class StaircaseSlope(sp.Function):
    is_real = True


class Jump(sp.Function):
    """Unbounded on a box in which its argument may vanish, and otherwise 0."""

    is_real = True


class Wave(sp.Function):
    """Any number in [−1, 1]. It stands for what oscillates from one integer to the next, and so has no derivative."""

    is_real = True


def call_kernel(name: str, *args: Any) -> Expr:
    """Return a call that is printed as `name(*args)`."""
    return sp.Function(name, real=True)(*args)


def _call_mpmath(name: str, *args: Any) -> Expr:
    return call_kernel("_compute_log_special", sp.Symbol(f'"{name}"'), *args)


def _make_convex(body: Expr, u: Expr) -> Expr:
    """Return `body` at u > 0."""
    return Convex(body, u, 0)


def _make_convex_in_log(body: Expr, u: Expr) -> Expr:
    return Convex(body.xreplace({U: sp.exp(U)}), sp.log(u), 1)


def _take_log_of_special(call: Expr, is_fixed: Callable[..., bool], is_nonnegative: Callable[..., bool]) -> Expr | None:
    """Return the logarithm of a call, if a convexity is known in the one argument that is not fixed."""
    match type(call), call.args:
        case sp.erfc, (u,) if is_nonnegative(u):  # erfcx is a Laplace transform
            return _make_convex(sp.log(call_kernel("scipy.special.erfcx", U)), u) - u**2
        case sp.erfc, (u,):
            return Convex(call_kernel("scipy.special.log_ndtr", -sp.sqrt(2) * U), u, 1) + sp.log(2)
        case sp.besseli, (nu, u) if is_fixed(nu) and is_nonnegative(u, 2 * nu + 1):  # so is I/u^ν, DLMF 10.32.2
            return _make_convex(call_kernel("_DOUBLE.log_ive", nu, U) - nu * sp.log(U), u) + nu * sp.log(u) + u
        case sp.besseli, (nu, u) if is_fixed(nu) and is_nonnegative(u, nu + 1):  # a series of positive terms
            return _make_convex_in_log(call_kernel("_DOUBLE.log_ive", nu, U) + U, u)
        case sp.besseli, (nu, z) if is_fixed(z) and is_nonnegative(z, nu):
            return _make_convex(call_kernel("_DOUBLE.log_ive", U, z), nu) + z
        case sp.besselk, (nu, u) if is_fixed(nu):
            return _make_convex(call_kernel("_DOUBLE.log_kve", nu, U), u) - u
        case sp.besselk, (nu, z) if is_fixed(z):
            return Convex(call_kernel("_DOUBLE.log_kve", U, z), nu, 1) - z
        # These are tails of a density that is log-concave in the logarithm of its variable.
        case sp.lowergamma, (a, u) if is_fixed(a) and is_nonnegative(a):
            return _make_convex_in_log(_call_mpmath("gammainc", a, 0, U), u)
        case sp.uppergamma, (a, u) if is_fixed(a):
            return _make_convex_in_log(_call_mpmath("gammainc", a, U), u)
        # These are sums or integrals of exponentials of the argument.
        case sp.lowergamma, (u, z) if is_fixed(z):
            return _make_convex(_call_mpmath("gammainc", U, 0, z), u)
        case sp.uppergamma, (u, z) if is_fixed(z):
            return Convex(_call_mpmath("gammainc", U, z), u, 1)
        case sp.expint, (n, u) if is_fixed(n):
            return _make_convex(_call_mpmath("expint", n, U), u)
        case sp.expint, (u, z) if is_fixed(z):
            return Convex(_call_mpmath("expint", U, z), u, 1)
        case sp.zeta, (u, *a) if is_fixed(*a) and is_nonnegative(u - 1, *a):
            return _make_convex(_call_mpmath("zeta", U + 1, *a), u - 1)
        case sp.zeta, (s, u) if is_fixed(s) and is_nonnegative(s - 1, u):
            return _make_convex(_call_mpmath("zeta", s, U), u)
        case sp.erfi, (u,) if is_nonnegative(u):
            return _make_convex_in_log(_call_mpmath("erfi", U), u)
        case sp.polylog, (s, u) if is_fixed(s) and is_nonnegative(u):
            return _make_convex(_call_mpmath("polylog", s, sp.exp(-U)), -sp.log(u))
        case sp.hyper, (upper, lower, u) if is_fixed(*upper, *lower) and is_nonnegative(*upper, *lower):
            return _take_log_of_hyper(upper, lower, u, is_nonnegative)
    return None


def _take_log_of_series(total: Expr, coordinates: Coordinates, ctx: Context) -> Expr | None:
    """Return the logarithm of Σ exp(c(j) + d(j)·u(x) + e(x)), which less e is convex in u."""
    (index, first, last), *other_limits = total.limits
    if other_limits or depends_on(sp.Tuple(first, last), coordinates):
        return None
    if (log := take_log_of_term(total.function, ctx.extend({index: Integers(first, last)}))) is None:
        return None
    common, log = sp.expand_mul(sp.expand_log(log, force=True)).as_independent(index, as_Add=True)
    constant, varying = log.as_independent(*coordinates, as_Add=True)
    slope, u = sp.factor_terms(varying).as_independent(*coordinates, as_Add=False)
    if u.has(index):
        return None
    inputs = sorted((constant + slope * U).free_symbols - {index}, key=str)
    names = {symbol: sp.Symbol(f"a{n}_") for n, symbol in enumerate((index, *inputs))}
    log_term = sp.Lambda(tuple(names.values()), (constant + slope * U).xreplace(names))
    return common + Convex(call_kernel("_compute_log_sum_in_float64", log_term, first, last, *inputs), u, 1)


def _take_log_of_hyper(upper: Expr, lower: Expr, u: Expr, is_nonnegative: Callable[..., bool]) -> Expr | None:
    """Return the logarithm of a hypergeometric function with positive parameters."""
    name = f"hyp{len(upper)}f{len(lower)}"
    if name not in ("hyp0f1", "hyp1f1", "hyp2f1", "hyp1f2", "hyp2f2", "hyp2f3", "hyp3f2"):
        return None
    # Euler's integral is a mixture of exp(ut), or of (1 − ut)^−a, each of which is log-convex.
    if name in ("hyp1f1", "hyp2f1") and any(is_nonnegative(lower[0] - a) for a in upper):
        if name == "hyp1f1":
            return Convex(_call_mpmath(name, *upper, *lower, U), u, 1)
        return _make_convex(_call_mpmath(name, *upper, *lower, 1 - U), 1 - u)
    return _make_convex_in_log(_call_mpmath(name, *upper, *lower, U), u) if is_nonnegative(u) else None


def _replace_complements(total: Expr) -> Expr:
    """Return c ± c erf(u) as a multiple of erfc, which does not cancel."""
    constant, term = total.as_coeff_Add()
    factor, call = term.as_coeff_Mul()
    is_complement = isinstance(call, sp.erf) and abs(factor) == abs(constant)
    return constant * sp.erfc(-factor / constant * call.args[0], evaluate=False) if is_complement else total


def rewrite_for_bounds(expr: Expr, coordinates: Coordinates, ctx: Context) -> Expr:
    """Return `expr` in operations that have interval bounds, as far as it can be written in them."""
    counts = [x for x, domain in coordinates.items() if domain.discrete]
    reals = [x for x in coordinates if x not in counts]
    is_bounded = not any((domain.hi - domain.lo).is_infinite for domain in coordinates.values())

    def is_fixed(*args: Expr) -> bool:
        return not depends_on(sp.Tuple(*args), coordinates)

    def is_nonnegative(*args: Expr) -> bool:
        return all(ctx.infer_sign(arg, proved=True) == 1 for arg in args)

    def take_log(call: Expr) -> Expr | None:
        if isinstance(call, sp.besseli) and call.order in counts:  # I₋ₙ = Iₙ
            call = sp.besseli(abs(call.order), call.argument)
        if isinstance(call, sp.Sum):
            log = _take_log_of_series(call, coordinates, ctx)
        elif (arguments := list_meijer_arguments(call, ctx)) and is_fixed(*arguments[:-1]):
            log = _make_convex_in_log(call_kernel("_DOUBLE.log_meijerg", *arguments[:-1], U), call.argument)
        else:
            log = _take_log_of_special(call, is_fixed, is_nonnegative)
        return None if log is None else rewrite_node(log)

    def rewrite_node(e: Expr) -> Expr:
        if not e.args or is_fixed(e):
            return e
        if isinstance(e, Bounded):
            return e.func(e.args[0], *map(rewrite_node, e.args[1:]))
        if isinstance(e, sp.Eq | sp.Ne) and depends_on(e, reals):  # a null set
            return sp.S(isinstance(e, sp.Ne))
        if isinstance(e, sp.Mod) and not depends_on(e, reals):
            return rewrite_node(e.args[1]) * (1 + Wave(sp.Dummy())) / 2
        if type(e) in IDENTITIES:
            return rewrite_node(IDENTITIES[type(e)](*e.args))
        if isinstance(e, sp.log):
            factor, call = _replace_complements(e.args[0]).as_coeff_Mul()
            if factor > 0 and (log := take_log(call)) is not None:
                return sp.log(factor) + log
        elif not isinstance(e, sp.erfc) and (log := take_log(e)) is not None:
            return sp.exp(log)
        if isinstance(e, log_abs_gamma) and is_fixed(a := e.args[0]) and is_nonnegative(a):
            if not is_nonnegative(2 * a - 1):  # it is concave from a = 1/2 on
                return rewrite_node(log_abs_gamma(a + 1, e.args[1]) - sp.log(a**2 + e.args[1] ** 2) / 2)
            return Convex(call_kernel("_DOUBLE.log_abs_gamma", a, U), rewrite_node(e.args[1]), 1)
        if isinstance(e, sp.Ei) and is_nonnegative(-e.args[0]):
            return -rewrite_node(sp.expint(1, -e.args[0]))
        if isinstance(e, sp.Si | sp.Ci) or (isinstance(e, sp.Ei) and is_bounded):  # a large Ei overflows
            return Smooth(e.func(U), rewrite_node(e.args[0]), rewrite_node(e.fdiff()))
        if isinstance(e, sp.floor) and depends_on(e, reals):
            return Staircase(rewrite_node(e.args[0]))
        if isinstance(e, sp.floor | sp.sin | sp.cos) and not depends_on(e, reals):
            wave = Wave(sp.Dummy())
            return rewrite_node(e.args[0]) + (wave - 1) / 2 if isinstance(e, sp.floor) else wave
        if e.is_Pow and e.base.is_negative:
            return Wave(sp.Dummy()) * rewrite_node((-e.base) ** e.exp)
        return e.func(*map(rewrite_node, e.args))

    return rewrite_node(expr)
