"""Input and output tensors in NumPy's `.npy` and `.npz` files."""

import io
import os
import tokenize
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from diastole.api import File
from diastole.compiler.host import Array, Port, check_input, check_inputs
from diastole.dsa.errors import UserError
from diastole.dsa.files import write_atomic

Inputs: TypeAlias = Mapping[str, npt.ArrayLike] | Sequence[Array | File] | Array | File
"""Arrays by name, an array or `.npy` file for each input in order, or one `.npz` file."""

# All that NumPy lets through from a damaged header, archive or compressed stream.
_DAMAGED = (
    ValueError,
    EOFError,
    MemoryError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def gather_inputs(ports: Sequence[Port], given: Inputs) -> dict[str, Array]:
    """One checked array for each port."""
    if isinstance(given, Mapping):
        return check_inputs(ports, given)
    items = [given] if isinstance(given, str | os.PathLike | np.ndarray) else list(given)
    loaded = [(item, _load(item)) if _is_file(item) else ("inputs", item) for item in items]
    named = any(isinstance(contents, dict) for _, contents in loaded)
    if len(loaded) != (1 if named else len(ports)):
        if not ports:
            raise UserError("The workload has no input, so give none.")
        wanted = ", ".join(f"{port.name} {port.dtype}{list(port.shape)}" for port in ports)
        raise UserError(
            f"{', '.join(str(place) for place, _ in loaded)}: the workload has {len(ports)} "
            f"input{'s' * (len(ports) != 1)} ({wanted}). "
            "Give one .npy file for each in that order, or one .npz file with those names."
        )
    arrays: dict[str, Array] = {}
    for position, (place, contents) in enumerate(loaded):
        try:
            if isinstance(contents, dict):
                return check_inputs(ports, contents)
            arrays[ports[position].name] = check_input(ports[position], np.asarray(contents))
        except UserError as error:
            raise UserError(f"{place}: {error}") from error
    return arrays


def split_runs(ports: Sequence[Port], given: Inputs, runs: int) -> list[dict[str, Array]]:
    """The inputs of each run, from arrays with a first dimension of `runs`."""
    stacked = gather_inputs([Port(p.name, (runs, *p.shape), p.dtype) for p in ports], given)
    return [{name: array[run] for name, array in stacked.items()} for run in range(runs)]


def check_output_file(path: File, names: Sequence[str]) -> None:
    """Refuse a file that cannot hold the outputs called `names`."""
    if len(names) > 1 and not _is_archive(path):
        raise UserError(
            f"{path}: the workload has {len(names)} outputs ({', '.join(names)}), and only an "
            ".npz file holds several. Give a name that ends in .npz."
        )


def save_outputs(path: File, outputs: Mapping[str, Array]) -> None:
    """Write an `.npz` file by name, or the only output as an `.npy` file."""
    check_output_file(path, list(outputs))
    buffer = io.BytesIO()
    if _is_archive(path):
        # `np.savez` takes names as keywords, so it cannot store an output called `file`.
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    else:
        (only,) = outputs.values()
        np.save(buffer, only)
    write_atomic(path, buffer.getvalue())


def _is_file(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def _is_archive(path: File) -> bool:
    return Path(path).suffix.lower() == ".npz"


def _load(path: Array | File) -> Array | dict[str, Array]:
    try:
        with Path(str(path)).open("rb") as file:
            contents = np.load(file, allow_pickle=False)
            return contents if isinstance(contents, np.ndarray) else dict(contents)
    except OSError as error:
        raise UserError(f"{path}: cannot read: {error.strerror or error}.") from error
    except _DAMAGED as error:
        raise UserError(
            f"{path}: not a whole .npy or .npz file of numbers. Save it with numpy.save."
        ) from error
