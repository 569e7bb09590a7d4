"""Differentials and gradients, for scalars, vectors and matrices alike."""

from collections.abc import Mapping

import sympy as sp

from expfam_sym.symbolic.arrays import (
    Each,
    Entry,
    Expr,
    I,
    Stacked,
    Symmetric,
    depends_on,
    is_array,
    substitute_indices,
)
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.functions import differentiate_function, make_log_gamma
from expfam_sym.symbolic.normal_form import to_normal_form
from expfam_sym.symbolic.rational import collect_coefficients, sum_by_key
from expfam_sym.symbolic.words import Letter, Word, matrix_to_word, symmetrize_terms, terms_to_matrix, transpose_word


def compute_differential(expr: Expr, directions: Mapping[Expr, Expr]) -> Expr:
    """Return the directional derivative of `expr`. `directions` maps each varying symbol to its direction."""

    def differentiate_operand(e: Expr) -> Expr:
        return compute_differential(e, directions)

    if expr in directions:
        return directions[expr]
    if not depends_on(expr, directions):
        return sp.ZeroMatrix(*expr.shape) if is_array(expr) else sp.S.Zero
    args = expr.args
    if expr.is_Add or isinstance(expr, sp.MatAdd | sp.Transpose | sp.Trace | Stacked):
        return expr.func(*map(differentiate_operand, args))
    if expr.is_Mul or isinstance(expr, sp.MatMul):
        terms = (
            expr.func(*args[:i], differentiate_operand(arg), *args[i + 1 :])
            for i, arg in enumerate(args)
            if depends_on(arg, directions)
        )
        return (sp.MatAdd if is_array(expr) else sp.Add)(*terms)
    if isinstance(expr, sp.Inverse):
        return sp.MatMul(-1, expr, differentiate_operand(args[0]), expr)
    if isinstance(expr, sp.Determinant):
        return expr * sp.Trace(sp.MatMul(sp.Inverse(args[0]), differentiate_operand(args[0])))
    if isinstance(expr, sp.Sum | Each | Entry):
        return expr.func(differentiate_operand(args[0]), *args[1:])
    if isinstance(expr, sp.Piecewise):
        return sp.Piecewise(*((differentiate_operand(value), condition) for value, condition in args))
    if expr.is_Pow:
        base_term = args[1] * args[0] ** (args[1] - 1) * differentiate_operand(args[0])
        return base_term + (
            expr * sp.log(args[0]) * differentiate_operand(args[1]) if depends_on(args[1], directions) else 0
        )
    if isinstance(expr, sp.log) and isinstance(args[0], sp.Abs):
        return differentiate_operand(args[0].args[0]) / args[0].args[0]
    if not isinstance(expr, sp.Function):
        return sp.Derivative(expr, sp.Dummy())
    if isinstance(expr, sp.hyper | sp.meijerg) and depends_on(sp.Tuple(*args[:2]), directions):
        return sp.Derivative(expr, sp.Dummy())  # the derivatives in its parameters have no closed form
    return sp.Add(
        *(
            differentiate_function(expr, i) * differentiate_operand(arg)
            for i, arg in enumerate(args)
            if depends_on(arg, directions)
        )
    )


def make_symbol_like(symbol: Expr, name: str) -> Expr:
    """Return a symbol named `name`, of the same kind and shape as `symbol`."""
    return symbol.func(name, *symbol.shape) if is_array(symbol) else sp.Symbol(name, real=True)


def compute_gradient(expr: Expr, symbol: Expr, ctx: Context) -> Expr:
    """Return ∂expr/∂symbol, with the shape of `symbol`, and symmetric if `symbol` is."""
    if not is_array(symbol):
        return to_normal_form(compute_differential(to_normal_form(expr, ctx), {symbol: sp.S.One}), ctx)
    direction = make_symbol_like(symbol, "_direction")
    derivative = to_normal_form(compute_differential(to_normal_form(expr, ctx), {symbol: direction}), ctx)
    word_terms, entry_terms = [], sp.S.Zero
    for atom, coefficient in collect_coefficients(derivative, lambda e: depends_on(e, [direction])).items():
        if isinstance(atom, sp.Trace) and any(letter.base == direction for letter in matrix_to_word(atom.arg)):
            word_terms.append((_get_trace_cofactor(matrix_to_word(atom.arg), direction), coefficient))
        elif (
            isinstance(atom, sp.Sum)
            and atom.limits[0][1:] == (1, direction.rows)
            and not depends_on(rest := atom.function / Entry(direction, I), [direction])
        ):
            entry_terms += coefficient * rest
        elif isinstance(atom, sp.Sum) and (matrix_word := _match_matrix_product(atom, direction)):
            word_terms.append((matrix_word, coefficient))
        elif isinstance(atom, Entry) and atom.args[0] == direction:
            entry_terms += coefficient * sp.KroneckerDelta(I, atom.args[1])
        else:
            return sp.Derivative(expr, sp.Dummy())
    terms = sum_by_key(word_terms)
    result = terms_to_matrix(symmetrize_terms(terms) if isinstance(symbol, Symmetric) else terms, symbol.shape)
    return to_normal_form(
        Each(entry_terms + Entry(result, I), (I, 1, direction.rows)) if entry_terms != 0 else result, ctx
    )


def _match_matrix_product(atom: Expr, direction: Expr) -> Word | None:
    """Return the word Xᵀf if `atom` is Σ fᵢ (X·direction)ᵢ."""
    entry = next(
        (e for e in sp.Mul.make_args(atom.function) if isinstance(e, Entry) and depends_on(e, [direction])), None
    )
    word = matrix_to_word(entry.args[0]) if entry is not None and entry.args[1:] == (I,) else ()
    if len(word) < 2 or atom.limits[0][1:] != (1, word[0].shape[0]):
        return None
    return (*transpose_word(word[:-1]), Letter(Each(atom.function / entry, *atom.limits)))


def _get_trace_cofactor(word: Word, direction: Expr) -> Word:
    """Return the G for which the trace of `word` is ⟨G, direction⟩."""
    position = next(i for i, letter in enumerate(word) if letter.base == direction)
    rest = word[position + 1 :] + word[:position]
    return rest if word[position].transposed else transpose_word(rest)


def substitute(expr: Expr, values: Mapping[Expr, Expr]) -> Expr:
    """Replace symbols by `values`. Unlike `xreplace`, it skips the evaluations that SymPy does slowly or wrongly."""
    if expr in values:
        return values[expr]
    if not depends_on(expr, values):
        return expr
    if isinstance(expr, Entry):
        return Entry(substitute(expr.args[0], values), *(substitute_indices(i, values) for i in expr.args[1:]))
    args = [substitute(arg, values) for arg in expr.args]
    if isinstance(expr, sp.factorial | sp.gamma) and args[0].is_Integer and args[0] > 20:
        return sp.exp(make_log_gamma(args[0] + int(isinstance(expr, sp.factorial))))
    if isinstance(expr, sp.Inverse | sp.loggamma):
        return sp.Inverse(args[0]) if is_array(expr) else make_log_gamma(args[0])
    return sp.log(*args, evaluate=False) if isinstance(expr, sp.log) and not args[0].is_number else expr.func(*args)
