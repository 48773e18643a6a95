"""What the launcher says of its children, and of other launchers on the same home."""

import subprocess
import sys

import pytest

from nephron import UnavailableError
from nephron.runtime.settings import Settings
from nephron_cli.launcher.processes import Processes
from nephron_cli.launcher.running import announced, running_places
from nephron_serving.ports import free_port
from tests.support import BIN, environment


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo first >&2; echo no key >&2; exit 2", "exited with status 2, saying 'no key'"),
        ("echo cannot bind; exit 1", "exited with status 1, saying 'cannot bind'"),
        ("kill -KILL $$", "was ended by SIGKILL"),
    ],
)
def test_a_child_that_does_not_start_names_its_cause(script, cause, capfd):
    with Processes("127.0.0.1") as processes:
        child = processes.start("the gateway", free_port("127.0.0.1"), ["sh", "-c", script])
        with pytest.raises(UnavailableError, match=f"the gateway did not start: it {cause}"):
            processes.wait_until_ready(child)
    assert ("first\n" in capfd.readouterr().err) == ("first" in script)


def test_each_launcher_has_a_private_record_that_ends_with_it(tmp_path):
    settings = Settings(home=tmp_path)
    killed = (
        "import os\nfrom nephron.runtime.settings import Settings\n"
        "from nephron_cli.launcher.running import announced\n"
        "with announced(Settings(), {'port': 3}): os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", killed], env=environment(tmp_path))
    assert len(list(tmp_path.iterdir())) == 1
    with announced(settings, {"port": 2}):
        with announced(settings, {"port": 1}):
            assert running_places(settings) == [{"port": 1}, {"port": 2}]
            assert [path.stat().st_mode & 0o077 for path in tmp_path.iterdir()] == [0, 0]
        assert running_places(settings) == [{"port": 2}]
    assert list(tmp_path.iterdir()) == []


def test_status_shows_both_launchers_on_a_home(home, local, remote):
    done = subprocess.run([BIN / "nephron", "status"], env=environment(home), capture_output=True)
    assert all(running.address.encode() in done.stdout for running in (local, remote))
