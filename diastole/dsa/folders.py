"""Folders that Diastole writes into and that a user may keep other files in."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from diastole.dsa.errors import UserError
from diastole.dsa.files import as_bytes, write_atomic

RECORD = ".diastole-files"
"""A line for each version of each file that was written: its SHA-256, then its name as JSON."""
_HEADING = "diastole-files version 1"


def _nothing(name: str, content: bytes) -> bool:
    return False


class OutputFolder:
    """Replaces or removes a file only if it holds exactly what Diastole once wrote there.

    Folders from before the record have none. `recognize` says whether a file that the record does
    not name is Diastole's, from its name in the folder and its contents.
    """

    def __init__(
        self, path: str | os.PathLike[str], recognize: Callable[[str, bytes], bool] = _nothing
    ) -> None:
        self.path, self._recognize = Path(path), recognize

    def holds_ours(self, name: str) -> bool:
        """Whether there is a file `name` that Diastole wrote, and that nobody has changed."""
        path = self.path / name
        if not path.is_file():
            return False
        content = path.read_bytes()
        digests = self._digests(name)
        return _digest(content) in digests if digests else self._recognize(name, content)

    def check(self, names: Iterable[str]) -> None:
        """Refuse, before any work is done, if writing one of `names` would lose a user's file."""
        for name in names:
            if os.path.lexists(self.path / name) and not self.holds_ours(name):
                cause = "was edited" if self._digests(name) else "was not written by Diastole"
                raise UserError(
                    f"{self.path / name}: it {cause}, so it is not replaced. "
                    "Choose another --out, or move it."
                )

    def write(self, files: Mapping[str, str | bytes]) -> None:
        """Write all `files` in order, or none if one of them would replace a user's."""
        contents = {name: as_bytes(data) for name, data in files.items()}
        changed = {name: data for name, data in contents.items() if not self._holds(name, data)}
        self.check(changed)
        # First, and with what is there now, so that an interrupted write can be repeated.
        present = [name for name in changed if (self.path / name).exists()]
        self._record([(name, (self.path / name).read_bytes()) for name in present])
        self._record(changed.items())
        for name, data in changed.items():
            write_atomic(self.path / name, data)

    def remove(self, names: Iterable[str]) -> None:
        """Delete those of `names` that are Diastole's, and leave the others."""
        for name in filter(self.holds_ours, names):
            (self.path / name).unlink(missing_ok=True)

    def _holds(self, name: str, content: bytes) -> bool:
        path = self.path / name
        return path.is_file() and path.read_bytes() == content

    def _lines(self) -> list[str]:
        path = self.path / RECORD
        return path.read_text("ascii", errors="replace").splitlines() if path.is_file() else []

    def _digests(self, name: str) -> set[str]:
        entries = (line.partition(" ") for line in self._lines())
        return {digest for digest, _, quoted in entries if quoted == json.dumps(name)}

    def _record(self, files: Iterable[tuple[str, bytes]]) -> None:
        """The record only grows, so a study and `report` can write beside each other."""
        known = set(self._lines())
        lines = [_HEADING, *(f"{_digest(data)} {json.dumps(name)}" for name, data in files)]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with (self.path / RECORD).open("a", encoding="ascii") as record:
                record.write("".join(f"{line}\n" for line in lines if line not in known))
        except OSError as error:
            raise UserError(f"{self.path}: cannot write: {error.strerror}.") from error


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
