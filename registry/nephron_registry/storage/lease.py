"""A lock kept in MLflow itself, so that it holds for every home that shares a registry.

A writer creates a claim, which is a registered model with a name of its own, and then lists the
claims. It holds the lock if its own is the only one. Of two that claim at once, at least one sees
the other, and withdraws. No name is used twice, so removing a dead claim cannot remove a live one.

The holder renews its claim. One that a waiter has seen unchanged for `SECONDS`, by the waiter's own
monotonic clock, is dead. No two machines' clocks are ever compared.
"""

from __future__ import annotations

import itertools
import logging
import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nephron.errors import UnavailableError
from nephron_registry.storage.error_translation import FAILURES

if TYPE_CHECKING:
    from mlflow import MlflowClient

log = logging.getLogger(__name__)

CLAIM = "Nephron is changing the registry"  # how each claim's name begins
SECONDS = 30.0
WAIT_SECONDS = 300  # or a command that hangs would stop services from following
_RENEWALS = 6  # in SECONDS


class Lease:
    """One home's hold on the registry's lock. It is taken only under the home's file lock.

    The file `note` names its claim, so that it need not wait for a killed holder of its own.
    """

    def __init__(
        self, mlflow: Callable[[], AbstractContextManager[MlflowClient]], note: Path
    ) -> None:
        self._mlflow, self._note = mlflow, note
        self._own = ""
        self._watched: dict[tuple[str, str], float] = {}  # when each renewal was first seen

    @contextmanager
    def held(self) -> Iterator[None]:
        """Holds the lock. If it is held already, confirms that it still is."""
        if self._own:
            self.confirm()
            yield
            return
        self._own, done = self._acquire(), threading.Event()
        renewing = threading.Thread(target=self._renew, args=[self._own, done], daemon=True)
        renewing.start()
        try:
            yield
        finally:
            done.set()
            renewing.join()
            own, self._own = self._own, ""
            with suppress(*FAILURES, OSError):  # it will be found dead
                self._remove(own)
                self._note.unlink()

    def confirm(self) -> None:
        """Stops a holder that was suspended, or cut off, for so long that another took over."""
        if self._own not in self._claims():
            message = "this command was held up, and another has taken the registry; run it again"
            raise UnavailableError("registry_busy", message)

    def _acquire(self) -> str:
        deadline = time.monotonic() + WAIT_SECONDS
        with suppress(OSError):
            if (left := self._note.read_text(errors="replace")) in self._claims():
                self._remove(left)
        while True:
            if not (holders := self._live_claims()) and (own := self._try_claim()):
                return own
            if time.monotonic() > deadline:
                message = f"the registry is being changed by {next(iter(holders), 'others')}"
                raise UnavailableError("registry_busy", f"{message}; try again later")
            time.sleep(random.uniform(0.05, 0.5))

    def _try_claim(self) -> str:
        """The claim's name, or nothing if another writer claimed at the same time."""
        name = f"{CLAIM} {secrets.token_hex(8)}"
        with suppress(OSError):
            self._note.write_text(name)
        with self._mlflow() as client:
            client.create_registered_model(name, description=_renewal(0))
        if self._claims().keys() == {name}:
            return name
        self._remove(name)
        return ""

    def _live_claims(self) -> list[str]:
        """The description of each claim that is alive. Removes the others."""
        claims, now = self._claims(), time.monotonic()
        self._watched = {claim: self._watched.get(claim, now) for claim in claims.items()}
        for (name, holder), since in self._watched.items():
            if now - since > SECONDS:
                self._remove(name)
                log.warning("the registry's lock is taken from %s, which has stopped", holder)
                del claims[name]
        return list(claims.values())

    def _claims(self) -> dict[str, str]:
        with self._mlflow() as client:
            found = client.search_registered_models(f"name LIKE '{CLAIM} %'")
        return {model.name: model.description or "" for model in found}

    def _remove(self, name: str) -> None:
        try:
            with self._mlflow() as client:
                client.delete_registered_model(name)
        except FAILURES as error:
            if name in self._claims():  # otherwise another waiter was first
                message = f"the model {name!r} locks the registry, and cannot be deleted: {error}"
                raise UnavailableError(error.reason, message) from None

    def _renew(self, name: str, done: threading.Event) -> None:
        for count in itertools.count(1):
            if done.wait(SECONDS / _RENEWALS):
                return
            with suppress(*FAILURES), self._mlflow() as client:
                client.update_registered_model(name, _renewal(count))


def _renewal(count: int) -> str:
    return f"process {os.getpid()} on {socket.gethostname()} (renewal {count})"
