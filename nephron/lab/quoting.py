"""Quotes a lab's text safely in a terminal, a log or a message."""

import json


def printable(text: str) -> str:
    """The text, with a space for each line break or other control character."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def quoted(code: str) -> str:
    """The code as a site map would spell it, cut short if it is long."""
    return json.dumps(printable(code[:40]), ensure_ascii=False)
