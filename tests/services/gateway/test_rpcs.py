"""Each RPC over real gRPC, with models placed locally and in BentoML services."""

import math
import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from nephron import Client, DeadlineError, NephronError
from nephron.engine.limits import MAX_BYTES, MAX_PATIENTS
from nephron.v1 import gateway_pb2 as pb
from nephron_equations.recipe import published
from tests.support import SAMPLED, WOMAN, bundled, eventually, set_champion, toy, wait_for_champion

MODEL = "ckd-epi-2021-cr"
INPUTS = {
    "age": {"number": 60},
    "sex": {"text": "F"},
    "creatinine": {"number": 106, "unit": "umol/L"},
}
COLUMNS = {
    "age": {"numbers": [50, 50, 50, 17]},
    "sex": {"texts": {"values": ["F", "M", "M", "M"]}},
    "creatinine": {
        "numbers": [1.2, math.nan, 106.08, 1],
        "texts": {"values": ["", "<0.2"], "indices": [0, 1, 0, 0]},
        "units": {"values": ["mg/dL", "mg/dL", "umol/L", "mg/dL"]},
    },
}


def failure(call, request):
    with pytest.raises(grpc.RpcError) as raised:
        call(request)
    trailers = dict(raised.value.trailing_metadata())
    return raised.value.code().name, trailers.get("nephron-reason"), trailers.get("nephron-field")


def test_an_answer_names_its_version_and_evidence(gateway):
    answer = gateway.stub.Score(pb.ScoreRequest(model=MODEL, inputs=INPUTS, request_id="r1"))
    assert (answer.model, answer.evidence, answer.request_id) == (f"{MODEL}@1", "published", "r1")
    assert answer.digest == bundled(MODEL).digest
    assert answer.outputs["egfr"].number == pytest.approx(51.87, abs=0.005)
    assert answer.outputs["egfr"].unit == "mL/min/{1.73_m2}"
    assert answer.outputs["gfr_category"].text == "G3a"


def test_an_unset_number_is_missing_and_not_zero(gateway):
    request = pb.ScoreRequest(model=MODEL, inputs=INPUTS | {"creatinine": {"unit": "mg/dL"}})
    answer = gateway.stub.Score(request)
    assert (answer.refusal.reason, answer.refusal.field, len(answer.outputs)) == (
        "missing",
        "creatinine",
        0,
    )


def test_a_batch_refuses_rows_and_scores_their_neighbours(gateway):
    answer = gateway.stub.ScoreBatch(
        pb.ScoreBatchRequest(model=MODEL, inputs=COLUMNS, request_id="b")
    )
    expected = [55.15, math.nan, 73.67, math.nan]
    assert list(answer.outputs["egfr"].numbers) == pytest.approx(expected, abs=0.005, nan_ok=True)
    texts = answer.outputs["gfr_category"].texts
    assert [texts.values[i] for i in texts.indices] == ["G3a", "", "G2", ""]
    assert {g.refusal.reason: list(g.rows) for g in answer.refusals} == {
        "censored": [1],
        "unsupported": [3],
    }
    assert (answer.model, answer.request_id) == (f"{MODEL}@1", "b")


def test_an_empty_batch_is_answered(gateway):
    answer = gateway.stub.ScoreBatch(pb.ScoreBatchRequest(model=MODEL))
    assert (answer.model, list(answer.outputs["egfr"].numbers)) == (f"{MODEL}@1", [])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"model": ""}, ("INVALID_ARGUMENT", "missing_model", "model")),
        ({"model": "ckd-epi"}, ("NOT_FOUND", "unknown_model", "model")),
        ({"model": f"{MODEL}@9"}, ("NOT_FOUND", "unknown_version", "model")),
        (
            {"inputs": INPUTS | {"créat": {"number": 1}}},
            ("INVALID_ARGUMENT", "unknown_field", "cr%C3%A9at"),
        ),
        ({"inputs": INPUTS | {"age": {"series": {}}}}, ("INVALID_ARGUMENT", "wrong_type", "age")),
        (
            {"options": {"explain": {"flag": True}}},
            ("INVALID_ARGUMENT", "unknown_field", "explain"),
        ),
        (
            {"options": {"absolute": {"text": "?"}}},
            ("INVALID_ARGUMENT", "unknown_category", "absolute"),
        ),
    ],
)
def test_a_malformed_request_gets_its_status_and_field(gateway, change, expected):
    request = pb.ScoreRequest(**{"model": MODEL, "inputs": INPUTS} | change)
    assert failure(gateway.stub.Score, request) == expected


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        ({"age": {"numbers": [50]}}, "malformed"),
        ({"age": {}}, "malformed"),
        ({"age": {"numbers": [50] * 4, "units": {"values": ["a"]}}}, "malformed"),
        ({"age": {"numbers": [50] * 4, "texts": {"values": ["60", "", "", ""]}}}, "malformed"),
        ({"sex": {"texts": {"values": ["F"], "indices": [0, 0, 0, 1]}}}, "malformed"),
        ({"age": {"table": {"lengths": [1] * 4, "columns": {"x": {"numbers": [1]}}}}}, "malformed"),
        ({"age": {"table": {"lengths": [0] * 4}}}, "wrong_type"),
        ({"weigth": {"numbers": [50] * 4}}, "unknown_field"),
        ({"sex": None}, "missing_column"),
    ],
)
def test_a_malformed_batch_gets_its_status_and_field(gateway, column, reason):
    inputs = {name: cells for name, cells in (COLUMNS | column).items() if cells is not None}
    request = pb.ScoreBatchRequest(model=MODEL, inputs=inputs)
    assert failure(gateway.stub.ScoreBatch, request) == ("INVALID_ARGUMENT", reason, *column)


def test_bytes_that_are_no_message(local):
    call = local.channel.unary_unary("/nephron.v1.GatewayService/Score")
    assert failure(call, b"\xff\xff\xff") == ("INVALID_ARGUMENT", "malformed", "")


@pytest.mark.parametrize(
    "inputs",
    [
        {"age": {"numbers": [50] * (MAX_PATIENTS + 1)}},
        {"age": {"unit": "a" * MAX_BYTES}},
        {"samples": {"table": {"lengths": [2**32 - 1]}}},
    ],
    ids=["patients", "bytes", "samples"],
)
def test_a_request_over_a_limit_is_refused(local, inputs):
    request = pb.ScoreBatchRequest(model=MODEL, inputs=inputs)
    assert failure(local.stub.ScoreBatch, request)[0] == "RESOURCE_EXHAUSTED"


def test_a_stream_answers_in_order_and_outlives_bad_messages(gateway):
    def request(number):
        # CKiD U25 gives an adult man 77.1 / cystatin C.
        inputs = {"age": {"number": 20}, "sex": {"text": "U" if number % 7 == 0 else "M"}}
        inputs["cystatin_c"] = {"number": 1 + number / 1000, "unit": "mg/L"}
        model = "nothing" if number % 11 == 0 else "ckid-u25-cys"
        return pb.ScoreStreamRequest(
            request={"model": model, "inputs": inputs, "request_id": str(number)}
        )

    answers = list(gateway.stub.ScoreStream(map(request, range(3000))))
    assert len(answers) == 3000
    for number, answer in enumerate(answers):
        assert (answer.error.request_id or answer.response.request_id) == str(number)
        if number % 11 == 0:
            assert answer.error.status == "NOT_FOUND"
        elif number % 7 == 0:
            assert answer.response.refusal.reason == "unknown_category"
        else:
            assert answer.response.outputs["egfr"].number == pytest.approx(
                77.1 / (1 + number / 1000)
            )


def test_a_stream_answers_before_the_next_message_is_sent(gateway):
    outbox = queue.SimpleQueue()
    answers = gateway.stub.ScoreStream(iter(outbox.get, None), timeout=30)
    for _ in range(3):
        outbox.put(pb.ScoreStreamRequest(request={"model": MODEL, "inputs": INPUTS}))
        assert next(answers).response.outputs["egfr_reported"].number == 52
    outbox.put(None)
    assert list(answers) == []


def test_concurrent_callers_each_get_their_own_answer(gateway):
    def call(number):
        weight = "66.625 kg" if number % 50 == 0 else "70 kg"  # which crashes the plugin
        samples = [{"time": "0 h", "phosphate": f"{1 + number / 100} mg/dL"}] * (1 + number % 3)
        options = {"offset": f"{number % 2} mg/dL"}
        try:
            return gateway.client.score("toy", weight=weight, samples=samples, options=options)[
                "level"
            ]
        except NephronError as error:
            return error.reason

    with ThreadPoolExecutor(32) as callers:
        levels = list(callers.map(call, range(600)))
    expected = [2 + n / 50 + n % 2 if n % 50 else "plugin_failed" for n in range(600)]
    assert levels == pytest.approx(expected)
    eventually(lambda: "ValueError" in gateway.log)  # the launcher passes it on
    assert "66.625" not in gateway.log


def test_a_series_goes_in_and_comes_out(gateway):
    result = gateway.client.score("toy", **SAMPLED, options={"explain": True})
    assert result["curve"] == [{"time": 0, "level": 12}, {"time": 1.5, "level": 8}]


def test_a_deadline_is_kept_and_a_slow_patient_holds_up_nobody(gateway):
    with Client(gateway.address, timeout=0.5) as hurried, pytest.raises(DeadlineError):
        hurried.score("slow-toy", **SAMPLED | {"weight": "77.125 kg"})
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(
            gateway.client.score, "slow-toy", **SAMPLED | {"weight": "77.125 kg", "code": "x"}
        )
        assert gateway.client.score("slow-toy", **SAMPLED)["level"] == 10
        assert gateway.client.score(MODEL, **WOMAN)["egfr_reported"] == 52
        assert not slow.done()


def test_models_are_listed_and_described(gateway):
    assert published().keys() <= {model.name for model in gateway.client.models()}
    model = gateway.client.describe(MODEL)
    assert (model.version, model.aliases, model.evidence) == ("1", ["champion"], "published")
    age, sex, creatinine, *for_absolute = model.inputs
    assert [field.name for field in for_absolute] == ["bsa", "height", "weight"]
    assert (age.supported.at_least, sex.category.values) == (18, ["F", "M"])
    assert "umol/L" in creatinine.quantity.units
    assert "2160-0" in creatinine.quantity.loinc
    assert model.outputs[0].quantity.loinc == ["98979-8"]


@pytest.mark.parametrize("service", ["", "nephron.v1.GatewayService"])
def test_health(local, service):
    answer = health_pb2_grpc.HealthStub(local.channel).Check(
        health_pb2.HealthCheckRequest(service=service)
    )
    assert answer.status == health_pb2.HealthCheckResponse.SERVING


def test_an_alias_moves_under_load_and_each_answer_is_from_the_version_that_it_names(
    gateway, registry, request
):
    name = f"moving-{request.node.callspec.id}"
    set_champion(registry, name, toy(1))
    wait_for_champion(gateway, name)

    def call_until_moved():
        seen = set()
        eventually(
            lambda: (
                seen.add(((r := gateway.client.score(name, **SAMPLED)).model, r["level"]))
                or r.model.endswith("@2")
            )
        )
        return seen

    assert gateway.client.score(name, **SAMPLED).model == f"{name}@1"
    with ThreadPoolExecutor(8) as callers:
        calls = [callers.submit(call_until_moved) for _ in range(8)]
        set_champion(registry, name, toy(3))
    assert set().union(*(call.result() for call in calls)) == {(f"{name}@1", 5), (f"{name}@2", 15)}
    assert gateway.client.score(f"{name}@1", **SAMPLED)["level"] == 5
