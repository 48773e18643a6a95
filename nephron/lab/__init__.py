"""Lab results, from HL7 v2 or FHIR, to a model's inputs and back. See docs/lab-messages.md.

A reader gives `Specimen`s, `fold` adds later ones to earlier ones, `select` picks a model's
inputs, and `findings` says how its outputs are reported.
"""

from nephron.lab.findings import Finding, findings
from nephron.lab.folding import collect, fold, left_behind
from nephron.lab.selection import Selection, State, select
from nephron.lab.site_map import SiteMap
from nephron.lab.specimens import Code, Identifier, LabResult, Patient, Specimen, Status

__all__ = [
    "Code",
    "Finding",
    "Identifier",
    "LabResult",
    "Patient",
    "Selection",
    "SiteMap",
    "Specimen",
    "State",
    "Status",
    "collect",
    "findings",
    "fold",
    "left_behind",
    "select",
]
