"""A machine's memory system as `testbench/memory.h` takes it."""

from typing import NamedTuple

from diastole.dsa import bus
from diastole.dsa.hardware import Hardware
from diastole.dsa.system import BUFFERS


class StatedMemory(NamedTuple):
    """The fields of the C++ structure of this name, in order."""

    latency: int
    beat_cost: int
    cycle_credit: int
    burst_cycles: int
    most_bursts: int
    """0 for any number."""
    shared: int


def stated_memories(hardware: Hardware) -> list[StatedMemory]:
    return [
        StatedMemory(
            memory.latency_cycles,
            *bus.rate(memory, hardware),
            memory.burst_cycles,
            memory.outstanding_bursts or 0,
            int(memory.shared_bandwidth),
        )
        for memory in bus.stated_system(hardware).memories
    ]


def holders(hardware: Hardware) -> list[int]:
    """For each of `BUFFERS`, which of the `stated_memories` holds it."""
    system = bus.stated_system(hardware)
    return [system.memories.index(system.holder(buffer)) for buffer in BUFFERS]


def stalled_slowdown(hardware: Hardware) -> int:
    """Stalls take most cycles from a channel, and may allow only eight reads under way."""
    return 16 + max(memory.latency for memory in stated_memories(hardware)) // 4
