"""Workbooks written by openpyxl, and ours read back by it."""

import re
import zipfile
from datetime import date, datetime, time
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from nephron.tables.formats import workbook, workbook_writing
from nephron.tables.formats.number_formats import as_shown
from nephron.tables.mixed import TAG

HEADER = ["age", "sex", "creatinine [mg/dL]"]
TWO = [[50, "F", 1.2], [50, "M", 1.2]]
RIGHT = [55.15, 73.67]


def save(rows, change=None, name="in.xlsx", **others):
    book = openpyxl.Workbook()
    for title, own in {"Sheet": rows, **others}.items():
        sheet = book.active if title == "Sheet" else book.create_sheet(title)
        for row in own:
            sheet.append(row)
    if change:
        change(book.active)
    book.save(name)
    return name


def written(name="out.xlsx"):
    return list(openpyxl.load_workbook(name).active.values)


@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, *TWO],
        [[], [], [None, "Renal clinic"], *([None, *row] for row in (HEADER, TWO[0], [], TWO[1]))],
        [["age", "sex", "creatinine"], ["years", None, "mg/dL"], *TWO],
        [HEADER, ["-", None, "-"], *TWO],
        [[*HEADER, 2024], TWO[0], [*HEADER, 2024], TWO[1]],
        [[*HEADER, "height"], ["-", None, None, "cm"], *TWO],
        [HEADER, ["50", "female", "1,2"], [50.0, "M", 1.2]],
    ],
)
def test_a_sheet_as_people_save_it(score, rows):
    assert score(save(rows)).outcomes == RIGHT


def test_the_sheet_with_the_inputs_is_taken_and_two_need_a_choice(score):
    assert score(save([["Notes on age"]], Data=[HEADER, *TWO], Empty=[])).outcomes == RIGHT
    both = save([HEADER, TWO[0]], Men=[HEADER, TWO[1]])
    assert "--sheet" in score(both).stderr
    assert score(both, "--sheet", "men").outcomes == RIGHT[1:]
    assert "no sheet 'x'" in score(both, "--sheet", "x").stderr


def test_merged_and_hidden_rows_are_patients(score):
    def change(sheet):
        sheet.merge_cells("B4:B5")
        sheet.row_dimensions[5].hidden = True

    rows = [[], [], *([None, *row] for row in (HEADER, *TWO))]
    assert score(save(rows, change)).outcomes == RIGHT


def test_cells_that_are_no_measurement_are_refused(score):
    cells = [date(2024, 2, 1), time(1, 2), "#DIV/0!", True, "1.234", 1.234]
    result = score(save([HEADER, *([50, "M", cell] for cell in cells)]))
    # 142 x (1.234 / 0.9)^-1.2 x 0.9938^50
    assert result.outcomes == [*["not_a_number"] * 4, "ambiguous_number", 71.24]
    assert score("in.xlsx", "--decimal", ",").outcomes[-2:] == ["implausible", 71.24]
    score("in.xlsx", "-o", "out.xlsx")
    assert [row[2] for row in written()[3:]] == cells[2:]


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])  # which leave no result, and 0
def test_a_formula_that_was_never_calculated_is_no_value(score, engine):
    def scored(*rows):
        with pd.ExcelWriter("in.xlsx", engine=engine) as book:
            pd.DataFrame(rows, columns=[*HEADER, "note"]).to_excel(book, index=False)
            pd.DataFrame({"total": ["=1+1"]}).to_excel(book, sheet_name="Totals")
        return score("in.xlsx")

    result = scored([*TWO[0], "=A2*2"], [*TWO[1], 0])
    assert (result.outcomes, [row["note"] for row in result.rows]) == (RIGHT, ["=A2*2", 0])
    assert "formula under 'age'" in scored([*TWO[0], 1], ["=A2", "=B2", "=C2", None]).stderr


def test_a_number_format_can_hold_a_limit_or_a_unit(score):
    def change(sheet):
        forms = ['"<"0.0', '0.0" umol/L"', '0.0\\ "mg/dL"', "#,##0.00_);[Red](#,##0.00)"]
        for row, form in enumerate(forms, 2):
            sheet.cell(row, 3).number_format = form

    outcomes = score(save([HEADER, *[TWO[0]] * 4], change)).outcomes
    assert outcomes == ["censored", "conflicting_units", 55.15, 55.15]


@pytest.mark.parametrize(
    ("number", "form", "shown"),
    [
        ("123", '"P"00000', "P00123"),
        ("123", r"\R\N0", "RN123"),
        ("12345678", r"000\-00\-0000", "012-34-5678"),
        ("123456", "0000", "123456"),
        ("1.234", "00.0", "1.234"),
        ("6.5", r"0.0\%", "6.5%"),
        ("1234", "0.00E+00", "1234"),
        ("1234", '"$"#,##0', "1234"),
    ],
)
def test_number_formats(number, form, shown):
    assert as_shown(TAG + number, form).removeprefix(TAG) == shown


def test_workbooks_whose_formats_cannot_be_seen_are_refused(score):
    with zipfile.ZipFile("in.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
    assert "save it as xlsx" in score("in.ods").stderr
    assert "save it as xlsx" in score("in.xls", content=bytes.fromhex("d0cf11e0a1b11ae1")).stderr


def test_numbers_come_out_as_the_sheet_shows_them(score):
    def change(sheet):
        sheet["D3"].number_format, sheet["F3"].number_format = "00000", "0.0%"

    rows = [[], [*HEADER, "id", "long", "hba1c"], [*TWO[0], 123, 10**15, 0.065]]
    assert ",00123,1000000000000000,6.5%," in score(save(rows, change), "--format", "csv").stdout


def test_dates_in_the_1904_system(score):
    def change(sheet):
        sheet.parent.epoch = CALENDAR_MAC_1904

    rows = [["dob", *HEADER[1:]], [date(1974, 1, 1), "F", 1.2]]
    assert score(save(rows, change), "collection_date=2024-06-01").outcomes == RIGHT[:1]


def test_dates_that_a_spreadsheet_may_have_swapped_stop_the_file(score):
    rows = [["dob", *HEADER[1:]], [date(1974, 1, 12), "F", 1.2], ["13/01/1974", "M", 1.2]]
    assert "swapped" in score(save(rows), "collection_date=2024-06-01").stderr


def test_what_is_too_large_to_read(score, monkeypatch):
    assert "too far apart" in score(save([HEADER], lambda s: s.cell(2**20, 2**14, 1))).stderr
    monkeypatch.setattr(workbook, "MAX_UNPACKED", 1000)
    assert "save it as CSV" in score(save([HEADER, *TWO])).stderr


def test_a_misnamed_file_is_read_by_what_it_holds(score):
    assert score(save([HEADER, *TWO], name="in.csv")).outcomes == RIGHT
    assert score("in.xls", content="age\tsex\tcreatinine\n50\tF\t1.2 mg/dL").outcomes == RIGHT[:1]
    with zipfile.ZipFile("in.zip", "w") as archive:
        archive.write("in.xls")
    assert "not a workbook" in score("in.zip").stderr


def test_a_damaged_workbook_is_explained(score):
    save([HEADER, *TWO], lambda sheet: setattr(sheet["D2"], "number_format", "0%"))
    with zipfile.ZipFile("in.xlsx") as whole, zipfile.ZipFile("bad.xlsx", "w") as damaged:
        for name in whole.namelist():
            damaged.writestr(name, b"<" if "docProps" in name else whole.read(name))
    assert "damaged" in score("bad.xlsx").stderr


def test_text_stays_text_and_types_are_kept(score):
    carried = {
        "=A1": "=1+1",
        "array": "{=1+1}",
        "markup": "<r><t>&</t></r>",
        "id": "007",
        "url": "http://example.org",
        "count": 7,
        "when": datetime(2024, 1, 2, 3, 4),
        "flag": True,
    }
    given = dict(zip(HEADER, TWO[0], strict=True))
    pl.DataFrame(carried | {"long": 2**53 + 1} | given).write_parquet("in.parquet")
    score("in.parquet", "-o", "out.xlsx")
    assert (
        dict(zip(*written(), strict=True)).items() >= (carried | {"long": str(2**53 + 1)}).items()
    )
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert not any(cell.data_type == "f" or cell.hyperlink for row in sheet for cell in row)


def test_what_a_sheet_cannot_hold_is_refused_whole(score, monkeypatch):
    header = ",".join([*HEADER, "note\n"])
    long = score("in.csv", "-o", "out.xlsx", content=f"{header}50,F,1.2,{'x' * 2**15}")
    assert "32,767 characters" in long.stderr
    monkeypatch.setattr(workbook_writing, "MAX_ROWS", 10)
    assert "10 rows" in score("in.csv", "-o", "out.xlsx", content=header + "50,F,1,\n" * 11).stderr
    assert not Path("out.xlsx").exists()
    score("in.csv", "-o", "out.xlsx", content=header + "50,F,1,\n" * 10)
    assert len(written()) == 11


def rewrite(change, name="in.xlsx"):
    with zipfile.ZipFile(name) as archive:
        parts = {part: archive.read(part).decode() for part in archive.namelist()}
    with zipfile.ZipFile(name, "w") as archive:
        for part, xml in parts.items():
            xml = xml.replace('fullCalcOnLoad="1"', "")
            archive.writestr(part, change(xml) if "worksheets/" in part else xml)
    return name


@pytest.mark.parametrize(
    "change",
    [
        lambda xml: re.sub(r"<(/?)(?=\w)", r"<\1x:", xml).replace("xmlns=", "xmlns:x="),
        lambda xml: xml.replace("<f>", "\n  <f>").replace("</f>", "</f>\n  "),
        lambda xml: re.sub("</f>.*?</c>", "</f><v>0</v></c>", xml),
        lambda xml: re.sub("><f>(.*?)</f>.*?</c>", r' t="str"><f>\1</f></c>', xml),
    ],
    ids=["prefixed", "indented", "zero", "text"],
)
def test_an_uncalculated_formula_is_noticed_however_it_is_written(score, change):
    save([HEADER, [50, "F", "=0.6*2"]])
    assert "never calculated" in score(rewrite(change)).stderr


def test_a_calculated_zero_is_a_value(score):
    save([HEADER, ["=1-1", "F", 1.2], ["=25*2", "F", 1.2]])
    results = iter(["0", "50"])
    name = rewrite(
        lambda xml: re.sub("</f>.*?</c>", lambda _: f"</f><v>{next(results)}</v></c>", xml)
    )
    assert score(name).outcomes == ["unsupported", 55.15]


def test_text_in_doubt_stays_in_doubt_through_csv(score):
    save([[*HEADER, "acr [mg/g]"], [65, "M", 2.7, "1.234"]])
    score("in.xlsx", "-o", "out.csv")
    risks = score("out.csv", "region=other", "-o", "risks.csv", model="kfre-4")
    assert "ambiguous_number: acr" in risks.stderr
    score("in.xlsx", "--decimal", ".", "-o", "out.csv")
    assert score("out.csv", "region=other", "-o", "risks.csv", model="kfre-4").exit_code == 0
