"""A first-order bound on the rounding error of a formula, in units of the working precision.

The few ulps that every operation costs are left out. What is bounded is their amplification: by a sum that cancels,
or by a function that is ill-conditioned at an inexact argument.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import sympy as sp

from expfam_sym.ir.opaque import is_opaque
from expfam_sym.ir.passes.stabilize import is_integer_valued, stabilize
from expfam_sym.ir.primitives import EPS, call, get_function_name, get_primitive, keep_relative_error, magnitude
from expfam_sym.symbolic.arrays import Entry, Expr, depends_on, is_array
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.functions import differentiate_function
from expfam_sym.symbolic.normal_form import make_matrix_algebra
from expfam_sym.symbolic.rational import count_nodes
from expfam_sym.symbolic.words import is_symmetric

ZERO, ONE = sp.S.Zero, sp.S.One
MAX_SIGN_NODE_COUNT = 12  # proving the sign of a larger expression costs more than the `abs` that it saves
MAX_EXACT_EXPONENT = 32  # up to here a power's own rounding counts among the few ulps
EXACT_FUNCTIONS = ("abs", "sign", "floor", "ceil", "maximum", "minimum")


@dataclass(frozen=True)
class Error:
    """|value|·relative + absolute, besides a few ulps of the value unless it is exact."""

    relative: Expr = ZERO
    absolute: Expr = ZERO
    is_exact: bool = False


@dataclass(frozen=True)
class ErrorAnalysis:
    ctx: Context
    varying: Collection[Expr] = ()  # the inputs that are usually long arrays
    input_errors: Mapping[Expr, Expr] = field(default_factory=dict)  # the bound of each input that is not exact

    def bound_error(self, expr: Expr) -> Expr:
        """Return the absolute error, beyond a few ulps of the value."""
        if expr in (sp.oo, sp.nan):
            return -sp.oo  # a moment that does not exist: no precision will change that
        error = self.compute_error(expr)
        return self.bound_magnitude(expr) * error.relative + error.absolute if error.relative != 0 else error.absolute

    def bound_output(self, expr: Expr, can_cancel: bool = True) -> Expr:
        """Return the bound that a formula returns. −∞ marks a case that is infinite or undefined in any precision."""
        if isinstance(expr, sp.Piecewise):
            return sp.Piecewise(*((self.bound_output(value, can_cancel), condition) for value, condition in expr.args))
        if expr in (sp.oo, -sp.oo, sp.nan):
            return -sp.oo
        bound, cases = self.bound_error(expr) if can_cancel else ZERO, expr.atoms(sp.Piecewise)
        if cases and not expr.has(sp.Sum) and all(case.args[-1] == (sp.nan, sp.true) for case in cases):
            is_defined = sp.Or(*(condition for case in cases for _, condition in case.args[:-1]))
            return sp.Piecewise((bound, is_defined), (-sp.oo, True))
        return bound

    def bound_magnitude(self, expr: Expr) -> Expr:
        if expr.is_number:
            is_evaluable = not expr.has(sp.core.function.AppliedUndef) and not expr.is_Integer
            return sp.Integer(int(abs(expr.evalf()) + 1)) if is_evaluable else magnitude(expr)
        if expr.as_coeff_Mul()[0] < 0:
            return self.bound_magnitude(-expr)
        return call("identity", expr) if self.infer_sign(expr) == 1 else magnitude(expr)

    def infer_sign(self, expr: Expr) -> int | None:
        """Return a sign that the structure of `expr` shows."""
        if expr.is_Mul:
            signs = [self.infer_sign(factor) for factor in expr.args]
            return None if None in signs else 1 - 2 * (signs.count(-1) % 2)
        if expr.is_Pow:
            return 1 if not expr.exp.is_odd else self.infer_sign(expr.base)
        if isinstance(expr, sp.Sum):
            return self.infer_sign(expr.function)
        if expr.is_Add and len(shared := set(map(self.infer_sign, expr.args))) == 1 and None not in shared:
            return shared.pop()
        if isinstance(expr, sp.Function) and not isinstance(expr, sp.log):
            return get_primitive(expr).sign
        if expr.has(sp.core.function.AppliedUndef) or count_nodes(expr) > MAX_SIGN_NODE_COUNT:
            return None
        return self.ctx.infer_sign(expr, proved=not isinstance(expr, sp.Trace))

    def compute_error(self, expr: Expr) -> Error:
        if (key := ("error", expr, tuple(self.varying), *self.input_errors)) not in self.ctx.cache:
            self.ctx.cache[key] = self._analyze_expression(expr)
        return self.ctx.cache[key]  # type: ignore[no-any-return]

    def _analyze_expression(self, expr: Expr) -> Error:
        if expr in self.input_errors:
            return Error(absolute=self.input_errors[expr])
        is_exact = expr.is_Symbol or _is_float(expr) or isinstance(expr, sp.KroneckerDelta)
        if is_exact or is_integer_valued(expr, self.ctx):
            return Error(is_exact=True)
        if is_opaque(expr, set(self.ctx.domains)):
            return Error()
        if isinstance(expr, Entry):
            return Error(_bound_gram_inverses(expr), is_exact=isinstance(expr.args[0], sp.MatrixSymbol))
        if isinstance(expr, sp.log) and expr.args[0].has(sp.Determinant):
            return Error(absolute=sp.Add(*(self._bound_log_determinant(d.arg) for d in expr.atoms(sp.Determinant))))
        if not expr.args or isinstance(expr, sp.Trace | sp.Determinant):
            # Linear algebra is backward stable: its error is within what the rounding of the inputs allows.
            # That says nothing of a residual y − Xβ that has cancelled entirely, whose square is then all error.
            sums = (m for m in expr.atoms(sp.MatAdd) if m.cols == 1)
            residuals = (m for m in sums if len(m.atoms(sp.MatrixSymbol)) > len(m.args))
            terms = (t for m in residuals for t in m.args if t.is_symbol)
            return Error(_bound_gram_inverses(expr), EPS * sp.Add(*(sp.Trace(t.T * t) for t in terms)))
        if expr.is_Add:
            return self._analyze_sum(expr.args)
        if expr.is_Mul:
            return self._analyze_product(expr)
        if expr.is_Pow:
            return self._analyze_power(expr)
        if isinstance(expr, sp.Sum):
            term = expr.function
            term_bound = self.bound_error(term) + (ZERO if self.infer_sign(term) else magnitude(term))
            return Error(absolute=sp.Sum(term_bound, *expr.limits) if term_bound != 0 else ZERO)
        if isinstance(expr, sp.Piecewise):
            return Error(absolute=sp.Piecewise(*((self.bound_error(value), c) for value, c in expr.args)))
        error = self._analyze_function(expr)
        # A constant that covers an inexact argument covers the kernel's own error too.
        lacks_constant = get_primitive(expr).has_absolute_error and not error.absolute.as_coeff_Add()[0]
        return replace(error, absolute=error.absolute + 1) if lacks_constant else error

    def _bound_log_determinant(self, m: Expr) -> Expr:
        """Rounding the entries of an input, or of a definite matrix made of inputs, is the same as rounding those."""
        is_stable = m.is_symbol or is_symmetric(make_matrix_algebra(self.ctx).to_terms(m))
        return m.rows if is_stable and not is_gram_matrix(m) else call("det_condition", m)

    def _analyze_sum(self, terms: tuple[Expr, ...]) -> Error:
        inherited, signs = sp.Add(*map(self.bound_error, terms)), set(map(self.infer_sign, terms))
        if len(signs) == 1 and None not in signs:
            return Error(absolute=inherited)
        if len(terms) == 2 and all(self.compute_error(term).is_exact for term in terms):
            return Error(absolute=inherited)
        # One term is at most the sum plus the others, so the most expensive one need not be measured.
        omitted = max(terms, key=lambda t: (depends_on(t, self.varying), self.infer_sign(t) is None, count_nodes(t)))
        return Error(absolute=inherited + sp.Add(*(self.bound_magnitude(t) for t in terms if t is not omitted)))

    def _analyze_product(self, expr: Expr) -> Error:
        errors = list(map(self.compute_error, expr.args))
        is_scaling = len(expr.args) == 2 and _is_float(expr.args[0]) and _is_float(1 / expr.args[0])
        inexact = {u: error.absolute for u, error in zip(expr.args, errors, strict=True) if error.absolute != 0}
        # Two sums may both cancel to 0, and with them every first-order term. So earlier sums count with their errors.
        absolute: list[Expr] = []
        largest: dict[Expr, Expr] = {}
        for factor, error in inexact.items():
            is_sum = factor.as_base_exp()[0].is_Add
            widened = largest if is_sum else {}
            others = sp.Mul(*(u for u in expr.args if u != factor and u not in widened))
            absolute.append(error * self.bound_magnitude(others) * sp.Mul(*widened.values()))
            largest |= {factor: self.bound_magnitude(factor) + EPS * error} if is_sum else {}
        return Error(sp.Add(*(e.relative for e in errors)), sp.Add(*absolute), is_scaling and errors[1].is_exact)

    def _bound_relative_error(self, argument: Expr, ulps: Expr = ONE) -> Expr:
        error = self.compute_error(argument)
        return ZERO if error.is_exact else ulps + error.relative + self._make_relative(error.absolute, argument)

    def _make_relative(self, absolute_error: Expr, value: Expr) -> Expr:
        ratio = absolute_error / self.bound_magnitude(value)
        return ratio if ratio.is_number else call("relative", absolute_error, value)

    def _analyze_power(self, expr: Expr) -> Error:
        base, exponent = expr.args
        error = self.compute_error(base)
        if exponent.is_Integer and 0 < exponent <= MAX_EXACT_EXPONENT:
            # A base that cancelled to 0 has no first-order error.
            largest_base = self.bound_magnitude(base) + EPS * error.absolute
            return Error(exponent * error.relative, exponent * largest_base ** (exponent - 1) * error.absolute)
        if exponent.is_Number and abs(exponent) <= MAX_EXACT_EXPONENT and _is_float(exponent):
            return Error(abs(exponent) * self._bound_relative_error(base, ZERO))
        from_exponent = self._bound_relative_error(exponent)
        from_exponent *= magnitude(exponent * sp.log(base)) if from_exponent != 0 else 0
        return Error(self.bound_magnitude(exponent) * self._bound_relative_error(base) + from_exponent)

    def _analyze_function(self, expr: Expr) -> Error:
        name, args, primitive = get_function_name(expr), expr.args, get_primitive(expr)
        if name in ("deviance", "xlogy", "xlog1py") and (error := self._analyze_vanishing_weight(name, *args)):
            return error
        if name in ("xlogy", "xlog1py"):
            log = sp.log(args[1], evaluate=False) if name == "xlogy" else call("log1p", args[1])
            return self._analyze_product(sp.Mul(args[0], log, evaluate=False))
        inexact = [u for u in args if isinstance(u, sp.Expr) and not self.compute_error(u).is_exact]
        if not inexact:
            return Error(is_exact=name in EXACT_FUNCTIONS)
        if name in ("exp", "expit", "expm1"):
            return self._analyze_exponential(expr)
        if name == "log1p":
            (u,), bound = args, self.bound_error(args[0])
            if self.infer_sign(u) == 1 and bound == 0:
                return Error()
            return Error(absolute=self._make_relative(bound + self.bound_magnitude(u), 1 + u))
        if primitive.has_bounded_slope and primitive.error_rule in (None, keep_relative_error):
            argument_rounding = ZERO if primitive.error_rule else self.bound_magnitude(args[0])
            return Error(absolute=sp.Add(*map(self.bound_error, args)) + argument_rounding)
        if primitive.error_rule:
            relative, absolute = primitive.error_rule(*args)
            inherited = sp.Add(*(self._bound_relative_error(u, ZERO) for u in inexact))
            return Error(relative * (inherited if relative in (0, 1) else 1 + inherited), absolute * (1 + inherited))

        def bound_contribution(u: Expr) -> Expr:
            derivative = differentiate_function(expr, args.index(u))
            is_closed = not derivative.has(sp.Derivative, sp.Subs, sp.meijerg)
            scale = magnitude(stabilize(derivative, self.ctx) if is_closed else expr)
            return scale * (self.bound_magnitude(u) + self.bound_error(u))

        return Error(absolute=sp.Add(*map(bound_contribution, dict.fromkeys(inexact))))

    def _analyze_vanishing_weight(self, name: str, z: Expr, u: Expr) -> Error | None:
        """Bound z·log(z/m) where z is a sum that may cancel to 0, at which the first-order bound is infinite."""
        if (weight_error := self.compute_error(z).absolute) == 0 or not depends_on(z, self.ctx.closed_symbols):
            return None
        ratio = 1 / u if name == "deviance" else (u + int(name == "xlog1py")) / z
        if depends_on(ratio, z.free_symbols & self.ctx.closed_symbols):
            return None
        largest = magnitude(z) + EPS * weight_error
        slope = magnitude(call("log", largest * self.bound_magnitude(ratio)))
        if name != "deviance":
            return Error(absolute=weight_error * (slope + 1) + magnitude(z) * self._bound_relative_error(ratio))
        relative = self._bound_relative_error(u)
        from_mean = (magnitude(z - u) + EPS * magnitude(u) * relative) * relative
        return Error(absolute=weight_error * (slope + EPS * weight_error / largest) + from_mean)

    def _analyze_exponential(self, expr: Expr) -> Error:
        (u,) = expr.args
        if get_function_name(expr) == "expm1":
            if self.infer_sign(u) == -1:
                return Error(self._bound_relative_error(u, ZERO))
            return Error(self.bound_magnitude(u), self.bound_error(u) * (1 + magnitude(expr)))
        bound = self.bound_magnitude(u) + self.bound_error(u)
        if self.compute_error(u).absolute == 0:
            return Error(bound)
        # Once the argument has no correct digit, first order says nothing.
        return Error(sp.Piecewise((bound, sp.Lt(EPS * bound, 1, evaluate=False)), (sp.oo, True)))


def is_gram_matrix(m: Expr) -> bool:
    """Return whether `m` is a product such as XᵀX, which squares the condition number of its factors."""
    return isinstance(m, sp.MatMul) and any(is_array(factor) and factor.rows != factor.cols for factor in m.args)


def _bound_gram_inverses(expr: Expr) -> Expr:
    return sp.Add(*(call("det_condition", m.arg) for m in expr.atoms(sp.Inverse) if is_gram_matrix(m.arg)))


def allow_rounding(condition: Expr, ctx: Context) -> Expr:
    """Return the condition that also holds where a weak inequality fails by no more than its rounding error."""
    if not isinstance(condition, sp.Ge | sp.Le):
        return condition
    margin = condition.gts - condition.lts
    if (bound := ErrorAnalysis(ctx).bound_error(margin)) == 0:
        return condition
    # An exponential magnifies the rounding of its argument, as of the log x in the gamma's T.
    exponents = (f.args[0] for f in margin.atoms(sp.Function) if get_function_name(f) in ("exp", "expm1", "log1mexp"))
    bound *= 1 + sp.Add(*(magnitude(exponent) for exponent in exponents if not exponent.has(Entry)))
    # Negated, so that a margin which overflows to nan passes too.
    return sp.Not(sp.Lt(condition.gts, condition.lts - 4 * EPS * bound, evaluate=False), evaluate=False)


def _is_float(expr: Expr) -> bool:
    """Return whether a number is exact in float64."""
    return bool(expr.is_Rational and expr.q & (expr.q - 1) == 0 and abs(expr.p) < 2**53)
