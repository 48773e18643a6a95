import re

import httpx
import pytest

from tests.support import ROOT, SAMPLED, WOMAN

MODEL = "ckd-epi-2021-cr"


@pytest.fixture
def api(remote):
    with httpx.Client(base_url=remote.printed("equations on"), trust_env=False) as client:
        yield client


def test_one_patient(api, remote):
    answer = api.post("/score", json={"model": MODEL, "inputs": WOMAN}).json()
    assert answer["outputs"] == remote.client.score(MODEL, **WOMAN).outputs
    assert answer["outputs"]["egfr"] == pytest.approx(51.87, abs=0.005)
    assert (answer["model"], answer["evidence"], answer["refusal"]) == (
        f"{MODEL}@1",
        "published",
        None,
    )
    assert answer["units"]["egfr"] == "mL/min/{1.73_m2}"


def test_a_bad_patient_leaves_the_others_scored(api):
    patients = [
        WOMAN,
        WOMAN | {"sex": None},
        WOMAN | {"creatinine": {"number": 106, "unit": "umol/L"}},
    ]
    first, second, third = api.post(
        "/score_batch", json={"model": MODEL, "patients": patients}
    ).json()["results"]
    assert first == third
    assert (first["outputs"]["egfr_reported"], second["outputs"], second["refusal"]["field"]) == (
        52,
        None,
        "sex",
    )


def test_a_strangers_plugin_is_served_by_the_same_service(remote):
    body = {"model": "toy", "inputs": SAMPLED, "options": {"explain": True}}
    answer = httpx.post(f"{remote.printed('toy on')}/score", json=body, trust_env=False).json()
    assert answer["outputs"]["curve"] == [{"time": 0, "level": 12}, {"time": 1.5, "level": 8}]


@pytest.mark.parametrize(
    ("change", "status", "named"),
    [
        ({"model": "toy"}, 404, "toy"),
        ({"inputs": WOMAN | {"bsaa": 1}}, 400, "bsaa"),
        ({"inputs": WOMAN | {"age": [4242.42]}}, 400, "age"),
        ({"option": {"absolute": True}}, 400, "option"),
        ({"inputs": "4242.42"}, 400, "inputs"),
    ],
)
def test_a_malformed_request_is_named_and_no_value_is_logged(api, remote, change, status, named):
    reply = api.post("/score", json={"model": MODEL, "inputs": WOMAN} | change)
    assert reply.status_code == status
    assert named in reply.text
    assert "4242.42" not in remote.log


def test_too_many_patients(api):
    assert (
        api.post("/score_batch", json={"model": MODEL, "patients": [{}] * 100_001}).status_code
        == 413
    )


def test_the_openapi_page_describes_each_model_and_its_examples_work(api):
    openapi = api.get("/docs.json").json()
    assert (
        "umol/L"
        in openapi["components"]["schemas"][f"{MODEL}.1"]["properties"]["creatinine"]["description"]
    )
    examples = openapi["paths"]["/score"]["post"]["requestBody"]["content"]["application/json"][
        "examples"
    ]
    shipped = {path.stem for path in ROOT.glob("plugins/nephron_equations/versions/*.json")}
    assert len(shipped) == 15  # other tests may have registered more
    assert shipped <= {model["name"] for model in api.post("/models").json()["models"]}
    assert shipped <= {each["value"]["model"].partition("@")[0] for each in examples.values()}
    for example in examples.values():
        assert api.post("/score", json=example["value"]).json()["outputs"]


def test_the_page_loads_nothing_from_outside(api):
    page = api.get("/").text
    assert "//" not in page
    files = re.findall(r'"(static_content/[^"]+)"', page)
    assert [api.get(file).status_code for file in files] == [200, 200]
