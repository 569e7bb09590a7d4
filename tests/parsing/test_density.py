"""How a whole density is read, and how errors show that reading."""

import pytest
import sympy as sp

import expfam_sym
from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing.load import load_spec
from expfam_sym.symbolic.evaluate import evaluate

DOUBLE_POISSON = "exp(-y) y^y / y! * (e mu / y)^(phi y)"


def test_a_log_density_is_exponentiated():
    spec = load_spec(r"\log f(x; b) = \log b - b x, x > 0, b > 0")
    assert spec == load_spec("f(x; b) = b exp(-b x), x > 0, b > 0")


@pytest.mark.parametrize("density", ["x f(x) = b x exp(-b x)", "sqrt f(x) = b x", "log f(x) ∝ -b x"])
def test_a_left_side_that_is_not_the_density_is_rejected(density):
    with pytest.raises(InvalidSpec, match=r"not an equation|ambiguous|not declared|is a function"):
        load_spec(density, variable="x > 0", parameters="b > 0")


def test_a_declared_psi_before_a_bracket_is_rejected():
    with pytest.raises(InvalidSpec, match=r"psi \* \(...\) for a product"):
        load_spec(r"\psi(1 - \psi)^k", variable="k in {0, 1, ...}", parameters="0 < psi < 1")


def test_a_file_with_carriage_returns_loads(tmp_path):
    (path := tmp_path / "f.toml").write_bytes(b"density = 'a^k'\r[variable]\rk = '{0, 1}'\r[parameters]\ra = 'reals'")
    assert str(load_spec(path).density) == "a**k"


@pytest.mark.parametrize(
    ("density", "support", "expected"),
    [
        (DOUBLE_POISSON, "{0, 1, ...}", {0: 1, 1: 8 * sp.E**2, 2: 2 * sp.E**4}),
        ("exp(-phi y log(y/mu))", "{0, 1, ...}", {0: 1, 1: 8, 2: 1}),
        ("mu (y/4)^(phi y) (1 - y/4)^(phi (4 - y))", "{0, ..., 4}", {0: 2, 2: sp.Rational(1, 2**11), 4: 2}),
    ],
)
def test_zero_to_the_power_zero_is_one(density, support, expected):
    spec = load_spec(density, variable={"y": support}, parameters="mu, phi > 0")
    y, mu, phi = (spec.names[name] for name in ("y", "mu", "phi"))
    for count, value in expected.items():
        assert float(evaluate(spec.density, {y: count, mu: 2, phi: 3})) == pytest.approx(float(value), rel=1e-14)


def test_a_zero_base_with_a_nonzero_exponent_is_kept():
    assert not load_spec("y^(y + 1) a^y", variable="y in {0, 1, 2}", parameters="a > 0").density.has(sp.Max)


@pytest.mark.slow
def test_the_double_poisson_has_the_right_module():
    module = expfam_sym.derive(DOUBLE_POISSON, "y in {0, 1, ...}", "mu, phi > 0", normalize=True).compile()
    # At phi = 1 it is the Poisson distribution.
    assert module.pmf([0, 1, 3], 2.0, 1.0) == pytest.approx([float(w * sp.exp(-2)) for w in (1, 2, sp.Rational(4, 3))])


@pytest.mark.parametrize(
    ("options", "status"), [((), 2), (("--param", "c > 0"), 2), (("--normalize", "--statistic", "x^2"), 2)]
)
def test_an_error_shows_how_the_density_was_read(expfam, options, status):
    result = expfam("derive", "2b e^{-bx}", "--var", "x > 0", "--param", "b > 0", *options)
    assert result[0] == status
    assert "The density was read as: 2*b*exp(-b*x)\n  for x in (0, oo); b in (0, oo)" in result[2]


def test_a_python_error_shows_how_the_density_was_read():
    with pytest.raises(InvalidSpec, match=r"read as: 2\*b\*exp\(-b\*x\)"):
        expfam_sym.derive("2b e^{-bx}", "x > 0", "b > 0")
