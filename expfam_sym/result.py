"""What `derive` returns."""

from dataclasses import fields, is_dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Any

import sympy as sp

from expfam_sym import pipeline
from expfam_sym.derivation.questions.interface import CourseQuestions
from expfam_sym.loader import load_module
from expfam_sym.parsing.model import Spec
from expfam_sym.symbolic.arrays import rename_indices
from expfam_sym.verification.claims.outcome import Outcome
from expfam_sym.verification.claims.statements import collect_claim_texts
from expfam_sym.worker import run_with_timeout


class Derivation(CourseQuestions):
    """A verified exponential family. Its attributes are the keys of `expfam derive --json`, as SymPy expressions.

    They are written in the caller's own symbols where there were any, and otherwise in plain ones.
    """

    def __init__(self, spec: Spec, results: dict[str, Any], user_symbols: dict[str, Any], timeout: float) -> None:
        self.spec, self.timeout = spec, timeout
        self._user_symbols = user_symbols
        self._modules: dict[str, ModuleType] = {}
        self._results = {name: self._convert_symbols(value) for name, value in results.items()}

    def _convert_symbols(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._convert_symbols(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._convert_symbols(item) for item in value]
        if is_dataclass(value) and not isinstance(value, type):
            return replace(
                value, **{field.name: self._convert_symbols(getattr(value, field.name)) for field in fields(value)}
            )
        if not isinstance(value, sp.Basic):
            return value
        value = rename_indices(value)
        scalars = (s for s in value.free_symbols if isinstance(s, sp.Symbol) and s not in self.spec.sizes)
        return value.xreplace({s: self._user_symbols.get(s.name, sp.Symbol(s.name)) for s in scalars})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._results:
            raise AttributeError(f"a derivation has no attribute {name!r}")
        return self._results[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._results]

    @cached_property
    def symbols(self) -> dict[str, Any]:
        """The symbols of the results, by name."""
        exprs = sp.Tuple(*self.statistics, *self.natural, self.log_partition_integral, *(self.mean_inverse or ()))
        coordinates = {name: sp.Symbol(name) for name in (*self.theta_names, *self.mu_names)}
        return coordinates | {s.name: s for s in exprs.free_symbols}

    def _answer_question(self, name: str, *arguments: Any) -> Any:
        return self._convert_symbols(run_with_timeout(self.timeout, pipeline.question_job, self.spec, name, arguments))

    def check(self, claims: Any = None) -> Outcome:
        """Check formulas for this family: texts such as "T = x", or a mapping of names to formulas."""
        return run_with_timeout(self.timeout, pipeline.check_job, self.spec, collect_claim_texts(claims))

    def source(self, backend: str = "numpy") -> str:
        """The text of the generated module."""
        return run_with_timeout(self.timeout, pipeline.module_job, self.spec, backend)

    def compile(self, backend: str = "numpy") -> ModuleType:
        """The generated module, imported."""
        if backend not in self._modules:
            self._modules[backend] = load_module(self.source(backend), self.spec.name)
        return self._modules[backend]

    def latex(self) -> str:
        """The handout, as a LaTeX document."""
        return run_with_timeout(self.timeout, pipeline.handout_job, self.spec)

    def _repr_markdown_(self) -> str:
        return run_with_timeout(self.timeout, pipeline.notebook_job, self.spec)

    def __repr__(self) -> str:
        form = f"T = {self.statistics}, θ = {self.natural}, A = {self.log_partition}"
        return f"<{self.verdict} exponential family {self.spec.name}: {form}>"
