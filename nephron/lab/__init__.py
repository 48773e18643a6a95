"""Lab results, from HL7 v2 or FHIR, to a model's inputs and back. See docs/lab-messages.md.

`hl7` and `fhir` read `Specimen`s, `revisions` adds later ones to earlier ones, `selection` picks a
model's inputs, and `findings` says how its outputs are reported.
"""
