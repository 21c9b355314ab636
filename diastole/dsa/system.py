"""The memories behind the bus, in cycles of the accelerator's clock. Plain, hashable data."""

from dataclasses import dataclass

from diastole.dsa.isa import Region

BUFFERS = ("program", *(region.name.lower() for region in Region))
"""What a run needs in external memory: the image, then each region."""
WRITTEN_BUFFERS = ("workspace", "outputs")


@dataclass(frozen=True, kw_only=True)
class Memory:
    """One memory, as the accelerator's AXI port sees it. `dsa.bus` gives the rules."""

    name: str
    holds: tuple[str, ...]
    """Some of `BUFFERS`."""
    latency_cycles: int
    bytes_per_cycle: float
    size_bytes: int | None = None
    """None if there is always room."""
    writable: bool = True
    shared_bandwidth: bool = False
    """Reads and writes share `bytes_per_cycle`, instead of having that much each."""
    outstanding_bursts: int | None = None
    """How many bursts it works on at once in each direction, or None for any number."""
    burst_cycles: int = 0
    """Each burst keeps the memory busy for this long before its first beat."""
    pj_per_byte: float | None = None
    """None stands for the technology's price of an external byte."""


@dataclass(frozen=True)
class System:
    """Memories that hold each of `BUFFERS` exactly once between them."""

    name: str
    memories: tuple[Memory, ...]

    def holder(self, buffer: str | Region) -> Memory:
        """The memory that holds a region, or one of `BUFFERS`."""
        name = buffer.name.lower() if isinstance(buffer, Region) else buffer
        return next(memory for memory in self.memories if name in memory.holds)

    def needed_knobs(self) -> dict[str, str]:
        """The switches without which cycles on this system are not exact, each with the reason."""
        needed = {}
        if len(self.memories) > 1:
            needed["paced_bursts"] = "it has several memories"
        for memory in self.memories:
            if memory.shared_bandwidth:
                reason = f"reads and writes share the bandwidth of {memory.name}"
                needed |= {"paced_bursts": reason, "ordered_bus": reason}
        for memory in self.memories:
            if memory.burst_cycles:
                needed["paced_bursts"] = f"each burst costs time in {memory.name}"
            if memory.outstanding_bursts is not None:
                needed["paced_bursts"] = f"{memory.name} limits its outstanding bursts"
        return needed
