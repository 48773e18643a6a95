"""A destination for trying the HL7 listener: it prints each result, and accepts it."""

import asyncio
import sys
from contextlib import suppress

from hl7.mllp import HL7StreamReader, HL7StreamWriter, start_hl7_server


async def accept(reader: HL7StreamReader, writer: HL7StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, asyncio.CancelledError):
        while True:
            message = await reader.readmessage()
            print(str(message).replace("\r", "\n"), flush=True)
            writer.writemessage(message.create_ack())
            await writer.drain()
    writer.close()


async def serve(port: int) -> None:
    server = await start_hl7_server(accept, "127.0.0.1", port, encoding="utf-8")
    print(f"ready on 127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await asyncio.Event().wait()


with suppress(KeyboardInterrupt):
    asyncio.run(serve(int(sys.argv[1])))
