"""The question that a study asks: workloads, a design space, objectives and limits."""

import math
import numbers
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from diastole.compiler.dsl.workload import Workload
from diastole.compiler.options import DATAFLOWS, EFFORTS
from diastole.dsa.errors import UserError, suggestion
from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import OPTIONAL_KNOBS, check_knob
from diastole.loop.design import CHOICES, PRECISIONS, Design, Value
from diastole.loop.space import DEFAULT_VARY, Space, axis_values

OBJECTIVES: Mapping[str, str] = {
    "cycles": "cycles",
    "area": "area_mm2",
    "energy": "energy_uj",
    "latency": "latency_ms",
    "power": "power_mw",
    "error": "error",
}
"""What can be minimized, and the attribute of a point that holds it."""
STRATEGIES = ("bayes", "neural", "random")
ENGINES = ("model", "rtl")
MAX_EFFORT = max(EFFORTS)
DEFAULT_VERIFY = 3
_TRIES = 2048


@dataclass(frozen=True)
class Limits:
    """What a design must stay within."""

    max_area_mm2: float | None = None
    max_latency_ms: float | None = None
    """Holds for each workload that has no limit of its own."""
    max_power_mw: float | None = None
    max_macs: float | None = None
    """The array's cells: `rows` times `cols`."""
    max_error: float | None = None
    """On each calibrated model's measured error, as a fraction."""

    def __post_init__(self) -> None:
        _keep_positive(self, *(limit.name for limit in fields(self)))


@dataclass(frozen=True)
class StudyWorkload:
    """A workload and what is asked of it."""

    source: Any
    """A workload already built, or whatever `load_workload` takes."""
    name: str | None = None
    weight: float | None = None
    """Its factor in the sums of cycles and energy. Without one: see `Study.weights`."""
    rate_hz: float | None = None
    max_latency_ms: float | None = None
    shapes: Mapping[str, Any] = field(default_factory=dict)
    """This field and the later ones are the keywords of `load_workload`."""
    calibrate: Any = None
    allow_host: bool = False
    const: Mapping[str, Any] = field(default_factory=dict)
    signature: str | None = None
    state: Mapping[str, str] = field(default_factory=dict)
    weights: str | None = None
    activations: str | None = None
    example_inputs: Any = None
    context: int | None = None

    def __post_init__(self) -> None:
        _keep_positive(self, "weight", "rate_hz", "max_latency_ms")
        for name, choice in PRECISIONS.items():
            if getattr(self, name) is not None:
                choice.check(name, getattr(self, name))

    @property
    def importing(self) -> dict[str, Any]:
        """The keywords of `load_workload` that are given."""
        values = {name: getattr(self, name) for name in IMPORTING}
        return {name: value for name, value in values.items() if not _is_unset(value)}


_FIELDS = [each.name for each in fields(StudyWorkload)]
IMPORTING = tuple(_FIELDS[_FIELDS.index("shapes") :])


def _is_unset(value: object) -> bool:
    return value is None or value is False or (isinstance(value, Mapping) and not value)


@dataclass(frozen=True)
class Study:
    """Everything that decides a study's result. Vary it with `dataclasses.replace`."""

    workloads: Sequence[Any]
    """Each a `StudyWorkload`, or the source of one."""
    hardware: Hardware = field(default_factory=Hardware)
    """Gives the knobs that do not vary."""
    vary: Mapping[str, Sequence[Value]] = field(default_factory=dict)
    """Values by knob, `array`, or a choice such as `dataflow`. Empty means the default space."""
    fixed: Sequence[str] = ()
    """Knobs that the default space leaves at their value in `hardware`."""
    dataflow: str = "auto"
    """Holds unless `vary` names it."""
    objectives: Sequence[str] = ("cycles", "area", "energy")
    limits: Limits = field(default_factory=Limits)
    technology: str | None = None
    device: str | None = None
    clock_mhz: float | None = None
    strategy: str = "bayes"
    budget: int = 100
    seed: int = 0
    effort: int = 0
    front_effort: int | None = None
    """For the front. Without one: a level above `effort` in a search, `effort` in a sweep."""
    engine: str = "model"
    verify: int | None = None
    """Points of the front to run on RTL. Without a number: three, if Verilator can be had."""
    warm_start: Sequence[str | os.PathLike[str]] = ()
    max_steps: int | None = None
    """Designs that a search may score beyond its budget, in stepping on from the winner."""
    prune: bool = True
    depth_first: bool = True
    resident_weights: bool | None = None
    """None leaves it to the default space, and otherwise means no."""
    system: str | os.PathLike[str] | None = None
    """The memories behind the bus, by name or file, in place of the two `memory_` knobs."""

    def __post_init__(self) -> None:
        self._check_workloads()
        self._check_objectives()
        _check_choice("strategy", self.strategy, STRATEGIES)
        _check_choice("dataflow", self.dataflow, DATAFLOWS)
        _check_choice("engine", self.engine, ENGINES)
        _keep_positive(self, "clock_mhz")
        self._keep_whole("budget", 1)
        self._keep_whole("seed", 0)
        self._keep_whole("effort", 0, MAX_EFFORT)
        if self.front_effort is not None:
            self._keep_whole("front_effort", self.effort, MAX_EFFORT)
        for name in ("verify", "max_steps"):
            if getattr(self, name) is not None:
                self._keep_whole(name, 0)
        if self.warm_start and self.strategy == "random":
            raise UserError("Random search learns nothing. Warm-start bayes or neural instead.")
        if self.hardware.system:
            raise UserError(
                "A study converts its memory system at each design's own clock. Give the system's "
                "name or file as `system`, and the hardware without it."
            )
        self.space()

    @property
    def entries(self) -> tuple[StudyWorkload, ...]:
        """`workloads`, each as a `StudyWorkload`."""
        return tuple(
            entry if isinstance(entry, StudyWorkload) else StudyWorkload(entry)
            for entry in self.workloads
        )

    @property
    def weights(self) -> tuple[float, ...]:
        """Each workload's factor in the sums. A lone workload's figures stay those of one run."""
        by_rate = len(self.workloads) > 1
        return tuple(e.weight or (e.rate_hz if by_rate else None) or 1.0 for e in self.entries)

    def pin(self, knobs: Mapping[str, float]) -> "Study":
        """A copy in which `knobs` are fixed. They need be legal only beside some varied values."""
        study = replace(self, fixed=(*self.fixed, *knobs))
        try:
            return replace(study, hardware=self.hardware.replace(**knobs))
        except UserError:
            pinned = {name: [check_knob(name, value)] for name, value in knobs.items()}
            vary = study.space().vary
            # The default space may yet leave a feature or the window out, so sizes are tried first.
            sizes = {name: values for name, values in vary.items() if name not in OPTIONAL_KNOBS}
            window = {name: values for name, values in vary.items() if name == "window_bytes"}
            for axes in (sizes, sizes | window, vary):
                space = Space(Design(self.hardware), {**pinned, **axes})
                for place in space.sample(np.random.default_rng(0), _TRIES):
                    if design := space.legal_design(place):
                        return replace(study, hardware=design.hardware)
            raise

    def space(self, left_out: Collection[str] = ()) -> Space:
        """The designs to choose from. The default space does not vary what is `left_out`."""
        vary = {
            name: axis_values(name, list(values) if _is_list(values) else [values])
            for name, values in self.vary.items()
        }
        if "array" in vary and vary.keys() & {"rows", "cols"}:
            raise UserError("array already sets rows and cols. Vary array, or rows and cols.")
        choices: dict[str, Any] = {
            name: CHOICES[name].check(name, getattr(self, name))
            for name in ("dataflow", "prune", "depth_first", "resident_weights")
            if getattr(self, name) is not None
        }
        settled = {*self.fixed, *left_out, *choices, *self._settled_precisions()}
        default = {name: values for name, values in DEFAULT_VARY.items() if name not in settled}
        return Space(Design(self.hardware, **choices), vary or default)

    @property
    def weighs_error(self) -> bool:
        return self.limits.max_error is not None or "error" in self.objectives

    def _settled_precisions(self) -> set[str]:
        """A search chooses a precision only if it is told what error is acceptable."""
        if not self.weighs_error or any(isinstance(e.source, Workload) for e in self.entries):
            return set(PRECISIONS)
        return {name for entry in self.entries for name in entry.importing if name in PRECISIONS}

    def _keep_whole(self, name: str, low: int, high: int | None = None) -> None:
        object.__setattr__(self, name, check_whole(name, getattr(self, name), low, high))

    def _check_workloads(self) -> None:
        if not isinstance(self.workloads, list | tuple) or not self.workloads:
            raise UserError("A study needs a list of at least one workload.")
        if len({entry.rate_hz is None for entry in self.entries}) > 1:
            raise UserError(
                "Only some workloads have a rate_hz, so the power is undefined. "
                "Give a rate to all of them or to none."
            )

    def _check_objectives(self) -> None:
        if isinstance(self.objectives, str) or not self.objectives:
            raise UserError(f"objectives: list one or more of {', '.join(OBJECTIVES)}.")
        for objective in self.objectives:
            _check_choice("objectives", objective, list(OBJECTIVES))
        object.__setattr__(self, "objectives", tuple(dict.fromkeys(self.objectives)))


def _is_list(values: object) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str)


def check_whole(name: str, value: Any, low: int, high: int | None = None) -> int:
    """`value` as a plain int, if it is a whole number from `low` to `high`."""
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or value < low or (high is not None and value > high):
        span = f"of {low} or more" if high is None else f"from {low} to {high}"
        raise UserError(f"{name} = {value!r}: it must be a whole number {span}.")
    return int(value)


def _check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UserError(f"{name}: there is no {value!r}. {suggestion(str(value), choices)}")


def _keep_positive(owner: object, *names: str) -> None:
    """Check that each named field is None or above zero, and make it a plain float."""
    for name in names:
        value: Any = getattr(owner, name)
        if value is None:
            continue
        number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not number or not 0 < value < math.inf:
            raise UserError(f"{name} = {value!r}: it must be a number above 0.")
        object.__setattr__(owner, name, float(value))
