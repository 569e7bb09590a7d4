"""Give a module the kernel definitions that it reaches, and no others: as copies, or as imports."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

from expfam_sym.compiler.specialize import fold_constants, remove_unused_members
from expfam_sym.ir.primitives import format_library_kernels

KERNELS = "expfam_sym."
PROSE = re.compile(r'""".*?"""|#[^\n]*|\bfrom [\w.]+ import ', re.DOTALL)
THIRD_PARTY = ("numpy", "scipy", "jax", "torch", "numba", "llvmlite")

# In these files an option is folded to a constant if the module's own code decides it.
SPECIALIZED_FILES = (
    "accumulate",
    "chunks",
    "evaluation",
    "frozen",
    "masks",
    "multiprecision",
    "path",
    "precision",
    "shortcuts",
)
FORMULA_OPTIONS = ("ranks", "output_ranks", "hides_nan")
CLASS_OPTIONS = (
    *("has_core_axes", "outer_products", "relative_factors", "weight_factors", "log_factors", "is_sensitive"),
    *(
        "has_cancelling_factor",
        "subtract_directly",
        "check_support",
        "is_discrete",
        "points",
        "is_uncentered",
    ),
)
# These classes keep only the members that some code names, and the public ones.
PRUNED_CLASSES = (
    "_FloatBackend",
    "_MpmathBackend",
    "_ScalarBackend",
    "_Formula",
    "_SufficientStatistics",
    "_FrozenUnivariate",
)
PUBLIC_MEMBERS = frozenset({"add", "merge", "median", "support", "interval", "moment", "stats", "expect"})
NUMPY_PRIMITIVES = frozenset({"eps", "inf", "log", "log1p", "nan", "number", "pi", "sqrt", "where"})
LOGARITHMIC_PRIMITIVES = NUMPY_PRIMITIVES | {"deviance", "relative", "xlog1py", "xlogy"}
EXPONENTIAL_PRIMITIVES = frozenset({"exp", "expit", "expm1", "log1mexp", "softplus"})


class Linkage(Enum):
    """How a module gets its kernels."""

    STANDALONE = auto()  # copies them, so it needs only NumPy, SciPy and mpmath
    MINIMAL = auto()  # copies them without their tables and their forms for mpmath
    SHARED = auto()  # imports them from `expfam_sym.kernels`


@dataclass(frozen=True)
class Library:
    sources: dict[str, str]  # by name, in an order in which they can run
    imports: dict[str, tuple[str, str]]  # by bound name: its module, and what to import from it
    files: dict[str, str]  # by name: the stem of the file that defines it


def _list_kernel_paths(backend: str) -> list[Path]:
    """Return NumPy's kernels, and those of another back end."""
    package = Path(__file__).parents[1]
    kernels, traced = (sorted((package / name).glob("[a-z]*.py")) for name in ("kernels", "backends"))
    if backend in ("numpy", "numba"):
        return kernels + sorted((package / "backends" / backend).glob("[a-z]*.py"))
    shared = [path for path in traced if not path.stem.startswith("for_") and path.stem != "framework"]
    return kernels + shared + [path for path in traced if path.stem.startswith(f"for_{backend}")]


@cache
def _load_library(backend: str = "numpy") -> Library:
    files: dict[str, dict[str, str]] = {}
    dependencies: dict[str, list[str]] = {}
    imports = {"NamedTuple": ("typing", "NamedTuple"), "ArrayLike": ("numpy.typing", "ArrayLike")}
    for path in _list_kernel_paths(backend):
        text = path.read_text(encoding="utf-8")
        lines = text.split("\n")
        files[path.stem], dependencies[path.stem] = {}, []
        for node in ast.parse(text).body:
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(KERNELS):
                dependencies[path.stem].append((node.module or "").rpartition(".")[2])
            elif isinstance(node, ast.ImportFrom):
                imports |= {alias.name: (node.module or "", alias.name) for alias in node.names}
            elif isinstance(node, ast.Import):
                imports |= {
                    a.asname or a.name: (f"{a.name} as {a.asname}" if a.asname else a.name, "") for a in node.names
                }
            elif not isinstance(node, ast.Expr):
                start = min([node.lineno, *(d.lineno for d in getattr(node, "decorator_list", ()))]) - 1
                while lines[start - 1].startswith("#"):
                    start -= 1
                target = getattr(node, "name", None) or ast.unparse(getattr(node, "target", None) or node.targets[0])  # type: ignore[attr-defined]
                files[path.stem][target] = "\n".join(lines[start : node.end_lineno])
    dependencies["framework"], files["framework"] = [f"for_{backend}"] * (f"for_{backend}" in files), {}
    order = TopologicalSorter(dependencies).static_order()
    sources = {name: source for file in order for name, source in files[file].items()}
    return Library(sources, imports, {name: file for file in files for name in files[file]})


def _list_primitives(code: str) -> set[str]:
    return set(re.findall(r"\b(?:xp|_DOUBLE|_EXTENDED)\.(\w+)", code))


def list_primitive_names(code: str) -> set[str]:
    """Return the definitions that each `xp.name` may stand for: `_name`, `_traced_name` and `_vector_name`."""
    return {prefix + name for name in _list_primitives(code) for prefix in ("_", "_traced_", "_vector_")}


@cache
def _find_references(source: str) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    """Return the names in some code, the definitions of its primitives, and the attributes that it reads."""
    code = PROSE.sub("", source)
    attributes = re.findall(r"(?<!\bnp)(?<!\bmp)(?<!\bmath)\.([A-Za-z_]\w*)", code)
    names = re.findall(r"(?<![\w.])[A-Za-z_]\w*", code)
    return frozenset(names), frozenset(list_primitive_names(code)), frozenset(attributes)


def _decide_features(module_code: str, linkage: Linkage) -> dict[str, bool]:
    """Return the values of `kernels/features.py` for a module's own code."""
    primitives = _list_primitives(module_code)
    is_elementary = not re.search(r"\b(_find_root|_solve_mean_equation|_integrate)\b", module_code)
    return {
        "_HAS_KERNELS": linkage is not Linkage.MINIMAL or not primitives <= NUMPY_PRIMITIVES,
        "_HAS_EXPONENTIALS": not (is_elementary and primitives <= LOGARITHMIC_PRIMITIVES),
        "_HAS_SPECIAL_FUNCTIONS": not (is_elementary and primitives <= LOGARITHMIC_PRIMITIVES | EXPONENTIAL_PRIMITIVES),
        "_HAS_CONSTANTS": ", *, " in module_code or "*,\n" in module_code,
        "_HAS_FAST_KERNELS": linkage is not Linkage.MINIMAL,
    }


def _decide_options(module_code: str) -> dict[str, bool]:
    """Return whether each class option is set, and the options of formulas that none sets."""
    options = {name: False for name in FORMULA_OPTIONS if not re.search(rf"\b{name}=", module_code)}
    return options | {
        name: bool(re.search(rf"(?m)^    (def {name}\(|{name} =)", module_code)) for name in CLASS_OPTIONS
    }


@cache
def _specialize_kernel(source: str, constants: frozenset[tuple[str, bool]], linkage: Linkage) -> str:
    if linkage is Linkage.MINIMAL:
        source = re.sub(r"(?m)^@_primitive\(.*\)$", "@_primitive()", source)
    return fold_constants(source, dict(constants)) if constants else source


def _prune_class(source: str, attributes: frozenset[str]) -> str:
    return remove_unused_members(source, attributes.intersection(re.findall(r"\w+", source)))  # a better cache key


def format_import(module: str, members: list[str]) -> str:
    if not members:
        return f"import {module}"
    line = f"from {module} import {', '.join(members)}"
    return line if len(line) <= 120 else f"from {module} import (\n" + "".join(f"    {m},\n" for m in members) + ")"


def _format_imports(imports: Mapping[str, tuple[str, str]]) -> list[str]:
    members_by_module: dict[str, list[str]] = {}
    # The order of isort: constants, classes, then the rest.
    for name in sorted(imports, key=lambda name: (not name.isupper(), name[0] == "_", name.lower())):
        module, member = imports[name]
        members_by_module.setdefault(module, []).extend([member] * bool(member))
    groups: tuple[list[str], ...] = [], [], []
    for module, members in sorted(members_by_module.items(), key=lambda item: (bool(item[1]), item[0])):
        groups[2 if module.startswith(KERNELS) else module.startswith(THIRD_PARTY)].append(
            format_import(module, members)
        )
    return [line for group in groups if group for line in (*group, "")]


def _join_constants(definitions: list[str]) -> list[str]:
    """Return the definitions, with each run of assignments as one block."""
    blocks: list[str] = []
    for previous, text in zip(["def", *definitions], definitions, strict=False):
        if any(re.search(r"(?m)^(def|class)\b", source) for source in (previous, text)):
            blocks.append(text)
        else:
            blocks[-1] += f"\n{text}"
    return blocks


def link_kernels(
    source_code: str, optional: Mapping[str, str], backend: str = "numpy", linkage: Linkage = Linkage.STANDALONE
) -> tuple[list[str], list[str], list[str]]:
    """Return the import lines, the `optional` definitions and the kernels that `source_code` needs."""
    library, is_shared = _load_library(backend), linkage is Linkage.SHARED
    optional = {**optional, **format_library_kernels()}
    private: list[str] = []
    kernels: dict[str, str] = {}
    while True:  # each round can only add definitions, branches and members
        names, primitives, attributes = (
            frozenset[str]().union(*sets)
            for sets in zip(*map(_find_references, [source_code, *private, *kernels.values()]), strict=True)
        )
        previous, reached = (private, kernels), names if is_shared else names | primitives
        private, kernels = [source for name, source in optional.items() if name in names | primitives], {}
        module_code = PROSE.sub("", "\n".join([source_code, *private]))
        features = _decide_features(module_code, linkage)
        options = _decide_options(module_code)
        options |= (
            {}
            if any("extended=False" in source for source in [*private, *previous[1].values()])
            else {"extended": True}
        )
        for name in (name for name in library.sources if name in reached and name not in optional and not is_shared):
            source, file = library.sources[name], library.files[name]
            constants = features | (options if file in SPECIALIZED_FILES else {})
            source = _specialize_kernel(source, frozenset(c for c in constants.items() if c[0] in source), linkage)
            kernels[name] = _prune_class(source, attributes | PUBLIC_MEMBERS) if name in PRUNED_CLASSES else source
        if previous == (private, kernels):
            break
    imports = dict(library.imports)
    if is_shared:
        imports |= {name: (f"{KERNELS}kernels.{file}", name) for name, file in library.files.items()}
    lines = _format_imports({name: imports[name] for name in reached & imports.keys() - optional.keys()})
    return lines, _join_constants(private), _join_constants(list(kernels.values()))


def list_kernel_names(backend: str) -> set[str]:
    return set(_load_library(backend).sources)
