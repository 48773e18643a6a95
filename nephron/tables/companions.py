"""Finds the columns that belong to a value: its unit, and its comparator, such as `<`.

One that is named after its value is that value's. One that is not, such as `Units`, is placed by
where it stands and what it holds. A ward's `Unit` and a technician's `Operator` are neither.
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from nephron.contract.spec import Field, Text
from nephron.contract.units import unit_key
from nephron.engine.notation import is_blank
from nephron.errors import InvalidRequestError
from nephron.tables.companion_cells import (
    ANY_COMPARATOR,
    BEYOND,
    CENSORED,
    COMPARATOR,
    FLAG,
    FORM,
    as_units,
    distinct,
    is_omop,
    limits_in,
)
from nephron.tables.headers import is_unit_of, letters_of, name_of, unit_in, without_unit, words_of
from nephron.tables.layout import Layout
from nephron.tables.mixed import as_text
from nephron.tables.sources import Source, find_header

# These match a header's letters alone.
_UNIT = "units?(?:ofmeasure(?:ment)?)?|uom|ucum|einheit|unit[eéà]s?|unidade?s?|eenheid|enhet"
_REMARK = "flags?|text|txt|raw|str(?:ing)?|char|comments?|notes?|sourcevalue"  # may hold `<0.3`
_RESULT = "(?:results?|value|val|num(?:eric)?|measure(?:ment)?)?"
_ANY_UNIT = re.compile(f".*(?:{_UNIT}){FORM}")
_SUFFIX = re.compile(f"{_RESULT}(?:{_UNIT}|{COMPARATOR}|{CENSORED}|{_REMARK}){FORM}")
_BETWEEN = re.compile(f".*(?:range|flag|abnormal).*|ref.*|low|high|{_REMARK}")
_NO_RESULT = re.compile(
    ".*(?:id|mrn|number|code|date|year)|(?:patient|pt|subject|case|record|row|visit)?(?:no|nr)?|"
    "age.*|sex|gender|index"
)
_DETECTION = re.compile("lo[dq]$")
_SPAN = "follow|interval|duration|frequency|stay|vintage|survival"  # a time that is not an age
# The units and comparators of a value in OMOP, MIMIC and CDISC.
_STANDARD = {
    "valueasnumber": ("unit(?:sourcevalue|conceptid)", "operatorconceptid|valuesourcevalue"),
    "valuenum": ("valueuom", "value|comments"),
    "lbstresn": ("lbstresu", "lbstresc|lborres"),
}
# These match a cell.
_NUMBER = r"^[<>≤≥]?=? ?-?\d*[.,]?\d+(?: \S+/\S+)?$"
_RATIO = r"(?i)^(?:[mµμunp]|micro|mc)?(?:g|mole?s?|eq|l)\s*(?:/|%| per )|^[µμu]m(?:ol)?$"
_PERIOD_LETTERS = set("aymwd")


class Companions:
    """The columns of one table that may be units or comparators."""

    def __init__(
        self, headers: Sequence[str], sources: Mapping[str, Source], layout: Layout
    ) -> None:
        self._layout, self._order = layout, list(headers)
        self._letters = {header: letters_of(name_of(header)) for header in headers}
        self._taken = {source.header for source in sources.values()}
        self._stems = {
            name: letters_of(without_unit(s.header, s.field)) or name for name, s in sources.items()
        }
        self._sources = {name: self._with_named(source) for name, source in sources.items()}
        self._taken |= {header for source in self._sources.values() for header in source.headers}
        self._values = {s.header: s for s in sources.values() if s.field.quantity}
        unread = (h for h in headers if h not in self._values and not self._is_named_as_one(h))
        self._unread = {self._letters[header] for header in unread}
        self._unplaced = [h for h in headers if h not in self._taken and self._may_belong(h)]

    @property
    def headers(self) -> set[str]:
        """The columns whose cells `place` looks at."""
        beside = (other for header in self._unplaced for other in self._neighbours(header))
        return {*self._taken, *self._unplaced, *filter(None, beside)}

    def place(self, frame: pl.DataFrame) -> dict[str, Source]:
        """The sources, each with its companions. Raises for one that could belong to several."""
        sources = {name: _without_kinds(s, frame) for name, s in self._sources.items()}
        astray = {}
        for header in self._unplaced:
            is_named = self._is_named_as_one(header) or self._letters[header].endswith("flag")
            own = distinct(frame[header] if is_named else _telling(frame[header]))
            if own.is_empty():
                continue
            if units := self._units_in(header, own):
                if (source := self._value_of_units(header, units)) is None:
                    astray[header] = units
                elif self._is_open(source, "unit"):
                    at = sources[source.name]
                    sources[at.name] = replace(at, unit_headers=(*at.unit_headers, header))
            elif self._has_limits(header, own) and (source := self._value_beside(header, frame)):
                at = sources[source.name]
                sources[at.name] = replace(at, comparators=(*at.comparators, header))
        for header, units in astray.items():
            owners = [s for s in sources.values() if self._could_have(s, units)]
            if owners := [s for s in owners if not self._is_for_another(header, s, frame)]:
                raise _unplaced(header, "unit", owners)
        return sources

    def _with_named(self, source: Source) -> Source:
        if not source.field.quantity:
            return source
        own = self._stems[source.name]
        stems = {own, self._letters[source.header], re.sub(f"{_RESULT}$", "", own, count=1)}
        # If another column bears the input's own name, what is named after that belongs to it.
        if source.name not in map(name_of, self._order):
            stems.add(letters_of(source.name))
        stem = f"(?:{'|'.join(map(re.escape, stems - {''}))}){_RESULT}"
        is_time = _is_time(source.field)  # and censored follow-up is no limit
        unit = f"{_UNIT}|u|type" if source.name == "age" else f"{_UNIT}|u"  # CDISC has AGEU
        comparator = COMPARATOR if is_time else f"{COMPARATOR}|{CENSORED}|{_REMARK}"
        found: list[tuple[str, ...]] = []
        kinds = {"unit": unit, "comparator": comparator}
        for (kind, word), usual in zip(kinds.items(), _STANDARD.get(own, ("", "")), strict=True):
            if not self._is_open(source, kind):
                wanted = Field(Text(f"{source.name}_{kind}", ""))
                named = find_header(wanted, self._order, self._layout)
                found.append(() if named is None else (named,))
                continue
            form = re.compile(f"{stem}(?:{word}){FORM}|(?:{word})(?:of|for)?{stem}|{usual}")
            free = ((h, text) for h, text in self._letters.items() if h not in self._taken)
            found.append(tuple(header for header, text in free if text and form.fullmatch(text)))
        return replace(source, unit_headers=found[0], comparators=found[1])

    def _is_open(self, source: Source, kind: str) -> bool:
        """Whether the user has left it to Nephron to find this column."""
        return f"{source.name}_{kind}" not in self._layout.columns

    def _may_belong(self, header: str) -> bool:
        """Whether a column's name or place could make it a value's companion."""
        letters = self._letters[header]
        is_near = self._namesake(header) or self._values.keys() & self._neighbours(header)
        if not (is_near or self._is_named_as_one(header) or re.fullmatch(_REMARK, letters)):
            return False
        return not any(
            letters[:end] in self._unread and _SUFFIX.fullmatch(letters[end:])
            for end in range(1, len(letters))
        )

    def _namesake(self, header: str) -> Source | None:
        """The value whose name this header starts with, as `creatinine_ind` does."""
        letters = self._letters[header]
        found = (s for s in self._values.values() if letters.startswith(self._stems[s.name]))
        return max(found, key=lambda source: len(self._stems[source.name]), default=None)

    def _is_named_as_one(self, header: str) -> bool:
        letters = self._letters[header]
        is_named = _ANY_UNIT.fullmatch(letters) or ANY_COMPARATOR.fullmatch(letters)
        return bool(is_named) or _lists_periods(header) or self._is_flag(header)

    def _is_flag(self, header: str) -> bool:
        """Whether it is named as a yes or no for a limit, as `creatinine_lt` and `LOD flag` are."""
        if not (found := FLAG.search(self._letters[header])):
            return False
        if not (name := re.sub(f"{_RESULT}$", "", found.string[: found.start()], count=1)):
            return "cens" not in found[0]
        return any(self._is_short_for(name, source) for source in self._values.values())

    def _is_short_for(self, name: str, source: Source) -> bool:
        """Whether these letters are a value's name or its start, as `creat` is."""
        stems = (self._stems[source.name], self._letters[source.header], letters_of(source.name))
        return len(name) > 1 and any(stem.startswith(name) for stem in stems)

    def _is_other_result(self, header: str | None, frame: pl.DataFrame) -> bool:
        """Whether a column holds measurements that the model does not read."""
        if header is None or header in self._taken or _NO_RESULT.fullmatch(self._letters[header]):
            return False
        return bool(as_text(frame[header].drop_nulls().head(100)).str.contains(_NUMBER).any())

    def _neighbours(self, header: str) -> tuple[str | None, str | None]:
        """The columns before and after, past any units, flags and reference ranges."""

        def counts(other: str) -> bool:
            is_aside = self._is_named_as_one(other) or _BETWEEN.fullmatch(self._letters[other])
            return other in self._values or not is_aside

        at = self._order.index(header)
        before, after = reversed(self._order[:at]), self._order[at + 1 :]
        return next(filter(counts, before), None), next(filter(counts, after), None)

    def _units_in(self, header: str, cells: pl.Series) -> list[str]:
        """A column's distinct units, if it is a column of units."""
        texts = [unit for unit in as_units(cells.head(100), header) if not is_blank(unit or "")]
        fields = [source.field for source in self._values.values()]
        known = [
            re.match(_RATIO, text) or (len(text) > 1 and any(is_unit_of(f, text) for f in fields))
            for text in texts
        ]
        letters, owner = self._letters[header], self._owner(header)
        is_named = _ANY_UNIT.fullmatch(letters)
        if _lists_periods(header):
            return texts if any(text.isalpha() for text in texts) else []
        if owner and is_unit_of(owner.field, "mo"):
            periods = {text.casefold() for text in texts}
            # Y alone may be yes, and M, D and W may be married, divorced and widowed.
            is_clear = is_named or self._namesake(header) or periods > {"y"}
            if is_clear and periods <= _PERIOD_LETTERS:
                return texts
        elif owner and re.fullmatch(f"{_RESULT}(?:units|uom){FORM}", letters):  # so never a ward
            return [text for text in texts if not text.isdigit() or is_omop(header)]
        return texts if (any(known) if is_named else all(known)) else []

    def _owner(self, header: str) -> Source | None:
        """The value that a column is named after, or else the one that it follows."""
        return self._namesake(header) or self._values.get(self._neighbours(header)[0] or "")

    def _value_of_units(self, header: str, units: Sequence[str]) -> Source | None:
        source = self._owner(header)
        if source is None or any(_could_be_unit(source.field, unit) for unit in units):
            return source
        if _lists_periods(header) and not _is_time(source.field):
            return None
        # An age is never in mg/dL, but a result may be in a unit that Nephron does not know.
        other = _RATIO if _is_time(source.field) else "(?i)(?:year|month|week|day)s?$"
        return None if any(re.match(other, unit) for unit in units) else source

    def _could_have(self, source: Source, units: Sequence[str]) -> bool:
        """Whether these units, from a column that stands elsewhere, might change this value."""
        if source.unit_headers or not self._is_open(source, "unit"):
            return False
        other = (unit for unit in units if unit_key(unit) != unit_key(source.unit))
        return any(_could_be_unit(source.field, unit) for unit in other)

    def _is_for_another(self, header: str, source: Source, frame: pl.DataFrame) -> bool:
        """Whether units that would fit this value are plainly those of something else."""
        before = self._neighbours(header)[0] or ""
        follows_result = self._is_other_result(before or None, frame)
        if follows_result and is_unit_of(source.field, unit_in(source.header, source.field)):
            return True
        is_span = re.search(_SPAN, self._letters[header]) or (
            follows_result and re.search(f"{_SPAN}|time|^los$", self._letters[before])
        )
        return source.name == "age" and bool(is_span)

    def _has_limits(self, header: str, cells: pl.Series) -> bool:
        if ANY_COMPARATOR.fullmatch(letters := self._letters[header]) or self._is_flag(header):
            # Anywhere but after a result, a censored patient is one whose follow-up ended.
            owner = self._owner(header)
            if "cens" in letters and (owner is None or _is_time(owner.field)):
                return not self._namesake(header) and cells.str.contains("(?i)^(?:left|<)").any()
            # `creatinine_lt` is a flag whatever it holds, but `creatinine_lod` may hold the limit.
            is_flag = self._namesake(header) and self._is_flag(header)
            return bool(
                (is_flag and not _DETECTION.search(letters)) or limits_in(cells, header).any()
            )
        if re.fullmatch(f"{_RESULT}(?:{_REMARK})", letters):
            return bool(cells.str.contains(rf"^[<>≤≥]=?\s*[\d.,]*$|{BEYOND}").any())
        return bool(cells.str.contains(f"^[<>≤≥]=?$|{BEYOND}").any())

    def _value_beside(self, header: str, frame: pl.DataFrame) -> Source | None:
        """The value that a comparator column is for. Raises if that could be several."""
        if source := self._namesake(header):
            return source if self._is_open(source, "comparator") else None
        results = [s for s in self._values.values() if not _is_time(s.field)]
        beside = [s for s in results if s.header in self._neighbours(header)]
        owners = [s for s in beside or self._values.values() if self._is_open(s, "comparator")]
        if len(owners) == 1 and beside:
            is_between = any(self._is_other_result(h, frame) for h in self._neighbours(header))
            if not is_between or self._is_short_for("".join(words_of(header)[:1]), owners[0]):
                return owners[0]
        if owners := [s for s in owners if s in results or not results]:
            raise _unplaced(header, "comparator", owners)
        return None


def _without_kinds(source: Source, frame: pl.DataFrame) -> Source:
    """Drops a unit column such as `Age type` that holds `adult` and `child`, not units."""

    def holds_kinds(header: str) -> bool:
        words = (text for text in distinct(frame[header]) if not is_blank(text))
        return all(len(word) > 3 and not is_unit_of(source.field, word) for word in words)

    own = (h for h in source.unit_headers if not (name_of(h).endswith("type") and holds_kinds(h)))
    return replace(source, unit_headers=tuple(own))


def _lists_periods(header: str) -> bool:
    """Whether a header names a choice of units of time, as `Y/M/D` and `Years or months` do."""
    periods = {unit_key(word) for word in words_of(header) if word != "or"}
    is_list = len(periods) > 1 and periods <= {*_PERIOD_LETTERS, "mo", "wk"}
    return is_list or letters_of(header) in ("ymd", "dmy", "ymwd", "dwmy")


def _could_be_unit(field: Field, text: str) -> bool:
    """Whether a text is one of the field's units, or else `M` or `W` for a time."""
    return is_unit_of(field, "mo" if text.casefold() in ("m", "w") and _is_time(field) else text)


def _telling(cells: pl.Series) -> pl.Series:
    """A column's first texts and any that start as a limit does, as it may be long and varied."""
    if cells.dtype.is_numeric() or cells.dtype.is_temporal():
        return cells.clear()
    texts = (cells if cells.dtype == pl.String else as_text(cells)).drop_nulls()
    is_sign = ((texts >= "<") & (texts < "?")) | ((texts >= "≤") & (texts < "≦"))
    return pl.concat([texts.head(100), texts.filter(is_sign | texts.str.starts_with("'"))])


def _is_time(field: Field) -> bool:
    return any(unit in field.units for unit in ("d", "h", "min"))


def _unplaced(header: str, kind: str, owners: Sequence[Source]) -> InvalidRequestError:
    name = owners[0].name if len(owners) == 1 else "NAME"
    message = (
        f"{header!r} holds {kind}s that could be for {' or '.join(s.name for s in owners)}; "
        f"if so, give --column {name}_{kind}={shlex.quote(header)}, and if not, "
        f"--column {name}_{kind}="
    )
    return InvalidRequestError("unplaced_column", message, owners[0].name)
