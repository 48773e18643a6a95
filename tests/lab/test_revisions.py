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
        ([FINAL, report("1.2", "P", 12)], 37.64),
        ([report("1.2", "P", 10), report("", "U", 11)], 73.67),
        ([report("1.2", "P", 10), report("", "U", 11), report("2.1", "C", 12)], 37.64),
        ([report("", "U", 11)], "not_final"),
        ([FINAL, report("", "X", 13)], "withdrawn"),
        ([report("1.2", "P", "09"), FINAL], 37.64),
        ([FINAL, report("", "D", 12)], "withdrawn"),
    ],
)
def test_the_order_of_arrival_does_not_matter(messages, expected):
    for order in permutations(messages):
        assert scored(*order) == [expected]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (report("3.0", "C", 11), CORRECTION, 73.67),
        (CORRECTION, report("2.1", "C", 13), 37.64),
        (CORRECTION, report("1.2", "W", 13), "withdrawn"),
        (report("", "D", 11), report("1.2", "F", 12), 73.67),
        (report("", "X", 11), CORRECTION, 73.67),
    ],
)
def test_revisions_must_come_in_the_order_of_their_stamps(first, second, expected):
    assert scored(FINAL, first, second) == scored(FINAL, first, second, first) == [expected]
    assert scored(FINAL, second, first) == ["conflicting_values"]
    assert scored(FINAL, second, first, report("1.20", "C", 14)) == [73.67]


def test_a_withdrawal_stamped_before_its_result_leaves_no_number():
    for status in "XD":
        assert scored(FINAL, report("", status, "09")) == ["conflicting_values"]
    assert scored(report("", "X", "09"), FINAL) == [37.64]
    moved = at("202403010930", "1.2", "C", "09")
    assert scored(FINAL, moved) == ["conflicting_values", 73.67]


def test_a_correction_that_is_resent_with_a_new_time_does_not_return():
    first = report("3.0", "C", 11)
    assert scored(FINAL, first, CORRECTION, first.replace("2024030111", "2024030115")) == [73.67]


def test_the_last_preliminary_result_is_the_one_made_final():
    first, second, final = report("2.1", "P", "09"), report("1.2", "P", 10), report("", "U", 11)
    assert scored(first, second, final) == [73.67]
    assert scored(first, report("", "D", 10), final) == ["withdrawn"]
    assert scored(second, first, final) == scored(first, final, second) == ["conflicting_values"]


def test_a_specimen_is_the_same_after_the_clocks_change():
    final = oru(obx("2.1"), sent="202403011200-0800")
    cancelled = oru(obx("", status="X"), sent="202403111200-0700", control="2")
    assert scored(final, cancelled) == ["withdrawn"]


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
