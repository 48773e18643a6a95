"""The ORU^R01 that carries one model's result for one specimen."""

import hashlib
import re
import time

from nephron.client import Result
from nephron.errors import Refusal
from nephron.lab.findings import LOCAL, Finding, findings
from nephron.lab.hl7.segments import APPLICATION
from nephron.lab.hl7.writing import Writer, new_control_id, stamp
from nephron.lab.selection import State
from nephron.lab.site_map import SiteMap
from nephron.lab.times import span, zone_of
from nephron_labfeed.config import Destination
from nephron_labfeed.kept_reasons import kept_reason
from nephron_labfeed.outbox import Outgoing
from nephron_labfeed.planning import Job

_NULL = '""'  # an empty field would mean that the earlier value stands
_STRICTNESS = {"V": 0, "R": 1, "N": 3, "M": 4, "L": 5, "U": 6}  # any other label comes after R

_writer = Writer()
_text, _segment = _writer.text, _writer.segment


def outcome(job: Job, answer: Result | Refusal | None) -> tuple[str, Refusal | None]:
    refusal = answer.refusal if isinstance(answer, Result) else answer or job.selection.refusal
    if job.selection.state not in (State.READY, State.REFUSED):
        return "withdrawn", refusal
    return "refused" if refusal else "scored", refusal


def report(job: Job, answer: Result | Refusal | None, site: SiteMap, to: Destination) -> Outgoing:
    """Writes the job's ORU^R01, and notes in the specimen's record what it says."""
    state, refusal = outcome(job, answer)
    reported = job.record.reported[job.scored.name]
    earlier = [finding.without_value() for finding in reported.findings]
    if state != "withdrawn" or not earlier:
        outputs = answer.outputs if isinstance(answer, Result) else None
        reported.findings = findings(job.model, outputs, site)
        reported.label = f"{job.model.name}@{job.model.version}"
        reported.evidence = job.model.evidence

    reported.trouble = kept_reason(refusal, job.scored, job.model, job.selection)
    # A destination may order versions by their time, which must rise even if the clock goes back.
    reported.issued = max(int(time.time()), reported.issued + 1)

    corrects = job.replaces or job.selection.corrected
    if state == "withdrawn":
        status = "W" if job.is_wrong else "D"
        lines = [(finding, status) for finding in earlier or reported.findings]
    else:
        status = "C" if corrects else "X" if refusal else "F"
        empty = "X" if status == "F" else status  # an optional output may have no value
        lines = [(finding, status if finding.value else empty) for finding in reported.findings]
        # A new version may report under other codes, and must not leave the old number standing.
        codes = {finding.code.code for finding in reported.findings}
        lines += [(old, "D") for old in earlier if old.code.code not in codes]

    request = {7: _time(job.record.specimen.collected)} | reported.request
    request |= {1: "1", 4: _code(lines[0][0]), 22: stamp(reported.issued, "Z")}
    request[25] = "F" if status in "FX" else "C"
    control = {1: "RE", 2: request.get(2, ""), 3: request.get(3, ""), 28: _confidentiality(job)}
    body = job.patient + _segment("ORC", control) + _segment("OBR", request)
    notes = [f"{reported.label}, evidence: {reported.evidence}", *job.selection.notes]
    if refusal:
        notes.insert(0, f"{state.capitalize()} ({refusal.reason}): {refusal.message}")
    for number, (finding, status) in enumerate(lines, 1):
        fields = {1: str(number), 2: "NM", 3: _code(finding), 8: finding.flag, 11: status}
        fields |= {5: finding.value or ("" if status == "X" else _NULL), 14: request[7]}
        fields |= {6: _text(finding.unit, "", "UCUM"), 15: APPLICATION}
        body += _segment("OBX", fields | {17: _text(reported.label, reported.evidence, LOCAL)})
        body += "".join(_segment("NTE", {1: str(n), 3: _text(t)}) for n, t in enumerate(notes, 1))

    control_id = new_control_id()
    header = {5: _text(to.application), 6: _text(to.facility), 9: "ORU^R01^ORU_R01"}
    # The lab's facility says whose patient and order numbers these are.
    header |= {4: job.record.facility, 10: control_id, 11: job.record.specimen.mode, 12: "2.5.1"}
    # MSH-7's zone is the default for the message, so it must not lend the collection time one.
    header[7] = stamp(reported.issued, zone_of(job.record.specimen.collected))
    if not (body + "".join(header.values())).isascii():
        header[18] = "UNICODE UTF-8"
    message = (_writer.header(header) + body).encode()
    # By order, as a correction can move a result to another collection time.
    order = (request.get(3) or request.get(2) or job.record.key).partition("^")[0]
    lane = hashlib.sha256(f"{job.record.patient_key}{order}".encode()).hexdigest()
    return Outgoing(control_id, lane, job.record.key, job.scored.name, message)


def _confidentiality(job: Job) -> str:
    """ORC-28, which holds one label: the strictest. An NTE lists them all."""
    own = (label for result in job.record.specimen.results for label in result.labels)
    codes = [label.code for label in job.selection.labels or own]
    return _text(min(codes, key=lambda code: _STRICTNESS.get(code, 2), default=""))


def _code(finding: Finding) -> str:
    return _text(*(part for code in finding.codes for part in (code.code, code.text, code.system)))


def _time(iso: str) -> str:
    day, _, clock = iso.replace("Z", "+0000").partition("T")
    return re.sub(r"[^\d.+-]", "", day.replace("-", "") + clock) if span(iso) else ""
