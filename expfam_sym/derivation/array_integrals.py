"""∫ e^(exponent) over vectors, matrices and several variables, one variable after another."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import permutations

import sympy as sp

from expfam_sym.derivation.change_of_variable import SIGN, integrate_scalar
from expfam_sym.derivation.convergence import get_margin, make_positive_condition
from expfam_sym.derivation.integrals import Integral, Marginal, SamplingStep, Y
from expfam_sym.derivation.matrix_integrals import (
    integrate_gaussian,
    integrate_sphere,
    integrate_wishart,
    make_sampler,
    make_vector,
    match_linear_form,
)
from expfam_sym.symbolic.arrays import (
    Entry,
    Expr,
    I,
    Stacked,
    depends_on,
    is_array,
    make_scalar,
)
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import POSITIVE, REALS, Counts, Domain, Integers, Power, Simplex, Spd, Sphere
from expfam_sym.symbolic.functions import all_positive, make_log_gamma, positive_definite, unevaluated_log
from expfam_sym.symbolic.normal_form import expand_exp, to_normal_form
from expfam_sym.symbolic.rational import LinearCombination, collect_coefficients, sum_terms
from expfam_sym.symbolic.simplify import simplify_expression


def integrate_exponent(exponent: Expr, variables: Mapping[Expr, Domain], ctx: Context) -> Integral | None:
    """Return log ∫ e^exponent with its convergence conditions and sampler; None if no row of the table fits."""
    for order in permutations(variables) if len(variables) < 4 else [tuple(variables)[::-1]]:
        if integral := _integrate_iteratively(to_normal_form(exponent, ctx), {x: variables[x] for x in order}, ctx):
            return integral
    return None


def _integrate_iteratively(exponent: Expr, variables: dict[Expr, Domain], ctx: Context) -> Integral | None:
    """Integrate over the first of `variables`, and the result over the others."""
    (x, domain), *others = variables.items()
    outer = dict(others)
    if any(x in d.free_symbols for d in outer.values()):
        return None
    terms = collect_coefficients(exponent, lambda e: depends_on(e, [x]), lambda _: False)
    rest = terms.pop(sp.S.One, sp.S.Zero)
    first = (
        _match_array_integral(terms, x, domain, ctx)
        if domain.shape
        else integrate_scalar(sum_terms(terms), x, domain, ctx)
    )
    if first is None:
        return None
    value = to_normal_form(first.log_value + rest, ctx)
    if not outer:
        return replace(first, log_value=value)
    conditions = tuple(_remove_positive_factors(condition, outer, ctx) for condition in first.conditions)
    second = _integrate_iteratively(value, outer, ctx)
    if second is None or None in conditions:
        return None
    draws = second.draws + first.draws if first.draws and second.draws else None
    return Integral(second.log_value, conditions + second.conditions, draws, second.moments | first.moments)


def _remove_positive_factors(condition: Expr, variables: Mapping[Expr, Domain], ctx: Context) -> Expr | None:
    """Return `condition` without its factors in the outer `variables`; None unless those are positive."""
    if not depends_on(condition, variables):
        return condition
    quantity = get_margin(condition)
    factors = quantity.args if isinstance(quantity, sp.MatMul | sp.Mul) else (quantity,)
    if isinstance(condition, all_positive) or any(depends_on(f, variables) and ctx.infer_sign(f) != 1 for f in factors):
        return None
    # The sign of θ₁ + θ₂y is known only where θ has classical parameters, so it is a condition of its own.
    thetas = [symbol for symbol, value in ctx.definitions.items() if value != 0]
    if any(depends_on(f, variables) and depends_on(f, thetas) for f in factors):
        return None
    kept = [f for f in factors if not depends_on(f, variables)]
    return (
        positive_definite(sp.MatMul(*kept)) if any(map(is_array, kept)) else make_positive_condition(sp.Mul(*kept), ctx)
    )


def _match_array_integral(terms: LinearCombination, x: Expr, domain: Domain, ctx: Context) -> Integral | None:
    if isinstance(domain, Spd):
        return integrate_wishart(terms, x, domain.k, ctx)
    if isinstance(domain, Sphere):
        return integrate_sphere(terms, x, domain.k, ctx)
    if isinstance(domain, Power) and domain.base == REALS and all(isinstance(atom, sp.Trace) for atom in terms):
        return integrate_gaussian(terms, x, ctx)
    if len(domain.shape) != 1:
        return None
    (k,) = domain.shape
    # Σᵢ body(xᵢ), with Y for xᵢ, and what is not of that form.
    body = sp.S.Zero
    coupled: LinearCombination = {}
    for atom, c in terms.items():
        if isinstance(atom, sp.Trace) and (coefficient := match_linear_form({atom: sp.S.One}, x, ctx)) is not None:
            atom = sp.Sum(Entry(coefficient, I) * Entry(x, I), (I, 1, k))
        summand = atom.function.xreplace({Entry(x, I): Y}) if isinstance(atom, sp.Sum) else x
        if isinstance(domain, Counts) and summand == Y * summand.coeff(Y) and atom.limits[0][1:] == (1, k - 1):
            coupled[Y] = coupled.get(Y, 0) + c * summand.coeff(Y)
        elif not depends_on(summand, [x]) and atom.limits[0][1:] == (1, k):
            body += c * summand
        else:
            coupled[atom] = c
    entry_terms = {
        atom: c
        for atom, value in collect_coefficients(body, lambda e: depends_on(e, [Y])).items()
        if (c := simplify_expression(value, ctx)) != 0
    }
    if isinstance(domain, Simplex):
        return _integrate_dirichlet(entry_terms, x, k, ctx) if not coupled else None
    if isinstance(domain, Counts):
        return _sum_multinomial(entry_terms, coupled, x, domain, ctx)
    if not coupled:
        return _integrate_independent_entries(body, x, domain, ctx)
    return (_sum_negative_multinomial if domain.discrete else _integrate_inverted_dirichlet)(
        entry_terms, coupled, x, domain, ctx
    )


def _make_sum(body: Expr, k: Expr) -> Expr:
    return sp.Sum(body, (I, 1, k))


def _integrate_independent_entries(body: Expr, x: Expr, domain: Domain, ctx: Context) -> Integral | None:
    """Integrate exp Σᵢ body(xᵢ) as a product of scalar integrals."""
    k, entry = domain.shape[0], make_scalar("_x")
    entry_context = ctx.extend({entry: domain.entry})
    entry_integral = integrate_scalar(body.xreplace({Y: entry}), entry, domain.entry, entry_context)
    if entry_integral is None:
        return None
    arrays = {s: sp.MatrixSymbol(s.name, k, 1) for s in (Y, SIGN)} | {entry: x}
    entry_values = {s: Entry(array, I) for s, array in arrays.items()}
    draws = entry_integral.draws and tuple(
        SamplingStep(
            arrays[d.target],
            d.method,
            tuple(make_vector(a, k) for a in d.arguments),
            make_vector(d.value.xreplace(entry_values), k),
            arrays[Y],
            d.marginal,
        )
        for d in entry_integral.draws
    )
    conditions = tuple(
        all_positive(to_normal_form(make_vector(get_margin(c), k), ctx)) if depends_on(c, [I]) else c
        for c in entry_integral.conditions
    )
    marginal = Marginal(body - entry_integral.log_value, domain.entry, sp.S.Zero)
    return Integral(_make_sum(entry_integral.log_value, k), conditions, draws, marginals={Entry(x, I): marginal})


def _integrate_dirichlet(entry_terms: LinearCombination, x: Expr, k: Expr, ctx: Context) -> Integral | None:
    """Integrate exp Σᵢ (aᵢ − 1) log xᵢ over the simplex."""
    if set(entry_terms) != {sp.log(Y)}:
        return None
    a = entry_terms[sp.log(Y)] + 1
    shape_sum = to_normal_form(_make_sum(a, k), ctx)
    moments = make_vector(a / shape_sum, k), make_vector(a * (shape_sum - a) / (shape_sum**2 * (shape_sum + 1)), k)
    value = _make_sum(sp.loggamma(a), k) - sp.loggamma(shape_sum)
    condition = (
        all_positive(to_normal_form(make_vector(a, k), ctx)) if depends_on(a, [I]) else make_positive_condition(a, ctx)
    )
    return Integral(value, (condition,), make_sampler(x, "dirichlet", make_vector(a, k), ctx=ctx), {x: moments})


def _integrate_inverted_dirichlet(
    entry_terms: LinearCombination, coupled: LinearCombination, x: Expr, domain: Domain, ctx: Context
) -> Integral | None:
    """Σᵢ (aᵢ − 1) log xᵢ − (b + Σᵢ aᵢ) log(1 + Σᵢ xᵢ) on the positive orthant. There xᵢ = gᵢ/g₀ for gamma variates."""
    k = domain.shape[0]
    log_total = sp.log(1 + _make_sum(Entry(x, I), k))
    if domain.entry != POSITIVE or set(entry_terms) != {sp.log(Y)} or set(coupled) != {log_total}:
        return None
    a = entry_terms[sp.log(Y)] + 1
    b = simplify_expression(-coupled[log_total] - _make_sum(a, k), ctx)
    value = _make_sum(sp.loggamma(a), k) + sp.loggamma(b) - sp.loggamma(-coupled[log_total])
    conditions = (
        all_positive(to_normal_form(make_vector(a, k), ctx)) if depends_on(a, [I]) else make_positive_condition(a, ctx),
        make_positive_condition(b, ctx),
    )
    mean = sp.Piecewise((a / (b - 1), b > 1), (sp.oo, True))
    variance = sp.Piecewise((a * (a + b - 1) / ((b - 1) ** 2 * (b - 2)), b > 2), (sp.oo, True))
    divisor, variates = make_scalar("_divisor"), sp.MatrixSymbol(Y.name, k, 1)
    ratios = make_vector(Entry(variates, I) / divisor, k)
    draws = (
        SamplingStep(divisor, "gamma", (b, sp.S.One)),
        SamplingStep(x, "gamma", (to_normal_form(make_vector(a, k), ctx), make_vector(sp.S.One, k)), ratios, variates),
    )
    return Integral(value, conditions, draws, {x: (make_vector(mean, k), make_vector(variance, k))})


def _make_binomial_marginal(n: Expr, p: Expr) -> Marginal:
    log_coefficient = make_log_gamma(n + 1) - sp.loggamma(Y + 1) - sp.loggamma(n - Y + 1)
    return Marginal(
        log_coefficient + Y * unevaluated_log(p) + (n - Y) * unevaluated_log(1 - p), Integers(sp.S.Zero, n), n * p
    )


def _sum_multinomial(
    entry_terms: LinearCombination, coupled: LinearCombination, x: Expr, domain: Counts, ctx: Context
) -> Integral | None:
    """Sum exp Σᵢ (xᵢ log wᵢ − log xᵢ!) over the counts that total n."""
    k, n = domain.k, domain.n
    # Explicit entries, as in a table of three genotypes.
    explicit = {
        atom.args[1]: coupled.pop(atom) for atom in list(coupled) if isinstance(atom, Entry) and atom.args[1].is_Integer
    }
    if k.is_Integer and all(coupled.get(sp.loggamma(Entry(x, i) + 1)) == -1 for i in range(1, k + 1)):
        coupled = {atom: c for atom, c in coupled.items() if not isinstance(atom, sp.loggamma)}
        entry_terms = {**entry_terms, sp.loggamma(Y + 1): sp.S.NegativeOne}
    head, log_weight = coupled.pop(Y, None), entry_terms.get(Y, sp.S.Zero)
    if coupled or not (
        set(entry_terms) <= {Y, sp.loggamma(Y + 1)} and (n == 1 or entry_terms.get(sp.loggamma(Y + 1)) == -1)
    ):
        return None
    if explicit:
        indices = map(sp.Integer, range(1, k + 1))
        values = [
            expand_exp(to_normal_form(log_weight.xreplace({I: i}) + explicit.get(i, 0), ctx), ctx) for i in indices
        ]
        cases = ((v, sp.Eq(I, i) if i < k else True) for i, v in enumerate(values, 1))
        weights, weight_sum = make_vector(sp.Piecewise(*cases), k), sp.Add(*values)
    else:
        weights = make_vector(
            expand_exp(to_normal_form(log_weight + (head or 0), ctx), ctx), k if head is None else k - 1
        )
        weights = weights if head is None else Stacked(weights, expand_exp(log_weight.xreplace({I: k}), ctx))
        weight_sum = to_normal_form(_make_sum(Entry(weights, I), k), ctx)
    if isinstance(weights, Stacked):
        p = Entry(Stacked(make_vector(Entry(weights.args[0], I) / weight_sum, k - 1), weights.args[1] / weight_sum), I)
    else:
        p = Entry(weights, I) / weight_sum
    moments = make_vector(n * p, k), make_vector(n * p * (1 - p), k)
    draws = make_sampler(x, "multinomial", n, make_vector(p, k), ctx=ctx)
    marginals = {Entry(x, I): _make_binomial_marginal(n, p)}
    return Integral(n * unevaluated_log(weight_sum) - make_log_gamma(n + 1), (), draws, {x: moments}, marginals)


def _make_negative_binomial_marginal(r: Expr, p: Expr) -> Marginal:
    log_coefficient = sp.loggamma(Y + r) - sp.loggamma(r) - sp.loggamma(Y + 1)
    return Marginal(
        log_coefficient + Y * unevaluated_log(p) + r * unevaluated_log(1 - p),
        Integers(sp.S.Zero, sp.oo),
        r * p / (1 - p),
    )


def _sum_negative_multinomial(
    entry_terms: LinearCombination, coupled: LinearCombination, x: Expr, domain: Domain, ctx: Context
) -> Integral | None:
    """Sum Γ(r + Σᵢ xᵢ) exp Σᵢ (xᵢ log zᵢ − log xᵢ!) over all counts."""
    k = domain.shape[0]
    count = _make_sum(Entry(x, I), k)
    (atom, c), *other_terms = coupled.items()
    has_count_terms = (
        domain.entry == Integers(sp.S.Zero, sp.oo)
        and entry_terms.get(sp.loggamma(Y + 1)) == -1
        and set(entry_terms) == {Y, sp.loggamma(Y + 1)}
    )
    if (
        other_terms
        or not has_count_terms
        or c != 1
        or not isinstance(atom, sp.loggamma)
        or depends_on(r := atom.args[0] - count, [x])
    ):
        return None
    z = expand_exp(to_normal_form(entry_terms[Y], ctx), ctx)
    stop_probability = simplify_expression(1 - _make_sum(z, k), ctx)
    mean = r * z / stop_probability
    rate = make_scalar("_rate")
    draws = (
        SamplingStep(rate, "gamma", (r, 1 / stop_probability)),
        *make_sampler(x, "poisson", sp.MatMul(rate, make_vector(z, k)), ctx=ctx.extend({rate: REALS})),
    )
    marginals = {
        Entry(x, I): _make_negative_binomial_marginal(r, z / (z + stop_probability)),
        count: _make_negative_binomial_marginal(r, 1 - stop_probability),
    }
    moments = make_vector(mean, k), make_vector(mean + mean**2 / r, k)
    return Integral(
        sp.loggamma(r) - r * unevaluated_log(stop_probability),
        (make_positive_condition(stop_probability, ctx),),
        draws,
        {x: moments},
        marginals,
    )
