"""The FPGA parts that a machine can be fitted to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from diastole.dsa.errors import UserError, suggestion
from diastole.dsa.hardware import Hardware


class Resources(NamedTuple):
    """What an FPGA offers, or what a machine takes of it."""

    luts: int
    """With those that serve as carry chains, shift registers and distributed RAM."""
    flip_flops: int
    dsps: int
    block_rams: int
    """In blocks of 18 kbit. A 36 kbit block counts as two."""


class Wiring(NamedTuple):
    """What makes a machine hard to route."""

    window_bytes: int
    crossbar_bytes: int
    """`banks * window_bytes`."""
    luts: int


@dataclass(frozen=True)
class Device:
    """One part. Its `family` is also the name of its technology."""

    name: str
    family: str
    capacity: Resources
    part_number: str
    routed: Wiring | None = None
    """The most that is expected to route, from the machines that have."""

    def shortages(self, needed: Resources) -> list[str]:
        """A phrase for each resource that is too scarce. None means that the machine fits."""
        return [
            f"{need:,} {name} of {have:,}"
            for name, need, have in zip(Resources._fields, needed, self.capacity, strict=True)
            if need > have
        ]

    def wiring_excess(self, hardware: Hardware, needed: Resources) -> str | None:
        """A phrase if a machine has more wiring than is expected to route."""
        own = Wiring(hardware.window_bytes, hardware.banks * hardware.window_bytes, needed.luts)
        names = ("window_bytes", "banks x window_bytes", "the count of luts")
        for name, size, most in zip(names, own, self.routed or own, strict=True):
            if size > most:
                return f"{name} is {size:,}, which is over {most:,}"
        return None


_ROUTED_ON_ECP5 = Wiring(8, 48, 41_000)
_ROUTED_IN_SOC = Wiring(4, 16, 26_000)
"""An SoC must meet its clock, and placing for timing takes more wire.

The one that was built has 22,000 LUTs. The others leave room for a DRAM's pacing and a filter.
"""
SOC_CLOCK_MHZ = 50
SOC_PERIOD_NS = 17.4
"""What the SoC of `benchmarks/soc_machine.toml` reached on the ULX3S."""

ECP5 = "ecp5"
XC7 = "xc7"

DEVICES: Mapping[str, Device] = {
    part.name: part
    for part in (
        Device("ecp5-25f", ECP5, Resources(24_288, 24_288, 28, 56), "lfe5u-25f", _ROUTED_ON_ECP5),
        Device("ecp5-45f", ECP5, Resources(43_848, 43_848, 72, 108), "lfe5u-45f", _ROUTED_ON_ECP5),
        Device("ecp5-85f", ECP5, Resources(83_640, 83_640, 156, 208), "lfe5u-85f", _ROUTED_ON_ECP5),
        Device("xc7a35t", XC7, Resources(20_800, 41_600, 90, 100), "xc7a35t"),
        Device("xc7a100t", XC7, Resources(63_400, 126_800, 240, 270), "xc7a100t"),
        Device("xc7a200t", XC7, Resources(134_600, 269_200, 740, 730), "xc7a200t"),
        Device("xc7z020", XC7, Resources(53_200, 106_400, 220, 280), "xc7z020"),
        Device("xc7k325t", XC7, Resources(203_800, 407_600, 840, 890), "xc7k325t"),
    )
}


@dataclass(frozen=True)
class Board:
    """An FPGA board for which there is an SoC."""

    name: str
    part: Device
    nextpnr_options: tuple[str, ...]
    dram: str
    """The kind of its DRAM, which is the name of the memory in a system file."""
    soc: Resources
    """What the processor, the UART, the DRAM's controller and the bridge take."""

    @property
    def dram_system(self) -> str:
        """The name of the memory system of its DRAM."""
        return f"soc-{self.dram}"

    @property
    def room(self) -> Device:
        """What the SoC leaves for the accelerator, as a device with the board's name."""
        left = (have - taken for have, taken in zip(self.part.capacity, self.soc, strict=True))
        return replace(self.part, name=self.name, capacity=Resources(*left), routed=_ROUTED_IN_SOC)


BOARDS: Mapping[str, Board] = {
    each.name: each
    for each in (
        Board(
            "ulx3s",
            DEVICES["ecp5-85f"],
            ("--85k", "--package", "CABGA381", "--speed", "6"),
            "sdram",
            Resources(8_000, 5_000, 4, 28),
        ),
        Board(
            "ecpix5",
            DEVICES["ecp5-85f"],
            ("--um5g-85k", "--package", "CABGA554", "--speed", "8"),
            "ddr3",
            Resources(11_000, 7_000, 4, 28),
        ),
    )
}


def board(name: str) -> Board:
    """The board called `name`. Case and punctuation do not matter."""
    if _plain(name) not in BOARDS:
        raise UserError(f"There is no SoC for a board {name!r}. Choose {' or '.join(BOARDS)}.")
    return BOARDS[_plain(name)]


def device(name: str) -> Device:
    """The part called `name` or with that part number, or the room on a board of that name.

    Case and punctuation do not matter.
    """
    if _plain(name) in BOARDS:
        return board(name).room
    for part in DEVICES.values():
        if _plain(name) == _plain(part.name) or _plain(name).startswith(_plain(part.part_number)):
            return part
    raise UserError(f"There is no device {name!r}. {suggestion(name.lower(), DEVICES)}")


def _plain(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))
