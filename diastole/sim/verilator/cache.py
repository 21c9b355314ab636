"""The user's cache: folders that are complete or absent, whoever else is building or was killed."""

import contextlib
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock
import platformdirs

from diastole.dsa.errors import UserError

Log = Callable[[str], None]
_MARKER = ".complete"
_IN_USE_SECONDS = 3600


def cache_folder() -> Path:
    """Where tools and simulator builds are kept. `DIASTOLE_CACHE` overrides it."""
    chosen = os.environ.get("DIASTOLE_CACHE") or platformdirs.user_cache_dir("diastole")
    return Path(chosen).expanduser().absolute()


def digest(*parts: object) -> str:
    """A folder name that depends on every part: bytes, or anything that JSON can hold."""
    total = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else json.dumps(part, default=str).encode()
        total.update(hashlib.sha256(data).digest())
    return total.hexdigest()[:20]


def is_complete(folder: Path) -> bool:
    """Whether `provide` has finished `folder`."""
    return (folder / _MARKER).exists()


def provide(folder: Path, fill: Callable[[Path], None], log: Log) -> Path:
    """`folder`, after one process has run `fill` on it to the end."""
    if not is_complete(folder):
        with _locked(folder, log):
            if not is_complete(folder):
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(exist_ok=True)
                try:
                    fill(folder)
                    (folder / _MARKER).touch()
                finally:
                    if not is_complete(folder):
                        shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):  # A read-only cache still serves what it holds.
        os.utime(folder / _MARKER)
    return folder


def prune(parent: Path, keep_bytes: int) -> None:
    """Delete the least recently used folders of `parent` beyond `keep_bytes`."""
    entries = []
    for marker in parent.glob(f"*/{_MARKER}"):
        with contextlib.suppress(FileNotFoundError):
            size_bytes = sum(path.stat().st_size for path in marker.parent.iterdir())
            entries.append((marker.stat().st_mtime, size_bytes, marker))
    for used, size_bytes, marker in sorted(entries, reverse=True):
        keep_bytes -= size_bytes
        if keep_bytes < 0 and time.time() - used > _IN_USE_SECONDS:
            with contextlib.suppress(filelock.Timeout), _lock(marker.parent).acquire(timeout=0):
                marker.unlink(missing_ok=True)
                shutil.rmtree(marker.parent, ignore_errors=True)


def _lock(folder: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(folder.with_name(f"{folder.name}.lock"))


@contextlib.contextmanager
def _locked(folder: Path, log: Log) -> Iterator[None]:
    lock = _lock(folder)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=2)
        except filelock.Timeout:
            log(f"Waiting for another process to finish {folder} ...")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
    except OSError as error:
        raise UserError(
            f"{folder}: cannot write to the cache: {error.strerror}. "
            "Set DIASTOLE_CACHE to a writable folder with free space."
        ) from error
