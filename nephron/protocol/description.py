"""A version and its spec as a message: the one form that pages, schemas and tables derive from."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from nephron.contract.horizons import Horizon
from nephron.contract.spec import Category, Field, Quantity, Range, Series, Spec, Text
from nephron.engine.version import Model
from nephron.protocol.wire import write_row
from nephron.rows import row_of
from nephron.v1 import model_pb2


def describe(model: Model, aliases: Iterable[str] = ()) -> model_pb2.Model:
    version = model.version
    return describe_spec(
        model.scorer.spec,
        name=model.name,
        version=model.number,
        digest=version.digest,
        evidence=version.evidence.value,
        aliases=aliases,
        plugin=version.plugin,
        provenance=version.provenance,
    )


def describe_spec(spec: Spec, **identity: Any) -> model_pb2.Model:
    message = model_pb2.Model(
        **identity,
        title=spec.title,
        population=spec.population,
        citation=spec.citation,
        notes=spec.notes,
        inputs=map(describe_field, spec.inputs),
        outputs=map(describe_field, spec.outputs),
        options=map(describe_field, spec.options),
        ignored=spec.ignored,
        slow=spec.slow,
        states_lab_form=True,
    )
    write_row(row_of(spec.example), message.example)
    return message


def describe_field(field: Field) -> model_pb2.Field:
    kind, target = field.kind, field.target
    message = model_pb2.Field(
        name=field.name,
        description=kind.description,
        required=field.required,
        supported=asdict(field.supported) if field.supported else None,  # type: ignore[arg-type]
        otherwise=field.otherwise,
        instead_of=field.instead_of,
        when=field.when,
        target=model_pb2.Target(name=target.name, years=target.years) if target else None,
        bounds=field.bounds,
        noted=isinstance(kind, Category | Text) and kind.noted,
    )
    if isinstance(kind, Quantity):
        plausible = model_pb2.Range(**asdict(kind.plausible))
        lab = {name: getattr(kind.lab, name) for name in model_pb2.Lab.DESCRIPTOR.fields_by_name}
        message.quantity.CopyFrom(
            model_pb2.Quantity(
                unit=kind.unit,
                units=kind.units,
                plausible=plausible,
                loinc=kind.loinc,
                whole=kind.whole,
                specimen=kind.specimen,
                lab=model_pb2.Lab(**lab),
            )
        )
    elif isinstance(kind, Category):
        message.category.values.extend(kind.values)
    elif isinstance(kind, Series):
        message.series.fields.extend(map(describe_field, kind.fields))
    return message


def allowed_values(field: model_pb2.Field) -> str:
    """What a field may hold, in words."""
    match field.WhichOneof("kind"):
        case "category":
            return ", ".join(field.category.values)
        case "series":
            return f"a series of {', '.join(inner.name for inner in field.series.fields)}"
        case "quantity":
            ends = {
                end.name: value
                for bounds in (field.quantity.plausible, field.supported)
                for end, value in bounds.ListFields()
            }
            if "below" in ends:
                ends.pop("at_most", None)
            return Range(**ends).describe(field.quantity.unit)
    return "text"


def target_of(field: model_pb2.Field) -> str:
    """What an output estimates, such as `mgfr` or `krt within 2 years`. Empty with no target."""
    name, years = field.target.name, field.target.years
    return f"{name} within {Horizon.of(years)}" if years else name


def when_needed(field: model_pb2.Field) -> str:
    if field.instead_of:
        return f"instead of {field.instead_of}"
    if field.when:
        return f"with option {field.when}"
    return "always" if field.required else "optional"
