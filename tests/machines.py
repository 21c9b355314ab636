"""The few small machines that quick tests run on RTL, so that their Verilator builds are shared.

The two `memory_` knobs are free to vary with `replace`: they need no new build.
"""

from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import KNOBS, SWITCHES

TINY = Hardware(
    rows=2,
    cols=2,
    scratchpad_kib=4,
    accumulator_kib=1,
    bus_bytes=4,
    queue_depth=2,
    instruction_kib=1,
    memory_latency=3,
)
"""The smallest legal machine."""

SMALL = Hardware(
    rows=4,
    cols=8,
    vector_lanes=4,
    scratchpad_kib=24,
    banks=10,
    accumulator_kib=3,
    bus_bytes=8,
    queue_depth=4,
    instruction_kib=2,
    memory_latency=11,
)
"""Not square, with fewer lanes than columns and memories that are not powers of two."""

FEATURED = Hardware(
    rows=8,
    cols=8,
    window_bytes=8,
    scratchpad_kib=10,
    banks=5,
    accumulator_kib=3,
    bus_bytes=4,
    queue_depth=4,
    instruction_kib=1,
    memory_latency=5,
    clock_gating=True,
    filter_mode=True,
    single_port_accumulator=True,
    single_port_queues=True,
    int4_weights=True,
    second_shadow=True,
    early_start=True,
    weight_coding=True,
    runtime_addresses=True,
)
"""Every optional feature, and a window so narrow that an int32 for each lane takes four."""

MACHINES = {"tiny": TINY, "small": SMALL, "featured": FEATURED}

FPGA = Hardware(rows=8, cols=8, vector_lanes=4, scratchpad_kib=64)
"""The machine that is placed and routed on an ECP5. Only `make verify` builds it."""


def stepped(hardware, name):
    """`hardware` with one switch thrown, or one size doubled (halved if it is at its greatest)."""
    value = getattr(hardware, name)
    if name in SWITCHES:
        return hardware.replace(**{name: not value})
    at_most = hardware.cols if name == "vector_lanes" else KNOBS[name].high
    return hardware.replace(**{name: value // 2 if 2 * value > at_most else 2 * value})
