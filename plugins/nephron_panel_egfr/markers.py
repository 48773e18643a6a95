"""The paper's eight markers, and any others that a lab names with their units."""

from nephron import InvalidRequestError, Lab, Quantity, Range
from nephron import quantities as q

LEAST, MOST = 2, 20

MULTIPLES = "{MoM}"
_POSITIVE = Range(1e-9, 1e12)
_LAB = {"btp": Lab(marker=True)}  # in whichever unit it comes


def _relative(name: str, description: str) -> Quantity:
    """No concentration is known to us for these, so they are relative to the lab's own."""
    words = f"{description}, in multiples of the lab's median in healthy adults"
    return Quantity(name, words, MULTIPLES, Range(0.01, 300), lab=_LAB.get(name, Lab()))


KNOWN = {
    marker.name: marker
    for marker in (
        q.CREATININE,
        q.CYSTATIN_C,
        q.B2M,
        _relative("btp", "Beta-trace protein"),
        _relative("pseudouridine", "Pseudouridine"),
        _relative("acetylthreonine", "N-acetylthreonine"),
        _relative("phenylacetylglutamine", "Phenylacetylglutamine"),
        _relative("tryptophan", "Tryptophan"),
    )
}
_NO_MARKERS = {
    *("age", "sex", "bsa", "mgfr", "egfr", "patient_id", "simulated", "discounted"),
    *("status", "reason", "model", "evidence", "options", "columns", "units", "decimal"),
}


def quantity(name: str, unit: str, plausible: Range = _POSITIVE) -> Quantity:
    """A known marker if it comes in that unit, or else the lab's own, taken in that unit alone."""
    if name in KNOWN and (not unit or KNOWN[name].factor(unit)):
        return KNOWN[name]
    if not (name.isascii() and name.isidentifier()) or name in _NO_MARKERS:
        raise _bad(f"{name!r} cannot name a marker; start with a letter, and use no other field's")
    if not unit:
        raise _bad(f"give the unit of {name}, as in '{name} [mg/L]', or [1] if it has none")
    if name in KNOWN and KNOWN[name].unit != MULTIPLES:
        raise _bad(f"{name} must be in one of these units: {', '.join(KNOWN[name].units)}")
    lab = _LAB.get(name, Lab())
    return Quantity(name, "A filtration marker", unit, plausible, unit_implied=unit == "1", lab=lab)


def read_markers(listed: str) -> list[Quantity]:
    """From a setting such as `creatinine, btp [mg/L]`."""
    from nephron.recipes import name_of  # loads the training libraries

    entries = [entry.strip().partition("[") for entry in listed.split(",") if entry.strip()]
    markers = [quantity(name_of(name), unit.removesuffix("]").strip()) for name, _, unit in entries]
    if not LEAST <= len(markers) <= MOST:
        raise _bad(f"a panel has {LEAST} to {MOST} markers, separated by commas")
    if len({marker.name for marker in markers}) < len(markers):
        raise _bad("a marker is given twice")
    # In one order, so that the same panel gives the same version however it is listed.
    places = {name: place for place, name in enumerate(KNOWN)}
    return sorted(markers, key=lambda marker: (places.get(marker.name, MOST), marker.name))


def _bad(problem: str) -> InvalidRequestError:
    return InvalidRequestError("bad_setting", f"setting markers: {problem}", "markers")
