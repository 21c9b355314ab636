"""The SRAMs of a machine, as data: the RTL builds these and the cost model prices them."""

from dataclasses import dataclass

from diastole.dsa.formats import WORD_BITS, slot_words
from diastole.dsa.hardware import ACCUMULATOR_BANKS, Hardware
from diastole.dsa.isa import TABLE_ENTRIES, Engine

MOST_REGISTER_QUEUE_BITS = 1024


@dataclass(frozen=True)
class Sram:
    """`count` equal memories with a synchronous read of one cycle."""

    name: str
    count: int
    words: int
    bits: int
    ports: int
    """1: one port that reads or writes. 2: a read port and a write port."""
    mask_bits: int
    """How many bits each write enable covers."""

    @property
    def module(self) -> str:
        """The name of its wrapper in the Verilog."""
        return f"diastole_sram_{self.name}"


def scratchpad_sram(hardware: Hardware) -> Sram:
    """Each bank is two memories, of even and of odd lines, so a window may start anywhere."""
    lines = hardware.bank_bytes // (2 * hardware.window_bytes)
    return Sram("scratchpad", 2 * hardware.banks, lines, 8 * hardware.window_bytes, 1, 8)


def accumulator_sram(hardware: Hardware) -> Sram:
    """With a single port each bank is two memories, of even and of odd rows."""
    rows = hardware.accumulator_bank_rows
    if hardware.single_port_accumulator:
        return Sram("accumulator", 2 * ACCUMULATOR_BANKS, -(-rows // 2), 32 * hardware.cols, 1, 32)
    return Sram("accumulator", ACCUMULATOR_BANKS, rows, 32 * hardware.cols, 2, 32)


def table_sram(hardware: Hardware) -> Sram:
    return Sram("table", hardware.vector_lanes, TABLE_ENTRIES, 32, 1, 32)


def instruction_sram(hardware: Hardware) -> Sram:
    """Read a word at a time, and written a bus beat at a time.

    With a single port it is written in every other cycle at most, so a row is two beats or more.
    """
    beat_bits = 8 * hardware.bus_bytes
    if hardware.single_port_queues:
        bits = max(WORD_BITS, 2 * beat_bits)
        return Sram("instructions", 1, hardware.instruction_kib * 8192 // bits, bits, 1, bits)
    bits = max(WORD_BITS, beat_bits)
    return Sram("instructions", 1, hardware.instruction_kib * 8192 // bits, bits, 2, beat_bits)


def _queue_words(engine: Engine, hardware: Hardware) -> int:
    return hardware.queue_depth * slot_words(engine, hardware)


def queue_sram(engine: Engine, hardware: Hardware) -> Sram:
    words = _queue_words(engine, hardware)
    ports = 1 if hardware.single_port_queues else 2
    return Sram(f"{engine.name.lower()}_queue", 1, words, WORD_BITS, ports, WORD_BITS)


def queue_is_registers(engine: Engine, hardware: Hardware) -> bool:
    """Whether the queue is so short that gated flip-flops are smaller than any macro."""
    lean = hardware.clock_gating and hardware.single_port_queues
    return lean and _queue_words(engine, hardware) * WORD_BITS <= MOST_REGISTER_QUEUE_BITS


def memories(hardware: Hardware) -> tuple[Sram, ...]:
    """Every SRAM of `hardware`. All other state is flip-flops."""
    return (
        scratchpad_sram(hardware),
        accumulator_sram(hardware),
        table_sram(hardware),
        instruction_sram(hardware),
        *(
            queue_sram(engine, hardware)
            for engine in Engine
            if not queue_is_registers(engine, hardware)
        ),
    )
