"""Commands for plugin authors."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path
from string import Template

import click

from nephron_cli.commands import arguments

_TEMPLATE = Path(__file__).parents[1] / "template"


@click.group()
def plugin() -> None:
    """Write a plugin, and check it."""


@plugin.command()
@click.argument("name")
@click.option("--risk", is_flag=True, help="Start from a risk model, and not from an eGFR.")
def new(name: str, risk: bool) -> None:
    """Make an installable plugin, with a test, in a new folder NAME."""
    from nephron.contract.plugin import installed_plugins

    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name) or len(name) > 64:
        raise click.UsageError("NAME is lower-case letters and digits, joined by hyphens")
    if (folder := Path(name)).exists() or name in installed_plugins():
        raise click.UsageError(f"{name} is taken, by a folder here or an installed plugin")
    package = f"nephron_plugin_{name.replace('-', '_')}"
    kind = "risk" if risk else "gfr"
    example = tomllib.loads((_TEMPLATE / "examples.toml").read_text())[kind]
    paths = {
        "pyproject.toml": folder / "pyproject.toml",
        f"{kind}.py": folder / package / "__init__.py",
        "recipe.py": folder / package / "recipe.py",
        "test_plugin.py": folder / "tests" / "test_plugin.py",
    }
    for file, path in paths.items():
        path.parent.mkdir(exist_ok=True)
        template = Template((_TEMPLATE / f"{file}.in").read_text())
        path.write_text(template.substitute(example, name=name, package=package))
    subprocess.run([sys.executable, "-B", "-m", f"{package}.recipe"], cwd=folder, check=True)
    click.echo(f"made {folder}/. Next: pip install -e {folder}/ && nephron plugin check {name}")


@plugin.command()
@click.argument("name")
def check(name: str) -> None:
    """Test an installed plugin's bundled versions against the plugin contract."""
    arguments.load_settings()
    from nephron.conformance import checks

    results = [(each, each.failure()) for each in checks(name)]
    for each, failure in results:
        click.echo(f"FAILED {failure}" if failure else f"passed {each}")
    sys.exit(1 if any(failure for _, failure in results) else 0)
