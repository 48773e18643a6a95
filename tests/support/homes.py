"""Copies a home folder, which is far quicker than registering the bundled versions again."""

import shutil
import sqlite3
from contextlib import closing

from tests.support import open_registry

# Where MLflow keeps absolute paths.
_PATHS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]


def copy_home(template, home):
    """Returns `home`, with a registry that is as if it had been made there."""
    shutil.copytree(template, home, dirs_exist_ok=True)
    with closing(sqlite3.connect(home / "mlflow.db")) as database, database:
        for table, column in _PATHS:
            update = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
            database.execute(update, (template.as_uri(), home.as_uri()))
    with open_registry(home).changing():  # which fills the query cache again
        return home
