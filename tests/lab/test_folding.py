"""A man of 50 has a CKD-EPI 2021 eGFR of 73.67 at 1.2 mg/dL, and 37.64 at 2.1."""

from itertools import permutations

import pytest

from tests.lab.messages import obr, obx, oru, pid, scored


def report(value, status, hour, of_order=""):
    segments = obr(status=of_order), obx(value, status=status)
    return oru(*segments, sent=f"20240301{hour}", control=f"{value}{status}{hour}")


FINAL, CORRECTION = report("2.1", "F", 10), report("1.2", "C", 12)


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([FINAL, FINAL], 37.64),
        ([FINAL, CORRECTION], 73.67),
        ([FINAL, report("1.2", "A", 12)], 73.67),
        ([FINAL, report("1.2", "", 12, "C")], 73.67),
        ([FINAL, report("1.2", "F", 12, "C")], 73.67),
        ([FINAL, report("1.2", "", 12)], "conflicting_values"),
        ([FINAL, report("1.2", "F", 12)], "conflicting_values"),
        ([FINAL, report("", "C", 12)], "missing"),
        ([FINAL, report("1.2", "P", 12), report("", "X", "09")], 37.64),
        ([FINAL, report("", "X", 13)], "withdrawn"),
        ([report("1.2", "P", "09"), FINAL], 37.64),
        ([FINAL, report("", "D", 12)], "withdrawn"),
        ([FINAL, CORRECTION, report("1.2", "W", 13)], "withdrawn"),
        ([FINAL, report("", "D", 11), report("1.2", "F", 12)], 73.67),
        ([FINAL, report("3.0", "C", 11), CORRECTION], 73.67),
        ([FINAL, CORRECTION, report("2.1", "C", 13)], 37.64),
    ],
)
def test_the_order_of_arrival_does_not_matter(messages, expected):
    for order in permutations(messages):
        assert scored(*order) == [expected]


def test_a_resend_with_a_new_time_undoes_nothing():
    again = report("2.10", "F", 15)
    assert scored(FINAL, CORRECTION, again) == [73.67]
    assert scored(FINAL, report("", "D", 12), again) == ["withdrawn"]


def test_one_message_that_disagrees_with_itself_is_refused():
    for status in "FC":
        message = oru(obx(status=status), obx("2.1", status=status))
        assert scored(message) == ["conflicting_values"]


def test_a_flood_of_versions_is_refused():
    assert scored(oru(*[obx(status="C")] * 201)) == ["conflicting_values"]


def test_a_correction_touches_only_its_own_order():
    assert scored(FINAL, oru(obr("B"), obx(status="C"))) == ["conflicting_values"]
    assert scored(FINAL, oru(obr("B"), obx("", status="D"))) == [37.64]


def test_a_withdrawal_needs_only_the_local_code():
    final = oru(obx(code="CREA^^L^2160-0^^LN"))
    assert scored(final, oru(obx("", code="CREA^^L", status="D"))) == ["withdrawn"]


def test_an_amendment_changes_the_patient_for_good():
    final, amended = oru(obx()), oru(pid(sex="F"), obx(status="A"), sent="20240302", control="2")
    assert scored(final, amended, final) == scored(amended, final) == [55.15]


def at(taken, value, status, hour):
    return oru(obr(taken=taken), obx(value, status=status), sent=f"20240301{hour}", control=hour)


def test_a_result_whose_time_is_revised_does_not_stand_at_the_old_one():
    moved = at("202403010930", "1.2", "C", "12")
    assert scored(FINAL, moved, FINAL) == ["withdrawn", 73.67]
    assert scored(FINAL, moved, report("2.1", "C", 13)) == [37.64, "withdrawn"]
    assert scored(FINAL, at("", "", "D", "12")) == ["withdrawn", "withdrawn"]


def test_a_correction_in_a_timed_series_leaves_the_other_times():
    series = FINAL, at("202403010930", "3.0", "F", "11"), at("202403010930", "1.2", "C", "12")
    assert scored(*series) == [37.64, 73.67]
