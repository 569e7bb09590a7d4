"""The scopes in which a family's results are checked."""

from collections.abc import Iterable
from functools import cached_property

import sympy as sp

from expfam_sym.derivation.family import Family
from expfam_sym.symbolic.arrays import Expr, Symmetric, get_shape, is_array
from expfam_sym.symbolic.calculus import make_symbol_like, substitute
from expfam_sym.symbolic.domains import REALS, Domain, Interval, Power, Spd
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.verification.check import Check
from expfam_sym.verification.comparison import Scope

_SMALL = Interval(sp.Rational(-1, 50), sp.Rational(1, 50))  # how far a point leaves the curve of a curved family


def make_free_domains(symbols: Iterable[Expr], entry: Interval = REALS) -> dict[Expr, Domain]:
    """Return domains from which to draw symbols that may take any value of their shape."""
    return {
        s: Spd(s.rows) if isinstance(s, Symmetric) else Power(entry, get_shape(s)) if is_array(s) else entry
        for s in symbols
    }


class FamilyScopes:
    """`classical` ranges over the spec's parameters, and `natural` over the natural space. Both know a member q."""

    def __init__(self, family: Family, algebra: ExactAlgebra, facts: tuple[Expr, ...]) -> None:
        """`facts` are conditions that were proved to hold for all parameters."""
        self.family, self.spec = family, family.spec
        self.premises: list[Check] = []  # the checks of the canonical form and of A, once they are made
        self.parameter_algebra = algebra.extend(self.spec.domains, family.conditions + facts)
        self.facts = facts
        self.thetas = {theta: value for theta, value in family.to_classical.items() if theta != value}
        constants = self.spec.known | self.spec.variables
        self.free_algebra = ExactAlgebra(
            constants, [c for c in family.conditions if c.free_symbols <= constants.keys()]
        )

    def copy_to_other(self, expr: Expr) -> Expr:
        return substitute(expr, self.family.other)

    def _add_other(self, mapping: dict[Expr, Expr]) -> dict[Expr, Expr]:
        return mapping | {self.family.other[s]: self.copy_to_other(value) for s, value in mapping.items()}

    @cached_property
    def _domains(self) -> dict[Expr, Domain]:
        others = {self.family.other[p]: d.xreplace(self.family.other) for p, d in self.spec.parameters.items()}
        return self.spec.domains | others

    @cached_property
    def _directions(self) -> dict[Expr, Domain]:
        return make_free_domains(self.family.direction[s] for s in (*self.spec.parameters, *self.family.thetas))

    def _make_definitions(self, thetas: dict[Expr, Expr], mean: tuple[Expr, ...] | None) -> dict[Expr, Expr]:
        return self._add_other(thetas) | self._add_other(dict(zip(self.family.mus, mean or (), strict=False)))

    @cached_property
    def classical(self) -> Scope:
        family = self.family
        conditions = (*family.conditions, *map(self.copy_to_other, family.conditions))
        definitions = self._make_definitions(self.thetas, family.mean_classical)
        algebra = self.parameter_algebra.extend(
            self._domains, (*conditions, *map(self.copy_to_other, self.facts)), definitions
        )
        return Scope([algebra], self._domains | self._directions, conditions, definitions)

    @cached_property
    def natural(self) -> Scope:
        family, classical, space = self.family, self.classical, self.family.natural_space or ()
        conditions = (*space, *map(self.copy_to_other, space))
        algebra = self.free_algebra.extend({}, conditions, self._make_definitions({}, family.mean))
        if not family.curved:
            # The image of the parameters is open in the natural space, on which both sides are analytic.
            return Scope([algebra, *classical.algebras], classical.domains, classical.conditions, classical.definitions)
        offsets = {theta: make_symbol_like(theta, f"_offset_{theta.name}") for theta in self.thetas}
        scale = sp.Rational(1, 100)
        thetas = {
            t: value + offsets[t] * (scale if isinstance(t, Symmetric) else 1) for t, value in self.thetas.items()
        }
        definitions = self._make_definitions(thetas, family.mean)
        inside = (substitute(condition, definitions) for condition in conditions)
        domains = {**classical.domains, **make_free_domains(offsets.values(), _SMALL)}
        return Scope([algebra], domains, (*classical.conditions, *inside), definitions)
