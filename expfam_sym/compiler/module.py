"""A family's numeric module, as text."""

import re
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata

from expfam_sym.compiler.calls import Calls, format_ranks
from expfam_sym.compiler.distribution import TAIL_FUNCTIONS, select_tail_method
from expfam_sym.compiler.distribution_formulas import TailFormulas
from expfam_sym.compiler.divergences import Divergences
from expfam_sym.compiler.fallback import drop_opaque_normalizer
from expfam_sym.compiler.formula import Writer
from expfam_sym.compiler.functions.classical import define_classical_functions, define_moments
from expfam_sym.compiler.functions.context import FunctionContext
from expfam_sym.compiler.functions.dual import define_dual_functions
from expfam_sym.compiler.functions.fitting import define_accumulator, define_likelihood_functions
from expfam_sym.compiler.functions.integrals import define_integrals
from expfam_sym.compiler.functions.natural import NaturalWriter
from expfam_sym.compiler.functions.sampling import define_sampler
from expfam_sym.compiler.functions.tails import TailWriter, format_distribution_class
from expfam_sym.compiler.info import compute_info, format_info
from expfam_sym.compiler.integration import Integration, SupportKind
from expfam_sym.compiler.linker import Linkage, link_kernels
from expfam_sym.compiler.plan import Plan
from expfam_sym.compiler.solvers import Solvers
from expfam_sym.compiler.templates import render_template
from expfam_sym.derivation.family import Family
from expfam_sym.errors import Undecided
from expfam_sym.ir.layout import format_docstring, format_tuple
from expfam_sym.ir.printer import format_definition
from expfam_sym.symbolic.arrays import Symmetric

# In the order of the file. A module has those that apply to its density.
PUBLIC_FUNCTIONS = (
    *("logpdf", "pdf", *TAIL_FUNCTIONS, "mean", "variance", "entropy", "kl", "sample", "fit"),
    *("to_natural", "from_natural", "statistics", "log_carrier", "in_support"),
    *("log_partition", "partition", "to_mean", "from_mean", "fisher", "cumulants", "dual"),
    *("loss", "bregman", "dual_bregman"),
)
LIKELIHOOD_FUNCTIONS = ("likelihood_derivatives", "expected_information")


def create_context(family: Family, writer_type: type[Writer] = Writer, prefix: str = "") -> FunctionContext:
    family = drop_opaque_normalizer(family)
    plan = Plan(family, writer_type(family.spec))
    integration, divergences = Integration(plan), Divergences(plan)
    if family.remainder is None and integration.kind is None:
        raise Undecided(
            "the normaliser has no closed form, and a module can sum or integrate only over a finite support or "
            "over at most three dimensions, with each size given as a number"
        )
    return FunctionContext(Calls(plan, prefix), integration, divergences, Solvers(plan, divergences))


def define_numpy_functions(context: FunctionContext) -> TailFormulas | None:
    """Store NumPy's functions in `context.calls`. Return the formulas of the tails, if the family has a cdf."""
    thetas = context.plan.thetas
    context.calls.functions["BLOCK_RANKS"] = f"BLOCK_RANKS = {format_ranks(thetas)}"
    context.calls.functions["SYMMETRIC"] = f"SYMMETRIC = {format_tuple([isinstance(t, Symmetric) for t in thetas])}"
    define_integrals(context)
    define_classical_functions(context)
    define_sampler(context)
    if context.family.blocks:
        NaturalWriter(context).define_functions()
        define_dual_functions(context)
        define_accumulator(context)
    tail = select_tail_method(context.family, is_listed=context.integration.kind is SupportKind.LIST)
    if tails := TailFormulas(context.plan, tail) if tail else None:
        TailWriter(context, tails).define_functions()
    define_moments(context)
    return tails


def generate_body(
    family: Family,
    linkage: Linkage = Linkage.STANDALONE,
    backend: str = "numpy",
    rebind_functions: Callable[..., dict[str, str]] = lambda *_: {},
) -> str:
    """Return a module without its header. `rebind_functions` gives statements that replace some functions, by name."""
    context = create_context(family)
    tails, functions = define_numpy_functions(context), context.calls.functions
    define_likelihood_functions(context)
    public = {name: functions.pop(name) for name in (*PUBLIC_FUNCTIONS, *LIKELIHOOD_FUNCTIONS) if name in functions}
    rebound = rebind_functions(context, tails, list(public))
    classes = {"Distribution": format_distribution_class(context, tails, list(public))}
    classes |= {"Accumulator": functions.pop("Accumulator")} if family.blocks else {}
    footer = ["\n".join(rebound.values()), *classes.values(), _format_chunked_wrappers(context, rebound)]
    private = functions | {name: format_definition(d) for name, d in context.plan.writer.definitions.items()}
    info = format_info(compute_info(context.family))
    return assemble_module(context, public, list(classes), footer, private, backend, linkage, info)


def _format_chunked_wrappers(context: FunctionContext, rebound: Mapping[str, str]) -> str:
    """Return the statements that bound the memory of the functions that hold whole arrays between their passes."""
    plan, count = context.plan, len(context.plan.thetas)
    if not context.is_scalar or not count:
        return ""
    functions = ["fisher"] * (count > 2) + ["dual", "dual_bregman"] * (not plan.closed)
    lines = "".join(f"\n{name} = _apply_in_chunks({name}, {count})" for name in functions if name not in rebound)
    return lines and "# These make several passes. Taking a chunk at a time bounds their memory." + lines


def assemble_module(
    context: FunctionContext,
    public: Mapping[str, str],
    class_names: Sequence[str],
    footer: Sequence[str],
    private: Mapping[str, str],
    backend: str = "numpy",
    linkage: Linkage = Linkage.STANDALONE,
    info: str = "",
) -> str:
    """Return the `public` functions and all that they reach. The `footer` goes last, after its base classes."""
    head = render_template(
        "module.py.j2",
        exported=[*public, *class_names, "Parameters", *["logpmf", "pmf"] * context.spec.discrete],
        info=info,
        parameters=context.parameter_names,
        public=public.values(),
        is_discrete=context.spec.discrete,
    )
    return link_module(head, footer, private, backend, linkage)


def link_module(head: str, footer: Sequence[str], private: Mapping[str, str], backend: str, linkage: Linkage) -> str:
    imports, definitions, kernels = link_kernels("\n".join([head, *footer]), private, backend, linkage)
    # A definition with a decorator from the kernels has to follow them.
    decorated = [text for text in definitions if text.startswith("@_")]
    has_titles = linkage is not Linkage.MINIMAL
    sections = [
        "from __future__ import annotations\n\n" + "\n".join(imports).strip() + "\n\n" + head.strip(),
        *["# This family's formulas. Each returns a value and a bound on its rounding error."] * has_titles,
        *(text for text in definitions if text not in decorated),
        *["# General numerical methods."] * (has_titles and bool(kernels)),
        *kernels,
        *decorated,
        *filter(None, footer),
    ]
    return re.sub(r"[ ]+\n", "\n", "\n\n\n".join(sections)) + "\n"


def generate_source(family: Family, command: str = "", misses: Sequence[str] = ()) -> str:
    return add_header(generate_body(family), family, command, misses)


def get_generator_version() -> str:
    return metadata.version("expfam-sym")


def add_header(
    body: str, family: Family, command: str, misses: Sequence[str], limits: Sequence[str] = (), is_brief: bool = False
) -> str:
    """Return a whole module. `command` rebuilds it, `misses` are its known inaccuracies, `limits` its back end's."""
    family, options = drop_opaque_normalizer(family), {"misses": misses, "limits": limits, "is_brief": is_brief}
    header = render_template("header.txt.j2", family=family, spec=family.spec, command=command, **options)
    return f"# Generated by expfam-sym {get_generator_version()}.\n{format_docstring(header.strip(), 0)}\n\n{body}"
