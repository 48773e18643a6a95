"""Which refusals need an operator. A message that meets one is kept, and can be scored again."""

from nephron.engine.ages import FUTURE_COLLECTION
from nephron.errors import Refusal
from nephron.lab.selection import Selection
from nephron.protocol.description import Description
from nephron_labfeed.config import ModelConfig

FAILED, FORGOTTEN, UNMATCHED = "failed", "forgotten", "unmatched_revision"
TRANSIENT = ("plugin_failed", "not_finished")  # the same inputs may be scored another time

_FOR_THE_SITE_MAP = ("unmapped_code", "unknown_unit", "unknown_specimen", "ambiguous_coding")
_STANDARD_SEXES = ("A", "F", "M", "N", "O", "U", "X", "")  # HL7 table 0001


def kept_reason(
    refusal: Refusal | None, scored: ModelConfig, model: Description, selection: Selection
) -> str:
    """The refusal's reason if an operator can mend it, and otherwise an empty text."""
    if not refusal:
        return ""
    if refusal.reason in (*_FOR_THE_SITE_MAP, *TRANSIENT, FORGOTTEN, "conflicting_values"):
        return str(refusal.reason)
    if refusal == FUTURE_COLLECTION:  # the listener's own clock may be behind
        return "future_collection"
    if refusal.field == "sex":
        is_setting = str(selection.inputs.get("sex", "")).upper() not in _STANDARD_SEXES
    else:  # no message gives a choice, such as a region
        choices = {own.name for own in model.inputs if not own.quantity}
        is_setting = refusal.field in choices or refusal.field in scored.values
    return str(refusal.reason) if is_setting else ""
