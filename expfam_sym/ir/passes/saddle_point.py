"""Variants in which the large terms of a log-density or a divergence have cancelled symbolically.

With D(z, m) = z log(z/m) + m − z, a term z log(z/m) is D(z, m) + z − m, and those linear summands cancel one another.
"""

from collections.abc import Mapping
from itertools import combinations, product

import sympy as sp

from expfam_sym.ir.primitives import call
from expfam_sym.symbolic.arrays import Expr, depends_on
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.normal_form import expand_log, factor_expression, to_normal_form
from expfam_sym.symbolic.rational import (
    LinearCombination,
    collect_coefficients,
    count_nodes,
    expand_products,
    is_zero,
    sum_terms,
)
from expfam_sym.symbolic.simplify import collect_log_terms, find_shortest_form, simplify_expression

type Limits = tuple[Expr, ...]

# Every combination of the terms' candidates is simplified, so these bound the time of the search.
MAX_DEVIANCE_COUNT, MAX_DEVIANCE_NODE_COUNT = 3, 120


def cancel_stirling_terms(expr: Expr, ctx: Context) -> Expr | None:
    """Stirling's terms taken out of each log Γ and ψ, if any, and cancelled or gathered into deviances."""
    if expr.has(sp.Sum, sp.Trace):
        return None
    if cases := expr.atoms(sp.Piecewise):
        if len(cases) > 1 or not isinstance(folded := sp.piecewise_fold(expr), sp.Piecewise):
            return None
        candidates = [(cancel_stirling_terms(value, ctx) or value, condition) for value, condition in folded.args]
        return None if candidates == [tuple(case) for case in folded.args] else sp.Piecewise(*candidates)
    terms = collect_log_terms(to_normal_form(expr, ctx), ctx)
    arguments, remainder, main = [], sp.S.Zero, sp.S.Zero
    for atom, c in terms.items():
        if isinstance(atom, sp.loggamma) and not atom.is_number:
            z = min(atom.args[0], atom.args[0] - 1, key=count_nodes)
            half = atom.args[0] - z - sp.S.Half
            main += c * ((z + half) * expand_log(z, ctx) - z + expand_log(2 * sp.pi, ctx) / 2)
            remainder += c * call("stirling", z)
            arguments.append(z)
        elif isinstance(atom, sp.polygamma) and atom.args[0] == 0:
            main += c * expand_log(atom.args[1], ctx)
            remainder -= c * call("log_minus_digamma", atom.args[1])
        else:
            main += c * atom
    if remainder == 0 or main.has(sp.Abs):
        return None
    terms = collect_log_terms(main, ctx)
    summands = [z for z in arguments if not any(is_zero(a + b - z) for a, b in combinations(arguments, 2))]
    for z, ratio in _extract_log_ratios(terms, summands).items():
        # Of z·log(ratio), the ratio holds z or 1/z.
        sign = (
            1 if not depends_on(sp.denom(ratio), z.free_symbols) or sp.fraction(ratio / z)[1] == sp.denom(ratio) else -1
        )
        m = factor_expression(z / ratio**sign, ctx)
        remainder += sign * _make_deviance(z, m)
        terms[sp.S.One] = terms.get(sp.S.One, 0) + sign * (z - m)
    return remainder + simplify_expression(sum_terms(terms), ctx)


def _make_deviance(z: Expr, m: Expr) -> Expr:
    """D(z, m). Where z − m is ±(a − bc) in three inputs, the rounding of the product is kept out of it."""
    for sign in (1, -1):
        match sorted(sp.Add.make_args(expand_products(sign * (z - m))), key=count_nodes):
            case [sp.Symbol() as a, sp.Mul(args=(-1, sp.Symbol() as b, sp.Symbol() as c))]:
                return call("deviance_by", z, m, sign * call("less_product", a, b, c))
    return call("deviance", z, m)


def _extract_log_ratios(terms: LinearCombination, summands: list[Expr]) -> dict[Expr, Expr]:
    """Take from `terms` what is Σ z·log(ratio of z) over the summands, and return the ratios."""
    columns = [collect_coefficients(z, lambda e: not e.is_Number) for z in summands]
    atoms = sorted({a for column in columns for a in column if a != 1}, key=sp.default_sort_key)
    matrix = sp.Matrix([[column.get(a, 0) for column in columns] for a in atoms])
    if not summands or matrix.rank() < len(summands):
        return {}
    solver, ratios = matrix.pinv(), dict.fromkeys(summands, sp.S.One)
    for log in [atom for atom in terms if isinstance(atom, sp.log)]:
        coefficient = collect_coefficients(terms[log], lambda e: not e.is_Number)
        for z, power in zip(summands, solver * sp.Matrix([coefficient.get(a, 0) for a in atoms]), strict=True):
            ratios[z] *= log.args[0] ** power
            terms[log] = expand_products(terms[log] - power * z)
    return {z: ratio for z, ratio in ratios.items() if ratio != 1}


def _split_log_terms(expr: Expr) -> tuple[list[tuple[Expr, Expr, Limits]], Expr]:
    """Return each term c·atom that holds a logarithm, as (atom, c, the limits of the sum around it), and the rest."""
    terms, rest = [], sp.S.Zero
    for atom, c in collect_coefficients(expr, lambda e: e.has(sp.log)).items():
        if atom == 1:
            rest += c
        elif isinstance(atom, sp.Sum) and not atom.function.has(sp.Sum):
            summands, summand_rest = _split_log_terms(c * atom.function)
            terms += [(log, coefficient, atom.limits) for log, coefficient, _ in summands]
            rest += _sum_over(summand_rest, atom.limits)
        else:
            terms.append((atom, c, ()))
    return terms, rest


def _sum_over(term: Expr, limits: Limits) -> Expr:
    return sp.Sum(term, *limits) if limits and term != 0 else term


def rewrite_as_deviances(expr: Expr, ctx: Context) -> Expr | None:
    """A divergence Σ c·log(R) + rest as deviances, if that leaves a shorter rest."""
    terms, rest = _split_log_terms(expr)
    if not 0 < len(terms) <= MAX_DEVIANCE_COUNT or count_nodes(expr) > MAX_DEVIANCE_NODE_COUNT:
        return None
    if not all(isinstance(atom, sp.log) and ctx.infer_sign(c) for atom, c, _ in terms):
        return None

    def list_candidates(log: Expr, c: Expr, limits: Limits) -> list[tuple[Expr, Expr]]:
        """Return pairs of a deviance and its difference from c·log."""
        sign = ctx.infer_sign(c) or 1
        weights = dict.fromkeys(
            (sign * c, sign * c / 2, (sign * c).as_coeff_Mul()[1], *([sp.S.One] if c.is_Symbol else []))
        )
        pairs = ((z, factor_expression(to_normal_form(z / log.args[0] ** (c / z), ctx), ctx)) for z in weights)
        return [(_sum_over(call("deviance", z, m), limits), _sum_over(z - m, limits)) for z, m in pairs]

    candidates = [
        (find_shortest_form(to_normal_form(rest + sp.Add(*(gap for _, gap in pairs)), ctx), ctx), pairs)
        for pairs in product(*(list_candidates(*term) for term in terms))
    ]
    left, pairs = min(candidates, key=lambda choice: count_nodes(choice[0]))
    is_shorter = count_nodes(left) < count_nodes(rest) or left == 0
    return left + sp.Add(*(deviance for deviance, _ in pairs)) if is_shorter else None


def cancel_constant_term(expr: Expr) -> Expr | None:
    """Within a longer sum, c·cos u − c = −2c·sin²(u/2) and c·eᵘ − c = c·expm1(u)."""
    for term in sp.Add.make_args(expr):
        for f in (f for f in sp.Mul.make_args(term) if isinstance(f, sp.cos | sp.exp)):
            if -(c := term / f) in expr.args:
                u = f.args[0]
                less_one = -2 * sp.sin(u / 2, evaluate=False) ** 2 if isinstance(f, sp.cos) else call("expm1", u)
                return expr - term + c + c * less_one
    return None


def substitute_parameters(expr: Expr, values: Mapping[Expr, Expr]) -> Expr:
    """Return `expr` at `values`, in its own form. A sum such as 1 − p becomes one fraction, which cancels less."""
    if not (expr.args and depends_on(expr, values)):
        return values.get(expr, expr)
    if expr.is_Add and expr.free_symbols <= values.keys() and expr.is_rational_function():
        return sp.together(expr.xreplace(values))
    if type(expr).__name__ == "deviance_by":  # its difference is exact only between inputs
        return substitute_parameters(call("deviance", *expr.args[:2]), values)
    return expr.func(*(substitute_parameters(arg, values) for arg in expr.args))
