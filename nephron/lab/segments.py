"""An HL7 v2 message's bytes as segments whose fields can be asked for safely."""

import re
from dataclasses import dataclass
from functools import cache

import hl7

from nephron.errors import InvalidRequestError

HEADER = r"MSH([^\w\s])[^\w\s]{3,5}\1"
FRAMING = "\x0b\x1c\x1a\x00\ufeff \t\r\n"

_CHARSETS = {f"8859/{part}": f"iso8859-{part}" for part in (*range(1, 10), 15)}
_CHARSETS |= {"8859/1": "cp1252", "UNICODE UTF-8": "utf-8", "UTF-8": "utf-8"}
_CHARSETS |= {"GB 18030-2000": "gb18030", "KS X 1001": "euc-kr", "BIG-5": "big5"}


def broken(message: str) -> InvalidRequestError:
    return InvalidRequestError("bad_message", message)


@dataclass(frozen=True)
class Segment:
    """Fields are numbered as in the standard. Whatever is absent or null is empty."""

    parsed: hl7.Segment | None = None

    @property
    def name(self) -> str:
        return self.text(0)

    def text(self, field: int, component: int = 1) -> str:
        parts = _children(self._repetitions(field)[0])
        return self._plain(_children(parts[component - 1])[0]) if component <= len(parts) else ""

    def components(self, field: int) -> list[str]:
        """Of the first repetition, each as its first subcomponent."""
        return [self._plain(_children(part)[0]) for part in _children(self._repetitions(field)[0])]

    def tree(self, field: int) -> list[list[list[str]]]:
        """Repetitions, of components, of subcomponents."""
        return [
            [[self._plain(leaf) for leaf in _children(part)] for part in _children(repetition)]
            for repetition in self._repetitions(field)
        ]

    def _repetitions(self, field: int) -> list[str]:
        return _children(self.parsed[field]) if self.parsed and field < len(self.parsed) else [""]

    def _plain(self, text: str) -> str:
        # The library drops an escape that it does not know, which could join two numbers into
        # one, and logs the field. So it gets only those that it knows.
        if self.parsed and self.parsed.esc in text:
            text = _escapes(self.parsed.esc).sub(self._unescape, text)
        return "" if text == '""' else text.strip()

    def _unescape(self, escape: re.Match[str]) -> str:
        return str(hl7.util.unescape(self.parsed, escape[0], {"H": "", "N": ""}))


ABSENT = Segment()


def read_segments(data: bytes | str, encoding: str) -> list[Segment]:
    return [Segment(segment) for segment in hl7.parse(checked(data, encoding))]


def checked(data: bytes | str, encoding: str) -> str:
    """The text, if it can be parsed. `encoding` is for bytes whose MSH-18 names none but ASCII."""
    text = (data if isinstance(data, str) else _decode(data, encoding)).strip(FRAMING)
    if not (header := re.match(HEADER, text)):
        raise broken("it does not start with an MSH segment")
    # A line that starts no segment continues a field.
    start = rf"[\r\n][ \t]*(?=[A-Za-z]{{2}}\w(?:{re.escape(header[1])}|[\r\n]|$))"
    lines = [" ".join(line.splitlines()).strip(FRAMING) for line in re.split(start, text)]
    names = [line[:3] for line in lines[1:]]
    if {"MSH", "BHS", "FHS", "ADD"} & set(names) or not all(map(str.isupper, names)):
        raise broken("it has a second header, a continuation or a damaged segment")
    if not text.startswith(lines[0]):
        raise broken("its MSH segment has a line break")
    if len(set(header[0][3:-1])) < len(header[0][3:-1]):
        raise broken("its delimiters are not all different")
    return "\r".join(lines)


def _decode(data: bytes, encoding: str) -> str:
    header = re.search(HEADER.encode() + rb"[^\r\n]*", data)
    named = b"".join(header[0].split(header[1])[17:18]) if header else b""
    encoding = _CHARSETS.get(named.decode("latin-1").strip().upper(), encoding)
    try:
        return data.decode(encoding)
    except UnicodeError:
        advice = "name its character set, such as cp1252, in MSH-18, the site map or --encoding"
        raise broken(f"it is not in {encoding}; {advice}") from None


def _children(node: str | list[str]) -> list[str]:
    return [node] if isinstance(node, str) else node or [""]


@cache
def _escapes(mark: str) -> re.Pattern[str]:
    return re.compile(rf"{re.escape(mark)}(?:[FSTREHN]|X(?:[0-9A-Fa-f]{{2}})+){re.escape(mark)}")
