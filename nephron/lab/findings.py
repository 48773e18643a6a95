"""How a model's outputs are reported to a lab system: code, value, unit and flag."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from nephron.contract.horizons import Horizon
from nephron.contract.spec import Field
from nephron.errors import InvalidRequestError
from nephron.lab.codes import LOINC
from nephron.lab.selection import check_usable
from nephron.lab.site_map import SiteMap
from nephron.lab.specimens import Code
from nephron.protocol.description import Description

LOCAL = "99NEPHRON"  # HL7 keeps 99zzz for local coding systems

_TO_PERCENT = {"1": 100, "%": 1}  # by a risk's unit
_RISK_DECIMALS = 2
_SIGNIFICANT_DIGITS = 4  # of a measurement that states no decimals


@dataclass(frozen=True)
class Finding:
    """One output of a model, as a lab result reports it."""

    output: str
    codes: tuple[Code, ...]  # the site's own, if it has one, and then LOINC or Nephron's
    value: str  # a decimal number, or empty if there is none
    unit: str  # UCUM
    flag: str = ""  # "L" for a low value
    horizon: Horizon | None = None  # of a risk, whose value is a percentage

    def without_value(self) -> "Finding":
        return replace(self, value="", flag="")

    @property
    def code(self) -> Code:
        return self.codes[0]


def findings(
    model: Description, outputs: Mapping[str, Any] | None = None, site: SiteMap | None = None
) -> list[Finding]:
    """The outputs to report: each number that has a target or states its decimals.

    Without outputs, as for a refusal, the findings have no values.
    """
    outputs, site = outputs or {}, site or SiteMap()
    check_usable(model, site)
    fields, found = _reported(model), []
    for field in fields:
        name, number, lab = field.name, outputs.get(field.name), field.lab
        horizon = _horizon(model, field)
        if field.when and number is None:
            continue
        codes = _codes(model, field, _label(field, fields), site)
        value = "" if number is None else written(field, number)
        is_low = value and lab.low_below is not None and float(value) < lab.low_below
        unit = "%" if horizon else field.unit
        found.append(Finding(name, codes, value, unit, "L" if is_low else "", horizon))
    if not found:
        raise _not_reportable(model, "gives no number with a target")
    return found


def written(field: Field, number: float) -> str:
    """An output's value as a result gives it: rounded half up, and a risk as a percentage."""
    value = Decimal(str(number))
    if field.years:
        value, decimals = value * _TO_PERCENT[field.unit], _RISK_DECIMALS
    elif (field.quantity and field.quantity.whole) or not value:
        decimals = 0
    else:
        decimals = max(0, _SIGNIFICANT_DIGITS - 1 - value.adjusted())
    if field.lab.decimals is not None:
        decimals = field.lab.decimals
    return f"{value.quantize(Decimal(10) ** -decimals, ROUND_HALF_UP):f}"


def _reported(model: Description) -> list[Field]:
    numbers = [field for field in model.outputs if field.quantity]
    fields = [f for f in numbers if f.target or f.lab.decimals is not None]
    replaced = {field.lab.replaces for field in fields}
    return [field for field in fields if field.name not in replaced]


def _horizon(model: Description, field: Field) -> Horizon | None:
    """A risk's horizon, or None for a measurement. Raises for a risk that would be misread."""
    if not (field.years and field.quantity):
        return None
    unit, most = field.unit, field.quantity.plausible.at_most or 0
    if unit not in _TO_PERCENT or most * _TO_PERCENT[unit] > 100:
        raise _not_reportable(model, f"gives {field.name} as neither a fraction nor a percentage")
    if (horizon := Horizon.of(field.years)).days % 1:
        raise _not_reportable(model, f"gives {field.name} within {horizon}, and not whole days")
    return horizon


def _label(field: Field, reported: list[Field]) -> str:
    """An output's name in a result, with its target wherever two could be confused."""
    labels = {own.name: own.lab.label or own.description for own in reported}
    label, events = labels[field.name], {f.target.name for f in reported if f.target and f.years}
    if list(labels.values()).count(label) > 1 or (field.years and len(events) > 1):
        return f"{label} [{field.name}{f': {field.target.describe()}' if field.target else ''}]"
    return label


def _codes(model: Description, field: Field, label: str, site: SiteMap) -> tuple[Code, ...]:
    text = f"{label} ({model.title})"
    # A LOINC code names the published equation, which a refitted version no longer is.
    if field.loinc and model.evidence == "published":
        standard = Code(code=field.loinc[0], text=text, system=LOINC)
    else:
        standard = Code(code=f"{model.name}.{field.name}", text=text, system=LOCAL)
    if own := site.results.get(model.name, {}).get(field.name):
        return Code(code=own.code, text=own.text or text, system=own.system), standard
    return (standard,)


def _not_reportable(model: Description, cause: str) -> InvalidRequestError:
    message = f"{model.name} {cause}, so it has no form as a lab result"
    return InvalidRequestError("not_reportable", message)
