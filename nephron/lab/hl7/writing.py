"""Writes HL7 segments. The library's escaping spoils line breaks and most of Unicode."""

import secrets
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Self

from nephron.lab.hl7.segments import APPLICATION, Segment

_CONTROL = [*range(0x20), *range(0x7F, 0xA0), 0x2028, 0x2029]


class Writer:
    """Escapes text and joins it into segments, with one set of delimiters."""

    def __init__(self, delimiters: str = "|^~\\&") -> None:
        self.delimiters = delimiters
        self.field, self.component, self._repetition, mark, self._subcomponent = list(delimiters)
        self._escapes = dict.fromkeys(_CONTROL, " ") | {
            ord(delimiter): f"{mark}{letter}{mark}"
            for delimiter, letter in zip(delimiters, "FSRET", strict=True)
        }

    @classmethod
    def like(cls, header: Segment) -> Self:
        """A writer with that MSH's delimiters, and `&` if it leaves out the last."""
        return cls("".join(header.delimiters).replace("\r", "&"))

    def header(self, fields: Mapping[int, str]) -> str:
        own = {2: self.delimiters[1:], 3: APPLICATION, 7: stamp(time.time(), "Z")}
        return self.segment("MSH", {n - 1: value for n, value in (own | dict(fields)).items()})

    def segment(self, name: str, fields: Mapping[int, str]) -> str:
        """Joins fields, which must be escaped already, by their numbers."""
        values = (fields.get(number, "") for number in range(1, max(fields) + 1))
        return self.field.join([name, *values]).rstrip(self.field) + "\r"

    def text(self, *components: str) -> str:
        return self.component.join(map(self._escaped, components)).rstrip(self.component)

    def tree(self, repetitions: list[list[list[str]]]) -> str:
        return self._repetition.join(
            self.component.join(self._subcomponent.join(map(self._escaped, part)) for part in parts)
            for parts in repetitions
        )

    def _escaped(self, text: str) -> str:
        return text.translate(self._escapes)


def new_control_id() -> str:
    """A random MSH-10, within the 20 characters that it holds before version 2.7."""
    return secrets.token_hex(10).upper()


def stamp(seconds: float, zone: str) -> str:
    """The time in a zone such as `-08:00`. With none, it is local time and states none."""
    try:
        own = datetime.strptime(zone, "%z").tzinfo
    except ValueError:
        own = None
    return datetime.fromtimestamp(seconds, own).strftime("%Y%m%d%H%M%S%z")
