"""The registry's MLflow server, and its accounts."""
