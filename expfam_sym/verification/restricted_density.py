"""The user's density on a `Restriction`, with rigorous tests of signs and of membership in the domains."""

from collections.abc import Iterable, Mapping, Sequence

import sympy as sp

from expfam_sym.derivation.obstruction_arguments import Restriction
from expfam_sym.parsing.model import Spec
from expfam_sym.symbolic.arrays import Entry, Expr, depends_on
from expfam_sym.symbolic.ball_functions import Ball
from expfam_sym.symbolic.balls import BallEvaluator, evaluate_ball
from expfam_sym.symbolic.dependence import find_switching_functions
from expfam_sym.symbolic.domains import Counts, Domain, Finite, Integers, Interval, Mixed, Simplex, Spd, Sphere, Union
from expfam_sym.symbolic.entries import iterate_indices
from expfam_sym.symbolic.exact.identities import is_identity
from expfam_sym.symbolic.restriction import restrict_expression, select_branch, unroll_sums

# An identity between analytic functions needs only some neighborhood, and on a small one more signs are fixed.
_IDENTITY_RADIUS = sp.Rational(1, 1000)


class RejectedArgumentError(Exception):
    """A premise of an argument is false or could not be proved."""


def require(condition: object, premise: str) -> None:
    if not condition:
        raise RejectedArgumentError(premise)


class RestrictedDensity:
    """f(t | p) near (t0, p0). Construction checks that the restriction selects members of the family."""

    def __init__(self, spec: Spec, restriction: Restriction) -> None:
        self.spec, self.values = spec, restriction.values
        self.t, self.p = restriction.variable, restriction.parameter
        self.t0, self.p0 = restriction.variable_value, restriction.parameter_value
        self._domains: dict[Expr, Domain] = {}
        for key, value in self.values.items():
            symbol = key.args[0] if isinstance(key, Entry) else key
            allowed = {self.t} if symbol in spec.variables else {self.p} if symbol in spec.parameters else set()
            require(value.free_symbols <= allowed, f"{key} may depend on {allowed} only")
            self._domains |= {s: spec.domains[symbol].entry for s in value.free_symbols}
        self.expr = self.restrict(spec.density)
        require(self.expr.free_symbols <= {self.t, self.p} == self._domains.keys(), "every symbol needs a value")
        require(self._is_in_domains(spec.known, self.t0, self.p0), "the known constants must lie in their domains")
        require(self.has_parameter(self.p0), "the parameters must lie in their domains")
        # A curve is a null set, so it says something about the density only where that is continuous across it.
        sizes = {size: self.values[size] for size in spec.sizes}
        continuous = {x.xreplace(sizes) for x, domain in spec.variables.items() if not domain.discrete}
        for switch in (
            find_switching_functions(restrict_expression(spec.density, sizes))
            if find_switching_functions(spec.density)
            else ()
        ):
            require(not depends_on(switch, continuous) or self.restrict(switch) != 0, "the curve lies on a breakpoint")

    def restrict(self, expr: Expr) -> Expr:
        return restrict_expression(expr, self.values)

    def is_mixed(self, expr: Expr) -> bool:
        return {self.t, self.p}.issubset(expr.free_symbols)

    def is_discrete(self, symbol: Expr) -> bool:
        return self._domains[symbol].discrete

    def is_bounded(self, symbol: Expr) -> bool:
        domain = self._domains[symbol].entry
        return bool(domain.lo != -sp.oo and domain.hi != sp.oo)

    def drop_normalizer(self, expr: Expr) -> Expr:
        """Return the factors of `expr` that hold the variable. No density has another factor that is 0."""
        return expr if expr == 0 else expr.as_independent(self.t, as_Add=False)[1]

    def make_values(self, t_value: Expr, p_value: Expr) -> dict[Expr, Ball]:
        return {self.t: evaluate_ball(t_value, {}), self.p: evaluate_ball(p_value, {})}

    def is_zero(self, expr: Expr) -> bool:
        """Return True if an exact identity makes `expr` 0 around (t0, p0); for a discrete variable, at all large t."""
        domains = {
            s: Interval(c - _IDENTITY_RADIUS, c + _IDENTITY_RADIUS) for s, c in ((self.t, self.t0), (self.p, self.p0))
        }
        domains |= {self.t: Interval(1 / _IDENTITY_RADIUS, sp.oo)} if self.is_discrete(self.t) else {}
        return is_identity(expr, sp.S.Zero, domains)

    def is_nonzero(self, expr: Expr, t_value: Expr) -> bool:
        value = evaluate_ball(expr, self.make_values(t_value, self.p0))
        return bool(value.is_finite() and not value.contains(0))

    def get_sign(self, expr: Expr, t_value: Expr, p_value: Expr) -> int:
        """Return the sign of `expr` at a point. It is 0 only if that holds in a neighborhood of a continuous t too."""
        if not self.is_discrete(self.t) and depends_on(expr, [self.t]):
            exact = expr
        elif (exact := unroll_sums(expr.xreplace({self.t: t_value, self.p: p_value}))) == 0:
            return 0
        value = evaluate_ball(exact, self.make_values(t_value, p_value))
        require(value > 0 or value < 0, f"the sign of {expr} is not known")
        return 1 if value > 0 else -1

    def select_branch(self, t_value: Expr, p_value: Expr) -> Expr:
        return select_branch(self.expr, lambda expr: self.get_sign(expr, t_value, p_value))

    def has_parameter(self, p_value: Expr) -> bool:
        return self._is_in_domains(self.spec.parameters, self.t0, p_value)

    def has_observation(self, t_value: Expr, p_value: Expr) -> bool:
        return self._is_in_domains(self.spec.variables, t_value, p_value)

    def is_positive(self, t_value: Expr, p_value: Expr) -> bool:
        """Return True if the point lies in the support, and the density is not 0 there."""
        if not self.has_observation(t_value, p_value):
            return False
        return self.get_sign(self.drop_normalizer(self.select_branch(t_value, p_value)), t_value, p_value) != 0

    def get_positive_branch(self) -> Expr:
        """Return the formula of f, proved nonzero, around (t0, p0); for a discrete variable, at all large t."""
        t = self.t
        require(self.is_positive(self.t0, self.p0), "the density must be positive at the point")
        branch = select_branch(self.expr, self._get_local_sign)
        require(not branch.has(sp.floor, sp.ceiling, sp.Mod), "the density must be analytic")
        if not self.is_discrete(t):
            return branch
        domain = self.spec.domains.get(t)
        require(isinstance(domain, Integers) and domain.hi == sp.oo, "the support must be unbounded above")
        require(len(self.spec.variables) == 1, "there must be one variable")
        branch = branch.rewrite((sp.factorial, sp.binomial, sp.beta, sp.rf, sp.ff), sp.gamma)
        require(self.is_eventually_nonzero(branch), "the density must be positive at all large integers")
        return branch

    def _get_local_sign(self, expr: Expr) -> int:
        """Return the sign of `expr` for all p near p0, and t near t0 or, if t is discrete, all large t."""
        if self.is_discrete(self.t):
            require(expr.is_polynomial(self.t), f"the sign of {expr} is not known at large integers")
            expr = sp.LC(expr, self.t)
        sign = self.get_sign(expr, self.t0, self.p0)
        require(sign or not depends_on(expr, [self.p]), "the parameter lies on a breakpoint")
        return sign

    def is_eventually_nonzero(self, expr: Expr) -> bool:
        """Return True if `expr` is finite and nonzero at all large integers t."""
        if not depends_on(expr, [self.t]) or isinstance(expr, sp.exp):
            return True
        if expr.is_Mul or expr.is_Pow:
            return all(map(self.is_eventually_nonzero, expr.args if expr.is_Mul else [expr.base]))
        if isinstance(expr, sp.gamma):
            return self._get_local_sign(expr.args[0]) > 0
        return self._get_local_sign(expr) != 0

    def enclose_log(self, factors: Iterable[Expr], t_value: Expr, p_values: Sequence[Expr]) -> list[Ball]:
        """Enclose log |∏ `factors`| at `t_value` and each of `p_values`."""
        product = sp.Mul(*factors)
        # Once a sum is unrolled, the parts of its terms that are free of p are evaluated only once.
        product = unroll_sums(product.xreplace({self.t: t_value})) if product.has(sp.Sum, sp.Product) else product
        enclose = BallEvaluator({self.t: evaluate_ball(t_value, {})}).bind(self.p, product)
        return [abs(enclose(evaluate_ball(p_value, {}))).log() for p_value in p_values]

    def _is_in_domains(self, domains: Mapping[Expr, Domain], t_value: Expr, p_value: Expr) -> bool:
        """Return True if each symbol lies in the interior of its domain, and False if one lies in the exterior."""

        def get_sign(expr: Expr) -> int:
            return 1 if expr == sp.oo else self.get_sign(self.restrict(expr), t_value, p_value)

        def contains_scalar(domain: Domain, value: Expr) -> bool:
            match domain:
                case Mixed():
                    return contains_scalar(domain.continuous, value)
                case Union():
                    return any(contains_scalar(piece, value) for piece in domain.pieces)
                case Finite():
                    return any(get_sign(value - member) == 0 for member in domain.values)
            assert isinstance(domain, Interval | Integers)
            margin = min(get_sign(value - domain.lo), get_sign(domain.hi - value))
            if isinstance(domain, Integers):
                return margin >= 0 and bool(
                    self.restrict(value).xreplace({self.t: t_value, self.p: p_value}).is_Integer
                )
            require(margin, f"{value} lies on the boundary of its domain")
            return margin > 0

        def contains_symbol(symbol: Expr, domain: Domain) -> bool:
            if not domain.shape:
                return contains_scalar(domain, symbol)
            indices = list(iterate_indices(symbol.xreplace({size: self.values[size] for size in self.spec.sizes})))
            entries = [Entry(symbol, *at) for at in indices]
            match domain:
                case Sphere():
                    return bool(sp.cancel(self.restrict(sp.Add(*(e**2 for e in entries)) - 1)) == 0)
                case Spd():
                    return all(
                        get_sign(e) == (row == column) for (row, column), e in zip(indices, entries, strict=True)
                    )
                case Counts() if get_sign(sp.Add(*entries) - domain.n):
                    return False
                case Simplex():
                    require(sp.cancel(self.restrict(sp.Add(*entries))) == 1, "the entries must sum to 1")
            return all(contains_scalar(domain.entry, entry) for entry in entries)

        return all(contains_symbol(symbol, domain) for symbol, domain in domains.items())
