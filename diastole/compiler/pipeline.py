"""The compiler from end to end: lower, place, schedule, generate and time."""

import functools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

from diastole.compiler.codegen.program import Scheduled, generate, generate_alone
from diastole.compiler.dsl.printer import format_workload
from diastole.compiler.dsl.workload import Workload
from diastole.compiler.front import Lowered, lower_workload
from diastole.compiler.graph.printer import format_graph
from diastole.compiler.graph.relayout import SUFFIX
from diastole.compiler.layers import LayerReport, bound_cycles, layer_reports, needed_work
from diastole.compiler.needs import Needs, total
from diastole.compiler.nest.printer import format_nests
from diastole.compiler.options import EFFORTS, Options
from diastole.compiler.schedule import text
from diastole.compiler.schedule.learned import CostModel
from diastole.compiler.schedule.plan import Planner, Schedule
from diastole.compiler.schedule.residency import Residency
from diastole.compiler.schedule.search import Search
from diastole.dsa.disassembly import disassemble
from diastole.dsa.errors import UserError, suggestion
from diastole.dsa.hardware import Hardware
from diastole.dsa.program import Program
from diastole.sim.timing import Timing, time_program

LEVELS = ("dsl", "graph", "nest", "schedule", "asm")
_BREADTH = (1, 3, 8)
"""By effort: how many candidates are estimated, relative to effort 0."""
_TIMED = (0, 6, 24)
"""By effort: how many candidates are timed for each distinct stage, beyond what its size earns."""
_TRIALS_PER_TIMING = 120


@dataclass(frozen=True, eq=False, repr=False)
class Compiled:
    """A workload's program for one machine, with its exact timing."""

    workload: Workload
    program: Program
    timing: Timing
    _lowered: Lowered
    _residency: Residency
    _stages: tuple[Scheduled, ...]

    def __repr__(self) -> str:
        return (
            f"<Compiled {self.workload.name}: {self.cycles:,} cycles, "
            f"{self.utilization:.1%} utilization, {len(self.program.instructions):,} instructions>"
        )

    @property
    def hardware(self) -> Hardware:
        return self.program.hardware

    @property
    def cycles(self) -> int:
        return self.timing.cycles

    @property
    def macs(self) -> int:
        return self.workload.macs

    @property
    def useful_macs(self) -> int:
        """Those of `macs` that were done and reach an output."""
        return self._needs.macs

    @property
    def utilization(self) -> float:
        """The useful MACs over those that the array could do in the time."""
        return self.useful_macs / (self.cycles * self.hardware.rows * self.hardware.cols)

    @property
    def bound_cycles(self) -> int:
        """The least that the algorithm could take on this machine, whatever the lowering."""
        return bound_cycles(self._needs, self.hardware)

    @cached_property
    def _needs(self) -> Needs:
        return total(needed_work(self.workload, self._lowered, self.program).values())

    @property
    def notes(self) -> tuple[str, ...]:
        """What the compiler did that the figures do not show, such as the channels that went."""
        return self._lowered.graph.notes

    @cached_property
    def layers(self) -> tuple[LayerReport, ...]:
        return layer_reports(self.workload, self._lowered, self.program, self.timing)

    def emit(self, level: str) -> str:
        """One level of the compiler as text: dsl, graph, nest, schedule or asm."""
        match level:
            case "dsl":
                return format_workload(self.workload)
            case "graph":
                return format_graph(self._residency.graph, self._residency.banks)
            case "nest":
                return format_nests(self._residency.nests)
            case "schedule":
                return text.format_schedules(
                    (stage.planner.nest, stage.schedule, stage.planner.room.resident)
                    for stage in self._stages
                )
            case "asm":
                return disassemble(self.program)
        raise UserError(f"There is no level {level!r} to emit. {suggestion(level, LEVELS)}")


def compile_workload(
    workload: Workload,
    hardware: Hardware,
    *,
    effort: int = 0,
    options: Options = Options(),  # noqa: B008  (it is frozen)
    schedules: str | None = None,
) -> Compiled:
    """Compile and time a workload. `schedules` is the text of `emit("schedule")`, or part of it.

    Each effort also makes the programs of the efforts below it, so it is never slower than they.
    """
    if effort not in EFFORTS:
        raise UserError(f"There is no effort {effort!r}. Choose from: 0, 1, 2.")
    settings = text.parse_schedules(schedules or "")
    stationary = {name: s["stationary"] for name, s in settings.items() if "stationary" in s}
    lowered = lower_workload(workload, hardware, options, stationary)
    _check_names(lowered, settings)
    scheduler = _Scheduler(settings)

    def attempts() -> Iterator[Compiled]:
        for level in range(effort + 1):
            for residency in _residencies(lowered, hardware, options, settings, level):
                stages = scheduler.schedule(residency, level)
                program = generate(residency, stages, options.prefetch)
                yield Compiled(workload, program, time_program(program), lowered, residency, stages)

    return min(attempts(), key=lambda compiled: compiled.cycles)


def _check_names(lowered: Lowered, settings: text.Settings) -> None:
    names = dict.fromkeys(stage.name for stage in lowered.graph.stages)
    for name in settings:
        # Copies come and go with the stationary operand, so their settings may be left over.
        if name not in names and SUFFIX not in name:
            raise UserError(
                f"The schedule names no stage {name!r} of this workload. {suggestion(name, names)}"
            )


def _residencies(
    lowered: Lowered, hardware: Hardware, options: Options, settings: text.Settings, effort: int
) -> Iterator[Residency]:
    """Higher effort also tries leaving more banks to the stages' own buffers."""
    constraints = {name: s["on_chip"] for name, s in settings.items() if "on_chip" in s}
    seen = []
    for spare_banks in (0, hardware.banks // 4, hardware.banks)[: effort + 1]:
        residency = Residency(lowered.graph, lowered.nests, hardware)
        residency.choose(options.keep_on_chip, constraints, spare_banks)
        if residency.banks not in seen:
            seen.append(residency.banks)
            yield residency


class _Scheduler:
    """Schedules each kind of stage once: stages with equal nests and room are one kind."""

    def __init__(self, settings: text.Settings) -> None:
        self.settings = settings
        self.model = CostModel()
        self.searches: dict[Hashable, Search] = {}
        self.chosen: dict[Hashable, Schedule] = {}

    def schedule(self, residency: Residency, effort: int) -> tuple[Scheduled, ...]:
        return tuple(self._stage(residency, n, effort) for n in range(len(residency.nests)))

    def _stage(self, residency: Residency, number: int, effort: int) -> Scheduled:
        nest = residency.nests[number]
        planner = Planner(nest, residency.room(number), residency.hardware)
        constraints = text.constraints(nest, self.settings.get(nest.stage.name, {}))
        kind = nest.signature, planner.room, constraints
        if (kind, effort) not in self.chosen:
            if kind not in self.searches:
                self.searches[kind] = Search(planner, constraints)
            search = self.searches[kind]
            best = search.improve(_BREADTH[effort]).schedule
            count = _TIMED[effort] + search.trials // _TRIALS_PER_TIMING
            if count > 1:
                time = functools.partial(_time_alone, residency, number, planner)
                best = self.model.best(search.candidates(), count, time)
            self.chosen[kind, effort] = best
        return Scheduled(planner, self.chosen[kind, effort])


def _time_alone(residency: Residency, number: int, planner: Planner, schedule: Schedule) -> int:
    return time_program(generate_alone(residency, number, Scheduled(planner, schedule))).cycles
