"""What stands beside a value. By CKD-EPI 2021, 1.2 mg/dL gives a woman of 50 an eGFR of 55.15."""

import pandas as pd
import polars as pl
import pytest

from nephron import Client
from nephron.errors import InvalidRequestError

WOMAN = ("age=50", "sex=F")
MG_DL = ("--unit", "creatinine=mg/dL")
OMOP = ("--column", "creatinine=value_as_number")


def lines(text):
    return text.replace(" / ", "\n")


@pytest.mark.parametrize(
    ("content", "arguments"),
    [
        ("creatinine,creatinine_comparator / 1.2,< / 1.2,= / 1.2,", MG_DL),
        ("CreatinineOp,id,creatinine / >=,a,1.2 / =,b,1.2 / NA,c,1.2", MG_DL),
        ("creatinine,creatinine qualifier / 1.2,less than / 1.2,EQ / 1.2,", MG_DL),
        ("creatinine,creatinine_below_lod / 1.2,1 / 1.2,0 / 1.2,", MG_DL),
        ("creatinine,id,creatinine_text / ,a,<0.2 / 1.2,b,1.2 / 1.2,c,repeated", MG_DL),
        ("id,Comparator,Creatinine,Units / a,<,1.2,mg/dL / b,,1.2,mg/dL / c,=,1.2,mg/dL", ()),
        ("Creatinine,Units,Flag / 1.2,mg/dL,< / 1.2,mg/dL,H / 1.2,mg/dL,", ()),
        ("creat_op,creatinine / LT,1.2 / EQ,1.2 / ,1.2", MG_DL),
        ("creatinine,id,creatinine_ind / 1.2,a,< / 1.2,b, / 1.2,c,", MG_DL),
        ("id,Zeichen,creatinine / a,≤,1.2 / b,,1.2 / c,,1.2", MG_DL),
        (
            "x,id,creatinine / <,a,1.2 / ,b,1.2 / ,c,1.2",
            (*MG_DL, "--column", "creatinine_comparator=x"),
        ),
        (
            "operator_concept_id,id,value_as_number,unit_concept_id"
            " / 4171754,a,1.2,8840 / 4172703.0,b,106.08,8749 / 0,c,12,8751",
            OMOP,
        ),
        (
            "value_as_number,unit_concept_id,unit_source_value,value_source_value"
            " / 1.2,8840,mg/dl,>1.2 / 1.2,0,mg/dL,1.2 / 1.2,8840,,",
            OMOP,
        ),
        (
            "LBSTRESC,LBSTRESN,LBSTRESU / <1.2,1.2,mg/dL / 1.2,1.2,mg/dL / 12,12,mg/L",
            ("--column", "creatinine=LBSTRESN"),
        ),
    ],
)
def test_a_limit_is_no_result_wherever_its_comparator_stands(score, content, arguments):
    result = score("in.csv", *WOMAN, *arguments, content=lines(content))
    assert result.outcomes == ["censored", 55.15, 55.15]


@pytest.mark.parametrize(
    "content",
    [
        "Creatinine,Units / 1.2,mg/dL / 12,mg/L",
        "Creatinine,Flag,Ref range,UOM / 1.2,H,0.5-1,mg/dL / 12,H,5-10,mg/L",
        "Urea,Unit,Creatinine,Unit / 5,mmol/L,1.2,mg/dL / 5,mmol/L,12,mg/L",
        "creatinine,creat_units / 1.2,mg/dL / 12,mg/L",
        "creatinine,jednostka / 1.2,mg/dL / 12,mg/L",
        "Unit of creatinine,id,creatinine / mg/dL,a,1.2 / mg/L,b,12",
        "creatinine,id,CreatinineResultUOM / 1.2,a,mg/dL / 12,b,mg/L",
    ],
)
def test_a_stated_unit_never_overrules_a_unit_column(score, content):
    assert score("in.csv", *WOMAN, content=lines(content)).outcomes == [55.15, 55.15]
    assert score("in.csv", *WOMAN, *MG_DL).outcomes == [55.15, "conflicting_units"]


def test_a_unit_that_is_not_known_is_not_overruled_either(score):
    result = score("in.csv", *WOMAN, *MG_DL, content="creatinine,Units\n20,SI")
    assert result.outcomes == ["unknown_unit"]


def test_two_unit_columns_must_agree(score):
    content = "value_as_number,unit_concept_id,unit_source_value\n12,8751,mg/dL"
    assert score("in.csv", *WOMAN, *OMOP, content=content).outcomes == ["conflicting_units"]


@pytest.mark.parametrize(
    "content",
    [
        *(f"{h} / 600" for h in ("AgeMonths", "AGEMOS", "Age in months", "Age (in months)")),
        *(f"Age,{h} / 600,Months" for h in ("AgeUnit", "age_uom", "Age type", "Units", "x")),
        "age,id,age_measure / 600,a,months",
        "age_unit_code,id,age / mo,a,600",
        "age,Age type / 50,Adult",
        "age,Unit / 50,ICU",
    ],
)
def test_an_age_keeps_its_unit(score, content):
    result = score("in.csv", "sex=F", "creatinine=1.2 mg/dL", content=lines(content))
    assert result.outcomes == [55.15]


@pytest.mark.parametrize(
    ("header", "cell", "expected"),
    [
        ("PatAgeMths", 600, 55.15),
        ("months_of_age", 600, 55.15),
        ("age_months_at_visit", 600, 55.15),
        ("Alter (Monate)", 600, 55.15),
        ("age_at_6_months", 50, 55.15),
        ("age_last_birthday", 50, 55.15),
        ("months", 600, 55.15),
        ("RIDAGEMN", 50, "unknown_unit"),
        ("age_m", 50, "unknown_unit"),
    ],
)
def test_a_named_column_keeps_the_unit_in_its_header(score, header, cell, expected):
    given = ("sex=F", "creatinine=1.2 mg/dL", "--column", f"age={header}")
    assert score("in.csv", *given, content=f"{header}\n{cell}").outcomes == [expected]


@pytest.mark.parametrize(
    "header", ["CrMgL", "SCr (baseline) [mg/l]", "scr_mg_per_l_first", "Cr in mg/L", "SCr_umol"]
)
def test_a_stated_unit_never_overrules_a_header(score, header):
    given = (*WOMAN, *MG_DL, "--column", f"creatinine={header}")
    assert "contradicts" in score("in.csv", *given, content=f"{header}\n12").stderr


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        ("Units,id,creatinine / mg/L,a,12", "unit"),
        ("creatinine,id,Lab units / 12,a,mg/L", "unit"),
        ("creatinine,id,scr_comparator / 12,a,<", "comparator"),
        ("creatinine,id,Flag / 12,a,<", "comparator"),
        ("Operator,id,creatinine / <,a,12", "comparator"),
        ("creatinine,creatinine_operator / 12,4170000", "comparator"),
        ("creatinine,creatinine_gt / 12,oui", "comparator"),
    ],
)
def test_a_column_that_cannot_be_placed_stops_the_file(score, content, kind):
    result = score("in.csv", *WOMAN, *MG_DL, content=lines(content))
    assert (result.exit_code, f"--column creatinine_{kind}=" in result.stderr) == (2, True)
    assert score("in.csv", *WOMAN, *MG_DL, "--column", f"creatinine_{kind}=").exit_code == 0


def test_a_comparator_between_two_results_stops_the_file(score):
    content = "creatinine [mg/dL],Sign,cystatin_c [mg/L]\n1.2,<,1"
    result = score("in.csv", *WOMAN, content=content, model="ckd-epi-2021-cr-cys")
    assert "'Sign' holds comparators that could be for creatinine or cystatin_c" in result.stderr


@pytest.mark.parametrize(
    "content",
    [
        "creatinine [mg/dL],Unit,Operator / 1.2,Ward 3,J Smith",
        "creatinine [mg/dL],Sodium,Units / 1.2,140,meq/L",
        "urea,urea_op,creatinine [mg/dL],urea_unit / 1,<,1.2,mmol/L",
        "creatinine [mg/dL],band / 1.2,>60",
    ],
)
def test_what_belongs_to_something_else_is_carried_through(score, content):
    assert score("in.csv", *WOMAN, content=lines(content)).outcomes == [55.15]


def test_a_sample_keeps_its_companions(score):
    content = (
        "patient_id,weight [kg],time [min],Op,phosphate,Units\n"
        "1,70,0,,6,mg/dL\n1,70,60,,4,mg/dL\n2,70,0,<,6,mg/dL"
    )
    assert score("in.csv", content=content, model="toy").outcomes == [10, "censored"]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_a_data_frame_keeps_its_companions(local, kind):
    frame = kind({"operator": [4171756, None], "creatinine": [12, 12], "Units": ["mg/L"] * 2})
    with Client(local.address) as client:
        scored = client.score_table("ckd-epi-2021-cr", frame, age=50, sex="F")
    assert scored["reason"][0].startswith("censored")
    assert round(scored["egfr [mL/min/{1.73_m2}]"][1], 2) == 55.15


@pytest.mark.parametrize(
    ("header", "limit", "exact"),
    [
        ("Modifier", "BDL", ""),
        ("Comparator", "'>", "'="),
        ("Qualifier", "Not detected", ""),
        ("Flag", "bloq", "H"),
        ("creatinine_gt", "T", "F"),
        ("creat_lt", "1", "0"),
        ("CreatinineIsGreaterThan", "yes", "no"),
        ("creatinine_uloq_flag", "1", "0"),
        ("creatinine_bql", "Y", "N"),
        ("scr_lod_flag", "1", "0"),
        ("Sign", '"=""<"""', ""),
        ("Undetectable", "true", "false"),
        ("Censor", "Right", "none"),
    ],
)
def test_a_limit_is_marked_in_many_ways(score, header, limit, exact):
    content = f"creatinine [mg/dL],{header}\n" + f"1.2,{exact}\n" * 101 + f"1.2,{limit}"
    assert score("in.csv", *WOMAN, content=content).outcomes == [55.15] * 101 + ["censored"]


@pytest.mark.parametrize("header", ["D/W/M/Y", "Years or months", "YMD", "x"])
def test_letters_after_an_age_are_its_unit(score, header):
    given = ("sex=F", "creatinine=1.2 mg/dL")
    result = score("in.csv", *given, content=f"age,{header}\n50,Y\n50,M")
    assert result.outcomes == [55.15, "unknown_unit"]


def test_a_choice_of_periods_elsewhere_stops_the_file(score):
    result = score("in.csv", "sex=F", content="age,creatinine [mg/dL],Y/M\n50,1.2,M")
    assert "--column age_unit=Y/M" in result.stderr


@pytest.mark.parametrize(
    "content",
    [
        "age,creatinine [mg/dL],Urea,UOM / 50,1.2,7,mmol/L",
        "age,Chloride,Units,creatinine (mg/dL) / 50,101,mmol/L,1.2",
        "age,creatinine [mg/dL],Length of stay,Unit / 50,1.2,3,weeks",
        "age,creatinine [mg/dL],Review interval / 50,1.2,weeks",
        "age [a],creatinine [mg/dL],Wait,Time unit / 50,1.2,2,days",
        "age,creatinine [mg/dL],Adult,HIV undetectable,ALT / 50,1.2,1,1,1",
        "age,creatinine [mg/dL],creatinine_lod,crp,crp_bdl / 50,1.2,0.2,1,1",
        "age,DM,creatinine [mg/dL],Modifier / 50,D,1.2,left",
    ],
)
def test_the_companions_of_other_columns_pass(score, content):
    assert score("in.csv", "sex=F", content=lines(content)).outcomes == [55.15]


@pytest.mark.parametrize(
    "content",
    ["creatinine [mg/dL],Sign,Troponin / 1.2,<,3", "Urea,Op,creatinine [mg/dL] / 2.5,<,1.2"],
)
def test_a_comparator_beside_a_result_that_is_no_input_stops_the_file(score, content):
    assert (
        "--column creatinine_comparator=" in score("in.csv", *WOMAN, content=lines(content)).stderr
    )
    assert score("in.csv", *WOMAN, "--column", "creatinine_comparator=").outcomes == [55.15]


@pytest.mark.parametrize(
    "content",
    ["mrn,Op,creatinine [mg/dL] / 17,<,1.2", "creatinine [mg/dL],creat_op,Urea / 1.2,<,5"],
)
def test_a_comparator_with_one_possible_owner_is_placed(score, content):
    assert score("in.csv", *WOMAN, content=lines(content)).outcomes == ["censored"]


def test_a_data_frame_shows_the_result_beside_a_comparator(local):
    frame = pd.DataFrame({"creatinine [mg/dL]": [1.2], "Sign": ["<"], "Troponin": [3]})
    with Client(local.address) as client, pytest.raises(InvalidRequestError, match="'Sign' holds"):
        client.score_table("ckd-epi-2021-cr", frame, age=50, sex="F")
