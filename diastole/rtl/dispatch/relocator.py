"""Owns the registers and the phases, and applies them to the anchor of each passing word."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from diastole.dsa import isa
from diastole.dsa.formats import FETCH_OPCODE, WORD_BITS, instruction_format
from diastole.dsa.hardware import Hardware
from diastole.rtl import fields, ports
from diastole.rtl.dispatch.sequencer import TAG
from diastole.rtl.gating import Stages
from diastole.rtl.library import Platform
from diastole.rtl.logic import delay, pick, pieces


class Relocator(wiring.Component):
    """Words leave three cycles after they enter.

    In the cycle after an instruction's last word, `commit` names its engine and `banks` its banks.
    A transfer also owns the bus if `ordered` has the bit of its base. With `early_start`,
    `weight_banks` are those of a `Matrix`'s `w`.
    """

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        super().__init__(
            {
                "word_in": In(WORD_BITS),
                "tag_in": In(TAG),
                "register": In(ports.register_write()),
                "ordered": In(len(ports.BASE_BUFFERS)),
                "word": Out(WORD_BITS),
                "tag": Out(TAG),
                "commit": Out(len(isa.Engine)),
                "banks": Out(ports.claim_bits(hardware)),
                "fence": Out(1),
                **({"weight_banks": Out(hardware.banks)} if hardware.early_start else {}),
            }
        )

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        hardware, size = self._hardware, fields.ANCHOR.size
        arrives = self.tag_in.engine.any() | self.tag_in.steps
        words = Stages(m, "word", arrives, hardware.clock_gating)
        word = words.delay(self.word_in, "word1")
        tag = TAG(delay(m, self.tag_in.as_value(), "tag1", reset=True))
        anchor = fields.ANCHOR(word[:size])
        offset = pick(m, anchor.register, self._registers(m, word, tag), "offset1")
        flipped = self._phases(m, word, tag).bit_select(anchor.phase, 1)
        moved = Mux(tag.anchored & flipped, anchor.bank_count, 0)

        offset = words.delay(Mux(tag.anchored, offset, 0), "offset2", stage=1)
        distance = Mux(
            anchor.wide, moved * hardware.accumulator_bank_vectors, moved * hardware.bank_bytes
        )
        distance = words.delay(distance, "distance2", stage=1)
        moved_word = Signal(WORD_BITS)
        m.d.comb += moved_word.eq(word)
        m.d.comb += fields.ANCHOR(moved_word[:size]).first_bank.eq(anchor.first_bank + moved)
        moved_word = words.delay(moved_word, "word2", stage=1)
        tag = TAG(delay(m, tag.as_value(), "tag2", reset=True))

        anchor = fields.ANCHOR(moved_word[:size])
        word = Cat((anchor.value + offset + distance)[:32], moved_word[32:])
        word = words.delay(word, "word3", stage=2)
        banks = Cat(fields.scratchpad_banks(anchor, hardware), fields.accumulator_banks(anchor))
        banks = delay(m, Mux(tag.anchored, banks, 0), "banks3")
        m.d.sync += self.tag.eq(tag)
        m.d.comb += self.word.eq(word)

        with m.If(self.tag.index == 0):
            m.d.sync += self.banks.eq(0)
            if hardware.ordered_bus:
                m.d.sync += self.banks[-1].eq(self._owns_bus(word))
            m.d.sync += self.fence.eq(fields.HEADER(word[: fields.HEADER.size]).fence)
        with m.Else():
            m.d.sync += self.banks.eq(self.banks | banks)
        if hardware.early_start:
            with m.If(self.tag.index == self._word_of_weights()):
                m.d.sync += self.weight_banks.eq(banks)
        m.d.sync += self.commit.eq(Mux(self.tag.last, self.tag.engine, 0))
        return m

    def _word_of_weights(self) -> int:
        layout = instruction_format(isa.Matrix, self._hardware).fields
        (anchor,) = (field for field in layout if field.path == ("w", "address"))
        return anchor.pieces[0][0] // WORD_BITS

    def _owns_bus(self, first_word: Value) -> Value:
        words = first_word.replicate(instruction_format(isa.Load, self._hardware).words)
        transfer = fields.view(isa.Load, words, self._hardware)
        is_transfer = transfer.opcode.matches(isa.OPCODES[isa.Load], isa.OPCODES[isa.Store])
        return Mux(
            transfer.opcode == FETCH_OPCODE,
            self.ordered[ports.PROGRAM_BASE],
            is_transfer & self.ordered.bit_select(transfer.region, 1),
        )

    def _registers(self, m: Module, word: Value, tag: Value) -> list[Value]:
        """Each word of a `Next` holds the steps of four registers."""
        registers = [Const(0, 32), *(Signal(32, name=f"r{n}") for n in range(1, isa.REGISTERS))]
        steps = pieces(word, 32)
        for lane, step in enumerate(steps):
            column = registers[lane :: len(steps)]
            total = pick(m, tag.index, column, f"stepping{lane}") + step
            for index, register in enumerate(column):
                if isinstance(register, Signal):
                    with m.If(tag.steps & (tag.index == index)):
                        m.d.sync += register.eq(total)
        if self._hardware.runtime_addresses:
            for number, register in enumerate(registers[1:], 1):
                with m.If(self.register.enable & (self.register.target == number)):
                    m.d.sync += register.eq(self.register.value)
        return registers

    def _phases(self, m: Module, word: Value, tag: Value) -> Value:
        phases = Signal(isa.PHASES - 1)
        with m.If(tag.engine.any() & (tag.index == 0)):
            flip = fields.HEADER(word[: fields.HEADER.size]).flip
            m.d.sync += phases.eq(phases ^ (1 << flip)[1:])
        return Cat(Const(0, 1), phases)
