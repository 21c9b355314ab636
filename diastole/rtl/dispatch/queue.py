"""One engine's waiting instructions: words in an SRAM, and the next one laid out in registers.

An instruction is up to 13 words, so only the shortest queues are smaller as flip-flops.
"""

from amaranth import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from diastole.dsa.formats import WORD_BITS, slot_words
from diastole.dsa.hardware import Hardware
from diastole.dsa.isa import Engine
from diastole.dsa.memories import queue_is_registers, queue_sram
from diastole.rtl.dispatch.sequencer import TAG
from diastole.rtl.library import Platform
from diastole.rtl.logic import data_register, delay, wire
from diastole.rtl.sram import SramWrapper


class Queue(wiring.Component):
    """`words` holds the oldest instruction while `staged`, until `take`.

    If its SRAM has a single port, words come only in even cycles, and it reads in the odd ones.
    """

    def __init__(self, engine: Engine, hardware: Hardware) -> None:
        self._engine, self._hardware = engine, hardware
        self._slot_words = slot_words(engine, hardware)
        super().__init__(
            {
                "odd_cycle": In(1),
                "word": In(WORD_BITS),
                "tag": In(TAG),
                "words": Out(WORD_BITS * self._slot_words),
                "staged": Out(1),
                "take": In(1),
            }
        )

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        memory, size = queue_sram(self._engine, self._hardware), self._slot_words
        writes, slot = self.tag.engine[self._engine], Signal(range(memory.words))
        with m.If(writes & self.tag.last):
            m.d.sync += slot.eq(Mux(slot == memory.words - size, 0, slot + size))

        # Reading may begin once the first word is in: it never catches up with the writing.
        waiting = Signal(range(self._hardware.queue_depth + 1))
        occupied, index, address = Signal(), Signal(range(size)), Signal(range(memory.words))
        may_read = self.odd_cycle if memory.ports == 1 else Const(1)
        begins = wire(m, waiting.any() & ~occupied & may_read, "begins")
        reads = wire(m, begins | index.any() & may_read, "reads")
        m.d.sync += waiting.eq(waiting + (writes & (self.tag.index == 0)) - begins)
        m.d.sync += occupied.eq(begins | occupied & ~self.take)
        written = wire(m, slot + self.tag.index, "written")
        if queue_is_registers(self._engine, self._hardware):
            stored = [data_register(WORD_BITS, f"stored{n}") for n in range(memory.words)]
            for number, word in enumerate(stored):
                with m.If(writes & (written == number)):
                    m.d.sync += word.eq(self.word)
            read_data = wire(m, Array(stored)[delay(m, address, "read_address")], "read_data")
        else:
            sram = m.submodules.slots = SramWrapper(memory)
            m.d.comb += [sram.write_mask.eq(1), sram.write_data.eq(self.word)]
            m.d.comb += sram.access(
                read=reads, read_address=address, write=writes, write_address=written
            )
            read_data = sram.read_data
        with m.If(reads):
            m.d.sync += index.eq(Mux(index == size - 1, 0, index + 1))
            m.d.sync += address.eq(Mux(address == memory.words - 1, 0, address + 1))

        arrives = delay(m, reads, "arrives", reset=True)
        arriving = delay(m, index, "arriving")
        words = [data_register(WORD_BITS, f"word{number}") for number in range(size)]
        for number, word in enumerate(words):
            with m.If(arrives & (arriving == number)):
                m.d.sync += word.eq(read_data)
        m.d.sync += self.staged.eq(arrives & (arriving == size - 1) | self.staged & ~self.take)
        m.d.comb += self.words.eq(Cat(words))
        return m
