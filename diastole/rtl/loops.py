"""Loop counters, address generators and guards: what every engine walks its nest with."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from amaranth import Module, Mux, Signal, Value

from diastole.dsa.isa import COUNT_BITS
from diastole.rtl.gating import Stages
from diastole.rtl.logic import (
    clamp_count,
    data_register,
    latch,
    low_ones,
    lowest_bit,
    one_of,
    wire,
)

GUARD_CYCLES = 3


class Move(NamedTuple):
    """A step of a nest, if `step` is high.

    `step` comes late in its cycle, so it only enables registers; `level` alone steers the adders.
    """

    step: Value
    level: Value
    """One bit for the loop that advances. All the loops inside it start over."""


class Nest:
    """Counts through nested loops. `load` takes new counts and wins over `step`."""

    def __init__(self, m: Module, name: str, counts: Sequence[Value], load: Value) -> None:
        self.step = Signal(name=f"{name}_step")
        self.first = data_register(len(counts), f"{name}_first")
        """Per loop: it is in its first iteration."""
        self.last = data_register(len(counts), f"{name}_last")
        self.final = wire(m, self.last.all(), f"{name}_final")
        self.level = wire(m, lowest_bit(~self.last), f"{name}_level")
        self.move = Move(self.step, self.level)
        for loop, count in enumerate(counts):
            held = latch(m, load, count, f"{name}_count{loop}")
            left = data_register(COUNT_BITS, f"{name}_left{loop}")
            first, last = self.first[loop], self.last[loop]
            with m.If(load):
                m.d.sync += [left.eq(count), first.eq(1), last.eq(count == 1)]
            with m.Elif(self.step & self.last[: loop + 1].all()):
                m.d.sync += [left.eq(held), first.eq(1), last.eq(held == 1)]
            with m.Elif(self.step & self.level[loop]):
                m.d.sync += [left.eq(left - 1), first.eq(0), last.eq(left == 2)]


def walk(
    m: Module, name: str, start: Value, strides: Sequence[Value], load: Value, move: Move
) -> Signal:
    """`start + sum(strides * indices)` of a `Nest`, as wide as `start`, with one adder.

    It keeps the position at which each loop's current iteration began.
    """
    width = len(start)
    positions = [data_register(width, f"{name}_{loop}") for loop in range(len(strides))]
    held = [latch(m, load, stride, f"{name}_stride{loop}") for loop, stride in enumerate(strides)]
    moved = one_of(move.level, positions) + one_of(move.level, held)
    moved = wire(m, moved[:width], f"{name}_moved")
    for loop, position in enumerate(positions):
        with m.If(load):
            m.d.sync += position.eq(start)
        with m.Elif(move.step & move.level[loop:].any()):
            m.d.sync += position.eq(moved)
    return positions[0]


class ActiveLanes:
    """A `Span`, held from `load` on."""

    def __init__(self, m: Module, name: str, span: Any, most: int, load: Value) -> None:
        bits = most.bit_length()
        self._full = latch(m, load, span.full[:bits], f"{name}_full")
        self._last = latch(m, load, span.last[:bits], f"{name}_last")
        self._loop = latch(m, load, span.loop, f"{name}_loop")

    def count(self, last: Value) -> Value:
        """How many lanes are active, given the loops that are in their last iteration."""
        return Mux(last.bit_select(self._loop, 1), self._last, self._full)


def real_lanes(
    m: Module, points: Stages, name: str, position: Value, bound: Value, per_lane: Value, lanes: int
) -> Value:
    """One bit per lane for which a guard holds, `GUARD_CYCLES` later."""
    before = points.delay(-position.as_signed(), f"{name}_before")
    room = points.delay(bound - position.as_signed(), f"{name}_room")
    low = points.delay(clamp_count(before, lanes), f"{name}_low", stage=1)
    high = points.delay(clamp_count(room, lanes), f"{name}_high", stage=1)
    inside = wire(m, low_ones(high, lanes) & ~low_ones(low, lanes), f"{name}_inside")
    per_lane = points.delay(per_lane, f"{name}_per_lane", GUARD_CYCLES - 1)
    return points.delay(Mux(per_lane, inside, inside[0].replicate(lanes)), name, stage=2)
