"""Which version answers to each name in a running service."""
