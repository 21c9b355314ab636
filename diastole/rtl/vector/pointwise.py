"""Runs `Vector`: the lanes, the reduction across them, and the write of each result."""

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from diastole.dsa import isa, latency
from diastole.dsa.hardware import Hardware
from diastole.dsa.memories import table_sram
from diastole.rtl import fields, ports
from diastole.rtl.gating import Stages
from diastole.rtl.library import Platform
from diastole.rtl.logic import any_of, delay, latch, low_ones, one_of, pick, pieces, wire
from diastole.rtl.vector.lane import COMBINE_STAGE, SOURCES, Finisher, Lane, combine
from diastole.rtl.vector.points import EVENTS, Points
from diastole.rtl.vector.unit import TABLE_FILL, unit_members

_TO_OPERANDS = latency.OPERAND_CYCLES - 1
"""From a point's events to its operands."""


class Pointwise(wiring.Component):
    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        super().__init__(
            {
                **unit_members(isa.Vector, hardware),
                "write": Out(ports.window_write(hardware, ports.vector_port_bytes(hardware))),
                "vector_read": Out(ports.vector_read(hardware)),
                "vector_write": Out(ports.vector_write(hardware)),
                "fill": In(TABLE_FILL),
            }
        )

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        hardware = self._hardware
        vector = fields.view(isa.Vector, self.words, hardware)
        points = m.submodules.points = Points(hardware)
        m.d.comb += [points.accept.eq(self.accept), points.words.eq(self.words)]
        wiring.connect(m, points.read, wiring.flipped(self.read))
        wiring.connect(m, points.vector_read, wiring.flipped(self.vector_read))

        # Everything about a point travels beside it: to the combine stage, then to the reduction.
        cycles = _TO_OPERANDS + COMBINE_STAGE
        stages = Stages(m, "point", points.events.valid, hardware.clock_gating)
        active = stages.delay(points.active, "active", cycles)
        events = EVENTS(delay(m, points.events.as_value(), "events", cycles + 1, reset=True))
        reduce = latch(m, self.accept, vector.reduce, "reduce")
        values = self._lanes(m, vector, points, stages, reduce, active, events)
        marks = delay(m, Cat(events.emits, events.ends), "marks", reset=True)
        count = stages.delay(active, "count", latency.LANE_CYCLES - COMBINE_STAGE, stage=cycles)
        cycles = _TO_OPERANDS + latency.LANE_CYCLES
        address = stages.delay(points.out_address, "address", cycles)

        across = latch(m, self.accept, vector.across_lanes, "across")
        cycles = latency.tree_cycles(hardware)
        tree = Stages(m, "tree", across & marks[0], hardware.clock_gating)
        values[0] = Mux(across, _reduce_across(tree, reduce, values, cycles), values[0])
        marks = Mux(
            across, delay(m, Mux(across, marks, 0), "late_marks", cycles, reset=True), marks
        )
        address = Mux(across, tree.delay(address, "late_address", cycles), address)

        look = delay(m, marks[0], "look", reset=True)
        keep = delay(m, look, "keep", reset=True)
        results = self._finish(m, vector, values, Cat(marks[0], look, keep))
        cycles = latency.FINISH_CYCLES - 1
        address = latch(m, keep, delay(m, address, "kept_address", cycles), "result_address")
        count = latch(
            m, keep, delay(m, Mux(across, 1, count), "kept_count", cycles), "result_count"
        )
        self._write(
            m, vector, points, delay(m, keep, "writes", reset=True), results, address, count
        )
        self._end(m, marks[1], points.later_windows)
        return m

    def _end(self, m: Module, last_result: Value, later_windows: Value) -> None:
        """Pulse `done` once there has been room for every window of the last result."""
        cycles = latency.VECTOR_WRITE_CYCLES
        ending = delay(m, last_result, "ending", latency.FINISH_CYCLES + cycles, reset=True)
        ends = []
        for part, longer in enumerate(later_windows[1:]):
            ends.append(ending & ~longer)
            ending = delay(m, ending & longer, f"ending{part}", cycles, reset=True)
        m.d.comb += self.done.eq(any_of([*ends, ending]))

    def _lanes(
        self,
        m: Module,
        vector: fields.Fields,
        points: Points,
        stages: Stages,
        reduce: Value,
        active: Value,
        events: Value,
    ) -> list[Value]:
        hardware = self._hardware
        settings = {
            name: latch(m, self.accept, getattr(vector, name), name)
            for name in ("pad", "alu", "lift", "product", "combine")
        }
        active = wire(m, low_ones(active, hardware.vector_lanes), "active_mask")
        used = Const(-1, hardware.vector_lanes)
        if hardware.clock_gating:
            full, last = (low_ones(n, len(used)) for n in (vector.lanes.full, vector.lanes.last))
            used = latch(m, self.accept, full | last, "used_lanes")
        values = []
        for number in range(hardware.vector_lanes):
            lane = m.submodules[f"lane{number}"] = Lane(hardware.clock_gating)
            if hardware.clock_gating:
                # An unused lane still gives its identity to a reduction across the lanes.
                *early, late = (stages.valid(_TO_OPERANDS + n) for n in range(len(lane.stages)))
                m.d.comb += lane.stages.eq(Cat(Mux(used[number], Cat(early), 0), late))
            m.d.comb += [getattr(lane, name).eq(value) for name, value in settings.items()]
            m.d.comb += [
                immediate.eq(getattr(vector, name).place.address)
                for name, immediate in zip(SOURCES, lane.immediates, strict=True)
            ]
            m.d.comb += [
                lane.load.eq(self.accept),
                lane.window.eq(points.windows[number]),
                lane.take_window.eq(Mux(used[number], points.take_window[number], 0)),
                lane.vector.eq(self.vector_read.data[number]),
                lane.take_vector.eq(Mux(used[number], points.take_vector, 0)),
                lane.real.eq(points.real[number]),
                lane.reduce.eq(reduce),
                lane.active.eq(active[number]),
                lane.first.eq(events.first),
                lane.valid.eq(events.valid),
            ]
            values.append(lane.reduced)
        return values

    def _finish(
        self, m: Module, vector: fields.Fields, values: list[Value], stages: Value
    ) -> list[Value]:
        low = latch(m, self.accept, Mux(vector.low < vector.high, vector.low, vector.high), "low")
        high = latch(m, self.accept, vector.high, "high")
        lookup = latch(m, self.accept, vector.lookup, "lookup")
        results = []
        for number, value in enumerate(values):
            finisher = Finisher(table_sram(self._hardware), self._hardware.clock_gating)
            m.submodules[f"finisher{number}"] = finisher
            m.d.comb += [
                finisher.value.eq(value),
                finisher.low.eq(low),
                finisher.high.eq(high),
                finisher.lookup.eq(lookup),
                finisher.stages.eq(stages),
                finisher.fill.eq(self.fill.enable),
                finisher.fill_index.eq(self.fill.index),
                finisher.fill_value.eq(self.fill.value),
            ]
            results.append(finisher.result)
        return results

    def _write(
        self,
        m: Module,
        vector: fields.Fields,
        points: Points,
        writes: Value,
        results: list[Value],
        address: Value,
        count: Value,
    ) -> None:
        """Write the results, which stay in place until each of their windows has had its turn."""
        hardware, accept, out = self._hardware, self.accept, vector.out
        wide = latch(m, accept, out.place.wide, "out_wide")
        port = self.vector_write
        m.d.comb += [
            port.enable.eq(writes & wide),
            port.address.eq(address),
            port.banks.eq(latch(m, accept, fields.accumulator_banks(out.place), "vector_banks")),
            port.data.eq(Cat(results)),
            port.mask.eq(low_ones(count, hardware.vector_lanes)),
        ]

        port, port_bytes = self.write, len(self.write.mask)
        turns = [writes & ~wide]
        for part, exists in enumerate(points.later_windows, 1):
            soon = delay(m, turns[-1] & exists, f"window{part}_soon", reset=True)
            late = delay(m, soon & points.shared, f"window{part}_late", reset=True)
            turns.append(wire(m, soon & ~points.shared | late, f"window{part}"))
        part = wire(m, one_of(turns, map(Const, range(len(turns)))), "window_number")
        storage = latch(m, accept, out.storage, "out_storage")
        packings = [Cat(result[:bits] for result in results) for bits in (8, 16, 32)]
        windows = pieces(pick(m, storage, packings, "packed"), 8 * port_bytes)
        masks = pieces(low_ones(count << storage, 4 * hardware.vector_lanes), port_bytes)
        address = (address + part * port_bytes)[: len(address)]
        banks = latch(m, accept, fields.scratchpad_banks(out.place, hardware), "out_banks")
        requests = Stages(m, "write", wire(m, any_of(turns), "writing"), hardware.clock_gating)
        m.d.comb += [
            port.enable.eq(delay(m, requests.valid(0), "write_enable", reset=True)),
            port.address.eq(requests.delay(address, "write_address")),
            port.banks.eq(requests.delay(banks, "write_banks")),
            port.data.eq(requests.delay(pick(m, part, windows, "window_data"), "write_data")),
            port.mask.eq(requests.delay(pick(m, part, masks, "window_mask"), "write_mask")),
        ]


def _reduce_across(tree: Stages, operation: Value, values: list[Value], cycles: int) -> Value:
    """All of `values` combined, `cycles` later."""
    level = 0
    while len(values) > 1:
        pairs = zip(values[0::2], values[1::2], strict=True)
        values = [
            tree.delay(combine(operation, *pair), f"tree{level}_{number}", stage=level)
            for number, pair in enumerate(pairs)
        ]
        level += 1
    return tree.delay(values[0], "tree", cycles - level, stage=level)
