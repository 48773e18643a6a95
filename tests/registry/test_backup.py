import json
import shutil
import zipfile
from collections import Counter

import pytest

from nephron import InvalidRequestError, UnavailableError
from nephron_mlflow.server import _bar_if_lost
from nephron_registry import Catalog
from nephron_registry import registry as registry_module
from nephron_registry.promotion import champions
from nephron_registry.storage import restoring
from nephron_registry.storage.backup import back_up
from nephron_registry.storage.fingerprints import Fingerprints, Fitted
from tests.support import mlflow_of, open_registry, set_champion, toy

pytestmark = pytest.mark.slow


def restore(registry, path, replace=False):
    saved = []
    assert not restoring.restore(registry.store, path, replace, saved.append).damaged
    return saved


def listing(registry):
    return [(entry.label, entry.digest, entry.aliases) for entry in registry.entries()]


LISTING = [
    ("m@1", toy(1).digest, ["research"]),
    ("m@3", toy(3).digest, ["champion"]),
]


@pytest.fixture(autouse=True)
def _nothing_bundled(monkeypatch):
    monkeypatch.setattr(registry_module, "bundled_versions", lambda: iter(()))


@pytest.fixture(scope="module")
def backup(tmp_path_factory):
    """Of a registry with gaps in its numbers and one damaged file, whose home is then lost."""
    registry = open_registry(home := tmp_path_factory.mktemp("lost"))
    for scale, release in enumerate([set_champion, type(registry).register] * 2, 1):
        release(registry, "m", toy(scale))
    for number in "24":
        mlflow_of(registry).delete_model_version("m", number)
    registry.set_alias("m", "research", "1")
    Fingerprints(registry).save("m", toy(3).digest, Fitted(Counter(a=2), ["weight"], True))
    (catalog := Catalog(registry, "test"))._bundled_registered = True
    catalog.refresh()  # which keeps a copy of each version
    for path in home.glob("artifacts/**/version.json"):
        path.write_text(path.read_text().replace('"scale": 3', '"scale": 8'))
    path = tmp_path_factory.mktemp("safe") / "backup.zip"
    assert not back_up(registry.store, path).damaged
    history = registry.history("m")
    shutil.rmtree(home)
    return path, history


def test_a_backup_restores_to_another_folder(backup, tmp_path):
    import mlflow.pyfunc

    path, history = backup
    assert path.stat().st_mode & 0o077 == 0
    (tmp_path / "artifacts").mkdir()  # as where only the database was lost
    toy(1).write(tmp_path / "artifacts" / "version.json")
    for _ in "before", "and after an empty one has been made":
        with pytest.raises(UnavailableError, match="its database is lost"):
            Catalog(open_registry(tmp_path), "test").refresh()
    restore(registry := open_registry(tmp_path), path)
    assert (listing(registry), registry.history("m")) == (LISTING, history)
    assert registry.fetch(registry.entries()[1]) == toy(3)
    assert Fingerprints(registry).of(toy(3).digest) == {"a": 2}
    assert mlflow.pyfunc.load_model(mlflow_of(registry).get_model_version("m", "3").source)
    assert champions.roll_back(registry, "m", "a test").version == "1"
    assert registry.register("m", toy(5)) == "5"  # as a deleted number is not given out again


def test_a_registry_is_replaced_only_when_asked_and_is_never_seen_half_made(
    backup, tmp_path, monkeypatch
):
    path, history = backup
    set_champion(registry := open_registry(tmp_path), "m", toy(9))
    (catalog := Catalog(registry, "test")).refresh()
    with pytest.raises(InvalidRequestError, match="has a registry already"):
        restore(registry, path)
    with monkeypatch.context() as patch:
        patch.setattr(restoring, "_restore_model", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            restore(registry, path, replace=True)
    with pytest.raises(UnavailableError, match="run `nephron restore` with --replace"):
        catalog.refresh()
    assert catalog.routes.resolve("m").version == toy(9)

    restore(registry, path, replace=True)
    assert (listing(registry), registry.history("m")) == (LISTING, history)
    assert catalog.refresh().resolve("m").version == toy(3)
    (saved,) = tmp_path.glob("replaced-*.zip")
    restore(registry, saved, replace=True)
    assert listing(registry) == [("m@1", toy(9).digest, ["champion"])]


def test_a_damaged_or_newer_backup_changes_nothing(backup, tmp_path):
    content = bytearray(backup[0].read_bytes())
    with zipfile.ZipFile(backup[0]) as archive:
        content[archive.getinfo("index.json").header_offset + 100] ^= 1
    (tmp_path / "flipped").write_bytes(content)
    (tmp_path / "cut").write_bytes(content[: len(content) // 2])
    with zipfile.ZipFile(tmp_path / "newer", "w") as archive:
        archive.writestr("index.json", json.dumps({"format": 2}))
    registry = open_registry(tmp_path / "home")
    for name, fault in {"flipped": "damaged", "cut": "damaged", "newer": "newer Nephron"}.items():
        with pytest.raises(InvalidRequestError, match=fault):
            restore(registry, tmp_path / name, replace=True)
    with pytest.raises(InvalidRequestError, match="replaces no file"):
        back_up(registry.store, tmp_path / "cut")
    with pytest.raises(InvalidRequestError, match="there is no registry"):
        back_up(registry.store, tmp_path / "empty.zip")


def test_a_service_keeps_its_champions_if_the_registry_is_emptied(tmp_path):
    set_champion(registry := open_registry(tmp_path), "m", toy(9))
    (catalog := Catalog(registry, "test"))._bundled_registered = True
    catalog.refresh()
    mlflow_of(registry).delete_registered_model("m")
    with pytest.raises(UnavailableError, match="has lost its models"):
        Catalog(registry, "test").refresh(catalog.routes.entries)
    with pytest.raises(UnavailableError, match="has lost its models"):
        catalog.refresh()
    assert (catalog.routes.resolve("m").label, registry.entries()) == ("m@1", [])


def test_a_server_with_files_and_no_database_waits_for_a_restore(backup, tmp_path):
    (server := tmp_path / "server" / "artifacts" / "1").mkdir(parents=True)
    toy(1).write(server / "version.json")
    _bar_if_lost(
        open_registry(server.parents[1], tracking_uri=(uri := f"sqlite:///{tmp_path}/new.db")).store
    )
    client = open_registry(tmp_path / "client", tracking_uri=uri)
    with pytest.raises(UnavailableError, match="the database was lost"):
        Catalog(client, "test").refresh()
    restore(client, backup[0], replace=True)
    assert listing(client) == LISTING


def test_a_restore_names_a_champion_that_it_changes(backup, tmp_path):
    restore(registry := open_registry(tmp_path), backup[0])
    champions.roll_back(registry, "m", "after the backup")
    assert restoring.restore(registry.store, backup[0], True, print).changes == [
        "the champion of m was m@1, and is now the backup's: m@3"
    ]


def test_a_number_that_a_service_has_seen_is_not_given_out_again(backup, tmp_path):
    restore(registry := open_registry(tmp_path), backup[0])
    assert registry.register("m", toy(5)) == "5"
    Catalog(registry, "gateway").refresh()
    (tmp_path / "mlflow.db").unlink()
    restore(registry := open_registry(tmp_path), backup[0])
    assert registry.register("m", toy(6)) == "6"


def test_a_copied_home_writes_no_file_to_the_old_one(tmp_path):
    for scale in (1, 2):
        set_champion(open_registry(tmp_path / "old"), "m", toy(scale))
    copy = open_registry(shutil.copytree(tmp_path / "old", tmp_path / "copy"))
    with pytest.raises(UnavailableError, match="has been moved"):
        copy.register("m", toy(3))
    assert champions.roll_back(copy, "m", "which needs no new file").version == "1"
    back_up(copy.store, tmp_path / "backup.zip")
    restore(copy, tmp_path / "backup.zip", replace=True)
    shutil.rmtree(tmp_path / "old")
    assert copy.register("m", toy(3)) == "3"
    assert [*map(copy.fetch, copy.entries())] == [toy(1), toy(2), toy(3)]
