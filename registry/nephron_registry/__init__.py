"""Versions and aliases, on MLflow."""

import os

# MLflow reads these as it loads. Left alone, it reports usage and fetches a catalog,
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_MODEL_CATALOG_URI"] = ""
# prints each run's address, with any password that the tracking URI holds,
os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
# copies the uv.lock and pyproject.toml of the current folder into each version,
os.environ.setdefault("MLFLOW_UV_AUTO_DETECT", "false")
# and blocks for minutes on a server that is down.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")

from nephron_registry.registry import Registry
from nephron_registry.routing.catalog import Catalog

__all__ = ["Catalog", "Registry"]
