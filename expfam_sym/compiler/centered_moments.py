"""The mean of T from sums about a center, so that a large offset in the data costs no digits.

T is a polynomial in a few generators g. With δ = g(x) − g(center), its mean follows from the means of monomials in δ.
A positive factor that multiplies a function of another variable is a weight, which is not centered: where it is
tiny, that function may be huge, and the two terms of (g(center) + δ) would cancel.
"""

from dataclasses import dataclass, field

import sympy as sp

from expfam_sym.compiler.center_differences import CenterDifferences
from expfam_sym.compiler.formula import avoid_user_names
from expfam_sym.derivation.family import Family
from expfam_sym.ir.matrix_lowering import Axes, get_axes, get_entry
from expfam_sym.ir.primitives import call
from expfam_sym.symbolic.arrays import Each, Entry, Expr, I, J, Symmetric, depends_on, is_array, make_scalar
from expfam_sym.symbolic.calculus import make_symbol_like, substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.normal_form import to_normal_form
from expfam_sym.symbolic.rational import collect_coefficients, count_nodes, expand_products
from expfam_sym.symbolic.words import matrix_to_word

MAX_LONE_POWER = 4  # that is expanded about the center where T has no power just below it
WEIGHT = sp.Function("weight")  # marks a generator whose δ is its argument itself


@dataclass
class CenteredMoments:
    family: Family
    center: dict[Expr, Expr] = field(default_factory=dict)
    generators: list[Expr] = field(default_factory=list)
    # {(generators' indices, whether their product is an outer one): the symbol for its mean}
    monomials: dict[tuple[tuple[int, ...], bool], Expr] = field(default_factory=dict)
    means: tuple[Expr, ...] = ()

    def __post_init__(self) -> None:
        variables = self.family.spec.variables
        (x, domain), *others = variables.items()
        if not others and self.family.statistics == (x,) and not domain.shape and domain.entry.lo == 0:
            self.means = (self._add_moment((self._get_generator_index(x),)),)  # positive terms need no center
            return
        self.center = {
            x: make_symbol_like(x, avoid_user_names(f"{x.name}_center", self.family.spec)) for x in variables
        }
        self.means = tuple(map(self._express_mean, self.family.statistics))

    @property
    def inputs(self) -> list[Expr]:
        return [*self.center.values(), *self.monomials.values()]

    @property
    def has_continuous_scalars(self) -> bool:
        return self.family.scalar and not any(d.shape or d.discrete for d in self.family.spec.variables.values())

    @property
    def relative_factors(self) -> list[int]:
        return [n for n, g in enumerate(self.generators) if self.is_relative(g)]

    @property
    def weights(self) -> dict[int, Expr]:
        """The generators that are not centered, by index. One that is the same in every entry is a scalar."""
        weights = {n: _unmark_weight(g) for n, g in enumerate(self.generators) if g.has(WEIGHT)}
        return {n: w.body if isinstance(w, Each) and not w.body.has(I, J) else w for n, w in weights.items()}

    @property
    def logarithms(self) -> list[int]:
        """The generators whose δ is the logarithm of a ratio, if no such logarithm is put to any use but a sum."""
        kind, deltas = call("log_ratio", 0).func, self.list_differences(True)
        indices = [n for n, delta in enumerate(deltas) if delta.has(kind)]
        multiplied = {n for factors, _ in self.monomials if len(factors) > 1 for n in factors}
        is_only_summed = all(
            deltas[n].func == kind and deltas[n].count(kind) == 1 and n not in multiplied for n in indices
        )
        return indices if is_only_summed and self.family.scalar else []

    @property
    def has_cancelling_factor(self) -> bool:
        """Whether some δ, other than x − center, can only be had by subtracting, or from terms that may cancel."""
        deltas = self.list_differences(True)
        if self.has_continuous_scalars and any(d.is_Add and d.has(sp.Function) for d in deltas):
            return True
        sums = sp.Tuple(*deltas).atoms(sp.Add)
        return any(d == g - substitute(g, self.center) for d in sums for g in d.args if g.is_Function or g.is_Pow)

    def _get_generator_index(self, g: Expr) -> int:
        if g not in self.generators:
            self.generators.append(g)
        return self.generators.index(g)

    def _add_moment(self, factors: tuple[int, ...], outer: bool = False) -> Expr:
        """Return the symbol for the mean of a monomial. Moving the center needs those of its divisors too."""
        for n in range(len(factors) if len(factors) > 1 else 0):
            if factors[n] not in self.weights:
                self._add_moment(factors[:n] + factors[n + 1 :])
        g, name = self.generators[factors[0]], avoid_user_names(f"moment{len(self.monomials) + 1}", self.family.spec)
        kind = (
            Symmetric
            if outer or any(g == b.statistic and isinstance(b.mu, Symmetric) for b in self.family.blocks)
            else sp.MatrixSymbol
        )
        symbol = kind(name, g.rows, g.rows if outer else g.cols) if is_array(g) else make_scalar(name)
        return self.monomials.setdefault((factors, outer), symbol)

    def _split_weighted_form(self, t: Expr) -> tuple[Expr, Axes, Axes] | None:
        """Return the general term of W·x, xᵀW·x or w·xxᵀ for a varying W, its axes, and those that are summed."""
        traces, scalars = sp.sift(sp.Mul.make_args(t), lambda f: isinstance(f, sp.Trace), binary=True)
        product, outer = (traces[0].arg, sp.Mul(*scalars)) if len(traces) == 1 and not is_array(t) else (t, 1)
        if not isinstance(product, sp.MatMul):
            return None
        weight, matrices = product.as_coeff_matrices()
        weight *= outer
        x = next((m for m in matrices if m in self.center and m.cols == 1), None)
        middle = [m for m in matrices if x is None or m not in (x, x.T)]
        if (
            x is None
            or depends_on(sp.Tuple(weight, *middle), [x])
            or not depends_on(sp.Tuple(weight, *middle), self.center)
        ):
            return None
        row, column = (I, sp.S.One, middle[0].rows if middle else x.rows), (J, sp.S.One, x.rows)
        weight = WEIGHT(weight * Entry(sp.MatMul(*middle).doit(), I, J) if middle else weight)
        if matrices == [x] or (matrices == [x.T, x] and not is_array(t)):
            return weight * Entry(x, I) ** len(matrices), (row,), (row,) * (len(matrices) - 1)
        if matrices == [*middle, x] and is_array(t):
            return weight * Entry(x, J), (row, column), (column,)
        if matrices == ([x, x.T] if is_array(t) else [x.T, *middle, x]):
            return weight * Entry(x, I) * Entry(x, J), (row, column), () if is_array(t) else (row, column)
        return None

    def _express_mean(self, t: Expr) -> Expr:
        if form := self._split_weighted_form(t):
            body, axes, summed = form
            mean = self._express_polynomial_mean(body, axes)
            for axis in reversed(summed):
                mean = sp.Sum(mean, axis)
            return Each(mean, *axes[: len(axes) - len(summed)]) if is_array(t) else mean
        word = matrix_to_word(t.arg if isinstance(t, sp.Trace) else t) if isinstance(t, sp.Trace | sp.MatMul) else ()
        if len(word) == 2 and word[0] == word[1].T and (x := word[0].base) in self.center and x.cols == 1:
            if isinstance(t, sp.Trace):
                return sp.Sum(self._express_polynomial_mean(Entry(x, I) ** 2, get_axes(x)), *get_axes(x))
            c, n = self.center[x], self._get_generator_index(x)
            d = self._add_moment((n,))
            return self._add_moment((n, n), outer=True) + c * d.T + d * c.T + c * c.T
        if isinstance(t, Each) and len(t.limits) == 1:
            return Each(self._express_polynomial_mean(t.body, get_axes(t)), *t.limits)
        if is_array(t):
            return substitute(t, self.center) + self._add_moment((self._get_generator_index(t),))
        return self._express_polynomial_mean(t)

    def _express_polynomial_mean(self, t: Expr, axes: Axes = ()) -> Expr:
        """Return the mean of a scalar, or of the general entry of an array with these `axes`."""
        deltas: dict[int, Expr] = {}

        def add_generator(g: Expr) -> Expr:
            delta = deltas.setdefault(self._get_generator_index(Each(g, *axes) if axes else g), sp.Dummy())
            if isinstance(g, WEIGHT):
                return delta
            at_center = substitute(g, self.center)
            return at_center * (1 + delta) if self.is_relative(g) else at_center + delta

        def shift_to_center(e: Expr) -> Expr:
            if not depends_on(e, self.center):
                return e
            if e.is_Add:
                return sp.Add(*map(shift_to_center, e.args))
            if isinstance(e, sp.cosh | sp.sinh) and {sp.cosh(*e.args), sp.sinh(*e.args)} <= {*self.family.statistics}:
                return shift_to_center(e.rewrite(sp.exp))  # far from 0 the pair differs by less than its rounding
            if e.is_Mul:
                constants, varying = sp.sift(e.args, lambda factor: not depends_on(factor, self.center), binary=True)
                groups = sp.sift(varying, lambda factor: frozenset(factor.free_symbols & {*self.center, I, J}))
                return sp.Mul(*constants, *(shift_factors(factors, len(groups) > 1) for factors in groups.values()))
            return shift_to_center(e.base) ** e.exp if self._is_expanded_power(e) else add_generator(e)

        def shift_factors(factors: list[Expr], is_mixed: bool) -> Expr:
            """Shift the factors in one variable. Multiplied out, those of a product such as x²·(1/x) would cancel."""
            if is_mixed and all(map(self._has_positive_base, factors)):
                return add_generator(WEIGHT(sp.Mul(*factors)))
            return shift_to_center(factors[0]) if len(factors) == 1 else add_generator(sp.Mul(*factors))

        # A power of a difference, as (x − m)² for a known m, is small already.
        body = add_generator(t) if t.is_Pow and t.base.is_Add else shift_to_center(t)
        order, mean = sorted(deltas), sp.S.Zero
        for powers, c in _list_terms(body, [deltas[n] for n in order]):
            factors = tuple(n for n, power in zip(order, powers, strict=True) for _ in range(power))
            moment = self._add_moment(factors) if factors else sp.S.One
            if len(factors) == 1 and factors[0] in self.weights:  # as in a statistic of its own, so that the two cancel
                moment = self._express_mean(self.weights[factors[0]])
            mean += c * get_entry(moment)
        return mean

    def _is_expanded_power(self, e: Expr) -> bool:
        """The moments of a high power cancel one another, but far from 0 it is collinear with any lower power."""
        if not (e.is_Pow and e.exp.is_Integer and e.exp > 1):
            return False
        return e.exp <= MAX_LONE_POWER or any(e.base**n in self.family.statistics for n in (e.exp - 1, e.exp - 2))

    def _has_positive_base(self, factor: Expr) -> bool:
        base = factor.as_base_exp()[0]
        return not factor.has(WEIGHT) and self.family.context.infer_sign(base) == 1

    def is_relative(self, g: Expr) -> bool:
        """Return whether δ is g(x)/g(center) − 1, because g is positive and may overflow where that does not."""
        if isinstance(g, Each):
            return self.is_relative(g.body)
        if not g.is_Pow or g.exp.is_Number or depends_on(g.exp, self.center):
            return isinstance(g, sp.exp)
        domain = self.family.spec.variables.get(g.base.args[0] if isinstance(g.base, Entry) else g.base)
        return bool(
            domain and domain.entry.contains(sp.S.Zero) == sp.false and self.family.context.infer_sign(g.base) == 1
        )

    def list_differences(self, stable: bool) -> list[Expr]:
        """Return g(x) − g(center) for each generator; if `stable`, without the subtraction."""
        if not self.center:
            return self.generators

        differences = CenterDifferences(self.center, self.family.context)

        def compute_difference(g: Expr) -> Expr:
            if g.has(WEIGHT):
                return _unmark_weight(g)
            if self.is_relative(g):
                return differences.compute_ratio_less_one(g)
            return differences.compute_delta(g) if stable else differences.subtract_center(g)

        return list(map(compute_difference, self.generators))

    @property
    def context(self) -> Context:
        """The center is a point of the support."""
        ctx = self.family.dual_context
        return ctx.extend(definitions={c: x for x, c in self.center.items()})

    def express_in_moments(self, expr: Expr) -> Expr:
        """Return an expression in μ in terms of the center and the moments, with the powers of the center cancelled."""
        ctx = self.context

        def cancel_powers(e: Expr) -> Expr:
            if isinstance(e, sp.MatAdd | sp.Trace):
                return to_normal_form(e, ctx)
            if not e.args or isinstance(e, sp.MatrixSymbol):
                return e
            e = (
                e.func(*map(cancel_powers, e.args), evaluate=False)
                if isinstance(e, sp.log | sp.Mod)
                else e.func(*map(cancel_powers, e.args))
            )
            return (
                min(e, expand_products(to_normal_form(e, ctx) if e.has(sp.Sum) else e), key=count_nodes)
                if e.is_Add and not e.has(sp.core.function.AppliedUndef)
                else e
            )

        return cancel_powers(substitute(expr, dict(zip(self.family.mus, self.means, strict=True))))


def _unmark_weight(g: Expr) -> Expr:
    return g.replace(WEIGHT, lambda argument: argument)


def _list_terms(body: Expr, deltas: list[Expr]) -> list[tuple[tuple[int, ...], Expr]]:
    terms = collect_coefficients(body, lambda e: depends_on(e, deltas))
    return sorted((tuple(int(atom.as_powers_dict().get(d, 0)) for d in deltas), c) for atom, c in terms.items())
