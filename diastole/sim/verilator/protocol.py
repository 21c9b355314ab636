"""What the harness and the cocotb test in the simulator's process tell each other, as JSON.

It includes the register map, so that the simulator starts without importing `dsa` and NumPy.
"""

from typing import TypedDict

JOBS_FILE = "jobs.json"
"""A list of `Order`."""
REPORT_PREFIX = "diastole-report "
"""Starts each line of the simulator's output that holds a `Report` or a note of progress."""


class Buffer(TypedDict):
    register: int
    """The offset of the register that takes `base`."""
    base: int
    size_bytes: int
    file: str | None
    """Its contents; garbage if None."""
    writable: bool
    faulty: bool


class Order(TypedDict):
    memory: tuple[int, int, int]
    """Bus bytes, latency and bandwidth steps."""
    stalls: int | None
    buffers: list[Buffer]
    """The program image, then each region."""
    start: tuple[int, int]
    abort: tuple[int, int]
    """Each a register's offset and the value to write there."""
    readable: dict[str, int]
    """The offsets of the registers to report, by name."""
    outputs_file: str
    watchdog_cycles: int
    abort_after: int | None
    reset_after: int | None


class Report(TypedDict):
    job: int
    cycles: int
    """By the testbench's own counter."""
    hung: bool
    violation: str
    registers: dict[str, int]
