"""Recognises a unit however a lab spells it."""

import re
import unicodedata

_DECORATION = re.compile(r"[\s_{}\[\]()^*]|creat(inine)?")

_SPELLINGS = {
    "a": "y yr yrs year years jahre ans años anos anni jaar",
    "mo": "month months mos mon mth mths mnth mnths monate mois meses mesi maanden",
    "wk": "week weeks wks wochen semaines semanas settimane weken",
    "d": "day days tage jours días dias giorni dagen",
    "h": "hr hrs hour hours",
    "min": "mins minute minutes",
    "%": "pct percent",
    "ini": "in inch inches",
    "lbav": "lb lbs pound pounds",
    "umol/l": "micromol/l mcmol/l umoll",  # lab systems that cannot send a slash drop it
    "mmol/l": "mmoll",
    "mg/dl": "mgdl",
    "g/dl": "gm/dl",
    "ug/mg": "mcg/mg",
    "ug/ml": "mcg/ml",
    "ml/min/1.73m2": "ml/min/1.73qm ml/min/1.73sqm ml/min/1.73m ml/min/1.73",
}
_USUAL = {spelling: usual for usual, rest in _SPELLINGS.items() for spelling in rest.split()}


def unit_key(unit: str) -> str:
    """A form that is equal for all spellings of one unit, such as `µmol/l` and `umol/L`.

    UCUM reads braces as a comment. Here their content counts, so that an indexed GFR,
    `mL/min/{1.73_m2}`, is never taken for a clearance in `mL/min`.
    """
    text = unicodedata.normalize("NFKC", unit).casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    key = _DECORATION.sub("", text.replace(" per ", "/").replace(",", "."))
    return _USUAL.get(key, key)
