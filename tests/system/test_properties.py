"""Malformed requests and files, drawn with a fixed seed: no crash, no NaN and no wrong row.

NEPHRON_EXAMPLES=5000 searches for longer, with new seeds.
"""

import csv
import io
import math
import os
from contextlib import suppress
from functools import cache
from itertools import chain

import polars as pl
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from nephron import InvalidRequestError, Refusal
from nephron.engine.version import Model
from nephron.errors import TooLargeError
from nephron.protocol import wire
from nephron.rows import plain, row_of
from nephron.tables.formats.reading import open_table
from nephron.tables.layout import Layout
from nephron.tables.scoring import TableScorer
from nephron.v1.gateway_pb2 import ScoreBatchRequest
from tests.support import ROOT, bundled, toy
from tests.system.faults.load import EQUATION, ckd_epi_2021

EXAMPLES = int(os.environ.get("NEPHRON_EXAMPLES", 0))
CALLERS_FAULT = (InvalidRequestError, TooLargeError)
MODELS = sorted(path.stem for path in ROOT.glob("plugins/*/versions/*.json"))


def seeded(examples):
    return settings(
        max_examples=EXAMPLES or examples,
        derandomize=not EXAMPLES,
        database=None,
        deadline=None,
        phases=[Phase.explicit, Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )


@cache
def model(name):
    version = toy(2) if name == "toy" else bundled(name)
    return Model(name, "1", version, version.load())


SPOILT = ["", " ", "NA", "nan", "inf", "-inf", "1e999", "-0", "0", "<0.2", "> 5", "1,234", "1.2.3"]
SPOILT += ["1_0", "0x10", "1 2", "٣", "see note", "1-2", "\0", "\n", '"', "U", "yes", "5 mg/dL"]
UNITS = st.sampled_from(["", "mg/dL", "umol/L", "mg/L", "kg", "h", "a", "%", "1", "?", "\0"])
TEXTS = st.sampled_from(SPOILT) | st.text(max_size=6)
NUMBERS = st.floats() | st.floats(0, 200) | st.integers() | st.just(10**400)
SCALARS = st.one_of(
    TEXTS,
    NUMBERS,
    st.none(),
    st.booleans(),
    st.fixed_dictionaries({"number": NUMBERS | TEXTS | st.just([]), "unit": UNITS}),
    st.builds("{} {}".format, NUMBERS, UNITS),
)
VALUES = SCALARS | st.lists(st.dictionaries(TEXTS, SCALARS, max_size=1) | SCALARS, max_size=2)


@st.composite
def spoilt(draw, patient, fields):
    """The patient, with up to two values replaced or dropped, at any depth."""
    patient = dict(patient)
    for field in draw(st.lists(st.sampled_from(fields), max_size=2)):
        samples, how = patient.get(field.name), draw(st.integers(0, 5))
        if how == 0:
            patient.pop(field.name, None)
        elif how > 1 and hasattr(field.kind, "fields") and isinstance(samples, list):
            own = [s for s in samples if isinstance(s, dict)] or [{}]
            one = st.sampled_from(own).flatmap(lambda s, f=field: spoilt(s, f.kind.fields))
            patient[field.name] = draw(st.lists(one, max_size=len(own) + 1))
        elif how > 3 and hasattr(field.kind, "unit"):
            number = draw(st.floats(0, 300) | st.sampled_from(field.ends))
            patient[field.name] = {"number": number, "unit": field.kind.unit}
        else:
            patient[field.name] = draw(VALUES)
    return patient


def flat(outcome):
    """An outcome's numbers and words in order. None of the numbers may be NaN."""
    if isinstance(outcome, Refusal):
        return ["refused"]
    found = []
    for name, value in sorted(outcome.items()):
        found += [name, *(chain(*map(flat, value)) if isinstance(value, list) else [value])]
    assert all(math.isfinite(value) for value in found if isinstance(value, float))
    return found


def answers(scorer, rows):
    return [flat(o if isinstance(o, Refusal) else plain(o)) for o in scorer.score_rows(rows, {})]


@pytest.mark.slow
@seeded(300)
@given(st.sampled_from([*MODELS, *["toy", "phosphate-kinetics"] * 3]), st.data())
def test_a_patient_gets_the_same_answer_whoever_is_scored_beside_them(name, data):
    scorer = model(name).scorer
    patients = data.draw(st.lists(spoilt(scorer.spec.example, scorer.spec.inputs), max_size=4))
    rows, alone = [], []
    for patient in patients:
        with suppress(*CALLERS_FAULT):
            alone += answers(scorer, [row := row_of(patient)])
            rows.append(row)
    assert answers(scorer, rows) == [pytest.approx(answer) for answer in alone]


def labels(words):
    texts = st.lists(st.sampled_from(words) | TEXTS, max_size=3)
    return st.fixed_dictionaries(
        {"values": texts}, optional={"indices": st.lists(st.integers(0, 3), max_size=3)}
    )


def columns(inner):
    parts = {
        "numbers": st.lists(st.floats() | st.floats(1, 9), max_size=3),
        "texts": labels(["70 kg", "4 mg/dL", "1 h", "yes"]),
        "units": labels(["kg", "mg/dL", "h"]),
        "unit": UNITS,
    }
    lengths = st.lists(st.integers(0, 2) | st.just(2**32 - 1), max_size=3)
    if inner is not None:
        table = {"lengths": lengths, "columns": st.dictionaries(NAMES, inner, max_size=2)}
        parts["table"] = st.fixed_dictionaries(table)
    return st.fixed_dictionaries({}, optional=parts)


NAMES = st.sampled_from(["weight", "diabetes", "code", "samples", "time", "phosphate", "other"])
SAMPLES = {
    "time": {"numbers": [0, 1, 0], "unit": "h"},
    "phosphate": {"numbers": [4, 6, 3], "unit": "mg/dL"},
}
EDITS = st.lists(
    st.tuples(st.integers(0, 10**4), st.integers(0, 3), st.binary(max_size=2)), max_size=3
)


def edited(content, edits):
    for position, length, new in edits:
        position %= len(content) + 1
        content = content[:position] + new + content[position + length :]
    return content


@pytest.mark.slow
@seeded(400)
@given(
    st.dictionaries(NAMES, columns(columns(None)), max_size=1),
    st.dictionaries(NAMES, columns(columns(None)), max_size=1),
    st.just([]) | EDITS,
)
def test_a_garbled_batch_is_an_error_or_has_one_outcome_for_each_patient(outer, inner, edits):
    table = {"lengths": [2, 1], "columns": SAMPLES | inner}
    inputs = {"weight": {"numbers": [70, 80], "unit": "kg"}, "samples": {"table": table}} | outer
    content = edited(ScoreBatchRequest(inputs=inputs).SerializeToString(deterministic=True), edits)
    scorer = model("toy").scorer
    try:
        given_columns, size, options = wire.read_batch(
            wire.parse(ScoreBatchRequest, content), scorer
        )
    except CALLERS_FAULT:
        return
    response = wire.batch_response(model("toy"), scorer.score(given_columns, size, options))
    outcomes = wire.read_answers(response).outcomes()
    assert len(outcomes) == size
    for position, outcome in enumerate(outcomes):
        if not isinstance(outcome, Refusal):
            flat(plain(outcome))
            if not (edits or {"samples", "phosphate"} & {*outer, *inner}):
                assert plain(outcome)["level"] == [10, 6][position]


def score_file(path):
    scorer = TableScorer.local(model(EQUATION), {})
    file = open_table(path, scorer.model, Layout())
    return pl.concat([chunk.table for chunk in scorer.score(file.frames, file.layout)])


HEADERS = ["id", "age", "sex", "creatinine [mg/dL]", "note"]
EGFR = "egfr [mL/min/{1.73_m2}]"
PATIENTS = st.lists(
    st.tuples(st.integers(20, 90), st.sampled_from("FM"), st.integers(5, 60).map(lambda n: n / 10)),
    min_size=1,
    max_size=5,
)
NOTES = st.lists(st.text(' ,;"\n\rab1µ', max_size=5), min_size=5, max_size=5)
NEVER_VALID = ["", "NA", "nan", "inf", "1e999", "<0.2", "1.2.3", "1_0", "0x10", "1 2", "1-2", "U"]


@pytest.mark.slow
@seeded(150)
@given(
    PATIENTS,
    NOTES,
    st.dictionaries(st.tuples(st.integers(0, 4), st.integers(1, 3)), st.sampled_from(NEVER_VALID)),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.permutations(range(5)),
)
def test_bad_cells_refuse_their_own_rows_only(
    tmp_path_factory, patients, notes, bad, mark, encoding, order
):
    rows = [[f"p{i}", *patient, notes[i]] for i, patient in enumerate(patients)]
    rows = [[bad.get((i, j), cell) for j, cell in enumerate(row)] for i, row in enumerate(rows)]
    csv.writer(text := io.StringIO(), delimiter=mark).writerows(
        [row[j] for j in order] for row in [HEADERS, *rows]
    )
    (path := tmp_path_factory.getbasetemp() / "cells.csv").write_bytes(
        text.getvalue().encode(encoding)
    )
    scored = score_file(path)
    refused = {i for i, _ in bad}
    assert scored["id"].to_list() == [f"p{i}" for i in range(len(patients))]
    assert scored[EGFR].to_list() == [
        None if i in refused else pytest.approx(ckd_epi_2021(*patient))
        for i, patient in enumerate(patients)
    ]


BREAKS = st.sampled_from(
    [b"", b'"', b",", b";", b"\n", b"\r", b"\0", b"\xff", b"\xef\xbb\xbf", b" "]
)
DAMAGE = st.lists(
    st.tuples(st.integers(0, 10**4), st.integers(0, 3), BREAKS), min_size=1, max_size=3
)


@pytest.mark.slow
@seeded(300)
@given(PATIENTS, DAMAGE, st.sampled_from(["csv", "csv", "parquet"]))
def test_a_damaged_file_is_an_error_or_each_answer_fits_its_own_row(
    tmp_path_factory, patients, damage, form
):
    rows = [[f"p{i}", *patient, "note"] for i, patient in enumerate(patients)]
    getattr(pl.DataFrame(rows, HEADERS, orient="row"), f"write_{form}")(whole := io.BytesIO())
    (path := tmp_path_factory.getbasetemp() / f"damaged.{form}").write_bytes(
        edited(whole.getvalue(), damage)
    )
    try:
        scored = score_file(path)
    except InvalidRequestError:
        return
    for row in scored.iter_rows(named=True):
        assert (row["status"] == "ok") == (row[EGFR] is not None)
        if row["status"] == "ok" and row.keys() >= set(HEADERS[1:4]):
            age, sex, creatinine = (str(row[h]).strip().replace(",", ".") for h in HEADERS[1:4])
            assert row[EGFR] == pytest.approx(ckd_epi_2021(float(age), sex, float(creatinine)))
