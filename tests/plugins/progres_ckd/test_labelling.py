"""Which risk a trained version gives, when patients die or are lost before the horizon."""

import numpy as np
import polars as pl
import pytest

from benchmarks.progres import read
from nephron import InvalidRequestError
from nephron.validation.training import train
from tests.support import score

pytestmark = pytest.mark.slow

KRT, DEATH = 0.2, {50: 0.02, 85: 0.5}  # hazards a year; that of death by age


def invent(size, longest=4):
    draws = np.random.default_rng(0)
    age = draws.choice(list(DEATH), size)
    rates = [np.full(size, KRT), np.where(age == 85, DEATH[85], DEATH[50])]
    times = np.vstack([draws.exponential(1 / np.array(rates)), draws.uniform(0, longest, size)])
    columns = {"age": age, "egfr [mL/min/1.73m2]": draws.uniform(15, 25, size)}
    endings = {"krt": times.argmin(0) == 0, "death": times.argmin(0) == 1}
    return pl.DataFrame(columns | endings | {"followup_years": times.min(0)})


def trained_on(frame, **settings):
    version = train("progres-ckd", read(frame), settings, holdout=0).version
    risks = {age: score(version, age=age, egfr="20 mL/min/1.73m2")["risk"] for age in DEATH}
    return risks, " ".join(version.load().spec.notes)


def test_by_default_the_risk_is_the_cumulative_incidence():
    risks, notes = trained_on(invent(10_000))
    true = {age: KRT / (KRT + d) * (1 - np.exp(-2 * (KRT + d))) for age, d in DEATH.items()}
    assert risks == pytest.approx(true, abs=0.025)
    assert "as it happens" in notes


def test_the_papers_labelling_gives_the_share_among_those_who_stayed():
    frame = invent(10_000)
    risks, notes = trained_on(frame, labelling="paper")
    stayed = frame.filter(pl.col("krt") | (pl.col("followup_years") >= 2))
    event = pl.col("krt") & (pl.col("followup_years") <= 2)
    assert risks == pytest.approx(dict(stayed.group_by("age").agg(event.mean()).rows()), abs=0.025)
    assert "a patient who lives" in notes


def test_with_no_death_column_the_risk_is_for_a_world_in_which_nobody_dies():
    risks, notes = trained_on(invent(10_000).filter(age=85).drop("death"))
    assert risks[85] == pytest.approx(1 - np.exp(-2 * KRT), abs=0.025)
    assert "nobody dies" in notes


def test_a_setting_that_is_not_followed_to_the_horizon_is_refused():
    settings = {"primary-care": invent(1000), "kidney-clinic": invent(1000, longest=1.5)}
    frame = pl.concat(own.with_columns(setting=pl.lit(name)) for name, own in settings.items())
    with pytest.raises(InvalidRequestError, match=r"24 months|2 years"):
        trained_on(frame)
