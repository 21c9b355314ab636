"""One accelerator as plain data, and the rules that join its knobs."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from diastole.dsa.errors import UserError
from diastole.dsa.knobs import KNOBS, MEMORY_KNOBS, OPTIONAL_KNOBS, SWITCHES, check_knob
from diastole.dsa.system import System

ISA_VERSION = 1
ACCUMULATOR_BANKS = 2
BANDWIDTH_STEPS = 1024
"""The memory's bandwidth is counted in this fraction of a byte per cycle."""
_FEWEST_BANKS = 4


@dataclass(frozen=True, init=False)
class Hardware:
    """An accelerator and the memory behind it. The defaults are the machine called ref16.

    `vector_lanes` defaults to `cols`, `banks` to 16 or as many as stay large enough, and
    `window_bytes` to the least that serves every port and an int16 for each lane.
    """

    rows: int
    cols: int
    scratchpad_kib: int
    accumulator_kib: int
    banks: int
    vector_lanes: int
    bus_bytes: int
    queue_depth: int
    instruction_kib: int
    memory_latency: int
    memory_bytes_per_cycle: float
    window_bytes: int
    """A scratchpad port moves this many consecutive bytes a cycle, from any address."""
    clock_gating: bool
    filter_mode: bool
    single_port_accumulator: bool
    single_port_queues: bool
    int4_weights: bool
    second_shadow: bool
    early_start: bool
    weight_coding: bool
    runtime_addresses: bool
    paced_bursts: bool
    ordered_bus: bool
    max_burst_beats: int
    axi_address_bits: int
    system: System | None
    """The memories behind the bus, in place of the two `memory_` knobs. It is not in the id."""

    def __init__(self, **knobs: float) -> None:
        given = {name: check_knob(name, value) for name, value in knobs.items()}
        values: dict[str, float] = {
            "rows": 16,
            "cols": 16,
            "scratchpad_kib": 256,
            "accumulator_kib": 64,
            "bus_bytes": 16,
            "queue_depth": 8,
            "instruction_kib": 4,
            "memory_latency": 40,
            "memory_bytes_per_cycle": 16,
            **given,
        }
        least_bank_bytes = int(max(values["rows"] * values["cols"], 1024))
        most_banks = int(values["scratchpad_kib"]) * 1024 // least_bank_bytes
        values.setdefault("vector_lanes", values["cols"])
        values.setdefault("banks", 1 << max(2, min(16, most_banks).bit_length() - 1))
        load_bytes = values["bus_bytes"] * (2 if values.get("weight_coding") else 1)
        ports = (values["rows"], values["cols"], load_bytes, 2 * values["vector_lanes"])
        usual = {
            **dict.fromkeys(SWITCHES, False),
            "window_bytes": max(ports),
            "max_burst_beats": 256,
            "axi_address_bits": 32,
        }
        for name, value in (usual | values).items():
            object.__setattr__(self, name, value)
        object.__setattr__(self, "system", None)
        object.__setattr__(self, "_usual", usual)
        object.__setattr__(self, "_given", given)
        self._check_together(least_bank_bytes)

    def _check_together(self, least_bank_bytes: int) -> None:
        if self.vector_lanes > self.cols:
            raise UserError(
                f"vector_lanes = {self.vector_lanes} is more than cols = {self.cols}. "
                f"Use at most {self.cols} lanes, or more columns."
            )
        widest = max(("rows", "cols", "bus_bytes"), key=lambda name: getattr(self, name))
        if self.window_bytes < getattr(self, widest):
            raise UserError(
                f"window_bytes = {self.window_bytes} is less than {widest} = "
                f"{getattr(self, widest)}. Use window_bytes = {getattr(self, widest)} or more, "
                "or leave it out."
            )
        if self.weight_coding and self.window_bytes < 2 * self.bus_bytes:
            raise UserError(
                f"weight_coding expands a beat to twice its size, more than window_bytes = "
                f"{self.window_bytes}. Use window_bytes = {2 * self.bus_bytes} or more."
            )
        reads_two_rows = self.int4_weights or self.window_bytes >= 2 * self.cols
        if self.second_shadow and not (reads_two_rows and self.rows >= 4):
            raise UserError(
                "second_shadow loads two rows of weights a cycle. It needs rows = 4 or more, and "
                f"either int4_weights = true or window_bytes = {2 * self.cols} or more."
            )
        if self.bank_bytes < least_bank_bytes:
            fewer = ", or fewer banks" if self.banks > _FEWEST_BANKS else ""
            raise UserError(
                f"scratchpad_kib = {self.scratchpad_kib} is too small for {self.banks} banks of "
                f"{least_bank_bytes} bytes, the least for a {self.rows}x{self.cols} array. "
                f"Use scratchpad_kib = {self.banks * least_bank_bytes // 1024} or more{fewer}."
            )
        if self.accumulator_bank_rows < 4:
            needed_kib = math.ceil(ACCUMULATOR_BANKS * 4 * self.cols * 4 / 1024)
            raise UserError(
                f"accumulator_kib = {self.accumulator_kib} cannot hold two banks of four rows "
                f"with cols = {self.cols}. Use accumulator_kib = {needed_kib} or more."
            )

    def replace(self, **knobs: float) -> "Hardware":
        """A copy with other settings. Knobs that were left to their defaults follow along."""
        changed = Hardware(**{**self.__dict__["_given"], **knobs})
        return changed.with_system(self.system) if self.system else changed

    def with_system(self, system: System | None) -> "Hardware":
        """The same accelerator in front of other memories."""
        if system:
            for name, reason in system.needed_knobs().items():
                if name not in self.features:
                    raise UserError(
                        f"The system {system.name} needs {name}, because {reason}. "
                        f"Leave {name} on, or use another system."
                    )
        changed = Hardware(**self.__dict__["_given"])
        object.__setattr__(changed, "system", system)
        return changed

    def knobs(self) -> dict[str, int | float]:
        """Every setting by name, except a window of the default width.

        That one follows from the others, and must go on doing so when one of them is changed.
        """
        knobs = {name: getattr(self, name) for name in KNOBS}
        if self.window_bytes == self.__dict__["_usual"]["window_bytes"]:
            del knobs["window_bytes"]
        return knobs

    def essential_knobs(self) -> dict[str, int | float]:
        """`knobs()` without the optional ones that have their defaults. It names this machine."""
        usual = self.__dict__["_usual"]
        return {
            name: value
            for name, value in self.knobs().items()
            if name not in OPTIONAL_KNOBS or value != usual[name]
        }

    @cached_property
    def features(self) -> tuple[str, ...]:
        """The names of the switches that are on."""
        return tuple(name for name in SWITCHES if getattr(self, name))

    @cached_property
    def identity(self) -> int:
        """A 32-bit hash of what is built: in the id register, and stamped on programs."""
        knobs = self.essential_knobs()
        built = {name: value for name, value in knobs.items() if name not in MEMORY_KNOBS}
        digest = hashlib.sha256(json.dumps([ISA_VERSION, built]).encode()).digest()
        return int.from_bytes(digest[:4], "little")

    @cached_property
    def bank_bytes(self) -> int:
        """One scratchpad bank: its share of the whole, rounded down to pairs of windows."""
        pair = 2 * self.window_bytes
        return self.scratchpad_kib * 1024 // self.banks // pair * pair

    @cached_property
    def scratchpad_bytes(self) -> int:
        return self.banks * self.bank_bytes

    @cached_property
    def accumulator_bank_rows(self) -> int:
        """Rows of `cols` int32 values in one accumulator bank."""
        return self.accumulator_kib * 1024 // (ACCUMULATOR_BANKS * 4 * self.cols)

    @cached_property
    def accumulator_bank_vectors(self) -> int:
        """One accumulator bank in its unit of address, `vector_lanes` int32 values."""
        return self.accumulator_bank_rows * self.cols // self.vector_lanes

    @cached_property
    def bandwidth_steps(self) -> int:
        """`memory_bytes_per_cycle` in units of 1 / BANDWIDTH_STEPS, at most one beat a cycle."""
        return round(min(self.memory_bytes_per_cycle, self.bus_bytes) * BANDWIDTH_STEPS)

    @cached_property
    def address_bits(self) -> int:
        """Width of on-chip addresses and strides, which wrap around at this many bits."""
        largest = max(self.scratchpad_bytes, ACCUMULATOR_BANKS * self.accumulator_bank_vectors)
        return (largest - 1).bit_length()


PRESETS: Mapping[str, Hardware] = {
    "ref16": Hardware(),
    "mcu16": Hardware(scratchpad_kib=128, accumulator_kib=16, bus_bytes=8, memory_latency=32),
    "edge16": Hardware(
        scratchpad_kib=64,
        banks=8,
        queue_depth=4,
        accumulator_kib=16,
        window_bytes=16,
        bus_bytes=8,
        memory_latency=32,
        clock_gating=True,
        filter_mode=True,
        single_port_accumulator=True,
        single_port_queues=True,
        early_start=True,
        weight_coding=True,
    ),
}
