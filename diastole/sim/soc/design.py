"""What sets one SoC apart from another, and the addresses that all share."""

from dataclasses import dataclass

BAUD_RATE = 1_000_000
ROM_BYTES = 32 << 10
STACK_BYTES = 4 << 10
"""The processor's own RAM, which the accelerator does not reach."""
REGISTERS_ORIGIN = 0x8000_0000
ON_CHIP = "ram"
DRAM_BYTES = {"sdram": 32 << 20, "ddr3": 512 << 20}
ORIGINS = {ON_CHIP: 0x2000_0000, **dict.fromkeys(DRAM_BYTES, 0x4000_0000)}
"""Where each kind of memory for the accelerator's buffers starts."""


@dataclass(frozen=True, kw_only=True)
class Design:
    """An SoC. It does not depend on the programs, and little on the accelerator."""

    board: str | None
    """None for a simulation."""
    memory: str
    """One of `ORIGINS`."""
    ram_bytes: int
    """The size of the memory, if it is on chip."""
    bus_bytes: int
    address_bits: int
    accelerator: str
    """The name of its top module."""
