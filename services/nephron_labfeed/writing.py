"""Writes HL7 segments. The library's escaping spoils line breaks and most of Unicode."""

import re
import secrets
import time
from collections.abc import Mapping

APPLICATION = "NEPHRON"


class Writer:
    def __init__(self, delimiters: str = "|^~\\&") -> None:
        self.delimiters = delimiters
        self.field, self.component, self._repetition, mark, self._subcomponent = list(delimiters)
        self._escapes = {
            ord(delimiter): f"{mark}{letter}{mark}"
            for delimiter, letter in zip(delimiters, "FSRET", strict=True)
        }

    def header(self, fields: Mapping[int, str]) -> str:
        own = {2: self.delimiters[1:], 3: APPLICATION, 7: now()}
        return self.segment("MSH", {n - 1: value for n, value in (own | dict(fields)).items()})

    def segment(self, name: str, fields: Mapping[int, str]) -> str:
        """The fields must be escaped already."""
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
        return re.sub(r"[\x00-\x1f\x7f\x85\u2028\u2029]", " ", text).translate(self._escapes)


def new_control_id() -> str:
    return secrets.token_hex(10).upper()  # MSH-10 holds 20 characters before version 2.7


def now() -> str:
    return time.strftime("%Y%m%d%H%M%S+0000", time.gmtime())
