"""Notices a column that looks like an input, under a header that Nephron does not read.

Such a column is never taken on a guess, and never dropped in silence: the user is asked.
"""

import difflib
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from nephron.engine.notation import is_blank
from nephron.errors import InvalidRequestError
from nephron.tables.codes import without_missing
from nephron.tables.companions import is_limit
from nephron.tables.headers import (
    Source,
    all_fields,
    is_unit_of,
    letters_of,
    name_of,
    unit_in,
    without_unit,
    words_of,
)
from nephron.tables.layout import Layout
from nephron.tables.mixed import as_text
from nephron.v1.model_pb2 import Field, Model

_OVER_CREATININE = "(?: to| per)? (?:creatinine|creat|[ck]rea|cre?)(?: ratio)?"
# Other ways to write a clinical term, NHANES's names among them. A space may be left out.
_SYNONYMS = {
    "age": "alter|edad|idade|leeftijd|âge|ridageyr",
    "sex": "gender|geschlecht|sexe|sexo|sesso|geslacht|riagendr",
    "height": "ht|stature|bmxht",
    "weight": "wt|bmxwt",
    "bmi": "body mass index|imc|bmxbmi",
    "bsa": "body surface(?: area)?",
    "systolic_bp": "sbp|(?:systolic|syst?)(?: blood pressure| bp)?|bp sys(?:t|tolic)?|bpxo?sy",
    "creatinine": "[sp]? (?:cr|cre|crea|creat|creatinine?)|[ck]r[eé]atinin[ae]?|krea|lbxscr",
    "cystatin_c": "s? cys(?:tatin|t)?(?: c)?",
    "b2m": "(?:beta|b|β) 2 (?:m|mg|microglobulin)",
    "albumin": "s? alb|albumin[ae]|lbxsal|lbdsalsi",
    "phosphate": "phos|phosphorus|phosphorous|phosphat|po4|lbxsph|lbdsphsi",
    "calcium": "ca(?! (?:125|19 9|15 3|27 29|72 4|242))|calc|lbxsca|lbdscasi",  # not tumour markers
    "bicarbonate": "bicarb|hco3|t? co2|lbxsc3si",
    "hemoglobin": "hb|hgb|haemoglobin|lbxhgb",
    "pth": "ipth|parathyroid(?: hormone)?|parathormone",
    "sodium": "na|natrium|lbxsnasi",
    "ferritin": "ferr|lbxfer",
    "hba1c": "(?:ha?emoglobin|hg?b)? a1c",
    "acr": f"u(?:rine)? acr|a c ratio|u? (?:micro)? alb(?:umin)?{_OVER_CREATININE}|urdact",
    "pcr": f"u pcr|u? prot(?:ein)?{_OVER_CREATININE}",
    "egfr": "estimated (?:gfr|glomerular filtration rate)|egfr cr",
    "mgfr": "measured gfr",
    "diabetes": "dm|diab|diabetic|diabetes mellitus|diq010",
    "hypertension": "htn|hypertensive|high blood pressure",
    "smoking": "smoker|smokes?|tobacco",
    "heart_failure": "c?hf|ccf|cardiac failure",
    "hospitalizations": "hospitali[sz]ations?|admissions",
    "followup": "follow up|fu",
}
# Terms that may stand for it, or for something near it. They are never proposed.
_RELATED = {
    "sex": "male|female",
    "acr": "(?:micro)? albuminuria|microalbumin|malb",
    "egfr": "gfr|ckd epi|mdrd",
    "egfr_slope": "slope|e?gfr (?:change|decline|trend)|delta e?gfr",
    "systolic_bp": "bp|blood pressure",
    "urine_protein": "proteinuria|u(?:rinary)? prot(?:ein)?|utp|24 hr? protein|protein 24 hr?",
    "diabetes": "t[12] dm?|dm [12]|n?iddm",
    "cerebrovascular_disease": "stroke|cva",
    "chronic_pulmonary_disease": "copd",
    "coronary_artery_disease": "ihd|chd|(?:coronary|ischa?emic) heart disease",
    "peripheral_vascular_disease": "pad|peripheral arter(?:y|ial) disease",
    "polycystic_kidney_disease": "adpkd",
    "diabetic_kidney_disease": "diabetic nephropathy",
    "glomerulonephritis": "gn",
}
_NEUTRAL = re.compile(
    "serum|plasma|blood|s|p|total|body|level|value|result|lab|ratio|patient|pt|has|status|in|of"
)
# Words that make it another measurement, another person's, or a fact about the measurement.
_ANOTHER = re.compile(
    "dates?|dt|id|units?|uom|method|source|group|band|category|cat|stage|class|range|ref|"
    "ll?od|[lu]?loq|comments?|notes?|target|goal|family|mother|father|maternal|paternal|partner|donor|gestational|"
    "duration|since|dose|intake|diet|dietary|meds?|medications?|drugs?|therapy|"
    "treatment|supplements?|channel|blockers?|binders?|kinase|clearance|a1c|glycated|"
    "corpuscular|ioni[sz]ed|alkaline|alk|phosphatase|hypotension|pulmonary|diastolic|dia|"
    "score|loss|gain|birth|pack|fluid|csf|dialysate|doctor|nurse"
)
# After a term, this says when it was measured: `ACR at index date` is no date.
_WHEN = re.compile(
    r"\b((?:at|on|by|before|after|pre|post|prior|near|nearest|closest|within)\b.*?)"
    r"\b(?:dates?|dt|treatment|therapy)\b"
)
_PAST_AGE = {"onset", "diagnosis", "dx", "death", "menopause"}
# What a header with no gaps may have around a term.
_BEFORE = "(?:serum|base(?:line)?|last|latest|mean|log|ln|dx|hx)?"
_AFTER = "(?:value|result|level|cys|type|dx|hx)?"
# A category's column with one of these words may state it in any form, such as `T2` or `E11.9`.
_DIAGNOSIS = re.compile("type|kind|dx|diagnos|hx|history|icd|code|known")
# After a category's name, these make it a service: `Diabetes clinic`, but not `Diabetes at clinic`.
_SERVICE = re.compile(r"(?<! at)(?<! in) (?:clinic|team|service|ward|referral|education)s?$")
_URINE = {"urine", "urinary", "ur", "u", "spot"}
_RESULT = r"^[<>≤≥]?=?\s*[+-]?[.,]?\d"
_DATE = r"^\d+(?:[-/.]\w+[-/.]|:)\d+"
_FLAG = r"(?i)^(?:[01](?:\.0)?|y|n|yes|no|true|false)$"


class Lookalikes:
    """The columns of one table that look like inputs which a model would do without."""

    def __init__(
        self,
        model: Model,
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
            if wanted.WhichOneof("kind") in ("quantity", "category")
            and not (wanted.when or {name, wanted.instead_of} & given)
            for header in unread
            if _resembles(header, wanted)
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
                is_lacking = self._is_lacking(frame, sources[name])
                cells = pl.select(pl.when(is_lacking).then(cells).alias(header)).to_series()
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
        likely = [(f, header) for f in fields for header in headers if _is_likely(header, f)]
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


def _is_likely(header: str, wanted: Field) -> bool:
    """Whether it names the input and nothing else."""
    rest = _beside_term(header, wanted, _terms(wanted))
    return rest is not None and all(map(_NEUTRAL.fullmatch, rest))


def _resembles(header: str, wanted: Field) -> bool:
    """Whether a header may name the input, in any words."""
    if wanted.HasField("category") and _SERVICE.search(" ".join(words_of(header))):
        return False
    parts = wanted.name.split("_")
    terms = [*_terms(wanted), *filter(None, [_RELATED.get(wanted.name)])]
    terms += ["".join(part[0] for part in parts)] if len(parts) > 2 else []
    letters = letters_of(without_unit(header, wanted))
    if any(re.fullmatch(f"{_BEFORE}(?:{t.replace(' ', '')}){_AFTER}", letters) for t in terms):
        return True
    rest = _beside_term(header, wanted, terms)
    if rest is None:  # misspelt, or in another order
        rest = words_of(without_unit(header, wanted))
        for part in parts:
            if not (close := difflib.get_close_matches(part, rest, 1, 0.85 if part[5:] else 1)):
                return False
            if close[0] != part and _ANOTHER.fullmatch(close[0]):
                return False
            rest.remove(close[0])
    if is_unit_of(wanted, unit_in(header, wanted)):  # which no date has
        rest = [word for word in rest if word not in ("date", "dt")]
    if wanted.name == "age" and _PAST_AGE.intersection(rest):
        return False
    is_ratio = wanted.quantity.specimen != "urine" and {*rest} & {"creatinine", "creat", "cr"}
    return not (is_ratio and wanted.name != "egfr") and not any(
        word in _URINE or _ANOTHER.fullmatch(word) for word in rest
    )


def _terms(wanted: Field) -> list[str]:
    names = [wanted.name, *wanted.quantity.loinc]
    own = [" ".join(map(re.escape, words_of(name))) for name in names]
    return [*own, *filter(None, [_SYNONYMS.get(wanted.name)])]


def _beside_term(header: str, wanted: Field, terms: Iterable[str]) -> list[str] | None:
    """The header's words, other than its unit and the longest term. None if it has no term."""
    text = " ".join(words_of(without_unit(header, wanted)))
    forms = (rf"\b(?:{term.replace(' ', ' ?')})\d*\b" for term in terms)
    found = [match for form in forms for match in re.finditer(form, text)]
    if not found:
        return None
    longest = max(found, key=lambda match: len(match[0]))
    rest = [*text[: longest.start()].split(), *_WHEN.sub(r"\1", text[longest.end() :]).split()]
    return [word for word in rest if word not in _URINE or wanted.quantity.specimen != "urine"]


def _could_hold(cells: pl.Series, wanted: Field) -> bool:
    """Whether the cells could be this input's. `Ca` may be a yes or no for cancer."""
    if cells.dtype == pl.Struct and "number" in cells.struct.fields:
        cells = cells.struct["number"]
    texts = as_text(cells).drop_nulls().unique()
    texts = texts.filter(texts != "")
    if wanted.HasField("category"):
        if _is_likely(cells.name, wanted) or _DIAGNOSIS.search(letters_of(cells.name)):
            return len(texts) > 0
        words = "|".join(map(pl.escape_regex, wanted.category.values))
        return bool(texts.str.contains(rf"{_FLAG}|^\d$|^(?:{words})(?:$|[ ,;:(])").any())
    if wanted.quantity.plausible.at_least or not _is_likely(cells.name, wanted):  # no count
        texts = texts.filter(~texts.str.contains(_FLAG))
    return bool((texts.str.contains(f"{_RESULT}|^=") & ~texts.str.contains(_DATE)).any())
