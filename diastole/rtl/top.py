"""The whole accelerator."""

from amaranth import ClockDomain, ClockSignal, DomainRenamer, Module, ResetSignal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from diastole.dsa.hardware import Hardware
from diastole.rtl import ports
from diastole.rtl.accumulator import Accumulator
from diastole.rtl.array import Array
from diastole.rtl.dispatch.dispatcher import Dispatcher
from diastole.rtl.dma.load import LoadEngine
from diastole.rtl.dma.store import StoreEngine
from diastole.rtl.library import Platform
from diastole.rtl.matrix import MatrixEngine
from diastole.rtl.registers import Registers
from diastole.rtl.scratchpad import Scratchpad
from diastole.rtl.vector.engine import VectorEngine


class Accelerator(wiring.Component):
    """An AXI4 master, an AXI4-Lite register block and an interrupt, on one clock."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        master = {**ports.axi_write(hardware).members, **ports.axi_read(hardware).members}
        super().__init__(
            {"irq": Out(1), "m_axi": Out(wiring.Signature(master)), "s_axi": In(ports.axi_lite())}
        )

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        hardware = self._hardware
        registers = m.submodules.registers = Registers(hardware)
        # The same clock, with a reset that is also held between runs.
        m.domains.run = run = ClockDomain(local=True)
        m.d.comb += [run.clk.eq(ClockSignal()), run.rst.eq(ResetSignal() | ~registers.running)]
        in_run = DomainRenamer("run")
        dispatcher = m.submodules.dispatcher = in_run(Dispatcher(hardware))
        load = m.submodules.load = in_run(LoadEngine(hardware))
        store = m.submodules.store = in_run(StoreEngine(hardware))
        matrix = m.submodules.matrix = in_run(MatrixEngine(hardware))
        array = m.submodules.array = in_run(Array(hardware))
        vector = m.submodules.vector = in_run(VectorEngine(hardware))
        scratchpad = m.submodules.scratchpad = in_run(Scratchpad(hardware))
        accumulator = m.submodules.accumulator = in_run(Accumulator(hardware))

        for pair in (
            (wiring.flipped(self.s_axi), registers.axi),
            (registers.load, load.control),
            (registers.store, store.control),
            (dispatcher.progress, registers.progress),
            (dispatcher.load, load.issue),
            (dispatcher.store, store.issue),
            (dispatcher.matrix, matrix.issue),
            (dispatcher.vector, vector.issue),
            (load.page, dispatcher.page),
            (load.write, scratchpad.load),
            (store.read, scratchpad.store),
            (store.register, dispatcher.register),
            (matrix.x, scratchpad.x),
            (matrix.w, scratchpad.w),
            (matrix.feed, array.feed),
            (matrix.update, accumulator.update),
            (vector.read, scratchpad.vector_read),
            (vector.write, scratchpad.vector_write),
            (vector.vector_read, accumulator.read),
            (vector.vector_write, accumulator.write),
        ):
            wiring.connect(m, *pair)
        m.d.comb += [a.eq(b) for a, b in zip(accumulator.sums, array.sums, strict=True)]
        m.d.comb += [registers.streaming.eq(matrix.streaming), self.irq.eq(registers.irq)]
        m.d.comb += dispatcher.ordered.eq(registers.ordered)
        for channels in (load.axi, store.axi):
            for name, member in channels.signature.members.items():
                inner, outer = getattr(channels, name), getattr(self.m_axi, name)
                m.d.comb += outer.eq(inner) if member.flow == Out else inner.eq(outer)
        return m
