"""SymPy expressions as field elements, under assumptions on their symbols.

Each conversion also proves that the expression is real: a logarithm or a root of a quantity whose sign is unknown
raises `UnprovedError`. A continuous symbol ranges over the interior of its domain.
"""

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from functools import reduce
from math import prod
from typing import Any

import sympy as sp
from sympy.core.relational import Relational

from expfam_sym.symbolic import functions
from expfam_sym.symbolic.arrays import Entry, Expr, is_array
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.domains import Domain, Integers, Interval, Mixed, Union
from expfam_sym.symbolic.exact import gamma, hypergeometric
from expfam_sym.symbolic.exact.arrays import ArrayRules
from expfam_sym.symbolic.exact.field import (
    Bound,
    Element,
    Field,
    Generator,
    Kind,
    Sign,
    UnknownSignError,
    UnprovedError,
)
from expfam_sym.symbolic.exact.generators import make_call, make_constant
from expfam_sym.symbolic.exact.logarithms import is_zero, log_abs, take_logarithm
from expfam_sym.symbolic.exact.powers import exponentiate
from expfam_sym.symbolic.exact.rules import DEFINITIONS, RULES, TOTAL_FUNCTIONS
from expfam_sym.symbolic.exact.signs import add_signs, assume_sign, get_sign, multiply_signs, raise_sign

RELATION_SIGNS = {">": Sign.POSITIVE, ">=": Sign.NONNEGATIVE, "<": Sign.NEGATIVE, "<=": Sign.NONPOSITIVE}
RELATION_SIGNS |= {"==": Sign.ZERO, "!=": Sign.NONZERO}

_EXPONENTIALS = (sp.exp, sp.Product, sp.Determinant, functions.multigamma)


class ExactAlgebra:
    """Signs and identities for all values of the symbols that meet the `conditions`.

    A symbol in `definitions` stands for its expression, and one without a domain for any real number.
    """

    def __init__(
        self,
        domains: Mapping[Expr, Domain],
        conditions: Iterable[Expr] = (),
        definitions: Mapping[Expr, Expr] | None = None,
    ) -> None:
        self.definitions = dict(definitions or {})
        self.domains: Mapping[Expr, Domain] = {s: d for s, d in domains.items() if s not in self.definitions}
        self.conditions = tuple(conditions)
        self.field = Field(get_sign)
        self.cache: dict[Expr, Element] = {}
        self.arrays = ArrayRules(self)
        self._logarithms: dict[Expr, Element] = {}
        self._signs: dict[Expr, Sign] = {}
        self._extensions: dict[Any, ExactAlgebra] = {}
        for condition in self.conditions:
            try:
                self._assume_condition(condition)
            except UnprovedError:
                continue  # an assumption less is always sound
        self._signs.clear()

    def extend(
        self,
        domains: Mapping[Expr, Domain] = frozendict(),
        conditions: Iterable[Expr] = (),
        definitions: Mapping[Expr, Expr] = frozendict(),
    ) -> ExactAlgebra:
        """Return the algebra with further assumptions."""
        added = tuple(c for c in conditions if c not in self.conditions and c is not sp.true)
        if not added and not definitions and all(self.domains.get(s) == d for s, d in domains.items()):
            return self
        key = frozendict(domains), added, frozendict(definitions)
        if key not in self._extensions:
            merged = {**self.definitions, **definitions}
            self._extensions[key] = ExactAlgebra({**self.domains, **domains}, self.conditions + added, merged)
        return self._extensions[key]

    def resolve(self, expr: Expr) -> Expr:
        """Substitute the definitions."""
        while not expr.free_symbols.isdisjoint(self.definitions):
            expr = substitute(expr, self.definitions)
        return expr

    def _assume_condition(self, condition: Expr) -> None:
        if isinstance(condition, sp.And):
            for operand in condition.args:
                self._assume_condition(operand)
        elif isinstance(condition, functions.positive_definite):
            self.arrays.assume_definite(self.resolve(condition.args[0]))
        elif isinstance(condition, functions.all_positive):
            self.arrays.positive_vectors.append(self.resolve(condition.args[0]))
        elif isinstance(condition, Relational):
            assume_sign(self.convert(condition.lhs) - self.convert(condition.rhs), RELATION_SIGNS[condition.rel_op])

    def decide(self, condition: Expr) -> bool | None:
        """Return True or False if `condition` is proved to hold everywhere or nowhere, and otherwise None."""
        if isinstance(condition, sp.logic.boolalg.BooleanAtom):
            return bool(condition)
        if isinstance(condition, sp.And | sp.Or):
            results, decisive = list(map(self.decide, condition.args)), isinstance(condition, sp.Or)
            return decisive if decisive in results else None if None in results else not decisive
        if isinstance(condition, sp.Not):
            return None if (result := self.decide(condition.args[0])) is None else not result
        try:
            sign, expected = self.get_condition_sign(condition), RELATION_SIGNS[getattr(condition, "rel_op", ">")]
        except UnprovedError:
            return None
        return True if sign in expected else None if sign & expected else False

    def get_condition_sign(self, condition: Expr) -> Sign:
        """Return the sign of the quantity that `condition` compares with 0."""
        if isinstance(condition, functions.positive_definite):
            return self.arrays.get_definiteness(self.resolve(condition.args[0]))
        if isinstance(condition, functions.all_positive):
            return self.arrays.get_entry_sign(self.resolve(condition.args[0]))
        if not isinstance(condition, Relational):
            raise UnprovedError(f"{condition} is no comparison")
        if condition.lhs.is_infinite or condition.rhs.is_infinite:
            return Sign.POSITIVE if condition.lhs == sp.oo or condition.rhs == -sp.oo else Sign.NEGATIVE
        return self.get_sign(condition.lhs - condition.rhs)

    def generate_bounds(self, domain: Domain) -> Iterator[Bound]:
        scalars = domain.entry
        for bound, is_upper, extremum in ((scalars.lo, False, sp.Max), (scalars.hi, True, sp.Min)):
            for value in (bound, *bound.args) if isinstance(bound, extremum) else (bound,):
                if not value.is_infinite:
                    yield Bound(self.convert(value), is_upper, not (domain.discrete or isinstance(domain, Mixed)))

    def make_opaque(self, expr: Expr) -> Element:
        """Return a generator of which nothing is known but its symbols."""
        expr = self.resolve(expr)
        return self.field.add_generator(expr, Generator(Kind.SYMBOL, lambda: expr, frozenset(expr.free_symbols)))

    def _convert_symbol(self, symbol: Expr) -> Element:
        if symbol in self.definitions:
            return self.convert(self.definitions[symbol])
        domain = self.domains.get(symbol)
        bounds = list(self.generate_bounds(domain)) if domain else []
        if symbol.is_integer and symbol.is_positive:
            bounds.append(Bound(self.field.make_number(1), is_strict=False))
        generator = Generator(Kind.SYMBOL, lambda: symbol, frozenset({symbol}), compute_bounds=lambda: bounds)
        element = self.cache[symbol] = self.field.add_generator(symbol, generator)
        for left, right in zip(domain.pieces, domain.pieces[1:], strict=False) if isinstance(domain, Union) else ():
            assume_sign((element - self.convert(left.hi)) * (element - self.convert(right.lo)), Sign.POSITIVE)
        return element

    def convert(self, expr: Expr) -> Element:
        if (element := self.cache.get(expr)) is None:
            element = self.cache[expr] = self._convert_expression(expr)
        return element

    def _convert_expression(self, expr: Expr) -> Element:
        if expr.is_Rational:
            return self.field.make_number(Fraction(expr.p, expr.q))
        if expr.is_Symbol:
            return self._convert_symbol(expr)
        if isinstance(expr, sp.NumberSymbol):
            return exponentiate(self.field.make_number(1)) if expr is sp.E else make_constant(self.field, expr)
        if is_array(expr) or not expr.args:
            raise UnprovedError(f"{expr} is no real number")
        if expr.is_Add:
            return sum(map(self.convert, expr.args), self.field.make_number(0))
        if expr.is_Mul:
            return prod(map(self.convert, expr.args), start=self.field.make_number(1))
        if expr.is_Pow and (power := self.convert(expr.exp).integer) is not None:
            return self.convert(expr.base) ** power
        if expr.is_Pow and not self.convert(expr.base) and self.get_sign(expr.exp) is Sign.POSITIVE:
            return self.field.make_number(0)
        if isinstance(expr, sp.gamma) and Sign.NEGATIVE in self.get_sign(expr.args[0]):
            return make_call(sp.gamma, self.convert(expr.args[0]))
        if expr.is_Pow or isinstance(expr, (sp.gamma, *_EXPONENTIALS)):
            if Sign.NEGATIVE in self.get_sign(expr):
                return self.make_opaque(expr)
            return exponentiate(self.take_logarithm(expr))
        if isinstance(expr, sp.log) and Sign.NEGATIVE in self.get_sign(expr.args[0]):
            raise UnknownSignError(expr.args[0])
        if isinstance(expr, sp.log | log_abs):
            return self.take_logarithm(expr.args[0])
        if isinstance(expr, Entry | sp.Sum | sp.Trace):
            return self._convert_array_function(expr)
        return self._convert_function(expr)

    def _convert_array_function(self, expr: Expr) -> Element:
        if (resolved := self.resolve(expr)) != expr:
            return self.convert(resolved)
        if isinstance(expr, sp.Sum):
            body = sp.Sum(expr.function, *expr.limits[:-1]) if len(expr.limits) > 1 else expr.function
            return self.arrays.convert_sum(body, *expr.limits[-1])
        return self.arrays.convert_entry(expr) if isinstance(expr, Entry) else self.arrays.convert_trace(expr.arg)

    def _convert_function(self, expr: Expr) -> Element:
        if (definition := self.expand_definition(expr)) is not None:
            return self.convert(definition)
        if isinstance(expr, sp.Piecewise | sp.Integral):
            self.get_sign(expr)  # proves that it is real
            return self.make_opaque(expr)
        if isinstance(expr, sp.meijerg) and self.get_sign(expr.argument) is Sign.POSITIVE:
            return self.make_opaque(expr)
        if isinstance(expr, sp.hyper):
            upper, lower = (list(map(self.convert, parameters)) for parameters in expr.args[:2])
            return hypergeometric.convert_hyper(upper, lower, self.convert(expr.argument))
        arguments = list(map(self.convert, expr.args)) if isinstance(expr, sp.Function) else []
        if isinstance(expr, sp.loggamma):
            return gamma.convert_loggamma(*arguments)
        if isinstance(expr, sp.LambertW) and len(arguments) == 1:
            return hypergeometric.convert_lambert_w(*arguments)
        if expr.func in RULES:
            return RULES[expr.func](*arguments)
        if isinstance(expr, TOTAL_FUNCTIONS):
            return make_call(expr.func, *arguments)
        raise UnprovedError(f"no rule for {expr.func.__name__}")

    def expand_definition(self, expr: Expr) -> Expr | None:
        """Return the definition of a function, or the branch of a `Piecewise` that is proved to be taken."""
        if isinstance(expr, sp.Piecewise):
            taken = next((pair for pair in expr.args if self.decide(pair.cond) is not False), None)
            return taken.expr if taken is not None and self.decide(taken.cond) else None
        return DEFINITIONS[expr.func](*expr.args) if expr.func in DEFINITIONS else None

    def take_logarithm(self, expr: Expr) -> Element:
        """Return log |expr|, without multiplying out its factors."""
        if (element := self._logarithms.get(expr)) is None:
            element = self._logarithms[expr] = self._take_logarithm(expr)
        return element

    def _take_logarithm(self, expr: Expr) -> Element:
        sign = self.get_sign(expr)
        if expr.is_Mul:
            return sum(map(self.take_logarithm, expr.args), self.field.make_number(0))
        if expr.is_Pow:
            exponent = self.convert(expr.exp)
            return exponent and exponent * self.take_logarithm(expr.base)
        if isinstance(expr, sp.exp):
            return self.convert(expr.args[0])
        if isinstance(expr, sp.Abs):
            return self.take_logarithm(expr.args[0])
        if isinstance(expr, sp.gamma) and Sign.NEGATIVE not in sign:
            return gamma.convert_loggamma(self.convert(expr.args[0]))
        if isinstance(expr, functions.multigamma):
            return gamma.convert_log_multigamma(*map(self.convert, expr.args))
        if isinstance(expr, sp.Product):
            return self.convert(sp.Sum(log_abs(expr.function), *expr.limits))
        if isinstance(expr, sp.Determinant):
            return self.arrays.split_determinant(self.resolve(expr.arg))[1]
        if (definition := self.expand_definition(expr)) is not None:
            return self.take_logarithm(definition)
        element = self.convert(expr)
        if Sign.NONZERO not in sign:
            assume_sign(element, sign)  # multiplying out a sum of squares hides its sign
        return take_logarithm(element)

    def get_sign(self, expr: Expr) -> Sign:
        """Return a set of signs that contains that of `expr`, wherever it is defined."""
        if (sign := self._signs.get(expr)) is None:
            sign = self._get_sign(expr)
            if sign in (Sign.POSITIVE, Sign.NEGATIVE):
                self._signs[expr] = sign
        return sign

    def _get_sign(self, expr: Expr) -> Sign:
        if expr.is_Pow:
            return self._get_power_sign(*expr.args)
        if isinstance(expr, sp.exp):
            self.convert(expr.args[0])
            return Sign.POSITIVE
        if isinstance(expr, functions.multigamma):
            gamma.convert_log_multigamma(*map(self.convert, expr.args))
            return Sign.POSITIVE
        if isinstance(expr, sp.gamma):
            sign = self.get_sign(expr.args[0])
            return Sign.ANY if Sign.NEGATIVE in sign else Sign.POSITIVE
        if isinstance(expr, sp.Determinant):
            return self.arrays.split_determinant(self.resolve(expr.arg))[0]
        if isinstance(expr, sp.Product | sp.Integral):
            return self._get_body_sign(expr)
        if isinstance(expr, sp.sinh | sp.tanh | sp.asinh):
            return self.get_sign(expr.args[0])
        if (definition := self.expand_definition(expr)) is not None:
            return self.get_sign(definition)
        if isinstance(expr, sp.Piecewise):
            return self._get_piecewise_sign(expr)
        sign = Sign.ANY
        if expr.is_Mul:
            signs = list(map(self.get_sign, expr.args))
            if sum(Sign.NONZERO in sign for sign in signs) < 2:
                return reduce(multiply_signs, signs)
        elif expr.is_Add and (sign := add_signs(map(self.get_sign, expr.args))) in (Sign.POSITIVE, Sign.NEGATIVE):
            return sign
        elif expr.is_Add and (reduced := self._reduce_power_difference(expr)) is not None:
            return self.get_sign(reduced)
        elif isinstance(expr, sp.Trace) and (sign := self._get_square_sign(expr.arg)) is Sign.NONNEGATIVE:
            assume_sign(self.convert(expr), sign)
        return sign & get_sign(self.convert(expr)) or sign

    def _reduce_power_difference(self, expr: Expr) -> Expr | None:
        """Return c (1 − u) for c (1 − uⁿ) with u ≥ 0 and a number n > 0: it has the same sign, at any degree."""
        constant, rest = expr.as_coeff_Add()
        if constant == 0 or not ((power := -rest / constant).is_Pow and power.exp.is_Integer and power.exp > 1):
            return None
        return None if Sign.NEGATIVE in self.get_sign(power.base) else constant * (1 - power.base)

    def _get_square_sign(self, matrix: Expr) -> Sign:
        """Recognise tr(AᵀA) and tr(Aᵀ M A) before A is multiplied out."""
        factors = list(matrix.args) if isinstance(matrix, sp.MatMul) else []
        if len(factors) not in (2, 3) or not all(map(is_array, factors)):
            return Sign.ANY
        if self.arrays.words.to_terms(self.resolve(sp.Transpose(factors[0]) - factors[-1])):
            return Sign.ANY
        return self.arrays.get_definiteness(self.resolve(factors[1])) | Sign.ZERO if factors[2:] else Sign.NONNEGATIVE

    def _get_power_sign(self, base: Expr, exponent: Expr) -> Sign:
        sign, power = self.get_sign(base), self.convert(exponent)
        if Sign.NEGATIVE not in sign and Sign.NEGATIVE in get_sign(power) and self._may_have_pole(base):
            return Sign.NONNEGATIVE  # 1/Γ(0) is 0
        if power.integer is not None:
            return raise_sign(sign, power.integer) if power else Sign.POSITIVE
        if Sign.NEGATIVE not in sign:
            return Sign.POSITIVE if get_sign(power) is Sign.NEGATIVE else sign | Sign.POSITIVE
        if self.is_integer(power):
            return Sign.NONNEGATIVE if self.is_integer(power / 2) else Sign.ANY
        raise UnknownSignError(base)

    def _may_have_pole(self, expr: Expr) -> bool:
        call = self.expand_definition(expr) if isinstance(expr, sp.factorial) else expr
        return isinstance(call, sp.gamma) and Sign.ZERO in self.get_sign(call.args[0])

    def _get_body_sign(self, expr: Expr) -> Sign:
        is_product = isinstance(expr, sp.Product)
        # What is assumed of a symbol says nothing about a bound variable of the same name.
        used = {*self.domains, *self.definitions}.union(*(condition.free_symbols for condition in self.conditions))
        renamed = {i: sp.Dummy(**i.assumptions0) for i, _, _ in expr.limits if i in used}
        domains = {renamed.get(i, i): (Integers if is_product else Interval)(a, b) for i, a, b in expr.limits}
        sign = self.extend(domains).get_sign(expr.function.xreplace(renamed))
        is_ordered = is_product or all(self.decide(sp.Lt(a, b, evaluate=False)) for _, a, b in expr.limits)
        return Sign.ANY if Sign.NEGATIVE in sign or not is_ordered else sign | Sign.POSITIVE

    def _get_piecewise_sign(self, expr: Expr) -> Sign:
        sign, excluded = Sign(0), list[Expr]()
        for value, condition in expr.args:
            if self.decide(condition) is not False:
                sign |= self.extend(conditions=[*excluded, condition]).get_sign(value)
            if self.extend(conditions=excluded).decide(condition):
                return sign
            excluded.append(sp.Not(condition))
        raise UnprovedError("the cases are not proved to cover the domain")

    def is_integer(self, element: Element) -> bool:
        """Return True if `element` is a polynomial with integer coefficients in integer symbols."""
        symbols = [generator.expr for generator in element.generators]
        return (
            element.split_fraction()[1].rational == 1
            and all(coefficient.denominator == 1 for coefficient, _ in element.list_terms())
            and all(s.is_Symbol and (s.is_integer or isinstance(self.domains.get(s), Integers)) for s in symbols)
        )

    def split_product(self, expr: Expr) -> tuple[Element, Element]:
        """Return (u, v) with expr = u exp(v). Factors of known sign go to v, where they need not be multiplied out."""
        factor, logarithm = self.field.make_number(1), self.field.make_number(0)
        for operand in sp.Mul.make_args(expr):
            if Sign.NONZERO in (sign := self.get_sign(operand)) or sign is Sign.ZERO:
                factor *= self.convert(operand)
            else:
                factor, logarithm = (
                    -factor if Sign.NEGATIVE in sign else factor,
                    logarithm + self.take_logarithm(operand),
                )
        return factor, logarithm

    def are_equal(self, left: Expr, right: Expr) -> bool:
        """Return True if two scalars are proved to be real and equal."""
        try:
            return self.compare(left, right)
        except UnprovedError:
            return False

    def compare(self, left: Expr, right: Expr) -> bool:
        """Like `are_equal`, but raise UnprovedError if a side is not proved to be real."""
        is_product = [side.is_Mul or side.is_Pow or isinstance(side, _EXPONENTIALS) for side in (left, right)]
        if any(is_product) and not (left.is_Add or right.is_Add):
            (a, u), (b, v) = self.split_product(left), self.split_product(right)
            if not (a and b):
                return not (a or b)
            if (not a - b and is_zero(u - v)) or is_zero(a * exponentiate(u - v) - b):
                return True
            if any(g.kind not in (Kind.LOG, Kind.SYMBOL) for g in (u - v).generators):
                return False
        return is_zero(self.convert(left) - self.convert(right))
