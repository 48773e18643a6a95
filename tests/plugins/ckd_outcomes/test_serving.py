import subprocess
import sys
from copy import deepcopy

import pytest

from nephron import UnusableVersionError, Version
from tests.support import bundled, score

CLINIC = {
    "setting": "kidney-clinic",
    "age": 70,
    "sex": "F",
    "egfr": "15 mL/min/1.73m2",
    "acr": "300 mg/g",
}


def test_a_pcr_is_converted_and_the_answer_says_so():
    converted = score("ckd-outcomes", **CLINIC | {"acr": None, "pcr": "500 mg/g"})
    measured = score("ckd-outcomes", **CLINIC | {"acr": "219.642 mg/g"})  # Sumida's exp(5.392)
    assert (converted.pop("acr_source"), measured.pop("acr_source")) == ("pcr", "measured")
    assert converted == pytest.approx(measured, rel=1e-5)
    assert list(converted) == ["risk_2y", "risk_5y", "death_2y", "death_5y"]


@pytest.mark.parametrize(
    ("change", "reason", "field"),
    [
        ({"setting": None}, "missing", "setting"),
        ({"acr": None}, "missing", "acr"),
        ({"age": 17}, "unsupported", "age"),
        ({"age": 95}, "unsupported", "age"),
        ({"egfr": "40 mL/min/1.73m2"}, "unsupported", "egfr"),
        ({"egfr": "60 mL/min/1.73m2", "setting": "primary-care"}, "unsupported", "egfr"),
        ({"acr": "20000 mg/g"}, "unsupported", "acr"),
        ({"acr": None, "pcr": "40000 mg/g"}, "unsupported", "pcr"),
    ],
)
def test_who_is_refused(change, reason, field):
    refusal = score("ckd-outcomes", **CLINIC | change)
    assert (refusal.reason, refusal.field) == (reason, field)


def test_each_setting_has_its_own_ranges():
    patient = CLINIC | {"age": 95, "egfr": "59.5 mL/min/1.73m2"}
    assert "in kidney-clinic" in score("ckd-outcomes", **patient).message
    found = score("ckd-outcomes", **patient | {"setting": "primary-care"})
    assert found["death_5y"] > 100 * found["risk_5y"]


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("krt", {"diabetes": 0.1}),
        ("krt", {"baseline": [0.1]}),
        ("krt", {"egfr": [1, 1]}),
        ("death", {"baseline": [0.1, 0]}),
        ("supported", {"age": [90, 40]}),
    ],
)
def test_mistyped_parameters_make_no_version(part, change):
    parameters = deepcopy(bundled("ckd-outcomes").parameters)
    parameters["settings"]["kidney-clinic"][part] |= change
    with pytest.raises(UnusableVersionError, match="cannot run these parameters"):
        Version.create("ckd-outcomes", parameters, "imported", "a test")


def test_serving_loads_no_training_library():
    program = (
        "import sys, nephron, nephron_ckd_outcomes as own;"
        "nephron.Version.read(own.plugin.bundled / 'ckd-outcomes.json').load();"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"scipy", "statsmodels", "sklearn", "pandas"} & set(loaded)
