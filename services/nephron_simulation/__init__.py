"""Runs cohorts of any simulator that a plugin declares."""
