"""A support as the image of a box, so that it can be integrated: spheres, simplexes and dependent ranges."""

from dataclasses import dataclass, field
from itertools import product

import sympy as sp

from expfam_sym.parsing.model import Spec
from expfam_sym.symbolic.arrays import Entry, Expr, depends_on, make_scalar
from expfam_sym.symbolic.domains import (
    POSITIVE,
    REALS,
    Domain,
    Finite,
    Integers,
    Interval,
    Power,
    Simplex,
    Spd,
    Sphere,
    Union,
)

MAX_DIMENSION = 3
# In the logarithm: an integer beyond its range gets a mass that underflows to 0, and the search for modes a slope.
EXCLUSION_PENALTY = 800
UNIT = Interval(sp.S.Zero, sp.S.One)
TURN = Interval(-sp.pi, sp.pi)


@dataclass
class Chart:
    """The variables in terms of `coordinates`, each of which has a range free of the others."""

    coordinates: dict[Expr, Interval | Integers] = field(default_factory=dict)
    entries: dict[Expr, list[Expr]] = field(default_factory=dict)  # of each variable, row by row
    log_jacobian: Expr = sp.S.Zero
    is_smooth: bool = True  # False if some integers of the box are outside the support, or stand for other values

    @property
    def is_identity(self) -> bool:
        return len(self.entries) > 1 and all(entries == [x] for x, entries in self.entries.items())

    @property
    def substitutions(self) -> dict[Expr, Expr]:
        """Each scalar variable and each entry of an array, in the coordinates."""
        values: dict[Expr, Expr] = {}
        for x, entries in self.entries.items():
            shape = [] if x.is_Symbol else [n for n in x.shape if n != 1]
            indices = product(*(range(1, n + 1) for n in shape))
            values |= {Entry(x, *index) if index else x: entry for index, entry in zip(indices, entries, strict=True)}
        return values

    def add_coordinate(self, domain: Interval | Integers) -> Expr:
        symbol = make_scalar(f"_u{len(self.coordinates) + 1}")
        self.coordinates[symbol] = domain
        return symbol

    def add_scalar(self, domain: Domain, variable: Expr | None = None) -> Expr | None:
        """Return the value of a scalar. It is its own coordinate if it is a `variable` with a fixed range."""
        if isinstance(domain, Finite):
            index, self.is_smooth = self.add_coordinate(Integers(sp.S.Zero, sp.S(len(domain.values) - 1))), False
            # The polynomial through the values, since the search for modes passes between the integers.
            return sp.interpolate(list(enumerate(domain.values)), index)
        if not isinstance(domain, Interval | Union | Integers):
            return None
        lower, upper = (bound.xreplace(self.substitutions) for bound in (domain.lo, domain.hi))
        kind = Integers if domain.discrete else Interval
        if not depends_on(sp.Tuple(lower, upper), self.coordinates):
            if variable is None:
                return self.add_coordinate(kind(lower, upper))
            self.coordinates[variable] = kind(lower, upper)
            return variable
        if lower.is_infinite or upper.is_infinite:
            distance = self.add_coordinate(kind(sp.S.Zero, sp.oo))
            return upper - distance if lower.is_infinite else lower + distance
        if domain.discrete:
            offset, self.is_smooth = self.add_coordinate(Integers(sp.S.Zero, sp.oo)), False
            self.log_jacobian -= EXCLUSION_PENALTY * sp.Max(lower + offset - upper, 0) ** 2
            return sp.Min(lower + offset, upper)
        self.log_jacobian += sp.log(upper - lower)
        return lower + (upper - lower) * self.add_coordinate(UNIT)

    def add_simplex(self, length: int) -> list[Expr]:
        """Return the entries, by stick-breaking."""
        entries, remaining = [], sp.S.One
        for index in range(length - 1):
            fraction = self.add_coordinate(UNIT)
            self.log_jacobian += (length - 2 - index) * sp.log(1 - fraction)
            entries.append(remaining * fraction)
            remaining *= 1 - fraction
        return [*entries, remaining]

    def add_sphere(self, length: int) -> list[Expr]:
        """Return the entries, in coordinates in which the surface area is uniform."""

        def add_circle(radius: Expr) -> list[Expr]:
            angle = self.add_coordinate(TURN)
            return [radius * sp.cos(angle), radius * sp.sin(angle)]

        if length == 2:
            return add_circle(sp.S.One)
        fraction = self.add_coordinate(UNIT)
        if length == 3:
            self.log_jacobian += sp.log(2)
            return [*add_circle(2 * sp.sqrt(fraction) * sp.sqrt(1 - fraction)), 2 * fraction - 1]
        self.log_jacobian -= sp.log(2)
        return [*add_circle(sp.sqrt(fraction)), *add_circle(sp.sqrt(1 - fraction))]

    def add_variable(self, x: Expr, domain: Domain) -> list[Expr | None]:
        if not domain.shape:
            return [self.add_scalar(domain, x)]
        if not all(n.is_Integer and 1 < n <= MAX_DIMENSION + 1 for n in domain.shape):
            return [None]
        if isinstance(domain, Power):
            return [self.add_scalar(domain.base) for _ in range(sp.prod(domain.shape))]
        if isinstance(domain, Simplex | Sphere):
            return [*(self.add_simplex if isinstance(domain, Simplex) else self.add_sphere)(int(domain.k))]
        if isinstance(domain, Spd) and domain.k == 2:
            first, slope, residual = map(self.add_coordinate, (POSITIVE, REALS, POSITIVE))
            self.log_jacobian += sp.log(first)
            return [first, first * slope, first * slope, residual + first * slope**2]
        return [None]


def make_chart(spec: Spec) -> Chart | None:
    """Return a chart of the support, or None if a size is a symbol or it has more than MAX_DIMENSION dimensions."""
    chart = Chart()
    for x, domain in spec.variables.items():
        entries = chart.add_variable(x, domain)
        if any(entry is None for entry in entries) or len(chart.coordinates) > MAX_DIMENSION:
            return None
        chart.entries[x] = entries
    return chart
