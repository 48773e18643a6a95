"""What a site stored with release b93ea64 opens whole, and gives the answers that it gave."""

import hashlib
import json

import pandas as pd
import pytest

from nephron import Refusal
from nephron.engine.golden import agrees
from nephron.gfr import MEASURED_GFR
from nephron.rows import plain, row_of
from nephron.validation.cohort import Cohort
from nephron_gateway.admission.audit_search import search
from nephron_registry import Catalog
from nephron_registry.history import Event
from nephron_registry.promotion.champions import roll_back
from nephron_registry.promotion.evaluation_store import recorded
from nephron_registry.storage.fingerprints import Fingerprints
from nephron_registry.storage.restoring import restore
from tests.services.labfeed.support import Destination, listening, message, status
from tests.support import MAN_WITH_CKD, mlflow_of, open_registry, score


def check_versions(registry, expected):
    routes = Catalog(registry, "command").refresh()  # which registers today's bundled versions
    entries = {entry.label: entry for entry in routes.entries}
    for label, old in expected["versions"].items():
        assert (entries[label].digest, entries[label].aliases) == (old["digest"], old["aliases"])
        assert registry.fetch(entries[label]).digest == old["digest"]
        scorer = routes.resolve(label).scorer
        for case in old["answers"]:
            (found,) = scorer.score_rows([row_of(case["inputs"])], row_of(case["options"]))
            answer = str(found.reason) if isinstance(found, Refusal) else plain(found)
            assert agrees(case["outputs"], answer), (label, case, answer)


def check_evaluations(registry, expected):
    entries = {entry.label: entry for entry in registry.entries()}
    for label, old in expected["versions"].items():
        found = recorded(registry.store, registry.fetch(entries[label]))
        for evaluation, stored in zip(found, old["evaluations"], strict=True):
            assert evaluation.patients == stored["patients"]
            assert stored["headline"] in evaluation.headline
            values = {name: figure["value"] for name, figure in stored["figures"].items()}
            assert {name: figure.value for name, figure in evaluation.figures.items()} == values


def check_fitted_rows(registry, expected, cohort):
    fingerprints = Fingerprints(registry)
    for old in expected["versions"].values():
        assert fingerprints.of(old["digest"]).total() == old["fitted"]
    model = Catalog(registry, "command").routes_to("local-gfr").resolve("local-gfr")
    records = Cohort(cohort).read(MEASURED_GFR, model.scorer.spec.inputs)
    assert fingerprints.recognise(model, records).sum() == 240  # 60% of the file's 400


def check_history(registry, expected):
    for name, stored in expected["history"].items():
        if name != "fast-clock":
            assert registry.history(name) == list(map(Event.from_json, stored))
    assert [event.version for event in registry.history("local-gfr")] == ["1", "2", "1"]

    # That release sorted the promotion of 2 last, and took each later champion for a move.
    events = registry.history("fast-clock")
    assert all(Event.from_json(text) in events for text in expected["history"]["fast-clock"])
    assert [event.version for event in events if event.action == "promoted"] == list("1234")
    assert registry.history("fast-clock") == events
    assert [roll_back(registry, "fast-clock", "a test").version for _ in range(3)] == list("321")


def check_pyfunc_sees_every_column(registry):
    import mlflow.pyfunc

    model = mlflow.pyfunc.load_model(mlflow_of(registry).get_model_version("kfre-4", "1").source)
    scored = model.predict(pd.DataFrame([MAN_WITH_CKD] * 2).assign(acr_comparator=["", ">"]))
    assert scored["risk_5y"][0] == pytest.approx(0.3563, 1e-3)
    assert scored["reason"][1].startswith("censored")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["home", "backup"])
def test_a_registry_opens_whole(source, old_files, old_site, expected):
    registry = old_site
    if source == "backup":
        registry = open_registry(old_files / "restored")
        assert not restore(registry.store, old_files / "backup.zip", False, print).damaged
    check_versions(registry, expected)
    check_evaluations(registry, expected)
    check_fitted_rows(registry, expected, old_files / "gfr.csv")
    check_history(registry, expected)
    check_pyfunc_sees_every_column(registry)


def test_the_old_kfre_refuses_the_uk(old_site):
    version = Catalog(old_site, "command").routes_to("kfre-4").resolve("kfre-4").version
    refusal = score(version, **MAN_WITH_CKD | {"region": "uk"})
    assert refusal.message == "region must be north-america or other"


def test_a_key_that_was_ignored_is_served_with_a_warning(old_site, caplog):
    assert Catalog(old_site, "command").routes_to("stray-key@1").resolve("stray-key@1")
    assert "stray-key@1 still gives its old answers" in caplog.text
    assert "comment" in caplog.text


def test_stock_mlflow_loads_an_old_version(old_site):
    import mlflow.pyfunc

    model = mlflow.pyfunc.load_model(mlflow_of(old_site).get_model_version("kfre-4", "1").source)
    assert model.predict(pd.DataFrame([MAN_WITH_CKD]))["risk_5y"][0] == pytest.approx(0.3563, 1e-3)


def test_a_gateway_starts_from_its_old_table_while_the_registry_is_down(old_site, expected):
    table = (home := old_site.settings.home) / "routes-gateway.json"
    here = hashlib.sha256(old_site.store.uri.encode()).hexdigest()  # as the home has been moved
    table.write_text(json.dumps(json.loads(table.read_text()) | {"registry": here}))
    (home / "mlflow.db").write_bytes(b"ruined" * 1000)
    (catalog := Catalog(old_site, "gateway")).start()
    served = {label: catalog.routes.resolve(label).version.digest for label in expected["versions"]}
    assert served == {label: old["digest"] for label, old in expected["versions"].items()}


def test_the_audit_log_is_read_and_searched(old_site, expected):
    for record, old in zip(search(old_site.settings), expected["audit"], strict=True):
        assert record.items() >= old.items()
    (by_id,) = search(old_site.settings, request_id="specimen-1")
    assert (by_id["model"], by_id["version"]) == ("ckd-epi-2021-cr", "1")
    inputs = {
        "age": {"number": 60},
        "sex": {"text": "F"},
        "creatinine": {"text": "106 umol/L"},
    }
    request = json.dumps({"inputs": inputs}).encode()
    assert list(search(old_site.settings, inputs=request)) == [by_id]


def test_a_listener_carries_on_from_its_old_store(old_site, expected, local, monkeypatch):
    """CKD-EPI 2021 for a man of 50 is 74 at a creatinine of 1.2."""
    monkeypatch.setattr("nephron.runtime.logs.configure_logging", lambda *_: None)
    home = old_site.settings.home
    assert status(home)["reasons"] == expected["labfeed"]
    with Destination() as destination, listening(home, local.address, destination.port) as feed:
        resent, corrected = message("1", "2.1"), message("3", "1.2", "C", sent="20260301130000")
        assert feed.send(resent, corrected) == ["AA", "AA"]
        feed.settled()
    found = sorted((result.patient, result.status, result.value) for result in destination.taken)
    assert found == [("P1", "C", "74"), ("P2", "F", "74")]
