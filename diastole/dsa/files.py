"""Reading and writing users' files."""

import os
import re
import tomllib
import unicodedata
import uuid
from pathlib import Path
from typing import Any

import charset_normalizer

from diastole.dsa.errors import UserError

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030", "cp932"]
"""A few words among numbers are too little to tell apart all the encodings that there are."""


def write_atomic(path: str | os.PathLike[str], data: str | bytes) -> None:
    """Replace `path` with `data`, or leave it as it was. A link, pipe or device stays one."""
    target, content = Path(path), as_bytes(data)
    try:
        if is_written_in_place(target):
            target.write_bytes(content)
        else:
            _replace(Path(os.path.realpath(target)), content)
    except OSError as error:
        raise UserError(f"{target}: cannot write: {error.strerror}.") from error


def as_bytes(data: str | bytes) -> bytes:
    """Text as it is written to a file. It may quote a file name that is not UTF-8."""
    return data.encode(errors="backslashreplace") if isinstance(data, str) else data


def is_written_in_place(target: Path) -> bool:
    """Whether `target` is something other than a file, such as a pipe or a device."""
    return target.exists() and not target.is_file()


def _replace(target: Path, content: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with scratch.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def read_bytes(path: str | os.PathLike[str], limit_bytes: int) -> bytes:
    """The contents of a file no larger than `limit_bytes`."""
    try:
        with Path(path).open("rb") as file:
            size_bytes = os.fstat(file.fileno()).st_size
            data = b"" if size_bytes > limit_bytes else file.read(size_bytes or limit_bytes)
    except OSError as error:
        raise UserError(f"{path}: cannot read: {error.strerror}.") from error
    if size_bytes > limit_bytes:
        raise UserError(f"{path}: {size_bytes:,} bytes is over the limit of {limit_bytes:,}.")
    return data


def read_text(path: str | os.PathLike[str], limit_bytes: int = 64 << 20) -> str:
    """Text as editors save it, in any of `_ENCODINGS` and with any line ending."""
    data = read_bytes(path, limit_bytes)
    text = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1).best()
    if text is None:
        raise UserError(f"{path}: it is not text in an encoding that is known. Save it as UTF-8.")
    return str(text).replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The tables of a TOML file."""
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not valid TOML: {error}.{_stray(text, str(error))}") from error


def _stray(text: str, problem: str) -> str:
    """A sentence if the parser stopped at a character that only looks like one of TOML's."""
    place = re.search(r"line (\d+), column (\d+)", problem)
    letter = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if letter.isascii():
        return ""
    return f" The character there is {unicodedata.name(letter, ascii(letter))}. Type it plainly."
