"""Sort the terms of a log-density by what they depend on."""

from collections.abc import Collection
from dataclasses import dataclass, field

import sympy as sp

from expfam_sym.symbolic.arrays import Each, Entry, Expr, I, depends_on
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.kronecker import make_kronecker, make_vec
from expfam_sym.symbolic.normal_form import factor_expression, to_normal_form
from expfam_sym.symbolic.rational import LinearCombination, collect_coefficients, sum_by_key, sum_terms
from expfam_sym.symbolic.words import (
    Letter,
    Word,
    Words,
    get_sort_key,
    matrix_to_word,
    symmetrize_terms,
    terms_to_matrix,
    transpose_word,
    word_to_expr,
)


@dataclass
class Terms:
    """A log-density as Σ statistic · coefficient + `constant` + Σ `mixed`.

    No statistic depends on a parameter, and no coefficient on a variable.
    """

    scalars: LinearCombination = field(default_factory=dict)
    # By the length of a sum over the index I: {function of x[I]: its coefficient at I}.
    indexed: dict[Expr, LinearCombination] = field(default_factory=dict)
    # {word in the variables: its partner in the inner product}
    words: dict[Word, Words] = field(default_factory=dict)
    constant: Expr = sp.S.Zero
    mixed: list[Expr] = field(default_factory=list)

    def list_pairs(self) -> list[tuple[Expr, Expr]]:
        """Return each statistic with its coefficient, as scalars, vectors or matrices."""
        array_pairs = [
            (Each(t, (I, 1, n)), Each(c, (I, 1, n))) for n, group in self.indexed.items() for t, c in group.items()
        ]
        array_pairs += [
            (t := word_to_expr(word), terms_to_matrix(partner, t.shape)) for word, partner in self.words.items()
        ]
        return [*array_pairs, *self.scalars.items()]


def sort_terms(
    expr: Expr, variables: Collection[Expr], parameters: Collection[Expr], ctx: Context, expand: bool = False
) -> Terms:
    """Group the terms of `expr` by statistic.

    Unless `expand` is set, a power that is free of the parameters, such as (x − m)² for a known m, is one statistic.
    """

    def is_varying(e: Expr) -> bool:
        return depends_on(e, variables)

    def collect_terms(e: Expr) -> LinearCombination:
        return collect_coefficients(e, is_varying, lambda power: not expand and not depends_on(power, parameters))

    def expand_factors(atom: Expr) -> Expr:
        factors = sp.Mul.make_args(atom)
        return sp.Mul(
            *(_apply_addition_formula(f, variables, ctx) if expand or depends_on(f, parameters) else f for f in factors)
        )

    def split_trace(factor: Expr) -> tuple[Word, Word] | None:
        if not isinstance(factor, sp.Trace):
            return _split_outer_product(factor, variables, parameters)
        word = matrix_to_word(factor.arg)
        return split_trace_word(word, variables, parameters) or _split_kronecker(word, variables, parameters)

    terms = collect_terms(expr)
    for _ in range(2):
        terms = sum_by_key(
            (a, c * d) for atom, c in terms.items() for a, d in collect_terms(expand_factors(atom)).items()
        )
    result = Terms(constant=terms.pop(sp.S.One, sp.S.Zero))
    scalars, indexed, words = [], [], []
    for atom, c in terms.items():
        shared = [f for f in sp.Mul.make_args(atom) if depends_on(f, parameters)]
        # A scalar variable that multiplies a trace belongs to its statistic.
        if len(shared) == 2 and all(isinstance(factor, sp.Trace) for factor in shared):
            shared = [sp.Mul(*shared)]
        scale = atom / shared[0] if len(shared) == 1 else None
        if not shared:
            scalars.append((atom, c))
        elif scale == 1 and isinstance(shared[0], sp.Sum) and (cut := _split_sum(shared[0], variables, parameters)):
            indexed.append((cut[:2], c * cut[2]))
        elif scale is None or not (word_pair := split_trace(shared[0])):
            result.mixed.append(atom * c)
        elif scale == 1:
            words.append((word_pair, c))
        else:
            statistic = Letter(word_to_expr(word_pair[0], None, scale), word_pair[0] == transpose_word(word_pair[0]))
            words.append((((statistic,), word_pair[1]), c))
    result.scalars = sum_by_key(scalars)
    for (n, body), c in sum_by_key(indexed).items():
        result.indexed.setdefault(n, {})[body] = c
    for (statistic, partner), c in sum_by_key(words).items():
        result.words.setdefault(statistic, {})[partner] = c
    _absorb_scalar_statistics(result, variables, parameters)
    return result


def _apply_addition_formula(factor: Expr, variables: Collection[Expr], ctx: Context) -> Expr:
    """Rewrite a function of x + a in products of functions of x and of a, if there is such an identity."""
    if isinstance(factor, sp.exp) or (factor.is_Pow and depends_on(factor.exp, variables)):
        base, exponent = factor.as_base_exp()
        return sp.Mul(
            *(base ** (a * c) for a, c in collect_coefficients(exponent, lambda e: depends_on(e, variables)).items())
        )
    if factor.is_Pow:
        base = _apply_addition_formula(factor.base, variables, ctx)
        if factor.exp.is_Integer and factor.exp > 0:
            return base**factor.exp
        return to_normal_form(factor_expression(base, ctx) ** factor.exp, ctx)
    if isinstance(factor, sp.sin | sp.cos | sp.sinh | sp.cosh):
        terms = collect_coefficients(factor.args[0], lambda e: depends_on(e, variables))
        shift = terms.pop(sp.S.One, sp.S.Zero)
        a, b = sp.Dummy(), sp.Dummy()
        return sp.expand_trig(factor.func(a + b)).xreplace({a: sum_terms(terms), b: shift})
    return factor


def _split_sum(atom: Expr, variables: Collection[Expr], parameters: Collection[Expr]) -> tuple[Expr, Expr, Expr] | None:
    """Return the length, the statistic and the coefficient of Σᵢ t(xᵢ) cᵢ."""
    (i, lo, hi), *other_limits = atom.limits
    factors = sp.Mul.make_args(atom.function)
    statistic = sp.Mul(*(f for f in factors if depends_on(f, variables)))
    if other_limits or i != I or lo != 1 or depends_on(statistic, parameters) or depends_on(hi, variables):
        return None
    return hi, statistic, sp.Mul(*(f for f in factors if not depends_on(f, variables)))


def split_trace_word(word: Word, variables: Collection[Expr], parameters: Collection[Expr]) -> tuple[Word, Word] | None:
    """Return words T and θ with tr(word) = ⟨θ, T⟩. A known matrix joins θ, unless it makes T smaller."""
    for start in range(len(word)):
        rotated = word[start:] + word[:start]
        parameter_indices = [i for i, letter in enumerate(rotated) if depends_on(letter.base, parameters)]
        if parameter_indices[0] != 0 or any(
            depends_on(letter.base, variables) for letter in rotated[: parameter_indices[-1] + 1]
        ):
            continue
        lo, hi = 0, parameter_indices[-1] + 1
        while rotated[hi].square and not depends_on(rotated[hi].base, variables):
            hi += 1
        while rotated[lo - 1].square and not depends_on(rotated[lo - 1].base, variables):
            lo -= 1
        statistic, partner = (
            rotated[hi : len(rotated) + lo],
            transpose_word(rotated[len(rotated) + lo :] + rotated[:hi]),
        )
        # Of T and its transpose, a column is taken before a row, and otherwise the one that sorts first.
        direct_key = statistic[0].shape[0] == 1, get_sort_key(statistic)
        transposed_key = statistic[-1].shape[1] == 1, get_sort_key(transpose_word(statistic))
        if direct_key > transposed_key:
            return transpose_word(statistic), transpose_word(partner)
        return statistic, partner
    return None


def _split_outer_product(
    product: Expr, variables: Collection[Expr], parameters: Collection[Expr]
) -> tuple[Word, Word] | None:
    """Return the words T and θ of (aᵀx)(bᵀy) = ⟨abᵀ, xyᵀ⟩. A numeric size is left to the expansion in entries."""
    traces = [product.base] * 2 if product.is_Pow and product.exp == 2 else sp.Mul.make_args(product)
    if len(traces) != 2 or not all(isinstance(trace, sp.Trace) for trace in traces):
        return None
    cuts = [cut for trace in traces if (cut := split_trace_word(matrix_to_word(trace.arg), variables, parameters))]
    if len(cuts) != 2 or any(statistic[-1].shape[1] != 1 or statistic[0].shape[0].is_number for statistic, _ in cuts):
        return None
    (x, a), (y, b) = sorted(cuts, key=lambda cut: get_sort_key(cut[0]))
    return x + transpose_word(y), a + transpose_word(b)


def _split_kronecker(word: Word, variables: Collection[Expr], parameters: Collection[Expr]) -> tuple[Word, Word] | None:
    """Return the words T and θ of tr(Xᵀ L X R) = ⟨Rᵀ ⊗ L, vec(X) vec(X)ᵀ⟩, for a matrix X of symbolic size."""
    indices = [index for index, letter in enumerate(word) if depends_on(letter.base, variables)]
    if len(indices) != 2 or word[indices[0]] != word[indices[1]].T or word[indices[0]].symmetric:
        return None
    start, end = indices if word[indices[0]].transposed else indices[::-1]
    rotated, matrix = word[start:] + word[:start], word[end].expr
    left, right = rotated[1 : (end - start) % len(word)], rotated[(end - start) % len(word) + 1 :]
    if (matrix.rows * matrix.cols).is_number or depends_on(matrix, parameters):
        return None
    vector, kronecker = (
        Letter(make_vec(matrix)),
        make_kronecker(word_to_expr(transpose_word(right)), word_to_expr(left)),
    )
    return (vector, vector.T), (Letter(kronecker, left == transpose_word(left) and right == transpose_word(right)),)


def _absorb_scalar_statistics(terms: Terms, variables: Collection[Expr], parameters: Collection[Expr]) -> None:
    """Merge each scalar statistic that is a linear function of an array statistic into that one."""
    for atom, c in list(terms.scalars.items()):
        if (
            isinstance(atom, sp.Sum)
            and (cut := _split_sum(atom, variables, parameters))
            and cut[1] in terms.indexed.get(cut[0], {})
        ):
            terms.indexed[cut[0]][cut[1]] += c * cut[2]
            del terms.scalars[atom]
        elif (
            isinstance(atom, Entry)
            and len(atom.args) == 2
            and Entry(atom.args[0], I) in terms.indexed.get(atom.args[0].rows, {})
        ):
            terms.indexed[atom.args[0].rows][Entry(atom.args[0], I)] += c * sp.KroneckerDelta(I, atom.args[1])
            del terms.scalars[atom]
        elif (
            isinstance(atom, sp.Trace)
            and depends_on(c, parameters)
            and (word_pair := _match_statistic(matrix_to_word(atom.arg), terms.words, variables))
        ):
            partner = terms.words[word_pair[0]]
            partner[word_pair[1]] = partner.get(word_pair[1], 0) + c
            del terms.scalars[atom]
    for statistic, partner in terms.words.items():
        if statistic == transpose_word(statistic):
            terms.words[statistic] = symmetrize_terms(partner)


def _match_statistic(word: Word, statistics: Collection[Word], variables: Collection[Expr]) -> tuple[Word, Word] | None:
    """Return one of `statistics`, T, and a word θ with tr(word) = ⟨θ, T⟩."""
    for image in (word, transpose_word(word)):
        for rotated in (image[i:] + image[:i] for i in range(len(image))):
            for statistic in statistics:
                rest = rotated[len(statistic) :]
                if rotated[: len(statistic)] == statistic and not any(depends_on(x.base, variables) for x in rest):
                    return statistic, transpose_word(rest)
    return None
