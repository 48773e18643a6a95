import io

import numpy as np
import polars as pl
import pytest

from nephron.contract.refusals import Refusals
from nephron.protocol.description import read_description
from nephron.recipes import load
from nephron.simulation import simulate
from nephron.simulation.local import LocalSimulations
from nephron.tables.layout import Layout
from nephron.tables.scoring import Scored, TableScorer
from nephron_cli.output.curves import plot
from nephron_cli.output.results import _figure
from nephron_cli.score import Given

# An invented patient: two consecutive sessions, the second with a bath.
SAMPLES = """\
MRN,session,session_start [h],time [min],phosphate [mg/dL],mode,duration [h],\
dialysate_phosphate [mmol/L],dialysate_volume [L]
007,a,0,0,5.39,single-pass,4,0.12,
007,a,,60,3.93,,,,
007,a,,240,2.79,,,,
007,b,48,0,5.23,multiple-pass,6,,22
007,b,,120,3.53,,,0.7,
007,b,,360,3.93,,,1.14,
"""


def drawn(model, frames):
    chunks = (Scored(frame, frame, Refusals(frame.height)) for frame in frames)
    return plot(model, chunks, Layout())


@pytest.fixture
def model():
    return read_description(LocalSimulations().describe_simulator("washout").model)


def test_each_patient_is_a_line_inside_its_band(model):
    fixed = {"start": "8 mg/dL", "residual": "0 mg/dL", "rate": {"value": np.log(2), "unit": "/h"}}
    cohort = simulate("washout", 30, 1, fixed, {"curve": True})
    (axes,) = drawn(model, cohort.iter_slices(7)).axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("time [h]", "level [mg/dL]")
    assert len(axes.lines) == len(axes.collections) == 10
    halving = [(0, 8), (1, 4), (2, 2), (3, 1), (4, 0.5)]
    np.testing.assert_allclose(axes.lines[0].get_xydata(), halving)
    heights = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == pytest.approx((0.45, 8.8))


def test_lines_are_named_by_row_and_refused_patients_have_none(model):
    cohort = simulate("washout", 8, 1, {"residual": "6.5 mg/dL"}, {"curve": True})
    expected = [f"row {n}" for n, start in cohort["patient", "start [mg/dL]"].rows() if start > 6.5]
    assert 0 < len(expected) < 8
    assert [line.get_label() for line in drawn(model, [cohort]).axes[0].lines] == expected
    assert drawn(model, [cohort.filter(status="refused")]) is None


def test_identifiers_are_shown_as_plain_text(model):
    identifiers = pl.Series("Patient ID", [r"$\frac{$", "_a\nb", None, "x" * 99])
    cohort = simulate("washout", 4, 1, {"residual": "0 mg/dL"}, {"curve": True})
    figure = drawn(model, cohort.with_columns(identifiers).iter_slices(3))
    shown = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert shown == [r"row 1: $\frac{$", "row 2: _a b", "row 3", f"row 4: {'x' * 40}..."]
    figure.savefig(io.BytesIO(), format="png", dpi=20)  # raises if the first is read as mathtext


def test_samples_are_points_in_the_curves_units_and_on_its_timeline(tmp_path):
    (path := tmp_path / "samples.csv").write_text(SAMPLES)
    given = Given([str(path), "distribution_volume=18 L"], {"columns": {"patient_id": "MRN"}})

    def run(options):
        return given.score(TableScorer.local(load("phosphate-kinetics"), options))

    levels, _residuals = _figure(run, run({}).model, {}).axes
    points = np.vstack([each.get_offsets() for each in levels.collections[1::2]])
    np.testing.assert_allclose(points[:, 0], [0, 1, 4, 48, 50, 54, 50, 54])
    blood = np.array([5.39, 3.93, 2.79, 5.23, 3.53, 3.93]) / 3.097  # mg/dL in 1 mmol/L
    np.testing.assert_allclose(points[:, 1], [*blood, 0.7, 1.14], rtol=1e-3)
    assert levels.lines[0].get_label() == "row 1: 007"
