"""The designs of a space that are worth an evaluation, found without the compiler."""

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diastole.dsa import cost
from diastole.dsa.cost.devices import Device, Resources
from diastole.dsa.cost.technology import Technology
from diastole.dsa.errors import UserError
from diastole.dsa.system_file import SystemFile
from diastole.loop.design import Design
from diastole.loop.records import Trial, WorkloadInfo, worst_error
from diastole.loop.space import REMEMBERED, Place, Space
from diastole.loop.study import Limits

ENUMERATED = 16_384
"""A search lists a space of up to this many combinations, and samples a larger one."""
SAMPLED = 2048
ENOUGH = 512
"""A sample with fewer admitted designs is grown from those that it has."""
_MOST_MUTATIONS = 8 * ENOUGH


@dataclass(frozen=True)
class Refusal:
    """Why a combination costs no evaluation."""

    kind: str
    """illegal, clock, device, area, array or error."""
    reason: str
    excess: float
    """How many times over its limit the design is: what to lower in looking for one that fits."""


@dataclass(frozen=True)
class Gate:
    """Prices a design, and applies the limits that need no compiler."""

    technology: Technology
    clock_mhz: float | None = None
    device: Device | None = None
    limits: Limits = Limits()  # noqa: RUF009  (it is frozen)
    workloads: Sequence[WorkloadInfo] = ()
    system: SystemFile | None = None
    limits_wiring: bool = False
    """Keep to machines that are expected to route on the device."""

    def price(self, design: Design) -> Trial | Refusal:
        """The design's costs, within the limits or not. It has none at a clock that it misses."""
        hardware, technology = design.hardware, self.technology
        technology.check_priced(hardware)
        highest_mhz = technology.clock_mhz(hardware)
        clock_mhz = self.clock_mhz or highest_mhz
        if clock_mhz > highest_mhz:
            reason = f"it closes at {highest_mhz:g} MHz, not {clock_mhz:g} MHz"
            return Refusal("clock", reason, clock_mhz / highest_mhz)
        try:
            system = self.system.at(clock_mhz) if self.system else None
        except UserError as error:
            return Refusal("clock", str(error).rstrip("."), clock_mhz)
        area = cost.area(hardware, technology)
        idles = any(workload.rate_hz for workload in self.workloads)
        idle_mw = cost.idle_power_mw(hardware, technology, clock_mhz) if idles else 0.0
        resources = cost.resources(hardware, technology)._asdict() if technology.fabric else {}
        return Trial(design, area.total_mm2, area.blocks, clock_mhz, idle_mw, resources, system)

    def objection(self, trial: Trial) -> Refusal | None:
        """The first limit that `trial` is over."""
        hardware, limits = trial.design.hardware, self.limits
        error = worst_error(self.workloads, trial.design) or 0
        for kind, value, allowed, unit in (
            ("area", trial.area_mm2, limits.max_area_mm2, " mm²"),
            ("array", hardware.rows * hardware.cols, limits.max_macs, " MACs"),
            ("error", error, limits.max_error, ""),
        ):
            if allowed and value > allowed:
                reason = f"its {kind} is {value:.4g}{unit}, limit {allowed:g}{unit}"
                return Refusal(kind, reason, value / allowed)
        if self.device:
            needed = Resources(**{name: round(count) for name, count in trial.resources.items()})
            if short := self.device.shortages(needed):
                reason = f"it does not fit {self.device.name}: {'; '.join(short)}"
                return Refusal("device", reason, trial.area_mm2)
            if self.limits_wiring and (excess := self.device.wiring_excess(hardware, needed)):
                reason = f"it may not route on {self.device.name}: {excess}"
                return Refusal("device", reason, trial.area_mm2)
        return None


class _Verdict(NamedTuple):
    """A design over a limit has both."""

    trial: Trial | None
    refusal: Refusal | None


class Pool:
    """The admitted designs of a space: all of them, or a seeded sample of a large one."""

    def __init__(
        self, space: Space, gate: Gate, seed: int = 0, *, exhaustive: bool = False
    ) -> None:
        self.space = space
        self.gate = gate
        self.complete = exhaustive or space.size <= ENUMERATED
        self._verdict = functools.lru_cache(None if exhaustive else REMEMBERED)(self._judge)
        rng = np.random.default_rng(seed)
        examined = list(space.places()) if self.complete else space.sample(rng, SAMPLED)
        self.examined = len(examined)
        self.skipped = dict(Counter(each.kind for each in map(self._refusal, examined) if each))
        self.places = self.admitted(examined)
        if not self.complete and len(self.places) < ENOUGH:
            examined = self._descend(examined)
            self.places = self.admitted([*self.places, *examined])
            self._grow(rng)
        if not self.places:
            raise UserError(self._explain_emptiness(examined))

    def __getitem__(self, place: Place) -> Trial:
        """The costs of one of `priced`."""
        if (trial := self._verdict(place).trial) is None:
            raise KeyError(place)
        return trial

    def admitted(self, places: Iterable[Place]) -> list[Place]:
        return [place for place in dict.fromkeys(places) if not self._refusal(place)]

    def priced(self, places: Iterable[Place]) -> list[Place]:
        """Those that can be built, within the limits or not."""
        return [place for place in dict.fromkeys(places) if self._verdict(place).trial]

    def around(self, places: Iterable[Place]) -> list[Place]:
        """The admitted neighbours of `places`."""
        return self.admitted(near for place in places for near in self.space.neighbours(place))

    def untaken(self, taken: Collection[Place]) -> list[Place]:
        """Designs not yet chosen. Once a sample is used up, those next to the chosen ones."""
        left = [place for place in self.places if place not in taken]
        if left or self.complete:
            return left
        return [place for place in self.around(sorted(taken)) if place not in taken]

    def draw(self, rng: np.random.Generator, taken: Collection[Place]) -> Place | None:
        """A design not yet chosen, uniformly at random; None if there is none."""
        for place in self.space.sample(rng, 16):
            if place not in taken and self.admitted([place]):
                return place
        left = self.untaken(taken)
        return left[rng.integers(len(left))] if left else None

    def _refusal(self, place: Place) -> Refusal | None:
        return self._verdict(place).refusal

    def _judge(self, place: Place) -> _Verdict:
        design = self.space.judge(place)
        if isinstance(design, str):
            return _Verdict(None, Refusal("illegal", design, np.inf))
        trial = self.gate.price(design)
        if isinstance(trial, Refusal):
            return _Verdict(None, trial)
        return _Verdict(trial, self.gate.objection(trial))

    def _excess(self, place: Place) -> float:
        refusal = self._refusal(place)
        return refusal.excess if refusal else 0.0

    def _descend(self, examined: list[Place]) -> list[Place]:
        """Tight limits admit a corner that sampling misses. Returns the ends of walks toward it."""
        corner, ends = tuple(0 for _ in self.space.shape), []
        for place in [corner, *sorted(examined, key=self._excess)[:8]]:
            while self._excess(place):
                lower = min(self.space.neighbours(place), key=self._excess, default=place)
                if self._excess(lower) >= self._excess(place):
                    break
                place = lower
            ends.append(place)
        return ends

    def _grow(self, rng: np.random.Generator) -> None:
        """Fill the admitted region, by drawing a few settings of its designs afresh."""
        found = set(self.places)
        for _ in range(_MOST_MUTATIONS):
            if not 0 < len(found) < ENOUGH:
                return
            parent = self.places[rng.integers(len(found))]
            redrawn = rng.random(len(parent)) < 2 / len(parent)
            child = tuple(np.where(redrawn, rng.integers(self.space.shape), parent).tolist())
            if child not in found and self.admitted([child]):
                found.add(child)
                self.places.append(child)

    def _explain_emptiness(self, examined: list[Place]) -> str:
        place = min(examined, key=self._excess)
        refusal = self._refusal(place)
        assert refusal
        if refusal.kind == "illegal":
            return f"No combination of the varied knobs is legal. For one: {refusal.reason}"
        return (
            f"No design meets the limits: the {refusal.kind} binds. The nearest is "
            f"{self.space.design(place)}: {refusal.reason}. Relax the limit, or vary other values."
        )
