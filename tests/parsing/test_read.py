"""Formulas in each notation, against expressions built with SymPy."""

import pytest
import sympy as sp

from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing import limits
from expfam_sym.parsing.read import read_expression, read_list
from expfam_sym.symbolic.arrays import Each, Entry, Stacked, Symmetric, make_dimension, make_index, make_scalar
from expfam_sym.symbolic.functions import all_positive, multigamma, multipolygamma, positive_definite

SCALARS = x, a, b, p, beta, gamma, lam, theta1, mu_x, rate = [
    make_scalar(name) for name in ("x", "a", "b", "p", "beta", "gamma", "lambda", "theta1", "mu_x", "rate")
]
k, i, j = make_dimension("k"), make_index("i"), make_index("j")
v, w, S = sp.MatrixSymbol("v", k, 1), sp.MatrixSymbol("w", k, 1), Symmetric("S", k, k)
NAMES = {symbol.name: symbol for symbol in (*SCALARS, k, v, w, S)}
half = sp.S.Half
positive = sp.Piecewise((1, x > 0), (0, True))

SPELLINGS = [
    (-(x**2), ["-x**2", "-x^2", "−x²", "- x ^ {2}"]),
    (x ** (a**b), ["x**a**b", "x^a^b", "x^{a^b}"]),
    (a / b / x, ["a/b/x", "a/(b x)", r"\frac{a}{bx}", r"{a \over b x}", "a b^-1 x⁻¹"]),
    (x / 2, ["0.5 x", ".5*x", "5e-1 x", r"\frac12 x", r"\tfrac x2", "½x", "x÷2"]),
    (lam * sp.exp(-lam * x), ["lambda*exp(-lambda*x)", "λe^(−λx)", "𝜆𝑒^(−𝜆𝑥)", r"\lambda \mathrm{e}^{-\lambda x}"]),
    (b * sp.exp(-b * x), ["be^{-bx}", r"b\exp\left\{-b\,x\right\}", r"b \exp\bigl[-b x\bigr]", "b·E**(-b×x)"]),
    (p * (1 - p) ** x, ["p(1-p)^x", "p[1 - p]^x", r"p\left(1-p\right)^{x}", "p(1−p)ˣ"]),
    (rate * x, ["rate x", r"\mathrm{rate}\,x", r"\text{rate} \cdot x"]),
    (
        b * sp.exp(-b * x),
        [
            r"b\exp {\biggl (}-b x{\biggr )}",
            r"b\exp{\big \{}-bx{\big \}}",
            r':<math display="block">b e^{-bx},</math>',
            "b e<sup>&minus;bx</sup>",
            r"b \\exp\\left(-b x\\right)",
            r":math:`b e^{-bx}`",
            ".. math:: b e^{-bx}",
            "\\deqn{b {e}^{-b x}%\n}{b exp(-b x)}.",
            r"\eqn{b e^{-bx}}",
            "b * np.exp(-b * x)",
            "b * jax.numpy.power(math.e, -b * x)",
        ],
    ),
    (sp.pi * sp.gamma(gamma), ["pi() * scipy.special.gamma(gamma)", "Math.PI * math.gamma(gamma)"]),
    (b * sp.Max(x - 1, 0), ["(x-1)^+ b", "(x-1)^{+}b", "b (x - 1)_+", "(x-1)₊b", "b(x-1)⁺"]),
    (sp.sqrt(x), ["x^½", "x^1⁄2"]),
    (x / (sp.E - 1), ["x/(e-1)", r"\frac{x}{e - 1}"]),
    (sp.exp(-a) / sp.factorial(x), ["e^-a/x!"]),
    (x - positive, ["x - 1(x > 0)"]),
    (theta1 * x, ["theta1 x", "theta_1*x", r"\theta_1x", r"\theta_{1} x", "θ₁x", "θ1 x"]),
    (mu_x**2, ["mu_x**2", r"\mu_x^2", r"\mu^2_x", r"\mu_{\mathrm{x}}^{2}", "μₓ²"]),
    (x**beta / sp.beta(a, 2), ["x**beta / beta(a, 2)", r"\frac{x^\beta}{B(a, 2)}"]),
    (beta * (1 - x), ["beta(1 - x)", r"\beta(1-x)"]),
    (gamma * (1 - x), [r"\gamma(1-x)", "γ(1-x)", "gamma*(1 - x)"]),
    (sp.gamma(x), ["gamma(x)", r"\Gamma(x)", "Γ(x)", r"\Gamma{\left(x \right)}"]),
    (sp.loggamma(x), ["loggamma(x)", "gammaln(x)", r"\log\Gamma(x)"]),
    (sp.polygamma(1, x), ["trigamma(x)", r"\psi'(x)", "ψ′(x)", r"\psi_1(x)", r"\psi^{(1)}(x)"]),
    (multigamma(a, k), ["multigamma(a, k)", r"\Gamma_k(a)"]),
    (multipolygamma(0, a, k), ["multipolygamma(0, a, k)", r"\psi_k(a)"]),
    (sp.besseli(0, x), ["besseli(0, x)", "I_0(x)", "I₀(x)"]),
    (sp.LambertW(x, -1), ["LambertW(x, -1)", "W_{-1}(x)"]),
    (sp.binomial(k, x), [r"\binom{k}{x}", r"{k \choose x}", r"\binom kx", "choose(k, x)"]),
    (sp.sqrt(2 * sp.pi), ["sqrt(2 pi)", "√(2π)", r"\sqrt{2\pi}", r"\sqrt2\sqrt\pi"]),
    (x ** sp.Rational(1, 3), [r"\sqrt[3]{x}", "cbrt(x)"]),
    (p * sp.log(p) + sp.log(sp.factorial(x)), [r"p \ln p + \ln x!", "p log(p) + log(x!)"]),
    (sp.log(2 * sp.pi), [r"\log 2\pi"]),
    (sp.sin(x) ** 2, [r"\sin^2 x", "sin(x)^2"]),
    (sp.erfinv(x), ["erfinv(x)", r"\operatorname{erf}^{-1}(x)"]),
    (1 / (1 + sp.exp(-x)), ["sigmoid(x)", "expit(x)", r"\sigma(x)"]),
    (half + sp.erf(x / sp.sqrt(2)) / 2, ["Phi(x)", r"\Phi(x)"]),
    (sp.Abs(a) * sp.Abs(x), ["|a||x|", r"\lvert a\rvert \left|x\right|", "abs(a) Abs(x)"]),
    (sp.Abs(sp.Abs(x) - 1), ["||x| - 1|", r"\left|\left|x\right| - 1\right|"]),
    (positive, [r"\mathbb{1}_{\{x > 0\}}", "1_{x>0}", "I(x > 0)", r"\mathbf{1}[x>0]", r"1_{(0,\infty)}(x)", "1(x>0)"]),
    (positive, [r"\begin{cases} 1, & \text{if } x > 0 \\ 0 & \text{otherwise.} \end{cases}"]),
    (positive, [r"\left\{\begin{array}{ll} 1 & \mbox{for $x > 0$} \\[2pt] 0 & \text{else} \end{array}\right."]),
    (sp.And(x > 0, x < 1), ["0 < x < 1", "x > 0 and x < 1", "(x > 0) & (x < 1)", "And(x > 0, x < 1)", "x in (0, 1)"]),
    (sp.Or(x < 0, x >= 1), ["(x < 0) | (x >= 1)", r"x < 0 \text{ or } x \ge 1"]),
    (sp.Trace(v.T * w), ["v.T*w", "v^T w", "v^Tw", r"\mathbf{v}^\top \mathbf{w}", "v'w", "vᵀw", "v·w", "⟨v, w⟩"]),
    (sp.Trace(v.T * S.I * v), ["v.T * S**-1 * v", r"\boldsymbol v^{\mathsf T} S^{-1} v", "v.T inv(S) v"]),
    (v * v.T * w, ["v*v.T*w"]),
    (sp.Trace(v.T * w) * v, ["(v.T*w)*v", "v.T*w*v"]),
    (S * sp.Trace(v.T * w), ["S*(v.T*w)"]),
    (sp.Trace(v.T * v), [r"\|v\|^2", "||v||_2^2", "‖v‖²", "norm(v)**2"]),
    (sp.Determinant(S), ["det(S)", r"\det S", "|S|"]),
    (sp.Trace(S * v * v.T), ["trace(S*v*v.T)", r"\operatorname{tr}(S v v^T)"]),
    (S + sp.Identity(k), ["S + eye(k)", "S + I", r"S + \mathbf{I}_k"]),
    (Entry(S, 1, 2), ["S[1, 2]", "S_{1,2}"]),
    (sp.Sum(Entry(v, i), (i, 1, k)), ["Sum(v[i], (i, 1, k))", r"\sum_{i=1}^k v_i", r"\sum_i v_i", "sum(v)"]),
    (sp.Product(Entry(v, i) ** Entry(w, i), (i, 1, k)) + 1, [r"\prod_{i=1}^{k} v_i^{w_i} + 1"]),
    (sp.Sum(Entry(S, i, j), (j, 1, k), (i, 1, k)), [r"\sum_i \sum_j S_{ij}"]),
    (sp.Integral(x**a, (x, 0, 1)), ["Integral(x**a, (x, 0, 1))", r"\int_0^1 x^a \, dx"]),
    (Each(sp.log(Entry(v, i)), (i, 1, k)), ["log(v)", "vector(log(v[i]), (i, 1, k))", r"(\log v_i)_{i=1}^k"]),
    (Each(Entry(v, i) - 1, (i, 1, k)), ["v - 1"]),
    (Stacked(v, a), ["stack(v, a)", r"\begin{pmatrix} v \\ a \end{pmatrix}"]),
    (positive_definite(-S), ["positive_definite(-S)", r"S \prec 0"]),
    (all_positive(v), ["all_positive(v)", "v > 0"]),
]


@pytest.mark.parametrize(("text", "expected"), [(text, expr) for expr, texts in SPELLINGS for text in texts])
def test_spelling(text, expected):
    assert read_expression(text, NAMES) == expected


# The text, a part of the message, and what the carets stand under.
REJECTED = [
    ("rate * exp(-rte * x)", "did you mean rate?", "rte"),
    ("a exp(-x2)", "did you mean x^2?", "x2"),
    ("Exp(x)", "did you mean exp?", "Exp"),
    ("stats.beta(a, x)", "without stats.", "stats"),
    ("np.sinc(x)", "libraries disagree", "np.sinc"),
    ("np.max(x, 0)", "libraries disagree", "np.max"),
    ("np.foo(x)", "unknown function foo", "np.foo"),
    ("2½ x", "integer before a fraction", "½"),
    (r"2\frac{1}{2} x", "integer before a fraction", r"\frac"),
    ("x½", "number after a factor", "½"),
    ("x^a e-x", "e^(−x)", "-"),
    ("x^a e - x", "e^(−x)", "-"),
    ("2e-x", "e^(−x)", "-"),
    ("2e-3x", "scientific notation", "2e-3"),
    ("b e(-b x)", "e^(...)", "e"),
    ("eλx", "e^(...)", "e"),
    ("x^a-1 e^(-x)", "x^(a - 1)", "1"),
    ("x^a-1(1-x)^b", "x^(a - 1)", "1"),
    ("x^ab", "where the exponent ends", "b"),
    ("x^1/2", "where the exponent ends", "/"),
    ("(2 pi)^-k/2", "where the exponent ends", "/"),
    ("e^-x/a", "where the exponent ends", "/"),
    ("e^-a(x - 1)", "where the exponent ends", "("),
    ("(x - 1)^+b", "positive part", "+"),
    ("e^+ x", "positive part", "+"),
    ("(x - 1)^- b", "negative part", "-"),
    ("a^{(x)}", "RisingFactorial", "{"),
    ("(a)_x", "RisingFactorial", "_"),
    ("a x^T", "declare T", "T"),
    (r"\exp^{-x}(1 + x)", "exp(x)", r"\exp"),
    (r"\log^{(2)}(x)", "derivatives", r"\log"),
    (r"\log{x}^2", "f(x^n)", "^"),
    ("exp(-b*x", "never closed", "("),
    ("(x + 1]", "expected )", "]"),
    ("x^2/2a", "ambiguous", "a"),
    ("(x - a)2", "ambiguous", "2"),
    ("λe−λx", "e^(−x)", "−"),
    ("e−|x|", "e^(−x)", "−"),
    ("e^-λx", "ambiguous", "x"),
    ("√2π", "ambiguous", "π"),
    ("log x (1 - x)", "ambiguous", "("),
    (r"\prod_i v_i a", "ambiguous", r"\prod_i v_i a"),
    (r"x \foo", "unknown command", r"\foo"),
    (r"v_1 \cdots v_k", "over an index", r"\cdots"),
    ("besseli(x)", "takes 2 arguments", "besseli(x)"),
    ("1 + v*w", "x.T * y", "v*w"),
    ("S + 1", "cannot add a k×k matrix and a scalar", "S + 1"),
    ("det(v)", "square matrix", "det(v)"),
    ("v[0]", "run from 1", "v[0]"),
    ("x + 1/0", "divides by zero", "1/0"),
    ("x sqrt(-1)", "not a real number", "x sqrt(-1)"),
    ("9^9^9^9", "too large", "9^9^9"),
    ("x*1e999999", "too large", "1e999999"),
    ("((9 x)^999)^999", "too large", "((9 x)^999)^999"),
    ("exp(exp(exp(9)))", "too large", "exp(exp(exp(9)))"),
    ("exp(9999999 log(9))", "too large", "exp(9999999 log(9))"),
    ("x + 9999999!", "too large", "9999999!"),
    ("lowergamma(5000, x)", "too large", "lowergamma(5000, x)"),
    ("csc(polylog(1/2, oo - 1))", "no value", "polylog(1/2, oo - 1)"),
    ("softplus(99999)", "too large", "softplus(99999)"),
    ("(999! 1_{x > 1})^2", "too large", "(999! 1_{x > 1})^2"),
    ("cbrt(-(x > 0))", "not a real number", "cbrt(-(x > 0))"),
    ("Integral(acosh(x > 1), (x, 0, 2))", "not a real number", "Integral(acosh(x > 1), (x, 0, 2))"),
    ("x + __import__", "expected a number", "_"),
]


@pytest.mark.parametrize(("text", "message", "underlined"), REJECTED)
def test_error_points_at_the_offending_text(text, message, underlined):
    with pytest.raises(InvalidSpec) as error:
        read_expression(text, NAMES)
    reason, line, carets = str(error.value).split("\n")
    assert message in reason
    assert "".join(c for c, mark in zip(line, carets, strict=False) if mark == "^") == underlined


@pytest.mark.parametrize(
    "text", ["(" * 500 + "x" + ")" * 500, "x^" * 500 + "x", "x" + "!" * 500, r"\sqrt" * 500 + " x"]
)
def test_deep_nesting_is_rejected(text):
    with pytest.raises(InvalidSpec, match="nested too deeply"):
        read_expression(text, NAMES)


@pytest.mark.parametrize(
    "text",
    [
        "Sum(" + " ".join(f"1_{{x > i + {n}}}" for n in range(25)) + ", (i, 1, 3))",
        "Max(" + ", ".join(f"x^{n}" for n in range(400)) + ")",
        " ".join(f"(S + {n} I)" for n in range(50)),
    ],
    ids=["cases", "Max", "matrices"],
)
def test_input_that_sympy_would_expand_is_rejected(text):
    with pytest.raises(InvalidSpec, match=r"limit is|at most"):
        read_expression(text, NAMES)


def test_reading_has_a_time_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CPU_SECONDS", -1)
    with pytest.raises(InvalidSpec, match="takes too long"):
        read_expression("x + 1", NAMES)


def test_the_time_limit_interrupts_sympy(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CPU_SECONDS", 0.2)
    with pytest.raises(InvalidSpec, match=r"the limit is 0.2 seconds\n.*\n {6}\^{15}$"):
        read_expression("x + cos(atan(999!))", NAMES)


def test_sums_inside_matrices_are_not_evaluated():
    total = sp.Sum(i, (i, 1, k))
    assert read_expression("(S + Sum(i, (i, 1, k)) S^-1) v", NAMES).atoms(sp.Sum) == {total}


def test_a_word_with_two_segmentations_is_rejected():
    names = {name: make_scalar(name) for name in ("a", "b", "ab", "x")}
    assert read_expression("ab", names) == names["ab"]
    with pytest.raises(InvalidSpec, match="a b x or ab x"):
        read_expression("abx", names)


def test_a_declared_name_shadows_a_constant():
    names = {name: make_scalar(name) for name in ("pi", "E", "e")}
    assert read_expression(r"\pi E e^2", names) == names["pi"] * names["E"] * names["e"] ** 2


@pytest.mark.parametrize(
    "text", ["[x, x^2]", "(x, x²)", "x, x**2", "(x, x^2)^T", r"\begin{pmatrix} x \\ x^2 \end{pmatrix}"]
)
def test_list(text):
    assert read_list(text, NAMES) == (x, x**2)


def test_one_formula_is_a_list_of_one():
    assert read_list("(x + 1)(x - 1)", NAMES) == ((x + 1) * (x - 1),)
    assert read_list("[v]", NAMES) == (v,)
