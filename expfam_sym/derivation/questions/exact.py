"""Exact arithmetic on products of powers and gamma functions."""

from collections.abc import Collection, Iterable, Sequence
from itertools import permutations

import sympy as sp
from sympy.polys.matrices import DomainMatrix

from expfam_sym.derivation.convergence import drop_implied_conditions, get_margin
from expfam_sym.errors import Undecided
from expfam_sym.symbolic.arrays import Expr, depends_on, is_array
from expfam_sym.symbolic.calculus import compute_differential
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Integers
from expfam_sym.symbolic.normal_form import HYPERBOLIC, to_normal_form
from expfam_sym.symbolic.rational import collect_coefficients, count_nodes, expand_products, is_zero
from expfam_sym.symbolic.simplify import exponentiate_expression, find_shortest_form, simplify_expression

MAX_GAMMA_SHIFT = 24  # Γ(a + k)/Γ(a) is written out as a product up to this k
MAX_EXPRESSION_SIZE = 600  # nodes; simplifying a larger expression takes seconds


def compute_derivative(expr: Expr, symbol: Expr, ctx: Context) -> Expr:
    """Return the derivative in one scalar, in normal form."""
    derivative = compute_differential(expr, {symbol: sp.S.One})
    if derivative.has(sp.Derivative, sp.Subs):
        raise Undecided(f"a derivative with respect to {symbol.name.lstrip('_')} has no closed form")
    return to_normal_form(derivative, ctx)


def compute_derivative_factor(log_value: Expr, symbols: Iterable[Expr], ctx: Context) -> Expr:
    """Return P such that differentiating e^log_value once in each of `symbols` gives P · e^log_value."""
    factor = sp.S.One
    for symbol in symbols:
        factor = compute_derivative(factor, symbol, ctx) + factor * compute_derivative(log_value, symbol, ctx)
        if count_nodes(factor) > MAX_EXPRESSION_SIZE:
            factor = simplify_exactly(factor, ctx)
    return factor


def reduce_gamma_functions(expr: Expr) -> Expr:
    """Rewrite Γ and ψ at arguments that differ by integers in terms of the smallest of those arguments."""
    expr = expr.replace(sp.binomial, lambda n, k: sp.gamma(n + 1) / (sp.gamma(k + 1) * sp.gamma(n - k + 1)))
    expr = expr.replace(sp.factorial, lambda n: sp.gamma(n + 1))
    expr = expr.replace(sp.beta, lambda a, b: sp.gamma(a) * sp.gamma(b) / sp.gamma(a + b))
    expr = expr.replace(sp.besselk, _expand_half_integer_order)
    calls = {call: expand_products(call.args[-1]) for call in expr.atoms(sp.gamma, sp.polygamma)}
    replacements = {}
    for call, argument in calls.items():
        shifts = (argument - other for other in calls.values())
        shift = max(k for k in shifts if k.is_Integer and k <= MAX_GAMMA_SHIFT)
        base = argument - shift
        if isinstance(call, sp.gamma):
            replacements[call] = sp.gamma(base) * sp.Mul(*(base + k for k in range(shift)))
        else:
            order = call.args[0]
            steps = sp.Add(*((base + k) ** (-order - 1) for k in range(shift)))
            replacements[call] = sp.polygamma(order, base) + (-1) ** order * sp.factorial(order) * steps
    return expr.xreplace(replacements)


def _expand_half_integer_order(order: Expr, z: Expr) -> Expr:
    """K of half-integer order is elementary (DLMF 10.49.12)."""
    degree = abs(order) - sp.S.Half
    if not degree.is_Integer or degree > MAX_GAMMA_SHIFT:
        return sp.besselk(order, z)
    terms = (sp.binomial(degree + k, k) * sp.ff(degree, k) / (2 * z) ** k for k in range(degree + 1))
    return sp.sqrt(sp.pi / 2) / sp.sqrt(z) * sp.exp(-z) * sp.Add(*terms)


def rewrite_hyperbolic_functions(expr: Expr) -> Expr:
    return expr.replace(lambda e: isinstance(e, HYPERBOLIC), lambda e: e.rewrite(sp.exp))


def simplify_exactly(expr: Expr, ctx: Context) -> Expr:
    if count_nodes(expr) > 10 * MAX_EXPRESSION_SIZE:
        raise Undecided(f"an intermediate expression exceeds {10 * MAX_EXPRESSION_SIZE} nodes")
    reduced = reduce_gamma_functions(expr)
    forms = [simplify_expression(reduced, ctx), simplify_expression(rewrite_hyperbolic_functions(reduced), ctx)]
    if reduced.has(sp.log, sp.polygamma) and count_nodes(reduced) < MAX_EXPRESSION_SIZE:
        # Products of logarithms cancel only when expanded.
        forms.append(find_shortest_form(expand_products(to_normal_form(reduced, ctx)), ctx))
    return min(forms, key=count_nodes)


def merge_reciprocal_powers(expr: Expr) -> Expr:
    """Rewrite aᵉ b⁻ᵉ as (a/b)ᵉ for a symbolic e. The bases are positive wherever such powers are real."""

    def merge_product(product: Expr) -> Expr:
        powers = [f for f in product.args if f.is_Pow and not f.exp.is_number]
        for first, second in permutations(powers, 2):
            if first.exp + second.exp == 0 and first.base.is_Add:
                merged = sp.Pow(expand_products(first.base / second.base), first.exp, evaluate=False)
                return sp.Mul(merged, *(f for f in product.args if f not in (first, second)))
        return product

    return expr.replace(lambda e: e.is_Mul, merge_product)


def exponentiate_log(log_value: Expr, ctx: Context) -> Expr:
    """Return e^log_value as a product, with Γ(a + k)/Γ(a) written as a polynomial."""
    return reduce_gamma_functions(exponentiate_expression(log_value, ctx))


def is_identically_zero(expr: Expr, ctx: Context) -> bool:
    """Return True only if the normal form of `expr` is exactly 0."""
    if is_array(expr):
        return isinstance(simplify_expression(expr, ctx), sp.ZeroMatrix)
    reduced = to_normal_form(reduce_gamma_functions(rewrite_hyperbolic_functions(expr)), ctx)
    if is_zero(reduced) or simplify_exactly(reduced, ctx) == 0:
        return True
    # The normal form does not multiply out an exponent, so e^((a − b)²) and e^((b − a)²) differ in it.
    expanded = reduced.replace(sp.exp, lambda exponent: sp.exp(expand_products(exponent)))
    return expanded != reduced and is_zero(to_normal_form(expanded, ctx))


def require_identity(left: Expr, right: Expr, ctx: Context, description: str) -> None:
    """Raise `Undecided` unless `left` equals `right` exactly."""
    if not is_identically_zero(left - right, ctx):
        raise Undecided(f"{description} could not be confirmed by an exact identity")


def solve_linear_identity(expr: Expr, unknowns: Sequence[Expr], variables: Collection[Expr]) -> list[list[Expr]]:
    """Return a basis of the vectors (c₁, ..., c_m, c₀) for which Σ cᵢ ∂expr/∂uᵢ + c₀ expr(0) is 0 in `variables`.

    `expr` is affine in the `unknowns` u. The cᵢ are rational functions of its other symbols.
    """
    numerator = sp.together(expr).as_numer_denom()[0]
    equations = collect_coefficients(numerator, lambda e: depends_on(e, variables)).values()
    rows = [collect_coefficients(equation, lambda e: depends_on(e, unknowns)) for equation in equations]
    matrix = sp.Matrix([[row.get(column, 0) for column in (*unknowns, sp.S.One)] for row in rows])
    # With symbols for the calls and symbolic powers, the entries are rational functions, which are far faster.
    powers = {power for power in matrix.atoms(sp.Pow) if not power.exp.is_number}
    symbols = {call: sp.Dummy() for call in sorted(matrix.atoms(sp.Function) | powers, key=sp.default_sort_key)}
    basis = DomainMatrix.from_Matrix(matrix.xreplace(symbols)).to_field().nullspace().to_Matrix()
    return list(basis.xreplace({symbol: call for call, symbol in symbols.items()}).tolist())


def select_binding_conditions(conditions: Iterable[Expr], ctx: Context) -> tuple[Expr, ...]:
    """Return the strict inequalities that the domains in `ctx` do not already imply."""

    def is_implied(condition: Expr) -> bool:
        quantity = get_margin(condition)
        if is_array(quantity) or ctx.infer_sign(quantity, proved=True) != 1:
            return False
        # A proved sign allows 0, which an integer reaches at its lower bound.
        bounds = {s: d.lo for s, d in ctx.domains.items() if isinstance(d, Integers) and d.lo.is_finite}
        return bool(quantity.xreplace(bounds) != 0)

    return drop_implied_conditions(tuple(c for c in conditions if c is not sp.true and not is_implied(c)))
