"""Results that look like an input, but have a code that neither Nephron nor the site map knows."""

from collections.abc import Iterable, Mapping

from nephron.contract.spec import Field
from nephron.contract.units import unit_key
from nephron.engine.notation import read_result
from nephron.errors import Reason, Refusal
from nephron.lab import codes, fluids
from nephron.lab.names import is_name_of, names_hepatitis_or_ketone
from nephron.lab.quoting import printable, quoted
from nephron.lab.site_map import IN_MAP, SiteMap
from nephron.lab.specimens import LabResult, Specimen

_MOST_NAMED = 3
_MOST_NOTED = 8


def unplaced(specimen: Specimen, fields: Mapping[str, Field], site: SiteMap) -> list[LabResult]:
    """The specimen's results that are not known to be any test.

    A code that is mapped to no known input is among them, as that may be a misspelling.
    """

    def is_placed(result: LabResult) -> bool:
        if mapped := site.inputs_of(result):
            return not mapped[0] or mapped[0] in fields or mapped[0] in codes.SHARED_NAMES
        return any(codes.is_known(code, fields.values()) for code in result.codes)

    return [result for result in specimen.results if result.codes and not is_placed(result)]


def resembling(field: Field, results: Iterable[LabResult], site: SiteMap) -> list[LabResult]:
    """The results that have the input's name, a related LOINC code, or a unit peculiar to it."""
    if not field.quantity:
        return []
    return [
        result
        for result in results
        if (_is_named(field, result) or _is_alike(field, result, site))
        and (codes.is_ratio(field) or not fluids.is_foreign(result, field, site))
        and not _is_another_test(field, result, site)
    ]


def nameless(lacking: list[Field], results: Iterable[LabResult], site: SiteMap) -> list[str]:
    """Notes on the results that have no name to judge them by, and the unit of a lacking input."""
    bare = [r for r in results if r.value and all(c.text in ("", c.code) for c in r.codes)]

    def fits(field: Field, result: LabResult) -> bool:
        return _has_unit(field, result, site) and not fluids.is_foreign(result, field, site)

    found = {quoted(r.codes[0].code): None for r in bare if any(fits(f, r) for f in lacking)}
    if not found:
        return []
    shown = ", ".join([*found][:_MOST_NOTED]) + " and more" * (len(found) > _MOST_NOTED)
    return [f"not used: unknown codes with no name, in the unit of a missing input: {shown}"]


def may_be(field: Field, revision: LabResult, site: SiteMap) -> bool:
    """Whether a revision is not known, by its code or its unit, to be of another test."""
    if not field.quantity:
        return False
    if mapped := site.inputs_of(revision):
        return field.name in mapped
    if _is_named(field, revision) or any(codes.is_code_of(c, field) for c in revision.codes):
        return True
    # A urine test with no name may be the input's twin, as 2161-8 is creatinine's.
    loinc = (code for code in revision.codes if code.system == codes.LOINC)
    is_other = any(code.text or code.code not in codes.URINE_LOINC for code in loinc)
    is_passed_over = site.codes.get(revision.service) == ""
    return not (is_other or is_passed_over) and _may_have_unit(field, revision, site)


def advice(field: Field, results: list[LabResult], specimen: Specimen, site: SiteMap) -> Refusal:
    """The refusal that names unknown codes. It proposes a mapping only if one is likely."""
    name, fluid = field.name, fluids.needed(field)
    likely = [r for r in results if _is_named(field, r) and _may_have_unit(field, r, site)]
    likely = [r for r in likely if _may_be_number(r) and not codes.has_race_factor(r.codes, field)]
    results = list({r.codes[0].code: r for r in likely or results}.values())
    shown = " and ".join(map(_shown, results[:_MOST_NAMED]))
    message = f"the code {shown} is" if len(results) == 1 else f"the codes {shown} are"
    message += f" not known, and may be {name}"
    what = name if fluid == "any" else f"{name} in {fluid}"
    if fluid == "blood" and any(fluids.has_ratio_to(r, specimen, name) for r in results):
        message += (
            f". Warning: it looks like urine, as its order has a ratio to {name}. Ask the lab "
            f"whether it is from blood, and only then map it under [codes] {IN_MAP}"
        )
    elif len(results) == 1 and likely:
        mapping = f'{quoted(results[0].codes[0].code)} = "{name}"'
        message += (
            f"; if the lab confirms that it is {what}, write {mapping} under [codes] {IN_MAP}"
        )
    else:
        message += f"; ask the lab which test is {what}, and map only that under [codes] {IN_MAP}"
    return Refusal("unmapped_code", name, f'{message}. A code that is mapped to "" is passed over')


def _is_named(field: Field, result: LabResult) -> bool:
    """Whether the result's name, or its code if it has no name, is the input's."""
    texts = [c.text for c in result.codes if c.text] or [c.code for c in result.codes]
    return any(is_name_of(field.name, text) for text in texts)


def _is_alike(field: Field, result: LabResult, site: SiteMap) -> bool:
    if _is_coded_as(field, result):
        return True
    if any(is_name_of(name, code.text) for name in codes.RATIO_NAMES for code in result.codes):
        return False  # the two have the same units
    if any(names_hepatitis_or_ketone(code.text) for code in result.codes):
        return False
    units = _units(result, site) & set(map(unit_key, field.units))
    is_coded_so = any(is_name_of(field.name, code.code) for code in result.codes)
    return bool(units) and (is_coded_so or not units.isdisjoint(codes.TELLING_UNITS))


def _is_coded_as(field: Field, result: LabResult) -> bool:
    near = (*codes.loinc_of(field), *codes.NEAR_LOINC.get(field.name, ()))
    return any(code.code in near for code in result.codes)


def _is_another_test(field: Field, result: LabResult, site: SiteMap) -> bool:
    """Whether it has another LOINC code, and a value or unit that the input cannot have.

    A revision is never ruled out, as it may withdraw the input's value.
    """
    if all(code.system != codes.LOINC for code in result.codes) or result.revises:
        return False
    if _is_coded_as(field, result) or _has_unit(field, result, site):
        return False
    return not (_may_be_number(result) and _units(result, site).isdisjoint(codes.KNOWN_UNITS))


def _may_be_number(result: LabResult) -> bool:
    """False for a grade or a word, such as `2+`. A limit may be a number."""
    return read_result(result.value)[2] is not Reason.NOT_A_NUMBER


def _has_unit(field: Field, result: LabResult, site: SiteMap) -> bool:
    return not _units(result, site).isdisjoint(map(unit_key, field.units))


def _may_have_unit(field: Field, result: LabResult, site: SiteMap) -> bool:
    """False for a real unit that is not the input's. A local code for a unit tells nothing."""
    is_real = any("/" in unit or unit == "%" for unit in _units(result, site))
    return _has_unit(field, result, site) or not is_real


def _units(result: LabResult, site: SiteMap) -> set[str]:
    stated = filter(None, (result.unit, result.unit_text))
    return {unit_key(site.units.get(unit, unit)) for unit in stated}


def _shown(result: LabResult) -> str:
    code = result.codes[0]
    about = ", ".join(filter(None, (code.text[:40], result.unit[:20])))
    return quoted(code.code) + (f" ({printable(about)})" if about else "")
