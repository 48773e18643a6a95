"""Commands that make versions and measure them."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nephron_cli.commands import arguments

if TYPE_CHECKING:
    from nephron.validation.cohort import Cohort
    from nephron_registry.workflow import Developed, Evaluated, Workflow

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_cohort: arguments.Decorator = arguments.together(
    click.argument("file", type=_FILE),
    click.argument("values", nargs=-1, metavar="[NAME=VALUE]..."),
    arguments.table_layout,
)
_seed = click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
_settings = arguments.pair_option("--set", "settings", "NAME=VALUE", "A setting of the plugin's.")
_fitting: arguments.Decorator = arguments.together(
    _settings,
    _seed,
    click.option(
        "--origin", default="", help="Who the patients are, for the version's provenance."
    ),
)
_against = click.option(
    "--against", multiple=True, metavar="MODEL", help="A model to compare with."
)
_horizon = click.option("--horizon", type=float, help="In years, for a model with several risks.")
_report = click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), help="An HTML file to write."
)


def open_workflow() -> "Workflow":
    settings = arguments.load_settings()
    from nephron_registry.workflow import Workflow

    return Workflow(settings)


def _take_cohort(given: dict[str, Any]) -> "Cohort":
    """Takes the cohort's own arguments out of `given`."""
    from nephron.validation.cohort import Cohort

    layout = {
        name: given.pop(name)
        for name in ("columns", "units", "encoding", "codes", "date_order", "sheet")
    }
    values, decimal = arguments.pairs(given.pop("values")), given.pop("decimal") or ""
    return Cohort(given.pop("file"), values=values, decimal=decimal, **layout)


@click.command()
@click.argument("plugin")
@_cohort
@click.option("--name", required=True, help="The model to add a version to.")
@click.option("--holdout", default=0.2, show_default=True, help="The share not fitted on.")
@_fitting
@_report
def train(report: Path | None, **given: Any) -> None:
    """Fit a version on a file of patients, evaluate it on a held-out part, and register it."""
    arguments.check_output(report, given["file"])
    _show_developed(open_workflow().train(cohort=_take_cohort(given), **given), report)


@click.command()
@click.argument("reference", metavar="MODEL")
@_cohort
@click.option("--name", help="The model to add the version to.  [default: the same]")
@_horizon
@click.option(
    "--holdout",
    type=float,
    help="The share not fitted on.  [default: 0.2; by a plugin's own method, 0 for a small cohort]",
)
@_fitting
@_report
def recalibrate(report: Path | None, **given: Any) -> None:
    """Register a version fitted to your patients: by the plugin's own method, or else a line."""
    arguments.check_output(report, given["file"])
    _show_developed(open_workflow().recalibrate(cohort=_take_cohort(given), **given), report)


@click.command()
@click.argument("reference", metavar="MODEL")
@_cohort
@_against
@_horizon
@click.option(
    "--prevalence",
    "prevalences",
    type=float,
    multiple=True,
    help="Another one for the decision curves.",
)
@_report
def evaluate(report: Path | None, **given: Any) -> None:
    """Measure a version on patients with known outcomes, and record the result."""
    arguments.check_output(report, given["file"])
    evaluated = open_workflow().evaluate(cohort=_take_cohort(given), **given)
    _show_evaluated(evaluated)
    _write_report(evaluated.report, report)


@click.command()
@click.argument("plugin")
@_cohort
@_against
@click.option("--external", type=_FILE, help="Test on this file, not on a held-out fifth.")
@_settings
@_seed
def compare(external: Path | None, **given: Any) -> None:
    """Fit all of a trainer's variants and tabulate them. Registers nothing."""
    from nephron_cli.display import show_sections

    cohort = _take_cohort(given)
    tested = replace(cohort, source=external) if external else None
    show_sections([open_workflow().compare(cohort=cohort, external=tested, **given)])


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def register(folder: Path) -> None:
    """Register parameters fitted elsewhere, from model.toml and parameters.json."""
    registry = arguments.open_registry()
    from nephron_registry.importing import register_folder

    click.echo(f"registered {register_folder(registry, folder)}")


def _show_developed(developed: "Developed", report: Path | None) -> None:
    from nephron.validation.summary import Section, by_row, counted
    from nephron_cli.display import show_sections

    click.echo("\n".join([f"registered {developed.label}", developed.provenance, *developed.notes]))
    if developed.left_out:
        show_sections([Section("Left out", ["", ""], list(counted(developed.left_out, "")))])
    if developed.cross_validated:
        show_sections([by_row("On the fitted patients", "", developed.cross_validated)])
    if developed.held_out:
        click.echo("\nThe figures below are for the patients who were held out.")
        _show_evaluated(developed.held_out)
    else:
        click.echo("\nNo patient was held out. Evaluate it on other patients before promoting it.")
    _write_report(developed.report, report)


def _show_evaluated(evaluated: "Evaluated") -> None:
    from nephron.validation.summary import headline, sections
    from nephron_cli.display import show_sections

    show_sections(sections(evaluated.evaluation))
    click.echo(f"\n{evaluated.evaluation.label}: {headline(evaluated.evaluation)}")


def _write_report(page: str, report: Path | None) -> None:
    from nephron.atomic import whole_file

    if report and page:
        with whole_file(report.resolve()) as draft:
            draft.write_text(page, "utf-8")
        click.echo(f"wrote {report}")
    elif report:
        click.echo("no report, as no patient was held out")
