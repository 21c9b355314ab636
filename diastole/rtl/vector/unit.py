"""What the three units of the vector engine have in common."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from diastole.dsa.formats import WORD_BITS, instruction_format
from diastole.dsa.hardware import Hardware
from diastole.dsa.isa import TABLE_ENTRIES, Instruction, Storage
from diastole.dsa.latency import VECTOR_SETUP_CYCLES
from diastole.dsa.traffic import windows
from diastole.rtl import ports
from diastole.rtl.logic import delay, wire

TABLE_FILL = wiring.Signature(
    {"enable": Out(1), "index": Out(range(TABLE_ENTRIES)), "value": Out(32)}
)


def unit_members(kind: type[Instruction], hardware: Hardware) -> dict[str, wiring.Member]:
    """`words` holds an instruction while `accept` is high. The unit pulses `done` at its end."""
    return {
        "accept": In(1),
        "words": In(WORD_BITS * instruction_format(kind, hardware).words),
        "done": Out(1),
        "read": Out(ports.window_read(hardware, ports.vector_port_bytes(hardware))),
    }


def most_windows(hardware: Hardware) -> int:
    """The windows of the longest operand: an int32 for each lane."""
    return windows(4 * hardware.vector_lanes, hardware)


class Pace:
    """Steps from `VECTOR_SETUP_CYCLES` after `accept` until `finish`.

    While `shared`, only every other cycle is a step. Each unit writes an odd number of cycles after
    it reads, so its reads and writes then never meet at a bank.
    """

    def __init__(self, m: Module, accept: Value, shared: Value) -> None:
        self.start = delay(m, accept, "start", VECTOR_SETUP_CYCLES - 1, reset=True)
        self.finish = Signal(name="finish")
        running, rests = Signal(name="running"), Signal(name="rests")
        self.step = wire(m, running & ~rests, "step")
        m.d.sync += [running.eq(self.start | running & ~self.finish), rests.eq(self.step & shared)]


def element(window: Value, storage: Value, lane: int) -> Value:
    """A lane's int32 from a window. Lanes beyond the window take theirs from a later one."""
    byte, half, word = (
        window.word_select(lane % (len(window) // bits), bits).as_signed() for bits in (8, 16, 32)
    )
    return Mux(storage == Storage.I8, byte, Mux(storage == Storage.I16, half, word))
