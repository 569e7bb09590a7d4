"""The pipeline from a density to its canonical form."""

from dataclasses import replace

import sympy as sp

from expfam_sym.derivation.cases import expand_log_density, merge_mass_point_cases
from expfam_sym.derivation.change_of_variable import integrate_scalar
from expfam_sym.derivation.convention import apply_chosen_form, assign_constant, tilt_spec
from expfam_sym.derivation.convergence import (
    find_convergence_conditions,
    get_margin,
    make_positive_condition,
    restate_condition,
)
from expfam_sym.derivation.family import Block, Family
from expfam_sym.derivation.identify import (
    check_identifiability,
    find_symmetric_parameters,
    is_minimal,
    is_symmetric_statistic,
)
from expfam_sym.derivation.naming import choose_unused_name, number_names
from expfam_sym.derivation.obstruction import find_obstruction, find_parameter_bounds
from expfam_sym.derivation.reduction.natural_space import find_convergence_margins
from expfam_sym.derivation.separate import Split, separate_log_density
from expfam_sym.derivation.spaces import is_real_on_natural_space, list_range_conditions
from expfam_sym.derivation.steps import Step, list_solution_steps, make_text
from expfam_sym.errors import InvalidSpec, Undecided
from expfam_sym.parsing.model import Spec
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import Entry, Expr, Symmetric, depends_on, is_array, make_scalar
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import REALS, Counts, Interval, Mixed, Power, list_points
from expfam_sym.symbolic.entries import expand_into_entries
from expfam_sym.symbolic.evaluate import are_close
from expfam_sym.symbolic.normal_form import to_normal_form
from expfam_sym.symbolic.rational import complete_squares, count_nodes
from expfam_sym.symbolic.simplify import exponentiate_expression, rationalize_denominator, simplify_expression
from expfam_sym.symbolic.solve import ROUND_TRIP_TOLERANCE, Solution, solve_system

MAX_EXPANDED_ENTRIES = 120  # in all arrays together, for a density to be expanded into entries
_SHORT_FORMULA_SIZE = 30  # nodes; for a longer A, other routes are tried too
THETA_NAMES = "theta eta theta_natural eta_of_T"
MU_NAMES = "mu m tau m_of_T"


def derive_family(spec: Spec) -> Family:
    """Derive the canonical form of the density of `spec`. Its mass is taken to be 1 unless `spec.normalize` is set.

    Raises `NotExponentialFamily` with a proposed obstruction, `InvalidSpec` or `Undecided`. Nothing is verified here.
    """
    generated = not spec.parameters
    spec = tilt_spec(spec) if generated else spec
    ctx = make_context(spec)
    log_kernel = expand_log_density(spec.density, spec, ctx)
    split = Split() if find_parameter_bounds(spec) else _separate_minimally(log_kernel, spec, ctx)
    if split.mixed or find_parameter_bounds(spec):
        raise find_obstruction(spec, log_kernel, split.mixed, ctx).make_error()
    split = _apply_convention(split, log_kernel, spec, ctx)
    family = _make_family(split, log_kernel, spec, ctx, generated)
    family = _add_natural_space(family, generated)
    family, solution = _add_inverse(family)
    family = _add_log_partition(family, solution)
    blocks = tuple(replace(block, statistic=complete_squares(block.statistic)) for block in family.blocks)
    log_carrier = complete_squares(merge_mass_point_cases(family.log_carrier, spec, family.context))
    family = replace(family, blocks=blocks, log_carrier=log_carrier)
    return replace(family, steps=_list_steps(family, solution))


def make_context(spec: Spec) -> Context:
    """Return the context of `spec`. Inner products are sums over an index if the density uses one."""
    has_index = any(not e.args[1].is_Integer for e in spec.density.atoms(Entry))
    return Context(spec.domains, indexed=has_index and not spec.density.has(Symmetric))


def _separate_minimally(log_kernel: Expr, spec: Spec, ctx: Context) -> Split:
    """Separate in whole arrays if that gives a minimal T; otherwise, if the sizes are numbers, entry by entry."""
    shifts = _find_known_shifts(spec)
    centered = to_normal_form(substitute(log_kernel, {x: x - center for x, center in shifts.items()}), ctx)
    split = separate_log_density(centered, spec, ctx)
    has_arrays = any(map(is_array, split.statistics))
    if not split.mixed and (not has_arrays or is_minimal(split.statistics, split.natural, spec, ctx)):
        inverse_shifts = {x: x + center for x, center in shifts.items()}
        statistics = tuple(substitute(t, inverse_shifts) for t in split.statistics)
        return replace(split, statistics=statistics, log_carrier=substitute(split.log_carrier, inverse_shifts))
    entry_counts = [sp.prod(domain.shape) for domain in spec.domains.values() if domain.shape]
    if entry_counts and not spec.sizes and sum(entry_counts) <= MAX_EXPANDED_ENTRIES:
        return separate_log_density(to_normal_form(expand_into_entries(log_kernel), ctx), spec, ctx)
    if not split.mixed:
        raise Undecided(
            "the entries of the array statistics or of θ are linearly dependent, and no smaller array was found "
            "to replace them; with small numbers for the sizes, the density is taken entry by entry"
        )
    return split


def _find_known_shifts(spec: Spec) -> dict[Expr, Expr]:
    """Return the known c of each real array x that occurs as x + c, which then stays unexpanded in T."""
    shifts = {}
    for x, domain in spec.variables.items():
        sums = [e for e in spec.density.atoms(sp.MatAdd) if x in e.args and not depends_on(e, spec.parameters)]
        if sums and isinstance(domain, Power) and domain.base == REALS:
            shifts[x] = sp.MatAdd(*(term for term in min(sums, key=str).args if term != x))
    return shifts


def _apply_convention(split: Split, log_kernel: Expr, spec: Spec, ctx: Context) -> Split:
    if not split.statistics:
        raise InvalidSpec("the parameters cancel from the density, so it is a single distribution and not a family")
    return apply_chosen_form(split, log_kernel, spec, ctx) if spec.statistics or spec.carrier is not None else split


def _make_block_symbols(preferred_names: str, statistics: tuple[Expr, ...], spec: Spec, ctx: Context) -> list[Expr]:
    """Return a symbol with the shape of each statistic, under the first name that `spec` does not use."""

    def make_symbol(name: str, t: Expr) -> Expr:
        if not is_array(t):
            return make_scalar(name)
        return Symmetric(name, *t.shape) if is_symmetric_statistic(t, ctx) else sp.MatrixSymbol(name, *t.shape)

    return list(
        map(make_symbol, number_names(choose_unused_name(preferred_names, spec.names), len(statistics)), statistics)
    )


def _make_family(split: Split, log_kernel: Expr, spec: Spec, ctx: Context, generated: bool) -> Family:
    thetas = list(split.natural) if generated else _make_block_symbols(THETA_NAMES, split.statistics, spec, ctx)
    mus = _make_block_symbols(MU_NAMES, split.statistics, spec, ctx)
    blocks = tuple(map(Block, split.statistics, thetas, mus, split.natural))
    return Family(spec, _define_thetas(ctx, blocks), blocks, log_kernel, split.log_carrier, split.remainder)


def _define_thetas(ctx: Context, blocks: tuple[Block, ...]) -> Context:
    return ctx.extend(definitions={b.theta: b.natural for b in blocks if b.theta != b.natural})


def _add_natural_space(family: Family, generated: bool) -> Family:
    """Find where Z is finite. A kernel keeps only the parameters for which it is."""
    spec, ctx = family.spec, family.context
    (x, domain), *others = spec.variables.items()
    space = None
    if all(isinstance(d, Counts) or list_points(d.entry) for d in spec.variables.values()):
        space = ()
    elif not others and not domain.shape:
        space = find_convergence_conditions(family.statistics, family.thetas, family.log_carrier, x, domain, ctx)
    if space is None and _is_bounded(sp.Tuple(*family.statistics, family.log_carrier), spec):
        space = ()
    if space is None and family.integral:
        space = tuple(c for c in family.integral.conditions if c is sp.false or depends_on(c, family.thetas))
    if space is None:
        margins = find_convergence_margins(family.carrier * sp.exp(family.exponent), spec.variables, spec.known)
        space = None if margins is None else tuple(make_positive_condition(margin, ctx) for margin in margins)
    if not spec.normalize:
        return replace(family, natural_space=space)
    operation = "sum" if spec.discrete else "integral"
    message = f"the kernel has no finite {operation} over its support, for any value of the parameters"
    if space and sp.false in space:
        raise InvalidSpec(message)
    theta_conditions: tuple[Expr, ...] = space or ()
    parameter_conditions = [
        restate_condition(c, substitute(get_margin(c), family.to_classical), ctx) for c in theta_conditions
    ]
    conditions = tuple(
        c
        for c in parameter_conditions
        if c is not sp.true and (ctx.infer_sign(get_margin(c)) != 1 or not all(ctx.evaluate_samples(c)))
    )
    if generated:
        spec, conditions = _narrow_domains(spec, conditions)
    base = make_context(spec).with_conditions(conditions)
    if sp.false in conditions or len(base.sample_points) < 4:
        raise InvalidSpec(f"{message}: it needs {' and '.join(map(to_text, conditions))}")
    if conditions or generated:
        # Signs were sampled before the conditions were known; they hold on the smaller set too.
        family = replace(family, spec=spec, context=_define_thetas(base, family.blocks))
    return replace(family, natural_space=space, conditions=conditions)


def _is_bounded(expr: Expr, spec: Spec) -> bool:
    """Return True if the support is bounded and `expr` is an entire function of the variables."""
    bounds = (bound for domain in spec.variables.values() for bound in (domain.entry.lo, domain.entry.hi))
    calls = (node for node in expr.atoms(sp.Function, sp.Pow, sp.MatPow) if depends_on(node, spec.variables))
    return not any(bound.is_infinite for bound in bounds) and all(
        isinstance(node, sp.exp | sp.sin | sp.cos | sp.sinh | sp.cosh)
        or (isinstance(node, sp.Pow | sp.MatPow) and node.exp.is_Integer and node.exp > 0)
        for node in calls
    )


def _narrow_domains(spec: Spec, conditions: tuple[Expr, ...]) -> tuple[Spec, tuple[Expr, ...]]:
    """Move each bound on a single parameter into its domain."""
    parameters, remaining = dict(spec.parameters), []
    for c in conditions:
        old = parameters.get(c.args[0]) if isinstance(c, sp.Lt | sp.Gt) and c.args[1].is_number else None
        if isinstance(old, Interval):
            new = replace(old, hi=min(old.hi, c.rhs)) if isinstance(c, sp.Lt) else replace(old, lo=max(old.lo, c.rhs))
            parameters[c.lhs] = new
            if new.entry.lo >= new.entry.hi:
                return spec, (sp.false,)
        else:
            remaining.append(c)
    return replace(spec, parameters=parameters), tuple(remaining)


def _add_inverse(family: Family) -> tuple[Family, Solution]:
    """Solve θ for the parameters, and find whether the family is curved and which parameters θ leaves open."""
    spec, ctx = family.spec, family.context
    parameters = list(spec.parameters)
    if family.natural == family.thetas:
        return replace(family, inverse={p: p for p in parameters}), Solution({p: p for p in parameters})
    solution = solve_system(list(zip(family.natural, family.thetas, strict=True)), parameters, ctx)
    identifiability = check_identifiability(family.statistics, family.natural, spec, ctx)
    if identifiability is None and solution.free:
        raise Undecided("θ could not be inverted, and the parameters have too many entries to count its directions")
    is_full, unidentified = identifiability or (not solution.remaining_equations, [])
    if solution.ambiguous and not all(
        _agree_at_samples(substitute(e, solution.values), e, ctx, 8) for e in family.natural
    ):
        solution = Solution(free=parameters)
    if not unidentified and (solution.ambiguous or solution.free):
        unidentified = [p for p, e in solution.values.items() if not _agree_at_samples(e, p, ctx, 10)]
        # The second solution may lie beyond the samples. With an equation left over, it need not satisfy that one.
        unidentified = unidentified or [p for p in solution.ambiguous if not solution.remaining_equations]
    unidentified = unidentified or find_symmetric_parameters(family.natural, spec, ctx)
    constraints = tuple(
        equation
        for lhs, rhs in solution.remaining_equations
        if not depends_on(lhs, parameters)
        for equation in _equate_sides(rhs, lhs)
    )
    inverse = None if solution.free or unidentified else {p: solution.values[p] for p in parameters}
    family = replace(family, curved=not is_full, constraints=() if is_full else constraints)
    inverse_range = list_range_conditions(solution, ctx) if inverse and is_full else ()
    return replace(family, unidentifiable=tuple(unidentified), inverse=inverse, inverse_range=inverse_range), solution


def _equate_sides(left: Expr, right: Expr) -> list[Expr]:
    """Return equations for `left` = `right`. Two angles are equal only up to whole turns."""
    pairs = [(f(left), f(right)) for f in (sp.cos, sp.sin)] if isinstance(left, sp.atan2) else [(left, right)]
    return [sp.Eq(*pair, evaluate=False) for pair in pairs]


def _agree_at_samples(left: Expr, right: Expr, ctx: Context, count: int) -> bool:
    """Return True if `left` and `right` agree at the first `count` sample points."""
    return all(
        are_close(a, b, ROUND_TRIP_TOLERANCE)
        for a, b in zip(ctx.evaluate_samples(left, count), ctx.evaluate_samples(right, count), strict=True)
    )


def _add_log_partition(family: Family, solution: Solution) -> Family:
    """Find A by substituting the inverse map into the offset or, for a kernel or a curve, by integration."""
    spec, ctx = family.spec, family.context
    candidates = []
    if not spec.normalize and not family.curved:
        # atan(tan θ) is θ only where the parameters reach, so an angle is replaced before its argument is.
        equations = (equation for _, steps in solution.steps for equation in steps)
        angles = {lhs: rhs for lhs, rhs in equations if isinstance(lhs, sp.asin | sp.acos | sp.atan)}
        substituted = simplify_expression(substitute(family.offset.xreplace(angles), solution.values), ctx)
        candidates += [] if depends_on(substituted, set(spec.parameters) - set(family.thetas)) else [substituted]
        if candidates and count_nodes(substituted) > _SHORT_FORMULA_SIZE and family.inverse:
            # Expanding the logarithm of a long quotient can make it longer.
            candidates += [substitute(family.offset, family.inverse), rationalize_denominator(substituted, ctx)]
    candidates = [formula for formula in candidates if is_real_on_natural_space(formula, family)]
    if (not candidates or count_nodes(candidates[0]) > 2 * _SHORT_FORMULA_SIZE) and family.integral:
        candidates.append(simplify_expression(family.integral.log_value, ctx))
    if family.integral and any(isinstance(domain, Mixed) for domain in spec.variables.values()):
        # The sum of the components' masses is more readable than its normal form.
        ((x, domain),) = spec.variables.items()
        integral = integrate_scalar(family.exponent + family.log_carrier, x, domain, ctx)
        candidates += [integral.log_value] if integral else []
    log_partition = min(candidates, key=count_nodes, default=None)
    remainder = family.offset
    if spec.normalize:
        remainder = log_partition and simplify_expression(substitute(log_partition, family.to_classical), ctx)
    family = replace(family, log_partition=log_partition, remainder=remainder)
    return family if spec.carrier is not None else assign_constant(family)


def _list_steps(family: Family, solution: Solution) -> tuple[Step, ...]:
    spec, ctx = family.spec, family.context
    x = sp.Tuple(*spec.variables) if len(spec.variables) > 1 else next(iter(spec.variables))
    log_density = expand_log_density(spec.density, spec, replace(ctx, expanding=False))
    reason = make_text("steps.log")
    steps = [Step("log", reason, sp.log(spec.density, evaluate=False), log_density, family.conditions)]
    products = [_make_display_product(b.natural, b.statistic) for b in family.blocks]
    rest = [summand for summand in (family.log_carrier, -family.offset) if summand != 0]
    collected_form = sp.Add(*products, *(t for summand in rest for t in sp.Add.make_args(summand)), evaluate=False)
    steps.append(Step("collect", make_text("steps.collect", variable=x), log_density, collected_form))
    if spec.normalize and family.log_partition is not None:
        mass = exponentiate_expression(family.remainder - family.offset, ctx)
        reason = make_text("steps.normalise")
        steps.append(Step("normalise", reason, family.sum_over_support(spec.density), mass, family.conditions))
    if family.inverse is not None:
        steps += list_solution_steps("invert", solution, ctx)
    if family.log_partition is not None:
        steps.append(_make_log_partition_step(family, x))
    return tuple(step for step in steps if step.before != step.after)


def _make_log_partition_step(family: Family, x: Expr) -> Step:
    if family.curved:
        text = make_text("steps.log_partition_off_curve")
        before = family.log_partition_integral
    else:
        text = make_text("steps.log_partition", variable=x)
        before = family.remainder
    return Step("log_partition", text, before, family.log_partition, family.natural_space or ())


def _make_display_product(natural: Expr, statistic: Expr) -> Expr:
    """Return ⟨θ, T⟩ for display, with its two factors unevaluated."""
    if is_array(natural):
        left = natural if isinstance(natural, Symmetric) else sp.Transpose(natural)
        return sp.Trace(sp.MatMul(left, statistic))
    return statistic if natural == 1 else sp.Mul(natural, statistic, evaluate=False)
