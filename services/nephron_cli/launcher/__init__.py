"""Starts, watches and reports on the services of one machine."""
