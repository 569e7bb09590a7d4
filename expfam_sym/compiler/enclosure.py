"""What a numeric normalizer must know to account for every mode: the positive components of a density, and bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import sympy as sp

from expfam_sym.compiler import bounded_functions as bounded
from expfam_sym.compiler.bounded_functions import Coordinates, U
from expfam_sym.symbolic.arrays import Expr, depends_on
from expfam_sym.symbolic.calculus import compute_differential
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.dependence import find_switching_functions
from expfam_sym.symbolic.domains import Integers, Interval
from expfam_sym.symbolic.normal_form import expand_log
from expfam_sym.symbolic.rational import collect_coefficients, count_nodes

MAX_COMPONENT_COUNT = 16
MAX_EXPANDED_LENGTH = 200  # of a derivative that is also bounded over a common denominator
MAX_NESTED_DEGREE = 40
MAX_FOLDED_CASES = 4  # `Piecewise` factors whose combinations are each tested for simple modes


@dataclass(frozen=True)
class Enclosure:
    """A log-density up to a constant, and for each coordinate equal forms of what vanishes at a mode."""

    value: Expr
    derivatives: tuple[tuple[Expr, ...], ...]


def list_positive_terms(total: Expr, ctx: Context) -> list[Expr] | None:
    """Return the logarithms of the terms of a sum, if all are proved positive."""
    coefficients = (
        term.xreplace(dict.fromkeys(term.atoms(sp.exp) & set(sp.Mul.make_args(term)), sp.S.One)) for term in total.args
    )
    if not total.is_Add or any(ctx.infer_sign(coefficient, proved=True) != 1 for coefficient in coefficients):
        return None
    return [_take_log(term, ctx) for term in total.args]


def _take_log(term: Expr, ctx: Context) -> Expr:
    """Return the logarithm of a product, with no square multiplied out."""
    factors = sp.Mul.make_args(term)
    exponents = [factor.args[0] for factor in factors if isinstance(factor, sp.exp)]
    return sp.Add(*exponents) + expand_log(sp.Mul(*(f for f in factors if not isinstance(f, sp.exp))), ctx)


def split_components(log_density: Expr, variables: Sequence[Expr], ctx: Context) -> tuple[Expr, list[Expr]]:
    """Return the common term and the logarithm of each component, for a density with positive sums as factors."""
    common, choices = sp.S.Zero, []
    for term in sp.Add.make_args(log_density):
        power, log = term.as_coeff_Mul()
        # A polynomial has no peak that the rest of the density does not show.
        is_peaked = isinstance(log, sp.log) and depends_on(log, variables) and not log.args[0].is_polynomial(*variables)
        if is_peaked and power in (1, 2) and (terms := list_positive_terms(log.args[0], ctx)):
            choices += [terms] * power
        else:
            common += term
    if not choices or prod(map(len, choices)) > MAX_COMPONENT_COUNT:
        return log_density, [sp.S.Zero]
    return common, [sp.Add(*terms) for terms in product(*choices)]


def _compute_derivative(expr: Expr, x: Expr) -> Expr:
    return compute_differential(expr, {x: sp.S.One})


def _is_break(switch: Expr, coordinates: Coordinates, parameters: Sequence[Expr]) -> bool:
    """Return whether the zero of `switch` is a split point that the kernels are given in any case."""
    is_linear = len(coordinates) == 1 and switch.is_polynomial(*coordinates) and sp.degree(switch, *coordinates) == 1
    return bool(is_linear) and not depends_on(switch, parameters)


def _infer_curvature_sign(term: Expr, x: Expr, ctx: Context) -> tuple[Expr, int | None]:
    """Return the constant factor of the second derivative of `term`, which may be 0, and the sign of the rest."""
    curvature = _compute_derivative(_compute_derivative(term, x), x)
    if curvature == 0 or count_nodes(curvature) > MAX_EXPANDED_LENGTH:
        return curvature, None
    # Factoring would take exp(n u) for a polynomial of degree n in exp(u).
    factor, rest = (curvature if curvature.has(sp.exp) else sp.factor(curvature)).as_independent(x, as_Add=False)
    if isinstance(rest, sp.polygamma) and rest.args[0] == 1:
        return factor, 1
    return factor, None if rest.is_Add else ctx.infer_sign(rest, proved=True)


def _has_simple_modes(log_density: Expr, coordinates: Coordinates, ctx: Context) -> bool:
    """Return whether the form shows, at all parameters, that a local search between the breaks finds every mode."""
    if len(coordinates) > 1:
        return bool(log_density.is_polynomial(*coordinates)) and sp.Poly(log_density, *coordinates).total_degree() <= 2
    if log_density.has(sp.cosh):  # it overflows on both sides of a mode, so every probe may miss that
        return False
    if log_density.has(bounded.Staircase, bounded.Wave):
        return False
    (x,) = coordinates
    if cases := [case for case in log_density.atoms(sp.Piecewise) if case.has(x)]:
        return len(cases) <= MAX_FOLDED_CASES and all(
            _has_simple_modes(log_density.xreplace({cases[0]: value}), coordinates, ctx) for value, _ in cases[0].args
        )
    if log_density.has(bounded.Convex):
        (term, *others) = (t for t in sp.Add.make_args(log_density) if _compute_derivative(t, x).has(x))
        call = term.as_independent(x, as_Add=False)[1]
        return not others and isinstance(call, bounded.Convex) and not _compute_derivative(call.args[1], x).has(x)
    if (fraction := _to_fraction(_compute_derivative(log_density, x), x)) and len(fraction[0].terms()) <= 3:
        # By Descartes's rule there are at most two stationary points on each side of 0, which is a split point.
        return True
    curved = [pair for t in sp.Add.make_args(log_density) if (pair := _infer_curvature_sign(t, x, ctx))[0] != 0]
    if len(curved) <= 1 or not all(sign for _, sign in curved):
        return all(sign for _, sign in curved)
    return {ctx.infer_sign(factor * sign, proved=True) for factor, sign in curved} in ({1}, {-1})


def _to_fraction(expr: Expr, x: Expr) -> tuple[sp.Poly, Expr] | None:
    """Return the numerator and the denominator of a short rational function of x."""
    if not expr.is_rational_function(x) or expr.has(sp.exp) or count_nodes(expr) > MAX_EXPANDED_LENGTH:
        return None
    numerator, denominator = sp.fraction(sp.together(expr))
    return (sp.Poly(numerator, x), denominator) if numerator.is_polynomial(x) else None


def _cancel_digamma_growth(derivative: Expr, x: Expr, domain: Interval | Integers) -> Expr | None:
    """Return the derivative with log x taken out of each ψ(a + bx), since the bounds of two ψ would not cancel."""
    slopes = {call: call.args[1].diff(x) for call in derivative.atoms(sp.polygamma) if call.args[0] == 0}
    calls = [
        call
        for call, slope in slopes.items()
        if slope.is_positive and call.args[1].is_polynomial() and not slope.has(x)
    ]
    if len(calls) < 2 or domain.lo.is_infinite:
        return None
    log, reference, replacements = sp.Dummy(), U - domain.lo + 1, {}
    for call in calls:
        u = call.args[1].xreplace({x: U})
        remainder = bounded.Monotone(bounded.call_kernel("_DOUBLE.log_minus_digamma", u), x)
        replacements[call] = log + bounded.Monotone(sp.log(u / reference), x) - remainder
    replaced = derivative.xreplace(replacements)
    if any(call.has(log) for call in replaced.atoms(sp.Function, sp.Pow)):
        return None
    factor = sp.Add(*(term.coeff(log) for term in sp.Add.make_args(sp.expand_mul(replaced))))
    return replaced.xreplace({log: sp.S.Zero}) + factor * sp.log(reference.xreplace({U: x}))


def _divide_by_power(term: Expr, divisor: Expr) -> Expr | None:
    """Return the quotient, if a factor of `term` is `divisor` to a rational power of at least 1."""
    (base, exponent), factors = divisor.as_base_exp(), sp.Mul.make_args(term)
    for factor in factors:
        if factor.as_base_exp()[0] == base and (n := factor.as_base_exp()[1] / exponent).is_Rational and n >= 1:
            return sp.Mul(*(other for other in factors if other != factor), base ** (exponent * (n - 1)))
    return None


def _nest_exponentials(total: Expr, x: Expr) -> Expr:
    """Return a·eᵘ + b·e²ᵘ as eᵘ·(a + b·eᵘ), which keeps its sign where both terms overflow."""

    def grows_exponentially(factor: Expr) -> bool:
        base, n = factor.as_base_exp()
        return bool(n.has(x) or (isinstance(base, sp.sinh | sp.cosh) and base.has(x) and n.is_positive))

    def list_quotients(divisor: Expr) -> dict[Expr, Expr]:
        return {term: quotient for term in terms if (quotient := _divide_by_power(term, divisor)) is not None}

    powers = (e for e in total.atoms(sp.Pow) if e.base.is_Rational and e.base > 0 and e.exp.has(x))
    terms = sp.Add.make_args(total.xreplace({e: sp.exp(e.exp * sp.expand_log(sp.log(e.base))) for e in powers}))
    divisors = [factor for term in terms for factor in sp.Mul.make_args(term) if grows_exponentially(factor)]
    divisor = max(divisors, key=lambda factor: len(list_quotients(factor)), default=None)
    if divisor is None or len(quotients := list_quotients(divisor)) < 2:
        return total
    rest = sp.Add(*(term for term in terms if term not in quotients))
    return divisor * _nest_exponentials(sp.Add(*quotients.values()), x) + _nest_exponentials(rest, x)


def _list_derivative_forms(
    log_density: Expr, x: Expr, domain: Interval | Integers, is_scaled: bool
) -> tuple[Expr, ...]:
    """Return the derivative in x; if `is_scaled`, that of the log-density of the logarithm or logit of x."""
    distances = [d for d in (x - domain.lo, domain.hi - x) if is_scaled and not d.has(sp.oo, -sp.oo)]
    scale = sp.Mul(*distances) / (domain.hi - domain.lo if len(distances) == 2 else 1)
    terms = [
        scale * term for t in sp.Add.make_args(log_density) for term in sp.Add.make_args(_compute_derivative(t, x))
    ]
    derivative = sp.Add(*terms, scale.diff(x))
    if (paired := _cancel_digamma_growth(derivative, x, domain)) is not None:
        return derivative, paired
    if not (fraction := _to_fraction(derivative, x)) or fraction[0].degree() > MAX_NESTED_DEGREE:
        return tuple(dict.fromkeys((derivative, _nest_exponentials(derivative, x))))
    # Terms that nearly cancel far out do so in the coefficients, and Horner's form keeps the sign on a wide box.
    nested = sp.S.Zero
    for coefficient in fraction[0].all_coeffs():
        nested = coefficient + (x * nested if nested != 0 else 0)
    return tuple(dict.fromkeys((derivative, nested / fraction[1])))


def _collect_exponentials(log_density: Expr, coordinates: Coordinates) -> Expr:
    """Return a·cosh u + b·sinh u in eᵘ and e⁻ᵘ: far out, the bounds of the two terms would cancel."""
    calls = [
        call
        for term in sp.Add.make_args(log_density)
        if isinstance(call := term.as_independent(*coordinates, as_Add=False)[1], sp.cosh | sp.sinh | sp.exp)
    ]
    if len(calls) < 2 or all(isinstance(call, sp.exp) for call in calls):
        return log_density
    rewritten = log_density.xreplace({call: call.rewrite(sp.exp) for call in calls})
    terms = collect_coefficients(rewritten, lambda e: depends_on(e, coordinates))
    return sp.Add(*(coefficient * atom for atom, coefficient in terms.items()))


def plan_enclosure(
    log_density: Expr, coordinates: Coordinates, parameters: Sequence[Expr], ctx: Context
) -> Enclosure | None:
    """Return the expressions to bound over boxes, or None if no search is needed."""
    original = log_density.as_independent(*coordinates, as_Add=True)[1]
    value = bounded.rewrite_for_bounds(_collect_exponentials(original, coordinates), coordinates, ctx)
    # Max, Min and Abs are continuous, and the bounds on their derivatives show their kinks.
    continuous = original.replace(lambda e: isinstance(e, sp.Max | sp.Min | sp.Abs), lambda e: sp.Add(*e.args))
    kinks, jumps = (
        [
            switch
            for s in find_switching_functions(e)
            if not _is_break(s, coordinates, parameters)
            and depends_on(switch := bounded.rewrite_for_bounds(s, coordinates, ctx), coordinates)
        ]
        for e in (original, continuous)
    )
    if not kinks and _has_simple_modes(value, coordinates, ctx):
        return None
    derivatives = []
    for x, domain in coordinates.items():
        jump = sp.Add(*(bounded.Jump(switch) for switch in jumps if switch.has(x)))
        derivatives.append(tuple(f + jump for f in _list_derivative_forms(value, x, domain, len(coordinates) > 1)))
    return Enclosure(value, tuple(derivatives))
