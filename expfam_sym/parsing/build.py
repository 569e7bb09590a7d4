"""Arithmetic for the parser, which checks its operands before SymPy evaluates them.

Invalid input raises `ValueError`, to which the parser adds the position.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy as sp

from expfam_sym.parsing import imaginary, limits
from expfam_sym.parsing.operands import (
    TOO_LARGE_MESSAGE,
    check_power_size,
    describe_shape,
    estimate_digits,
    estimate_value,
    is_condition,
    require_comparable,
    require_condition,
    require_evaluable,
    require_few_arrays,
    require_real_value,
    require_scalar,
    require_square,
    require_vector,
    to_value,
)
from expfam_sym.symbolic.arrays import (
    Each,
    Entry,
    Expr,
    apply_matrix_operation,
    get_shape,
    is_array,
    make_index,
    transpose_array,
)
from expfam_sym.symbolic.functions import all_positive, positive_definite

COMPARISONS = {"=": sp.Eq, "==": sp.Eq, "!=": sp.Ne, "<": sp.Lt, "<=": sp.Le, ">": sp.Gt, ">=": sp.Ge}


def apply_elementwise(function: Callable[..., Expr], *args: Expr) -> Expr:
    """Apply a scalar `function`, to each entry if an argument is a vector."""
    arrays = [arg for arg in args if is_array(arg)]
    if not arrays:
        return require_real_value(function(*map(to_value, args)))
    if any(get_shape(require_vector(array)) != get_shape(arrays[0]) for array in arrays):
        raise ValueError(f"the lengths differ: {' and '.join(map(describe_shape, arrays))}")
    i = make_unused_index(*args)
    body = require_real_value(function(*(Entry(arg, i) if is_array(arg) else to_value(arg) for arg in args)))
    return Each(body, (i, 1, arrays[0].rows))


def make_unused_index(*exprs: Expr) -> Expr:
    taken = {symbol.name for expr in exprs for symbol in expr.free_symbols}
    return make_index(next(name for n in range(len(taken) + 1) if (name := f"i{n or ''}") not in taken))


def add_terms(terms: Sequence[Expr]) -> Expr:
    arrays = require_few_arrays([term for term in terms if is_array(term)])
    if not arrays:
        if (
            sum(estimate_digits(sp.S(term.as_coeff_Mul()[0].q)) for term in terms if _is_fraction(term))
            > 10 * limits.MAX_DIGITS
        ):
            raise ValueError(TOO_LARGE_MESSAGE)
        return require_real_value(sp.Add(*map(to_value, terms)))
    for term in terms:
        if term.shape != arrays[0].shape if is_array(term) else len(get_shape(arrays[0])) == 2:
            raise ValueError(f"cannot add {describe_shape(arrays[0])} and {describe_shape(term)}")
    if len(arrays) < len(terms):
        return apply_elementwise(sp.Add, *terms)
    return require_real_value(apply_matrix_operation(lambda *operands: sum(operands[1:], operands[0]), *arrays))


def _is_fraction(term: Expr) -> bool:
    return not is_condition(term) and bool(term.as_coeff_Mul()[0].is_Rational)


def multiply_factors(factors: Sequence[Expr]) -> Expr:
    """Return the product of `factors`. Each run of matrices whose product is 1×1 becomes a scalar."""
    scalars = [to_value(factor) for factor in factors if not is_array(factor)]
    products: list[Expr] = []
    for factor in require_few_arrays([*filter(is_array, factors)]):
        coefficient, factor = factor.as_coeff_mmul() if isinstance(factor, sp.MatMul) else (sp.S.One, factor)
        scalars.append(coefficient)
        factor = factor.args[0] if isinstance(factor, sp.MatMul) and len(factor.args) == 1 else factor
        if products and products[-1].cols == factor.rows:
            products[-1] = apply_matrix_operation(operator.mul, products[-1], factor)
            if products[-1].shape == (1, 1):
                scalars.append(sp.Trace(products.pop()))
        else:
            products.append(factor)
    if len(products) > 1:
        hint = (
            "; an inner product is x.T * y" if products[0].shape == products[1].shape and products[0].cols == 1 else ""
        )
        raise ValueError(f"cannot multiply {describe_shape(products[0])} by {describe_shape(products[1])}{hint}")
    if sum(map(estimate_digits, scalars)) > 4 * limits.MAX_DIGITS:
        raise ValueError(TOO_LARGE_MESSAGE)
    product = require_real_value(sp.Mul(*scalars))
    return (
        product
        if not products
        else products[0]
        if product == 1
        else require_real_value(apply_matrix_operation(operator.mul, product, products[0]))
    )


def make_inner_product(a: Expr, b: Expr) -> Expr:
    if is_array(a) and is_array(b) and a.shape == b.shape:
        return (
            multiply_factors([transpose_array(a), b])
            if a.cols == 1
            else sp.Trace(multiply_factors([transpose_array(a), b]))
        )
    if is_array(a) or is_array(b):
        raise ValueError(f"{describe_shape(a)} and {describe_shape(b)} have no inner product")
    return multiply_factors([a, b])


def make_norm(expr: Expr) -> Expr:
    if is_array(expr):
        return sp.sqrt(imaginary.require_real(make_inner_product(imaginary.take_conjugate(expr), expr)))
    return require_real_value(imaginary.take_modulus(require_evaluable(to_value(expr))))


def apply_bars(expr: Expr) -> Expr:
    """Return |expr|: an absolute value, a norm or a determinant."""
    return sp.Determinant(require_square(expr)) if len(get_shape(expr)) == 2 else make_norm(expr)


def make_exp(argument: Expr) -> Expr:
    for term in sp.Add.make_args(require_evaluable(argument)):
        coefficient, rest = term.as_coeff_Mul()
        if isinstance(rest, sp.log):  # SymPy turns exp(n log b) into b**n
            check_power_size(rest.args[0], coefficient)
        elif term.is_number:
            check_power_size(sp.E, term)
    return sp.exp(argument)


def _make_scalar_power(base: Expr, exponent: Expr) -> Expr:
    if exponent.is_infinite:
        raise ValueError("an infinite exponent has no value")
    if base == sp.E:
        return make_exp(exponent)
    if base == -1 and exponent == sp.S.Half:
        return imaginary.UNIT
    check_power_size(base, require_evaluable(exponent))
    inner, outer = base.as_base_exp()
    if outer != 1 and exponent.is_number:
        check_power_size(inner, outer * exponent)
    return sp.Pow(base, exponent)


def make_power(base: Expr, exponent: Expr) -> Expr:
    if len(get_shape(base)) < 2:
        return apply_elementwise(_make_scalar_power, base, exponent)
    if not exponent.is_Integer or abs(exponent) > limits.MAX_ORDER:
        raise ValueError(f"the power of a matrix must be an integer, at most {limits.MAX_ORDER}")
    return apply_matrix_operation(lambda a: a.inverse() if exponent == -1 else a**exponent, require_square(base))


def make_reciprocal(expr: Expr) -> Expr:
    if len(get_shape(expr)) == 2:
        raise ValueError("cannot divide by a matrix: multiply by its inverse, A**-1")
    return make_power(expr, sp.S.NegativeOne)


def divide_factors(numerator: Sequence[Expr], denominator: Expr) -> list[Expr]:
    """Return the factors of a quotient. Two vectors are divided entry by entry."""
    if is_array(denominator) and any(map(is_array, numerator)):
        return [apply_elementwise(lambda a, b: a / b, multiply_factors(numerator), denominator)]
    return [*numerator, make_reciprocal(denominator)]


def make_entry(array: Expr, *indices: Expr) -> Expr:
    shape = get_shape(array)
    if len(indices) != len(shape):
        raise ValueError(f"{describe_shape(array)} takes {('no index', 'one index', 'two indices')[len(shape)]}")
    for position, length in zip(map(require_scalar, indices), shape, strict=True):
        if (position.is_number and not (position.is_Integer and position >= 1)) or (position - length).is_positive:
            raise ValueError(f"there is no entry {position}: indices run from 1 to {length}")
    return Entry(array, *map(require_scalar, indices))


def make_comparison(sign: str, left: Expr, right: Expr) -> Expr:
    if sign in ("≻", "≺") or (is_array(left) and sign in ("<", ">")):
        if right != 0:
            raise ValueError("an array can be compared with 0 only")
        side = left if sign in ("≻", ">") else -left
        return positive_definite(require_square(side)) if sign in ("≻", "≺") else all_positive(require_vector(side))
    sides = require_comparable(left), require_comparable(right)
    if all(side.is_number for side in sides) and not all(estimate_value(side).is_Number for side in sides):
        raise ValueError("these two constants cannot be compared: one has no value that can be found")
    return COMPARISONS[sign](*sides)


def make_piecewise(branches: Sequence[Sequence[Any]]) -> Expr:
    if not branches or any(len(branch) != 2 for branch in branches):
        raise ValueError("each branch of a Piecewise is a pair (value, condition)")
    result = sp.Piecewise(*((require_scalar(result), require_condition(predicate)) for result, predicate in branches))
    if result is sp.nan:
        raise ValueError("the condition of every branch is false")
    return require_real_value(result)
