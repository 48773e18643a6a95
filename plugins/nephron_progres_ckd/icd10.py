"""Diagnoses from ICD-10 codes, which are matched by their first characters, without the dot."""

import re
from functools import lru_cache, reduce
from operator import or_

# Quan H et al., Med Care 2005: the Charlson lists, and the Elixhauser list for hypertension.
_QUAN = {
    "peripheral_vascular_disease": "I70 I71 I731 I738 I739 I771 I790 I792 K551 K558 K559 Z958 Z959",
    "cerebrovascular_disease": "G45 G46 H340 I60 I61 I62 I63 I64 I65 I66 I67 I68 I69",
    "dementia": "F00 F01 F02 F03 F051 G30 G311",
    "chronic_pulmonary_disease": "I278 I279 J40 J41 J42 J43 J44 J45 J46 J47 J60 J61 J62 J63 "
    "J64 J65 J66 J67 J684 J701 J703",
    "connective_tissue_disorder": "M05 M06 M315 M32 M33 M34 M351 M353 M360",
    "mild_liver_disease": "B18 K700 K701 K702 K703 K709 K713 K714 K715 K717 K73 K74 "
    "K760 K762 K763 K764 K768 K769 Z944",
    "diabetes_without_complications": "E100 E101 E106 E108 E109 E110 E111 E116 E118 E119 E120 E121 "
    "E126 E128 E129 E130 E131 E136 E138 E139 E140 E141 E146 E148 "
    "E149",
    "diabetes_with_organ_damage": "E102 E103 E104 E105 E107 E112 E113 E114 E115 E117 E122 E123 "
    "E124 E125 E127 E132 E133 E134 E135 E137 E142 E143 E144 E145 "
    "E147",
    "hemiplegia": "G041 G114 G801 G802 G81 G82 G830 G831 G832 G833 G834 G839",
    "moderate_or_severe_liver_disease": "I850 I859 I864 I982 K704 K711 K721 K729 K765 K766 K767",
    "hypertension": "I10 I11 I12 I13 I15",
    "heart_failure": "I099 I110 I130 I132 I255 I420 I425 I426 I427 I428 I429 I43 I50 P290",
}
# The paper's own lists are in a supplement that is not available, so these are our choice.
_CHOSEN = {
    "coronary_artery_disease": "I20 I21 I22 I23 I24 I25",
    "diabetic_kidney_disease": "E082 E092 E102 E112 E122 E132 E142 N083",
    "hypertensive_kidney_disease": "I12 I13",
    "glomerulonephritis": "N00 N01 N03 N04 N05",
    "polycystic_kidney_disease": "Q611 Q612 Q613",
    "diabetes": "E08 E09 E10 E11 E12 E13 E14 N083",
    "on_krt": "Z49 Z940 Z992 N186 T824 T861 Y841",
}
PREFIXES = {name: tuple(codes.split()) for name, codes in (_QUAN | _CHOSEN).items()}
BITS = {name: 1 << place for place, name in enumerate([*PREFIXES, "any", "not_a_code"])}

_CODE = re.compile(r"[A-Z][0-9][0-9A-Z]{1,5}")
_MARKS = str.maketrans(",;", "  ", ".*†+!")


def diagnoses_in(text: str) -> int:
    """As a sum of BITS."""
    return reduce(or_, map(_shown_by, text.upper().translate(_MARKS).split()), 0)


@lru_cache(50_000)
def _shown_by(code: str) -> int:
    if not _CODE.fullmatch(code):
        return BITS["not_a_code"]
    return BITS["any"] + sum(BITS[name] for name, own in PREFIXES.items() if code.startswith(own))
