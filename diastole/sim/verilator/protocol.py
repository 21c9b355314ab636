"""What the harness and the cocotb test in the simulator's process tell each other, as JSON.

It includes the register map, so that the simulator starts without importing `dsa` and NumPy.
"""

from typing import TypedDict

JOBS_FILE = "jobs.json"
"""A list of `Order`."""
REPORT_PREFIX = "diastole-report "
"""Starts each line of the simulator's output that holds a `Report` or a note of progress."""


class Buffer(TypedDict):
    base: int
    size_bytes: int
    file: str | None
    """Its contents; garbage if None."""
    kept: bool
    """It starts as the order before left it, whatever `file` says."""
    writable: bool
    faulty: bool
    memory: int
    """Which of the order's memories holds it."""


class Order(TypedDict):
    bus_bytes: int
    max_burst_beats: int
    attributes: int
    memories: list[tuple[int, ...]]
    """The fields of each `StatedMemory` of `testbench/memory.h`."""
    stalls: int | None
    buffers: list[Buffer]
    """The program image, then each region."""
    settings: list[tuple[int, int]]
    start: tuple[int, int]
    abort: tuple[int, int]
    """Each a register's offset and the value to write there."""
    readable: dict[str, int]
    """The offsets of the registers to report, by name."""
    outputs_file: str
    activity_file: str | None
    """Gets the SAIF of this run alone."""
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
