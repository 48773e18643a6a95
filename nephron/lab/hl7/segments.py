"""An HL7 v2 message's bytes as segments whose fields can be asked for safely.

The `hl7` library's parser is not used. It cannot read a message with an empty MSH-3, and it drops
an escape that it does not know, which can join two numbers into one.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from nephron.errors import InvalidRequestError
from nephron.runtime.text import decode

APPLICATION = "NEPHRON"  # marks its own results, which a lab system may send back
HEADER = r"MSH([^\w\s])(?:(?!\1)[^\w\s]){3,5}\1"
_MSH = re.compile(HEADER + r"[^\r\n]*")
FRAMING = "\x0b\x1c\x1a\x00\ufeff \t\r\n"

# HL7 table 0211, and other spellings. A name that is not here, such as ASCII, states nothing.
_CHARSETS = {
    **{f"8859{part}": f"iso8859-{part}" for part in (*range(2, 10), 13, 15)},
    **{f"{name}{page}": f"cp{page}" for name in ("CP", "WINDOWS") for page in range(1250, 1259)},
    **dict.fromkeys(("UNICODEUTF8", "UTF8"), "utf-8"),
    "88591": "cp1252",
    "GB180302000": "gb18030",
    "KSX1001": "euc-kr",
    "BIG5": "big5",
    "IR87": "iso2022-jp",
}


def broken(message: str) -> InvalidRequestError:
    return InvalidRequestError("bad_message", message)


class Delimiters(NamedTuple):
    """The characters in MSH-1 and MSH-2."""

    field: str = "|"
    component: str = "^"
    repetition: str = "~"
    escape: str = "\\"
    subcomponent: str = "&"


@dataclass(frozen=True, slots=True)
class Segment:
    """One segment, with fields numbered as in the standard. An absent or null one is empty."""

    fields: Sequence[str] = ("",)
    delimiters: Delimiters = Delimiters()  # noqa: RUF009

    @property
    def name(self) -> str:
        return self.fields[0]

    def raw(self, field: int) -> str:
        """The field as it was sent, with its delimiters and escapes."""
        return self.fields[field] if field < len(self.fields) else ""

    def text(self, field: int, component: int = 1) -> str:
        parts = self.components(field)
        return parts[component - 1] if component <= len(parts) else ""

    def components(self, field: int) -> list[str]:
        """The components of the field's first repetition, each as its first subcomponent."""
        if not (raw := self.raw(field)):
            return [""]
        marks = self.delimiters
        parts = raw.partition(marks.repetition)[0].split(marks.component)
        return [self.plain(part.partition(marks.subcomponent)[0]) for part in parts]

    def tree(self, field: int) -> list[list[list[str]]]:
        """The field as a list of repetitions, of components, of subcomponents."""
        marks = self.delimiters
        return [
            [
                [self.plain(leaf) for leaf in part.split(marks.subcomponent)]
                for part in repetition.split(marks.component)
            ]
            for repetition in self.raw(field).split(marks.repetition)
        ]

    def plain(self, text: str) -> str:
        """The text without its escapes. One that is not known stays as it is."""
        if self.delimiters.escape in text:
            text = _escapes(self.delimiters.escape).sub(self._unescape, text)
        return "" if text == '""' else text.strip()

    def _unescape(self, escape: re.Match[str]) -> str:
        code = escape[1]
        if code[0] == "X":
            return bytes.fromhex(code[1:]).decode("latin-1")
        if code[0] == ".":  # a line break, or other layout
            return " "
        return dict(zip("FSRET", self.delimiters, strict=True)).get(code, "")


ABSENT = Segment()


def read_header(data: bytes | str, encoding: str | None = None) -> Segment:
    """A message's MSH segment, whatever follows it. Raises InvalidRequestError if it has none.

    Bytes are decoded as for `checked`. To keep the sender's own bytes, pass them as Latin-1 text.
    """
    text = (data if isinstance(data, str) else _decode(data, encoding)).lstrip(FRAMING)
    if not (header := _MSH.match(text)):
        raise broken("it does not start with an MSH segment")
    name, *fields = header[0].split(header[1])
    marks = header[1] + fields[0]
    if len(set(marks)) < len(marks):
        raise broken("its delimiters are not all different")
    # MSH-2 may leave out the subcomponent separator. No field holds a line end.
    return Segment([name, header[1], *fields], Delimiters(*(marks + "\r")[:5]))


def checked(data: bytes | str, encoding: str | None) -> str:
    """The text, if it can be parsed. `encoding` is for bytes whose MSH-18 names none but ASCII."""
    text = (data if isinstance(data, str) else _decode(data, encoding)).strip(FRAMING)
    separator = read_header(text).delimiters.field
    # A line that starts no segment continues a field.
    start = rf"[\r\n][ \t]*(?=[A-Za-z]{{2}}\w(?:{re.escape(separator)}|[\r\n]|$))"
    lines = [" ".join(line.splitlines()).strip(FRAMING) for line in re.split(start, text)]
    names = [line[:3] for line in lines[1:]]
    if {"MSH", "BHS", "FHS", "ADD"} & set(names) or not all(map(str.isupper, names)):
        raise broken("it has a second header, a continuation or a damaged segment")
    if not text.startswith(lines[0]):
        raise broken("its MSH segment has a line break")
    return "\r".join(lines)


def _decode(data: bytes, encoding: str | None) -> str:
    """Decodes by MSH-18, or else by `encoding`, or else as a table is."""
    line = _MSH.search(data.decode("latin-1"))
    named = read_header(line[0]).raw(18) if line else ""
    stated = _CHARSETS.get(re.sub(r"ISO|[^A-Z0-9]", "", named.upper()))
    encoding = stated or encoding
    try:
        return decode(data, encoding).text
    except UnicodeError:
        advice = "name its character set in MSH-18, the site map or --encoding"
        if stated:
            advice = "the sender must correct MSH-18, which only --encoding overrules"
        raise broken(f"it is not in {encoding or 'UTF-8 or Windows-1252'}; {advice}") from None


@lru_cache
def _escapes(mark: str) -> re.Pattern[str]:
    codes = r"[FSTREHN]|X(?:[0-9A-Fa-f]{2})+|\.(?:br|sp|fi|nf|in|ti|sk|ce) ?[+-]?\d*"
    return re.compile(rf"{re.escape(mark)}({codes}){re.escape(mark)}")
