"""How a tile's sums and temporaries lie in the accumulator or the scratchpad."""

from collections.abc import Sequence
from typing import NamedTuple

from diastole.compiler.nest.nest import Filter, Nest, Role, Slot, VectorStep
from diastole.dsa.hardware import Hardware


class SlotLayout(NamedTuple):
    """In vectors, or in elements if the slot is spilled."""

    size: int
    strides: list[int]
    """For a step of each loop. The lanes' loop steps by a vector, within one row of the array."""
    row_stride: int
    """For a step of the lanes' loop by as many elements as the array has columns."""

    def array_strides(self, lane: int | None) -> list[int]:
        """For a step of each loop of the array."""
        return [self.row_stride if n == lane else s for n, s in enumerate(self.strides)]


def is_striped(nest: Nest, spilled: Sequence[bool]) -> bool:
    """Whether each slot lies in the bank that it names."""
    return bool(nest.slots) and nest.slots[0].bank is not None and not any(spilled)


def at_half_pace(nest: Nest, step: VectorStep, hardware: Hardware) -> bool:
    """Whether a step must take turns between reading and writing one bank of the accumulator."""
    out, sources = step.out, [source for source in step.sources if isinstance(source, Slot)]
    if not hardware.single_port_accumulator or not isinstance(out, Slot):
        return False
    if all(source.bank != out.bank for source in sources):
        return False
    like_sums = all(slot.loops == nest.slots[0].loops for slot in (out, *sources))
    return not (nest.product and like_sums)


def breaks_at_rows(nest: Nest, width: int, hardware: Hardware) -> bool:
    """Whether the lanes need two loops for a tile of that `width`, since its rows lie apart."""
    is_narrow = hardware.vector_lanes < hardware.cols < width
    return is_narrow and hardware.single_port_accumulator and bool(nest.product)


def slot_layout(
    nest: Nest, slot: Slot, tiles: Sequence[int], spilled: bool, hardware: Hardware
) -> SlotLayout:
    lane, lanes = nest.lane, hardware.vector_lanes
    like_sums = bool(nest.product) and not spilled and slot.loops == nest.slots[0].loops
    if like_sums and hardware.single_port_accumulator:
        return _alternating_layout(nest, slot, tiles, hardware)
    strides, size, row = [0] * len(tiles), 1, hardware.cols // lanes
    if lane is not None and lane in slot.loops:
        strides[lane] = lanes if spilled else 1
        size = tiles[lane] if spilled else -(-tiles[lane] // lanes)
    if nest.product and slot.number == 0:
        size = -(-size // row) * row
    for loop in reversed(slot.loops):
        if loop != lane:
            strides[loop] = size
            size *= tiles[loop]
    return SlotLayout(size, strides, 0 if lane is None else row * strides[lane])


def _alternating_layout(
    nest: Nest, slot: Slot, tiles: Sequence[int], hardware: Hardware
) -> SlotLayout:
    """The points of a pass on consecutive rows, and passes an even number of rows apart.

    A single-port accumulator then serves a point a cycle, to the array and to the lanes.
    """
    streamed = [loop for loop in nest.streamable if tiles[loop] > 1]
    if isinstance(nest.kind, Filter):
        inside = [slide.outputs for slide in nest.kind.slides if slide.outputs is not None]
    else:
        inside = sorted(streamed, key=lambda loop: -tiles[loop])[:2]
        pooled = any(nest.loops[loop].role is Role.POOLED for loop in streamed)
        inside = streamed if pooled else inside
    row = hardware.cols // hardware.vector_lanes
    strides, rows = [0] * len(tiles), 1
    for loop in sorted(inside, reverse=True):
        strides[loop] = rows * row
        rows *= tiles[loop]
    for loop in reversed(slot.loops):
        count = -(-tiles[loop] // hardware.cols) if loop == nest.lane else tiles[loop]
        if loop not in inside and count > 1:
            rows += rows % 2
            strides[loop] = rows * row
            rows *= count
    row_stride = 0 if nest.lane is None else strides[nest.lane]
    if row > 1 and nest.lane is not None:
        strides[nest.lane] = 1
    return SlotLayout(rows * row, strides, row_stride)
