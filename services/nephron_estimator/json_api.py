"""The bodies of the JSON API."""

from typing import Any

import bentoml
from pydantic import BaseModel, ConfigDict

from nephron.errors import Refusal
from nephron.rows import Row, plain


class _Request(bentoml.IODescriptor):
    # BentoML would drop a misspelt field in silence.
    model_config = ConfigDict(extra="forbid")

    model: str
    options: dict[str, Any] = {}  # noqa: RUF012


class OnePatient(_Request):
    inputs: dict[str, Any]


class ManyPatients(_Request):
    patients: list[dict[str, Any]]


class PatientAnswer(BaseModel):
    outputs: dict[str, Any] | None
    refusal: Refusal | None


class _Answer(BaseModel):
    model: str
    digest: str
    evidence: str
    units: dict[str, str]


class OneAnswer(_Answer, PatientAnswer):
    pass


class ManyAnswers(_Answer):
    results: list[PatientAnswer]


def outcome_json(outcome: Row | Refusal) -> dict[str, Any]:
    if isinstance(outcome, Refusal):
        return {"outputs": None, "refusal": vars(outcome)}
    return {"outputs": plain(outcome), "refusal": None}
