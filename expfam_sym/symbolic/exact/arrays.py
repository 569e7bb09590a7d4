"""Entries, sums over an index, traces and determinants as field elements."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import permutations
from typing import Protocol

import sympy as sp

from expfam_sym.symbolic import words
from expfam_sym.symbolic.arrays import Entry, Expr, Stacked, Symmetric, get_shape, substitute_indices
from expfam_sym.symbolic.domains import Counts, Domain, Simplex, Spd, Sphere
from expfam_sym.symbolic.exact.field import Bound, Element, Field, Generator, Kind, Sign, UnprovedError
from expfam_sym.symbolic.exact.logarithms import take_logarithm
from expfam_sym.symbolic.exact.signs import add_signs, assume_sign, get_sign, multiply_signs, raise_sign
from expfam_sym.symbolic.words import Word

MAX_ELIMINATED_SIZE = 12


class Converter(Protocol):
    """What the array rules need from `ExactAlgebra`."""

    field: Field
    domains: Mapping[Expr, Domain]
    cache: dict[Expr, Element]

    def convert(self, expr: Expr) -> Element: ...
    def get_sign(self, expr: Expr) -> Sign: ...
    def generate_bounds(self, domain: Domain) -> Iterator[Bound]: ...
    def make_opaque(self, expr: Expr) -> Element: ...


@cache
def get_index(position: int) -> Expr:
    """Return the canonical index of the sums at one depth. It is at least 1."""
    return sp.Symbol(f"_n{position}", integer=True, positive=True)


def get_unused_index(symbols: frozenset[Expr] | set[Expr]) -> Expr:
    return next(index for index in map(get_index, range(len(symbols) + 1)) if index not in symbols)


class ArrayRules:
    def __init__(self, converter: Converter) -> None:
        self.converter, self.field = converter, converter.field
        self.words = words.MatrixAlgebra(lambda c: converter.convert(c).expr, lambda array: array, self._make_trace)
        self.definite: dict[Expr, Sign] = {}  # by matrix, where a condition gives its definiteness
        self.positive_vectors: list[Expr] = []
        self.lengths = {length for domain in converter.domains.values() for length in domain.shape}

    def convert_entry(self, entry: Expr) -> Element:
        array, *indices = entry.args
        elements = [self.converter.convert(index) for index in indices]
        if isinstance(array, Stacked):
            head, last = array.args
            if not elements[0] - self.converter.convert(array.rows):
                return self.converter.convert(last)
            if get_sign(self.converter.convert(array.rows) - elements[0]) is Sign.POSITIVE:
                return self.converter.convert(Entry(head, indices[0]))
        elif not isinstance(array, sp.MatrixSymbol):
            terms = self.words.to_terms(array)
            simpler = sp.Add(*(c * Entry(words.word_to_expr(word, array.rows), *indices) for word, c in terms.items()))
            if simpler != entry:
                return self.converter.convert(simpler)
        elif (last := self._eliminate_last_entry(array, elements[0])) is not None:
            return last
        if isinstance(array, Symmetric):
            elements.sort(key=lambda element: element.key)
        key = (Entry, array, *(element.key for element in elements))
        if key not in self.field.elements:
            self._add_entry(key, array, elements)
        return self.field.elements[key]

    def _eliminate_last_entry(self, vector: Expr, index: Element) -> Element | None:
        """Write the last entry of a short vector with a fixed total through the others."""
        domain = self.converter.domains.get(vector)
        if not (isinstance(domain, Simplex | Counts) and index.integer == domain.k and domain.k <= MAX_ELIMINATED_SIZE):
            return None
        total = domain.n if isinstance(domain, Counts) else sp.S.One
        last = self.converter.convert(total - sp.Add(*(Entry(vector, i) for i in range(1, domain.k))))
        assume_sign(last, Sign.NONNEGATIVE if domain.discrete else Sign.POSITIVE)
        return last

    def _add_entry(self, key: tuple[object, ...], array: Expr, indices: list[Element]) -> None:
        domain = self.converter.domains.get(array)
        bounds = list(self.converter.generate_bounds(domain.entry)) if domain else []
        if isinstance(domain, Spd) and not indices[0] - indices[1]:
            bounds = [Bound(self.field.make_number(0))]
        if isinstance(domain, Sphere):
            bounds = [Bound(bound.value, bound.is_upper, is_strict=False) for bound in bounds]
        symbols = frozenset(array.free_symbols).union(*(index.symbols for index in indices))
        entry = Entry(array, *(index.expr for index in indices))
        self.field.add_generator(key, Generator(Kind.SYMBOL, lambda: entry, symbols, compute_bounds=lambda: bounds))
        for vector in self.positive_vectors:
            if array in vector.free_symbols and get_shape(vector) == get_shape(array):
                assume_sign(self.converter.convert(Entry(vector, indices[0].expr)), Sign.POSITIVE)

    def convert_sum(self, body: Expr, index: Expr, lower: Expr, upper: Expr) -> Element:
        """Sum each monomial in the index. Ranges that differ by one term are brought to the same upper limit."""
        if not (lower.is_Integer and lower >= 0):
            return self.converter.make_opaque(sp.Sum(body, (index, lower, upper)))

        def get_term(position: Expr) -> Element:
            return self.converter.convert(substitute_indices(body, {index: position}))

        # An empty range is fine, but one that runs backwards would not sum to the difference of its neighbours.
        if upper != sp.oo and Sign.NEGATIVE in self.converter.get_sign(upper - lower + 1):
            raise UnprovedError(f"the range from {lower} to {upper} is not proved to be in order")
        is_nonempty = upper == sp.oo or Sign.NEGATIVE not in self.converter.get_sign(upper - lower)
        if lower == 0 and is_nonempty:
            return get_term(lower) + self.convert_sum(body, index, sp.S.One, upper)
        stacked = [e for e in body.atoms(Entry) if isinstance(e.args[0], Stacked) and e.args[1] == index]
        is_stacked = any(entry.args[0].rows == upper for entry in stacked)
        if upper != sp.oo and is_nonempty and (is_stacked or upper - 1 in self.lengths):
            return self.convert_sum(body, index, lower, upper - 1) + get_term(upper)
        if lower == 0 or is_stacked:
            return self.converter.make_opaque(sp.Sum(body, (index, lower, upper)))
        if heads := {e: Entry(e.args[0].args[0], index) for e in stacked if e.args[0].rows == upper + 1}:
            return self.convert_sum(body.xreplace(heads), index, lower, upper)
        if upper not in self.lengths and upper + 1 in self.lengths:
            return self._sum_monomials(body, index, lower, upper + 1) - get_term(upper + 1)
        return self._sum_monomials(body, index, lower, upper)

    def _sum_monomials(self, body: Expr, index: Expr, lower: Expr, upper: Expr) -> Element:
        canonical = get_unused_index((body.free_symbols - {index}) | upper.free_symbols)
        element = self.converter.convert(substitute_indices(body, {index: canonical}))
        # The terms of an infinite sum need not converge one by one.
        pairs = [(element, element * 0 + 1)] if upper == sp.oo else element.separate([canonical])
        total = element * 0
        for monomial, coefficient in pairs:
            total += coefficient * self._make_sum(monomial, canonical, lower, upper)
        if Sign.NONZERO not in (sign := get_sign(element)):
            is_nonempty = upper == sp.oo or Sign.NEGATIVE not in self.converter.get_sign(upper - lower)
            assume_sign(total, sign if is_nonempty else sign | Sign.ZERO)
        return total

    def _make_sum(self, monomial: Element, index: Expr, lower: Expr, upper: Expr) -> Element:
        convert = self.converter.convert
        if index not in monomial.symbols:
            return monomial * convert(upper - lower + 1)
        if index != get_unused_index((monomial.symbols - {index}) | upper.free_symbols):
            return self._sum_monomials(monomial.expr, index, lower, upper)
        entries = [f.generator.expr for f, power in monomial.factors[1] if f.generator for _ in range(power)]
        is_plain = len(entries) == sum(abs(power) for _, power in monomial.factors[1]) and monomial.factors[0] == 1
        is_plain = is_plain and lower == 1 and all(isinstance(e, Entry) and e.args[1:] == (index,) for e in entries)
        if is_plain and (value := self._apply_constraints([entry.args[0] for entry in entries], upper)) is not None:
            return value
        symbols = (monomial.symbols - {index}) | upper.free_symbols
        generator = Generator(
            Kind.SUM, lambda: sp.Sum(monomial.expr, (index, lower, upper)), symbols, (monomial,), index
        )
        total = self.field.add_generator((Kind.SUM, monomial.key, lower, upper), generator)
        if Sign.NONZERO not in (sign := get_sign(monomial)):
            is_nonempty = upper == sp.oo or Sign.NEGATIVE not in self.converter.get_sign(upper - lower)
            assume_sign(total, sign if is_nonempty else sign | Sign.ZERO)
        return total

    def _apply_constraints(self, vectors: list[Expr], upper: Expr) -> Element | None:
        """Return the sum of the products of the entries of `vectors`, where a domain or a trace gives it."""
        first, domain = vectors[0], self.converter.domains.get(vectors[0])
        if any(isinstance(vector, Stacked) or vector.free_symbols & {get_index(0), get_index(1)} for vector in vectors):
            return None
        if len(vectors) == 2 and not all(v.is_symbol for v in vectors) and first.rows == vectors[1].rows == upper:
            return self.converter.convert(sp.Trace(sp.MatMul(sp.Transpose(first), vectors[1])))
        is_linear = isinstance(domain, Simplex | Counts) and len(vectors) == 1
        if not (is_linear or (isinstance(domain, Sphere) and vectors == [first, first])):
            return None
        total = domain.n if isinstance(domain, Counts) else sp.S.One
        if upper == first.rows - 1:
            return self.converter.convert(total - Entry(first, first.rows) ** len(vectors))
        return self.converter.convert(total) if upper == first.rows else None

    def convert_trace(self, matrix: Expr) -> Element:
        return self.converter.convert(self.words.compute_trace(matrix))

    def _make_trace(self, word: Word) -> Expr:
        """Register the trace of an irreducible word, and return it as an expression."""
        trace = sp.Trace(words.word_to_expr(word))
        if trace in self.converter.cache:
            return trace
        if len(word) == 2 and word[1].shape[1] == 1 and not word[1].transposed and word[0].transposed:
            index = get_unused_index(trace.free_symbols)
            product = Entry(word[0].base, index) * Entry(word[1].base, index)
            self.converter.cache[trace] = self.convert_sum(product, index, sp.S.One, word[1].shape[0])
            return trace
        generator = Generator(Kind.TRACE, lambda: trace, frozenset(trace.free_symbols), label=word)
        value = self.converter.cache[trace] = self.field.add_generator((Kind.TRACE, word), generator)
        for start in range(len(word)):
            assume_sign(value, self._get_word_sign(word[start:] + word[:start]) | Sign.ZERO)
        return trace

    def split_determinant(self, matrix: Expr) -> tuple[Sign, Element]:
        """Return the sign of a determinant, and the logarithm of its absolute value."""
        scale, word = self.words.to_scaled_word(matrix)
        factor, sign, logarithm = self.converter.convert(scale), Sign.POSITIVE, self.field.make_number(0)
        for letter in word:
            definiteness = self._get_letter_sign(letter)
            base = -letter.base if definiteness is Sign.NEGATIVE else letter.base
            determinant = self.converter.make_opaque(sp.Determinant(base))
            if definiteness in (Sign.POSITIVE, Sign.NEGATIVE):
                assume_sign(determinant, Sign.POSITIVE)
                factor = -factor if definiteness is Sign.NEGATIVE else factor
            elif len(word) == 1 and get_sign(factor) is Sign.POSITIVE and self._is_shifted_square(matrix):
                assume_sign(determinant, Sign.POSITIVE)
            elif get_sign(determinant) is not Sign.POSITIVE:
                sign = Sign.ANY
            logarithm += take_logarithm(determinant) * (-1 if letter.inverted else 1)
        size = self.converter.convert(matrix.rows)
        power = size.integer if size.integer is not None else 1
        scale_sign = get_sign(factor)
        scale_sign = raise_sign(scale_sign, power) if size.integer or Sign.NEGATIVE not in scale_sign else Sign.ANY
        return multiply_signs(sign, scale_sign), logarithm + size * take_logarithm(factor)

    def _is_shifted_square(self, matrix: Expr) -> bool:
        """Recognise S + A R Aᵀ and I + L A R Aᵀ, for L, R, S ≻ 0, before A is multiplied out. Both have det > 0."""
        for shift, product in permutations(matrix.args) if matrix.is_MatAdd and len(matrix.args) == 2 else ():
            scale, factors = product.as_coeff_matrices() if product.is_MatMul else (sp.S.One, [])
            for first in range(min(2 if shift.is_Identity else 1, len(factors) - 1)):
                a, *middle, last = factors[first:]
                if len(middle) > 1 or self.words.to_terms(sp.Transpose(a) - last):
                    continue
                signs = {
                    self.converter.get_sign(scale),
                    *map(self.get_definiteness, (shift, *factors[:first], *middle)),
                }
                if signs == {Sign.POSITIVE}:
                    return True
        return False

    def get_definiteness(self, matrix: Expr) -> Sign:
        """Return the signs that vᵀ M v may take for v ≠ 0. They are known only for a symmetric M."""
        terms = self.words.to_terms(matrix)
        sign = add_signs(multiply_signs(self.converter.get_sign(c), self._get_word_sign(w)) for w, c in terms.items())
        if len(terms) > 1 or Sign.ZERO in sign:
            scale, word = self.words.to_scaled_word(matrix)
            if len(word) == 1 and word[0].base in self.definite:
                return multiply_signs(self.converter.get_sign(scale), self.definite[word[0].base])
        return sign

    def _get_letter_sign(self, letter: words.Letter) -> Sign:
        if letter.base in self.definite:
            return self.definite[letter.base]
        if isinstance(self.converter.domains.get(letter.base), Spd):
            return Sign.POSITIVE
        return self.get_definiteness(letter.base) if isinstance(letter.base, sp.MatAdd) else Sign.ANY

    def _get_word_sign(self, word: Word) -> Sign:
        """A word A M Aᵀ is as definite as M, but for the kernel of Aᵀ."""
        if len(word) <= 1:
            return self._get_letter_sign(word[0]) if word else Sign.POSITIVE
        if word[-1] != word[0].T:
            return Sign.ANY
        is_invertible = word[0].inverted or (word[0].square and Sign.ZERO not in self._get_letter_sign(word[0]))
        return self._get_word_sign(word[1:-1]) | (Sign(0) if is_invertible else Sign.ZERO)

    def assume_definite(self, matrix: Expr) -> None:
        scale, word = self.words.to_scaled_word(matrix)
        if not word:
            assume_sign(self.converter.convert(scale), Sign.POSITIVE)
        elif len(word) > 1 or not word[0].symmetric:
            return
        elif (sign := self.converter.get_sign(scale)) in (Sign.POSITIVE, Sign.NEGATIVE):
            self.definite[word[0].base] = sign
        elif (sign := self._get_letter_sign(word[0])) in (Sign.POSITIVE, Sign.NEGATIVE):
            assume_sign(self.converter.convert(scale), sign)

    def get_entry_sign(self, vector: Expr) -> Sign:
        """Return the signs that the entries of a vector may take."""
        if isinstance(vector, Stacked):
            return self.get_entry_sign(vector.args[0]) | self.converter.get_sign(vector.args[1])
        index = get_unused_index(vector.free_symbols)
        return self.converter.get_sign(Entry(vector, index))
