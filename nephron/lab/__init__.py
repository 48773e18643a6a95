"""Lab results, from HL7 v2 or FHIR, to a model's inputs and back. See docs/lab-messages.md.

A reader gives `Specimen`s, `fold` adds later ones to earlier ones, `select` picks a model's
inputs, and `findings` says how its outputs are reported.
"""
