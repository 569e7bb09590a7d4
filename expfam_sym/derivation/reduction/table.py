"""The standard sums and integrals on which every proof of a mass rests. The tests enclose each of them."""

from collections.abc import Callable
from dataclasses import dataclass

import sympy as sp

from expfam_sym.symbolic.arrays import Entry, Expr, inner_product, make_index
from expfam_sym.symbolic.domains import (
    POSITIVE,
    REALS,
    Counts,
    Domain,
    Integers,
    Interval,
    Power,
    Simplex,
    Spd,
    Sphere,
)
from expfam_sym.symbolic.functions import all_positive, log_abs_gamma, multigamma, positive_definite

UNIT = Interval(sp.S.Zero, sp.S.One)
NATURALS = Integers(sp.S.Zero, sp.oo)
INDEX = make_index("_t")


@dataclass(frozen=True)
class Formula:
    """The total of `kernel` over `domain` is `value`.

    That holds where the `requirements` do. Then it converges if the `conditions` hold, and diverges if the opposite of
    one holds strictly.
    """

    domain: Domain
    kernel: Expr
    value: Expr
    conditions: tuple[Expr, ...] = ()
    requirements: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class StandardIntegral:
    """`instantiate(y, *arguments)` gives the formula.

    The first `natural_count` arguments multiply a function of y in the exponent, so the formula may be differentiated
    in them. In a power series the first argument is the exponential of such a coefficient.
    """

    title: str
    reference: str
    instantiate: Callable[..., Formula]
    natural_count: int = 0
    is_power_series: bool = False


TABLE: dict[str, StandardIntegral] = {}


def _register_row[F: Callable[..., Formula]](
    title: str, reference: str, natural_count: int = 0, is_power_series: bool = False
) -> Callable[[F], F]:
    def add_row(function: F) -> F:
        name = function.__name__.removeprefix("_state_")
        TABLE[name] = StandardIntegral(title, reference, function, natural_count, is_power_series)
        return function

    return add_row


def _list_positive(*margins: Expr) -> tuple[Expr, ...]:
    return tuple(sp.Gt(margin, 0, evaluate=False) for margin in margins)


def _make_unevaluated(function: type, *arguments: Expr) -> Expr:
    """Build a call that SymPy would be slow to evaluate, or would unroll."""
    return function(*arguments, evaluate=False)


# Integrals over one real variable


@_register_row("gamma integral", "DLMF 5.9.1", 2)
def _state_gamma(y: Expr, a: Expr, b: Expr) -> Formula:
    return Formula(POSITIVE, y ** (a - 1) * sp.exp(-b * y), sp.gamma(a) * b**-a, _list_positive(a, b))


@_register_row("Gaussian integral", "DLMF 7.2.1", 2)
def _state_gaussian(y: Expr, a: Expr, b: Expr) -> Formula:
    value = sp.sqrt(sp.pi) / sp.sqrt(a) * sp.exp(b**2 / (4 * a))
    return Formula(REALS, sp.exp(b * y - a * y**2), value, _list_positive(a))


@_register_row("beta integral", "DLMF 5.12.1", 2)
def _state_beta(y: Expr, a: Expr, b: Expr) -> Formula:
    value = sp.gamma(a) * sp.gamma(b) / sp.gamma(a + b)
    return Formula(UNIT, y ** (a - 1) * (1 - y) ** (b - 1), value, _list_positive(a, b))


@_register_row("beta integral on the half-line", "DLMF 5.12.3", 2)
def _state_beta_prime(y: Expr, a: Expr, b: Expr) -> Formula:
    value = sp.gamma(a) * sp.gamma(b) / sp.gamma(a + b)
    return Formula(POSITIVE, y ** (a - 1) * (1 + y) ** (-a - b), value, _list_positive(a, b))


@_register_row("integral of an exponential", "DLMF 4.10.8", 1)
def _state_exponential(y: Expr, b: Expr) -> Formula:
    """At b = 0 the value is its limit."""
    return Formula(UNIT, sp.exp(b * y), (sp.exp(b) - 1) / b)


@_register_row("integral for the Bessel function K", "DLMF 10.32.10", 3)
def _state_bessel_k(y: Expr, p: Expr, a: Expr, b: Expr) -> Formula:
    value = 2 * b ** (p / 2) * a ** (-p / 2) * _make_unevaluated(sp.besselk, p, 2 * sp.sqrt(a) * sp.sqrt(b))
    return Formula(POSITIVE, y ** (p - 1) * sp.exp(-a * y - b / y), value, _list_positive(a, b))


@_register_row("Schläfli's integral for the Bessel function K", "DLMF 10.32.8", 1)
def _state_schlafli(y: Expr, b: Expr, a: Expr) -> Formula:
    order = a - sp.S.Half
    value = sp.gamma(a) * (2 / b) ** order * _make_unevaluated(sp.besselk, order, b) / sp.sqrt(sp.pi)
    kernel = (y**2 - 1) ** (a - 1) * sp.exp(-b * y)
    return Formula(Interval(sp.S.One, sp.oo), kernel, value, _list_positive(a, b))


@_register_row("integral for the Bessel function I", "DLMF 10.32.1", 2)
def _state_bessel_i(y: Expr, a: Expr, b: Expr, start: Expr) -> Formula:
    value = 2 * sp.pi * _make_unevaluated(sp.besseli, 0, sp.sqrt(a**2 + b**2))
    return Formula(Interval(start, start + 2 * sp.pi), sp.exp(a * sp.cos(y) + b * sp.sin(y)), value)


@_register_row("incomplete Gaussian integral", "DLMF 7.2.1", 2)
def _state_error_function(y: Expr, a: Expr, b: Expr, lower: Expr, upper: Expr) -> Formula:
    ends = [sp.sign(end) if end.is_infinite else sp.erf(sp.sqrt(a) * (end - b / (2 * a))) for end in (lower, upper)]
    value = sp.sqrt(sp.pi) / (2 * sp.sqrt(a)) * sp.exp(b**2 / (4 * a)) * (ends[1] - ends[0])
    is_bounded = not (lower.is_infinite or upper.is_infinite)
    positive = _list_positive(a)
    kernel = sp.exp(b * y - a * y**2)
    return Formula(
        Interval(lower, upper), kernel, value, () if is_bounded else positive, positive if is_bounded else ()
    )


@_register_row("upper incomplete gamma integral", "DLMF 8.2.2")
def _state_upper_gamma(y: Expr, a: Expr, b: Expr, lower: Expr) -> Formula:
    value = _make_unevaluated(sp.uppergamma, a, b * lower) * b**-a
    kernel = y ** (a - 1) * sp.exp(-b * y)
    return Formula(Interval(lower, sp.oo), kernel, value, _list_positive(b), _list_positive(lower))


@_register_row("integral for Kummer's function", "DLMF 13.4.1")
def _state_kummer(y: Expr, a: Expr, b: Expr, z: Expr) -> Formula:
    value = sp.gamma(a) * sp.gamma(b) / sp.gamma(a + b) * sp.hyper([a], [a + b], z)
    return Formula(UNIT, y ** (a - 1) * (1 - y) ** (b - 1) * sp.exp(z * y), value, _list_positive(a, b))


@_register_row("Euler's hypergeometric integral", "DLMF 15.6.1")
def _state_euler(y: Expr, a: Expr, b: Expr, c: Expr, z: Expr) -> Formula:
    value = sp.gamma(a) * sp.gamma(b) / sp.gamma(a + b) * sp.hyper([c, a], [a + b], z)
    kernel = y ** (a - 1) * (1 - y) ** (b - 1) * (1 - z * y) ** -c
    return Formula(UNIT, kernel, value, _list_positive(a, b), _list_positive(1 - z))


@_register_row("integral for the zeta function", "DLMF 25.5.1")
def _state_bose(y: Expr, s: Expr) -> Formula:
    return Formula(POSITIVE, y ** (s - 1) / (sp.exp(y) - 1), sp.gamma(s) * sp.zeta(s), _list_positive(s - 1))


@_register_row("Laplace transform of the Bessel function I", "DLMF 10.25.2, term by term")
def _state_bessel_transform(y: Expr, a: Expr, b: Expr, order: Expr, c: Expr) -> Formula:
    power = a + order
    series = sp.hyper([power / 2, (power + 1) / 2], [order + 1], c**2 / b**2)
    value = (c / 2) ** order * sp.gamma(power) / sp.gamma(order + 1) * b**-power * series
    kernel = y ** (a - 1) * sp.exp(-b * y) * _make_unevaluated(sp.besseli, order, c * y)
    return Formula(POSITIVE, kernel, value, _list_positive(power, b - c), _list_positive(c, order + 1))


@_register_row("Weber's integral for the Bessel function I", "DLMF 10.25.2, term by term")
def _state_weber(y: Expr, a: Expr, b: Expr, order: Expr, c: Expr) -> Formula:
    power = a + order / 2
    series = sp.hyper([power], [order + 1], c**2 / (4 * b))
    value = (c / 2) ** order * sp.gamma(power) / sp.gamma(order + 1) * b**-power * series
    kernel = y ** (a - 1) * sp.exp(-b * y) * _make_unevaluated(sp.besseli, order, c * sp.sqrt(y))
    return Formula(POSITIVE, kernel, value, _list_positive(power, b), _list_positive(c, order + 1))


@_register_row("generalised hyperbolic integral", "DLMF 10.32.10, twice")
def _state_hyperbolic(y: Expr, b: Expr, order: Expr, a: Expr, d: Expr) -> Formula:
    """A normal mixture over the kernel of K, integrated in the other order."""
    radius, root = sp.sqrt(d**2 + y**2), sp.sqrt(a - b) * sp.sqrt(a + b)
    kernel = radius**order * _make_unevaluated(sp.besselk, order, a * radius) * sp.exp(b * y)
    half = order + sp.S.Half
    value = sp.sqrt(2 * sp.pi) * a**order * d**half * root**-half * _make_unevaluated(sp.besselk, half, d * root)
    return Formula(REALS, kernel, value, _list_positive(a - b, a + b), _list_positive(a, d))


@_register_row("Pearson's integral", "DLMF 5.12.6, after y = −cot t", 2)
def _state_pearson(y: Expr, a: Expr, b: Expr) -> Formula:
    value = sp.pi * 2 ** (2 - 2 * a) * sp.gamma(2 * a - 1) * sp.exp(-2 * log_abs_gamma(a, b / 2))
    return Formula(REALS, (1 + y**2) ** -a * sp.exp(b * sp.atan(y)), value, _list_positive(2 * a - 1))


@_register_row("Meixner-Pollaczek integral", "DLMF 18.19.9", 1)
def _state_meixner(y: Expr, b: Expr, a: Expr) -> Formula:
    value = 2 * sp.pi * sp.gamma(2 * a) * (2 * sp.cos(b / 2)) ** (-2 * a)
    conditions = _list_positive(sp.pi - b, sp.pi + b)
    return Formula(REALS, sp.exp(2 * log_abs_gamma(a, y) + b * y), value, conditions, _list_positive(a))


# Sums over one integer


@_register_row("exponential series", "DLMF 4.2.19", 1, is_power_series=True)
def _state_exponential_series(y: Expr, z: Expr) -> Formula:
    return Formula(NATURALS, z**y / sp.factorial(y), sp.exp(z), (), _list_positive(z))


@_register_row("geometric series", "DLMF 4.6.7", 1, is_power_series=True)
def _state_geometric_series(y: Expr, z: Expr) -> Formula:
    return Formula(NATURALS, z**y, 1 / (1 - z), _list_positive(1 - z), _list_positive(z))


@_register_row("binomial series", "DLMF 4.6.7", 1, is_power_series=True)
def _state_binomial_series(y: Expr, z: Expr, r: Expr) -> Formula:
    kernel = sp.gamma(r + y) / (sp.gamma(r) * sp.factorial(y)) * z**y
    return Formula(NATURALS, kernel, (1 - z) ** -r, _list_positive(1 - z), _list_positive(z, r))


@_register_row("hypergeometric series", "DLMF 16.2.1", 1, is_power_series=True)
def _state_hypergeometric_series(y: Expr, z: Expr, upper: Expr, lower: Expr) -> Formula:
    def multiply_rising(parameters: Expr) -> Expr:
        return sp.Mul(*(_make_unevaluated(sp.rf, a, y) for a in parameters))

    kernel = multiply_rising(upper) / multiply_rising(lower) * z**y / sp.factorial(y)
    excess = len(upper) - len(lower)
    margins = [] if excess < 1 else [sp.S.NegativeOne] if excess > 1 else [sum(lower) - sum(upper) if z == 1 else 1 - z]
    value = sp.hyper(upper, lower, z)
    return Formula(NATURALS, kernel, value, _list_positive(*margins), _list_positive(z, *upper, *lower))


@_register_row("binomial theorem", "DLMF 1.2.2", 1, is_power_series=True)
def _state_binomial_theorem(y: Expr, z: Expr, n: Expr) -> Formula:
    return Formula(
        Integers(sp.S.Zero, n), _make_unevaluated(sp.binomial, n, y) * z**y, (1 + z) ** n, (), _list_positive(z)
    )


@_register_row("finite geometric sum", "DLMF 1.2.11", 1, is_power_series=True)
def _state_geometric_sum(y: Expr, z: Expr, n: Expr) -> Formula:
    """At z = 1 the value is its limit."""
    value = n + 1 if z == 1 else (1 - z ** (n + 1)) / (1 - z)
    return Formula(Integers(sp.S.Zero, n), z**y, value, (), _list_positive(z))


@_register_row("Chu-Vandermonde identity", "DLMF 15.4.24")
def _state_vandermonde(y: Expr, a: Expr, b: Expr, n: Expr) -> Formula:
    kernel = _make_unevaluated(sp.binomial, n, y) * sp.gamma(a + y) * sp.gamma(b + n - y)
    value = sp.gamma(a) * sp.gamma(b) * sp.gamma(a + b + n) / sp.gamma(a + b)
    return Formula(Integers(sp.S.Zero, n), kernel, value, (), _list_positive(a, b))


@_register_row("series for the zeta function", "DLMF 25.11.1", 1)
def _state_zeta(y: Expr, s: Expr, a: Expr) -> Formula:
    value = _make_unevaluated(sp.zeta, s) if a == 1 else _make_unevaluated(sp.zeta, s, a)
    return Formula(NATURALS, (y + a) ** -s, value, _list_positive(s - 1), _list_positive(a))


@_register_row("series for the polylogarithm", "DLMF 25.12.10", 1, is_power_series=True)
def _state_polylogarithm(y: Expr, z: Expr, s: Expr, a: Expr) -> Formula:
    """`a` is a positive integer."""
    value = (_make_unevaluated(sp.polylog, s, z) - sp.Add(*(z**j * sp.Integer(j) ** -s for j in range(1, a)))) / z**a
    return Formula(NATURALS, z**y * (y + a) ** -s, value, _list_positive(1 - z), _list_positive(z, a))


@_register_row("series for Lambert's W", "DLMF 4.13", 1, is_power_series=True)
def _state_lambert(y: Expr, z: Expr, a: Expr) -> Formula:
    kernel = (y + a) ** (y - 1) * z**y / sp.factorial(y)
    value = (-_make_unevaluated(sp.LambertW, -z) / z) ** a / a
    return Formula(NATURALS, kernel, value, _list_positive(sp.exp(-1) - z), _list_positive(z, a))


@_register_row("generalised binomial series", "Lagrange's inversion of z = t (1 − t)^(m − 1)")
def _state_lagrange(y: Expr, t: Expr, a: Expr, m: Expr) -> Formula:
    """The base z of the series increases with t up to t = 1/m, where it is the radius of convergence."""
    coefficient = sp.gamma(a + m * y) / (sp.factorial(y) * sp.gamma(a + (m - 1) * y + 1))
    kernel = coefficient * t**y * (1 - t) ** ((m - 1) * y)
    return Formula(NATURALS, kernel, (1 - t) ** -a / a, (), _list_positive(t, 1 - m * t, a, m - 1))


# Arrays


def _sum_entries(body: Expr, vector: Expr) -> Expr:
    return sp.Sum(body, (INDEX, 1, vector.rows))


def _multiply_entries(body: Expr, vector: Expr) -> Expr:
    return sp.Product(body, (INDEX, 1, vector.rows))


@_register_row("Gaussian integral in several dimensions", "whitening, then DLMF 7.2.1")
def _state_vector_gaussian(y: Expr, b: Expr, precision: Expr) -> Formula:
    kernel = sp.exp(inner_product(b, y) - inner_product(y, precision * y) / 2)
    exponent = inner_product(b, sp.Inverse(precision) * b) / 2
    value = (2 * sp.pi) ** (y.rows / 2) / sp.sqrt(sp.Determinant(precision)) * sp.exp(exponent)
    return Formula(Power(REALS, (y.rows,)), kernel, value, (positive_definite(precision),))


@_register_row("Gaussian integral over matrices", "whitening on both sides, then DLMF 7.2.1")
def _state_matrix_gaussian(y: Expr, b: Expr, left: Expr, right: Expr, is_left_required: Expr) -> Formula:
    rows, columns = y.shape
    kernel = sp.exp(inner_product(b, y) - inner_product(y, left * y * right) / 2)
    scale = sp.Determinant(left) ** (-columns / 2) * sp.Determinant(right) ** (-rows / 2)
    value = (
        (2 * sp.pi) ** (rows * columns / 2)
        * scale
        * sp.exp(inner_product(b, sp.Inverse(left) * b * sp.Inverse(right)) / 2)
    )
    required, other = (left, right) if is_left_required else (right, left)
    return Formula(Power(REALS, y.shape), kernel, value, (positive_definite(other),), (positive_definite(required),))


@_register_row("matrix t integral", "whitening on both sides, then DLMF 35.3.1 for the power of the determinant")
def _state_matrix_t(
    y: Expr, a: Expr, center: Expr, offset: Expr, left: Expr, right: Expr, is_transposed: Expr
) -> Formula:
    """The determinant is that of `offset` + `left`·Z·`right`·Zᵀ, where Z is y or its transpose, less `center`."""
    z = (y.T if is_transposed else y) - center
    (rows, columns), whitening = z.shape, sp.Inverse(offset) * left
    kernel = sp.Determinant(offset + left * z * right * z.T) ** -a
    scale = sp.Determinant(whitening) ** (-columns / 2) * sp.Determinant(right) ** (-rows / 2)
    total = sp.pi ** (rows * columns / 2) * multigamma(a - columns / 2, rows) / multigamma(a, rows)
    conditions = _list_positive(a - (rows + columns - 1) / 2)
    requirements = tuple(map(positive_definite, (offset, whitening, right)))
    return Formula(
        Power(REALS, y.shape), kernel, sp.Determinant(offset) ** -a * scale * total, conditions, requirements
    )


@_register_row("Dirichlet integral", "DLMF 5.14.2")
def _state_dirichlet(y: Expr, a: Expr) -> Formula:
    kernel = _multiply_entries(Entry(y, INDEX) ** (Entry(a, INDEX) - 1), y)
    value = _multiply_entries(sp.gamma(Entry(a, INDEX)), y) / sp.gamma(_sum_entries(Entry(a, INDEX), y))
    return Formula(Simplex(y.rows), kernel, value, (all_positive(a),))


@_register_row("Dirichlet integral on the orthant", "DLMF 5.14.2, after y → y/(1 + Σ y)")
def _state_inverted_dirichlet(y: Expr, a: Expr, c: Expr) -> Formula:
    rest = c - _sum_entries(Entry(a, INDEX), y)
    powers = _multiply_entries(Entry(y, INDEX) ** (Entry(a, INDEX) - 1), y)
    kernel = powers * (1 + _sum_entries(Entry(y, INDEX), y)) ** -c
    value = _multiply_entries(sp.gamma(Entry(a, INDEX)), y) * sp.gamma(rest) / sp.gamma(c)
    return Formula(Power(POSITIVE, (y.rows,)), kernel, value, (all_positive(a), *_list_positive(rest)))


def _multiply_poisson_terms(y: Expr, z: Expr) -> Expr:
    return _multiply_entries(Entry(z, INDEX) ** Entry(y, INDEX) / sp.factorial(Entry(y, INDEX)), y)


@_register_row("sum over the categories", "one term for each unit vector")
def _state_categorical(y: Expr, z: Expr) -> Formula:
    kernel = _multiply_entries(Entry(z, INDEX) ** Entry(y, INDEX), y)
    return Formula(Counts(y.rows, sp.S.One), kernel, _sum_entries(Entry(z, INDEX), y), (), (all_positive(z),))


@_register_row("multinomial theorem", "DLMF 26.4.9")
def _state_multinomial(y: Expr, z: Expr, n: Expr) -> Formula:
    value = _sum_entries(Entry(z, INDEX), y) ** n / sp.factorial(n)
    return Formula(Counts(y.rows, n), _multiply_poisson_terms(y, z), value, (), (all_positive(z),))


@_register_row("negative multinomial series", "DLMF 26.4.9, then 4.6.7")
def _state_negative_multinomial(y: Expr, z: Expr, r: Expr) -> Formula:
    kernel = sp.gamma(r + _sum_entries(Entry(y, INDEX), y)) * _multiply_poisson_terms(y, z)
    rest = 1 - _sum_entries(Entry(z, INDEX), y)
    requirements = (all_positive(z), *_list_positive(r))
    return Formula(Power(NATURALS, (y.rows,)), kernel, sp.gamma(r) * rest**-r, _list_positive(rest), requirements)


@_register_row("integral over the sphere", "polar coordinates, then DLMF 10.32.2")
def _state_sphere(y: Expr, b: Expr) -> Formula:
    """At b = 0 the value is its limit."""
    length, order = sp.sqrt(inner_product(b, b)), y.rows / 2 - 1
    value = (2 * sp.pi) ** (y.rows / 2) * _make_unevaluated(sp.besseli, order, length) * length**-order
    return Formula(Sphere(y.rows), sp.exp(inner_product(b, y)), value)


@_register_row("integral of an axial function over the sphere", "polar coordinates, then DLMF 13.4.1")
def _state_axial_sphere(y: Expr, b: Expr, c: Expr) -> Formula:
    area = 2 * sp.pi ** (y.rows / 2) / sp.gamma(y.rows / 2)
    value = area * sp.hyper([sp.S.Half], [y.rows / 2], c * inner_product(b, b))
    return Formula(Sphere(y.rows), sp.exp(c * inner_product(b, y) ** 2), value)


@_register_row("multivariate gamma integral", "whitening, then DLMF 35.3.1")
def _state_wishart(y: Expr, a: Expr, b: Expr, power: Expr) -> Formula:
    """`power` is 1 or −1: the inversion of y has the Jacobian det(y)^−(k + 1)."""
    k = y.rows
    kernel = sp.Determinant(y) ** (a * sp.sign(power) - (k + 1) / 2) * sp.exp(-sp.Trace(b * y ** sp.sign(power)))
    conditions = (positive_definite(b), *_list_positive(a - (k - 1) / 2))
    return Formula(Spd(k), kernel, multigamma(a, k) * sp.Determinant(b) ** -a, conditions)
