"""Each version as an MLflow pyfunc, so that stock MLflow can load it. Nephron never does."""

import importlib.metadata
import platform
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import ModelSignature
from mlflow.pyfunc import save_model
from mlflow.pyfunc.model import PythonModel
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType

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
        return score_frame(self._scorer, model_input, Layout())


def save_pyfunc(name: str, version: Version, spec: Spec, folder: Path) -> None:
    """Writes a version as an MLflow model, with its own file at artifacts/version.json."""
    quantities = [field.quantity for field in spec.inputs if field.quantity]
    columns = [field.name for field in spec.inputs] + [f"{q.name}_unit" for q in quantities]
    # MLflow drops other columns, and without its unit an age in months would pass for years.
    columns += [f"{q.name}_units" for q in quantities if q.unit_implied]
    # Any type, and none required: MLflow's own checks would log values and fail whole batches.
    inputs = [ColSpec(AnyType(), column, required=False) for column in columns]  # type: ignore[no-untyped-call]
    requirement = f"nephron>={importlib.metadata.version('nephron')}"
    environment = [f"python={platform.python_version()}", "pip", {"pip": [requirement]}]
    with tempfile.TemporaryDirectory() as scratch:
        version.write(file := Path(scratch, "version.json"))
        save_model(
            folder,
            python_model=str(Path(__file__).with_name("pyfunc_entry.py")),
            artifacts={"version": str(file)},
            model_config={"name": name},
            signature=ModelSignature(Schema(list(inputs))),
            input_example=pd.DataFrame([spec.example]),
            conda_env={"name": "nephron", "channels": ["conda-forge"], "dependencies": environment},
        )
