"""A site's own codes, and what they stand for."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, field_validator

from nephron.contract.strict import Strict
from nephron.lab.specimens import LabResult
from nephron.runtime.toml import read_toml

IN_MAP = "in the site map (--map)"

InputName = Annotated[str, Field(pattern=r"^([a-z][a-z0-9_]*)?$")]


class ResultCode(Strict):
    """The site's own code for a model's output."""

    code: str = Field(min_length=1)
    text: str = ""
    system: str = "L"


class SiteMap(BaseModel, extra="forbid", frozen=True):
    """The TOML file that says what a site's codes, units and specimen types mean."""

    codes: dict[str, InputName] = {}  # "" passes a test over
    units: dict[str, str] = {}
    sex: dict[Annotated[str, AfterValidator(str.upper)], Literal["F", "M", "U"]] = {}
    specimens: dict[str, Literal["blood", "urine", "other"]] = {}
    # For an input: how many days before the specimen its result may have been collected.
    look_back_days: dict[InputName, Annotated[int, Field(ge=0, le=3660)]] = {}
    results: dict[str, dict[str, ResultCode]] = {}  # by model, then output
    encoding: str | None = None  # of messages that name none in MSH-18

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str | None) -> str | None:
        try:
            "".encode("utf-8" if encoding is None else encoding)
        except LookupError:
            raise ValueError("no such encoding") from None
        return encoding

    @property
    def longest_look_back(self) -> int:
        return max(self.look_back_days.values(), default=0)

    def inputs_of(self, result: LabResult) -> list[str]:
        """The inputs that the result's codes are mapped to, with "" for one to pass over."""
        return [self.codes[own.code] for own in result.codes if own.code in self.codes]

    @classmethod
    def load(cls, path: Path) -> Self:
        return read_toml(path, cls.model_validate, "bad_map")
