"""How a tile's sums and temporaries lie in the accumulator or the scratchpad."""

from collections.abc import Sequence

from diastole.compiler.nest.nest import Filter, Nest, Role, Slot, VectorStep
from diastole.dsa.hardware import Hardware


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
    return not (nest.product and like_sums and _alternates(hardware))


def _alternates(hardware: Hardware) -> bool:
    """Whether sums lie as `_alternating_layout` says. Narrower lanes could not follow it."""
    return hardware.single_port_accumulator and hardware.vector_lanes == hardware.cols


def slot_layout(
    nest: Nest, slot: Slot, tiles: Sequence[int], spilled: bool, hardware: Hardware
) -> tuple[int, list[int]]:
    """Its size and its stride per step of each loop: vectors, or elements if `spilled`."""
    lane, lanes = nest.lane, hardware.vector_lanes
    takes_sums = bool(nest.product) and slot.number == 0
    like_sums = bool(nest.product) and not spilled and slot.loops == nest.slots[0].loops
    if like_sums and _alternates(hardware):
        return _alternating_layout(nest, slot, tiles, lanes)
    strides, size = [0] * len(tiles), 1
    if lane is not None and lane in slot.loops:
        strides[lane] = lanes if spilled else 1
        size = tiles[lane] if spilled else -(-tiles[lane] // lanes)
    if takes_sums:
        row = hardware.cols // lanes
        size = -(-size // row) * row
    for loop in reversed(slot.loops):
        if loop != lane:
            strides[loop] = size
            size *= tiles[loop]
    return size, strides


def _alternating_layout(
    nest: Nest, slot: Slot, tiles: Sequence[int], lanes: int
) -> tuple[int, list[int]]:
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
    strides, size = [0] * len(tiles), 1
    for loop in sorted(inside, reverse=True):
        strides[loop] = size
        size *= tiles[loop]
    for loop in reversed(slot.loops):
        count = -(-tiles[loop] // lanes) if loop == nest.lane else tiles[loop]
        if loop not in inside and count > 1:
            strides[loop] = size = size + size % 2
            size *= count
    return size, strides
