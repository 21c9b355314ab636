"""Two sequencers that work one pass apart.

The tile side walks the outer four loops and shifts each pass's weights into the shadows. It then
hands the pass over to the stream side, which walks the inner two, and goes on at once to the next
pass, of this instruction or of the next.
"""

from amaranth import Cat, Const, Elaboratable, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from diastole.dsa import isa, latency
from diastole.dsa.hardware import Hardware
from diastole.rtl import fields, ports
from diastole.rtl.accumulator import UPDATE_CYCLES
from diastole.rtl.array import array_feed, x_bytes
from diastole.rtl.gating import Stages, only_while, under_way
from diastole.rtl.library import Platform
from diastole.rtl.logic import data_register, delay, latch, low_ones, pieces, wire
from diastole.rtl.loops import GUARD_CYCLES, real_lanes
from diastole.rtl.matrix.nests import DATA_CYCLES, Nests
from diastole.rtl.matrix.tiles import TileLoader, w_bytes


class MatrixEngine(wiring.Component):
    """`streaming` is high for each point that enters the array."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._part_bits = exact_log2(hardware.cols // hardware.vector_lanes)
        super().__init__(
            {
                "issue": In(ports.issue(isa.Engine.MATRIX, hardware)),
                "x": Out(ports.window_read(hardware, x_bytes(hardware))),
                "w": Out(ports.window_read(hardware, w_bytes(hardware))),
                "feed": Out(array_feed(hardware)),
                "update": Out(ports.row_update(hardware)),
                "streaming": Out(1),
            }
        )

    def elaborate(self, platform: Platform) -> Elaboratable:
        m = Module()
        hardware, issue = self._hardware, self.issue
        matrix = fields.view(isa.Matrix, issue.words, hardware)
        nests = Nests(m, matrix, wire(m, issue.valid & issue.ready, "accept"), hardware)
        accept, handover = nests.accept, nests.handover
        w_banks = latch(m, accept, fields.bank_run(matrix.w, hardware.banks), "w_banks")
        x_banks = nests.carry(fields.bank_run(matrix.x, hardware.banks), "x_banks")

        busy, loaded, in_pass = Signal(), Signal(), Signal()
        blocked = in_pass & (w_banks & x_banks).any()
        tiles = TileLoader(
            m, matrix, nests, wire(m, busy & ~loaded & ~blocked, "loading"), hardware
        )
        # Only the first step of a tile can be blocked, so the last need not ask.
        complete = wire(m, loaded | tiles.last_step, "complete")
        pass_ends = wire(m, nests.inner.step & nests.inner.final, "pass_ends")
        may_begin, rests = Const(1), Const(0)
        if hardware.single_port_accumulator:
            may_begin, rests = self._take_turns(m, matrix, nests, in_pass)
        if hardware.early_start:
            may_begin &= issue.may_stream
        m.d.comb += [
            handover.eq(complete & (~in_pass | pass_ends) & may_begin),
            nests.step.eq(in_pass & ~rests),
            issue.ready.eq(~busy | handover & nests.outer.final),
            self.streaming.eq(nests.step),
            self.w.banks.eq(delay(m, w_banks, "w_owned")),
            self.x.banks.eq(delay(m, x_banks, "x_owned")),
        ]
        m.d.sync += [
            busy.eq(accept | ~issue.ready),
            loaded.eq(complete & ~handover),
            in_pass.eq(handover | in_pass & ~pass_ends),
        ]
        tiles.connect(self.w, self.feed)
        self._stream(m, matrix, nests)
        self._steer_sums(m, matrix, nests, pass_ends)
        if hardware.clock_gating:
            running = under_way(m, "running", accept, issue.done, hardware.queue_depth)
            m.d.comb += self.feed.busy.eq(running)
        return only_while(self.feed.busy, m, hardware)

    def _take_turns(
        self, m: Module, matrix: fields.Fields, nests: Nests, in_pass: Value
    ) -> tuple[Value, Value]:
        """Keep the reads and the writes of a single-port accumulator apart, as `latency` says.

        Return whether the next pass may begin, and whether the stream rests in this cycle.
        """
        odd_cycles = [Const(1), matrix.counts[0][0]]
        if self._hardware.filter_mode:
            pattern = matrix.filter
            own = (pattern.steps[0][0], pattern.steps[1][0] & pattern.line[0])
            odd_cycles = [Mux(pattern.present, *pair) for pair in zip(own, odd_cycles, strict=True)]
        odd_rows = Cat(stride[self._part_bits] for stride in matrix.out_strides)
        moving = wire(m, Cat(count != 1 for count in matrix.counts), "moving")
        out_of_step = (moving & (odd_rows ^ Cat(odd_cycles))).any()
        adds = wire(m, matrix.accumulate | matrix.reduce_loops.any(), "adds")
        slow = nests.carry(adds & out_of_step & (moving & Cat(odd_cycles)).any(), "slow")

        even = data_register(1, "even")
        """An even number of cycles has passed since the last handover."""
        m.d.sync += even.eq(~nests.handover & ~even)
        recent = Signal(latency.WRITE_BACK_CYCLES - 1)
        m.d.sync += recent.eq(Cat(in_pass, recent))
        is_turn = Mux(nests.outer.first.all(), ~in_pass & ~recent.any(), even)
        return is_turn | ~latch(m, nests.accept, adds, "takes_turns"), slow & ~even

    def _stream(self, m: Module, matrix: fields.Fields, nests: Nests) -> None:
        """Read a point of `x` at each step and put the pad value where a guard fails."""
        hardware, feed, lanes = self._hardware, self.feed, len(self.feed.x)
        points = Stages(m, "point", nests.step, hardware.clock_gating)
        start = matrix.x.address[: hardware.address_bits]
        address = nests.walk("x", start, matrix.x_strides, nests.points)
        m.d.comb += self.x.address.eq(points.delay(address, "x_address"))
        m.d.comb += self.x.enable.eq(delay(m, nests.step, "x_enable", reset=True))

        real = Const(-1, lanes).as_unsigned()
        for number, guard in enumerate(matrix.guards):
            name = f"guard{number}"
            position = nests.walk(name, guard.offset, guard.strides, nests.points)
            bound = nests.carry(guard.bound, f"{name}_bound")
            per_lane = nests.carry(guard.per_lane, f"{name}_lanes")
            real &= real_lanes(m, points, f"{name}_real", position, bound, per_lane, lanes)
        real = points.delay(real, "real", DATA_CYCLES - GUARD_CYCLES, stage=GUARD_CYCLES)
        # Inactive lanes meet zero weights. Padding them too keeps unknown bytes out.
        active = latch(
            m, nests.handover, Mux(nests.filters, nests.width, nests.depth), "pass_lanes"
        )
        real &= low_ones(points.delay(active, "x_lanes", DATA_CYCLES), lanes)
        real = wire(m, real, "kept_lanes")
        pad = points.delay(nests.carry(matrix.pad, "pad"), "x_pad", DATA_CYCLES).as_unsigned()
        xs = [
            wire(m, Mux(real[n], x, pad), f"padded{n}")
            for n, x in enumerate(pieces(self.x.data, 8))
        ]

        filters = latch(m, nests.handover, nests.filters, "pass_filters")
        filters = points.delay(filters, "x_filters", DATA_CYCLES)
        if hardware.second_shadow:
            by_chain = [
                *xs[0 : hardware.rows : 2],
                *xs[1 : hardware.rows : 2],
                *xs[hardware.rows :],
            ]
            xs = [Mux(filters, *pair) for pair in zip(xs, by_chain, strict=True)]
        cycles = latency.ARRAY_FEED_CYCLES
        for number, (port, x) in enumerate(
            zip((*feed.x, feed.filter), (*xs, filters), strict=True)
        ):
            m.d.comb += port.eq(
                points.delay(x, f"x{number}", cycles - DATA_CYCLES, stage=DATA_CYCLES)
            )
        width = Mux(nests.step, latch(m, nests.handover, nests.width, "pass_width"), 0)
        m.d.comb += [
            feed.width.eq(delay(m, width, "x_width", cycles)),
            feed.swap.eq(delay(m, nests.handover, "swap", cycles)),
        ]

    def _steer_sums(self, m: Module, matrix: fields.Fields, nests: Nests, pass_ends: Value) -> None:
        """Send each output's destination alongside it, to meet its sums at the accumulator."""
        hardware, outer, part_bits = self._hardware, nests.outer, self._part_bits
        start = matrix.out.address[part_bits : hardware.address_bits]
        strides = [stride[part_bits:] for stride in matrix.out_strides]
        row = nests.walk("out", start, strides, nests.inner.move)
        reduced = low_ones(matrix.reduce_loops, len(outer.first))
        reduced = latch(m, nests.accept, reduced, "reduced")
        fresh = latch(m, nests.accept, ~matrix.accumulate, "fresh")
        replace = latch(m, nests.handover, fresh & (outer.first | ~reduced).all(), "replace")
        banks = nests.carry(fields.accumulator_banks(matrix.out), "out_banks")
        ends = pass_ends & latch(m, nests.handover, outer.final, "ends")

        drain_cycles = latency.matrix_drain_cycles(hardware)
        cycles = drain_cycles - UPDATE_CYCLES
        update = self.update
        outputs = Stages(m, "output", nests.inner.step, hardware.clock_gating)
        target = outputs.delay(Cat(row, banks, replace), "target", cycles)
        m.d.comb += [
            Cat(update.address[part_bits:], update.banks, update.replace).eq(target),
            update.enable.eq(delay(m, nests.inner.step, "updating", cycles, reset=True)),
        ]
        if hardware.early_start:
            early_cycles = latency.MATRIX_OVERLAP_CYCLES
            ends = delay(m, ends, "passes_on", drain_cycles - early_cycles, reset=True)
            m.d.comb += self.issue.passes_on.eq(ends)
            drain_cycles = early_cycles
        m.d.comb += self.issue.done.eq(delay(m, ends, "done", drain_cycles, reset=True))
