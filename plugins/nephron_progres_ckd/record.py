"""From a patient's inputs and dated record to one value for each variable.

A category's value is its position among the category's words. NaN means missing.
"""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from nephron import Category, Labels, Patients, Reason, Refusal, Table
from nephron.arrays import Floats
from nephron.proteinuria import ACR_SOURCE, acr_from_pcr
from nephron_progres_ckd import diabetes
from nephron_progres_ckd.bounds import Provisional
from nephron_progres_ckd.diagnoses import contradiction, diagnoses_of
from nephron_progres_ckd.results import LabResults
from nephron_progres_ckd.variables import ADULT, AT_LAST_VISIT, AVERAGED, KINDS, LASTING

WINDOW_DAYS = 365


@dataclass(frozen=True)
class Findings:
    """Each variable's value for every patient, and which of them may yet change."""

    values: dict[str, Floats]
    acr_source: Labels
    provisional: Provisional


def findings_of(patients: Patients, summary: str) -> Findings:
    """Summarises each record by `latest` or `mean`, refusing one that cannot be read."""
    values = {name: _numbers(patients, name) for name in (*KINDS, "pcr")}
    has_record = patients["record"].lengths > 0
    for name, word in (("index_date", ""), ("codes_complete", "no")):
        if not has_record.all():
            # Most likely the record's columns were not recognised, and its dates are being ignored.
            given = (patients[name] != "") & (patients[name] != word)
            message = f"{name} needs a record; in a file, that is lines with a record_date"
            patients.refuse(given & ~has_record, Refusal(Reason.MISSING.value, "record", message))
    if has_record.any():
        values |= _from_record(patients, values, summary)
    pcr = values.pop("pcr")
    if (converted := np.isnan(values["acr"]) & ~np.isnan(pcr)).any():
        values["acr"] = np.where(converted, acr_from_pcr(pcr), values["acr"])
    unstated = np.isnan(values["diabetes"])
    provisional = Provisional(may_change={"acr": converted}, may_lapse=diabetes.may_lapse(values))
    patients.refuse(diabetes.settle(values), contradiction("diabetes"))
    # Two "no"s for its kinds imply no diabetes only until another input shows it.
    provisional.may_change["diabetes"] = unstated & (values["diabetes"] == 0)
    message = "egfr is required, as an input or in the record's last 12 months"
    patients.refuse(np.isnan(values["egfr"]), Refusal(Reason.MISSING.value, "egfr", message))
    source = Labels([*ACR_SOURCE.values, ""], np.where(np.isnan(values["acr"]), 2, converted))
    return Findings(values, source, provisional)


def _numbers(source: Patients | Table, name: str) -> Floats:
    kind, given = KINDS.get(name), source[name]
    if isinstance(kind, Category):
        given = given.pick({word: position for position, word in enumerate(kind.values)})
    return np.asarray(given)


def _from_record(patients: Patients, given: dict[str, Floats], summary: str) -> dict[str, Floats]:
    record, size = patients["record"], len(patients)
    owner = np.repeat(np.arange(size), record.lengths)
    index_day, day = _days(patients["index_date"]), _days(record["record_date"])
    patients.refuse(np.isnan(index_day) & (record.lengths > 0), _bad_date("index_date"))
    patients.refusals.add(owner[np.isnan(day)], _bad_date("record_date"))
    days_ago = np.floor(index_day[owner]) - np.floor(day)

    def results(name: str) -> LabResults:
        """A value given as a plain input is the newest result of the index date."""
        dated = _numbers(record, name)
        rows = (days_ago >= 0) & ((days_ago <= WINDOW_DAYS) | (name in LASTING)) & ~np.isnan(dated)
        today = np.flatnonzero(~np.isnan(given[name]))
        times = np.concatenate([day[rows], np.floor(index_day[today]) + 1 - 1e-6])
        return LabResults(
            np.concatenate([owner[rows], today]),
            np.fmax(times, 0),  # 0 for a date that was refused
            np.concatenate([dated[rows], given[name][today]]),
            size,
        )

    found = {name: results(name).latest() for name in AT_LAST_VISIT}
    for name in LASTING:  # two different words at one time say nothing
        found[name] = results(name).latest_undisputed()
    for name in AVERAGED:
        found[name] = results(name).latest() if summary == "latest" else results(name).mean()
    if summary == "latest":  # a measured ACR is better than a converted one, unless it is older
        outdated = np.floor(results("acr").last_time()) < np.floor(results("pcr").last_time())
        found["acr"][outdated] = np.nan
    slope = given["egfr_slope"]
    found["egfr_slope"] = np.where(np.isnan(slope), results("egfr").slope(), slope)
    # An age that is too old to be used still shows a child.
    old = (days_ago > WINDOW_DAYS) & ~np.isnan(record["age"])
    since = LabResults(owner[old], day[old], (record["age"] + days_ago / 365.25)[old], size)
    age = np.where(np.isnan(found["age"]), since.latest(), found["age"])
    patients.refusals.add_where(age < 18, ADULT, Reason.UNSUPPORTED)
    return found | diagnoses_of(patients, given, found, owner, days_ago >= 0)


def _days(dates: Labels) -> Floats:
    """Only ISO dates: 01/02/2027 is January in one country and February in the next."""

    def day(text: str) -> float:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            return np.nan
        return moment.toordinal() + (60 * moment.hour + moment.minute) / 1440

    return dates.expand(list(map(day, dates.levels)), float)


def _bad_date(name: str) -> Refusal:
    return Refusal("not_a_date", name, f"a record needs {name}, written as 2027-01-31")
