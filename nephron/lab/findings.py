"""How a model's outputs are reported to a lab system: code, value, unit and flag."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from nephron.errors import InvalidRequestError
from nephron.lab.codes import RESULT_LOINC
from nephron.lab.site_map import SiteMap
from nephron.lab.specimens import LOINC, Code
from nephron.v1 import model_pb2

LOCAL = "99NEPHRON"  # HL7 keeps 99zzz for local coding systems

_DECIMALS = {"egfr_reported": 0, "egfr_absolute": 0, "clearance": 0}
_DECIMALS |= {"residual_gfr": 1, "urea_clearance": 1}
_RISK = re.compile(r"risk(_\d+y)?")
_PERIOD = re.compile(r"within (\d+) (year|month)")
_LOW_EGFR = 60


@dataclass(frozen=True)
class Finding:
    output: str
    codes: tuple[Code, ...]  # the site's own, if it has one, and then LOINC or Nephron's
    value: str  # a decimal number, or empty if there is none
    unit: str  # UCUM
    flag: str = ""  # "L" for an eGFR below 60
    months: int = 0  # the period of a risk, whose value is a percentage

    @property
    def code(self) -> Code:
        return self.codes[0]


def findings(
    model: model_pb2.Model, outputs: Mapping[str, Any] | None = None, site: SiteMap | None = None
) -> list[Finding]:
    """Without outputs, as for a refusal, the findings have no values."""
    found, outputs = [], outputs or {}
    for field in model.outputs:
        name, number = field.name, outputs.get(field.name)
        if field.when and number is None:
            continue
        codes = _codes(model, field, site or SiteMap())
        if name in _DECIMALS:
            value = _rounded(number, 1, _DECIMALS[name])
            low = name == "egfr_reported" and value and int(value) < _LOW_EGFR
            found.append(Finding(name, codes, value, field.quantity.unit, "L" if low else ""))
        elif _RISK.fullmatch(name) and (period := _PERIOD.search(field.description)):
            months = int(period[1]) * (12 if period[2] == "year" else 1)
            found.append(Finding(name, codes, _rounded(number, 100, 2), "%", months=months))
    if not found:
        message = f"{model.name} gives no GFR, clearance or risk, so it has no form as a lab result"
        raise InvalidRequestError("not_reportable", message)
    return found


def _rounded(number: float | None, scale: int, decimals: int) -> str:
    if number is None:
        return ""
    return str((Decimal(str(number)) * scale).quantize(Decimal(10) ** -decimals, ROUND_HALF_UP))


def _codes(model: model_pb2.Model, field: model_pb2.Field, site: SiteMap) -> tuple[Code, ...]:
    what = "eGFR" if field.name == "egfr_reported" else field.description
    text = f"{what} ({model.title})"
    loinc = next(iter(field.quantity.loinc), RESULT_LOINC.get((model.name, field.name)))
    # A LOINC code names the published equation, which a refitted version no longer is.
    if loinc and model.evidence == "published":
        standard = Code(code=loinc, text=text, system=LOINC)
    else:
        standard = Code(code=f"{model.name}.{field.name}", text=text, system=LOCAL)
    if own := site.results.get(model.name, {}).get(field.name):
        return Code(code=own.code, text=own.text or text, system=own.system), standard
    return (standard,)
