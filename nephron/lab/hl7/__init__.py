"""Reads and writes HL7 v2 messages."""
