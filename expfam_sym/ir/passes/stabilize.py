"""Named rewrites from textbook formulas to ones that neither cancel nor overflow. None knows a family."""

from collections.abc import Callable
from functools import partial, reduce

import sympy as sp

from expfam_sym.ir.opaque import is_opaque, list_meijer_arguments
from expfam_sym.ir.primitives import call
from expfam_sym.symbolic.arrays import Entry, Expr, depends_on, is_array, make_index
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Interval, Simplex
from expfam_sym.symbolic.functions import besselk_order, multigamma, multipolygamma
from expfam_sym.symbolic.rational import collect_coefficients, expand_products
from expfam_sym.symbolic.simplify import simplify_expression

Rewrite = Callable[[Expr, Context], Expr | None]
SHIFT = make_index("_m")


def rewrite_gamma_functions(e: Expr, ctx: Context) -> Expr | None:
    """Γ(a) = exp(log Γ(a)), and the multivariate gamma function is a product of them."""
    if (
        isinstance(e, sp.gamma | sp.factorial)
        and ctx.infer_sign(a := e.args[0] + int(isinstance(e, sp.factorial))) == 1
    ):
        return sp.exp(sp.loggamma(a), evaluate=False)
    if isinstance(e, sp.beta):
        return sp.exp(sp.loggamma(e.args[0]) + sp.loggamma(e.args[1]) - sp.loggamma(sum(e.args)))
    if isinstance(e, multigamma):
        a, k = e.args
        return sp.exp(k * (k - 1) / 4 * sp.log(sp.pi) + sp.Sum(sp.loggamma(a - (SHIFT - 1) / 2), (SHIFT, 1, k)))
    if isinstance(e, multipolygamma):
        n, a, k = e.args
        return sp.Sum(sp.polygamma(n, a - (SHIFT - 1) / 2), (SHIFT, 1, k))
    if isinstance(e, sp.polygamma) and e.args[0] in (0, 1):
        return call(("digamma", "trigamma")[e.args[0]], e.args[1])
    return None


def rewrite_log_factorial(e: Expr, ctx: Context) -> Expr | None:
    """log Γ(k + 1) = log k!, which for small counts is looked up."""
    if isinstance(e, sp.loggamma) and (k := e.args[0] - 1).as_coeff_Add()[0] >= 0 and is_integer_valued(k, ctx):
        return call("log_factorial", k)
    return None


def is_integer_valued(e: Expr, ctx: Context) -> bool:
    if e.is_Add or e.is_Mul or isinstance(e, sp.Sum):
        return all(is_integer_valued(arg, ctx) for arg in (e.args[:1] if isinstance(e, sp.Sum) else e.args))
    domain = ctx.domains.get(e.args[0] if isinstance(e, Entry) else e)
    return bool(e.is_integer) if domain is None else domain.discrete and not hasattr(domain.entry, "values")


def scale_bessel_function(e: Expr, ctx: Context) -> Expr | None:
    """I(z) = exp(|z|)·ive(z) and K(z) = exp(−z)·kve(z)."""
    scaled = {sp.besseli: ("ive", 1), sp.besselk: ("kve", -1), besselk_order: ("kve_order", -1)}.get(e.func)
    if not scaled:
        return None
    z = e.args[-1]
    positive = e.func is not sp.besseli or (z.is_Pow and z.exp == sp.S.Half) or ctx.infer_sign(z, proved=True) == 1
    return sp.exp(scaled[1] * (z if positive else sp.Abs(z))) * call(scaled[0], *e.args)


def rewrite_as_erfc(e: Expr, ctx: Context) -> Expr | None:
    """c − c·erf(u) = c·erfc(u), and c + c·erf(u) = c·erfc(−u)."""
    if e.is_Add and len(e.args) == 2:
        c, rest = e.as_coeff_Add()
        for sign in (1, -1) if c else ():
            if isinstance(f := sign * rest / c, sp.erf):
                return c * call("erfc", -sign * f.args[0])
    return None


def rewrite_as_erfcinv(e: Expr, ctx: Context) -> Expr | None:
    """erfinv(1 − u) = erfcinv(u), and erfinv(u − 1) = −erfcinv(u)."""
    if isinstance(e, sp.erfinv) and abs((terms := e.args[0].as_coeff_Add())[0]) == 1:
        return terms[0] * sp.erfcinv(-terms[0] * terms[1])
    return None


def expand_log_of_product(e: Expr, ctx: Context) -> Expr | None:
    """log(eᵘ v) = u + log v, and likewise for the factors that have a closed logarithm."""
    if not isinstance(e, sp.log):
        return None
    logs, rest = sp.S.Zero, sp.S.One
    for factor in sp.Mul.make_args(e.args[0]):
        base, power = (factor, 1) if isinstance(factor, sp.exp) else factor.as_base_exp()
        log = _find_closed_logarithm(base, ctx)
        logs, rest = (
            (logs, rest * factor) if log is None else (logs + sp.Add(*(power * t for t in sp.Add.make_args(log))), rest)
        )
    return None if rest == e.args[0] else logs + _apply_first_rewrite(sp.log(rest), ctx)


def _find_closed_logarithm(u: Expr, ctx: Context) -> Expr | None:
    name = type(u).__name__
    if name == "exp":
        return u.args[0]
    if name in ("ive", "kve"):
        return call(f"log_{name}", *u.args)
    if name == "erfc":
        return call("log_half_erfc", *u.args) + sp.log(2)
    if name == "cosh":
        return sp.Abs(u.args[0]) + call("softplus", -2 * sp.Abs(u.args[0])) - sp.log(2)
    if name == "sinh" and ctx.infer_sign(u.args[0], proved=True) == 1:
        return u.args[0] + call("log1mexp", -2 * u.args[0]) - sp.log(2)
    if name == "expit":
        return -call("softplus", -u.args[0])
    if name == "expm1" and ctx.infer_sign(u.args[0], proved=True) == 1:
        return u.args[0] + call("log1mexp", -u.args[0])
    if u.is_Add and len(u.args) == 2 and 1 in u.args and isinstance(u - 1, sp.exp):
        return call("softplus", (u - 1).args[0])
    return (_factor_exponential_from_log(u, ctx) or _take_log_of_mixture(u, ctx)) if u.is_Add else None


def _take_log_of_mixture(total: Expr, ctx: Context) -> Expr | None:
    """log(a·eᵘ + b·eᵛ + ...) = logaddexp(log a + u, log b + v, ...), where every term may underflow."""
    has_exponential = all(any(isinstance(f, sp.exp) for f in sp.Mul.make_args(term)) for term in total.args)
    if not has_exponential or total.has(sp.core.function.AppliedUndef, Entry):
        return None
    if any(ctx.infer_sign(term, proved=True) != 1 for term in total.args):
        return None
    return reduce(
        partial(call, "logaddexp"), (_apply_first_rewrite(sp.log(term, evaluate=False), ctx) for term in total.args)
    )


def _factor_exponential_from_log(total: Expr, ctx: Context) -> Expr | None:
    """log(a·eᵘ + b) = u + log(a + b·e⁻ᵘ) for u > 0; and that logarithm is logaddexp(log a, log b − u) for a, b > 0."""
    coefficients = collect_coefficients(total, lambda e: e.has(sp.exp))
    b = coefficients.pop(sp.S.One, None)
    if b is None or len(coefficients) != 1:
        return None
    ((power, a),) = coefficients.items()
    if not isinstance(power, sp.exp) or ctx.infer_sign(power.args[0], proved=True) != 1:
        return None
    if any(ctx.infer_sign(e, proved=True) != 1 for e in (a, b)):
        return power.args[0] + sp.log(a + b / power) if ctx.infer_sign(total) == 1 else None
    log_a, log_b = (stabilize(sp.log(e), ctx) for e in (a, b))
    return power.args[0] + call("logaddexp", log_a, log_b - power.args[0])


def rewrite_power_as_expm1(e: Expr, ctx: Context) -> Expr | None:
    """c·bᵘ − c = c·expm1(u log b), for an exponent that is no number."""
    c, rest = e.as_coeff_Add()
    if c == 0 or not (power := -rest / c).is_Pow or power.exp.is_Number:
        return None
    # Only an integer power can have b < 0.
    if is_integer_valued(power.exp, ctx) and ctx.infer_sign(power.base, proved=True) != 1:
        return None
    return -c * call("expm1", _apply_first_rewrite(power.exp * _apply_first_rewrite(sp.log(power.base), ctx), ctx))


def rewrite_as_expm1(e: Expr, ctx: Context) -> Expr | None:
    """c·eᵘ − c = c·expm1(u)."""
    if e.is_Add and len(e.args) == 2:
        c, rest = e.as_coeff_Add()
        if c != 0 and isinstance(power := -rest / c, sp.exp):
            return -c * call("expm1", power.args[0])
    return None


def rewrite_as_log1p(e: Expr, ctx: Context) -> Expr | None:
    """log(1 + u) = log1p(u), and log(1 − eᵘ) = log1mexp(u)."""
    if not isinstance(e, sp.log):
        return None
    if type(-e.args[0]).__name__ == "expm1":
        return call("log1mexp", (-e.args[0]).args[0])
    numerator, denominator = sp.fraction(e.args[0])
    if numerator.is_Add and denominator in numerator.args and all(term.is_Symbol for term in numerator.args):
        return call("log1p", (numerator - denominator) / denominator)
    return call("log1p", e.args[0] - 1) if e.args[0].is_Add and e.args[0].as_coeff_Add()[0] == 1 else None


def rewrite_as_logistic(e: Expr, ctx: Context) -> Expr | None:
    """eᵐᵘ/(1 + eᵘ)ⁿ = σ(u)ᵐ σ(−u)ⁿ⁻ᵐ."""
    if not (e.is_Mul or e.is_Pow):
        return None
    for factor in sp.Mul.make_args(e):
        base, n = factor.as_base_exp()
        if n.is_Integer and n < 0 and base.is_Add and isinstance(-base - 1, sp.exp):
            return rewrite_as_logistic(e / factor * (-1) ** n * (-base) ** n, ctx)
        if n.is_Integer and n < 0 and base.is_Add and isinstance(base - 1, sp.exp):
            u, n = (base - 1).args[0], -n
        elif n.is_Integer and n > 0 and type(base).__name__ == "expit":  # a factor that has been rewritten already
            u = -base.args[0]
        else:
            continue
        numerators = (f.args[0] / u for f in sp.Mul.make_args(e) if isinstance(f, sp.exp))
        m = min(next((ratio for ratio in numerators if ratio.is_Integer and ratio > 0), 0), n)
        if m or base.is_Add:
            rest = _apply_first_rewrite(e / factor / sp.exp(m * u), ctx)
            return rest * call("expit", u) ** m * call("expit", -u) ** (n - m)
    return None


def combine_powers(e: Expr, ctx: Context) -> Expr | None:
    """aᵏ b⁻ᵏ = (a/b)ᵏ, and eᵃ eᵇ = eᵃ⁺ᵇ: the factors may overflow where the product does not."""
    if not e.is_Mul:
        return None
    powers = [f.as_base_exp() for f in e.args if isinstance(f, sp.exp) or (f.is_Pow and not f.exp.is_Number)]
    if sum(base == sp.E for base, _ in powers) > 1:
        exponent = sp.Add(*(n for base, n in powers if base == sp.E))
        return sp.Mul(*(f for f in e.args if not isinstance(f, sp.exp))) * sp.exp(exponent)
    for a, k in powers:
        for b, minus_k in powers:
            if k == -minus_k and not k.could_extract_minus_sign() and ctx.infer_sign(a) == ctx.infer_sign(b) == 1:
                return e / a**k / b**minus_k * sp.Pow(a / b, k, evaluate=False)
    return None


def rewrite_as_hypot(e: Expr, ctx: Context) -> Expr | None:
    """√(a² + b²) = hypot(a, b)."""
    if e.is_Pow and e.exp.is_Rational and e.exp.q == 2 and e.base.is_Add and len(e.base.args) == 2:
        bases = [term.base for term in e.base.args if term.is_Pow and term.exp == 2]
        return call("hypot", *bases) ** e.exp.p if len(bases) == 2 else None
    return None


def rewrite_as_xlogy(e: Expr, ctx: Context) -> Expr | None:
    """0·log 0 = 0, where a closed end of a domain makes that possible."""
    logs = [f for f in sp.Mul.make_args(e) if type(f).__name__ in ("log", "log1p")]
    if not e.is_Mul or len(logs) != 1 or (c := e / logs[0]).is_number:
        return None
    if not _may_vanish(logs[0].args[0], ctx) and not _vanishes_on_boundary(c, ctx):
        return None
    sign = -1 if c.could_extract_minus_sign() and not c.is_Add else 1
    return sign * call("xlogy" if isinstance(logs[0], sp.log) else "xlog1py", sign * c, logs[0].args[0])


def distribute_over_logarithm(e: Expr, ctx: Context) -> Expr | None:
    """u·(log u + c) = xlogy(u, u) + c·u."""
    for factor in e.args if e.is_Mul else ():
        c, log = factor.as_coeff_Add()
        if c and isinstance(log, sp.log) and (product := rewrite_as_xlogy(e / factor * log, ctx)) is not None:
            return product + c * e / factor
    return None


def _may_vanish(u: Expr, ctx: Context) -> bool:
    domains = [ctx.domains[s] for s in u.free_symbols if s in ctx.domains]
    is_closed = (isinstance(d.entry, Interval) and (d.entry.lo_closed or d.entry.hi_closed) for d in domains)
    # A module accepts a point of a simplex that has a zero entry.
    return not u.has(sp.Determinant) and (any(is_closed) or any(isinstance(d, Simplex) for d in domains))


def _vanishes_on_boundary(weight: Expr, ctx: Context) -> bool:
    """Return whether a factor of `weight` is a closed symbol, or a sum with terms of both signs that holds one."""
    factors = (f for f in sp.Mul.make_args(weight) if depends_on(f, ctx.closed_symbols))
    return any(not f.is_Add or len({term.could_extract_minus_sign() for term in f.args}) > 1 for f in factors)


REWRITES: tuple[Rewrite, ...] = (
    rewrite_gamma_functions,
    rewrite_log_factorial,
    scale_bessel_function,
    rewrite_as_erfc,
    rewrite_as_erfcinv,
    expand_log_of_product,
    rewrite_as_expm1,
    rewrite_power_as_expm1,
    rewrite_as_log1p,
    rewrite_as_logistic,
    combine_powers,
    rewrite_as_hypot,
    rewrite_as_xlogy,
    distribute_over_logarithm,
)


def _apply_first_rewrite(e: Expr, ctx: Context) -> Expr:
    return next((rewritten for rule in REWRITES if (rewritten := rule(e, ctx)) is not None), e)


def stabilize(expr: Expr, ctx: Context) -> Expr:
    """Return an equal expression in the primitives of `xp`."""
    if not expr.args or isinstance(expr, sp.MatrixSymbol | sp.Trace | sp.Determinant):
        return expr
    if arguments := list_meijer_arguments(expr, ctx):
        return sp.exp(call("log_meijerg", *(stabilize(argument, ctx) for argument in arguments)))
    if is_opaque(expr, set(ctx.domains)):
        return expr
    if (key := ("stable", expr)) not in ctx.cache:
        args = [stabilize(arg, ctx) for arg in expr.args]
        rebuilt = expr.func(*args, evaluate=False) if isinstance(expr, sp.log | sp.Mod) else expr.func(*args)
        rewritten = (
            rebuilt if is_array(expr) or not isinstance(rebuilt, sp.Expr) else _apply_first_rewrite(rebuilt, ctx)
        )
        # The gamma functions are rewritten through others that have rules of their own.
        ctx.cache[key] = (
            stabilize(rewritten, ctx) if rewritten != rebuilt and isinstance(expr, multipolygamma) else rewritten
        )
    return ctx.cache[key]


def lower_bessel_orders(expr: Expr, ctx: Context) -> Expr:
    """K_{ν+1} − (2ν/z)·K_ν = K_{ν−1}, if that leaves fewer terms. The two on the left cancel at a small z."""
    atoms = expr.atoms(sp.besselk, besselk_order)

    def lower_order(f: Expr) -> Expr:
        n, nu, z = (sp.S.Zero, *f.args)[-3:]
        is_lowest = nu.is_number and nu <= 1  # K is even in its order, so the recurrence would lead back
        if is_lowest or not any(g.args[-1] == z and (step := nu - g.args[-2]).is_Integer and step > 0 for g in atoms):
            return f
        # The recurrence, differentiated n times in the order.
        terms = (1, n, nu - 2), (2 * (nu - 1) / z, n, nu - 1), (2 * n / z, n - 1, nu - 1)
        return sp.Add(*(c * lower_order(besselk_order(m, order, z)) for c, m, order in terms if c != 0))

    rewritten = expr.xreplace({f: lower_order(f) for f in atoms})
    if rewritten == expr or not expr.free_symbols <= {*ctx.sample_points[0]}:
        return expr
    return min(expr, simplify_expression(rewritten, ctx), key=lambda e: len(sp.Add.make_args(expand_products(e))))
