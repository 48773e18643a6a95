"""Commands that make versions and measure them."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nephron_cli.commands import arguments

if TYPE_CHECKING:
    from nephron.validation.cohort import Cohort
    from nephron.validation.developed import Developed
    from nephron.validation.report import Evaluated
    from nephron_registry.workflow import Workflow

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_VALUES = "NAME=VALUE gives every patient in the file the same input, as in region=other."
_cohort: arguments.Decorator = arguments.together(
    click.argument("file", type=_FILE),
    click.argument("values", nargs=-1, metavar="[NAME=VALUE]..."),
    arguments.table_layout,
)
_seed = click.option("--seed", type=click.IntRange(0), default=0, help="Random seed.  [default: 0]")
_settings = arguments.pair_option("--set", "settings", "NAME=VALUE", "A setting for the fit.")
_origin = click.option("--origin", default="", help="Who the patients are, and from when.")
_fitting: arguments.Decorator = arguments.together(_settings, _seed, _origin)
_against = click.option(
    "--against", multiple=True, metavar="MODEL", help="A model to compare with."
)
_horizon = click.option("--horizon", type=float, help="Use only the risk at this many years.")
_report = click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), help="Write an HTML report here."
)


def open_workflow() -> "Workflow":
    settings = arguments.load_settings()
    from nephron_registry.workflow import Workflow

    return Workflow(settings)


def _take_cohort(given: dict[str, Any]) -> "Cohort":
    """Takes the cohort's own arguments out of `given`."""
    from nephron.validation.cohort import Cohort

    values = arguments.pairs(given.pop("values"))
    return Cohort(given.pop("file"), values=values, **given.pop("table"))


@click.command(epilog=_VALUES)
@click.argument("plugin")
@_cohort
@click.option("--name", required=True, help="The model to add a version to.")
@click.option("--holdout", default=0.2, show_default=True, help="Share of patients to test on.")
@_fitting
@_report
def train(report: Path | None, **given: Any) -> None:
    """Fit a version on a file of patients, evaluate it on a held-out part, and register it."""
    arguments.check_output(report, given["file"])
    _show_developed(open_workflow().train(cohort=_take_cohort(given), **given), report)


@click.command(epilog=_VALUES)
@click.argument("reference", metavar="MODEL")
@_cohort
@click.option("--name", help="The model to add the version to.  [default: MODEL's own]")
@_horizon
@click.option(
    "--holdout", type=float, help="Share to test on.  [default: 0.2, or 0 in a small cohort]"
)
@_fitting
@_report
def recalibrate(report: Path | None, **given: Any) -> None:
    """Fit an intercept and slope to your patients, unless the plugin has its own method."""
    arguments.check_output(report, given["file"])
    _show_developed(open_workflow().recalibrate(cohort=_take_cohort(given), **given), report)


@click.command(epilog=_VALUES)
@click.argument("reference", metavar="MODEL")
@_cohort
@_against
@_horizon
@click.option(
    "--prevalence",
    "prevalences",
    type=float,
    multiple=True,
    help="Also draw decision curves at this event rate, from 0 to 1.",
)
@_origin
@click.option(
    "--format", "form", type=click.Choice(["table", "json"]), default="table", show_default=True
)
@_report
def evaluate(report: Path | None, form: str, **given: Any) -> None:
    """Measure every output of a version on patients with known outcomes, and record the result."""
    arguments.check_output(report, given["file"])
    evaluated = open_workflow().evaluate(cohort=_take_cohort(given), **given)
    if form == "json":
        click.echo(evaluated.to_json())
    else:
        _show_evaluated(evaluated)
    _write_report(evaluated.report, report, quietly=form == "json")


@click.command()
@click.argument("reference", metavar="MODEL")
def evaluations(reference: str) -> None:
    """List a version's recorded evaluations, and whether each counts towards promotion."""
    from nephron_cli.output.display import console, grid

    found = open_workflow().evaluations(reference)
    rows = [(each.day, each.origin, each.headline, each.standing) for each in found]
    console().print(grid(("day", "cohort", "result", "counts"), rows) if rows else "none")


@click.command(epilog=_VALUES)
@click.argument("plugin")
@_cohort
@_against
@click.option("--external", type=_FILE, help="Test on this file, not on a held-out fifth.")
@_settings
@_seed
def compare(external: Path | None, **given: Any) -> None:
    """Fit each of a plugin's methods to one file and compare them. Registers nothing."""
    from nephron_cli.output.display import show_sections

    cohort = _take_cohort(given)
    tested = replace(cohort, source=external) if external else None
    show_sections([open_workflow().compare(cohort=cohort, external=tested, **given)])


@click.command(epilog=_VALUES)
@click.argument("source")
@click.argument("values", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("--fitted-on", "file", type=_FILE, help="The patients that it was fitted on.")
@click.option("--name", help="For a fitted model: the model to add a version to.")
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="NAME[=UNIT]",
    help="For a fitted model: each input, with the unit that it was fitted in, in its order.",
)
@click.option("--target", help="For a fitted model: what it estimates, as mgfr or krt:2.")
@_origin
@arguments.table_layout
def register(
    source: str, name: str, inputs: tuple[str, ...], target: str, origin: str, **given: Any
) -> None:
    """Register a formula, or a model that was fitted elsewhere.

    SOURCE is a formula's TOML file; a fitted model, as an ONNX file or an MLflow folder or URI; or
    a folder with a plugin's model.toml and parameters.json.
    """
    if not given["file"] and any(given.values()):
        raise click.UsageError("values and a table's options are for the file of --fitted-on")
    fitted_on = _take_cohort(given) if given["file"] else None
    if source.lower().endswith(".toml") or Path(source, "model.toml").exists():
        if name or inputs or target or origin:
            raise click.UsageError("--name, --input, --target and --origin are for a fitted model")
        label = open_workflow().register(source, fitted_on)
    elif name and inputs and target and fitted_on:
        units = arguments.pairs(each if "=" in each else f"{each}=" for each in inputs)
        label = open_workflow().import_model(source, name, units, target, fitted_on, origin)
    else:
        raise click.UsageError(
            f"{source} is no TOML file and has no model.toml; if it is a fitted model, give "
            "--name, --input, --target and --fitted-on"
        )
    click.echo(f"registered {label}")


def _show_developed(developed: "Developed", report: Path | None) -> None:
    from nephron.statistics.tables import Section, by_row
    from nephron.validation.developed import NONE_HELD_OUT
    from nephron.validation.summary import counted
    from nephron_cli.output.display import show_sections

    click.echo("\n".join([f"registered {developed.label}", developed.provenance, *developed.notes]))
    if developed.left_out:
        show_sections([Section("Left out", ["", ""], list(counted(developed.left_out, "")))])
    if developed.cross_validated:
        show_sections([by_row("On the fitted patients", "", developed.cross_validated)])
    if developed.held_out:
        click.echo("\nThe figures below are for the patients who were held out.")
        _show_evaluated(developed.held_out)
    else:
        click.echo(f"\n{NONE_HELD_OUT}")
    _write_report(developed.report, report)


def _show_evaluated(evaluated: "Evaluated") -> None:
    from nephron.validation.summary import sections
    from nephron_cli.output.display import console, show_sections

    for evaluation in evaluated.evaluations:
        console().rule(f"{evaluation.label} against {evaluation.outcome}", align="left")
        show_sections(sections(evaluation))
        click.echo()
    for evaluation in evaluated.evaluations:
        target = f", for {evaluation.outcome}" if evaluation.target.years else ""
        click.echo(f"{evaluation.label}{target}: {evaluation.headline}")
    for target, why in evaluated.skipped.items():
        click.echo(f"Not evaluated for {target}: {why}")
    for caution in dict.fromkeys(c for each in evaluated.evaluations for c in each.cautions):
        click.echo(f"Caution: {caution}")


def _write_report(page: str, report: Path | None, quietly: bool = False) -> None:
    from nephron.runtime.atomic import whole_file

    if report and page:
        with whole_file(report.resolve()) as draft:
            draft.write_text(page, "utf-8")
        click.echo(f"wrote {report}", err=quietly)
    elif report:
        click.echo("no report, as no patient was held out")
