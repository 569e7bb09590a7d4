"""log f with its derivatives in the spec's own parameters, for any density with a fixed support.

`derive_likelihood` and `create_general_density` are symbolic. `LikelihoodFormulas` lowers their results.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import sympy as sp

from expfam_sym.compiler.formula import Writer
from expfam_sym.derivation import expectation
from expfam_sym.derivation.array_integrals import integrate_exponent
from expfam_sym.derivation.canonical import make_context
from expfam_sym.derivation.cases import expand_log_density
from expfam_sym.derivation.family import Family
from expfam_sym.derivation.integrals import Integral
from expfam_sym.errors import InvalidSpec
from expfam_sym.ir.definition import Definition
from expfam_sym.ir.passes.scaling import cancel_exponential_scales
from expfam_sym.parsing.model import Spec
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import Expr, depends_on, make_scalar
from expfam_sym.symbolic.calculus import compute_differential
from expfam_sym.symbolic.domains import POSITIVE, REALS
from expfam_sym.symbolic.evaluate import are_close
from expfam_sym.symbolic.simplify import simplify_expression

#: Replaces each kink |u| by √(u² + smoothing²), so that Newton's method applies.
SMOOTHING = make_scalar("smoothing_")
# A longer closed form of the expected information cancels badly, and the observed information serves instead.
MAX_INFORMATION_OPERATIONS = 150
# Past this, a Hessian is slower to generate and to evaluate than differences of `logpdf`.
MAX_DERIVATIVE_OPERATIONS = 20_000


@dataclass(frozen=True)
class GeneralDensity(Family):
    """A density that is no exponential family, as a Family with no blocks: all of log f is in `log_carrier`."""

    @property
    def verdict(self) -> str:
        return "not_exponential"

    @cached_property
    def integral(self) -> Integral | None:
        """The table's row, which gives a sampler and closed tails, if it confirms that the mass is 1."""
        integral = (
            None if self.spec.normalize else integrate_exponent(self.log_kernel, self.spec.variables, self.context)
        )
        return (
            integral
            if integral and all(are_close(v + 1, 1) for v in self.context.evaluate_samples(integral.log_value))
            else None
        )

    @cached_property
    def moments(self) -> dict[Expr, tuple[Expr | None, Expr | None]]:
        """From the table or, since its expectation is zero, from a score that is linear in x."""
        if self.integral:
            return {x: expectation.compute_moments(self, x) for x in self.spec.variables}
        (x, *others), zero, one = self.spec.variables, sp.S.Zero, sp.S.One
        for p in () if others or self.spec.normalize or self.log_kernel.has(sp.Piecewise) else self.spec.parameters:
            score = compute_differential(self.log_kernel, {p: one})
            if (slope := compute_differential(score, {x: one})) != zero and not slope.has(x, sp.Derivative):
                return {x: (simplify_expression(-score.xreplace({x: zero}) / slope, self.context), None)}
        return dict.fromkeys(self.spec.variables, (None, None))


def create_general_density(spec: Spec) -> GeneralDensity:
    """Raise InvalidSpec unless the likelihood is regular: scalar symbols, and a support free of the parameters."""
    bounds = [e for domain in spec.variables.values() for e in domain.iterate_expressions()]
    cases = [case for case in spec.density.atoms(sp.Piecewise) if any(value == 0 for value, _ in case.args)]
    bounds += [condition for case in cases if case in sp.Mul.make_args(spec.density) for _, condition in case.args]
    if varying := [e for e in bounds if depends_on(e, spec.parameters)]:
        raise InvalidSpec(
            f"the support depends on a parameter, through {to_text(varying[0])}, so the likelihood has no regular "
            "maximum. Make that parameter a known constant with --fix"
        )
    if not has_scalar_likelihood(spec):
        raise InvalidSpec("a density that is no exponential family can be fitted only in scalar, real parameters")
    context, zero = make_context(spec), sp.S.Zero
    log_kernel = expand_log_density(spec.density, spec, replace(context, expanding=False))
    return GeneralDensity(spec, context, (), log_kernel, log_kernel, zero, None if spec.normalize else zero)


def has_scalar_likelihood(spec: Spec) -> bool:
    is_scalar = not any(domain.shape for domain in spec.domains.values())
    return is_scalar and not any(domain.discrete for domain in spec.parameters.values())


def get_log_density(family: Family) -> Expr:
    """Return log f as the user wrote it, or the logarithm of the kernel if the normaliser has no closed form."""
    spec = family.spec
    # Factorisation would multiply out (x − μ)² inside a logarithm, where it then cancels.
    shifts = {shift: make_scalar(f"_shift{i}") for i, shift in enumerate(find_shifts(spec))}
    definitions = {symbol: shift for shift, symbol in shifts.items()}
    context = replace(family.context, expanding=False).extend(definitions=definitions)
    log_density = expand_log_density(spec.density.xreplace(shifts), spec, context).xreplace(definitions)
    if spec.normalize and family.remainder is not None:
        log_density += simplify_expression(family.offset - family.remainder, family.context)
    return log_density


def find_shifts(spec: Spec) -> list[Expr]:
    """Return the subexpressions ±p + t(x) of the density, for a parameter p that ranges over the reals."""
    signed = {sign * p for p, domain in spec.parameters.items() if domain == REALS for sign in (1, -1)}
    sums = (e for e in spec.density.atoms(sp.Add) if len(e.args) == 2 and depends_on(e, spec.variables))
    shifts = (e for e in sums if any(p in e.args and not depends_on(e - p, spec.parameters) for p in signed))
    return sorted(shifts, key=sp.default_sort_key)


def find_kinks(log_density: Expr, spec: Spec) -> list[Expr]:
    """Return the absolute values, minima and maxima whose kink in the variable depends on a parameter."""
    kinks = log_density.atoms(sp.Abs, sp.Min, sp.Max)
    return [kink for kink in kinks if depends_on(kink, spec.parameters) and depends_on(kink, spec.variables)]


@dataclass(frozen=True)
class Likelihood:
    """The matrices are upper triangles by rows."""

    log_likelihood: Expr  # without the terms that are free of the parameters
    score: tuple[Expr, ...]
    observed_information: tuple[Expr, ...]
    expected_information: tuple[Expr, ...] | None


def derive_likelihood(family: Family) -> Likelihood | None:
    """Return None if a parameter is an array or an integer, or if a derivative has no closed form."""
    spec = family.spec
    if not has_scalar_likelihood(spec):
        return None
    parameters = list(spec.parameters)
    terms = sp.Add.make_args(get_log_density(family))
    log_likelihood = _smooth_kinks(sp.Add(*(term for term in terms if depends_on(term, parameters))), spec)
    pairs = [(i, j) for i in range(len(parameters)) for j in range(i, len(parameters))]
    score = tuple(compute_differential(log_likelihood, {p: sp.S.One}) for p in parameters)
    observed = tuple(-compute_differential(score[i], {parameters[j]: sp.S.One}) for i, j in pairs)
    derivatives = sp.Tuple(*score, *observed)
    if derivatives.has(sp.Derivative, sp.Subs, sp.DiracDelta) or sp.count_ops(derivatives) > MAX_DERIVATIVE_OPERATIONS:
        return None
    expected = None
    if family.blocks and (matrix := family.fisher_classical) is not None:
        expected = tuple(matrix[i, j] for i, j in pairs)
        expected = expected if sp.count_ops(expected) <= MAX_INFORMATION_OPERATIONS else None
    return Likelihood(log_likelihood, score, observed, expected)


def _smooth_kinks(expr: Expr, spec: Spec) -> Expr:
    kinks = find_kinks(expr, spec)
    if not kinks:
        return expr
    kink = min(kinks, key=sp.default_sort_key)
    if isinstance(kink, sp.Abs):
        smooth = sp.sqrt(kink.args[0] ** 2 + SMOOTHING**2)
    else:
        first, rest = kink.args[0], kink.func(*kink.args[1:])
        distance = sp.sqrt((first - rest) ** 2 + SMOOTHING**2)
        smooth = (first + rest + (distance if isinstance(kink, sp.Max) else -distance)) / 2
    return _smooth_kinks(expr.xreplace({kink: smooth}), spec)


@dataclass
class LikelihoodFormulas:
    """The definitions behind `likelihood_derivatives` and `expected_information`. They have no error bounds."""

    family: Family
    writer: Writer

    @cached_property
    def likelihood(self) -> Likelihood | None:
        return derive_likelihood(self.family)

    @property
    def has_smoothing(self) -> bool:
        return self.likelihood is not None and bool(self.likelihood.log_likelihood.has(SMOOTHING))

    def _cancel_scales(self, exprs: tuple[Expr, ...]) -> list[Expr]:
        return [cancel_exponential_scales(expr, self.family.context.extend({SMOOTHING: POSITIVE})) for expr in exprs]

    @cached_property
    def derivatives(self) -> Definition:
        assert self.likelihood is not None
        spec, likelihood = self.family.spec, self.likelihood
        # With a numeric normaliser, the information is the covariance of the score.
        information = likelihood.observed_information if self.family.remainder is not None else ()
        return self.writer.add_formula(
            "_likelihood_derivatives",
            (*spec.variables, *spec.parameters, *[SMOOTHING] * self.has_smoothing),
            self._cancel_scales((likelihood.log_likelihood, *likelihood.score, *information)),
            self.family.context.extend({SMOOTHING: POSITIVE}),
            varying=tuple(spec.variables),
            bounded=False,
        )

    @cached_property
    def expected_information(self) -> Definition | None:
        if self.likelihood is None or self.likelihood.expected_information is None:
            return None
        parameters = tuple(self.family.spec.parameters)
        outputs = self._cancel_scales(self.likelihood.expected_information)
        return self.writer.add_formula("_expected_information", parameters, outputs, self.family.context, bounded=False)
