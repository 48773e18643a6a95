"""A message's header, and the answers that are addressed by it.

Bytes are read as Latin-1, so that whatever is copied into an answer keeps the sender's own bytes.
"""

import hashlib
import re
import unicodedata
from enum import Enum

from nephron.errors import InvalidRequestError
from nephron.lab.hl7.reading import RESULT_EVENTS, is_result
from nephron.lab.hl7.segments import read_header
from nephron.lab.hl7.writing import Writer, new_control_id

_FRAMING = b"[\x0b\x1c]"
_UNREADABLE = read_header("MSH|^~\\&|")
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
        self._line = self.block.partition(b"\r")[0]
        try:
            self.header = read_header(self._line.decode("latin-1"))
        except InvalidRequestError:
            self.header = _UNREADABLE
        # A sender may leave out the subcomponent separator, which an answer needs.
        self.writer = Writer("".join(self.header.delimiters).replace("\r", "&"))

    def origin(self, encoding: str | None) -> tuple[str, str]:
        """MSH-3 and MSH-4 as text, each by its name, or by its universal id if it has none."""
        try:
            header = read_header(self._line, encoding)
        except InvalidRequestError:  # its sender is then told that it is garbled
            header = self.header
        application, facility = (header.text(n) or header.text(n, 2) for n in (3, 4))
        return unicodedata.normalize("NFC", application), unicodedata.normalize("NFC", facility)

    def fingerprint(self) -> bytes:
        """The same for a resend, to which a sender may give a new time."""
        fields = self.header.fields
        header = self.writer.field.join([*fields[:7], *fields[8:]]).encode("latin-1")
        return hashlib.sha256(header + self.block[len(self._line) :]).digest()

    def check_form(self) -> None:
        if self.header is _UNREADABLE:
            cause = "a message must begin with MSH and its delimiters"
        elif b"\rMSH" in self.block or re.search(_FRAMING, self.block):
            cause = "an MLLP block must hold one whole message"
        elif not self.header.raw(10).strip():
            cause = "MSH-10 is empty"
        elif max(map(len, self.header.fields[:13])) > _MAX_FIELD:
            cause = f"a field of MSH may hold {_MAX_FIELD} characters"
        else:
            return
        raise TurnedAwayError(Fault.GARBLED, cause)

    def check_kind(self) -> None:
        if not is_result(self.header.text(9), self.header.text(9, 2)):
            cause = f"MSH-9 must be a result message: {', '.join(RESULT_EVENTS)}"
            raise TurnedAwayError(Fault.NOT_ORU, cause)
        if self.header.text(11) not in ("P", "T", "D"):
            raise TurnedAwayError(Fault.UNKNOWN_PROCESSING_ID, "MSH-11 must be P, T or D")

    def acknowledgement(self, error: TurnedAwayError | None = None) -> bytes | None:
        """One at most: the commit acknowledgement if that is wanted, or else the application's."""
        wanted = ("AL", "ER" if error else "SU")
        original, enhanced, condition = error.fault.value if error else ("AA", "CA", "")
        if self.header.text(15) in wanted:
            code = enhanced
        elif self.header.text(15) not in ("NE", "ER", "SU") or self.header.text(16) in wanted:
            code = original
        else:
            return None
        answer = self._answer(code, condition, str(error or ""))
        return re.sub(_FRAMING, b"", answer.encode("latin-1", "replace"))

    def _answer(self, code: str, condition: str, cause: str) -> str:
        """Writes the ACK in the sender's own version, as MSH-9, MSA and ERR differ between them."""
        write, raw = self.writer, self.header.raw
        stated = re.match(r"2\.[1-9](\.[1-9])?", self.header.text(12))
        version = stated[0] if stated else "2.5.1"
        parts = 1 if version < "2.2" else 2 if version < "2.3.1" else 3
        kind = write.text(*["ACK", self.header.text(9, 2)[:3], "ACK"][:parts])
        header = {4: raw(6), 5: raw(3), 6: raw(4), 9: kind, 18: raw(18)}
        header |= {10: new_control_id(), 11: raw(11) or "P", 12: raw(12) or version}
        brief = write.text(cause[:80]) if version < "2.7" else ""
        answer = write.header(header) + write.segment("MSA", {1: code, 2: raw(10), 3: brief})
        if not cause:
            return answer
        coded = [*condition.split("^"), "HL70357"]
        if version < "2.5":
            return answer + write.segment("ERR", {1: write.tree([[[""], [""], [""], coded]])})
        return answer + write.segment("ERR", {3: write.text(*coded), 4: "E", 8: write.text(cause)})


def read_acknowledgement(block: bytes) -> tuple[str, str]:
    """MSA-1 and MSA-2, or nothing."""
    envelope = Envelope(block)
    for line in envelope.block.decode("latin-1").split("\r"):
        match line.split(envelope.writer.field):
            case ["MSA", "AA" | "AE" | "AR" | "CA" | "CE" | "CR" as code, control_id, *_]:
                return code, control_id.strip()
    return "", ""
