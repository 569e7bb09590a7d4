"""Reduce a module to some of its functions and the definitions that they reach."""

import ast
import symtable
from collections.abc import Sequence

from expfam_sym.compiler.linker import format_import, list_primitive_names
from expfam_sym.errors import InvalidSpec


def _list_bound_names(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _list_used_names(source: str) -> set[str]:
    """Return the global names that a statement reads. A kernel's local `mean` is not the module's function."""
    tables, names = [symtable.symtable(source, "module", "exec")], list_primitive_names(source)
    for table in tables:
        tables += table.get_children()
        names |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return names


def _select_import(statement: ast.Import | ast.ImportFrom, reached: set[str]) -> str:
    if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
        return ast.unparse(statement)
    aliases = [alias for alias in statement.names if (alias.asname or alias.name.partition(".")[0]) in reached]
    if isinstance(statement, ast.Import) or not aliases:
        return ast.unparse(statement) * bool(aliases)
    return format_import(statement.module or "", list(map(ast.unparse, aliases)))


def select_functions(body: str, function_names: Sequence[str]) -> str:
    """Return the text of a module, without its header, that exports only `function_names`."""
    lines, statements = body.split("\n"), ast.parse(body).body
    (exports,) = (s for s in statements if isinstance(s, ast.Assign) and _list_bound_names(s) == {"__all__"})
    available = ast.literal_eval(exports.value)
    if unknown := [name for name in function_names if name not in available]:
        raise InvalidSpec(f"--functions: this family's module has no {unknown[0]!r}; it has {', '.join(available)}")
    # Each statement keeps the blank lines and the comments above it.
    starts = [0, *(statement.end_lineno for statement in statements)]
    texts = {s: "\n".join(lines[start : s.end_lineno]) for s, start in zip(statements, starts, strict=False)}
    definitions = {s: _list_bound_names(s) for s in statements if not isinstance(s, ast.Import | ast.ImportFrom)}
    reached, pending = set[str](), set(function_names)
    while pending:
        reached |= pending
        used = (_list_used_names(texts[s]) for s, names in definitions.items() if names & pending)
        pending = set[str]().union(*used) - reached
    texts[exports] = "\n__all__ = [" + ", ".join(f'"{name}"' for name in sorted(set(function_names))) + "]"
    selected, separator = [], ""
    for statement, text in texts.items():
        if isinstance(statement, ast.Import | ast.ImportFrom):
            separator = separator or "\n" * text.startswith("\n")
            if line := _select_import(statement, reached):
                selected.append(separator + line)
                separator = ""
        elif statement is exports or definitions[statement] & reached:
            selected.append(text)
    return "\n".join(selected) + "\n"
