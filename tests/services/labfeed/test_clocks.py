"""Wrong clocks, zones and late messages. CKD-EPI 2021 for a man of 50: 38 at 2.1, 74 at 1.2."""

import re

import pytest

from tests.services.labfeed.bench import DAY
from tests.services.labfeed.support import message, observation, operate, segments

FINAL = message("1", "2.1")
LATER = {"sent": "20260301130000"}
CORRECTION = message("2", "1.2", "C", **LATER)
GONE = [("D", '""')]
KFRE = {"model": "kfre-4", "values": {"region": "north-america"}}


@pytest.mark.parametrize(
    ("sent", "taken", "collected", "zone"),
    [
        ("20260301120000-0800", "202603010800", "20260301080000-0800", "-0800"),
        ("20260301120000+0530", "202603010800+0100", "20260301080000+0100", "+0100"),
        ("20260301120000", "202603010800", "20260301080000", ""),
    ],
)
def test_a_result_keeps_its_collection_times_zone_or_lack_of_one(
    bench, sent, taken, collected, zone
):
    bench.send(message("1", "2.1", sent=sent, taken=taken))
    (result,) = bench.taken
    assert segments(result.block, "OBR")[0][7] == result.obx[14] == collected
    assert segments(result.block, "MSH")[0][7][14:] == zone


def test_a_correction_after_the_clocks_change_finds_its_result(bench):
    bench.send(message("1", "2.1", sent="20260301120000-0800"))
    assert bench.send(message("2", "1.2", "C", sent="20260309120000-0700")) == [("C", "74")]
    assert len({result.obx[14] for result in bench.taken}) == 1


@pytest.mark.parametrize(("value", "status"), [("3.4", "C"), ("", "X"), ("", "D")])
def test_a_revision_with_an_earlier_stamp_withdraws_and_alerts(bench, caplog, value, status):
    bench.send(FINAL, CORRECTION)
    assert bench.send(message("3", value, status, sent="20260301125000")) == [("C", '""')]
    assert bench.kept() == {"conflicting_values": 1}
    assert "kept for conflicting_values" in caplog.text
    assert bench.send(message("4", "1.2", "C", sent="20260301140000")) == [("C", "74")]
    operate(bench.home, "retry")
    assert not bench.send()
    assert not bench.kept()


@pytest.mark.parametrize(("hour", "value"), [(14, "38"), (12, '""')])
def test_a_correction_that_moves_a_corrected_result_leaves_no_stale_number(bench, hour, value):
    bench.send(FINAL, CORRECTION)
    bench.send(message("3", "2.1", "C", sent=f"20260301{hour}50", taken="202603010900"))
    chart = {result.obx[14][8:10]: result.value for result in bench.taken}
    assert chart == {"08": '""', "09": value}
    assert bool(bench.kept()) == (hour == 12)


@pytest.mark.parametrize("sent", ["20260301140000", "20260301110000"])
def test_a_withdrawn_value_that_comes_again_is_not_passed_over_in_silence(bench, sent):
    bench.send(FINAL, message("2", "", "X", **LATER))
    assert not bench.send(message("3", "2.1", sent=sent))
    assert bench.kept() == {"final_after_withdrawal": 1}


@pytest.mark.parametrize("days", [400, -400])
def test_a_jump_of_the_clock_neither_erases_nor_prolongs(bench, days):
    bench.send(message("1", "2.1", patient="MRN5521"))
    bench.skew = days * DAY
    bench.start().wait(29 * DAY)
    assert b"MRN5521" in bench.bytes_held()
    bench.skew = 0
    bench.start().wait(2 * DAY)
    assert b"MRN5521" not in bench.bytes_held()


def test_each_version_is_stamped_after_the_last(bench):
    bench.skew = DAY
    bench.send(FINAL)
    bench.skew = 0
    bench.send(CORRECTION)
    first, second = (segments(result.block, "OBR")[0][22] for result in bench.taken)
    assert first < second


def test_a_pause_does_not_depend_on_the_clock(bench):
    bench.skew, bench.answer = DAY, "AR"
    bench.send(FINAL)
    bench.skew, bench.answer = 0, "AA"
    bench.wait(1)
    assert bench.send() == [("F", "38")]


@pytest.mark.parametrize("way", ["retry", "restart"])
def test_an_operator_can_end_a_pause(bench, way):
    bench.answer = "AR"
    for _ in range(12):
        bench.wait(300)
        bench.send(FINAL)
    bench.answer = "AA"
    assert not bench.send()
    assert bench.start() if way == "restart" else not operate(bench.home, "retry").exit_code
    assert bench.send() == [("F", "38")]


@pytest.mark.parametrize("answer", ["AR", "CE"])
def test_later_means_for_a_day(bench, answer):
    bench.answer = answer
    bench.send(FINAL)
    while not bench.count("results", "rejected"):
        bench.ticks += 300
        bench.send()
    assert 23 * 3600 < bench.ticks < 26 * 3600


@pytest.mark.parametrize(
    ("late", "expected"),
    [
        (FINAL, []),
        (message("9", "2.1", sent="20260601120000"), []),
        (message("9", "1.20", "C", sent="20260601120000"), []),
        (message("9", "2.1", "C", sent="20260601120000"), [("C", "38")]),
        (message("9", "1.2", "C", sent="20260601120000", sex="F"), [("C", "55")]),
        (message("9", "", "X", sent="20260601120000"), GONE),
        (message("9", sent="20260601120000", taken="20260301080000" + "|" * 18 + "X"), GONE),
        (message("9", sent="20260601120000", taken="|" * 18 + "X"), GONE),
        (message("9", "2.1", "C", sent="20260601", taken="202603010900"), [*GONE, ("C", "38")]),
    ],
    ids=range(9),
)
def test_after_retention_a_replay_does_nothing_and_a_revision_goes_out(bench, late, expected):
    bench.send(FINAL, CORRECTION)
    bench.wait(31 * DAY)
    assert bench.start().send(late) == expected
    assert len({(result.patient, result.order, result.obx[3]) for result in bench.taken}) == 1
    assert not bench.kept()
    bench.wait(31 * DAY)
    assert not bench.send(message("10", "2.1"))


def test_what_outlives_retention_names_nobody(bench):
    note = "NTE|1||Phoned to Dr Quill\r"
    bench.send(message("MSG77", "2.173", patient="MRN5521", name="QUINCE^ADA", more=note))
    private = rb"MRN5521|QUINCE|Quill|MSG77|2\.173|1976-?01-?01"
    assert len(set(re.findall(private, bench.bytes_held()))) >= 6
    bench.wait(31 * DAY)
    assert not re.findall(private, bench.bytes_held())


def test_an_erased_result_that_cannot_be_addressed_needs_an_operator(bench):
    bench.send(FINAL)
    bench.wait(31 * DAY)
    assert bench.send(CORRECTION.replace("||P1^", "||P2^")) == [("C", "74")]
    bench.start().send()
    assert bench.kept() == {"forgotten": 1}
    assert not operate(bench.home, "discard", "2").exit_code
    assert not bench.kept()


def test_a_late_correction_of_an_earlier_acr_needs_an_operator(bench):
    def acr(number, value, status, **given):
        more = observation(value, status, "14959-1^ACR^LN", "mg/g")
        return message(number, more=more, taken="20260220", **given).replace("FI-", "U-")

    egfr = observation(25, code="98979-8^eGFR^LN", unit="mL/min/{1.73_m2}")
    bench.start("look_back_days = {acr = 20}", [KFRE])
    assert bench.send(acr("1", 300, "F"), message("2", more=egfr))
    bench.wait(31 * DAY)
    assert not bench.send(acr("3", 300, "F", **LATER))
    assert not bench.kept()
    bench.send(acr("4", 30, "C", sent="20260601120000"))
    assert bench.kept() == {"forgotten": 1}


def test_a_specimen_from_the_clocks_future_is_scored_once_the_clock_is_right(bench, monkeypatch):
    text = message("1", "2.1", born="21500101", taken="22000301")
    assert bench.send(text) == [("X", "")]
    assert bench.kept() == {"future_collection": 1}
    monkeypatch.setattr("nephron.engine.ages.is_future", lambda _: False)
    assert bench.send(text) == [("C", "38")]


def test_a_late_correction_of_only_the_sex_for_clinical_use_goes_out(bench):
    bench.send(message("1", "1.2"))
    bench.wait(31 * DAY)
    late = message("2", "1.2", "C", **LATER).replace("OBR|", "GSC|1|A||F\rOBR|")
    assert bench.send(late) == [("C", "55")]
