"""The conditions on the known constants under which T is minimal, and therefore A strictly convex."""

from collections.abc import Iterator
from itertools import product

import sympy as sp
from mpmath import mp

from expfam_sym.derivation.family import Family
from expfam_sym.derivation.jacobian import MAX_DETERMINANT_ORDER, expand_determinant
from expfam_sym.symbolic.arrays import Entry, Expr, I, depends_on, is_array
from expfam_sym.symbolic.calculus import compute_differential, compute_gradient
from expfam_sym.symbolic.context import DIGITS, Context
from expfam_sym.symbolic.dependence import find_switching_functions
from expfam_sym.symbolic.domains import Counts, Domain, Integers, Spd
from expfam_sym.symbolic.evaluate import evaluate
from expfam_sym.symbolic.functions import positive_definite
from expfam_sym.symbolic.normal_form import factor_with_signs, to_normal_form
from expfam_sym.symbolic.rank import compute_rank
from expfam_sym.symbolic.rational import collect_coefficients, sum_by_key
from expfam_sym.symbolic.simplify import simplify_expression
from expfam_sym.symbolic.words import Word, matrix_to_terms, transpose_word, word_to_expr

MAX_SUPPORT_SIZE = 64  # support points tried in search of a full rank
RANK_RTOL = mp.mpf(10) ** (15 - DIGITS)


class _UnsupportedStructureError(Exception):
    """The dependence of T on the known constants has no explicit criterion."""


def derive_minimality_conditions(family: Family) -> tuple[Expr, ...] | None:
    """Return the conditions on the known constants under which no linear combination of T is constant.

    Returns
    -------
    tuple of Expr or None
        Empty if T is minimal for all constants. None if minimality may depend on them in a way that was not resolved.
    """
    spec = family.spec
    (x, domain), *other_variables = spec.variables.items()
    has_constants = any(depends_on(t, spec.known) for t in family.statistics)
    conditions: list[Expr] | None
    try:
        if other_variables:
            conditions = None if has_constants else []
        elif domain.shape:
            conditions = [*_derive_array_conditions(family, x, domain)]
        else:
            conditions = [*_derive_support_conditions(family, x, domain)]
            conditions += _derive_wronskian_conditions(family, x, domain) if has_constants else ()
    except _UnsupportedStructureError:
        return None
    return None if conditions is None else tuple(dict.fromkeys(conditions))


def _can_vanish(factor: Expr, ctx: Context) -> bool:
    """Return False only if `factor` has a proved sign and is nonzero at 0 and at each closed bound of its symbols."""
    if factor.is_number:
        return bool(factor == 0)
    if factor.has(sp.MatrixSymbol) or ctx.infer_sign(factor, proved=True) is None:
        return True
    symbols = sorted(factor.free_symbols & ctx.domains.keys(), key=str)
    candidates = (
        [s, *(v for v in (sp.S.Zero, d.lo, d.hi) if v.is_finite is not False and d.contains(v) is not sp.false)]
        for s in symbols
        for d in [ctx.domains[s].entry]
    )
    return any(factor.xreplace(dict(zip(symbols, values, strict=True))) == 0 for values in product(*candidates))


def _require_nonzero(expr: Expr, ctx: Context) -> Iterator[Expr]:
    """Yield `factor != 0` for each factor of the numerator that can vanish."""
    for factor, power, _ in factor_with_signs(to_normal_form(expr, ctx), ctx)[1]:
        if power > 0 and _can_vanish(factor, ctx):
            yield sp.Ne(simplify_expression(factor, ctx), 0, evaluate=False)


def _derive_support_conditions(family: Family, x: Expr, domain: Domain) -> Iterator[Expr]:
    """A support whose bounds are known constants must have enough points to separate the statistics."""
    ctx, statistics = family.context, family.statistics
    if not domain.free_symbols:
        return
    if not isinstance(domain, Integers):
        # Analytic functions that are independent on one interval are independent on all.
        if any(depends_on(u, [x]) for t in statistics for u in find_switching_functions(t)) and statistics[1:]:
            raise _UnsupportedStructureError
        return
    width = domain.hi - domain.lo
    if width.is_infinite:
        return
    with mp.workdps(DIGITS):
        point = ctx.sample_points[0]
        start, rows = evaluate(domain.lo, point), []
        for offset in range(MAX_SUPPORT_SIZE):
            rows.append([mp.one, *(evaluate(t, {**point, x: start + offset}) for t in statistics)])
            if compute_rank(list(zip(*rows, strict=True)), RANK_RTOL) > len(statistics):
                break
        else:
            raise _UnsupportedStructureError
    if ctx.infer_sign(width - offset, proved=True) != 1:
        yield sp.Ge(width, offset, evaluate=False)


def _derive_wronskian_conditions(family: Family, x: Expr, domain: Domain) -> Iterator[Expr]:
    """1, T₁, ..., T_d are linearly dependent exactly where the Wronskian of T′ is identically zero."""
    ctx, order = family.context, len(family.statistics)
    if order > (1 if domain.discrete else MAX_DETERMINANT_ORDER):
        raise _UnsupportedStructureError
    rows = [list(family.statistics)]
    for _ in range(order):
        rows.append([to_normal_form(compute_differential(entry, {x: sp.S.One}), ctx) for entry in rows[-1]])
    wronskian = to_normal_form(expand_determinant(rows[1:]), ctx)
    is_monotone = not domain.discrete or ctx.infer_sign(wronskian, proved=True) is not None
    if wronskian == 0 or wronskian.has(sp.Derivative, sp.Piecewise) or not is_monotone:
        raise _UnsupportedStructureError
    for factor, power, _ in factor_with_signs(wronskian, ctx)[1]:
        if power > 0 and not depends_on(factor, [x]):
            yield from _require_nonzero(factor, ctx)
        elif power > 0 and not _is_nonzero_function(factor, x, ctx):
            raise _UnsupportedStructureError


def _is_nonzero_function(expr: Expr, x: Expr, ctx: Context) -> bool:
    """Return True if `expr` is not the zero function of x, whatever the values of the constants."""
    if expr.free_symbols <= {x} or isinstance(expr, sp.exp):
        return bool(expr != 0)
    if expr.is_Pow or isinstance(expr, sp.Abs | sp.sign):
        return _is_nonzero_function(expr.args[0], x, ctx)
    if expr.is_Mul:
        return all(
            _is_nonzero_function(f, x, ctx) if depends_on(f, [x]) else not _can_vanish(f, ctx) for f in expr.args
        )
    if isinstance(expr, sp.Function):
        return len(expr.args) == 1 and _is_nonzero_function(compute_differential(expr.args[0], {x: sp.S.One}), x, ctx)
    if ctx.infer_sign(expr, proved=True) is not None and any(_is_nonzero_function(term, x, ctx) for term in expr.args):
        return len({ctx.infer_sign(term, proved=True) for term in expr.args}) == 1
    terms = collect_coefficients(expr, lambda e: depends_on(e, [x]))
    return all(atom.free_symbols <= {x} for atom in terms) and not all(_can_vanish(c, ctx) for c in terms.values())


def _derive_array_conditions(family: Family, x: Expr, domain: Domain) -> Iterator[Expr]:
    """Each block is a known linear map of a function of x. The maps of one function must be linearly independent."""
    ctx, known = family.context, family.spec.known
    if isinstance(domain, Counts):
        yield from _require_nonzero(domain.n, ctx)
    # A positive definite constant is invertible, so it cannot lower a rank.
    constants = [c for c, d in known.items() if not isinstance(d, Spd)]
    weights: list[tuple[Expr, Expr]] = []
    for statistic in family.statistics:
        if is_array(statistic):
            yield from _derive_rank_conditions(statistic, x, constants)
        elif len(domain.shape) == 1:
            derivative = simplify_expression(Entry(compute_gradient(statistic, x, ctx), I), ctx)
            weight, function = derivative.as_independent(x, as_Add=False)
            # A known location, as in (x − c)ᵀ(x − c), does not make the statistic constant.
            if depends_on(function, constants) and not _is_location_shift(function, x, constants, ctx):
                raise _UnsupportedStructureError
            weights.append((function, weight))
        elif depends_on(statistic, constants):
            raise _UnsupportedStructureError
    for function in sum_by_key(weights):
        columns = [weight for f, weight in weights if f == function]
        if not any(depends_on(column, constants) for column in columns):
            continue
        if len(columns) > MAX_DETERMINANT_ORDER or (function == 1 and any(map(is_array, family.statistics))):
            raise _UnsupportedStructureError
        gram = [[to_normal_form(sp.Sum(a * b, (I, 1, x.rows)), ctx) for a in columns] for b in columns]
        yield from _require_nonzero(expand_determinant(gram), ctx)
    has_unweighted_sum = any(function == 1 for function, _ in weights)
    if has_unweighted_sum and any(is_array(t) and depends_on(t, constants) for t in family.statistics):
        raise _UnsupportedStructureError


def _is_location_shift(derivative: Expr, x: Expr, constants: list[Expr], ctx: Context) -> bool:
    return not depends_on(to_normal_form(compute_differential(derivative, {x: x}), ctx), constants)


def _derive_rank_conditions(statistic: Expr, x: Expr, constants: list[Expr]) -> Iterator[Expr]:
    """T = L t(x) R is minimal if t is, L has full row rank and R has full column rank."""
    words = [word for word in matrix_to_terms(statistic) if depends_on(word_to_expr(word, statistic.rows), [x])]
    if not any(depends_on(word_to_expr(word), constants) for word in words):
        return
    if len(words) > 1:
        # The expansion of (x − c)(x − c)ᵀ: its term of highest degree has no constant.
        if depends_on(word_to_expr(max(words, key=lambda word: sum(letter.base == x for letter in word))), constants):
            raise _UnsupportedStructureError
        return
    (word,) = words
    indices = [index for index, letter in enumerate(word) if depends_on(letter.base, [x])]
    left, right = word[: indices[0]], word[indices[-1] + 1 :]
    if depends_on(word_to_expr(word[indices[0] : indices[-1] + 1]), constants):
        raise _UnsupportedStructureError
    sides: tuple[Word, Word] = left, transpose_word(right)
    for side in sides:
        if side and depends_on(word_to_expr(side), constants):
            yield positive_definite(word_to_expr((*side, *transpose_word(side))))
