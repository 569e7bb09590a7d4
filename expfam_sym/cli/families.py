"""expfam list"""

import tomllib

import click

from expfam_sym import catalog
from expfam_sym.cli.output import json_option, print_json


@click.command("list")
@json_option
def families(as_json: bool) -> None:
    """List the families of the catalog."""
    specs = {name: tomllib.loads(path.read_text(encoding="utf-8")) for name, path in catalog.list_spec_paths().items()}
    if as_json:
        print_json({"families": specs})
        return
    calls = [
        f"{name}({'; '.join(', '.join(spec[key]) for key in ('parameters', 'known') if key in spec)})"
        for name, spec in specs.items()
    ]
    for call, spec in zip(calls, specs.values(), strict=True):
        click.echo(f"{call:<54} {', '.join(f'{x} in {domain}' for x, domain in spec['variable'].items())}")
