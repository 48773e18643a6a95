"""Prints docs/models.md, from the specs of the bundled versions."""

from collections.abc import Iterable, Sequence

from nephron.engine.version import Model, bundled_versions
from nephron.protocol.description import Description, describe
from nephron_cli.output.display import FIELD_HEADERS, field_rows

INTRODUCTION = """\
# Models

<!-- Written by `make pages` from the models' specs. -->

`nephron describe MODEL` shows the same for any registered version. No model has a race term.
A patient outside a model's values is refused, and the refusal names a model that covers them
where there is one. [Inputs](inputs.md) explains units and refusals.
"""


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def page(model: Description) -> str:
    facts = [
        f"Population: {model.population}.",
        f"Evidence: `{model.evidence}`. {model.provenance}",
        f"Source: {model.citation}.",
        *model.notes,
    ]
    groups = {"Input": model.inputs, "Output": model.outputs, "Option": model.options}
    tables = (
        table(
            [heading, *FIELD_HEADERS], ([f"`{name}`", *rest] for name, *rest in field_rows(fields))
        )
        for heading, fields in groups.items()
        if fields
    )
    listed = "".join(f"- {fact}\n" for fact in facts)
    return "\n".join([f"## {model.name}\n", f"{model.title}.\n", listed, *tables])


if __name__ == "__main__":
    bundled = sorted(bundled_versions(), key=lambda pair: pair[0])
    models = [describe(Model(name, "1", version, version.load())) for name, version in bundled]
    index = ([f"[`{m.name}`](#{m.name})", m.title, m.population, m.evidence] for m in models)
    overview = table(["Model", "What it is", "Population", "Evidence"], index)
    print("\n".join([INTRODUCTION, overview, *map(page, models)]), end="")
