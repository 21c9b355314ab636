"""Keeps the instruction buffer filled, runs the repeats, and reads out instructions word by word.

The buffer is a ring that holds the consecutive pages that were fetched last, so it needs no tags.
A page is fetched by a load that the sequencer makes up and queues like any other.
"""

import itertools

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from diastole.dsa import bus, isa
from diastole.dsa.encoding import encode_instruction
from diastole.dsa.formats import (
    FETCH_OPCODE,
    PC_BITS,
    WORD_BITS,
    instruction_format,
    opcodes,
    paging,
)
from diastole.dsa.hardware import Hardware
from diastole.dsa.memories import instruction_sram
from diastole.rtl import fields, ports
from diastole.rtl.library import Platform
from diastole.rtl.logic import any_of, data_register, delay, latch, one_of, pick, pieces, wire
from diastole.rtl.sram import SramWrapper

TAG = data.StructLayout(
    {"engine": len(isa.Engine), "steps": 1, "index": 4, "anchored": 1, "last": 1}
)
"""What a word is. A bit of `engine` is set for a queue, `steps` for a `Next`, and none if idle."""


class Sequencer(wiring.Component):
    """An instruction takes four cycles and then one per word. `word` and `tag` go together.

    In an `odd_cycle` no word is read. A buffer with a single port is written then.
    """

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._formats = {kind: instruction_format(kind, hardware) for kind in opcodes(hardware)}
        super().__init__(
            {
                "page": In(ports.page_write(hardware)),
                "full": In(len(isa.Engine)),
                "busy": In(len(isa.Engine)),
                "odd_cycle": In(1),
                "claim": Out(len(isa.Engine)),
                "address": Out(PC_BITS),
                "word": Out(WORD_BITS),
                "tag": Out(TAG),
                "halted": Out(1),
                "illegal": Out(1),
                "fetch_stall": Out(1),
                "queue_stall": Out(1),
            }
        )

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        pc, reads = Signal(PC_BITS), Signal()
        stored = self._buffer(m, pc, reads)
        ring = _Ring(m, self._hardware, pc, self.page.arrived)
        count = data_register(32, "count")
        stack = _Stack(m, pc + 1, count)
        opcode, is_fetch = data_register(4, "opcode"), data_register(1, "is_fetch")
        index, tag = data_register(4, "index"), Signal(TAG)
        kinds = {
            kind: wire(m, opcode == number, f"is_{kind.__name__.lower()}")
            for kind, number in opcodes(self._hardware).items()
        }
        engine = Cat(
            any_of(kinds[kind] for kind in kinds if isa.ENGINES.get(kind) is engine)
            for engine in isa.Engine
        )
        formats = self._formats.values()
        last_index = one_of(kinds.values(), (Const(layout.words - 1) for layout in formats))
        anchors = one_of(kinds.values(), (Const(layout.anchors) for layout in formats))

        with m.FSM():
            with m.State("locate"):
                m.d.sync += self.address.eq(pc)
                m.next = "check"
            with m.State("check"):
                m.d.sync += [index.eq(0), is_fetch.eq(ring.wants_page)]
                with m.If(ring.missed):
                    m.d.comb += ring.restart.eq(1)
                    m.next = "locate"
                with m.Elif(ring.wants_page):
                    m.d.comb += ring.fetch.eq(1)
                    m.d.sync += opcode.eq(isa.OPCODES[isa.Load])
                    m.next = "claim"
                with m.Elif(~ring.present):
                    m.d.comb += self.fetch_stall.eq(1)
                with m.Elif(~self.odd_cycle):
                    m.d.comb += reads.eq(1)
                    m.next = "decode"
            with m.State("decode"):
                repeat = fields.view(isa.Repeat, stored, self._hardware)
                m.d.sync += [opcode.eq(repeat.opcode), count.eq(repeat.count)]
                m.next = "claim"
            with m.State("claim"):
                unbalanced = kinds[isa.Repeat] & stack.full | kinds[isa.Next] & stack.empty
                with m.If(unbalanced | ~any_of(kinds.values())):
                    m.d.comb += self.illegal.eq(1)
                with m.Elif(kinds[isa.Halt]):
                    m.d.comb += self.halted.eq(self.busy == 0)
                with m.Elif((engine & self.full).any()):
                    m.d.comb += self.queue_stall.eq(1)
                with m.Else():
                    m.d.comb += [self.claim.eq(engine), stack.push.eq(kinds[isa.Repeat])]
                    m.next = "read"
            with m.State("read"):
                m.d.comb += tag.index.eq(index)
                with m.If(~self.odd_cycle):
                    m.d.comb += [
                        reads.eq(~is_fetch),
                        tag.engine.eq(engine),
                        tag.steps.eq(kinds[isa.Next]),
                        tag.anchored.eq((index != 0) & (index <= anchors)),
                        tag.last.eq(index == last_index),
                        stack.iterate.eq(tag.last & tag.steps),
                    ]
                    again = stack.iterate & stack.again
                    m.d.sync += [
                        index.eq(index + 1),
                        pc.eq(Mux(again, stack.start, pc + ~is_fetch)),
                    ]
                with m.If(tag.last):
                    m.next = "locate"
                    if isa.SetRegister in kinds:
                        with m.If(kinds[isa.SetRegister]):
                            m.next = "await value"
            if isa.SetRegister in kinds:
                with m.State("await value"), m.If(~self.busy[isa.ENGINES[isa.SetRegister]]):
                    m.next = "locate"

        m.d.sync += self.tag.eq(tag)
        made_up = pick(m, self.tag.index, self._page_load(ring.fetched_page), "made_up")
        m.d.comb += self.word.eq(Mux(is_fetch, made_up, stored))
        return m

    def _buffer(self, m: Module, pc: Value, reads: Value) -> Value:
        """The word at `pc`, a cycle after `reads`."""
        memory = instruction_sram(self._hardware)
        sram = m.submodules.buffer = SramWrapper(memory)
        words, page = pieces(sram.read_data, WORD_BITS), self.page
        beats = memory.bits // len(page.data)
        word_bits, beat_bits = exact_log2(len(words)), exact_log2(beats)
        writes, row, place = page.enable, page.beat[beat_bits:], page.beat[:beat_bits]
        mask, written = 1 << place, page.data.replicate(beats)
        if memory.ports == 1:
            # Beats gather into a row, which is written with its last beat or else a cycle later.
            *early, last = (
                latch(m, page.enable & (place == n), page.data, f"beat{n}") for n in range(beats)
            )
            complete = page.enable & place.all()
            late = delay(m, complete & ~self.odd_cycle, "writes_late", reset=True)
            writes, row = complete & self.odd_cycle | late, Mux(late, delay(m, row, "row"), row)
            mask, written = Const(1), Cat(*early, Mux(late, last, page.data))
        m.d.comb += [sram.write_mask.eq(mask), sram.write_data.eq(written)]
        m.d.comb += sram.access(
            read=reads, read_address=pc[word_bits:], write=writes, write_address=row
        )
        return pick(m, delay(m, pc[:word_bits], "word_in_row"), words, "stored")

    def _page_load(self, page: Value) -> list[Value]:
        """The words of the load of `page`. Both anchors hold its offset: the ring wraps it."""
        load = bus.page_load(self._hardware)
        image = encode_instruction(load, self._hardware, bus.FETCH_PAUSES)
        bits = int.from_bytes(image, "little") ^ isa.OPCODES[isa.Load] ^ FETCH_OPCODE
        words = pieces(Const(bits, 8 * len(image)), WORD_BITS)
        for index in range(1, self._formats[isa.Load].anchors + 1):
            words[index] |= page.shift_left(exact_log2(load.run_bytes))
        return words


class _Ring:
    """Which pages the buffer has. Its outputs describe the `pc` of the cycle before."""

    def __init__(self, m: Module, hardware: Hardware, pc: Value, arrived: Value) -> None:
        pages = paging(hardware)
        word_bits = exact_log2(pages.page_words)
        low, high = (Signal(PC_BITS - word_bits, name=name) for name in ("low_page", "high_page"))
        awaited = Signal(range(hardware.queue_depth + 2), name="pages_awaited")
        self.restart, self.fetch = Signal(name="restart"), Signal(name="fetch")
        with m.If(self.restart):
            m.d.sync += [low.eq(pc[word_bits:]), high.eq(pc[word_bits:])]
        with m.Elif(self.fetch):
            m.d.sync += [high.eq(high + 1), low.eq(low + (high - low == pages.pages))]
        m.d.sync += awaited.eq(awaited + self.fetch - arrived)
        self.fetched_page = latch(m, self.fetch, high, "fetched_page")

        lead = data_register(signed(exact_log2(pages.pages) + 2), "pages_ahead")
        m.d.sync += lead.eq(high - (pc + (pages.reach_words - 1))[word_bits:])
        self.missed = delay(m, pc[word_bits:] < low, "missed")
        self.wants_page = lead <= pages.pages_ahead
        # Pages arrive in order, so those that are awaited are the highest.
        self.present = lead > awaited


class _Stack:
    """The open repeats, innermost first."""

    def __init__(self, m: Module, start: Value, count: Value) -> None:
        self.push, self.iterate = Signal(name="push"), Signal(name="iterate")
        depth = Signal(range(isa.REPEAT_DEPTH + 1), name="depth")
        starts = [data_register(PC_BITS, f"start{n}") for n in range(isa.REPEAT_DEPTH)]
        counts = [data_register(32, f"count{n}") for n in range(isa.REPEAT_DEPTH)]
        self.full, self.empty = depth == isa.REPEAT_DEPTH, depth == 0
        self.start, self.again = starts[0], delay(m, counts[0][1:].any(), "again")
        with m.If(self.push):
            m.d.sync += depth.eq(depth + 1)
            for entries, top in ((starts, start), (counts, count)):
                m.d.sync += [a.eq(b) for a, b in zip(entries, [top, *entries], strict=False)]
        with m.Elif(self.iterate & self.again):
            m.d.sync += counts[0].eq(counts[0] - 1)
        with m.Elif(self.iterate):
            m.d.sync += depth.eq(depth - 1)
            for entries in (starts, counts):
                m.d.sync += [a.eq(b) for a, b in itertools.pairwise(entries)]
