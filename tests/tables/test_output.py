"""Who can read an output, and what is left of one that was never finished."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

from nephron.runtime.atomic import no_wider_than, whole_stream


@pytest.mark.parametrize(("mode", "expected"), [(0o600, 0o600), (0o440, 0o640), (0o644, 0o644)])
@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_an_output_is_no_wider_than_its_input(score, request, mode, expected, name):
    before = os.umask(0o022)
    request.addfinalizer(lambda: os.umask(before))
    Path("in.csv").write_text("age,sex,creatinine [mg/dL]\n50,F,1.2")
    Path("in.csv").chmod(mode)
    Path("out.xlsx").touch(0o644)
    assert score("in.csv", "-o", name).exit_code == 0
    assert Path(name).stat().st_mode & 0o777 == expected


def test_a_folder_is_as_private_as_its_most_private_file(tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "part").touch(0o600)
    assert no_wider_than([tmp_path], tmp_path) & 0o077 == 0


def test_a_draft_is_copied_where_it_cannot_be_linked(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", Mock(side_effect=PermissionError))
    with whole_stream(tmp_path / "out", 0o700) as file:
        file.write(b"rows")
    (path,) = tmp_path.iterdir()
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"rows", 0o600)


def test_a_kill_leaves_no_rows_behind(tmp_path):
    program = """
import os, pathlib
from nephron.runtime.atomic import scratch_folder, whole_stream
with whole_stream(pathlib.Path("out.csv")) as file, scratch_folder() as folder:
    file.write(b"rows" * 10_000)
    pathlib.Path(folder, "sheet").write_text("rows")
    os.kill(os.getpid(), 9)
"""
    env = os.environ | {"TMPDIR": str(tmp_path)}
    killed = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=env)
    deadline = time.monotonic() + 10
    while any(tmp_path.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert (killed.returncode, list(tmp_path.iterdir())) == (-signal.SIGKILL, [])


def test_every_lab_file_counts_as_an_input(score):
    messages = (Path(__file__).parents[2] / "examples/results.hl7").read_bytes()
    for name, mode in (("open.hl7", 0o644), ("private.png", 0o600)):
        Path(name).write_bytes(messages)
        Path(name).chmod(mode)
    assert score("open.hl7", "private.png", "-o", "out.csv").exit_code < 2
    assert Path("out.csv").stat().st_mode & 0o777 == 0o600
    assert "overwrite the input" in score("open.hl7", "private.png", "--plot", "private.png").stderr
