"""Notices a column that looks like an input, under a header that Nephron does not read.

Such a column is never taken on a guess, and never dropped in silence: the user is asked.
"""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from nephron.contract.spec import Field
from nephron.engine.notation import is_blank
from nephron.errors import InvalidRequestError
from nephron.protocol.description import Description
from nephron.tables.codes import without_missing
from nephron.tables.companion_cells import is_limit
from nephron.tables.headers import letters_of, name_of
from nephron.tables.layout import Layout
from nephron.tables.mixed import as_text, only_where
from nephron.tables.resemblance import is_likely, resembles
from nephron.tables.sources import Source, all_fields

# A category's column with one of these words may state it in any form, such as `T2` or `E11.9`.
_DIAGNOSIS = re.compile("type|kind|dx|diagnos|hx|history|icd|code|known")
_RESULT = r"^[<>≤≥]?=?\s*[+-]?[.,]?\d"
_DATE = r"^\d+(?:[-/.]\w+[-/.]|:)\d+"
_FLAG = r"(?i)^(?:[01](?:\.0)?|y|n|yes|no|true|false)$"


class Lookalikes:
    """The columns of one table that look like inputs which a model would do without."""

    def __init__(
        self,
        model: Description,
        headers: Iterable[str],
        sources: Mapping[str, Source],
        layout: Layout,
        excused: Iterable[str] = (),
    ) -> None:
        """`excused` are inputs that need no column."""
        self._layout = layout
        read = {source.header for source in sources.values()}
        # A row that lacks one of these is refused, so nothing is lost in silence.
        required = {name for name, source in sources.items() if source.field.required}
        given = {*required, *layout.values, *layout.columns, *excused}
        unread = [h for h in headers if h not in read and name_of(h) not in model.ignored]
        fields = {f.name: f for f in reversed([*all_fields(model.inputs)])}
        self._found = [
            (wanted, header)
            for name, wanted in reversed(fields.items())
            if (wanted.quantity or wanted.category)
            and not (wanted.when or {name, wanted.instead_of} & given)
            for header in unread
            if resembles(header, wanted)
        ]

    @property
    def headers(self) -> set[str]:
        return {header for _, header in self._found}

    def check(self, frame: pl.DataFrame, sources: Mapping[str, Source]) -> None:
        """Raises if any of them holds what its input would, in a row that lacks that input."""
        found = []
        for wanted, header in self._found:
            cells = frame[header]
            for name in sources.keys() & {wanted.name, wanted.instead_of}:
                cells = only_where(self._is_lacking(frame, sources[name]), cells)
            if _could_hold(cells, wanted):
                found.append((wanted.name, _advice(wanted, header, sources.get(wanted.name))))
        if found:
            message = "\n".join(line for _, line in found)
            raise InvalidRequestError("unplaced_column", message, found[0][0])

    def _is_lacking(self, frame: pl.DataFrame, source: Source) -> pl.Series:
        """Which rows would be scored without this input."""
        cells = frame[source.header]
        if missing := [code for code, meaning in source.codes.items() if is_blank(str(meaning))]:
            cells = without_missing(as_text(cells), missing, self._layout)
        texts = as_text(cells).fill_null("")
        words = texts.filter(texts.cast(pl.Float64, strict=False).fill_nan(None).is_null())
        return texts.is_in(list(filter(is_blank, words.unique()))) & ~is_limit(frame, source)


def missing_columns(
    lacking: Mapping[str, Sequence[Field]], headers: Sequence[str]
) -> InvalidRequestError:
    """The error for required inputs with no column. `lacking` has the fields that would serve."""
    lines = []
    for name, fields in lacking.items():
        likely = [(f, header) for f in fields for header in headers if is_likely(header, f)]
        advice = "; ".join(
            f"if {header!r} is {_described(f)}, give {_option(f, header)}" for f, header in likely
        )
        usual = f"name one with --column {name}=HEADER, or give {name}=VALUE for every row"
        lines.append(f"there is no column for {name}; {advice or usual}")
    return InvalidRequestError("missing_column", "\n".join(lines), next(iter(lacking)))


def _advice(wanted: Field, header: str, read: Source | None) -> str:
    start = f"{header!r} looks like {_described(wanted)}"
    if read is None:
        return (
            f"{start}, but is not read; if it is that, give {_option(wanted, header)}, "
            f"and if not, --column {wanted.name}="
        )
    return (
        f"{start}, and has a value where {read.header!r} has none; if it is that, merge the "
        f"two columns, and if not, give {_option(wanted, read.header)}"
    )


def _described(wanted: Field) -> str:
    says_more = wanted.description.casefold() not in ("", wanted.name)
    return f"{wanted.name} ({wanted.description})" if says_more else wanted.name


def _option(wanted: Field, header: str) -> str:
    return f"--column {wanted.name}={shlex.quote(header)}"


def _could_hold(cells: pl.Series, wanted: Field) -> bool:
    """Whether the cells could be this input's. `Ca` may be a yes or no for cancer."""
    if cells.dtype == pl.Struct and "number" in cells.struct.fields:
        cells = cells.struct["number"]
    texts = as_text(cells).drop_nulls().unique()
    texts = texts.filter(texts != "")
    if not wanted.quantity:
        if is_likely(cells.name, wanted) or _DIAGNOSIS.search(letters_of(cells.name)):
            return len(texts) > 0
        words = "|".join(map(pl.escape_regex, wanted.values))
        return bool(texts.str.contains(rf"{_FLAG}|^\d$|^(?:{words})(?:$|[ ,;:(])").any())
    if wanted.quantity.plausible.at_least or not is_likely(cells.name, wanted):  # no count
        texts = texts.filter(~texts.str.contains(_FLAG))
    return bool((texts.str.contains(f"{_RESULT}|^=") & ~texts.str.contains(_DATE)).any())
