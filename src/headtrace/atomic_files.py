"""Write files so that no reader, and no crash, ever meets half of one."""

import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from headtrace.errors import InputError

_SCRATCH = ".writing-"
_SCRATCH_NAME = re.compile(re.escape(_SCRATCH) + "[a-z0-9_]{8}")  # as tempfile makes it


@contextmanager
def claimed(path: Path) -> Iterator[bool]:
    """Lock a file or folder under all of its names, or raise `BlockingIOError` if another holds it.

    The lock ends with its process. Gives False where the system or the disk has no such locks.
    """
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    descriptor = os.open(path, os.O_RDONLY)
    try:
        is_locked = True
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            is_locked = False
        yield is_locked
    finally:
        os.close(descriptor)


@contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        while True:  # until it is locked, another run may take it for a leftover
            with ExitStack() as stack:
                scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder, prefix=_SCRATCH)))
                try:
                    stack.enter_context(claimed(scratch))
                    scratch.stat()
                except (BlockingIOError, FileNotFoundError):
                    continue
                yield scratch
                return
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}. Choose a writable folder.") from error


def check_writable(folder: Path, *names: str) -> None:
    """Fail before a long job, not after it, and remove what killed jobs left. `names` are the job's files."""
    with _scratch_in(folder):
        pass
    for scratch in folder.glob(f"{_SCRATCH}*"):
        with suppress(OSError):  # such as the lock of a live run
            if stat.S_ISDIR(scratch.lstat().st_mode):
                _remove_if_left_over(scratch, names)


def _remove_if_left_over(scratch: Path, names: tuple[str, ...]) -> None:
    """A user's folder could be named alike, but ours is private or holds nothing but one of our files."""
    with claimed(scratch) as is_abandoned:
        held = list(scratch.iterdir())
        is_private = _SCRATCH_NAME.fullmatch(scratch.name) and stat.S_IMODE(scratch.stat().st_mode) == 0o700
        if is_abandoned and len(held) <= 1 and (is_private or all(path.name in names for path in held)):
            for path in held:
                path.unlink()
            scratch.rmdir()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give another path to write, and move it here once that is done."""
    with _scratch_in(path.parent) as scratch:
        yield scratch / path.name
        with suppress(OSError):  # a private file stays private
            shutil.copymode(path, scratch / path.name)
        (scratch / path.name).replace(path)


def write_whole(path: Path, content: bytes) -> None:
    """Write all of the content, or leave the file as it was."""
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def real_path(path: Path) -> Path:
    """The file that a path leads to, through links and through `..` after a folder that is yet to be made."""
    real = Path(os.path.realpath(path))
    return path if real == path.absolute() else real  # messages then keep the user's own spelling
