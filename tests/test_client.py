import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from toy_plugin import UNEQUIPPED_WEIGHT

from nephron import Client, InvalidRequestError, NotFoundError, RefusedError, UnavailableError
from nephron import client as client_module
from nephron.errors import UnusableVersionError
from nephron.v1 import gateway_pb2 as pb
from nephron_serving.ports import free_port
from tests.support import SAMPLED, WOMAN

MODEL = "ckd-epi-2021-cr"
EGFR = "egfr [mL/min/{1.73_m2}]"
RESULTS = [
    EGFR,
    "egfr_reported [mL/min/{1.73_m2}]",
    "gfr_category",
    "status",
    "reason",
    "model",
    "evidence",
]
TABLE = {"id": ["007", "008"], "Age": [60, 17], "sex": ["F", "F"], "creatinine [umol/L]": [106, 60]}


def test_a_refused_patient_has_no_number_to_read(local):
    result = local.client.score(MODEL, **WOMAN | {"age": 17})
    assert (result.refusal.reason, result.outputs) == ("unsupported", {})
    with pytest.raises(RefusedError, match="ckid-u25-cr"):
        result["egfr"]


def test_errors_keep_their_kind_and_field(local):
    with pytest.raises(InvalidRequestError, match="did you mean creatinine") as raised:
        local.client.score(MODEL, creatinin=1)
    assert (raised.value.reason, raised.value.field) == ("unknown_field", "creatinin")
    with pytest.raises(NotFoundError, match="did you mean"):
        local.client.score("kfre4")


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_comes_back_as_the_kind_that_went_in(local, kind):
    given = kind(TABLE)
    scored = local.client.score_table(MODEL, given)
    assert type(scored) is type(given)
    frame = pl.DataFrame(scored)
    assert frame.columns == [*TABLE, *RESULTS]
    assert frame[:, :4].to_dict(as_series=False) == TABLE
    assert frame[EGFR].to_list() == [pytest.approx(51.87, abs=0.005), None]
    assert frame["model"].to_list() == [f"{MODEL}@1"] * 2


def test_a_pandas_frame_keeps_its_index_and_its_oddities(local):
    columns = {"age": [60, 60, 60], "sex": pd.Categorical(["F", "F", None]), 5: [{}, [], 1]}
    frame = pd.DataFrame(columns | {"SCr": [106, "<18", 106.0]}, index=["b", "a", "a"])
    scored = local.client.score_table(
        MODEL, frame, columns={"creatinine": "SCr"}, units={"creatinine": "umol/L"}
    )
    pd.testing.assert_frame_equal(scored[frame.columns], frame, check_column_type=False)
    assert [str(reason).partition(":")[0] for reason in scored["reason"][1:]] == [
        "censored",
        "missing",
    ]
    assert scored[EGFR].iloc[0] == pytest.approx(51.87, abs=0.005)


@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_float_among_texts_keeps_its_value(local, dtype):
    frame = pd.DataFrame({"cystatin_c [mg/L]": pd.Series([1.542, "<0,5", "1,542"], dtype=dtype)})
    scored = local.client.score_table("ckid-u25-cys", frame, age=20, sex="M", decimal=",")
    np.testing.assert_allclose(scored[EGFR], [50, np.nan, 50])


def test_odd_python_values(local):
    assert local.client.score(MODEL, **WOMAN | {"age": pd.NA}).refusal.reason == "missing"
    with pytest.raises(InvalidRequestError, match="age must be"):
        local.client.score(MODEL, **WOMAN | {"age": np.timedelta64(60, "M")})
    with pytest.raises(InvalidRequestError, match=r"^column 'age' must hold numbers or text$"):
        local.client.score_table(MODEL, pd.DataFrame({"age": [60, [61]]}))
    twice = {"creatinine": {"number": 10, "unit": "mg/L"}, "units": {"creatinine": "mg/dL"}}
    scored = local.client.score_table(MODEL, pd.DataFrame({"age": [60]}), sex="F", **twice)
    assert scored["reason"][0].startswith("conflicting_units")


def test_a_date_a_flag_or_a_duration_is_not_taken_for_a_number(local):
    def status(kind):
        frame = pl.DataFrame({"age": pl.Series([60]).cast(kind)})
        return local.client.score_table("ekfc-cys", frame, cystatin_c="1 mg/L")["status"].item()

    assert [status(kind) for kind in (pl.Int8, pl.Date, pl.Boolean)] == ["ok", "refused", "refused"]
    with pytest.raises(InvalidRequestError, match="age must hold numbers or text"):
        status(pl.Duration)


def test_a_large_table_is_chunked_and_keeps_its_order(gateway):
    cystatin = np.linspace(0.5, 8, 250_001)
    frame = pl.DataFrame(
        {"cystatin_c [mg/L]": cystatin, "sex": np.resize(["M", "M", "U"], 250_001)}
    )
    scored = gateway.client.score_table("ckid-u25-cys", frame, age=20)
    np.testing.assert_allclose(scored[EGFR], np.where(frame["sex"] == "M", 77.1 / cystatin, np.nan))


def test_a_chunk_over_the_byte_limit_is_split(local, monkeypatch):
    monkeypatch.setattr(client_module, "MAX_BYTES", 1000)
    frame = pl.DataFrame({"cystatin_c [mg/L]": np.linspace(1, 2, 1001)})
    scored = local.client.score_table("ckid-u25-cys", frame, age=20, sex="M")
    np.testing.assert_allclose(scored[EGFR], 77.1 / frame[:, 0])


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_an_empty_table_gets_the_result_columns(local, kind):
    scored = local.client.score_table(MODEL, kind({header: [] for header in TABLE}))
    assert (pl.DataFrame(scored).columns, len(scored)) == ([*TABLE, *RESULTS], 0)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_series_may_be_a_nested_column_or_one_line_a_sample(gateway, kind):
    samples = [
        [{"time [h]": 0, "phosphate [mg/dL]": 6}, {"time [h]": 1, "phosphate [mg/dL]": 4}],
        None,
    ]
    nested = gateway.client.score_table("toy", kind({"samples": samples}), weight="70 kg")
    assert pl.DataFrame(nested)["level [mg/dL]"].to_list() == [10, None]
    lines = {"patient_id": [2, 1, 2], "time [h]": [0, 0, 1], "phosphate [mg/dL]": [6, 3, 4]}
    grouped = gateway.client.score_table("toy", kind(lines), weight="70 kg")
    assert pl.DataFrame(grouped)[:, :2].rows() == [(2, 10), (1, 6)]


@pytest.mark.parametrize(("status", "calls"), [("UNAVAILABLE", 3), ("NOT_FOUND", 1)])
def test_only_unavailable_is_retried(status, calls):
    seen = []

    def flaky(request, context):
        seen.append(request)
        if len(seen) < 3:
            context.abort(grpc.StatusCode[status], "not now")
        return pb.ScoreResponse(model="m@1").SerializeToString()

    handlers = {"Score": grpc.unary_unary_rpc_method_handler(flaky)}
    server = grpc.server(
        ThreadPoolExecutor(1),
        [grpc.method_handlers_generic_handler("nephron.v1.GatewayService", handlers)],
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with Client(f"127.0.0.1:{port}") as client, contextlib.suppress(NotFoundError):
        assert client.score("m", code="x" * 2**20).model == "m@1"
    server.stop(None)
    assert len(seen) == calls


@pytest.mark.slow
def test_no_gateway_is_unavailable_and_says_where():
    address = f"127.0.0.1:{free_port('127.0.0.1')}"
    with Client(address) as client, pytest.raises(UnavailableError, match=address):
        client.models()


def test_what_a_model_lacks_is_named_in_either_placement(gateway):
    with pytest.raises(UnusableVersionError, match="install the solver"):
        gateway.client.score("toy", **SAMPLED | {"weight": f"{UNEQUIPPED_WEIGHT} kg"})
