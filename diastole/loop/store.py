"""A study's SQLite file. Every write is its own transaction, so a crash loses nothing finished."""

import contextlib
import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, astuple, fields
from pathlib import Path

import filelock

from diastole.dsa.errors import UserError
from diastole.loop.design import Design
from diastole.loop.records import Outcome, Request, Setup, Survey, Trial, outcome_from_json

FILE_NAME = "study.db"
VERSION = 2
"""Version 1 has the same tables, and fewer fields in their JSON."""
APPLICATION_ID = int.from_bytes(b"DIAS")
_SURVEY = tuple(each.name for each in fields(Survey))
"""The sequences that hold the latest run's `Survey`."""

# A sequence is the list of designs that one question led to. Scores are keyed by all that they
# depend on, so sequences share them and stale ones are never found.
_SCHEMA = f"""
BEGIN;
CREATE TABLE setup (id INTEGER PRIMARY KEY CHECK (id = 1), json TEXT NOT NULL);
CREATE TABLE trials (
    id INTEGER PRIMARY KEY, sequence TEXT NOT NULL, design TEXT NOT NULL, json TEXT NOT NULL,
    current INTEGER NOT NULL, UNIQUE (sequence, design));
CREATE TABLE outcomes (
    workload TEXT, design TEXT, effort INTEGER, rtl_version TEXT, zlib_json BLOB NOT NULL,
    PRIMARY KEY (workload, design, effort, rtl_version));
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Store:
    """Open one with `Store.writing`, `Store.reading` or `Store.in_memory`."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self.connection = connection
        self.path = path

    @classmethod
    @contextlib.contextmanager
    def writing(cls, folder: str | os.PathLike[str]) -> Iterator["Store"]:
        """The folder's store, made if need be, and held against every other run."""
        # The operating system drops this lock when its process ends, however that happens.
        lock = filelock.FileLock(Path(folder, ".diastole-lock"), timeout=0)
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout as error:
            raise UserError(
                f"{folder}: another run is already using this study. "
                "Wait for it to end, or choose another --out."
            ) from error
        except OSError as error:
            raise UserError(
                f"{folder}: cannot keep a study here: {error.strerror}. Choose another --out."
            ) from error
        try:
            with cls._open(Path(folder, FILE_NAME), "rwc") as store:
                if store._is_blank():
                    store.connection.executescript(_SCHEMA)
                store._check_format()
                store.connection.execute(f"PRAGMA user_version = {VERSION}")
                yield store
        finally:
            lock.release()

    @classmethod
    @contextlib.contextmanager
    def in_memory(cls) -> Iterator["Store"]:
        """A store for a study without a folder."""
        with contextlib.closing(sqlite3.connect(":memory:")) as connection:
            connection.executescript(_SCHEMA)
            yield cls(connection, Path(":memory:"))

    @classmethod
    @contextlib.contextmanager
    def reading(cls, folder: str | os.PathLike[str]) -> Iterator["Store"]:
        """One consistent view of a store that a run may be writing."""
        path = Path(folder, FILE_NAME)
        missing = UserError(
            f"{folder}: there is no study here. Name the --out folder of `explore` or `sweep`."
        )
        if not path.is_file():
            raise missing
        # `rw` lets SQLite roll back what a killed run left half written. On a file that cannot
        # be written it falls back to reading.
        with cls._open(path, "rw") as store:
            store.connection.executescript("PRAGMA query_only = ON; BEGIN;")
            if store._is_blank():
                raise missing
            store._check_format()
            yield store

    @classmethod
    @contextlib.contextmanager
    def _open(cls, path: Path, mode: str) -> Iterator["Store"]:
        address = f"{path.resolve().as_uri()}?mode={mode}"
        try:
            with contextlib.closing(sqlite3.connect(address, uri=True, timeout=120)) as connection:
                yield cls(connection, path)
        except sqlite3.OperationalError as error:
            raise UserError(
                f"{path}: {error}. Every finished evaluation is kept: free some space or mend the "
                "folder's permissions, then run the same command to resume."
            ) from error
        except sqlite3.DatabaseError as error:
            if isinstance(error, sqlite3.IntegrityError | sqlite3.ProgrammingError):
                raise
            raise _damaged(path, str(error)) from error

    def _is_blank(self) -> bool:
        return not self.connection.execute("SELECT 1 FROM sqlite_master").fetchone()

    def _check_format(self) -> None:
        (application,) = self.connection.execute("PRAGMA application_id").fetchone()
        (version,) = self.connection.execute("PRAGMA user_version").fetchone()
        if application != APPLICATION_ID:
            raise UserError(f"{self.path}: this is not a Diastole study. Choose another folder.")
        if not 1 <= version <= VERSION:
            raise UserError(
                f"{self.path}: the study has version {version}, but this Diastole reads versions "
                f"1 to {VERSION}. Use the release that wrote it, or choose another folder."
            )
        # SQLite reads the missing end of a last page as zeros, and says nothing.
        (page_bytes,) = self.connection.execute("PRAGMA page_size").fetchone()
        if self.path.stat().st_size % page_bytes:
            raise _damaged(self.path, "its end is cut off")

    def setup(self) -> Setup | None:
        row = self.connection.execute("SELECT json FROM setup").fetchone()
        with self._decoding():
            return Setup.from_json(json.loads(row[0])) if row else None

    def trials(self, sequence: str | None = None) -> list[Trial]:
        """The designs of a sequence in the order chosen; by default those of the latest run."""
        rows = self.connection.execute(
            "SELECT design, json FROM trials WHERE sequence = :name OR :name IS NULL AND current "
            "ORDER BY id",
            {"name": sequence},
        )
        with self._decoding():
            return [
                Trial.from_json(Design.from_key(design), json.loads(costs))
                for design, costs in rows
            ]

    def survey(self) -> Survey:
        return Survey(*map(self.trials, _SURVEY))

    def outcomes(self, workload_keys: Iterable[str]) -> dict[Request, Outcome]:
        query = "SELECT * FROM outcomes WHERE workload = ?"
        with self._decoding():
            return {
                Request(*request): outcome_from_json(json.loads(zlib.decompress(packed)))
                for key in workload_keys
                for *request, packed in self.connection.execute(query, (key,))
            }

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, KeyError, zlib.error) as error:
            raise _damaged(self.path, f"a record cannot be read ({error})") from error

    def begin(self, setup: Setup, sequence: str, trials: Sequence[Trial]) -> None:
        """Make `setup` and `trials` the latest run."""
        with self.connection:
            self.connection.execute("UPDATE trials SET current = 0")
            for name in _SURVEY:
                self.connection.execute("DELETE FROM trials WHERE sequence = ?", (name,))
            self._put_trials(sequence, trials)
            self._put_setup(setup)

    def finish(self, setup: Setup, survey: Survey) -> None:
        with self.connection:
            for name in _SURVEY:
                self._put_trials(name, getattr(survey, name), current=False)
            self._put_setup(setup)

    def add_trial(self, sequence: str, trial: Trial) -> None:
        with self.connection:
            self._put_trials(sequence, [trial])

    def add_outcome(self, request: Request, outcome: Outcome) -> None:
        packed = zlib.compress(json.dumps(vars(outcome)).encode())
        with self.connection:
            self.connection.execute(
                "REPLACE INTO outcomes VALUES (?, ?, ?, ?, ?)", (*astuple(request), packed)
            )

    def _put_setup(self, setup: Setup) -> None:
        self.connection.execute("REPLACE INTO setup VALUES (1, ?)", (json.dumps(asdict(setup)),))

    def _put_trials(self, sequence: str, trials: Sequence[Trial], current: bool = True) -> None:
        for trial in trials:
            self.connection.execute(
                "REPLACE INTO trials (sequence, design, json, current) VALUES (?, ?, ?, ?)",
                (sequence, trial.design.key, json.dumps(trial.costs_json()), current),
            )


def _damaged(path: Path, cause: str) -> UserError:
    return UserError(
        f"{path}: it is damaged, or no study: {cause}. Remove it and run the study again, "
        "restore a copy, or choose another folder."
    )
