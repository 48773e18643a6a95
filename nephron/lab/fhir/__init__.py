"""Reads and writes FHIR R4 resources."""
