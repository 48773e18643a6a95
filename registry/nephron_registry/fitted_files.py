"""Loads a fitted model from an ONNX file, or from where stock MLflow saved or logged it."""

import tempfile
from pathlib import Path
from typing import Any

import mlflow.sklearn
from mlflow.artifacts import download_artifacts
from mlflow.models import Model

from nephron.errors import InvalidRequestError
from nephron_registry.storage.error_translation import without_credentials
from nephron_registry.storage.store import Store

_MAX_BYTES = 2**28


def load_fitted(source: str | Path, store: Store) -> Any:
    """The fitted object, or an ONNX file's bytes. Loading a pickle runs its code, here alone.

    A URI such as `models:/NAME/1` is found as stock MLflow finds it. Raises InvalidRequestError.
    """
    try:
        if (path := Path(source)).is_file():
            return _onnx_bytes(path)
        if path.is_dir():
            return _from_folder(path)
        if ":/" not in str(source):
            raise ValueError("there is no such file or folder")
        store.log_in_at(mlflow.get_tracking_uri())
        with tempfile.TemporaryDirectory() as scratch:
            return _from_folder(Path(download_artifacts(str(source), dst_path=scratch)))
    except Exception as error:
        message = without_credentials(f"{source} cannot be loaded: {error}")
        raise InvalidRequestError("unreadable_file", message, "model") from None


def _from_folder(folder: Path) -> Any:
    if not (folder / "MLmodel").is_file():
        raise ValueError("it holds neither MLflow's file MLmodel nor Nephron's model.toml")
    flavors = Model.load(folder).flavors
    if "onnx" in flavors:
        return _onnx_bytes(folder / flavors["onnx"]["data"])
    if "sklearn" in flavors:
        return mlflow.sklearn.load_model(str(folder))
    raise ValueError(f"it was saved as {' and '.join(flavors)}; save it as sklearn or onnx")


def _onnx_bytes(path: Path) -> bytes:
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"it is larger than {_MAX_BYTES >> 20} MB")
    return path.read_bytes()
