"""Finds the column that holds each of a model's inputs."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nephron.contract.spec import Field, Text
from nephron.engine.notation import is_blank
from nephron.errors import InvalidRequestError
from nephron.protocol.description import Description
from nephron.tables.headers import (
    codes_for,
    header_for,
    is_named,
    letters_of,
    name_of,
    plain,
    unit_for,
    without_date_legend,
)
from nephron.tables.layout import Layout
from nephron.tables.layout_files import COMPANIONS

PATIENT_ID = Field(Text("patient_id", ""))

BIRTH_DATE = Field(Text("birth_date", ""))
COLLECTION_DATE = Field(Text("collection_date", ""))
AGE_PART = "age_part"  # `--column age_part=` says that no other column adds to the age

# Matched against a header's letters alone, once any legend such as (dd/mm/yyyy) is removed.
_DATE_HEADERS = {
    BIRTH_DATE.name: "dob|born|(patient)?(dateofbirth|birth(date|day|dt|datetime))|brthdtc",
    COLLECTION_DATE.name: "collected(on|at)?|date(time)?(of)?(collect(ion|ed)|sampl(e|ed|ing))|"
    "(specimen|sample)?(collect(ion|ed)?|sampl(e|ing)|specimen|draw)(date|dt|datetime)|lbdtc",
}


@dataclass(frozen=True)
class Source:
    """The column that holds one input, and how to read it."""

    field: Field
    header: str
    unit: str = ""
    codes: Mapping[Any, str] = dataclasses.field(default_factory=dict)
    # The headers of the columns that belong to it.
    unit_headers: Sequence[str] = ()
    comparators: Sequence[str] = ()
    # For a series whose samples came on lines of their own: where their inputs stand.
    samples: Mapping[str, "Source"] | None = None

    @property
    def name(self) -> str:
        return self.field.name

    @property
    def headers(self) -> list[str]:
        return [self.header, *self.unit_headers, *self.comparators]


def all_fields(fields: Sequence[Field]) -> Iterator[Field]:
    for outer in fields:
        yield outer
        yield from outer.fields


def headers_of(wanted: Field, headers: Sequence[str], layout: Layout) -> list[str]:
    """Every header that could hold the field."""
    if (given := layout.columns.get(wanted.name)) is not None:
        if not given or given in headers:
            return [h for h in headers if given and h.strip() == given.strip()]
        loosely = [h for h in headers if plain(h) == plain(given)]
        return loosely or [h for h in headers if name_of(h) == plain(given)]
    if usual := _DATE_HEADERS.get(wanted.name):
        return [h for h in headers if re.fullmatch(usual, letters_of(without_date_legend(h)))]
    return [header for header in headers if is_named(header, wanted)]


def find_header(wanted: Field, headers: Sequence[str], layout: Layout) -> str | None:
    found, name = headers_of(wanted, headers, layout), wanted.name
    if len(found) > 1:
        raise _ambiguous(name, found)
    if not found and layout.columns.get(name):
        message = f"there is no column {layout.columns[name]!r} to read {name} from"
        raise InvalidRequestError("missing_column", message, name)
    if found and name in layout.values:
        message = f"{name} is given both as a column and as a value for every row"
        raise InvalidRequestError("conflicting_values", message, name)
    return found[0] if found else None


def find_sources(model: Description, headers: Sequence[str], layout: Layout) -> dict[str, Source]:
    """The column of each input that has one. `Companions` adds those that belong to it."""
    fields = list(all_fields(model.inputs))
    _check_layout(model, layout)
    sources = {}
    for wanted in fields:
        if (header := find_header(wanted, headers, layout)) is None:
            continue
        unit = unit_for(wanted, header, layout.units.get(wanted.name, ""))
        codes = codes_for(wanted, header, layout.codes.get(wanted.name, {}))
        sources[wanted.name] = Source(wanted, header, unit, codes)
    _check_one_estimate(sources, headers, layout)
    return sources


def names_taken(model: Description) -> set[str]:
    """Every name that a layout may have for this model."""
    inputs = {f.name + suffix for f in all_fields(model.inputs) for suffix in ("", *COMPANIONS)}
    return {*inputs, *model.ignored, PATIENT_ID.name, *_DATE_HEADERS, AGE_PART}


def _check_layout(model: Description, layout: Layout) -> None:
    fields = {f.name: f for f in all_fields(model.inputs)}
    for name in {*layout.columns, *layout.units, *layout.codes} - names_taken(model):
        raise InvalidRequestError("unknown_field", f"{model.name} has no input {name!r}", name)
    if layout.columns.get(AGE_PART):
        message = f"{AGE_PART} takes no header; give the whole age in one column"
        raise InvalidRequestError("wrong_type", message, AGE_PART)
    for name in layout.codes.keys() - model.ignored:
        if not (name in fields and (fields[name].category or fields[name].quantity)):
            raise InvalidRequestError("wrong_type", f"{name} takes no codes", name)
        meanings = map(str, layout.codes[name].values())
        if fields[name].quantity and not all(map(is_blank, meanings)):
            message = f"{name} is no category, so a code can only mean NA, as in {name}=999:NA"
            raise InvalidRequestError("wrong_type", message, name)


def _check_one_estimate(
    sources: Mapping[str, Source], headers: Sequence[str], layout: Layout
) -> None:
    """Raises if Nephron's own output has a second result for an input, under a model's name."""
    unread = set(headers) - {source.header for source in sources.values()}
    unread = {header for header in unread if not header.startswith("urine_")}  # which is no model
    for name, source in sources.items():
        ending = f"_{header_for(source.field)}"
        later = [
            header
            for header in sorted(unread)
            if header.endswith(ending)
            and {"evidence", f"{header.removesuffix(ending)}_evidence"}.intersection(headers)
        ]
        if later and source.field.units and name not in layout.columns:
            raise _ambiguous(name, [source.header, *later])


def _ambiguous(name: str, headers: Sequence[str]) -> InvalidRequestError:
    found = " or ".join(map(repr, headers))
    message = f"{name} could be {found}; keep one, or name it with --column {name}=HEADER"
    return InvalidRequestError("ambiguous_column", message, name)
