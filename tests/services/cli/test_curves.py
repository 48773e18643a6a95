import numpy as np
import pytest

from nephron.protocol.description import read_description
from nephron.simulation import simulate
from nephron.simulation.local import LocalSimulations
from nephron_cli.output.curves import plot


@pytest.fixture
def model():
    return read_description(LocalSimulations().describe_simulator("washout").model)


def test_each_patient_is_a_line_inside_its_band(model):
    fixed = {"start": "8 mg/dL", "residual": "0 mg/dL", "rate": {"value": np.log(2), "unit": "/h"}}
    cohort = simulate("washout", 30, 1, fixed, {"curve": True})
    (axes,) = plot(model, cohort.iter_slices(7)).axes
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
    assert [line.get_label() for line in plot(model, [cohort]).axes[0].lines] == expected
    assert plot(model, [cohort.filter(status="refused")]) is None
