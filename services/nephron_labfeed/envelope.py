"""A message's header, and the answers that are addressed by it.

Bytes are read as Latin-1, so that whatever is copied into an answer keeps the sender's own bytes.
"""

import hashlib
import re
from enum import Enum

from nephron.lab.hl7v2 import is_result
from nephron_labfeed.writing import Writer, new_control_id

_HEADER = re.compile(r"MSH(([!-/:-@\[-`{-~])[!-/:-@\[-`{-~]{4})#?\2[^\r]*")
_FRAMING = b"[\x0b\x1c]"
_UNREADABLE = "MSH|^~\\&|||||||||P|2.5.1"
_MAX_FIELD = 227  # of MSH-3, the longest that an answer repeats


class Fault(Enum):
    """MSA-1 in original and in enhanced mode, and the code of HL7 table 0357."""

    GARBLED = "AE", "CE", "102^Data type error"
    TOO_LARGE = "AE", "CE", "207^Application internal error"
    UNKNOWN_SENDER = "AR", "CR", "204^Unknown key identifier"
    NOT_ORU = "AR", "CR", "200^Unsupported message type"
    UNKNOWN_PROCESSING_ID = "AR", "CR", "202^Unsupported processing id"
    NOT_STORED = "AR", "CE", "207^Application internal error"


class TurnedAwayError(Exception):
    def __init__(self, fault: Fault, cause: str) -> None:
        super().__init__(f"{fault.name.lower()}: {cause}")
        self.fault = fault


class Envelope:
    def __init__(self, block: bytes) -> None:
        self.block = re.sub(rb"[\r\n]+", b"\r", block.removeprefix(b"\xef\xbb\xbf").strip()) + b"\r"
        first = _HEADER.match(self.block.decode("latin-1"))
        self._is_readable = bool(first and len(set(first[1])) == 5)
        line = first[0] if first and self._is_readable else _UNREADABLE
        self.writer = Writer(line[3:8])
        self._fields = ["MSH", line[3], *line[4:].split(line[3])]

    def field(self, number: int) -> str:
        return self._fields[number] if number < len(self._fields) else ""

    def part(self, number: int, component: int = 1) -> str:
        parts = self.field(number).split(self.writer.component)
        return parts[component - 1].strip() if component <= len(parts) else ""

    @property
    def control_id(self) -> str:
        return self.field(10)

    @property
    def origin(self) -> tuple[str, str]:
        """Each by its name, or by its universal id if it has none."""
        return self.part(3) or self.part(3, 2), self.part(4) or self.part(4, 2)

    def fingerprint(self) -> bytes:
        """The same for a resend, to which a sender may give a new time."""
        header = self.writer.field.join(self._fields[:7] + self._fields[8:]).encode("latin-1")
        return hashlib.sha256(header + self.block[self.block.index(b"\r") :]).digest()

    def check_form(self) -> None:
        if not self._is_readable:
            cause = "a message must begin with MSH and its five delimiters"
        elif b"\rMSH" in self.block or re.search(_FRAMING, self.block):
            cause = "an MLLP block must hold one whole message"
        elif not self.control_id.strip():
            cause = "MSH-10 is empty"
        elif max(map(len, self._fields[:13])) > _MAX_FIELD:
            cause = f"a field of MSH may hold {_MAX_FIELD} characters"
        else:
            return
        raise TurnedAwayError(Fault.GARBLED, cause)

    def check_kind(self) -> None:
        if not is_result(self.part(9), self.part(9, 2)):
            raise TurnedAwayError(Fault.NOT_ORU, "MSH-9 must be ORU, with the event R01")
        if self.part(11) not in ("P", "T", "D"):
            raise TurnedAwayError(Fault.UNKNOWN_PROCESSING_ID, "MSH-11 must be P, T or D")

    def acknowledgement(self, error: TurnedAwayError | None = None) -> bytes | None:
        """One at most: the commit acknowledgement if that is wanted, or else the application's."""
        wanted = ("AL", "ER" if error else "SU")
        original, enhanced, condition = error.fault.value if error else ("AA", "CA", "")
        if self.part(15) in wanted:
            code = enhanced
        elif self.part(15) not in ("NE", "ER", "SU") or self.part(16) in wanted:
            code = original
        else:
            return None
        write, cause = self.writer, str(error or "")
        header = {4: self.field(6), 5: self.field(3), 6: self.field(4), 10: new_control_id()}
        header |= {number: self.field(number) for number in (11, 12, 18)}
        answer = write.header(header | {9: write.text("ACK", self.part(9, 2)[:3], "ACK")})
        answer += write.segment("MSA", {1: code, 2: self.control_id, 3: write.text(cause[:80])})
        if error:
            coded = write.text(*condition.split("^"), "HL70357")
            answer += write.segment("ERR", {3: coded, 4: "E", 8: write.text(cause)})
        return re.sub(_FRAMING, b"", answer.encode("latin-1", "replace"))


def read_acknowledgement(block: bytes) -> tuple[str, str]:
    """MSA-1 and MSA-2, or nothing."""
    envelope = Envelope(block)
    for line in envelope.block.decode("latin-1").split("\r"):
        match line.split(envelope.writer.field):
            case ["MSA", "AA" | "AE" | "AR" | "CA" | "CE" | "CR" as code, control_id, *_]:
                return code, control_id.strip()
    return "", ""
