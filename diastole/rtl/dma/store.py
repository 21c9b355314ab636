"""The store engine. It sends one instruction at a time, and ends each on its last response.

It also reads the word of a `SetRegister`, since it has a port on the scratchpad.
"""

from amaranth import Cat, Const, Elaboratable, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out

from diastole.dsa import bus, isa, latency
from diastole.dsa.hardware import Hardware
from diastole.rtl import fields, ports
from diastole.rtl.dma import beats as dma
from diastole.rtl.dma.pacer import Pacer
from diastole.rtl.gating import only_while, under_way
from diastole.rtl.library import Platform
from diastole.rtl.logic import delay, latch, pieces, wire

_DATA_CYCLES = latency.STORE_DATA_CYCLES - 1


class StoreEngine(wiring.Component):
    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        super().__init__(
            {
                "issue": In(ports.issue(isa.Engine.STORE, hardware)),
                "control": In(ports.bus_control(hardware)),
                "axi": Out(ports.axi_write(hardware)),
                "read": Out(ports.window_read(hardware, hardware.bus_bytes)),
                "register": Out(ports.register_write()),
            }
        )

    def elaborate(self, platform: Platform) -> Elaboratable:
        m = Module()
        hardware, bus_bytes = self._hardware, self._hardware.bus_bytes
        burst = dma.burst_layout(hardware)
        layout = data.StructLayout(
            {"data": 8 * bus_bytes, "strobes": bus_bytes, "burst": burst, "final": 1}
        )
        queue = m.submodules.beats = SyncFIFO(width=layout.size, depth=dma.IN_FLIGHT)
        store, accept = fields.view(isa.Store, self.issue.words, hardware), Signal()
        beats = dma.Beats(m, store, accept, hardware)
        self._gather(m, store, accept, beats, queue, layout(queue.w_data))
        ready, done = self._track(m, accept, queue, layout(queue.r_data))
        may_step = Const(1)
        if hardware.paced_bursts:
            pacer = m.submodules.pacer = Pacer(
                hardware, send_cycles=bus.PACED_SEND_CYCLES, end_cycles=bus.PACED_STORE_CYCLES
            )
            beats.pace(pacer, store.region, self.control.paces[: ports.PROGRAM_BASE])
            m.d.comb += pacer.ended.eq(done)
            ready, may_step, done = ready & pacer.free, pacer.may_step, pacer.done
        m.d.comb += [
            beats.step.eq(beats.busy & may_step & dma.has_credit(m, beats.step, queue.r_en)),
            accept.eq(self.issue.valid & ready),
            self.issue.ready.eq(ready),
            self.issue.done.eq(done),
        ]
        if hardware.early_start:
            reading = Signal(name="reading")
            m.d.sync += reading.eq(accept | reading & ~ready)
            m.d.comb += self.issue.passes_on.eq(reading & ready | self.register.enable)
        if hardware.runtime_addresses:
            self._set_register(m, accept)
        accepts = self.issue.valid & self.issue.ready
        running = under_way(m, "running", accepts, self.issue.done, hardware.queue_depth)
        return only_while(running, m, hardware)

    def _gather(
        self,
        m: Module,
        store: fields.Fields,
        accept: Value,
        beats: dma.Beats,
        queue: SyncFIFO,
        entry: data.View,
    ) -> None:
        """Read each beat from the scratchpad into `queue`."""
        hardware = self._hardware
        start = store.place.address[: hardware.address_bits]
        address, mask = beats.window(start, beats.passed_bytes(), hardware.bus_bytes)
        burst = beats.burst(store.region, self.control.bases[: ports.PROGRAM_BASE])

        def with_data(value: Value, name: str, stage: int) -> Value:
            return beats.stages.delay(value, name, _DATA_CYCLES - stage, stage=stage)

        burst = burst.shape()(with_data(burst.as_value(), "burst", dma.BURST_CYCLES))
        mask = with_data(mask, "run_mask", dma.MASK_CYCLES)
        strobes = wire(m, Mux(burst.inside, mask, 0), "strobes")
        # Bytes without a strobe are zeroed, so that nothing else on chip shows on the bus.
        lanes = zip(strobes, pieces(self.read.data, 8), strict=True)
        banks = fields.bank_run(store.place, hardware.banks)
        reads = delay(m, beats.step, "reads", reset=True)
        m.d.comb += [
            self.read.enable.eq(reads),
            self.read.address.eq(address),
            self.read.banks.eq(latch(m, accept, banks, "banks")),
            queue.w_en.eq(delay(m, reads, "arrives", _DATA_CYCLES - 1, reset=True)),
            entry.data.eq(Cat(Mux(strobe, byte, 0) for strobe, byte in lanes)),
            entry.strobes.eq(strobes),
            entry.burst.eq(burst),
            entry.final.eq(delay(m, beats.final, "ends", _DATA_CYCLES)),
        ]

    def _track(
        self, m: Module, accept: Value, queue: SyncFIFO, head: data.View
    ) -> tuple[Value, Value]:
        """Send the beats. Say when a store has sent all, and when one has its last response."""
        sending = Signal()
        sent, answered = Signal(dma.OUTSTANDING_BITS), Signal(dma.OUTSTANDING_BITS)
        crowded = delay(m, (sent - answered)[dma.OUTSTANDING_BITS - 1], "crowded", reset=True)
        in_burst = self._send(m, queue, head, self.control.stop | crowded)
        all_sent = wire(m, queue.r_en & head.final, "all_sent")

        # Responses come in order, so a store ends when their count reaches its last burst's.
        marks = m.submodules.marks = SyncFIFO(width=len(sent), depth=self._hardware.queue_depth)
        m.d.sync += [
            sending.eq(accept | sending & ~all_sent),
            sent.eq(sent + (queue.r_en & self.axi.wlast)),
            answered.eq(answered + self.axi.bvalid),
            self.control.error.eq(self.axi.bvalid & self.axi.bresp[1]),
        ]
        m.d.comb += [
            self.axi.bready.eq(1),
            marks.w_data.eq(sent + 1),
            marks.w_en.eq(all_sent),
            marks.r_en.eq(marks.r_rdy & (marks.r_data == answered)),
            self.control.quiet.eq(~in_burst & (sent == answered)),
        ]
        return ~sending, marks.r_en

    def _send(self, m: Module, queue: SyncFIFO, head: data.View, hold_back: Value) -> Value:
        """Offer the oldest beat, with its address if it begins a burst. Say if a burst is open.

        Neither channel waits for the other within a burst: a slave may take the address only after
        the last beat, or no beat before the address.
        """
        axi = self.axi
        in_burst, address_waits = Signal(name="in_burst"), Signal(name="address_waits")
        begins = wire(m, queue.r_rdy & ~in_burst & ~address_waits & ~hold_back, "begins")
        waiting = latch(m, begins, head.burst.as_value(), "waiting_burst")
        burst = head.burst.shape()(wire(m, Mux(address_waits, waiting, head.burst), "offered"))
        dma.offer_burst(m, axi, "aw", burst, self.control.attributes, self._hardware)
        m.d.comb += [
            axi.awvalid.eq(begins | address_waits),
            axi.wvalid.eq(begins | queue.r_rdy & in_burst),
            axi.wdata.eq(head.data),
            axi.wstrb.eq(head.strobes),
            axi.wlast.eq(head.burst.length == 0),
            queue.r_en.eq(axi.wvalid & axi.wready),
        ]
        m.d.sync += [
            address_waits.eq(axi.awvalid & ~axi.awready),
            in_burst.eq((in_burst | begins) & ~(queue.r_en & axi.wlast)),
        ]
        return in_burst

    def _set_register(self, m: Module, accept_store: Signal) -> None:
        """Take over the issue and read ports. Instructions end in order, so it runs alone."""
        hardware, issue = self._hardware, self.issue
        instruction = fields.view(isa.SetRegister, issue.words, hardware)
        unfinished, accept = Signal(range(hardware.queue_depth + 1)), Signal(name="accept_set")
        m.d.sync += unfinished.eq(unfinished + (issue.valid & issue.ready) - issue.done)
        with m.If(instruction.opcode == isa.OPCODES[isa.SetRegister]):
            m.d.comb += [
                issue.ready.eq(unfinished == 0),
                accept.eq(issue.valid & issue.ready),
                accept_store.eq(0),
            ]
        source = instruction.source
        address = latch(m, accept, source.address[: hardware.address_bits], "word_address")
        banks = latch(m, accept, fields.bank_run(source, hardware.banks), "word_banks")
        reads = delay(m, accept, "reads_word", reset=True)
        with m.If(reads):
            m.d.comb += [
                self.read.enable.eq(1),
                self.read.address.eq(address),
                self.read.banks.eq(banks),
            ]
        m.d.comb += [
            self.register.enable.eq(
                delay(m, reads, "word_arrives", bus.SET_REGISTER_CYCLES - 1, reset=True)
            ),
            self.register.target.eq(latch(m, accept, instruction.target, "target")),
            self.register.value.eq(self.read.data[:32]),
        ]
        with m.If(self.register.enable):
            m.d.comb += issue.done.eq(1)
