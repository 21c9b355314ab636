"""The shape of each block's cost, read off the RTL, and the machines that set its coefficients."""

from collections.abc import Mapping

from diastole.dsa.hardware import Hardware

UNGATED = "no_clock_gating"
"""A clock gate takes the place of a multiplexer for each bit, so most blocks shrink with gating."""
_DMA = (
    "1",
    "address_bits",
    "bus_bytes",
    "queue_depth",
    "paced_bursts",
    "high_address_bits",
    UNGATED,
)

TERMS: Mapping[str, tuple[str, ...]] = {
    # Cells, whose sums widen down a column, and the triangles of registers that skew the edges.
    "array": (
        "rows*cols*clock_gating",
        f"rows*cols*{UNGATED}",
        "rows*cols*log_rows",
        "rows*rows",
        "cols*cols",
        "cols*cols*log_rows",
        "rows*cols*filter_mode",
        "cols*cols*filter_mode",
        "rows*cols*second_shadow",
    ),
    # Multiplexers between banks and ports, each port's rotator, and the address decoders.
    "scratchpad": (
        "banks*window_bytes",
        "banks*write_bytes",
        "banks*log_bank_lines",
        "banks*address_bits*uneven_banks",
        "address_bits",
        "window_bytes",
        "read_bytes*log_window_bytes",
        "write_bytes*log_write_bytes",
    ),
    "accumulator": (
        "1",
        "cols",
        "vector_lanes",
        "log_accumulator_rows",
        "cols*single_port_accumulator",
        "vector_lanes*single_port_accumulator",
    ),
    # Loop nests, lanes, and the transposer's square buffer.
    "vector": (
        "1",
        "address_bits",
        "banks",
        "vector_lanes",
        "vector_lanes*vector_lanes",
        "vector_bytes",
        UNGATED,
        f"vector_lanes*{UNGATED}",
    ),
    # Loop nests, the array's feed, and addresses that travel beside the sums.
    "matrix": (
        "1",
        "address_bits",
        "banks",
        "rows",
        "cols",
        "cols*address_bits",
        "filter_mode",
        "int4_weights",
        "cols*int4_weights",
        "cols*second_shadow",
        UNGATED,
    ),
    # Each slot of the scoreboard has a bit for every bank and for every slot of the other engines.
    "dispatcher": (
        "1",
        "address_bits",
        "queue_depth",
        "banks*queue_depth",
        "queue_depth*queue_depth",
        "bus_bytes",
        "log_instruction_kib",
        "single_port_queues",
        "register_queue_words",
        "runtime_addresses",
        "ordered_bus",
        UNGATED,
    ),
    # Unfinished loads wait in registers for their data.
    "load": (
        *_DMA,
        "queue_depth*address_bits",
        "queue_depth*banks",
        f"queue_depth*{UNGATED}",
        "bus_bytes*weight_coding",
        "bus_bytes*single_port_queues",
    ),
    "store": (*_DMA, f"bus_bytes*{UNGATED}", "runtime_addresses"),
    "registers": ("1", "paced_bursts", "ordered_bus", "high_address_bits", UNGATED),
    "top": ("1",),
}
"""The top module's own few gates are the block "top"."""

GATE_TERMS = ("clock_gating", "rows*cols*clock_gating", "vector_lanes*clock_gating")
"""What the clock gates add to a block's clock."""

CLOCK_TERMS = ("1", "log_rows", "log_vector_lanes", "log_banks", "log_window_bytes", "uneven_banks")

_COLUMNS = (
    "rows",
    "cols",
    "vector_lanes",
    "banks",
    "scratchpad_kib",
    "accumulator_kib",
    "bus_bytes",
    "queue_depth",
    "instruction_kib",
)
GATING, FILTER, INT4 = "clock_gating", "filter_mode", "int4_weights"
ACCUMULATOR, QUEUES = "single_port_accumulator", "single_port_queues"
SHADOW, CODING, ADDRESSES = "second_shadow", "weight_coding", "runtime_addresses"
PACED, ORDERED = "paced_bursts", "ordered_bus"


def machine(sizes: tuple[int, ...], *switches: str, **others: int) -> Hardware:
    """The machine with `sizes` in the order of `_COLUMNS`, and with `switches` on."""
    knobs = dict(zip(_COLUMNS, sizes, strict=True))
    return Hardware(**knobs, **dict.fromkeys(switches, True), **others)


ACTIVITY_MACHINES = (
    machine((2, 2, 2, 4, 4, 1, 4, 2, 1), GATING, ACCUMULATOR, QUEUES),
    machine((4, 8, 2, 5, 20, 6, 4, 4, 4), FILTER, ADDRESSES),
    machine((8, 4, 4, 4, 32, 2, 16, 2, 8), GATING, FILTER, INT4, PACED),
    machine((8, 8, 4, 16, 64, 64, 16, 8, 4)),
    machine((16, 8, 8, 12, 1000, 24, 4, 8, 1), GATING, ACCUMULATOR, CODING),
    machine((16, 16, 16, 8, 256, 32, 16, 4, 4), QUEUES),
    machine((16, 16, 16, 4, 64, 8, 8, 4, 2), GATING, FILTER, ACCUMULATOR, QUEUES, window_bytes=16),
    machine((4, 32, 8, 6, 40, 128, 8, 2, 2), GATING, FILTER, ORDERED, ADDRESSES, INT4),
    machine((8, 4, 4, 4, 32, 2, 64, 16, 8), GATING, QUEUES, SHADOW, axi_address_bits=40),
    machine((2, 16, 2, 20, 24, 16, 4, 4, 32), GATING, PACED, ORDERED, axi_address_bits=48),
)
"""These also run programs at gate level."""

FIT_MACHINES = (
    *ACTIVITY_MACHINES,
    machine((2, 2, 2, 4, 4, 1, 4, 2, 1)),
    machine((4, 4, 2, 32, 512, 8, 4, 16, 4), ORDERED, PACED, INT4, SHADOW),
    machine((32, 4, 2, 4, 2048, 4, 8, 4, 16), ACCUMULATOR, CODING, axi_address_bits=64),
    machine((32, 32, 32, 4, 128, 256, 32, 8, 4), FILTER, INT4, SHADOW, CODING),
    machine((64, 64, 4, 4, 4096, 512, 16, 2, 2), ACCUMULATOR),
    machine((4, 8, 8, 5, 20, 6, 32, 16, 4), QUEUES, ADDRESSES, PACED),
    machine((32, 16, 2, 7, 112, 12, 8, 16, 2), GATING, SHADOW, ADDRESSES, CODING, window_bytes=64),
    machine((8, 32, 16, 10, 160, 48, 4, 8, 1), GATING, INT4, ACCUMULATOR, ORDERED),
)
"""Every knob takes both ends of its range or nearly, and no two move together."""

EARLY = "early_start"
EARLY_TERMS: Mapping[str, tuple[str, ...]] = {
    # A second register for each field that the lanes use.
    "vector": (EARLY, f"{UNGATED}*{EARLY}"),
    # A second set of waits for each `Matrix`, and the comparisons of banks that fill it.
    "dispatcher": (EARLY, f"queue_depth*queue_depth*{EARLY}", f"banks*queue_depth*{EARLY}"),
}
"""This feature is about as small as the error of the other fits, so it is fitted to differences."""
EARLY_CLOCK_TERMS: Mapping[str, tuple[str, ...]] = {
    block: tuple(f"cycles*{term}*{knob}" for term in terms for knob in (UNGATED, GATING))
    for block, terms in (("vector", [EARLY]), ("dispatcher", EARLY_TERMS["dispatcher"][:2]))
}

EARLY_MACHINES = (
    machine((2, 2, 2, 4, 4, 1, 4, 2, 1)),
    machine((2, 2, 2, 16, 64, 1, 4, 4, 1), GATING),
    machine((2, 2, 2, 4, 16, 1, 4, 16, 1), GATING),
    machine((2, 2, 2, 16, 64, 1, 4, 8, 1)),
)
"""Each is synthesized without `EARLY` and with it."""

FABRIC_TERMS: Mapping[str, tuple[str, ...]] = {
    "array": (
        *("rows*cols", "rows*cols*log_rows", "rows*rows", "cols*cols"),
        *("rows*cols*filter_mode", "rows*cols*second_shadow"),
    ),
    "scratchpad": (
        "banks*window_bytes",
        "read_bytes*log_window_bytes",
        "banks*address_bits*uneven_banks",
    ),
    "accumulator": ("1", "cols", "vector_lanes", "cols*single_port_accumulator"),
    "vector": ("address_bits", "vector_lanes", "vector_lanes*vector_lanes", "clock_gating"),
    "matrix": ("address_bits", "rows", "cols", "filter_mode", "cols*int4_weights"),
    "dispatcher": (
        *("1", "banks*queue_depth", "queue_depth*queue_depth"),
        *("single_port_queues", "register_queue_words", "runtime_addresses"),
    ),
    "load": ("1", "bus_bytes", "paced_bursts", "bus_bytes*weight_coding", "high_address_bits"),
    "store": ("1", "bus_bytes", "paced_bursts", "high_address_bits"),
    "registers": ("1", "paced_bursts", "ordered_bus", "high_address_bits"),
    "top": ("1",),
}
"""Mapping to LUTs is slower and noisier, so it has fewer terms and fewer machines."""

FABRIC_MACHINES = (
    machine((8, 8, 4, 16, 64, 64, 16, 8, 4)),
    machine((2, 2, 2, 4, 4, 1, 4, 2, 1)),
    machine((16, 4, 2, 4, 128, 4, 8, 16, 4), FILTER, QUEUES, PACED, ORDERED, CODING),
    machine((4, 16, 8, 6, 40, 12, 4, 4, 2), GATING, ACCUMULATOR, INT4, SHADOW, ADDRESSES),
    machine((4, 4, 4, 5, 20, 4, 4, 4, 1), GATING, FILTER, PACED, axi_address_bits=64),
    machine((8, 2, 2, 4, 16, 2, 8, 2, 2), GATING, ACCUMULATOR, QUEUES, ADDRESSES, SHADOW, ORDERED),
    machine((4, 8, 2, 8, 32, 8, 4, 8, 1), FILTER, INT4, CODING),
)

ROUTED_MACHINES = (
    machine((4, 4, 2, 4, 32, 4, 4, 2, 2)),
    machine((8, 8, 4, 6, 48, 16, 8, 4, 4), GATING, FILTER, QUEUES),
)
"""Their routed clocks set an ECP5 technology's."""
FABRIC_CLOCK_TERMS = ("1", "rows*cols")
"""A larger machine spreads over the part, and cannot be placed for timing."""
