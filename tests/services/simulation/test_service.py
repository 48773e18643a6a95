"""Simulations through the gateway, with the service started on demand or by `up --services`."""

import time

import grpc
import pandas as pd
import polars as pl
import psutil
import pytest
from toy_plugin import CRASHING_WEIGHT, WASHOUT

from nephron import NephronError, UnavailableError
from nephron.simulation import simulate
from nephron.v1.simulation_pb2 import SimulateRequest
from nephron.v1.simulation_pb2_grpc import SimulationServiceStub
from tests.support import WOMAN, eventually


def request(patients, seed=1, **options):
    texts = {name: {"text": str(value)} for name, value in options.items()}
    return SimulateRequest(simulator="washout", patients=patients, seed=seed, options=texts)


def simulated_so_far(log):
    return sum(map(int, log.read_text().split()))


def settled(log):
    """How many patients were simulated once a second has passed with no more."""
    counts = [-1, simulated_so_far(log)]
    while counts[-1] != counts[-2]:
        time.sleep(1)
        counts.append(simulated_so_far(log))
    return counts[-1]


def test_the_gateway_gives_the_rows_of_this_process(gateway):
    arguments = ("washout", 15_000, 7, {"weight": "70 kg"}, {"curve": True})
    assert gateway.client.simulate(*arguments).equals(simulate(*arguments))


def test_a_plain_client_sees_progress_in_messages_that_it_can_take(local):
    chunks = list(SimulationServiceStub(local.channel).Simulate(request(60_000, curve="yes")))
    ends = [chunk.first + chunk.size for chunk in chunks]
    assert [chunk.first for chunk in chunks] == [0, *ends[:-1]]
    assert {chunk.total for chunk in chunks} == {ends[-1]} == {60_000}


def test_long_trajectories_fit_a_plain_clients_messages(local):
    options = {"trajectory": {"flag": True}, "weeks": {"text": "26 wk"}}
    message = SimulateRequest(simulator="b2m", patients=70, seed=1, options=options)
    message.population.update({"sessions_per_week": 7})
    chunks = list(SimulationServiceStub(local.channel).Simulate(message))
    assert sum(chunk.ByteSize() for chunk in chunks) > 4 * 2**20
    assert (chunks[0].first, sum(chunk.size for chunk in chunks)) == (0, 70)


def test_simulators_are_listed_and_described(local):
    assert "washout" in [simulator.model.name for simulator in local.client.simulators()]
    described = local.client.describe_simulator("washout")
    assert [field.name for field in described.model.inputs] == [f.name for f in WASHOUT.inputs]
    assert "zero_share = 0.36" in described.population


def test_explicit_patients_are_simulated_as_given_and_refused_one_by_one(local):
    patients = pd.DataFrame(
        {
            "weight": ["70 kg", "70", "70 kg"] * 100,
            "modality": "HD",
            "start [mg/dL]": 6.0,
            "rate [/h]": 0.25,
            "residual [mg/dL]": [1, 1, 7] * 100,
        }
    )
    found = local.client.simulate("washout", patients)
    assert found["level [mg/dL]"][::3].tolist() == pytest.approx([2.8393972] * 100)  # 1 + 5/e
    assert found["reason"].fillna("").str[:7].tolist() == ["", "missing", "misfit:"] * 100
    assert set(found["simulated"]) == {"yes"}


def test_a_small_cohort_is_cached_under_all_that_it_depends_on(local, tmp_path):
    def cached(message):
        (answer,) = {chunk.cached for chunk in local.client.simulate_chunks(message)}
        return answer

    log = tmp_path / "log"
    eventually(lambda: cached(request(100, log=log)))
    before, arguments = simulated_so_far(log), ("washout", 100, 1, None)
    assert local.client.simulate(*arguments, {"log": str(log)}).equals(simulate(*arguments))
    assert simulated_so_far(log) == before

    heavier = request(100, log=log)
    heavier.population.update({"weight": "90 kg"})
    others = [request(101, log=log), request(100, 2, log=log), request(100, log=log, curve="yes")]
    large = [request(10_001, log=log)] * 2
    assert not any(map(cached, [heavier, *others, *large]))


def test_a_run_waits_for_its_reader_and_scoring_goes_on(local, tmp_path):
    chunks = local.client.simulate_chunks(request(100_000_000, log=tmp_path / "log"))
    next(chunks)
    waiting_at = settled(tmp_path / "log")
    assert waiting_at < 10_000_000
    assert local.client.score("ckd-epi-2021-cr", **WOMAN)["egfr_reported"] == 52
    assert any(chunk.first > waiting_at for chunk in chunks)
    chunks.close()


def test_cancelling_stops_the_work_and_frees_the_threads(local, tmp_path):
    def start_and_cancel(log):
        call = SimulationServiceStub(local.channel).Simulate(request(10**8, log=log, pause="0.3 s"))
        next(call), next(call)
        call.cancel()

    start_and_cancel(tmp_path / "log")
    stopped_at = settled(tmp_path / "log")
    assert stopped_at < 50_000 * (2 * psutil.cpu_count() + 2)
    for _ in range(20):  # more than may run at once
        next(local.client.simulate_chunks(request(10**8)))
    assert len(local.client.simulate("washout", 20_000, 1)) == 20_000


@pytest.mark.parametrize(
    ("fields", "status", "reason"),
    [
        ({"simulator": "wash"}, "NOT_FOUND", "unknown_simulator"),
        ({"patients": 100_000_001}, "RESOURCE_EXHAUSTED", "too_large"),
        ({"patients": 0}, "INVALID_ARGUMENT", "bad_size"),
        ({"seed": None}, "INVALID_ARGUMENT", "bad_seed"),
        ({"population": {"weight": {"mean": 70}}}, "INVALID_ARGUMENT", "bad_population"),
        ({"population": {}}, "INVALID_ARGUMENT", "bad_population"),
        ({"options": {"curves": {"flag": True}}}, "INVALID_ARGUMENT", "unknown_field"),
        ({"inputs": {"weight": {"numbers": [70]}}}, "INVALID_ARGUMENT", "missing_column"),
        ({"inputs": {"weight": {}}}, "INVALID_ARGUMENT", "conflicting_values"),
        ({"digest": "sha256:0"}, "FAILED_PRECONDITION", "simulator_differs"),
    ],
)
def test_a_bad_request_fails_before_any_chunk(local, fields, status, reason):
    message = SimulateRequest(**{"simulator": "washout", "patients": 5, "seed": 1} | fields)
    with pytest.raises(grpc.RpcError) as raised:
        next(SimulationServiceStub(local.channel).Simulate(message))
    trailers = dict(raised.value.trailing_metadata())
    assert (raised.value.code().name, trailers["nephron-reason"]) == (status, reason)


def test_a_plugins_failure_shows_no_value(local):
    start = len(local.log)
    with pytest.raises(NephronError, match="the model failed"):
        local.client.simulate("washout", 1, 1, {"weight": f"{CRASHING_WEIGHT} kg"})
    eventually(lambda: "ValueError" in local.log[start:])  # the launcher passes it on
    assert str(CRASHING_WEIGHT) not in local.log


def test_a_killed_service_fails_its_run_and_is_started_again(local):
    chunks = local.client.simulate_chunks(request(100_000_000))
    next(chunks)
    children = psutil.Process(local.process.pid).children()
    (service,) = [child for child in children if "simulation" in child.cmdline()]
    service.kill()
    with pytest.raises(UnavailableError, match="simulation service does not answer"):
        list(chunks)
    assert isinstance(local.client.simulate("washout", 20_000, 1), pl.DataFrame)
