"""Walks a transfer a bus beat at a time: where each beat is outside, and where on chip."""

from typing import Any, NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.utils import exact_log2

from diastole.dsa import bus
from diastole.dsa.hardware import Hardware
from diastole.rtl import ports
from diastole.rtl.dma.pacer import Pacer
from diastole.rtl.gating import Stages
from diastole.rtl.logic import clamp_count, data_register, latch, low_ones, pick, wire
from diastole.rtl.loops import Nest, walk

BURST_CYCLES = 3
MASK_CYCLES = 2
IN_FLIGHT = 8
"""Beats between their step and the bus: enough to cover the pipeline, so it never has to stall."""
OUTSTANDING_BITS = 16
"""Width of the counts of bursts that await an answer. New bursts wait while the top bit is set."""


def burst_layout(hardware: Hardware) -> data.StructLayout:
    """A beat's place on the bus. `length` is how many more beats its burst has, as AxLEN counts."""
    address_bits = hardware.axi_address_bits
    return data.StructLayout({"begins": 1, "inside": 1, "length": 8, "address": address_bits})


class Beats:
    """The loops of a transfer, with the beats of a run innermost.

    `transfer` has the fields of `isa.Transfer`. Its `offset` and `strides` may be cut short.
    """

    def __init__(self, m: Module, transfer: Any, load: Value, hardware: Hardware) -> None:
        self._m, self._transfer, self._load, self._hardware = m, transfer, load, hardware
        self._lane_bits = exact_log2(hardware.bus_bytes)
        self.step, self.busy = Signal(name="step"), Signal(name="busy")
        self.stages = Stages(m, "beat", self.step, hardware.clock_gating)
        self._nest = nest = Nest(m, "runs", transfer.counts, load)
        self._offset = walk(m, "offset", transfer.offset, transfer.strides, load, nest.move)
        most = (transfer.beats - 1)[: len(transfer.beats)]
        held = latch(m, load, most, "most_beats")
        self._beat = beat = data_register(len(most), "beat")
        self._left = left = data_register(len(most), "beats_left")
        self.run_begins = wire(m, beat == 0, "run_begins")
        self._run_ends = run_ends = data_register(1, "run_ends")
        self.final = wire(m, run_ends & nest.final, "final")
        m.d.comb += nest.step.eq(self.step & run_ends)
        with m.If(load):
            m.d.sync += [beat.eq(0), left.eq(most), run_ends.eq(transfer.beats == 1)]
        with m.Elif(nest.step):
            m.d.sync += [beat.eq(0), left.eq(held), run_ends.eq(held == 0)]
        with m.Elif(self.step):
            m.d.sync += [beat.eq(beat + 1), left.eq(left - 1), run_ends.eq(left == 1)]
        self.free = wire(m, ~self.busy | self.step & self.final, "free")
        """Another transfer may be loaded in this cycle."""
        m.d.sync += self.busy.eq(load | ~self.free)

    def pace(self, pacer: Pacer, base: Value, paces: list[Value]) -> None:
        """Tell `pacer` of each transfer and step. `base` is the transfer's index into `paces`."""
        self._m.d.comb += [
            pacer.accept.eq(self._load),
            pacer.pace.eq(pick(self._m, base, paces, "pace")),
            pacer.pauses.eq(self._transfer.pauses),
            pacer.stepping.eq(self.busy),
            pacer.step.eq(self.step),
            pacer.run_ends.eq(self._run_ends),
        ]

    def passed_bytes(self) -> Value:
        """Those of the run's earlier beats."""
        return self._beat.shift_left(self._lane_bits)

    def window(self, start: Value, passed: Value, size_bytes: int) -> tuple[Value, Value]:
        """The scratchpad address `passed` bytes into the run's first beat, one cycle later.

        With it goes a mask of the run's bytes among `size_bytes` there, `MASK_CYCLES` later.
        """
        m, stages, transfer = self._m, self.stages, self._transfer
        run = walk(m, "place", start, transfer.place_strides, self._load, self._nest.move)
        run_bytes = latch(m, self._load, transfer.run_bytes, "run_bytes")
        lead = self._offset[: self._lane_bits]
        address = stages.delay((run + passed - lead)[: len(start)], "window")
        room = stages.delay(run_bytes + lead - passed, "room")
        skip = stages.delay(Mux(self.run_begins, lead, 0), "skip")
        mask = low_ones(clamp_count(room, size_bytes), size_bytes) & ~low_ones(skip, size_bytes)
        return address, stages.delay(mask, "mask", stage=1)

    def burst(self, base: Value, bases: list[Value]) -> data.View:
        """A beat's burst, `BURST_CYCLES` later. `base` is the transfer's index into `bases`.

        A burst ends with its run, at the limit, and at each multiple of the longest burst.
        """
        m, stages, lane_bits = self._m, self.stages, self._lane_bits
        edge_bits = exact_log2(bus.longest_burst_beats(self._hardware))
        last_byte = self._transfer.limit - 1
        last_beat = latch(m, self._load, last_byte[lane_bits:].as_signed(), "limit")
        last_beat = stages.delay(last_beat, "limit1")
        base = stages.delay(latch(m, self._load, base, "base"), "base1")
        beat = stages.delay((self._offset[lane_bits:] + self._beat)[: 32 - lane_bits], "beat1")
        left = stages.delay(_at_most(self._left, edge_bits), "left1")
        first = stages.delay(self.run_begins, "first1")

        to_limit, to_edge = wire(m, last_beat - beat, "to_limit"), ~beat[:edge_bits]
        outside = self._outside(beat[:edge_bits], left, first | (to_limit == -1), last_beat)
        inside = stages.delay(~to_limit[-1], "inside2", stage=1)
        to_limit = stages.delay(_at_most(to_limit.as_unsigned(), edge_bits), "to_limit2", stage=1)
        left = stages.delay(Mux(left < to_edge, left, to_edge), "left2", stage=1)
        first = stages.delay(first | (beat[:edge_bits] == 0), "first2", stage=1)
        page = stages.delay(pick(m, base, bases, "page1"), "page2", stage=1)
        beat = stages.delay(beat, "beat2", stage=1)

        layout = burst_layout(self._hardware)
        burst = Signal(layout)
        offset = Mux(inside, beat, outside.beat).shift_left(lane_bits)
        m.d.comb += [
            burst.begins.eq(Mux(inside, first, outside.begins)),
            burst.inside.eq(inside),
            burst.length.eq(Mux(inside, Mux(left < to_limit, left, to_limit), outside.length)),
            burst.address.eq(Cat(offset[: ports.PAGE_BITS], page + offset[ports.PAGE_BITS :])),
        ]
        return layout(stages.delay(burst.as_value(), "burst3", stage=2))

    def _outside(self, beat: Value, left: Value, first: Value, last_beat: Value) -> "_Outside":
        """Where a beat outside the limit goes instead, a cycle later.

        That is the region's first beat, in a burst of its own. On a paced bus, where each burst
        costs time, such beats wrap around in the first `bus.outside_burst_beats`.
        """
        if not self._hardware.paced_bursts:
            return _Outside(Const(1), Const(0), Const(0))
        m, stages = self._m, self.stages
        wrap = wire(m, Cat(last_beat[bit + 1 :].any() for bit in range(len(beat))), "wrap")
        to_edge = ~beat & wrap
        return _Outside(
            stages.delay(first | (beat & wrap == 0), "outside_first2", stage=1),
            stages.delay(Mux(left < to_edge, left, to_edge), "outside_left2", stage=1),
            stages.delay(beat & wrap, "outside_beat2", stage=1),
        )


class _Outside(NamedTuple):
    begins: Value
    length: Value
    beat: Value


def _at_most(value: Value, bits: int) -> Value:
    """`value`, saturated to `bits`."""
    return value[:bits] | value[bits:].any().replicate(bits)


def has_credit(m: Module, step: Value, leaves: Value) -> Value:
    """Whether fewer than `IN_FLIGHT` beats have taken a step and not left."""
    in_flight = Signal(range(IN_FLIGHT + 1), name="in_flight")
    m.d.sync += in_flight.eq(in_flight + step - leaves)
    return ~in_flight[-1]


def offer_burst(
    m: Module, axi: Any, channel: str, burst: data.View, attributes: data.View, hardware: Hardware
) -> None:
    """Drive the payload of AR or AW: full-width incrementing bursts."""
    values = {
        "addr": burst.address,
        "len": burst.length,
        "size": exact_log2(hardware.bus_bytes),
        "burst": 0b01,
        "cache": attributes.cache,
        "prot": attributes.prot,
    }
    m.d.comb += [getattr(axi, channel + name).eq(value) for name, value in values.items()]
