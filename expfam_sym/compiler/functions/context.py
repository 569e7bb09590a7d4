"""What the writers of a NumPy module's functions share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from expfam_sym.compiler.calls import MAX_CALL_LENGTH, Calls, format_ranks, format_targets, join_names
from expfam_sym.compiler.divergences import Divergences
from expfam_sym.compiler.estimators import Estimators
from expfam_sym.compiler.formula import get_rank, list_names
from expfam_sym.compiler.integration import Integration
from expfam_sym.compiler.plan import Variants
from expfam_sym.compiler.solvers import Solvers
from expfam_sym.ir.definition import Definition
from expfam_sym.ir.layout import format_call, format_tuple
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import Expr

# The symbols that one argument of a public function holds, and that argument's name.
type Group = tuple[Sequence[Expr], str]


def join_lines(*lines: object) -> str:
    """Return a block of code from those of `lines` that are not empty or false."""
    return "\n".join(line.removesuffix("\n") for line in lines if line and isinstance(line, str))


def join_formulas(exprs: Sequence[Expr]) -> str:
    return ", ".join(map(to_text, exprs))


def format_unavailable(quantity: str) -> str:
    message = f"{quantity} has no closed form here, and there is no numeric method for this support"
    return f'raise NotImplementedError("{message}")'


def format_hessian(entries: str, block_count: int) -> str:
    """Return the code of the matrices whose upper triangle is the tuple `entries`."""
    return f"_make_symmetric({entries})" if block_count > 1 else f"np.asarray({entries}[-1])[..., None, None]"


def format_to_floats(symbols: Sequence[Expr]) -> str:
    return f"{format_targets(symbols)} = _to_floats({join_names(symbols)})"


@dataclass
class FunctionContext:
    calls: Calls
    integration: Integration
    divergences: Divergences
    solvers: Solvers

    def __post_init__(self) -> None:
        plan = self.plan = self.calls.plan
        self.estimators = Estimators(self.solvers)
        self.family, self.spec, self.constants = plan.family, plan.spec, self.calls.constants
        self.parameter_names, self.constant_names = list_names(plan.parameters), list_names(self.constants)
        self.point_name = self.calls.choose_name("x", plan.parameters, plan.thetas)
        self.point: Group = plan.variables, self.point_name
        self.point_parameter = self.point_name + ": Sequence[ArrayLike]" * (len(plan.variables) > 1)
        self.point_type = "tuple[Array, ...]" if len(plan.variables) > 1 else "Array"
        self.has_several_blocks = len(self.family.blocks) > 1
        self.blocks_type = "tuple[Array, ...]" if self.has_several_blocks else "Array"
        # The parameters and the constants, as the numeric kernels take them.
        self.inputs = (*plan.parameters, *self.constants)
        self.input_tuple = format_tuple(list_names(self.inputs))
        self.ranks_option = f", ranks={format_ranks(self.inputs)}" * any(map(get_rank, self.inputs))
        self.support_options = f"_describe_support({join_names(self.constants)})"
        self.is_scalar = not any(map(get_rank, (*self.spec.domains, *plan.thetas)))

    def annotate_blocks(self, name: str) -> str:
        return name + ": Sequence[ArrayLike]" * self.has_several_blocks

    def format_validation(self, symbols: Sequence[Expr], mask: Definition | None, both: bool = False) -> str:
        """Return the lines that make floats of the inputs of a sum or integral, with nan where they are not valid."""
        inputs = (*symbols, *self.spec.known)
        condition = " & ".join(self.calls.list_conditions([mask], inputs, both))
        arguments = f"{format_tuple(list_names(symbols))}, {format_ranks(symbols)}, {condition}"
        masking = f'with np.errstate(all="ignore"):\n    {format_targets(symbols)} = _mask_invalid({arguments})'
        return join_lines(format_to_floats(inputs), condition and masking)

    def format_integral(self, log_weight: str, functions: str, symbols: Sequence[Expr], order: int) -> str:
        inputs = (*symbols, *self.constants)
        arguments = log_weight, functions, format_tuple(list_names(inputs)), format_ranks(inputs), order
        return f"_integrate{format_tuple(arguments)}"

    def format_numeric_kl(self, log_weight: str, symbols: Sequence[Expr], *differences: str) -> str:
        """Return the divergence by integrals between the `sides_`, which are values of `symbols`."""
        constants, ranks = format_tuple(self.constant_names), format_ranks((*symbols, *self.constants))
        arguments = ["_integrate", log_weight, "(_entries, _entries_in)", "sides_", constants, ranks, *differences]
        option = self.integration.precision_option.removeprefix(", ")
        return format_call("_compute_numeric_kl", arguments + [option] * bool(option))

    def format_evaluation(
        self, statement: str, groups: Sequence[Group], variants: Variants, *valid: Definition | None, **options: Any
    ) -> str:
        """Return `statement` with the evaluation for its {}, after unpacking the `groups` of its first inputs."""
        grouped = [symbol for symbols, _ in groups for symbol in symbols]
        if self.is_scalar and list(variants[0].arguments[: len(grouped)]) == grouped:
            arguments = [
                name if len(symbols) == 1 else f"*_to_blocks({name}, {len(symbols)})" for symbols, name in groups
            ]
            options["arguments"] = [*arguments, *list_names(variants[0].arguments[len(grouped) :])]
            groups = ()
        # The last group goes first: its argument's name may be that of a symbol in the first.
        unpacking = (self.calls.unpack(symbols, name) for symbols, name in reversed(groups))
        return join_lines(*unpacking, statement.replace("{}", self.calls.evaluate(variants, *valid, **options)))

    def format_divergence(
        self, statement: str, groups: Sequence[Group], variants: Variants, valid: Definition | None, bare: bool = False
    ) -> str:
        """Return `statement` with a divergence for its {}. With `bare`, a lone symbol may come in a tuple."""
        if not self.is_scalar or variants[0].known:
            unpacking = (self.calls.unpack(symbols, name, bare) for symbols, name in reversed(groups))
            return join_lines(*unpacking, statement.replace("{}", self.calls.evaluate(variants, valid, both=True)))
        functions = format_tuple([variant.name for variant in variants]) if len(variants) > 1 else variants[0].name
        sides = [
            f"_to_blocks({name}, {len(symbols)})" if bare or len(symbols) > 1 else f"({name},)"
            for symbols, name in groups
        ]
        arguments = [functions, *sides, *([valid.name] if valid else [])]
        return statement.replace("{}", format_call("_evaluate_divergence", arguments, MAX_CALL_LENGTH))

    def format_unidentifiable(self) -> str:
        listed = join_names(self.family.unidentifiable)
        return f'raise ValueError("the density does not determine {listed}: other values give the same distribution")'
