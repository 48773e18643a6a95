"""A version's spec as a message, and back. Nothing is lost, so clients work on a `Spec` too.

Each message has the name of its class, and its fields have the names of that class's attributes.
So a new attribute needs only its field in `model.proto`.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import zip_longest
from typing import Any

from google.protobuf.message import Message

from nephron.contract import spec
from nephron.contract.spec import Field, Spec
from nephron.engine.scorer import in_use, read_choices
from nephron.engine.version import Model
from nephron.errors import InvalidRequestError
from nephron.protocol.wire import read_row, write_row
from nephron.rows import plain, row_of
from nephron.v1 import model_pb2


@dataclass(frozen=True, kw_only=True)
class Description(Spec):
    """A spec under the name of its version. Tables and lab messages are read by it."""

    name: str
    version: str = ""
    digest: str = ""
    evidence: str = ""
    plugin: str = ""
    provenance: str = ""
    states_lab_form: bool = True  # an older gateway leaves out targets, specimens and `Lab`

    @classmethod
    def of_inputs(cls, inputs: Iterable[Field], name: str = "") -> "Description":
        """Describes fields to be read from a table, where there is no version."""
        return cls("", "", "", list(inputs), (), {}, name=name)

    def under(self, options: Mapping[str, Any]) -> "Description":
        """Ignores the inputs that wait on another option, so that no reader trips over them."""
        try:
            used = in_use(self.inputs, read_choices(self.options, row_of(options), "option"))
        except InvalidRequestError:  # which scoring reports
            return self
        unused = [field.name for field in self.inputs if field not in used]
        return replace(self, inputs=used, ignored=[*self.ignored, *unused])


def describe(model: Model) -> Description:
    """Describes a loaded version."""
    version = model.version
    return Description(
        **vars(model.scorer.spec),
        name=model.name,
        version=model.number,
        digest=version.digest,
        evidence=version.evidence.value,
        plugin=version.plugin,
        provenance=version.provenance,
    )


def write_description(description: Description) -> model_pb2.Model:
    """The message that GetModel answers with, before the registry adds its aliases."""
    arguments = _written(description, model_pb2.Model.DESCRIPTOR)
    del arguments["example"]
    message = model_pb2.Model(**arguments)
    write_row(row_of(description.example), message.example)
    return message


def read_description(message: model_pb2.Model) -> Description:
    """The description that a gateway has sent."""
    example = plain(read_row(message.example))
    return Description(**_arguments(message, Description, but="example"), example=example)


def _written(part: Any, form: Any) -> dict[str, Any]:
    """The arguments of the message, with the descriptor `form`, for one part of a spec."""
    return {
        own.name: _write(getattr(part, own.name, None), own.message_type) for own in form.fields
    }


def _write(value: Any, form: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_write(each, form) for each in value]
    return _written(value, form) if is_dataclass(value) else value


def _arguments(message: Message, kind: type, but: str = "") -> dict[str, Any]:
    """The arguments of a spec's class that a message holds. An unset one keeps its default."""
    wanted = {field.name for field in fields(kind)} - {but}
    return {
        own.name: _read(getattr(message, own.name))
        for own in message.DESCRIPTOR.fields
        if own.name in wanted and (not own.has_presence or message.HasField(own.name))
    }


def _read(value: Any) -> Any:
    match value:
        case model_pb2.Field():
            return Field(_read_kind(value), **_arguments(value, Field))
        case Message():
            kind = getattr(spec, value.DESCRIPTOR.name)
            return kind(**_arguments(value, kind))
        case Mapping():
            return dict(value)
    return value if isinstance(value, str | int | float) else tuple(map(_read, value))


def _read_kind(message: model_pb2.Field) -> Any:
    which = message.WhichOneof("kind")
    kind = getattr(spec, which.title()) if which else spec.Text
    arguments = _arguments(message, kind) | (
        _arguments(getattr(message, which), kind) if which else {}
    )
    if which == "quantity":  # an older gateway names the units without their factors
        pairs = zip_longest(message.quantity.units, message.quantity.factors, fillvalue=math.nan)
        arguments["conversions"] = dict(list(pairs)[1:])
    return kind(**arguments)
