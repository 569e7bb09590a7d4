"""expfam derive"""

from dataclasses import replace
from pathlib import Path

import click

from expfam_sym.cli.output import json_option, print_json
from expfam_sym.cli.source import Source, add_source_options
from expfam_sym.errors import InvalidSpec
from expfam_sym.files import write_files
from expfam_sym.module_options import ModuleOptions
from expfam_sym.worker import run_with_timeout


@click.command()
@add_source_options()
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), metavar="DIR", help="Write NAME.py and NAME.tex there."
)
@json_option
@click.option(
    "--backend",
    type=click.Choice(["numpy", "numba", "jax", "torch"]),
    default="numpy",
    show_default=True,
    help="The module's array library.",
)
@click.option("--functions", metavar="NAME,...", help="Write only these functions, and what they need.")
@click.option("--emit-tests", is_flag=True, help="Also write test_NAME.py, with reference values.")
@click.option(
    "--save", type=click.Path(path_type=Path), metavar="SPEC.toml", help="Keep what was typed as a spec file."
)
@click.option("--inference", is_flag=True, help="With --json, add distributions, estimators, tests and priors.")
@click.option("--estimand", "estimands", multiple=True, metavar="EXPR", help="Implies --inference; may repeat.")
@click.option("--prior", metavar="'gamma(a, b)'", help="Implies --inference, and adds the posterior.")
def derive(
    source: Source,
    output: Path | None,
    as_json: bool,
    backend: str,
    functions: str | None,
    emit_tests: bool,
    save: Path | None,
    inference: bool,
    estimands: tuple[str, ...],
    prior: str | None,
) -> int:
    """Derive and verify the canonical form of a density.

    SPEC is a spec file, a catalog name, or a density followed by --var and --param.
    """
    inference = inference or bool(estimands) or prior is not None
    if inference and not as_json:
        raise InvalidSpec("--inference, --estimand and --prior go with --json; `expfam handout` explains the answers")
    if output is None and (functions is not None or emit_tests):
        raise InvalidSpec("--functions and --emit-tests shape the module, so they need -o DIR")
    names = () if functions is None else tuple(name.strip() for name in functions.split(","))
    options = ModuleOptions(backend, names, emit_tests)
    options = replace(options, command=f"expfam derive {source.format_arguments()}{options.format_flags()} -o .")
    status, text, data, files, notes, saved = run_with_timeout(
        source.timeout, run_derive_job, source, as_json, None if output is None else options
    )
    if inference and status == 0:
        data |= run_with_timeout(source.timeout, inference_job, source, estimands, prior)
    written: dict[Path, str] = {(output or Path()) / name: content for name, content in files.items()}
    written |= {save: saved} if save else {}
    write_files(written)
    if as_json:
        print_json({**data, "files": list(map(str, written))})
    else:
        click.echo(text.rstrip("\n"))
        for path in written:
            click.echo(f"wrote {path}")
    for note in notes:
        click.echo(f"note: {note}", err=True)
    return status


def inference_job(source: Source, estimands: tuple[str, ...], prior: str | None) -> dict[str, object]:
    from expfam_sym import pipeline

    return pipeline.inference_job(source.load(), estimands, prior)


def run_derive_job(
    source: Source, as_json: bool, options: ModuleOptions | None
) -> tuple[int, str, dict[str, object], dict[str, str], tuple[str, ...], str]:
    """Derive in the worker. Return built-in types only, so that the parent process need not import SymPy."""
    from expfam_sym.parsing.files import spec_to_toml
    from expfam_sym.pipeline import build_report

    spec = source.load()
    result = build_report(spec, as_json, options)
    return result.status, result.text, result.json, result.files, result.notes, spec_to_toml(spec)
