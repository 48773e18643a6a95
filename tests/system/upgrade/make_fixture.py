"""Writes b93ea64.tar.xz: what a site stored with that release, for invented patients.

Run it in a checkout of commit b93ea64, with that checkout's Python:

    .venv/bin/python -B PATH/TO/make_fixture.py

The archive holds a home with its audit log and listener's store, a backup, and `expected.json`,
which is what that release said of them. The registry's database is SQL text, with {HOME} for the
home's path. Plots are left out, for their size.
"""

import io
import json
import os
import re
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

os.environ["LOGNAME"] = "alice"
sys.path.insert(0, str(Path.cwd()))  # that checkout's tests

from nephron import NephronError, Version
from nephron.engine.golden import invent_patients
from nephron.rows import plain, row_of
from nephron.runtime.settings import Settings
from nephron.validation.cohort import Cohort
from nephron_gateway.admission.audit_search import search
from nephron_registry import Catalog, workflow
from nephron_registry.history import Event
from nephron_registry.promotion.evaluation_store import recorded
from nephron_registry.storage.backup import back_up
from nephron_registry.storage.fingerprints import Fingerprints
from tests.services.labfeed import support as labfeed
from tests.support import MAN_WITH_CKD, ROOT, WOMAN, Running, bundled, eventually
from tests.support.cohorts import gfr_frame, risk_frame

ARCHIVE = Path(__file__).absolute().with_name("b93ea64.tar.xz")

workflow.plots = lambda *_: {}
workflow.cross_validation = lambda *_: []


def develop(site, folder):
    """`local-gfr` is promoted twice and rolled back. `good-kfre` is true, and `bad-kfre` is not."""
    registry = site.registry
    registry.register_bundled()
    gfr_frame(400, 1).write_csv(folder / "gfr.csv")
    risk_frame(1200, 2, odds_ratio=2).write_csv(folder / "risk.csv")
    gfr, risk = Cohort(folder / "gfr.csv"), Cohort(folder / "risk.csv")

    for seed in (1, 2):
        made = site.recalibrate("ckd-epi-2021-cr", gfr, "local-gfr", seed=seed, holdout=0.4)
        site.promote(made.label, f"seed {seed}", ["worse-than-champion", "narrower"])
    site.rollback("local-gfr", "the second was no better")
    registry.set_alias("local-gfr", "challenger", "2")
    site.train("ann-gfr", gfr, "local-ann")
    site.evaluate("ckd-epi-2021-cr", gfr)
    made = site.recalibrate("kfre-4", risk, "local-kfre", horizon=2, holdout=0.4)
    site.promote(made.label, "our patients do worse", ["few-patients"])

    for name, hazard in {"good-kfre": 1, "bad-kfre": 5}.items():
        parameters = dict(bundled("kfre-4").parameters)
        parameters["survival"] = {
            horizon: {region: survival**hazard for region, survival in baselines.items()}
            for horizon, baselines in parameters["survival"].items()
        }
        registry.register(name, Version.create("equations", parameters, "imported", "An example"))
        site.evaluate(f"{name}@1", Cohort(risk_frame(2000, 3)), horizon=2)


def promote_with_a_fast_clock(registry):
    """Promotes `fast-clock` from 1 to 4, and 2 with a clock that is ten minutes fast."""
    for number in "1234":
        parameters = bundled("mdrd").parameters | {"scale": 170 + int(number)}
        version = Version.create("equations", parameters, "imported", "An example")
        registry.register("fast-clock", version)
        registry.notice_moves(["fast-clock"])
        when = datetime.now(UTC) + timedelta(minutes=10 * (number == "2"))
        registry.set_champion(
            "fast-clock", Event("promoted", number, version.digest, "new", when=when)
        )


def register_a_stray_key(registry):
    """That release ignored the key."""
    parameters = bundled("mdrd").parameters | {"comment": "checked in 2026"}
    registry.register("stray-key", Version.create("equations", parameters, "imported", "Typed in"))


def serve(home):
    """Leaves audit records, a result that was delivered, and one that waits."""
    with Running(home, "up", "--port", 0) as gateway:
        gateway.client.score("ckd-epi-2021-cr", request_id="specimen-1", **WOMAN)
        gateway.client.score("kfre-4", **MAN_WITH_CKD)
        with (
            labfeed.Destination() as destination,
            labfeed.listening(home, gateway.address, destination.port) as feed,
        ):
            feed.send(labfeed.message("1", "2.1"))
            feed.settled()
            destination.answer = lambda _: None
            feed.send(labfeed.message("2", "1.2", patient="P2"))
            eventually(lambda: feed.count("results", "waiting"))


def answers(model):
    """For the example, and for patients other than the golden cases. A refusal is its reason."""
    patients = list(islice(invent_patients(model.scorer.spec), 1000))
    for inputs, options in patients[:1] + patients[-(1 if model.scorer.spec.slow else 8) :]:
        try:
            (found,) = model.scorer.score_rows([row_of(inputs)], row_of(options))
        except NephronError:
            continue
        outputs = plain(found) if isinstance(found, dict) else str(found.reason)
        yield {"inputs": inputs, "options": options, "outputs": outputs}


def describe(registry):
    store, routes = registry.store, Catalog(registry, "command").refresh()
    versions = {
        entry.label: {
            "digest": entry.digest,
            "aliases": entry.aliases,
            "answers": list(answers(routes.resolve(entry.label))),
            "evaluations": [asdict(found) for found in recorded(store, entry.digest)],
            "fitted": Fingerprints(store).of(entry.digest).total(),
        }
        for entry in routes.entries
    }
    names = {entry.name for entry in routes.entries}
    return {
        "versions": versions,
        "history": {name: [e.to_json() for e in registry.history(name)] for name in sorted(names)},
        "audit": list(search(registry.settings)),
        "labfeed": labfeed.status(registry.settings.home)["reasons"],
    }


def forget_paths(home):
    """MLflow notes where it copied a pyfunc's files from, and never reads that again."""
    for path in home.rglob("MLmodel"):
        path.write_text(re.sub(r"(uri|model_code_path): /.*/", r"\1: /", path.read_text()))


def pack(folder, home):
    with closing(sqlite3.connect(home / "mlflow.db")) as database:
        dump = "\n".join(database.iterdump())
    (folder / "mlflow.sql").write_text(dump.replace(str(home), "{HOME}").replace(str(folder), ""))
    skipped = ("mlflow.db", "log-*", "*lock", "labfeed.toml")
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and not any(map(path.match, skipped)):
                content = path.read_bytes()
                assert not any(os.fsencode(own) in content for own in (folder, ROOT)), path
                member = tarfile.TarInfo(str(path.relative_to(folder)))
                member.size, member.mode = len(content), path.stat().st_mode
                archive.addfile(member, io.BytesIO(content))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (home := (folder := Path(scratch)) / "home").mkdir()
        os.chdir(folder)  # or MLflow would copy the checkout's uv.lock into each version
        site = workflow.Workflow(Settings(home=home))
        develop(site, folder)
        promote_with_a_fast_clock(site.registry)
        register_a_stray_key(site.registry)
        serve(home)
        (folder / "expected.json").write_text(json.dumps(describe(site.registry)))
        forget_paths(home)
        back_up(site.registry.store, folder / "backup.zip")
        pack(folder, home)
