"""Runs functions on a Dask cluster that someone else has started."""

import logging
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, Self, TypeVar, cast

from nephron.errors import InvalidRequestError, NephronError, UnavailableError
from nephron.protocol.loopback import is_loopback
from nephron.runtime.logs import configure_logging

log = logging.getLogger(__name__)

T = TypeVar("T")

_CONNECT_SECONDS = 5
_WORKERLESS_SECONDS = 20
_MAX_CALLS = 64  # each holds a chunk's results in this process


class Cluster:
    """A connection to a scheduler. `call` blocks, so keep `width` calls going at once."""

    def __init__(self, address: str) -> None:
        import distributed
        from distributed.comm.addressing import get_address_host_port, parse_address

        connect: Any = distributed.Client  # it is only partly typed
        self._address = address
        # Dask logs a traceback for what is reported here in one line.
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", "Sending large graph")
        try:
            host, _ = get_address_host_port(address)  # a Client fails untidily on a bad one
            if not is_loopback(host) and parse_address(address)[0] not in ("tls", "wss"):
                message = f"the Dask cluster at {address} is beyond loopback, so it needs TLS; "
                message += "give a tls:// address, with certificates in Dask's own settings"
                raise InvalidRequestError("unprotected", message, "scheduler")
            self._client = connect(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError):
            raise self._unavailable("does not answer") from None
        try:
            self._wait_for_a_worker()
            self.width = min(2 * sum(self._client.nthreads().values()) or 1, _MAX_CALLS)
        except BaseException:
            self._client.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()  # which cancels what is left

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Runs a function on a worker, and again on another if that one dies."""
        try:
            # Not pure, or the task's name would be a hash of patients' values.
            result = self._result(self._client.submit(_guarded, function, *arguments, pure=False))
        except NephronError:
            raise
        except Exception as error:
            fault = f"failed ({type(error).__name__}); check that it is up, and runs this Nephron"
            raise self._unavailable(fault) from None
        if isinstance(result, NephronError):
            raise result
        return cast(T, result)

    def _result(self, future: Any) -> Any:
        while True:
            with suppress(TimeoutError):
                return future.result(_CONNECT_SECONDS)
            self._wait_for_a_worker()

    def _wait_for_a_worker(self) -> None:
        try:
            self._client.wait_for_workers(1, _WORKERLESS_SECONDS)
        except TimeoutError:
            raise self._unavailable("has no workers") from None

    def _unavailable(self, fault: str) -> UnavailableError:
        message = f"the Dask cluster at {self._address} {fault}"
        return UnavailableError("cluster_unavailable", message, "scheduler")


def _guarded(function: Callable[..., T], *arguments: Any) -> T | NephronError:
    """Calls the function and returns any error, as Dask logs a raised one with the arguments."""
    _keep_values_out_of_logs()
    try:
        return function(*arguments)
    except NephronError as error:
        return type(error)(error.reason, f"on a Dask worker: {error.message}", error.field)
    except Exception:
        log.exception("a task failed")
        return NephronError("internal", "a Dask worker failed; see its log")


@cache
def _keep_values_out_of_logs() -> None:
    configure_logging("INFO")
