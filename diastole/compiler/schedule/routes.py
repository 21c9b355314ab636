"""Where in external memory a tensor lies, and how fast the bus moves it from there."""

from functools import lru_cache
from typing import NamedTuple

from diastole.dsa import bus, latency
from diastole.dsa.formats import WORD_BYTES
from diastole.dsa.hardware import Hardware
from diastole.dsa.isa import Region

DISPATCH_CYCLES = 3
"""About what the dispatcher adds between a transfer and the instruction that waits for it."""
_TRIP_CYCLES = (
    latency.LOAD_ADDRESS_CYCLES
    + latency.LOAD_WRITE_CYCLES
    + latency.HANDOVER_CYCLES
    + DISPATCH_CYCLES
)
SLOW_FACTOR = 2
TRANSFER_BYTES = 3 * WORD_BYTES


class Route(NamedTuple):
    """One memory, as an estimate sees it."""

    beat_cycles: float
    byte_cycles: float
    trip_cycles: int
    """From the start of a transfer to the use of its first beat."""
    pause_cycles: int
    """What a run loses if it is cut into a burst that is too short."""
    shared: bool
    """Its loads and stores take turns."""


class Routes(NamedTuple):
    program: Route
    constants: Route
    activations: Route
    """The slowest for the workspace, the inputs and the outputs."""

    @property
    def has_slow_constants(self) -> bool:
        """They come from a memory such as flash, which is far slower than the activations'."""
        return self.constants.byte_cycles >= SLOW_FACTOR * self.activations.byte_cycles

    @property
    def instruction_cycles(self) -> float:
        """What one more transfer costs the bus, as an instruction and as a burst."""
        return TRANSFER_BYTES * self.program.byte_cycles + self.constants.pause_cycles / 2


@lru_cache(maxsize=256)
def routes(hardware: Hardware) -> Routes:
    activations = (Region.WORKSPACE, Region.INPUTS, Region.OUTPUTS)
    return Routes(
        route("program", hardware),
        route(Region.CONSTANTS, hardware),
        max(route(region, hardware) for region in activations),
    )


@lru_cache(maxsize=1024)
def route(buffer: str | Region, hardware: Hardware) -> Route:
    memory = bus.stated_system(hardware).holder(buffer)
    beat_cost, cycle_credit = bus.rate(memory, hardware)
    beat_cycles, pause_cycles = beat_cost / cycle_credit, 0
    if hardware.paced_bursts:
        pace = bus.pace(memory, hardware)
        beat_cycles, pause_cycles = pace.beat_ticks / bus.TICKS, pace.pause_cycles
    return Route(
        beat_cycles,
        beat_cycles / hardware.bus_bytes,
        memory.latency_cycles + _TRIP_CYCLES,
        pause_cycles,
        memory.shared_bandwidth,
    )
