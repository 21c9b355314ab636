"""The AXI4-Lite register map and the status codes, as data."""

import enum
from dataclasses import dataclass

from diastole.dsa import bus
from diastole.dsa.hardware import Hardware
from diastole.dsa.isa import Engine, Region
from diastole.dsa.system import BUFFERS

ADDRESS_BITS = 8
"""Width of `s_axi_awaddr` and `s_axi_araddr`. Unused offsets read as zero and ignore writes."""
BASE_ALIGNMENT = 4096
"""The program address and the base registers drop the bits below this."""


class Control(enum.IntFlag):
    """The commands of the control register."""

    START = 1
    """Clear the interrupt and the counters, and run the program. Ignored during a run."""
    ABORT = 2
    """Finish the bursts under way, then stop with `Status.ABORTED`. Ignored outside a run."""
    CLEAR_IRQ = 4


class Status(enum.IntEnum):
    """The status register. Every code from DONE up comes with the interrupt."""

    IDLE = 0
    RUNNING = 1
    DONE = 2
    ILLEGAL_INSTRUCTION = 3
    BUS_ERROR = 4
    ABORTED = 5


@dataclass(frozen=True)
class Register:
    """One 32-bit register."""

    name: str
    offset: int
    access: str
    """r, w or rw. Writes to an rw register are ignored during a run."""
    meaning: str


CONTROL = Register("control", 0x00, "w", "1 starts, 2 aborts, 4 clears the interrupt")
STATUS = Register("status", 0x04, "r", "a status code")
HARDWARE_ID = Register("hardware_id", 0x08, "r", "a hash of the knobs that were built")
PROGRAM = Register("program", 0x0C, "rw", "address of the program image, aligned to 4 KiB")
BASES = {
    region: Register(
        f"{region.name.lower()}_base",
        0x10 + 4 * region,
        "rw",
        f"address of the {region.name.lower()}, aligned to 4 KiB",
    )
    for region in Region
}
CYCLES = Register("cycles", 0x20, "r", "cycles from the start to the interrupt, low half")
CYCLES_HIGH = Register("cycles_high", 0x24, "r", "the same, high half")
ARRAY_CYCLES = Register("array_cycles", 0x28, "r", "cycles in which a row entered the array")
FETCH_STALLS = Register("fetch_stalls", 0x2C, "r", "cycles the dispatcher waited for a page")
QUEUE_STALLS = Register("queue_stalls", 0x30, "r", "cycles the dispatcher waited for a full queue")
BUSY = Register("busy", 0x34, "r", "bit n: engine n has an unfinished instruction")
DISPATCH_AT = Register("dispatch_at", 0x38, "r", "the dispatcher's byte offset in the image")
BANK_STALLS = {
    engine: Register(
        f"{engine.name.lower()}_bank_stalls",
        0x40 + 4 * engine,
        "r",
        f"cycles the next {engine.name.lower()} instruction waited for a bank or a fence",
    )
    for engine in Engine
}
ENGINE_AT = {
    engine: Register(
        f"{engine.name.lower()}_at",
        0x50 + 4 * engine,
        "r",
        f"byte offset of the oldest unfinished {engine.name.lower()} instruction, if busy",
    )
    for engine in Engine
}

ATTRIBUTES = Register("attributes", 0x3C, "rw", "AxCACHE in bits 0 to 3, AxPROT in bits 4 to 6")
USUAL_ATTRIBUTES = 0b0010
"""After a reset: modifiable but not bufferable, since a fence needs responses from the memory."""

ADDRESSES = dict(zip(BUFFERS, (PROGRAM, *BASES.values()), strict=True))
HIGH_ADDRESSES = {
    buffer: Register(f"{low.name}_high", 0x60 + 4 * number, "rw", f"{low.name}, from bit 32 up")
    for number, (buffer, low) in enumerate(ADDRESSES.items())
}
ORDERED = Register(
    "ordered", 0x74, "rw", f"loads and stores take turns for: bit 0 on, {', '.join(BUFFERS)}"
)
BEAT_BITS, LATENCY_BITS, PAUSE_BITS, PAUSE_SHIFT = 24, 12, 13, 16
BEAT_TIMES = {
    buffer: Register(
        f"{buffer}_beat",
        0x80 + 8 * number,
        "rw",
        f"a beat of the {buffer}, in 1/{bus.TICKS} cycles",
    )
    for number, buffer in enumerate(BUFFERS)
}
WAITS = {
    buffer: Register(
        f"{buffer}_waits",
        0x84 + 8 * number,
        "rw",
        f"cycles of the latency of the {buffer}, and from bit {PAUSE_SHIFT} up of a pause",
    )
    for number, buffer in enumerate(BUFFERS)
}

REGISTER_MAP: tuple[Register, ...] = (
    CONTROL,
    STATUS,
    HARDWARE_ID,
    PROGRAM,
    *BASES.values(),
    CYCLES,
    CYCLES_HIGH,
    ARRAY_CYCLES,
    FETCH_STALLS,
    QUEUE_STALLS,
    BUSY,
    DISPATCH_AT,
    ATTRIBUTES,
    *BANK_STALLS.values(),
    *ENGINE_AT.values(),
)
"""The registers that every machine has."""


def register_map(hardware: Hardware) -> tuple[Register, ...]:
    """The registers of `hardware`, by rising offset."""
    high = HIGH_ADDRESSES.values() if hardware.axi_address_bits > 32 else ()
    return (*REGISTER_MAP, *high, *system_settings(hardware))


def system_settings(hardware: Hardware) -> dict[Register, int]:
    """What the host writes, after a reset, to make `hardware` follow its memory system.

    Without it the values of a run are still right, but its cycles are not the model's.
    """
    settings = {}
    if hardware.ordered_bus:
        settings[ORDERED] = sum(1 << BUFFERS.index(each) for each in bus.ordered_buffers(hardware))
    if hardware.paced_bursts:
        for buffer in BUFFERS:
            pace = bus.pace(bus.stated_system(hardware).holder(buffer), hardware)
            settings[BEAT_TIMES[buffer]] = pace.beat_ticks
            settings[WAITS[buffer]] = pace.latency_cycles | pace.pause_cycles << PAUSE_SHIFT
    return settings
