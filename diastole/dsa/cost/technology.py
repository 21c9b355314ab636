"""A process or an FPGA family as plain data: what logic, memory and events cost in it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from diastole.dsa.cost.formula import Formula, variables
from diastole.dsa.cost.macros import Macro, Tiling, tile
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import SWITCHES
from diastole.dsa.memories import Sram, memories

FEATURES = (*SWITCHES, "axi_address_bits")
"""The knobs that add logic which a technology must have been fitted to."""
LOGIC_BLOCKS = ("array", "vector", "scratchpad", "accumulator", "control")
"""The blocks of a run's energy that logic is charged to."""


@dataclass(frozen=True)
class EnergyCosts:
    """The energy of everything but the SRAMs, whose macros state their own.

    Each term of a formula has one count of `formula.COUNTS` among its factors.
    """

    event_pj: Mapping[str, Formula]
    """What the logic of each block of `Energy` takes to compute."""
    clock_pj: Mapping[str, Formula]
    """What the clock takes in each block of logic: its tree, its gates and its flip-flops."""
    external_byte_pj: float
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
    features: tuple[str, ...] = ()
    """Those of `FEATURES` that the formulas price."""
    caveat: str = ""
    """What every result must say, if this is no real process but a scaled or predicted one."""
    _tilings: dict[tuple[int, int, int, int], Tiling] = field(
        default_factory=dict, init=False, repr=False
    )

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever a figure does."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:16]

    @cached_property
    def unpriced_features(self) -> tuple[str, ...]:
        """The knobs that must keep their defaults in this technology."""
        return tuple(name for name in FEATURES if name not in self.features)

    def check_priced(self, hardware: Hardware) -> None:
        """Refuse a machine that would get a feature for nothing."""
        if not self.unpriced_features:
            return
        if missing := [n for n in hardware.essential_knobs() if n in self.unpriced_features]:
            raise UserError(
                f"Technology {self.name!r} has no price for {', '.join(missing)}. Fit it again "
                "with `diastole calibrate`, use a shipped technology, or leave that out."
            )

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
        after_ns = self.after_sram_ns(values)
        sram_ns = max(tiling.period_ns(after_ns) for _, tiling in self.srams(hardware))
        period_ns = max(self.logic_ns(values), sram_ns)
        return max(1, int(10_000 / period_ns)) / 10


@lru_cache(maxsize=64)
def _srams(technology: Technology, hardware: Hardware) -> tuple[tuple[Sram, Tiling], ...]:
    technology.check_priced(hardware)
    return tuple((memory, technology.tiling(memory)) for memory in memories(hardware))
