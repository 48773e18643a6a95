"""A site validates PK-RRF on its own patients, recalibrates it and promotes it."""

import json
import re

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from nephron import InvalidRequestError, NotFoundError, UnusableVersionError
from nephron.rows import row_of, stack
from nephron.validation.cohort import Cohort
from nephron_gateway.core.shadow import Shadows
from nephron_registry import Catalog
from tests.support import blocks, bundled, eventually
from tests.support.cohorts import UREA_CLEARANCE, dialysis_frame

pytestmark = pytest.mark.slow

LOW_ASSAY = {"pre_error": "-25 %", "post_error": "-25 %"}


def objection(workflow, label):
    with pytest.raises(UnusableVersionError, match="is not promoted") as raised:
        workflow.promote(label, "because")
    return str(raised.value)


def test_the_research_version_is_promoted_only_on_enough_real_patients(workflow):
    model, frame = "pk-rrf-clearance", dialysis_frame(400, 1)
    with pytest.raises(NotFoundError, match="@research"):
        workflow.evaluate(model, Cohort(frame))
    workflow.evaluate(f"{model}@research", Cohort(frame, values={"simulated": "yes"}))
    assert "no evaluation on real patients" in objection(workflow, f"{model}@1")
    workflow.evaluate(f"{model}@research", Cohort(frame[:80]))
    assert "100 patients and 30 events and 30 non-events" in objection(workflow, f"{model}@1")

    evaluated = workflow.evaluate(f"{model}@research", Cohort(frame), ["vilar-2015@research"])
    assert "Opt-out decision curves" in evaluated.report
    (vilar,) = evaluated.evaluation.comparisons
    both = frame.filter(pl.col("b2m_pre [mg/L]").is_between(5, 38.16))
    expected = roc_auc_score(both[UREA_CLEARANCE] >= 2, -both["b2m_pre [mg/L]"])
    assert {name: f.value for name, f in vilar.theirs.items()} == {
        "auc": pytest.approx(expected, abs=0.005)
    }
    assert workflow.promote(f"{model}@1", "validated here").overrides == []


def test_a_version_that_overstates_function_must_be_recalibrated_first(workflow):
    first, second = (
        Cohort(dialysis_frame(n, seed, **LOW_ASSAY)) for n, seed in ((120, 2), (400, 3))
    )
    workflow.evaluate("pk-rrf@research", first)
    assert "observed / expected is 0." in objection(workflow, "pk-rrf@1")

    made = workflow.recalibrate("pk-rrf@research", first)
    assert made.held_out is None
    assert re.search("leave-one-out.*Opt-out decision curves", made.report, re.DOTALL)
    with pytest.raises(InvalidRequestError, match="was fitted on them"):
        workflow.evaluate(made.label, first)
    assert workflow.evaluate(made.label, second).evaluation.left_out == {}
    assert workflow.promote(made.label, "recalibrated").overrides == []

    workflow.registry.set_alias("pk-rrf", "challenger", "1")
    catalog = Catalog(workflow.registry, "test")
    champion, shadows = catalog.refresh().resolve("pk-rrf"), Shadows(catalog, share=1)
    # The challenger puts only the middle patient on the other side of 2 mL/min.
    rows = [row_of({"b2m_pre": f"{level} mg/L", "sessions_per_week": 3}) for level in (10, 16, 30)]
    shadows.offer_batch(champion, stack(rows), 3)
    (tally,) = eventually(lambda: [t for t in shadows.tallies() if t.compared == 3])
    assert (tally.output, tally.compared, tally.changed_category) == ("urea_clearance", 3, 1)


def test_a_scored_file_does_not_pass_for_measurements(workflow):
    frame = dialysis_frame(200).filter(pl.col("b2m_pre [mg/L]").is_between(8, 80))
    version = bundled("pk-rrf").load()
    rows = [
        {"b2m_pre": (level, "mg/L"), "sessions_per_week": ("3", "")}
        for level in frame["b2m_pre [mg/L]"]
    ]
    own = [row["urea_clearance"][0] for row in version.score_rows(rows, {})]
    scored = Cohort(frame.with_columns(pl.Series(UREA_CLEARANCE, own).round(1)))
    with pytest.raises(InvalidRequestError, match="own estimate"):
        workflow.evaluate("pk-rrf@1", scored)


def test_both_equations_are_compared_on_a_file_without_the_dialysers_clearance(workflow):
    table = workflow.compare("pk-rrf", Cohort(dialysis_frame(800)))
    assert [row[0] for row in table.rows] == ["basic", "clearance"]
    aucs = table.to_frame().query("statistic == 'auc'")["value"]
    shown = [row[table.headers.index("AUC")] for row in table.rows]
    assert [f"{auc:.3f}" for auc in aucs] == shown
    assert all(auc in text for auc in shown for text in (repr(table), table._repr_html_()))
    assert all(title.endswith("(urea_clearance)") for title in table.plots() or [""])


def test_a_site_registers_and_recalibrates_a_power_law_as_the_docs_say(workflow, tmp_path):
    (manifest,), (parameters,) = (blocks("docs/pk-rrf.md", kind) for kind in ("toml", "json"))
    (tmp_path / "model.toml").write_text(manifest)
    (tmp_path / "parameters.json").write_text(parameters)
    label, frame = workflow.register(tmp_path), dialysis_frame(500)
    given = json.loads(parameters)
    error = given["scale"] * frame["b2m_pre [mg/L]"] ** given["power"] - frame[UREA_CLEARANCE]
    scored = frame["b2m_pre [mg/L]"].is_between(*given["supported"])
    scored = scored & (error + frame[UREA_CLEARANCE] <= 30)

    cohort = Cohort(frame, values={"sex": "F"})
    figures = workflow.evaluate(label, cohort).evaluation.figures
    assert figures["rmse"].value == pytest.approx(np.sqrt((error.filter(scored) ** 2).mean()))
    assert figures["median_error"].value == pytest.approx(error.filter(scored).median())
    before, after = workflow.recalibrate(label, cohort, holdout=0).cross_validated.values()
    assert abs(after["mean_error"]) < 0.05 < abs(before["mean_error"])
    with pytest.raises(InvalidRequestError, match="only ranks patients"):
        workflow.recalibrate("vilar-2015@research", cohort)
