"""Models and results, for a person at a terminal."""

import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import IO, TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table

from nephron.contract.spec import Field
from nephron.protocol.description import Description, read_description
from nephron.v1 import model_pb2, simulation_pb2

if TYPE_CHECKING:
    from nephron.statistics.tables import Section

FIELD_HEADERS = ("when", "values", "units", "LOINC", "meaning")
_PIPE_WIDTH = 200


def console(file: IO[str] | None = None) -> Console:
    """A console with markup off, as `[mg/dL]` and users' text are not styles."""
    width = None if (file or sys.stdout).isatty() else _PIPE_WIDTH
    return Console(file=file, markup=False, highlight=False, emoji=False, width=width)


def grid(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    table = Table(box=None, pad_edge=False, show_header=any(headers))
    for header in headers:
        table.add_column(_shown(header), overflow="fold")  # a cut number would look whole
    for row in rows:
        table.add_row(*map(_shown, row))
    return table


def _shown(value: Any) -> str:
    text = f"{value:.6g}" if isinstance(value, float) else "" if value is None else str(value)
    return "".join(c if c.isprintable() else " " for c in text)


def show_models(models: Sequence[model_pb2.Model]) -> None:
    rows = (
        (m.name, m.version, ", ".join(m.aliases), m.evidence, m.problem or m.title) for m in models
    )
    console().print(grid(("model", "version", "aliases", "evidence", "title"), rows))
    for model in (m for m in models if m.held_back):
        console().print(f"{model.name}@{model.version} is held back: {model.held_back}")
    show_losses(model.lost_champion for model in models)
    show_upgrades(models)


def show_losses(messages: Iterable[str]) -> None:
    for message in filter(None, messages):
        console().print(f"\n{_shown(message)}", style="bold", soft_wrap=True)


def show_upgrades(models: Sequence[model_pb2.Model]) -> None:
    """Says which aliases are on an earlier bundled version, and how to move them."""
    moves = {"champion": '--reason "newer bundled version"', "research": "--alias research"}
    for model in (m for m in models if m.newer_version):
        newer = f"{model.name}@{model.newer_version}"
        for alias in (alias for alias in moves if alias in model.aliases):
            news = f"{model.name}@{alias} is version {model.version}, and {newer} is newer."
            console().print(f"\n{news} {_shown(model.newer_changes)}".rstrip())
            console().print(f"  nephron promote {newer} {moves[alias]}", soft_wrap=True)


def show_sections(sections: Iterable["Section"]) -> None:
    for section in sections:
        console().print(f"\n{section.title}", style="bold")
        console().print(grid(section.headers, section.rows))
        if section.note:
            console().print(section.note, style="dim")


def show_model(message: model_pb2.Model) -> None:
    model = read_description(message)
    facts = {
        "aliases": ", ".join(message.aliases) or "none",
        "evidence": f"{model.evidence}. {model.provenance}",
    }
    _show_spec(f"{model.name}@{model.version}", model, facts)
    if not any(field.required and field.series for field in model.inputs):
        pairs = (
            f"{f.name}={shlex.quote(_shown(model.example[f.name]))}"
            for f in model.inputs
            if f.name in model.example and (f.quantity or f.category)
        )
        name = model.name if "champion" in message.aliases else f"{model.name}@{model.version}"
        console().print(f"\nnephron score {name} {' '.join(pairs)}", soft_wrap=True)


def show_simulators(simulators: Sequence[simulation_pb2.Simulator]) -> None:
    rows = ((s.model.name, s.model.title) for s in simulators)
    console().print(grid(("simulator", "title"), rows))


def show_simulator(simulator: simulation_pb2.Simulator) -> None:
    model = read_description(simulator.model)
    _show_spec(model.name, model, {})
    console().print(f"\nIts default population: nephron simulators {model.name} --population")


def _show_spec(name: str, model: Description, facts: dict[str, str]) -> None:
    out = console()
    out.print(f"{name}: {model.title}\n", style="bold")
    usual = {"population": model.population, "citation": model.citation, "digest": model.digest}
    out.print(grid(("", ""), [*(facts | usual).items(), *(("note", note) for note in model.notes)]))
    sections = {"input": model.inputs, "output": model.outputs, "option": model.options}
    for heading, fields in sections.items():
        if fields:
            out.print()
            out.print(grid((heading, *FIELD_HEADERS), field_rows(fields)))


def field_rows(fields: Iterable[Field], indent: str = "") -> Iterable[Sequence[str]]:
    for field in fields:
        name, units, loinc = indent + field.name, ", ".join(field.units), ", ".join(field.loinc)
        target = f" (target: {field.target.describe()})" if field.target else ""
        yield name, field.needed, field.allowed, units, loinc, field.description + target
        yield from field_rows(field.fields, "  ")
