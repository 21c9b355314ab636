"""What limits a design, what one step of each knob would do to it, and what its features buy."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import INTERFACE_KNOBS, KNOBS, MEMORY_KNOBS, Switch
from diastole.loop.design import Value, spoken
from diastole.loop.records import Setup
from diastole.loop.result import Point, Result, name_product
from diastole.loop.space import axis_settings
from diastole.loop.study import OBJECTIVES

NOTICEABLE = 0.01
"""A change of less than this fraction is not worth a sentence."""
WELL_FILLED = 0.8
"""An array with more of its cells in use than this is not worth a sentence either."""
CAUSE_MEANINGS = {
    "array": "the array's multiplications",
    "weights": "loading tiles into the array",
    "loads": "loads from external memory",
    "stores": "stores to external memory",
    "vector": "the vector engine",
    "bank": "waits for a memory bank",
    "fetch": "fetching and issuing instructions",
}

Layers = Sequence[tuple[float, Mapping[str, Any]]]
"""Each layer's weight, and the fields of its `LayerReport`."""


@dataclass(frozen=True)
class Step:
    """A neighbouring design. Its changes are fractions: -0.25 is a quarter less."""

    knob: str
    before: Value
    after: Value
    along: dict[str, Any]
    """The knobs that had to move with it, and their new values."""
    cycles: float
    area_mm2: float
    energy_uj: float
    latency_ms: float
    power_mw: float
    error: float
    cycles_change: float
    area_change: float
    energy_change: float
    latency_change: float
    power_change: float
    error_change: float
    breaks: tuple[str, ...]
    """The limits that it exceeds."""
    effort: int | None = None
    """In a study: that at which both designs were compiled."""

    @property
    def move(self) -> str:
        along = ", ".join(f"{name}={spoken(value)}" for name, value in self.along.items())
        move = f"{spoken(self.before)} to {spoken(self.after)}"
        return f"{move}, with {along}" if along else move

    def change(self, *objectives: str) -> float:
        """The change in the product of `objectives`."""
        return math.prod(1 + float(getattr(self, f"{name}_change")) for name in objectives) - 1

    def describe(self, objectives: Sequence[str]) -> str:
        move = f"{self.move}," if self.along else self.move
        return f"{self.knob} from {move} changes {self.effects(objectives)}"

    def effects(self, objectives: Sequence[str]) -> str:
        return _listed([f"{name} by {self.change(name):+z.1%}" for name in objectives])

    def __str__(self) -> str:
        return self.describe(("cycles", "area"))

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "move": self.move}


@dataclass(frozen=True)
class Advice:
    """Sentences for a reader, and the neighbouring designs that were compiled to write them."""

    findings: tuple[str, ...]
    steps: tuple[Step, ...] = ()
    features: tuple[Step, ...] = ()
    """For each feature of the design, the step that takes it away."""
    objectives: tuple[str, ...] = ("cycles", "area")
    """What the advice speaks of."""

    def to_json(self) -> dict[str, Any]:
        return {
            "findings": list(self.findings),
            "steps": [step.to_json() for step in self.steps],
            "features": [step.to_json() for step in self.features],
            "objectives": list(self.objectives),
        }


@dataclass(frozen=True)
class Scored:
    """A design's settings with its scores."""

    settings: Mapping[str, Any]
    """Where a neighbour differs in several, the first of its own is the knob that was stepped."""
    cycles: float
    area_mm2: float
    energy_uj: float
    breaks: tuple[str, ...] = ()
    latency_ms: float = 0.0
    power_mw: float = 0.0
    error: float = 0.0


def advise(layers: Layers, cells: int, design: Scored, others: Sequence[Scored] = ()) -> Advice:
    """Advice on cycles, from the layers on an array of `cells` and from neighbouring designs."""
    steps = tuple(_step(design, other) for other in others)
    features = tuple(step for step in steps if step.before is True and not step.along)
    findings = [*_cycle_findings(layers, cells), *_trades(steps, ("cycles", "area"), ("cycles",))]
    findings += _worth(features, ("cycles", "area", "energy"))
    cycles = sum(weight * layer["cycles"] for weight, layer in layers)
    if steps and layers and abs(cycles - design.cycles) >= 1:
        findings.append(
            f"Changes are measured from {design.cycles:,.0f} cycles, which this design takes when "
            "it is compiled as its neighbours were."
        )
    return Advice(tuple(findings), steps, features)


def advise_study(result: Result) -> Advice | None:
    """Advice on a study's recommendation in the study's objectives, from compiled neighbours."""
    best, setup = result.recommendation, result.setup
    if best is None:
        return None
    # Each is set against the recommendation as compiled at that design's own effort.
    everything = (*result.points, *result.steps, *result.recompiled)
    selves = {p.effort: _scored(p, setup) for p in everything if p.index == best.index}

    def steps_to(points: Sequence[Point], first: Collection[str]) -> tuple[Step, ...]:
        return tuple(
            replace(_step(selves[p.effort], _scored(p, setup, first)), effort=p.effort)
            for p in points
        )

    # Among the knobs, a feature comes before the one that needs it and is taken away with it.
    steps, features = steps_to(result.neighbours, setup.vary), steps_to(result.ablations, ())
    objectives = setup.objectives
    findings: list[str] = []
    if {"cycles", "latency"}.intersection(objectives):
        cells = best.hardware.rows * best.hardware.cols
        findings += _cycle_findings(_weighted_layers(best, setup), cells)
    if "area" in objectives:
        findings += _shares("the area goes", _spelt_out(best.area_blocks))
    if {"energy", "power"}.intersection(objectives):
        findings += _shares("a run's energy goes", _spelt_out(best.energy_blocks))
    findings += _trades(steps, objectives, setup.criterion)
    findings += _worth(features, objectives)
    if any(step.effort != best.effort for step in (*steps, *features)):
        findings.append(
            f"Designs that cannot take its place are compiled at effort {setup.effort}, and set "
            f"against its own {selves[setup.effort].cycles:,.0f} cycles at that effort."
        )
    return Advice(tuple(findings), steps, features, objectives)


def neighbours(
    hardware: Hardware, left_out: Collection[str] = ()
) -> Iterator[tuple[str, Hardware]]:
    """Each knob with the legal machines in which it is halved, doubled or switched."""
    settled = {*INTERFACE_KNOBS, *left_out, *(MEMORY_KNOBS if hardware.system else ())}
    for name, knob in KNOBS.items():
        if name in settled:
            continue
        now = getattr(hardware, name)
        if isinstance(knob, Switch):
            values: list[float] = [not now]
        else:
            half = now // 2 if knob.whole else now / 2
            values = [max(half, knob.low), min(now * 2, knob.high)]
        for value in values:
            if value != now and (machine := _moved(hardware.essential_knobs(), name, value)):
                yield name, machine.with_system(hardware.system)


def _moved(knobs: Mapping[str, float], name: str, value: float) -> Hardware | None:
    """The step alone if it is legal, or else with other knobs following."""
    stepped = {**knobs, name: value}
    attempts = [stepped]
    for released in ("vector_lanes", "banks", "window_bytes"):
        if released != name:
            attempts.append({knob: stepped[knob] for knob in stepped if knob != released})
    if name in ("weight_coding", "second_shadow"):
        attempts.append({**stepped, "window_bytes": 2 * Hardware(**knobs).window_bytes})
    if name == "vector_lanes":
        attempts.append({**stepped, "cols": value})
    for attempt in attempts:
        try:
            return Hardware(**attempt)
        except UserError:
            continue
    return None


def _weighted_layers(point: Point, setup: Setup) -> Layers:
    several = len(point.workloads) > 1
    return [
        (info.weight, {**layer, "name": f"{layer['name']} of {info.name}"} if several else layer)
        for info, score in zip(setup.workloads, point.workloads, strict=True)
        for layer in score.layers
    ]


def _scored(point: Point, setup: Setup, first: Collection[str] = ()) -> Scored:
    settings = axis_settings(point.design, setup.vary)
    return Scored(
        settings={name: settings[name] for name in (*first, *settings)},
        cycles=point.cycles,
        area_mm2=point.area_mm2,
        energy_uj=point.energy_uj,
        breaks=tuple(usage.limit for usage in point.usage if usage.ratio > 1),
        latency_ms=point.latency_ms,
        power_mw=point.power_mw,
        error=point.error or 0.0,
    )


def _step(design: Scored, other: Scored) -> Step:
    knob, *along = (name for name, new in other.settings.items() if design.settings[name] != new)
    figures: dict[str, Any] = {}
    for objective, key in OBJECTIVES.items():
        before, after = getattr(design, key), getattr(other, key)
        figures |= {key: after, f"{objective}_change": after / before - 1 if before else 0.0}
    return Step(
        knob=knob,
        before=design.settings[knob],
        after=other.settings[knob],
        # The window follows the ports, which is not worth saying each time.
        along={name: other.settings[name] for name in along if name != "window_bytes"},
        breaks=other.breaks,
        **figures,
    )


def _listed(phrases: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(phrases[:-1]), phrases[-1])))


def _spelt_out(blocks: Mapping[str, float]) -> dict[str, float]:
    names = {"external": "external memory", "leakage": "leakage", "control": "control"}
    names |= {name: f"the {name} engine" for name in ("load", "matrix", "vector", "store")}
    return {
        names.get(name, f"the {name.replace('_sram', ' SRAM')}"): value
        for name, value in blocks.items()
    }


def _shares(what: str, amounts: Mapping[str, float]) -> Iterator[str]:
    """A sentence on the three largest of `amounts`."""
    total = sum(amounts.values())
    largest = sorted(amounts, key=amounts.__getitem__, reverse=True)[:3]
    if total:
        first, *rest = (name for name in largest if amounts[name] >= NOTICEABLE * total)
        others = "".join(f", {amounts[name] / total:.0%} to {name}" for name in rest)
        yield f"{amounts[first] / total:.0%} of {what} to {first}{others}."


def _cycle_findings(layers: Layers, cells: int) -> Iterator[str]:
    by_cause: Counter[str] = Counter()
    for weight, layer in layers:
        by_cause.update({cause: weight * cycles for cause, cycles in layer["causes"].items()})
    total = by_cause.total()
    if not total:
        return
    yield from _shares("the cycles go", {CAUSE_MEANINGS[c]: n for c, n in by_cause.items()})
    macs = sum(
        weight * (layer["macs"] - layer.get("skipped_macs", 0))
        for weight, layer in layers
        if layer["engine"] == "matrix"
    )
    if macs and by_cause["array"] >= NOTICEABLE * total:
        filled = macs / by_cause["array"] / cells
        if filled < WELL_FILLED:
            yield f"While the array runs, the layers' shapes fill only {filled:.0%} of its cells."
    excess, name = max(
        (weight * (layer["cycles"] - layer["bound_cycles"]), layer["name"])
        for weight, layer in layers
    )
    if len(layers) > 1 and excess >= NOTICEABLE * total:
        yield f"Layer {name} is furthest above its lower bound, by {excess / total:.0%} of the run."


def _trades(
    steps: Sequence[Step], objectives: Sequence[str], criterion: Sequence[str]
) -> Iterator[str]:
    """The steps that lower the product of `criterion`, and those that save area at no cost."""
    if not steps:
        return
    ranked = sorted(steps, key=lambda step: step.change(*criterion))
    helpful = [step for step in ranked if step.change(*criterion) <= -NOTICEABLE]
    if not helpful:
        yield f"No single step saves {NOTICEABLE:.0%} of the {name_product(criterion)}."
    elif not helpful[0].breaks:
        yield f"The step that helps most: {helpful[0].describe(objectives)}."
    else:
        broken, step = " and ".join(helpful[0].breaks), helpful[0].describe(objectives)
        yield f"The step that helps most breaks the limit on {broken}: {step}."
        if within := next((step for step in helpful if not step.breaks), None):
            yield f"The best within the limits: {within.describe(objectives)}."
    if "area" in objectives and "area" not in criterion:
        harmless = [s for s in steps if not s.breaks and s.change(*criterion) < NOTICEABLE]
        smallest = min(harmless, key=lambda step: step.area_mm2, default=None)
        if smallest and smallest.area_change <= -NOTICEABLE:
            yield f"Area to spare: {smallest.describe(objectives)}."


def _worth(features: Sequence[Step], objectives: Sequence[str]) -> Iterator[str]:
    for step in features:
        broken = f", and breaks the limit on {_listed(step.breaks)}" if step.breaks else ""
        knobs = _listed([step.knob, *step.along])
        yield f"Leaving out {knobs} changes {step.effects(objectives)}{broken}."
