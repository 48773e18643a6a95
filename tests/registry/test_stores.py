"""The stores that `tracking_uri` can name, and text that only some of them take."""

import json
import os
import secrets
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import zipfile
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import httpx
import psycopg2
import pytest
from sqlalchemy import create_engine, event

from nephron import InvalidRequestError, NephronError, UnavailableError, Version
from nephron_registry import Catalog
from nephron_registry import registry as registry_module
from nephron_registry.history import Event
from nephron_registry.promotion import champions
from nephron_registry.promotion.evaluation_store import record_training
from nephron_registry.storage.backup import back_up
from nephron_registry.storage.restoring import restore
from nephron_registry.workflow import Workflow
from nephron_serving.ports import free_port
from tests.support import Running, bundled, eventually, mlflow_of, open_registry, set_champion, toy
from tests.support.cohorts import gfr_cohort
from tests.system.deploy.stack import NOBODY, postgres_programs

LONG = "Fitted at the Hôpital\0 Nord. " * 400


@pytest.fixture(autouse=True)
def _nothing_bundled(monkeypatch):
    monkeypatch.setattr(registry_module, "bundled_versions", lambda: iter(()))


@pytest.fixture(scope="module")
def postgres():
    """The URI of a PostgreSQL server, without a database."""
    folder, port = Path(tempfile.mkdtemp(prefix="nephron-")), free_port("127.0.0.1")
    programs, user = postgres_programs(folder) / "bin", {"cwd": folder}
    (folder / "password").write_text(password := secrets.token_hex(16))
    if os.getuid() == 0:
        os.chown(folder, NOBODY, NOBODY)
        user |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    create = "data --no-sync -U nephron -E UTF8 --locale C -A scram-sha-256 --pwfile password"
    subprocess.run([programs / "initdb", *create.split()], check=True, **user)
    options = f"-D data -F -h 127.0.0.1 -p {port} -c unix_socket_directories="
    uri = f"postgresql://nephron:{password}@127.0.0.1:{port}"

    def is_ready():
        with suppress(psycopg2.OperationalError), closing(psycopg2.connect(f"{uri}/postgres")):
            return True

    with subprocess.Popen([programs / "postgres", *options.split()], **user) as server:
        try:
            eventually(is_ready, 60)
            yield uri
        finally:
            server.send_signal(signal.SIGQUIT)
    shutil.rmtree(folder)


@pytest.fixture
def on_postgres(postgres, tmp_path):
    with closing(psycopg2.connect(f"{postgres}/postgres")) as connection:
        connection.autocommit = True
        connection.cursor().execute(f"CREATE DATABASE {(name := f'd{secrets.token_hex(4)}')}")
    return open_registry(tmp_path / "home", tracking_uri=f"{postgres}/{name}")


@pytest.mark.slow
def test_commands_and_the_pages_share_a_postgresql_database(on_postgres):
    home, uri = on_postgres.settings.home, on_postgres.settings.tracking_uri
    with Running(home, "ui", "--port", 0, "--no-browser", tracking_uri=uri) as ui:
        set_champion(on_postgres, "m", toy(1))
        page = f"{ui.printed('MLflow on')}/api/2.0/mlflow/registered-models/get?name=m"
        assert httpx.get(page, trust_env=False).json()["registered_model"]["aliases"]
    other = open_registry(home / "other", tracking_uri=uri.replace("postgresql", "postgres", 1))
    routes = Catalog(other, "test").refresh()
    assert (routes.resolve("m").version, routes.resolve("mdrd").version) == (
        toy(1),
        bundled("mdrd"),
    )


@pytest.mark.slow
def test_long_and_odd_text_is_registered_evaluated_and_promoted(on_postgres, monkeypatch):
    monkeypatch.setenv("LOGNAME", "someone\udcff" * 40)
    registry = on_postgres
    version = replace(bundled("ckd-epi-2021-cr"), evidence=toy(1).evidence, provenance=LONG)
    registry.register("m", version)
    assert registry.fetch(registry.entries()[0]).provenance == LONG
    record_training(registry.store, "m@1", {"columns [all]": LONG})
    workflow = Workflow(registry.settings)
    workflow.evaluate("m@1", gfr_cohort(200, 1), origin=f"Lyon\udce9 {LONG}")
    assert workflow.evaluations("m@1")[0].origin.count("Nord") == 400

    overrides = [f"objection-{n}: {chr(34) * 350}" for n in range(11)]
    registry.set_champion(
        "m", Event("promoted", "1", version.digest, reason := "\\" * 1000, overrides)
    )
    champions.retire(registry, "m", "\0\x1b\udcff" * 333 + " " * 9000)
    promoted, retired = registry.history("m")
    assert (promoted.reason, retired.reason) == (reason, "\N{REPLACEMENT CHARACTER}" * 999)
    assert [text.partition(":")[0] for text in promoted.overrides] == [
        f"objection-{n}" for n in range(11)
    ]
    with pytest.raises(InvalidRequestError, match="not UTF-8"):
        registry.register("m", Version.create("toy", {"scale": 1}, "imported", "caf\udce9.csv"))


def edited(backup, change):
    with (
        zipfile.ZipFile(backup) as old,
        zipfile.ZipFile(path := backup.with_stem("new"), "w") as new,
    ):
        change(index := json.loads(old.read("index.json")))
        for name in old.namelist():
            new.writestr(name, json.dumps(index) if name == "index.json" else old.read(name))
    return path


@pytest.mark.slow
def test_a_backup_from_sqlite_restores_whole_or_clears_nothing(on_postgres, tmp_path):
    version = Version.create("toy", {"scale": 1}, "imported", LONG)
    set_champion(source := open_registry(tmp_path / "source"), "m", version)
    back_up(source.store, backup := tmp_path / "backup.zip")
    set_champion(on_postgres, "m", toy(9))
    before = on_postgres.entries(), on_postgres.history("m")

    for spoil in (
        lambda index: index["models"]["m"]["aliases"].update({"a" * 300: "1"}),
        lambda index: index["runs"][-1]["tags"].update({"nephron.inputs": LONG}),
        lambda index: index["runs"][-1].update(start=2**70),
    ):
        with pytest.raises(InvalidRequestError):
            restore(on_postgres.store, edited(backup, spoil), True, print)
        assert (on_postgres.entries(), on_postgres.history("m")) == before
        assert [model.name for model in on_postgres.store.all_models()] == ["m"]

    def lengthen(index):  # as SQLite holds it after an earlier release, or edits in MLflow's pages
        for described in (model := index["models"]["m"], model["versions"]["1"]):
            described.update(description=LONG, tags=described["tags"] | {"note": LONG})
        for run in index["runs"]:
            run["params"]["file"] = LONG
            run["tags"] |= {"mlflow.note.content": LONG, "mlflow.runName": LONG}
            if written := run["tags"].get("nephron.event"):
                run["tags"]["nephron.event"] = json.dumps(
                    json.loads(written) | {"overrides": [LONG]}
                )

    assert not restore(on_postgres.store, edited(backup, lengthen), True, print).damaged
    assert Catalog(on_postgres, "test").refresh().resolve("m").version == version
    assert [event.reason for event in on_postgres.history("m")] == ["a test"]


@pytest.mark.parametrize(
    ("uri", "need"),
    [
        ("databricks", "Databricks, Unity Catalog and plain folders are not supported"),
        ("databricks-uc://profile", "are not supported"),
        ("./mlruns", "needs an MLflow server"),
        ("mysql+mariadbconnector://me:hunter2@127.0.0.1:{}/m", "needs a Python package.*mariadb"),
        ("postgresql://me:hunter2/@127.0.0.1:{}/m", "Connection refused"),
        ("postgresql://127.0.0.1:{}/m?password=hunter2", "Connection refused"),
    ],
)
def test_a_registry_that_cannot_be_used_says_what_it_needs(tmp_path, uri, need):
    with pytest.raises(NephronError, match=need) as raised:
        open_registry(tmp_path, tracking_uri=uri.format(free_port("127.0.0.1"))).entries()
    assert "hunter2" not in str(raised.value)


@pytest.mark.slow
def test_files_in_s3_say_what_they_need(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    (registry := open_registry(tmp_path)).entries()
    mlflow_of(registry).create_experiment("nephron", "s3://bucket/models")
    with pytest.raises(UnavailableError, match=r"s3://bucket/models.*`pip install boto3`"):
        registry.register("m", toy(1))
    assert registry.entries() == []
    (run,) = registry.store.runs("nephron")
    with pytest.raises(UnavailableError, match="`pip install boto3`"):
        registry.store.read_json(run, "model/artifacts/version.json")


@pytest.mark.slow
def test_a_poll_reads_no_other_teams_models(tmp_path):
    from mlflow.store.model_registry.dbmodels.models import SqlModelVersion, SqlRegisteredModel

    def note(row, _):
        loaded.add(row.name)

    set_champion(
        registry := open_registry(tmp_path, tracking_uri=f"sqlite:///{tmp_path}/m.db"), "m", toy(1)
    )
    with closing(sqlite3.connect(tmp_path / "m.db")) as database, database:
        names = [(f"theirs-{n}",) for n in range(50)]
        database.executemany("INSERT INTO registered_models (name) VALUES (?)", names)
        insert = "INSERT INTO model_versions (name, version, current_stage) VALUES (?, 1, 'None')"
        database.executemany(insert, names)
    loaded = set()
    for table in (SqlModelVersion, SqlRegisteredModel):
        event.listen(table, "load", note)
    try:
        assert Catalog(registry, "test", keeps_history=True).refresh().resolve("m").label == "m@1"
    finally:
        for table in (SqlModelVersion, SqlRegisteredModel):
            event.remove(table, "load", note)
    assert loaded == {"m"}


def test_a_programs_own_databases_are_left_alone(tmp_path):
    import nephron_registry.storage.client_factory  # noqa: F401

    engine = create_engine(f"sqlite:///{tmp_path}/own.db")
    with engine.connect() as connection:
        assert not connection.info
        assert not engine.pool.dispatch.checkout
