"""Birth dates in place of age. A man with 1.3 mg/dL has an eGFR of 58.37 at 72, and 62.89 at 60."""

from datetime import date, timedelta

import pandas as pd
import polars as pl
import pytest

from nephron import Client
from nephron.contract.spec import Target
from nephron.errors import InvalidRequestError
from nephron.tables.dates import in_iso, with_order
from nephron.validation.cohort import Cohort

MAN = ("sex=M", "creatinine=1.3 mg/dL")


def table(*rows, header="DOB;Collection date"):
    return "\n".join(["Clinic list", header, *rows])


@pytest.mark.parametrize(
    "dates",
    [
        "1951-12-31;2024-12-30T23:30:00-05:00",
        "31/12/1951;30/12/2024 23:59",
        "12/31/1951;12/30/2024 1:05 PM",
        "31.12.51;30.12.24",
        "51-12-31;24-12-30",
        "31-Dec-1951;30DEC2024:10:00:00",
        "Dec 31, 1951;Monday, 30th December 2024",
        "19511231;202412301015",
        "19511231.0;2024-12-30 10:15",
        "1951/12/31;30-Dec-24",
    ],
)
def test_date_spellings(score, dates):
    assert score("in.csv", *MAN, content=table(dates)).outcomes == [58.37]


def test_day_and_month_are_never_guessed(score):
    doubtful = "01/12/1951;01/06/2024"
    assert "--date-order" in score("in.csv", *MAN, content=table(doubtful)).stderr
    assert score("in.csv", *MAN, "--date-order", "dmy").outcomes == [58.37]
    settled = table(doubtful, "13/01/1952;01/06/2024")
    assert score("in.csv", *MAN, content=settled).outcomes == [58.37] * 2
    assert score("in.csv", *MAN, "--date-order", "mdy").outcomes[1] == "not_a_date"
    assert "--date-order" in score("in.csv", *MAN, content=f"{settled}\n01/13/1952;").stderr


def test_a_header_can_give_the_order(score):
    header = "DOB (MM/DD/YYYY);collected"
    content = table("12/01/1951;06/01/2024", header=header)
    assert score("in.csv", *MAN, content=content).outcomes == [58.37]
    content = table("12/01/1951;13/06/2024", header=header)
    assert "--date-order" in score("in.csv", *MAN, content=content).stderr


def test_dates_that_a_spreadsheet_may_have_swapped_stop_a_data_frame():
    frame = pd.DataFrame({"dob": [date(1974, 1, 12), "13/01/1974"], "mgfr [mL/min/1.73m2]": 60})
    with pytest.raises(InvalidRequestError, match="swapped"):
        Cohort(frame, values={"collection_date": "2024-12-30"}).read(Target("mgfr"), [])


def test_the_order_does_not_depend_on_where_a_part_ends():
    frames = [pl.DataFrame({"day": [text]}) for text in ("01/02/2024", "2024-03-04", "02/13/2024")]
    assert [order for _, order in with_order(frames, ["day"], "")] == ["mdy"] * 3
    with pytest.raises(InvalidRequestError):
        list(with_order([*frames, pl.DataFrame({"day": ["13/02/2024"]})], ["day"], ""))


def test_dates_that_give_no_sure_age_refuse_their_row(score):
    births = ["31-Dec-05", "1951", "18993", "", "2025-01-01", "199411200000", "1951-02-30"]
    result = score("in.csv", *MAN, content=table(*(f"{birth};2024-12-30" for birth in births)))
    reasons = ["ambiguous_date", "not_a_date", "not_a_date", "missing", "implausible"]
    assert result.outcomes == reasons + ["not_a_date"] * 2


@pytest.mark.parametrize(
    "birth", ["1900-01-01", "01/01/1900", "30-Dec-1899", "19010101", "11.11.1911", "1910-01-01"]
)
def test_a_placeholder_birth_date_gives_no_age(score, birth):
    result = score("in.csv", *MAN, content=table(f"{birth};2017-03-20", "1945-01-01;2017-03-20"))
    assert result.outcomes == ["implausible", 58.37]
    assert "unknown" in result.stderr
    assert score("in.csv", *MAN, "age=72").outcomes == [58.37] * 2


def test_a_sample_is_not_from_the_future(score):
    today = date.today()
    rows = (f"{today - timedelta(26_400)};{today + timedelta(ahead)}" for ahead in (0, 1, 3))
    assert score("in.csv", *MAN, content=table(*rows)).outcomes == [58.37, 58.37, "implausible"]


def test_today_is_never_assumed(score):
    assert "collection_date=" in score("in.csv", *MAN, content="date of birth\n1951-12-31").stderr
    assert score("in.csv", *MAN, "collection_date=2024-12-30").outcomes == [58.37]
    assert score("birth_date=1951-12-31", *MAN, "collection_date=2024-12-30").outcomes == [58.37]


def test_a_stated_age_is_used_unless_the_dates_contradict_it(score):
    rows = ["60;01/02/1963;01/06/2024", "60;01/02/1952;01/06/2024", "60;unknown;"]
    result = score("in.csv", *MAN, content=table(*rows, header="age;dob;collected"))
    assert result.outcomes == [62.89, "conflicting_values", 62.89]


def test_dates_that_prove_nothing_leave_a_stated_age_alone(score):
    rows = [f"60;{birth};2024-06-01;" for birth in ("1900-01-01", "2064-01-01")]
    rows += ["60;1952-01-01;2024-06-01;2012-06-01", "60;1952-01-01;2024-06-01;2024-06-02"]
    result = score("in.csv", *MAN, content=table(*rows, header="age;dob;collected;sample date"))
    assert result.outcomes == [62.89] * 3 + ["conflicting_values"]
    pl.DataFrame({"age": [60], "born": [[1]], "collected": [b"\xff"]}).write_parquet("in.parquet")
    assert score("in.parquet", *MAN).outcomes == [62.89]


@pytest.mark.parametrize("days", [["15/03/24", "31/02/24"], ["24-03-15", "24-02-30"]])
def test_a_day_that_does_not_exist_settles_no_order(days):
    with pytest.raises(InvalidRequestError, match="more than one order"):
        list(with_order([pl.DataFrame({"day": days})], ["day"], ""))


def test_dates_in_doubt_do_not_fill_memory():
    frames = iter([pl.DataFrame({"day": ["01/02/2024"] * 100_000})] * 7)
    with pytest.raises(InvalidRequestError, match="--date-order"):
        list(with_order(frames, ["day"], ""))
    assert len(list(frames)) == 1


def test_data_frames(local):
    frame = pd.DataFrame({"b": [date(1951, 12, 31)], "sample date": pd.to_datetime(["2024-12-30"])})
    with Client(local.address) as client:
        scored = client.score_table(
            "ckd-epi-2021-cr",
            frame.assign(sex=1),
            columns={"birth_date": "b"},
            codes={"sex": {1: "M", 2: "F"}},
            creatinine="1.3 mg/dL",
        )
    assert round(scored["egfr [mL/min/{1.73_m2}]"][0], 2) == 58.37


def test_a_cohort():
    frame = pl.DataFrame({"dob": ["31/12/1951", "x"], "mgfr [mL/min/1.73m2]": 60})
    records = Cohort(frame, values={"collection_date": "2024-12-30"}).read(Target("mgfr"), [])
    assert (records.columns["age"].numbers[0], records.observed.tolist()) == (72, [60, 60])


def test_a_record_is_dated_in_any_spelling(score):
    def risk(index, first, second, age="age", years=65):
        header = f"patient_id,{age},sex,index_date,record_date,egfr [mL/min/1.73m2]"
        lines = [f"1,{years},M,{index},{day},{egfr}" for day, egfr in ((first, 30), (second, 20))]
        content = "\n".join([header, *lines])
        result = score("in.csv", "setting=kidney-clinic", content=content, model="progres-ckd-24")
        return [value for name, value in result.rows[0].items() if name.startswith("risk")]

    iso = risk("2026-01-20", "2025-03-02", "2026-01-05")
    assert iso[0] > 0
    assert risk("20/01/2026", "02/03/2025", "05/01/2026", "dob", "01/06/1960") == iso


def test_a_time_is_kept():
    cells = pl.Series(["13/02/2024 1:05 pm", "13/02/2024 09:05:30", "13/02/2024", "soon"])
    expected = ["2024-02-13T13:05:00", "2024-02-13T09:05:30", "2024-02-13", "soon"]
    assert in_iso(cells, "dmy").to_list() == expected
