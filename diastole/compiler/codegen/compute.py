"""One tile's instructions for the matrix and vector engines."""

import itertools
import math
from collections.abc import Iterator

from diastole.compiler.codegen.tile import Tile, padded
from diastole.compiler.nest.nest import Access, Location, Slot, Step
from diastole.dsa import isa

STORAGE = {1: isa.Storage.I8, 2: isa.Storage.I16, 4: isa.Storage.I32}


def matrix(tile: Tile, x: Access, w: Access, first: bool) -> isa.Matrix:
    """The tile's products. Those of the `first` tile of a reduction start the sums afresh."""
    nest, tiling, hardware = tile.nest, tile.tiling, tile.hardware
    idle = isa.STREAM_LOOPS - len(tiling.stream)
    counts = [math.prod(tile.sizes[loop] for loop in run) for run in tiling.stream] + [1] * idle
    counts += [-(-tile.sizes[loop] // nest.loops[loop].unit) for loop in tiling.passes]
    steps = [(run[0], 1) for run in tiling.stream] + [(0, 0)] * idle
    steps += [(loop, nest.loops[loop].unit) for loop in tiling.passes]

    def per_step(strides: list[int]) -> tuple[int, ...]:
        return padded([strides[loop] * unit for loop, unit in steps], isa.MATRIX_LOOPS)

    (x_place, x_strides), (w_place, w_strides) = tile.place(x), tile.place(w)
    _, sums, sum_strides = tile.slots[0]
    out_strides = [
        sum_strides[loop] * (unit // hardware.vector_lanes if loop == nest.lane else unit)
        for loop, unit in steps
    ]
    return isa.Matrix(
        counts=padded(counts, isa.MATRIX_LOOPS, 1),
        x=x_place,
        x_strides=per_step(x_strides),
        w=w_place,
        w_strides=per_step(w_strides)[isa.STREAM_LOOPS :],
        w_row_stride=0 if nest.depth is None else w_strides[nest.depth],
        out=sums,
        out_strides=padded(out_strides, isa.MATRIX_LOOPS),
        depth=tile.span(nest.depth, hardware.rows, tiling.passes, isa.STREAM_LOOPS),
        width=tile.span(nest.lane, hardware.cols, tiling.passes, isa.STREAM_LOOPS),
        reduce_loops=sum(loop in nest.reduced for loop in tiling.passes),
        accumulate=not first,
        guards=tile.guards(x, steps, nest.depth),
        pad=x.pad,
        flip=tile.accumulator_phase if first else 0,
    )


def vector(tile: Tile, step: Step) -> isa.Vector:
    nest, lanes, made = tile.nest, tile.hardware.vector_lanes, step.operation
    lane = nest.lane if nest.lane in step.loops else None
    steps = [(loop, lanes if loop == lane else 1) for loop in step.loops]
    steps = [(loop, unit) for loop, unit in steps if tile.sizes[loop] > unit]
    loops = [loop for loop, _ in steps]
    reduced = step.loops[: step.reduced]

    def stream(location: Location, written: bool = False) -> isa.Stream:
        if isinstance(location, Slot):
            storage, place, along = tile.slots[location.number]
            strides = [along[loop] for loop in loops]
        else:
            storage = STORAGE[nest.operands[location.operand].element_bytes]
            place, along = tile.place(location)
            strides = [along[loop] * unit for loop, unit in steps]
        in_scratchpad = storage is not isa.Storage.ACCUMULATOR
        broadcast = in_scratchpad and not written and (lane is None or not along[lane])
        return isa.Stream(storage, place, padded(strides, isa.VECTOR_LOOPS), broadcast)

    a, b, c, d, e = (
        stream(location) if location else value if isinstance(value, int) else 0
        for location, value in zip(step.sources, made.sources, strict=True)
    )
    out = stream(step.out, written=True)
    # The accumulator cannot broadcast, so a value that all lanes share is written to them all.
    fills_lanes = out.storage is isa.Storage.ACCUMULATOR and (
        nest.lane not in nest.reduced or any(step is other for other in nest.inner)
    )
    return isa.Vector(
        counts=padded([-(-tile.sizes[loop] // unit) for loop, unit in steps], isa.VECTOR_LOOPS, 1),
        lanes=tile.span(nest.lane if fills_lanes else lane, lanes, loops),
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
        guards=tile.guards(step.sources[0], steps, lane),
        pad=step.sources[0].pad if isinstance(step.sources[0], Access) else 0,
        flip=tile.buffers[-1].phase if isinstance(step.out, Access) else 0,
    )


def transpositions(tile: Tile, down: int, across: int) -> Iterator[isa.Transpose]:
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
