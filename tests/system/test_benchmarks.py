import numpy as np
import pytest

from benchmarks import report
from benchmarks.patients import bundled_models, draw
from nephron.rows import row_of


@pytest.mark.parametrize("model", bundled_models(), ids=lambda model: model.name)
def test_untidy_patients_are_mostly_scored_and_the_same_as_rows(model):
    patients = draw(model, 10)
    *scored, _ = model.scorer.score_rows(list(map(row_of, patients.rows())), {})
    expected = patients.answers[model.output].numbers
    np.testing.assert_allclose([outputs[model.output][0] for outputs in scored], expected[:9])
    assert np.isnan(expected[9])


def test_a_size_that_was_not_reached_is_never_shown_as_measured():
    run = {"most": 1_000_000, "seconds": {"1": 0.002, "1000": 0.01234, "100000": 1.5}}
    assert [report.cell(run, size) for size in report.SIZES] == ["2", "12.3", "(1,500 for 100,000)"]
