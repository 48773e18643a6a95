import json

import polars as pl
import pytest

F, M = (f'{{"age": 50, "sex": "{sex}", "creatinine [mg/dL]": 1.2}}' for sex in "FM")
RIGHT = [55.15, 73.67]


@pytest.mark.parametrize("name", ["in.json", "in.jsonl", "in.txt"])
@pytest.mark.parametrize(
    "content",
    [
        f"[{F},\n{M}]",
        f"{F}\r\n\r\n{M}",
        f"\ufeff{F}\n{M}\n",
        f'{{"count": 2, "patients": [{F}, {M}]}}',
        f"[{F}, {M}]".encode("utf-16"),
        f"{F}\n{M.replace('1.2', json.dumps('1,2'))}",
    ],
)
def test_json_as_programs_write_it(score, name, content):
    assert score(name, content=content).outcomes == RIGHT


def test_a_number_beside_its_unit(score):
    cells = [{"number": 106.08, "unit": "umol/L"}, {"number": 1.2, "unit": None}, None]
    content = json.dumps([{"age": 50, "sex": "F", "creatinine": cell} for cell in cells])
    assert score("in.json", content=content).outcomes == [55.15, "missing_unit", "missing"]


def test_one_object_is_one_patient(score):
    assert score("in.json", content=F).outcomes == RIGHT[:1]


@pytest.mark.parametrize(
    "others",
    [
        [{"id": "007", "day": "2024-01-02"}, {"late": 1}],
        [{"id": 10**30}, {"id": 2**63}],
        [{"id": 2**53 + 1}, {"id": 1.5}],
        [{"id": 1}, {"id": "1"}, {"id": True}, {"id": None}],
        [{"tags": [1, "a"], "at": {"ward": 1}}, {"tags": [], "at": {"ward": "B"}}, {}],
    ],
)
def test_other_keys_come_out_as_they_went_in(score, others):
    content = "\n".join(json.dumps(json.loads(F) | own) for own in others)
    lines = score("in.jsonl", "--format", "jsonl", content=content).stdout.splitlines()
    for line, own in zip(lines, others, strict=True):
        assert repr({key: json.loads(line)[key] for key in own}) == repr(own)
    for form in ("csv", "xlsx", "parquet"):
        assert score("in.jsonl", "-o", f"out.{form}").exit_code == 0
    assert "\ufdd0" not in repr(pl.read_parquet("out.parquet").rows())


def test_a_typed_number_is_never_in_doubt(score):
    content = "\n".join(M.replace("1.2", cell) for cell in ("1.234", '"1,2"', "NaN", "Infinity"))
    assert score("in.jsonl", content=content).outcomes == [71.24, 73.67, "missing", "implausible"]


@pytest.mark.parametrize("second", ["4", '"4"'])
def test_a_nested_series(score, second):
    samples = '{"time [min]": 0, "phosphate [mg/dL]": 6}, {"time [min]": 60, "phosphate [mg/dL]": '
    content = f'{{"weight [kg]": 70, "samples": [{samples}{second}}}]}}\n'
    for count in (1, 2):
        assert score("in.json", content=content * count, model="toy").outcomes == [10] * count


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f'{F}\n{M[:-1]}, "age": 60}}', "one key two values"),
        (f"{F}\n{M[:-1]}", "not JSON at line 2"),
        ("[[50, 1.2]]", "one object for each row"),
        ("[]", "is empty"),
        ("[" * 5000, "nested too deeply"),
    ],
)
def test_what_cannot_be_read_is_explained(score, content, message):
    result = score("in.json", content=content)
    assert (result.exit_code, message in result.stderr) == (2, True)
