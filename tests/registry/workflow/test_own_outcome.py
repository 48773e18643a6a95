"""A stranger installs the plugin guide's example, and uses it by commands alone."""

import json
import math
import subprocess

import numpy as np
import polars as pl
import pytest

from nephron import (
    Estimator,
    Field,
    InvalidRequestError,
    Plugin,
    Spec,
    Target,
    UnusableVersionError,
    Version,
    conformance,
)
from nephron.contract.plugin import installed_plugins
from nephron.outcomes import Measurement
from nephron.quantities import CREATININE, HEMOGLOBIN, probability
from nephron.validation.cohort import Cohort
from tests.lab.messages import obx, oru
from tests.support import BIN, blocks, environment


def patients(size, seed):
    """AKI within three months has the risk 1 - exp(-0.05 creatinine^2)."""
    draws = np.random.default_rng(seed)
    creatinine = draws.lognormal(0.3, 0.6, size).clip(0.3, 12)
    aki = draws.exponential(0.25 / (0.05 * creatinine**2))
    death, lost = np.where(aki > 0.25, draws.exponential(1, size), 9), draws.uniform(0, 0.6, size)
    time = np.min([aki, death, lost], axis=0)
    columns = {"creatinine [mg/dL]": creatinine, "followup [d]": time * 365.25}
    return pl.DataFrame(columns | {"aki": time == aki, "death": time == death})


@pytest.mark.slow
def test_a_risk_of_its_own_is_evaluated_gated_and_written_as_fhir(tmp_path):
    (source,) = (block for block in blocks("docs/plugins.md", "python") if "outcomes=" in block)
    (info := tmp_path / "aki-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: aki\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[nephron.plugins]\naki = aki:plugin\n")
    (tmp_path / "aki.py").write_text(source)
    (tmp_path / "model.toml").write_text('name = "aki"\nplugin = "aki"\nprovenance = "Invented"')
    (tmp_path / "lab.hl7").write_text(oru(obx("2")))
    patients(300, 0).write_csv(tmp_path / "fitted.csv")
    patients(4000, 1).write_csv(tmp_path / "new.csv")
    env = environment(tmp_path / "home") | {"PYTHONPATH": str(tmp_path)}

    def nephron(command):
        arguments = [BIN / "nephron", *command.split()]
        return subprocess.run(arguments, env=env, cwd=tmp_path, capture_output=True, text=True)

    for number, rate in enumerate((0.15, 0.05), 1):
        (tmp_path / "parameters.json").write_text(json.dumps({"rate": rate}))
        assert nephron("register . --fitted-on fitted.csv").stdout == f"registered aki@{number}\n"
        done = nephron(f"evaluate aki@{number} new.csv --format json")
    (found,) = json.loads(done.stdout)["evaluations"]
    ratio = found["figures"]["observed_over_expected"]
    assert (found["patients"], ratio["low"] < 1 < ratio["high"]) == (4000, True)
    assert [table["title"] for table in found["tables"]] == ["Acting on a risk of 20% or more"]
    assert "(--override low-accuracy)" in nephron("promote aki@1 --reason no").stderr
    assert nephron("promote aki@2 --reason yes").stdout == "aki@2 is the champion\n"

    (entry,) = json.loads(nephron("score aki lab.hl7 --format fhir").stdout)["entry"]
    (prediction,) = entry["resource"]["prediction"]
    assert prediction["probabilityDecimal"] == round(100 * (1 - math.exp(-0.05 * 2**2)), 2)
    assert prediction["whenPeriod"] == {"start": "2024-03-01", "end": "2024-06-01"}


def build(parameters):
    targets = [Target(*target) for target in parameters["targets"]]
    kinds = [
        probability(f"risk_{n}", "Risk") if t.years else HEMOGLOBIN for n, t in enumerate(targets)
    ]
    outputs = [Field(kind, target=target) for kind, target in zip(kinds, targets, strict=True)]
    spec = Spec("Own", "Nobody", "None", [Field(CREATININE)], outputs, {"creatinine": "2 mg/dL"})

    def score(patients):
        level = parameters.get("top", 14) * patients["creatinine"] ** -0.2
        return {kind.name: level if kind is HEMOGLOBIN else 1 / level for kind in kinds}

    return Estimator(spec, score)


@pytest.fixture
def own(monkeypatch):
    outcome = Measurement(title="haemoglobin", quantity=HEMOGLOBIN, cuts=[10])
    monkeypatch.setitem(installed_plugins(), "own", Plugin(build, outcomes=[outcome]))
    return lambda *targets, **more: Version.create(
        "own", {"targets": targets, **more}, "simulated", ""
    )


@pytest.mark.slow
def test_a_measurement_of_its_own_is_evaluated_gated_and_recalibrated(workflow, name, own):
    draws = np.random.default_rng(0)
    creatinine = draws.lognormal(0.7, 0.6, 1000).clip(0.5, 12)
    measured = 14 * creatinine**-0.2 + draws.normal(0, 0.5, 1000)
    cohort = Cohort(
        pl.DataFrame({"creatinine [mg/dL]": creatinine, "hemoglobin [g/L]": 10 * measured})
    )
    label = f"{name}@{workflow.registry.register(name, own(['hemoglobin'], top=17))}"
    figures = workflow.evaluate(label, cohort).evaluation.figures
    assert figures["mean_error"].value == pytest.approx((17 * creatinine**-0.2 - measured).mean())
    with pytest.raises(UnusableVersionError, match=r"r squared is -.*low-accuracy"):
        workflow.promote(label, "too high")
    made = workflow.recalibrate(label, cohort)
    assert made.held_out.evaluation.figures["rmse"].value == pytest.approx(0.5, abs=0.06)
    assert workflow.promote(made.label, "recalibrated").overrides == []


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ([["stroke", 2]], "there is no outcome 'stroke'"),
        ([["krt"]], "the target krt needs its years"),
        ([["hemoglobin", 2]], "the target hemoglobin takes no years"),
        ([["krt", 2], ["krt", 2]], "two outputs have one target"),
    ],
)
def test_a_target_that_cannot_be_evaluated_fails_conformance(own, targets, message):
    (failure,) = conformance.failures("own", own(*targets))
    assert message in failure


def test_death_is_a_target_and_needs_its_columns(workflow, name, own):
    version = own(["death", 0.25])
    assert conformance.failures("own", version) == []
    label, frame = f"{name}@{workflow.registry.register(name, version)}", patients(2000, 2)
    found = workflow.evaluate(label, Cohort(frame.rename({"aki": "krt"}))).evaluation
    assert found.events == len(frame.filter("death", pl.col("followup [d]") <= 365.25 / 4))
    with pytest.raises(InvalidRequestError, match="no column for krt"):
        workflow.evaluate(label, Cohort(frame))
