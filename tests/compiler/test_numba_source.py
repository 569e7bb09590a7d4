"""The text of numba modules, which is generated without numba."""

import ast
import builtins
import symtable
from collections import Counter

import pytest

from expfam_sym.compiler.linker import _list_kernel_paths
from expfam_sym.compiler.numba_module import generate_numba_body

from support.families import load_family


def list_defined_names(source):
    statements = ast.parse(source).body
    targets = [node.targets[0] for node in statements if isinstance(node, ast.Assign)]
    return [node.name for node in statements if hasattr(node, "name")] + list(map(ast.unparse, targets))


def test_vector_kernels_hide_none_of_numpy():
    paths = _list_kernel_paths("numba")
    counts = Counter(name for path in paths for name in {path.name, *list_defined_names(path.read_text("utf-8"))})
    assert [name for name, count in counts.items() if count > 1] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "compiled", "in_numpy"),
    [
        ("gamma", "logpdf cdf kl fisher", "from_mean ppf fit"),
        ("poisson", "logpdf sf from_mean dual_bregman", "entropy"),
        ("von_mises", "logpdf entropy kl", "cdf"),
        ("bivariate_normal", "logpdf mean", "sample"),
        ("zeta", "statistics", "logpdf log_partition"),
        ("quartic", "to_natural", "logpdf log_partition"),
        ("dirichlet", "", "logpdf to_natural"),
    ],
)
def test_header_lists_what_is_compiled_and_every_name_is_defined(name, compiled, in_numpy):
    body, notes = generate_numba_body(load_family(name))
    assert set(in_numpy.split()) <= set(notes[-1].removeprefix("NumPy computes ").split(", "))
    for function in compiled.split():
        assert f"\n{function} = _fuse_function(" in body
        assert function in notes[0]
    tables = [module := symtable.symtable(body, name, "exec")]
    defined = {s.get_name() for s in module.get_symbols() if s.is_assigned() or s.is_imported()} | {
        *vars(builtins),
        "__conditional_annotations__",
    }
    for table in tables:
        tables += table.get_children()
        assert {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()} <= defined
