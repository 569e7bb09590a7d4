"""Check an argument that a density is no exponential family, against the density as the user gave it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import sympy as sp
from flint import acb, arb, arb_mat

from expfam_sym.derivation.obstruction import Obstruction, describe_mixed_terms
from expfam_sym.derivation.obstruction_arguments import (
    MIN_RANK,
    Argument,
    ClosureArgument,
    GrowthArgument,
    KinkArgument,
    LogSplit,
    RankArgument,
    Singularity,
    SingularityArgument,
    SupportArgument,
)
from expfam_sym.errors import NotExponentialFamily, Undecided
from expfam_sym.parsing.model import Spec
from expfam_sym.symbolic.arrays import Expr, depends_on
from expfam_sym.symbolic.ball_functions import Ball
from expfam_sym.symbolic.balls import evaluate_ball, use_precision
from expfam_sym.symbolic.restriction import select_branch
from expfam_sym.verification.check import Check, Method, Status
from expfam_sym.verification.restricted_density import RejectedArgumentError, RestrictedDensity, require
from expfam_sym.verification.singularities import ComplexNeighborhood

PRECISION = 128
# The smallest singular value of a 64 × 64 table of an analytic function is between 2⁻²⁰⁰ and 2⁻¹⁰⁰⁰.
RANK_PRECISIONS = (512, 1024, 2048)
# The half-width of the interval in which a kink must be the only change of formula.
KINK_RADIUS = sp.Rational(1, 2**20)

_DETAILS = {
    "support": "a point with a positive density at one parameter value has density 0 at another",
    "kink": "log f has a kink whose position depends on a parameter",
    "singularity": "log f has a singularity in the complex plane whose position depends on a parameter",
    "growth": "log f holds an exponential whose rate depends on a parameter",
    "closure": "a parameter translates or scales a term of log f that is no exponential polynomial",
}


def verify_obstruction(obstruction: Obstruction) -> NotExponentialFamily:
    """Return the error to raise, with the first of the proposed arguments that the checker accepts.

    Raises
    ------
    Undecided
        If the checker accepts none.
    """
    spec, reason = obstruction.spec, ""
    for argument in obstruction.iterate_arguments():
        try:
            check = check_argument(spec, argument)
        except RejectedArgumentError as error:
            reason = f": {error}" if argument.kind == "rank" else ""
        else:
            return replace(obstruction, argument=argument).make_error((check,))
    raise Undecided(
        f"{describe_mixed_terms(spec, obstruction.mixed_terms)} No argument excludes a family{reason}. It may "
        "separate when it is written in another way, or when each known constant is given a value."
    )


def check_argument(spec: Spec, argument: Argument) -> Check:
    """Return the check that `argument` passes for `spec`, or raise `RejectedArgumentError`."""
    with use_precision(PRECISION):
        density = RestrictedDensity(spec, argument.restriction)
        if isinstance(argument, RankArgument):
            _check_rank(density, argument)
            detail = f"a determinant in ball arithmetic excludes fewer than {MIN_RANK} statistics, and no more"
            return Check("order bound", Status.NUMERIC, Method.ENCLOSURE, detail)
        if isinstance(argument, SupportArgument):
            _check_support(density, argument)
        else:
            require(not density.is_discrete(density.p), "the parameter must be continuous")
            match argument:
                case KinkArgument():
                    _check_kink(density, argument)
                case GrowthArgument():
                    _check_growth(density, argument)
                case SingularityArgument():
                    _check_singularity(density, argument)
                case ClosureArgument():
                    _check_closure(density, argument)
    return Check("obstruction", Status.PROVED, Method.CERTIFICATE, _DETAILS[argument.kind])


def _check_support(density: RestrictedDensity, argument: SupportArgument) -> None:
    t0, p0, p1 = density.t0, density.p0, argument.other_parameter_value
    require(density.is_positive(t0, p0), "the density must be positive at the first parameter value")
    require(density.has_parameter(p1), "the second parameter value must lie in its domain")
    is_zero = not density.has_observation(t0, p1) or density.select_branch(t0, p1) == 0
    require(is_zero, "the density must be 0 at the second parameter value")


def _check_kink(density: RestrictedDensity, argument: KinkArgument) -> None:
    t, p, switch = density.t, density.p, argument.switch
    require(not density.is_discrete(t), "the variable must be continuous")
    ends = (density.t0 - KINK_RADIUS, density.t0 + KINK_RADIUS)
    require(all(density.is_positive(end, density.p0) for end in ends), "the density must be positive on both sides")
    left_sign, right_sign = (density.get_sign(switch, end, density.p0) for end in ends)
    require(left_sign == -right_sign, "the switch must change its sign")
    values = density.make_values(density.t0, density.p0)
    values[t] += acb(arb(0, float(KINK_RADIUS)), arb(0, float(KINK_RADIUS)))

    def enclose_nonzero(expr: Expr) -> Ball:
        value = evaluate_ball(expr, values)
        require(value.is_finite() and not value.contains(0), f"{expr} must be analytic and nonzero near the kink")
        return value

    def get_sign(switch_sign: int, expr: Expr) -> int:
        ratio = sp.cancel(expr / switch)
        factor, sign = (ratio, switch_sign) if evaluate_ball(expr, values).contains(0) else (expr, 1)
        return sign if enclose_nonzero(factor).real > 0 else -sign

    for symbol in (t, p):
        enclose_nonzero(sp.diff(switch, symbol))
    sides = [density.drop_normalizer(select_branch(density.expr, partial(get_sign, sign))) for sign in (-1, 1)]
    for side in sides:
        enclose_nonzero(side)
    require(density.is_nonzero(sides[0] - sides[1], ends[1]), "the formulas on the two sides must differ")


def _check_split(density: RestrictedDensity, split: LogSplit) -> None:
    """Check that log f − `term` has finite rank: around the point, or at all large integers."""
    t, p = density.t, density.p
    products = sp.Add.make_args(split.separable)
    require(not any(density.is_mixed(f) for e in products for f in sp.Mul.make_args(e)), "a product does not separate")
    factors = [factor for factor in sp.Mul.make_args(density.get_positive_branch()) if density.is_mixed(factor)]
    score = sp.Add(*(sp.diff(f, p) / f for f in factors)) - sp.diff(split.term + split.separable, p)
    require(
        density.is_zero(_differentiate_in_variable(density, score)), f"the terms in {t} and {p} are not those of log f"
    )


def _differentiate_in_variable(density: RestrictedDensity, expr: Expr) -> Expr:
    t = density.t
    return expr.xreplace({t: t + 1}) - expr if density.is_discrete(t) else sp.diff(expr, t)


def _check_growth(density: RestrictedDensity, argument: GrowthArgument) -> None:
    """∂²log(term) = rate′·scale′ gives term = a(p)·b(t)·exp(rate·scale)."""
    t, p, term, rate, scale = density.t, density.p, argument.split.term, argument.rate, argument.scale
    _check_split(density, argument.split)
    require(
        not depends_on(rate, [t]) and not depends_on(scale, [p]), "the rate and the scale must each hold one symbol"
    )
    slopes = sp.diff(rate, p) * sp.diff(scale, t)
    require(density.is_zero(sp.diff(sp.diff(term, p) / term, t) - slopes), "the term is no exponential with that rate")
    require(density.is_nonzero(term * slopes, density.t0), "the term, its rate and its scale must vary")
    if density.is_discrete(t):
        inner = scale.args[0] if isinstance(scale, sp.log) else scale
        require(inner.is_polynomial(t) and density.is_eventually_nonzero(term), "the scale must be unbounded")


def _locate_singularity(density: RestrictedDensity, expr: Expr, singularity: Singularity) -> Callable[[Expr], bool]:
    """Check the singularity of `expr`, and return a test of whether an expression is nonzero there."""
    t, p = density.t, density.p
    symbols = {s: sp.Dummy(positive=True) if value > 0 else s for s, value in ((t, density.t0), (p, density.p0))}

    def convert_coordinate(e: Expr) -> Expr:
        if not singularity.is_logarithmic:
            return e
        return sp.expand_power_base(e.xreplace(symbols).xreplace({symbols[t]: sp.exp(t)})).xreplace({symbols[p]: p})

    require(density.t0 > 0 or not singularity.is_logarithmic, "the variable must be positive to have a logarithm")
    neighborhood = ComplexNeighborhood(t, singularity.location, density.make_values(density.t0, density.p0))
    require(
        neighborhood.is_singular(convert_coordinate(expr), convert_coordinate(singularity.factor)),
        "there is no singularity there",
    )
    return lambda e: neighborhood.is_nonzero(convert_coordinate(e))


def _check_singularity(density: RestrictedDensity, argument: SingularityArgument) -> None:
    _check_split(density, argument.split)
    expr = argument.split.term
    if density.is_discrete(density.t):
        increment = _differentiate_in_variable(density, sp.diff(expr, density.p))
        expr = argument.score_increment
        require(expr is not None and expr.is_rational_function(density.t), "the increment must be rational")
        require(density.is_zero(expr - increment), "the increment is not that of log f")
        require(not argument.singularity.is_logarithmic, "a rational function needs no logarithm")
    is_nonzero = _locate_singularity(density, expr, argument.singularity)
    require(is_nonzero(sp.diff(argument.singularity.factor, density.p)), "the singularity does not depend on p")


def _check_closure(density: RestrictedDensity, argument: ClosureArgument) -> None:
    t, p, term = density.t, density.p, argument.split.term
    require(not density.is_discrete(t), "the variable must be continuous")
    _check_split(density, argument.split)
    slope, shift = (sp.diff(argument.coordinate, symbol) for symbol in (t, p))
    require(
        slope == 1 or density.is_zero(t * slope - argument.coordinate), "the coordinate is no translation or scaling"
    )
    require(density.is_nonzero(slope * shift, density.t0), "the coordinate must depend on both symbols")
    require(
        density.is_zero(sp.diff(term, t) * shift - sp.diff(term, p) * slope),
        "the term is no function of the coordinate",
    )
    is_nonzero = _locate_singularity(density, term, argument.singularity)
    require(slope == 1 or is_nonzero(t), "a singularity at 0 is invariant under scaling")


def _estimate_degree(expr: Expr) -> float:
    """Bound the degree of a polynomial, or a trigonometric one, that an identity could make of `expr`."""
    if expr.is_number:
        return max(1.0, float(abs(expr))) if expr.is_finite else 1.0
    if expr.is_Mul:
        coefficient, rest = expr.as_independent(*expr.free_symbols, as_Add=False)
        return _estimate_degree(coefficient) * sum(map(_estimate_degree, sp.Mul.make_args(rest)))
    degrees = [
        _estimate_degree(operand) for operand in expr.args if not isinstance(operand, sp.logic.boolalg.BooleanAtom)
    ]
    if expr.is_Pow or isinstance(expr, sp.Sum | sp.Product):
        return float(sp.prod(degrees))
    return sum(degrees) if isinstance(expr, sp.Piecewise) else max(degrees, default=1.0)


def _check_rank(density: RestrictedDensity, argument: RankArgument) -> None:
    rows, columns = argument.variable_values, argument.parameter_values
    require(len(rows) == len(columns) == MIN_RANK + 1, f"the table must have {MIN_RANK + 1} rows and columns")
    factors = [factor for factor in sp.Mul.make_args(density.expr) if density.is_mixed(factor)]
    is_finite = density.is_bounded(density.t) and (
        density.is_discrete(density.t) or density.expr.has(sp.floor, sp.ceiling)
    )
    is_finite |= density.is_bounded(density.p) and (
        density.is_discrete(density.p) or density.expr.has(sp.floor, sp.ceiling)
    )
    require(not is_finite, "the size of a domain could bound the order")
    require(
        2 * max(map(_estimate_degree, factors), default=0) < MIN_RANK, "a large number in log f could bound the order"
    )
    require(all(map(density.has_parameter, columns)), "a parameter value lies outside its domain")
    require(all(density.is_positive(row, columns[0]) for row in rows), "the density must be positive in the table")
    for precision in RANK_PRECISIONS:
        with use_precision(precision):
            table = [density.enclose_log(factors, row, columns) for row in rows]
            centered = [
                [v - row[0] - u + table[0][0] for v, u in zip(row[1:], table[0][1:], strict=True)] for row in table[1:]
            ]
            require(all(v.is_finite() for row in centered for v in row), "log f could not be enclosed")
            determinant = arb_mat(centered).det()
        if determinant.is_finite() and not determinant.contains(0):
            return
    raise RejectedArgumentError(f"a table of log f was not certified to have rank {MIN_RANK}")
