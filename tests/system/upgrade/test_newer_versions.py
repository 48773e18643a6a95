"""An upgrade moves no alias, so commands say where one has been left behind."""

import shlex
import subprocess
from dataclasses import replace

import pytest

from nephron import Evidence
from nephron_cli.output.display import show_upgrades
from nephron_registry import Catalog
from nephron_registry import registry as registry_module
from nephron_registry.routing import newer_versions
from nephron_serving.ports import free_port
from tests.support import BIN, Running, environment, eventually, open_registry, set_champion, toy

pytestmark = pytest.mark.slow

NEWS = "kfre-4@champion is version 1, and kfre-4@2 is newer. It adds region=uk"


def test_commands_say_what_is_newer_until_their_advice_is_taken(old_site):
    def nephron(*arguments):
        command, env = [BIN / "nephron", *arguments], environment(home, port=port)
        return subprocess.run(command, env=env, capture_output=True, text=True).stdout

    home, port = old_site.settings.home, free_port("127.0.0.1")
    listed = nephron("models")
    assert NEWS in listed
    assert NEWS in nephron("status")
    with Running(home, "up", "--port", port) as gateway:
        assert NEWS in nephron("models", "--server", gateway.address)
        assert NEWS in nephron("status")
        (advice,) = (line for line in listed.splitlines() if "promote kfre-4" in line)
        assert nephron(*shlex.split(advice)[1:]) == "kfre-4@2 is the champion\n"
        eventually(lambda: gateway.client.describe("kfre-4").version == "2")
        assert not any(m.newer_version for m in gateway.client.models() if m.name == "kfre-4")


def test_only_an_alias_on_an_earlier_bundled_version_has_a_newer_one(tmp_path, monkeypatch, capsys):
    def ship(scale):
        trusted = [(name, replace(toy(scale), evidence=Evidence.REFIT)) for name in ("a", "own")]
        shipped = trusted + [(name, toy(scale)) for name in ("thin", "thin-own")]
        for module in registry_module, newer_versions:
            monkeypatch.setattr(module, "bundled_versions", lambda: shipped)
        models = Catalog(registry, "test").refresh().describe_all()
        show_upgrades(models)
        return {f"{m.name}@{m.version}": m.newer_version for m in models if m.newer_version}

    registry = open_registry(tmp_path)
    assert not ship(1)
    registry.register("a", toy(7))
    for name in "own", "thin-own":
        set_champion(registry, name, toy(7))
    assert not ship(1)
    assert ship(2) == {"a@1": "3", "thin@1": "2"}
    assert "  nephron promote thin@2 --alias research\n" in capsys.readouterr().out
    assert [registry.is_bundled("thin-own", toy(n).digest) for n in (1, 2, 7)] == [
        True,
        True,
        False,
    ]
    registry.set_alias("thin", "research", "2")
    assert not ship(1)  # after a downgrade, the bundled version is the earlier one
