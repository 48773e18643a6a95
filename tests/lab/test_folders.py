"""Several files as one input. A man of 50 has an eGFR of 73.67 at 1.2 mg/dL."""

import gzip
import json

import pytest

from nephron.lab import files
from tests.lab.messages import obx, oru
from tests.lab.test_fhir import MAN, observation

FINAL = oru(obx("3.0"), sent="202403011000")
FIRST = oru(obx("2.1", status="C"), sent="202403011100", control="2")
SECOND = oru(obx(status="C"), sent="202403011200", control="3")


@pytest.fixture
def folder(tmp_path):
    def fill(contents):
        for name, text in contents.items():
            path = tmp_path / "in" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            data = (text if isinstance(text, str) else json.dumps(text)).encode()
            path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return tmp_path / "in"

    return fill


def test_a_bulk_export(score, folder):
    export = {"1.Observation.ndjson.gz": observation(), "more/Patient.ndjson": MAN}
    export |= {"manifest.json": {"transactionTime": "2024"}, "errors.ndjson": "", ".lock": "x"}
    done = score(folder(export))
    assert (done.egfrs, done.exit_code) == ([73.67], 0)


def test_an_inbox_is_read_in_the_order_of_its_names(score, folder):
    done = score(folder({"8": FINAL, "9.txt": FIRST, "10.hl7.gz": SECOND}))
    assert (done.egfrs, done.exit_code) == ([73.67], 0)


def test_several_files_are_one_input(score, folder):
    inbox = folder({"a.hl7": FINAL, "b.gz": SECOND, "c.json": [MAN, observation()]})
    assert score(inbox / "a.hl7", inbox / "b.gz", inbox / "c.json").egfrs == [73.67, 73.67]
    assert score(inbox / "b.gz").egfrs == score(inbox / "c.json").egfrs == [73.67]
    assert score(inbox / "a.hl7", inbox / "none.hl7").exit_code == 2
    done = score(inbox / "a.hl7", inbox / "c.json", "-o", inbox / "c.json")
    assert "would overwrite the input" in done.stderr


@pytest.mark.parametrize("data", [b"<Bundle/>", gzip.compress(SECOND.encode())[:-9]])
def test_a_file_that_may_have_held_a_correction_is_named(score, folder, data):
    inbox = folder({"1.hl7": FIRST})
    (inbox / "2.dat").write_bytes(data)
    done = score(inbox)
    assert (done.egfrs, done.exit_code) == ([37.64], 1)
    assert "2.dat is" in done.stderr


def test_a_batch_that_lacks_a_message_says_so(score):
    done = score(f"BHS|^~\\&\r{SECOND}BTS|2\r")
    assert (done.egfrs, done.exit_code) == ([73.67], 1)


def test_the_size_limit_is_of_all_that_is_unpacked(score, folder, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 3000)
    done = score(folder({"a.gz": FINAL * 10, "b.gz": FINAL * 10}))
    assert done.exit_code == 2
    assert "split it by patient" in done.stderr
