"""The FPGA parts that a machine can be fitted to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from diastole.dsa.errors import UserError, suggestion


class Resources(NamedTuple):
    """What an FPGA offers, or what a machine takes of it."""

    luts: int
    """With those that serve as carry chains, shift registers and distributed RAM."""
    flip_flops: int
    dsps: int
    block_rams: int
    """In blocks of 18 kbit. A 36 kbit block counts as two."""


@dataclass(frozen=True)
class Device:
    """One part. Its `family` is also the name of its technology."""

    name: str
    family: str
    capacity: Resources
    part_number: str

    def shortages(self, needed: Resources) -> list[str]:
        """A phrase for each resource that is too scarce. None means that the machine fits."""
        return [
            f"{need:,} {name} of {have:,}"
            for name, need, have in zip(Resources._fields, needed, self.capacity, strict=True)
            if need > have
        ]


ECP5 = "ecp5"
XC7 = "xc7"

DEVICES: Mapping[str, Device] = {
    part.name: part
    for part in (
        Device("ecp5-25f", ECP5, Resources(24_288, 24_288, 28, 56), "lfe5u-25f"),
        Device("ecp5-45f", ECP5, Resources(43_848, 43_848, 72, 108), "lfe5u-45f"),
        Device("ecp5-85f", ECP5, Resources(83_640, 83_640, 156, 208), "lfe5u-85f"),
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


BOARDS: Mapping[str, Board] = {
    board.name: board
    for board in (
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


def device(name: str) -> Device:
    """The part called `name`, or with that part number. Case and punctuation do not matter."""

    def plain(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower()))

    for part in DEVICES.values():
        if plain(name) == plain(part.name) or plain(name).startswith(plain(part.part_number)):
            return part
    raise UserError(f"There is no device {name!r}. {suggestion(name.lower(), DEVICES)}")
