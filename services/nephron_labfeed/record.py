"""What is remembered of a specimen, so that a later message can correct or withdraw its results."""

from pydantic import BaseModel, Field

from nephron.lab.findings import Finding
from nephron.lab.specimens import Specimen

Fields = dict[int, str]

WITHDRAWN, ERASED = "withdrawn", "erased"  # grounds that name no inputs


class Reported(BaseModel):
    """The last result that one model sent for a specimen."""

    grounds: str  # equal for selections that would give the same result
    request: Fields
    findings: list[Finding] = []
    label: str = ""
    evidence: str = ""
    trouble: str = ""  # the reason for a refusal that needs an operator
    rests_on: list[str] = []  # the keys of the other specimens that gave inputs
    issued: int = 0  # its OBR-22, in seconds since 1970


class Record(BaseModel):
    """A specimen with all its versions, and the fields that its results must repeat."""

    key: str
    patient_key: str
    specimen: Specimen
    facility: str = ""  # MSH-4
    patient: str = ""  # PID and PV1, or nothing once they are erased
    requests: dict[str, Fields] = Field(default_factory=dict)  # of OBR, by the lab's order number
    reported: dict[str, Reported] = Field(default_factory=dict)  # by model
