"""Match an integrand in a vector or matrix with the table, by reading its logarithm term by term."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import sympy as sp

from expfam_sym.derivation.reduction.matching import Match
from expfam_sym.derivation.reduction.table import NATURALS
from expfam_sym.symbolic.arrays import Each, Entry, Expr, Stacked, get_shape
from expfam_sym.symbolic.domains import POSITIVE, REALS, Counts, Domain, Power, Simplex, Spd, Sphere
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.arrays import get_unused_index
from expfam_sym.symbolic.exact.field import Element, Kind, Sign
from expfam_sym.symbolic.exact.powers import exponentiate
from expfam_sym.symbolic.words import Word, terms_to_matrix, transpose_word, word_to_expr


@dataclass
class ArrayTerms:
    """The terms of a logarithm that depend on the array x, by kind."""

    index: Expr
    entry_sum: Element  # f(xᵢ), of the term Σᵢ f(xᵢ)
    upper: Expr | None = None  # the upper limit of that sum
    traces: list[tuple[Word, Element]] = field(default_factory=list)
    others: list[tuple[Element, Element]] = field(default_factory=list)


def sort_terms(logarithm: Element, x: Expr, algebra: ExactAlgebra) -> ArrayTerms:
    index = get_unused_index(logarithm.symbols)
    terms = ArrayTerms(index, algebra.field.make_number(0))
    for atom, coefficient in logarithm.separate([x]):
        generator = atom.generator
        if x not in atom.symbols:
            continue
        if generator is not None and generator.kind is Kind.TRACE:
            terms.traces.append((generator.label, coefficient))
        elif generator is not None and generator.kind is Kind.SUM and generator.label == index:
            terms.entry_sum += generator.arguments[0] * coefficient
            terms.upper = generator.expr.limits[0][2]
        else:
            terms.others.append((atom, coefficient))
    return terms


def _get_coefficient(pairs: list[tuple[Element, Element]], atom: Element) -> Element:
    return sum((coefficient for candidate, coefficient in pairs if not candidate - atom), atom * 0)


def generate_array_matches(terms: ArrayTerms, x: Expr, domain: Domain, algebra: ExactAlgebra) -> Iterator[Match]:
    """Yield the rows that may be proportional to the integrand."""
    if isinstance(domain, Spd):
        yield from _match_wishart(terms, x, algebra)
    elif isinstance(domain, Sphere):
        for atom, coefficient in terms.others[:1]:
            if (square := atom.expr).is_Pow and square.exp == 2:
                axis = _compute_slope(sort_terms(algebra.convert(square.base), x, algebra), x, algebra)
                yield "axial_sphere", (axis, coefficient.expr)
        yield "sphere", (_compute_slope(terms, x, algebra),)
    elif isinstance(domain, Power) and domain.base == REALS:
        yield from _match_gaussian(terms, x, algebra)
        yield from _match_matrix_t(terms, x, algebra)
    elif isinstance(domain, Simplex) or (isinstance(domain, Power) and domain.base == POSITIVE):
        powers, last = _read_coefficients(terms, x, algebra, is_logarithmic=True)
        shapes = _make_vector(terms, x, (powers + 1).expr, (last + 1).expr)
        if isinstance(domain, Simplex):
            yield "dirichlet", (shapes,)
        elif len(terms.others) == 1:
            yield "inverted_dirichlet", (shapes, (-terms.others[0][1]).expr)
    elif isinstance(domain, Counts) or domain.entry == NATURALS:
        weights = _make_vector(terms, x, *(exponentiate(c).expr for c in _read_coefficients(terms, x, algebra)))
        if isinstance(domain, Counts):
            yield from [("categorical", (weights,))] if domain.n == 1 else []
            yield "multinomial", (weights, domain.n)
            return
        count = algebra.convert(sp.Sum(Entry(x, terms.index), (terms.index, 1, x.rows)))
        for atom, _ in terms.others:
            if atom.generator is not None and atom.generator.label is sp.loggamma:
                yield "negative_multinomial", (weights, (atom.generator.arguments[0] - count).expr)


def _read_coefficients(
    terms: ArrayTerms, x: Expr, algebra: ExactAlgebra, is_logarithmic: bool = False
) -> tuple[Element, Element]:
    """Return the coefficient of xᵢ, or of its logarithm, in the sum; and that of the last entry outside it."""
    convert = algebra.take_logarithm if is_logarithmic else algebra.convert
    inside = _get_coefficient(terms.entry_sum.separate([x]), convert(Entry(x, terms.index)))
    return inside, _get_coefficient(terms.others, convert(Entry(x, x.rows)))


def _make_vector(terms: ArrayTerms, x: Expr, entry: Expr, last: Expr) -> Expr:
    if terms.upper in (None, x.rows):
        return Each(entry, (terms.index, 1, x.rows))
    return Stacked(Each(entry, (terms.index, 1, x.rows - 1)), last)


def _rotate_to(word: Word, x: Expr, is_transposed: bool) -> Word | None:
    """Return the rest of a trace's word, once it starts with x or its transpose."""
    for candidate in (word, transpose_word(word)):
        for position, letter in enumerate(candidate):
            if letter.base == x and (letter.symmetric or letter.transposed == is_transposed):
                return candidate[position + 1 :] + candidate[:position]
    return None


def _add_matrices(terms: list[Expr], shape: tuple[Expr, ...]) -> Expr:
    return sp.ZeroMatrix(*shape) if not terms else terms[0] if len(terms) == 1 else sp.MatAdd(*terms)


def _compute_slope(terms: ArrayTerms, x: Expr, algebra: ExactAlgebra) -> Expr:
    """Return the B for which the terms that are linear in x make ⟨B, x⟩."""
    parts = [
        word_to_expr(_rotate_to(word, x, is_transposed=True) or (), x.rows, coefficient.expr)
        for word, coefficient in terms.traces
        if sum(letter.base == x for letter in word) == 1
    ]
    if len(get_shape(x)) == 1:
        slope = _read_coefficients(terms, x, algebra)[0]
        vectors = (pair for pair in slope.separate([terms.index]) if pair[1])
        parts += [sp.MatMul(c.expr, Each(entry.expr, (terms.index, 1, x.rows))) for entry, c in vectors]
    return _add_matrices(parts, x.shape)


def _match_gaussian(terms: ArrayTerms, x: Expr, algebra: ExactAlgebra) -> Iterator[Match]:
    """Read ⟨B, X⟩ − tr(Xᵀ L X R)/2."""
    sides: list[tuple[Word, Word, Element]] = []
    for word, coefficient in terms.traces:
        rest = _rotate_to(word, x, is_transposed=True) or ()
        for position in (i for i, letter in enumerate(rest) if letter.base == x):
            sides.append((rest[:position], rest[position + 1 :], -2 * coefficient))
    slope = _compute_slope(terms, x, algebra)
    if len(get_shape(x)) == 1:
        square = _get_coefficient(terms.entry_sum.separate([x]), algebra.convert(Entry(x, terms.index)) ** 2)
        sides += [((), (), -2 * square)] if square and terms.index not in square.symbols else []
        yield "vector_gaussian", (slope, _symmetrize_words([(left, c) for left, _, c in sides], x.rows))
        return
    for fixed in (0, 1):
        pairs = [((right, left) if fixed else (left, right), c) for left, right, c in sides]
        if len({words[0] for words, _ in pairs}) == 1:
            matrix = word_to_expr(pairs[0][0][0], x.shape[fixed])
            sign = {Sign.POSITIVE: 1, Sign.NEGATIVE: -1}.get(algebra.arrays.get_definiteness(matrix), 0)
            other = _symmetrize_words([(words[1], c * sign) for words, c in pairs], x.shape[1 - fixed])
            matrices = (other, sign * matrix) if fixed else (sign * matrix, other)
            yield from [("matrix_gaussian", (slope, *matrices, sp.S(not fixed)))] if sign else []


def _match_matrix_t(terms: ArrayTerms, x: Expr, algebra: ExactAlgebra) -> Iterator[Match]:
    """Read −a·log det(S + L (Z − M) R (Z − M)ᵀ), where Z is x or its transpose."""
    for atom, coefficient in terms.others[:1]:
        for determinant in atom.expr.atoms(sp.Determinant):
            summands = algebra.arrays.words.to_terms(determinant.arg)
            positions = {word: [i for i, letter in enumerate(word) if letter.base == x] for word in summands}
            squares = [word for word, indices in positions.items() if len(indices) == 2]
            if len(squares) != 1:
                continue
            (square,), (first, second) = squares, positions[squares[0]]
            z, prefix = square[first], square[:second]
            left = word_to_expr(square[:first], z.shape[0], summands[square])
            right = word_to_expr(square[first + 1 : second], z.shape[1])
            linear = (word for word in summands if word[:second] == prefix and word != square)
            center = _add_matrices(
                [word_to_expr(transpose_word(w[second:]), z.shape[0], -summands[w] / summands[square]) for w in linear],
                z.shape,
            )
            remainder = algebra.arrays.words.to_terms(
                determinant.arg - left * (z.expr - center) * right * (z.expr - center).T
            )
            offset = terms_to_matrix(remainder, determinant.arg.shape)
            yield "matrix_t", ((-coefficient).expr, center, offset, left, right, sp.S(z.transposed))


def _symmetrize_words(terms: list[tuple[Word, Element]], size: Expr) -> Expr:
    halves: dict[Word, Element] = {}
    for word, coefficient in terms:
        for image in (word, transpose_word(word)):
            halves[image] = coefficient / 2 + halves.get(image, 0)
    return _add_matrices([word_to_expr(word, size, c.expr) for word, c in halves.items() if c], (size, size))


def _match_wishart(terms: ArrayTerms, x: Expr, algebra: ExactAlgebra) -> Iterator[Match]:
    powers = {-1 if letter.inverted else 1 for word, _ in terms.traces for letter in word if letter.base == x}
    if len(powers) == 1:
        (power,) = powers
        rate = _symmetrize_words([(_rotate_to(word, x, False) or (), -c) for word, c in terms.traces], x.rows)
        exponent = _get_coefficient(terms.others, algebra.take_logarithm(sp.Determinant(x)))
        yield "wishart", (((exponent + algebra.convert((x.rows + 1) / 2)) * power).expr, rate, sp.Integer(power))
