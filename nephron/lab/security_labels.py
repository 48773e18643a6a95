"""The security labels that HL7 v2 and FHIR share."""

TEST_DATA = "HTEST"
CONFIDENTIALITY = "http://terminology.hl7.org/CodeSystem/v3-Confidentiality"
LEVELS = ("U", "L", "M", "N", "R", "V")  # of confidentiality, from the least
