"""Runs the notebook guides as they are written, and checks the results that they make."""

import json
import re
import shlex
from html.parser import HTMLParser

import polars as pl
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

from nephron import UnusableVersionError
from nephron.validation.cohort import Cohort
from nephron_cli.main import main
from nephron_registry.workflow import Workflow
from tests.support import ROOT, blocks
from tests.support.cohorts import gfr_frame

pytestmark = pytest.mark.slow


@pytest.fixture
def follow(own_home, tmp_path, monkeypatch, capsys):
    """Runs a page's Python, checks that it prints its comments, and returns its variables."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NEPHRON_HOME", str(own_home))

    def run(page):
        exec(program := "".join(blocks(page, "python")), made := {})
        assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", program)
        return made

    return run


def check_stays_in_its_cell(result):
    """Checks that the HTML is one scoped element, and returns its text."""
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(html := result._repr_html_())
    assert not tags & {"html", "title", "meta", "body", "script"}
    (style,) = re.findall("<style>(.*?)</style>", html, re.DOTALL)
    selectors = ",".join(re.findall(r"([^{}]+)\{", style)).split(",")
    assert {selector.split()[0] for selector in selectors} == {".nephron"}
    return "".join(texts)


def test_work_in_a_notebook(follow, tmp_path):
    made = follow("docs/notebook.md")
    evaluated, figures = made["evaluated"], made["figures"]
    assert (tmp_path / "agreement.pdf").read_bytes().startswith(b"%PDF")
    assert made["plot"]._repr_png_().startswith(b"\x89PNG")
    assert "Invented adults" in check_stays_in_its_cell(evaluated)
    assert re.fullmatch(r"ekfc-cr@1 against measured GFR: .{20,150}", repr(evaluated))
    assert json.loads(evaluated.to_json()).keys().isdisjoint({"parts", "report"})

    scored = made["nephron"].score("ekfc-cr", made["invented"])
    within = (scored["egfr [mL/min/{1.73_m2}]"] / scored["mgfr"] - 1).abs().dropna() <= 0.3
    (p30,) = figures.query("table == 'Accuracy' and statistic == 'p30'").itertuples()
    assert (p30.value, p30.patients) == (pytest.approx(100 * within.mean()), len(within))
    assert p30.low < p30.value < p30.high


def test_validate_a_risk_model(follow):
    made = follow(page := "docs/validate-a-risk-model.md")
    assert (ROOT / "examples/invented_clinic.csv").read_text().startswith(*blocks(page, "csv"))
    by_age = made["evaluated"].to_frame().query("statistic == 'observed_over_expected'")
    assert set(by_age.nsmallest(2, "value")["group"]) == {"Age 65 to 79", "Age 80 and over"}
    assert "These patients are simulated" in check_stays_in_its_cell(made["made"])
    assert "simulated patients" in repr(made["made"])

    assert CliRunner().invoke(main, shlex.split(*blocks(page, "sh"))[1:]).exit_code == 1
    assert 0.95 < (pl.read_csv("risks.csv")["status"] == "ok").mean() < 1
    with pytest.raises(UnusableVersionError, match=r"simulated|real patients"):
        made["workflow"].promote("kfre-clinic@1", "a test")


@pytest.mark.usefixtures("follow")
def test_a_fit_with_nobody_held_out_shows_its_users_text_as_text():
    origin = "<script>alert(1)</script> & $5"
    made = Workflow().recalibrate("mdrd", Cohort(gfr_frame(60)), "ours", origin=origin)
    assert origin in check_stays_in_its_cell(made)
    assert "No patient was held out" in repr(made)
    assert set(made.to_frame()["table"]) == {"Cross-validated"}
    assert {type(plot).__base__ for plot in made.plots().values()} == {Figure}


def test_bring_your_own_model(home, local, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("NEPHRON_HOME", str(home))
    program = "".join(blocks("docs/own-model.md", "python"))
    exec(program.replace("127.0.0.1:50051", local.address), {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", program)


@pytest.mark.usefixtures("follow")
def test_write_a_formula(tmp_path):
    (tmp_path / "site-gfr.toml").write_text(blocks(page := "docs/formulas.md", "toml")[0])
    (commands,) = blocks(page, "sh")
    register, score = (shlex.split(line)[1:] for line in commands.splitlines())
    assert CliRunner().invoke(main, register).output == "registered site-gfr@1\n"
    (answer,) = json.loads(CliRunner().invoke(main, [*score, "--format=json"]).stdout)
    expected = 9000 * (1.13 * 88.4) ** -0.9 * 80**-0.2 * 0.8
    assert answer["egfr [mL/min/{1.73_m2}]"] == pytest.approx(expected)
