"""Refusing a place to write before the work, and not after minutes of it."""

import os
from collections.abc import Iterable
from pathlib import Path

from diastole.api import File
from diastole.dsa.errors import UserError
from diastole.dsa.files import is_written_in_place

_READ_FROM_FOLDERS = (
    *("program.json", "*.bin"),
    *("*.lib", "*.lib.gz"),
    *("config.json", "tokenizer.json", "*.safetensors"),
)
"""The files of a compiled program, of a library and of a language model."""


def check_files(outputs: Iterable[File | None], inputs: Iterable[object]) -> None:
    """Refuse unless each of `outputs` can be written, and is no other and none of `inputs`.

    Those of `inputs` that are not paths are passed over.
    """
    taken = [file for source in inputs for file in _files_of(source)]
    for path in (Path(each) for each in outputs if each is not None):
        if path.is_dir():
            raise UserError(f"{path}: cannot write: it is a folder. Name a file.")
        if is_written_in_place(path):
            continue
        _check_room(path, path.parent)
        if any(_same_file(path, other) for other in taken):
            raise UserError(f"{path}: this command already uses that file. Choose another name.")
        taken.append(path)


def check_folder(path: File) -> None:
    """Refuse `path` unless it is, or can become, a folder to write into."""
    _check_room(path, Path(path))


def _files_of(source: object) -> list[Path]:
    if isinstance(source, list | tuple):
        return [file for each in source for file in _files_of(each)]
    if not isinstance(source, str | os.PathLike) or not os.path.exists(source):
        return []
    if not os.path.isdir(source):
        return [Path(source)]
    return [file for pattern in _READ_FROM_FOLDERS for file in Path(source).glob(pattern)]


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()


def _check_room(path: File, folder: Path) -> None:
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not nearest.is_dir():
        raise UserError(f"{path}: cannot write: {nearest} is not a folder. Choose another place.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise UserError(f"{path}: cannot write: {nearest} is read-only. Choose another place.")
