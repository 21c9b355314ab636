"""The load engine. Its two sides walk the same transfers, a memory latency apart.

The address side takes a cycle per beat although it speaks only once per burst. That makes the
cycle count independent of where bursts are split, and so of addresses.
"""

from amaranth import Cat, Const, Elaboratable, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from diastole.dsa import bus, isa, latency
from diastole.dsa.formats import FETCH_OPCODE
from diastole.dsa.hardware import Hardware
from diastole.rtl import fields, ports
from diastole.rtl.dma import beats as dma
from diastole.rtl.dma.expander import Expander
from diastole.rtl.dma.pacer import Pacer
from diastole.rtl.gating import Stages, only_while, under_way
from diastole.rtl.library import Platform
from diastole.rtl.logic import delay, latch, wire


def _descriptor(hardware: Hardware) -> data.StructLayout:
    """What the data side needs of a load. Of the external address that is only the alignment."""
    lane_bits, bits = exact_log2(hardware.bus_bytes), hardware.address_bits
    return data.StructLayout(
        {
            "counts": data.ArrayLayout(isa.COUNT_BITS, isa.TRANSFER_LOOPS),
            "strides": data.ArrayLayout(lane_bits, isa.TRANSFER_LOOPS),
            "place_strides": data.ArrayLayout(bits, isa.TRANSFER_LOOPS),
            "offset": lane_bits,
            "beats": bits + 1,
            "run_bytes": bits + 1,
            "start": max(bits, exact_log2(hardware.instruction_kib * 1024)),
            "banks": hardware.banks,
            "is_page": 1,
            "coded": 1 if hardware.weight_coding else 0,
        }
    )


class Receiver(wiring.Component):
    """The data side: puts each beat into the scratchpad or the instruction buffer."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        super().__init__(
            {
                "next": In(_descriptor(hardware)),
                "has_next": In(1),
                "takes_next": Out(1),
                "valid": In(1),
                "data": In(8 * hardware.bus_bytes),
                "write": Out(ports.window_write(hardware, ports.load_port_bytes(hardware))),
                "page": Out(ports.page_write(hardware)),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        hardware, load, cycles = self._hardware, self.takes_next, dma.MASK_CYCLES
        beats = dma.Beats(m, self.next, load, hardware)
        m.d.comb += [load.eq(self.has_next & beats.free), beats.step.eq(self.valid)]
        if hardware.weight_coding:
            writes, address, mask, written = self._expand(m, beats)
        else:
            address, mask = beats.window(self.next.start, beats.passed_bytes(), hardware.bus_bytes)
            writes, written = self.valid, beats.stages.delay(self.data, "arrived")
        address = beats.stages.delay(address, "address", cycles - 1, stage=1)
        bits = self._hardware.address_bits
        writes = delay(m, writes, "writes", cycles, reset=True)
        is_page = delay(m, latch(m, load, self.next.is_page, "is_page"), "to_page", cycles)
        banks = delay(m, latch(m, load, self.next.banks, "banks"), "owned", cycles)
        written = beats.stages.delay(written, "written", cycles - 1, stage=1)
        ending = delay(
            m, self.valid & beats.final, "ending", latency.LOAD_WRITE_CYCLES - 1, reset=True
        )
        m.d.comb += [
            self.write.enable.eq(writes & ~is_page),
            self.write.address.eq(address[:bits]),
            self.write.banks.eq(banks),
            self.write.data.eq(written),
            self.write.mask.eq(mask),
            self.page.enable.eq(writes & is_page),
            self.page.beat.eq(address[exact_log2(hardware.bus_bytes) :]),
            self.page.data.eq(written),
            self.page.arrived.eq(ending & is_page),
            self.done.eq(ending),
        ]
        return m

    def _expand(self, m: Module, beats: dma.Beats) -> tuple[Value, Value, Value, Value]:
        """Whether a beat writes, its `Beats.window`, and its bytes a cycle later, coded or not."""
        bus_bytes, group_bytes = self._hardware.bus_bytes, len(self.write.mask)
        expander = m.submodules.expander = Expander(self._hardware)
        coded = latch(m, self.takes_next, self.next.coded, "coded")
        m.d.comb += [
            expander.valid.eq(self.valid & coded),
            expander.first.eq(beats.run_begins),
            expander.beat.eq(self.data),
        ]
        expanded_bytes = expander.groups_before.shift_left(exact_log2(group_bytes))
        passed = Mux(coded, expanded_bytes, beats.passed_bytes())
        address, mask = beats.window(self.next.start, passed, group_bytes)
        return (
            Mux(coded, expander.completes, self.valid),
            address,
            Mux(delay(m, coded, "coded2", dma.MASK_CYCLES), mask, mask[:bus_bytes]),
            Mux(
                delay(m, coded, "coded1"), expander.group, beats.stages.delay(self.data, "arrived")
            ),
        )


class LoadEngine(wiring.Component):
    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        super().__init__(
            {
                "issue": In(ports.issue(isa.Engine.LOAD, hardware)),
                "control": In(ports.bus_control(hardware)),
                "axi": Out(ports.axi_read(hardware)),
                "write": Out(ports.window_write(hardware, ports.load_port_bytes(hardware))),
                "page": Out(ports.page_write(hardware)),
            }
        )

    def elaborate(self, platform: Platform) -> Elaboratable:
        m = Module()
        load = fields.view(isa.Load, self.issue.words, self._hardware)
        accept = wire(m, self.issue.valid & self.issue.ready, "accept")
        beats = dma.Beats(m, load, accept, self._hardware)
        base = Mux(load.opcode == FETCH_OPCODE, ports.PROGRAM_BASE, load.region)
        receiver = self._receive(m, load, accept)
        free, may_step, done, arrived = beats.free, Const(1), receiver.done, receiver.page.arrived
        if self._hardware.paced_bursts:
            pacer = m.submodules.pacer = Pacer(
                self._hardware, send_cycles=0, end_cycles=bus.PACED_LOAD_CYCLES
            )
            beats.pace(pacer, base, self.control.paces)
            m.d.comb += [pacer.ended.eq(done), pacer.ended_note.eq(arrived)]
            free, may_step, done = pacer.free, pacer.may_step, pacer.done
            arrived = pacer.done & pacer.note
        self._request(m, beats, base, may_step)
        m.d.comb += [
            self.issue.ready.eq(free),
            self.issue.done.eq(done),
            self.page.enable.eq(receiver.page.enable),
            self.page.beat.eq(receiver.page.beat),
            self.page.data.eq(receiver.page.data),
            self.page.arrived.eq(arrived),
        ]
        running = under_way(m, "running", accept, done, self._hardware.queue_depth)
        return only_while(running, m, self._hardware)

    def _request(self, m: Module, beats: dma.Beats, base: Value, may_step: Value) -> None:
        hardware, axi = self._hardware, self.axi
        layout = dma.burst_layout(hardware)
        queue = m.submodules.bursts = SyncFIFO(width=layout.size, depth=dma.IN_FLIGHT)
        head = layout(queue.r_data)
        offered, outstanding = Signal(), Signal(dma.OUTSTANDING_BITS)
        held_back = (self.control.stop | outstanding[-1]) & ~offered
        dma.offer_burst(m, axi, "ar", head, self.control.attributes, hardware)
        asked = axi.arvalid & axi.arready
        m.d.comb += [
            beats.step.eq(beats.busy & may_step & dma.has_credit(m, beats.step, queue.r_en)),
            queue.w_data.eq(beats.burst(base, self.control.bases)),
            queue.w_en.eq(
                delay(m, beats.step, "stepped", latency.LOAD_ADDRESS_CYCLES - 1, reset=True)
            ),
            axi.arvalid.eq(queue.r_rdy & head.begins & ~held_back),
            queue.r_en.eq(asked | queue.r_rdy & ~head.begins),
            self.control.quiet.eq(~offered & (outstanding == 0)),
        ]
        m.d.sync += [
            offered.eq(axi.arvalid & ~axi.arready),
            outstanding.eq(outstanding + asked - (axi.rvalid & axi.rlast)),
        ]

    def _receive(self, m: Module, load: fields.Fields, accept: Signal) -> Receiver:
        hardware, axi = self._hardware, self.axi
        receiver = m.submodules.receiver = Receiver(hardware)
        answers = Stages(m, "answer", axi.rvalid, hardware.clock_gating)
        descriptor = Signal(_descriptor(hardware))
        # It cannot overflow: the dispatcher allows no more unfinished loads than this.
        queue = m.submodules.loads = SyncFIFO(
            width=len(Cat(descriptor)), depth=hardware.queue_depth
        )
        for name in ("counts", "strides", "place_strides"):
            m.d.comb += [descriptor[name][n].eq(item) for n, item in enumerate(getattr(load, name))]
        m.d.comb += [
            descriptor.offset.eq(load.offset),
            descriptor.beats.eq(load.beats),
            descriptor.run_bytes.eq(load.run_bytes),
            descriptor.start.eq(load.place.address),
            descriptor.banks.eq(fields.bank_run(load.place, hardware.banks)),
            descriptor.is_page.eq(load.opcode == FETCH_OPCODE),
            queue.w_data.eq(descriptor),
            queue.w_en.eq(accept),
            receiver.next.eq(queue.r_data),
            receiver.has_next.eq(queue.r_rdy),
            queue.r_en.eq(receiver.takes_next),
            axi.rready.eq(1),
            receiver.valid.eq(delay(m, axi.rvalid, "received", reset=True)),
            receiver.data.eq(answers.delay(axi.rdata, "received_data")),
        ]
        if hardware.weight_coding:
            m.d.comb += descriptor.coded.eq(load.coded)
        m.d.sync += self.control.error.eq(axi.rvalid & axi.rresp[1])
        wiring.connect(m, receiver.write, wiring.flipped(self.write))
        return receiver
