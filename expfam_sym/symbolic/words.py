"""A normal form for matrices: {word: scalar coefficient}, over letters that may be transposed or inverted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import sympy as sp

from expfam_sym.symbolic.arrays import Expr, Symmetric, is_array
from expfam_sym.symbolic.rational import sum_by_key


@dataclass(frozen=True)
class Letter:
    """A matrix symbol, an array given by its entries, or a sum under an inverse."""

    base: Expr
    symmetric: bool = False
    transposed: bool = False
    inverted: bool = False

    @property
    def T(self) -> Letter:
        return self if self.symmetric else replace(self, transposed=not self.transposed)

    @property
    def inverse(self) -> Letter:
        return replace(self, inverted=not self.inverted)

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(self.base.shape[:: -1 if self.transposed else 1])

    @property
    def square(self) -> bool:
        return bool(self.shape[0] == self.shape[1] != 1)

    @property
    def expr(self) -> Expr:
        matrix = sp.Transpose(self.base) if self.transposed else self.base
        return sp.Inverse(matrix) if self.inverted else matrix


Word = tuple[Letter, ...]
Words = dict[Word, Expr]


def get_sort_key(word: Word) -> Any:
    return len(word), [(sp.default_sort_key(x.base), x.inverted, x.transposed) for x in word]


def transpose_word(word: Word) -> Word:
    return tuple(letter.T for letter in reversed(word))


def invert_word(word: Word) -> Word:
    return tuple(letter.inverse for letter in reversed(word))


def word_to_expr(word: Word, dimension: Expr = None, coefficient: Expr = sp.S.One) -> Expr:
    """Return the product of the letters. The empty word is the identity matrix of size `dimension`."""
    factors = [letter.expr for letter in word] or [sp.Identity(dimension)]
    if coefficient != 1:
        factors = [*sp.Mul.make_args(coefficient), *factors]
    return factors[0] if len(factors) == 1 else sp.MatMul(*factors)


def terms_to_matrix(terms: Words, shape: tuple[Expr, ...]) -> Expr:
    summands = [
        word_to_expr(word, shape[0], terms[word]) for word in sorted(terms, key=get_sort_key) if terms[word] != 0
    ]
    if not summands:
        return sp.ZeroMatrix(*shape)
    return summands[0] if len(summands) == 1 else sp.MatAdd(*summands)


def is_symmetric(terms: Words) -> bool:
    return terms == {transpose_word(word): coefficient for word, coefficient in terms.items()}


def symmetrize_terms(terms: Words) -> Words:
    return sum_by_key((image, c / 2) for word, c in terms.items() for image in (word, transpose_word(word)))


def _count_cancelling_letters(word: list[Letter]) -> int:
    """Return the length of a suffix that is a product, such as XᵀX, next to its own inverse; else 0."""
    for index, letter in enumerate(word):
        if letter.inverted and isinstance(letter.base, sp.MatMul):
            factors = list(matrix_to_word(letter.base))
            factors = list(transpose_word(tuple(factors))) if letter.transposed else factors
            if word[index + 1 :] == factors or word[-len(factors) - 1 :] == [*factors, letter]:
                return len(factors) + 1
    return 0


@dataclass(frozen=True)
class MatrixAlgebra:
    """The rules of matrix algebra, with callbacks for coefficients, arrays of entries and irreducible traces."""

    normalize_scalar: Callable[[Expr], Expr]
    normalize_opaque: Callable[[Expr], Expr]
    make_trace: Callable[[Word], Expr]  # the value of a trace that cannot be simplified

    def to_terms(self, matrix: Expr) -> Words:
        terms = {word: self.normalize_scalar(coefficient) for word, coefficient in self._expand_matrix(matrix).items()}
        return {word: coefficient for word, coefficient in terms.items() if coefficient != 0}

    def _expand_matrix(self, matrix: Expr) -> Words:
        if not is_array(matrix):
            return {(): self.normalize_scalar(matrix)}
        if isinstance(matrix, sp.ZeroMatrix | sp.Identity):
            return {(): sp.S.One} if matrix.is_Identity else {}
        if isinstance(matrix, sp.MatAdd):
            return sum_by_key(pair for term in matrix.args for pair in self._expand_matrix(term).items())
        if isinstance(matrix, sp.MatMul):
            return reduce(self._multiply_terms, map(self._expand_matrix, matrix.args))
        if isinstance(matrix, sp.Transpose):
            return {transpose_word(word): c for word, c in self._expand_matrix(matrix.arg).items()}
        if isinstance(matrix, sp.MatPow) and matrix.exp.is_Integer:
            base = self._expand_matrix(matrix.base) if matrix.exp > 0 else self._invert_matrix(matrix.base)
            return reduce(self._multiply_terms, [base] * abs(int(matrix.exp)), {(): sp.S.One})
        if not isinstance(matrix, sp.MatrixSymbol) and (simpler := self.normalize_opaque(matrix)) != matrix:
            if isinstance(simpler, sp.MatrixSymbol | sp.MatMul | sp.MatAdd | sp.ZeroMatrix):
                return self._expand_matrix(simpler)
            matrix = simpler
        return {(Letter(matrix, isinstance(matrix, Symmetric)),): sp.S.One}

    def _invert_matrix(self, matrix: Expr) -> Words:
        scale, word = self.to_scaled_word(matrix)
        return self._multiply_terms({invert_word(word): 1 / scale}, {(): sp.S.One})

    def to_scaled_word(self, matrix: Expr) -> tuple[Expr, Word]:
        """Return a square matrix as a scalar and a word of square letters. A sum becomes one letter."""
        terms = self.to_terms(matrix)
        if not terms:
            return sp.S.Zero, ()
        first = min(terms, key=get_sort_key)
        if len(terms) == 1 and all(letter.square for letter in first):
            return terms[first], first
        scaled = {word: self.normalize_scalar(c / terms[first]) for word, c in terms.items()}
        return terms[first], (Letter(terms_to_matrix(scaled, matrix.shape), is_symmetric(terms)),)

    def _multiply_terms(self, left: Words, right: Words) -> Words:
        products = ((self._reduce_word(a + b), u * v) for a, u in left.items() for b, v in right.items())
        return sum_by_key((word, c * factor * extra) for terms, c in products for word, factor, extra in terms)

    def _reduce_word(self, letters: Word) -> list[tuple[Word, Expr, Expr]]:
        """Cancel A·A⁻¹, extract each 1×1 subword as a scalar, and expand a sum that is no longer inverted."""
        word: list[Letter] = []
        factor = sp.S.One
        for letter in letters:
            if word and word[-1] == letter.inverse:
                word.pop()
                continue
            word.append(letter)
            del word[len(word) - _count_cancelling_letters(word) :]
            starts = [i for i, x in enumerate(word[:-1]) if x.shape[0] == 1 and x.transposed]
            if word and word[-1].shape[1] == 1 and not word[-1].transposed and starts:
                factor *= self._make_scalar(tuple(word[starts[-1] :]))
                del word[starts[-1] :]
        if any(isinstance(x.base, sp.MatAdd | sp.MatMul) and not x.inverted for x in word):
            return [(w, factor, c) for w, c in self._expand_matrix(word_to_expr(tuple(word))).items()]
        return [(tuple(word), factor, sp.S.One)]

    def _make_scalar(self, word: Word) -> Expr:
        return self.make_trace(min(word, transpose_word(word), key=get_sort_key))

    def compute_trace(self, matrix: Expr) -> Expr:
        return sp.Add(
            *(c * self._compute_word_trace(word, matrix.rows) for word, c in self._expand_matrix(matrix).items())
        )

    def _compute_word_trace(self, word: Word, dimension: Expr) -> Expr:
        while len(word) > 1 and word[0] == word[-1].inverse:
            word = word[1:-1]
        if not word:
            return dimension
        rotations = [word[i:] + word[:i] for i in range(len(word))]
        for rotation in rotations:
            if rotation[0].shape[0] == 1 and rotation[0].transposed:
                return sp.Add(*(factor * extra for _, factor, extra in self._reduce_word(rotation)))
        return self.make_trace(min(rotations + [transpose_word(rotation) for rotation in rotations], key=get_sort_key))


def matrix_to_word(matrix: Expr) -> Word:
    """Return the word of a product that is in normal form."""
    word = []
    for factor in matrix.args if isinstance(matrix, sp.MatMul) else (matrix,):
        if is_array(factor) and not factor.is_Identity:
            is_inverse = isinstance(factor, sp.Inverse)
            factor = factor.args[0] if is_inverse else factor
            base = factor.arg if isinstance(factor, sp.Transpose) else factor
            has_symmetry = isinstance(base, Symmetric) or (
                isinstance(base, sp.MatAdd | sp.MatMul) and is_symmetric(matrix_to_terms(base))
            )
            word.append(Letter(base, has_symmetry, base is not factor, is_inverse))
    return tuple(word)


def matrix_to_terms(matrix: Expr) -> Words:
    """Return {word: coefficient} for a matrix that is in normal form."""
    if isinstance(matrix, sp.ZeroMatrix):
        return {}
    terms = matrix.args if isinstance(matrix, sp.MatAdd) else (matrix,)
    return {
        matrix_to_word(t): sp.Mul(*(a for a in t.args if not is_array(a))) if t.is_MatMul else sp.S.One for t in terms
    }
