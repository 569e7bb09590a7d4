"""The operators of a formula, by recursive descent. Each method reads one level of precedence.

Names and calls are in `words`, LaTeX's constructions in `forms`, and domains in `sets`.
"""

from collections.abc import Callable

import sympy as sp

from expfam_sym.parsing import ambiguity, build, constructs, identifiers, imaginary, limits, sets
from expfam_sym.parsing.base import PAIRS, BaseParser
from expfam_sym.parsing.domains import make_membership
from expfam_sym.parsing.functions import FUNCTIONS
from expfam_sym.parsing.operands import (
    is_condition,
    parse_number,
    require_condition,
)
from expfam_sym.parsing.tokens import RELATIONS, Token, TokenKind, find_closing_bracket, is_sign
from expfam_sym.symbolic.arrays import Expr, get_shape, is_array, transpose_array
from expfam_sym.symbolic.domains import Domain

CONSTANTS = {"oo": sp.oo, "True": sp.true, "False": sp.false}


class Parser(BaseParser):
    """The rules that `BaseParser` declares, from the loosest operator to the tightest."""

    def parse_domain(self) -> Domain:
        return sets.parse_domain(self)

    def parse_expression(self) -> Expr:
        first, options = self.peek(), [self.parse_conjunction()]
        while self.accept("or") or (is_condition(options[-1]) and not self.closing_bar and self.accept("|")):
            options.append(self.parse_conjunction())
        return (
            options[0]
            if len(options) == 1
            else self.build_value(first, lambda: sp.Or(*map(require_condition, options)))
        )

    def parse_conjunction(self) -> Expr:
        first, operands = self.peek(), [self.parse_relation()]
        while self.accept("and", "&"):
            operands.append(self.parse_relation())
        return (
            operands[0]
            if len(operands) == 1
            else self.build_value(first, lambda: sp.And(*map(require_condition, operands)))
        )

    def parse_relation(self) -> Expr:
        first = self.peek()
        if self.accept("not"):
            with self.enter_scope(self.closing_bar):
                return sp.Not(self.build_value(first, require_condition, self.parse_relation()))
        left = self.parse_sum()
        links: list[Expr] = []
        if self.accept("in"):
            return self.build_value(first, make_membership, left, self.parse_domain())
        while self.is_at(*RELATIONS[:-1]):
            sign, right = self.advance().text, self.parse_sum()
            link = self.build_value(first, build.make_comparison, sign, left, right)
            opens_chain = not links and self.is_at(*RELATIONS) and isinstance(link, sp.Rel)
            links.append(link.reversed if opens_chain else link)  # 0 < x < 1 is x > 0 and x < 1
            left = right
        return self.build_value(first, sp.And, *links) if links else left

    def parse_sum(self) -> Expr:
        first, terms = self.peek(), [self.parse_product()]
        while self.is_at("+", "-"):
            if not self.accept("+"):
                ambiguity.check_subtraction(self)
            terms.append(self.parse_product())
        if len(terms) == 1:
            return terms[0]
        self._last_product = (None, [])
        return self.build_value(first, build.add_terms, terms)

    def parse_product(self) -> Expr:
        first = self.peek()
        value = self.multiply_factors(first, self.parse_factors())
        while self.accept("⊗"):
            value = self.build_value(
                first, FUNCTIONS["kron"].build, value, self.multiply_factors(self.peek(), self.parse_factors())
            )
        return value

    def parse_factors(self, stop: Callable[[BaseParser], bool] = lambda parser: False) -> list[Expr]:
        first, factors = self.peek(), self.parse_signed_power()
        while True:
            if self.accept("/"):
                is_bracketed = self.is_at("(")
                *sign, denominator = self.parse_signed_power()
                # An author who brackets a product, as in a/(b c) d, has shown where the denominator ends.
                is_delimited = is_bracketed and len(self.get_typed_factors(denominator)) > 1 and self.peek().spacing
                factors = self.divide_factors(first, factors + sign, denominator)
                if self.is_at_factor() and not stop(self) and not is_delimited:
                    raise self.make_error("a/b c is ambiguous: write a/(b c), or a/b * c for (a/b) c")
            elif self.is_at("*", "·", "×"):
                is_dot, following = self.advance().text == "·", self.parse_signed_power()
                if is_dot and len(get_shape(factors[-1])) == len(get_shape(following[-1])) == 1:
                    following[-1] = self.build_value(first, build.make_inner_product, factors.pop(), following[-1])
                factors += following
            elif self.is_at_factor() and not stop(self) and not (is_condition(factors[-1]) and self.is_at("|")):
                ambiguity.check_adjacent_factor(self)
                factors.append(self.parse_power())
            else:
                return factors

    def is_at_factor(self) -> bool:
        token = self.peek()
        if token.kind != TokenKind.SIGN:
            return token.kind != TokenKind.END
        return token.text != self.closing_bar and (
            token.text in PAIRS or token.text in constructs.CONSTRUCTS or token.text == "oo"
        )

    def parse_signed_power(self) -> list[Expr]:
        is_negative = False
        while self.is_at("+", "-"):
            is_negative ^= self.advance().text == "-"
        return [sp.S.NegativeOne] * is_negative + [self.parse_power()]

    def parse_power(self) -> Expr:
        first, value = self.peek(), self.parse_atom()
        for _ in range(limits.MAX_NESTING):
            if self.accept("!"):
                value = self.build_value(
                    first, FUNCTIONS["factorial2" if self.accept("!") else "factorial"].build, value
                )
            elif is_array(value) and self.is_at("_"):
                value = self.build_value(
                    first, build.make_entry, value, *identifiers.parse_indices(self, len(get_shape(value)))
                )
            elif is_array(value) and self.is_at("[") and not self.peek().spacing:
                value = self.build_value(first, build.make_entry, value, *self.parse_list(self.parse_sum))
            elif not value.is_number and self.accept_positive_part():
                value = self.build_value(first, build.apply_elementwise, sp.Max, value, sp.S.Zero)
            elif self.is_at("_") and is_sign(self.peek(-1), (")",)):
                raise self.make_error("(x)_n is ambiguous: write RisingFactorial(x, n) or FallingFactorial(x, n)")
            elif self.is_at("^", ".") and value.has(imaginary.UNIT) and self.accept_conjugation():
                value = transpose_array(imaginary.take_conjugate(value))
            elif self.accept_transpose(value):
                value = transpose_array(value)
            elif self.is_at("^", "**"):
                value = self.raise_to_exponent(first, value)
            else:
                return value
        raise self.make_error(f"the formula is nested too deeply: the limit is {limits.MAX_NESTING} levels")

    def accept_positive_part(self) -> bool:
        """Consume the mark of (x)_+ or (x)^{+}, if one is next. In x^+2 the plus may be the sign of an exponent."""
        is_braced = self.is_at("{", ahead=1) and self.is_at("+", ahead=2) and self.is_at("}", ahead=3)
        following = self.peek(2)
        ends_mark = self.is_at("_") or (
            following.kind != TokenKind.NUMBER and (following.spacing or following.kind != TokenKind.WORD)
        )
        is_bare = self.is_at("+", ahead=1) and ends_mark and not (self.is_at("^") and self.is_at("(", ahead=2))
        if not (self.is_at("^", "_") and (is_braced or is_bare)):
            return False
        self.position += 4 if is_braced else 2
        return True

    def accept_conjugation(self) -> bool:
        """Consume the mark of a conjugate transpose, if one is next: ^H, ^*, ^† or .H, with or without braces."""
        is_braced = self.is_at("{", ahead=1) and self.is_at("}", ahead=3)
        mark = self.peek(1 + is_braced).text
        if not (self.is_at("^", ".") and mark in ("H", "*", "†") and mark not in self.names):
            return False
        self.position += 4 if is_braced else 2
        return True

    def accept_transpose(self, value: Expr) -> bool:
        r"""Consume a mark of transposition, if one is next: .T, ', ^T or ^{\top}."""
        if is_array(value) and self.accept("'", "⊤"):
            return True
        if not self.is_at(".", "^"):
            return False
        is_braced = self.is_at("{", ahead=1) and self.is_at("}", ahead=3)
        mark = self.peek(1 + is_braced)
        is_letter_t = mark.kind == TokenKind.WORD and mark.text[0] == "T" and (is_array(value) or "T" not in self.names)
        if not (mark.text == "⊤" or (is_letter_t and (mark.text == "T" or (is_array(value) and not is_braced)))):
            return False
        self.position += 1 + is_braced
        self.split_token(1)
        self.position += 1 + is_braced
        if not is_array(value) and mark.text == "T" and not (self.is_at_factor() or self.is_at("*", "·")):
            raise self.make_error("^T on a scalar is ambiguous: declare T if it is an exponent, or remove it", mark)
        return True

    def raise_to_exponent(self, first: Token, base: Expr) -> Expr:
        if is_caret := self.advance().text == "^":
            ambiguity.check_exponent_start(self)
        start, exponent = self.position, self.parse_exponent()
        ambiguity.check_exponent_end(self, start, base == sp.E, is_caret)
        if is_caret and exponent == 2 and self.reads_square_as_norm and len(get_shape(base)) == 1:
            return build.make_inner_product(base, base)
        return self.build_value(first, build.make_power, base, exponent)

    def parse_exponent(self) -> Expr:
        with self.enter_scope(self.closing_bar):
            if self.is_at("{"):  # what follows the braces belongs to the whole power
                value = self.parse_atom()
                if self.is_at("^") and not self.is_at("⊤", ahead=1) and self.peek(1).text != "T":
                    raise self.make_error("a second exponent is ambiguous: add brackets")
                return value
            return self.multiply_factors(self.peek(), self.parse_signed_power())

    def parse_atom(self) -> Expr:
        token = self.peek()
        if token.text == "1" and self.is_at("_", ahead=1):
            return constructs.parse_indicator(self, self.advance())
        if token.kind == TokenKind.NUMBER:
            return self.build_value(token, parse_number, self.advance().text)
        if token.kind == TokenKind.WORD:
            return identifiers.parse_identifier(self)
        if self.is_at(*CONSTANTS):
            return CONSTANTS[self.advance().text]
        if self.is_at(*PAIRS):
            return self.parse_group()
        if self.is_at(*constructs.CONSTRUCTS):
            return constructs.CONSTRUCTS[token.text](self, self.advance())
        raise self.make_unexpected_error("a number, a name or a bracket")

    def parse_group(self) -> Expr:
        end = (
            find_closing_bracket(self.tokens, self.position) - self.position
            if self.is_at("(", "[") and "=" in self.text
            else 0
        )
        if end and self.is_at("_", ahead=end + 1) and self.is_at("=", ahead=end + 4):
            return constructs.parse_indexed_array(self, self.peek())
        opener = self.advance()
        with self.enter_scope():
            value = self.parse_expression()
            if self.accept("\\\\"):
                if not is_array(value):
                    raise self.make_error("a column of scalars is not read: write \\binom{n}{k} or a vector", opener)
                value = self.build_value(opener, FUNCTIONS["stack"].build, value, self.parse_sum())
            elif self.accept("\\over"):
                value = self.multiply_factors(
                    opener, self.divide_factors(opener, self.get_typed_factors(value), self.parse_sum())
                )
            elif self.accept("\\choose"):
                value = self.build_value(opener, FUNCTIONS["binomial"].build, value, self.parse_sum())
        self.expect_closer(opener, PAIRS[opener.text])
        return value

    def parse_argument(self) -> Expr:
        if self.peek().kind == TokenKind.NUMBER or self.peek().text not in self.names:
            self.split_token(1)
        with self.enter_scope(self.closing_bar):
            return (
                self.parse_atom()
                if self.peek().kind != TokenKind.WORD
                else self.parse_all(self.parse_atom, [self.advance()])
            )
