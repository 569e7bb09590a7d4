"""The recursion that the strategies share, with its limits."""

from collections.abc import Callable, Iterable

import sympy as sp

from expfam_sym.derivation.reduction.steps import Problem, Reduction
from expfam_sym.symbolic.arrays import Expr, make_scalar
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.field import UnprovedError

# Past these limits there is no proof, and ball arithmetic takes over.
MAX_ATTEMPTS = 400  # matches of an integrand with the table
MAX_DEPTH = 5

type Strategy = Callable[[Search, Problem, ExactAlgebra, int], Reduction | None]


class Search:
    """Tries the strategies that `list_strategies` gives for a problem, in order."""

    def __init__(self, list_strategies: Callable[[Problem], list[Strategy]]) -> None:
        self.list_strategies = list_strategies
        self.attempt_count = 0

    def reduce(self, problem: Problem, outer: ExactAlgebra, depth: int) -> Reduction | None:
        if depth > MAX_DEPTH or self.attempt_count > MAX_ATTEMPTS:
            return None
        algebra = outer.extend(problem.variables)
        for strategy in self.list_strategies(problem):
            try:
                if (reduction := strategy(self, problem, algebra, depth)) is not None:
                    return reduction
            except UnprovedError, ValueError, TypeError:
                continue  # SymPy raises the last two for a singular matrix, or a comparison that it cannot make
        return None

    def reduce_all(
        self, problems: Iterable[Problem], algebra: ExactAlgebra, depth: int
    ) -> tuple[Reduction, ...] | None:
        reductions = []
        for problem in problems:
            if (reduction := self.reduce(problem, algebra, depth + 1)) is None:
                return None
            reductions.append(reduction)
        return tuple(reductions)


def find_first(candidates: Iterable[Reduction | None]) -> Reduction | None:
    return next((candidate for candidate in candidates if candidate is not None), None)


def make_unused_symbol(algebra: ExactAlgebra, *exprs: Expr) -> Expr:
    taken = {s.name for s in algebra.domains} | {s.name for e in exprs for s in e.atoms(sp.Symbol, sp.MatrixSymbol)}
    names = (f"{letter}{n or ''}" for n in range(len(taken) + 1) for letter in "uvwtsrz")
    return make_scalar(next(name for name in names if name not in taken))
