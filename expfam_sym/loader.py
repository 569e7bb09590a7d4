"""Import generated modules so that they, and the results that hold them, can be pickled and copied."""

import importlib
import sys
from types import ModuleType
from typing import Any
lazy import hashlib


class _InMemoryModule(ModuleType):
    """A module with no file, which is pickled as its source."""

    _load_arguments: tuple[str, str]

    def __reduce__(self) -> tuple[Any, ...]:
        return load_module, self._load_arguments


class _ImportedModule(ModuleType):
    """A module that is pickled as its name, as functions and classes are."""

    def __reduce__(self) -> tuple[Any, ...]:
        return import_module, (self.__name__,)


def load_module(source: str, name: str) -> ModuleType:
    """Import the generated `source` of the family `name`. The same source gives the same module."""
    module_name = f"expfam_{name}_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    if module_name not in sys.modules:
        # Dataclasses and pickle look a class's module up in `sys.modules`.
        module = sys.modules[module_name] = _InMemoryModule(module_name)
        module._load_arguments = (source, name)
        try:
            exec(compile(source, f"<{name}.py>", "exec"), vars(module))
        except BaseException:
            del sys.modules[module_name]
            raise
    return sys.modules[module_name]


def import_module(module_name: str) -> ModuleType:
    """Import a generated module from its file."""
    return make_picklable(importlib.import_module(module_name))


def make_picklable(module: ModuleType) -> ModuleType:
    """Return `module`, which from now on is pickled by name unless it already has a way."""
    if type(module) is ModuleType:
        module.__class__ = _ImportedModule
    return module
