"""The spec of a one-to-one function y = g(x) of a variable: f_Y(y) = f_X(g⁻¹(y)) |d g⁻¹/dy|."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import sympy as sp
from mpmath import mp

from expfam_sym.errors import InvalidSpec, prefix_errors
from expfam_sym.parsing.affine import compute_inverse_jacobian, match_affine_map
from expfam_sym.parsing.domains import join_mass_points, make_finite_set, make_integer_range, make_union
from expfam_sym.parsing.lexer import normalize_name
from expfam_sym.parsing.markup import strip_markup
from expfam_sym.parsing.model import Spec
from expfam_sym.parsing.names import get_name_key
from expfam_sym.parsing.operands import (
    describe_shape,
    to_value,
)
from expfam_sym.parsing.read import read_expression
from expfam_sym.parsing.restrict import split_by_sign
from expfam_sym.printing.text import domain_to_text, to_text
from expfam_sym.symbolic.arrays import Each, Entry, Expr, depends_on, get_shape, is_array, make_index, make_scalar
from expfam_sym.symbolic.calculus import compute_differential, make_symbol_like, substitute
from expfam_sym.symbolic.context import DIGITS, Context
from expfam_sym.symbolic.domains import (
    Domain,
    Finite,
    Integers,
    Interval,
    Mixed,
    Power,
    Scalars,
    Spd,
    Union,
    list_points,
)
from expfam_sym.symbolic.evaluate import are_close, evaluate
from expfam_sym.symbolic.invert import isolate_unknown
from expfam_sym.symbolic.normal_form import HYPERBOLIC, to_normal_form
from expfam_sym.symbolic.rational import count_nodes, expand_products
from expfam_sym.symbolic.simplify import simplify_expression

type Domains = Mapping[Expr, Domain]

# The inverse is tested this fraction of an interval's length from each bound, to catch a period or a turn near it.
_BOUND_OFFSET = sp.Rational(1, 10**12)


@dataclass(frozen=True)
class _ChangeOfVariable:
    """The domain of y, x in terms of y, and |dx/dy|."""

    domain: Domain
    inverse: Expr
    jacobian: Expr


def transform_variable(spec: Spec, assignment: str) -> Spec:
    """Return the spec of y for an `assignment` such as `y = 1/x`, in which y takes the position of x.

    A function of several variables replaces the last of them. Raises `InvalidSpec` unless it is one-to-one in that one.
    """
    with prefix_errors(f"cannot apply the transform {assignment.strip()}"):
        name, equals, text = strip_markup(assignment).partition("=")
        if not equals:
            raise InvalidSpec("write it as an equation that names the new variable, such as y = 1/x")
        name, function = normalize_name(name.strip()), to_value(read_expression(text, spec.names))
        x = next((x for x in reversed(spec.variables) if depends_on(function, [x])), None)
        if x is None:
            raise InvalidSpec(f"it does not depend on the variable {' or '.join(map(str, spec.variables))}")
        if get_name_key(name) in {get_name_key(other) for other in spec.names} - {get_name_key(x.name)}:
            raise InvalidSpec(f"{name} is already declared: choose another name")
        if get_shape(function) != get_shape(x):
            raise InvalidSpec(f"{x} is {describe_shape(x)}, but {name} is {describe_shape(function)}")
        y = make_symbol_like(x, "_y")  # the new name may be the old one
        change = (_change_array if is_array(x) else _change_scalar)(function, x, y, spec.domains)
        return _drop_unused_constants(_apply_change(spec, x, y, make_symbol_like(x, name), change))


def _drop_unused_constants(spec: Spec) -> Spec:
    """Remove each known constant that has cancelled, as the Pareto's minimum does from log(x/x_m)."""
    formulas = (spec.density, *spec.statistics, spec.carrier or sp.S.One, *spec.domains.values())
    used = set().union(*(formula.free_symbols for formula in formulas))
    return replace(spec, known={symbol: domain for symbol, domain in spec.known.items() if symbol in used})


def _apply_change(spec: Spec, x: Expr, y: Expr, renamed: Expr, change: _ChangeOfVariable) -> Spec:
    inverse = substitute(change.inverse, {y: renamed})
    variables = {
        (renamed if v == x else v): change.domain if v == x else domain.xreplace({x: inverse})
        for v, domain in spec.variables.items()
    }
    context = Context(spec.known | spec.parameters | variables, expanding=False)
    jacobian = substitute(change.jacobian, {y: renamed})

    def rewrite_expression(expr: Expr) -> Expr:
        factors = (substitute(factor, {x: inverse}) for factor in sp.Mul.make_args(expr))
        return sp.Mul(
            *(_simplify_factor(factor, context) if depends_on(factor, [renamed]) else factor for factor in factors)
        )

    def transform_density(density: Expr) -> Expr:
        if not isinstance(domain := change.domain, Mixed):
            return _merge_powers(rewrite_expression(density) * jacobian)
        # The last case is the density, and the others are probabilities, which keep their values.
        old_domain = spec.variables[x]
        assert isinstance(old_domain, Mixed)
        continuous = rewrite_expression(old_domain.restrict_to_continuous(density, x)) * jacobian
        masses = [
            (density.subs(x, inverse.subs(renamed, point)), sp.Eq(renamed, point)) for point in domain.mass_points
        ]
        return sp.Piecewise(*masses, (_merge_powers(continuous), True))

    return replace(
        spec,
        density=transform_density(spec.density),
        variables=variables,
        statistics=tuple(
            substitute(t, {x: inverse}) if is_array(t) else rewrite_expression(t) for t in spec.statistics
        ),
        carrier=None if spec.carrier is None else transform_density(spec.carrier),
        title=None,
        claims=(),
    )


def _merge_powers(density: Expr) -> Expr:
    """Join the powers of each base, which the Jacobian has in common with the density."""

    def shorten_exponent(power: Expr) -> Expr:
        base, exponent = power.as_base_exp()
        # The square of a sign is 1, except at a single point.
        return (
            sp.S.One
            if isinstance(base, sp.sign) and exponent == 2
            else base ** min(exponent, expand_products(exponent), key=count_nodes)
        )

    return sp.Mul(*map(shorten_exponent, sp.Mul.make_args(sp.powsimp(density, combine="exp"))))


def _simplify_factor(factor: Expr, context: Context) -> Expr:
    """Cancel a function against its inverse. A product over an index keeps its form, which is the readable one."""
    return factor if factor.has(sp.Product) else to_normal_form(factor, context)


def _change_array(function: Expr, x: Expr, y: Expr, domains: Domains) -> _ChangeOfVariable:
    """Invert a positive definite matrix, apply a function to each entry of a vector, or apply an affine map."""
    domain, i = domains[x], make_index("i")
    if isinstance(domain, Spd) and function == sp.Inverse(x):
        return _ChangeOfVariable(domain, sp.Inverse(y), sp.Determinant(y) ** -(domain.k + 1))
    x_entry, y_entry = make_scalar("_x_entry"), make_scalar("_y_entry")
    is_vector = isinstance(domain, Power) and len(domain.shape) == 1
    entry_function = Entry(function, i).xreplace({Entry(x, i): x_entry}) if is_vector else function
    if depends_on(entry_function, [x, i]):
        return _change_affine(function, x, y, domains)
    change = _change_scalar(entry_function, x_entry, y_entry, {**domains, x_entry: domain.entry})
    inverse, jacobian = (expr.xreplace({y_entry: Entry(y, i)}) for expr in (change.inverse, change.jacobian))
    limits = (i, 1, x.rows)
    product = sp.Product(jacobian, limits) if depends_on(jacobian, [i]) else jacobian**x.rows
    return _ChangeOfVariable(Power(change.domain.entry, domain.shape), Each(inverse, limits), product)


def _change_affine(function: Expr, x: Expr, y: Expr, domains: Domains) -> _ChangeOfVariable:
    context = Context(domains)
    if (affine := match_affine_map(function, x, context)) is None:
        raise InvalidSpec(
            "an array takes one function of each entry of a vector, an affine map such as A x + b with a square A, "
            "or the inverse of a matrix in spd(k)"
        )
    return _ChangeOfVariable(domains[x], affine.invert(y), compute_inverse_jacobian(affine, domains[x], context))


def _change_scalar(function: Expr, x: Expr, y: Expr, domains: Domains) -> _ChangeOfVariable:
    domain = domains[x]
    if isinstance(domain, Integers | Finite):
        return _change_discrete(function, x, y, domain, domains)
    if isinstance(domain, Mixed):
        change = _change_scalar(function, x, y, {**domains, x: domain.continuous})
        images = tuple(function.xreplace({x: point}) for point in domain.mass_points)
        preimages = tuple(
            simplify_expression(change.inverse.xreplace({y: image}), Context(domains)) for image in images
        )
        if not all(image.is_finite for image in images) or preimages != domain.mass_points:
            raise InvalidSpec(f"it is not finite and one-to-one at the point masses of {domain_to_text(domain)}")
        return replace(change, domain=join_mass_points([*(Finite((image,)) for image in images), change.domain]))
    context = Context(domains)
    derivative = to_normal_form(compute_differential(function, {x: sp.S.One}), context)
    signs = dict(split_by_sign(derivative.rewrite(HYPERBOLIC, sp.exp), x, domains))
    inverse = _find_inverse(function, x, y, domains, [p for interval in signs for p in _list_test_points(interval)])
    if None in signs.values():
        raise InvalidSpec(f"the sign of its derivative {to_text(derivative)} could not be proved")
    intervals = [_map_interval(function, x, interval, sign == 1, context) for interval, sign in signs.items()]
    image = make_union(_close_gaps(intervals, list(signs), function, x, domain))
    image_context = Context({**domains, y: image})
    inverse = simplify_expression(inverse, image_context)
    return _ChangeOfVariable(
        image, inverse, simplify_expression(sp.Abs(compute_differential(inverse, {y: sp.S.One})), image_context)
    )


def _change_discrete(
    function: Expr, x: Expr, y: Expr, domain: Integers | Finite, domains: Domains
) -> _ChangeOfVariable:
    image: Scalars
    if support := list_points(domain):
        images = [function.xreplace({x: point}) for point in support]
        if not all(image.is_number and image.is_real for image in images):
            raise InvalidSpec(f"it must give a real number at each point of {domain_to_text(domain)}")
        image = make_finite_set(images)
    else:
        step, bounds = function.diff(x), [function.xreplace({x: bound}) for bound in (domain.lo, domain.hi)]
        integer_symbols = {s: sp.Dummy(integer=True) for s, d in domains.items() if isinstance(d, Integers)}
        if step not in (1, -1) or not function.xreplace(integer_symbols).is_integer:
            raise InvalidSpec(f"the image of {domain_to_text(domain)} must be consecutive integers, as for n - x")
        image = make_integer_range(*bounds[:: int(step)])
    return _ChangeOfVariable(image, _find_inverse(function, x, y, domains, list(support or ())), sp.S.One)


def _find_inverse(function: Expr, x: Expr, y: Expr, domains: Domains, test_points: list[Expr]) -> Expr:
    """Return the branch of the inverse that gives `x` back at the `test_points` and at the context's sample points."""
    context = Context(domains)
    branches = [steps[-1][1] for steps in isolate_unknown(to_normal_form(function, context), y, x, context)]
    if not branches:
        raise InvalidSpec(f"no formula was found for {x} in terms of the new variable")
    with mp.workdps(4 * DIGITS):
        base = context.sample_points[0]
        samples = [*context.sample_points, *(base | {x: evaluate(point, base)} for point in test_points)]
        samples = [sample | {y: evaluate(function, sample)} for sample in samples]
        for branch in branches:
            if all(are_close(sample[x], evaluate(branch, sample)) for sample in samples):
                return branch
    raise InvalidSpec(f"it is not a real, one-to-one function on {domain_to_text(domains[x])}")


def _list_test_points(interval: Interval) -> list[Expr]:
    if interval.lo.is_infinite or interval.hi.is_infinite:
        bounds = ((interval.lo, 1), (interval.hi, -1))
        return [bound + side * _BOUND_OFFSET for bound, side in bounds if not bound.is_infinite]
    offset = (interval.hi - interval.lo) * _BOUND_OFFSET
    return [interval.lo + offset, interval.hi - offset]


def _map_interval(function: Expr, x: Expr, interval: Interval, is_increasing: bool, context: Context) -> Interval:
    """Return the image of an interval on which `function` is continuous and monotonic."""
    # SymPy takes a limit only if it knows the signs of the other symbols.
    symbols = (function.free_symbols | interval.free_symbols) - {x}
    positives = {s: (sign, sp.Dummy(positive=True)) for s in symbols if (sign := context.infer_sign(s, proved=True))}
    signed = {s: sign * dummy for s, (sign, dummy) in positives.items()}
    unsigned = {dummy: sign * s for s, (sign, dummy) in positives.items()}
    bounds = []
    for bound, is_closed, side in ((interval.lo, interval.lo_closed, "+"), (interval.hi, interval.hi_closed, "-")):
        limit = sp.limit(function.xreplace(signed), x, bound.xreplace(signed), side).xreplace(unsigned)
        if limit not in (sp.oo, -sp.oo) and limit.has(sp.oo, -sp.oo, sp.zoo, sp.nan, sp.I, sp.Limit, sp.AccumBounds):
            raise InvalidSpec(f"its limit as {x} tends to {to_text(bound)} could not be found")
        bounds.append((limit, is_closed and not limit.is_infinite))
    (lo, lo_closed), (hi, hi_closed) = bounds if is_increasing else bounds[::-1]
    return Interval(lo, hi, lo_closed, hi_closed)


def _close_gaps(
    images: list[Interval], intervals: list[Interval], function: Expr, x: Expr, domain: Domain
) -> list[Interval]:
    """Put back the image of each point at which the domain was split only because the derivative is 0, as for x³."""
    assert isinstance(domain, Interval | Union)
    values = {
        function.xreplace({x: interval.hi}) for interval in intervals[:-1] if domain.contains(interval.hi) == sp.true
    }
    return [replace(image, hi_closed=image.hi_closed or image.hi in values) for image in images]
