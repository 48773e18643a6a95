"""Columns that look like inputs, and hints that are safe to follow."""

import shlex

import polars as pl
import pytest

from nephron import Client
from nephron.contract.spec import Target
from nephron.errors import InvalidRequestError
from nephron.validation.cohort import Cohort

CLINIC = ("setting=kidney-clinic", "egfr=25 mL/min/1.73m2")
VALUES = ("age=50", "sex=F")


@pytest.fixture
def risk(score):
    return lambda content, *given: score(
        "in.csv", *CLINIC, *given, content=content, model="progres-ckd-24"
    )


@pytest.mark.parametrize(
    ("header", "cell", "name"),
    [
        ("uacr", 250, "acr"),
        ("UACR (mg/mmol)", 250, "acr"),
        ("albumin_creatinine_ratio", 250, "acr"),
        ("Urine Albumin/Creatinine", "<3", "acr"),
        ("LastACR", 250, "acr"),
        ("urineacr", 250, "acr"),
        ("mean_acr", 250, "acr"),
        ("uACR closest to biopsy date", 250, "acr"),
        ("index_date_acr [mg/g]", 250, "acr"),
        ("Hb before treatment", 9.1, "hemoglobin"),
        ("9318-7", 250, "acr"),
        ("upcr_mg_mmol", 250, "pcr"),
        ("Hb", 9.1, "hemoglobin"),
        ("serum_albumin_g_l", 31, "albumin"),
        ("Phosphorus", 5.5, "phosphate"),
        ("feritin", 300, "ferritin"),
        ("BP", "150/90", "systolic_bp"),
        ("Gender", "Female", "sex"),
        ("male", 1, "sex"),
        ("CHF", "Y", "heart_failure"),
        ("pvd", 1, "peripheral_vascular_disease"),
        ("Diabetes (type 2)", "yes", "diabetes"),
        ("Smoker", "ex", "smoking"),
        ("admissions", 1, "hospitalizations"),
        ("age_at_visit", 70, "age"),
    ],
)
def test_an_optional_input_is_never_dropped_in_silence(risk, header, cell, name):
    result = risk(f"id,{header}\n1,{cell}")
    assert (result.exit_code, result.stderr.count("looks like")) == (2, 1)
    assert f"{header!r} looks like {name}" in result.stderr
    assert risk(None, "--column", f"{name}=").outcomes == risk("id\n1").outcomes


def test_the_hint_gives_the_risk_of_the_same_patient(risk):
    hint = risk("UACR (mg/mmol)\n250").stderr.partition("give ")[2].partition(", and")[0]
    assert risk(None, *shlex.split(hint)).outcomes == risk("acr [mg/mmol]\n250").outcomes


def test_ordinary_columns_pass(risk):
    cells = {
        **{"urine_albumin": 30, "acr_date": "2024-01-31", "alkaline_phosphatase": 90, "hba1c": 7},
        **{"hemoglobin_a1c": 7, "calcium_channel_blocker": 1, "sodium_valproate": 1, "Ca": 0},
        **{"Diabetes (family history)": "yes", "diabetes_duration": 9, "hypotension": 1},
        **{"CA-125": 30, "CA19-9": 12, "ca153": 20, "acr_lloq": 0.3, "acr_index_date": 20240131},
        **{"age_group": "60-69", "diastolic_bp": 80, "creatinine": 2.1, "page": 3, "stage": 4},
        **{"Diabetes team": "North", "hospital": 3, "uacr": "", "weight": 80, "potassium": 5},
    }
    content = f"{','.join(cells)}\n{','.join(map(str, cells.values()))}"
    result = risk(content)
    assert (result.stderr, result.exit_code) == ("", 0)
    assert result.outcomes == risk("id\n1").outcomes


def test_a_birth_date_is_not_dropped_where_age_is_optional(risk):
    assert "collection_date=" in risk("dob\n1950-02-03").stderr
    assert risk(None, "--column", "age=").exit_code == 0


def test_a_data_frame_is_held_to_the_same_rule(local):
    given = {"setting": "kidney-clinic", "egfr": "25 mL/min/1.73m2"}
    with Client(local.address) as client, pytest.raises(InvalidRequestError, match="'uacr' looks"):
        client.score_table("progres-ckd-24", pl.DataFrame({"uacr": [250]}), **given)


def test_one_message_names_every_missing_input_and_its_likely_header(score):
    content = "Patient sex,urine_creatinine,creatine_kinase,S-Creat (mg/dL)\nF,80,90,1.2"
    age, sex, creatinine = score("in.csv", content=content).stderr.splitlines()
    assert "--column age=HEADER" in age
    assert sex.endswith("--column sex='Patient sex'")
    assert creatinine.endswith("--column creatinine='S-Creat (mg/dL)'")
    assert creatinine.count("--column") == 1


@pytest.mark.parametrize("header", ["Creatinine (urine)", "Creatinine (urine) [mg/dL]"])
def test_another_specimen_is_not_the_input(score, header):
    result = score("in.csv", *VALUES, "--unit", "creatinine=mg/dL", content=f"{header}\n20")
    assert "no column for creatinine; name one" in result.stderr


def test_a_second_estimate_is_not_passed_over(score):
    content = "age,sex,creatinine [mg/dL],egfr [mL/min/1.73m2],acr [mg/g]\n65,M,2.7,55,300"
    score("in.csv", "-o", "out.csv", content=content)
    assert "egfr could be" in score("out.csv", "region=other", model="kfre-4").stderr
    named = ("--column", "egfr=ckd-epi-2021-cr_egfr")
    assert (
        score("out.csv", "region=other", *named, "-o", "risks.csv", model="kfre-4").exit_code == 0
    )


def test_a_code_can_mean_that_a_measurement_is_missing(score):
    content = "creatinine [umol/L]\n999\n999.0\n-9\nnd\n106.08"
    result = score("in.csv", *VALUES, "--code", "creatinine=999:NA,-9:NA,ND:NA", content=content)
    assert result.outcomes == ["missing"] * 4 + [55.15]
    assert result.rows[0]["creatinine [umol/L]"] == "999"
    assert "can only mean NA" in score("in.csv", *VALUES, "--code", "creatinine=1:2").stderr
    pl.DataFrame({"creatinine [umol/L]": [999.0, 106.08]}).write_parquet("in.parquet")
    result = score("in.parquet", *VALUES, "--code", "creatinine=999:NA")
    assert result.outcomes == ["missing", 55.15]


@pytest.mark.parametrize("legend", ["1=no, 2=yes", "0=yes, 1=no", "yes=0/no=1"])
def test_a_header_says_what_its_codes_mean(risk, legend):
    tables = ("diabetes\nno", "diabetes\nyes", f'"Diabetes ({legend})"\n1')
    no, yes, coded = (risk(content).rows[0]["risk"] for content in tables)
    assert coded == no != yes


def test_a_1_is_not_yes_where_another_column_has_it_for_no(risk):
    coded = ("--code", "diabetes=1:no,2:yes")
    assert "--code dementia=1:WORD" in risk("diabetes,dementia\n1,1\n2,1", *coded).stderr
    assert risk("diabetes,dementia\n1,1\n2,0", *coded).exit_code == 0
    assert "holds 0 where 1 means no" in risk("diabetes\n1\n0", *coded).stderr


def test_deaths_in_the_event_column_do_not_become_losses():
    frame = pl.DataFrame({"krt": [0, 1, 2] * 20, "followup [a]": [3.1, 1.2, 0.4] * 20})
    krt = {"krt": {0: "no", 1: "yes", 2: "no"}}

    def read(**layout):
        return Cohort(frame, **layout).read(Target("krt", 2), []).observed

    for codes in ({}, krt, {"krt": {1: "yes", 2: "no"}}):
        with pytest.raises(InvalidRequestError, match="--column death=krt") as raised:
            read(codes=codes)
        assert "2:no" not in str(raised.value)
    deaths = {"death": {0: "no", 1: "no", 2: "yes"}}
    assert read(columns={"death": "krt"}, codes=krt | deaths).risk == pytest.approx(1 / 3)
    assert read(columns={"death": ""}, codes=krt).risk == pytest.approx(1 / 2)


@pytest.mark.parametrize(
    ("cell", "code", "given"),
    [
        ("88,8", "88.8", ()),
        ("88,80 umol/L", "88.8", ("--decimal", ",")),
        ("888umol/l", "888", ()),
        ("1.111", "1111", ("--decimal", ",")),
        ("1,111", "1111", ("--decimal", ".")),
    ],
)
def test_a_missing_code_matches_however_its_number_is_written(score, cell, code, given):
    content = f"id;creatinine [umol/L]\na;{cell}\nb;106,08"
    result = score("in.csv", *VALUES, "--code", f"creatinine={code}:NA", *given, content=content)
    assert result.outcomes == ["missing", 55.15]


@pytest.mark.parametrize(
    "header",
    [
        "creatinine [umol/L] (888=missing)",
        "Creatinine (µmol/l, 777/888 = not done)",
        "creatinine (Unknown: 888; umol/L)",
        "creatinine [umol/L] (missing 888)",
        "creatinine [umol/L] (888 - not measured)",
        "creatinine_umol_l (-1=refused, 888=N/A)",
    ],
)
def test_a_header_gives_its_own_missing_codes(score, header):
    content = f'id,"{header}"\na,888\nb,555\nc,106.08'
    result = score("in.csv", *VALUES, "--code", "creatinine=555:NA", content=content)
    assert result.outcomes == ["missing", "missing", 55.15]


def test_a_missing_code_in_a_header_is_no_unit(score):
    content = "Age (98=not known),sex,creatinine [mg/dL]\n98,F,1.2\n50,F,1.2"
    assert score("in.csv", content=content).outcomes == ["missing", 55.15]


def test_a_code_of_unknown_meaning_in_a_header_stops_the_file(score):
    given = (*VALUES, "--unit", "creatinine=umol/L")
    result = score("in.csv", *given, content="creatinine (888=haemolysed)\n888")
    assert "--code creatinine=CODE:NA" in result.stderr
    assert score("in.csv", *given, "--code", "creatinine=888:NA").outcomes == ["missing"]


@pytest.mark.parametrize("gap", ["", "NA", "999"])
def test_a_second_column_that_fills_a_gap_stops_the_file(risk, gap):
    coded = ("--code", "hemoglobin=999:NA")
    assert risk("hemoglobin [g/dL],Hgb\n9,9", *coded).exit_code == 0
    result = risk(f"hemoglobin [g/dL],Hgb\n9,\n{gap},8", *coded)
    assert "'Hgb' looks like hemoglobin" in result.stderr
    assert risk(None, *coded, *shlex.split(result.stderr.partition("give ")[2])).exit_code == 0


def test_a_limit_in_a_companion_fills_no_gap(risk):
    assert risk("acr [mg/g],acr_text\n,<3").outcomes == ["censored"]


@pytest.mark.parametrize(
    ("header", "cell", "name"),
    [
        ("URDACT", 250, "acr"),
        ("LBXHGB", 9.1, "hemoglobin"),
        ("dm_type", "T2", "diabetes"),
        ("DMtype", "II", "diabetes"),
        ("Diabetes Dx", "E11.9", "diabetes"),
        ("Diabetes at clinic", "yes", "diabetes"),
        ("smoking_habit", "Former smoker", "smoking"),
        ("Clinic SBP", 150, "systolic_bp"),
    ],
)
def test_a_survey_name_or_a_diagnosis_is_not_passed_over(risk, header, cell, name):
    assert f"{header!r} looks like {name}" in risk(f"id,{header}\n1,{cell}").stderr


def test_a_service_is_no_diagnosis(risk):
    assert risk("id,Diabetes clinic\n1,yes").outcomes == risk("id\n1").outcomes


@pytest.mark.parametrize(
    "content",
    ["age,months\n2,11", "Age (years),Mths\n2,11", "years,age_months\n2,11", "age,days\n1,200"],
)
def test_a_childs_age_in_two_columns_stops_the_file(score, content):
    given = ("sex=F", "creatinine=1.2 mg/dL")
    assert "part of a child's age" in score("in.csv", *given, content=content).stderr
    assert score("in.csv", *given, "--column", "age_part=").exit_code == 1  # too young for it


def test_months_beside_an_adults_age_are_carried_through(score):
    content = "age,months,sex,creatinine [mg/dL]\n50,11,F,1.2"
    assert score("in.csv", content=content).outcomes == [55.15]


def test_a_data_frame_has_its_months_noticed(local):
    frame = pl.DataFrame({"age": [2], "months": [11]})
    with Client(local.address) as client, pytest.raises(InvalidRequestError, match="child's age"):
        client.score_table("ckd-epi-2021-cr", frame, sex="F", creatinine="1.2 mg/dL")
