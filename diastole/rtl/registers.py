"""The AXI4-Lite register block: starts and stops a run, and counts its cycles."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from diastole.dsa import registers
from diastole.dsa.formats import WORD_BYTES
from diastole.dsa.hardware import Hardware
from diastole.dsa.isa import Engine
from diastole.dsa.registers import Control, Register, Status
from diastole.dsa.system import BUFFERS
from diastole.rtl import ports
from diastole.rtl.library import Platform
from diastole.rtl.logic import delay, wire


class Registers(wiring.Component):
    """The rest of the accelerator is held in reset unless `running`, so every run starts alike."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        super().__init__(
            {
                "axi": In(ports.axi_lite()),
                "irq": Out(1),
                "running": Out(1),
                "progress": In(ports.progress()),
                "streaming": In(1),
                "load": Out(ports.bus_control(hardware)),
                "store": Out(ports.bus_control(hardware)),
                "ordered": Out(len(ports.BASE_BUFFERS)),
            }
        )

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        axi = self.axi
        m.d.sync += axi.awready.eq(axi.awvalid & axi.wvalid & ~axi.awready & ~axi.bvalid)
        m.d.sync += axi.bvalid.eq(axi.awready | axi.bvalid & ~axi.bready)
        m.d.comb += axi.wready.eq(axi.awready)
        commands = Mux(
            self._written(registers.CONTROL) & axi.wstrb[0], axi.wdata[: len(Control)], 0
        )
        start = wire(m, (commands & Control.START.value).any() & ~self.running, "start")
        values = {
            registers.STATUS: self._run(m, start, commands),
            registers.HARDWARE_ID: Const(self._hardware.identity),
            **self._settings(m),
            **self._counters(m, start),
            **self._whereabouts(m),
        }
        m.d.comb += axi.arready.eq(~axi.rvalid)
        m.d.sync += axi.rvalid.eq(Mux(axi.rvalid, ~axi.rready, axi.arvalid))
        with m.If(axi.arvalid & axi.arready), m.Switch(axi.araddr[2:]):
            for register, value in values.items():
                with m.Case(register.offset // 4):
                    m.d.sync += axi.rdata.eq(value)
            with m.Default():
                m.d.sync += axi.rdata.eq(0)
        return m

    def _written(self, register: Register) -> Value:
        return self.axi.awready & (self.axi.awaddr[2:] == register.offset // 4)

    def _run(self, m: Module, start: Value, commands: Value) -> Value:
        """The status. A run that must stop first lets the bursts under way finish."""
        outcome, stopping = Signal(Status), Signal()
        # The engines' reset takes effect a cycle after the run ends, so `stop` must outlast it.
        stop = stopping | ~self.running
        m.d.comb += [self.load.stop.eq(stop), self.store.stop.eq(stop)]
        with m.If((commands & Control.CLEAR_IRQ.value).any()):
            m.d.sync += self.irq.eq(0)
        with m.If(start):
            m.d.sync += [self.running.eq(1), self.irq.eq(0)]
        with m.Elif(stopping):
            with m.If(self.load.quiet & self.store.quiet):
                m.d.sync += [self.running.eq(0), stopping.eq(0), self.irq.eq(1)]
        with m.Elif(self.running):
            with m.If(self.load.error | self.store.error):
                m.d.sync += [stopping.eq(1), outcome.eq(Status.BUS_ERROR)]
            with m.Elif(self.progress.illegal):
                m.d.sync += [stopping.eq(1), outcome.eq(Status.ILLEGAL_INSTRUCTION)]
            with m.Elif(self.progress.halted):
                m.d.sync += [self.running.eq(0), self.irq.eq(1), outcome.eq(Status.DONE)]
            with m.Elif((commands & Control.ABORT.value).any()):
                m.d.sync += [stopping.eq(1), outcome.eq(Status.ABORTED)]
        return Mux(self.running, Status.RUNNING, outcome)

    def _settings(self, m: Module) -> dict[Register, Value]:
        """The registers that the host writes between runs, and what the bus makes of them."""
        hardware, values = self._hardware, dict[Register, Value]()
        strobed = Cat(strobe.replicate(8) for strobe in self.axi.wstrb)

        def field(register: Register, first: int, bits: int, init: int = 0) -> Signal:
            stored = Signal(bits, name=f"{register.name}_{first}", init=init)
            written, mask = self.axi.wdata[first : first + bits], strobed[first : first + bits]
            with m.If(self._written(register) & ~self.running):
                m.d.sync += stored.eq(written & mask | stored & ~mask)
            values[register] = values.get(register, 0) | stored.shift_left(first)
            return stored

        engines = (self.load, self.store)
        attributes = field(
            registers.ATTRIBUTES, 0, ports.ATTRIBUTES.size, registers.USUAL_ATTRIBUTES
        )
        m.d.comb += [engine.attributes.eq(attributes) for engine in engines]
        for index, buffer in enumerate(ports.BASE_BUFFERS):
            page = [field(registers.ADDRESSES[buffer], ports.PAGE_BITS, 32 - ports.PAGE_BITS)]
            if high_bits := hardware.axi_address_bits - 32:
                page.append(field(registers.HIGH_ADDRESSES[buffer], 0, high_bits))
            m.d.comb += [engine.bases[index].eq(Cat(page)) for engine in engines]
            if hardware.paced_bursts:
                waits = registers.WAITS[buffer]
                pace = Cat(
                    field(registers.BEAT_TIMES[buffer], 0, registers.BEAT_BITS),
                    field(waits, 0, registers.LATENCY_BITS),
                    field(waits, registers.PAUSE_SHIFT, registers.PAUSE_BITS),
                )
                m.d.comb += [engine.paces[index].eq(pace) for engine in engines]
        if hardware.ordered_bus:
            ordered = field(registers.ORDERED, 0, len(BUFFERS))
            by_base = (ordered[BUFFERS.index(buffer)] for buffer in ports.BASE_BUFFERS)
            m.d.comb += self.ordered.eq(Cat(by_base))
        return values

    def _counters(self, m: Module, start: Value) -> dict[Register, Value]:
        def count(register: Register, event: Value) -> Value:
            counter = Signal(32, name=register.name)
            with m.If(start):
                m.d.sync += counter.eq(0)
            with m.Elif(event):
                m.d.sync += counter.eq(counter + 1)
            return counter

        progress = self.progress
        events = {
            registers.ARRAY_CYCLES: self.streaming,
            registers.FETCH_STALLS: progress.fetch_stall,
            registers.QUEUE_STALLS: progress.queue_stall,
            **{registers.BANK_STALLS[engine]: progress.bank_stalls[engine] for engine in Engine},
        }
        values = {
            register: count(register, delay(m, event & self.running, "event", reset=True))
            for register, event in events.items()
        }
        values[registers.CYCLES] = low = count(registers.CYCLES, self.running)
        values[registers.CYCLES_HIGH] = count(registers.CYCLES_HIGH, self.running & low.all())
        return values

    def _whereabouts(self, m: Module) -> dict[Register, Value]:
        """They follow the run and then keep their values, to show where it stopped."""
        progress, shift = self.progress, exact_log2(WORD_BYTES)
        live = {
            registers.BUSY: progress.busy,
            registers.DISPATCH_AT: progress.dispatch_at.shift_left(shift),
        }
        for engine, register in registers.ENGINE_AT.items():
            live[register] = Mux(progress.busy[engine], progress.engine_at[engine], 0).shift_left(
                shift
            )
        values = {register: Signal(len(v), name=register.name) for register, v in live.items()}
        with m.If(~self.load.stop):
            m.d.sync += [values[register].eq(value) for register, value in live.items()]
        return values
