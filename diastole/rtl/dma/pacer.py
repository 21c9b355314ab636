"""Holds a load or store engine to the schedule that `dsa.bus` describes."""

from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from diastole.dsa import bus, registers
from diastole.dsa.formats import PAUSE_BITS
from diastole.dsa.hardware import Hardware
from diastole.rtl import ports
from diastole.rtl.library import Platform
from diastole.rtl.logic import data_register, latch, wire

_TICK_BITS = exact_log2(bus.TICKS)
_DEBT_BITS = registers.BEAT_BITS + 3
_CLOCK_BITS = registers.LATENCY_BITS + 1


class Pacer(wiring.Component):
    """A transfer is `accept`ed with its `pace` and `pauses`, and then steps when it `may_step`.

    The engine is `free` once the steps are over and the schedule is too. `ended` says that the
    oldest transfer has its last answer. `done` follows, with the same `note`, once that is due.
    A slower memory than the registers describe only makes each of these later.
    """

    def __init__(self, hardware: Hardware, *, send_cycles: int, end_cycles: int) -> None:
        self._depth = hardware.queue_depth
        self._send_cycles, self._end_cycles = send_cycles, end_cycles
        super().__init__(
            {
                "accept": In(1),
                "pace": In(ports.PACE),
                "pauses": In(PAUSE_BITS),
                "stepping": In(1),
                "may_step": Out(1),
                "step": In(1),
                "run_ends": In(1),
                "free": Out(1),
                "ended": In(1),
                "ended_note": In(1),
                "done": Out(1),
                "note": Out(1),
            }
        )

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        latency = latch(m, self.accept, self.pace.latency_cycles, "latency")
        # Answers come in order, so a schedule waits until those of a slower memory are in.
        active, answers_left = Signal(), Signal.like(latency, reset_less=False)
        running = wire(m, active & (answers_left <= latency), "running")
        debt = self._debt(m, running)
        paid = debt <= -self._send_cycles * bus.TICKS
        finishes = wire(m, running & ~self.stepping & paid, "finishes")
        m.d.comb += [
            self.may_step.eq(running & (debt < bus.TICKS)),
            self.free.eq(~active | finishes),
        ]
        m.d.sync += active.eq(self.accept | ~self.free)
        with m.If(finishes):
            m.d.sync += answers_left.eq(latency)
        with m.Elif(answers_left.any()):
            m.d.sync += answers_left.eq(answers_left - 1)
        self._end(m, finishes, latency)
        return m

    def _debt(self, m: Module, running: Value) -> Value:
        """How many ticks the steps are ahead of the time. Steps that were held up may catch up."""
        every_beat = self.pauses == bus.PAUSE_EVERY_BEAT
        pause_cycles = Mux(every_beat, 1, self.pauses) * self.pace.pause_cycles
        pause_cycles = latch(m, self.accept, pause_cycles, "pause_cycles")
        pauses_now = self.run_ends | latch(m, self.accept, every_beat, "every_beat")
        beat_ticks = latch(m, self.accept, self.pace.beat_ticks, "beat_ticks")
        charge = beat_ticks + Mux(pauses_now, pause_cycles, 0).shift_left(_TICK_BITS)
        debt = data_register(signed(_DEBT_BITS), "debt")
        far_behind = debt[-1] & ~debt[-2]
        later = wire(m, debt - Mux(far_behind, 0, bus.TICKS), "later")
        with m.If(self.accept):
            m.d.sync += debt.eq(0)
        with m.Elif(running):
            m.d.sync += debt.eq(Mux(self.step, later + charge, later))
        return debt

    def _end(self, m: Module, finishes: Value, latency: Value) -> None:
        deadlines = m.submodules.deadlines = SyncFIFO(width=_CLOCK_BITS, depth=self._depth)
        answered = m.submodules.answered = SyncFIFO(width=1, depth=self._depth)
        clock, overdue = Signal(_CLOCK_BITS), Signal(range(self._depth + 1))
        with m.If(finishes | deadlines.r_rdy):
            m.d.sync += clock.eq(clock + 1)
        m.d.sync += overdue.eq(overdue + deadlines.r_en - self.done)
        m.d.comb += [
            # `overdue` rises a cycle after the deadline.
            deadlines.w_data.eq(clock + latency + (self._end_cycles - 1)),
            deadlines.w_en.eq(finishes),
            deadlines.r_en.eq(deadlines.r_rdy & (deadlines.r_data == clock)),
            answered.w_data.eq(self.ended_note),
            answered.w_en.eq(self.ended),
            answered.r_en.eq(self.done),
            self.done.eq(answered.r_rdy & overdue.any()),
            self.note.eq(answered.r_data),
        ]
