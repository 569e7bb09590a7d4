"""Expectations of what is not a statistic, by differentiating or shifting the table's integrals."""

from dataclasses import dataclass
from functools import reduce

import sympy as sp
from mpmath import mp

from expfam_sym.derivation.array_integrals import integrate_exponent
from expfam_sym.derivation.canonical_form import CanonicalForm
from expfam_sym.derivation.change_of_variable import SIGN, find_standard_variable, find_symmetry_center
from expfam_sym.derivation.convergence import get_margin
from expfam_sym.derivation.integrals import MAX_EXPLICIT_TERMS, Marginal, Y
from expfam_sym.symbolic.arrays import Each, Entry, Expr, I, depends_on, is_array, make_scalar
from expfam_sym.symbolic.calculus import compute_differential, substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Counts, Domain, Interval, Mixed, Power, Union, list_points
from expfam_sym.symbolic.normal_form import HYPERBOLIC, expand_exp, expand_log, to_normal_form
from expfam_sym.symbolic.rational import collect_coefficients, expand_products
from expfam_sym.symbolic.simplify import exponentiate_expression, simplify_expression

S = make_scalar("_s")  # the argument of a cumulant generating function
ENTRY = make_scalar("_x")  # one of an array's independent entries


@dataclass(frozen=True)
class Expectation:
    """`closed`, plus the mean of each function of Y under its marginal, summed over I if it has a length."""

    closed: Expr
    numeric: tuple[tuple[Expr, Marginal, Expr | None], ...] = ()


@dataclass(frozen=True)
class _UnnormalizedDensity:
    """A distribution that is known by its `exponent`, up to a constant."""

    exponent: Expr
    variables: dict[Expr, Domain]
    ctx: Context

    def compute_mean(self, g: Expr) -> Expr | None:
        """Return E[g], term by term; None if a term has no closed form."""
        expectation = sp.S.Zero
        for atom, c in collect_coefficients(
            to_normal_form(g, self.ctx), lambda e: depends_on(e, self.variables)
        ).items():
            values = (
                method(atom)
                for method in (
                    self._average_finite_support,
                    self._average_components,
                    self.compute_cumulant,
                    self.compute_by_ratio,
                )
            )
            value = sp.S.One if atom == 1 else next((v for v in values if v is not None), None)
            if value is None:
                return None
            expectation += c * value
        return expectation

    def compute_cumulant(self, g: Expr, order: int = 1) -> Expr | None:
        """Return the mean or the variance of `g`, as a derivative of log ∫ e^(exponent + s g) at s = 0."""
        ctx, zero = self.ctx.extend(definitions={S: sp.S.Zero}), {S: sp.S.Zero}
        atoms = collect_coefficients(to_normal_form(self.exponent, ctx), lambda e: depends_on(e, self.variables))
        if g not in atoms and not isinstance(g, sp.log | sp.Symbol):
            return None
        integral = integrate_exponent(self.exponent + S * g, self.variables, ctx)
        if integral is None or any(c is sp.false or substitute(get_margin(c), zero) == 0 for c in integral.conditions):
            return None
        derivative = substitute(reduce(compute_differential, [{S: sp.S.One}] * order, integral.log_value), zero)
        return None if derivative.has(sp.Derivative, sp.Subs, sp.nan, sp.zoo) else derivative

    def compute_by_ratio(self, g: Expr) -> Expr | None:
        """Return E[g] = ∫ e^(exponent + log g) / ∫ e^exponent for a positive `g`, and ∞ where that diverges."""
        # A term of a sum must not vanish. It does not if the exponent has the logarithm of `g` already.
        may_vanish = any(d.discrete for d in self.variables.values()) and not self.exponent.has(
            sp.log(g.as_base_exp()[0])
        )
        lower_bound = sp.S.Half if may_vanish else 0
        if (
            g.has(sp.Trace, sp.Sum, sp.loggamma, sp.Piecewise, sp.log)
            or self.ctx.infer_sign(g - lower_bound, proved=True) != 1
        ):
            return None
        exponents = self.exponent + expand_log(g, self.ctx), self.exponent
        numerator, denominator = (integrate_exponent(e, self.variables, self.ctx) for e in exponents)
        if numerator is None or denominator is None:
            return None
        if sp.false in numerator.conditions:
            return sp.oo
        ratio = _exponentiate_gamma_ratio(
            to_normal_form(numerator.log_value - denominator.log_value, self.ctx), self.ctx
        )
        new = (c for c in numerator.conditions if c not in denominator.conditions)
        extra = [c for c in new if self.ctx.infer_sign(get_margin(c), proved=True) != 1]
        # The ratio has lost the bars of its factors, whose product may be negative, or even change sign.
        values = zip(self.ctx.evaluate_samples(ratio), self.ctx.evaluate_samples(sp.And(*extra)), strict=True)
        signs = {value > 0 for value, is_finite in values if is_finite is True and mp.isfinite(value) and value != 0}
        ratio = sp.Abs(ratio) if len(signs) == 2 else -ratio if signs == {False} else ratio
        return sp.Piecewise((ratio, sp.And(*extra)), (sp.oo, True))

    def _average_components(self, g: Expr) -> Expr | None:
        """Return E[g] as the weighted mean over the point masses and the continuous part."""
        x, domain = next(iter(self.variables.items()))
        if not isinstance(domain, Mixed):
            return None
        exponent = to_normal_form(domain.restrict_to_continuous(self.exponent, x), self.ctx)
        continuous = _UnnormalizedDensity(exponent, {x: domain.continuous}, self.ctx.extend({x: domain.continuous}))
        integral = integrate_exponent(exponent, continuous.variables, continuous.ctx)
        mean = continuous.compute_mean(domain.restrict_to_continuous(g, x))
        if integral is None or mean is None or mean.has(sp.oo):
            return None
        log_weights = (integral.log_value, *(self.exponent.subs(x, point) for point in domain.mass_points))
        weights = [exponentiate_expression(log_weight, self.ctx) for log_weight in log_weights]
        values = (mean, *(g.subs(x, point) for point in domain.mass_points))
        return sp.Add(*map(sp.Mul, weights, values, strict=True)) / sp.Add(*weights)

    def _average_finite_support(self, g: Expr) -> Expr | None:
        (x, domain), *others = self.variables.items()
        support = list_points(domain)
        if others or not support or len(support) > MAX_EXPLICIT_TERMS:
            return None
        weights = {
            point: expand_exp(to_normal_form(self.exponent.xreplace({x: point}), self.ctx), self.ctx)
            for point in support
        }
        return sp.Add(*(w * g.xreplace({x: point}) for point, w in weights.items())) / sp.Add(*weights.values())


def _exponentiate_gamma_ratio(log_ratio: Expr, ctx: Context) -> Expr:
    """Return e^log_ratio, with Γ(a + n)/Γ(a) written as a product."""
    gammas = sorted(log_ratio.atoms(sp.loggamma), key=sp.default_sort_key)
    for numerator in gammas:
        for denominator in gammas:
            if (
                (n := sp.expand(numerator.args[0] - denominator.args[0])).is_Integer
                and 0 < n < 10
                and log_ratio.has(numerator)
            ):
                rising = sp.Add(*(sp.log(denominator.args[0] + i, evaluate=False) for i in range(n)))
                log_ratio = log_ratio.xreplace({numerator: denominator + rising})
    terms = collect_coefficients(log_ratio, lambda e: e.has(sp.log, sp.loggamma))
    product, exponent = sp.S.One, sp.S.Zero
    for atom, c in ((atom, simplify_expression(c, ctx)) for atom, c in terms.items()):
        if isinstance(atom, sp.log | sp.loggamma):
            # Where the moment is finite, each factor of a rising product is positive.
            argument = atom.args[0].args[0] if isinstance(atom.args[0], sp.Abs) and c.is_Integer else atom.args[0]
            product *= (sp.gamma(argument) if isinstance(atom, sp.loggamma) else argument) ** c
        else:
            exponent += atom * c
    return product * sp.exp(simplify_expression(exponent, ctx))


def _get_density(family: CanonicalForm) -> _UnnormalizedDensity:
    return _UnnormalizedDensity(family.log_kernel, family.spec.variables, family.context)


def _get_entry_density(family: CanonicalForm, x: Expr) -> tuple[_UnnormalizedDensity, Marginal] | None:
    """Return the density of x[I] if the entries of `x` are independent."""
    if family.integral is None:
        return None
    marginal = family.integral.marginals.get(Entry(x, I))
    if not marginal or family.integral.moments or not isinstance(family.spec.variables[x], Power):
        return None
    ctx = family.context.extend({ENTRY: marginal.domain})
    marginal = _rewrite_marginal(marginal, family)
    return _UnnormalizedDensity(marginal.log_density.xreplace({Y: ENTRY}), {ENTRY: marginal.domain}, ctx), marginal


def _rewrite_marginal(marginal: Marginal, family: CanonicalForm) -> Marginal:
    ctx = family.context.extend({Y: marginal.domain})
    return Marginal(
        simplify_expression(substitute(marginal.log_density, family.to_classical), ctx),
        marginal.domain,
        family.express_in_parameters(marginal.mean),
    )


def compute_carrier_mean(family: CanonicalForm) -> Expectation | None:
    """Return E[C(x)], each term from μ, a marginal or the table; None if any term has no method."""
    spec, ctx = family.spec, family.context
    closed, numeric = sp.S.Zero, []
    statistic_means = dict(zip(family.statistics, family.mean_classical or (), strict=False))
    for atom, c in collect_coefficients(
        to_normal_form(family.log_carrier, ctx), lambda e: depends_on(e, spec.variables)
    ).items():
        if (
            isinstance(atom, sp.loggamma)
            and not any(map(is_array, spec.variables))
            and not list_points(next(iter(spec.variables.values())))
        ):
            return None
        if (value := sp.S.One if atom == 1 else statistic_means.get(atom)) is not None:
            closed += c * value
        elif (term := _average_over_marginal(family, atom)) is not None:
            closed += c * term.closed
            numeric += [(c * g, marginal, n) for g, marginal, n in term.numeric]
        elif (value := _get_density(family).compute_mean(atom)) is not None and not value.has(sp.oo):
            closed += c * value
        else:
            return None
    return Expectation(closed, tuple(numeric))


def _average_over_marginal(family: CanonicalForm, atom: Expr) -> Expectation | None:
    """Return E[atom] for a function of one scalar with a known marginal, or a sum of those over the entries."""
    (x, domain), *others = family.spec.variables.items()
    if others or not is_array(x) or family.integral is None:
        return None
    n, body = (atom.limits[0][2], atom.function) if isinstance(atom, sp.Sum) else (None, atom)
    if len(entry_set := body.atoms(Entry)) == 1 and n is None and (index_value := entry_set.pop().args[1]).is_Integer:
        body, index_substitution = body.xreplace({Entry(x, index_value): Entry(x, I)}), {I: index_value}
    else:
        index_substitution = {}
    if isinstance(domain, Counts) and domain.n == 1 and body == sp.loggamma(Entry(x, I) + 1):
        return Expectation(sp.S.Zero)
    for key, marginal in sorted(family.integral.marginals.items(), key=lambda item: isinstance(item[0], Entry)):
        if not depends_on(g := body.xreplace({key: Y}), [x]):
            independent = _get_entry_density(family, x)
            value = independent and independent[0].compute_mean(g.xreplace({Y: ENTRY}))
            if value is not None and n is not None:
                return Expectation(sp.Sum(value, (I, 1, n)))
            marginal = _rewrite_marginal(marginal, family)
            marginal = Marginal(
                marginal.log_density.xreplace(index_substitution),
                marginal.domain,
                marginal.mean.xreplace(index_substitution),
            )
            # Subtract the tangent at the mean, so that the numeric term stays small.
            if not isinstance(g, sp.loggamma) or marginal.mean == 0:
                return Expectation(sp.S.Zero, ((g, marginal, n),))
            at_mean = g.xreplace({Y: marginal.mean})
            rest = g - at_mean - sp.log(g.args[0].xreplace({Y: marginal.mean})) * (Y - marginal.mean)
            return Expectation(at_mean if n is None else sp.Sum(at_mean, (I, 1, n)), ((rest, marginal, n),))
    return None


def compute_moments(family: CanonicalForm, x: Expr) -> tuple[Expr | None, Expr | None]:
    """Return the mean of `x` and the variance of each of its entries; None for one that has no closed form."""
    ctx, variables = family.context, family.spec.variables
    if not is_array(x) and x in family.statistics and family.mean and family.mean_classical and family.fisher_action:
        j = family.statistics.index(x)
        return family.mean_classical[j], family.express_in_parameters(
            compute_differential(family.mean[j], {family.thetas[j]: sp.S.One})
        )
    if is_array(x) and (independent := _get_entry_density(family, x)):
        entry_moments = _compute_scalar_moments(independent[0], ENTRY, variables[x].entry)
        mean, variance = (
            None if e is None else simplify_expression(Each(e, (I, 1, x.rows)), ctx) for e in entry_moments
        )
        return mean, variance
    integral = family.integral or (family.classical_integral if is_array(x) else None)
    if integral is None or x not in integral.moments:
        return (None, None) if is_array(x) else _compute_scalar_moments(_get_density(family), x, variables[x])
    # These are conditional on the variables that were integrated later.
    mean, variance = map(family.express_in_parameters, integral.moments[x])
    if depends_on(mean, variables):
        return (None, None) if is_array(x) else _compute_scalar_moments(_get_density(family), x, variables[x])
    if not is_array(x):
        average = _get_density(family).compute_mean(variance)
        return mean, None if average is None else _make_finite_case(*_split_finite_case(average), ctx)
    # A conditional covariance is linear in an outer matrix, or in its inverse.
    outer = {key: family.express_in_parameters(value[0]) for key, value in integral.moments.items() if key != x}
    variance = simplify_expression(variance.xreplace(outer), ctx)
    return mean, None if depends_on(variance, variables) else variance


def _compute_scalar_moments(density: _UnnormalizedDensity, x: Expr, domain: Domain) -> tuple[Expr | None, Expr | None]:
    """Return the mean and variance from powers of the distance to 0, to a bound or to a centre of symmetry."""
    ctx = density.ctx
    center = None
    if isinstance(domain, Interval | Union) and (domain.lo, domain.hi) == (-sp.oo, sp.oo):
        center = find_symmetry_center(density.exponent, x, domain, ctx)
    if center is not None:
        # A center that depends on other variables is the mean of x given them.
        moments = (density.compute_mean(e) if depends_on(e, density.variables) else e for e in (center, center**2))
        spread, mean, square = terms = density.compute_by_ratio((x - center) ** 2), *moments
        if spread is None or mean is None or square is None or sp.Tuple(*terms).has(sp.oo, -sp.oo, sp.nan):
            return None, None
        return mean, simplify_expression(spread + square - mean**2, ctx)
    if (variance := density.compute_cumulant(x, 2)) is not None:
        return simplify_expression(density.compute_cumulant(x), ctx), simplify_expression(variance, ctx)
    origin, first, second = sp.S.Zero, density.compute_mean(x), density.compute_mean(x**2)
    for candidate in _list_origins(density, x, domain) if first is None else ():
        if (first := density.compute_by_ratio(x - candidate)) is not None:
            origin, second = candidate, density.compute_by_ratio((x - candidate) ** 2)
            break
    if first is None and isinstance(domain, Interval) and len(density.variables) == 1:
        first, second = _compute_moments_by_substitution(density, x, domain)
    if first is None or first == sp.oo:
        return first, first
    value, condition = _split_finite_case(first)
    if second is not None and second != sp.oo:
        square, square_condition = _split_finite_case(second)
        second = _make_finite_case(square - value**2, square_condition, ctx)
    return _make_finite_case(origin + value, condition, ctx), second


def _compute_moments_by_substitution(
    density: _UnnormalizedDensity, x: Expr, domain: Interval
) -> tuple[Expr | None, Expr | None]:
    """Return E[x] and E[x²] from x as a sum of terms in a standard variable, as sinh y is in the normal y."""
    standard = find_standard_variable(density.exponent, x, domain, density.ctx)
    if standard is None or standard.inverse.has(SIGN) or not depends_on(standard.inverse.diff(Y), [Y]):
        return None, None
    variables = {ENTRY: standard.domain}
    moved = _UnnormalizedDensity(standard.exponent.xreplace({Y: ENTRY}), variables, density.ctx.extend(variables))
    inverse = standard.inverse.xreplace({Y: ENTRY}).rewrite(HYPERBOLIC, sp.exp)
    first = moved.compute_mean(inverse)
    second = None if first is None else moved.compute_mean(inverse**2)
    # Terms of both signs may be infinite together, so each must be finite for all parameters.
    if first is None or second is None or sp.Tuple(first, second).has(sp.oo, -sp.oo, sp.nan):
        return None, None
    # With their exponents multiplied out, the terms have common factors.
    return tuple(moment.replace(sp.exp, lambda u: sp.exp(expand_products(u))) for moment in (first, second))


def _list_origins(density: _UnnormalizedDensity, x: Expr, domain: Domain) -> list[Expr]:
    """Return the lower bound of an interval, and each c for which the density has a power of x − c."""
    origins = [domain.lo] if isinstance(domain, Interval) and domain.lo.is_finite is not False else []
    origins += sorted((x - call.args[0] for call in density.exponent.atoms(sp.log)), key=sp.default_sort_key)
    return [c for c in dict.fromkeys(origins) if c != 0 and not depends_on(c, density.variables)]


def _split_finite_case(value: Expr) -> tuple[Expr, Expr]:
    """Return the finite case of a moment, and the condition for it."""
    cases = [p for p in value.atoms(sp.Piecewise) if p.args[-1][0] == sp.oo]
    return value.xreplace({p: p.args[0][0] for p in cases}), sp.And(*(p.args[0][1] for p in cases))


def _make_finite_case(value: Expr, condition: Expr, ctx: Context) -> Expr:
    return sp.Piecewise((simplify_expression(value, ctx), condition), (sp.oo, True))
