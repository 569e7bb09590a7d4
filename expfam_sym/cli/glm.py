"""expfam glm"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from expfam_sym.cli import data as shared
from expfam_sym.cli.data import FILE
from expfam_sym.cli.output import print_json
from expfam_sym.cli.source import Source, add_source_options
from expfam_sym.errors import InvalidSpec
from expfam_sym.files import write_files


def _parse_by_parameter(values: Sequence[str], pattern: str, option: str, example: str) -> Any:
    """Return None, the one value that names no parameter, or a mapping from the parameters to their values."""
    matches = [re.fullmatch(pattern, value, re.DOTALL) for value in values]
    if len(values) < 2 and not any(matches):
        return values[0] if values else None
    by_parameter = {match[1]: match[2].strip() for match in matches if match}
    if len(by_parameter) < len(values):
        raise InvalidSpec(f"when {option} repeats, each must name a different parameter, as in {option} {example}")
    return by_parameter


@click.command()
@add_source_options()
@click.option(
    "--formula",
    "formulas",
    required=True,
    multiple=True,
    metavar="'y ~ x + C(g)'",
    help="The response and the terms. For the spec's own parameters, repeat it: 'mu: y ~ x', 'phi: ~ z'.",
)
@click.option(
    "--link",
    "links",
    multiple=True,
    help="identity, log, logit, probit, cloglog, inverse, inverse_squared or sqrt: on the mean, or as mu=probit.",
)
@shared.add_data_options
@shared.add_response_options
@click.option("--offset", metavar="COL", help="A column to add to the linear predictor.")
@click.option("--block", metavar="T", help="Regress the natural parameter of this statistic: its text or its number.")
@click.option("--cov-type", metavar="TYPE", help="Robust standard errors: HC0, HC1, HC2, HC3 or cluster.")
@click.option("--groups", metavar="COL", help="The column of clusters, for cluster standard errors.")
@click.option("--alpha", type=float, default=0.0, help="The strength of the elastic-net penalty.")
@click.option("--l1-ratio", type=float, default=0.0, help="The penalty's share of L1: 0 is ridge and 1 is the lasso.")
@click.option("--profile", is_flag=True, help="Take the intervals from the profile likelihood.")
@click.option(
    "--compare", multiple=True, metavar="FORMULA", help="Test against this nested model; repeats as --formula."
)
@click.option("--predict", type=FILE, metavar="NEW.csv", help="Print E[y | x] for the rows of this file.")
@click.option("--interval", type=float, metavar="LEVEL", help="With --predict: prediction intervals, such as 0.95.")
@click.option("--residuals", type=FILE, metavar="OUT.csv", help="Write each row's fitted value and residuals there.")
@shared.add_plot_option("residuals.svg", "Draw the quantile residuals")
@click.option("--latex", is_flag=True, help="Print the summary as LaTeX.")
def glm(
    source: Source,
    data: Path,
    formulas: tuple[str, ...],
    links: tuple[str, ...],
    constants: tuple[str, ...],
    profile: bool,
    compare: tuple[str, ...],
    predict: Path | None,
    interval: float | None,
    residuals: Path | None,
    plot: Path | None,
    latex: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Run a regression on a CSV or Parquet file, with any family for the response.

    SPEC is a spec file, a catalog name, or a density followed by --var and --param. Weights are prior weights.
    A value of --set may be a column's name.
    """
    from expfam_sym import stats
    from expfam_sym.stats import report

    if interval is not None and not (predict and 0 < interval < 1):
        raise InvalidSpec(f"--interval needs --predict and a level between 0 and 1, not {interval}")
    options |= {"link": _parse_by_parameter(links, r"\s*(\w+)\s*=(.*)", "--link", "mu=log")}
    options |= {"known": shared.parse_constants(constants), "allow_python": False}
    module, intervals = source.load_numeric_module(), "profile" if profile else "wald"

    def run_regression(texts: Sequence[str], option: str) -> stats.Regression:
        with shared.open_data_file(data) as file:
            formula = _parse_by_parameter(texts, r"\s*(\w+)\s*:([^~]*~.*)", option, "'phi: ~ z'")
            return stats.glm(module, formula, file, **options)

    result = run_regression(formulas, "--formula")
    test = result.compare_lr_test(run_regression(compare, "--compare")) if compare else None
    predictions = {}
    if predict:
        with shared.open_data_file(predict) as file:
            predictions["prediction"] = result.predict(file)
            predictions |= dict(result.predict_interval(file, 1 - interval).items()) if interval else {}
    outputs: dict[Path, str | bytes] = {plot: result.plot_diagnostics()} if plot else {}
    outputs |= {residuals: report.format_csv(result.compute_diagnostics())} if residuals else {}
    record, summary = (result.to_dict(intervals), None) if as_json else ({}, result.summary(intervals))
    write_files(outputs)
    if summary is None:
        keys = {"prediction": "predictions", "lower": "prediction_lower", "upper": "prediction_upper"}
        record |= {keys[name]: values.to_numpy() for name, values in predictions.items()}
        print_json(report.convert_to_json(record | ({"lr_test": test._asdict()} if test else {})))
        return
    if test:
        sentence = f"Likelihood-ratio test: chi-squared = {test.statistic:.6g}, df = {test.df}, p = {test.pvalue:.3g}."
        summary = report.Summary([*summary.sections, sentence])
    click.echo(summary.as_latex() if latex else summary)
    if predictions:
        click.echo("\n" + report.format_csv(predictions), nl=False)
    for path in outputs:
        click.echo(f"wrote {path}", err=latex)
