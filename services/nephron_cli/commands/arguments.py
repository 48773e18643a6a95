"""Options that several commands take."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from nephron.runtime.settings import Settings
    from nephron_registry import Registry

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

server = click.option("--server", metavar="HOST:PORT", help="Ask a running gateway.")


def load_settings(**flags: Any) -> "Settings":
    from nephron.runtime.logs import configure_logging
    from nephron.runtime.settings import Settings

    settings = Settings.load(**flags)
    configure_logging(settings.log_level, settings.log_format)
    return settings


def open_registry() -> "Registry":
    settings = load_settings()
    from nephron_registry import Registry

    registry = Registry(settings)
    registry.register_bundled()
    return registry


def pairs(arguments: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if not equals or name in found:
            raise click.UsageError("write each as NAME=VALUE, once, with quotes around any space")
        found[name] = value
    return found


def pair_option(flag: str, name: str, metavar: str, help: str) -> Decorator:
    return click.option(
        flag, name, multiple=True, metavar=metavar, help=help, callback=lambda _, __, v: pairs(v)
    )


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _codes(arguments: Iterable[str]) -> dict[str, dict[str, str]]:
    found = {}
    for name, text in pairs(arguments).items():
        meanings = [[part.strip() for part in code.split(":")] for code in text.split(",")]
        found[name] = {meaning[0]: meaning[1] for meaning in meanings if len(meaning) == 2}
        if len(found[name]) < len(meanings):
            raise click.UsageError("write codes as in --code sex=1:M,2:F, each once")
    return found


def _gathered(
    into: str, *names: str, read: Callable[[Any], Any] | None = None, **about: Any
) -> Decorator:
    """An option that the command gets, if it was given, in the dictionary named `into`."""

    def gather(context: click.Context, option: click.Parameter, given: Any) -> None:
        own = context.params.setdefault(into, {})
        if given:
            own[option.name] = read(given) if read else given

    return click.option(*names, expose_value=False, callback=gather, **about)


_table_option = partial(_gathered, "table")  # a field of Layout
_output_option = partial(_gathered, "output")  # a field of Output
_by_input = partial(_table_option, multiple=True, read=pairs)
_NEW_FILE = click.Path(dir_okay=False, path_type=Path)
_FORMS = click.Choice(["table", "csv", "tsv", "xlsx", "json", "jsonl", "parquet", "fhir"])

table_layout = together(
    _by_input("--unit", "units", metavar="NAME=UNIT", help="An input's unit."),
    _by_input("--column", "columns", metavar="NAME=HEADER", help="The column that holds an input."),
    _table_option("--decimal", type=click.Choice([".", ","]), help="The file's decimal mark."),
    _table_option("--encoding", help="The file's encoding, if not UTF-8, UTF-16 or Windows-1252."),
    _by_input(
        "--code",
        "codes",
        read=_codes,
        metavar="NAME=CODE:WORD,...",
        help="What a column's codes mean, as in sex=1:M,2:F.",
    ),
    _table_option(
        "--date-order",
        type=click.Choice(["dmy", "mdy", "ymd"]),
        help="The order of day, month and year, if the file does not show it.",
    ),
    _table_option("--sheet", metavar="NAME", help="The workbook's sheet to read."),
    _table_option(
        "--layout",
        type=click.Path(dir_okay=False, path_type=Path),
        metavar="FILE.toml",
        help="Saved columns, units, codes and values. Flags beside it win.",
    ),
)

running = together(
    server,
    click.option(
        "--scheduler", metavar="ADDRESS", help="Use this Dask cluster (tls:// if remote)."
    ),
    table_layout,
    pair_option("--option", "options", "NAME=VALUE", "An option, for every patient."),
    _output_option("--format", "form", type=_FORMS, help="The format, if not that of -o's suffix."),
    _output_option("--verbatim", is_flag=True, help="In CSV and TSV, do not escape formulas."),
    _output_option("-o", "--output", "path", type=_NEW_FILE, help="The file to write."),
    _output_option("--plot", type=_NEW_FILE, metavar="FILE.png", help="Plot outputs over time."),
)


def load_placement(server: str | None, scheduler: str | None) -> "Settings":
    """Loads the settings for a run. `--scheduler` overrides a gateway that they name."""
    if server and scheduler:
        message = "give --server or --scheduler; a gateway's cluster is among its own settings"
        raise click.UsageError(message)
    return load_settings(server="" if scheduler else server, scheduler=scheduler)


def check_output(output: Path | None, source: Path | None) -> None:
    """Raises if the output would overwrite or join the input, or has no folder."""
    if source and output and source.exists() and output.exists() and output.samefile(source):
        raise click.UsageError("the output would overwrite the input")
    if source and output and source.is_dir() and source.resolve() in output.resolve().parents:
        raise click.UsageError("the output would become part of the input; put it elsewhere")
    if output and not output.parent.is_dir():
        raise click.UsageError(f"there is no folder {output.parent}")
