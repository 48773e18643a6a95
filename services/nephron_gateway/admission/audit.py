"""The audit log: a line of JSON for each call, handed to the operating system before the reply.

Each process writes files of its own, so replicas can share a folder without locks.
"""

import hmac
import json
import logging
import os
import secrets
import time
from functools import lru_cache, partial
from hashlib import blake2b
from pathlib import Path

from blake3 import blake3

from nephron.errors import InvalidRequestError, UnavailableError
from nephron.runtime.logs import REQUEST_ID_BYTES
from nephron.runtime.secrets import secret_in
from nephron.runtime.settings import Settings
from nephron.v1.gateway_pb2 import ScoreBatchRequest, ScoreRequest
from nephron.v1.simulation_pb2 import SimulateRequest
from nephron_gateway.admission.calls import Call, Served

log = logging.getLogger(__name__)

FORMAT = 1
_MAX_FILE_BYTES = 256 * 2**20


def audit_folder(settings: Settings) -> Path:
    return settings.audit_dir or settings.state("audit")


class Hashes:
    """Hashes what the log may not hold. They are keyed, as a patient's few values are guessable."""

    def __init__(self, settings: Settings) -> None:
        given = settings.audit_secret
        secret = given.get_secret_value() if given else secret_in(settings.state("audit_secret"))
        self.key = partial(hmac.digest, secret.encode(), digest="sha256")  # one for each purpose
        self.key_name = self.key(b"name")[:4].hex()
        self._ids_key, self._inputs_key = self.key(b"ids"), self.key(b"blake3")

    def of_request_id(self, request_id: str) -> str:
        return blake2b(
            request_id.encode(), key=self._ids_key, digest_size=REQUEST_ID_BYTES
        ).hexdigest()

    def of_inputs(self, request: ScoreRequest | ScoreBatchRequest | SimulateRequest) -> str:
        """Hashes a request without its model and id. On a batch, BLAKE3 is the fastest by far."""
        content = request.SerializeToString(deterministic=True)
        return blake3(content, key=self._inputs_key).hexdigest(16)


class AuditLog:
    """Appends records to this process's current file."""

    def __init__(self, settings: Settings) -> None:
        self.hashes, self.failures = Hashes(settings), 0
        self._folder = audit_folder(settings)
        self._failing = self._torn = False
        self._second, self._stamp = 0, ""
        try:
            self._open(time.gmtime())
        except OSError as error:
            message = f"the audit log cannot be written in {self._folder}: {error.strerror}"
            raise InvalidRequestError("bad_setting", f"{message}; see audit_dir") from None

    def write(self, call: Call) -> None:
        """Records a call, or raises UnavailableError."""
        try:
            self._append(call)
        except OSError as error:
            if not self._failing:
                log.error("failing every call, as %s cannot be written: %s", self._folder, error)
            self._failing, self.failures = True, self.failures + 1
            message = "the audit log cannot be written, so no answer is given"
            raise UnavailableError("audit_failed", message) from None
        if self._failing:
            self._failing = False
            log.info("the audit log is being written again")

    def works(self) -> bool:
        """Whether it can be written. After a failure it tries, as no call may come to do so."""
        if self._failing:
            try:
                self.write(Call("AuditResumed"))
            except UnavailableError:
                return False
        return True

    def _append(self, call: Call) -> None:
        second, micros = divmod(time.time_ns() // 1000, 1_000_000)
        if second != self._second:
            self._tick(second)
        refusals = json.dumps(call.refusals, separators=(",", ":")) if call.refusals else "{}"
        peer = call.peer and f',"peer":{json.dumps(call.peer)}'
        # By hand, as json.dumps would cost more than all else that auditing does.
        line = (
            f'{{"format":{FORMAT},"time":"{self._stamp}.{micros:06}Z","request_id":"{call.id}",'
            f"{_outcome(call.client, call.rpc, call.served, call.status, call.reason)},"
            f'"patients":{call.patients},"refusals":{refusals},'
            f'"cached":{"true" if call.cached else "false"},"inputs":"{call.inputs}"{peer}}}\n'
        ).encode()
        if self._torn:
            line = b"\n" + line
        while line:  # a disk that fills takes a part, and says why at the next attempt
            line = line[os.write(self._file, line) :]
            self._torn = bool(line)

    def _tick(self, second: int) -> None:
        """Starts a new file each day, after a large one, and after one was moved or deleted."""
        now = time.gmtime(second)
        large = os.fstat(self._file).st_size >= _MAX_FILE_BYTES
        if now[:3] != self._day or large or not self._path.exists():
            old = self._file
            self._open(now)
            os.close(old)
        self._second, self._stamp = second, time.strftime("%Y-%m-%dT%H:%M:%S", now)

    def _open(self, now: time.struct_time) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        started = time.strftime("%Y-%m-%d_%H%M%S", now)
        path = self._folder / f"{started}_{self.hashes.key_name}_{secrets.token_hex(4)}.jsonl"
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        self._path, self._day, self._torn = path, now[:3], False


@lru_cache(4096)
def _outcome(client: str, rpc: str, served: Served, status: str, reason: str) -> str:
    fields = {"client": client, "rpc": rpc, "model": served.name, "version": served.version}
    fields |= {"digest": served.digest, "status": status, "reason": reason}
    return json.dumps(fields, separators=(",", ":"))[1:-1]
