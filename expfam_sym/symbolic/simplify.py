"""Simplify a normal form to what a textbook would print."""

from functools import partial
from itertools import combinations

import sympy as sp
from mpmath import mp

from expfam_sym.symbolic.arrays import Each, Expr, Stacked, depends_on, is_array
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Mixed
from expfam_sym.symbolic.functions import multipolygamma
from expfam_sym.symbolic.normal_form import expand_exp, factor_expression, to_normal_form
from expfam_sym.symbolic.rational import (
    LinearCombination,
    collect_coefficients,
    count_nodes,
    expand_products,
    factorize,
    find_generators,
    has_high_degree,
    is_zero,
    sum_by_key,
)
from expfam_sym.symbolic.words import matrix_to_terms, terms_to_matrix

LOGARITHMIC = (sp.log, sp.loggamma, sp.polygamma, multipolygamma)
CONTRACTIONS = (sp.Sum, sp.Trace)
MAX_RATIONALIZED_SIZE = 200  # nodes; the product with a conjugate has about their square


def simplify_expression(expr: Expr, ctx: Context) -> Expr:
    """Return an equal expression, collected by logarithms, with each coefficient in its shortest form."""
    if (key := ("simplified", expr)) not in ctx.cache:
        ctx.cache[key] = _simplify_normal_form(to_normal_form(expr, ctx), ctx)
    return ctx.cache[key]


def _simplify_normal_form(expr: Expr, ctx: Context) -> Expr:
    if isinstance(expr, Each):
        return Each(_simplify_normal_form(expr.body, ctx), *expr.limits)
    if isinstance(expr, Stacked):
        return Stacked(*(_simplify_normal_form(arg, ctx) for arg in expr.args))
    if isinstance(expr, sp.MatAdd | sp.MatMul):
        return terms_to_matrix(
            {word: _simplify_normal_form(c, ctx) for word, c in matrix_to_terms(expr).items()}, expr.shape
        )
    if isinstance(expr, sp.Piecewise):
        return sp.Piecewise(
            *(
                (_simplify_normal_form(value, ctx), _simplify_condition(condition, ctx))
                for value, condition in expr.args
            )
        )
    if is_array(expr) or not isinstance(expr, sp.Expr) or not expr.args:
        return expr
    terms = collect_log_terms(expr, ctx)
    sums = sum_by_key((atom.limits, c * atom.function) for atom, c in terms.items() if _is_mergeable_sum(atom, c))
    terms = {atom: c for atom, c in terms.items() if not _is_mergeable_sum(atom, c)}
    result = _merge_logs(terms, ctx) + sp.Add(*(_simplify_sum(body, limits, ctx) for limits, body in sums.items()))
    if any(
        _is_polynomial_in(LOGARITHMIC + CONTRACTIONS, f.base) for term in terms.values() for f in term.atoms(sp.Pow)
    ):
        result = min(result, find_shortest_form(result, ctx), key=count_nodes)
    return _merge_powers(result)


def _simplify_condition(condition: Expr, ctx: Context) -> Expr:
    """Cancel the sums that a substitution has left in an inequality."""
    has_sums = isinstance(condition, sp.Rel) and condition.has(sp.Sum)
    return condition.func(*(simplify_expression(side, ctx) for side in condition.args)) if has_sums else condition


def _is_polynomial_in(classes: tuple[type, ...], expr: Expr) -> bool:
    """Return True if `expr` is a polynomial in an instance of `classes`."""
    if expr.is_Pow:
        return bool(expr.exp.is_Integer and expr.exp > 0 and isinstance(expr.base, classes))
    return isinstance(expr, classes) or (
        (expr.is_Add or expr.is_Mul) and any(_is_polynomial_in(classes, a) for a in expr.args)
    )


def collect_log_terms(expr: Expr, ctx: Context) -> LinearCombination:
    """Return a normal form as {logarithm, sum or trace: coefficient}. The remaining terms have the key 1."""
    terms = collect_coefficients(expr, partial(_is_polynomial_in, LOGARITHMIC))
    rest = terms.pop(sp.S.One, sp.S.Zero)
    if any(_is_polynomial_in(CONTRACTIONS, power.base) for power in rest.atoms(sp.Pow) if power.exp.is_negative):
        rest = find_shortest_form(rest, ctx)
    terms |= collect_coefficients(rest, partial(_is_polynomial_in, CONTRACTIONS))
    return {atom: simplified for atom, c in terms.items() if (simplified := find_shortest_form(c, ctx)) != 0}


def find_shortest_form(expr: Expr, ctx: Context) -> Expr:
    """Return the shortest of the factored, partly factored and expanded forms of a rational function."""
    if not expr.has(sp.Add):
        return expr
    product = factor_expression(expr, ctx)
    if not product.has(sp.Add):
        return product
    factored_terms = [factor_expression(term, ctx) for term in sp.Add.make_args(expr)]
    by_denominator = sum_by_key((term.as_numer_denom()[1].as_coeff_Mul()[1], term) for term in factored_terms)
    candidates = [
        product,
        sp.Add(*factored_terms),
        sp.Add(*(factor_expression(group, ctx) for group in by_denominator.values())),
    ]
    if count_nodes(product) < 400 and not has_high_degree(product):
        candidates.append(expand_products(product))
        constant, rest = candidates[-1].as_coeff_Add()
        candidates += [constant + factor_expression(rest, ctx)] if constant != 0 else []
    return min((*candidates, *_cancel_over_roots(product), expr), key=count_nodes)


def _cancel_over_roots(expr: Expr) -> list[Expr]:
    """Return `expr` with its denominator reduced as in (√a − √b)/(a − b) = 1/(√a + √b), if that is possible."""
    radicands = {g.base for g in find_generators(expr) if g.is_Pow and g.exp == sp.S.Half and g.base.is_Symbol}
    if not radicands or count_nodes(expr) > MAX_RATIONALIZED_SIZE:
        return []
    roots = {s: sp.Dummy(positive=True) for s in sorted(radicands, key=str)}
    squared = expr.xreplace({s: root**2 for s, root in roots.items()})
    number, pairs = factorize(squared)
    poles = [{f for f, n in factors if n < 0} for factors in (pairs, factorize(1 / sp.denom(squared))[1])]
    reduced = number * sp.Mul(*(f**n for f, n in pairs))
    return [reduced.xreplace({root: sp.sqrt(s) for s, root in roots.items()})] * (len(poles[0]) < len(poles[1]))


def rationalize_denominator(expr: Expr, ctx: Context) -> Expr:
    """Return `expr` times the conjugate of its denominator over itself, if that has one square root."""
    numerator, denominator = expr.as_numer_denom()
    roots = [g for g in find_generators(denominator) if g.is_Pow and g.exp == sp.S.Half and g.base.is_Add]
    if len(roots) != 1 or count_nodes(expr) > MAX_RATIONALIZED_SIZE:
        return expr
    conjugate = denominator.xreplace({roots[0]: -roots[0]})
    numerator, denominator = (expand_products(expand_products(x * conjugate)) for x in (numerator, denominator))
    return expr if denominator == 0 else simplify_expression(numerator / denominator, ctx)


def _is_mergeable_sum(atom: Expr, coefficient: Expr) -> bool:
    return isinstance(atom, sp.Sum) and not depends_on(coefficient, atom.variables)


def _simplify_sum(body: Expr, limits: Expr, ctx: Context) -> Expr:
    factor, summand = sp.factor_terms(_simplify_normal_form(body, ctx)).as_independent(
        *(limit[0] for limit in limits), as_Add=False
    )
    return factor * sp.Sum(summand, *limits)


def _merge_logs(terms: LinearCombination, ctx: Context) -> Expr:
    """Return the sum of `terms`, with c log u − c log v as c log(u/v) and small constants absorbed."""
    groups: dict[Expr, Expr] = {}
    rest = sp.S.Zero
    logs = (atom for atom in terms if isinstance(atom, sp.log))
    for atom in sorted(logs, key=lambda a: (a.is_number, a.args[0].is_Number, sp.default_sort_key(a))):
        c, argument = terms[atom], atom.args[0]
        for coefficient, product in groups.items():
            number, ratio_factors = factorize(c / coefficient)
            is_small = argument.is_Integer and number.is_Integer and argument ** abs(number) <= 16
            if not ratio_factors and (abs(number) == 1 or is_small) and not product.has(sp.Determinant):
                groups[coefficient] = product * argument**number
                break
        else:
            groups[c] = groups.get(c, sp.S.One) * argument
    for coefficient, product in groups.items():
        product = _cancel_absolute_values(product, ctx)
        numerator, denominator = product.as_numer_denom()
        is_negative = (ctx.infer_sign(coefficient) or 1 - 2 * coefficient.could_extract_minus_sign()) < 0
        if denominator not in (1, -1) and (is_negative or numerator == 1):
            coefficient, product = find_shortest_form(-coefficient, ctx), 1 / product
        if product.is_Mul and all(f.is_Add for f in product.args) and count_nodes(product) < 60:
            product = min(product, expand_products(product), key=count_nodes)  # 1 − x³ was factored on the way
        # SymPy would expand log(1/u) and log(2/3) again.
        rest += coefficient * sp.log(product, evaluate=not product.is_Rational)
    return rest + sp.Add(*(atom * c for atom, c in terms.items() if not isinstance(atom, sp.log)))


def _cancel_absolute_values(product: Expr, ctx: Context) -> Expr:
    """Replace |u|/|v| by ±u/v if u and v change sign together."""

    def is_absolute_value(factor: Expr) -> bool:
        return isinstance(factor.as_base_exp()[0], sp.Abs)

    factors = sp.Mul.make_args(product)
    signed_product = sp.Mul(*(f.replace(sp.Abs, lambda u: u) if is_absolute_value(f) else f for f in factors))
    if signed_product == product or sum(map(is_absolute_value, factors)) < 2:
        return product
    sign = ctx.infer_sign(signed_product)
    return sign * signed_product if sign else product


def _merge_powers(expr: Expr) -> Expr:
    """Rewrite eᵃ·eᵇ as eᵃ⁺ᵇ, √a·√b as √(ab), sin/cos as tan, and sinh/cosh as tanh."""

    def merge_factors(product: Expr) -> Expr:
        powers, sign = sum_by_key(factor.as_base_exp() for factor in product.args), 1
        # (−b)ⁿ·bᶜ = (−1)ⁿ·bⁿ⁺ᶜ for an integer n.
        fractional = [b for b, n in powers.items() if not n.is_Integer and b != -1]
        for base in [b for b in fractional if -b in powers and powers[-b].is_Integer]:
            sign *= (-1) ** powers[-base]
            powers[base] += powers.pop(-base)
        for a, b in combinations([base for base in powers if base.is_Add and len(base.args) < 8], 2):
            if a in powers and powers[a] == powers.get(b) and len(a.args) == len(b.args):
                # (u − v)(u + v) = u² − v², which also clears a root from v.
                expanded_product = expand_products(a * b)
                if (
                    len(sp.Add.make_args(a + b)) < len(a.args)
                    and count_nodes(expanded_product) < count_nodes(a) + count_nodes(b) + 2
                ):
                    powers[expanded_product] = powers.get(expanded_product, 0) + powers.pop(a)
                    del powers[b]
        for base in [b for b, n in powers.items() if isinstance(b, sp.sign) and n.is_even]:
            # An even power of a sign is 1, except where another factor is 0.
            u = base.args[0].as_base_exp()[0]
            if any(powers.get(b, sp.S.Zero).is_positive for b in (u, sp.Abs(u))):
                del powers[base]
        for base in [b for b, n in powers.items() if isinstance(b, sp.sign) and n.is_odd and n.is_positive]:
            if powers.get(absolute := sp.Abs(u := base.args[0]), sp.S.Zero).is_odd:  # sign(u)·|u| = u
                powers[u] = powers.get(u, 0) + powers.pop(absolute)
                del powers[base]
        roots = [b for b, n in powers.items() if n == sp.S.Half and not b.is_number]
        if len(roots) > 1:
            powers = {b: n for b, n in powers.items() if b not in roots} | {sp.Mul(*roots): sp.S.Half}
        for base in [b for b in powers if isinstance(b, sp.sin | sp.sinh)]:
            cosine, ratio = (sp.cos, sp.tan) if isinstance(base, sp.sin) else (sp.cosh, sp.tanh)
            if powers.get(cosine(base.args[0])) == -powers[base]:
                powers[ratio(base.args[0])] = powers.pop(base)
                del powers[cosine(base.args[0])]
        if len(powers) >= len(product.args):
            return product
        return sign * sp.Mul(*(b ** _cancel_exponent(n) for b, n in powers.items()))

    return expr.replace(lambda e: e.is_Mul and not is_array(e), merge_factors)


def _cancel_exponent(exponent: Expr) -> Expr:
    """Return the number that a sum of fractions cancels to, as p/(p − 1) − 1/(p − 1) does; otherwise `exponent`."""
    number, pairs = factorize(exponent) if exponent.is_Add else (exponent, [])
    return exponent if pairs else number


def exponentiate_expression(expr: Expr, ctx: Context) -> Expr:
    """Return exp(expr) as a product of powers, factorials and gamma functions."""
    if isinstance(expr, sp.Piecewise) and any(isinstance(d, Mixed) for d in ctx.domains.values()):
        return sp.Piecewise(*((exponentiate_expression(value, ctx), condition) for value, condition in expr.args))
    terms = collect_log_terms(to_normal_form(expr, ctx), ctx)
    product, exponent = sp.S.One, sp.S.Zero
    gammas = {atom.args[0]: c for atom, c in terms.items() if isinstance(atom, sp.loggamma)}
    for atom, c in terms.items():
        if isinstance(atom, sp.Sum) and isinstance(atom.function, sp.log | sp.loggamma):
            product *= sp.Product(exponentiate_expression(c * atom.function, ctx), *atom.limits)
        elif isinstance(atom, sp.log):
            product *= expand_exp(c * atom, ctx)
        elif not isinstance(atom, sp.loggamma):
            exponent += c * atom
    return _merge_powers(product * _make_gamma_product(gammas, ctx)) * sp.exp(simplify_expression(exponent, ctx))


def _make_gamma_product(gammas: LinearCombination, ctx: Context) -> Expr:
    """Return Π Γ(a)ᶜ for {a: c}, in binomials and factorials where the arguments are integers."""

    def is_integer(u: Expr) -> bool:
        return all(map(mp.isint, ctx.evaluate_samples(u, 4)))

    for numerator in [a for a, c in gammas.items() if c == 1]:
        denominators = [a for a, c in gammas.items() if c == -1 and is_integer(a)]
        for a, b in ((a, b) for a in denominators for b in gammas if a != b and gammas[b] == -1):
            if is_zero(a + b - numerator - 1):
                rest = {u: c for u, c in gammas.items() if u not in (numerator, a, b)}
                lower = min((u - 1 for u in (a, b) if is_integer(u)), key=count_nodes)
                return sp.binomial(numerator - 1, lower) * _make_gamma_product(rest, ctx)
    is_small = {a: not (a.is_Number and a > 12) for a in gammas}
    calls = {
        a: sp.factorial(a - 1, evaluate=is_small[a]) if is_integer(a) else sp.gamma(a, evaluate=is_small[a])
        for a in gammas
    }
    return sp.Mul(*(calls[a] ** c for a, c in gammas.items()))
