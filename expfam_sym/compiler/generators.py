"""Which random generator a module calls for each step of a sampler."""

from dataclasses import replace

import sympy as sp

from expfam_sym.derivation.family import Family
from expfam_sym.derivation.integrals import SamplingStep, Y
from expfam_sym.symbolic.arrays import Each, Entry, Expr, I, J, depends_on, get_shape, is_array
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import POSITIVE, REALS, Power
from expfam_sym.symbolic.normal_form import expand_log, to_normal_form
from expfam_sym.symbolic.simplify import simplify_expression

ARRAY_GENERATORS = (
    "dirichlet",
    "independent_rows",
    "matrix_normal",
    "multinomial",
    "vector_normal",
    "von_mises_fisher",
    "watson",
    "wishart",
)
DIAGONAL_GENERATORS = {"vector_normal": "normal", "matrix_normal": "independent_rows"}  # for a diagonal covariance
# NumPy's are accurate over their whole domain. Every other generator NAME is the kernel `_sample_NAME`.
NUMPY_GENERATORS = ("beta", "exponential", "normal", "vonmises")


def format_generator(method: str) -> str:
    """Return the code of a callable that takes the generator's arguments and then a shape."""
    return f"rng.{method}" if method in NUMPY_GENERATORS else f"functools.partial(_sample_{method}, rng)"


def substitute_exponential(expr: Expr, replacement: Expr, ctx: Context) -> Expr:
    """Return `expr` with Y replaced by a function of exp(Y), for a real Y, and with the exponentials merged."""
    ctx = ctx.extend({Y: REALS})

    def merge_exponentials(e: Expr) -> Expr:
        if not e.args or not depends_on(e, [Y]):
            return e
        if (e.is_Mul or e.is_Pow) and (sign := ctx.infer_sign(e, proved=True)):
            return sign * sp.exp(to_normal_form(expand_log(sign * e, ctx), ctx), evaluate=False)
        return e.func(*map(merge_exponentials, e.args))

    return merge_exponentials(simplify_expression(expr.xreplace({Y: replacement}), ctx))


def _find_diagonal_deviations(covariance: Expr, ctx: Context) -> list[Expr]:
    """Return the vector of standard deviations, if `covariance` is diagonal. The matrix would take quadratic memory."""
    variance = Entry(covariance, I, J) / sp.KroneckerDelta(I, J)
    if variance.has(sp.KroneckerDelta):
        return []
    return [Each(simplify_expression(sp.sqrt(variance.xreplace({J: I})), ctx), (I, 1, covariance.rows))]


def select_generator(draw: SamplingStep, family: Family) -> SamplingStep:
    """Return the step in the classical parameters, on a logarithmic scale where its variate would lose digits.

    A gamma variate of small shape underflows where a root or a logarithm of it does not, and a beta variate rounds
    to 1 where 1 − y still has digits.
    """
    value, arguments = draw.value, tuple(map(family.express_in_parameters, draw.arguments))
    if depends_on(value, family.thetas):
        domain = Power(POSITIVE, get_shape(draw.drawn)) if is_array(draw.drawn) else POSITIVE
        value = simplify_expression(substitute(value, family.to_classical), family.context.extend({draw.drawn: domain}))
    draw = replace(draw, arguments=arguments, value=value)
    if draw.method in DIAGONAL_GENERATORS and (deviations := _find_diagonal_deviations(arguments[1], family.context)):
        return replace(
            draw, method=DIAGONAL_GENERATORS[draw.method], arguments=(arguments[0], *deviations, *arguments[2:])
        )
    if draw.drawn != Y or value == Y:
        return draw
    if draw.method == "gamma" and not arguments[0].is_number and depends_on(value.diff(Y), [Y]):
        value = substitute_exponential(value, arguments[1] * sp.exp(Y), family.context)
        return replace(draw, method="log_gamma", arguments=arguments[:1], value=value)
    if draw.method == "beta":
        value = substitute_exponential(value, 1 / (1 + sp.exp(-Y)), family.context)
        return replace(draw, method="logit_beta", value=value)
    return draw
