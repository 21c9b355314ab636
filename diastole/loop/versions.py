"""Hashes of the source that scores depend on, so that a changed compiler is noticed.

Each names what it leaves out, so that a new or moved file counts unless it is known to be harmless.
"""

import functools
import hashlib
import json
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_NEVER_SCORING = ("api", "cli", "loop/report", "loop/strategies")


def digest(*parts: object) -> str:
    """A short hash of JSON values."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:20]


def compiler_version() -> str:
    return _hash_sources_outside(*_NEVER_SCORING, "rtl")


def rtl_version() -> str:
    return _hash_sources_outside(*_NEVER_SCORING)


@functools.cache
def _hash_sources_outside(*folders: str) -> str:
    hashed = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("[!.]*")):
        name = path.relative_to(_PACKAGE)
        left_out = "__pycache__" in name.parts or any(map(name.is_relative_to, folders))
        if path.is_file() and not left_out:
            hashed.update(name.as_posix().encode() + path.read_bytes())
    return hashed.hexdigest()[:20]
