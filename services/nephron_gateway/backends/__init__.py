"""The gateway's connections to what stands behind it: BentoML, simulation and Redis."""
