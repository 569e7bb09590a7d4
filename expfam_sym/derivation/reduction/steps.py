"""The steps of a reduction. Each states an identity, and computes the value of its integral from those of its parts."""

from dataclasses import dataclass
from functools import cached_property

import sympy as sp

from expfam_sym.derivation.reduction.table import TABLE, Formula
from expfam_sym.symbolic.arrays import Each, Expr
from expfam_sym.symbolic.calculus import compute_differential, substitute
from expfam_sym.symbolic.domains import Counts, Domain, Integers, Interval, Power, Simplex
from expfam_sym.symbolic.functions import all_positive


@dataclass(frozen=True)
class Problem:
    """The sum or integral of `integrand` over each variable's domain. A domain may name earlier variables."""

    integrand: Expr
    variables: frozendict[Expr, Domain]

    @property
    def variable(self) -> Expr:
        (variable,) = self.variables
        return variable

    @property
    def domain(self) -> Domain:
        return self.variables[self.variable]


def make_problem(integrand: Expr, variable: Expr, domain: Domain) -> Problem:
    return Problem(integrand, frozendict({variable: domain}))


@dataclass(frozen=True)
class Reduction:
    """A proof that the total of `problem` is `value` wherever the `conditions` hold."""

    problem: Problem

    @property
    def parts(self) -> tuple[Reduction, ...]:
        return ()

    @property
    def value(self) -> Expr:
        return sp.Add(*(part.value for part in self.parts))

    @property
    def conditions(self) -> tuple[Expr, ...]:
        return tuple(dict.fromkeys(condition for part in self.parts for condition in part.conditions))


@dataclass(frozen=True)
class StandardForm(Reduction):
    """The integrand is `constant` times the kernel of a row of the table, or a derivative of that kernel.

    `orders` says how often the row is differentiated in each of its first arguments.
    """

    constant: Expr
    row_name: str
    arguments: tuple[Expr, ...]
    orders: tuple[int, ...] = ()

    @cached_property
    def formula(self) -> Formula:
        row = TABLE[self.row_name]
        formula = row.instantiate(self.problem.variable, *self.arguments)
        if not any(self.orders):
            return formula
        symbols = [sp.Dummy(real=True) for _ in self.orders]
        general = row.instantiate(self.problem.variable, *symbols, *self.arguments[len(symbols) :])
        kernel, value = general.kernel, general.value
        for symbol, order in zip(symbols, self.orders, strict=True):
            direction = {symbol: symbol if row.is_power_series else sp.S.One}
            for _ in range(order):
                kernel, value = compute_differential(kernel, direction), compute_differential(value, direction)
        values = dict(zip(symbols, self.arguments, strict=False))
        kernel, value = substitute(kernel, values), substitute(value, values)
        return Formula(formula.domain, kernel, value, formula.conditions, formula.requirements)

    @cached_property
    def value(self) -> Expr:
        return self.constant * self.formula.value

    @property
    def conditions(self) -> tuple[Expr, ...]:
        return self.formula.conditions


@dataclass(frozen=True)
class Substitution(Reduction):
    """The variable of `result` is `definition`, a monotone function of the old one. A sum's index is only shifted."""

    definition: Expr
    result: Reduction

    @property
    def parts(self) -> tuple[Reduction, ...]:
        return (self.result,)


@dataclass(frozen=True)
class Partition(Reduction):
    """The domain is the union of those of `pieces`, from left to right."""

    pieces: tuple[Reduction, ...]

    @property
    def parts(self) -> tuple[Reduction, ...]:
        return self.pieces


@dataclass(frozen=True)
class Completion(Reduction):
    """The sum is that of `whole`, which starts earlier, less that of the `missing` first terms."""

    whole: Reduction
    missing: Reduction

    @property
    def parts(self) -> tuple[Reduction, ...]:
        return self.whole, self.missing

    @property
    def value(self) -> Expr:
        return self.whole.value - self.missing.value


@dataclass(frozen=True)
class Expansion(Reduction):
    """The integrand is `factor` times the sum of `summands`, and each product is the integrand of one of `terms`."""

    factor: Expr
    summands: tuple[Expr, ...]
    terms: tuple[Reduction, ...]

    @property
    def parts(self) -> tuple[Reduction, ...]:
        return self.terms


@dataclass(frozen=True)
class Enumeration(Reduction):
    """The domain is finite, and `terms` are the values of the integrand at its points."""

    terms: tuple[Expr, ...]

    @property
    def value(self) -> Expr:
        return sp.Add(*self.terms)


@dataclass(frozen=True)
class Definition(Reduction):
    """The total is `constant` times `total`, a sum or integral that the density itself contains."""

    constant: Expr
    total: Expr

    @property
    def value(self) -> Expr:
        return self.constant * self.total


@dataclass(frozen=True)
class Antiderivative(Reduction):
    """The integrand is the derivative of `function`, which has these limits at the ends where `assumptions` hold."""

    function: Expr
    lower_limit: Expr
    upper_limit: Expr
    assumptions: tuple[Expr, ...]

    @property
    def value(self) -> Expr:
        return self.upper_limit - self.lower_limit

    @property
    def conditions(self) -> tuple[Expr, ...]:
        return self.assumptions


@dataclass(frozen=True)
class Iteration(Reduction):
    """Tonelli's theorem: `inner` integrates over one variable, and `outer` its value over the others.

    `inner_conditions` are free of the variables, and imply those of `inner`.
    """

    inner: Reduction
    inner_conditions: tuple[Expr, ...]
    outer: Reduction

    @property
    def parts(self) -> tuple[Reduction, ...]:
        return self.inner, self.outer

    @property
    def value(self) -> Expr:
        return self.outer.value

    @property
    def conditions(self) -> tuple[Expr, ...]:
        return tuple(dict.fromkeys(self.inner_conditions + self.outer.conditions))


@dataclass(frozen=True)
class Independence(Reduction):
    """The integrand is `constant` times a product, over `index`, of the integrand of `entry` at each entry."""

    constant: Expr
    index: Expr
    entry: Reduction

    @property
    def parts(self) -> tuple[Reduction, ...]:
        return (self.entry,)

    @property
    def limits(self) -> tuple[Expr, ...]:
        return self.index, sp.S.One, self.problem.variable.rows

    @property
    def value(self) -> Expr:
        return self.constant * sp.Product(self.entry.value, self.limits)

    @property
    def conditions(self) -> tuple[Expr, ...]:
        def generalize_condition(condition: Expr) -> Expr:
            is_indexed = self.index in condition.free_symbols
            return all_positive(Each(condition.gts - condition.lts, self.limits)) if is_indexed else condition

        return tuple(map(generalize_condition, self.entry.conditions))


@dataclass(frozen=True)
class Coordinates(Reduction):
    """The variable is a short vector, and the variables of `result` are its free entries in order."""

    result: Reduction

    @property
    def parts(self) -> tuple[Reduction, ...]:
        return (self.result,)


@dataclass(frozen=True)
class Radial(Reduction):
    """Whitening and polar coordinates: the integrand is a function of `form` = (x − center)ᵀ matrix (x − center).

    The variable of `result` is the value of that form.
    """

    center: Expr
    matrix: Expr
    form: Expr
    result: Reduction

    @property
    def parts(self) -> tuple[Reduction, ...]:
        return (self.result,)


def get_shell_volume(q: Expr, matrix: Expr) -> Expr:
    """Return the derivative in q of the volume of the ellipsoid xᵀ matrix x ≤ q (DLMF 5.19.4)."""
    half = matrix.rows / 2
    return sp.pi**half * q ** (half - 1) / (sp.gamma(half) * sp.sqrt(sp.Determinant(matrix)))


def list_coordinates(domain: Domain, symbols: list[Expr]) -> tuple[list[Expr], frozendict[Expr, Domain]]:
    """Return the entries of a vector in `symbols`, one for each, and the domains of those that are free."""
    if isinstance(domain, Power):
        return symbols, frozendict(dict.fromkeys(symbols, domain.base))
    assert isinstance(domain, Simplex | Counts)
    kind, total = (Integers, domain.n) if isinstance(domain, Counts) else (Interval, sp.S.One)
    free = {symbol: kind(sp.S.Zero, total - sp.Add(*symbols[:i])) for i, symbol in enumerate(symbols[:-1])}
    return [*free, total - sp.Add(*free)], frozendict(free)
