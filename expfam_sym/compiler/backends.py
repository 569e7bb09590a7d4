"""A family's module for JAX or PyTorch: NumPy's formulas and signatures, with NumPy's functions kept for the host."""

from collections.abc import Sequence

from expfam_sym.compiler.formula import list_names
from expfam_sym.compiler.module import PUBLIC_FUNCTIONS, assemble_module, create_context, define_numpy_functions
from expfam_sym.compiler.templates import render_template
from expfam_sym.compiler.traced_calls import TracedCalls
from expfam_sym.compiler.traced_classical import define_classical_functions
from expfam_sym.compiler.traced_context import TracedContext
from expfam_sym.compiler.traced_distribution import define_constrain_natural, describe_distribution_class
from expfam_sym.compiler.traced_natural import NaturalFunctions
from expfam_sym.compiler.traced_tails import define_tail_functions
from expfam_sym.compiler.traced_writer import TracedWriter
from expfam_sym.derivation.family import Family
from expfam_sym.errors import InvalidSpec
from expfam_sym.ir.layout import format_tuple
from expfam_sym.ir.printer import format_definition
from expfam_sym.ir.targets import TRACED, TRACED_MASK

FRAMEWORKS = {"jax": "JAX", "torch": "PyTorch"}
# These take a random generator, or raise on bad data, so they are not compiled as one unit.
UNCOMPILED_FUNCTIONS = ("sample", "fit")


def _format_wrappers(calls: TracedCalls, functions: Sequence[str]) -> str:
    """Return the statements that rebind each function to its compilable form."""
    lines = []
    for name in functions:
        if name in UNCOMPILED_FUNCTIONS:
            lines.append(f"{name} = _Framework.keep_precision({name})")
            continue
        static = [f'"{size}"' for size in list_names(calls.plan.spec.sizes) if size in calls.keywords[name]]
        lines.append(
            f"{name} = _Framework.wrap_public_function({', '.join([name, *[format_tuple(static)] * bool(static)])})"
        )
    return "\n".join(lines + ["logpmf, pmf = logpdf, pdf"] * calls.plan.spec.discrete)


def generate_traced_body(family: Family, backend: str) -> tuple[str, tuple[str, ...]]:
    """Return a framework's module without its header, and the limitations that the header has to list."""
    if backend not in FRAMEWORKS:
        raise InvalidSpec(f"there is no back end {backend!r}; choose from numpy, numba, {', '.join(FRAMEWORKS)}")
    context = create_context(family, TracedWriter, prefix="_numpy_")
    host, tails = context.calls, define_numpy_functions(context)
    key = "JAX key" if backend == "jax" else "torch.Generator"
    doc = f"Random draws; `size` is as in NumPy, and `rng` is a {key} or a seed."
    host.signatures["sample"] = host.signatures["sample"]._replace(doc=doc)
    calls = TracedCalls(host.plan, host=host)
    traced = TracedContext(calls, context.integration, context.solvers, context.divergences, tails)
    define_classical_functions(traced)
    NaturalFunctions(traced).define_functions()
    define_tail_functions(traced)
    define_constrain_natural(traced)
    distribution_class = render_template("traced_distribution.py.j2", **describe_distribution_class(traced, backend))
    public = {
        name: calls.functions.pop(name) for name in (*PUBLIC_FUNCTIONS, "constrain_natural") if name in calls.functions
    }
    accumulator = host.functions.pop("Accumulator")
    footer = [_format_wrappers(calls, list(public)), distribution_class.strip(), accumulator]
    optional = {host.get_python_name(name): text for name, text in host.functions.items()}
    optional |= calls.functions
    optional |= {name: format_definition(d, TRACED, TRACED_MASK) for name, d in host.plan.writer.definitions.items()}
    class_names = ["Accumulator", "Distribution" if backend == "torch" else "make_numpyro_distribution"]
    unimplemented = [name for name, text in public.items() if "\n    raise NotImplementedError" in text]
    body = assemble_module(context, public, class_names, footer, optional, backend)
    return body, _list_limitations(calls, FRAMEWORKS[backend], unimplemented)


def _list_limitations(calls: TracedCalls, framework: str, unimplemented: Sequence[str]) -> tuple[str, ...]:
    def format_list(functions: Sequence[str]) -> str:
        return ", ".join(dict.fromkeys(functions))

    sampler = [] if calls.generators or "sample" in unimplemented else ["sample"]
    primitives = [f"the function {name}" for name in sorted(calls.host_primitives)]
    differenced = [*calls.differenced_functions, *primitives]
    notes = [
        f"the formulas were audited in NumPy, not in {framework}. There a result is nan if its error bound exceeds "
        "1e-8 in float64 or 1e-3 in float32, relative to 1 + its magnitude",
        f"NumPy on the host computes {format_list([*calls.host_functions, *sampler, 'fit', *primitives])}",
        f"finite differences, good to about 1e-7, give the derivatives of {format_list(differenced)}"
        * bool(differenced),
        "there is no derivative of sample" * bool(sampler and not calls.has_implicit_sampler),
        f"NotImplementedError is raised by {format_list(unimplemented)}" * bool(unimplemented),
    ]
    return tuple(filter(None, notes))
