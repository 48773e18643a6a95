"""Each version as an MLflow pyfunc, so that stock MLflow can load it. Nephron never does."""

import importlib.metadata
import platform
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.pyfunc import save_model
from mlflow.pyfunc.model import PythonModel

from nephron.contract.spec import Spec
from nephron.engine.version import Model, Version
from nephron.tables.frames import score_frame
from nephron.tables.layout import Layout
from nephron.tables.scoring import TableScorer


class Pyfunc(PythonModel):
    """Scores a data frame with one version. Stored versions import it, so it must not move."""

    def load_context(self, context: Any) -> None:
        version = Version.read(Path(context.artifacts["version"]))
        # The files are written before the registry gives out a number, so the digest stands in.
        model = Model(context.model_config["name"], version.digest, version, version.load())
        self._scorer = TableScorer.local(model, {})

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> Any:
        return score_frame(self._scorer, _as_frame(model_input), Layout())


def _as_frame(given: Any) -> Any:
    """Makes a frame of JSON's forms: one patient, columns by header, or a list of patients."""
    if isinstance(given, dict):
        given = _without_arrays(given)
        return pd.DataFrame(given if any(map(_is_column, given.values())) else [given])
    return pd.DataFrame(_without_arrays(given)) if isinstance(given, list | np.ndarray) else given


def _without_arrays(value: Any) -> Any:
    """Undoes MLflow's server, which makes an array even of a single number."""
    if isinstance(value, dict):
        return {key: _without_arrays(each) for key, each in value.items()}
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return list(map(_without_arrays, value)) if isinstance(value, list) else value


def _is_column(value: Any) -> bool:
    """Whether it has a value for each patient. One patient's series holds dictionaries."""
    is_list = isinstance(value, list | tuple | pd.Series)
    return is_list and not all(isinstance(each, dict) for each in value)


def save_pyfunc(name: str, version: Version, spec: Spec, folder: Path) -> None:
    """Writes a version as an MLflow model, with its own file at artifacts/version.json."""
    requirement = f"nephron>={importlib.metadata.version('nephron')}"
    environment = [f"python={platform.python_version()}", "pip", {"pip": [requirement]}]
    with tempfile.TemporaryDirectory() as scratch:
        version.write(file := Path(scratch, "version.json"))
        save_model(
            folder,
            python_model=str(Path(__file__).with_name("pyfunc_entry.py")),
            artifacts={"version": str(file)},
            model_config={"name": name},
            # MLflow drops each column that a signature lacks, such as a unit or a comparator.
            signature=False,
            input_example=pd.DataFrame([spec.example]),
            conda_env={"name": "nephron", "channels": ["conda-forge"], "dependencies": environment},
        )
