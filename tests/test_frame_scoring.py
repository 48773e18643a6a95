"""`nephron.score`."""

import io
import subprocess
import sys

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from click.testing import CliRunner

import nephron
from nephron_cli.main import main
from tests.support import MAN_WITH_CKD, ROOT, WOMAN, bundled, open_registry, set_champion

EPI, EGFR = "ckd-epi-2021-cr", "egfr [mL/min/{1.73_m2}]"
# CKD-EPI 2021 gives this man 142 * (2.7 / 0.9) ** -1.2 * 0.9938 ** 65 = 25.36, and his table 25.
MAN = pl.DataFrame([MAN_WITH_CKD | {"creatinine": "2.7 mg/dL"}])


@pytest.fixture(autouse=True)
def _site(home, monkeypatch):
    monkeypatch.setenv("NEPHRON_HOME", str(home))


def test_it_answers_as_the_command_does():
    path = ROOT / "examples/patients.csv"
    printed = CliRunner().invoke(main, ["score", EPI, str(path), "--format", "csv"]).stdout
    scored = nephron.score(EPI, pl.read_csv(path))
    assert scored.equals(pl.read_csv(io.StringIO(printed)))
    assert scored[EGFR][0] == pytest.approx(51.87, abs=0.005)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_a_list_gives_each_model_its_own_headers(make):
    scored = nephron.score([EPI, "mdrd@1"], frame := make([WOMAN]))
    (row,) = pl.DataFrame(scored).to_dicts()
    assert type(scored) is type(frame)
    assert row[f"{EPI}_{EGFR}"] == pytest.approx(51.87, abs=0.005)
    assert row[f"mdrd@1_{EGFR}"] == pytest.approx(
        175 * (106 / 88.4) ** -1.154 * 60**-0.203 * 0.742, 1e-3
    )
    assert all(h.startswith((f"{EPI}_", "mdrd@1_")) for h in row.keys() - WOMAN)


def test_a_list_keeps_a_pandas_index():
    scored = nephron.score([EPI, "mdrd"], pd.DataFrame([WOMAN, {"age": 5}], index=[7, 3]))
    assert scored["mdrd_status"].to_dict() == {7: "ok", 3: "refused"}


@pytest.mark.parametrize("frame", [MAN, MAN.drop("egfr")])
def test_a_list_that_looks_like_a_chain_stops(frame):
    with pytest.raises(nephron.InvalidRequestError, match="read only the table"):
        nephron.score([EPI, "kfre-4"], frame)


def test_a_list_reads_the_tables_own_egfr_when_told_to():
    given = {"columns": {"egfr": "egfr"}, "region": "north-america"}
    scored = nephron.score([EPI, "kfre-4"], MAN.drop("region"), **given)
    assert scored["kfre-4_risk_5y"][0] == pytest.approx(0.3563, abs=5e-5)
    assert scored[f"{EPI}_{EGFR}"][0] == pytest.approx(25.36, abs=0.005)


@pytest.mark.parametrize("first", [EPI, [EPI], [EPI, "mdrd"]])
def test_a_second_call_does_not_choose_between_egfrs(first):
    with pytest.raises(nephron.InvalidRequestError, match="egfr could be"):
        nephron.score("kfre-4", nephron.score(first, MAN))


def test_a_name_that_no_model_in_the_list_takes_is_an_error():
    with pytest.raises(nephron.InvalidRequestError, match="region"):
        nephron.score([EPI, "mdrd"], pl.DataFrame([WOMAN]), region="uk")


@pytest.mark.parametrize("models", [[], [EPI, None], MAN])
def test_what_is_no_name_is_a_type_error(models):
    with pytest.raises(TypeError, match="a model's name"):
        nephron.score(models, MAN)


def test_each_call_follows_the_settings_and_the_champion(own_home, monkeypatch):
    nephron.score(EPI, MAN)
    monkeypatch.setenv("NEPHRON_HOME", str(own_home))
    assert nephron.score(EPI, MAN)["model"][0] == f"{EPI}@1"
    other = nephron.Version.create("equations", bundled("mdrd").parameters, "imported", "a test")
    set_champion(open_registry(own_home), EPI, other)
    assert nephron.score(EPI, MAN)["model"][0] == f"{EPI}@2"


def test_importing_nephron_loads_neither_the_registry_nor_tables():
    program = "import sys, nephron; print({'nephron_registry', 'polars'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
