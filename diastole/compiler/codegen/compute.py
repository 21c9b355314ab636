"""One tile's instructions for the matrix and vector engines."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import assert_never

from diastole.compiler.codegen.filter import filter_instructions
from diastole.compiler.codegen.tile import Buffer, Tile, padded, shifted
from diastole.compiler.nest.nest import (
    Access,
    Filter,
    Lanewise,
    Location,
    Operand,
    Product,
    Slot,
    Transposition,
    VectorStep,
)
from diastole.compiler.nest.passes import Pass
from diastole.compiler.nest.slots import breaks_at_rows
from diastole.dsa import isa

_STORAGE_BY_BITS = {8: isa.Storage.I8, 16: isa.Storage.I16, 32: isa.Storage.I32}


def reduces_apart(tile: Tile) -> bool:
    """Whether `emit_reduction` must be called for each tile of the reduced loops."""
    return bool(tile.nest.reduced) and not _merged_reduction(tile)


def emit_reduction(tile: Tile, first: bool) -> None:
    """One tile of the reduced loops, into slot 0. The `first` starts afresh."""
    match kind := tile.nest.kind:
        case Product():
            tile.assembler.emit(_matrix(tile, kind, first))
        case Filter():
            for instruction in filter_instructions(tile, kind, first):
                tile.assembler.emit(instruction)
        case Lanewise():
            for step in kind.steps if first else _further_steps(kind):
                _emit_step(tile, step)
        case Transposition():
            raise RuntimeError("compiler bug: a copy has reduced loops")
        case _:
            assert_never(kind)


def emit_result(tile: Tile) -> None:
    """All that follows the reduction, up to the result's buffer."""
    match kind := tile.nest.kind:
        case Product() | Filter() | Lanewise():
            for step in _merged_reduction(tile) or tile.nest.outer:
                _emit_step(tile, step)
        case Transposition():
            for instruction in _transpositions(tile, kind.down, kind.across):
                tile.assembler.emit(instruction)
        case _:
            assert_never(kind)


def table(operand: Operand, buffer: Buffer) -> isa.Table:
    """Fill the lanes' tables from an operand's buffer."""
    place = isa.Place(buffer.address, buffer.first_bank, buffer.bank_count)
    return isa.Table(place, _STORAGE_BY_BITS[operand.bits // isa.TABLE_ENTRIES])


def _merged_reduction(tile: Tile) -> tuple[VectorStep, ...]:
    """The stage's steps, if its reduction is whole and can write the result itself."""
    inner, outer = tile.nest.inner, tile.nest.outer
    whole = not any(loop in tile.nest.reduced for loop in tile.tiling.tiled)
    if not (inner and whole and len(outer) == 1 and outer[0].operation.only_clamps):
        return ()
    last = outer[0].operation
    made = dataclasses.replace(inner[-1].operation, low=last.low, high=last.high, table=last.table)
    return (*inner[:-1], dataclasses.replace(inner[-1], operation=made, out=outer[0].out))


def _further_steps(kind: Lanewise) -> tuple[VectorStep, ...]:
    """Reduce a tile after the first apart, and combine that with the total so far."""
    if kind.partial is None:
        return kind.steps
    *before, last = kind.steps
    merge = Pass(last.operation.out, combine=last.operation.reduce)
    a, e = last.out, kind.partial
    combined = VectorStep(merge, (a, None, None, None, e), a, last.loops[last.reduced :], 0)
    return (*before, dataclasses.replace(last, out=kind.partial), combined)


def _matrix(tile: Tile, product: Product, first: bool) -> isa.Matrix:
    x, w, depth = product.streamed, product.stationary, product.depth
    nest, hardware, (stream, passes, *_) = tile.nest, tile.hardware, tile.tiling.array
    nibbles = nest.operands[w.operand].nibbles
    idle = isa.STREAM_LOOPS - len(stream)
    counts = [math.prod(tile.sizes[loop] for loop in run) for run in stream] + [1] * idle
    counts += [-(-tile.sizes[loop] // nest.loops[loop].unit) for loop in passes]
    steps = [(run[0], 1) for run in stream] + [(0, 0)] * idle
    steps += [(loop, nest.loops[loop].unit) for loop in passes]

    def per_step(strides: list[int]) -> tuple[int, ...]:
        return padded([strides[loop] * unit for loop, unit in steps], isa.MATRIX_LOOPS)

    (x_place, x_strides), (w_place, w_strides) = tile.place(x), tile.place(w)
    _, sums, layout = tile.slots[0]
    width = 0 if product.halves is None or nest.lane is None else 2 * tile.sizes[nest.lane]
    sum_strides = layout.array_strides(nest.lane)
    out_strides = [sum_strides[loop] * (unit // nest.loops[loop].unit) for loop, unit in steps]
    return isa.Matrix(
        counts=padded(counts, isa.MATRIX_LOOPS, 1),
        x=x_place,
        x_strides=per_step(x_strides),
        w=w_place,
        w_strides=per_step(w_strides)[isa.STREAM_LOOPS :],
        w_row_stride=w_strides[depth] * (2 if nibbles else 1),
        out=sums,
        out_strides=padded(out_strides, isa.MATRIX_LOOPS),
        depth=tile.span(depth, hardware.rows, passes, isa.STREAM_LOOPS),
        width=tile.span(nest.lane, hardware.cols, passes, isa.STREAM_LOOPS, width),
        reduce_loops=sum(loop in nest.reduced for loop in passes),
        accumulate=not first,
        guards=tile.guards(x, steps, depth),
        pad=x.pad,
        flip=tile.accumulator_phase if first else 0,
        palette=isa.Palette(padded(nibbles.palette, isa.PALETTE_ENTRIES)) if nibbles else None,
    )


def _emit_step(tile: Tile, step: VectorStep) -> None:
    """Where the lanes walk the array's rows in two loops, a last short row takes one more pass."""
    nest, cols = tile.nest, tile.hardware.cols
    width = 1 if nest.lane is None else tile.sizes[nest.lane]
    by_rows = nest.lane in step.loops and breaks_at_rows(nest, width, tile.hardware)
    whole = width - width % cols if by_rows else width
    tile.assembler.emit(_vector(tile, step, range(whole), by_rows))
    if whole < width:
        tile.assembler.emit(_vector(tile, step, range(whole, width), by_rows=False))


def _vector(tile: Tile, step: VectorStep, part: range, by_rows: bool) -> isa.Vector:
    """For a `part` of the tile along the lanes."""
    nest, made = tile.nest, step.operation
    lanes, cols = tile.hardware.vector_lanes, tile.hardware.cols
    lane = nest.lane if nest.lane in step.loops else None
    walk = []
    for loop in step.loops:
        if loop != lane:
            walk.append((loop, 1, tile.sizes[loop]))
        elif by_rows:
            walk += [(loop, lanes, cols // lanes), (loop, cols, len(part) // cols)]
        else:
            walk.append((loop, lanes, -(-len(part) // lanes)))
    counts = [count for *_, count in walk if count > 1]
    steps = [(loop, unit) for loop, unit, count in walk if count > 1]
    loops = [loop for loop, _ in steps]
    reduced = step.loops[: step.reduced]
    start = [part.start if loop == lane else 0 for loop in range(len(nest.loops))]
    sources = [
        shifted(s, start) if part.start and isinstance(s, Access) else s for s in step.sources
    ]

    def stream(location: Location, written: bool = False) -> isa.Stream:
        if isinstance(location, Slot):
            storage, place, (_, along, row_stride) = tile.slots[location.number]
            strides = [row_stride if unit > lanes else along[loop] for loop, unit in steps]
            past_first_half = 2 * len(part) if location.second_half and not written else 0
            if skipped := part.start // cols * row_stride + past_first_half:
                place = dataclasses.replace(place, address=place.address + skipped)
        else:
            storage = _STORAGE_BY_BITS[nest.operands[location.operand].bits]
            place, along = tile.place(shifted(location, start) if written else location)
            strides = [along[loop] * unit for loop, unit in steps]
        in_scratchpad = storage is not isa.Storage.ACCUMULATOR
        broadcast = in_scratchpad and not written and (lane is None or not along[lane])
        return isa.Stream(storage, place, padded(strides, isa.VECTOR_LOOPS), broadcast)

    a, b, c, d, e = (
        stream(location) if location else value if isinstance(value, int) else 0
        for location, value in zip(sources, made.sources, strict=True)
    )
    out = stream(step.out, written=True)
    # The accumulator cannot broadcast, so a value that all lanes share is written to them all.
    fills_lanes = out.storage is isa.Storage.ACCUMULATOR and (
        nest.lane not in nest.reduced or any(step is other for other in nest.inner)
    )
    width = len(part) * (2 if isinstance(step.out, Slot) and step.out.second_half else 1)
    return isa.Vector(
        counts=padded(counts, isa.VECTOR_LOOPS, 1),
        lanes=tile.span(nest.lane if fills_lanes else lane, lanes, loops, size=width),
        out=out,
        a=a,
        alu=made.alu,
        b=b,
        lift=made.lift,
        product=made.product,
        c=c,
        d=d,
        combine=made.combine,
        e=e,
        reduce=made.reduce,
        reduce_loops=sum(loop in reduced for loop in loops),
        across_lanes=lane in reduced,
        low=made.low,
        high=made.high,
        lookup=made.table is not None,
        guards=tile.guards(sources[0], steps, lane),
        pad=step.sources[0].pad if isinstance(step.sources[0], Access) else 0,
        flip=tile.buffers[-1].phase if isinstance(step.out, Access) and not part.start else 0,
    )


def _transpositions(tile: Tile, down: int, across: int) -> Iterator[isa.Transpose]:
    """Whole blocks, then those at the edges. The source runs along `across`, the result `down`."""
    lanes, zeros = tile.hardware.vector_lanes, (0,) * len(tile.sizes)

    def parts(loop: int) -> list[tuple[int, int, int]]:
        """The start, number and side of the blocks."""
        whole, rest = divmod(tile.sizes[loop], lanes)
        return [part for part in ((0, whole, lanes), (whole * lanes, 1, rest)) if all(part[1:])]

    flip = tile.buffers[-1].phase
    for (top, high, height), (left, wide, width) in itertools.product(parts(down), parts(across)):
        counts = {**dict(enumerate(tile.sizes)), down: high, across: wide}
        loops = [loop for loop, count in counts.items() if count > 1]
        sides = []
        for operand in (0, 1):
            along = tile.tiling.footprints[operand].strides
            place, _ = tile.place(Access(operand, zeros), top * along[down] + left * along[across])
            strides = [along[loop] * (lanes if loop in (down, across) else 1) for loop in loops]
            sides.append(
                (place, along[across if operand else down], padded(strides, isa.TRANSPOSE_LOOPS))
            )
        used = padded([counts[loop] for loop in loops], isa.TRANSPOSE_LOOPS, 1)
        yield isa.Transpose(used, height, width, *sides[0], *sides[1], flip=flip)
        flip = 0
