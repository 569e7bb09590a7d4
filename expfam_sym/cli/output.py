"""The one JSON object that a command prints with --json."""

import json
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def print_json(record: dict[str, Any]) -> None:
    click.echo(json.dumps({"schema": 1, **record}, indent=2))
