"""`nephron score`, on files as people save them."""

import csv
import io
import json
import os
import pty
import re
import subprocess

import polars as pl
import pytest
from click.testing import CliRunner

from nephron_cli.main import main
from nephron_cli.output.results import _destination
from tests.support import BIN, ROOT, environment

MODEL = "ckd-epi-2021-cr"
EGFR = "egfr [mL/min/{1.73_m2}]"
HEADER = "age,sex,creatinine [mg/dL]\n"
KFRE = ["kfre-4", "age=65", "sex=M", "egfr=25 mL/min/1.73m2", "region=north-america"]


@pytest.fixture
def nephron(local, tmp_path, monkeypatch):
    """Runs the command against the gateway, with `content` as the file in.csv."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, content=None):
        if content is not None:
            (tmp_path / "in.csv").write_bytes(
                content.encode() if isinstance(content, str) else content
            )
            arguments = (*arguments, "in.csv")
        return CliRunner().invoke(main, ["score", *map(str, arguments), "--server", local.address])

    return run


def rows(result):
    separator = re.search("(.)reason", result.stdout)[1]
    return list(csv.DictReader(io.StringIO(result.stdout), delimiter=separator))


def outcomes(result, header=EGFR, digits=2):
    """Each row's number, or the reason that it has none."""
    return [
        round(float(r[header].replace(",", ".")), digits)
        if r[header]
        else r["reason"].partition(":")[0]
        for r in rows(result)
    ]


def test_one_patient(nephron):
    result = nephron(MODEL, "age=60", "sex=F", "creatinine=106 umol/L", "--format", "json")
    (row,) = json.loads(result.stdout)
    assert (result.exit_code, row["gfr_category"], row["model"]) == (0, "G3a", f"{MODEL}@1")
    assert (
        "51.8683"
        in nephron(MODEL, "age=60", "sex=F", "creatinine=106", "--unit", "creatinine=umol/L").stdout
    )
    refused = nephron(MODEL, "age=60", "creatinine=106 umol/L")
    assert (refused.exit_code, "sex is required" in refused.stdout) == (1, True)


def test_in_process_scoring_gives_what_the_gateway_gives(nephron, home):
    example = ROOT / "examples" / "patients.csv"
    here = subprocess.run(
        [BIN / "nephron", "score", MODEL, example],
        env=environment(home),
        capture_output=True,
        text=True,
    )
    there = nephron(MODEL, example)
    assert (here.returncode, here.stdout) == (1, there.stdout)
    assert here.stderr.endswith(there.stderr)  # after any warning about other tests' models
    assert [row["status"] for row in rows(there)] == ["ok"] * 6 + ["refused"] * 3
    assert "3 refused" in there.stderr


@pytest.mark.parametrize(
    ("content", "arguments"),
    [
        (HEADER + "50,F,1.2\n50,M,1.2\n", []),
        (HEADER + "50,F,1.2\r\n\r\n,,\r\n  \r\n50,M,1.2", []),
        (HEADER.replace("\n", "\r") + "50,F,1.2\r50,M,1.2\r", []),
        ("\ufeff" + HEADER + '"50","F","1.2"\n"50","M","1,2"\n', []),
        ("Renal clinic, age over 18\n\n" + HEADER + "50,F,1.2\n50,M,1.2\n", []),
        (" AGE ; Sex ;Creatinine (mg/dl);;\n50;female; 1,20 ;;\n50,0;Male;1,200;;\n", []),
        ("age, sex, creatinine [mg/dL]\n50, F, 1.2\n50, M, 1.2\n", []),
        ("age\tsex\tcreatinine [µmol/l]\n50\tF\t106.08\n50\tM\t106.08\n".encode("utf-16"), []),
        ("age,sex,creatinine [µmol/l],name\n50,F,106.08,Zoë\n50,M,106.08,\n".encode("cp1252"), []),
        (
            "age,sex,creatinine [µmol/l]\n50,F,106.08\n50,M,106.08\n".encode("cp850"),
            ["--encoding", "cp850"],
        ),
        ("age,sex,creatinine\nmonths,,(umol/L)\n600,F,106.08\n600,M,106.08\n", []),
        (HEADER + "\uff15\uff10,F,\uff11\uff0e\uff12\n50,M,1.2\n", []),
        (HEADER + "-,,mg/dl\n50,F,1.2\n50,M,1.2\n", []),
        (HEADER + "50,F,1.2\n" + HEADER + "50,M,1.2\n", []),
        ("AGE,AGEU,Sex (M/F),creatinine [mg/dL]\n600,MONTHS,F,1.2\n50,YEARS,M,1.2\n", []),
        (
            "age,sex,creatinine,creatinine_unit,new,new_unit\n50,F,9,mg/L,1.2,mg/dL\n50,M,9,mg/L,1.2,mg/dL",
            ["--column", "creatinine=new"],
        ),
        ("age_years,sex,creatinine_umol_l\n50,F,106.08\n50,M,106.08\n", []),
        ("age,sex,creatinine,Creatinine Units\n50,F,1.2,mg/dL\n50,M,106.08,umol/L\n", []),
        ("age,age_unit,sex,creatinine\n600,mo,F,1.2 mg/dL\n50,,M,106.08 umol/L\n", []),
        (
            "sex,SCr,u\nF,1.2,mg/dL\nM,1.2,mg/dL\n",
            ["age=50", "--column", "creatinine=SCr", "--column", "creatinine_unit=u"],
        ),
        ("age,sex,creatinine (serum)\n50,F,1.2\n50,M,1.2\n", ["--unit", "creatinine=mg/dL"]),
        ("age,sex,creatinine [mg/dL],^.*$,*\n50,F,1.2,a,b\n50,M,1.2,a,b\n", []),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_result(nephron, content, arguments):
    result = nephron(MODEL, *arguments, content=content)
    assert (result.exit_code, outcomes(result)) == (0, [55.15, 73.67])


# An ACR of 1234 mg/g gives this man 56.6%, and one of 1.234 gives him 3.6%.
@pytest.mark.parametrize(
    ("cells", "separator", "arguments", "expected"),
    [
        (["1.234"], ",", [], 0.04),
        (['"1,234"'], ",", [], "ambiguous_number"),
        (['"1,234"'], ",", ["--decimal", "."], 0.57),
        (['"1,234.0"'], ",", ["--decimal", "."], 0.57),
        (["1.234"], ";", [], "ambiguous_number"),
        (["1,234"], ";", [], "ambiguous_number"),
        (["1.234", "2.5"], ";", [], 0.04),
        (["1,234", "2,5"], ";", [], 0.04),
        (["1.234", "2,5"], ";", [], "ambiguous_number"),
        (["1.234", "2,5", "2.5"], ";", [], "ambiguous_number"),
        (["1.234"], ";", ["--decimal", ","], 0.57),
        (["1.234,0"], ";", ["--decimal", ","], 0.57),
        (["1,234"], ";", ["--decimal", ","], 0.04),
    ],
)
def test_a_thousands_mark_is_never_guessed(nephron, cells, separator, arguments, expected):
    content = "".join(f"{cell}{separator}x\n" for cell in ["acr [mg/g]", *cells])
    assert outcomes(nephron(*KFRE, *arguments, content=content), "risk_5y")[0] == expected


def test_other_columns_come_out_as_they_went_in(nephron):
    content = 'id,note,status,age,sex,creatinine [mg/dL]\n007,"a, ""b""\nc",NA,050,f,1.20\n'
    (row,) = rows(nephron(MODEL, content=content))
    assert list(row.values())[:6] == ["007", 'a, "b"\nc', "NA", "050", "f", "1.20"]
    assert row[f"{MODEL}_status"] == "ok"


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl", "parquet"])
def test_one_model_feeds_the_next(nephron, suffix):
    nephron(MODEL, ROOT / "examples" / "patients.csv", "-o", f"egfr.{suffix}")
    scored = rows(nephron("kfre-4", f"egfr.{suffix}", "region=other"))
    assert [row["kfre-4_status"] for row in scored] == ["ok", "ok", "refused"] + ["ok"] * 3 + [
        "refused"
    ] * 3
    assert scored[0]["patient_id"] == "0001"
    nephron("cockcroft-gault", ROOT / "examples" / "patients.csv", "-o", "clearance.csv")
    wrong = nephron("kfre-4", "clearance.csv", "region=other", "--column", "egfr=clearance")
    assert "egfr must be in one of these units" in wrong.stderr


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("stated", [[], ["--decimal", ","]])
def test_a_number_in_doubt_stays_in_doubt_for_the_next_model(nephron, suffix, stated):
    content = "age;sex;creatinine [umol/L];acr [mg/g]\n65;M;238;1.234\n"
    nephron(MODEL, *stated, "-o", f"egfr.{suffix}", content=content)
    assert "ambiguous_number: acr" in nephron("kfre-4", f"egfr.{suffix}", "region=other").stderr
    settled = nephron("kfre-4", f"egfr.{suffix}", "region=other", "--decimal", ",")
    assert outcomes(settled, "risk_5y") == [0.48]


def test_utf_8_is_recognised_wherever_its_first_block_ends(nephron):
    for padding in ("", "x"):
        content = (
            f"name{padding},age,sex,creatinine [µmol/L]\n" + f"{'ü' * 600},50,F,106.08\n" * 900
        )
        assert {row[f"name{padding}"] for row in rows(nephron(MODEL, content=content))} == {
            "ü" * 600
        }


@pytest.mark.parametrize("form", ["csv", "json"])
def test_parquet_columns_that_text_cannot_hold_are_carried_through(nephron, form):
    pl.DataFrame({"uuid": [b"\xff\x01"], "stay": pl.Series([1], dtype=pl.Duration)}).write_parquet(
        "in.parquet"
    )
    result = nephron("ekfc-cys", "in.parquet", "age=30", "cystatin_c=1 mg/L", "--format", form)
    assert (result.exit_code, "ff01" in result.stdout) == (0, True)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (("H,no", "M,no"), "sex holds both H and M"),
        (("F,1", "F,2"), "heart_failure holds both 1 and 2"),
    ],
)
def test_a_column_in_another_coding_scores_nobody(nephron, cells, message):
    content = "\n".join(("sex,heart_failure", *cells, ""))
    given = ("setting=kidney-clinic", "egfr=22 mL/min/1.73m2")
    result = nephron("progres-ckd-24", *given, content=content)
    assert (result.exit_code, message in result.output) == (2, True)


def test_spaces_around_a_repeated_value_are_no_conflict(nephron):
    content = "patient_id,weight [kg],time [min],phosphate [mg/dL]\n2, 70 ,0,6\n2,70,60,4\n"
    assert outcomes(nephron("toy", content=content), "level [mg/dL]") == [10]


def test_samples_are_grouped_by_patient(nephron):
    content = (
        "patient_id,ward,nurse,weight [kg],time [min],phosphate [mg/dL]\n"
        "02,A,x,70,0,6\n01,B,x,80,0,3\n02,A,y,,60,4\n03,C,x,80,0,3\n03,C,x,90,60,3\n04,C,x,80,0,<1\n"
    )
    result = nephron("toy", "--option", "explain=yes", content=content)
    assert outcomes(result, "level [mg/dL]") == [10, 6, "conflicting_values", "censored"]
    first = rows(result)[0]
    assert list(first.items())[:3] == [("patient_id", "02"), ("ward", "A"), ("weight [kg]", "70")]
    assert json.loads(first["curve"])[1] == {"time [h]": 1, "level [mg/dL]": 8}


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("", [], "is empty"),
        (b"PK\x03\x04\x14\x00\x00\x00", [], "not a workbook"),
        (b"\x89PNG\x00\x00\x00", [], "is not CSV"),
        ("age,sex\n50,F\n", [], "no column for creatinine"),
        (HEADER + "50,F,1,2\n", [], "4 cells in row 2"),
        ('age,sex,creatinine [mg/dL],note\n50,F,1.2,"open\n50,M,1.2,x\n', [], "quote"),
        ('note,age,sex,creatinine [mg/dL]\n"a,30,F,0.7\nb,50,M,1\n"c",80,M,6\n', [], "quote"),
        (HEADER + "50,F,1.2\nage,sex,creatinine [mg/L]\n50,F,12\n", [], "second header"),
        (HEADER + "50,F,1.2\nage,sex,creatinine [mg/dL],bsa\n50,F,1.2,2\n", [], "4 cells in row 3"),
        ("age,sex,creatinine [mg/dL],creatinine_umol_l\n", [], "creatinine could be"),
        ("age,sex (of partner),creatinine\n", [], "no column for sex"),
        ("age,sex,creatinine [g/d]\n", ["--unit", "creatinine=mg/dL"], "contradicts"),
        (HEADER, ["--encoding", "klingon"], "no encoding klingon"),
        ("age,age,sex,creatinine\n", [], "age could be"),
        ("age,sex,creatinine [mg/dL],creatinine [umol/L]\n", [], "creatinine could be"),
        (HEADER, ["--unit", "creatinine=umol/L"], "contradicts"),
        (HEADER, ["--unit", "creatinin=umol/L"], "no input 'creatinin'"),
        (HEADER, ["--column", "age=years"], "no column 'years'"),
        (HEADER, ["sex=F"], "both as a column and as a value"),
        (HEADER + "50,F,1.2\n", ["race=x"], "unknown field 'race'"),
        (HEADER, ["--option", "absolut=yes"], "did you mean absolute"),
    ],
)
def test_what_cannot_be_done_is_explained_and_writes_nothing(
    nephron, tmp_path, content, arguments, message
):
    result = nephron(MODEL, *arguments, "-o", "out.csv", content=content)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_the_input_is_never_overwritten(nephron, tmp_path):
    assert nephron(MODEL, "-o", "./in.csv", content=HEADER).exit_code == 2
    assert (tmp_path / "in.csv").read_text() == HEADER


@pytest.mark.parametrize("form", ["csv", "json", "parquet"])
def test_a_file_with_no_patients_gives_an_empty_table(nephron, form):
    assert nephron(MODEL, "-o", f"out.{form}", content=HEADER).exit_code == 0
    assert getattr(pl, f"read_{form}")(f"out.{form}").is_empty()


def test_a_long_file_shows_progress_and_keeps_every_row(local, tmp_path):
    count = 300_000
    pl.DataFrame({"id": range(count), "cystatin_c [mg/L]": 1.542}).write_csv(tmp_path / "long.csv")
    screen, terminal = pty.openpty()
    command = [
        BIN / "nephron",
        "score",
        "ckid-u25-cys",
        "long.csv",
        "age=20",
        "sex=M",
        "-o",
        "out.json",
    ]
    env = environment(tmp_path, server=local.address) | {"TERM": "xterm"}
    subprocess.run(command, env=env, cwd=tmp_path, stderr=terminal, check=True)
    assert b"scoring" in os.read(screen, 65536)
    scored = pl.read_json(tmp_path / "out.json")
    assert scored["id"].cast(int).to_list() == list(range(count))
    assert scored["egfr_reported [mL/min/{1.73_m2}]"].unique().to_list() == [50]


def test_a_closed_pipe_is_told_from_other_failures(monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", pipe)
        with pytest.raises(BrokenPipeError), _destination(None) as file:
            pl.DataFrame({"id": [1]}).write_csv(file)


def test_models_and_describe(local):
    def shown(*arguments):
        return CliRunner().invoke(main, [*arguments, "--server", local.address]).stdout

    assert ["kfre-6", "1", "champion", "published"] in [
        line.split()[:4] for line in shown("models").splitlines()
    ]
    for fact in ("single source", "instead of acr", "north-america, other", "mg/mmol", "Tangri"):
        assert fact in shown("describe", "kfre-6")
