"""The normal form: logarithms of irreducible factors, sums of monomials, traces of words.

Every rule holds unconditionally, or asks the context for the sign that it needs.
"""

from typing import Any

import sympy as sp

from expfam_sym.symbolic.arrays import Each, Entry, Expr, I, J, Stacked, depends_on, is_array, substitute_indices
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.functions import make_log_gamma
from expfam_sym.symbolic.rational import collect_coefficients, count_nodes, expand_products, factorize, is_zero
from expfam_sym.symbolic.words import MatrixAlgebra, Word, terms_to_matrix, word_to_expr

HYPERBOLIC = (sp.sinh, sp.cosh, sp.tanh, sp.coth, sp.sech, sp.csch)
# Each function with the one that it undoes on the whole real line. SymPy cancels them only if it knows that.
_ONE_TO_ONE_INVERSES = frozendict({sp.asinh: sp.sinh, sp.erfinv: sp.erf, sp.erfcinv: sp.erfc})


def to_normal_form(expr: Expr, ctx: Context) -> Expr:
    """Return the normal form of `expr`, which is cached in `ctx`."""
    if not expr.args or isinstance(expr, sp.MatrixSymbol):
        return expr
    if (key := ("normal", expr)) not in ctx.cache:
        ctx.cache[key] = _compute_normal_form(expr, ctx)
    return ctx.cache[key]


def _compute_normal_form(expr: Expr, ctx: Context) -> Expr:
    if not ctx.expanding and (is_array(expr) or isinstance(expr, sp.Trace | sp.Sum)):
        return sp.Sum(to_normal_form(expr.function, ctx), *expr.limits) if isinstance(expr, sp.Sum) else expr
    if is_array(expr):
        return terms_to_matrix(make_matrix_algebra(ctx).to_terms(expr), expr.shape)
    if isinstance(expr, sp.Trace):
        return make_matrix_algebra(ctx).compute_trace(expr.arg)
    if isinstance(expr, sp.Determinant):
        return _normalize_determinant(expr.arg, ctx) if ctx.expanding or not isinstance(expr.arg, sp.MatAdd) else expr
    if isinstance(expr, sp.Sum):
        body = expr.function
        for i, lo, hi in expr.limits:
            body = _normalize_sum(body, i, lo, hi, ctx)
        return body
    if isinstance(expr, sp.Product):
        return sp.exp(expand_log(expr, ctx)) if ctx.infer_sign(expr) == 1 else expr
    if isinstance(expr, sp.log):
        return expand_log(expr.args[0], ctx)
    if isinstance(expr, sp.Piecewise):
        return sp.Piecewise(*((to_normal_form(value, ctx), condition) for value, condition in expr.args))
    if isinstance(expr, sp.atanh):
        return (expand_log(1 + expr.args[0], ctx) - expand_log(1 - expr.args[0], ctx)) / 2
    args = [to_normal_form(arg, ctx) for arg in expr.args]
    if expr.func in _ONE_TO_ONE_INVERSES and isinstance(
        inner := cancel_factors(args[0], ctx), _ONE_TO_ONE_INVERSES[expr.func]
    ):
        return inner.args[0]
    if isinstance(expr, sp.acosh) and isinstance(args[0], sp.cosh):
        return _normalize_abs(args[0].args[0], ctx)
    if isinstance(expr, sp.LambertW) and len(args) == 1 and (root := _cancel_lambert_w(args[0], ctx)) is not None:
        return root
    if isinstance(expr, sp.exp):
        return expand_exp(args[0], ctx)
    if isinstance(expr, HYPERBOLIC) and args[0].has(sp.log):
        return to_normal_form(expr.func(*args).rewrite(sp.exp), ctx)
    if expr.is_Pow:
        return _normalize_power(args[0], args[1], ctx)
    if isinstance(expr, sp.Abs):
        return _normalize_abs(args[0], ctx)
    if isinstance(expr, sp.atan2):
        return _normalize_atan2(args[0], args[1], ctx)
    if expr.is_Add and (expr.has(sp.sinh) or (expr.has(sp.sin) and expr.has(sp.cos))):
        term_sum = sp.Add(*args)
        squares = {f**2: 1 - sp.cos(f.args[0]) ** 2 for f in term_sum.atoms(sp.sin)}
        squares |= {f**2: sp.cosh(f.args[0]) ** 2 - 1 for f in term_sum.atoms(sp.sinh)}
        reduced = expand_products((expanded := expand_products(term_sum)).xreplace(squares))
        is_unchanged = reduced == expanded and not term_sum.has(sp.sin)
        return term_sum if is_unchanged else min(term_sum, reduced, key=count_nodes)
    if isinstance(expr, sp.Function):
        args = [cancel_factors(arg, ctx) if isinstance(arg, sp.Expr) else arg for arg in args]
    result = make_log_gamma(args[0]) if isinstance(expr, sp.loggamma) else expr.func(*args)
    # SymPy may have evaluated it to something new: cos(atan2(y, x)), an entry of an array.
    return to_normal_form(result, ctx) if isinstance(expr, sp.Function | Entry) and result.func != expr.func else result


def _cancel_lambert_w(z: Expr, ctx: Context) -> Expr | None:
    """Return W(z) = u if z is u eᵘ for a u that is proved to be on the principal branch, u ≥ −1."""
    u = sp.Add(*(factor.args[0] for factor in sp.Mul.make_args(z) if isinstance(factor, sp.exp)))
    is_product = u != 0 and is_zero(z * sp.exp(-u) - u)
    return u if is_product and ctx.infer_sign(u + 1, proved=True) == 1 else None


def make_matrix_algebra(ctx: Context) -> MatrixAlgebra:
    """Return the matrix algebra that puts its scalars in the normal form of `ctx`."""

    def make_trace(word: Word) -> Expr:
        uses_entries = ctx.indexed or any(isinstance(letter.base, Each | Stacked) for letter in word)
        if uses_entries and len(word) == 2 and word[1].shape[1] == 1:
            return _normalize_sum(Entry(word[0].base, I) * Entry(word[1].base, I), I, sp.S.One, word[1].shape[0], ctx)
        trace = sp.Trace(word_to_expr(word))
        return ctx.identities.get(trace, trace)

    def normalize_opaque(array: Expr) -> Expr:
        if isinstance(array, Stacked):
            return Stacked(*(to_normal_form(arg, ctx) for arg in array.args))
        if not isinstance(array, Each):
            return array
        names = dict(zip((limit[0] for limit in array.limits), (I, J), strict=False))
        body = substitute_indices(array.body, names)
        body = to_normal_form(_unstack_entries(body, I, array.rows), ctx)
        return Each(body, *((names[i], lo, hi) for i, lo, hi in array.limits))

    return MatrixAlgebra(lambda c: cancel_factors(to_normal_form(c, ctx), ctx), normalize_opaque, make_trace)


def factor_with_signs(expr: Expr, ctx: Context, proved: bool = False) -> tuple[Expr, list[tuple[Expr, Any, bool]]]:
    """Return a number and triples (factor, power, is_positive). A factor that is known to be negative is negated."""
    number, pairs = sp.S.One, []
    for operand in sp.Mul.make_args(expr):
        base, power = operand.args if operand.is_Pow and operand.exp.is_Integer else (operand, 1)
        if base.is_Add:
            scale, base_factors = factorize(base)
        else:
            scale, base_factors = (base, []) if base.is_Number else (sp.S.One, [(base, 1)])
        number *= scale**power
        for factor, n in base_factors:
            sign = ctx.infer_sign(factor, proved)
            orientation = sign or (-1 if -factor == base else 1)
            number *= orientation ** (n * power % 2)
            pairs.append((orientation * factor, n * power, sign is not None))
    return number, pairs


def factor_expression(expr: Expr, ctx: Context) -> Expr:
    number, pairs = factor_with_signs(expr, ctx)
    rest = sp.Mul(*(factor**power for factor, power, _ in pairs))
    return number * rest


def cancel_factors(expr: Expr, ctx: Context) -> Expr:
    """Return the factored form of `expr` if that is shorter, and otherwise `expr`."""
    if not expr.has(sp.Add):
        return expr
    factored_expr = factor_expression(expr, ctx)
    return factored_expr if sp.count_ops(factored_expr) < sp.count_ops(expr) else expr


def expand_log(expr: Expr, ctx: Context) -> Expr:
    """Return log |expr| as a sum."""
    if (key := ("log", expr)) not in ctx.cache:
        ctx.cache[key] = _compute_expanded_log(expr, ctx)
    return ctx.cache[key]


def _compute_expanded_log(expr: Expr, ctx: Context) -> Expr:
    def sum_logs(*pairs: Expr) -> Expr:
        return sp.Add(*(expand_log(operand, ctx) for operand in pairs))

    args = expr.args
    if expr.is_Rational and expr != 0:
        return sp.Add(*(n * sp.log(p) for p, n in sp.factorrat(abs(expr), limit=100).items()))
    if expr.is_Mul:
        return sum_logs(*args)
    if isinstance(expr, sp.exp):
        return to_normal_form(args[0], ctx)
    if expr.is_Pow:
        return to_normal_form(args[1], ctx) * sum_logs(args[0])
    if isinstance(expr, sp.Product):
        return to_normal_form(sp.Sum(sp.log(args[0], evaluate=False), *args[1:]), ctx)
    if isinstance(expr, sp.Piecewise):
        return sp.Piecewise(*((sum_logs(value) if value != 0 else -sp.oo, condition) for value, condition in args))
    if (quotient := _to_gamma_quotient(expr)) is not None:
        numerator, denominator = ([_take_gamma_log(to_normal_form(u, ctx), ctx) for u in side] for side in quotient)
        return sp.Add(*numerator) - sp.Add(*denominator)
    if (simpler := to_normal_form(expr, ctx)) != expr and to_normal_form(simpler, ctx) == simpler:
        return sum_logs(simpler)
    if expr.is_Add and not ctx.expanding and _is_sum_of_squares(expr, ctx):
        return sp.log(expr)
    if expr.is_Add:
        number, pairs = factorize(expr)
        unknown = [factor for factor, power in pairs if power % 2 and ctx.infer_sign(factor) is None]
        if len(unknown) == 1 and ctx.infer_sign(expr):
            # Multiplying out a sum of squares hides its sign.
            ctx.cache["sign", unknown[0], False] = 1 if ctx.evaluate_samples(unknown[0], 1)[0] > 0 else -1
        if len(pairs) != 1 or pairs[0][1] != 1:
            return sum_logs(number) + sp.Add(*(power * sum_logs(factor) for factor, power in pairs))
        return sum_logs(number) + _take_factor_log(pairs[0][0], ctx)
    return sp.log(expr) if isinstance(expr, sp.Abs) else _take_factor_log(expr, ctx)


def _is_sum_of_squares(total: Expr, ctx: Context) -> bool:
    """Return whether no term is negative and one has the square of a sum, which would cancel if multiplied out."""
    powers = [factor.as_base_exp() for term in total.args for factor in sp.Mul.make_args(term)]
    squares = [base**n for base, n in powers if base.is_Add and n.is_Integer and n > 0 and n.is_even]
    others = (term.xreplace(dict.fromkeys(squares, sp.S.One)) for term in total.args)
    return bool(squares) and all(ctx.infer_sign(term, proved=True) == 1 for term in others)


def _take_factor_log(factor: Expr, ctx: Context) -> Expr:
    sign = ctx.infer_sign(factor)
    return sp.log(sign * factor if sign else sp.Abs(factor))


def _take_gamma_log(argument: Expr, ctx: Context) -> Expr:
    is_half_integer = argument.is_Rational and argument.q == 2 and 0 < argument < 5
    return expand_log(sp.gamma(argument), ctx) if is_half_integer else make_log_gamma(argument)


def _to_gamma_quotient(expr: Expr) -> tuple[list[Expr], list[Expr]] | None:
    """Return the arguments of the gamma functions in the numerator and the denominator of `expr`."""
    match expr.func, expr.args:
        case sp.gamma, (a,):
            return [a], []
        case sp.factorial, (n,):
            return [n + 1], []
        case sp.binomial, (n, k):
            return [n + 1], [k + 1, n - k + 1]
        case sp.beta, (a, b):
            return [a, b], [a + b]
        case sp.rf, (a, n):
            return [a + n], [a]
        case sp.ff, (a, n):
            return [a + 1], [a - n + 1]
    return None


def expand_exp(exponent: Expr, ctx: Context) -> Expr:
    """Return exp of a normal form as a product, in which each c·log u has become uᶜ."""
    terms = collect_coefficients(exponent, _has_outer_log)
    other_terms = sp.Add(*(atom * c for atom, c in terms.items() if not isinstance(atom, sp.log)))
    powers = (_normalize_power(atom.args[0], c, ctx) for atom, c in terms.items() if isinstance(atom, sp.log))
    return sp.Mul(*powers, *map(_exponentiate_term, sp.Add.make_args(other_terms)))


def _exponentiate_term(term: Expr) -> Expr:
    coefficient, rest = term.as_coeff_Mul()
    # Γ of a large number would be expanded into thousands of digits.
    is_log_gamma = isinstance(rest, sp.loggamma) and (not rest.is_number or rest.args[0] in range(1, 21))
    return sp.gamma(rest.args[0]) ** coefficient if is_log_gamma else sp.exp(term)


def _has_outer_log(expr: Expr) -> bool:
    return isinstance(expr, sp.log) or ((expr.is_Add or expr.is_Mul) and any(map(_has_outer_log, expr.args)))


def _normalize_power(base: Expr, exponent: Expr, ctx: Context) -> Expr:
    """Distribute a fractional power over the factors whose signs are known. The others keep it jointly."""
    if exponent.is_Integer or base.is_Number:
        content, rest = base.primitive() if base.is_Add and exponent.is_negative else (sp.S.One, base)
        return content**exponent * rest**exponent
    exponent = cancel_factors(exponent, ctx)
    if base.is_Add and not ctx.expanding and _is_sum_of_squares(base, ctx):
        return base**exponent
    number, pairs = factor_with_signs(base, ctx)
    result, unknown = abs(number) ** exponent, sp.sign(number)
    for factor, power, positive in pairs:
        if isinstance(factor, sp.exp):
            result *= sp.exp(factor.args[0] * power * exponent)
        elif factor.is_Pow and positive:
            result *= factor.base ** cancel_factors(factor.exp * power * exponent, ctx)
        elif power % 2 == 0:
            result *= _normalize_abs(factor, ctx) ** (power * exponent)
        elif positive:
            result *= factor ** (power * exponent)
        else:
            unknown *= factor**power
    return result * unknown**exponent


def _normalize_abs(expr: Expr, ctx: Context) -> Expr:
    number, pairs = factor_with_signs(expr, ctx, proved=True)
    return abs(number) * sp.Mul(*((f if positive else sp.Abs(f)) ** power for f, power, positive in pairs))


def _normalize_atan2(y: Expr, x: Expr, ctx: Context) -> Expr:
    """Return atan2(y, x) without the positive factors that both arguments share."""
    left, right = ({(f, n) for f, n, positive in factor_with_signs(e, ctx)[1] if positive} for e in (y, x))
    common = sp.Mul(*(f**n for f, n in left & right))
    return sp.atan2(factor_expression(y, ctx) / common, factor_expression(x, ctx) / common)


def _normalize_determinant(matrix: Expr, ctx: Context) -> Expr:
    """Return a product of determinants of letters, each negated if it is negative definite."""
    scale, word = make_matrix_algebra(ctx).to_scaled_word(matrix)
    result = sp.S.One
    for letter in word:
        base = letter.base
        if letter.symmetric and ctx.infer_sign(base) == -1:
            base, scale = to_normal_form(-base, ctx), -scale
        result *= sp.Determinant(base) ** (-1 if letter.inverted else 1)
    return result * _normalize_power(scale, matrix.rows, ctx)


def _unstack_entries(body: Expr, i: Expr, hi: Expr) -> Expr:
    """Replace entries of a stacked vector by those of its head, if the index `i` stops before the last entry."""
    stacked = (e for e in body.atoms(Entry) if isinstance(e.args[0], Stacked) and e.args[1] == i)
    return body.xreplace({e: Entry(e.args[0].args[0], i) for e in stacked if e.args[0].rows == hi + 1})


def _normalize_sum(body: Expr, i: Expr, lo: Expr, hi: Expr, ctx: Context) -> Expr:
    """Return a sum over each monomial in the index `i`, with the other factors outside."""
    if hi == sp.oo:
        return sp.Sum(body, (i, lo, hi))
    if any(isinstance(e.args[0], Stacked) and e.args[0].rows == hi and e.args[1] == i for e in body.atoms(Entry)):
        return _normalize_sum(body, i, lo, hi - 1, ctx) + to_normal_form(substitute_indices(body, {i: hi}), ctx)
    outer = (body.free_symbols | lo.free_symbols | hi.free_symbols) - {i}
    name = next((new for new in (I, J) if new not in outer), i)
    body = to_normal_form(_unstack_entries(substitute_indices(body, {i: name}), name, hi), ctx)
    result = sp.S.Zero
    for atom, coefficient in collect_coefficients(body, lambda e: depends_on(e, [name])).items():
        # A factor of the atom may have an outer index free where the atom itself has none.
        closed = I if not depends_on(sp.Tuple(atom, lo, hi), {I} - {name}) else name
        term = sp.Sum(substitute_indices(atom, {name: closed}), (closed, lo, hi))
        vectors = [
            e.args[0] for e in atom.args if isinstance(e, Entry) and e.args[1:] == (name,) and e.args[0].rows == hi
        ]
        if atom.is_Mul and lo == 1 and len(vectors) == len(atom.args) == 2 and any(v.is_MatMul for v in vectors):
            term = make_matrix_algebra(ctx).compute_trace(sp.MatMul(sp.Transpose(vectors[0]), vectors[1]))
        result += coefficient * (hi - lo + 1 if atom == 1 else ctx.identities.get(term, term))
    return result
