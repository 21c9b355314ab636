"""What limits a design, and what one step of each knob would do to it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import KNOBS, OPTIONAL_KNOBS, Number
from diastole.loop.result import Point, Result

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
    before: int | float | str
    after: int | float | str
    along: dict[str, Any]
    """The knobs that had to move with it, and their new values."""
    cycles: float
    area_mm2: float
    energy_uj: float
    cycles_change: float
    area_change: float
    energy_change: float
    breaks: tuple[str, ...]
    """The limits that it exceeds."""

    @property
    def move(self) -> str:
        along = ", ".join(f"{name}={value}" for name, value in self.along.items())
        return f"{self.before} to {self.after}" + (f", with {along}" if along else "")

    def __str__(self) -> str:
        return (
            f"{self.knob} from {self.move}{',' * bool(self.along)} changes cycles by "
            f"{self.cycles_change:+z.1%} and area by {self.area_change:+z.1%}"
        )


@dataclass(frozen=True)
class Advice:
    """Sentences for a reader, and the neighbouring designs that were compiled to write them."""

    findings: tuple[str, ...]
    steps: tuple[Step, ...] = ()

    def to_json(self) -> dict[str, Any]:
        steps = [{**asdict(step), "move": step.move} for step in self.steps]
        return {"findings": list(self.findings), "steps": steps}


@dataclass(frozen=True)
class Scored:
    """A design's settings with its scores."""

    settings: Mapping[str, Any]
    """Where a neighbour differs in several, the first of its own is the knob that was stepped."""
    cycles: float
    area_mm2: float
    energy_uj: float
    breaks: tuple[str, ...] = ()


def advise(layers: Layers, cells: int, design: Scored, others: Sequence[Scored] = ()) -> Advice:
    """Advice from the layers on an array of `cells`, and from `others` set against `design`."""
    steps = tuple(_step(design, other) for other in others)
    findings = [*_limits(layers, cells), *_trades(steps)]
    cycles = sum(weight * layer["cycles"] for weight, layer in layers)
    if steps and layers and abs(cycles - design.cycles) >= 1:
        findings.append(
            f"Changes are measured from {design.cycles:,.0f} cycles, which this design takes when "
            "it is compiled as its neighbours were."
        )
    return Advice(tuple(findings), steps)


def advise_study(result: Result) -> Advice | None:
    """Advice on a study's recommendation, from the neighbours that the study compiled."""
    best = result.recommendation
    if best is None:
        return None
    several = len(best.workloads) > 1
    layers = [
        (info.weight, {**layer, "name": layer["name"] + f" of {info.name}" * several})
        for info, score in zip(result.setup.workloads, best.workloads, strict=True)
        for layer in score.layers
    ]
    # Neighbours are compiled at the search's effort, so compare them with the same.
    searched = next(point for point in result.points if point.index == best.index)
    design, *others = (_scored(p, result.setup.vary) for p in (searched, *result.neighbours))
    return advise(layers, best.hardware.rows * best.hardware.cols, design, others)


def neighbours(hardware: Hardware) -> Iterator[tuple[str, Hardware]]:
    """Each knob with the legal machines in which it is halved or doubled."""
    knobs = hardware.essential_knobs()
    for name, knob in KNOBS.items():
        if name in OPTIONAL_KNOBS or not isinstance(knob, Number):
            continue
        for wanted in (knobs[name] / 2, knobs[name] * 2):
            value = min(max(int(wanted) if knob.whole else wanted, knob.low), knob.high)
            if value != knobs[name] and (machine := _moved(knobs, name, value)):
                yield name, machine


def _moved(knobs: Mapping[str, float], name: str, value: float) -> Hardware | None:
    """The step alone if it is legal, or else with the lanes, the banks or the columns following."""
    stepped = {**knobs, name: value}
    attempts = [stepped]
    for released in ("vector_lanes", "banks"):
        if released != name:
            attempts.append({knob: stepped[knob] for knob in stepped if knob != released})
    if name == "vector_lanes":
        attempts.append({**stepped, "cols": value})
    for attempt in attempts:
        try:
            return Hardware(**attempt)
        except UserError:
            continue
    return None


def _scored(point: Point, varied: Iterable[str]) -> Scored:
    settings: dict[str, Any] = {**point.hardware.knobs(), "dataflow": point.dataflow}
    if "array" in varied:
        settings["array"] = f"{settings.pop('rows')}x{settings.pop('cols')}"
    ordered = {name: settings[name] for name in (*varied, *settings)}
    breaks = tuple(usage.limit for usage in point.usage if usage.ratio > 1)
    return Scored(ordered, point.cycles, point.area_mm2, point.energy_uj, breaks)


def _step(design: Scored, other: Scored) -> Step:
    def change(after: float, before: float) -> float:
        return after / before - 1 if before else 0.0

    knob, *along = (name for name, new in other.settings.items() if design.settings[name] != new)
    return Step(
        knob=knob,
        before=design.settings[knob],
        after=other.settings[knob],
        along={name: other.settings[name] for name in along},
        cycles=other.cycles,
        area_mm2=other.area_mm2,
        energy_uj=other.energy_uj,
        cycles_change=change(other.cycles, design.cycles),
        area_change=change(other.area_mm2, design.area_mm2),
        energy_change=change(other.energy_uj, design.energy_uj),
        breaks=other.breaks,
    )


def _limits(layers: Layers, cells: int) -> Iterator[str]:
    by_cause: Counter[str] = Counter()
    for weight, layer in layers:
        by_cause.update({cause: weight * cycles for cause, cycles in layer["causes"].items()})
    total = by_cause.total()
    if not total:
        return
    first, *rest = (
        f"{cycles / total:.0%}{' of the cycles go' * (not rank)} to {CAUSE_MEANINGS[cause]}"
        for rank, (cause, cycles) in enumerate(by_cause.most_common(3))
        if cycles >= NOTICEABLE * total
    )
    yield ", ".join([first, *rest]) + "."
    macs = sum(weight * layer["macs"] for weight, layer in layers if layer["engine"] == "matrix")
    if by_cause["array"] >= NOTICEABLE * total:
        filled = macs / by_cause["array"] / cells
        if filled < WELL_FILLED:
            yield f"While the array runs, the layers' shapes fill only {filled:.0%} of its cells."
    excess, name = max(
        (weight * (layer["cycles"] - layer["bound_cycles"]), layer["name"])
        for weight, layer in layers
    )
    if len(layers) > 1 and excess >= NOTICEABLE * total:
        yield f"Layer {name} is furthest above its lower bound, by {excess / total:.0%} of the run."


def _trades(steps: Sequence[Step]) -> Iterator[str]:
    if not steps:
        return
    allowed = [step for step in steps if not step.breaks]
    helpful = sorted((s for s in steps if s.cycles_change <= -NOTICEABLE), key=lambda s: s.cycles)
    if not helpful:
        yield f"No single step saves {NOTICEABLE:.0%} of the cycles."
    elif not helpful[0].breaks:
        yield f"The step that helps most: {helpful[0]}."
    else:
        broken = " and ".join(helpful[0].breaks)
        yield f"The step that helps most breaks the limit on {broken}: {helpful[0]}."
        if within := next((step for step in helpful if not step.breaks), None):
            yield f"The best within the limits: {within}."
    harmless = [step for step in allowed if step.cycles_change < NOTICEABLE]
    smallest = min(harmless, key=lambda step: step.area_mm2, default=None)
    if smallest and smallest.area_change <= -NOTICEABLE:
        yield f"Area to spare: {smallest}."
