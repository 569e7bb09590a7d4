"""Solve one equation for one unknown by inverting its operations. Every branch is yielded for the caller to test."""

from collections.abc import Callable, Iterator

import sympy as sp

from expfam_sym.symbolic.arrays import Expr, depends_on
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.normal_form import HYPERBOLIC, expand_exp, to_normal_form
from expfam_sym.symbolic.rational import collect_coefficients, factorize, find_generators, to_rational_function

# The equations that lead from the given one to `unknown = solution`.
SolutionSteps = tuple[tuple[Expr, Expr], ...]

INVERSE_BRANCHES: dict[type, Callable[[Expr], list[Expr]]] = {
    sp.exp: lambda y: [sp.log(y)],
    sp.log: lambda y: [sp.exp(y)],
    sp.Abs: lambda y: [y, -y],
    sp.sin: lambda y: [sp.asin(y), sp.pi - sp.asin(y)],
    sp.cos: lambda y: [sp.acos(y), -sp.acos(y)],
    sp.tan: lambda y: [sp.atan(y), sp.atan(y) + sp.pi],
    sp.asin: lambda y: [sp.sin(y)],
    sp.acos: lambda y: [sp.cos(y)],
    sp.atan: lambda y: [sp.tan(y)],
    sp.sinh: lambda y: [sp.asinh(y)],
    sp.cosh: lambda y: [sp.acosh(y), -sp.acosh(y)],
    sp.tanh: lambda y: [sp.atanh(y)],
    sp.asinh: lambda y: [sp.sinh(y)],
    sp.erf: lambda y: [sp.erfinv(y)],
    sp.erfc: lambda y: [sp.erfcinv(y)],
    sp.erfinv: lambda y: [sp.erf(y)],
}


def isolate_unknown(lhs: Expr, rhs: Expr, unknown: Expr, ctx: Context, depth: int = 0) -> Iterator[SolutionSteps]:
    """Yield each sequence of equations from lhs = rhs to `unknown` = solution, for a scalar `unknown`."""
    if lhs == unknown:
        yield ((lhs, rhs),)
    elif depth < 12 and depends_on(lhs, [unknown]):
        for left, right in _invert_outer_operation(lhs, rhs, unknown, ctx):
            for rest in isolate_unknown(left, right, unknown, ctx, depth + 1):
                yield ((lhs, rhs), *rest)


def _invert_outer_operation(lhs: Expr, rhs: Expr, unknown: Expr, ctx: Context) -> Iterator[tuple[Expr, Expr]]:
    varying_args = [arg for arg in lhs.args if depends_on(arg, [unknown])]
    if (lhs.is_Add or lhs.is_Mul) and len(varying_args) < len(lhs.args):
        constant = lhs.func(*(arg for arg in lhs.args if arg not in varying_args))
        yield lhs.func(*varying_args), rhs - constant if lhs.is_Add else rhs / constant
    elif lhs.is_Pow and varying_args == [lhs.base]:
        root = rhs ** (1 / lhs.exp)
        yield lhs.base, root
        if lhs.exp.is_Integer and lhs.exp != -1:
            yield lhs.base, -root if lhs.exp.is_even else -((-rhs) ** (1 / lhs.exp))
            if lhs.exp.is_odd:
                yield lhs.base, sp.sign(rhs) * sp.Abs(rhs) ** (1 / lhs.exp)
    elif lhs.is_Pow and varying_args == [lhs.exp]:
        yield lhs.exp, sp.log(rhs) / sp.log(lhs.base)
    elif lhs.func in INVERSE_BRANCHES:
        yield from ((lhs.args[0], value) for value in INVERSE_BRANCHES[lhs.func](rhs))
    else:
        yield from _combine_occurrences(lhs, rhs, unknown, ctx)


def _combine_occurrences(lhs: Expr, rhs: Expr, unknown: Expr, ctx: Context) -> Iterator[tuple[Expr, Expr]]:
    """Yield simpler equations for an `lhs` in which `unknown` occurs several times."""
    terms = collect_coefficients(lhs, lambda e: depends_on(e, [unknown]))
    constant = terms.pop(sp.S.One, sp.S.Zero)
    if (
        unknown in terms
        and all(isinstance(atom, sp.log) and atom.has(sp.exp) for atom in terms if atom != unknown)
        and len(terms) > 1
    ):
        terms[sp.log(sp.exp(unknown), evaluate=False)] = terms.pop(unknown)  # as in u − log(1 + eᵘ)
    if terms and all(isinstance(atom, sp.log) for atom in terms):
        first_coefficient = next(iter(terms.values()))
        ratios = {atom: factorize(c / first_coefficient) for atom, c in terms.items()}
        if not any(pairs for _, pairs in ratios.values()):
            common = sp.gcd([number for number, _ in ratios.values()])
            common *= -1 if (first_coefficient * common).could_extract_minus_sign() else 1
            product = sp.Mul(*(atom.args[0] ** (number / common) for atom, (number, _) in ratios.items()))
            yield product, expand_exp(to_normal_form((rhs - constant) / (first_coefficient * common), ctx), ctx)
            return
    if lhs.has(*HYPERBOLIC):
        lhs = lhs.replace(lambda e: isinstance(e, HYPERBOLIC), lambda e: e.rewrite(sp.exp))
    varying_generators = [g for g in find_generators(lhs) if depends_on(g, [unknown])]
    if len(varying_generators) == 1 and varying_generators[0] != lhs:
        yield from ((varying_generators[0], root) for root in _find_roots(lhs, rhs, varying_generators[0]))
    elif set(varying_generators) == {unknown, sp.sqrt(unknown)}:
        t = sp.Dummy(positive=True)
        yield from ((sp.sqrt(unknown), value) for value in _find_roots(lhs.xreplace({unknown: t**2}), rhs, t))
    elif (
        lhs.is_Mul
        and any(g.is_Pow and g.exp.is_Rational for g in varying_generators)
        and all(g == unknown or g.is_Pow for g in varying_generators)
    ):
        squared = lhs**2
        if [g for g in find_generators(squared) if depends_on(g, [unknown])] == [unknown]:
            yield squared, rhs**2
    elif len(varying_generators) == 2:
        yield from _solve_by_lambert_w(lhs, rhs, varying_generators, unknown)


def _collect_polynomial(lhs: Expr, rhs: Expr, unknowns: list[Expr]) -> dict[tuple[int, ...], Expr]:
    """Return lhs = rhs, cleared of its denominator, as {powers of `unknowns`: coefficient}."""
    y = sp.Dummy()
    if (converted := to_rational_function(lhs - y)) is None or not set(unknowns) <= set(converted[1]):
        return {}
    element, gens = converted
    indices = [gens.index(g) for g in unknowns]
    values = [sp.S.One if g in unknowns else rhs if g == y else g for g in gens]
    result: dict[tuple[int, ...], Expr] = {}
    for exponents, c in element.numerator.terms():
        powers = list(map(int, exponents))
        key = tuple(powers[i] for i in indices)
        term = int(c) * sp.Mul(*(v**n for v, n in zip(values, powers, strict=True)))
        result[key] = result.get(key, sp.S.Zero) + term
    return result


def _find_roots(lhs: Expr, rhs: Expr, generator: Expr) -> list[Expr]:
    """Return the roots of an equation that is linear or quadratic in a power of `generator`."""
    terms = {power: c for (power,), c in _collect_polynomial(lhs, rhs, [generator]).items()}
    step = int(sp.gcd(list(terms))) if terms else 0
    if not step or max(terms) > 2 * step:
        return []
    c, b, a = (terms.get(n * step, sp.S.Zero) for n in range(3))
    root = sp.sqrt(b**2 - 4 * a * c)
    solutions = [-c / b] if a == 0 else [(root - b) / (2 * a), (-root - b) / (2 * a)]
    return [sign * value ** sp.Rational(1, step) for value in solutions for sign in ((1,) if step % 2 else (1, -1))]


def _solve_by_lambert_w(
    lhs: Expr, rhs: Expr, varying_generators: list[Expr], unknown: Expr
) -> Iterator[tuple[Expr, Expr]]:
    """Solve (a t + b) e^(ct) + d = 0, where t is `unknown` or the logarithm of an affine function of it."""
    other = next((g for g in varying_generators if g != unknown), None)
    if unknown not in varying_generators or not isinstance(other, sp.exp | sp.log):
        return
    slope = other.args[0].diff(unknown)
    if depends_on(slope, [unknown]):
        return
    t, e = sp.Dummy(), sp.Dummy()
    if isinstance(other, sp.exp):
        target, c, replacements = unknown, slope, {other: e * sp.exp(other.args[0] - slope * unknown), unknown: t}
    else:
        target, c, replacements = (
            other,
            sp.S.One,
            {other: t, unknown: (e - (other.args[0] - slope * unknown).expand()) / slope},
        )
    terms = _collect_polynomial(lhs.xreplace(replacements), rhs, [t, e])
    for side, rate in ((1, c), (0, -c)):
        if {(1, side), (0, 1 - side)} <= set(terms) <= {(1, side), (0, side), (0, 1 - side)}:
            a, b, d = terms[1, side], terms.get((0, side), 0), terms[0, 1 - side]
            z = -d * rate / a * sp.exp(b * rate / a)
            yield target, sp.LambertW(z, -1) / rate - b / a
            yield target, sp.LambertW(z) / rate - b / a
