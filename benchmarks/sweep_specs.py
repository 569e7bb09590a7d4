"""A spec for each distribution of sympy.stats. The density is SymPy's own wherever it can state one."""

import inspect

import sympy as sp
from sympy import stats
from sympy.stats import crv_types, drv_types, frv_types

from expfam_sym.parsing.load import load_spec

# These take a density or a list of outcomes, have no parameter, or cannot be built from symbols. The generalised
# multivariate log-gamma is left out too: its density is an infinite series.
SKIPPED = {"ContinuousRV", "DiscreteRV", "FiniteRV", "DiscreteUniform", "Rademacher", "RobustSoliton"}
# SymPy cannot state these with symbolic parameters, so they are typed.
TYPED = {
    "Coin": ("Piecewise((p, Eq(x, 1)), (1 - p, True))", "x in {0, 1}", ["0 < p < 1"]),
    "IdealSoliton": ("Piecewise((1/k, Eq(x, 1)), (1/(x*(x - 1)), True))", "x in {1, 2, ..., k}", ["k in {2, 3, ...}"]),
    "NegativeMultinomial": (
        "gamma(k + x + y)/(gamma(k)*x!*y!) * (1 - a - b)^k * a^x * b^y",
        "x in {0, 1, ...};y in {0, 1, ...}",
        ["k > 0", "0 < a < 1", "b in (0, 1 - a)"],
    ),
}
# Where SymPy's checks leave a domain wider than that of the distribution, or its support is not the density's.
DECLARED = {
    "Arcsin": {"parameters": ["a in reals", "b > a"]},
    "BetaBinomial": {"parameters": ["n in {1, 2, ...}", "alpha > 0", "beta > 0"]},
    "Binomial": {"parameters": ["n in {1, 2, ...}", "0 < p < 1"]},
    "Davis": {"variable": ["x > mu"]},
    "Frechet": {"variable": ["x > m"]},
    "Hypergeometric": {"parameters": ["N in {8, 9, ...}", "m in {1, 2, ..., 4}", "n in {1, 2, ..., 4}"]},
    "Kumaraswamy": {"variable": ["0 < x < 1"]},
    "LogitNormal": {"parameters": ["mu in reals", "s > 0"]},
    "Trapezoidal": {"parameters": ["a in reals", "b > a", "c > b", "d > c"]},
    "Triangular": {"parameters": ["a in reals", "c > a", "b > c"]},
}

a, b, c, m, n, r, s, v, x, y, z = sp.symbols("a b c m n r s v x y z", real=True)
M, S, U, V, X = (sp.MatrixSymbol(name, 2, 2) for name in "MSUVX")
PLANE = ["x in reals", "y in reals"]
CENTRE = ["m in reals", "s in reals"]
SCALE = [[a**2, r * a * b], [r * a * b, b**2]], ["a > 0", "b > 0", "-1 < r < 1"]
MATRICES = ["M in reals^(2, 2)", "U in spd(2)", "V in spd(2)"]
# Several variables, at the least size that shows the general case: the arguments, the point, and the declarations.
JOINT = {
    "MatrixGamma": ((a, b, S), [X], ["X in spd(2)"], ["a > 1/2", "b > 0", "S in spd(2)"]),
    "MatrixNormal": ((M, U, V), [X], ["X in reals^(2, 2)"], MATRICES),
    "MatrixStudentT": ((v, M, U, V), [X], ["X in reals^(2, 2)"], ["v > 0", *MATRICES]),
    "Multinomial": (
        (5, a, b, 1 - a - b),
        [x, y, 5 - x - y],
        ["x in {0, 1, ..., 5}", "y in {0, 1, ..., 5 - x}"],
        ["0 < a < 1", "b in (0, 1 - a)"],
    ),
    "MultivariateBeta": (
        ([a, b, c],),
        [x, y, 1 - x - y],
        ["0 < x < 1", "y in (0, 1 - x)"],
        ["a > 0", "b > 0", "c > 0"],
    ),
    "MultivariateEwens": ((3, a), [3 - 2 * y - 3 * z, y, z], ["z in {0, 1}", "y in {0, 1, ..., 1 - z}"], ["a > 0"]),
    "MultivariateLaplace": (([m, s], SCALE[0]), [x, y], PLANE, CENTRE + SCALE[1]),
    "MultivariateNormal": (([m, s], SCALE[0]), [x, y], PLANE, CENTRE + SCALE[1]),
    "MultivariateT": (([m, s], SCALE[0], v), [x, y], PLANE, [*CENTRE, *SCALE[1], "v > 0"]),
    "NormalGamma": ((m, c, a, b), [x, y], ["x in reals", "y > 0"], ["m in reals", "c > 0", "a > 0", "b > 0"]),
    "Wishart": ((n, S), [X], ["X in spd(2)"], ["n > 1", "S in spd(2)"]),
}


def list_distribution_names():
    modules = (crv_types, drv_types, frv_types)
    return sorted({*JOINT, *TYPED, *(name for module in modules for name in module.__all__)} - SKIPPED)


def spec_of(name):
    if name in TYPED:
        density, variables, parameters = TYPED[name]
        return load_spec(density, variable=variables.split(";"), parameters=parameters)
    make = getattr(stats, name, None) or getattr(stats.matrix_distributions, name)
    if name in JOINT:
        arguments, point, variables, parameters = JOINT[name]
        density = stats.density(make("Y", *arguments))(*point).xreplace({sp.ImmutableMatrix.eye(2): sp.Identity(2)})
        return load_spec(str(density), variable=variables, parameters=parameters)
    arguments = [p for p in list(inspect.signature(make).parameters)[1:] if p not in ("succ", "fail", "minimum")]
    return load_spec(make("X", *(sp.Symbol(a.replace("lamda", "lam")) for a in arguments)), **DECLARED.get(name, {}))
