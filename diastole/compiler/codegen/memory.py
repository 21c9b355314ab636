"""Where tensors lie in external memory, and the lazy image of the constants."""

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from diastole.compiler.codegen.sharing import Tiled
from diastole.compiler.dsl import ir
from diastole.compiler.schedule.outline import Margins, Outline, size_bytes
from diastole.compiler.schedule.routes import routes
from diastole.dsa import coding
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from diastole.dsa.isa import Region
from diastole.dsa.program import Slot, tensor_alignment

MOST_BYTES = 3 << 30
"""What all regions together may take of the 32-bit address space."""

_CODED_BEATS: WeakKeyDictionary[ir.Tensor, dict[int, int]] = WeakKeyDictionary()
"""For each tensor of weights, by the hash of a layout. A search asks for the same ones often."""


class Home(NamedTuple):
    region: Region
    offset: int
    end: int


class Blocks(NamedTuple):
    """Constants in equal blocks, each for one transfer."""

    home: Home
    stride_bytes: int
    coded_beats: int | None
    """Of each, if they are stored in code."""


class Packed(NamedTuple):
    """A constant that is stored a tile at a time."""

    blocks: Blocks
    tiled: Tiled
    step_bytes: int
    """What the blocks of one step take, if it moves with a loop."""


def aligned(size: int, to: int) -> int:
    return -(-size // to) * to


class ExternalMemory:
    """One program's regions. With `earlier` they extend those of another, so both can use them.

    The constants of that one stay where they are, and so does each state of the same name.
    """

    def __init__(self, hardware: Hardware, earlier: "ExternalMemory | None" = None) -> None:
        self.hardware, self.alignment = hardware, tensor_alignment(hardware)
        self.sizes, self.earlier = dict.fromkeys(Region, 0), earlier
        self.packed: dict[ir.Tensor, Packed] = {}
        self._states: dict[str, Home] = {}
        self._homes: dict[ir.Tensor, Home] = {}
        self._blocks: dict[Hashable, Blocks] = {}
        self._constants: list[tuple[int, Callable[[], ir.Array]]] = []
        if earlier:
            for region in (Region.CONSTANTS, Region.WORKSPACE):
                self.sizes[region] = earlier.sizes[region]
            self._states, self._blocks = dict(earlier._states), dict(earlier._blocks)
            self._homes = {t: h for t, h in earlier._homes.items() if isinstance(t, ir.Constant)}
            self._constants = list(earlier._constants)

    def place_tensors(
        self, outline: Outline, on_chip: Collection[ir.Tensor]
    ) -> tuple[tuple[Slot, ...], tuple[Slot, ...]]:
        """Give a home to inputs, outputs and all that leaves the chip. Returns the first two."""

        def room(tensor: ir.Tensor) -> int:
            margins = (
                outline.margins.get(tensor, Margins()) if tensor in outline.uses else Margins()
            )
            return aligned(size_bytes(tensor) + margins.after, self.alignment)

        def slot(region: Region, name: str, tensor: ir.Tensor) -> Slot:
            home = self._homes[tensor] = self._append(region, room(tensor))
            return Slot(name, tensor.shape, tensor.dtype.value, home.offset)

        graph = outline.graph
        inputs = tuple(slot(Region.INPUTS, tensor.name, tensor) for tensor in graph.inputs)
        outputs = tuple(slot(Region.OUTPUTS, *item) for item in graph.outputs.items())
        live = [(home.offset, home.end, len(outline.nests)) for home in self._states.values()]
        self._homes |= {t: self._states[t.name] for t in graph.persistent if t.name in self._states}
        for tensor, stages in sorted(outline.lifetimes.items(), key=lambda item: item[1].start):
            if tensor in self._homes or tensor in on_chip:
                continue
            live = sorted(block for block in live if block[2] > stages.start)
            size, offset = room(tensor), 0
            for start, end, _ in live:
                offset = offset if offset + size <= start else max(offset, end)
            live.append((offset, offset + size, stages.stop))
            self._homes[tensor] = Home(Region.WORKSPACE, offset, offset + size)
            self.sizes[Region.WORKSPACE] = max(self.sizes[Region.WORKSPACE], offset + size)
        self._states |= {t.name: self._homes[t] for t in graph.persistent if t in self._homes}
        return inputs, outputs

    def _append(self, region: Region, size: int) -> Home:
        offset = self.sizes[region]
        self.sizes[region] += aligned(size, self.alignment)
        return Home(region, offset, self.sizes[region])

    def home(self, tensor: ir.Tensor) -> Home:
        if tensor not in self._homes:
            if isinstance(tensor, ir.Constant):
                self._homes[tensor] = self.add_constant(size_bytes(tensor), lambda: tensor.data)
            else:  # A stage that is timed apart from its graph.
                self._homes[tensor] = self._append(Region.WORKSPACE, size_bytes(tensor))
        return self._homes[tensor]

    def add_constant(self, size: int, make: Callable[[], ir.Array]) -> Home:
        home = self._append(Region.CONSTANTS, size)
        self._constants.append((home.offset, make))
        return home

    def blocks(
        self,
        key: Hashable,
        count: int,
        block_bytes: int,
        make: Callable[[], ir.Array],
        weights: ir.Tensor | None,
    ) -> Blocks:
        """Store what `make` gives, once for each key. With `weights` it is coded if that pays.

        Placeholder weights are never coded, so they are timed as the worst case.
        """
        key = key, count, block_bytes
        if key not in self._blocks:
            hardware, beat = self.hardware, self.hardware.bus_bytes
            rows = functools.partial(_as_rows, make, count, block_bytes)
            stride, coded_beats = aligned(block_bytes, beat), None
            if hardware.weight_coding and isinstance(weights, ir.Constant) and weights.prunable:
                known, layout = _CODED_BEATS.setdefault(weights, {}), hash((key, beat))
                if layout not in known:
                    known[layout] = int(coding.coded_beats(rows(), beat).max())
                if known[layout] * beat < stride:
                    stride, coded_beats = known[layout] * beat, known[layout]
            if routes(hardware).constants.pause_cycles:
                stride = aligned(stride, self.alignment)  # Then no burst is cut short.
            stored = functools.partial(_stored, rows, stride, beat if coded_beats else None)
            self._blocks[key] = Blocks(
                self.add_constant(count * stride, stored), stride, coded_beats
            )
        return self._blocks[key]

    def region_bytes(self) -> tuple[int, ...]:
        total = sum(self.sizes.values())
        if total > MOST_BYTES:
            raise UserError(
                f"The workload needs {total:,} bytes of external memory, and the accelerator "
                f"can use {MOST_BYTES:,}. Use a smaller batch or split the workload."
            )
        return tuple(max(self.sizes[region], self.alignment) for region in Region)

    def packer(self) -> Callable[[], bytes]:
        return functools.partial(_pack, self.region_bytes()[Region.CONSTANTS], self._constants)


def as_bytes(array: ir.Array) -> ir.Array:
    little = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return little.reshape(-1).view(np.uint8)


def _as_rows(make: Callable[[], ir.Array], count: int, block_bytes: int) -> ir.Array:
    return as_bytes(make()).reshape(count, -1)[:, :block_bytes]


def _stored(rows: Callable[[], ir.Array], stride_bytes: int, coded_beat: int | None) -> ir.Array:
    blocks = rows()
    if coded_beat is None:
        return np.pad(blocks, [(0, 0), (0, stride_bytes - blocks.shape[1])])
    codes = (coding.encode(block.tobytes(), coded_beat) for block in blocks)
    return np.frombuffer(b"".join(code.ljust(stride_bytes, b"\0") for code in codes), np.uint8)


def _pack(size: int, constants: Sequence[tuple[int, Callable[[], ir.Array]]]) -> bytes:
    image = np.zeros(size, np.uint8)
    for offset, make in constants:
        data = as_bytes(make())
        image[offset : offset + len(data)] = data
    return image.tobytes()
