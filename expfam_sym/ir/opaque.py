"""Subexpressions that have no kernel, which a formula sums as a series or passes to mpmath."""

import contextlib
from collections.abc import Iterable
from itertools import chain, islice, permutations

import sympy as sp

from expfam_sym.errors import Undecided
from expfam_sym.ir.inline import MultiprecisionPrinter, NumpyPrinter
from expfam_sym.symbolic.arrays import Expr, depends_on
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Integers

MAX_PAIRING_COUNT = 120  # of the parameters of a G-function: every order of five


def is_opaque(expr: Expr, spec_symbols: set[Expr]) -> bool:
    """Return whether the top of `expr` has no kernel: a hypergeometric function, or a sum of no fixed length."""
    if isinstance(expr, sp.Sum | sp.Product):
        bounds = sp.Tuple(*(bound for _, *bounds in expr.limits for bound in bounds))
        return bool(bounds.has(sp.oo, -sp.oo)) or depends_on(bounds, spec_symbols)
    return isinstance(expr, sp.hyper | sp.meijerg | sp.Integral | sp.Derivative | sp.Subs)


def take_log_of_term(term: Expr, ctx: Context) -> Expr | None:
    """Return the logarithm of a product, if each base and each argument of Γ is proved nonnegative."""
    total = sp.S.Zero
    for factor in sp.Mul.make_args(term.rewrite(sp.binomial, sp.gamma).rewrite(sp.factorial, sp.gamma)):
        base, exponent = factor.as_base_exp()
        argument = base.args[0] if isinstance(base, sp.gamma) else base
        if ctx.infer_sign(argument, proved=True) != 1:
            return None
        total += exponent * (sp.loggamma(argument) if isinstance(base, sp.gamma) else sp.log(argument))
    return total


def _pair_log_gammas(log_term: Expr, index: Expr) -> Expr:
    """Rewrite each log Γ(u) − log Γ(u − index + c) without cancellation, which at a large u would swamp the terms."""
    for first, second in permutations(sorted(log_term.atoms(sp.loggamma), key=sp.default_sort_key), 2):
        u, v, coefficient = first.args[0], second.args[0], log_term.coeff(first)
        is_pair = not (u.has(index) or u.is_number) and (u - v).free_symbols == {index}
        if is_pair and coefficient != 0 and log_term.coeff(second) == -coefficient:
            difference = sp.Function("_compute_log_gamma_excess")(u, v, u - v) + (u - v) * sp.log(v)
            log_term += coefficient * (difference - first + second)
    return log_term


def list_meijer_arguments(expr: Expr, ctx: Context) -> list[Expr] | None:
    """Return the arguments of `log_meijerg`, if `expr` is a G-function that is a Mellin convolution of densities.

    Those are of gamma variables, their reciprocals and beta variables. Each is log-concave in log z, and so is G.
    """

    def are_positive(values: Iterable[Expr]) -> bool:
        return all(ctx.infer_sign(value, proved=True) == 1 for value in values)

    if not isinstance(expr, sp.meijerg) or expr.bother or not expr.bm + expr.an:
        return None
    has_beta_factors = any(
        are_positive(a - b - 1 for a, b in zip(expr.aother, partners, strict=True) if a - b != 1)
        for partners in islice(permutations(expr.bm, len(expr.aother)), MAX_PAIRING_COUNT)
    )
    if not (has_beta_factors and are_positive([expr.argument, *(1 + b - a for a in expr.an for b in expr.bm)])):
        return None
    groups = expr.an, expr.aother, expr.bm
    return [*(sp.Integer(len(group)) for group in groups), *chain(*groups), expr.argument]


def format_opaque(expr: Expr, ctx: Context) -> tuple[str, list[Expr], bool]:
    """Return the code of a function, its scalar arguments, and whether it is the logarithm of a series' term.

    A single sum of positive terms is taken in logarithms by the module's own summation. The rest goes to mpmath.
    """
    symbols = sorted(expr.free_symbols, key=sp.default_sort_key)
    if not all(symbol.is_Symbol for symbol in symbols):
        raise Undecided(f"the generator has no numeric form of {type(expr).__name__} with an array as its argument")
    indices = [index for total in expr.atoms(sp.Sum) for index in total.variables]
    names = {symbol: f"a{n}" for n, symbol in enumerate((*symbols, *sorted(indices, key=str)))}
    arguments = ", ".join(names[symbol] for symbol in symbols)
    if isinstance(expr, sp.Sum) and len(expr.limits) == 1:
        index, first, last = expr.limits[0]
        if (log := take_log_of_term(expr.function, ctx.extend({index: Integers(first, last)}))) is not None:
            with contextlib.suppress(NotImplementedError):
                log_term = NumpyPrinter(names.__getitem__).doprint(_pair_log_gammas(log, index))
                return f"lambda {names[index]}, {arguments}: {log_term}", [first, last, *symbols], True
    try:
        code = MultiprecisionPrinter(names.__getitem__).doprint(expr)
    except NotImplementedError:
        raise Undecided(f"the generator has no numeric form of the function {type(expr).__name__}") from None
    return f"lambda mp, {arguments}: {code}", symbols, False
