"""How the registry's data are kept in MLflow, backed up and restored."""
