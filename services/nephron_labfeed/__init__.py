"""The HL7 v2 listener: a client of the gateway."""
