"""The state inside the accelerator, and checked access to its memories.

An instruction is simulated in two parts. Planning works out its addresses and checks them, and
gives *actions*, which move the data. Repeats meet the same addresses again, and reuse the actions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from diastole.dsa import isa
from diastole.dsa.fixed import Values
from diastole.dsa.hardware import ACCUMULATOR_BANKS, Hardware
from diastole.dsa.legality import ProgramError
from diastole.sim.iss.nest import Mask, spread

Bytes = npt.NDArray[np.uint8]
Action: TypeAlias = Callable[[], None]
Reader: TypeAlias = Callable[[], npt.NDArray[Any]]
DTYPES: dict[isa.Storage, np.dtype[Any]] = {
    isa.Storage.I8: np.dtype("i1"),
    isa.Storage.I16: np.dtype("<i2"),
    isa.Storage.I32: np.dtype("<i4"),
}


@dataclass(frozen=True)
class Operand:
    """A place with its register and phase applied. It may touch addresses `low` to `high`."""

    name: str
    start: int
    banks: range
    low: int
    high: int


def garbage(random: np.random.Generator, size_bytes: int) -> Bytes:
    """What memory holds before it is written."""
    return np.frombuffer(bytearray(random.bytes(size_bytes)), np.uint8)


def windows(memory: Bytes, dtype: npt.DTypeLike, length: int) -> npt.NDArray[Any]:
    """A view whose row `n` is the `length` elements that start at byte `n`."""
    item_bytes = np.dtype(dtype).itemsize
    rows = len(memory) - length * item_bytes + 1
    return np.ndarray((rows, length), dtype, memory, strides=(1, item_bytes))


class Chip:
    """Registers, phases, scratchpad, accumulator and lookup table."""

    def __init__(self, hardware: Hardware, random: np.random.Generator) -> None:
        self.hardware = hardware
        self.registers = [0] * isa.REGISTERS
        self.phases = 0
        """Bit n is phase n."""
        self.address_mask = (1 << hardware.address_bits) - 1
        # A guarded window may start just below address 0, so the first bytes repeat at the end.
        self._mirror_bytes = max(4 * hardware.vector_lanes, hardware.window_bytes)
        self.scratchpad = garbage(random, self.address_mask + 1 + self._mirror_bytes)
        size_bytes = ACCUMULATOR_BANKS * hardware.accumulator_bank_rows * hardware.cols * 4
        words = garbage(random, size_bytes).view(np.int32)
        self.vectors = words.reshape(-1, hardware.vector_lanes)
        self.rows = words.reshape(-1, hardware.cols)
        self.table = garbage(random, 4 * isa.TABLE_ENTRIES).view(np.int32).astype(np.int64)

    def operand(self, name: str, place: isa.Place, in_accumulator: bool) -> Operand:
        """Where `place` is now."""
        hardware = self.hardware
        size = hardware.accumulator_bank_vectors if in_accumulator else hardware.bank_bytes
        moved = place.bank_count if self.phases >> place.phase & 1 else 0
        banks = range(place.first_bank + moved, place.first_bank + moved + place.bank_count)
        if banks.stop > (ACCUMULATOR_BANKS if in_accumulator else hardware.banks):
            raise ProgramError(f"phase {place.phase} moves {name} past the last bank")
        start = place.address + self.registers[place.register] + moved * size
        return Operand(name, start, banks, banks.start * size, banks.stop * size)

    def checked(
        self, operand: Operand, starts: Values, lanes: int, step: int, used: Mask | None = None
    ) -> Values:
        """`starts` wrapped, once each used element of `step` addresses is inside the banks.

        A step of 0 puts every lane at the start, as the accumulator and a broadcast do.
        """
        starts = starts & self.address_mask
        if starts.min() >= operand.low and starts.max() + max(lanes * step, 1) <= operand.high:
            return starts
        firsts = (starts[..., None] + np.arange(lanes) * step) & self.address_mask
        outside = (firsts < operand.low) | (firsts + max(step, 1) > operand.high)
        if used is not None:
            outside = outside & used
        if outside.any():
            address = spread(firsts, outside.shape)[outside][0]
            raise ProgramError(
                f"{operand.name} touches address {address}, outside its banks {operand.banks[0]} "
                f"to {operand.banks[-1]} (addresses {operand.low} to {operand.high - 1})"
            )
        return starts

    def reader(
        self,
        operand: Operand,
        starts: Values,
        lanes: int,
        storage: isa.Storage = isa.Storage.I8,
        used: Mask | None = None,
    ) -> Reader:
        """Reads `lanes` elements from each start, on one more axis. Unused ones hold anything."""
        if storage == isa.Storage.ACCUMULATOR:
            starts = self.checked(operand, starts, lanes, 0, used)
            return lambda: self.vectors.take(starts, axis=0, mode="clip")[..., :lanes]
        dtype, memory, mirrored = DTYPES[storage], self.scratchpad, self._mirror_bytes
        starts = self.checked(operand, starts, lanes, dtype.itemsize, used)
        wraps = starts.max() + lanes * dtype.itemsize > self.address_mask + 1
        # NumPy gathers a window several times faster as one opaque item than as a row.
        items = windows(memory, f"V{lanes * dtype.itemsize}", 1)[:, 0]
        chosen = np.ascontiguousarray(starts)[..., None]

        def read() -> npt.NDArray[Any]:
            if wraps:
                memory[-mirrored:] = memory[:mirrored]
            return np.asarray(items[chosen].view(dtype))

        return read

    def writer(
        self,
        operand: Operand,
        starts: Values,
        shape: tuple[int, ...],
        storage: isa.Storage = isa.Storage.I8,
        used: Mask | None = None,
    ) -> Callable[[npt.NDArray[Any]], None]:
        """Writes values of `shape`: the used lanes of each point in turn, and their low bytes."""
        lanes, dtype = shape[-1], DTYPES.get(storage, np.dtype(np.int32))
        if storage == isa.Storage.ACCUMULATOR:
            memory = self.vectors.reshape(-1).view(np.uint8)
            starts = self.checked(operand, starts, lanes, 0, used) * self.vectors[0].nbytes
        else:
            memory = self.scratchpad
            starts = self.checked(operand, starts, lanes, dtype.itemsize, used)
        starts = spread(starts, shape[:-1])
        if used is None:
            rows, targets = windows(memory, dtype, lanes), np.ascontiguousarray(starts)
            return lambda values: rows.__setitem__(targets, values)
        chosen, elements = spread(used, shape), windows(memory, dtype, 1)[:, 0]
        targets = (starts[..., None] + np.arange(lanes) * dtype.itemsize)[chosen]
        return lambda values: elements.__setitem__(targets, spread(values, shape)[chosen])


def gather(memory: Bytes, starts: Values, run_bytes: int) -> Bytes:
    """The run at each start."""
    runs = windows(memory, f"V{run_bytes}", 1)[:, 0][starts]
    return np.asarray(runs.view(np.uint8).reshape(-1, run_bytes))


def scatter(memory: Bytes, starts: Values, runs: Bytes) -> None:
    """Copy each run to its start. Where runs overlap the later one stays."""
    kind = f"V{runs.shape[-1]}"
    windows(memory, kind, 1)[:, 0][starts] = np.ascontiguousarray(runs).view(kind)[:, 0]
