import json
from datetime import date

import numpy as np
import polars as pl
import pytest

from nephron import InvalidRequestError, Patients
from nephron.rows import row_of, stack
from nephron_progres_ckd.icd10 import PREFIXES
from nephron_progres_ckd.record import findings_of
from tests.support import bundled, score, shared_data

UNIT = "mL/min/1.73m2"
DECLINE = [
    {
        "record_date": "2025-06-01",
        "egfr": f"55 {UNIT}",
        "icd10": "i50.9",
    },  # too old, but for its code
    {
        "record_date": "2026-02-01",
        "egfr": f"40 {UNIT}",
        "pcr": "100 mg/g",
        "systolic_bp": "170 mmHg",
    },
    {"record_date": "2026-12-01 09:30", "egfr": f"14 {UNIT}", "systolic_bp": "130 mmHg"},
    {
        "record_date": date(2026, 7, 1),
        "egfr": f"30 {UNIT}",
        "pcr": "900 mg/g",
        "icd10": "E11.9; E11.22",
    },
    {"record_date": "2027-01-02", "egfr": f"6 {UNIT}", "acr": "5000 mg/g", "icd10": "Z99.2 G30"},
]


def findings(summary="latest", **inputs):
    scorer = bundled("progres-ckd-24").load()
    rows = [row_of({"setting": "primary-care", "index_date": "2027-01-01"} | inputs)] * 2
    valid = scorer.validate(stack(rows), 2, {})
    values = findings_of(Patients(valid.columns, 2, {}), summary).values
    return {name: column[1] for name, column in values.items() if not np.isnan(column[1])}


def test_a_record_gives_latest_values_or_means_and_nothing_from_after_the_index_date():
    days = [date(2026, *day).toordinal() for day in ((2, 1), (7, 1), (12, 1))]
    shared = {"egfr_slope": np.polyfit(days, [40, 30, 14], 1)[0] * 365.25, "systolic_bp": 130}
    shared |= dict.fromkeys(["heart_failure", "diabetes", "diabetic_kidney_disease"], 1)
    shared |= {"diabetes_with_organ_damage": 1}
    latest = shared | {"egfr": 14, "acr": 219.6 * 1.8**1.1266}
    assert findings(record=DECLINE) == pytest.approx(latest, rel=1e-3)
    assert findings("mean", record=DECLINE) == pytest.approx(
        shared | {"egfr": 28, "acr": 219.6}, rel=1e-3
    )


def test_the_bundled_version_is_fed_latest_values():
    record = [{"record_date": line["record_date"], "egfr": line["egfr"]} for line in DECLINE]
    found = score("progres-ckd-24", setting="primary-care", index_date="2027-01-01", record=record)
    assert (
        found["risk"] == score("progres-ckd-24", setting="primary-care", egfr=f"14 {UNIT}")["risk"]
    )


def test_a_plain_input_is_todays_result_and_a_short_span_has_no_slope():
    record = [{"record_date": "2026-12-20", "egfr": f"30 {UNIT}"}]
    assert findings(record=record, egfr=f"20 {UNIT}") == {"egfr": 20}
    assert findings("mean", record=record, egfr=f"20 {UNIT}") == {"egfr": 25}


def test_no_code_means_no_only_where_the_codes_are_complete():
    assert "dementia" not in findings(record=DECLINE)
    assert findings(record=DECLINE, codes_complete=True)["dementia"] == 0


def test_flags_and_age_are_dated_too():
    record = [
        {"record_date": "2019-01-01", "dementia": "no", "hemiplegia": "no", "age": 50},
        {"record_date": "2026-12-01", "egfr": f"20 {UNIT}", "dementia": "yes", "smoking": "never"},
        {"record_date": "2026-12-01", "smoking": "current"},
        {"record_date": "2027-06-01", "heart_failure": "yes", "age": 59},
    ]
    assert findings(record=record) == {"egfr": 20, "dementia": 1, "hemiplegia": 0}


def test_the_latest_value_is_the_latest_whatever_its_form():
    record = [
        {"record_date": "2026-12-30T20:00", "egfr": f"16 {UNIT}", "pcr": "500 mg/g"},
        {"record_date": "2026-12-30T08:00", "egfr": f"40 {UNIT}"},
        {"record_date": "2026-01-10", "acr": "15 mg/g"},
    ]
    assert findings(record=record) == pytest.approx({"egfr": 16, "acr": 219.6}, rel=1e-3)


@pytest.mark.parametrize(
    ("change", "line", "reason", "field"),
    [
        ({"index_date": None}, {}, "not_a_date", "index_date"),
        ({}, {"record_date": "01/02/2026"}, "not_a_date", "record_date"),
        ({}, {"record_date": "2025-12-31"}, "missing", "egfr"),
        ({"record": None, "egfr": f"20 {UNIT}"}, {}, "missing", "record"),
        ({"codes_complete": "yes"}, {}, "missing", "icd10"),
        ({}, {"age": 17}, "unsupported", "age"),
        ({}, {"icd10": "250.40"}, "not_a_code", "icd10"),
        ({}, {"icd10": "Z94.0"}, "unsupported", "icd10"),
        ({"heart_failure": "no"}, {"icd10": "I50"}, "conflicting_values", "heart_failure"),
        ({}, {"albumin": 3}, "missing_unit", "albumin"),
    ],
)
def test_a_record_that_cannot_be_trusted_is_refused(change, line, reason, field):
    record = [{"record_date": "2026-12-01", "egfr": f"20 {UNIT}"} | line]
    inputs = {"setting": "kidney-clinic", "index_date": "2027-01-01", "record": record}
    refusal = score("progres-ckd-24", **inputs | change)
    assert (refusal.reason, refusal.field) == (reason, field)


def test_a_file_may_have_a_line_for_each_result_or_for_each_patient(gateway):
    def risks(frame, **values):
        scored = gateway.client.score_table(
            "progres-ckd-24", pl.DataFrame(frame), setting="kidney-clinic", **values
        )
        return scored["risk"].to_list()

    lines = {
        "patient_id": [1, 2, 1, 1],
        "age": [50, 80, 50, None],
        f"egfr [{UNIT}]": [28, 25, 12, None],
    }
    lines |= {"record_date": ["2026-03-01", "2026-11-01", "2026-10-01", "2020-01-01"]}
    lines |= {"icd10": [None, None, None, "Q61.2"]}
    wide = {"age": [50, 80], f"egfr [{UNIT}]": [12, 25], "polycystic_kidney_disease": ["yes", None]}
    assert risks(lines, index_date="2027-01-01") == risks(wide)
    assert None not in risks(wide)
    with pytest.raises(InvalidRequestError, match="icd10 needs one for record_date"):
        risks(wide | {"icd10": ["I50", None]})


def test_the_code_lists_are_quans():
    quan = json.loads(shared_data("icd10_quan2005.json").read_text())
    quan["heart_failure"] = quan.pop("congestive_heart_failure")
    assert all(
        code.startswith(PREFIXES["coronary_artery_disease"])
        for code in quan.pop("myocardial_infarction")
    )
    assert {name: list(PREFIXES[name]) for name in quan} == quan


def test_an_age_from_over_a_year_ago_still_shows_a_child():
    child, adult = (
        score(
            "progres-ckd-24",
            setting="primary-care",
            egfr=f"25 {UNIT}",
            index_date="2027-01-01",
            record=[{"record_date": "2024-01-01", "age": age}],
        )
        for age in (12, 16)
    )
    assert (child.reason, child.field) == ("unsupported", "age")
    assert adult == score("progres-ckd-24", setting="primary-care", egfr=f"25 {UNIT}")
