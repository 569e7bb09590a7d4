"""A module's `INFO`: what fits and regressions need to know about a family, as plain data.

`expfam_sym.stats.info.FamilyInfo` reads it, and documents the keys.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import sympy as sp

from expfam_sym.compiler.likelihood import find_kinks, find_shifts, get_log_density, has_scalar_likelihood
from expfam_sym.derivation.family import Block, Family
from expfam_sym.derivation.glm_view import derive_glm
from expfam_sym.parsing.load import load_spec
from expfam_sym.parsing.model import Spec
from expfam_sym.printing.text import domain_to_text, to_text
from expfam_sym.symbolic.arrays import Expr, Symmetric, depends_on, get_shape, is_array
from expfam_sym.symbolic.calculus import compute_differential
from expfam_sym.symbolic.domains import Counts, Domain, Integers, Interval, Power
from expfam_sym.symbolic.simplify import simplify_expression

_LINKS: dict[str, Callable[[Expr], Expr]] = {
    "identity": lambda mean: mean,
    "log": sp.log,
    "logit": lambda mean: sp.log(mean / (1 - mean)),
    "inverse": lambda mean: 1 / mean,
    "inverse_squared": lambda mean: mean**-2,
}
_MAX_TEXT_LENGTH = 60  # of a formula that a summary prints
_LINE_WIDTH = 116


def compute_info(family: Family) -> dict[str, Any]:
    """Return the description of a family. A key with its default value is omitted."""
    spec = family.spec
    groups = {"variables": spec.variables, "parameters": spec.parameters, "known": spec.known}
    info: dict[str, Any] = {"name": spec.name, "classification": family.verdict}
    options = {"normalize": spec.normalize, "statistics": tuple(map(to_text, spec.statistics))}
    options["carrier"] = spec.carrier is not None and to_text(spec.carrier)
    info["spec"] = {"density": to_text(spec.density)} | {key: value for key, value in options.items() if value}
    info |= {key: {s.name: _describe_domain(domain) for s, domain in group.items()} for key, group in groups.items()}
    info["blocks"] = tuple(_describe_block(block, family) for block in family.blocks)
    if has_scalar_likelihood(spec):
        info["has_kinks"] = bool(find_kinks(get_log_density(family), spec))
        info["has_numeric_normalizer"] = family.remainder is None
        info["location"] = next(_find_location_parameters(family), None)
        means = [mean for mean, _ in family.moments.values()]
        if len(means) == 1 and means[0] is not None and len(text := to_text(means[0])) <= _MAX_TEXT_LENGTH:
            info["mean"] = text
        info |= _describe_glm(family)
    return {key: value for key, value in info.items() if value}


def restore_spec(info: dict[str, Any]) -> Spec:
    """Return the Spec from which `compute_info` made `info`."""
    groups = {"variable": info["variables"], "parameters": info["parameters"], "known": info.get("known", {})}
    domains = {key: {name: domain["text"] for name, domain in group.items()} for key, group in groups.items()}
    return load_spec({"name": info["name"], **info["spec"], **domains})


def _describe_bound(bound: Expr) -> float | str | None:
    """Return a number, the name of a symbol, or None for an infinite bound or a compound expression."""
    return bound.name if bound.is_Symbol else float(bound) if bound.is_number and bound.is_finite else None


def _describe_domain(domain: Domain) -> dict[str, Any]:
    base = domain.base if isinstance(domain, Power) else domain
    entry = domain.entry
    is_closed = (entry.lo_closed, entry.hi_closed) if isinstance(entry, Interval) else (True, True)
    description = {
        "text": domain_to_text(domain),
        "kind": type(base).__name__.lower(),
        "bounds": (_describe_bound(entry.lo), _describe_bound(entry.hi)),
        "is_closed": is_closed if any(is_closed) else (),
        "shape": tuple(int(n) if n.is_Integer else to_text(n) for n in domain.shape),
    }
    return {key: value for key, value in description.items() if value}


def _describe_block(block: Block, family: Family) -> dict[str, Any]:
    bounds: list[float | None] = [None, None]
    for condition in family.natural_space or ():
        if isinstance(condition, sp.Lt | sp.Gt | sp.Le | sp.Ge) and condition.free_symbols == {block.theta}:
            margin = condition.gts - condition.lts
            if not is_array(block.theta) and (slope := margin.diff(block.theta)).is_Number and slope != 0:
                bounds[bool(slope < 0)] = float(block.theta - margin / slope)
    others = [other.natural for other in family.blocks if other is not block]
    parameters = [p for p in family.spec.parameters if depends_on(block.natural, [p])]
    description = {
        "statistic": to_text(block.statistic),
        "natural": text if len(text := to_text(block.natural)) <= _MAX_TEXT_LENGTH else block.theta.name,
        "rank": len(get_shape(block.theta)),
        "is_symmetric": isinstance(block.theta, Symmetric),
        "is_response": [block.statistic] == list(family.spec.variables),
        "shares_parameters": any(depends_on(natural, parameters) for natural in others),
        "bounds": () if bounds == [None, None] else tuple(bounds),
    }
    return {key: value for key, value in description.items() if value}


def _find_location_parameters(family: Family) -> Iterator[str]:
    """Yield the parameters that are the mean, or that shift the variable or a function of it."""
    spec = family.spec
    if len(spec.variables) == 1:
        yield from (p.name for p in spec.parameters for mean, _ in family.moments.values() if p == mean)
        shifts = find_shifts(spec)
        rest = spec.density.xreplace(dict.fromkeys(shifts, sp.Dummy()))
        kernel = sp.Tuple(*(factor for factor in sp.Mul.make_args(rest) if factor.has(sp.Dummy, *spec.variables)))
        yield from (
            p.name for p in spec.parameters if depends_on(sp.Tuple(*shifts), [p]) and not depends_on(kernel, [p])
        )


def _describe_glm(family: Family) -> dict[str, Any]:
    """Return `canonical_link` and `dispersion`, where the response is a statistic and its link has a name."""
    x, domain = next(iter(family.spec.variables.items()))
    glm = derive_glm(family) if x in family.statistics else None
    if glm is None or glm.link is None or glm.response != x:
        return {}
    is_binomial = isinstance(domain, Integers | Counts) and domain.entry.lo == 0 and domain.entry.hi.is_Symbol
    trial_count = domain.entry.hi if is_binomial else sp.S.One
    mean = family.mean[family.statistics.index(x)] if family.mean else None
    context = replace(family.context, parent=None).extend(definitions={glm.mu: mean})
    for name, link in _LINKS.items():
        if name == "logit" and domain.entry.hi != trial_count:
            continue
        factor = simplify_expression(glm.link / link(glm.mu / trial_count), context)
        if factor.is_Number:
            canonical_link = {"canonical_link": (name, float(factor))}
            if glm.dispersion is None:
                return canonical_link
            dispersion = _describe_dispersion(family, glm.dispersion.value)
            return canonical_link | {"dispersion": dispersion} if dispersion else {}
    return {}


def _describe_dispersion(family: Family, dispersion: Expr) -> tuple[float, float, str] | None:
    """Return (a, b, text of φ), where the natural parameter of the second statistic is a + b/φ."""
    natural = next(block.natural for block in family.blocks if block.statistic not in family.spec.variables)
    direction = {next(p for p in family.spec.parameters if depends_on(dispersion, [p])): sp.S.One}
    slope = simplify_expression(
        compute_differential(natural, direction) / compute_differential(1 / dispersion, direction), family.context
    )
    intercept = simplify_expression(natural - slope / dispersion, family.context)
    return (float(intercept), float(slope), to_text(dispersion)) if slope.is_Number and intercept.is_Number else None


def format_info(value: Any, depth: int = 0, prefix_width: int = 0) -> str:
    """Return plain data as Python source, with one line for each item of a container that is too long for one."""
    if not isinstance(value, dict | tuple):
        return f'"{value.replace("\\", "\\\\").replace('"', '\\"')}"' if isinstance(value, str) else repr(value)
    opening, closing = "{}" if isinstance(value, dict) else "()"
    pairs = (
        [(f'"{key}": ', item) for key, item in value.items()]
        if isinstance(value, dict)
        else [("", item) for item in value]
    )
    items = [key + format_info(item, depth + 1, len(key)) for key, item in pairs]
    line = opening + ", ".join(items) + "," * (opening == "(" and len(items) == 1) + closing
    if "\n" not in line and 4 * depth + prefix_width + len(line) <= _LINE_WIDTH:
        return line
    return opening + "".join(f"\n{'    ' * (depth + 1)}{item}," for item in items) + f"\n{'    ' * depth}{closing}"
