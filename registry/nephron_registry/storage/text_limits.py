"""Text as every one of MLflow's stores takes it.

SQLite takes any text. PostgreSQL refuses a NUL and anything longer than its column, and MLflow cuts
some values in silence. What is cut here is only shown in MLflow's pages: a version's file and an
evaluation's have the whole text.
"""

import re
from collections.abc import Mapping

from nephron.errors import InvalidRequestError

# The most characters that MLflow's tables hold.
MAX_NAME, MAX_DESCRIPTION, MAX_MODEL_TAG, MAX_PARAM, MAX_RUN_TAG = 250, 5000, 5000, 6000, 8000

_ODD = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")
_NAMES = ("mlflow.runName", "mlflow.user")  # which MLflow also copies to narrower columns


def fit_text(text: str, limit: int | None = None) -> str:
    """Replaces control characters and undecodable bytes, and cuts to `limit` with an ellipsis."""
    text = _ODD.sub("\N{REPLACEMENT CHARACTER}", text)
    return text if limit is None or len(text) <= limit else f"{text[: limit - 1]}…"


def fit_tags(tags: Mapping[str, str], limit: int) -> dict[str, str]:
    """Fits each value. Nephron reads its own tags back, so one of those that would change fails."""
    fitted = {
        key: fit_text(value, MAX_NAME if key in _NAMES else limit) for key, value in tags.items()
    }
    for key, value in tags.items():
        if key.startswith("nephron.") and fitted[key] != value:
            message = f"the tag {key} has over {limit:,} characters, or a control character"
            raise InvalidRequestError("bad_tag", message)
    return fitted
