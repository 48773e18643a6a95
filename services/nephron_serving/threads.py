"""Keeps long work off a server's event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from nephron.contract.columns import Columns

T = TypeVar("T")

# Up to these, a thread would cost more than it saves.
_QUICK_VALUES = 60_000
_QUICK_TEXTS = 2_000


def is_long(columns: Columns, size: int) -> bool:
    """Whether work on these columns would take more than a few milliseconds."""
    texts = sum(len(t.levels) for c in columns.values() for t in (c.texts, c.units) if t)
    series = any(column.table is not None for column in columns.values())
    return size * len(columns) > _QUICK_VALUES or texts > _QUICK_TEXTS or series


async def run(work: Callable[[], T], long: bool) -> T:
    """Does the work on a thread if it is `long`, and otherwise at once."""
    return await asyncio.to_thread(work) if long else work()
