"""What labs call the shared quantities. A name can raise a doubt, and never fills an input."""

import re
import unicodedata
from functools import lru_cache

from nephron import quantities as q

_CREATININE = r"[ck]rea(t|tin|tinin\w*)?\b"
_OTHER_HB = r"hepatit|\banti(gen|bod| hb)|\bhb (surface|core)|butyr"
_DERIVED = r"ratio|quotient|clearance|excretion|fraction|product"


def _alone(short: str) -> str:
    """A pattern for an abbreviation that names a test only with nothing else, as in `Serum P`."""
    filler = r"(s|p|b|serum|plasma|blood|total|level|inorg\w*)"
    return rf"^({filler}\W+)*({short})(\W+{filler})*\W*$"


# For each: what its names hold, and what marks another test with a similar name.
_NAMES = {
    q.CREATININE.name: (
        rf"\b[sp]?({_CREATININE}|cre?\b)|クレアチニン|肌酐|креатинин",
        rf"[ck]inas|\bcp?k\b|gfr|filtrat|/ ?[ck]r|{_DERIVED}",
    ),
    q.CYSTATIN_C.name: (r"[cz][iy]stat|\bcys ?c?\b", rf"gfr|filtrat|{_DERIVED}"),
    q.B2M.name: (r"\bb2mg?\b|2.?mi[ck]roglob", _DERIVED),
    q.EGFR.name: (r"gfr|glomerul|\b(e?dfg|tfg|mdrd)|ckd.?epi", "slope|change"),
    q.ACR.name: (r"\bu?(acr|rac)\b|\b(mi[ck]ro ?|[um])?alb.*(\b|u)[ck]r", "clearance"),
    q.PCR.name: (r"\bupcr?\b|\bprot.*\b[ck]r", r"clearance|reactive"),
    q.ALBUMIN.name: (
        r"\b[sp]?alb(umi+n\w*)?\b|" + _alone("albu|albm|alb[gp]"),
        rf"[ck]rea|/ ?[ck]r|globulin|mi[ck]ro|\bpre|glyc|corr|adjust|{_DERIVED}",
    ),
    q.CALCIUM.name: (
        r"\b([ck]al[csz][iy](um|o|emi)|ca\b(?! ?\d))|" + _alone("[ck]alc?|[st]ca"),
        rf"ioni[sz]|free|\+\+|(?<!un)(corr|adjust)|[ck]rea|{_DERIVED}",
    ),
    q.PHOSPHATE.name: (
        r"\b(phos|po4|(ph|f)os(ph|f)(aa?tt?|or)([eioy]|us|emi[ae])?)\b|"
        + _alone("i?p|pi|i?(ph|f)os?(ph?|f)?"),
        rf"\balk|acid|dehydro|[ck]rea|{_DERIVED}",
    ),
    q.BICARBONATE.name: (r"bi[ck]arb|hco3|\bt?co2\b|carbon dioxide", "pressure"),
    q.HEMOGLOBIN.name: (
        r"\b(h?a?e?moglobin\w*|hgb|hb)\b",
        r"a1c|gl[yi][ck]|mean|corpusc|mch|oxy|free|f[oa]?e[tc]al|retic|\b(a2?|c|f|s)\b"
        rf"|{_OTHER_HB}",
    ),
    q.HBA1C.name: (r"a1c|gl[yi][ck]\w+ ha?emoglobin", "glucose"),
    q.PTH.name: (r"\bi?pthi?\b|parath", "related"),
    q.SODIUM.name: (r"\b(sodium|sodio|natrium|na)\b", rf"[ck]rea|{_DERIVED}"),
    q.FERRITIN.name: (r"ferr?itin", _DERIVED),
    q.BMI.name: (r"\b(bmi|imc)\b|body mass index", "percentile"),
    q.SYSTOLIC_BP.name: (r"s[iy]stol|\bsbp\b", "pulmonary|ventric"),
    q.WEIGHT.name: (r"\b(weight|gewicht|poids|peso)\b", "birth|ideal|percentile|molecular"),
}
_RACE = re.compile(r"(?P<non>\bno[nt] ?)?(afr|black|\baa\b)|(?<=gfr)aa\b")


@lru_cache(4096)
def is_name_of(name: str, text: str) -> bool:
    """Whether a lab's words may name the input. A plugin's is known by the words of its name."""
    words = _words(text)
    if name not in _NAMES:
        return set(name.split("_")) <= set(re.findall(r"\w+", words))
    own, other = _NAMES[name]
    return bool(re.search(own, words)) and not re.search(other, words)


def names_hepatitis_or_ketone(text: str) -> bool:
    """Whether it names a test that shares the code `HB` with haemoglobin."""
    return bool(re.search(_OTHER_HB, _words(text)))


def names_race(text: str) -> bool:
    """Whether it is like `eGFR if African American`, and not like `eGFR non-Black`."""
    found = _RACE.search(_words(text))
    return bool(found and not found["non"])


def _words(text: str) -> str:
    """In lower case, with no accents, and with spaces for hyphens and the like."""
    letters = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text[:200].casefold()))
    return re.sub(r"[-_.\s]+", " ", unicodedata.normalize("NFC", letters))
