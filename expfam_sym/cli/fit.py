"""expfam fit"""

from pathlib import Path
from typing import Any

import click

from expfam_sym.cli import data as shared
from expfam_sym.cli.source import Source, add_source_options


@click.command()
@add_source_options()
@shared.add_data_options
@shared.add_column_options
@shared.add_response_options
@shared.add_plot_option("fit.svg", "Draw the fit over the data")
def fit(
    source: Source,
    data: Path,
    columns: tuple[str, ...],
    more_columns: tuple[str, ...],
    constants: tuple[str, ...],
    plot: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Fit a family to a CSV or Parquet file by maximum likelihood.

    SPEC is a spec file, a catalog name, or a density followed by --var and --param. Weights count as frequencies.
    """
    from expfam_sym.stats import fit_data

    names, known = shared.join_columns(columns, more_columns), shared.parse_constants(constants)
    with shared.open_data_file(data) as file:
        result = fit_data(source.load_numeric_module(), file, names, known=known, **options)
    shared.report_result(result, plot, as_json)
