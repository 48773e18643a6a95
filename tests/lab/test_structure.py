"""How segments group into orders. A man of 50 has an eGFR of 73.67 at 1.2 mg/dL."""

import pytest
from pydantic import TypeAdapter

from nephron.lab.hl7.segments import read_header
from nephron.lab.selection import select
from nephron.lab.specimens import Specimen
from tests.lab.messages import described, msh, obr, obx, oru, pid, scored, segment, specimens

SERUM, URINE = segment("SPM", f4="SER"), segment("SPM", f4="UR")


def nte(text):
    return segment("NTE", f3=text)


def notes(message):
    return select(described("ckd-epi-2021-cr"), *specimens(message)).notes


@pytest.mark.parametrize(
    "header",
    [
        "MSH|^~\\&||WARD|||202403011200||ORU^R01|1|P|2.5.1",
        "MSH|^~\\&|||||||ORU",
        "MSH|^~\\&#||WARD|||||ORU^R01^ORU_R01|1|P|2.8",
        "MSH|^~\\|||||||ORU^R01|1",
    ],
)
def test_optional_fields_may_be_empty(header):
    assert scored("\r".join([header, pid(), "PV1", obr("", panel=""), "NTE|", obx()])) == [73.67]
    assert read_header(header).text(9) == "ORU"


@pytest.mark.parametrize(
    ("kind", "segments"),
    [
        ("ORU^R30", ["ORC|NW", obr(taken=""), obx(f14="202403010830")]),
        ("ORU^R32", [obr(), obx()]),
        ("ORF^R04", [obr(), obx()]),
        ("OUL^R21", ["ORC|RE", obr(), obx(), "ORC|CA", obr("B")]),
        ("OUL^R22", [SERUM, obr(), obx(), URINE, obr("B"), obx("12")]),
        ("OUL^R22", [URINE, obr("B"), obr("C"), obx("12"), SERUM, obr(), "ORC|SC", obx()]),
        ("OUL^R22", [SERUM, obr("B"), "ORC|CA", obr(), obx()]),
        ("OUL^R22", [SERUM, "ORC|CA||B", obr("B"), "ORC|RE||A1", obr(), obx()]),
        ("OUL^R23", [segment("SPM", f17="202403010830"), "SAC", obr(taken=""), obx()]),
        ("OUL^R24", [obr("B"), URINE, obx("12"), obr(), SERUM, obx()]),
        ("OPU^R25", [URINE, obr("B"), obx("12"), SERUM, obr(), obx()]),
    ],
)
def test_each_result_type_groups_its_own_way(kind, segments):
    assert scored("\r".join([msh(kind=kind), pid(), *segments])) == [73.67]


def test_an_order_control_finds_its_order():
    after = "\r".join([msh(kind="OUL^R22"), pid(), SERUM, obr(), "ORC|CA", obx()])
    assert scored(after) == ["not_final"]
    alone = "\r".join([msh(sent="20240302", control="2"), pid(), "ORC|CA||A1"])
    assert scored(oru(obx()), alone)[0] == "withdrawn"


@pytest.mark.parametrize(
    ("taken", "expected"),
    [
        ("202403010830", "2024-03-01T08:30:00-08:00"),
        ("202403010830+0100", "2024-03-01T08:30:00+01:00"),
        ("20240301", "2024-03-01"),
    ],
)
def test_a_time_with_no_zone_has_that_of_its_message(taken, expected):
    (specimen,) = specimens(oru(obr(taken=taken), obx(), sent="202403011200-0800"))
    assert specimen.collected == expected


def test_a_stated_zone_and_an_implied_one_give_one_specimen():
    final = oru(obx("2.1"), sent="202403011200-0800")
    correction = oru(obr(taken="202403011630+0000"), obx(status="C"), sent="20240302", control="2")
    assert scored(final, correction) == scored(correction, final) == [73.67]


def test_a_result_has_its_own_notes_and_those_of_its_order():
    other, own = obx("140", "mmol/L", "2951-2^^LN"), obx("55", code="98979-8^^LN", f15="NEPHRON")
    message = oru(
        *(pid(), nte("Prefers mornings"), obr(), nte("U&E delayed"), other, nte("Rechecked")),
        *(obx(), nte("Icteric:\\.br\\result"), nte("unreliable"), own, nte("Evidence")),
    )
    assert notes(message) == (
        "lab note on creatinine: Icteric: result unreliable",
        "lab note on creatinine: U&E delayed",
        "lab note on creatinine: Prefers mornings",
    )
    assert notes(oru(obx("", status="X"), nte("Clotted"))) == ("lab note on creatinine: Clotted",)


def test_a_specimen_that_an_earlier_release_stored_has_the_same_key():
    stored = TypeAdapter(Specimen).validate_python(
        {
            "patient": {"identifiers": [{"value": "007", "authority": "TEST"}]},
            "collected": "2024-03-01T08:30:00",
            "results": [{"codes": [], "value": "1.2"}],
        }
    )
    assert stored.key == specimens(oru(obx(), sent="202403011200-0800"))[0].key
