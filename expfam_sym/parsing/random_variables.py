"""Convert a sympy.stats random variable to a density and declarations."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import FunctionType
from typing import Any

import sympy as sp
from sympy.stats.crv import SingleContinuousDistribution
from sympy.stats.drv import SingleDiscreteDistribution
from sympy.stats.frv import SingleFiniteDistribution
from sympy.stats.joint_rv import JointDistribution

from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing.convert import formula_to_text, infer_domain, set_to_text
from expfam_sym.parsing.declare import PendingName, list_pending_names
from expfam_sym.parsing.lexer import normalize_name
from expfam_sym.parsing.read import read_domain, read_expression
from expfam_sym.parsing.support import restrict_domains
from expfam_sym.symbolic.arrays import Expr, make_scalar
from expfam_sym.symbolic.domains import Domain

DISTRIBUTION_CLASSES = (
    SingleContinuousDistribution,
    SingleDiscreteDistribution,
    SingleFiniteDistribution,
    JointDistribution,
)
# The bounds that SymPy's argument checks use, and points between and beyond them.
TRIAL_VALUES = tuple(sp.Rational(n, 4) for n in (-29, -28, -5, -4, -1, 0, 1, 2, 3, 4, 5, 8, 9, 12, 28, 29))
Groups = list[list[PendingName]]


def describe_random_variable(rv: Any, user_groups: Groups) -> tuple[str, str, Groups]:
    """Return the family's name, its density and its declarations. Those in `user_groups` take precedence."""
    distribution = getattr(getattr(rv, "pspace", None), "distribution", None)
    if not isinstance(distribution, DISTRIBUTION_CLASSES) or any(s.is_Matrix for s in distribution.free_symbols):
        raise InvalidSpec(
            "from sympy.stats, give one random variable whose parameters are scalar symbols, such as "
            "Gamma('X', k, theta); for anything else, give its density"
        )
    symbols = list(dict.fromkeys(s for arg in distribution.args for s in sorted(arg.free_symbols, key=str)))
    try:
        xs, density, supports = _extract_density(distribution, rv, {normalize_name(s) for s in symbols}, user_groups[0])
    except InvalidSpec:
        raise
    except Exception as error:  # Each distribution has its own ways to fail on symbols.
        raise InvalidSpec(f"SymPy gives no density for this random variable: {error}") from error
    variables = user_groups[0] or list(list_pending_names(dict(zip(xs, supports, strict=True))))
    explicit = {item.name for item in (*user_groups[1], *user_groups[2])}
    domains = _infer_parameter_domains(distribution, symbols)
    inferred = list(list_pending_names({s: domain for s, domain in domains.items() if s.name not in explicit}))
    # Parameters keep the order in which the distribution takes them.
    order = [normalize_name(s) for s in symbols]
    parameters = sorted([*user_groups[1], *inferred], key=lambda item: [*order, item.name].index(item.name))
    words = type(distribution).__name__.removesuffix("Distribution")
    name = "".join(f"_{c}" if c.isupper() else c for c in words).lower()
    return name, formula_to_text(density), [variables, parameters, user_groups[2]]


def _extract_density(
    distribution: Any, rv: Any, taken: set[str], user_variables: list[PendingName]
) -> tuple[list[Expr], Expr, list[str]]:
    support = distribution.set
    is_joint = isinstance(distribution, JointDistribution)
    supports = list(support.args if isinstance(support, sp.ProductSet) else [support])
    stem = next(name for name in (normalize_name(rv.symbol).lower(), "x", "y", "z", "x_") if name not in taken)
    names = [item.name for item in user_variables] or [
        f"{stem}{n + 1}" if is_joint else stem for n in range(len(supports))
    ]
    if len(names) != len(supports):
        raise InvalidSpec(f"this distribution has {len(supports)} variable(s), but {len(names)} are declared")
    is_integer = isinstance(distribution, SingleDiscreteDistribution) or (
        isinstance(distribution, SingleFiniteDistribution) and not isinstance(support, set | sp.FiniteSet)
    )
    xs = [sp.Symbol(name, integer=True) if is_integer else make_scalar(name) for name in names]
    formula = distribution.pmf if isinstance(distribution, SingleFiniteDistribution) else distribution.pdf
    return xs, formula(*xs), [] if user_variables else [*map(set_to_text, supports)]


def _infer_parameter_domains(distribution: Any, symbols: Sequence[Expr]) -> dict[Expr, Domain]:
    """Return the domain from each symbol's assumptions, narrowed by the distribution's argument checks."""
    names = {normalize_name(s): make_scalar(normalize_name(s)) for s in symbols}
    domains = {names[normalize_name(s)]: read_domain(infer_domain(s), {}) for s in symbols}
    for condition in (
        *_infer_bounds(distribution.check, distribution.args),
        *_record_conditions(distribution.check, distribution.args),
    ):
        if isinstance(condition, sp.Gt) and condition.rhs == 0 and condition.lhs.is_Pow:  # 1/rate > 0, √v > 0
            base, exponent = condition.lhs.args
            condition = base > 0 if exponent.is_Rational and exponent.p % 2 else condition
        with suppress(InvalidSpec):
            parsed = read_expression(formula_to_text(condition), names)
            for conjunct in sp.And.make_args(parsed):
                domains = restrict_domains(domains, conjunct, {}) or domains
    return domains


def _infer_bounds(check: Callable[..., None], args: Sequence[Expr]) -> Iterator[Expr]:
    """Yield the bounds on each argument alone, found by trial, since many checks work only on numbers."""
    placeholders = [sp.Dummy() if isinstance(arg, sp.Expr) and not arg.is_Matrix else arg for arg in args]
    for index, arg in enumerate(args):
        if placeholders[index] is arg or arg.is_number:
            continue
        accepted = [
            value
            for value in TRIAL_VALUES
            if _is_accepted(check, [*placeholders[:index], value, *placeholders[index + 1 :]])
        ]
        if not accepted:
            continue
        if is_integer := all(value.is_Integer for value in accepted):
            yield sp.Eq(sp.floor(arg), arg)
        for trial_values, weak_relation, strict_relation in (
            (TRIAL_VALUES, sp.Ge, sp.Gt),
            (TRIAL_VALUES[::-1], sp.Le, sp.Lt),
        ):
            first = next(n for n, value in enumerate(trial_values) if value in accepted)
            if first > is_integer:  # a bound is an integer or a half, and the trial value beside it is neither
                yield (
                    weak_relation(arg, trial_values[first])
                    if trial_values[first].q <= 2
                    else strict_relation(arg, trial_values[first - 1])
                )


def _is_accepted(check: Callable[..., None], args: Sequence[Expr]) -> bool:
    try:
        check(*args)
    except ValueError, TypeError, NotImplementedError:
        return False
    return True


def _record_conditions(check: Any, args: Sequence[Expr]) -> list[Expr]:
    """Return the relations that `check` tests, such as left < right. A copy runs, so SymPy is not modified."""
    conditions: list[Any] = []

    def record_condition(condition: Any, message: str = "") -> None:
        conditions.extend(condition if isinstance(condition, tuple | list) else [condition])

    if isinstance(check, FunctionType) and not check.__closure__:
        _is_accepted(FunctionType(check.__code__, check.__globals__ | {"_value_check": record_condition}), args)
    return [condition for condition in conditions if isinstance(condition, sp.Rel | sp.And)]
