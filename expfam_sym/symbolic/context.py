"""The domains of the symbols, sample points in them, and the signs of expressions that follow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from random import Random
from typing import Any

import sympy as sp
from mpmath import mp

from expfam_sym.symbolic.arrays import Entry, Expr, I, J, is_array
from expfam_sym.symbolic.domains import Counts, Domain, Integers, Interval, Scalars, Simplex, Spd, Sphere
from expfam_sym.symbolic.evaluate import evaluate
from expfam_sym.symbolic.rational import collect_coefficients, factorize, find_generators, has_high_degree
from expfam_sym.symbolic.sampling import sample_assignment

DIGITS = 50
# The range of the logarithm of each sample point's distance from a bound. The moderate ones come first.
LOG_RANGES = (1, 1, 1, 1, 2, 2, 2.5, 2.5, 2.5, 2.5, 5, 5)
MODERATE_POINT_COUNT = 10
FAR_DISTANCES = (1.3e-6, 1.3e-3, 37.1, 1.3e3, 1.3e6)  # from a bound, in units of the width if that is finite


@dataclass(frozen=True)
class Context:
    domains: Mapping[Expr, Domain]
    conditions: tuple[Expr, ...] = ()
    # Symbols that stand for expressions in earlier ones, as θ does for a function of the parameters.
    definitions: Mapping[Expr, Expr] = field(default_factory=dict)
    # Whether xᵀy is written as a sum over an index.
    indexed: bool = False
    # Whether traces and sums are expanded. Numeric code needs (x − μ)² unexpanded.
    expanding: bool = True
    parent: Context | None = None
    # Defined symbols that numeric code receives on the boundary of their range too, as the mean of a count at 0.
    closed_symbols: frozenset[Expr] = frozenset()

    def extend(self, domains: Mapping[Expr, Domain] = {}, definitions: Mapping[Expr, Expr] = {}) -> Context:
        return replace(
            self, domains={**self.domains, **domains}, definitions={**self.definitions, **definitions}, parent=self
        )

    def with_conditions(self, conditions: Sequence[Expr]) -> Context:
        return replace(self, conditions=(*self.conditions, *conditions), parent=None) if conditions else self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("points", "memo")}

    @cached_property
    def cache(self) -> dict[Any, Any]:
        return {}

    @cached_property
    def sample_points(self) -> list[dict[Expr, Any]]:
        """Seeded assignments of every symbol that satisfy the conditions; empty if none was found."""
        rng = Random(len(self.domains))
        with mp.workdps(DIGITS):
            if self.parent:
                pairs = zip(self.parent.sample_points, LOG_RANGES, strict=False)
                return [
                    self._add_defined_values(sample_assignment(self.domains, rng, point, log_range))
                    for point, log_range in pairs
                ]
            samples = (self._sample_under_conditions(rng, log_range) for log_range in LOG_RANGES)
            return [self._add_defined_values(point) for point in samples if point]

    def _sample_under_conditions(self, rng: Random, log_range: float) -> dict[Expr, Any] | None:
        for attempt in range(200):
            point = sample_assignment(self.domains, rng, {I: mp.one, J: mp.one}, log_range + attempt // 20)
            if all(evaluate(condition, point) is True for condition in self.conditions):
                return point
        return None

    def _add_defined_values(self, point: dict[Expr, Any]) -> dict[Expr, Any]:
        for symbol, definition in self.definitions.items():
            if symbol not in point:
                point[symbol] = evaluate(definition, point)
        return point

    def list_far_points(self, symbol: Expr) -> list[dict[Expr, Any]]:
        """Return the first sample point with `symbol` moved far across its interval. Defined symbols do not follow."""
        domain = self.domains.get(symbol)
        if not (isinstance(domain, Interval) and self.sample_points):
            return []
        sample = self.sample_points[0]
        with mp.workdps(DIGITS):
            lo, hi = (evaluate(bound, sample) for bound in (domain.lo, domain.hi))
            origins = [bound for bound in (lo, hi) if mp.isfinite(bound)] or [mp.zero]
            unit = hi - lo if len(origins) == 2 else 1
            values = (origin + side * unit * d for origin in origins for side in (-1, 1) for d in FAR_DISTANCES)
            points = (sample | {symbol: value} for value in values if lo < value < hi)
            tests = [
                d.contains(s) for s, d in self.domains.items() if isinstance(d, Interval) and symbol in d.free_symbols
            ]
            return [point for point in points if all(evaluate(c, point) is True for c in (*self.conditions, *tests))]

    def evaluate_samples(self, expr: Expr, count: int = len(LOG_RANGES)) -> list[Any]:
        """Return the value of `expr` at each of the first `count` sample points."""
        with mp.workdps(DIGITS):
            return [evaluate(expr, point) for point in self.sample_points[:count]]

    def is_in_domain(self, expr: Expr, domain: Scalars, count: int = 1) -> bool:
        """Return True if `expr` is in `domain` at the first `count` sample points.

        The test is numeric, since SymPy rejects a comparison with an expression that it takes for complex.
        """
        test = domain.contains(u := sp.Dummy(real=True))
        pairs = zip(self.sample_points, self.evaluate_samples(expr, count), strict=False)
        return all(evaluate(test, {**point, u: value}) is True for point, value in pairs)

    @cached_property
    def identities(self) -> dict[Expr, Expr]:
        """The sums that the domains fix, such as Σ xᵢ = 1 on a simplex, as rewrites of the normal form."""
        rewrites = {}
        for v, domain in self.domains.items():
            if isinstance(domain, Simplex | Counts):
                entry_sum = domain.n if isinstance(domain, Counts) else sp.S.One
                rewrites[sp.Sum(Entry(v, I), (I, 1, domain.k))] = entry_sum
                rewrites[sp.Sum(Entry(v, I), (I, 1, domain.k - 1))] = entry_sum - Entry(v, domain.k)
            elif isinstance(domain, Sphere):
                rewrites[sp.Trace(v.T * v)] = rewrites[sp.Sum(Entry(v, I) ** 2, (I, 1, domain.k))] = sp.S.One
        return rewrites

    def infer_sign(self, expr: Expr, proved: bool = False) -> int | None:
        """Return 1 if `expr` is never negative and −1 if never positive, or None. For a matrix, its definiteness.

        Samples propose the sign. It must then be proved if `proved` is set, or if `expr` is a rational function of
        declared symbols. Set `proved` wherever a wrong sign would give a wrong number and not nan.
        """
        if expr.is_Number:
            return 1 if expr >= 0 else -1
        key = ("sign", expr, proved)
        if key not in self.cache and self.parent and self._is_inherited(expr):
            self.cache[key] = self.parent.infer_sign(expr, proved)
        if key not in self.cache:
            sign = self._sample_sign(expr)
            if sign and not is_array(expr) and not expr.is_number:
                is_rational = all(g in self.domains for g in find_generators(expr)) and not self.conditions
                sign = sign if not (proved or is_rational) or self._prove_sign(expr) == sign else None
            self.cache[key] = sign
        return self.cache[key]  # type: ignore[no-any-return]

    def _is_inherited(self, expr: Expr) -> bool:
        """Return True if the parent has the same domain for each symbol in `expr`, and for those in their bounds."""
        assert self.parent
        return all(
            (domain := self.domains.get(s)) is not None
            and domain is self.parent.domains.get(s)
            and s not in self.definitions
            and all(map(self._is_inherited, domain.free_symbols))
            for s in expr.free_symbols
        )

    def _sample_sign(self, expr: Expr) -> int | None:
        if isinstance(expr, sp.Sum) and len(expr.limits) == 1 and expr.limits[0][2] == sp.oo:
            # A series may need thousands of terms at each sample point, and one term usually shows the sign.
            index, *bounds = expr.limits[0]
            if index not in self.domains and (
                sign := self.extend({index: Integers(*bounds)}).infer_sign(expr.function, proved=True)
            ):
                return sign
        try:
            values = [v[0, 0] if isinstance(v, mp.matrix) else v for v in self.evaluate_samples(expr)]
        except KeyError, IndexError, NotImplementedError:
            return None
        signs = {1 if value > 0 else -1 for value in values if value != 0 and not mp.isnan(value)}
        return signs.pop() if len(signs) == 1 else None

    def _prove_sign(self, expr: Expr) -> int | None:
        if isinstance(expr, sp.log):  # SymPy would ask for the sign of the argument again at each substitution
            expr = expr.args[0] - 1
        for _ in self.definitions:
            expr = expr.xreplace(self.definitions)
        for symbol in sorted(expr.free_symbols, key=str):
            domain = self.domains.get(symbol)
            if isinstance(domain, Interval) and _has_conjugate_bounds(domain):
                # The root cancels only while it is still written in the symbols of the bounds.
                u = sp.Dummy(positive=True)
                number, pairs = factorize(expr.xreplace({symbol: (domain.lo + domain.hi * u) / (1 + u)}))
                expr = number * sp.Mul(*(factor**power for factor, power in pairs))
        try:
            substituted = self._substitute_positive_symbols(expr)
        except ValueError:  # SymPy rebuilds a Min or Max, and rejects an argument that it takes for complex
            return None
        return _prove_sign_by_factoring(substituted)

    def _substitute_positive_symbols(self, expr: Expr) -> Expr:
        """Write each bounded symbol of `expr` in terms of a positive one: p = u/(1 + u), or x = a + u."""
        replacements = {atom: self._get_positive_form(atom) for atom in expr.atoms(sp.Symbol, Entry, sp.Determinant)}
        return expr.xreplace(replacements)

    def _get_positive_form(self, atom: Expr) -> Expr:
        if (key := ("form", atom)) not in self.cache:
            self.cache[key] = self._make_positive_form(atom)
        return self.cache[key]

    def _make_positive_form(self, atom: Expr) -> Expr:
        u = sp.Dummy(positive=True)
        domain = self.domains.get(atom if atom.is_Symbol else atom.args[0])
        if isinstance(atom, sp.Determinant):
            return u if isinstance(domain, Spd) else sp.Dummy(real=True)
        if domain is None:
            # A positive integer without a domain is the size of an array.
            return sp.Dummy(real=True) if not atom.is_positive else 1 + u if atom.is_integer else u
        lo, hi = (self._substitute_positive_symbols(getattr(domain.entry, bound)) for bound in ("lo", "hi"))
        if lo == -sp.oo:
            return sp.Dummy(real=True) if hi == sp.oo else hi - u
        return lo + u if hi == sp.oo else (lo + hi * u) / (1 + u)


def _has_conjugate_bounds(domain: Interval) -> bool:
    """Return True for an interval a ± √b whose bounds depend on other symbols."""
    roots = {power for power in domain.lo.atoms(sp.Pow) if not (power.exp.is_Integer or power.is_number)}
    return bool(roots & domain.hi.atoms(sp.Pow))


def _prove_sign_by_factoring(expr: Expr) -> int | None:
    if not has_high_degree(expr) and expr.is_nonnegative:  # SymPy isolates the roots of a polynomial
        return 1
    number, pairs = factorize(expr)
    sign = 1 if number >= 0 else -1
    for factor, power in pairs:
        if power % 2:
            if (factor_sign := _prove_factor_sign(factor)) is None:
                return None
            sign *= factor_sign
    return sign


def _prove_factor_sign(factor: Expr) -> int | None:
    if not has_high_degree(factor) and (factor.is_nonnegative or factor.is_nonpositive):
        return 1 if factor.is_nonnegative else -1
    is_root = factor.is_Pow and factor.exp.is_Rational and not factor.exp.is_Integer
    if is_root or isinstance(factor, sp.exp | sp.erfc | sp.cosh):  # wherever it is real, which SymPy cannot assume
        return 1
    if isinstance(factor, sp.log):
        return _prove_sign_by_factoring(factor.args[0] - 1)
    if isinstance(factor, sp.gamma | sp.factorial | sp.besseli | sp.besselk | sp.Sum) or (
        factor.is_Pow and not factor.exp.is_Integer
    ):
        argument = factor.args[1 if isinstance(factor, sp.besseli | sp.besselk) else 0]
        return 1 if _prove_sign_by_factoring(argument) == 1 else None
    if not factor.is_Add:
        return None
    constant, rest = factor.as_coeff_Add()
    if constant != 0 and isinstance(rest.as_coeff_Mul()[1], sp.erf) and abs(rest.as_coeff_Mul()[0]) <= abs(constant):
        return 1 if constant > 0 else -1
    if constant != 0 and ((power := -rest / constant).is_Pow or isinstance(power, sp.exp)):
        # bᵉ − 1 has the sign of e log b.
        base, exponent = power.as_base_exp()
        if (exponent_sign := _prove_sign_by_factoring(exponent * sp.log(base))) is not None:
            return -exponent_sign if constant > 0 else exponent_sign
    signs = {_prove_sign_by_factoring(term) for term in factor.args}
    return signs.pop() if signs in ({1}, {-1}) else _prove_quadratic_sign(factor)


def _prove_quadratic_sign(factor: Expr) -> int | None:
    """Complete the square in a symbol of either sign, since multiplying out (x − m)² + s² has hidden its sign."""
    x = min((s for s in factor.free_symbols if s.is_Symbol and not s.is_positive), key=str, default=None)
    terms = collect_coefficients(factor, lambda e: e.has(x)) if x is not None else {}
    if x is None or x**2 not in terms or not terms.keys() <= {sp.S.One, x, x**2}:
        return None
    a, b, c = (terms.get(x**power, sp.S.Zero) for power in (2, 1, 0))
    sign = _prove_sign_by_factoring(a)
    return sign if sign and _prove_sign_by_factoring(c - b**2 / (4 * a)) == sign else None
