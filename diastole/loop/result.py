"""What a study found, as objects and as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from diastole.dsa.errors import MismatchError, UserError
from diastole.dsa.hardware import Hardware
from diastole.dsa.system import System
from diastole.loop.design import CHOICES, Design
from diastole.loop.records import Setup
from diastole.loop.study import OBJECTIVES

VERSION = 1


@dataclass(frozen=True)
class Progress:
    """Passed to a study's callback whenever work advances."""

    stage: str
    """load, search, step, refine, advise or verify."""
    done: int
    total: int
    message: str = ""
    """If not empty, a line that the user should see."""


@dataclass(frozen=True)
class Usage:
    """How much of one limit a design takes."""

    limit: str
    """Such as `area` or `latency of kws`."""
    value: float
    allowed: float
    unit: str

    @property
    def ratio(self) -> float:
        return self.value / self.allowed

    def __str__(self) -> str:
        unit = f" {self.unit}".rstrip()
        value = f"{self.value:,.0f}" if self.value >= 1000 else f"{self.value:.4g}"
        return f"{self.limit} is {value}{unit}, limit {self.allowed:,.10g}{unit}"


@dataclass(frozen=True)
class WorkloadScore:
    """One run of one workload on one design."""

    name: str
    cycles: int
    latency_ms: float
    energy_uj: float
    energy_blocks: Mapping[str, float]
    macs: int
    utilization: float
    rtl_cycles: int | None
    host_macs: int
    timed_share: float
    """The share of its MACs that these figures cover. The host runs the rest."""
    error: float | None
    setup_cycles: int
    """Run once before the first run. If workloads displace resident weights, also in `cycles`."""
    traffic: Mapping[str, Mapping[str, float]]
    """For each memory: `bytes_read`, `bytes_written` and `energy_uj`."""
    layers: tuple[Mapping[str, Any], ...] = field(repr=False)
    """The fields of each of the compiler's `LayerReport`s, and its `energy_uj`."""


@dataclass(frozen=True)
class Point:
    """A design and its scores. Cycles, latency and energy are weighted sums over the workloads."""

    index: int
    """Its place in the order of evaluation."""
    design: Design
    effort: int
    cycles: float
    latency_ms: float
    clock_mhz: float
    area_mm2: float
    area_blocks: Mapping[str, float]
    energy_uj: float
    energy_blocks: Mapping[str, float]
    power_mw: float
    utilization: float
    resources: Mapping[str, float]
    rtl_cycles: float | None
    usage: tuple[Usage, ...]
    workloads: tuple[WorkloadScore, ...]
    host_macs: float
    timed_share: float
    """The least of its workloads'."""
    error: float | None
    """The worst of its calibrated workloads', relative to their float models."""
    setup_cycles: float
    traffic: Mapping[str, Mapping[str, float]]
    system: System | None

    @property
    def hardware(self) -> Hardware:
        """With the study's memory system behind it, if there is one."""
        hardware = self.design.hardware
        return hardware.with_system(self.system) if self.system else hardware

    @property
    def dataflow(self) -> str:
        return self.design.dataflow

    @property
    def feasible(self) -> bool:
        return all(usage.value <= usage.allowed for usage in self.usage)

    @property
    def load(self) -> float:
        """The largest fraction of any limit that it takes."""
        return max((usage.ratio for usage in self.usage), default=0)

    @property
    def hardware_file(self) -> str:
        """Where in the study's folder its hardware is written, if it is on the front."""
        return f"hardware/point-{self.index:04d}.toml"

    def objective(self, name: str) -> float:
        return float(getattr(self, OBJECTIVES[name]))

    def to_json(self, *, layers: bool = True) -> dict[str, Any]:
        return {
            **_flattened(vars(self)),
            "system": self.system and asdict(self.system),
            "feasible": self.feasible,
            "usage": [asdict(usage) for usage in self.usage],
            "workloads": [
                {**vars(score), "layers": list(score.layers)}
                if layers
                else {key: value for key, value in vars(score).items() if key != "layers"}
                for score in self.workloads
            ],
        }


@dataclass(frozen=True)
class Failure:
    """A design that the compiler failed on, or on which the RTL disagreed. It has no score."""

    index: int
    design: Design
    effort: int
    workload: str
    error: str
    command: str
    """A shell command that reproduces it."""
    traceback: str = ""

    @property
    def hardware(self) -> Hardware:
        return self.design.hardware

    @property
    def dataflow(self) -> str:
        return self.design.dataflow

    def to_json(self) -> dict[str, Any]:
        return _flattened(vars(self))


def _flattened(fields: Mapping[str, Any]) -> dict[str, Any]:
    """`fields`, with `hardware` and the choices in place of `design`."""
    rest = dict(fields)
    design = rest.pop("design")
    choices = {name: getattr(design, name) for name in CHOICES}
    return {"index": rest.pop("index"), "hardware": design.hardware.knobs(), **choices, **rest}


@dataclass(frozen=True)
class Result:
    """A study, finished or not."""

    setup: Setup
    points: tuple[Point, ...]
    """The budget's designs in the order evaluated, at the effort of the search."""
    front: tuple[Point, ...]
    """The points within the limits that no other beats, fastest first, at the front's effort."""
    recommendation: Point | None
    reason: str
    """Why that point is recommended, or why none is."""
    nearest: Point | None
    """If no point is within the limits, the one that misses them by least."""
    failures: tuple[Failure, ...]
    mismatches: tuple[Failure, ...]
    neighbours: tuple[Point, ...] = ()
    """The legal designs one step from the recommendation.

    Those that could take its place are at its effort. The others, such as those over a limit on
    the hardware, are at the effort of the search. One not among `points` or `steps` has index -1.
    """
    steps: tuple[Point, ...] = ()
    """The designs tried beyond the budget, at the effort of the search. They join the front."""
    recompiled: tuple[Point, ...] = ()
    """Those of `points` and `steps` that were also compiled at the front's effort, at that one."""
    ablations: tuple[Point, ...] = ()
    """The recommendation without each of its features in turn, scored as `neighbours` are."""

    def at_effort(self, effort: int) -> list[Point]:
        """The points and steps that were compiled at `effort`."""
        return [p for p in (*self.points, *self.steps, *self.recompiled) if p.effort == effort]

    def __repr__(self) -> str:
        best = self.recommendation
        advice = f"point {best.index} recommended" if best else "none recommended"
        return f"<Result: {len(self.points):,} points, {len(self.front):,} on the front, {advice}>"

    def check(self) -> None:
        """Raise `MismatchError` or `UserError` if a finished study has nothing to recommend."""
        if self.mismatches:
            raise MismatchError(self.reason)
        if self.recommendation is None:
            raise UserError(self.reason)

    def to_json(self) -> dict[str, Any]:
        """The object of `--json`. Points of the front carry their layers."""
        setup = asdict(self.setup)
        del setup["rtl_version"]
        for name in ("max_macs", "max_error"):
            if setup["limits"][name] is None:
                del setup["limits"][name]
        for workload, info in zip(setup["workloads"], self.setup.workloads, strict=True):
            del workload["layer_features"], workload["key"], workload["variants"]
            workload["timed_share"] = info.timed_share
        return {
            "version": VERSION,
            **setup,
            "points": [point.to_json(layers=False) for point in self.points],
            "front": [_front_json(point) for point in self.front],
            "recommendation": self.recommendation and _front_json(self.recommendation),
            "reason": self.reason,
            "nearest": self.nearest and self.nearest.to_json(),
            **{
                name: [point.to_json(layers=False) for point in getattr(self, name)]
                for name in ("neighbours", "steps", "ablations")
            },
            "failures": [failure.to_json() for failure in self.failures],
            "mismatches": [mismatch.to_json() for mismatch in self.mismatches],
        }


def name_product(objectives: Sequence[str]) -> str:
    return " × ".join(objectives)  # noqa: RUF001


def _front_json(point: Point) -> dict[str, Any]:
    return {**point.to_json(), "hardware_file": point.hardware_file}
