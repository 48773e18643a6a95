"""Answers a call, whichever transport carried it. `gateway.Gateway` is the way in."""
