"""A process or an FPGA family as plain data: what logic, memory and events cost in it."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from diastole.dsa.cost.devices import DEVICES, Device, Resources, device
from diastole.dsa.cost.formula import Formula, variables
from diastole.dsa.cost.macros import Macro, Tiling, tile
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from diastole.dsa.memories import Sram, memories

__all__ = [
    "DEFAULT",
    "DEVICES",
    "Device",
    "EnergyCosts",
    "Fabric",
    "Resources",
    "Technology",
    "device",
    "load_technology",
]

DEFAULT = "ihp-sg13g2"


@dataclass(frozen=True)
class EnergyCosts:
    """The energy of everything but the SRAMs, whose macros state their own."""

    mac_pj: float
    vector_op_pj: float
    instruction_pj: float
    interconnect_byte_pj: float
    """Moving a byte between an SRAM and an engine."""
    external_byte_pj: float
    clock_pj_per_mm2: float
    """Each cycle, for each mm² of logic."""
    leakage_mw_per_mm2: float
    """Of logic."""
    idle_clock_fraction: float
    """The part of the clock's power that remains between jobs."""


@dataclass(frozen=True)
class Fabric:
    """What the logic of each block takes of an FPGA, and the area that a unit is charged."""

    family: str
    luts: Mapping[str, Formula]
    flip_flops: Mapping[str, Formula]
    dsps: Mapping[str, Formula]
    lut_um2: float
    flip_flop_um2: float
    dsp_um2: float


@dataclass(frozen=True, eq=False)
class Technology:
    """Read from a technology file: see `load_technology`."""

    name: str
    basis: str
    """Where the figures come from, in a sentence that results can quote."""
    logic_um2: Mapping[str, Formula]
    """The area of each block without its SRAMs."""
    logic_ns: Formula
    """The longest path between registers."""
    after_sram_ns: Formula
    """The longest path from an SRAM's output, to which its access time adds."""
    macros: tuple[Macro, ...]
    energy: EnergyCosts
    fabric: Fabric | None = None
    """Only for an FPGA."""
    _tilings: dict[tuple[int, int, int, int], Tiling] = field(
        default_factory=dict, init=False, repr=False
    )

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever a figure does."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:16]

    def tiling(self, memory: Sram) -> Tiling:
        """The macros that one of `memory` is built from."""
        shape = (memory.words, memory.bits, memory.ports, memory.mask_bits)
        found = self._tilings.get(shape) or tile(self.macros, *shape)
        if found is None:
            raise UserError(
                f"Technology {self.name!r} has no SRAM with {memory.ports} ports, which the "
                f"{memory.name} needs. Add one to its [[sram]] tables."
            )
        self._tilings[shape] = found
        return found

    def srams(self, hardware: Hardware) -> tuple[tuple[Sram, Tiling], ...]:
        """Each kind of memory in `hardware`, with its tiling."""
        return _srams(self, hardware)

    def clock_mhz(self, hardware: Hardware) -> float:
        """The highest clock that closes, rounded down to a tenth."""
        values = variables(hardware)
        access_ns = max(tiling.access_ns for _, tiling in self.srams(hardware))
        period_ns = max(self.logic_ns(values), access_ns + self.after_sram_ns(values))
        return max(1, int(10_000 / period_ns)) / 10


@lru_cache(maxsize=64)
def _srams(technology: Technology, hardware: Hardware) -> tuple[tuple[Sram, Tiling], ...]:
    return tuple((memory, technology.tiling(memory)) for memory in memories(hardware))


def load_technology(name_or_path: str | os.PathLike[str] | None = None) -> Technology:
    """A shipped technology by its name or by one of its devices, or a technology file."""
    from diastole.dsa.cost.technology_file import find_technology  # It imports this module.

    return find_technology(DEFAULT if name_or_path is None else os.fspath(name_or_path))
