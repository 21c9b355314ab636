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
from diastole.rtl.vector.settings import Settings, Turn
from diastole.rtl.vector.unit import TABLE_FILL, unit_members

_TO_OPERANDS = latency.OPERAND_CYCLES - 1
"""From a point's events to its operands."""


class Pointwise(wiring.Component):
    """With `early_start`, an instruction pulses `drains` and `passes_on` as `dsa.latency` says.

    From `drains` on, the one at the port may be accepted while `may_follow` is high.
    """

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        early = ("drains", "passes_on", "may_follow") if hardware.early_start else ()
        super().__init__(
            {
                **unit_members(isa.Vector, hardware),
                "write": Out(ports.window_write(hardware, ports.vector_port_bytes(hardware))),
                "vector_read": Out(ports.vector_read(hardware)),
                "vector_write": Out(ports.vector_write(hardware)),
                "fill": In(TABLE_FILL),
                **dict.fromkeys(early, Out(1)),
            }
        )

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        hardware = self._hardware
        vector = fields.view(isa.Vector, self.words, hardware)
        points = m.submodules.points = Points(hardware)
        settings = self._settings = Settings(m, self.accept, hardware)
        m.d.comb += [points.accept.eq(self.accept), points.words.eq(self.words)]
        wiring.connect(m, points.read, wiring.flipped(self.read))
        wiring.connect(m, points.vector_read, wiring.flipped(self.vector_read))

        # Everything about a point travels beside it: to the combine stage, then to the reduction.
        cycles = _TO_OPERANDS + COMBINE_STAGE
        stages = Stages(m, "point", points.events.valid, hardware.clock_gating)
        active = stages.delay(points.active, "active", cycles)
        events = EVENTS(delay(m, points.events.as_value(), "events", cycles + 1, reset=True))
        reduce = settings.hold(vector.reduce, "reduce", Turn.RESULTS)
        values = self._lanes(m, vector, points, stages, reduce, active, events)
        marks = delay(m, Cat(events.emits, events.ends), "marks", reset=True)
        count = stages.delay(active, "count", latency.LANE_CYCLES - COMBINE_STAGE, stage=cycles)
        cycles = _TO_OPERANDS + latency.LANE_CYCLES
        address = stages.delay(points.out_address, "address", cycles)

        will_cross = latch(m, self.accept, vector.across_lanes, "across")
        across = settings.pass_on(will_cross, "across", Turn.RESULTS)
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
        if hardware.early_start:
            self._end_early(m, vector, points, will_cross)
        else:
            ending = _after_windows(m, marks[1], latency.FINISH_CYCLES, points.later_windows)
            m.d.comb += self.done.eq(ending)
        return m

    def _end_early(self, m: Module, vector: fields.Fields, points: Points, across: Value) -> None:
        """Take the waits for the tree and for a result's windows first, and the fixed ones last."""
        hardware, last_point = self._hardware, points.events.ends
        late = delay(m, last_point & across, "crosses", latency.tree_cycles(hardware), reset=True)
        overlap_cycles = latency.VECTOR_OVERLAP_CYCLES
        cycles = _TO_OPERANDS + latency.LANE_CYCLES + latency.FINISH_CYCLES - overlap_cycles
        drains = _after_windows(m, last_point & ~across | late, cycles, points.later_windows)
        cycles = latency.accumulator_overlap_cycles(hardware)
        passes_on = delay(m, self.drains, "passing_on", overlap_cycles - cycles, reset=True)
        m.d.comb += [
            self.drains.eq(drains),
            self.passes_on.eq(passes_on),
            self.done.eq(delay(m, passes_on, "drained", cycles, reset=True)),
        ]
        is_vector = vector.opcode == isa.OPCODES[isa.Vector]
        m.d.sync += self.may_follow.eq(is_vector & ~points.reads_result & self._settings.have_moved)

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
        hardware, settings = self._hardware, self._settings
        turns = dict.fromkeys(("pad", "alu", "lift"), Turn.OPERANDS)
        turns |= {"product": Turn.PRODUCT, "combine": Turn.RESULTS}
        held = {name: settings.hold(getattr(vector, name), name, t) for name, t in turns.items()}
        immediates = [
            settings.keep(getattr(vector, name).place.address, f"{name}_immediate")
            for name in SOURCES
        ]
        active = wire(m, low_ones(active, hardware.vector_lanes), "active_mask")
        used = Const(-1, hardware.vector_lanes)
        if hardware.clock_gating:
            full, last = (low_ones(n, len(used)) for n in (vector.lanes.full, vector.lanes.last))
            used = latch(m, self.accept, full | last, "used_lanes")
            if hardware.early_start:
                used |= settings.pass_on(used, "used_lanes", Turn.PRODUCT)
        values = []
        for number in range(hardware.vector_lanes):
            lane = m.submodules[f"lane{number}"] = Lane(hardware.clock_gating)
            if hardware.clock_gating:
                # An unused lane still gives its identity to a reduction across the lanes.
                *early, late = (stages.valid(_TO_OPERANDS + n) for n in range(len(lane.stages)))
                m.d.comb += lane.stages.eq(Cat(Mux(used[number], Cat(early), 0), late))
            m.d.comb += [getattr(lane, name).eq(value) for name, value in held.items()]
            m.d.comb += [a.eq(b) for a, b in zip(lane.immediates, immediates, strict=True)]
            m.d.comb += [
                lane.load.eq(settings.changes(Turn.OPERANDS)),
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
        settings, least = self._settings, Mux(vector.low < vector.high, vector.low, vector.high)
        low = settings.hold(least, "low", Turn.RESULTS)
        high = settings.hold(vector.high, "high", Turn.RESULTS)
        lookup = settings.hold(vector.lookup, "lookup", Turn.RESULTS)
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
        hardware, settings, out = self._hardware, self._settings, vector.out
        wide = settings.hold(out.place.wide, "out_wide", Turn.WRITES)
        banks = settings.hold(fields.accumulator_banks(out.place), "vector_banks", Turn.WRITES)
        shared = settings.pass_on(points.shared, "shared", Turn.WRITES)
        later_windows = settings.pass_on(points.later_windows, "later_windows", Turn.WRITES)
        port = self.vector_write
        m.d.comb += [
            port.enable.eq(writes & wide),
            port.address.eq(address),
            port.banks.eq(banks),
            port.data.eq(Cat(results)),
            port.mask.eq(low_ones(count, hardware.vector_lanes)),
        ]

        port, port_bytes = self.write, len(self.write.mask)
        turns = [writes & ~wide]
        for part, exists in enumerate(later_windows, 1):
            soon = delay(m, turns[-1] & exists, f"window{part}_soon", reset=True)
            late = delay(m, soon & shared, f"window{part}_late", reset=True)
            turns.append(wire(m, soon & ~shared | late, f"window{part}"))
        part = wire(m, one_of(turns, map(Const, range(len(turns)))), "window_number")
        storage = settings.hold(out.storage, "out_storage", Turn.WRITES)
        packings = [Cat(result[:bits] for result in results) for bits in (8, 16, 32)]
        windows = pieces(pick(m, storage, packings, "packed"), 8 * port_bytes)
        masks = pieces(low_ones(count << storage, 4 * hardware.vector_lanes), port_bytes)
        address = (address + part * port_bytes)[: len(address)]
        banks = fields.scratchpad_banks(out.place, hardware)
        banks = settings.hold(banks, "out_banks", Turn.WRITES)
        requests = Stages(m, "write", wire(m, any_of(turns), "writing"), hardware.clock_gating)
        m.d.comb += [
            port.enable.eq(delay(m, requests.valid(0), "write_enable", reset=True)),
            port.address.eq(requests.delay(address, "write_address")),
            port.banks.eq(requests.delay(banks, "write_banks")),
            port.data.eq(requests.delay(pick(m, part, windows, "window_data"), "write_data")),
            port.mask.eq(requests.delay(pick(m, part, masks, "window_mask"), "write_mask")),
        ]


def _after_windows(m: Module, last: Value, cycles: int, later_windows: Value) -> Value:
    """A pulse `cycles` after `last`, and after room for every window of a result."""
    window_cycles = latency.VECTOR_WRITE_CYCLES
    ending = delay(m, last, "ending", cycles + window_cycles, reset=True)
    ends = []
    for part, longer in enumerate(later_windows[1:]):
        ends.append(ending & ~longer)
        ending = delay(m, ending & longer, f"ending{part}", window_cycles, reset=True)
    return any_of([*ends, ending])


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
