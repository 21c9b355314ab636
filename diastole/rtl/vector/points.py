"""Walks the nest of a `Vector` and reads its sources.

A point takes a step for each window or vector that it must read, and *fires* on its last. Counted
from a step:

    0  choose the reads     1  addresses     2  request     6  data     7  operands in the lanes
"""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import Out

from diastole.dsa import isa, latency
from diastole.dsa.hardware import Hardware
from diastole.dsa.traffic import ELEMENT_BYTES
from diastole.rtl import fields, ports
from diastole.rtl.accumulator import VECTOR_READ_CYCLES
from diastole.rtl.gating import Stages
from diastole.rtl.library import Platform
from diastole.rtl.logic import (
    any_of,
    data_register,
    delay,
    latch,
    low_ones,
    lowest_bit,
    one_of,
    pieces,
    wire,
)
from diastole.rtl.loops import GUARD_CYCLES, ActiveLanes, Move, Nest, real_lanes, walk
from diastole.rtl.vector.lane import INT32, SOURCES
from diastole.rtl.vector.unit import Pace, element, most_windows, unit_members

EVENTS = data.StructLayout({"valid": 1, "first": 1, "emits": 1, "ends": 1})
"""A point fires; it begins a reduction; it completes one; it is the instruction's last."""
_DATA_CYCLES = latency.OPERAND_CYCLES - 1


class Points(wiring.Component):
    """`events`, `active` and `out_address` follow a step by one cycle; the rest, as above.

    `later_windows` has a bit set for each window of a result after its first. With `early_start`,
    `reads_result` says that the instruction at the port reads a bank that this one writes.
    """

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._parts = most_windows(hardware)
        lanes = hardware.vector_lanes
        members = unit_members(isa.Vector, hardware)
        del members["done"]
        super().__init__(
            {
                **members,
                "vector_read": Out(ports.vector_read(hardware)),
                "windows": Out(INT32).array(lanes),
                "take_window": Out(len(SOURCES)).array(lanes),
                "take_vector": Out(len(SOURCES)),
                "real": Out(lanes),
                "events": Out(EVENTS),
                "active": Out(range(lanes + 1)),
                "out_address": Out(hardware.address_bits),
                "shared": Out(1),
                "later_windows": Out(self._parts - 1),
                **({"reads_result": Out(1)} if hardware.early_start else {}),
            }
        )

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        hardware, accept = self._hardware, self.accept
        vector = fields.view(isa.Vector, self.words, hardware)
        sources = [getattr(vector, name) for name in SOURCES]
        idles = self._own_banks(m, vector, sources)
        pace = Pace(m, accept, self.shared)
        nest = Nest(m, "nest", vector.counts, accept)
        reduced = latch(m, accept, low_ones(vector.reduce_loops, isa.VECTOR_LOOPS), "reduced")
        windows, vectors = self._schedule(m, vector, sources, pace, nest, reduced, idles)

        fires = nest.step
        first, emits = (nest.first | ~reduced).all(), (nest.last | ~reduced).all()
        active = ActiveLanes(m, "lanes", vector.lanes, hardware.vector_lanes, accept)
        m.d.comb += pace.finish.eq(fires & nest.final)
        m.d.sync += self.events.eq(Cat(fires, first, fires & emits, pace.finish))
        m.d.comb += self.active.eq(delay(m, active.count(nest.last), "active_lanes"))

        move = Move(self.events.valid, delay(m, nest.level, "moving"))
        out, *addresses = (
            walk(m, name, s.place.address[: hardware.address_bits], s.strides, accept, move)
            for name, s in zip(("out", *SOURCES), (vector.out, *sources), strict=True)
        )
        m.d.comb += self.out_address.eq(out)
        self._read_windows(m, sources, addresses, delay(m, windows, "reading", reset=True))
        self._read_vectors(m, addresses, delay(m, vectors, "reading_vector", reset=True))
        self._guard(m, vector, move)
        return m

    def _own_banks(self, m: Module, vector: fields.Fields, sources: list[Any]) -> Value:
        """Return the levels of the nest whose points begin with an idle read of the accumulator."""
        hardware, accept = self._hardware, self.accept
        narrow = any_of(fields.scratchpad_banks(source.place, hardware) for source in sources)
        wide = any_of(fields.accumulator_banks(source.place) for source in sources)
        out = latch(m, accept, fields.scratchpad_banks(vector.out.place, hardware), "out_banks")
        shares, idles = (out & self.read.banks).any(), Const(0)
        if hardware.single_port_accumulator or hardware.early_start:
            wide_out = fields.accumulator_banks(vector.out.place)
            wide_out = latch(m, accept, wide_out, "out_vector_banks")
        if hardware.early_start:
            m.d.comb += self.reads_result.eq((out & narrow).any() | (wide_out & wide).any())
        if hardware.single_port_accumulator:
            one_port = wire(m, (wide_out & self.vector_read.banks).any(), "one_port")
            all_move, alternate = self._innermost_rows(m, vector, sources)
            shares |= one_port & ~all_move
            idles = Mux(one_port & all_move, Cat(~alternate, Const(-1, isa.VECTOR_LOOPS)), 0)
        m.d.comb += [
            self.read.banks.eq(latch(m, accept, narrow, "window_banks")),
            self.vector_read.banks.eq(latch(m, accept, wide, "vector_banks")),
            self.shared.eq(delay(m, shares, "shares")),
        ]
        return idles

    def _innermost_rows(
        self, m: Module, vector: fields.Fields, sources: list[Any]
    ) -> tuple[Value, Value]:
        """Whether loop 0 moves every source in the accumulator, and by odd numbers of rows."""
        row_vectors = self._hardware.cols // self._hardware.vector_lanes

        def by_odd_rows(stream: Any) -> Value:
            return stream.strides[0][: row_vectors.bit_length()] == row_vectors

        all_move = Cat(~each.place.wide | each.strides[0].any() for each in sources).all()
        alternate = Cat(~each.place.wide | by_odd_rows(each) for each in sources).all()
        alternate &= vector.reduce_loops.any() | by_odd_rows(vector.out)
        accept = self.accept
        return latch(m, accept, all_move, "all_move"), latch(m, accept, alternate, "alternate")

    def _schedule(
        self,
        m: Module,
        vector: fields.Fields,
        sources: list[Any],
        pace: Pace,
        nest: Nest,
        reduced: Value,
        idles: Value,
    ) -> tuple[Value, Value]:
        """Fire the points. Return which window of which source, and which vector, a step reads."""
        accept, span = self.accept, vector.lanes

        def later_windows(storage: Value, one_element: Value) -> Value:
            """For each window after the first, whether an operand reaches it."""
            return Cat(
                ~one_element
                & any_of(
                    (storage == kind) & ((span.full > start // size) | (span.last > start // size))
                    for kind, size in self._reaching(start).items()
                )
                for start in self._window_starts()
            )

        # The first point reads everything: it counts as a step of a loop outside all others.
        level = wire(m, Mux(pace.start, 1 << isa.VECTOR_LOOPS, nest.level), "level")
        windows_due, vectors_due = [], [(idles & level).any()]
        for name, source in zip(SOURCES, sources, strict=True):
            strided = wire(m, Cat(*(s.any() for s in source.strides), 1), f"{name}_strided")
            moved_by = Cat(strided[: loop + 1].any() for loop in range(len(strided)))
            moved_by = latch(m, accept, Mux(source.immediate, 0, moved_by), f"{name}_moved_by")
            wide = latch(m, accept, source.place.wide, f"{name}_wide")
            later = latch(
                m, accept, later_windows(source.storage, source.broadcast), f"{name}_later"
            )
            moves = wire(m, (moved_by & level).any(), f"{name}_moves")
            windows_due += [moves & ~wide, *(moves & reaches for reaches in later)]
            vectors_due.append(moves & wide)
        later = later_windows(vector.out.storage, vector.across_lanes)
        m.d.comb += self.later_windows.eq(latch(m, accept, later, "out_later"))

        windows = data_register(len(windows_due), "windows_left")
        vectors = data_register(len(vectors_due), "vectors_left")
        # Spare steps at the start of each reduction give a result's windows a step each.
        spare = data_register(len(self.later_windows), "spare")
        window = wire(m, lowest_bit(windows), "window")
        chosen = wire(m, lowest_bit(vectors), "vector")
        m.d.comb += nest.step.eq(
            pace.step & (windows == window) & (vectors == chosen) & ~spare.any()
        )
        with m.If(pace.start | nest.step):
            m.d.sync += [
                windows.eq(Cat(windows_due)),
                vectors.eq(Cat(vectors_due)),
                spare.eq(Mux((level & reduced).any(), 0, self.later_windows)),
            ]
        with m.Elif(pace.step):
            m.d.sync += [
                windows.eq(windows ^ window),
                vectors.eq(vectors ^ chosen),
                spare.eq(spare >> 1),
            ]
        return Mux(pace.step, window, 0), Mux(pace.step, chosen[1:], 0)

    def _window_starts(self) -> list[int]:
        """The first byte of each window of an operand after its first."""
        return [part * self._hardware.window_bytes for part in range(1, self._parts)]

    def _reaching(self, start: int, lanes: int | None = None) -> dict[isa.Storage, int]:
        """The storages, with their sizes, of which `lanes` elements reach beyond byte `start`."""
        lanes = lanes or self._hardware.vector_lanes
        return {kind: size for kind, size in ELEMENT_BYTES.items() if lanes * size > start}

    def _read_windows(
        self, m: Module, sources: list[Any], addresses: list[Value], reading: Value
    ) -> None:
        parts, starts = self._parts, (0, *self._window_starts())
        chosen = [windows.any() for windows in pieces(reading, parts)]
        offset = one_of((reading[part::parts].any() for part in range(parts)), map(Const, starts))
        address = one_of(chosen, addresses) + offset
        kinds = [
            latch(m, self.accept, Cat(source.broadcast, source.storage), f"{name}_kind")
            for name, source in zip(SOURCES, sources, strict=True)
        ]
        kind = delay(m, one_of(chosen, kinds), "kind", _DATA_CYCLES - 1)
        arriving = delay(m, reading, "arriving", _DATA_CYCLES - 1, reset=True)
        m.d.comb += [
            self.read.enable.eq(delay(m, reading.any(), "window_enable", reset=True)),
            self.read.address.eq(delay(m, address[: len(self.read.address)], "window_address")),
            self.windows[0].eq(element(self.read.data, kind[1:], 0)),
        ]
        for lane in range(1, len(self.windows)):
            own = element(self.read.data, kind[1:], lane)
            m.d.comb += self.windows[lane].eq(Mux(kind[0], self.windows[0], own))
        # A lane takes each window up to its own, so that a broadcast needs only the first.
        for lane, take in enumerate(self.take_window):
            taken = [arriving[0::parts]]
            for part in range(1, parts):
                if storages := self._reaching(starts[part], lane + 1):
                    taken.append(Mux(kind[1:].matches(*storages), arriving[part::parts], 0))
            m.d.comb += take.eq(any_of(taken))

    def _read_vectors(self, m: Module, addresses: list[Value], reading: Value) -> None:
        """The accumulator answers sooner than the scratchpad, so it is asked later."""
        cycles, port = _DATA_CYCLES - 1 - VECTOR_READ_CYCLES, self.vector_read
        m.d.comb += [
            port.enable.eq(delay(m, reading.any(), "vector_enable", cycles, reset=True)),
            port.address.eq(delay(m, one_of(reading, addresses), "vector_address", cycles)),
            self.take_vector.eq(delay(m, reading, "arriving_vector", _DATA_CYCLES - 1, reset=True)),
        ]

    def _guard(self, m: Module, vector: fields.Fields, move: Move) -> None:
        lanes, accept = self._hardware.vector_lanes, self.accept
        points = Stages(m, "point", move.step, self._hardware.clock_gating)
        real = Const(-1, lanes).as_unsigned()
        for number, guard in enumerate(vector.guards):
            name = f"guard{number}"
            strides = guard.strides[: isa.VECTOR_LOOPS]
            position = walk(m, name, guard.offset, strides, accept, move)
            bound = latch(m, accept, guard.bound, f"{name}_bound")
            per_lane = latch(m, accept, guard.per_lane, f"{name}_lanes")
            real &= real_lanes(m, points, f"{name}_real", position, bound, per_lane, lanes)
        cycles = latency.OPERAND_CYCLES - 1 - GUARD_CYCLES
        m.d.comb += self.real.eq(points.delay(real, "guards_hold", cycles, stage=GUARD_CYCLES))
