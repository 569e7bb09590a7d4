"""Candidate restrictions of a density to one scalar variable and one scalar parameter."""

from collections.abc import Iterator
from graphlib import TopologicalSorter
from itertools import count, product

import sympy as sp

from expfam_sym.derivation.obstruction_arguments import Restriction
from expfam_sym.parsing.model import Spec
from expfam_sym.symbolic.arrays import Entry, Expr, make_scalar
from expfam_sym.symbolic.domains import Counts, Domain, Finite, Integers, Interval, Mixed, Simplex, Spd, Sphere, Union
from expfam_sym.symbolic.entries import iterate_indices
from expfam_sym.symbolic.restriction import restrict_expression

# The first two variants give every symbol the same simple value. The others give the symbols distinct values, since at
# equal or integer ones a density may degenerate to a family.
VARIANT_COUNT = 4
_DISTANCES = tuple(map(sp.Rational, ("1", "2", "3/2", "2/3", "5/2", "2/5", "4/3", "7/4")))


def choose_value(domain: Domain, index: int) -> Expr:
    """Return a simple value in the interior of a scalar domain; `index` selects among several."""
    distance = _DISTANCES[index % len(_DISTANCES)]
    match domain:
        case Finite():
            return domain.values[index % len(domain.values)]
        case Mixed():
            return choose_value(domain.continuous, index)
        case Union():
            return choose_value(domain.pieces[-1], index)
        case Integers() if domain.lo != -sp.oo:
            return sp.Min(domain.lo + 1 + index % 3, domain.hi)
        case Integers():
            return sp.Min(index % 3, domain.hi)
    assert isinstance(domain, Interval)
    if domain.lo == -sp.oo:
        return domain.hi - distance if domain.hi != sp.oo else distance if index else sp.S.Zero
    return domain.lo + (distance if domain.hi == sp.oo else (domain.hi - domain.lo) * distance / (1 + distance))


def _make_curve(array: Expr, domain: Domain, coordinate: Expr, index: int) -> dict[Expr, Expr]:
    """Return the entries of a point of an array domain whose first degree of freedom is `coordinate`."""
    indices = list(iterate_indices(array))
    other_count = len(indices) - 1
    match domain:
        case Simplex() | Counts():
            total = domain.n if isinstance(domain, Counts) else 1
            others = [total - coordinate] + [0] * other_count
            entries = [coordinate, *(others if domain.discrete else [others[0] / other_count] * other_count)]
        case Sphere():
            entries = [2 * coordinate / (1 + coordinate**2), (1 - coordinate**2) / (1 + coordinate**2)] + [
                0
            ] * other_count
        case Spd():
            entries = [coordinate, *(int(row == column) for row, column in indices[1:])]
        case _:
            entries = [coordinate, *(choose_value(domain.entry, index and index + n) for n in range(1, len(indices)))]
    return {Entry(array, *at): sp.S(entry) for at, entry in zip(indices, entries, strict=False)}


def get_coordinate_domain(domain: Domain) -> Domain:
    """Return the range of the first degree of freedom of `domain`."""
    return Interval(sp.S.Zero, sp.oo) if isinstance(domain, Spd) else domain.entry


def _make_restriction(spec: Spec, variable: Expr, parameter: Expr, variant: int) -> Restriction:
    names = (name for n in count() for stem in "tsu" if (name := stem + "_" * n) not in spec.names)
    coordinates = {s: make_scalar(next(names)) if spec.domains[s].shape else s for s in (variable, parameter)}
    values: dict[Expr, Expr] = {size: sp.Integer(2) for size in spec.sizes if size not in spec.domains}
    center: dict[Expr, Expr] = {}
    graph = {symbol: sorted(domain.free_symbols, key=str) for symbol, domain in spec.domains.items()}
    for position, symbol in enumerate(s for s in TopologicalSorter(graph).static_order() if s in spec.domains):
        index = variant if variant < 2 else variant + position
        # A variable's value may follow the other variables, but never the parameter.
        frozen = {coordinates[parameter]: center[coordinates[parameter]]} if coordinates[parameter] in center else {}
        domain = spec.domains[symbol]
        bounds = {e: restrict_expression(e, values) for e in domain.iterate_expressions()}
        domain = domain.xreplace(bounds).xreplace(frozen if symbol in spec.variables else {})
        coordinate = choose_value(get_coordinate_domain(domain), index)
        if symbol in coordinates:
            center[coordinates[symbol]], coordinate = coordinate.xreplace(center), coordinates[symbol]
        if domain.shape:
            sized = domain.make_symbol(symbol.name)
            curve = _make_curve(sized, domain, coordinate, index)
            values |= {Entry(symbol, *entry.args[1:]): value for entry, value in curve.items()}
        else:
            values[symbol] = coordinate
    t, p = coordinates[variable], coordinates[parameter]
    return Restriction(values, t, p, center[t], center[p], spec.variables[variable].discrete)


def iterate_restrictions(spec: Spec, parameters: list[Expr]) -> Iterator[tuple[Restriction, Domain, Domain]]:
    """Yield restrictions in which one of `parameters` varies, each with the ranges of its variable and parameter."""
    for variant, parameter, variable in product(range(VARIANT_COUNT), parameters, spec.variables):
        restriction = _make_restriction(spec, variable, parameter, variant)
        variable_range, parameter_range = (
            domain.xreplace({e: restrict_expression(e, restriction.values) for e in domain.iterate_expressions()})
            for domain in (get_coordinate_domain(spec.domains[s]) for s in (variable, parameter))
        )
        yield restriction, variable_range, parameter_range
