"""What goes out for what comes in. CKD-EPI 2021 for a man of 50: 37.64 at 2.1, 73.67 at 1.2."""

import json

import hl7apy.parser
import pytest

from nephron.runtime.settings import Settings
from nephron_gateway.admission.audit_search import search
from nephron_labfeed import processing
from nephron_labfeed.retention import forget
from tests.services.labfeed.support import Sender, message, observation, operate, segments

LATER = {"sent": "20260301130000"}
KFRE = {"model": "kfre-4", "values": {"region": "north-america"}}
EGFR = observation(25, code="98979-8^eGFR^LN", unit="mL/min/{1.73_m2}")


def said(feed, destination):
    feed.settled()
    return [(result.status, result.value) for result in destination.seen]


def acr(value, status="F"):
    return observation(value, status, "14959-1^ACR^LN", "mg/g")


def test_a_result_is_valid_hl7_and_names_its_patient_order_code_and_model(feed, destination):
    feed.send(message("1", "2.1", mode="T"))
    (result,) = destination.wait_for(1)
    parsed = hl7apy.parser.parse_message(result.block.decode())
    assert parsed.validate()
    assert segments(result.block, "MSH")[0][4] == "LAB"  # whose patient numbers these are
    assert segments(result.block, "PID")[0][3] == "P1^^^HOSP&1.2.3&ISO^MR"
    assert segments(result.block, "OBR")[0][2:4] == ["PL-P1", "FI-P1^LIS"]
    assert result.obx[3].split("^")[::2] == ["98979-8", "LN"]
    assert result.obx[5:9] == ["38", "mL/min/{1.73_m2}^^UCUM", "", "L"]
    assert result.obx[17] == "ckd-epi-2021-cr@1^published^99NEPHRON"
    assert (result.status, result.mode, result.obx[14]) == ("F", "T", "20260301080000")


def test_a_correction_replaces_and_a_cancelled_test_is_only_acknowledged(feed, destination):
    sent = message("1", "2.1"), message("2", "1.2", "C", **LATER)
    assert feed.send(*sent, message("3", "", "X", taken="20260302")) == ["AA"] * 3
    assert said(feed, destination) == [("F", "38"), ("C", "74")]
    assert feed.count("messages", "not_applicable") == {"not_final": 1}


def test_an_old_value_in_a_new_report_keeps_its_own_date(feed, destination):
    old = observation("1.2").replace("F\r", "F|||202602010830\r")
    feed.send(message("1", "2.1", more=old))
    results = destination.wait_for(2)
    dated = [(r.value, segments(r.block, "OBR")[0][7], r.obx[14]) for r in results]
    assert dated == [("38", *["20260301080000"] * 2), ("74", *["20260201083000"] * 2)]


def test_a_corrected_collection_time_withdraws_the_old_result_first(feed, destination):
    def refuse_the_first_withdrawal(result):
        return "AE" if len(destination.seen) == 2 else "AA", result.id

    destination.answer = refuse_the_first_withdrawal
    feed.send(message("1", "2.1"), message("2", "1.2", "C", taken="20260301090000", **LATER))
    feed.settled()
    found = [(result.status, result.value, result.obx[14][8:10]) for result in destination.taken]
    assert found == [("F", "38", "08"), ("D", '""', "08"), ("C", "74", "09")]


@pytest.mark.parametrize("status", "DW")
def test_a_withdrawal_follows_its_result_even_after_a_restart(start, destination, status):
    with start() as feed:
        feed.send(message("1", "2.1"))
        feed.settled()
    with start() as feed:
        feed.send(message("2", "2.1", status, **LATER), message("3", "2.1"))
        assert said(feed, destination) == [("F", "38"), (status, '""')]
    assert len({(result.order, result.obx[3]) for result in destination.seen}) == 1


def test_a_removed_models_result_does_not_outlast_a_correction(start, destination):
    with start(sender={"models": [{"model": "mdrd"}]}) as feed:
        feed.send(message("1", "2.1"))
        feed.settled()
    with start() as feed:
        feed.send(message("2", "1.2", "C", **LATER))
        assert said(feed, destination)[1:] == [("D", '""'), ("C", "74")]
    first, withdrawal, _ = destination.seen
    assert (withdrawal.obx[3], withdrawal.obx[17]) == (first.obx[3], first.obx[17])


def test_a_refusal_has_a_reason_and_no_value_and_erases_an_earlier_number(feed, destination):
    feed.send(message("1", "1.2", born="20100101", patient="P2"), message("2", "1.2"))
    feed.settled()
    feed.send(message("3", "<0.2", "C", **LATER))
    assert said(feed, destination) == [("X", ""), ("F", "74"), ("C", '""')]
    assert "Refused (unsupported)" in destination.seen[0].notes
    assert "Refused (censored)" in destination.seen[2].notes


def test_a_resend_makes_no_second_result_and_a_reused_id_is_still_scored(feed, destination, caplog):
    again = message("1", "2.1"), message("1", "2.1", **LATER), message("2", "2.1", **LATER)
    assert feed.send(again[0], *again, message("1", "1.2", patient="P2")) == ["AA"] * 5
    assert said(feed, destination) == [("F", "38"), ("F", "74")]
    assert feed.count("received", "resent") == {"": 2}
    assert feed.count("received", "stored") == {"": 2, "reused_id": 1}
    assert "other content" in caplog.text


def test_a_test_message_changes_no_production_result(feed, destination):
    feed.send(message("1", "2.1"), message("2", "1.2", "C", mode="T", **LATER))
    feed.send(message("3", "2.1", more=observation(4, code="2823-3^Potassium^LN"), **LATER))
    feed.settled()
    assert [(r.mode, r.value) for r in destination.seen] == [("P", "38"), ("T", "74")]


def test_each_patient_of_one_message_gets_their_own_result(feed, destination):
    second = message("1", "1.2", patient="P2", sex="F").partition("\r")[2]
    feed.send(message("1", "2.1", more=second))
    found = [(r.patient, r.order, r.value) for r in destination.wait_for(2)]
    assert found == [("P1", "FI-P1^LIS", "38"), ("P2", "FI-P2^LIS", "55")]


def test_text_stays_text_whatever_the_senders_delimiters(feed, destination):
    odd = message("1", "2.1", name="A@B^Zo\xeb\\X0D\\OBX").replace("|", "#").replace("@", "|")
    with_charset = odd.replace("2.5.1####", "2.5.1######8859/1").encode("latin-1")
    with Sender(feed.address) as sender:
        sender.post(with_charset)
        (result,) = destination.wait_for(1)
    assert segments(result.block, "PID")[0][5] == "A\\F\\B^Zo\xeb OBX"
    assert segments(result.block, "MSH")[0][18] == "UNICODE UTF-8"
    assert result.value == "38"


def test_its_own_results_are_never_inputs(start, destination):
    with start(sender={"models": [{"model": "ckd-epi-2021-cr"}, KFRE]}) as feed:
        feed.send(message("1", "2.1", more=acr(300)))
        before = said(feed, destination)
        own = destination.seen[0].block
        assert feed.send(own, own.replace(b"|NEPHRON|", b"|LIS|", 1)) == ["AR", "AA"]
        assert said(feed, destination) == before


def test_a_risk_follows_the_earlier_acr_that_it_rests_on(start, destination, tmp_path):
    (tmp_path / "map.toml").write_text("look_back_days = {acr = 20}")
    man, earlier = {"born": "19610101"}, {"born": "19610101", "taken": "20260220080000"}
    with start(sender={"models": [KFRE], "site_map": "map.toml"}) as feed:
        feed.send(message("1", more=acr(300), **earlier), message("2", more=EGFR, **man))
        feed.settled()
        feed.send(message("3", more=acr(300, "D"), **earlier, **LATER))
        feed.settled()
    risks = [segments(result.block, "OBX")[-1] for result in destination.seen]
    assert [(obx[3][:7], obx[5], obx[11]) for obx in risks] == [
        ("85625-2", "35.63", "F"),
        ("85625-2", '""', "D"),
    ]


def test_an_earlier_acr_is_remembered_as_long_as_the_risk_is(start, destination, tmp_path):
    (tmp_path / "map.toml").write_text("look_back_days = {acr = 90}")
    with start(sender={"models": [KFRE], "site_map": "map.toml"}) as feed:
        feed.send(message("1", more=acr(300), taken="20260220080000"))
        feed.settled()
        feed.store.read("UPDATE specimens SET time = time - 91 * 86400")
        feed.send(message("2", more=EGFR))
        feed.settled()
        forget(feed.store, 90)
        feed.send(message("3", more=EGFR, taken="20260620080000"))
        assert [status for status, _ in said(feed, destination)] == ["F"]


def test_a_correction_to_a_forgotten_specimen_withdraws_what_it_cannot_redo(start, destination):
    with start(sender={"models": [{"model": "ckd-epi-2021-cr-cys"}]}) as feed:
        feed.send(message("1", "1.2", more=observation(1.2, code="33863-2^^LN", unit="mg/L")))
        feed.settled()
        forget(feed.store, 0)
        feed.send(message("2", "2.1", "C", **LATER))
        assert said(feed, destination) == [("F", "69"), ("D", '""')]


def test_an_unmapped_code_is_named_once(feed, caplog):
    local = observation("2.1", code="CRE^Creatinine^L")
    feed.send(message("1", more=local), message("2", more=local, patient="P2"))
    feed.settled()
    assert feed.count("messages", "not_applicable") == {"unmapped_code": 2}
    assert caplog.text.count('"CRE" = "creatinine"') == 1


def test_the_audit_log_and_the_trace_find_a_message_by_its_id(feed, destination, local, tmp_path):
    feed.send(message("AUDITED-1", "2.1"))
    feed.settled()
    (call,) = search(Settings(home=local.home), None, None, request_id="lab:AUDITED-1")
    assert (call["model"], call["status"]) == ("ckd-epi-2021-cr", "OK")
    traced = json.loads(operate(tmp_path, "trace", "AUDITED-1").stdout)
    assert (traced["result_id"], traced["delivery"]) == (destination.seen[0].id, "delivered")


@pytest.mark.parametrize("is_resent", [True, False])
def test_a_message_that_breaks_the_mapping_blocks_no_other_and_is_not_lost(
    feed, destination, monkeypatch, tmp_path, is_resent
):
    plan = processing.plan
    with monkeypatch.context() as patch:
        patch.setattr(
            processing, "plan", lambda body, *r: 1 / 0 if b"P1" in body else plan(body, *r)
        )
        feed.send(message("1", "2.1"), message("2", "1.2", patient="P2"))
        assert said(feed, destination) == [("F", "74")]
    assert feed.count("messages", "failed") == {"": 1}
    if is_resent:
        feed.send(message("1", "2.1"))
    else:
        assert not operate(tmp_path, "retry", "1").exit_code
    assert said(feed, destination) == [("F", "74"), ("F", "38")]


def test_patient_data_is_erased_after_retention_and_a_late_withdrawal_still_goes(
    feed, destination, tmp_path, caplog
):
    def held():
        return b"".join(path.read_bytes() for path in (tmp_path / "labfeed").iterdir())

    feed.send(message("1", "2.1", patient="MRN90417", more="ZZZ|UNNEEDED\r"))
    feed.settled()
    forget(feed.store, 30)
    assert b"MRN90417" in held()
    assert b"UNNEEDED" not in held()
    forget(feed.store, 0)
    assert b"MRN90417" not in held()
    assert feed.count("messages", "scored") == {"": 1}
    assert not [p for p in (tmp_path / "labfeed").glob("[sk]*") if p.stat().st_mode & 0o077]
    assert (tmp_path / "labfeed").stat().st_mode & 0o777 == 0o700
    feed.send(message("2", "2.1", "D", patient="MRN90417", **LATER))
    assert said(feed, destination) == [("F", "38"), ("D", '""')]
    assert "MRN90417" not in caplog.text


def test_a_result_carries_the_labs_note_even_if_that_comes_later(bench):
    bench.send(message("1", "2.1"))
    noted = message("2", "2.1", "C", more="NTE|1||Icteric \\F\\ do not rely on it\r", **LATER)
    assert bench.send(noted) == [("C", "38")]
    assert "Icteric \\F\\ do not rely on it" in bench.taken[1].notes
    assert hl7apy.parser.parse_message(bench.taken[1].block.decode()).validate()


@pytest.mark.parametrize("value", ["", "2.1"])
def test_a_preliminary_result_is_scored_once_it_is_made_final(bench, value):
    assert not bench.send(message("1", "2.1", "P"))
    assert bench.start().send(message("2", value, "U", **LATER)) == [("F", "38")]


@pytest.mark.parametrize("kind", ["OUL^R22^OUL_R22", "OUL^R21", "ORU^R30", "ORU"])
def test_other_result_messages_are_scored(feed, destination, kind):
    text = message("1", "2.1", kind=kind)
    assert feed.send(text.replace("OBR|", "SPM|1|||SER\rOBR|") if "R22" in kind else text) == ["AA"]
    assert said(feed, destination) == [("F", "38")]


def test_a_late_resend_does_not_bring_back_a_corrected_sex(bench):
    bench.send(message("1", "1.2"), message("2", "1.2", "C", sex="F", **LATER), message("3", "1.2"))
    bench.send(message("4", "", "X", sex="F", sent="20260301140000"), message("5", "1.2"))
    assert [segments(result.block, "PID")[0][8] for result in bench.taken] == ["M", "F", "F"]


def test_a_result_and_its_withdrawal_keep_the_labs_security_label(bench):
    bench.send(message("1", "2.1").replace("OBR|", f"ORC|RE{'|' * 27}R\rOBR|"))
    bench.wait(31 * 86400)
    bench.send(message("2", "", "X", **LATER))
    assert [segments(result.block, "ORC")[0][28] for result in bench.taken] == ["R", "R"]
    assert hl7apy.parser.parse_message(bench.taken[0].block.decode()).validate()


@pytest.mark.parametrize("days", [0, 31])
def test_an_order_with_no_patient_number_is_followed_by_its_own(bench, days):
    def nameless(*parts, **given):
        return message(*parts, **given).replace("P1^^^HOSP&1.2.3&ISO^MR", "")

    assert bench.send(nameless("1", "2.1")) == [("F", "38")]
    bench.wait(days * 86400)
    assert bench.send(nameless("2", "1.2", "C", **LATER), nameless("3", "2.1")) == [("C", "74")]
