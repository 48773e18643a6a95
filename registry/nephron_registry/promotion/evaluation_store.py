"""Evaluations in MLflow: figures, plots and the report for people, and a summary for the gate."""

import json
import math
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from nephron.engine.version import Evidence, Version
from nephron.outcomes.outcome import Performance
from nephron_registry.promotion.gate import SUPERSEDED, Recorded, Rival
from nephron_registry.storage.store import FINGERPRINTS, VERSIONS, Store
from nephron_registry.storage.text_limits import MAX_MODEL_TAG, MAX_NAME, MAX_PARAM, fit_text

if TYPE_CHECKING:
    from nephron.validation.evaluation import Evaluation
    from nephron.validation.report import Evaluated, ReportPart

FORMAT = 2
_SUMMARY = "evaluation.json"
_NOTE, _LATEST = "mlflow.note.content", "latest evaluation"
_OLD_HEADLINE = re.compile(r"AUC \S+ \([^)]*\) on .* events")


def record_training(store: Store, label: str, settings: Mapping[str, Any]) -> str:
    """Logs a fit's settings in its version's run, and returns the run's id."""
    from mlflow.entities import Param

    with store.mlflow() as client:
        run = store.run_of(*label.split("@"))
        known = client.get_run(run).data.params
        params = {_key(k): fit_text(str(v), MAX_PARAM) for k, v in settings.items()}
        client.log_batch(run, params=[Param(k, v) for k, v in params.items() if k not in known])
    return run


def record_evaluation(
    store: Store, evaluated: "Evaluated", parts: Sequence["ReportPart"], run: str = ""
) -> None:
    """Stores an evaluation in `run`, or a new one. `parts` has each target's pictures."""
    from mlflow.entities import Metric

    model, summaries = evaluated.model, [_summary(evaluated, e) for e in evaluated.evaluations]
    headline = fit_text("; ".join(summary.headline for summary in summaries), MAX_MODEL_TAG)
    if not run:
        with store.run(VERSIONS, f"{model.label}: evaluation", {_NOTE: headline}) as new:
            run = new.info.run_id
    stored = {"format": FORMAT, "evaluations": list(map(asdict, summaries))}
    files = {"report.html": evaluated.report.encode(errors="replace")}
    files[_SUMMARY] = json.dumps(stored).encode()
    metrics = _metrics(summaries[0], "")
    for summary, part in zip(summaries, parts, strict=True):
        prefix = f"{_slug(str(summary.target))}." if len(summaries) > 1 else ""
        metrics |= _metrics(summary, prefix)
        files |= {f"plots/{prefix}{_slug(title)}.png": png for title, png in part.pictures.items()}
    with store.mlflow() as client, tempfile.TemporaryDirectory() as folder:
        Path(folder, "plots").mkdir()
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        store.put(run, folder)
        now = int(time.time() * 1000)
        client.log_batch(run, [Metric(name, value, now, 0) for name, value in metrics.items()])
        client.set_tag(run, "nephron.data", evaluated.evaluation.data)
        client.set_model_version_tag(model.name, model.number, _LATEST, headline)
        client.set_tag(run, "nephron.evaluated", model.version.digest)  # last: now it counts


def recorded(store: Store, version: Version) -> list[Recorded]:
    """Every evaluation of the version, in any format, the withdrawn and superseded too."""
    found = []
    for run in store.runs(VERSIONS, "nephron.evaluated", version.digest):
        stored = store.read_json(run, _SUMMARY)
        if "format" not in stored:
            day = date.fromtimestamp(run.info.start_time / 1000).isoformat()
            stored = {"evaluations": [_from_format_1(stored | {"day": day}, store, version)]}
        withdrawn = run.info.lifecycle_stage == "deleted"
        found += [each | {"withdrawn": withdrawn} for each in stored["evaluations"]]
    return TypeAdapter(list[Recorded]).validate_python(found)


def mark_superseded(store: Store) -> None:
    """Marks each risk evaluation of format 1 as superseded, for readers of MLflow's pages."""
    old = [run for run in store.runs(VERSIONS) if "kaplan_meier" in run.data.metrics]
    with store.mlflow() as client:
        for run in (run for run in old if SUPERSEDED not in run.data.tags.get(_NOTE, "")):
            query = f"tags.`nephron.digest` = '{run.data.tags.get('nephron.evaluated')}'"
            for version in client.search_model_versions(query):
                if _OLD_HEADLINE.fullmatch(latest := version.tags.get(_LATEST, "")):
                    marked = f"{SUPERSEDED}: {latest}"
                    client.set_model_version_tag(version.name, version.version, _LATEST, marked)
            if run.info.lifecycle_stage != "deleted":  # MLflow takes no tag on those
                note = f"{run.data.tags.get(_NOTE, '')}\n\nThis evaluation is {SUPERSEDED}."
                client.set_tag(run.info.run_id, _NOTE, note)


def _summary(evaluated: "Evaluated", evaluation: "Evaluation") -> Recorded:
    """What the gate needs of an evaluation. With several targets, each headline names its own."""
    prefix = f"for {evaluation.outcome}, " if len(evaluated.model.scorer.spec.targets) > 1 else ""

    def titled(result: Performance) -> dict[str, Any]:
        own = {name: getattr(result, name) for name in Performance.__annotations__}
        return own | {"headline": prefix + result.headline}

    return Recorded(
        **titled(evaluation),
        target=evaluation.target,
        day=evaluated.day.isoformat(),
        origin=fit_text(evaluated.origin),
        simulated=evaluation.simulated,
        unseen=evaluated.unseen,
        refused=sum(evaluation.refused.values()),
        rivals={
            c.digest: Rival(sum(c.refused.values()), c.theirs, c.difference, c.published)
            for c in evaluation.comparisons
        },
        strata={name: Performance(**titled(result)) for name, result in evaluation.strata.items()},
    )


def _metrics(summary: Recorded, prefix: str) -> dict[str, float]:
    found = {name: figure.value for name, figure in summary.figures.items()}
    found |= {"patients": summary.patients, "refused": summary.refused}
    return {_key(prefix + name): value for name, value in found.items() if math.isfinite(value)}


def _key(name: str) -> str:
    """The name as MLflow takes it for a metric or a parameter."""
    return re.sub(r"[^\w. -]", "_", name)[:MAX_NAME]


def _slug(title: str) -> str:
    return re.sub(r"[^\w.]+", "-", title.lower())


def _from_format_1(old: dict[str, Any], store: Store, version: Version) -> dict[str, Any]:
    """Upgrades a summary of format 1, which has one target, no horizon and at first no name."""
    name = old.get("target") or ("krt" if "auc" in old["figures"] else "mgfr")
    hashed = bool(store.runs(FINGERPRINTS, "nephron.fitted", version.digest))
    evidence = version.evidence
    new = {
        "target": {"name": name},
        "non_events": old["patients"] - old["events"],
        "origin": "",
        "unseen": evidence is not Evidence.IMPORTED and (hashed or evidence is not Evidence.REFIT),
        "rivals": {d: r | {"published": _is_published(store, d)} for d, r in old["rivals"].items()},
        "strata": {},
        "superseded": name == "krt",
    }
    return old | new


def _is_published(store: Store, digest: str) -> bool:
    runs = store.runs(VERSIONS, "nephron.digest", digest)
    return any(run.data.tags.get("nephron.evidence") == Evidence.PUBLISHED for run in runs)
