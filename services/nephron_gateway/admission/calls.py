"""What is known of one call, for the audit log and the metrics."""

import random
import time
from collections.abc import Mapping
from typing import NamedTuple

from nephron.runtime.logs import REQUEST_ID_BYTES
from nephron.v1.gateway_pb2 import ScoreResponse

_ids = random.Random()  # they need only differ, whatever seed a plugin sets


class Served(NamedTuple):
    """A registered version or an installed simulator. Never a name that only a caller gave."""

    name: str = ""
    version: str = ""
    digest: str = ""


class Call:
    """A unary call, a simulation, or one message of a stream. It holds no patient value."""

    client = ""
    peer = ""  # its address, if its credential failed
    served = Served()
    inputs = ""  # their keyed hash
    status, reason = "OK", ""
    patients = 0
    refusals: Mapping[str, int] = {}  # by reason
    cached = False

    def __init__(self, rpc: str) -> None:
        self.rpc, self.started = rpc, time.perf_counter()
        self.id = _ids.getrandbits(8 * REQUEST_ID_BYTES).to_bytes(REQUEST_ID_BYTES).hex()

    def note_answer(self, response: ScoreResponse) -> None:
        """Counts the one patient of a call, and their refusal."""
        self.patients, self.cached = 1, response.cached
        if response.HasField("refusal"):
            self.refusals = {response.refusal.reason: 1}
