"""Starts Nephron and its peers, and says how to ask each for CKD-EPI 2021."""

import json
import os
import runpy
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks.gateways import BIN, HOST, MODEL, PEERS, start_gateway
from benchmarks.peers.equation import egfr
from nephron.contract.columns import Column, Labels
from nephron.protocol import wire
from nephron.v1 import gateway_pb2
from nephron_serving.ports import free_port

MLSERVER = Path(__file__).parents[1] / ".tools" / "mlserver"
ECHO, LOCAL, REMOTE = "gRPC echo", "Nephron", "Nephron through BentoML"


@dataclass(frozen=True)
class Route:
    """One way to call a server. A patient is a row of age, female and creatinine in mg/dL."""

    path: str
    encode: Callable[[np.ndarray], bytes]
    decode: Callable[[bytes], np.ndarray]


@dataclass(frozen=True)
class Contender:
    system: str
    configuration: str
    pid: int
    address: str  # a URL for HTTP, HOST:PORT for gRPC
    single: Route
    batch: Route | None
    stream: Route | None = None
    scheduled_as_batch: bool = False


def start_nephron(processes, folder, placement, model=MODEL):
    def request(patients):
        ((age, female, creatinine),) = patients
        inputs = {
            "age": {"number": age},
            "sex": {"text": "F" if female else "M"},
            "creatinine": {"number": creatinine, "unit": "mg/dL"},
        }
        return gateway_pb2.ScoreRequest(model=model, inputs=inputs)

    def encode_many(patients):
        age, female, creatinine = patients.T
        columns = {
            "age": Column(age),
            "sex": Column(texts=Labels(["M", "F"], female.astype(int))),
            "creatinine": Column(creatinine, unit="mg/dL"),
        }
        return wire.batch_request(model, columns, {}).SerializeToString()

    def estimate(response):
        assert not response.cached, "a patient was sent twice"
        return response.outputs["egfr"]

    rpc, gateway = "/nephron.v1.GatewayService/", start_gateway(processes, folder, placement)
    single = Route(
        f"{rpc}Score",
        lambda patients: request(patients).SerializeToString(),
        lambda data: [estimate(gateway_pb2.ScoreResponse.FromString(data)).number],
    )
    batch = Route(
        f"{rpc}ScoreBatch",
        encode_many,
        lambda data: estimate(gateway_pb2.ScoreBatchResponse.FromString(data)).numbers,
    )
    stream = Route(
        f"{rpc}ScoreStream",
        lambda each: gateway_pb2.ScoreStreamRequest(request=request(each)).SerializeToString(),
        lambda data: [estimate(gateway_pb2.ScoreStreamResponse.FromString(data).response).number],
    )
    system, flags = (LOCAL, "up") if placement == "local" else (REMOTE, "up --services")
    pid = gateway.child.process.pid
    return [Contender(system, flags, pid, gateway.address, single, batch, stream)]


def start_echo(processes):
    """The limit: a gRPC server that returns the patients, whom the checker then scores."""
    port = free_port(HOST)
    child = processes.start("the echo", port, [sys.executable, PEERS / "echo.py", f"{HOST}:{port}"])
    route = Route(
        "/peer/Echo", np.ndarray.tobytes, lambda d: egfr(*np.frombuffer(d).reshape(-1, 3).T)
    )
    stream = replace(route, path="/peer/EchoStream")
    return [Contender(ECHO, "no work", child.process.pid, f"{HOST}:{port}", route, route, stream)]


def start_mlserver(processes, folder, workers, adaptive, runtime=None, env=None):
    """`runtime` replaces the settings of the custom one, and `env` adds to the variables."""
    (stubs,) = MLSERVER.glob("lib/*/site-packages/mlserver/grpc/dataplane_pb2.py")
    messages = _load_once(stubs)
    port = free_port(HOST)
    (folder := folder / str(port)).mkdir()
    server = {"host": HOST, "grpc_port": port, "http_port": free_port(HOST), "debug": False}
    server |= {"parallel_workers": workers, "metrics_endpoint": None}
    server |= {"metrics_dir": str(folder), "environments_dir": str(folder)}
    model = {"name": "egfr", "implementation": "mlserver_runtime.Egfr"} | (runtime or {})
    if adaptive:
        model |= {"max_batch_size": 16, "max_batch_time": 0.002}
    (folder / "settings.json").write_text(json.dumps(server))
    (folder / "model-settings.json").write_text(json.dumps(model))
    command = _quiet([MLSERVER / "bin" / "mlserver", "start", folder])
    child = processes.start("MLServer", port, command, {"PYTHONPATH": str(PEERS), **(env or {})})

    def encode(patients, raw):
        request = messages["ModelInferRequest"](model_name="egfr")
        tensor = request.inputs.add(name="patients", datatype="FP64", shape=patients.shape)
        if raw:
            request.raw_input_contents.append(patients.tobytes())
        else:
            tensor.contents.fp64_contents.extend(patients.ravel().tolist())
        return request.SerializeToString()

    def decode(data):
        response = messages["ModelInferResponse"].FromString(data)
        raw = response.raw_output_contents
        return np.frombuffer(raw[0]) if raw else response.outputs[0].contents.fp64_contents

    def contender(raw):
        route = Route(
            "/inference.GRPCInferenceService/ModelInfer", partial(encode, raw=raw), decode
        )
        words = [f"{workers} workers", "raw" if raw else "typed", *["adaptive batching"] * adaptive]
        words += _threads(env)
        batch = None if adaptive else route
        # Neither its workers nor its adaptive batching take streams.
        path = "/inference.GRPCInferenceService/ModelStreamInfer"
        stream = None if adaptive or workers else replace(route, path=path)
        pid, address = child.process.pid, f"{HOST}:{port}"
        return Contender("MLServer", ", ".join(words), pid, address, route, batch, stream)

    return [contender(raw) for raw in (False, True)]


def start_bentoml(processes, folder, workers):
    port = free_port(HOST)
    command = [BIN / "bentoml", "serve", "bentoml_service:Egfr", "--working-dir", PEERS]
    env = {"PEER_WORKERS": str(workers), "BENTOML_DO_NOT_TRACK": "True"}
    env["BENTOML_HOME"] = str(folder / str(port))
    child = processes.start(
        "BentoML", port, _quiet([*command, "--host", HOST, "--port", str(port)]), env
    )

    def as_array(patients):
        return _json({"patients": patients.tolist()})

    def as_lists(patients):
        age, female, creatinine = patients.T
        columns = {"age": age, "female": female.astype(int), "creatinine": creatinine}
        return _json({name: values.tolist() for name, values in columns.items()})

    def contender(name, encode):
        route = Route(f"/{name}", encode, json.loads)
        batch = None if name == "batched" else route
        return Contender(
            "BentoML",
            f"{workers} workers, {name}",
            child.process.pid,
            f"http://{HOST}:{port}",
            route,
            batch,
        )

    return [
        contender("array", as_array),
        contender("lists", as_lists),
        contender("batched", as_array),
    ]


def start_mlflow(processes, folder, workers, env=None):
    """Serves the model that is saved in `folder`, or else the equation."""
    words = ", ".join([f"{workers} workers", *_threads(env)])
    env = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": "", **(env or {})}
    env |= {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db", "UVICORN_ACCESS_LOG": "false"}
    env |= {"PYTHONPATH": str(PEERS), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    if not (saved := folder / "mlflow-model").exists():
        save = [sys.executable, "-c", _SAVE_MLFLOW_MODEL, saved, PEERS / "mlflow_model.py"]
        subprocess.run(_quiet(save), env=os.environ | env, check=True)
    port = free_port(HOST)
    command = [BIN / "mlflow", "models", "serve", "-m", saved, "--env-manager", "local"]
    command += ["--host", HOST, "--port", str(port), "--workers", str(workers)]
    pid = processes.start("MLflow", port, _quiet(command), env).process.pid
    route = Route(
        "/invocations",
        lambda patients: _json({"inputs": patients.tolist()}),
        lambda data: json.loads(data)["predictions"],
    )
    address = f"http://{HOST}:{port}"
    return [Contender("mlflow models serve", words, pid, address, route, route)]


def also_as_batch(peers):
    """Each also under the scheduling policy that Nephron takes under load, as `chrt -b 0` sets."""
    return peers + [
        replace(peer, configuration=f"{peer.configuration}, batch policy", scheduled_as_batch=True)
        for peer in peers
    ]


_SAVE_MLFLOW_MODEL = """import sys, mlflow.pyfunc
mlflow.pyfunc.save_model(sys.argv[1], python_model=sys.argv[2], pip_requirements=[])"""
_load_once = cache(runpy.run_path)


def _threads(env):
    return [f"{env['OMP_NUM_THREADS']} threads"] if env else []


def _json(body):
    return json.dumps(body, separators=(",", ":")).encode()


def _quiet(command):
    return ["/bin/sh", "-c", 'exec "$@" 2>/dev/null', "-", *command]
