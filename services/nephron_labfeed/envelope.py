"""Reads MLLP blocks, checks them by their MSH, and answers even a bad one under its MSH-10.

Bytes are read as Latin-1, so that whatever is copied into an answer keeps the sender's own bytes.
"""

import hashlib
import re
import unicodedata
from asyncio import LimitOverrunError, StreamReader
from enum import Enum

from hl7.mllp.streams import CARRIAGE_RETURN, END_BLOCK, START_BLOCK

from nephron.errors import InvalidRequestError
from nephron.lab.hl7.acknowledgements import write_acknowledgement
from nephron.lab.hl7.reading import RESULT_EVENTS, is_result
from nephron.lab.hl7.segments import read_header

_END: bytes = END_BLOCK + CARRIAGE_RETURN
_FRAMING = b"[\x0b\x1c]"
_UNREADABLE = read_header("MSH|^~\\&|")
_MAX_FIELD = 227  # of MSH-3, the longest that an answer repeats


class Fault(Enum):
    """Why a message is turned away: MSA-1 in original and enhanced mode, and table 0357's code."""

    GARBLED = "AE", "CE", "102^Data type error"
    TOO_LARGE = "AE", "CE", "207^Application internal error"
    UNKNOWN_SENDER = "AR", "CR", "204^Unknown key identifier"
    NOT_ORU = "AR", "CR", "200^Unsupported message type"
    UNKNOWN_PROCESSING_ID = "AR", "CR", "202^Unsupported processing id"
    NOT_STORED = "AR", "CE", "207^Application internal error"


class TurnedAwayError(Exception):
    """A message is not stored, and its sender is told why."""

    def __init__(self, fault: Fault, cause: str) -> None:
        super().__init__(f"{fault.name.lower()}: {cause}")
        self.fault = fault


async def read_block(reader: StreamReader) -> tuple[bytes, bool]:
    """Reads an MLLP block, and says if it is whole. Of an oversized one, the start is kept."""
    start = b""
    while True:
        try:
            rest = await reader.readuntil(_END)
        except LimitOverrunError as overrun:
            skipped = await reader.readexactly(overrun.consumed)
            start = start or skipped
        else:
            block = start or rest.removesuffix(_END)
            return block.lstrip(b"\r\n\0 ").removeprefix(START_BLOCK), not start


class Envelope:
    """An MLLP block and its MSH. One whose MSH is unreadable gets an empty one, to answer by."""

    def __init__(self, block: bytes) -> None:
        self.block = re.sub(rb"[\r\n]+", b"\r", block.removeprefix(b"\xef\xbb\xbf").strip()) + b"\r"
        self._line = self.block.partition(b"\r")[0]
        try:
            self.header = read_header(self._line.decode("latin-1"))
        except InvalidRequestError:
            self.header = _UNREADABLE

    def origin(self, encoding: str | None) -> tuple[str, str]:
        """MSH-3 and MSH-4 as text, each by its name, or by its universal id if it has none."""
        try:
            header = read_header(self._line, encoding)
        except InvalidRequestError:  # its sender is then told that it is garbled
            header = self.header
        application, facility = (header.text(n) or header.text(n, 2) for n in (3, 4))
        return unicodedata.normalize("NFC", application), unicodedata.normalize("NFC", facility)

    def fingerprint(self) -> bytes:
        """A hash of all but MSH-7, as a sender may give a resend a new time."""
        fields = self.header.fields
        header = self.header.delimiters.field.join([*fields[:7], *fields[8:]]).encode("latin-1")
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
        if not is_result(self.header):
            cause = f"MSH-9 must be a result message: {', '.join(RESULT_EVENTS)}"
            raise TurnedAwayError(Fault.NOT_ORU, cause)
        if self.header.text(11) not in ("P", "T", "D"):
            raise TurnedAwayError(Fault.UNKNOWN_PROCESSING_ID, "MSH-11 must be P, T or D")

    def acknowledgement(self, error: TurnedAwayError | None = None) -> bytes | None:
        """The commit acknowledgement or else the application's, or None if neither is wanted."""
        wanted = ("AL", "ER" if error else "SU")
        original, enhanced, condition = error.fault.value if error else ("AA", "CA", "")
        if self.header.text(15) in wanted:
            code = enhanced
        elif self.header.text(15) not in ("NE", "ER", "SU") or self.header.text(16) in wanted:
            code = original
        else:
            return None
        answer = write_acknowledgement(self.header, code, condition, str(error or ""))
        return re.sub(_FRAMING, b"", answer)
