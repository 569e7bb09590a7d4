"""expfam mixture"""

from pathlib import Path
from typing import Any

import click

from expfam_sym.cli import data as shared
from expfam_sym.cli.source import Source, add_source_options

_COUNT = click.IntRange(min=1)


@click.command()
@add_source_options()
@shared.add_data_options
@shared.add_column_options
@click.option(
    "--components", "component_count", type=_COUNT, required=True, metavar="K", help="The number of components."
)
@click.option("--hard", is_flag=True, help="Use k-means in the family's Bregman divergence instead of EM.")
@click.option("--restarts", "restart_count", type=_COUNT, default=10, show_default=True, help="The number of starts.")
@click.option("--seed", "rng", type=click.IntRange(min=0), default=0, show_default=True, help="The seed of the starts.")
@shared.add_plot_option("mixture.svg", "Draw the mixture over the data")
def mixture(
    source: Source,
    data: Path,
    columns: tuple[str, ...],
    more_columns: tuple[str, ...],
    constants: tuple[str, ...],
    plot: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Fit a mixture of members of one family to a CSV or Parquet file.

    SPEC is a spec file, a catalog name, or a density followed by --var and --param. Weights count as frequencies.
    """
    from expfam_sym.stats import fit_mixture

    names, known = shared.join_columns(columns, more_columns), shared.parse_constants(constants)
    with shared.open_data_file(data) as file:
        result = fit_mixture(source.load_numeric_module(), file, columns=names, known=known, **options)
    shared.report_result(result, plot, as_json)
