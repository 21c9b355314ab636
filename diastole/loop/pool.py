"""The designs of a space that are worth an evaluation, found without the compiler."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import numpy as np

from diastole.dsa import cost
from diastole.dsa.cost.technology import Device, Technology
from diastole.dsa.errors import UserError
from diastole.loop.records import Trial
from diastole.loop.space import Design, Place, Space

ENUMERATED = 16_384
"""A search lists a space of up to this many combinations, and samples a larger one."""
SAMPLED = 2048
ENOUGH = 256
"""A sample with fewer admitted designs is grown around those that it has."""


@dataclass(frozen=True)
class Refusal:
    """Why a combination costs no evaluation."""

    kind: str
    """illegal, clock, device or area."""
    reason: str
    excess: float
    """How many times over its limit the design is: what to lower in looking for one that fits."""


@dataclass(frozen=True)
class Gate:
    """Prices a design, and applies the limits that depend on the hardware alone."""

    technology: Technology
    clock_mhz: float | None = None
    device: Device | None = None
    max_area_mm2: float | None = None

    def __call__(self, design: Design) -> Trial | Refusal:
        hardware, technology = design.hardware, self.technology
        area = cost.area(hardware, technology)
        if self.max_area_mm2 and area.total_mm2 > self.max_area_mm2:
            reason = f"its area is {area.total_mm2:.4g} mm², limit {self.max_area_mm2:g} mm²"
            return Refusal("area", reason, area.total_mm2 / self.max_area_mm2)
        if self.device and (short := cost.shortages(hardware, self.device, technology)):
            reason = f"it does not fit {self.device.name}: {'; '.join(short)}"
            return Refusal("device", reason, area.total_mm2)
        highest_mhz = technology.clock_mhz(hardware)
        clock_mhz = self.clock_mhz or highest_mhz
        if clock_mhz > highest_mhz:
            reason = f"it closes at {highest_mhz:g} MHz, not {clock_mhz:g} MHz"
            return Refusal("clock", reason, clock_mhz / highest_mhz)
        idle_mw = cost.idle_power_mw(hardware, technology, clock_mhz)
        resources = cost.resources(hardware, technology)._asdict() if technology.fabric else {}
        return Trial(design, area.total_mm2, area.blocks, clock_mhz, idle_mw, resources)


class Pool:
    """The admitted designs of a space: all of them, or a seeded sample of a large one."""

    def __init__(
        self,
        space: Space,
        gate: Callable[[Design], Trial | Refusal],
        seed: int = 0,
        *,
        exhaustive: bool = False,
    ) -> None:
        self.space = space
        self.complete = exhaustive or space.size <= ENUMERATED
        self._gate = gate
        self._judged: dict[Place, Trial | Refusal] = {}
        rng = np.random.default_rng(seed)
        examined = list(space.places()) if self.complete else space.sample(rng, SAMPLED)
        verdicts = [self._judge(place) for place in examined]
        self.examined = len(examined)
        self.skipped = dict(Counter(v.kind for v in verdicts if isinstance(v, Refusal)))
        self.places = self.admitted(examined)
        if not self.complete and len(self.places) < ENOUGH:
            self._grow(examined)
        if not self.places:
            raise UserError(self._explain_emptiness())

    def __getitem__(self, place: Place) -> Trial:
        verdict = self._judge(place)
        if isinstance(verdict, Refusal):
            raise KeyError(place)
        return verdict

    def admitted(self, places: Iterable[Place]) -> list[Place]:
        return [place for place in dict.fromkeys(places) if isinstance(self._judge(place), Trial)]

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

    def _judge(self, place: Place) -> Trial | Refusal:
        if place not in self._judged:
            try:
                design = self.space.design(place)
            except UserError as error:
                self._judged[place] = Refusal("illegal", str(error), np.inf)
            else:
                self._judged[place] = self._gate(design)
        return self._judged[place]

    def _excess(self, place: Place) -> float:
        verdict = self._judge(place)
        return verdict.excess if isinstance(verdict, Refusal) else 0.0

    def _grow(self, examined: list[Place]) -> None:
        """Tight limits admit a corner that sampling misses: walk down into it, then fill it."""
        corner = tuple(0 for _ in self.space.shape)
        for place in [corner, *sorted(examined, key=self._excess)[:8]]:
            while True:
                lower = min(self.space.neighbours(place), key=self._excess)
                if self._excess(lower) >= self._excess(place):
                    break
                place = lower
            self.places = self.admitted([*self.places, place])
        known = 0
        while known < len(self.places) < ENOUGH:
            fresh, known = self.places[known:], len(self.places)
            self.places = self.admitted([*self.places, *self.around(fresh)])

    def _explain_emptiness(self) -> str:
        place = min(self._judged, key=self._excess)
        refusal = self._judged[place]
        assert isinstance(refusal, Refusal)
        if refusal.kind == "illegal":
            return f"No combination of the varied knobs is legal. For one: {refusal.reason}"
        return (
            f"No design meets the limits: the {refusal.kind} binds. The nearest is "
            f"{self.space.design(place)}: {refusal.reason}. Relax the limit, or vary other values."
        )
