"""Values written in a site's own codes, which mean different things in different systems.

No message proposes what a code means, as a user would copy it.
"""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from nephron.contract.columns import Labels, Mask
from nephron.contract.spec import Field
from nephron.engine.notation import read_result
from nephron.errors import InvalidRequestError, Reason, Refusal
from nephron.quantities import DEATH, KRT
from nephron.tables.decimal_marks import settle_marks
from nephron.tables.layout import Layout
from nephron.tables.mixed import as_text, only_where
from nephron.tables.sources import Source

_SEXES, _FLAGS = {"F", "M"}, {"no", "yes"}
# Beside 2, a 1 may mean no. Beside H (hombre) or V (varón), M may mean mujer.
_RIVALS = ((_FLAGS, ("1", "2")), (_SEXES, ("H", "M")), (_SEXES, ("V", "M")))
_NO = {"NO", "N", "FALSE", "0"}


def decoded(labels: Labels, codes: Mapping[Any, str]) -> Labels:
    meanings = {_key(code): str(meaning) for code, meaning in codes.items()}
    return Labels([meanings.get(_key(level), level) for level in labels.levels], labels.codes)


def without_missing(cells: pl.Series, codes: Iterable[Any], layout: Layout) -> pl.Series:
    """A measurement's cells, with null for each code that stands for no value, such as 999.

    A code matches by its text, or by the number that the cell would otherwise be scored as.
    """
    keys, settled = pl.Series(map(_key, codes), dtype=pl.String), cells
    if not cells.dtype.is_numeric():
        (settled,) = settle_marks([cells.cast(pl.String)], layout, defaultdict(set))
    is_code = as_text(cells).str.to_uppercase().is_in(keys.to_list())
    is_code |= numbers_in(as_text(settled)).is_in(numbers_in(keys).drop_nulls().to_list())
    return only_where(~is_code.fill_null(False), cells)


def numbers_in(texts: pl.Series) -> pl.Series:
    """The number that intake reads in each text, such as `9,99` or `999 umol/L`, or else null."""
    plain = texts.cast(pl.Float64, strict=False)
    rest = texts.filter(plain.is_null()).drop_nulls().unique()
    read = pl.Series([read_result(text)[0] for text in rest], dtype=pl.Float64)
    return plain.fill_null(texts.replace_strict(rest, read, default=None)).fill_nan(None)


def check_coding(labels: Labels, source: Source, others: Iterable[Source], seen: set[str]) -> None:
    """Raises if a column's codes could mean something else. `others` are the table's inputs.

    Refusing only the unknown word would leave the other rows misread, and so would a meaning for
    that word alone. `seen` carries over from the table's earlier parts.
    """
    field, explained = source.field, set(map(_key, source.codes))
    seen.update({"0", "1", "2", "H", "M", "V"}.intersection(map(_key, labels.levels)))
    for meanings, coding in _RIVALS:
        is_open = set(field.values) == meanings and not explained.issuperset(coding)
        if is_open and (seen | explained).issuperset(coding):
            advice = _advice(field, sorted({*coding} | seen & {"0"}))
            if field.name == KRT.name:
                advice += f". {_death_advice(source)}"
            raise _ambiguous(field, f"holds both {' and '.join(coding)}", advice)
    if set(field.values) != _FLAGS:
        return
    if _has_one_for_no(source) and "0" in seen - explained:
        raise _ambiguous(field, "holds 0 where 1 means no", _advice(field, "01"))
    if seen == {"1"} and "1" not in explained and any(map(_has_one_for_no, others)):
        raise _ambiguous(field, "holds only 1, and in another column 1 is no", _advice(field, "1"))


def check_deaths(labels: Labels, source: Source) -> None:
    """For a cohort with no column for death. Raises if one of `krt`'s codes may be for that."""
    if source.codes and sum(_key(level) in _NO for level in labels.levels) > 1:
        advice = f"{_death_advice(source)}; if none does, give --column {DEATH.name}="
        raise InvalidRequestError(
            "ambiguous_coding", f"{source.name} has several codes for no. {advice}", source.name
        )


def numbered_sexes(labels: Labels, field: Field) -> dict[Refusal, Mask]:
    numbered = [_key(level) in ("0", "1", "2") for level in labels.levels]
    if set(field.values) != _SEXES or not any(numbered):
        return {}
    advice = _advice(field, ["CODE", "CODE"])
    message = f"{field.name} is coded as a number, which is ambiguous; {advice}"
    refusal = Refusal(Reason.UNKNOWN_CATEGORY.value, field.name, message)
    return {refusal: labels.expand(numbered, bool)}


def _has_one_for_no(source: Source) -> bool:
    meanings = {_key(code): _key(meaning) for code, meaning in source.codes.items()}
    is_event = source.name in (KRT.name, DEATH.name)  # whose 1 may be the other event
    return not is_event and set(source.field.values) == _FLAGS and meanings.get("1") in _NO


def _ambiguous(field: Field, fault: str, advice: str) -> InvalidRequestError:
    message = f"{field.name} {fault}, which is ambiguous; {advice}"
    return InvalidRequestError("ambiguous_coding", message, field.name)


def _advice(field: Field, codes: Iterable[str]) -> str:
    form = ",".join(f"{code}:WORD" for code in codes)
    words = ", ".join(field.values)
    return f"say what each code means with --code {field.name}={form}, where WORD is {words} or NA"


def _death_advice(source: Source) -> str:
    return (
        f"If a code means death, also give --column {DEATH.name}={shlex.quote(source.header)} and "
        f"--code {DEATH.name}=... with yes for that code alone, or deaths would count as losses"
    )


def _key(code: Any) -> str:
    return str(code).strip().upper().removesuffix(".0")
