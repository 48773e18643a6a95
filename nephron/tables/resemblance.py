"""Tells whether a header names an input in other words, as `UACR` and `feritin` do."""

import difflib
import re
from collections.abc import Iterable

from nephron.contract.spec import Field
from nephron.tables.headers import is_unit_of, letters_of, unit_in, without_unit, words_of

_OVER_CREATININE = "(?: to| per)? (?:creatinine|creat|[ck]rea|cre?)(?: ratio)?"
# Other ways to write a shared quantity, NHANES's names among them. A space may be left out.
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
    "followup": "follow up|fu",
}
# Terms that may stand for it, or for something near it. They are never proposed.
_RELATED = {
    "sex": "male|female",
    "acr": "(?:micro)? albuminuria|microalbumin|malb",
    "egfr": "gfr|ckd epi|mdrd",
    "systolic_bp": "bp|blood pressure",
    "diabetes": "t[12] dm?|dm [12]|n?iddm",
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
# After a category's name, these make it a service: `Diabetes clinic`, but not `Diabetes at clinic`.
_SERVICE = re.compile(r"(?<! at)(?<! in) (?:clinic|team|service|ward|referral|education)s?$")
_URINE = {"urine", "urinary", "ur", "u", "spot"}


def is_likely(header: str, wanted: Field) -> bool:
    """Whether it names the input and nothing else."""
    rest = _beside_term(header, wanted, _terms(wanted))
    return rest is not None and all(map(_NEUTRAL.fullmatch, rest))


def resembles(header: str, wanted: Field) -> bool:
    """Whether a header may name the input, in any words."""
    if wanted.category and _SERVICE.search(" ".join(words_of(header))):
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
    is_ratio = wanted.specimen != "urine" and {*rest} & {"creatinine", "creat", "cr"}
    return not (is_ratio and wanted.name != "egfr") and not any(
        word in _URINE or _ANOTHER.fullmatch(word) for word in rest
    )


def _terms(wanted: Field) -> list[str]:
    names = [wanted.name, *wanted.other_names, *wanted.loinc]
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
    return [word for word in rest if word not in _URINE or wanted.specimen != "urine"]
