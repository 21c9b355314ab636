"""Sends inputs to the SoC over its UART, and prints the outputs and the cycles.

    python host.py PORT INPUT.npy [INPUT.npy ...]     one file for each of the program's inputs
    python host.py PORT --probe > board.toml          measure the memory, for --system

This script stands alone. It needs NumPy and pyserial. `firmware/main.c` describes the requests.
"""

import argparse
import json
import math
import struct
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

_CHUNK_BYTES = 1 << 14
_ANSWER_SECONDS = 5


class SocError(Exception):
    """The SoC does not do as it should, or the inputs do not suit it."""


class Link(Protocol):
    """A serial port. A short read means that nothing more will come."""

    def read(self, size: int, /) -> bytes: ...

    def write(self, data: bytes, /) -> object: ...


class Soc:
    """The firmware at the other end of `link`, which the export in `folder` built."""

    def __init__(self, link: Link, folder: Path) -> None:
        self._link, self._folder = link, folder
        self._layout = read_layout(folder)
        if self._ask(b"I") != self._layout["export_id"]:
            raise SocError("The board runs another export. Load this one's soc.bit.")

    def load(self, name: str) -> None:
        """Send a program and its weights to a DRAM. An on-chip RAM has them from the bitstream."""
        for file, address in self._layout["programs"][name]["uploads"].items():
            contents = (self._folder / file).read_bytes()
            for start in range(0, len(contents), _CHUNK_BYTES):
                chunk = contents[start : start + _CHUNK_BYTES]
                header = struct.pack("<cII", b"W", address + start, len(chunk))
                if self._ask(header + chunk) != sum(chunk):
                    raise SocError(f"The memory at {address + start:#x} does not keep its bytes.")

    def reset(self, name: str) -> None:
        """Make a program's next run start from the initial state."""
        self._ask(struct.pack("<cI", b"Z", self._number(name)))

    def run(self, name: str, inputs: bytes) -> tuple[bytes, int]:
        """The buffer of outputs and the cycles of one run on a buffer of inputs."""
        result = self._ask(struct.pack("<cI", b"R", self._number(name)) + inputs)
        cycles = int.from_bytes(self._read(8), "little")
        outputs = self._read(self._layout["programs"][name]["buffers"]["outputs"]["size_bytes"])
        _check(result)
        return outputs, cycles

    def probe(self) -> str:
        """A system file for the memory, as the driver measures it. All state is reset."""
        result, text = self._ask(b"P"), b""
        while not text.endswith(b"\0"):
            text += self._read(1)
        _check(result)
        return text[:-1].decode()

    def _number(self, name: str) -> int:
        return list(self._layout["programs"]).index(name)

    def _ask(self, request: bytes) -> int:
        self._link.write(request)
        return int.from_bytes(self._read(4), "little")

    def _read(self, size_bytes: int) -> bytes:
        answer = self._link.read(size_bytes)
        if len(answer) < size_bytes:
            raise SocError("The SoC does not answer. Check the port, and load soc.bit again.")
        return answer


def _check(result: int) -> None:
    if result:
        raise SocError(f"The driver returned {result}: see diastole_result in driver/diastole.h.")


def read_layout(folder: Path) -> dict[str, Any]:
    """What the export says of its SoC and its programs."""
    return dict(json.loads((folder / "soc.json").read_text(encoding="utf-8")))


def pack_inputs(program: Mapping[str, Any], arrays: Sequence[npt.NDArray[Any]]) -> bytes:
    """The buffer of inputs. Real numbers are quantized, and integers are taken as they are."""
    tensors = program["inputs"]
    if len(arrays) != len(tensors):
        names = ", ".join(tensor["name"] for tensor in tensors)
        raise SocError(f"Give one .npy file for each of these inputs, in this order: {names}.")
    buffer = bytearray(program["buffers"]["inputs"]["size_bytes"])
    for tensor, array in zip(tensors, arrays, strict=True):
        name, shape, limits = tensor["name"], tensor["shape"], np.iinfo(_dtype(tensor))
        if [size for size in array.shape if size != 1] != [size for size in shape if size != 1]:
            raise SocError(f"The input {name} has the shape {tuple(shape)}, not {array.shape}.")
        values = array.ravel()
        if values.dtype.kind == "f" and np.isfinite(values).all():
            steps = (values.astype(np.float32) / _scales(tensor)).astype(np.float64)
            away = np.trunc(steps + np.copysign(0.5, steps))
            steps = np.rint(steps) if tensor["ties_to_even"] else away
            values = np.clip(steps + tensor["zero_point"], limits.min, limits.max)
        elif values.dtype.kind not in "iub" or (values != values.astype(limits.dtype)).any():
            raise SocError(
                f"The input {name} takes finite reals, or integers from {limits.min} to "
                f"{limits.max}."
            )
        data = values.astype(limits.dtype).tobytes()
        buffer[tensor["offset"] : tensor["offset"] + len(data)] = data
    return bytes(buffer)


def _dtype(tensor: Mapping[str, Any]) -> np.dtype[Any]:
    name: str = ("u" if tensor["is_unsigned"] else "") + tensor["dtype"]
    return np.dtype(name).newbyteorder("<")


def _scales(tensor: Mapping[str, Any]) -> npt.NDArray[np.float32]:
    scales = np.array(tensor["scales"], np.float32)
    return np.resize(np.repeat(scales, tensor["stride"]), math.prod(tensor["shape"]))


def _serve(arguments: argparse.Namespace, folder: Path) -> None:
    import serial

    layout = read_layout(folder)
    name = arguments.program or next(iter(layout["programs"]))
    program, clock_mhz = layout["programs"][name], layout["clock_mhz"]
    inputs = b"" if arguments.probe else pack_inputs(program, [*map(np.load, arguments.inputs)])
    seconds = arguments.timeout + 10 * program["cycles"] / clock_mhz / 1e6
    with serial.Serial(arguments.port, layout["baud_rate"], timeout=seconds) as link:
        link.reset_input_buffer()
        soc = Soc(link, folder)
        if arguments.probe:
            print(soc.probe(), end="")
            return
        if not arguments.keep:
            soc.load(name)
            soc.reset(name)
        outputs, cycles = soc.run(name, inputs)
    for tensor in program["outputs"]:
        count = math.prod(tensor["shape"])
        values = np.frombuffer(outputs, _dtype(tensor), count, tensor["offset"])
        if arguments.reals:
            values = (values.astype(np.float32) - tensor["zero_point"]) * _scales(tensor)
        print(f"{tensor['name']}: {values.reshape(tensor['shape']).tolist()}")
    print(f"cycles: {cycles} ({cycles / clock_mhz / 1e3:.3f} ms; predicted: {program['cycles']})")


def main() -> None:
    folder = Path(__file__).parent
    parser = argparse.ArgumentParser(description="Run a program on the SoC, over its UART.")
    add = parser.add_argument
    add("port", help="such as /dev/ttyUSB0")
    add("inputs", nargs="*", metavar="INPUT.npy", help="one for each input: reals or integers")
    add("--program", choices=list(read_layout(folder)["programs"]), help="default: the first")
    add("--keep", action="store_true", help="go on from the last run's weights and state")
    add("--reals", action="store_true", help="print the outputs as real numbers")
    add("--probe", action="store_true", help="measure the memory, and print a --system file")
    add("--timeout", type=float, default=_ANSWER_SECONDS, help="seconds to wait for an answer")
    try:
        _serve(parser.parse_intermixed_args(), folder)
    except (SocError, OSError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
