"""A base for a plugin's parameters, which a site may have typed in."""

from pydantic import BaseModel, ConfigDict


class Strict(BaseModel):
    """A pydantic model that refuses unknown keys, infinity and NaN, by raising ValueError."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
