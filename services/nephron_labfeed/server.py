"""Runs the listener until it is told to stop."""

import asyncio
import gc
import logging
import signal
import socket
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from nephron import Client
from nephron.runtime.settings import Settings
from nephron_labfeed import inbox, outbox, retention, store_status
from nephron_labfeed.config import Config, load_config
from nephron_labfeed.delivery import Delivery
from nephron_labfeed.inbox import Inbox
from nephron_labfeed.listener import Listener
from nephron_labfeed.processing import Scoring
from nephron_labfeed.store import MessageStore, owned_store
from nephron_serving.monitoring import family, monitored
from nephron_serving.ports import listen

log = logging.getLogger(__name__)

_TIDY_SECONDS = 60


def serve(settings: Settings, port: int, on_ready: Callable[[str], None]) -> None:
    """Runs the listener until SIGINT or SIGTERM. `on_ready` is given its address."""
    config = load_config(settings)
    with (
        Client.from_settings(settings) as client,
        owned_store(settings) as store,
        listen(settings.host, port) as server,
    ):
        address = settings.address(server.getsockname()[1])
        feed = Feed(settings, config, store, client)
        gc.freeze()  # or every full collection walks all that was imported
        with asyncio.Runner() as runner:
            for number in (signal.SIGINT, signal.SIGTERM):
                runner.get_loop().add_signal_handler(number, feed.stopped.set)
            runner.run(feed.run(server, lambda: on_ready(address)))


def resume(store: MessageStore, config: Config) -> None:
    """Tries again whatever was held up, as a restart often follows a repair."""
    outbox.end_pauses(store)
    store.change("DELETE FROM unusable_models")
    for name, sender in config.senders.items():
        if count := inbox.retry_mended(store, name, sender.site.codes):
            log.info("%s kept messages from %s are scored again", count, name)
    for (name,) in store.read("SELECT DISTINCT sender FROM messages WHERE state = 'waiting'"):
        if name not in config.senders:
            log.error("messages wait for senders.%s, which is no longer configured", name)


class Feed(Collector):
    """The listener with its scoring and delivery workers, and their metrics."""

    def __init__(
        self, settings: Settings, config: Config, store: MessageStore, client: Client
    ) -> None:
        self._settings, self._config, self._store, self._client = settings, config, store, client
        self._delivery = Delivery(store, config.destination)
        self._scorers = {
            name: Scoring(store, client, config, name, self._delivery.wake)
            for name in config.senders
        }
        self._workers = [*self._scorers.values(), self._delivery]
        self._inbox = Inbox(store, lambda sender: self._scorers[sender].wake())
        self._listener = Listener(config, self._inbox)
        self.stopped = asyncio.Event()

    async def run(self, server: socket.socket, on_ready: Callable[[], None]) -> None:
        """Runs until `stopped` is set. A task that fails ends all, so none is left half alive."""
        settings = self._settings
        try:
            resume(self._store, self._config)
        except sqlite3.Error as error:
            log.error("kept messages cannot be tried again: %s", error)
        async with AsyncExitStack() as cleanup:
            cleanup.callback(self._delivery.hang_up)
            if port := settings.metrics_port:
                watched = monitored(settings.metrics_host, port, self.ready, self)
                await cleanup.enter_async_context(watched)
            async with asyncio.TaskGroup() as tasks:
                accepting = tasks.create_task(self._listener.run(server))
                chores = [tasks.create_task(self._inbox.run()), tasks.create_task(self._tidy())]
                working = [tasks.create_task(worker.run()) for worker in self._workers]
                on_ready()
                await self.stopped.wait()
                accepting.cancel()
                await asyncio.wait([accepting])
                server.close()
                self._listener.stop()
                for worker in self._workers:
                    worker.stop()
                draining = [*working, *self._listener.connections]
                await asyncio.wait(draining, timeout=settings.drain_seconds)
                for task in (*draining, *chores):
                    task.cancel()
                self._client.close()  # ends the calls that threads still wait for

    async def _tidy(self) -> None:
        while True:
            try:
                await asyncio.to_thread(retention.forget, self._store, self._config.days_remembered)
            except sqlite3.Error as error:
                log.error("old records cannot be deleted: %s", error)
            await asyncio.sleep(_TIDY_SECONDS)

    def ready(self) -> bool:
        """Whether messages can be stored, even if the gateway or the destination is down."""
        return self._inbox.works and not self.stopped.is_set()

    def collect(self) -> Iterator[Metric]:
        counts = store_status.counts(self._store)
        for kind, states in counts.items():
            totals = {(state,): sum(reasons.values()) for state, reasons in states.items()}
            yield family(f"labfeed_{kind}", f"Count of {kind} in each state", totals, ["state"])
        reasons = {(s, r): n for s, by in counts["messages"].items() for r, n in by.items() if r}
        yield family(
            "labfeed_reasons", "Messages by state and reason", reasons, ["state", "reason"]
        )
        kept = {(reason,): count for reason, count in store_status.kept(self._store).items()}
        yield family("labfeed_kept", "Messages that need an operator", kept, ["reason"])
        labels = "sender", "model", "reason"
        unusable = {tuple(map(m.get, labels)): 1 for m in store_status.unusable_models(self._store)}
        yield family(
            "labfeed_model_unusable", "1 for a model that cannot be used", unusable, labels
        )
        waits = {(queue,): age for queue, age in store_status.longest_waits(self._store).items()}
        yield family(
            "labfeed_wait_seconds", "Age of the oldest item in each queue", waits, ["queue"]
        )
        yield family("labfeed_ready", "1 while messages can be stored", {(): self.ready()})
        listener = self._listener
        refused = {(reason,): count for reason, count in listener.refused.items()}
        about = "Connections that were closed before any message"
        yield family("labfeed_connections_refused_total", about, refused, ["reason"])
        for name, about, value in (
            ("connections", "Senders' open connections", len(listener.connections)),
            ("connections_displaced_total", "Connections closed to make room", listener.displaced),
            ("late_errors_total", "Error ACKs that arrived late", self._delivery.late_errors),
            ("store_failures_total", "Messages that could not be stored", self._inbox.failures),
        ):
            yield family(f"labfeed_{name}", about, {(): value})
