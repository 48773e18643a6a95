"""A site's own codes, and text that must stay text."""

import csv
import io

import polars as pl
import pytest

from nephron.errors import InvalidRequestError
from nephron.tables.headers import Layout
from nephron.tables.parts import read_parts
from nephron.v1.model_pb2 import Category, Field, Model
from nephron.validation.report import Part, render_report
from nephron.validation.summary import Section

VALUES = ("age=50", "creatinine=1.2 mg/dL")
LIVE = ["=1+1", "=A1", '="a"&B1', "+SUM(A1)", "-2+cmd|' /C x'!A0", "@SUM(A1)", "\t=1", "\r=1"]
HARMLESS = ["-5", "+44 20 7946", "+44 (0)20", "++", "-", '="00123"', "a=b(c)", "@ward"]


def test_numbered_sexes_need_their_meaning(score):
    result = score("in.csv", *VALUES, content="sex\n2\n1.0\n9")
    assert result.outcomes == ["unknown_category"] * 3
    assert "--code sex=1:M,2:F" in result.stderr
    settled = score("in.csv", *VALUES, "--code", "sex=1:M,2:F")
    assert settled.outcomes == [55.15, 73.67, "unknown_category"]
    assert settled.rows[0]["sex"] == "2"
    assert score("in.csv", *VALUES, "--code", "sex=1:M,1:F").exit_code == 2


def test_a_flag_coded_1_and_2_is_noticed_across_parts():
    model = Model(inputs=[Field(name="diabetes", category=Category(values=["no", "yes"]))])
    frames = [pl.DataFrame({"diabetes": [code]}) for code in (1, 2)]
    with pytest.raises(InvalidRequestError, match="--code diabetes="):
        [part.read() for part in read_parts(model, frames, Layout())]
    parts = read_parts(model, frames, Layout(codes={"diabetes": {1: "no", 2: "yes"}}))
    assert [part.read()[0]["diabetes"].texts.tolist() for part in parts] == [["no"], ["yes"]]


@pytest.mark.parametrize(("form", "separator"), [("csv", ","), ("tsv", "\t")])
def test_formulas_are_disarmed(score, form, separator):
    pl.DataFrame({"=B1": LIVE + HARMLESS, "sex": "F"}).write_parquet("in.parquet")

    def first_column(*arguments):
        result = score("in.parquet", *VALUES, "--format", form, *arguments)
        lines = io.StringIO(result.stdout_bytes.decode(), newline="")
        return [row[0] for row in csv.reader(lines, delimiter=separator)], result.stderr

    cells, note = first_column()
    assert cells == [f"'{cell}" for cell in ["=B1", *LIVE]] + HARMLESS
    assert note.startswith("9 cells")
    assert first_column("--verbatim") == (["=B1", *LIVE, *HARMLESS], "")


def test_a_report_escapes_text():
    text = '"><script>'
    part = Part(text, text, False, [Section(text, [text], [[text]], text)], {text: b""}, text, text)
    page = render_report(None, {}, part)
    assert (text in page, page.count("&lt;script&gt;")) == (False, 11)
