"""Every rewrite fires on some example, and leaves its value alone."""

import numpy as np
import pytest
import sympy as sp

from expfam_sym.compiler.formula import Writer
from expfam_sym.compiler.linker import link_kernels
from expfam_sym.derivation.canonical import make_context
from expfam_sym.ir.passes import stabilize
from expfam_sym.ir.passes.saddle_point import cancel_constant_term, cancel_stirling_terms, rewrite_as_deviances
from expfam_sym.ir.printer import format_definition
from expfam_sym.loader import load_module
from expfam_sym.parsing.read import read_expression

from support.families import make_spec

SPEC = make_spec("a*b*p*u*k", "k in {1, 2, ...}", "a > 0;b > 0;p in [0, 1];u in reals")
EXAMPLES = {
    "rewrite_gamma_functions": "gamma(a) + beta(a, b) + multigamma(a + 1, 3) + digamma(b)",
    "rewrite_log_factorial": "loggamma(k + 1)",
    "scale_bessel_function": "besseli(1, a) + besseli(0, u) + besselk(u, b)",
    "rewrite_as_erfc": "log(1 + erf(u)) + a*(2 - 2*erf(b))",
    "rewrite_as_erfcinv": "erfinv(2*p - 1) + a*erfinv(1 - p)",
    "expand_log_of_product": "log(a*besseli(0, b)*cosh(u)) + log(1 + exp(u)) + log(exp(a) - 1) + log(erfc(u))"
    " + log(p*exp(a) + 1 - p) + log(sinh(b)) + log(exp(a) - 1 - a)",
    "rewrite_as_expm1": "3 - 3*exp(u)",
    "rewrite_power_as_expm1": "(1 + exp(u))^k - 1",
    "rewrite_as_log1p": "log(1 - p) + log(1 - exp(-a))",
    "rewrite_as_logistic": "a*exp(u)/(1 + exp(u))^2",
    "combine_powers": "a^u*b^(-u) + exp(a)*exp(-b)",
    "rewrite_as_hypot": "1/sqrt(u^2 + a^2)",
    "rewrite_as_xlogy": "k*log(p) - a*log(1 - p)",
    "distribute_over_logarithm": "p*(log(p) - 1)",
}


def has_equal_values(original, rewritten, ctx):
    symbols = list(SPEC.domains)
    text = format_definition(Writer(SPEC).add_formula("_example", symbols, rewritten, ctx)) + "\nxp = _DOUBLE\n"
    imports, _, kernels = link_kernels(text, {})
    module = load_module("\n".join(["from __future__ import annotations", *imports, *kernels, text]), "example")
    found = [module._example(module.xp, *(np.float64(point[s]) for s in symbols))[0] for point in ctx.sample_points[:8]]
    return np.allclose(found, np.array(ctx.evaluate_samples(original, 8), float), rtol=1e-11, atol=0)


@pytest.mark.parametrize("rule", stabilize.REWRITES, ids=lambda rule: rule.__name__)
def test_rewrite(rule, monkeypatch):
    expr = read_expression(EXAMPLES[rule.__name__], SPEC.names)
    stable = stabilize.stabilize(expr, make_context(SPEC))
    assert has_equal_values(expr, expr, make_context(SPEC))  # which stabilizes it
    monkeypatch.setattr(stabilize, "REWRITES", tuple(other for other in stabilize.REWRITES if other is not rule))
    assert stabilize.stabilize(expr, make_context(SPEC)) != stable


@pytest.mark.parametrize(
    ("rewrite", "text", "primitive"),
    [
        (cancel_stirling_terms, "k*log(a) - a - loggamma(k + 1)", "deviance"),
        (cancel_stirling_terms, "a*log(p) + b*log(1 - p) - loggamma(a) - loggamma(b) + loggamma(a + b)", "deviance"),
        (cancel_stirling_terms, "a + (1 - a)*digamma(a) + loggamma(a)", "log_minus_digamma"),
        (rewrite_as_deviances, "a*log(a/b) - a + b", "deviance"),
        (lambda e, _: cancel_constant_term(e), "a*cos(u) - a + b", "sin"),
    ],
)
def test_saddle_forms(rewrite, text, primitive):
    ctx, expr = make_context(SPEC), read_expression(text, SPEC.names)
    rewritten = rewrite(expr, ctx)
    assert primitive in {type(f).__name__ for f in rewritten.atoms(sp.Function)}
    assert has_equal_values(expr, rewritten, ctx)


@pytest.mark.parametrize(
    ("text", "lowered"),
    [
        ("besselk(u + 1, a)/besselk(u, a) - 2*u/a", True),
        ("besselk(u + 2, a) - (1 + 4*u*(u + 1)/a^2)*besselk(u, a)", True),
        ("besselk_order(1, u + 1, a) - 2*(u*besselk_order(1, u, a) + besselk(u, a))/a", True),
        ("besselk(u + 1, a)/besselk(u, a)", False),
        ("besselk(u + 1, a) - 2*u*besselk(u, b)/a", False),
    ],
)
def test_bessel_orders_are_lowered_where_that_saves_terms(text, lowered):
    ctx, expr = make_context(SPEC), read_expression(text, SPEC.names)
    rewritten = stabilize.lower_bessel_orders(expr, ctx)
    assert (rewritten != expr) == lowered
    assert has_equal_values(expr, rewritten, ctx)
