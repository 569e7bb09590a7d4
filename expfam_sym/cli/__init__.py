"""The command line. A command's module is imported only when it is run or listed."""

import importlib
import re
import shlex
import sys
from collections.abc import Sequence

import click

from expfam_sym.cli.output import print_json
from expfam_sym.errors import ExpfamError, InvalidSpec, MissingOptions, to_user_error

# Each command with its module, which has a function of the module's name.
COMMANDS = {name: name for name in ("derive", "handout", "check", "audit", "fit", "glm", "mixture", "posterior")} | {
    "list": "families"
}
CHECK_KEYS = ("name", "status", "method", "detail")
MAX_HINT_LENGTH = 300  # characters; a longer command is not repeated with its missing options


class _LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        module = COMMANDS.get(name)
        return getattr(importlib.import_module(f"{__name__}.{module}"), module) if module else None


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="expfam-sym", prog_name="expfam")
def expfam() -> None:
    """Derive, verify, explain and fit exponential families."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. With --json, a failure is one JSON object too."""
    raw_arguments = list(sys.argv[1:] if arguments is None else arguments)
    # A density may start with a minus sign. A space before it tells Click that it is no option.
    escaped_arguments = [
        f" {argument}"
        if re.match(r"-(?!-|o)\S*[^\w\s]", argument) and not (index and raw_arguments[index - 1].startswith("--"))
        else argument
        for index, argument in enumerate(raw_arguments)
    ]
    try:
        return int(expfam.main(escaped_arguments, "expfam", standalone_mode=False) or 0)
    except click.Abort:
        return 130
    except click.ClickException as error:
        if "--json" not in raw_arguments:
            error.show()
            return 2
        return _report_error(InvalidSpec(error.format_message()), raw_arguments)
    except Exception as error:
        return _report_error(to_user_error(error), raw_arguments)


def _report_error(error: ExpfamError, arguments: list[str]) -> int:
    reason = error.reason
    if isinstance(error, MissingOptions) and len(command := shlex.join(arguments)) <= MAX_HINT_LENGTH:
        reason = f"{error.args[0]}\nTry this, with the domains that you mean:\n  expfam {command} {error.options}"
    if "--json" in arguments:
        checks = [{key: getattr(check, key) for key in CHECK_KEYS} for check in getattr(error, "checks", ())]
        print_json({"verdict": error.verdict, "reason": reason, "fixes": getattr(error, "fixes", []), "checks": checks})
    else:
        click.echo(f"{'undecided' if error.verdict == 'undecided' else 'error'}: {reason}", err=True)
    return error.status
