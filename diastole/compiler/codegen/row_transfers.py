"""Transfers of rows whose places come from a tensor of offsets."""

import dataclasses
from collections.abc import Iterator, Sequence

from diastole.compiler.codegen.assembler import OutOfRegistersError
from diastole.compiler.codegen.tile import Tile, padded
from diastole.compiler.codegen.transfers import Transfers
from diastole.compiler.nest.nest import Access
from diastole.compiler.schedule.footprint import beats
from diastole.dsa import isa

OFFSET_REGISTER = isa.REGISTERS - 1
"""Takes the offsets that are known only at run time."""


def emit_rows(tile: Tile, transfers: Transfers, number: int, fence: bool, flip: bool) -> None:
    """Move an operand's tile row by row."""
    operand, assembler = tile.nest.operands[number], tile.assembler
    rows = operand.rows
    if rows is None:
        raise RuntimeError(f"compiler bug: {operand.name!r} has no offsets")
    mark = assembler.mark()
    whole = transfers.move(number, fence, flip)  # As if the rows lay evenly apart.
    assembler.rewind(mark)
    strides = [
        0 if n == rows.loop else operand.size_bytes(s) for n, s in enumerate(operand.strides)
    ]
    inner = [
        side
        for side in zip(whole.counts, whole.strides, whole.place_strides, strict=True)
        if side[0] > 1 and side[1] < operand.size_bytes(operand.tensor.size)
    ]
    start = transfers.memory.home(operand.tensor).offset + operand.size_bytes(operand.offset)
    count = pitch = 1
    if rows.loop is not None:
        count = tile.sizes[rows.loop]
        pitch = operand.size_bytes(tile.tiling.footprints[number].strides[rows.loop])
    grain = [
        rows.grain_bytes,
        *(s * size for s, size in zip(strides, tile.tiling.tiles, strict=True)),
    ]
    row = dataclasses.replace(
        whole,
        beats=beats(
            whole.run_bytes, start, [*grain, *(side[1] for side in inner)], tile.hardware.bus_bytes
        ),
    )
    if isinstance(rows.offsets, int):
        if any(strides[loop] for loop in tile.repeating):
            raise OutOfRegistersError  # A transfer has one register, and the offset takes it.
        start += sum(at * stride for at, stride in zip(tile.starts, strides, strict=True))
        row = dataclasses.replace(_with_loops(row, inner), offset=start, register=OFFSET_REGISTER)
        _emit_with_register(tile, rows.loop, rows.offsets, row, pitch)
        return
    if rows.loop in tile.repeating:
        raise OutOfRegistersError  # No register could follow the offsets.
    first = 0 if rows.loop is None else tile.starts[rows.loop]
    offsets = rows.offsets[first : first + count]
    for place, length, step in _even_runs(offsets):
        offset, register = tile.moving(start + offsets[place], strides)
        at = dataclasses.replace(row.place, address=row.place.address + place * pitch)
        run = _with_loops(row, [*inner, (length, step, pitch)])
        if step == pitch == row.run_bytes:
            size, outer = length * step, [side[1] for side in inner]
            taken = beats(size, start, [*grain, *outer], tile.hardware.bus_bytes)
            run = dataclasses.replace(_with_loops(row, inner), run_bytes=size, beats=taken)
        assembler.emit(dataclasses.replace(run, offset=offset, register=register, place=at))
        row = dataclasses.replace(row, fence=False, flip=0)


def _emit_with_register(
    tile: Tile, loop: int | None, offsets: int, row: isa.Load | isa.Store, pitch: int
) -> None:
    """The first row goes apart, since it alone may fence and flip."""
    assembler, word_bytes = tile.assembler, tile.nest.operands[offsets].size_bytes(1)
    words = Access(offsets, (0,) * len(tile.sizes))
    for first, count in ((0, 1), (1, 0 if loop is None else tile.sizes[loop] - 1)):
        depth = assembler.depth
        for index in assembler.repeat(count):
            repeats = assembler.depth > depth
            word = (first + index) * word_bytes
            source, _ = tile.place(words, word, [word_bytes] if repeats else [])
            assembler.emit(isa.SetRegister(OFFSET_REGISTER, source))
            address = row.place.address + (first + index) * pitch
            address, register = assembler.offset(address, [pitch] if repeats else [])
            place = dataclasses.replace(row.place, address=address, register=register)
            assembler.emit(dataclasses.replace(row, place=place))
        row = dataclasses.replace(row, fence=False, flip=0)


def _with_loops(
    row: isa.Load | isa.Store, sides: Sequence[tuple[int, int, int]]
) -> isa.Load | isa.Store:
    """Each side is a count, a stride in external memory and one in the scratchpad."""
    return dataclasses.replace(
        row,
        counts=padded([side[0] for side in sides], isa.TRANSFER_LOOPS, 1),
        strides=padded([side[1] for side in sides], isa.TRANSFER_LOOPS),
        place_strides=padded([side[2] for side in sides], isa.TRANSFER_LOOPS),
    )


def _even_runs(offsets: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """The start, length and step of each run of evenly spaced offsets."""
    start = 0
    while start < len(offsets):
        end = min(start + 2, len(offsets))
        step = offsets[end - 1] - offsets[start]
        while end < len(offsets) and offsets[end] - offsets[end - 1] == step:
            end += 1
        yield start, end - start, step
        start = end
