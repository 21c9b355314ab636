"""What a study stores: plain data that survives a trip through JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from diastole.dsa.system import System
from diastole.dsa.system_file import system_from_json
from diastole.loop.design import Design
from diastole.loop.study import Limits


@dataclass(frozen=True)
class Variant:
    """A workload at one precision."""

    key: str
    error: float | None


@dataclass(frozen=True)
class WorkloadInfo:
    """A study's workload, once loaded."""

    name: str
    key: str
    """A hash of all that its scores depend on: itself, the technology and the compiler."""
    macs: int
    weight: float = 1.0
    rate_hz: float | None = None
    max_latency_ms: float | None = None
    arguments: tuple[str, ...] = ()
    """What names it on a command line."""
    host_ops: tuple[str, ...] = ()
    layer_features: Mapping[str, list[float]] = field(default_factory=dict)
    host_macs: int = 0
    error: float | None = None
    """Of a calibrated model, relative to the float one."""
    variants: Mapping[str, Variant] = field(default_factory=dict)
    """By `Design.precision`. `key` and `error` are the first one's."""

    @property
    def timed_share(self) -> float:
        """The share of its MACs that the accelerator runs, and that cycles therefore cover."""
        if not self.macs:
            return 0.0 if self.host_ops else 1.0
        return self.macs / (self.macs + self.host_macs)

    @property
    def keys(self) -> set[str]:
        return {self.key, *(variant.key for variant in self.variants.values())}

    def variant(self, design: Design) -> Variant:
        return self.variants.get(design.precision) or Variant(self.key, self.error)

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "WorkloadInfo":
        variants = {name: Variant(**each) for name, each in data.get("variants", {}).items()}
        return WorkloadInfo(**{**_tuples(data), "variants": variants})


def worst_error(workloads: Sequence[WorkloadInfo], design: Design) -> float | None:
    """The largest measured error of `workloads` at a design's precision, if any is calibrated."""
    errors = (workload.variant(design).error for workload in workloads)
    return max((error for error in errors if error is not None), default=None)


@dataclass(frozen=True)
class Setup:
    """The latest run on a study's folder: enough to rebuild its result without the workloads."""

    command: str
    """explore or sweep."""
    workloads: tuple[WorkloadInfo, ...]
    vary: Mapping[str, list[Any]]
    objectives: tuple[str, ...]
    limits: Limits
    technology: str
    device: str | None
    strategy: str
    budget: int
    seed: int
    effort: int
    front_effort: int
    engine: str
    verify: int
    rtl_version: str
    """A hash of the sources that a run on RTL depends on."""
    skipped: Mapping[str, int]
    """Combinations that cost no evaluation, by reason, out of `examined`."""
    examined: int
    space_size: int
    notes: tuple[str, ...] = ()
    finished: bool = False
    arguments: tuple[str, ...] = ()
    """The options that give `simulate` the study's technology, device, clock and system."""
    max_steps: int = 0
    steps_cut_short: bool = False
    """Whether `max_steps` ended the steps from the winner before they had settled."""
    system: str | None = None
    """The name of the memory system, if the two `memory_` knobs do not describe it."""

    @property
    def displacing(self) -> bool:
        """Whether a run finds another workload's data on chip."""
        return len(self.workloads) > 1

    @property
    def keys(self) -> set[str]:
        """Those under which its workloads' scores are stored."""
        return {key for workload in self.workloads for key in workload.keys}

    @property
    def criterion(self) -> tuple[str, ...]:
        """The objectives whose product the recommendation minimizes.

        A limit says how much of something the user will spend, so only the rest is traded off.
        """
        limits = self.limits
        timed = limits.max_latency_ms or all(w.max_latency_ms or w.rate_hz for w in self.workloads)
        limited = {
            "area": limits.max_area_mm2 or self.device,
            "power": limits.max_power_mw,
            "error": limits.max_error,
            "cycles": timed,
            "latency": timed,
        }
        return tuple(name for name in self.objectives if not limited.get(name)) or self.objectives

    def charged(self, measurement: "Measurement") -> "Measurement":
        """What a run costs in this study."""
        return measurement.displaced() if self.displacing else measurement

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Setup":
        workloads = tuple(map(WorkloadInfo.from_json, data["workloads"]))
        limits = Limits(**data["limits"])
        return Setup(**{**_tuples(data), "workloads": workloads, "limits": limits})


@dataclass(frozen=True)
class Trial:
    """A design chosen for evaluation, with the costs that need no compiler."""

    design: Design
    area_mm2: float
    area_blocks: Mapping[str, float]
    clock_mhz: float
    idle_mw: float
    """Zero in a study without rates, which is never idle."""
    resources: Mapping[str, float] = field(default_factory=dict)
    """On an FPGA: LUTs, DSPs and so on."""
    system: System | None = None
    """The study's memory system, in cycles of this design's clock."""

    def costs_json(self) -> dict[str, Any]:
        costs = {name: value for name, value in vars(self).items() if name != "design"}
        return {**costs, "system": self.system and asdict(self.system)}

    @staticmethod
    def from_json(design: Design, costs: Mapping[str, Any]) -> "Trial":
        system = system_from_json(costs["system"]) if costs.get("system") else None
        return Trial(design, **{**costs, "system": system})


@dataclass
class Survey:
    """What a run scored beyond its budget."""

    steps: list[Trial] = field(default_factory=list)
    """Designs tried in stepping on from the winner. They compete as the budget's do."""
    recompiled: list[Trial] = field(default_factory=list)
    """Designs compiled at the front's effort too. The front's own need not be listed."""
    neighbours: list[Trial] = field(default_factory=list)
    """The designs one step from the recommendation, within the limits or not."""
    ablations: list[Trial] = field(default_factory=list)
    """The recommendation without each of its features."""


@dataclass(frozen=True)
class Request:
    """One evaluation: a workload compiled for a design, and perhaps run on RTL."""

    workload_key: str
    design_key: str
    effort: int
    rtl_version: str = ""
    """Empty for the timing model alone."""


@dataclass(frozen=True)
class Measurement:
    """The answer to a `Request`."""

    cycles: int
    energy_uj: float
    energy_blocks: Mapping[str, float] = field(default_factory=dict)
    layers: tuple[Mapping[str, Any], ...] = ()
    """The fields of each of the compiler's `LayerReport`s, and its `energy_uj`."""
    rtl_cycles: int | None = None
    mismatch: str | None = None
    """How the RTL disagreed with the timing model or the DSL's evaluator."""
    setup_cycles: int = 0
    setup_energy_uj: float = 0.0
    keeps_on_chip: bool = False
    """Whether a run relies on what the set-up left on chip."""
    traffic: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """For each memory: `bytes_read`, `bytes_written` and `energy_uj`."""
    occupancy: Mapping[str, int] = field(default_factory=dict)
    """The bytes that each memory must hold."""

    def displaced(self) -> "Measurement":
        """The figures of a run that follows another workload's."""
        if not self.keeps_on_chip:
            return self
        return replace(
            self,
            cycles=self.cycles + self.setup_cycles,
            rtl_cycles=self.rtl_cycles and self.rtl_cycles + self.setup_cycles,
            energy_uj=self.energy_uj + self.setup_energy_uj,
            energy_blocks={**self.energy_blocks, "set-up": self.setup_energy_uj},
        )


@dataclass(frozen=True)
class Crash:
    """A `Request` that the compiler could not answer."""

    error: str
    traceback: str = ""
    retry: bool = False
    """Whether the cause may lie with the machine, so that the next run tries again."""


Outcome = Measurement | Crash


def outcome_from_json(data: Mapping[str, Any]) -> Outcome:
    return Crash(**data) if "error" in data else Measurement(**_tuples(data))


def _tuples(data: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in data.items()}
