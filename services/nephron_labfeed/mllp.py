"""MLLP blocks, read so that even a bad one can be answered under its own MSH-10."""

from asyncio import LimitOverrunError, StreamReader

from hl7.mllp.streams import CARRIAGE_RETURN, END_BLOCK, START_BLOCK

_END: bytes = END_BLOCK + CARRIAGE_RETURN


async def read_block(reader: StreamReader) -> tuple[bytes, bool]:
    """The content, and whether it is whole. Of one past the reader's limit, only the start."""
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
