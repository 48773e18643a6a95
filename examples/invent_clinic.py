"""Writes invented_clinic.csv. No row is a patient, and the course of disease is a caricature."""

from pathlib import Path

import numpy as np
import polars as pl

SIZE = 1200
draws = np.random.default_rng(0)
age, male = draws.uniform(35, 88, SIZE), draws.random(SIZE) < 0.55
egfr, acr = draws.uniform(10, 45, SIZE), draws.lognormal(3.2, 1.3, SIZE).clip(0.3, 900)
risk = -0.022 * (age - 70) + 0.25 * male - 0.11 * (egfr - 36) + 0.45 * (np.log(acr) - 3)
dialysis = draws.exponential(1 / (0.009 * np.exp(risk)))
death = draws.exponential(1 / (0.06 * np.exp(0.07 * (age - 70))))
last_contact = draws.uniform(1, 9, SIZE)
ends = np.array([last_contact, dialysis, death])

clinic = {
    "patient_id": [f"invented-{number:04}" for number in range(SIZE)],
    "Age": age.astype(int),
    "Sex": np.where(male, 1, 2),
    "eGFR": egfr.round().astype(int),
    "UACR": acr.round(1),  # mg/mmol
    "Days": np.ceil(365.25 * ends.min(axis=0)).astype(int),
    "Outcome": ends.argmin(axis=0),  # 0 neither, 1 dialysis or a transplant, 2 death
    "simulated": "yes",
}
pl.DataFrame(clinic).write_csv(Path(__file__).with_name("invented_clinic.csv"))
