"""The Python client of the gateway.

nephron-client installs only grpcio, protobuf and numpy, so what needs more is imported on use.
"""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import grpc
from google.protobuf.message import Message

from nephron.contract.columns import Columns
from nephron.engine.limits import MAX_BYTES, SIMULATOR_LOAD_SECONDS, check_limit
from nephron.engine.scorer import Batch
from nephron.errors import BusyError, Refusal, RefusedError, error_for
from nephron.protocol import wire
from nephron.protocol.description import read_description
from nephron.protocol.loopback import is_loopback
from nephron.protocol.tls import channel_credentials
from nephron.rows import plain, row_of
from nephron.v1 import gateway_pb2, model_pb2, simulation_pb2
from nephron.v1.gateway_pb2_grpc import GatewayServiceStub
from nephron.v1.simulation_pb2_grpc import SimulationServiceStub

if TYPE_CHECKING:
    from nephron.runtime.settings import Settings
    from nephron.simulation.cohorts import Overrides
    from nephron.tables.scoring import TableScorer

Frame = TypeVar("Frame")
Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response")

# Scoring changes nothing, so a retry is always safe. These wait for about four seconds in all.
_RETRIES = {
    "maxAttempts": 5,
    "initialBackoff": "0.1s",
    "backoffMultiplier": 3,
    "maxBackoff": "3s",
    "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"],  # the second from a gateway as it stops
}
_CHANNEL_OPTIONS = {
    "grpc.service_config": json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": _RETRIES}]}),
    "grpc.per_rpc_retry_buffer_size": MAX_BYTES,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    # A connection that a firewall has dropped in silence is left within 15 seconds.
    "grpc.keepalive_time_ms": 5000,
    "grpc.keepalive_timeout_ms": 10_000,
    "grpc.http2.ping_timeout_ms": 10_000,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.max_receive_message_length": -1,
    "grpc.enable_http_proxy": 0,  # patients do not go through a proxy meant for the web
}
_NEEDS_TABLES = (
    "tables and cohorts need nephron-client[tables]. Install the same wheel or git URL again, "
    "with that extra"
)


@dataclass(frozen=True)
class Result:
    """One patient's answer. `result["egfr"]` reads an output, or raises RefusedError if refused.

    Attributes:
        model: The version that answered, as NAME@VERSION.
        digest: The hash of that version's parameters.
        evidence: What supports that version, such as "published".
        outputs: Numbers, texts and series by name. Empty if the patient was refused.
        units: The unit of each output that has one.
        refusal: Why the patient was not scored, or None.
        cached: Whether the answer came from the gateway's cache.
    """

    model: str
    digest: str
    evidence: str
    outputs: dict[str, Any]
    units: dict[str, str]
    refusal: Refusal | None
    cached: bool

    def __getitem__(self, name: str) -> Any:
        if self.refusal:
            raise RefusedError(str(self.refusal))
        return self.outputs[name]


class Client:
    """Scores patients and runs simulations through a gateway. Safe to share between threads.

    It connects at the first call. Any call may raise UnavailableError, DeadlineError, BusyError,
    UnauthenticatedError or PermissionDeniedError. A `model` is NAME (its champion), NAME@ALIAS,
    NAME@VERSION or NAME@DIGEST, and may raise NotFoundError or UnusableVersionError.

    Args:
        address: The gateway's HOST:PORT.
        timeout: Each call's deadline in seconds, retries included.
        token: What `nephron clients add` printed.
        tls_ca: A PEM file of the authorities to trust, in place of gRPC's public ones.
        tls_cert, tls_key: PEM files of this client's certificate and key, for mutual TLS.
        tls: Whether to speak TLS. By default it does beyond loopback, or when given a PEM file.

    Raises:
        InvalidRequestError: A PEM file cannot be read, or the key is not the certificate's.
    """

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        *,
        timeout: float = 30,
        token: str | None = None,
        tls_ca: Path | str | None = None,
        tls_cert: Path | str | None = None,
        tls_key: Path | str | None = None,
        tls: bool | None = None,
    ) -> None:
        self.address, self.timeout = address, timeout
        self._metadata = (("authorization", f"Bearer {token.strip()}"),) if token else None
        files = [Path(file) if file else None for file in (tls_ca, tls_cert, tls_key)]
        options = list(_CHANNEL_OPTIONS.items())
        if (any(files) or not is_loopback(address)) if tls is None else tls:
            self._channel = grpc.secure_channel(address, channel_credentials(*files), options)
        else:
            self._channel = grpc.insecure_channel(address, options)
        self._stub = GatewayServiceStub(self._channel)
        self._simulation = SimulationServiceStub(self._channel)

    @classmethod
    def from_settings(
        cls, settings: "Settings | None" = None, address: str = "", timeout: float = 30
    ) -> Self:
        """Makes a client with the token and certificates of Nephron's settings.

        Args:
            settings: By default, those of the NEPHRON_* variables, secret files and nephron.toml.
            address: By default the `server` setting, or else the gateway that they would start.
            timeout: Each call's deadline in seconds.

        Raises:
            InvalidRequestError: A setting is wrong.
            ModuleNotFoundError: Only nephron-client is installed.
        """
        if settings is None:
            with _importing("from_settings needs the full nephron package. Call Client() instead"):
                from nephron.runtime.settings import Settings
            settings = Settings.load()
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
        own = settings.model_copy(update={"host": host}).address(settings.port)
        return cls(
            address or settings.server or own,
            timeout=timeout,
            token=settings.token.get_secret_value() if settings.token else None,
            tls_ca=settings.tls_ca,
            tls_cert=settings.tls_cert,
            tls_key=settings.tls_key,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connection, as leaving a `with` block does."""
        self._channel.close()

    def models(self) -> list[model_pb2.Model]:
        """Describes the versions that this client may call."""
        return list(self._call(self._stub.ListModels, gateway_pb2.ListModelsRequest()).models)

    def describe(self, model: str) -> model_pb2.Model:
        """Describes one version: its inputs, outputs, options, units, ranges and evidence."""
        return self._call(self._stub.GetModel, gateway_pb2.GetModelRequest(model=model)).model

    def shadows(self) -> list[gateway_pb2.Shadow]:
        """Reports how far each challenger's answers have differed from its champion's."""
        return list(self._call(self._stub.ListShadows, gateway_pb2.ListShadowsRequest()).shadows)

    def score(
        self,
        model: str,
        /,
        *,
        options: Mapping[str, Any] | None = None,
        request_id: str = "",
        **inputs: Any,
    ) -> Result:
        """Scores one patient. One who cannot be scored gets a Result with a `refusal`.

        Args:
            options: The model's options by name.
            request_id: Your own id for the call, which `nephron audit --request-id` finds.
            **inputs: Values by input name, such as `age=60, creatinine="106 umol/L"`. A series is
                a list of dicts, and None is a missing value.

        Raises:
            InvalidRequestError: A name is unknown, an option is wrong, or a value's type is.
        """
        request = gateway_pb2.ScoreRequest(model=model, request_id=request_id)
        wire.write_row(row_of(inputs), request.inputs)
        wire.write_row(row_of(options or {}), request.options)
        response = self._call(self._stub.Score, request)
        outputs = dict(sorted(wire.read_row(response.outputs).items()))
        return Result(
            response.model,
            response.digest,
            response.evidence,
            plain(outputs),
            {name: unit for name, (_, unit) in outputs.items() if unit},
            wire.read_refusal(response.refusal) if response.HasField("refusal") else None,
            response.cached,
        )

    def score_table(
        self,
        model: str,
        frame: Frame,
        /,
        *,
        options: Mapping[str, Any] | None = None,
        **given: Any,
    ) -> Frame:
        """Scores a table of any size, and returns one of the same kind with the results added.

        A refused row has empty outputs and a `reason`. One version scores every row.

        Args:
            frame: A pandas or polars DataFrame, or an Arrow Table.
            options: The model's options by name.
            **given: The table's options, and any inputs that are the same for every row. The
                options are `columns`, `units` and `codes`, each by input name, `decimal`,
                `date_order` and a saved `layout`, as `nephron.tables.layout.Layout` describes.

        Raises:
            InvalidRequestError: A column is missing or ambiguous, or an argument is wrong.
            TypeError: `frame` is not such a table.
            ModuleNotFoundError: nephron-client is installed without its `tables` extra.
        """
        with _importing(_NEEDS_TABLES):
            from nephron.tables.frames import score_frame
            from nephron.tables.layout import Layout

        layout = Layout.from_keywords(given)
        scored: Frame = score_frame(self.table_scorer(model, options or {}), frame, layout)
        return scored

    def table_scorer(self, model: str, options: Mapping[str, Any]) -> "TableScorer":
        """Makes a scorer of a table's chunks, pinned to one version in case an alias moves."""
        with _importing(_NEEDS_TABLES):
            from nephron.tables.scoring import TableScorer

        description = self.when_free(lambda: self.describe(model))
        pinned = f"{description.name}@{description.version}"

        def score_columns(columns: Columns, size: int) -> list[Batch]:
            request = wire.batch_request(pinned, columns, row_of(options))
            response = self.when_free(lambda: self._call(self._stub.ScoreBatch, request))
            return [wire.read_answers(response)]

        return TableScorer(read_description(description).under(options), score_columns)

    def simulators(self) -> list[simulation_pb2.Simulator]:
        """Describes the gateway's simulators. It may wait two minutes for them to load."""
        request = simulation_pb2.ListSimulatorsRequest()
        return list(
            self._call(self._simulation.ListSimulators, request, SIMULATOR_LOAD_SECONDS).simulators
        )

    def describe_simulator(self, simulator: str) -> simulation_pb2.Simulator:
        """Describes one simulator and its default population, or raises NotFoundError."""
        request = simulation_pb2.GetSimulatorRequest(simulator=simulator)
        method = self._simulation.GetSimulator
        return self.when_free(lambda: self._call(method, request, SIMULATOR_LOAD_SECONDS)).simulator

    def simulate(
        self,
        simulator: str,
        patients: Any,
        seed: int | None = None,
        population: "Overrides" = None,
        options: Mapping[str, Any] | None = None,
    ) -> Any:
        """Draws a cohort into a polars frame, or adds simulated results to a table of patients.

        Args:
            simulator: A name from `simulators()`.
            patients: How many to draw, or a pandas, polars or Arrow table of them.
            seed: Needed to draw patients. The same seed draws the same cohort.
            population: A TOML file, or what one would hold. It overrides the default by input.
            options: The simulator's options by name.

        Raises:
            NotFoundError: There is no such simulator.
            InvalidRequestError: An argument is wrong, or a table comes with a seed or population.
            TooLargeError: More patients are asked for than one run may draw.
            ModuleNotFoundError: nephron-client is installed without its `tables` extra.
        """
        with _importing(_NEEDS_TABLES):
            from nephron.simulation.cohorts import Simulation

        return Simulation(self, simulator, options or {}).frame(patients, seed, population)

    def simulate_chunks(
        self, request: simulation_pb2.SimulateRequest
    ) -> Iterator[simulation_pb2.SimulateResponse]:
        """Streams a simulation's messages, with no deadline. Dropping the iterator cancels it."""

        def start() -> Iterator[simulation_pb2.SimulateResponse]:
            chunks = self._simulate_once(request)
            return chain(list(islice(chunks, 1)), chunks)

        yield from self.when_free(start)

    def _simulate_once(
        self, request: simulation_pb2.SimulateRequest
    ) -> Iterator[simulation_pb2.SimulateResponse]:
        with self._reporting(request):
            call = self._simulation.Simulate(request, metadata=self._metadata)
            try:
                yield from call
            finally:
                call.cancel()

    def _call(
        self,
        method: "grpc.UnaryUnaryMultiCallable[Request, Response]",
        request: Request,
        least_seconds: float = 0,
    ) -> Response:
        with self._reporting(request):
            return method(
                request, timeout=max(self.timeout, least_seconds), metadata=self._metadata
            )

    def when_free(self, call: Callable[[], Response]) -> Response:
        """Repeats `call` while it raises BusyError, for up to `timeout`, and returns its answer.

        A rate limit then slows a long table down, and does not fail it halfway.
        """
        deadline, pause = time.monotonic() + self.timeout, 0.05
        while True:
            try:
                return call()
            except BusyError:
                if time.monotonic() + (pause := min(2 * pause, 1)) > deadline:
                    raise
                time.sleep(pause)

    @contextmanager
    def _reporting(self, request: Message) -> Iterator[None]:
        """Checks the request's size, and turns a failed call into its NephronError."""
        check_limit(request.ByteSize(), MAX_BYTES, "bytes")
        try:
            yield
        except grpc.RpcError as error:
            status = error.code().name
            message = f"the call to {self.address} failed: {error.details() or ''}"
            if "failed to connect" in message:
                message += ". Is the gateway running? If it speaks TLS, check tls_ca"
            raise wire.read_failure(error) or error_for(status, status.lower(), message) from None


@contextmanager
def _importing(remedy: str) -> Iterator[None]:
    """Says what to install if an import lacks a library."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}: {remedy}", name=error.name) from None
