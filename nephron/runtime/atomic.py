"""Writes a file whole or not at all."""

import os
import secrets
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def whole_file(path: Path, mode: int = 0o777) -> Iterator[Path]:
    """Yields a draft beside `path`, which replaces it only if the block succeeds.

    It has the permissions of the file that it replaces, or the usual ones, but none beyond `mode`.
    """
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        draft.touch(_mode_for(path, mode), exist_ok=False)
        yield draft
        flush(draft)
        draft.replace(path)
        with suppress(OSError):  # not every file system can, and the file is in place
            flush(path.parent)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def whole_stream(path: Path, mode: int = 0o777) -> Iterator[IO[bytes]]:
    """As `whole_file`, but the draft has no name until it is complete, so a kill leaves nothing."""
    with _unnamed_file(path.parent, _mode_for(path, mode)) as file:
        yield file
        file.flush()
        with whole_file(path, mode) as draft:
            draft.unlink()
            try:  # only with a descriptor does Python ask for the link to be followed
                os.link(f"/proc/self/fd/{file.fileno()}", draft, src_dir_fd=file.fileno())
            except OSError:
                draft.touch(_mode_for(path, mode), exist_ok=False)
                file.seek(0)
                with draft.open("wb") as copy:
                    shutil.copyfileobj(file, copy)


@contextmanager
def scratch_folder() -> Iterator[str]:
    """A private folder, which another process removes when the block ends or this one is killed."""
    folder = tempfile.mkdtemp()
    remover = ["sh", "-c", 'read -r _; rm -rf -- "$0"', folder]
    with subprocess.Popen(remover, stdin=subprocess.PIPE, start_new_session=True):
        yield folder


def no_wider_than(sources: Iterable[Path], folder: Path) -> int:
    """The permissions that let nobody read a file in `folder` who could not read every source."""
    about = folder.stat()
    group = (
        about.st_gid if about.st_mode & stat.S_ISGID or sys.platform == "darwin" else os.getegid()
    )
    mode = 0o777
    for source in sources:
        for own in (path.stat() for path in (source, *source.rglob("*")) if path.exists()):
            is_shared = own.st_gid == group or own.st_mode & stat.S_IROTH
            mode &= own.st_mode if is_shared else 0
    return mode | stat.S_IRWXU


def _mode_for(path: Path, mode: int) -> int:
    return mode & (path.stat().st_mode if path.exists() else 0o666)


def _unnamed_file(folder: Path, mode: int) -> IO[bytes]:
    """Opens a file with no name. Linux can link it later; elsewhere it has to be copied."""
    try:
        return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_RDWR, mode), "w+b")
    except (AttributeError, OSError):
        return tempfile.TemporaryFile(dir=folder)


def flush(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
