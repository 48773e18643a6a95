"""risk_low and risk_high, against the risks that supplying missing values really gives."""

from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from benchmarks.progres_peer import header, invent_cohort
from nephron import Category, Version
from nephron.rows import plain, row_of
from nephron_progres_ckd.variables import CUTS, DIABETES_KINDS, KINDS
from tests.plugins.progres_ckd.test_inference import answers
from tests.support import bundled, score

RELEASED = Path(__file__).parent / "released"
MAN = {"setting": "primary-care", "age": 60, "sex": "M", "egfr": "22 mL/min/1.73m2"}
DIABETES = ["diabetes", "diabetic_kidney_disease", *DIABETES_KINDS]


def values_of(name):
    """One for each bin."""
    if name == "pcr":
        return ["20 mg/g", "500 mg/g", "9000 mg/g"]
    if isinstance(kind := KINDS[name], Category):
        return list(kind.values)
    return [f"{value} {kind.unit}" for value in (0.9 * CUTS[name][0], *CUTS[name])]


def slack(version, patient, names):
    """Scores every way to give or withhold `names`, and checks each against all that add to it.

    Returns by how much the bounds ever exceed the extremes that can be reached.
    """
    choices = [[None, *values_of(name)] for name in names]
    rows = [row_of(patient | dict(zip(names, given, strict=True))) for given in product(*choices)]
    scored = (plain(o) if isinstance(o, dict) else {} for o in version.load().score_rows(rows, {}))
    found = [[o.get(name, np.nan) for name in ("risk_low", "risk", "risk_high")] for o in scored]
    low, risk, high = np.transpose(found).reshape(3, *map(len, choices))
    assert np.isnan(risk).mean() < 0.5
    least, most = risk.copy(), risk.copy()
    for axis in range(len(names)):  # a withheld value reaches whatever a given one does
        np.moveaxis(least, axis, 0)[0] = np.fmin.reduce(least, axis)
        np.moveaxis(most, axis, 0)[0] = np.fmax.reduce(most, axis)
    gaps = np.array([least - low, high - most])
    assert np.nanmin(gaps) >= -1e-12
    return np.nanmax(gaps)


def network_of(names, seed):
    """Random tables, with far larger shifts for missing values than a fit gives."""
    draws, nodes = np.random.default_rng(seed), {}
    for name in ("egfr", *names):
        event, none = draws.dirichlet(np.full(len(values_of(name)), 3), 2).tolist()
        nodes[name] = {"cuts": CUTS.get(name, []), "given_event": event, "given_none": none}
    missing = {name: draws.normal(0, 0.5, 2).tolist() for name in names}
    calibration = {"intercept": 0.3, "log_slope": -0.2, "missing": missing}
    calibration["powers"] = {name: draws.lognormal(0, 0.5) for name in names}
    network = {"prior": 0.2, "egfr": [5, 60], "nodes": nodes, "calibration": calibration}
    parameters = {"months": 24, "summary": "latest", "bounds": "any-supplied"}
    return Version.create(
        "progres-ckd", parameters | {"networks": {"any": network}}, "imported", ""
    )


@pytest.mark.parametrize("egfr", [12, 22, 50])
def test_every_primary_care_patient(egfr):
    names = list(bundled("progres-ckd-24").parameters["networks"]["primary-care"]["nodes"])
    patient = {"setting": "primary-care", "egfr": f"{egfr} mL/min/1.73m2"}
    assert slack(bundled("progres-ckd-24"), patient, [n for n in names if n != "egfr"]) < 0.05


@pytest.mark.parametrize("model", ["progres-ckd-24", "progres-ckd-6"])
@pytest.mark.parametrize("setting", ["primary-care", "kidney-clinic"])
def test_related_inputs_of_the_bundled_versions(model, setting):
    slack(bundled(model), MAN | {"setting": setting}, ["acr", "pcr", *DIABETES])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("nodes", "inputs"),
    [
        (["sex", "smoking", "albumin", "dementia"], ["sex", "smoking", "albumin", "dementia"]),
        (["acr", "sex"], ["acr", "pcr", "sex"]),
        (["diabetes"], DIABETES),
        (DIABETES[1:], DIABETES),
    ],
)
def test_any_network(nodes, inputs, seed):
    slack(network_of(nodes, seed), {"egfr": MAN["egfr"]}, inputs)


@pytest.mark.slow
def test_a_trained_network_of_34_variables(trained):
    complete = invent_cohort(1000, 3, missing=0).with_columns(diabetes=pl.lit("yes"))
    luck = {name: np.random.default_rng(i).random(1000) for i, name in enumerate(KINDS)}

    def known(share):
        shown = (pl.when(luck[n] < share).then(header(n)) for n in KINDS if n != "egfr")
        return answers(trained, complete.with_columns(shown))

    stages = [known(share) for share in (0, 0.5, 0.9, 0.97, 1)]
    for number, stage in enumerate(stages):
        for before, *later in zip(stage, *stages[number + 1 :], strict=True):
            assert all(
                before["risk_low"] - 1e-12 <= after["risk"] <= before["risk_high"] + 1e-12
                for after in later
            )


def test_with_nothing_missing_the_bounds_are_the_risk():
    flags = {"diabetes": "no", "hypertension": "yes", "heart_failure": "no"}
    found = score("progres-ckd-24", **MAN, acr="100 mg/mmol", **flags)
    assert [found["risk_low"], found["risk_high"]] == pytest.approx([found["risk"]] * 2, rel=1e-12)


def test_a_released_version_keeps_its_answers_and_says_what_they_are():
    old, patient = Version.read(RELEASED / "progres-ckd-24.json"), MAN | {"acr": "100 mg/mmol"}
    assert score(old, **patient)["risk_high"] == pytest.approx(0.138, abs=5e-4)
    assert score(old, **patient, diabetes="no")["risk"] == pytest.approx(0.151, abs=5e-4)
    for path in RELEASED.glob("*.json"):
        notes = " ".join(Version.read(path).load().spec.notes)  # which replays its golden cases
        assert "a patient who lives" in notes
        assert "the risk may fall outside" in notes
