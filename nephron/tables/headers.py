"""Reads what one header says: its words, its unit, and its legend of codes or of a date."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any

from nephron.contract.spec import Field
from nephron.contract.units import unit_key
from nephron.errors import InvalidRequestError

_DATE_LEGEND = re.compile(r"[\[(][dmyhs\W]*[\])]")
_BRACKETED = re.compile(r"([^\[(]+)[\[(](.*)[\])]\s*", re.DOTALL)
_GROUP = re.compile(r"[\[(]([^\[\]()]*)[\])]")
_LEGEND_WORDS = "0 1 y n true false male female or"
_LEGEND = re.compile(r"(\d+) ?[=:] ?([^\W\d]+)|([^\W\d]+) ?[=:] ?(\d+)")
# A measurement's codes for no value, as in `888/999 = not done` or `missing: -9`.
_CODE = re.compile(r"(?<![\w.-])(?<!\d,)-?(?:9+,99?|\d+(?:\.\d+)?)(?![.,]?\d)")
_CODES = rf"{_CODE.pattern}(?:(?: ?/ ?|, | or | and ){_CODE.pattern})*"
_NO_VALUE = (
    r"\b(?:missing(?: value| data)?|unknown|unk|n/?a|nd|null|none|blank|refused|unavailable|"
    r"no (?:data|value|result)|not (?:done|known|measured|recorded|tested|available|applicable))\b"
)
_MISSING = re.compile(
    rf"[,; ]*(?:{_CODES} ?(?:[=:-]|if|for|means|is) ?{_NO_VALUE}|"
    rf"{_NO_VALUE}(?: ?[=:] ?| (?:is |as )?){_CODES})[,; ]*",
    re.IGNORECASE,
)
_OTHER_CODE = re.compile(r"(?<![\w.])(?:\d+(?:\.\d+)? ?=|\d{3,} ?:) ?[^\W\d]")
_OTHER_SPECIMEN = re.compile(r"urin|dialysate|fluid|csf|24 ?h", re.IGNORECASE)
# Between words: punctuation, a capital as in AgeMonths, or nothing as in AGEMONTHS.
_GAP = re.compile(
    r"[^\w%]+|_+|(?<=[A-Za-z][a-z])(?=[A-Z][A-Za-z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})|"
    r"(?i:(?<=[a-z])(?=months|weeks|days|years)|(?<=age)(?=in[dmwy]|mo|mth|wk|yr|mn?$))"
)
_LONGEST = 200  # characters; more is a patient's note, read while looking for the header
_FILLERS = ("in", "serum", "plasma")
_PERIODS = ("a", "mo", "wk", "d", "h")
_AMOUNTS = {"mg", "ug", "ng", "pg", "mmol", "umol", "nmol", "pmol"}
_SEPARATOR = re.compile(r"[\W_]+")
_PUNCTUATION = re.compile(r"[^\w%]")


def name_of(header: str) -> str:
    """`Cystatin C (mg/L)` gives `cystatin_c`."""
    bracketed = _BRACKETED.fullmatch(header)
    return plain(bracketed[1] if bracketed else header)


def words_of(header: str) -> list[str]:
    """`SerumCreat_2` gives `serum`, `creat` and `2`."""
    return [word.casefold() for word in _GAP.split(header[:_LONGEST]) if word]


def letters_of(header: str) -> str:
    """`Cystatin C` and `CystatinC` both give `cystatinc`."""
    return _SEPARATOR.sub("", header.casefold())


def unique_headers(headers: list[str]) -> list[str]:
    """Makes headers distinct, as polars needs, by adding trailing spaces."""
    unique: dict[str, None] = {}
    for header in headers:
        while header in unique:
            header += " "
        unique[header] = None
    return list(unique)


def header_for(output: Field) -> str:
    """An output's header, with its unit, as in `acr [mg/g]`."""
    return output.name if output.unit in ("", "1") else f"{output.name} [{output.unit}]"


def unit_in(header: str, wanted: Field) -> str:
    """The unit that a header states, or else what it has in brackets, which intake will refuse."""
    header = _without_codes(header)
    if unit := _split_unit(header, tuple(wanted.units))[1]:
        return unit
    if bracketed := _BRACKETED.fullmatch(header):
        return bracketed[2]
    last = "".join(words_of(header)[1:][-1:])
    return last if last in ("m", "mn", "w") and is_unit_of(wanted, "mo") else ""


def without_unit(header: str, wanted: Field) -> str:
    if wanted.quantity:
        header = _without_codes(header)
    return _split_unit(header, tuple(wanted.units))[0]


def _without_codes(header: str) -> str:
    """`age (years, 99=unknown)` gives `age (years)`."""
    if len(header) > _LONGEST or not _MISSING.search(header):
        return header
    return re.sub(r"[\[(][\])]", "", _MISSING.sub("", header)).strip()


def without_date_legend(header: str) -> str:
    return _DATE_LEGEND.sub("", header.casefold())


def order_in(header: str) -> str:
    """The date order in a header's legend, if any: `DOB (mm/dd/yyyy)` gives `mdy`."""
    legend = "".join(_DATE_LEGEND.findall(header.casefold()))
    order = "".join(dict.fromkeys(re.findall("[dmy]", legend)))
    return order if order in ("dmy", "mdy") and "mmm" not in legend else ""


def is_unit_of(wanted: Field, text: str) -> bool:
    return unit_key(text) in map(unit_key, wanted.units)


def is_named(header: str, wanted: Field) -> bool:
    """Whether a header is the field's own name, with at most a unit or a legend."""
    name = letters_of(wanted.name)
    return (
        letters_of(header[:_LONGEST]).startswith(name)
        and name in (letters_of(name_of(header)), letters_of(without_unit(header, wanted)))
        and not _is_qualified(header, wanted)
    )


def _is_qualified(header: str, wanted: Field) -> bool:
    """`Diabetes (family history)` is not diabetes, though `Diabetes (y/n)` is."""
    if wanted.quantity:
        header = _without_codes(header)
    if not (bracketed := _BRACKETED.fullmatch(header)):
        return False
    if wanted.quantity:
        rest = without_unit(header, wanted)
        if rest == header:
            return wanted.specimen != "urine" and bool(_OTHER_SPECIMEN.search(bracketed[2]))
        return letters_of(rest) != letters_of(wanted.name)
    legend = plain(" ".join([*wanted.values, _LEGEND_WORDS])).split("_")
    return not set(plain(_LEGEND.sub(r" \2\3 ", bracketed[2])).split("_")) <= set(legend)


def codes_for(wanted: Field, header: str, given: Mapping[Any, str]) -> Mapping[Any, str]:
    """What a column's codes mean. `Diabetes (1=no, 2=yes)` and `age (99=unknown)` say so."""
    if not wanted.quantity:
        pairs = _LEGEND.findall(header) if wanted.category else []
        return given or {code or last: word or first for code, word, first, last in pairs}
    if not given and _OTHER_CODE.search(_without_codes(header)):
        message = (
            f"the header {header!r} gives a code that is not known; if it stands for no value, "
            f"give --code {wanted.name}=CODE:NA, and if not, take it out of the header"
        )
        raise InvalidRequestError("ambiguous_coding", message, wanted.name)
    stated = _CODE.findall(" ".join(_MISSING.findall(header[:_LONGEST])))
    return {**dict.fromkeys(stated, "NA"), **given}


def unit_for(wanted: Field, header: str, given: str) -> str:
    """A column's unit. Raises if the header contradicts the one given."""
    if not wanted.quantity:
        return ""
    stated = unit_in(header, wanted)
    if "/" in stated or is_unit_of(wanted, stated):
        differs = unit_key(given) != unit_key(stated)
    else:  # it may have half of one, as in SCr_umol
        amounts = _AMOUNTS.intersection(map(unit_key, words_of(header)))
        differs = not amounts <= set(unit_key(given).split("/"))
    if given and differs:
        message = f"the header {header!r} contradicts the unit given for {wanted.name}"
        raise InvalidRequestError("conflicting_units", message, wanted.name)
    return given or stated


@lru_cache(4096)
def _split_unit(header: str, units: tuple[str, ...]) -> tuple[str, str]:
    """`creatinine_umol_l` gives `creatinine` and `umol/L`. With none of the units, it is whole."""
    known = {_PUNCTUATION.sub("", unit_key(unit)): unit for unit in units if unit != "1"}
    if not known or len(header) > _LONGEST:
        return header, ""

    def unit_of(words: Sequence[str]) -> str:
        spellings = ("/".join(words), "".join(words), "".join(w for w in words if w != "per"))
        keys = (_PUNCTUATION.sub("", unit_key(spelling)) for spelling in spellings)
        return next((known[key] for key in keys if key in known), "")

    def joined(words: Sequence[str]) -> str:
        return " ".join([*words[:1], *(word for word in words[1:] if word not in _FILLERS)])

    if (whole := _BRACKETED.fullmatch(header)) and unit_key(whole[2]) in map(unit_key, units):
        return joined(words_of(whole[1])), whole[2]
    for group in _GROUP.finditer(header):
        if unit := unit_of([word for word in words_of(group[1]) if word not in _FILLERS]):
            return joined(words_of(header.replace(group[0], " "))), unit
    if whole and "/" in whole[2]:
        return header, ""
    words = words_of(header)
    for start, end in sorted(combinations(range(len(words) + 1), 2), key=lambda at: at[0] - at[1]):
        before, own, after = words[:start], words[start:end], words[end:]
        if len(own) <= 8 and (unit := unit_of(own)) and _stands_as_unit(before, own, after):
            return joined([*before, *after]), unit
    return header, ""


def _stands_as_unit(before: Sequence[str], own: Sequence[str], after: Sequence[str]) -> bool:
    """`age_months_at_visit` is in months, but `age_at_6_months` and `age_day_1` are not."""
    if len(own) == 1 and before and before[-1].isdigit() and unit_key(own[0]) in _PERIODS:
        return False
    if not after:
        return bool(before) or own[-1] in ("months", "weeks", "days")
    is_plain = len(own) > 1 or own[0].endswith("s") or own[0] in ("cm", "kg", "mo", "wk", "mgdl")
    is_plain |= list(before) == ["age"] and own[0] in ("month", "week")
    return is_plain and not after[0][0].isdigit() and after[0] not in ("per", "yr", "year", "a")


def plain(header: str) -> str:
    return _SEPARATOR.sub("_", header.casefold()).strip("_")
