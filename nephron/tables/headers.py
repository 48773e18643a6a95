"""Finds a model's inputs, and their units, among a table's headers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nephron.errors import InvalidRequestError
from nephron.units import unit_key
from nephron.v1.model_pb2 import Field, Model

PATIENT_ID = Field(name="patient_id")

BIRTH_DATE = Field(name="birth_date")
COLLECTION_DATE = Field(name="collection_date")
DATE_ORDERS = ("dmy", "mdy", "ymd")

# Matched against a header's letters alone, once any legend such as (dd/mm/yyyy) is removed.
_DATE_HEADERS = {
    BIRTH_DATE.name: "dob|born|(patient)?(dateofbirth|birth(date|day|dt|datetime))|brthdtc",
    COLLECTION_DATE.name: "collected(on|at)?|date(time)?(of)?(collect(ion|ed)|sampl(e|ed|ing))|"
    "(specimen|sample)?(collect(ion|ed)?|sampl(e|ing)|specimen|draw)(date|dt|datetime)|lbdtc",
}
_DATE_LEGEND = re.compile(r"[\[(][dmyhs\W]*[\])]")
_BRACKETED = re.compile(r"([^\[(]+)[\[(](.*)[\])]\s*", re.DOTALL)
_LEGEND_WORDS = "0 1 y n true false male female or"
_SEPARATOR = re.compile(r"[\W_]+")
_PUNCTUATION = re.compile(r"[^\w%]")


@dataclass(frozen=True)
class Layout:
    """What the user says about a table, by input name."""

    columns: Mapping[str, str] = field(default_factory=dict)  # the header that holds it
    units: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)  # the same for every row
    decimal: str = ""  # the decimal mark; then the other one separates thousands
    # False where the source hints at decimal commas, so that `1.234` may be over a thousand.
    point_likely: bool = True
    codes: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)  # what each stands for
    date_order: str = ""
    sheet: str = ""

    def __post_init__(self) -> None:
        if self.decimal not in ("", ".", ","):
            raise InvalidRequestError("wrong_type", "decimal must be '.' or ','", "decimal")
        if self.date_order not in ("", *DATE_ORDERS):
            message = f"date_order must be {' or '.join(DATE_ORDERS)}"
            raise InvalidRequestError("wrong_type", message, "date_order")


@dataclass(frozen=True)
class Source:
    """Where one input stands."""

    field: Field
    header: str
    unit: str
    unit_header: str | None


def name_of(header: str) -> str:
    """`Cystatin C (mg/L)` gives `cystatin_c`."""
    bracketed = _BRACKETED.fullmatch(header)
    return _SEPARATOR.sub("_", (bracketed[1] if bracketed else header).casefold()).strip("_")


def unique_headers(headers: list[str]) -> list[str]:
    """Polars needs distinct names. Trailing spaces make them so, and leave their meaning."""
    unique: dict[str, None] = {}
    for header in headers:
        while header in unique:
            header += " "
        unique[header] = None
    return list(unique)


def header_for(output: Field) -> str:
    unit = output.quantity.unit
    return output.name if unit in ("", "1") else f"{output.name} [{unit}]"


def unit_in(header: str, wanted: Field) -> str:
    bracketed = _BRACKETED.fullmatch(header)
    return bracketed[2] if bracketed else _split_unit(header, wanted)[1]


def order_in(header: str) -> str:
    """`DOB (mm/dd/yyyy)` gives `mdy`. A year that comes first is no news if it is in full."""
    legend = "".join(_DATE_LEGEND.findall(header.casefold()))
    order = "".join(dict.fromkeys(re.findall("[dmy]", legend)))
    return order if order in ("dmy", "mdy") and "mmm" not in legend else ""


def is_unit_of(wanted: Field, text: str) -> bool:
    return unit_key(text) in map(unit_key, wanted.quantity.units)


def all_fields(fields: Sequence[Field]) -> Iterator[Field]:
    for outer in fields:
        yield outer
        yield from outer.series.fields


def headers_of(wanted: Field, headers: Sequence[str], layout: Layout) -> list[str]:
    """Every header that could hold the field."""
    if (given := layout.columns.get(wanted.name)) is not None:
        loosely = [h for h in headers if _plain(h) == _plain(given)]
        return loosely or [h for h in headers if name_of(h) == _plain(given)]
    if usual := _DATE_HEADERS.get(wanted.name):
        letters = (_SEPARATOR.sub("", _DATE_LEGEND.sub("", h.casefold())) for h in headers)
        return [h for h, own in zip(headers, letters, strict=True) if re.fullmatch(usual, own)]
    return [
        header
        for header in headers
        if (name_of(header) == wanted.name and not _is_qualified(header, wanted))
        or _split_unit(header, wanted)[0] == wanted.name
    ]


def _is_qualified(header: str, wanted: Field) -> bool:
    """`Diabetes (family history)` is not diabetes, though `Diabetes (y/n)` is."""
    if wanted.HasField("quantity") or not (bracketed := _BRACKETED.fullmatch(header)):
        return False
    legend = _plain(" ".join([*wanted.category.values, _LEGEND_WORDS])).split("_")
    return not set(_plain(bracketed[2]).split("_")) <= set(legend)


def find_header(wanted: Field, headers: Sequence[str], layout: Layout) -> str | None:
    found, name = headers_of(wanted, headers, layout), wanted.name
    if len(found) > 1:
        message = f"{name} could be {' or '.join(map(repr, found))}; keep one, or name it with "
        raise InvalidRequestError("ambiguous_column", f"{message}--column {name}=HEADER", name)
    if not found and name in layout.columns:
        message = f"there is no column {layout.columns[name]!r} to read {name} from"
        raise InvalidRequestError("missing_column", message, name)
    return found[0] if found else None


def find_sources(model: Model, headers: Sequence[str], layout: Layout) -> dict[str, Source]:
    fields = list(all_fields(model.inputs))
    names = {f.name for f in fields}
    known = {*names, *model.ignored, *(f"{name}_unit" for name in names), PATIENT_ID.name}
    known |= _DATE_HEADERS.keys()
    for name in layout.codes.keys() & {f.name for f in fields if not f.HasField("category")}:
        raise InvalidRequestError("wrong_type", f"{name} is no category, so it has no codes", name)
    for name in {*layout.columns, *layout.units, *layout.codes} - known:
        raise InvalidRequestError("unknown_field", f"{model.name} has no input {name!r}", name)
    sources = {}
    for wanted in fields:
        if (header := find_header(wanted, headers, layout)) is None:
            continue
        if wanted.name in layout.values:
            message = f"{wanted.name} is given both as a column and as a value for every row"
            raise InvalidRequestError("conflicting_values", message, wanted.name)
        unit = _unit(wanted, header, layout.units.get(wanted.name, ""))
        sources[wanted.name] = Source(
            wanted, header, unit, _unit_header(wanted, header, headers, layout)
        )
    return sources


def _unit(wanted: Field, header: str, given: str) -> str:
    if not wanted.HasField("quantity"):
        return ""
    stated = unit_in(header, wanted)
    if (
        given
        and ("/" in stated or is_unit_of(wanted, stated))
        and unit_key(given) != unit_key(stated)
    ):
        message = f"the header {header!r} contradicts the unit given for {wanted.name}"
        raise InvalidRequestError("conflicting_units", message, wanted.name)
    return given or stated


def _unit_header(wanted: Field, header: str, headers: Sequence[str], layout: Layout) -> str | None:
    if not wanted.HasField("quantity"):
        return None
    stems = [name_of(header)]
    # If another column bears the input's own name, a unit column of that name belongs to it.
    if f"{wanted.name}_unit" in layout.columns or wanted.name not in map(name_of, headers):
        stems.insert(f"{wanted.name}_unit" not in layout.columns, wanted.name)
    names = (stem + end for stem in stems for end in ("_unit", "_units", "u"))  # CDISC has AGEU
    return next(filter(None, (find_header(Field(name=n), headers, layout) for n in names)), None)


def _split_unit(header: str, wanted: Field) -> tuple[str, str]:
    """`creatinine_umol_l` gives `creatinine` and `umol/L`."""
    units = {_PUNCTUATION.sub("", unit_key(unit)): unit for unit in wanted.quantity.units}
    for gap in re.finditer(r"[^\w%]+|_+", header):
        unit = units.get(_PUNCTUATION.sub("", unit_key(header[gap.end() :])), "1")
        if unit != "1":
            return name_of(header[: gap.start()]), unit
    return "", ""


def _plain(header: str) -> str:
    return _SEPARATOR.sub("_", header.casefold()).strip("_")
