import re

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from nephron_pk_rrf.urea_ratio import main

TABLE_A1 = {
    "alpha_u": 0.007,
    "beta_u": 0.751,
    "sigma_u": 0.316,
    "alpha_c": -0.213,
    "beta_c": 1.242,
    "sigma_c": 0.564,
    "sigma_rrf": 0.302,
}


def measured(size):
    """From Equation 1. A third of the patients have their GFR measured twice."""
    draws, t = np.random.default_rng(0), TABLE_A1
    rrf = draws.uniform(2, 9, size)
    again = np.where(np.arange(size) % 3, np.nan, draws.normal(rrf, t["sigma_rrf"]))
    columns = {
        "urea_clearance": draws.normal(t["alpha_u"] + t["beta_u"] * rrf, t["sigma_u"]),
        "creatinine_clearance": draws.normal(t["alpha_c"] + t["beta_c"] * rrf, t["sigma_c"]),
        "gfr": draws.normal(rrf, t["sigma_rrf"]),
        "gfr_2": again,
    }
    return pl.DataFrame(columns, nan_to_null=True)


def run(frame, folder):
    frame.rename(lambda name: f"{name} [mL/min]").write_csv(file := folder / "gfr.csv")
    return CliRunner().invoke(main, [str(file)])


@pytest.mark.slow
def test_stan_recovers_the_papers_table_from_data_generated_with_it(tmp_path):
    frame = measured(400)
    done = run(pl.concat([frame, frame[:50] * 0]), tmp_path)
    assert done.stdout.startswith("400 patients\n50 left out, anuric"), done.output
    found = re.findall(r"(\w+) +(\S+) \((\S+) to (\S+)\)", done.stdout)
    assert [name for name, *_ in found] == list(TABLE_A1)
    for name, _, low, high in found:
        assert float(low) < TABLE_A1[name] < float(high) < float(low) + 0.4, name
    ratio = float(re.search(r"urea_ratio=([\d.]+)", done.stdout)[1])
    assert ratio == pytest.approx(0.751, abs=0.02)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (measured(19), "19 patients to fit on; it takes 20"),
        (measured(50).drop("gfr"), "no column for gfr"),
        (
            measured(50).with_columns(gfr=pl.mean_horizontal(pl.col("^.*clearance$")).round(1)),
            "computed from the two clearances",
        ),
    ],
)
def test_a_file_that_cannot_be_fitted(frame, message, tmp_path):
    done = run(frame, tmp_path)
    assert (done.exit_code, message in done.stderr) == (2, True), done.output
