"""A reduction to standard sums and integrals, written out step by step."""

from dataclasses import replace
from typing import Any

import sympy as sp

from expfam_sym.derivation.canonical_form import sum_over_support
from expfam_sym.derivation.convergence import get_margin, make_positive_condition
from expfam_sym.derivation.family import Family
from expfam_sym.derivation.naming import choose_unused_name
from expfam_sym.derivation.reduction import steps
from expfam_sym.derivation.reduction.table import TABLE
from expfam_sym.handout.notation import omit_if_long
from expfam_sym.handout.sections.formulas import format_sum
from expfam_sym.handout.writer import Writer
from expfam_sym.symbolic.arrays import Expr, I, depends_on, inner_product, is_array, make_scalar, substitute_indices
from expfam_sym.symbolic.calculus import make_symbol_like
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import POSITIVE, REALS, Domain
from expfam_sym.symbolic.normal_form import expand_log, to_normal_form
from expfam_sym.symbolic.rational import collect_coefficients, count_nodes
from expfam_sym.symbolic.rational import sum_terms as add_terms
from expfam_sym.symbolic.simplify import exponentiate_expression, simplify_expression

MAX_DESCRIBED_PARTS = 3  # of one sum of integrals; further ones are only evaluated
VARIABLE_LETTERS = "u v w y s"


class ReductionDescriber:
    """Writes the steps of one proof. The proof's own variables get letters that the handout does not use."""

    def __init__(self, family: Family, writer: Writer) -> None:
        self.family, self.writer, self.ctx = family, writer, family.context
        self.symbols: dict[Expr, Expr] = {}
        self.root_total: Expr | None = None  # already displayed
        self.described: set[tuple[Expr, tuple[Domain, ...]]] = set()

    def _choose_letter(self, *excluded: Expr) -> str:
        notation = self.writer.notation
        letters = [letter for role, letter in notation.letters.items() if role not in ("u", "w", "z")]
        return choose_unused_name(VARIABLE_LETTERS, [*notation.used_names, *letters, *(s.name for s in excluded)])

    def _enter_problem(self, problem: steps.Problem) -> Context:
        """Name the problem's new variables, and return a context in which they range over its domains."""
        for variable in problem.variables:
            if variable not in self.family.spec.variables and variable not in self.symbols:
                in_scope = [
                    self.symbols[s] for s in (*problem.variables, *problem.integrand.free_symbols) if s in self.symbols
                ]
                self.symbols[variable] = make_symbol_like(
                    variable, self._choose_letter(*in_scope, *list(self.symbols.values())[-1:])
                )
        domains = {self._rename_variables(x): domain.xreplace(self.symbols) for x, domain in problem.variables.items()}
        self.ctx = self.ctx.extend(domains)
        return self.ctx

    def _rename_variables(self, expr: Expr) -> Expr:
        return substitute_indices(expr, self.symbols) if expr.free_symbols & self.symbols.keys() else expr

    def _simplify_term(self, expr: Expr) -> Expr:
        expr = self._rename_variables(expr)
        if is_array(expr) or expr.has(sp.Integral, sp.Piecewise, sp.hyper) or not expr.args:
            return simplify_expression(expr, self.ctx) if is_array(expr) else expr
        forms = [simplify_expression(expr, self.ctx), expr]
        if not expr.is_Add and self.ctx.infer_sign(expr) == 1:
            forms.insert(0, exponentiate_expression(expand_log(expr, self.ctx), self.ctx))
        return min(forms, key=count_nodes)

    def _make_total(self, problem: steps.Problem, integrand: Expr | None = None) -> Expr:
        self._enter_problem(problem)
        variables = {
            self._rename_variables(x): domain.xreplace(self.symbols) for x, domain in problem.variables.items()
        }
        body = self._simplify_term(problem.integrand) if integrand is None else self._rename_variables(integrand)
        body = body.replace(
            sp.exp,
            lambda exponent: sp.exp(add_terms(collect_coefficients(exponent, lambda e: depends_on(e, variables)))),
        )
        return sum_over_support(body, replace(self.family.spec, variables=variables))

    def describe_proof(self, step: steps.Reduction, name: str | None, result: Expr) -> None:
        """Write the proof that the total called `name` is `result`."""
        if isinstance(step, steps.Enumeration):
            terms = [self._simplify_term(term) for term in step.terms]
            written = format_sum(self.writer.notation, *terms)
            self.writer.add_equation(name, written, None if sp.Add(*terms) == result else result)
            return
        total = self._make_total(step.problem)
        self.writer.add_equation(name, total)
        if isinstance(step, steps.StandardForm):
            self.root_total = total
            self._describe_standard_form(step, name or total, result)
            return
        self._describe_step(step)
        self.writer.add_text("reduction.result")
        self.writer.add_equation(name or total, result)

    def _describe_step(self, step: steps.Reduction) -> None:
        writer, total = self.writer, self._make_total(step.problem)
        if (
            key := (self._rename_variables(step.problem.integrand), tuple(step.problem.variables.values()))
        ) in self.described:
            writer.add_text("reduction.repeated")
            return
        self.described.add(key)
        parts = [self._make_total(part.problem) for part in step.parts]
        match step:
            case steps.StandardForm():
                self._describe_standard_form(step, total, self._simplify_term(step.value))
            case steps.Substitution():
                new = self._rename_variables(step.result.problem.variable)
                entry = "shift" if step.problem.domain.discrete else "substitution"
                writer.add_text(f"reduction.{entry}", variable=new, definition=self._rename_variables(step.definition))
                writer.add_equation(total, *parts)
            case steps.Partition() if total == sp.Add(*parts):
                pass
            case steps.Enumeration() if not total.has(sp.Sum):
                pass
            case steps.Partition() | steps.Expansion():
                writer.add_text("reduction.partition" if isinstance(step, steps.Partition) else "reduction.expansion")
                writer.add_equation(total, format_sum(writer.notation, *parts))
            case steps.Completion():
                writer.add_text("reduction.completion")
                writer.add_equation(total, writer.format_math("<0> - <1:term>", *parts))
            case steps.Iteration():
                writer.add_text(
                    "reduction.iteration", variable=list(map(self._rename_variables, step.inner.problem.variables))
                )
            case steps.Independence():
                self.symbols[step.index] = I
                writer.add_text("reduction.independence")
                constant = self._simplify_term(step.constant)
                product = sp.Product(self._make_total(step.entry.problem), (I, *step.limits[1:]))
                writer.add_equation(
                    total, writer.format_math(r"<0:factor> \, <1>", constant, product) if constant != 1 else product
                )
            case steps.Antiderivative():
                writer.add_text("reduction.antiderivative")
                writer.add_equation(None, self._simplify_term(step.function))
                writer.add_text("reduction.limits")
                writer.add_equation(total, omit_if_long(self._simplify_term(step.value)))
            case steps.Coordinates():
                writer.add_text("reduction.coordinates")
                writer.add_equation(total, *parts)
            case steps.Radial():
                writer.add_text(
                    "reduction.radial", variable=self._rename_variables(step.result.problem.variable), form=step.form
                )
                writer.add_equation(total, *parts)
            case _:
                writer.add_text(
                    "reduction.definition" if isinstance(step, steps.Definition) else "reduction.enumeration"
                )
                writer.add_equation(total, omit_if_long(self._simplify_term(step.value)))
        self._describe_parts(step)

    def _describe_parts(self, step: steps.Reduction) -> None:
        for index, part in enumerate(step.parts):
            if isinstance(step, steps.Iteration) and index:
                self.writer.add_text(
                    "reduction.outer", variable=list(map(self._rename_variables, part.problem.variables))
                )
            if index < MAX_DESCRIBED_PARTS:
                self._describe_step(part)
            else:
                self.writer.add_text("reduction.likewise")
                self.writer.add_equation(self._make_total(part.problem), self._simplify_term(part.value))

    def _describe_standard_form(self, step: steps.StandardForm, total: Expr | str, value: Expr) -> None:
        """Show the total as a constant times a row of the table, with the step that the row's scale hides."""
        writer, row = self.writer, TABLE[step.row_name]
        arguments = [
            self._simplify_term(argument) if isinstance(argument, sp.Expr) else argument for argument in step.arguments
        ]
        constant, y = self._simplify_term(step.constant), self._rename_variables(step.problem.variable)
        citation = {"title": row.title, "reference": row.reference}
        standard: Any = None
        if any(step.orders):
            writer.add_text("reduction.derivative", **citation)
        elif step.row_name == "gamma" and arguments[1] != 1:
            shape, rate = arguments
            v = make_scalar(self._choose_letter(y))
            writer.add_text("reduction.gamma", variable=v, definition=rate * y, **citation)
            constant, standard = (
                self._simplify_term(constant * rate**-shape),
                self._make_integral(v ** (shape - 1) * sp.exp(-v), v, POSITIVE),
            )
        elif step.row_name == "gaussian":
            constant, standard = self._complete_square(y, arguments[0], arguments[1], constant, citation)
        elif step.row_name == "error_function":
            self._add_completed_square(y, *arguments[:2])
            writer.add_text("reduction.standard", **citation)
        elif step.row_name == "vector_gaussian":
            self._complete_quadratic_form(y, *arguments)
        elif row.is_power_series and not is_array(y) and not arguments[0].is_Atom:
            z = make_scalar(choose_unused_name("z w q", [*writer.notation.used_names, y.name]))
            formula = row.instantiate(y, z, *arguments[1:])
            standard = self._make_integral(formula.kernel, y, formula.domain.xreplace(self.symbols))
            writer.add_text("reduction.power_series", variable=z, definition=arguments[0], **citation)
        else:
            kernel = row.instantiate(y, *arguments).kernel
            standard = sum_over_support(
                kernel, replace(self.family.spec, variables={y: step.formula.domain.xreplace(self.symbols)})
            )
            writer.add_text("reduction.standard", **citation)
        if constant == 1 and standard == self.root_total:
            standard = None
        if standard is not None and constant != 1:
            standard = writer.format_math(r"<0:factor> \, <1>", constant, standard)
        writer.add_equation(total, standard, value)
        if conditions := self._list_conditions(step):
            writer.add_text("reduction.conditions", conditions=conditions)

    def _list_conditions(self, step: steps.StandardForm) -> list[Expr]:
        conditions = (self._rename_variables(condition) for condition in step.conditions)
        restated = (
            make_positive_condition(get_margin(c), self.ctx)
            if c.is_Relational
            else c.func(simplify_expression(get_margin(c), self.ctx))
            for c in conditions
        )
        return [
            c for c in dict.fromkeys(restated) if depends_on(c, (*self.family.thetas, *self.family.spec.parameters))
        ]

    def _make_integral(self, integrand: Expr, variable: Expr, domain: Domain) -> Expr:
        return sum_over_support(integrand, replace(self.family.spec, variables={variable: domain}))

    def _add_completed_square(self, y: Expr, a: Expr, b: Expr) -> tuple[str, Expr]:
        """Show b y − a y² as −a (y − m)² + c. Return y − m, formatted, and c."""
        writer, notation = self.writer, self.writer.notation
        shifted = format_sum(notation, y, simplify_expression(-b / (2 * a), self.ctx))
        remainder = simplify_expression(b**2 / (4 * a), self.ctx)
        if b != 0:
            sign, scale = ("-", a) if not a.could_extract_minus_sign() else ("", -a)
            square = writer.format_math(sign + "<0:factor> " * (scale != 1) + r"\left(<1>\right)^2", scale, shifted)
            writer.add_text("reduction.complete_square")
            writer.add_equation(format_sum(notation, b * y, -a * y**2), format_sum(notation, square, remainder))
        return shifted, remainder

    def _complete_square(
        self, y: Expr, a: Expr, b: Expr, constant: Expr, citation: dict[str, str]
    ) -> tuple[Expr, Expr]:
        """Return the constant and the standard integral that remain once b y − a y² is a square."""
        v = make_scalar(self._choose_letter(y))
        shifted, remainder = self._add_completed_square(y, a, b)
        pattern = "<1>" if a == 1 else r"<0> \left(<1>\right)" if b != 0 else r"<0> \, <1>"
        definition = self.writer.format_math(pattern, sp.sqrt(a), shifted)
        self.writer.add_text("reduction.gaussian", variable=v, definition=definition, **citation)
        return self._simplify_term(constant * sp.exp(remainder) / sp.sqrt(a)), self._make_integral(
            sp.exp(-(v**2)), v, REALS
        )

    def _complete_quadratic_form(self, y: Expr, b: Expr, precision: Expr) -> None:
        writer, notation = self.writer, self.writer.notation
        v = make_symbol_like(y, self._choose_letter(y))
        names = [
            choose_unused_name(candidates, [*notation.used_names, *notation.letters.values()])
            for candidates in ("P Lambda", "a xi")
        ]
        symbols = {
            "y": y,
            "v": v,
            "P": sp.MatrixSymbol(names[0], y.rows, y.rows),
            "m": make_symbol_like(y, names[1]),
            "k": y.rows,
        }
        if isinstance(b, sp.ZeroMatrix):
            writer.add_text("reduction.centred_whitening", precision=precision, **symbols)
            return
        writer.add_text(
            "reduction.precision",
            precision=precision,
            center=simplify_expression(sp.Inverse(precision) * b, self.ctx),
            **symbols,
        )
        linear_term = to_normal_form(inner_product(b, y), self.ctx)
        writer.add_equation(
            writer.format_math(r"<0> - \frac{1}{2} <y>^{\top} <P> <y>", linear_term, **symbols),
            writer.format_math(
                r"-\frac{1}{2} (<y> - <m>)^{\top} <P> (<y> - <m>) + \frac{1}{2} <m>^{\top} <P> <m>", **symbols
            ),
        )
        writer.add_text("reduction.whitening", **symbols)
