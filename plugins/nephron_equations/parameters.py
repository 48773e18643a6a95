"""The parameters that each family of equations takes. Any other key is an error."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, model_validator

from nephron import Parameters
from nephron.contract.strict import Strict
from nephron_equations.kfre import VARIABLES


class About(Strict):
    title: str
    population: str
    citation: str


class AboutWithNotes(About):
    notes: list[str] = Field(default_factory=list)


class AboutEgfr(AboutWithNotes):
    loinc: list[str] = Field(default_factory=list)


class BySex(Strict):
    F: float
    M: float


class B2m(Strict):
    about: AboutWithNotes
    gives: Literal["residual_gfr", "urea_clearance"]
    scale: float
    power: float
    male: float | None = None
    offset: float = 0
    supported: tuple[float, float] | None = None


class Slopes(Strict):
    knot: BySex
    below: BySex
    above: float


class CkdEpi(Strict):
    about: AboutEgfr
    scale: float
    age_factor: float
    female: float
    creatinine: Slopes | None = None
    cystatin_c: Slopes | None = None


class CkidU25(Strict):
    about: AboutEgfr
    marker: Literal["creatinine", "cystatin_c"]
    knot: BySex
    k: BySex
    before: BySex
    after: BySex
    adult: BySex


class CockcroftGault(Strict):
    about: About
    age_limit: float
    divisor: float
    female: float


class Ekfc(Strict):
    about: AboutEgfr
    scale: float
    below: float
    above: float
    age_factor: float
    ageing_from: float


class CurveBySex(Strict):
    F: Sequence[float]
    M: Sequence[float]


class EkfcCreatinine(Ekfc):
    marker: Literal["creatinine"]
    adult_q: BySex
    young_ln_q: CurveBySex


class EkfcCystatin(Ekfc):
    marker: Literal["cystatin_c"]
    q: float
    q_per_year_over_50: float


class Term(Strict):
    beta: float
    centre: float


class Survival(Strict):
    """The baseline survival at each horizon, by region. A site may name regions of its own."""

    risk_2y: dict[str, float] = Field(min_length=1)
    risk_5y: dict[str, float]

    @model_validator(mode="after")
    def _same_regions(self) -> Self:
        if lone := self.risk_2y.keys() ^ self.risk_5y.keys():
            raise ValueError(f"the region {min(lone)!r} needs a baseline at both horizons")
        return self


class Kfre(Strict):
    about: AboutWithNotes
    terms: dict[Literal[*VARIABLES], Term]  # type: ignore[valid-type]
    survival: Survival
    sumida: tuple[float, float, float, float]


class PowerLaw(Strict):
    about: AboutEgfr
    scale: float
    creatinine: float
    age: float
    female: float


def check(parameters: Parameters) -> None:
    """Raises ValueError, naming each key that is unknown, missing or of the wrong type."""
    schemas: dict[str, type[Strict]] = {
        "b2m": B2m,
        "ckd-epi": CkdEpi,
        "ckid-u25": CkidU25,
        "cockcroft-gault": CockcroftGault,
        "ekfc": EkfcCreatinine if parameters.get("marker") == "creatinine" else EkfcCystatin,
        "kfre": Kfre,
        "power-law": PowerLaw,
    }
    own = dict(parameters)
    if (family := own.pop("family", None)) not in schemas:
        raise ValueError(f"family must be one of {', '.join(schemas)}")
    schemas[family].model_validate(own)
