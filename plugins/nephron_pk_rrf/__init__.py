"""Residual kidney function on dialysis, from beta-2 microglobulin."""
