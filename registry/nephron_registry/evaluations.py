"""Evaluations in MLflow: figures, plots and the report for people, and a summary for the gate."""

import json
import math
import tempfile
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlflow.entities import Metric, Param

from nephron.statistics import Figure
from nephron_registry.gate import Recorded, Rival
from nephron_registry.store import VERSIONS, Store

if TYPE_CHECKING:
    from nephron.validation.evaluation import Evaluation

_SUMMARY = "evaluation.json"


def record_training(store: Store, label: str, settings: Mapping[str, Any]) -> str:
    """Returns the version's own run, where its held-out evaluation belongs too."""
    with store.mlflow() as client:
        run = client.get_model_version(*label.split("@")).run_id or ""
        known = client.get_run(run).data.params
        client.log_batch(
            run, params=[Param(k, str(v)) for k, v in settings.items() if k not in known]
        )
    return run


def record_evaluation(
    store: Store,
    evaluation: "Evaluation",
    report: str,
    pictures: Mapping[str, bytes],
    run: str = "",
) -> None:
    from nephron.validation.summary import headline

    summary = Recorded(
        headline(evaluation),
        evaluation.simulated,
        evaluation.patients,
        evaluation.events,
        sum(evaluation.refused.values()),
        evaluation.figures,
        {
            c.digest: Rival(sum(c.refused.values()), c.theirs, c.difference)
            for c in evaluation.comparisons
        },
        target=evaluation.target.name,
    )
    if not run:
        with store.run(
            VERSIONS, f"{evaluation.label}: evaluation", {"mlflow.note.content": summary.headline}
        ) as new:
            run = new.info.run_id
    figures = {name: figure.value for name, figure in evaluation.figures.items()}
    figures |= {"patients": evaluation.patients, "refused": summary.refused}
    files = {f"plots/{title.replace(' ', '-').lower()}.png": png for title, png in pictures.items()}
    files |= {"report.html": report.encode(), _SUMMARY: json.dumps(asdict(summary)).encode()}
    with store.mlflow() as client, tempfile.TemporaryDirectory() as folder:
        Path(folder, "plots").mkdir()
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        store.put(run, folder)
        now = int(time.time() * 1000)
        client.log_batch(
            run, [Metric(k, v, now, 0) for k, v in figures.items() if math.isfinite(v)]
        )
        client.set_tag(run, "nephron.data", evaluation.data)
        client.set_model_version_tag(
            *evaluation.label.split("@"), "latest evaluation", summary.headline
        )  # type: ignore[call-arg]
        client.set_tag(run, "nephron.evaluated", evaluation.digest)  # last: now it counts


def recorded(store: Store, digest: str) -> list[Recorded]:
    found = []
    for run in store.runs(VERSIONS, "nephron.evaluated", digest):
        stored = store.read_json(run, _SUMMARY)
        stored["figures"] = _figures(stored["figures"])
        stored["rivals"] = {
            digest: Rival(
                rival["refused"], _figures(rival["figures"]), _figures(rival["difference"])
            )
            for digest, rival in stored["rivals"].items()
        }
        found.append(Recorded(**stored | {"withdrawn": run.info.lifecycle_stage == "deleted"}))
    return found


def _figures(stored: Mapping[str, Any]) -> dict[str, Figure]:
    return {name: Figure(**figure) for name, figure in stored.items()}
