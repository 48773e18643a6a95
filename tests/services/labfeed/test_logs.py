"""What a peer can do to the log."""

import json
import subprocess
import sys

import pytest

from tests.services.labfeed.support import message, observation
from tests.support import eventually


def logged(form, code):
    setup = "import logging\nfrom nephron.runtime.logs import configure_logging\n"
    setup += f"configure_logging('INFO', {form!r})\n"
    script = setup + "log = logging.getLogger('nephron_labfeed')\n" + code
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr


def test_a_code_cannot_forge_a_line_or_drive_the_terminal(bench, caplog):
    code = "Q\\X0A\\ERROR forged\\X1B\\[2J\\X9B\\\u202e^Creatinine^L"
    bench.send(message("1", more=observation("2.1", code=code)))
    (advice,) = [line for line in caplog.messages if "forged" in line]
    (line,) = logged("text", f"log.warning('%s', {advice + chr(27)!r})").splitlines()
    assert line.isprintable()
    assert line.endswith("\\x1b")


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_flood_of_warnings_is_cut_short_and_hides_no_other(form):
    flood = "for _ in range(5000): log.warning('x' * 9000)\nlog.warning('another')"
    *lines, last, other = logged(form, flood).splitlines()
    assert len(lines) == 59
    assert max(map(len, lines)) < 4200
    assert "left out" in (json.loads(last)["message"] if form == "json" else last)
    assert "another" in other


def test_a_destination_that_streams_junk_is_hung_up_on(feed, destination, caplog):
    junk = "\x1c\r\x0bjunk" * 5000
    destination.answer = lambda result: ("AA", result.id if destination.seen[1:] else junk)
    feed.send(message("1", "2.1"))
    eventually(lambda: feed.count("results", "delivered"))
    assert len(caplog.messages) == 1
    assert "wrong_answer" in caplog.text
