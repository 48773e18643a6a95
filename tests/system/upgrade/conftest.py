import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import open_registry

ARCHIVE = Path(__file__).with_name("b93ea64.tar.xz")  # written by make_fixture.py


@pytest.fixture(scope="session")
def expected():
    """What release b93ea64 said of the site."""
    with tarfile.open(ARCHIVE) as archive:
        return json.load(archive.extractfile("expected.json"))


@pytest.fixture
def old_files(tmp_path):
    """A folder with `home`, `backup.zip`, and the cohorts `gfr.csv` and `risk.csv`."""
    # Every copy has the same run ids, by which MLflow remembers where a run's files are.
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    _artifact_repos_cache.clear()
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    dump = (tmp_path / "mlflow.sql").read_text().replace("{HOME}", str(tmp_path / "home"))
    with closing(sqlite3.connect(tmp_path / "home" / "mlflow.db")) as database:
        database.executescript(dump)
    return tmp_path


@pytest.fixture
def old_site(old_files):
    """The registry of a home that today's code has not yet opened."""
    return open_registry(old_files / "home")
