"""Seeded families whose canonical form and normaliser are known by construction.

An even seed gives a kernel: a random support, carrier and statistics, with θ in a range where it converges. An odd
seed gives a standard density after a change of variable. In both, each θ is a random function of the parameters.
"""

from dataclasses import dataclass
from random import Random

# For each range of θ, its formula in a new parameter {p} and that parameter's domain. {s} is an earlier positive one.
REPARAMETRIZATIONS = {
    "real": [
        ("{p}", "reals"),
        ("log({p})", "(0, oo)"),
        ("log({p}/(1 - {p}))", "(0, 1)"),
        ("{p}/{s}", "reals"),
        ("{s}*{p}", "reals"),
        ("2*{p} + 1", "reals"),
        ("sinh({p})", "reals"),
        ("{p} - 1/{p}", "(0, oo)"),
    ],
    "positive": [
        ("{p}", "(0, oo)"),
        ("1/{p}", "(0, oo)"),
        ("{p}^2", "(0, oo)"),
        ("1/(2*{p}^2)", "(0, oo)"),
        ("exp({p})", "reals"),
        ("-log({p})", "(0, 1)"),
        ("{p}/(1 - {p})", "(0, 1)"),
        ("{p} - 1", "(1, oo)"),
        ("{s}/{p}", "(0, oo)"),
        ("sqrt({p})", "(0, oo)"),
        ("log(1 + {p})", "(0, oo)"),
    ],
}
# For each support: statistics that make the total finite at a positive θ, weaker ones for any real θ, and carriers.
KERNEL_PARTS = {
    "reals": (
        ["-x^2", "-x^4", "-cosh(x)"],
        ["x", "abs(x)", "log(1 + x^2)", "atan(x)", "cos(x)"],
        ["1", "1 + x^2", "1/cosh(x)"],
    ),
    "(0, oo)": (
        ["-x", "-x^2", "-x^(3/2)", "-exp(x)"],
        ["sqrt(x)", "log(1 + x)", "exp(-x)", "x/(1 + x)"],
        ["1", "x", "1/sqrt(x)", "1 + x"],
    ),
    "(1, oo)": (["-x", "-x^2", "-log(x)^2"], ["log(x)", "1/x"], ["1", "1/x", "x - 1"]),
    "(0, 1)": (
        ["log(x)", "log(1 - x)", "-1/x"],
        ["x", "x^2", "sqrt(x)", "log(1 + x)"],
        ["1", "x*(1 - x)", "1/sqrt(x)"],
    ),
    "(-pi, pi]": ([], ["cos(x)", "sin(x)", "cos(2*x)", "abs(x)"], ["1", "2 + cos(x)"]),
    "{0, 1, ...}": (["-x", "-x^2", "-log(x!)"], ["sqrt(x)", "log(1 + x)", "1/(1 + x)"], ["1", "1/x!", "x + 1"]),
    "integers": (["-x^2", "-abs(x)"], ["log(1 + x^2)", "atan(x)"], ["1", "1/(1 + x^2)"]),
    "{0, 1, ..., 6}": ([], ["x", "x^2", "log(1 + x)", "abs(x - 3)"], ["1", "binomial(6, x)", "1/x!"]),
}
# A density of y with a mass of 1 in the quantities {0} and {1}, their ranges, its statistics, and the range of y.
STANDARD_DENSITIES = [
    ("{0}*exp(-{0}*{y})", ["positive"], ["{y}"], "positive"),
    ("{1}^{0}*{y}^({0} - 1)*exp(-{1}*{y})/gamma({0})", ["positive", "positive"], ["log({y})", "{y}"], "positive"),
    ("{0}^3*{y}^2*exp(-{0}*{y})/2", ["positive"], ["{y}"], "positive"),
    (
        "sqrt({0}/(2*pi*{y}^3))*exp(-{0}*({y} - {1})^2/(2*{1}^2*{y}))",
        ["positive", "positive"],
        ["{y}", "1/{y}"],
        "positive",
    ),
    ("sqrt({0}/pi)*exp(-{0}*({y} - {1})^2)", ["positive", "real"], ["{y}", "{y}^2"], "real"),
    ("exp(-({y} - {0})^2/2)/sqrt(2*pi)", ["real"], ["{y}"], "real"),
    ("{0}*exp(-{0}*abs({y}))/2", ["positive"], ["abs({y})"], "real"),
    (
        "{y}^({0} - 1)*(1 - {y})^({1} - 1)/beta({0}, {1})",
        ["positive", "positive"],
        ["log({y})", "log(1 - {y})"],
        "unit",
    ),
    ("{0}*{y}^({0} - 1)", ["positive"], ["log({y})"], "unit"),
    ("{0}^{y}*exp(-{0})/factorial({y})", ["positive"], ["{y}"], "count"),
    ("{0}^{y}/(1 + {0})^({y} + 1)", ["positive"], ["{y}"], "count"),
    ("binomial({y} + 2, 2)*exp(-{0}*{y})*(1 - exp(-{0}))^3", ["positive"], ["{y}"], "count"),
]
# For each range of y: y in x, |dy/dx|, and the support of x.
CHANGES_OF_VARIABLE = {
    "positive": [
        ("x", "1", "(0, oo)"),
        ("x^2", "2*x", "(0, oo)"),
        ("1/x", "1/x^2", "(0, oo)"),
        ("sqrt(x)", "1/(2*sqrt(x))", "(0, oo)"),
        ("log(x)", "1/x", "(1, oo)"),
        ("-log(x)", "1/x", "(0, 1)"),
        ("exp(x)", "exp(x)", "reals"),
        ("exp(x) - 1", "exp(x)", "(0, oo)"),
        ("x/(1 - x)", "1/(1 - x)^2", "(0, 1)"),
        ("x - 2", "1", "(2, oo)"),
    ],
    "real": [
        ("x", "1", "reals"),
        ("log(x)", "1/x", "(0, oo)"),
        ("log(x/(1 - x))", "1/(x*(1 - x))", "(0, 1)"),
        ("sinh(x)", "cosh(x)", "reals"),
        ("asinh(x)", "1/sqrt(1 + x^2)", "reals"),
        ("x - 1/x", "1 + 1/x^2", "(0, oo)"),
    ],
    "unit": [
        ("x", "1", "(0, 1)"),
        ("x^2", "2*x", "(0, 1)"),
        ("x/(1 + x)", "1/(1 + x)^2", "(0, oo)"),
        ("exp(-x)", "exp(-x)", "(0, oo)"),
        ("(x + 1)/2", "1/2", "(-1, 1)"),
        ("1/(1 + exp(-x))", "exp(-x)/(1 + exp(-x))^2", "reals"),
    ],
    "count": [("x", "1", "{0, 1, ...}"), ("x - 1", "1", "{1, 2, ...}")],
}


@dataclass(frozen=True)
class RandomFamily:
    """`spec` has the keys of a spec file. The family is full, with the minimal `statistics`."""

    spec: dict
    statistics: list[str]


def draw_parameters(rng: Random, ranges: list[str]) -> tuple[list[str], dict[str, str]]:
    """Return a formula for a quantity in each range, and the domains of the parameters. The map is one-to-one."""
    formulas, domains = [], {}
    for name, value_range in zip("abc", ranges, strict=False):
        scale = next((earlier for earlier, domain in domains.items() if domain == "(0, oo)"), "2")
        formula, domains[name] = rng.choice(REPARAMETRIZATIONS[value_range])
        formulas.append(f"({formula.format(p=name, s=scale)})")
    return formulas, domains


def make_random_family(seed: int) -> RandomFamily:
    rng = Random(seed)
    if seed % 2:
        density, ranges, statistics, y_range = rng.choice(STANDARD_DENSITIES)
        y, jacobian, support = rng.choice(CHANGES_OF_VARIABLE[y_range])
        formulas, domains = draw_parameters(rng, ranges)
        density = f"({jacobian})*{density.format(*formulas, y=f'({y})')}"
        statistics = [statistic.format(y=f"({y})") for statistic in statistics]
    else:
        support = rng.choice(list(KERNEL_PARTS))
        dominant, weaker, carriers = KERNEL_PARTS[support]
        statistics = rng.sample(dominant, min(1, len(dominant))) + rng.sample(
            weaker, rng.choice((0, 1, 1, 2)) or int(not dominant)
        )
        ranges = ["positive" if statistic in dominant else "real" for statistic in statistics]
        formulas, domains = draw_parameters(rng, ranges)
        terms = [f"{formula}*({statistic})" for formula, statistic in zip(formulas, statistics, strict=True)]
        exponential = rng.choice((f"exp({' + '.join(terms)})", "*".join(f"exp({term})" for term in terms)))
        density = f"({rng.choice(carriers)})*{exponential}"
    spec = {"name": f"random_{seed}", "density": density, "variable": {"x": support}, "parameters": domains}
    return RandomFamily(spec | {"normalize": seed % 2 == 0}, statistics)
