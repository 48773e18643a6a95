"""Which result of a specimen gives one input, and what it says."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from nephron.contract.spec import Field
from nephron.contract.units import unit_key
from nephron.engine.notation import is_blank
from nephron.errors import Reason, Refusal
from nephron.lab import codes, fluids, revisions
from nephron.lab.quoting import quoted
from nephron.lab.revisions import MOST_VERSIONS, current, one_message, reading, same_test
from nephron.lab.site_map import IN_MAP, SiteMap
from nephron.lab.specimens import LabResult, Specimen, Status


class State(StrEnum):
    """How far a specimen, or one of its inputs, is from being scored."""

    READY = "ready"  # for the intake, which may still refuse it
    REFUSED = "refused"
    WITHDRAWN = "withdrawn"
    NOT_SCORED = "not_scored"  # it is preliminary or cancelled, or a test has yet to come
    NOT_APPLICABLE = "not_applicable"


@dataclass(frozen=True)
class Match:
    """One input's current results in a specimen, with their value or why there is none."""

    state: State
    results: tuple[LabResult, ...] = ()
    refusal: Refusal | None = None
    value: Any = None
    note: str = ""


def conflict(name: str, message: str) -> Refusal:
    """The refusal of an input whose sources disagree."""
    return Refusal(Reason.CONFLICTING_VALUES.value, name, message)


def match(field: Field, specimen: Specimen, site: SiteMap) -> Match:
    """Finds the input among the specimen's results, once their revisions are applied."""
    name = field.name

    def without(state: State, reason: str, message: str) -> Match:
        return Match(state, tuple(results), Refusal(str(reason), name, message))

    if not (versions := _versions(field, specimen, site)):
        return Match(State.NOT_APPLICABLE)
    if len(versions) > MOST_VERSIONS:
        message = f"the specimen has over {MOST_VERSIONS} results for {name}"
        return Match(State.REFUSED, (), conflict(name, message))
    raced = [r for r in versions if codes.has_race_factor(r.codes, field)]
    versions = [r for r in versions if r not in raced]
    if raced and not any(r.codes for r in versions):
        results, code = current(raced), quoted(raced[0].codes[0].code)
        message = f"{name} is coded {code}, which has a race factor; the lab must give one without"
        return without(State.REFUSED, "unusable_result", message)
    fluid = fluids.needed(field)
    foreign = {r for r in versions if fluids.is_foreign(r, field, site)}
    # What revises another fluid's result leaves that of the input's own fluid alone.
    apart = any(r.status is Status.FINAL for r in foreign)
    ignored = {r for r in foreign if apart or r.status is Status.CANCELLED}
    versions = [r for r in versions if r not in ignored]
    stated = {_with_old_codes(r, versions): r for r in versions}
    results = [stated[r] for r in current([*stated]) if stated[r] not in foreign]
    if results and revisions.is_out_of_order([*stated]):
        message = (
            f"a revision of {name} came after another version but is stamped before it, "
            "so the last is not known; the lab must send it again as a new correction"
        )
        return without(State.REFUSED, Reason.CONFLICTING_VALUES, message)
    if not any(r.is_valid for r in results):
        had_value = any(r.is_valid and r not in foreign for r in versions)
        if had_value or any(r.status is Status.WITHDRAWN for r in results):
            return without(State.WITHDRAWN, "withdrawn", f"the lab withdrew {name}")
        if not results:
            other = "urine" if fluid == "blood" else "blood"
            message = f"{name} was measured in {other} or another fluid, and not in {fluid}"
            if fluid == "blood" and all(fluids.is_foreign_by_order(r, site) for r in foreign):
                message = (
                    f"{name} has no specimen type, and the name of its order or report says urine "
                    f"or another fluid; only if the lab confirms that such an order's {name} is "
                    f'always from blood, set that name to "blood" under [specimens] {IN_MAP}'
                )
            # A urine test is often filed under a blood order. Dropping it would change a risk.
            may_be_own = fluid == "urine" and not field.lab.marker
            state = State.REFUSED if may_be_own else State.NOT_APPLICABLE
            return without(state, "wrong_specimen", message)
        status = results[-1].status
        return without(State.NOT_SCORED, "not_final", f"{name} is not final: it is {status}")
    # One with no status may be a correction, and so must agree.
    doubtful = [r for r in results if r.status is Status.UNKNOWN and r.value]
    results = [r for r in results if r.is_valid]
    if len({reading(r) for r in results + doubtful}) > 1:
        message = f"the specimen has differing results for {name}, and none corrects the others"
        return without(State.REFUSED, Reason.CONFLICTING_VALUES, message)
    for result in results:
        if result.obstacle:
            return without(State.REFUSED, "unusable_result", f"{name} {result.obstacle}")
        if fluids.is_doubtful(result, field, site):
            message = (
                f"{name} is from a specimen of type {quoted(result.material[0])}; "
                f'if that is {fluid}, set it to "{fluid}" under [specimens] {IN_MAP}'
            )
            return without(State.REFUSED, "unknown_specimen", message)
    found = _read(field, tuple(results), site)
    if fluid == "blood" and fluids.has_ratio_to(results[-1], specimen, name):
        warning = f"{name} may be from urine, as its order has a ratio to it and no specimen type"
        return replace(found, note="; ".join(filter(None, (found.note, warning))))
    return found


def _read(field: Field, results: tuple[LabResult, ...], site: SiteMap) -> Match:
    result, name = results[-1], field.name
    text = result.comparator + result.value if result.value else ""
    stated = [site.units.get(u, u) for u in (result.unit, result.unit_text) if not is_blank(u)]
    allowed = {unit_key(unit) for unit in field.units}
    known = [unit for unit in stated if unit_key(unit) in allowed]
    if not (text and stated and allowed):
        return Match(State.READY, results, value=text)
    if stated[0] not in known and (not known or any(mark in stated[0] for mark in "/%")):
        # Words beside a local code explain it. They do not overrule a real unit.
        message = (
            f"{name} is in {quoted(stated[0])}; if that means one of "
            f"{', '.join(field.units)}, say which under [units] {IN_MAP}"
        )
        return Match(State.REFUSED, results, Refusal(Reason.UNKNOWN_UNIT.value, name, message))
    unit, *second = known
    if second and text[-1].isdigit():
        text += f" {second[0]}"  # the intake checks that the two agree
    odd = [c.code for c in result.codes if c.system == codes.LOINC and codes.disagree(c.code, unit)]
    note = f"{name} was read in {unit} as stated, which does not fit LOINC {odd[0]}" if odd else ""
    return Match(State.READY, results, value={"number": text, "unit": unit}, note=note)


def _versions(field: Field, specimen: Specimen, site: SiteMap) -> list[LabResult]:
    """Every version of the input's result. A revision may have only one of its codes."""
    if not (own := [r for r in specimen.results if gives(r, field, site)]):
        return []
    known = {(code.code, code.system) for result in own for code in result.codes}
    return [
        r
        for r in specimen.results
        if gives(r, field, site)
        or (r.codes and all((c.code, c.system) in known for c in r.codes))
        or (r.is_whole_order and any(same_test(r, result) for result in own))
    ]


def _with_old_codes(result: LabResult, versions: list[LabResult]) -> LabResult:
    """Lets a revision under a renamed code find the results that came under the old one."""
    if not (result.revises and result.codes):
        return result
    others = [own for own in versions if own.codes and not same_test(own, result)]
    has_original = any(not own.revises and same_test(own, result) for own in versions)
    is_beside = any(one_message(own, result) for own in others)
    if has_original or is_beside or result.reference:
        return result
    old = (code for own in others if revisions.same_order(own, result) for code in own.codes)
    return replace(result, codes=tuple(dict.fromkeys((*result.codes, *old))))


def gives(result: LabResult, field: Field, site: SiteMap) -> bool:
    """Whether the result is coded as the input."""
    if mapped := site.inputs_of(result):
        return field.name in mapped
    return any(codes.is_code_of(code, field) for code in result.codes)
