"""Validates patients, runs a version on them, and checks what it returns."""
