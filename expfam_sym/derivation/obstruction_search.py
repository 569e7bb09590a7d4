"""The search for an argument that a density is no exponential family. `verification.obstruction` checks the result."""

import cmath
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, pairwise, product

import sympy as sp
from flint import acb
from mpmath import mp

from expfam_sym.derivation.obstruction_arguments import (
    MIN_RANK,
    Argument,
    ClosureArgument,
    GrowthArgument,
    KinkArgument,
    LogSplit,
    RankArgument,
    Restriction,
    Singularity,
    SingularityArgument,
    SupportArgument,
)
from expfam_sym.derivation.restrictions import choose_value, iterate_restrictions
from expfam_sym.parsing.model import Spec
from expfam_sym.symbolic.arrays import Expr, depends_on
from expfam_sym.symbolic.balls import evaluate_ball
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.dependence import find_breakpoints, find_switching_functions
from expfam_sym.symbolic.domains import REALS, Domain, Finite, Mixed, Union
from expfam_sym.symbolic.evaluate import evaluate
from expfam_sym.symbolic.rational import collect_coefficients
from expfam_sym.symbolic.restriction import restrict_expression, select_branch

# Newton's method starts off the real axis, where the zeros of a positive function lie.
_ROOT_STARTS = (0.3 + 1j, 1.5 + 2.5j, -1.5 + 2.5j, -1 + 0.2j, 0.2 + 5j, 4 + 3j, -4 + 3j)
_MAX_NEWTON_STEPS, _ROOT_TOLERANCE = 40, 1e-11
# A step from the restriction's point, or a value of a discrete variable beyond its special cases.
_STEP, _LARGE_INTEGER = sp.Rational(1, 1000), sp.Integer(1000)
_GAMMA_QUOTIENTS = (sp.factorial, sp.binomial, sp.beta, sp.rf, sp.ff)


@dataclass(frozen=True)
class _Candidate:
    """A restriction, with the ranges of its two symbols and the restricted density."""

    restriction: Restriction
    variable_range: Domain
    parameter_range: Domain
    density: Expr

    @property
    def symbols(self) -> tuple[Expr, Expr]:
        return self.restriction.variable, self.restriction.parameter

    def is_mixed(self, expr: Expr) -> bool:
        return set(self.symbols).issubset(expr.free_symbols)

    def evaluate(self, expr: Expr, variable_value: Expr | None = None, parameter_value: Expr | None = None) -> mp.mpf:
        """Return the value of `expr`, by default at the restriction's point."""
        r = self.restriction
        default = _LARGE_INTEGER if r.is_discrete else r.variable_value
        at = (
            default if variable_value is None else variable_value,
            r.parameter_value if parameter_value is None else parameter_value,
        )
        return evaluate(expr, {symbol: evaluate(value, {}) for symbol, value in zip(self.symbols, at, strict=True)})

    def get_sign(self, expr: Expr) -> int:
        value = self.evaluate(expr)
        return int(value > 0) - int(value < 0)

    def find_breakpoints(self) -> list[Expr]:
        """Return the values of the variable, in the parameter, at which the density changes its formula."""
        t, p = self.symbols
        return find_breakpoints(self.density, t, Context({p: self.parameter_range, t: REALS}))

    @cached_property
    def split(self) -> LogSplit:
        """The terms of log f that hold both symbols, on the branch of the restriction's point."""
        t = self.restriction.variable
        branch = select_branch(self.density, self.get_sign).rewrite(_GAMMA_QUOTIENTS, sp.gamma)
        log_density = sp.Add(*(self.expand_log(f) for f in sp.Mul.make_args(branch) if self.is_mixed(f)))
        mixed, separable = [], []
        for atom, coefficient in collect_coefficients(log_density, lambda e: depends_on(e, [t])).items():
            # exp(x − p) and (x/p)² separate once they are written as products.
            opened = sp.expand_power_exp(sp.expand_power_base(atom, force=True))
            opened = opened.replace(sp.exp, lambda exponent: sp.expand_power_exp(sp.exp(sp.expand_mul(exponent))))
            if any(map(self.is_mixed, sp.Mul.make_args(opened))):
                mixed.append(atom * coefficient)
            elif self.is_mixed(opened * coefficient):
                separable.append(sp.Mul(opened, coefficient))
        return LogSplit(sp.Add(*mixed), sp.Add(*separable))

    def expand_log(self, expr: Expr) -> Expr:
        if isinstance(expr, sp.exp):
            return expr.args[0]
        if expr.is_Mul:
            return sp.Add(*map(self.expand_log, expr.args))
        if expr.is_Pow:
            return expr.exp * self.expand_log(expr.base)
        if isinstance(expr, sp.gamma):
            return sp.loggamma(expr.args[0])
        return sp.log(-expr if self.get_sign(expr) < 0 else expr)


def _find_support_arguments(candidate: _Candidate) -> Iterator[SupportArgument]:
    restriction, (t, p) = candidate.restriction, candidate.symbols
    domain = candidate.variable_range
    edges = [*(e for e in domain.iterate_expressions() if e.is_finite is not False), *candidate.find_breakpoints()]

    def is_positive(variable_value: Expr, parameter_value: Expr) -> bool:
        inside = candidate.evaluate(domain.entry.contains(t), variable_value, parameter_value) is True
        return inside and candidate.evaluate(candidate.density, variable_value, parameter_value) > 0

    values = dict.fromkeys(
        [restriction.parameter_value, *(choose_value(candidate.parameter_range, n) for n in range(3))]
    )
    for pair in combinations(values, 2):
        cuts = sorted({e.xreplace({p: value}) for e in edges for value in pair}, key=lambda e: evaluate(e, {}))
        midpoints = [(left + right) / 2 for left, right in pairwise(cuts)]
        points = [*cuts, *map(sp.floor, midpoints)] if domain.discrete else midpoints
        for point, (inside, outside) in product(points, (pair, pair[::-1])):
            if is_positive(point, inside) and not is_positive(point, outside):
                yield SupportArgument(replace(restriction, variable_value=point, parameter_value=inside), outside)


def _find_kink_arguments(candidate: _Candidate) -> Iterator[KinkArgument]:
    restriction, (t, p) = candidate.restriction, candidate.symbols
    for root in () if restriction.is_discrete else candidate.find_breakpoints():
        location = root.xreplace({p: restriction.parameter_value})
        if (
            not depends_on(root, [p])
            or candidate.evaluate(candidate.variable_range.entry.contains(t), location) is not True
        ):
            continue
        for switch in filter(candidate.is_mixed, find_switching_functions(candidate.density)):
            if candidate.evaluate(switch, location - _STEP) * candidate.evaluate(switch, location + _STEP) < 0:
                at_kink = replace(candidate, restriction=replace(restriction, variable_value=location))
                yield KinkArgument(at_kink.restriction, select_branch(switch, at_kink.get_sign))


def _iterate_roots(function: Expr, variable: Expr) -> Iterator[complex]:
    """Yield the complex zeros to which Newton's method converges from each of `_ROOT_STARTS`."""
    newton_step = function / sp.diff(function, variable)
    for root in _ROOT_STARTS:
        for _ in range(_MAX_NEWTON_STEPS):
            step = complex(evaluate_ball(newton_step, {variable: acb(root)}))
            if not cmath.isfinite(step):
                break
            root -= step / max(1, abs(step))
            if abs(step) < _ROOT_TOLERANCE:
                yield root
                break


def _find_singularities(candidate: _Candidate, expr: Expr) -> Iterator[Singularity]:
    t, p = candidate.symbols
    powers = (e for e in expr.atoms(sp.Pow) if not (e.exp.is_Integer and e.exp > 0))
    bases = {e.args[0] for e in (*expr.atoms(sp.log, sp.loggamma), *powers) if candidate.is_mixed(e.args[0])}
    for base in sorted(bases, key=sp.default_sort_key):
        function = base.xreplace({p: candidate.restriction.parameter_value})
        # A fractional power of the variable is single-valued in its logarithm.
        is_logarithmic = any(
            depends_on(e.args[0], [t]) and not (e.is_Pow and e.exp.is_Integer) for e in base.atoms(sp.Pow, sp.log)
        )
        if is_logarithmic:
            function = sp.expand_log(sp.expand_power_base(function.xreplace({t: sp.exp(t)})))
        for root in _iterate_roots(function, t):
            yield Singularity(base, root, is_logarithmic)


def _find_singularity_arguments(candidate: _Candidate) -> Iterator[SingularityArgument | ClosureArgument]:
    restriction, split, (t, p) = candidate.restriction, candidate.split, candidate.symbols
    if restriction.is_discrete:
        score = sp.diff(split.term, p)
        increment = sp.expand_func(score.xreplace({t: t + 1}) - score)
        if (increment := sp.factor(increment)).is_rational_function(t):
            for singularity in _find_singularities(candidate, increment):
                yield SingularityArgument(restriction, split, singularity, increment)
        return
    for singularity in _find_singularities(candidate, split.term):
        # The zeros of a special function have no formula, so closure under translation reads better.
        special = (e for e in singularity.factor.atoms(sp.Function) if not isinstance(e, sp.exp))
        for function in sorted(special, key=sp.default_sort_key):
            coordinate = sp.factor_terms(function.args[-1]).as_independent(t, p, as_Add=False)[1]
            yield ClosureArgument(restriction, split, coordinate, singularity)
        yield SingularityArgument(restriction, split, singularity)


def _find_growth_arguments(candidate: _Candidate) -> Iterator[GrowthArgument]:
    t, p = candidate.symbols
    if not (term := candidate.split.term).is_Add:
        exponent = sp.expand_log(candidate.expand_log(term), force=True)
        terms = collect_coefficients(exponent, lambda e: depends_on(e, [t]))
        products = [(rate, scale) for scale, rate in terms.items() if depends_on(scale, [t]) and depends_on(rate, [p])]
        if len(products) == 1 and not any(map(candidate.is_mixed, terms)):
            yield GrowthArgument(candidate.restriction, candidate.split, *products[0])


def _make_grid(domain: Domain, step: Expr, offset: Expr) -> tuple[Expr, ...] | None:
    """Return `MIN_RANK` + 1 values of a scalar domain, `step` apart where it is unbounded; None if it is finite."""
    if isinstance(domain, Mixed):
        domain = domain.continuous
    if isinstance(domain, Union):
        domain = domain.pieces[-1]
    lower, upper = domain.entry.lo, domain.entry.hi
    is_bounded = lower != -sp.oo and upper != sp.oo
    if isinstance(domain, Finite) or (is_bounded and domain.discrete):
        return None
    step = sp.S.One if domain.discrete else (upper - lower) / (MIN_RANK + 1) if is_bounded else step
    # The whole line gets a grid on one side of 0, since an even function would repeat half of its rows.
    start = lower if lower != -sp.oo else upper - step * (MIN_RANK + 1) if upper != sp.oo else 0
    return tuple(start + step * (n if domain.discrete else n + offset) for n in range(MIN_RANK + 1))


def _find_rank_arguments(candidate: _Candidate) -> Iterator[RankArgument]:
    # A parameter has to range as widely as the integers do, where it is compared with them.
    step = (
        sp.S.One
        if candidate.restriction.is_discrete and find_switching_functions(candidate.density)
        else sp.Rational(1, 16)
    )
    # The offsets keep the values off each other and off the breakpoints, which are usually simple fractions.
    variable_values = _make_grid(candidate.variable_range, step, sp.Rational(3, 7))
    parameter_values = _make_grid(candidate.parameter_range, step, sp.Rational(7, 11))
    if variable_values and parameter_values and not depends_on(sp.Tuple(*variable_values), candidate.symbols):
        yield RankArgument(candidate.restriction, variable_values, parameter_values)


def iterate_arguments(spec: Spec, parameters: list[Expr]) -> Iterator[Argument]:
    """Yield unchecked arguments in which one of `parameters` varies, the plainest first and the rank bounds last."""
    candidates = [
        _Candidate(restriction, variable_range, parameter_range, restrict_expression(spec.density, restriction.values))
        for restriction, variable_range, parameter_range in iterate_restrictions(spec, parameters)
    ]
    continuous = [candidate for candidate in candidates if not candidate.parameter_range.discrete]
    # On a finite support, every density with a fixed support is a family.
    continuous = [c for c in continuous if not c.restriction.is_discrete or c.variable_range.entry.hi == sp.oo]
    # A sum whose length varies has no analytic continuation to argue about.
    continuous = [c for c in continuous if not any(map(c.is_mixed, c.density.atoms(sp.Sum, sp.Product)))]
    searches: list[tuple[Callable[[_Candidate], Iterator[Argument]], list[_Candidate]]] = [
        (_find_support_arguments, candidates),
        (_find_kink_arguments, continuous),
        (_find_growth_arguments, continuous),
        (_find_singularity_arguments, continuous),
        # The last variants have generic values, and each rank costs seconds.
        (_find_rank_arguments, candidates[-len(parameters) * len(spec.variables) :]),
    ]
    for search, group in searches:
        for candidate in group:
            yield from search(candidate)
