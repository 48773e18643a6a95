"""Answers a call, whichever transport carried it. Nothing here imports gRPC."""
