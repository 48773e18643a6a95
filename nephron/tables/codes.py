"""Categories written in a site's own codes, which mean different things in different systems."""

from collections.abc import Mapping

from nephron.columns import Labels, Mask
from nephron.errors import InvalidRequestError, Reason, Refusal
from nephron.v1.model_pb2 import Field

_SEXES, _FLAGS = {"F", "M"}, {"no", "yes"}


def decoded(labels: Labels, codes: Mapping[str, str]) -> Labels:
    meanings = {_key(str(code)): str(meaning) for code, meaning in codes.items()}
    return Labels([meanings.get(_key(level), level) for level in labels.levels], labels.codes)


def check_coding(labels: Labels, field: Field, seen: set[str]) -> None:
    """Beside 2, a 1 may mean no; beside H (hombre), M may mean mujer. Refusing only the unknown
    word would leave the other rows misread. `seen` carries over from the table's earlier parts."""
    for meanings, coding, example in (
        (_FLAGS, ("1", "2"), "1:yes,2:no"),
        (_SEXES, ("H", "M"), "H:M,M:F"),
    ):
        if set(field.category.values) == meanings:
            seen.update(key for key in map(_key, labels.levels) if key in coding)
            if seen.issuperset(coding):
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
