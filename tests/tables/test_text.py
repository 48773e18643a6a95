"""A site's own codes, and text that must stay text."""

import csv
import io

import polars as pl
import pytest

from nephron import flag
from nephron.contract.spec import Field
from nephron.errors import InvalidRequestError
from nephron.protocol.description import Description
from nephron.quantities import ACR
from nephron.runtime.text import decode
from nephron.statistics.tables import Section
from nephron.tables.formats.csv import BLOCK_BYTES, first_block
from nephron.tables.layout import Layout
from nephron.tables.parts import read_parts
from nephron.validation.report import ReportPart, render_report

VALUES = ("age=50", "creatinine=1.2 mg/dL")
LIVE = ["=1+1", "=A1", '="a"&B1', "+SUM(A1)", "-2+cmd|' /C x'!A0", "@SUM(A1)", "\t=1", "\r=1"]
LIVE += ["+A1", "-2+3", "-A1", "@A1", "+1-555-0100", "-2e1*B2"]
HARMLESS = ["-5", "+44 20 7946", "+44 (0)20", "++", "-", '="00123"', "a=b(c)", "@ward"]
HARMLESS += ["-1,5", "-1.5e-3", "-4 mL/min/1.73m2/yr", "+5%"]


@pytest.mark.parametrize(
    ("cell", "decimal", "expected"),
    [
        ("1.234.567", ",", 1_234_567),
        ("1,234,567", ".", 1_234_567),
        ("1.234.567,8 mg/g", ",", 1_234_567.8),
        ("12,345.6 mg/g", ".", 12_345.6),
        ("1.234.5", ",", None),
        ("1,234,5", ".", None),
        ("1.234.567.890", ",", None),
    ],
)
def test_a_second_thousands_mark_is_never_read_as_decimal(cell, decimal, expected):
    model, table = Description.of_inputs([Field(ACR)]), pl.DataFrame({"acr": [cell]})
    (part,) = read_parts(model, [table], Layout(decimal=decimal))
    assert pl.Series(part.read()[0]["acr"].numbers, nan_to_null=True).to_list() == [expected]


def test_numbered_sexes_need_their_meaning(score):
    result = score("in.csv", *VALUES, content="sex\n2\n1.0\n9")
    assert result.outcomes == ["unknown_category"] * 3
    assert "--code sex=CODE:WORD" in result.stderr
    settled = score("in.csv", *VALUES, "--code", "sex=1:M,2:F")
    assert settled.outcomes == [55.15, 73.67, "unknown_category"]
    assert settled.rows[0]["sex"] == "2"
    assert score("in.csv", *VALUES, "--code", "sex=1:M,1:F").exit_code == 2


def test_a_flag_coded_1_and_2_is_noticed_across_parts():
    model = Description.of_inputs([Field(flag("diabetes", ""))])
    frames = [pl.DataFrame({"diabetes": [code]}) for code in (1, 2)]
    with pytest.raises(InvalidRequestError, match="--code diabetes="):
        [part.read() for part in read_parts(model, frames, Layout())]
    parts = read_parts(model, frames, Layout(codes={"diabetes": {1: "no", 2: "yes"}}))
    assert [part.read()[0]["diabetes"].texts.tolist() for part in parts] == [["no"], ["yes"]]


@pytest.mark.parametrize(("man", "codes"), [("V", []), ("H", ["--code", "sex=H:M"])])
def test_m_beside_a_spanish_word_for_man_is_never_assumed_male(score, man, codes):
    assert "ambiguous" in score("in.csv", *VALUES, *codes, content=f"sex\n{man}\nM").stderr
    assert score("in.csv", *VALUES, "--code", f"sex={man}:M,M:F").outcomes == [73.67, 55.15]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("before", [0, BLOCK_BYTES - 1, BLOCK_BYTES + 1])
@pytest.mark.parametrize("text", ["É", "TÉST,106 µmol/L"])
def test_an_encoding_is_recognised_wherever_it_first_shows(tmp_path, encoding, before, text):
    content = "a," + "x" * max(0, before - 2) + text
    (path := tmp_path / "in.csv").write_text(content, encoding)
    assert path.read_text(first_block(path, None).encoding)[-20:] == content[-20:]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["", "É", "a,b\n" + "1,Ñ\n" * 300, "MSH|^~\\&|HÔPITAL|||||\rOBX|||||106|µmol/L", "€;ß"]
)
def test_bytes_become_the_text_that_was_written(text, encoding):
    assert decode(text.encode(encoding)).text == text


def test_a_stated_encoding_wins():
    assert decode("Šárka".encode("cp1250"), "cp1250").text == "Šárka"
    assert decode(b"\xc3\xa9", "latin-1").text == "Ã©"
    with pytest.raises(UnicodeError):
        decode(b"\xe9,", "utf-8")
    with pytest.raises(UnicodeError):
        decode(b"\x81\xe9,")


def test_utf_16_with_no_mark_must_be_named(score):
    content = "sex\nF\n".encode("utf-16-le")
    assert "--encoding utf-16-le" in score("in.csv", *VALUES, content=content).stderr
    assert score("in.csv", *VALUES, "--encoding", "utf-16-le").outcomes == [55.15]


@pytest.mark.parametrize(("last", "expected"), [("1,234", 1.234), ("1.234", "1,234")])
def test_a_decimal_comma_holds_for_later_parts(last, expected):
    model = Description.of_inputs([Field(ACR)])
    frames = [pl.DataFrame({"acr": [cell]}) for cell in ("2,5", last)]
    *_, column = (part.read()[0]["acr"] for part in read_parts(model, frames, Layout()))
    assert (column.texts.tolist() if column.texts else column.numbers.tolist()) == [expected]


def test_units_in_cells(score):
    cells = ["1.2 mg/dL", "106.08 µmol/l", "1.2mg/dL", "1.2", "1.2 H", "<1.2 mg/dL", "1 2", ""]
    content = "".join(f"{cell},F\n" for cell in cells)
    result = score("in.csv", "age=50", content=f"creatinine,sex\n{content}")
    refused = ["missing_unit", "unknown_unit", "censored", "not_a_number", "missing"]
    assert result.outcomes == [55.15] * 3 + refused


@pytest.mark.parametrize(("form", "separator"), [("csv", ","), ("tsv", "\t")])
def test_formulas_are_disarmed(score, form, separator):
    pl.DataFrame({"=B1": LIVE + HARMLESS, "sex": "F"}).write_parquet("in.parquet")

    def first_column(*arguments):
        result = score("in.parquet", *VALUES, "--format", form, *arguments)
        lines = io.StringIO(result.stdout_bytes.decode(), newline="")
        return [row[0] for row in csv.reader(lines, delimiter=separator)], result.stderr

    cells, note = first_column()
    assert cells == [f"'{cell}" for cell in ["=B1", *LIVE]] + HARMLESS
    assert note.startswith("15 cells")
    assert first_column("--verbatim") == (["=B1", *LIVE, *HARMLESS], "")


def test_a_report_escapes_text():
    text = '"><script>'
    part = ReportPart(
        text, text, [text], [Section(text, [text], [[text]], text)], {text: b""}, text
    )
    page = render_report(text, {text: text}, [part, part])
    assert (text in page, page.count("&lt;script&gt;")) == (False, 28)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ('<?xml version="1.0"?>\n<Bundle xmlns="http://hl7.org/fhir">', "FHIR in XML"),
        ("<rows>\n<row><age>50</age></row></rows>", "is XML"),
        ("<html><table><tr><td>age", "a web page"),
        ('{"datasetJSONVersion": "1.1.0", "rows": [[50]]}', "Dataset-JSON"),
        (b"HEADER RECORD*******LIBRARY HEADER RECORD!!!!!!!\0", "SAS transport"),
        (b"$FL2@(#) IBM SPSS\0", "SPSS"),
        (b"<stata_dta><header>\0", "Stata"),
    ],
)
def test_a_format_that_is_not_read_is_named(score, content, named):
    assert named in score("in.dat", content=content).stderr


def test_a_folder_leaves_no_table_out(score, tmp_path):
    (tmp_path / "in").mkdir()
    for name, sex in (("000000_0", "F"), ("a.parquet", "M")):
        pl.DataFrame({"sex": [sex]}).write_parquet(f"in/{name}")
    assert score("in", *VALUES).outcomes == [55.15, 73.67]
    (tmp_path / "in/b.csv").write_text("sex\nF")
    assert "b.csv is a table" in score("in", *VALUES).stderr
