"""The forms log f = (yθ − b(θ))/φ + c(y, φ) of one family."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import sympy as sp

from expfam_sym.derivation.family import Blocks, Family
from expfam_sym.derivation.glm_view import derive_glm
from expfam_sym.symbolic.arrays import Expr, depends_on
from expfam_sym.symbolic.calculus import compute_differential, substitute
from expfam_sym.verification.claims.comparison import Comparison, Scope
from expfam_sym.verification.claims.convention import evaluate_at_reference, make_scope
from expfam_sym.verification.claims.read import Answer, Symbols
from expfam_sym.verification.claims.statements import Kind


@dataclass(frozen=True, eq=False)
class DispersionForm:
    """`natural` and `dispersion` are θ and φ in the parameters. `link` and `variance` are in μ, and may be None."""

    family: Family
    symbols: Symbols
    response: Expr
    natural: Expr
    dispersion: Expr
    cumulant: Expr
    carrier: Expr
    link: Expr | None
    variance: Expr | None
    natural_space: Blocks | None

    def differentiate_cumulant(self, order: int) -> Expr:
        expr = self.cumulant
        for _ in range(order):
            expr = compute_differential(expr, {self.symbols.dispersion_theta: sp.S.One})
        return expr

    @property
    def scope(self) -> Scope:
        s = self.symbols
        definitions = {
            s.dispersion_theta: self.natural,
            s.phi: self.dispersion,
            s.response_mean: self.differentiate_cumulant(1),
        }
        return replace(make_scope(self.family), definitions=frozendict(definitions))

    @cached_property
    def is_proved(self) -> bool:
        """Whether an exact identity shows that this is a dispersion form of the density."""
        exponent = (self.response * self.symbols.dispersion_theta - self.cumulant) / self.symbols.phi
        return Comparison((exponent + self.carrier,), (self.family.log_density,), self.scope).prove()

    def transform(
        self, theta_scale: Expr = sp.S.One, response_scale: Expr = sp.S.One, shift: Expr = sp.S.Zero
    ) -> DispersionForm:
        """Return the form with `theta_scale`·θ + `shift` for θ, and `response_scale`·y for y."""
        s, factor = self.symbols, theta_scale * response_scale
        values = {s.dispersion_theta: (s.dispersion_theta - shift) / theta_scale, s.phi: s.phi / factor}
        values[s.response_mean] = s.response_mean / response_scale
        return replace(
            self,
            response=response_scale * self.response,
            natural=theta_scale * self.natural + shift,
            dispersion=factor * self.dispersion,
            cumulant=factor * substitute(self.cumulant, values),
            carrier=substitute(self.carrier, values) - response_scale * self.response * shift / s.phi,
            natural_space=self.natural_space and tuple(substitute(c, values) for c in self.natural_space),
            link=self.link and theta_scale * substitute(self.link, values) + shift,
            variance=self.variance and response_scale / theta_scale * substitute(self.variance, values),
        )

    def add_constant(self, constant: Expr) -> DispersionForm:
        return replace(self, cumulant=self.cumulant + constant, carrier=self.carrier + constant / self.symbols.phi)


def get_constant_factor(expr: Expr, symbol: Expr) -> Expr:
    return sp.factor_terms(expr).as_independent(symbol, as_Add=False)[0]


def iterate_dispersion_forms(family: Family, answer: Answer) -> Iterator[DispersionForm]:
    """Yield the derived form, its usual variants, and those with the claimed θ and the claimed constant in b or c."""
    if not family.scalar or family.log_density is None or (glm := derive_glm(family)) is None:
        return
    s, ctx = answer.symbols, family.context
    names = {glm.theta: s.dispersion_theta, glm.mu: s.response_mean}
    if known := glm.dispersion:
        parts = known.natural, known.value, known.cumulant, substitute(known.rest, {known.symbol: s.phi})
    else:
        parts = family.natural[0], sp.S.One, family.log_partition, family.log_carrier
    natural, dispersion, cumulant, carrier = parts
    link, variance = (e and substitute(e, names) for e in (glm.link, glm.variance))
    # The response's own θ is θ/φ, and the other one is fixed by φ.
    own = family.thetas[family.statistics.index(glm.response)]
    thetas = family.to_classical | {own: s.dispersion_theta / (s.phi if known else 1)}
    space = family.natural_space and tuple(substitute(c, thetas) for c in family.natural_space if depends_on(c, [own]))
    derived = DispersionForm(
        family, s, glm.response, natural, dispersion, substitute(cumulant, names), carrier, link, variance, space
    )
    forms = [derived]
    if variance is not None and (factor := get_constant_factor(variance, s.response_mean)).free_symbols:
        forms.append(derived.transform(factor))  # a known variance or shape is the dispersion
    claimed = next(
        (c.parts[0] for c in answer.claims if answer.is_dispersion_theta(c) and c.symbols <= {*family.spec.domains}),
        None,
    )
    if claimed is not None:
        parameter = next(p for p in family.spec.parameters if depends_on(natural, [p]))
        slopes = [compute_differential(e, {parameter: sp.S.One}) for e in (claimed, natural)]
        if (scale := evaluate_at_reference(slopes[0] / slopes[1], derived.scope, ctx)) != 0:
            forms.append(
                derived.transform(scale, shift=evaluate_at_reference(claimed - scale * natural, derived.scope, ctx))
            )
    domain = family.spec.variables.get(glm.response)
    if domain and domain.discrete and domain.entry.lo == 0 and domain.entry.hi not in (1, sp.oo):
        forms += [form.transform(response_scale=1 / domain.entry.hi) for form in forms]  # a count as a proportion
    for form in forms:
        yield form
        for claim in answer.claims:
            if claim.kind in (Kind.CUMULANT, Kind.DISPERSION_CARRIER) and claim.symbols <= {
                *form.scope.definitions,
                *form.scope.domains,
            }:
                difference = (
                    claim.parts[0] - form.cumulant
                    if claim.kind is Kind.CUMULANT
                    else (claim.parts[0] - form.carrier) * s.phi
                )
                yield form.add_constant(evaluate_at_reference(difference, form.scope, ctx))
