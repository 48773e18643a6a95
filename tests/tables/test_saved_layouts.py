"""Layouts saved as TOML."""

import json
from datetime import date

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import nephron
from nephron import InvalidRequestError, Target
from nephron.tables.layout import Layout
from nephron.validation.cohort import Cohort
from nephron_cli.main import main
from tests.support import blocks

EPI, EGFR = "ckd-epi-2021-cr", "egfr [mL/min/{1.73_m2}]"
(DOCUMENTED,) = blocks("docs/tables.md", "toml")
PATIENTS = pl.DataFrame({"age": 60, "sex": 2, "SCr": [106, 999], "Other": "1,199"})


@pytest.fixture
def saved(home, tmp_path, monkeypatch):
    monkeypatch.setenv("NEPHRON_HOME", str(home))
    monkeypatch.chdir(tmp_path)

    def save(text=DOCUMENTED):
        (tmp_path / "clinic.toml").write_text(text)
        return "clinic.toml"

    return save


def test_the_command_reads_it_and_passes_over_what_other_models_take(saved):
    PATIENTS.write_csv("in.csv")
    done = CliRunner().invoke(main, ["score", EPI, "in.csv", "--layout", saved(), "--format=json"])
    first, second = json.loads(done.stdout)
    assert first[EGFR] == pytest.approx(51.87, abs=0.005)
    assert second["reason"].startswith("missing")


def test_a_cohort_reads_it_and_keywords_win(saved):
    frame = PATIENTS.with_columns(krt=pl.lit("no"), Days=pl.lit(6), t=pl.lit(6))
    cohort = Cohort(frame, layout=saved(), columns={"followup": "t"}, units={"followup": "mo"})
    assert list(cohort.read(Target("krt", 2), []).observed.time) == pytest.approx([0.5, 0.5])


def test_what_is_saved_comes_back(tmp_path):
    values = {"index_date": date(2024, 1, 31), "diabetes": True, "age": np.int64(60)}
    given = {"columns": {"acr": "", "creatinine": 'Créa "µ"'}, "sheet": "Labs", "date_order": "dmy"}
    cohort = Cohort(PATIENTS, values=values, codes={"sex": {1.5: "M"}}, **given)
    cohort.save_layout(tmp_path / "saved.toml")
    read = Layout(layout=tmp_path / "saved.toml")
    assert {name: getattr(read, name) for name in given} == given
    assert read.values == {"index_date": "2024-01-31", "diabetes": "yes", "age": 60}
    assert read.codes == {"sex": {"1.5": "M"}}


def test_a_value_replaces_all_that_is_saved_for_its_input(saved):
    scored = nephron.score(EPI, PATIENTS, layout=saved(), creatinine="1.199 mg/dL")
    assert list(scored[EGFR]) == pytest.approx([51.87] * 2, abs=0.1)


def test_another_column_does_not_inherit_a_saved_unit_or_codes(saved):
    given = {"layout": saved(), "columns": {"creatinine": "Other"}}
    with pytest.raises(InvalidRequestError, match="units and codes may not hold"):
        nephron.score(EPI, PATIENTS, **given)
    given |= {"units": {"creatinine": "mg/dL"}, "codes": {"creatinine": {0: "NA"}}}
    assert nephron.score(EPI, PATIENTS, **given)[EGFR][0] == pytest.approx(51.87, abs=0.1)


def test_a_name_of_the_sites_own_must_be_listed(saved):
    text = DOCUMENTED.replace("[units]", '[units]\nmarker = "mg/L"')
    with pytest.raises(InvalidRequestError, match=r'other_inputs = \["marker"\]'):
        nephron.score(EPI, PATIENTS, layout=saved(text))
    listed = saved(f'other_inputs = ["marker"]\n{text}')
    assert nephron.score(EPI, PATIENTS, layout=listed)["status"][0] == "ok"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('[codes]\ncreatinin = { 999 = "NA" }', "did you mean creatinine"),
        ('[unit]\ncreatinine = "umol/L"', "unknown key 'unit'"),
        ('[units]\ndecimal = ","', "move it to the top"),
        ('units = "umol/L"', "units must be a table"),
        ("[columns]\nage = 3", "columns.age must be text"),
        ('[codes]\nsex = "1:M"', "codes.sex must be a table"),
        ('[codes]\ncreatinine = { 9.99 = "NA" }', "a key that has a dot"),
        ('other_inputs = "marker"', "must be a list"),
        ('date_order = "dym"', "date_order must be"),
        ("", "it is empty"),
        ("[units", "clinic.toml cannot be used"),
    ],
)
def test_a_mistake_is_named(saved, text, named):
    with pytest.raises(InvalidRequestError, match=named):
        nephron.score(EPI, PATIENTS, layout=saved(text))
