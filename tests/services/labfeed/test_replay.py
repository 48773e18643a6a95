"""Simulated Hospital's 335 messages, from the stock client, with the listener killed on the way."""

import json
import math
import subprocess
import urllib.request
from collections import Counter
from datetime import datetime

from nephron_serving.ports import free_port
from tests.services.labfeed.support import configure, operate, segments, status
from tests.support import BIN, Running, eventually, shared_data

SITE_MAP = 'codes = {"tt-0003-01" = "creatinine"}\nunits = {UMOLL = "umol/L"}'
SENDER = {"application": "SIMHOSP", "facility": "SFAC", "site_map": "map.toml"}


def expected(block):
    """CKD-EPI 2021 (Inker et al.), or the reason for a refusal."""
    (pid,), (obr,) = segments(block, "PID"), segments(block, "OBR")
    (obx,) = [obx for obx in segments(block, "OBX") if obx[3].startswith("tt-0003-01^")]
    born, taken = (datetime.strptime(time[:8], "%Y%m%d") for time in (pid[7], obr[7]))
    age = taken.year - born.year - ((taken.month, taken.day) < (born.month, born.day))
    if reason := {"": "missing", "<15": "censored"}.get(obx[5], "unsupported" * (age < 18)):
        return reason
    kappa, alpha, factor = {"F": (0.7, -0.241, 1.012), "M": (0.9, -0.302, 1)}[pid[8]]
    ratio = float(obx[5]) / 88.4 / kappa
    egfr = 142 * min(ratio, 1) ** alpha * max(ratio, 1) ** -1.2 * 0.9938**age * factor
    return str(math.floor(egfr + 0.5))


def specimen(block):
    (pid,), (obr,) = segments(block, "PID"), segments(block, "OBR")
    return pid[3], obr[3], obr[7]


def test_every_message_is_accounted_for_after_a_kill(tmp_path, local, destination):
    replay = shared_data("hl7v2/simhospital_replay.hl7")
    lines = replay.read_bytes().replace(b"\n", b"\r")
    messages = [b"MSH|" + rest for rest in lines.split(b"MSH|")[1:]]
    (tmp_path / "map.toml").write_text(SITE_MAP)
    port, metrics = free_port("127.0.0.1"), free_port("127.0.0.1")
    config = configure(tmp_path, destination.port, SENDER)
    serve = "serve", "labfeed", "--port", port, "--config", config, "--server", local.address
    send = [BIN / "mllp_send", "--loose", "--file", replay, "--port", str(port), "127.0.0.1"]

    with Running(tmp_path, *serve) as first:

        def kill_before_answering(result):
            if len(destination.seen) != 20:
                return "AA", result.id
            first.process.kill()
            return None

        destination.answer = kill_before_answering
        cut = subprocess.run(send, capture_output=True)
        assert first.process.wait(30) == -9
    acknowledged = cut.stdout.count(b"MSA|CA|")
    assert 20 <= acknowledged <= status(tmp_path)["received"]["stored"] < 335

    with Running(tmp_path, *serve, log_format="json", metrics_port=metrics) as second:
        assert subprocess.check_output(send).count(b"MSA|CA|") == 335
        eventually(lambda: not any(status(tmp_path)["wait_seconds"].values()))
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{metrics}/metrics") as page:
            assert b'nephron_labfeed_results{state="delivered"} 335.0' in page.read()
    assert second.process.returncode == 0

    counts = status(tmp_path)
    print(acknowledged, len(destination.seen), counts)
    assert counts["received"]["stored"] == counts["results"]["delivered"] == 335
    assert counts["received"]["resent"] >= acknowledged
    assert counts["messages"]["scored"] == 308
    refused = {"missing": 3, "censored": 4, "unsupported": 20}  # empty, "<15" and under 18
    assert counts["reasons"]["messages"]["refused"] == refused
    traced = [json.loads(line) for line in operate(tmp_path, "trace").stdout.splitlines()]
    assert [row["message_id"] for row in traced] == [segments(m, "MSH")[0][10] for m in messages]

    results = {result.id: result for result in destination.seen}
    assert len(destination.seen) > len(results) == len({r.block for r in destination.seen}) == 335
    for row, sent in zip(traced, messages, strict=True):
        result = results[row["result_id"]]
        assert (specimen(result.block), result.mode) == (specimen(sent), "T")
        if (answer := expected(sent)).isdigit():
            assert (result.value, result.flag) == (answer, "L" * (int(answer) < 60))
        else:
            assert (result.value, result.status) == ("", "X")
            assert f"Refused ({answer}): " in result.notes
    assert max(Counter(specimen(r.block) for r in results.values()).values()) == 1
    assert not [r for r in results.values() if r.patient in first.log + second.log]
