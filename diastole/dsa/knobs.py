"""The kinds of knob, every knob of a machine, and the one validator of their values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from diastole.dsa.errors import UserError, suggestion

_SWITCH_WORDS = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}


@dataclass(frozen=True)
class Number:
    """A size, from `low` to `high`."""

    low: float
    high: float
    meaning: str
    power_of_two: bool = False
    whole: bool = True

    def check(self, name: str, value: object) -> int | float:
        """`value` as a plain number, if it is legal."""
        kind = "a whole number" if self.whole else "a number"
        kind = "a power of two" if self.power_of_two else kind
        refusal = UserError(
            f"{name} = {value!r}: it must be {kind} from {self.low} to {self.high}."
        )
        if isinstance(value, bool) or not hasattr(value, "__float__"):
            raise refusal
        plain: Any = value
        if not self.low <= plain <= self.high:
            raise refusal
        number = float(plain)
        if not number.is_integer():
            if self.whole:
                raise refusal
            return number
        if self.power_of_two and int(number).bit_count() != 1:
            raise refusal
        return int(number)

    def parse(self, name: str, text: str) -> int | float:
        """The legal value that a user typed."""
        try:
            number = float(text)
        except ValueError:
            return self.check(name, text)
        return self.check(name, int(number) if number.is_integer() else number)


@dataclass(frozen=True)
class Switch:
    """A feature that a machine has or lacks. It is off unless it is asked for."""

    meaning: str
    values = (False, True)

    def check(self, name: str, value: object) -> bool:
        """`value` as a bool. 0 and 1 will do."""
        if not hasattr(value, "__float__") or value not in self.values:
            raise UserError(f"{name} = {value!r}: it must be true or false (on or off).")
        return bool(value)

    def parse(self, name: str, text: str) -> bool:
        """The legal value that a user typed."""
        return self.check(name, _SWITCH_WORDS.get(text.strip().lower(), text))


@dataclass(frozen=True)
class Choice:
    """One of a few named `values`, in no order."""

    values: tuple[str, ...]
    meaning: str

    def check(self, name: str, value: object) -> str:
        """`value`, if it is one of the names."""
        if not isinstance(value, str) or value not in self.values:
            raise UserError(f"{name} = {value!r} is unknown. {suggestion(str(value), self.values)}")
        return value

    def parse(self, name: str, text: str) -> str:
        """The legal value that a user typed."""
        return self.check(name, text.strip().lower())


Knob: TypeAlias = Number | Switch | Choice

_FIRST_KNOBS: Mapping[str, Number] = {
    "rows": Number(2, 128, "array rows: the depth of a dot product per pass", power_of_two=True),
    "cols": Number(2, 128, "array columns: results per cycle", power_of_two=True),
    "scratchpad_kib": Number(4, 4096, "on-chip memory for tensors"),
    "accumulator_kib": Number(1, 512, "on-chip memory for int32 sums and temporaries"),
    "banks": Number(4, 32, "scratchpad banks; an engine owns whole banks"),
    "vector_lanes": Number(2, 128, "32-bit lanes of the vector engine", power_of_two=True),
    "bus_bytes": Number(4, 128, "width of the AXI data bus", power_of_two=True),
    "queue_depth": Number(2, 16, "instructions waiting per engine", power_of_two=True),
    "instruction_kib": Number(1, 32, "instruction buffer", power_of_two=True),
    "memory_latency": Number(1, 1000, "cycles until external memory answers"),
    "memory_bytes_per_cycle": Number(0.125, 128, "external bandwidth, each way", whole=False),
}
OPTIONAL_KNOBS: Mapping[str, Number | Switch] = {
    "window_bytes": Number(4, 256, "bytes a scratchpad port moves per cycle", power_of_two=True),
    "clock_gating": Switch("idle registers take no clock"),
    "filter_mode": Switch("the array also runs depthwise layers, pooling and stencils"),
    "single_port_accumulator": Switch("an accumulator of about half the area"),
    "single_port_queues": Switch("smaller memories for instructions, and slower dispatch"),
    "int4_weights": Switch("the array reads packed 4-bit weights through a palette"),
    "second_shadow": Switch("the array loads a tile in half the cycles"),
    "early_start": Switch("the array and the lanes start while earlier instructions drain"),
    "weight_coding": Switch("loads expand losslessly coded weights"),
    "runtime_addresses": Switch("data can steer external addresses and guards"),
    "paced_bursts": Switch("bursts are paced for a memory that takes few at a time"),
    "ordered_bus": Switch("loads and stores take turns, for a memory with shared bandwidth"),
    "max_burst_beats": Number(1, 256, "the longest AXI burst", power_of_two=True),
    "axi_address_bits": Number(32, 64, "width of AXI addresses"),
}
"""While one of these has its default, it leaves the hardware id and the encoding alone."""

KNOBS: Mapping[str, Number | Switch] = {**_FIRST_KNOBS, **OPTIONAL_KNOBS}
SWITCHES = tuple(name for name, knob in KNOBS.items() if isinstance(knob, Switch))
MEMORY_KNOBS = ("memory_latency", "memory_bytes_per_cycle")
"""These describe the user's system. They change neither the Verilog nor what a program means."""
INTERFACE_KNOBS = ("paced_bursts", "ordered_bus", "max_burst_beats", "axi_address_bits")
"""These fit the bus to the user's system, so a search does not choose them."""


def check_knob(name: str, value: object) -> int | float:
    """`value` as the number or bool that knob `name` holds, if it is legal on its own."""
    return _knob(name).check(name, value)


def parse_knob(name: str, text: str) -> int | float:
    """The value of knob `name` that a user typed, such as `16`, `0.5` or `on`."""
    return _knob(name).parse(name, text)


def format_knob(value: float | str) -> str:
    """A knob's value as TOML and `parse_knob` read it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _knob(name: str) -> Number | Switch:
    if name not in KNOBS:
        raise UserError(f"There is no knob {name!r}. {suggestion(name, KNOBS)}")
    return KNOBS[name]
