"""The ways to score. Each takes patients and a gateway, checks the answers, and gives seconds."""

import json
import subprocess
import time

import numpy as np
import polars as pl
import uvloop

from benchmarks.callers import calling
from benchmarks.gateways import BIN
from benchmarks.timing import timed
from nephron import Client
from nephron.contract.columns import Column, Labels, Table
from nephron.protocol import wire
from nephron.rows import row_of
from nephron.v1 import gateway_pb2 as pb

CALLERS = 32
BATCH = 10_000
_RPC = "/nephron.v1.GatewayService/"


def grpc_single(patients, gateway):
    bodies = [request.SerializeToString() for request in _requests(patients)]
    replies, seconds = _send(gateway.address, f"{_RPC}Score", CALLERS, bodies)
    _check_responses(patients, map(pb.ScoreResponse.FromString, replies))
    return seconds


def grpc_stream(patients, gateway):
    bodies = [pb.ScoreStreamRequest(request=r).SerializeToString() for r in _requests(patients)]
    replies, seconds = _send(gateway.address, f"{_RPC}ScoreStream", 0, bodies)
    _check_responses(patients, (pb.ScoreStreamResponse.FromString(r).response for r in replies))
    return seconds


def grpc_batch(patients, gateway):
    parts = (_part(patients.columns, at, at + BATCH) for at in range(0, patients.size, BATCH))
    bodies = [wire.batch_request(patients.model.label, p, {}).SerializeToString() for p in parts]
    replies, seconds = _send(gateway.address, f"{_RPC}ScoreBatch", 1, bodies)
    responses = list(map(pb.ScoreBatchResponse.FromString, replies))
    assert not any(response.cached for response in responses), "a patient was sent twice"
    patients.check(np.concatenate([r.outputs[patients.model.output].numbers for r in responses]))
    return seconds


def client_score(patients, gateway):
    rows, model = patients.rows(), patients.model
    with Client(gateway.address) as client:
        client.describe(model.label)  # connects
        results, seconds = timed(lambda: [client.score(model.label, **row) for row in rows])
    patients.check([result.outputs.get(model.output) for result in results])
    return seconds


def client_table(patients, gateway):
    with Client(gateway.address) as client:
        client.describe(patients.model.label)
        scored, seconds = timed(client.score_table, patients.model.label, patients.frame)
    _check_table(patients, scored.lazy())
    return seconds


def json_single(patients, gateway):
    bodies = [{"inputs": row} for row in patients.rows()]
    return _post(patients, gateway, "/score", CALLERS, bodies)


def json_batch(patients, gateway):
    rows = patients.rows()
    bodies = [{"patients": rows[at : at + BATCH]} for at in range(0, len(rows), BATCH)]
    return _post(patients, gateway, "/score_batch", 1, bodies)


def command(folder, patients, gateway):
    """From file to file, start-up included: CSV, or Parquet for a model that takes a series."""
    nested = any(column.table is not None for column in patients.columns.values())
    suffix, scan = ("parquet", pl.scan_parquet) if nested else ("csv", pl.scan_csv)
    source, output = folder / f"in.{suffix}", folder / f"out.{suffix}"
    (patients.frame.write_parquet if nested else patients.frame.write_csv)(source)
    output.unlink(missing_ok=True)
    words = [BIN / "nephron", "score", patients.model.label, source, "-o", output]
    words += ["--server", gateway.address] if gateway else []
    env = {"NEPHRON_HOME": folder / "local"}
    ended, seconds = timed(subprocess.run, words, env=env, capture_output=True, text=True)
    assert ended.returncode in (0, 1), ended.stderr
    _check_table(patients, scan(output))
    return seconds


def _requests(patients):
    for row in patients.rows():
        request = pb.ScoreRequest(model=patients.model.label)
        wire.write_row(row_of(row), request.inputs)
        yield request


def _part(columns, start, stop):
    def labels(own):
        return own and Labels(own.levels, own.codes[start:stop])

    def part(column):
        if (table := column.table) is not None:
            samples = _part(table.columns, table.lengths[:start].sum(), table.lengths[:stop].sum())
            return Column(table=Table(table.lengths[start:stop], samples))
        numbers = None if column.numbers is None else column.numbers[start:stop]
        return Column(numbers, labels(column.texts), units=labels(column.units))

    return {name: part(column) for name, column in columns.items()}


def _send(address, path, callers, bodies):
    """A new connection's set-up is part of the time."""

    async def send():
        async with calling(address, path, min(callers, len(bodies))) as call:
            start = time.perf_counter()
            return (await call(bodies))[0], time.perf_counter() - start

    return uvloop.run(send())


def _post(patients, gateway, path, callers, bodies):
    model = patients.model
    bodies = [json.dumps({"model": model.label} | body).encode() for body in bodies]
    replies, seconds = _send(gateway.service_of(model.plugin), path, callers, bodies)
    results = (each for reply in map(json.loads, replies) for each in reply.get("results", [reply]))
    patients.check([(result["outputs"] or {}).get(model.output) for result in results])
    return seconds


def _check_responses(patients, responses):
    found = []
    for response in responses:
        assert not response.cached, "a patient was sent twice"
        is_refused = response.HasField("refusal")
        found.append(None if is_refused else response.outputs[patients.model.output].number)
    patients.check(found)


def _check_table(patients, table):
    headers = table.collect_schema().names()
    header = next(h for h in reversed(headers) if h.partition(" [")[0] == patients.model.output)
    patients.check(table.select(header).collect().to_series())
