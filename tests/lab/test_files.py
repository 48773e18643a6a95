from collections import Counter

import pytest

from tests.lab.messages import obr, obx, oru, pid
from tests.support import ROOT, shared_data

EXAMPLE = ROOT / "examples" / "results.hl7"
MAP = ROOT / "examples" / "site.toml"
WINPATH = "--column", "creatinine=tt-0003-01"
MESSAGES = [oru(pid(name="TÉST"), obx("106.08", "µmol/L")), oru(pid("8", sex="F"), obx())]
TEXT = "".join(MESSAGES)


def test_the_example(score):
    done = score(EXAMPLE, "--map", MAP)
    assert done.egfrs == [51.87, 73.67, "censored", "wrong_specimen"]
    assert [row["patient_id"] for row in done.rows] == ["0001", "0002", "0003", "0004"]
    assert done.rows[1]["notes"] == "corrected"
    assert done.exit_code == 1


def test_an_unmapped_code_or_unit_is_named(score):
    assert '"CREA" = "creatinine" under [codes] in the site map (--map)' in score(EXAMPLE).stderr
    message = score(oru(obx(unit="MG%"))).stderr
    assert '"MG%"' in message
    assert "--map" in message


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\r", "\n"),
        TEXT.replace("\r", " \r\n\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        "".join(f"\x0b{message}\x1c\r" for message in MESSAGES),
        "".join(message.strip() for message in MESSAGES),
        f"FHS|^~\\&|LIS\rBHS|^~\\&|LIS\r{TEXT}BTS|2\rFTS|1\r",
    ],
)
def test_a_file_as_it_is_saved(score, content):
    done = score(content)
    assert (done.egfrs, done.exit_code, done.stderr) == ([73.67, 55.15], 0, "")


def test_an_undeclared_character_set_is_read_as_a_table_is(score):
    assert score(TEXT.encode("cp1252")).egfrs == [73.67, 55.15]
    assert "--encoding" in score(TEXT.encode("cp1252"), "--encoding", "utf-8").stderr
    assert score(TEXT.encode("cp1252"), "--encoding", "cp1252").egfrs == [73.67, 55.15]


def test_what_gets_no_row_is_counted(score):
    admission = oru(obx("9"), kind="ADT^A01")
    done = score(TEXT + admission)
    assert (done.egfrs, done.exit_code) == ([73.67, 55.15], 0)
    assert "1  a message is not a result" in done.stderr
    done = score(TEXT + "MSH|^~\\&|LIS\r")
    assert (done.egfrs, done.exit_code) == ([73.67, 55.15], 1)
    assert "1 unreadable" in done.stderr
    assert score(admission).exit_code == 2


@pytest.mark.parametrize("text", ["[codes", "[code]", 'encoding = "x"'])
def test_a_bad_map_stops_the_command(score, tmp_path, text):
    (tmp_path / "site.toml").write_text(text)
    done = score(TEXT, "--map", tmp_path / "site.toml")
    assert done.exit_code == 2
    assert "site.toml" in done.stderr


def test_faults_that_other_feeds_have_had(score):
    done = score(
        oru(pid("10", "19840101", "F"), obx("<0.2"))
        + oru(pid("11", "19520101"), obx("1.3"))
        + oru(pid("12"), obx("2.1"))
        + oru(pid("12"), obr(status="C"), obx("1.2", status=""), sent="20240302")
        + oru(pid("12"), obr("B", "20240303", "X"), obx("", status="X"))
        + oru(pid("13"), obx("5.2", "mmol/L"))
    )
    assert done.egfrs == ["censored", 58.37, 73.67, "not_final", "implausible"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("hl7v2/simhospital_creatinine_umoll.hl7", 68.25),
        ("hl7v2/simhospital_panel_censored_egfr.hl7", 57.93),
        ("hl7v2/simhospital_empty_creatinine.hl7", "missing"),
        ("hl7v2/amida_metabolic_panel.hl7", 75.34),
        ("fhir/uscore_serum_creatinine.observation.json", "missing"),
    ],
)
def test_other_systems_samples(score, name, expected):
    assert score(shared_data(name), *WINPATH).egfrs == [expected]


def test_the_synthea_bundle(score):
    text = shared_data("fhir/synthea_louis_maggio.bundle.json").read_text()
    assert score(text).egfrs == [round(142 * (1.3736993 / 0.9) ** -1.2 * 0.9938**44, 2)]
    # The reference answer is for the creatinine rounded to two decimals.
    assert score(text.replace("1.3736992817704916", "1.37")).egfrs == [65.23]


def test_every_message_of_the_replay_has_a_row(score):
    rows = score(shared_data("hl7v2/simhospital_replay.hl7"), *WINPATH).rows
    reasons = Counter(row["reason"].partition(":")[0] for row in rows)
    # Of the seven creatinines without a number, three are empty and four are `<15`.
    assert reasons == {"": 308, "unsupported": 20, "missing": 3, "censored": 4}
