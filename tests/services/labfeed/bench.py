"""The listener's store, scoring and delivery, stepped by hand under clocks that a test sets."""

import asyncio
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

from nephron.runtime.settings import Settings
from nephron_labfeed import retention, store_status
from nephron_labfeed.config import load_config
from nephron_labfeed.delivery import Delivery
from nephron_labfeed.envelope import Envelope
from nephron_labfeed.inbox import Arrival, Inbox
from nephron_labfeed.processing import Scoring
from nephron_labfeed.server import resume
from nephron_labfeed.store import owned_store
from tests.services.labfeed.support import configure, read_result

DAY = 86400


class Bench:
    """`answer` is the destination's MSA-1, `down`, or `lost` if it takes a result in silence."""

    def __init__(self, home, client, monkeypatch):
        self.home, self._client, self._open = home, client, ExitStack()
        self.ticks, self.skew = 0.0, 0.0  # time that really passed, and the wall clock's error
        self.answer, self.taken, self.tries = "AA", [], 0
        start = time.time()
        clocks = SimpleNamespace(
            time=lambda: start + self.ticks + self.skew, monotonic=time.monotonic
        )
        for name, module in list(sys.modules.items()):
            if name.startswith("nephron_labfeed.") and hasattr(module, "time"):
                monkeypatch.setattr(module, "time", clocks)

    def start(self, site="", models=({"model": "ckd-epi-2021-cr"},)):
        """Starts, or restarts, as the server does."""
        self.close()
        (self.home / "map.toml").write_text(site)
        path = configure(self.home, 1, {"site_map": "map.toml", "models": list(models)})
        settings = Settings(home=self.home, labfeed_file=path)
        self._config = load_config(settings)
        self.store = self._open.enter_context(owned_store(settings, lambda: self.ticks))
        self._scoring = Scoring(self.store, self._client, self._config, "lab", lambda: None)
        self._delivery = Delivery(self.store, self._config.destination)
        self._delivery._send = self._receive
        resume(self.store, self._config)
        self.wait(0)
        return self

    def close(self):
        self._open.close()

    def wait(self, seconds):
        self.ticks += seconds
        retention.forget(self.store, self._config.days_remembered)

    def post(self, *messages):
        envelopes = [Envelope(text.encode()) for text in messages]
        arrivals = [Arrival("lab", e.header.raw(10), e.fingerprint(), e.block) for e in envelopes]
        Inbox(self.store, lambda _: None)._write(arrivals)

    def send(self, *messages):
        """Does all the work that is due, and returns the OBX-11 and OBX-5 that went out."""
        self.post(*messages)
        before = len(self.taken)
        while self._scoring.work():
            pass
        asyncio.run(self._deliver())
        return [(result.status, result.value) for result in self.taken[before:]]

    def count(self, kind, state):
        return store_status.counts(self.store)[kind][state]

    def kept(self):
        return store_status.kept(self.store)

    def bytes_held(self):
        return b"".join(path.read_bytes() for path in (self.home / "labfeed").iterdir())

    async def _deliver(self):
        try:
            while await self._delivery.step():
                pass
        except ConnectionRefusedError:
            pass

    async def _receive(self, result):
        if self.answer == "down":
            raise ConnectionRefusedError
        self.tries += 1
        if self.answer in ("AA", "lost"):
            self.taken.append(read_result(result["body"]))
        return "no_answer" if self.answer == "lost" else self.answer
