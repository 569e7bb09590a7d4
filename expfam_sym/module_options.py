"""What a user may choose about a generated module."""

from dataclasses import dataclass

from expfam_sym.errors import InvalidSpec


@dataclass(frozen=True)
class ModuleOptions:
    """With no `functions` the module has all of them. `command` rebuilds it, and is quoted in its header."""

    backend: str = "numpy"
    functions: tuple[str, ...] = ()
    emits_tests: bool = False
    command: str = ""

    def __post_init__(self) -> None:
        if self.emits_tests and self.backend != "numpy":
            raise InvalidSpec(f"--emit-tests writes tests for the numpy back end only, not for {self.backend}")

    def format_flags(self) -> str:
        """Return the command-line flags that differ from the defaults, each after a space."""
        flags = f" --backend {self.backend}" * (self.backend != "numpy")
        return (
            flags
            + f" --functions {','.join(self.functions)}" * bool(self.functions)
            + " --emit-tests" * self.emits_tests
        )
