"""Hashes of the source that scores depend on, so that a changed compiler is noticed."""

import functools
import hashlib
import json
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


def digest(*parts: object) -> str:
    """A short hash of JSON values."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:20]


def compiler_version() -> str:
    return _hash_sources(
        "dsa/**/*.py", "compiler/**/*.py", "sim/timing/**/*.py", "loop/evaluate.py"
    )


def rtl_version() -> str:
    return _hash_sources("rtl/**/*.py", "sim/**/*")


@functools.cache
def _hash_sources(*patterns: str) -> str:
    hashed = hashlib.sha256()
    for path in sorted({path for pattern in patterns for path in _PACKAGE.glob(pattern)}):
        if path.is_file() and path.parent.name != "__pycache__" and not path.name.startswith("."):
            hashed.update(path.relative_to(_PACKAGE).as_posix().encode() + path.read_bytes())
    return hashed.hexdigest()[:20]
