"""Categories written in a site's own codes, which mean different things in different systems."""

from collections.abc import Iterable, Mapping
from typing import Any

from nephron.columns import Labels, Mask
from nephron.errors import InvalidRequestError, Reason, Refusal
from nephron.v1.model_pb2 import Field

_SEXES, _FLAGS = {"F", "M"}, {"no", "yes"}
# Beside 2, a 1 may mean no. Beside H (hombre) or V (varón), M may mean mujer.
_RIVALS = (
    (_FLAGS, ("1", "2"), "1:yes,2:no"),
    (_SEXES, ("H", "M"), "H:M,M:F"),
    (_SEXES, ("V", "M"), "V:M,M:F"),
)


def decoded(labels: Labels, codes: Mapping[str, str]) -> Labels:
    meanings = {_key(str(code)): str(meaning) for code, meaning in codes.items()}
    return Labels([meanings.get(_key(level), level) for level in labels.levels], labels.codes)


def check_coding(labels: Labels, field: Field, stated: Iterable[Any], seen: set[str]) -> None:
    """Refusing only the unknown word would leave the other rows misread, and so would a meaning
    for that word alone. `seen` carries over from the table's earlier parts."""
    explained = {_key(str(code)) for code in stated}
    for meanings, coding, example in _RIVALS:
        if set(field.category.values) == meanings and not explained.issuperset(coding):
            seen.update(key for key in map(_key, labels.levels) if key in coding)
            if (seen | explained).issuperset(coding):
                message = f"{field.name} holds both {' and '.join(coding)}, which is ambiguous; "
                message += _advice(field, example)
                raise InvalidRequestError("ambiguous_coding", message, field.name)


def numbered_sexes(labels: Labels, field: Field) -> dict[Refusal, Mask]:
    numbered = [_key(level) in ("0", "1", "2") for level in labels.levels]
    if set(field.category.values) != _SEXES or not any(numbered):
        return {}
    message = f"{field.name} is coded as a number, which is ambiguous; {_advice(field, '1:M,2:F')}"
    refusal = Refusal(Reason.UNKNOWN_CATEGORY.value, field.name, message)
    return {refusal: labels.expand(numbered, bool)}


def _advice(field: Field, example: str) -> str:
    return f"say what your codes mean, in the form --code {field.name}={example}"


def _key(code: str) -> str:
    return code.strip().upper().removesuffix(".0")
