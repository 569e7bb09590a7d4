"""Specs from typed densities and from files."""

import re
import tomllib
from pathlib import Path

import pytest

from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing import limits
from expfam_sym.parsing.files import spec_to_toml
from expfam_sym.parsing.fixing import fix_parameters
from expfam_sym.parsing.load import load_spec
from expfam_sym.parsing.read import read_expression
from expfam_sym.printing.text import domain_to_text

TYPED = tomllib.loads((Path(__file__).parents[1] / "cases" / "typed.toml").read_text("utf-8"))
NORMAL = "exp(-(x - mu)**2/(2*sigma**2))/(sigma*sqrt(2*pi))"
# The plain form of the family that each typed case is like.
PLAIN = {
    "poisson": "lambda**k*exp(-lambda)/factorial(k)",
    "bernoulli_piecewise": "Piecewise((p, Eq(xi, 1)), (1 - p, Eq(xi, 0)))",
    "bernoulli": "mu**x*(1 - mu)**(1 - x)",
    "normal": NORMAL,
    "laplace_known_mean": "exp(-Abs(y - mu)/b)/(2*b)",
    "geometric": "p*(1 - p)**x",
    "binomial": "binomial(n, k)*p**k*(1 - p)**(n - k)",
    "gamma_rate": "beta**alpha*x**(alpha - 1)*exp(-beta*x)/gamma(alpha)",
    "beta_distribution": "x**(alpha - 1)*(1 - x)**(beta - 1)/beta(alpha, beta)",
    "von_mises": "exp(kappa*cos(x - mu))/(2*pi*besseli(0, kappa))",
    "weibull_known_shape": "k/lambda*(x/lambda)**(k - 1)*exp(-(x/lambda)**k)",
    "exponential": "lambda*exp(-lambda*x)",
    "logarithmic": "-p**y/(y*log(1 - p))",
    "multivariate_normal": "exp(-(xi - mu).T*Sigma**-1*(xi - mu)/2)/sqrt((2*pi)**k*det(Sigma))",
}


def load_typed_spec(density, variable, parameters=(), **options):
    return load_spec(density, variable=variable, parameters=parameters, **options)


def format_domains(spec):
    return {str(symbol): domain_to_text(domain) for symbol, domain in spec.domains.items()}


def has_density(spec, text):
    names = spec.names
    names |= {alias: names[name] for alias, name in (("x", "xi"), ("lambda", "rate")) if name in names}
    return spec.density == read_expression(text, names)


@pytest.mark.parametrize("case", TYPED.values(), ids=TYPED)
def test_typed_density(case, tmp_path):
    def load():
        return load_typed_spec(case["density"], case["var"], case["param"], known=case.get("known"), name="saved")

    if "refused" in case:
        with pytest.raises(InvalidSpec, match=re.escape(case["refused"])):
            load()
        return
    spec = load()
    assert has_density(spec, PLAIN[case["like"]])
    (tmp_path / "f.toml").write_text(spec_to_toml(spec), "utf-8")
    assert load_spec(tmp_path / "f.toml") == spec


# Densities as two sets of lecture notes print them.
PRINTED = [
    (
        r"$$\begin{aligned} P(\mathbf{x}|\boldsymbol{\theta}) &\sim e^{-\frac{1}{2}(\boldsymbol{\theta}-\mathbf{x})^2}"
        r" \\ &= e^{\boldsymbol{\theta}\cdot\mathbf{x}-\frac{1}{2}\boldsymbol{\theta}^2} e^{\frac{1}{2}\mathbf{x}^2}"
        r" \end{aligned}$$",
        ("x in R^d", "theta in R^d", "exp(-(theta - x).T*(theta - x)/2)"),
    ),
    (r"$$P(x|\mu) = \mu^x (1 - \mu)^{1-x}$$", ("x in {0, 1}", "0 < mu < 1", PLAIN["bernoulli"])),
    (
        r"$$P(x|\theta) = \exp\left(\theta x - \ln(1 + e^\theta)\right)$$",
        ("x in {0, 1}", "theta in R", "exp(theta*x)/(1 + exp(theta))"),
    ),
    (r"$$P(x|\mu) = \frac{e^{-\mu} \mu^x}{x!}$$", (r"x \in \{0, 1, \dots\}", "mu > 0", "exp(-mu)*mu**x/factorial(x)")),
    (
        r"$$p(\xi) = \begin{cases} p & \text{if } \xi = 1\\ 1 - p & \text{if } \xi = 0 \end{cases}$$",
        ("xi in {0, 1}", "0 < p < 1", PLAIN["bernoulli_piecewise"]),
    ),
    (r"= $p^{\xi} (1 - p)^{1 - \xi}.$ (1)", ("xi in {0, 1}", "0 < p < 1", "p**xi*(1 - p)**(1 - xi)")),
    (
        r"$$f(\xi|\mu,\sigma) = \frac{1}{\sigma\sqrt{2\pi}} \exp\left\{-\frac{(\xi-\mu)^2}{2\sigma^2}\right\}$$",
        ("xi in R", "mu in R, sigma > 0", NORMAL),
    ),
    (
        r"$$f(\boldsymbol{\xi}|\boldsymbol{\mu},\boldsymbol{\Sigma}) ="
        r" \frac{1}{\sqrt{(2\pi)^k \det \boldsymbol{\Sigma}}}"
        r" \exp\left\{-\frac{1}{2}(\boldsymbol{\xi}-\boldsymbol{\mu})^T \boldsymbol{\Sigma}^{-1}"
        r"(\boldsymbol{\xi}-\boldsymbol{\mu})\right\},\tag{31}$$",
        (r"\boldsymbol{\xi} \in \mathbb{R}^k", "mu in R^k, Sigma in spd(k)", PLAIN["multivariate_normal"]),
    ),
    (r"$$f(y|\mu, b) = \frac{1}{2b} e^{-|y-\mu|/b}.$$", ("y in R", "mu in R, b > 0", PLAIN["laplace_known_mean"])),
    (
        r"$$f(k|\lambda) = e^{-\lambda} \cdot \frac{\lambda^k}{k!},\tag{37}$$",
        (r"k \in \mathbb{N}_0", r"\lambda > 0", PLAIN["poisson"]),
    ),
]


@pytest.mark.parametrize(("text", "expected"), PRINTED)
def test_density_as_printed(text, expected):
    variable, parameters, plain = expected
    spec = load_typed_spec(text, variable, parameters)
    assert has_density(spec, plain)
    assert spec.normalize == (r"\sim" in text)


@pytest.mark.parametrize(
    ("declaration", "domain"),
    {
        "x > 0": "(0, oo)",
        "0 <= x": "[0, oo)",
        "1 >= x > 0": "(0, 1]",
        "-pi < x ≤ π": "(-pi, pi]",
        "|x| < 1": "(-1, 1)",
        "x >= a": "[a, oo)",
        "x != 0": "(-oo, 0) U (0, oo)",
        r"x \in \mathbb{R} \setminus \{0\}": "(-oo, 0) U (0, oo)",
        r"x \in \mathbb{R}^k_{>0}": "(0, oo)^k",
        r"x \in \mathbb{R}^{n \times m}": "reals^(n, m)",
        "x ∈ ℕ₀": "{0, 1, ...}",
        "x = 1, 2, ...": "{1, 2, ...}",
        "x in {2, 0, 1}": "{0, 1, 2}",
        "x in {0, 0.5, ..., 2}": "{0, 1/2, 1, 3/2, 2}",
        "x in {..., -1, 0, 1, ...}": "integers",
        "x in [0, 1) U [1, 2]": "[0, 2]",
    }.items(),
)
def test_declaration(declaration, domain):
    assert format_domains(load_typed_spec("a", declaration, "a > 0"))["x"] == domain


@pytest.mark.parametrize(
    ("text", "variable", "support", "density"),
    [
        (r"\begin{cases} a e^{-ax} & x \ge 0, \\ 0 & x < 0. \end{cases}", "x in R", "[0, oo)", "a*exp(-a*x)"),
        ("Piecewise((0, x < a), (a/x**2, True))", "x > 0", "[a, oo)", "a/x**2"),
        (r"\frac1a I_{(0, a)}(x)", "x in R", "(0, a)", "1/a"),
        ("exp(a x) 1{|x| <= 1}", "x in R", "[-1, 1]", "exp(a*x)"),
        ("a^x [x > 0]", "x in N_0", "{1, 2, ...}", "a**x"),
        (r"\begin{cases} a^x & x = 0, 1, \dots \\ 0 & \text{else} \end{cases}", "x in R", "{0, 1, ...}", "a**x"),
        (r"f(x) = e^{-ax} \quad \text{for } x > 1 \quad a > 0.", "x in R", "(1, oo)", "exp(-a*x)"),
        ("a [sin(x) > 0]", "0 < x < 9", "(0, 9)", "a [sin(x) > 0]"),
        ("a [x = 0] + exp(-x)", "x in N_0", "{0, 1, ...}", "a [x = 0] + exp(-x)"),
    ],
)
def test_support_is_narrowed(text, variable, support, density):
    spec = load_typed_spec(text, variable, "a > 0")
    assert format_domains(spec)["x"] == support
    assert has_density(spec, density)


def test_a_later_variable_may_depend_on_an_earlier():
    spec = load_typed_spec("exp(-a y) [0 < x < y]", ["x in R", "y in R"], "a > 0")
    assert format_domains(spec) == {"a": "(0, oo)", "x": "(0, oo)", "y": "(x, oo)"}


def test_a_size_is_not_a_known_constant():
    spec = load_typed_spec("exp(m.T x)", "x in sphere(k)", "m in R^k", known="k = 2, 3, ...")
    assert not spec.known
    assert [str(size) for size in spec.sizes] == ["k"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("lambda^k exp(-lambda)/k!", ()), """--var "k in {0, 1, ...}" --param "lambda > 0\""""),
        (("exp(-b x)", "x > 0"), '--param "b > 0"'),
        (("p^k", "k = 0, ..., n", "p > 0"), '--known "n in {1, 2, ...}"'),
        (("exp(-x)", "x > 0"), "--statistic"),
        (("exp(-b x)", "x > 0", "b > 0, c > 0"), "parameter c is declared, but"),
        (("exp(-b x)", "x > 0", "b > 0, x > 1"), "x is declared twice"),
        (("exp(-b x)", "1 < x < 0", "b > 0"), "empty"),
        (("exp(-b x)", "x in {}", "b > 0"), "empty"),
        (("exp(-b x)", "x in N", "b > 0"), "contains 0 is ambiguous"),
        (("exp(-b x)", "x in rels", "b > 0"), "did you mean reals?"),
        (("exp(-a b x), x > 0 a, b > 0", "x in R", "a, b in R"), "comma is missing"),
        (("exp(-b x)", "x", "b > 0"), "NAME in DOMAIN"),
        (("exp(-b x)", "x > 0", "b > x"), "names the variable x"),
        (("exp(-a b x)", "x > 0", "a > b, b < a"), "circular"),
        (("exp(-b x) [x < 0]", "x > 0", "b > 0"), "zero on the whole domain"),
        (("exp(-b x)", {"_x": "reals"}, "b > 0"), "cannot be a name"),
        (("b x", "x in R^k", "b > 0"), "expected a scalar"),
        (("k x.T x", "x in R^k", "k > 0"), "size of an array"),
        (("b x[1]", "x in R^5000", "b > 0"), "limit is 1,000"),
        (("b x", "x = 0, ..., 10^9", "b > 0"), "limit is 100,000"),
        (("x+" * limits.MAX_FORMULA_LENGTH + "b", "x > 0", "b > 0"), "limit is 100,000"),
        (("x", "x > 0", [f"b{n} > 0" for n in range(501)]), "limit is 500"),
        (("absent.toml", ()), "absent.toml: cannot read the file"),
        (("no_such_family", ()), "neither a file nor a family"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InvalidSpec, match=re.escape(message)):
        load_typed_spec(*arguments)


def test_large_inputs_are_within_the_limits():
    xs = [f"x{n}" for n in range(10)]
    monomials = [*xs, *(f"{x}*{y}" for n, x in enumerate(xs) for y in xs[n:])]
    exponent = " + ".join(f"t{n}*{monomial}" for n, monomial in enumerate(monomials))
    spec = load_typed_spec(f"exp({exponent})", [f"{x} in R" for x in xs], [f"t{n} in R" for n in range(65)])
    assert len(spec.density.args[0].args) == 65
    assert format_domains(load_typed_spec("exp(t x^20)", "x = 1, ..., 10000", "t < 0"))["x"] == "{1, 2, ..., 10000}"


FILE = 'density = "b * exp(-b*x)"\n[variable]\nx = "(0, oo)"\n[parameters]\nb = "(0, oo)"\n'


def load_from_text(directory, text, name="decay.toml", **options):
    (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_spec(str(directory / name), **options)


@pytest.mark.parametrize(
    "text", ["\ufeff" + FILE, FILE.replace("\n", "\r\n"), FILE.replace("density", "Density").replace("ble]", "BLES]")]
)
def test_spec_file_variants(text, tmp_path):
    assert load_from_text(tmp_path, text) == load_from_text(tmp_path, FILE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("densty = '1'\n" + FILE, "did you mean density?"),
        (FILE.partition("\n")[2], "density is missing"),
        ('normalize = "yes"\n' + FILE, "true or false"),
        ("statistics = [1]\n" + FILE, "list of texts"),
        (FILE + "normalize = true", "move it above"),
        (FILE.replace('"(0, oo)"', "[0, 1]"), "text in quotes"),
        (FILE.replace("b * ", r"\lambda "), "single quotes"),
        (FILE.replace("b * ", r"\frac b1 "), "single quotes"),
        (FILE.replace("x = ", "x "), "line 3"),
        ('name = "../up"\n' + FILE, "try up"),
        ('statistics = ["b*x"]\n' + FILE, "cannot depend on the parameter b"),
        (FILE.encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_file(text, message, tmp_path):
    with pytest.raises(InvalidSpec, match=f"(?s)decay.toml: .*{re.escape(message)}"):
        load_from_text(tmp_path, text)


def test_options_replace_keys(tmp_path):
    text = 'title = "A \\"title\\""\nclaims = ["T = x"]\nstatistics = ["x"]\n' + FILE
    spec = load_from_text(tmp_path, text, name="2 fast.toml", statistics=["-x"], carrier="2", normalize=True)
    assert (spec.name, spec.title, spec.claims) == ("family_2_fast", 'A "title"', ("T = x",))
    assert (spec.statistics, spec.carrier, spec.normalize) == ((-spec.names["x"],), 2, True)
    assert load_from_text(tmp_path, spec_to_toml(spec)) == spec
    with pytest.raises(InvalidSpec, match="a spec declares its own names"):
        load_from_text(tmp_path, text, known=["b > 0"])


PARETO = ("alpha m^alpha / x^(alpha + 1)", "x >= m", "alpha > 0, m > 0")


def test_fix_makes_a_parameter_known():
    spec = fix_parameters(load_typed_spec(*PARETO), ["m"])
    assert (list(map(str, spec.parameters)), list(map(str, spec.known))) == (["alpha"], ["m"])


def test_fix_substitutes_a_value_everywhere():
    spec = fix_parameters(load_typed_spec(*PARETO), ["m=0.5"])
    assert format_domains(spec) == {"alpha": "(0, oo)", "x": "[1/2, oo)"}
    assert has_density(spec, "alpha (1/2)^alpha / x^(alpha + 1)")
    assert format_domains(fix_parameters(load_typed_spec("1/(b - a)", "a < x < b", "a in R, b > a"), ["b=2"])) == {
        "a": "(-oo, 2)",
        "x": "(a, 2)",
    }
    sized = fix_parameters(load_typed_spec("exp(m.T x) / k", "x in sphere(k)", "m in R^k"), ["k=3"])
    assert format_domains(sized) == {"m": "reals^3", "x": "sphere(3)"}
    assert has_density(sized, "exp(m.T x)/3")


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["m=-1"], "outside (0, oo)"),
        (["alpa"], "did you mean alpha?"),
        (["x"], "not a parameter"),
        (["m", "α"], "every"),
    ],
)
def test_bad_fix(assignments, message):
    with pytest.raises(InvalidSpec, match=re.escape(message)):
        fix_parameters(load_typed_spec(*PARETO), assignments)


@pytest.mark.parametrize(
    ("pasted", "declared"),
    [
        ("f(x; θ) = θ^2 x e^(−θx), x > 0, θ > 0", ("θ^2 x e^(−θx)", "x > 0", "θ > 0")),
        ("f(x) = b e^(−bx) for b > 0 and x > 0.", ("b e^(−bx)", "x > 0", "b > 0")),
        ("P(X = k) = (1 − p)^(k−1) p, k = 1, 2, . . . , 0 < p < 1", ("(1-p)^(k-1) p", "k in {1, 2, ...}", "0 < p < 1")),
        (
            "p(k | p) = C(4, k) p^k (1-p)^(4-k), k = 0, · · · , 4, 0<p<1",
            ("binomial(4, k) p^k (1-p)^(4-k)", "k = 0..4", "0<p<1"),
        ),
        (
            r"f(x_1, y \mid a) = a^2 e^{-a(x_1 + y)}, \quad x_1, y, a > 0",
            ("a^2 e^{-a(x_1 + y)}", "x_1 > 0; y > 0", "a > 0"),
        ),
    ],
)
def test_a_pasted_density_with_its_ranges_declares_its_own_names(pasted, declared):
    assert load_spec(pasted) == load_typed_spec(*declared)


def test_a_left_side_without_a_separator_declares_nothing():
    with pytest.raises(InvalidSpec, match="no variable is declared"):
        load_spec("f(x, y) ∝ e^(−b x y), x > 1, y > 1, b > 0")


def test_a_spaced_ellipsis_does_not_end_a_range():
    assert load_typed_spec("f = p^k, k = 1, 2, . . .", "k in integers", "0 < p < 1") == load_typed_spec(
        "p^k", "k = 1, 2, ...", "0 < p < 1"
    )


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("Gaussian", "normal"),
        ("inverse Gaussian", "inverse_gaussian"),
        ("negative binomial distribution", "negative_binomial"),
    ],
)
def test_catalog_name_variants(name, found):
    assert load_spec(name).name == found


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('name\xa0= "a"', "no-break space"),
        ("name = “a”", "left double quotation mark"),
        ('name = "a"\x0ctitle = "b"', r"U\+000C"),
    ],
)
def test_a_character_that_toml_does_not_take_is_named(tmp_path, line, cause):
    (tmp_path / "f.toml").write_bytes(line.encode())
    with pytest.raises(InvalidSpec, match=cause):
        load_spec(tmp_path / "f.toml")
