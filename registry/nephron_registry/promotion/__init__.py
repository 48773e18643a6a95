"""Recorded evaluations, and the gate that a version must pass to become champion."""
