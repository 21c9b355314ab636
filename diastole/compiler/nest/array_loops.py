"""Which of a tile's loops the array streams and which it runs as passes, and what that takes."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, assert_never

from diastole.compiler.graph.filter_plan import Column, FilterPlan, Sweep, plan_filter, slide
from diastole.compiler.nest.nest import Filter, Nest, Product, Role, Slide
from diastole.compiler.nest.slots import slot_layout
from diastole.dsa import isa, latency
from diastole.dsa.hardware import Hardware

FILTER_PASS_LOOPS = 3
"""A filter needs loops of its own for strips, phases and groups of taps."""


class ArrayLoops(NamedTuple):
    stream: tuple[tuple[int, ...], ...] = ()
    """The inner loops. Each is a loop, or a pooled one and the one around it."""
    passes: tuple[int, ...] = ()
    """The outer loops, innermost first."""
    x_strides: tuple[int, ...] = ()
    """Of the streamed operand, in its buffer."""
    w_strides: tuple[int, ...] = ()
    """Of the stationary one. Left out, they count as the best."""


def most_pass_loops(nest: Nest) -> int:
    is_filter = isinstance(nest.kind, Filter)
    return FILTER_PASS_LOOPS if is_filter else isa.MATRIX_LOOPS - isa.STREAM_LOOPS


def array_loops(
    nest: Nest,
    tiles: Sequence[int],
    x_strides: tuple[int, ...],
    hardware: Hardware,
    w_strides: tuple[int, ...] = (),
) -> ArrayLoops:
    stream: list[tuple[int, ...]] = []
    if isinstance(nest.kind, Filter):
        inside = {loop for slide in nest.kind.slides for loop in slide}
    else:
        for loop in nest.streamable:
            if tiles[loop] > 1:
                joins = (
                    stream and stream[-1] == (loop - 1,) and _joins(nest, loop, tiles, x_strides)
                )
                stream.append((loop, *stream.pop()) if joins else (loop,))
        stream.sort(key=lambda run: -math.prod(tiles[loop] for loop in run))
        del stream[isa.STREAM_LOOPS :]
        if hardware.single_port_accumulator:
            stream.sort(reverse=True)  # As the sums lie.
        inside = {loop for run in stream for loop in run}
    used = [n for n, loop in enumerate(nest.loops) if tiles[n] > loop.unit and n not in inside]
    return ArrayLoops(tuple(stream), tuple(reversed(used)), x_strides, w_strides)


def _joins(nest: Nest, loop: int, tiles: Sequence[int], x_strides: Sequence[int]) -> bool:
    """Whether a pooled loop and the one around it stream through the array as one."""
    if nest.product is None or nest.loops[loop].role is not Role.POOLED:
        return False
    forms = [x_strides, *(guard.strides for guard in nest.product.streamed.guards)]
    even = all(form[loop - 1] == form[loop] * tiles[loop] for form in forms)
    return even and tiles[loop - 1] * tiles[loop] <= isa.MAX_COUNT


class ArrayWork:
    """The array's part of one tiling. `sizes` are one tile's, which may be a last, short one."""

    def __init__(
        self, nest: Nest, tiles: Sequence[int], loops: ArrayLoops, hardware: Hardware
    ) -> None:
        self.nest, self.tiles, self.loops, self.hardware = nest, tiles, loops, hardware
        self.row_strides = [0] * len(tiles)
        """In the accumulator, for a step of each loop. Only a single port cares."""
        if hardware.single_port_accumulator and nest.product:
            sums = slot_layout(nest, nest.slots[0], tiles, False, hardware)
            row = hardware.cols // hardware.vector_lanes
            self.row_strides = [stride // row for stride in sums.array_strides(nest.lane)]

    def total(self) -> tuple[float, float]:
        """The cycles and the passes of the whole nest."""
        kind = self.nest.product
        match kind:
            case None:
                return 0, 0
            case Product():
                inside = [loop for run in self.loops.stream for loop in run]
            case Filter():
                inside = [loop for slide in kind.slides for loop in slide if loop is not None]
            case _:
                assert_never(kind)
        outside = 1
        for number, loop in enumerate(self.nest.loops):
            if number not in inside:
                outside *= sum(count * -(-size // loop.unit) for size, count in self._sizes(number))
        adds = any(
            self.nest.loops[n].extent > (self.tiles[n] if n in inside else self.nest.loops[n].unit)
            for n in self.nest.reduced
        )
        cycles = passes = 0
        sizes = list(self.tiles)
        for shape in itertools.product(*map(self._sizes, inside)):
            alike = outside
            for number, (size, count) in zip(inside, shape, strict=True):
                sizes[number] = size
                alike *= count
            if isinstance(kind, Filter):
                plan = self.filter_plan(kind, sizes, adds)
                cycles, passes = cycles + alike * plan.cycles, passes + alike * plan.passes
            else:
                cycles, passes = cycles + alike * self._pass_cycles(sizes, adds), passes + alike
        return cycles, passes

    def _sizes(self, loop: int) -> list[tuple[int, int]]:
        """The sizes of a loop's tiles, each with how many have it."""
        whole, rest = divmod(self.nest.loops[loop].extent, self.tiles[loop])
        return [(self.tiles[loop], whole), (rest, 1)] if rest else [(self.tiles[loop], whole)]

    def _pass_cycles(self, sizes: Sequence[int], adds: bool) -> int:
        hardware, stream = self.hardware, self.loops.stream
        counts = [math.prod([sizes[loop] for loop in run]) for run in stream]
        points = math.prod(counts)
        if not (adds and hardware.single_port_accumulator):
            return max(points, self._tile_cycles())
        point_strides = [1, *counts][: len(counts)]
        strides = [self.row_strides[run[0]] for run in stream]
        strides += [self.row_strides[loop] for loop in self.loops.passes]
        if not latency.alternates([*counts, *[2] * len(self.loops.passes)], strides, point_strides):
            points *= 2
        return max(points + points % 2, self._tile_cycles())

    def _tile_cycles(self) -> int:
        """As `latency.tile_cycles`."""
        kind, hardware = self.nest.kind, self.hardware
        if not hardware.second_shadow or not isinstance(kind, Product):
            return hardware.rows
        w_strides = self.loops.w_strides
        adjacent = not w_strides or w_strides[kind.depth] == hardware.cols
        in_one_window = adjacent and hardware.window_bytes >= 2 * hardware.cols
        paired = in_one_window or self.nest.operands[kind.stationary.operand].nibbles
        return hardware.rows // 2 if paired else hardware.rows

    def filter_plan(self, kind: Filter, sizes: Sequence[int], adds: bool) -> FilterPlan:
        """`adds` says that every pass adds to the accumulator."""
        first, second = (self._sweep(kind, along, sizes) for along in kind.slides)
        single_port = self.hardware.single_port_accumulator
        column = Column(self.hardware.rows, single_port, adds and single_port)
        return plan_filter((first, second), column)

    def _sweep(self, kind: Filter, along: Slide, sizes: Sequence[int]) -> Sweep:
        output, tap = along
        taps = 1 if tap is None else sizes[tap]
        if output is None:
            return Sweep(1, taps)
        out_stride = self.row_strides[output] % 2
        if tap is None:
            return Sweep(sizes[output], out_stride=out_stride)
        guards = kind.streamed.guards
        forms = [self.loops.x_strides, *(guard.strides for guard in guards)]
        stride, dilation = slide((form[output], form[tap]) for form in forms)
        border = 0
        if all(sizes[loop] == self.nest.loops[loop].extent for loop in (output, tap)):
            for guard in guards:
                own = guard.strides[tap] == 1 and sum(map(bool, guard.strides)) == 2
                if stride and own and not any(guard.moves):
                    end = guard.offset + (sizes[output] - 1) * stride + taps
                    border = max(border, min(-guard.offset, end - guard.bound))
        return Sweep(sizes[output], taps, stride, dilation, border, out_stride)
