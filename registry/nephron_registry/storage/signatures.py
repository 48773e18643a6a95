"""Upgrades the pyfuncs that earlier releases stored with a signature."""

import logging
import tempfile

from mlflow.models import Model

from nephron.errors import NephronError
from nephron_registry.storage.store import Store

log = logging.getLogger(__name__)


def drop_signatures(store: Store) -> None:
    """Takes the signature out of each version's MLmodel file, and changes nothing else.

    MLflow drops the columns that it does not list, so `<` beside a creatinine would go unseen.
    """
    for version in store.versions():
        run = version.run_id or ""
        try:
            with tempfile.TemporaryDirectory() as folder, store.mlflow():
                model = Model.load(path := store.get(run, "model/MLmodel", folder))
                if model.signature:
                    model.signature = None
                    model.save(path)
                    store.put(run, path.parent, "model")
        except Exception as error:  # only stock MLflow reads the file, so the upgrade goes on
            cause = error if isinstance(error, NephronError) else "its MLmodel file is damaged"
            log.warning("%s@%s keeps its old pyfunc, as %s", version.name, version.version, cause)
