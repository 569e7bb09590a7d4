"""log f = θ·T + C − A, with T minimal."""

from dataclasses import dataclass
from typing import Any

import sympy as sp

from expfam_sym.derivation.cases import expand_in_indicators, expand_mass_points, expand_piecewise
from expfam_sym.derivation.terms import Terms, sort_terms
from expfam_sym.errors import Undecided
from expfam_sym.parsing.model import Spec
from expfam_sym.symbolic.arrays import Each, Entry, Expr, I, J, depends_on, inner_product, is_array, substitute_indices
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.dependence import CONSTANT, find_affine_relations
from expfam_sym.symbolic.domains import Counts, Mixed, Simplex, Sphere
from expfam_sym.symbolic.normal_form import factor_with_signs, to_normal_form
from expfam_sym.symbolic.rational import LinearCombination, collect_coefficients, count_nodes, is_zero, sum_terms
from expfam_sym.symbolic.restriction import unroll_sums
from expfam_sym.symbolic.simplify import simplify_expression
from expfam_sym.symbolic.words import Letter, Word, Words, word_to_expr

MAX_STATISTICS = 200


@dataclass(frozen=True)
class Split:
    """Σ ⟨natural, statistic⟩ + log_carrier − remainder, or the terms that do not separate."""

    statistics: tuple[Expr, ...] = ()
    natural: tuple[Expr, ...] = ()
    log_carrier: Expr = sp.S.Zero
    remainder: Expr = sp.S.Zero
    mixed: tuple[Expr, ...] = ()

    @property
    def expression(self) -> Expr:
        return sp.Add(*map(inner_product, self.natural, self.statistics)) + self.log_carrier - self.remainder


def separate_log_density(log_density: Expr, spec: Spec, ctx: Context) -> Split:
    """Split `log_density` into θ·T + C − A with T minimal, or return the terms that do not separate."""
    variables, parameters = list(spec.variables), list(spec.parameters)
    if isinstance(domain := spec.variables[variables[0]], Mixed):
        expr = expand_mass_points(log_density, variables[0], domain, spec, ctx)
    else:
        expr = expand_in_indicators(log_density, spec, ctx, max_points=2) or expand_piecewise(log_density, spec, ctx)
    terms = _sort_free_terms(expr, spec, ctx, expand=False)
    if terms.mixed and (unrolled := unroll_sums(expr)) != expr:
        terms = _sort_free_terms(expr := to_normal_form(unrolled, ctx), spec, ctx, expand=False)
    if terms.mixed and (table := expand_in_indicators(log_density, spec, ctx, MAX_STATISTICS)):
        terms = _sort_free_terms(expr := table, spec, ctx, expand=False)
    if terms.mixed:
        return Split(mixed=tuple(terms.mixed))
    scalar_statistics = [t for t, c in terms.scalars.items() if depends_on(c, parameters)]
    if len(scalar_statistics) > MAX_STATISTICS:
        raise Undecided(f"the density has more than {MAX_STATISTICS} statistics, which is the limit")
    if find_affine_relations(scalar_statistics, variables, ctx) != {}:
        terms = _sort_free_terms(expr, spec, ctx, expand=True)
        _split_fractions(terms, variables[0])
    constant = terms.constant
    terms.scalars, carrier, shift = _minimize_terms(terms.scalars, spec, ctx)
    constant += shift
    for n, group in terms.indexed.items():
        terms.indexed[n], entry_carrier, shift = _minimize_terms(group, spec, ctx)
        carrier, constant = carrier + sp.Sum(entry_carrier, (I, 1, n)), constant + sp.Sum(shift, (I, 1, n))
    constant += _drop_last_entry(terms, spec) + _drop_last_square(terms, spec)
    pairs = sorted(
        _merge_equal_coefficients(
            [
                (min(simplify_expression(t, ctx), t, key=count_nodes), simplify_expression(c, ctx))
                for t, c in terms.list_pairs()
            ]
        ),
        key=lambda pair: _rank_statistic(pair[0], spec),
    )
    statistics, natural = (tuple(pair[i] for pair in pairs) for i in range(2))
    return Split(statistics, natural, simplify_expression(carrier, ctx), simplify_expression(-constant, ctx))


def _split_fractions(terms: Terms, variable: Expr) -> None:
    """Write rational statistics in partial fractions, so that the basis is x and 1/(x − 2), and not x²/(x − 2)."""
    for statistic in [
        t
        for t in terms.scalars
        if variable.is_Symbol and t.is_Mul and t.free_symbols == {variable} and t.is_rational_function()
    ]:
        coefficient = terms.scalars.pop(statistic)
        fractions = collect_coefficients(sp.apart(statistic), lambda e: depends_on(e, [variable]))
        terms.constant += coefficient * fractions.pop(sp.S.One, 0)
        for fraction, weight in fractions.items():
            terms.scalars[fraction] = terms.scalars.get(fraction, 0) + coefficient * weight


def _merge_equal_coefficients(pairs: list[tuple[Expr, Expr]]) -> list[tuple[Expr, Expr]]:
    """Add up the array statistics that have the same coefficient: ⟨θ, xxᵀ⟩ + ⟨θ, yyᵀ⟩ = ⟨θ, xxᵀ + yyᵀ⟩."""
    merged: dict[Expr, Expr] = {}
    for statistic, coefficient in pairs:
        merged[coefficient] = merged[coefficient] + statistic if coefficient in merged else statistic
    return [(statistic, coefficient) for coefficient, statistic in merged.items()]


def _sort_free_terms(expr: Expr, spec: Spec, ctx: Context, expand: bool) -> Terms:
    """Sort the terms, and eliminate the last entry of a vector of numeric size whose sum is fixed."""
    terms = sort_terms(expr, spec.variables, spec.parameters, ctx, expand)
    for x, domain in spec.variables.items():
        if isinstance(domain, Counts | Simplex) and domain.k.is_Integer and Entry(x, domain.k) in terms.scalars:
            c = terms.scalars.pop(Entry(x, domain.k))
            terms.constant += c * _get_entry_sum(domain)
            for i in range(1, domain.k):
                terms.scalars[Entry(x, i)] = terms.scalars.get(Entry(x, i), 0) - c
    return terms


def _get_entry_sum(domain: Counts | Simplex) -> Expr:
    return domain.n if isinstance(domain, Counts) else sp.S.One


def _drop_last_entry(terms: Terms, spec: Spec) -> Expr:
    """Apply Σ cᵢxᵢ = Σ_{i<k} (cᵢ − c_k) xᵢ + n c_k where the entries sum to n. Return the term free of x."""
    shift = sp.S.Zero
    for x, domain in spec.variables.items():
        if isinstance(domain, Counts | Simplex) and (c := terms.indexed.get(domain.k, {}).pop(Entry(x, I), None)):
            last = substitute_indices(c, {I: domain.k})
            group = terms.indexed.setdefault(domain.k - 1, {})
            group[Entry(x, I)] = group.get(Entry(x, I), 0) + c - last
            shift += _get_entry_sum(domain) * last
    return shift


def _drop_last_square(terms: Terms, spec: Spec) -> Expr:
    """Remove x_k² = 1 − uᵀu from the statistic xxᵀ of a unit vector x = (u, x_k). Return the term that is free of x.

    ⟨Θ, xxᵀ⟩ = ⟨Θ_uu − Θ_kk I, uuᵀ⟩ + ⟨2Θ_uk, x_k u⟩ + Θ_kk, and these two statistics are minimal.
    """
    constant = sp.S.Zero
    for x, domain in spec.variables.items():
        outer_product = (Letter(x), Letter(x).T)
        if not (isinstance(domain, Sphere) and not domain.k.is_number and outer_product in terms.words):
            continue
        coefficient, k = terms.words.pop(outer_product), domain.k
        corner, head_limits = _get_entry(coefficient, k, k), (I, 1, k - 1)
        head = Letter(Each(Entry(x, I), head_limits))
        block = Letter(Each(_get_entry(coefficient, I, J), head_limits, (J, 1, k - 1)), symmetric=True)
        terms.words[head, head.T] = {(block,): sp.S.One, (): -corner}
        terms.indexed.setdefault(k - 1, {})[Entry(x, I) * Entry(x, k)] = 2 * _get_entry(coefficient, I, k)
        constant += corner
    return constant


def _get_entry(matrix: Words, row: Expr, column: Expr) -> Expr:
    """Return one entry of a sum of words, with each outer product written as a product of entries."""

    def get_word_entry(word: Word) -> Expr:
        if len(word) == 2 and word[0].shape[1] == 1:
            return Entry(word[0].expr, row) * Entry(word[1].T.expr, column)
        return Entry(word_to_expr(word), row, column) if word else sp.KroneckerDelta(row, column)

    return sp.Add(*(coefficient * get_word_entry(word) for word, coefficient in matrix.items()))


def _minimize_terms(terms: LinearCombination, spec: Spec, ctx: Context) -> tuple[LinearCombination, Expr, Expr]:
    """Reduce statistics and coefficients to bases. Also return the terms in x alone, and those free of x."""
    variables, parameters = list(spec.variables), list(spec.parameters)
    carrier = sum_terms({t: c for t, c in terms.items() if not depends_on(c, parameters)})
    statistics = sorted(
        (t for t, c in terms.items() if depends_on(c, parameters)), key=lambda t: _rank_statistic(t, spec)
    )
    statistics, natural, constant = _reduce_to_basis(statistics, [terms[t] for t in statistics], variables, ctx)
    natural, statistics, extra_carrier = _reduce_to_basis(natural, statistics, parameters, ctx)
    result = {}
    for t, c in zip(statistics, natural, strict=True):
        if t not in terms:
            t, scale, shift = _standardize_statistic(t, variables, ctx)
            c, constant = c * scale, constant + c * shift
        result[t] = c
    return result, carrier + extra_carrier, constant


def _reduce_to_basis(
    side: list[Expr], other: list[Expr], varying_symbols: list[Expr], ctx: Context
) -> tuple[list[Expr], list[Expr], Expr]:
    """Rewrite Σ sideᵢ·otherᵢ over an affinely independent subset of `side`. The last result is the remainder."""
    dependent = find_affine_relations(side, varying_symbols, ctx)
    if dependent is None:
        raise Undecided("some terms of the log-density are linearly dependent, and their exact relation was not found")
    sums = {CONSTANT: sp.S.Zero} | {i: other[i] for i in range(len(side)) if i not in dependent}
    for j, relation in dependent.items():
        for i, c in relation.items():
            sums[i] += c * other[j]
    rest = sums.pop(CONSTANT)
    kept = [i for i in sums if not is_zero(sums[i])]
    return [side[i] for i in kept], [sums[i] for i in kept], rest


def _standardize_statistic(statistic: Expr, variables: list[Expr], ctx: Context) -> tuple[Expr, Expr, Expr]:
    """Return t, a and b with statistic = a t + b, where t has no constant factor or term."""
    terms = collect_coefficients(to_normal_form(statistic, ctx), lambda e: depends_on(e, variables))
    shift = terms.pop(sp.S.One, sp.S.Zero)
    number, pairs = factor_with_signs(sum_terms(terms), ctx)
    scale = abs(number) * sp.Mul(*(f**n for f, n, _ in pairs if not depends_on(f, variables)))
    factored_form = sp.sign(number) * sp.Mul(
        *(simplify_expression(f, ctx) ** n for f, n, _ in pairs if depends_on(f, variables))
    )
    simplest = min(simplify_expression(sum_terms(terms) / scale, ctx), factored_form, key=count_nodes)
    flip = -1 if all(term.could_extract_minus_sign() for term in sp.Add.make_args(simplest)) else 1
    return flip * simplest, flip * scale, shift


def _rank_statistic(statistic: Expr, spec: Spec) -> Any:
    """Return a sort key: lower powers come first, and a logarithm before any power."""

    def get_degree(e: Expr) -> float:
        if not depends_on(e, spec.variables):
            return 0.0
        if e in spec.variables or isinstance(e, Entry):
            return 1.0
        if isinstance(e, sp.Piecewise) and e.args[0].expr == 0 and depends_on(e.args[-1].expr, spec.variables):
            return get_degree(e.args[-1].expr)  # a statistic that is extended by 0 to the point masses
        if isinstance(e, sp.log | sp.Piecewise):
            return 0.1 if isinstance(e, sp.log) else 50.0
        if e.is_Pow or isinstance(e, sp.Inverse):
            power = float(e.args[1]) if len(e.args) > 1 and e.args[1].is_Number else 1.5 if e.is_Pow else -1.0
            return get_degree(e.args[0]) * (power if power > 0 else 0.01 - power)
        if e.is_Mul or isinstance(e, sp.MatMul):
            return sum(map(get_degree, e.args))
        return max(map(get_degree, e.args)) + (0.5 if isinstance(e, sp.Function) else 0)

    body = statistic.body if isinstance(statistic, Each) else statistic
    order = [n for n, v in enumerate(spec.variables) if depends_on(body, [v])]
    return round(get_degree(body), 3), not is_array(statistic), order, count_nodes(body), str(body)
