"""Tail probabilities, quantiles and the frozen distribution."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from textwrap import indent

from expfam_sym.compiler.calls import join_names
from expfam_sym.compiler.distribution import TailMethod
from expfam_sym.compiler.distribution_formulas import TailFormulas
from expfam_sym.compiler.formula import get_rank, list_names
from expfam_sym.compiler.functions.context import FunctionContext, format_to_floats, join_lines
from expfam_sym.compiler.templates import render_template
from expfam_sym.ir.definition import Definition
from expfam_sym.ir.layout import format_call

DENSITY_FUNCTIONS = ("logpdf", "pdf", "mean", "variance", "entropy", "sample")
METHOD_NAMES = {"variance": "var", "sample": "_sample"}  # where they differ from the functions'
TAIL_OPTIONS = {
    "cdf": ("P(X ≤ x).", False, False),
    "sf": ("P(X > x).", True, False),
    "logcdf": ("log P(X ≤ x).", False, True),
    "logsf": ("log P(X > x).", True, True),
}
QUANTILE_OPTIONS = {
    "ppf": ("The smallest x with P(X ≤ x) ≥ q.", False),
    "isf": ("The smallest x with P(X > x) ≤ q.", True),
}
IGNORE_ERRORS = '@np.errstate(all="ignore")\n'


@dataclass
class TailWriter:
    context: FunctionContext
    formulas: TailFormulas

    def __post_init__(self) -> None:
        self.calls, self.plan, self.tail = self.context.calls, self.context.plan, self.formulas.tail
        self.x, self.q = join_names([self.tail.variable]), self.calls.choose_name("q", self.plan.parameters)
        self.is_shared = f"not np.broadcast(0, {join_names((*self.plan.parameters, *self.context.spec.known))}).shape"
        self.is_truncated = self.tail.method is TailMethod.TRUNCATED
        self.numeric = f"_make_numeric_distribution({join_names(self.context.inputs)})"

    def call(self, name: str, first: str, *options: str) -> str:
        return self.calls.call(name, first, *self.context.parameter_names, *options)

    def define(self, name: str, first: str, options: Sequence[str], doc: str, body: str) -> None:
        parameters = [first, *self.context.parameter_names, *(f"{option}: bool" for option in options)]
        self.calls.define_function(name, parameters, "Array", doc, body, self.plan.parameters)

    def format_bounds(self, formula: Definition) -> tuple[str, str]:
        """Return the lines that prepare the bounds of the support, and the code of those two arguments."""
        value = self.calls.format_value(formula)
        if not formula.known and value.endswith(")"):
            return "", value[1:-1]
        return join_lines(formula.known and format_to_floats(formula.known), f"bounds_ = {value}"), "*bounds_"

    def format_table(self) -> tuple[str, str]:
        """Return the lines that prepare a finite support, and the code of its points and their log-masses."""
        context = self.context
        points = f"_points({join_names(context.constants)})"
        if self.tail.points:
            points = f"np.array({self.calls.format_value(self.formulas.points)}, float)"
        inputs = (*self.plan.parameters, *context.spec.known)
        ranks = [f"np.ndim({join_names([s])})" + f" - {get_rank(s)}" * bool(get_rank(s)) for s in inputs]
        batch_rank = (
            f"max({', '.join(ranks)})" if len(ranks) > 1 else f"({ranks[0]})" if get_rank(inputs[0]) else ranks[0]
        )
        log_masses = self.call("logpdf", f"points_.reshape(-1, *[1] * {batch_rank})")
        return f"points_ = {points}\nlog_masses_ = {log_masses}", "points_, log_masses_"

    def define_numeric_distribution(self) -> None:
        context, mass_points = self.context, self.context.integration.mass_points
        lines = [context.format_validation(self.plan.parameters, self.plan.valid_parameters)]
        if mass_points:
            masses = f"_evaluate_point_masses(_weight, _to_floats({join_names(context.inputs)}), points_)"
            lines += [
                f"points_ = {self.calls.format_direct_call(mass_points)}[0]",
                f"atoms_ = list(zip(points_, {masses}, strict=True))",
            ]
        options = f"{context.ranks_option}{', atoms=atoms_' * bool(mass_points)}, **{context.support_options}"
        body = join_lines(*lines, f"return _NumericDistribution(_weight, {context.input_tuple}{options})")
        name, doc = "_make_numeric_distribution", "The distribution, for quadrature or summation of its tails."
        self.calls.define_private(name, list_names(context.inputs), "_NumericDistribution", doc, body)
        self.calls.functions[name] = f"@_cache_distributions\n{self.calls.functions[name]}"

    def format_closed_tail(self) -> str:
        formulas, closed, valid = self.formulas, self.formulas.closed, self.plan.valid_parameters
        preparation, bounds = self.format_bounds(formulas.closed_bounds)
        evaluate = partial(self.calls.evaluate, support=formulas.interior, outside="0.5")
        lines = [preparation, f"arguments_ = {evaluate(formulas.arguments, valid)}"]
        if closed.log_argument is not None:
            lines.append(f"arguments_ += (lambda: {evaluate(formulas.log_argument, valid)},)")
        side = closed.is_increasing if closed.center is not None else "upper_" if closed.is_increasing else "not upper_"
        value = f"_compute_{closed.name}_tail(*arguments_, {side}, log_)"
        if closed.center is not None:
            lines.append(f"center_ = {self.calls.evaluate(formulas.center, valid)}")
            lines.append(f"value_ = _fold_tail({value}, ({self.x} > center_) == upper_, log_)")
            value = "value_"
        return join_lines(*lines, f"return _fill_tail_bounds({value}, {self.x}, {bounds}, upper_, log_)")

    def format_truncation(self, kind: str, first: str, inverse: Sequence[str], options: str) -> str:
        """Return a tail or a quantile from the untruncated distribution, and by quadrature where that cancels."""
        log_tail = f"lambda point_, upper_: {self.call('_compute_untruncated_tail', 'point_', 'upper_', 'True')}"
        bounds = self.format_bounds(self.formulas.bounds)[1]
        numeric = f"lambda at_, *inputs_: _make_numeric_distribution(*inputs_).compute_{kind}(at_, {options})"
        difference = format_call(f"_compute_truncated_{kind}", [log_tail, *inverse, first, bounds, options])
        repair = format_call(
            "_overwrite_masked", ["value_", "cancels_", numeric, first, *list_names(self.context.inputs)]
        )
        return f"value_, cancels_ = {difference}\nvalue_ = {repair}"

    def format_tail(self) -> str:
        if self.tail.method is TailMethod.CLOSED:
            return self.format_closed_tail()
        if self.tail.method is TailMethod.TABLE:
            preparation, table = self.format_table()
            return f"{preparation}\nreturn _compute_finite_tail({table}, {self.x}, upper_, log_)"
        preparation, bounds = self.format_bounds(self.formulas.bounds)
        value = f"value_ = {self.numeric}.compute_tail({self.x}, upper_, log_)"
        lines = [
            preparation,
            self.format_truncation("tail", self.x, [], "upper_, log_") if self.is_truncated else value,
        ]
        if self.context.integration.mass_points:
            lines.append(f"lower_bound_, upper_bound_ = {bounds.removeprefix('*')}")
            bounds = "np.nextafter(lower_bound_, -np.inf), upper_bound_"  # the lower bound itself may have mass
        return join_lines(*lines, f"return _fill_tail_bounds(value_, {self.x}, {bounds}, upper_, log_)")

    def format_closed_quantile(self) -> tuple[str, str]:
        """Return the lines and the value of the inverse of the closed tail, at `probability_`."""
        formulas, closed, valid = self.formulas, self.formulas.closed, self.plan.valid_parameters
        side = closed.is_increasing if closed.center is not None else "upper_" if closed.is_increasing else "not upper_"
        lines = join_lines(
            closed.shapes and f"shapes_ = {self.calls.evaluate(formulas.shapes, valid)}",
            closed.center is not None and "sign_, probability_ = _fold_probability(probability_, upper_)",
            closed.center is None and self.tail.is_discrete and "probability_ = _move_off_step(probability_, upper_)",
            f"y_ = _compute_{closed.name}_quantile({'*shapes_, ' * bool(closed.shapes)}probability_, {side})",
        )
        value = self.calls.evaluate(formulas.inverse, valid)
        if self.tail.is_discrete:
            value = f"np.maximum(np.ceil({value}), {self.calls.format_direct_call(formulas.bounds)}[0][0] + 1) + 0.0"
        return lines, value

    def define_quantile_estimate(self) -> None:
        doc = "The quantile in plain float64 with its error bound, for numeric moments."
        parameters = ["probability_: Array", "upper_: bool", *list_names(self.context.inputs)]
        value = self.calls.format_direct_call(self.formulas.inverse[0])
        body = f"{self.format_closed_quantile()[0]}\nreturn {value}"
        self.calls.define_private("_estimate_closed_quantile", parameters, "tuple[Array, Array]", doc, body)

    def format_integer_search(self) -> str:
        mean, variance = (
            self.calls.evaluate(f, self.plan.valid_parameters) if f else "0.0"
            for f in map(self.plan.write_moment, (0, 1))
        )
        arguments = [
            f"lambda point_: {self.call('_compute_tail', 'point_', 'upper_', 'False')}",
            "lambda probability_: _estimate_quantile(mean_, variance_, probability_, upper_)",
            *("probability_", "upper_", "(lower_bound_ + 1, upper_bound_)", self.is_shared),
        ]
        return join_lines(
            f"lower_bound_, upper_bound_ = {self.format_bounds(self.formulas.bounds)[1].removeprefix('*')}",
            f"mean_ = {mean}\nvariance_ = {variance}",
            f"value_ = {format_call('_compute_integer_quantile', arguments)}",
        )

    def format_quantile(self) -> str:
        closed, (preparation, bounds) = self.tail.closed, self.format_bounds(self.formulas.bounds)
        if self.tail.method is TailMethod.TABLE:
            value = "{}\nvalue_ = _compute_finite_quantile({}, probability_, upper_)".format(*self.format_table())
        elif not closed:
            value = f"value_ = {self.numeric}.compute_quantile(probability_, upper_)"
        elif closed.inverse is None or (self.is_truncated and self.tail.is_discrete):
            value = self.format_integer_search()
        elif self.is_truncated:
            doc, body = (
                "The quantile of the untruncated distribution.",
                "{}\nreturn {}".format(*self.format_closed_quantile()),
            )
            self.define("_invert_tail", "probability_: Array", ["upper_"], doc, body)
            inverse = self.call("_invert_tail", "_restrict_probability(probability_)", "upper_")
            value = self.format_truncation(
                "quantile", "probability_", [f"lambda probability_, upper_: {inverse}"], "upper_"
            )
        else:
            value = "{}\nvalue_ = {}".format(*self.format_closed_quantile())
        return join_lines(
            preparation,
            f"probability_ = _restrict_probability({self.q})",
            value,
            f"return _fill_quantile_bounds(value_, {self.q}, {bounds}, upper_)",
        )

    def define_functions(self) -> None:
        x, options = self.context.point_name, ["upper_", "log_"]
        doc = "P(X > x) if `upper_` and otherwise P(X ≤ x), or with `log_` its logarithm."
        if self.tail.method in (TailMethod.NUMERIC, TailMethod.TRUNCATED):
            self.define_numeric_distribution()
        if self.tail.method is TailMethod.CLOSED and not self.tail.is_discrete and self.context.is_scalar:
            self.define_quantile_estimate()
        if self.is_truncated:
            self.define("_compute_untruncated_tail", f"{self.x}: Array", options, doc, self.format_closed_tail())
        self.define("_compute_tail", f"{self.x}: Array", options, doc, self.format_tail())
        self.define(
            "_compute_quantile",
            f"{self.q}: Array",
            options[:1],
            "The inverse of `_compute_tail`.",
            self.format_quantile(),
        )
        for name in ("_compute_tail", "_compute_quantile"):
            self.calls.functions[name] = IGNORE_ERRORS + self.calls.functions[name]
        for name, (doc, upper, log) in TAIL_OPTIONS.items():
            flags, point = (f"upper_={upper}", f"log_={log}"), f"np.asarray({x}, float)"
            body = f"return {self.call('_compute_tail', point, *flags)}"
            if self.tail.is_discrete and self.tail.method is not TailMethod.TABLE:
                arguments = [
                    f"lambda point_: {self.call('_compute_tail', 'point_', *flags)}",
                    f"np.floor({point})",
                    self.is_shared,
                ]
                call = format_call("_look_up_integers", arguments)
                body = 'with np.errstate(all="ignore"):\n' + indent(f"return {call}", "    ")
            self.define(name, x, [], doc, body)
        for name, (doc, upper) in QUANTILE_OPTIONS.items():
            body = f"return {self.call('_compute_quantile', f'np.asarray({self.q}, float)', f'upper_={upper}')}"
            self.define(name, self.q, [], doc, body)


def format_distribution_class(context: FunctionContext, tails: TailFormulas | None, exported: Sequence[str]) -> str:
    groups = [
        {name: METHOD_NAMES.get(name, name) for name in group if name in exported}
        for group in (DENSITY_FUNCTIONS, (*TAIL_OPTIONS, *QUANTILE_OPTIONS))
    ]
    has_points = tails and tails.tail.points and not tails.points.known
    return render_template(
        "distribution.py.j2",
        is_univariate=bool(tails),
        is_discrete=context.spec.discrete,
        points=context.calls.format_value(tails.points) if tails and has_points else "",
        method_groups=filter(None, groups),
        parameters=context.parameter_names,
        constants=context.calls.list_constants([name for group in groups for name in group]),
    ).strip()
