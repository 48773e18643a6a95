"""The HL7 listener from end to end: from the first message sent to the last result received."""

import time
from dataclasses import replace
from itertools import count

import numpy as np
import tomlkit

from benchmarks.gateways import BIN, HOST
from nephron.contract.columns import Column, Labels
from nephron.contract.spec import Category, Quantity, Series
from nephron_serving.ports import free_port
from tests.services.labfeed.support import Sender, message, observation

_YEAR = 2026  # of every collection, which is on the patient's birthday
_AGE = 60  # where the patient has none, as every message has a birth date


def takes_messages(model):
    return not any(f.required and isinstance(f.kind, Series) for f in model.scorer.spec.inputs)


class Listener:
    """Each model has a sender of its own, whose codes are the names of its inputs."""

    def __init__(self, processes, folder, gateway, models, destination):
        self._destination, self._numbers = destination, count()
        (home := folder / f"labfeed-{gateway.placement}").mkdir()
        config = {"senders": {}, "destination": {"host": HOST, "port": destination.port}}
        for model in filter(takes_messages, models):
            codes = {name: name for name in _measured(model)}
            (home / f"{model.name}.toml").write_text(tomlkit.dumps({"codes": codes}))
            config["senders"][model.name] = {
                "application": model.name,
                "facility": "LAB",
                "site_map": f"{model.name}.toml",
                "models": [{"model": model.label, "values": _fixed(model)}],
            }
        (path := home / "labfeed.toml").write_text(tomlkit.dumps(config))
        self._port = port = free_port(HOST)
        command = [BIN / "nephron", "serve", "labfeed", "--port", str(port), "--config", path]
        env = {"NEPHRON_HOME": str(home), "NEPHRON_LOG_LEVEL": "ERROR"}
        child = processes.start("the listener", port, [*command, "--server", gateway.address], env)
        processes.wait_until_ready(child)

    def score(self, patients):
        patients = _as_a_lab_knows(patients)
        names = [f"P{self._port}-{next(self._numbers)}" for _ in range(patients.size)]
        rows = patients.frame.iter_rows(named=True)
        messages = [_message(patients.model, *each) for each in zip(names, rows, strict=True)]
        scored = ~np.isnan(patients.answers[patients.model.output].numbers)
        awaited, taken, read = set(np.array(names)[scored]), self._destination.taken, 0
        taken.clear()
        with Sender(f"{HOST}:{self._port}") as sender:
            start = time.perf_counter()
            assert all(sender.send(text).code == "AA" for text in messages)
            while awaited:
                assert time.perf_counter() - start < 60, f"{len(awaited)} results never came"
                time.sleep(0.0005)
                awaited.difference_update(result.patient for result in taken[read : len(taken)])
                read = max(0, len(taken) - 100)
            seconds = time.perf_counter() - start
        _check(patients, names, scored, {result.patient: result.value for result in taken})
        return seconds


def _given(model, kind):
    spec = model.scorer.spec
    return [f.name for f in spec.inputs if f.name in spec.example and isinstance(f.kind, kind)]


def _measured(model):
    return [name for name in _given(model, Quantity) if name != "age"]


def _fixed(model):
    example = model.scorer.spec.example
    return {name: str(example[name]) for name in _given(model, Category) if name != "sex"}


def _as_a_lab_knows(patients):
    model, given = patients.model, patients.columns
    columns = {name: given[name] for name in (*_measured(model), "sex") if name in given}
    if "age" in given:
        years = np.nan_to_num(given["age"].numbers.round(), nan=_AGE)
        columns["age"] = Column(years, units=given["age"].units)
    for name, value in _fixed(model).items():
        columns[name] = Column(texts=Labels([value], np.zeros(patients.size, int)))
    return replace(patients, columns=columns)


def _message(model, patient, row):
    results = "".join(
        observation(row[name], code=f"{name}^^L", unit=row[f"{name}_unit"])
        for name in _measured(model)
        if row[name] is not None
    )
    born, origin = f"{_YEAR - int(row.get('age', _AGE))}0301", f"{model.name}|LAB"
    person = {"born": born, "sex": row.get("sex", "F"), "taken": f"{_YEAR}0301080000"}
    return message(patient, patient=patient, more=results, origin=origin, **person)


def _check(patients, names, scored, reported):
    """A result is one of the model's outputs, or that as a percentage, to the digits shown."""
    outputs = np.transpose([c.numbers for c in patients.answers.values() if c.numbers is not None])
    for name, is_scored, own in zip(names, scored, outputs, strict=True):
        text = reported.get(name, "")
        assert bool(text) == is_scored, f"{name} got {text!r}"
        if is_scored:
            gap = np.nanmin(np.abs(np.concatenate([own, 100 * own]) - float(text)))
            assert gap <= 0.501 * 10.0 ** -len(text.partition(".")[2]), f"{name} got {text}"
