"""A distribution as the user described it."""

from dataclasses import dataclass, field, fields

import sympy as sp

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Domain


@dataclass(frozen=True, eq=False)
class Spec:
    """A density with its names. Each mapping runs from a symbol to its domain, in the user's order."""

    name: str
    density: Expr
    variables: dict[Expr, Domain]
    parameters: dict[Expr, Domain]
    known: dict[Expr, Domain] = field(default_factory=dict)
    title: str | None = None
    normalize: bool = False
    statistics: tuple[Expr, ...] = ()
    carrier: Expr | None = None
    claims: tuple[str, ...] = ()

    def _get_key(self) -> tuple[object, ...]:
        # Dictionaries compare without their order, which decides the signatures of a module.
        values = (getattr(self, member.name) for member in fields(self))
        return tuple(tuple(value.items()) if isinstance(value, dict) else value for value in values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self._get_key() == other._get_key()

    def __hash__(self) -> int:
        return hash((self.name, self.density))

    @property
    def domains(self) -> dict[Expr, Domain]:
        return self.known | self.parameters | self.variables

    @property
    def sizes(self) -> tuple[Expr, ...]:
        """The symbols for the lengths of axes."""
        dimensions = {s for domain in self.domains.values() for n in domain.shape for s in n.free_symbols}
        return tuple(sorted(dimensions, key=sp.default_sort_key))

    @property
    def names(self) -> dict[str, Expr]:
        return {str(symbol.name): symbol for symbol in (*self.sizes, *self.domains)}

    @property
    def discrete(self) -> bool:
        return all(domain.discrete for domain in self.variables.values())
