"""Writes and reads acknowledgements (ACK), in Latin-1 so that the sender's own bytes are kept."""

import re

from nephron.lab.hl7.segments import Segment
from nephron.lab.hl7.writing import Writer, new_control_id


def write_acknowledgement(to: Segment, code: str, condition: str, cause: str) -> bytes:
    """Answers an MSH in its own version, as MSH-9, MSA and ERR differ between versions.

    `code` is MSA-1. An error has a `condition` from HL7 table 0357, and a `cause` in words.
    """
    write, raw = Writer.like(to), to.raw
    stated = re.match(r"2\.[1-9](\.[1-9])?", to.text(12))
    version = stated[0] if stated else "2.5.1"
    parts = 1 if version < "2.2" else 2 if version < "2.3.1" else 3
    kind = write.text(*["ACK", to.text(9, 2)[:3], "ACK"][:parts])
    header = {4: raw(6), 5: raw(3), 6: raw(4), 9: kind, 18: raw(18)}
    header |= {10: new_control_id(), 11: raw(11) or "P", 12: raw(12) or version}
    brief = write.text(cause[:80]) if version < "2.7" else ""
    answer = write.header(header) + write.segment("MSA", {1: code, 2: raw(10), 3: brief})
    coded = [*condition.split("^"), "HL70357"]
    if cause and version < "2.5":
        answer += write.segment("ERR", {1: write.tree([[[""], [""], [""], coded]])})
    elif cause:
        answer += write.segment("ERR", {3: write.text(*coded), 4: "E", 8: write.text(cause)})
    return answer.encode("latin-1", "replace")


def read_acknowledgement(message: bytes, header: Segment) -> tuple[str, str]:
    """MSA-1 and MSA-2, or two empty texts. The rest of the message need not be readable."""
    for line in message.decode("latin-1").split("\r"):
        match line.split(header.delimiters.field):
            case ["MSA", "AA" | "AE" | "AR" | "CA" | "CE" | "CR" as code, control_id, *_]:
                return code, control_id.strip()
    return "", ""
