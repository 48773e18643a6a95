"""Scores one sender's stored messages in the order that they came, through the gateway."""

import asyncio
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
from nephron.lab import State, findings
from nephron_labfeed import outbox
from nephron_labfeed.config import Config, Scored
from nephron_labfeed.planning import Job, Models, Plan, plan
from nephron_labfeed.records import Records
from nephron_labfeed.reporting import outcome, report
from nephron_labfeed.store import Store
from nephron_labfeed.worker import Worker

log = logging.getLogger(__name__)

_MESSAGES_AT_ONCE, _CALLS_AT_ONCE = 64, 8
# Messages that come this soon after others share a look-up of the models and a sync.
_GATHER_SECONDS = 0.02
_MAX_ADVICE = 100

Answer = Result | Refusal | None


class Scoring(Worker):
    def __init__(
        self, store: Store, client: Client, config: Config, name: str, on_scored: Callable[[], None]
    ) -> None:
        super().__init__(f"scoring for {name}")
        self._store, self._client, self._on_scored = store, client, on_scored
        self._sender_name, self._sender = name, config.senders[name]
        self._destination = config.destination
        self._calls = ThreadPoolExecutor(_CALLS_AT_ONCE)
        self._own_thread = ThreadPoolExecutor(1)  # a frozen gateway must not hold up the inbox's
        self._advised: set[str] = set()
        self._is_checked = self._is_behind = False
        self._last_worked = 0.0

    async def step(self) -> bool:
        if not self._is_behind:
            await asyncio.sleep(max(0, self._last_worked + _GATHER_SECONDS - time.monotonic()))
        has_worked = await asyncio.get_running_loop().run_in_executor(self._own_thread, self._step)
        if has_worked:
            self._last_worked = time.monotonic()
            self._on_scored()
        return has_worked

    def _step(self) -> bool:
        messages = self._store.read(
            "SELECT * FROM messages WHERE state = 'waiting' AND sender = ? ORDER BY id LIMIT ?",
            *(self._sender_name, _MESSAGES_AT_ONCE),
        )
        self._is_behind = len(messages) == _MESSAGES_AT_ONCE
        if messages or not self._is_checked:
            models, self._is_checked = self._describe(), True
        if messages:
            self._work(messages, models)
        return bool(messages)

    def _describe(self) -> Models:
        models = []
        for scored in self._sender.models:
            with self._naming(scored):
                model = self._client.when_free(partial(self._client.describe, scored.model))
                if model.problem:
                    raise UnusableVersionError("unusable", model.problem)
                findings(model, site=self._sender.site)
            models.append((scored, model))
        return models

    def _work(self, messages: list[sqlite3.Row], models: Models) -> None:
        """Nothing is saved unless all is, so whatever fails can be done again."""
        try:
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
            with self._store.writing() as db:
                # It was acknowledged, so its text is kept. With no fingerprint, a resend is taken.
                change = "UPDATE messages SET state = 'failed', fingerprint = NULL WHERE id = ?"
                db.execute(change, [messages[0]["id"]])

    def _score(self, messages: list[sqlite3.Row], models: Models) -> None:
        records, site = Records(self._store, self._sender_name), self._sender.site
        plans = [(m, plan(m["body"], records, models, site)) for m in messages]
        jobs = [(message, job) for message, planned in plans for job in planned.jobs]
        answers = list(self._calls.map(lambda pair: self._ask(*pair), jobs))
        results = []
        outcomes: dict[int, tuple[str, str]] = {}
        for (message, job), answer in zip(jobs, answers, strict=True):
            results.append((message["id"], report(job, answer, site, self._destination)))
            state, refusal = outcome(job, answer)
            if outcomes.get(message["id"], [""])[0] != "scored":
                outcomes[message["id"]] = state, refusal.reason if refusal else ""
        with self._store.writing() as db:
            records.save(db)
            for number, result in results:
                outbox.add(db, number, result)
            for message, planned in plans:
                ending = outcomes.get(message["id"], ("not_applicable", planned.reason))
                change = "UPDATE messages SET state = ?, reason = ?, body = NULL WHERE id = ?"
                db.execute(change, (*ending, message["id"]))
                self._advise(planned)

    def _ask(self, message: sqlite3.Row, job: Job) -> Answer:
        if job.selection.state is not State.READY:
            return None
        with self._naming(job.scored):
            try:
                return self._client.when_free(
                    lambda: self._client.score(
                        f"{job.model.name}@{job.model.version}",
                        options=job.scored.options,
                        request_id=f"{self._sender_name}:{message['control_id']}",
                        **job.selection.inputs,
                    )
                )
            except NephronError as error:
                if (error.status, error.reason) != ("INTERNAL", "plugin_failed"):
                    raise
                return Refusal(error.reason, "", "the model failed on these inputs")

    def _advise(self, planned: Plan) -> None:
        if planned.advice not in {"", *self._advised} and len(self._advised) < _MAX_ADVICE:
            self._advised.add(planned.advice)
            log.warning("senders.%s: %s", self._sender_name, planned.advice)

    @contextmanager
    def _naming(self, scored: Scored) -> Iterator[None]:
        try:
            yield
        except NephronError as error:
            key = f"senders.{self._sender_name}.models.{self._sender.models.index(scored)}"
            raise _HeldUpError(error.reason, f"{key} ({scored.model}): {error}") from None


class _HeldUpError(BusyError):
    """The gateway or the configuration is at fault, and not the message."""
