"""The text of the helpers that describe a numeric integrand and its region to the kernels."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import sympy as sp

from expfam_sym.compiler.bounded_functions import Coordinates
from expfam_sym.compiler.charts import Chart
from expfam_sym.compiler.differences import subtract_at_origin
from expfam_sym.compiler.enclosure import MAX_EXPANDED_LENGTH, Enclosure, plan_enclosure, split_components
from expfam_sym.compiler.interval_printer import IntervalPrinter
from expfam_sym.errors import Undecided
from expfam_sym.ir.inline import NumpyPrinter
from expfam_sym.ir.naming import python_name
from expfam_sym.symbolic.arrays import Expr, depends_on, get_shape
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.entries import expand_into_entries
from expfam_sym.symbolic.rational import count_nodes


@dataclass(frozen=True)
class IntegrandText:
    """The decorator line for a log-density, which may be empty, and the functions that it names."""

    decorator: str
    helpers: dict[str, str]


def _get_name(symbol: Expr) -> str:
    return python_name(symbol.name)


def _format_function(name: str, doc: str, unpacked: Sequence[Expr], inputs: Sequence[Expr], result: str) -> str:
    """Return a function whose first argument holds the `unpacked` symbols."""
    arguments = "".join(f", {_get_name(symbol)}: Array" for symbol in inputs)
    targets = ", ".join(map(_get_name, unpacked))
    return f'def {name}(point_: Any{arguments}) -> Any:\n    """{doc}"""\n    {targets} = point_\n    return {result}'


def format_chart(chart: Chart, constants: Sequence[Expr]) -> str:
    """Return `_map_coordinates`, whose last inputs are the `constants`."""
    printer = NumpyPrinter(_get_name)

    def format_variable(x: Expr, entries: list[Expr]) -> str:
        listed = ", ".join(map(printer.doprint, entries))
        return f"_stack_entries([{listed}], {', '.join(map(str, get_shape(x)))})" if get_shape(x) else listed

    variables = ", ".join(format_variable(x, entries) for x, entries in chart.entries.items())
    used = [c for c in constants if sp.Tuple(chart.log_jacobian, *chart.substitutions.values()).has(c)]
    lines = [
        "def _map_coordinates(point_: Any, *inputs_: Array) -> tuple[Any, Array]:",
        '"""The variables at a point of the box of coordinates, and the logarithm of the Jacobian."""',
        f"({', '.join(map(_get_name, chart.coordinates))},) = point_",
        *(f"{_get_name(c)} = inputs_[{constants.index(c) - len(constants)}]" for c in used),
        f"x_ = {variables}",
        f"return x_, {printer.doprint(chart.log_jacobian)}",
    ]
    return "\n    ".join(lines)


def _format_enclosure(
    name: str, enclosure: Enclosure, coordinates: Coordinates, inputs: Sequence[Expr], ctx: Context
) -> str:
    printer = IntervalPrinter(coordinates, _get_name, ctx)

    def format_forms(variants: Sequence[Expr]) -> str:
        first, *others = map(printer.format, variants)
        return " & ".join([f"_as_interval({first})", *(f"({other})" for other in others)]) if others else first

    derivatives = "".join(f"        {format_forms(variants)},\n" for variants in enclosure.derivatives)
    doc = "Bounds over boxes on the log-density, and on what vanishes at its modes."
    text = _format_function(
        name, doc, list(coordinates), inputs, f"{format_forms([enclosure.value])}, [\n{derivatives}    ]"
    )
    return text.replace(" = point_", " = point_" + "[0]" * (len(coordinates) == 1))


def _format_log_ratio(name: str, log_density: Expr, x: Expr, inputs: Sequence[Expr]) -> str:
    origin = sp.Symbol("_origin", real=True)
    result = NumpyPrinter(_get_name).doprint(subtract_at_origin(log_density, x, origin))
    doc = "The log-density less its value at another point, with no cancellation between the two."
    return _format_function(name, doc, [x], [origin, *inputs], result)


def _expand_arrays(expr: Expr, variables: Sequence[Expr]) -> Expr:
    """Return `expr` in the entries of its arrays, but for series and the terms with a symbolic size."""
    try:
        return expand_into_entries(expr)
    except TypeError:
        is_expandable = depends_on(expr, variables) and not isinstance(
            expr, sp.Sum | sp.Product | sp.Trace | sp.Determinant
        )
        return expr.func(*(_expand_arrays(arg, variables) for arg in expr.args)) if is_expandable else expr


def _cancel_polynomial_terms(expr: Expr, chart: Chart) -> Expr:
    """Multiply out the polynomials that then have no negative term, as a determinant in Cholesky's coordinates does.

    Interval bounds of terms that cancel would include 0.
    """

    def expand_if_positive(total: Expr) -> Expr:
        expanded = sp.expand(total)
        return total if any(term.could_extract_minus_sign() for term in sp.Add.make_args(expanded)) else expanded

    def is_candidate(e: Expr) -> bool:
        has_minus = e.is_Add and any(term.could_extract_minus_sign() for term in e.args)
        return bool(has_minus and count_nodes(e) < MAX_EXPANDED_LENGTH and e.is_polynomial(*chart.coordinates))

    return expr if chart.is_identity else expr.replace(is_candidate, expand_if_positive)


def describe_integrand(
    name: str,
    log_density: Expr,
    chart: Chart,
    parameters: Sequence[Expr],
    constants: Sequence[Expr],
    ctx: Context,
    is_normalized: bool,
) -> IntegrandText:
    """Return what the kernels must know of `name(x, *parameters, *constants)`, which computes `log_density`.

    A normalized density needs no search for its modes, since its mass shows whether one was missed.
    """
    options, helpers = ["is_normalized=True"] * is_normalized, {}
    variables, substitutions, inputs = list(chart.entries), chart.substitutions, (*parameters, *constants)
    expanded = _expand_arrays(log_density, variables)
    common, terms = split_components(expanded, list(substitutions), ctx)
    if len(terms) > 1:
        try:
            listed = ", ".join(map(NumpyPrinter(_get_name).doprint, terms))
            doc = "The logarithms of the density's positive components, up to a common term."
            helpers[f"{name}_terms"] = _format_function(f"{name}_terms", doc, variables, inputs, f"[{listed}]")
            options.append(f"log_terms={name}_terms")
        except NotImplementedError:  # a function that NumPy lacks
            common, terms = expanded, [sp.S.Zero]
    chart_ctx = ctx.extend({u: d for u, d in chart.coordinates.items() if u not in ctx.domains})
    enclosures = ["None"] * len(terms)
    for index, term in enumerate(() if is_normalized else terms):
        helper = f"{name}_enclosure{index + 1 if len(terms) > 1 else ''}"
        component = _cancel_polynomial_terms((common + term).xreplace(substitutions), chart) + chart.log_jacobian
        try:
            if depends_on(component, [x for x in variables if x not in chart.coordinates]):
                raise NotImplementedError("a function of a whole array")
            if enclosure := plan_enclosure(component, chart.coordinates, parameters, chart_ctx):
                helpers[helper] = _format_enclosure(helper, enclosure, chart.coordinates, inputs, chart_ctx)
                enclosures[index] = helper
        except NotImplementedError as error:
            raise Undecided(
                f"the generator has no interval bounds on {error} as it occurs in the kernel, so a numeric normaliser "
                "could miss a narrow mode; type the density with a normalising constant that has no hyper, meijerg "
                "or sum"
            ) from None
    if len(chart.coordinates) == 1 and list(chart.coordinates) == variables and not is_normalized:
        with contextlib.suppress(NotImplementedError):
            helpers[f"{name}_ratio"] = _format_log_ratio(f"{name}_ratio", expanded, variables[0], inputs)
            options.append(f"log_ratio={name}_ratio")
    options += [f"enclosures=[{', '.join(enclosures)}]"] * (enclosures != ["None"])
    return IntegrandText(f"@_describe_integrand({', '.join(options)})\n" * bool(options), helpers)
