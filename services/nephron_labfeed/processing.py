"""Scores one sender's stored messages in the order that they came, through the gateway."""

import asyncio
import json
import logging
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from nephron import Client
from nephron.client import Result
from nephron.errors import BusyError, NephronError, Refusal, UnusableVersionError
from nephron.lab.findings import findings
from nephron.lab.selection import State
from nephron.protocol.description import read_description
from nephron_labfeed import inbox, outbox
from nephron_labfeed.config import Config, ModelConfig
from nephron_labfeed.kept_reasons import FAILED, FORGOTTEN
from nephron_labfeed.planning import Job, Models, Plan, plan
from nephron_labfeed.reporting import outcome, report
from nephron_labfeed.specimen_store import SpecimenStore
from nephron_labfeed.store import MessageStore
from nephron_labfeed.worker import Worker

log = logging.getLogger(__name__)

_MESSAGES_AT_ONCE, _CALLS_AT_ONCE = 64, 8
# Messages that come this soon after others share a look-up of the models and a sync.
_GATHER_SECONDS = 0.02
_MAX_ADVICE = 100
_CHECK_SECONDS = 30  # between look-ups of the models while no message comes
# A model that fails is set aside for ten times what the failure cost the others, within these.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1, 300

Answer = Result | Refusal | None


class Scoring(Worker):
    """The worker that turns one sender's waiting messages into queued results."""

    def __init__(
        self,
        store: MessageStore,
        client: Client,
        config: Config,
        name: str,
        on_scored: Callable[[], None],
    ) -> None:
        super().__init__(f"scoring for {name}")
        self._store, self._client, self._on_scored = store, client, on_scored
        self._sender_name, self._sender = name, config.senders[name]
        self._config, self._retries = config, inbox.retries(store)
        self._calls = ThreadPoolExecutor(_CALLS_AT_ONCE)
        self._own_thread = ThreadPoolExecutor(1)  # a frozen gateway must not hold up the inbox's
        self._advised: set[str] = set()
        self._unusable: dict[str, tuple[_HeldUpError, float]] = {}  # and until when
        self._published: dict[str, str] = {}
        self._is_behind = False
        self._last_worked = self._next_check = 0.0

    async def step(self) -> bool:
        if not self._is_behind:
            await asyncio.sleep(max(0, self._last_worked + _GATHER_SECONDS - time.monotonic()))
        has_worked = await asyncio.get_running_loop().run_in_executor(self._own_thread, self.work)
        if has_worked:
            self._last_worked = time.monotonic()
            self._on_scored()
        return has_worked

    def work(self) -> bool:
        """Scores some messages, and says whether there were any. Raises if no model can be used."""
        if (retries := inbox.retries(self._store)) != self._retries:
            self._reload()
            self._retries = retries
        if not (self._waiting(1) or self._store.now() >= self._next_check):
            return False
        models, messages = self._describe(), []
        while models:
            started, messages = self._store.now(), self._waiting(_MESSAGES_AT_ONCE)
            try:
                self._work(messages, models)
                break
            except _HeldUpError as error:
                self._set_aside(error, started)
                models = [own for own in models if own[0].name != error.model]
        self._publish(is_partial=bool(models))
        if not models:  # as when the gateway is down, which the worker waits out
            (first, _), *_ = self._unusable.values()
            self._unusable, self._next_check = {}, 0
            raise first
        pauses = (until for _, until in self._unusable.values())
        self._next_check = min([self._store.now() + _CHECK_SECONDS, *pauses])
        self._is_behind = len(messages) == _MESSAGES_AT_ONCE
        return bool(messages)

    def _reload(self) -> None:
        """Reads the site map again. This is done only on request, so never while half written."""
        self._unusable, self._next_check = {}, 0
        try:
            if self._config.reload_site_map(self._sender_name):
                log.info("senders.%s has a new site map", self._sender_name)
                inbox.retry_mended(self._store, self._sender_name, self._sender.site.codes)
        except NephronError as error:
            log.error("senders.%s keeps its old site map: %s", self._sender_name, error)

    def _waiting(self, most: int) -> list[sqlite3.Row]:
        """The waiting messages, except those that wait only for models that are still unusable."""
        return self._store.read(
            """SELECT * FROM messages WHERE state = 'waiting' AND sender = ?
            AND (reason = '' OR reason != ?) ORDER BY id LIMIT ?""",
            *(self._sender_name, self._awaited, most),
        )

    @property
    def _awaited(self) -> str:
        return " ".join(sorted(self._unusable))

    def _describe(self) -> Models:
        models, now = [], self._store.now()
        self._unusable = {name: own for name, own in self._unusable.items() if own[1] > now}
        for scored in (own for own in self._sender.models if own.name not in self._unusable):
            started = self._store.now()
            try:
                with self._naming(scored):
                    model = self._client.when_free(partial(self._client.describe, scored.model))
                    if model.problem:
                        raise UnusableVersionError("unusable", model.problem)
                    findings(described := read_description(model), site=self._sender.site)
                models.append((scored, described.under(scored.options)))
            except _HeldUpError as error:
                self._set_aside(error, started)
        return models

    def _set_aside(self, error: "_HeldUpError", started: float) -> None:
        now = self._store.now()
        pause = min(max(10 * (now - started), _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self._unusable[error.model] = error, now + pause

    def _publish(self, is_partial: bool) -> None:
        """Tells operators which models cannot be used, if that has changed."""
        errors = {name: error for name, (error, _) in self._unusable.items()}
        if (reasons := {name: error.reason for name, error in errors.items()}) == self._published:
            return
        with self._store.writing() as db:
            db.execute("DELETE FROM unusable_models WHERE sender = ?", [self._sender_name])
            rows = [(self._sender_name, name, e.reason, str(e)) for name, e in errors.items()]
            db.executemany("INSERT INTO unusable_models VALUES (?, ?, ?, ?)", rows)
        self._published = reasons
        for own in errors.values() if is_partial else ():
            log.error("messages wait for one model, and the others go on: %s", own)

    def _work(self, messages: list[sqlite3.Row], models: Models) -> None:
        """Scores the messages in one transaction, or one by one to find which of them fails."""
        try:
            if messages:
                self._score(messages, models)
        except (_HeldUpError, sqlite3.Error):
            raise
        except Exception:
            if self.stopping:  # the client may have been closed
                return
            if len(messages) > 1:
                for message in messages:
                    self._work([message], models)
                return
            log.exception("message %s cannot be scored", messages[0]["id"])
            change = "UPDATE messages SET state = 'failed', reason = '', kept = ? WHERE id = ?"
            self._store.change(change, FAILED, messages[0]["id"])

    def _score(self, messages: list[sqlite3.Row], models: Models) -> None:
        records, site = SpecimenStore(self._store, self._sender_name), self._sender.site
        plans = [(m, plan(m["body"], records, models, site, self._unusable)) for m in messages]
        jobs = [(message, job) for message, planned in plans for job in planned.jobs]
        answers = list(self._calls.map(lambda pair: self._ask(*pair), jobs))
        results, gave = [], {message["id"]: message["gave"] for message in messages}
        for (message, job), answer in zip(jobs, answers, strict=True):
            results.append((message["id"], report(job, answer, site, self._config.destination)))
            state, refusal = outcome(job, answer)
            if not gave[message["id"]].startswith("scored"):
                gave[message["id"]] = f"{state}:{refusal.reason if refusal else ''}"
        with self._store.writing() as db:
            records.save(db)
            for number, result in results:
                outbox.add(db, number, result, self._store.now())
            for message, planned in plans:
                self._settle(db, message, planned, gave[message["id"]])

    def _settle(
        self, db: sqlite3.Connection, message: sqlite3.Row, planned: Plan, gave: str
    ) -> None:
        """Gives a message its state, and erases its text unless it may be scored again."""
        state, _, reason = (gave or f"not_applicable:{planned.reason}").partition(":")
        if self._unusable:
            state, reason = "waiting", self._awaited
        kept = FORGOTTEN if message["kept"] == FORGOTTEN else planned.trouble()
        body = message["body"] if self._unusable or kept or planned.unmapped else None
        db.execute(
            """UPDATE messages SET state = ?, reason = ?, gave = ?, kept = ?, unmapped = ?, body = ?
            WHERE id = ?""",
            (state, reason, gave, kept, json.dumps(sorted(planned.unmapped)), body, message["id"]),
        )
        if planned.advice:
            self._advise(planned.advice)
        elif kept:
            self._advise(f"a message is kept for {kept}; see nephron labfeed trace --state kept")

    def _ask(self, message: sqlite3.Row, job: Job) -> Answer:
        if job.selection.state is not State.READY:
            return None
        version, options = f"{job.model.name}@{job.model.version}", job.scored.options
        request_id = f"{self._sender_name}:{message['control_id']}"
        score = partial(self._client.score, version, options=options, request_id=request_id)
        with self._naming(job.scored):
            try:
                return self._client.when_free(partial(score, **job.selection.inputs))
            except NephronError as error:
                if (error.status, error.reason) != ("INTERNAL", "plugin_failed"):
                    raise
                return Refusal(error.reason, "", "the model failed on these inputs")

    def _advise(self, advice: str) -> None:
        if advice not in self._advised and len(self._advised) < _MAX_ADVICE:
            self._advised.add(advice)
            log.warning("senders.%s: %s", self._sender_name, advice)

    @contextmanager
    def _naming(self, scored: ModelConfig) -> Iterator[None]:
        try:
            yield
        except NephronError as error:
            key = f"senders.{self._sender_name}.models.{self._sender.models.index(scored)}"
            raise _HeldUpError(scored.name, error, f"{key} ({scored.model})") from None


class _HeldUpError(BusyError):
    """The gateway or the configuration is at fault, and not the message."""

    def __init__(self, model: str, cause: NephronError, place: str) -> None:
        super().__init__(cause.reason, f"{place}: {cause}")
        self.model = model
