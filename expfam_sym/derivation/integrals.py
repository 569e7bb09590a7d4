"""The table of sums and integrals of e^(exponent) over one scalar variable Y.

A row is keyed on the support and on the atoms of the exponent, and also says how to draw from the integrand.
`change_of_variable.py` brings an integral to one of these forms.
"""

from dataclasses import dataclass, field, replace

import sympy as sp

from expfam_sym.derivation.convergence import drop_implied_conditions, make_positive_condition
from expfam_sym.symbolic.arrays import Expr, depends_on, make_scalar
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import POSITIVE, REALS, Domain, Integers, Interval
from expfam_sym.symbolic.evaluate import get_mpmath_function
from expfam_sym.symbolic.functions import make_log_gamma, unevaluated_log
from expfam_sym.symbolic.normal_form import expand_exp, expand_log, to_normal_form
from expfam_sym.symbolic.rational import LinearCombination
from expfam_sym.symbolic.simplify import simplify_expression

UNIT = Interval(sp.S.Zero, sp.S.One)
HALF = sp.S.Half
Y = make_scalar("_y")
MAX_EXPLICIT_TERMS = 12  # of a sum that is written out


@dataclass(frozen=True)
class SamplingStep:
    """One step of a sampler: `target` is `value`, in which `drawn` comes from the generator `method`."""

    target: Expr
    method: str
    arguments: tuple[Expr, ...]
    value: Expr = Y
    drawn: Expr = Y
    marginal: Marginal | None = None  # if no generator fits: the density to invert numerically


@dataclass(frozen=True)
class Marginal:
    """The distribution of one scalar function of a random array."""

    log_density: Expr  # in Y
    domain: Domain
    mean: Expr


@dataclass(frozen=True)
class Integral:
    """The logarithm of an integral, its convergence conditions, and the steps that sample from the integrand."""

    log_value: Expr
    conditions: tuple[Expr, ...] = ()
    draws: tuple[SamplingStep, ...] | None = None
    # For arrays: {x: (mean, variance of each entry)}, and the marginals of counts.
    moments: dict[Expr, tuple[Expr, Expr]] = field(default_factory=dict)
    marginals: dict[Expr, Marginal] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "conditions", drop_implied_conditions(self.conditions))


def look_up_integral(atoms: LinearCombination, domain: Domain, ctx: Context) -> Integral | None:
    """Return the row for an exponent that is given as {function of Y: coefficient}, or None."""
    return _match_sum(atoms, domain, ctx) if domain.discrete else _match_integral(atoms, domain, ctx)


def _make_row(
    log_value: Expr, positives: list[Expr], ctx: Context, method: str = "", *arguments: Expr, value: Expr = Y
) -> Integral:
    """Return a row that converges where all `positives` are positive. `value` of a draw of `method` is a sample."""
    draws = (SamplingStep(Y, method, tuple(simplify_expression(a, ctx) for a in arguments), value),) if method else None
    return Integral(log_value, tuple(make_positive_condition(e, ctx) for e in positives), draws)


def _match_integral(atoms: LinearCombination, domain: Domain, ctx: Context) -> Integral | None:
    """Match an integral over the line, the half-line, the unit interval or a full period."""

    def has_only(*allowed: Expr) -> bool:
        return set(atoms) <= set(allowed)

    def get_coefficient(atom: Expr) -> Expr:
        return atoms.get(atom, sp.S.Zero)

    a = get_coefficient(sp.log(Y)) + 1
    powers = [atom for atom in atoms if atom != sp.log(Y)]
    if domain == REALS and Y**2 in atoms and has_only(Y, Y**2):
        # Gaussian: e^(b y − q y²)
        b, q = get_coefficient(Y), -get_coefficient(Y**2)
        row = _make_row(
            b**2 / (4 * q) + unevaluated_log(sp.pi / q) / 2, [q], ctx, "normal", b / (2 * q), (2 * q) ** -HALF
        )
        return replace(row, moments={Y: (b / (2 * q), 1 / (2 * q))})
    if domain == POSITIVE and len(powers) == 1 and powers[0].as_base_exp()[0] == Y:
        # Gamma: y^(a − 1) e^(−b y^power)
        power, b = powers[0].as_base_exp()[1], -get_coefficient(powers[0])
        shape, scale = simplify_expression(a / power, ctx), simplify_expression(1 / b, ctx)
        value = expand_log(sp.gamma(shape), ctx) - shape * unevaluated_log(b) - unevaluated_log(sp.Abs(power))
        method = ("exponential", scale) if shape == 1 else ("gamma", shape, scale)
        return _make_row(value, [shape, b], ctx, *method, value=Y ** (1 / power))
    if domain == POSITIVE and set(powers) == {Y, 1 / Y}:
        # Generalised inverse Gaussian: y^(a − 1) e^(−b y − d/y)
        b, d = -get_coefficient(Y), -get_coefficient(1 / Y)
        z = 2 * sp.sqrt(b) * sp.sqrt(d)
        if abs(a) == HALF:
            near, far = (b, d) if a < 0 else (d, b)
            value = unevaluated_log(sp.pi / far) / 2 - z
            return _make_row(value, [b, d], ctx, "wald", sp.sqrt(far) / sp.sqrt(near), 2 * far, value=Y ** (-2 * a))
        return _make_row(
            sp.log(2) + unevaluated_log(sp.besselk(a, z)) + a / 2 * (unevaluated_log(d) - unevaluated_log(b)),
            [b, d],
            ctx,
        )
    # Beta: y^(a − 1) (1 − y)^(b − 1), and y^(a − 1) (1 + y)^(−a − b) on the half-line
    for support, other, value in ((UNIT, sp.log(1 - Y), Y), (POSITIVE, sp.log(1 + Y), Y / (1 - Y))):
        if domain == support and has_only(sp.log(Y), other):
            b = get_coefficient(other) + 1 if support == UNIT else -get_coefficient(other) - a
            log_beta = -unevaluated_log(a * b) if 1 in (a, b) else expand_log(sp.beta(a, b, evaluate=False), ctx)
            return _make_row(log_beta, [a, b], ctx, "beta", a, b, value=value)
    if domain == UNIT and has_only(Y):
        return _make_row(
            unevaluated_log((sp.exp(get_coefficient(Y)) - 1) / get_coefficient(Y)),
            [],
            ctx,
            "tilted_uniform",
            get_coefficient(Y),
        )
    if isinstance(domain, Interval) and domain not in (UNIT, POSITIVE, REALS) and has_only(sp.cos(Y), sp.sin(Y)):
        # Von Mises: e^(u cos y + v sin y)
        u, v = get_coefficient(sp.cos(Y)), get_coefficient(sp.sin(Y))
        radius = to_normal_form(sp.sqrt(sp.trigsimp(u**2 + v**2)), ctx)
        value = Y if domain.lo == -sp.pi else domain.lo + sp.Mod(Y - domain.lo, 2 * sp.pi, evaluate=False)
        return _make_row(
            unevaluated_log(2 * sp.pi * sp.besseli(0, radius)), [], ctx, "vonmises", sp.atan2(v, u), radius, value=value
        )
    return None


def _match_sum(atoms: LinearCombination, domain: Domain, ctx: Context) -> Integral | None:
    """Match a sum over y = 0, 1, ...: a zeta function, a binomial sum, or a hypergeometric series."""
    assert isinstance(domain, Integers)
    n, atoms = domain.hi, dict(atoms)
    rate = atoms.pop(Y, sp.S.Zero)
    z = expand_exp(to_normal_form(rate, ctx), ctx)
    if n == 1 and not atoms:
        return _make_row(unevaluated_log(1 + z), [], ctx, "binomial", n, z / (1 + z), 1 / (1 + z))
    if n != sp.oo:
        if atoms == {sp.loggamma(Y + 1): -1, sp.loggamma(n - Y + 1): -1}:
            return _make_row(
                n * unevaluated_log(1 + z) - make_log_gamma(n + 1), [], ctx, "binomial", n, z / (1 + z), 1 / (1 + z)
            )
        return None
    shifts = {atom: atom.args[0] - Y for atom in atoms if isinstance(atom, sp.log | sp.loggamma)}
    if len(shifts) < len(atoms) or any(depends_on(shift, [Y]) for shift in shifts.values()):
        return None
    if rate == 0 and len(atoms) == 1 and isinstance(atom := next(iter(atoms)), sp.log):
        s, a = -atoms[atom], shifts[atom]
        zeta = sp.zeta(s) if a == 1 else sp.zeta(s, a)
        return _make_row(unevaluated_log(zeta), [s - 1], ctx, "zipf" if a == 1 else "", s, value=Y - 1)
    if not all(c.is_Integer and abs(c) < 4 for c in atoms.values()):
        return None
    upper, lower = _find_series_parameters(atoms, shifts)
    first = sp.Add(*(c * substitute(atom, {Y: sp.S.Zero}) for atom, c in atoms.items()))
    return _sum_hypergeometric_series(upper, lower, z, rate, first, ctx)


def _find_series_parameters(atoms: LinearCombination, shifts: dict[Expr, Expr]) -> tuple[list[Expr], list[Expr]]:
    """Return the a of each rising factorial (a)_y in the numerator and the denominator of a series term."""
    # Γ(y + a) is Γ(a) (a)_y, and y + a is Γ(y + a + 1)/Γ(y + a). The series itself divides by y!.
    powers: dict[Expr, int] = {sp.S.One: 1}
    for atom, c in atoms.items():
        a = shifts[atom]
        gammas = [(a, 1)] if isinstance(atom, sp.loggamma) else [(a + 1, 1), (a, -1)]
        for shift, sign in gammas:
            powers[shift] = powers.get(shift, 0) + sign * int(c)
    upper = [a for a, m in powers.items() for _ in range(m)]
    lower = [a for a, m in powers.items() for _ in range(-m)]
    return sorted(upper, key=sp.default_sort_key), sorted(lower, key=sp.default_sort_key)


def _sum_hypergeometric_series(
    upper: list[Expr], lower: list[Expr], z: Expr, rate: Expr, first: Expr, ctx: Context
) -> Integral | None:
    """Return the row for e^first · pFq(upper; lower; z) with z = e^rate, if that has a closed form."""
    if not upper and not lower:
        return _make_row(first + z, [], ctx, "poisson", z)
    if len(upper) == 1 and not lower:
        method = ("geometric", 1 - z, z) if upper == [1] else ("negative_binomial", upper[0], 1 - z, z)
        return _make_row(
            first - upper[0] * unevaluated_log(1 - z), [-rate], ctx, *method, value=Y - 1 if upper == [1] else Y
        )
    if upper == [1, 1] and lower == [2]:
        return _make_row(first + unevaluated_log(-sp.log(1 - z) / z), [-rate], ctx, "logseries", z, 1 - z, value=Y - 1)
    if len(upper) > len(lower) + 1:
        return Integral(sp.oo, (sp.false,))
    w = sp.Dummy(positive=True)
    value = sp.hyperexpand(sp.hyper(upper, lower, w))
    implementations = (get_mpmath_function(type(f).__name__) for f in value.atoms(sp.Function))
    if value.has(sp.hyper, sp.I, sp.Piecewise) or not all(implementations):
        return None
    # SymPy has multiplied out the factorials that `first` must cancel.
    first = first.replace(lambda e: isinstance(e, sp.loggamma) and e.args[0].is_Integer, lambda e: sp.loggamma(*e.args))
    return _make_row(first + unevaluated_log(value.xreplace({w: z})), [-rate] if len(upper) > len(lower) else [], ctx)
