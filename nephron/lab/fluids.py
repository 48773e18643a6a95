"""Which fluid an input must come from, and which one a result says that it came from."""

from collections.abc import Container
from dataclasses import replace

from nephron.contract.spec import Field
from nephron.contract.units import unit_key
from nephron.lab import codes
from nephron.lab.names import is_name_of
from nephron.lab.site_map import SiteMap
from nephron.lab.specimens import LabResult, Specimen

_PER_AMOUNT = ("/g", "/mg", "/mol", "/mmol")


def needed(field: Field) -> str:
    """The input's specimen: `blood`, `urine` or `any`."""
    is_urine = not codes.URINE_LOINC.isdisjoint(field.loinc)
    return field.specimen or ("urine" if is_urine else "blood")


def is_foreign(result: LabResult, field: Field, site: SiteMap) -> bool:
    """Whether the result says that it is from another fluid than the input's."""
    match needed(field):
        case "blood":
            return _denies_blood(result, site)
        case "urine":
            # Feeds often file a ratio under the order of the blood tests that go with it.
            is_exempt = codes.is_ratio(field) and _named_urine(result)
            return not is_exempt and _denies_urine(result, site)
    return False


def is_doubtful(result: LabResult, field: Field, site: SiteMap) -> bool:
    """Whether the result has a specimen type that is not known to be the input's."""
    match needed(field):
        case "blood" if result.material:
            return not _is_typed(result, "blood", site)
        case "urine" if result.material and not codes.is_ratio(field):
            return not (_is_typed(result, "urine", site) or _named_urine(result))
    return False


def has_ratio_to(result: LabResult, specimen: Specimen, name: str) -> bool:
    """Whether its order has a test per gram or mole of it, which labs do for urine.

    It tells nothing of a result that says it is from blood, or if the order has another such test.
    """
    words = [*_names(result), *result.material]
    if _is_coded(result, codes.BLOOD_LOINC) or any(map(codes.names_blood, words)):
        return False
    rest = [r for r in specimen.results if r.order == result.order and r.codes != result.codes]
    texts = [(text, unit_key(own.unit)) for own in rest for text in _names(own)]
    return not any(is_name_of(name, text) for text, _ in texts) and any(
        "/" in text and is_name_of(name, text.rpartition("/")[2]) and unit.endswith(_PER_AMOUNT)
        for text, unit in texts
    )


def is_foreign_by_order(result: LabResult, site: SiteMap) -> bool:
    """Whether nothing but the name of its order says that the result is not from blood."""
    return _denies_blood(result, site) and not _denies_blood(replace(result, panel=""), site)


def _denies_blood(result: LabResult, site: SiteMap) -> bool:
    mapped, unmapped = _types(result, site)
    if mapped - {"blood"} or _is_coded(result, codes.OTHER_FLUID_LOINC):
        return True
    if any(map(codes.names_other_fluid, _names(result) + unmapped)):
        return True
    if _is_typed(result, "blood", site):
        return False
    # Labs reuse a serum test for other fluids, so its name counts only in a mixed urine order.
    is_named = any(map(codes.names_blood, _names(result)))
    return any(
        fluid == "other" or (fluid == "urine" and not (is_named and codes.orders_blood_too(name)))
        for name, fluid in _orders(result, site)
    )


def _denies_urine(result: LabResult, site: SiteMap) -> bool:
    if _is_coded(result, codes.BLOOD_LOINC) or _name_no_urine(_names(result)):
        return True
    if _is_typed(result, "urine", site):
        return False
    mapped, unmapped = _types(result, site)
    if "blood" in mapped or _name_no_urine(unmapped):
        return True
    if any(own == "other" and not codes.names_urine(name) for name, own in _orders(result, site)):
        return True
    return _name_no_urine([result.panel]) and not _named_urine(result)


def _name_no_urine(texts: list[str]) -> bool:
    """Whether they name a fluid, and none of them names urine."""
    name_one = any(codes.names_blood(text) or codes.names_other_fluid(text) for text in texts)
    return name_one and not any(map(codes.names_urine, texts))


def _is_typed(result: LabResult, fluid: str, site: SiteMap) -> bool:
    """Whether one of its specimen types is that fluid, by the site map or by its words."""
    names = codes.names_blood if fluid == "blood" else codes.names_urine
    return any(site.specimens.get(text) == fluid or names(text) for text in result.material)


def _named_urine(result: LabResult) -> bool:
    return _is_coded(result, codes.URINE_LOINC) or any(map(codes.names_urine, _names(result)))


def _types(result: LabResult, site: SiteMap) -> tuple[set[str], list[str]]:
    """What the site map makes of the result's specimen types, and the types that it lacks."""
    mapped: set[str] = {site.specimens[text] for text in result.material if text in site.specimens}
    return mapped, [text for text in result.material if text not in site.specimens]


def _orders(result: LabResult, site: SiteMap) -> list[tuple[str, str]]:
    """Each name of the result's order, with the fluid that the site map or its words give it."""
    names = result.panel.splitlines()
    return [(name, site.specimens.get(name) or codes.fluid_of_order(name)) for name in names]


def _names(result: LabResult) -> list[str]:
    return [code.text for code in result.codes]


def _is_coded(result: LabResult, loinc: Container[str]) -> bool:
    return any(code.system in (codes.LOINC, "") and code.code in loinc for code in result.codes)
