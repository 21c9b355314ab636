"""Calibration samples, as users save them or pass them from Python."""

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from diastole.compiler.host import Port
from diastole.compiler.importers.floating.ops import Array
from diastole.dsa.errors import UserError

Sample: TypeAlias = dict[str, Array]
Samples: TypeAlias = (
    str
    | os.PathLike[str]
    | npt.ArrayLike
    | Mapping[str, npt.ArrayLike]
    | Sequence[Mapping[str, npt.ArrayLike]]
)
"""A file; an array of samples; such an array for each input by name; or a list of runs' inputs."""
MAX_SAMPLE_BYTES = 8 << 30


def origin(source: Samples) -> str:
    """What messages call the samples."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "`calibrate`"


def load_samples(source: Samples, ports: Sequence[Port]) -> list[Sample]:
    """One array for each input by name, with the samples along its first dimension."""
    place = origin(source)
    arrays = _read_arrays(Path(source)) if isinstance(source, str | os.PathLike) else _given(source)
    if len(ports) == 1 and ports[0].name not in arrays:
        # Without names, whatever has the right shape is a sample; labels and the like are not.
        fitting = [found for x in arrays.values() if (found := _stacked(x, ports[0])) is not None]
        if fitting:
            arrays = {ports[0].name: np.concatenate(fitting)}
    columns = {}
    for port in ports:
        stacked = _stacked(arrays[port.name], port) if port.name in arrays else None
        if stacked is None:
            held = ", ".join(f"{name!r} {list(x.shape)}" for name, x in arrays.items())
            raise UserError(
                f"{place}: no samples for input {port.name!r} of shape {list(port.shape)}; it "
                f"holds {held or 'nothing'}. Give an array under that name, with the samples "
                "along a first dimension."
            )
        columns[port.name] = _converted(place, stacked, port)
    if len(counts := {len(column) for column in columns.values()}) != 1:
        listed = ", ".join(f"{len(column)} for {name!r}" for name, column in columns.items())
        raise UserError(f"{place}: every input needs as many samples, but there are {listed}.")
    return [{name: x[n] for name, x in columns.items()} for n in range(counts.pop())]


def _given(source: Samples) -> dict[str, Array]:
    try:
        if isinstance(source, Mapping):
            return {str(name): np.asarray(array) for name, array in source.items()}
        listed = list(source) if isinstance(source, Sequence) else []
        if runs := [run for run in listed if isinstance(run, Mapping)]:
            return {name: np.stack([run[name] for run in runs]) for name in runs[0]}
        return {"samples": np.asarray(source)}
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(
            f"`calibrate` does not hold arrays of one shape for each input ({error}). Give a file, "
            "an array of samples, or a dict of such arrays by input name."
        ) from error


def _read_arrays(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {path.stem: loaded}
            if sum(entry.file_size for entry in loaded.zip.infolist()) > MAX_SAMPLE_BYTES:
                raise UserError(f"{path}: over the limit of {MAX_SAMPLE_BYTES:,} bytes unpacked.")
            return {name: np.asarray(loaded[name]) for name in loaded.files}
    except OSError as error:
        raise UserError(f"{path}: cannot read: {error.strerror or error}.") from error
    except (
        ValueError,
        EOFError,
        MemoryError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise UserError(
            f"{path}: not a readable .npz or .npy file of numbers. Write it with numpy.savez."
        ) from error


def _stacked(array: Array, port: Port) -> Array | None:
    """`array` as `[samples, *port.shape]`. Dimensions of one element may be left out."""
    if array.dtype.kind not in "biuf" or not array.size:
        return None
    wanted = [side for side in port.shape if side != 1]
    given = [side for side in array.shape if side != 1]
    if wanted in (given, given[1:]):
        return array.reshape(-1, *port.shape)
    if wanted and given[1:] == wanted[1:] and port.shape[0] == wanted[0] and given:
        # The model takes a batch. A last one that is short is filled from the start.
        batches = -(-given[0] // wanted[0])
        return np.resize(array, (batches, *port.shape))
    return None


def _converted(place: str, samples: Array, port: Port) -> Array:
    with np.errstate(all="ignore"):
        converted = samples.astype(port.dtype)
    # Minus infinity is how an attention mask switches a token off.
    if not ((converted < np.inf) & (samples < np.inf)).all():
        raise UserError(
            f"{place}: the samples for {port.name!r} hold NaN or infinity. Remove them."
        )
    if converted.dtype.kind != "f" and (converted != samples).any():
        raise UserError(f"{place}: the samples for {port.name!r} are not all {port.dtype} values.")
    return converted
