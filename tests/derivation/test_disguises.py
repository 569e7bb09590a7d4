"""A catalog family under new parameters, a new variable and shuffled factors is the same distribution."""

import importlib
import random
from dataclasses import replace

import numpy as np
import pytest
import sympy as sp
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from expfam_sym.derivation.canonical import derive_family
from expfam_sym.parsing.load import load_spec
from expfam_sym.pipeline import derive_and_verify
from expfam_sym.symbolic.arrays import make_scalar
from expfam_sym.symbolic.domains import POSITIVE, REALS, Integers, Interval
from expfam_sym.verification.accuracy.audit import audit_module

from support.families import compile_family

NAMES = """bernoulli poisson geometric log_series normal log_normal exponential gamma chi inverse_gamma
rayleigh beta inverse_gaussian nakagami zero_truncated_poisson maxwell power_function""".split()
UNIT = Interval(sp.S.Zero, sp.S.One)
# By the old quantity's range: the old one as a function of the new, and the new one's domain.
MAPS = {
    (0, sp.oo): [(sp.exp, REALS), (lambda u: 1 / u, POSITIVE), (lambda u: u**2, POSITIVE), (lambda u: 3 * u, POSITIVE)],
    (0, 1): [(lambda u: 1 / (1 + sp.exp(-u)), REALS), (lambda u: 1 - u, UNIT), (lambda u: u / (1 + u), POSITIVE)],
    (-sp.oo, sp.oo): [(sp.log, POSITIVE), (lambda u: 2 * u - 1, REALS)],
}


def reparameterize_spec(spec, rng):
    """The new spec, each old symbol in the new ones, and |dx/dy|."""
    old, domains = {}, {}
    for n, (symbol, domain) in enumerate((spec.variables | spec.parameters).items()):
        new = make_scalar(f"u{n}")
        if domain.discrete:
            old[symbol], domains[new] = new - 2, Integers(domain.lo + 2, domain.hi + 2)
        else:
            function, domains[new] = rng.choice(MAPS[domain.lo, domain.hi])
            old[symbol] = function(new)
    (y, support), *parameters = domains.items()
    slope = sp.S.One if support.discrete else sp.Abs(next(iter(old.values())).diff(y))
    factors = [*sp.Mul.make_args(spec.density.xreplace(old)), slope]
    rng.shuffle(factors)
    density = sp.Mul(*factors, evaluate=False)
    return replace(spec, density=density, variables={y: support}, parameters=dict(parameters)), old, slope


def assert_same_distribution(name, seed, audit):
    spec = load_spec(name)
    disguised, old, slope = reparameterize_spec(spec, random.Random(seed))
    family = derive_and_verify(disguised)[0]
    assert (family.verdict, len(family.blocks)) == ("full", len(derive_family(spec).blocks))
    module, original = compile_family(family), importlib.import_module(f"expfam_sym.generated.{name}")
    for point in family.context.sample_points[:4]:
        new = {s: sp.Float(point[s], 30) for s in disguised.domains}
        was = [float(e.xreplace(new)) for e in old.values()]
        now = [float(new[s]) for s in (*disguised.variables, *disguised.parameters)]
        assert module.logpdf(*now) == pytest.approx(
            original.logpdf(*was) + np.log(float(slope.xreplace(new))), rel=1e-10
        )
    if audit:
        actual = audit_module(family, module, seed=seed)
        assert (actual.check.status, list(actual.violations)) == ("numeric", [])


@pytest.mark.slow
@settings(max_examples=20, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(st.sampled_from(NAMES), st.integers(0, 10**6))
def test_a_disguised_family_is_the_same_distribution(name, seed):
    assert_same_distribution(name, seed, audit=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_disguised_family_keeps_its_accuracy(name):
    assert_same_distribution(name, NAMES.index(name), audit=True)
