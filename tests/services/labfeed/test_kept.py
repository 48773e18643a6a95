"""What the listener cannot use yet. CKD-EPI 2021 for a man of 50: 38 at 2.1, 74 at 1.2."""

import json

import pytest

from nephron import Version
from tests.services.labfeed.bench import DAY
from tests.services.labfeed.support import message, metric, observation, operate, status
from tests.support import bundled, eventually, set_champion, wait_for_champion

LATER = {"sent": "20260301130000"}
CKD_EPI = {"model": "ckd-epi-2021-cr"}
RENAMED = message("1", more=observation("2.1", code="CRE2^Creatinine^L"))
MENDED = 'codes = {CRE2 = "creatinine"}'


@pytest.mark.parametrize(
    ("text", "reason", "site", "sent"),
    [
        (RENAMED, "unmapped_code", MENDED, "F"),
        (
            message("1", more=observation("2.1", unit="U7")),
            "unknown_unit",
            "units.U7 = 'mg/dL'",
            "C",
        ),
        (
            message("1", "2.1", more="SPM|1|||T9\r"),
            "unknown_specimen",
            "specimens.T9 = 'blood'",
            "C",
        ),
        (message("1", "2.1", sex="7"), "unknown_category", "sex.7 = 'M'", "C"),
    ],
    ids=["code", "unit", "specimen", "sex"],
)
def test_a_message_is_kept_until_the_site_map_serves(bench, text, reason, site, sent):
    bench.send(text)
    bench.wait(90 * DAY)
    bench.start().send()
    assert status(bench.home)["kept"] == {reason: 1}
    assert operate(bench.home, "status").exit_code == 1
    assert json.loads(operate(bench.home, "trace", "--state", "kept").stdout.splitlines()[0])
    assert bench.start(site).send() == [(sent, "38")]
    assert operate(bench.home, "status").exit_code == 0
    assert bench.count("messages", "scored") == bench.count("received", "stored") == {"": 1}
    assert not bench.send(text)


def test_a_refusal_that_no_setting_mends_is_not_kept(bench):
    bench.send(message("1", "<0.2"), message("2", "2.1", patient="P2", sex="U"))
    assert [result.status for result in bench.taken] == ["X", "X"]
    assert not bench.kept()


def test_a_code_with_no_telling_name_is_scored_once_it_is_mapped(bench):
    bench.send(message("1", more=observation("2.1", code="CRE2^Test 114^L")))
    assert bench.count("messages", "not_applicable") == {"no_test": 1}
    assert not bench.start().send()
    assert bench.start(MENDED).send() == [("F", "38")]


def test_other_tests_are_held_no_longer_than_retention(bench):
    text = message("1", patient="MRN5521", more=observation("2.1", code="CRE2^Test 114^L"))
    bench.send(text)
    bench.wait(31 * DAY)
    assert b"MRN5521" not in bench.bytes_held()
    assert bench.start(MENDED).send(text) == [("F", "38")]


def test_a_kept_final_does_not_undo_its_correction(bench):
    bench.send(RENAMED, message("2", more=observation("1.2", "C", "CRE2^Creatinine^L"), **LATER))
    assert bench.start(MENDED).send() == [("C", "74")]


@pytest.mark.parametrize(
    ("value", "state", "sent"), [("1.2", "C", ("C", "74")), ("", "X", ("D", '""'))]
)
def test_a_revision_under_a_new_code_leaves_no_stale_number(bench, value, state, sent):
    bench.start(site := "codes.CREA = 'creatinine'").send(RENAMED.replace("CRE2", "CREA"))
    revision = message("2", more=observation(value, state, "CRE2^Creatinine^L"), **LATER)
    assert bench.send(revision) == [("C", '""')]
    assert bench.kept() == {"unmapped_code": 1}
    assert bench.start(f"{site}\ncodes.CRE2 = 'creatinine'").send() == [sent]


def test_a_corrected_sex_leaves_no_number_that_rests_on_the_old_one(bench):
    earlier = message("1", "2.1", taken="20260220").replace("FI-", "OLD-")
    bench.send(earlier, message("2", "1.2"), message("3", "1.2", patient="P2"))
    found = bench.send(message("4", "1.2", "C", sex="F", **LATER))
    assert found == [("C", "55"), ("C", '""')]
    assert bench.taken[-1].order == "OLD-P1^LIS"
    assert bench.kept() == {"conflicting_values": 1}


def test_a_message_is_kept_for_a_value_that_the_configuration_lacks(bench):
    more = observation(25, code="98979-8^eGFR^LN", unit="mL/min/{1.73_m2}")
    more += observation(300, code="14959-1^ACR^LN", unit="mg/g")
    bench.start(models=[{"model": "kfre-4"}]).send(message("1", more=more, born="19610101"))
    assert bench.kept() == {"missing": 1}
    bench.start(models=[{"model": "kfre-4", "values": {"region": "north-america"}}]).send()
    assert b"|35.63|" in bench.taken[-1].block


def test_kept_messages_are_measured_and_can_be_given_up(feed, tmp_path):
    feed.send(RENAMED, RENAMED.replace("P1", "P2"))
    feed.settled()
    assert metric(feed, "kept") == {("unmapped_code",): 2}
    assert metric(feed, "reasons") == {("not_applicable", "unmapped_code"): 2}
    assert operate(tmp_path, "discard").exit_code == 2
    assert operate(tmp_path, "discard", "--kept", "unmapped_code").stdout.endswith(": 2\n")
    assert not metric(feed, "kept")


def test_a_model_with_no_champion_holds_up_no_other_and_catches_up(bench, registry, local):
    """MDRD with a scale of 177 is 34 for a man of 50 at 2.1 mg/dL."""
    bench.start(models=[{"model": "feed-late"}, CKD_EPI])
    assert bench.send(message("1", "2.1")) == [("F", "38")]
    assert bench.count("messages", "waiting") == {"feed-late": 1}
    assert [own["model"] for own in status(bench.home)["unusable_models"]] == ["feed-late"]
    parameters = bundled("mdrd").parameters | {"scale": 177}
    set_champion(
        registry, "feed-late", Version.create("equations", parameters, "imported", "a test")
    )
    wait_for_champion(local, "feed-late")
    bench.wait(2)
    assert bench.send() == [("F", "34")]
    assert bench.count("messages", "scored") == {"": 1}
    assert not status(bench.home)["unusable_models"]


@pytest.mark.parametrize("fault", [{"model": "mdrd@nobody"}, {"options": {"colour": "red"}}])
def test_an_unusable_models_result_does_not_outlast_a_correction(bench, fault):
    """MDRD for a man of 50 is 34 at 2.1 mg/dL, and 64 at 1.2."""
    mdrd = {"model": "mdrd"}
    assert bench.start(models=[mdrd, CKD_EPI]).send(message("1", "2.1")) == [
        ("F", "34"),
        ("F", "38"),
    ]
    bench.start(models=[mdrd | fault, CKD_EPI])
    assert bench.send(message("2", "1.2", "C", **LATER)) == [("D", '""'), ("C", "74")]
    bench.wait(2)
    assert not bench.send()
    assert bench.start(models=[mdrd, CKD_EPI]).send() == [("C", "64")]


def test_a_look_back_for_a_marker_is_loud_before_any_message(start, tmp_path, caplog):
    (tmp_path / "map.toml").write_text("look_back_days = {creatinine = 9}")
    with start(sender={"site_map": "map.toml"}) as feed:
        eventually(lambda: "take it out of [look_back_days]" in caplog.text)
        assert metric(feed, "model_unusable") == {("lab", "ckd-epi-2021-cr", "bad_map"): 1}
        shown = operate(tmp_path, "status")
    assert shown.exit_code == 1
    assert "[look_back_days]" in shown.stdout


def test_m_is_not_read_as_a_man_from_a_sender_that_has_used_h(bench):
    bench.send(message("1", "1.2", sex="H"))
    assert bench.start().send(message("2", "1.2", patient="P2")) == [("X", "")]
    assert bench.kept() == {"unknown_category": 1, "ambiguous_coding": 1}
    assert bench.start("sex = {H = 'M', M = 'F'}").send() == [("C", "74"), ("C", "55")]


@pytest.mark.parametrize("name", ["Creatinine", "Test 114"])
@pytest.mark.parametrize("way", ["retry", "resend"])
def test_a_mended_site_map_needs_no_restart(bench, caplog, name, way):
    def again():
        if way == "retry":
            operate(bench.home, "retry")
        return bench.send(*[text] * (way == "resend"))

    bench.send(text := RENAMED.replace("Creatinine", name))
    (bench.home / "map.toml").write_text(MENDED[:-3])
    assert not again()
    assert "keeps its old site map" in caplog.text
    (bench.home / "map.toml").write_text(MENDED)
    assert again() == [("F", "38")]
