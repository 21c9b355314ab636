"""The compiler from end to end: lower, place, schedule, generate and time."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from diastole.compiler.backend import Attempt, Backend, Policy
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
from diastole.compiler.schedule.band_prices import BandKinds
from diastole.compiler.schedule.choices import StageError
from diastole.compiler.schedule.outline import PIECE_SUFFIX
from diastole.compiler.schedule.routes import routes
from diastole.compiler.schedule.timed_bands import Trial, best_of_each, other_bands
from diastole.dsa.bus import stated_system
from diastole.dsa.disassembly import disassemble
from diastole.dsa.errors import UserError, suggestion
from diastole.dsa.hardware import Hardware
from diastole.dsa.isa import Region
from diastole.dsa.program import Program
from diastole.dsa.system_fit import occupancy
from diastole.sim.timing import Timing, time_program

LEVELS = ("dsl", "graph", "nest", "schedule", "asm")
_BEAMS = ((4,), (), (0, 1, 12, 24))
"""By effort: the widths of the searches for when to load constants. Each gives a program."""
_SLOW_BEAMS = ((12, 32), (20,), (8, 48, 64))
"""The same where they come from a slow memory, and so decide the cycles."""
_SHORT_RUN_CYCLES = 2000
_WORKSPACE_WEIGHT = 1000.0
"""What a cycle of moving activations counts for once the workspace has proved too large."""


@dataclass(frozen=True, eq=False, repr=False)
class Compiled:
    """A workload's program for one machine, with its exact timing."""

    workload: Workload
    program: Program
    timing: Timing
    _lowered: Lowered
    _options: Options
    _attempt: Attempt
    _dropped_settings: tuple[str, ...] = ()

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
    def setup_cycles(self) -> int:
        """Of the program that runs once before the first run: resident weights, initial state."""
        return self.timing.setup_cycles

    @property
    def keeps_on_chip(self) -> bool:
        """Whether a run relies on what the set-up or an earlier run left in the scratchpad."""
        attempt, states = self._attempt, self._lowered.graph.persistent
        return bool(attempt.preloads.setup) or any(t in attempt.residency.tensors for t in states)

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
        if not self._dropped_settings:
            return self._lowered.graph.notes
        return (
            *self._lowered.graph.notes,
            "An earlier version printed the schedule, and its settings no longer suit these "
            f"stages, so they were chosen afresh: {', '.join(self._dropped_settings)}.",
        )

    @cached_property
    def layers(self) -> tuple[LayerReport, ...]:
        return layer_reports(self.workload, self._lowered, self.program, self.timing)

    def emit(self, level: str) -> str:
        """One level of the compiler as text: dsl, graph, nest, schedule or asm."""
        residency, stages = self._attempt.residency, self._attempt.stages
        outline = residency.outline
        match level:
            case "dsl":
                return format_workload(self.workload)
            case "graph":
                results = zip(outline.nests, residency.spots, strict=True)
                banks = {nest.stage.out: spot.banks for nest, (*_, spot) in results if spot}
                return format_graph(outline.graph, banks)
            case "nest":
                return format_nests(outline.nests)
            case "schedule":
                return text.format_schedules(
                    zip(outline.nests, [s.schedule for s in stages], residency.spots, strict=True),
                    outline.bands,
                    prune=self._options.prune,
                    preload_beam=self._attempt.policy.preload_beam,
                )
            case "asm":
                return disassemble(self.program)
        raise UserError(f"There is no level {level!r} to emit. {suggestion(level, LEVELS)}")


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """The passes make many small objects and few cycles. Looking for those takes a seventh."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_collector_paused()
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
    A program that is too large for the system's memories is returned all the same.
    """
    if effort not in EFFORTS:
        raise UserError(f"There is no effort {effort!r}. Choose from: 0, 1, 2.")
    given = text.ScheduleFile() if schedules is None else text.parse_schedules(schedules)
    dropped: list[str] = []
    while True:
        try:
            compiled = _compile(workload, hardware, effort, options, given)
        except StageError as error:
            if not (given.printed_earlier and error.stage in given.stages):
                raise
            given = given.without(error.stage)
            dropped.append(error.stage)
        else:
            return replace(compiled, _dropped_settings=tuple(dropped))


def _compile(
    workload: Workload, hardware: Hardware, effort: int, options: Options, given: text.ScheduleFile
) -> Compiled:
    earlier = None
    if workload.beside:
        first = _compile(workload.beside, hardware, effort, options, text.ScheduleFile())
        earlier, options = first._attempt.memory, replace(options, resident_weights=False)
    options = replace(
        options,
        resident_state=options.resident_state and not workload.shares_state,
        prune=options.prune and given.prune,
        depth_first=options.depth_first and given.version > 1,
    )
    stationary = given.setting("stationary")
    lowered = lower_workload(workload, hardware, options, stationary, given.version == 1)
    _check_names(lowered, given)
    backend = Backend(lowered, hardware, options, given, earlier)

    def compiled(policy: Policy, level: int) -> Compiled:
        attempt = backend.attempt(policy, level)
        timing = time_program(attempt.program)
        return Compiled(workload, attempt.program, timing, lowered, options, attempt)

    beams = _beams(hardware, options, given, 0)
    best = min((compiled(Policy(beam), 0) for beam in beams), key=_rank)
    if _excess_workspace(best.program):
        tighter = best._attempt.policy._replace(traffic_weight=_WORKSPACE_WEIGHT)
        best = min(best, compiled(tighter, 0), key=_rank)
    # What these kinds of bands gain depends on which banks each stage gets, which no guess knows.
    for kind in () if given.bands else BandKinds._fields:
        if any(getattr(bands, kind) for bands in best._attempt.residency.outline.bands):
            policy = best._attempt.policy
            without = policy._replace(kinds=policy.kinds._replace(**{kind: False}))
            best = min(compiled(without, 0), best, key=_rank)
    usual = best._attempt.policy
    # Fetching the first instructions takes much of a short run, and no guess knows of that.
    is_short = best.cycles < _SHORT_RUN_CYCLES
    if is_short and best._attempt.preloads.during and given.preload_beam is None:
        best = min(best, compiled(usual._replace(preload_beam=0), 0), key=_rank)
    # Other policies are compared at effort 0, and only the best gets the longer search.
    quick = best
    guessed_bands = best._attempt.residency.outline.bands and not (given.bands or given.stages)
    if effort and guessed_bands and not is_short:
        quick = min(best, _with_timed_bands(best, backend, compiled), key=_rank)
        usual = quick._attempt.policy
    for level in range(1, effort + 1):
        beams = _beams(hardware, options, given, level)
        policies = [usual._replace(preload_beam=b) for b in beams if b != usual.preload_beam]
        if level == EFFORTS[-1]:
            policies += [usual._replace(spare_banks=hardware.banks // share) for share in (2, 1)]
        quick = min([quick, *(compiled(policy, 0) for policy in policies)], key=_rank)
        best = min(best, quick, compiled(quick._attempt.policy, level), key=_rank)
    return best


def _with_timed_bands(
    guessed: Compiled, backend: Backend, compiled: Callable[[Policy, int], Compiled]
) -> Compiled:
    policy, chosen = guessed._attempt.policy, guessed._attempt.residency.outline.bands
    whole, programs = backend.without_bands(policy), {chosen: guessed}
    for bands in other_bands(whole, chosen):
        programs[bands] = compiled(policy._replace(bands=bands), 0)
    trials = []
    for each in programs.values():
        cycles = [layer.cycles for layer in each.timing.layers]
        layer_cycles = zip(each.program.layer_names, cycles, strict=True)
        trials.append(Trial(each._attempt.residency, layer_cycles))
    best = best_of_each(whole.outline, trials)
    return programs[best] if best in programs else compiled(policy._replace(bands=best), 0)


def _beams(
    hardware: Hardware, options: Options, given: text.ScheduleFile, effort: int
) -> tuple[int, ...]:
    """Unless it says otherwise, a schedule that names stages finds all the banks that are free."""
    if not options.prefetch or (given.stages and given.preload_beam is None):
        return (0,)
    if given.preload_beam is not None:
        return (given.preload_beam,)
    return (_SLOW_BEAMS if routes(hardware).has_slow_constants else _BEAMS)[effort]


def _rank(compiled: Compiled) -> tuple[int, int]:
    return _excess_workspace(compiled.program), compiled.cycles


def _excess_workspace(program: Program) -> int:
    """By how many bytes the memory that holds the workspace is too small."""
    memory = stated_system(program.hardware).holder(Region.WORKSPACE)
    if memory.size_bytes is None:
        return 0
    return max(0, occupancy(program)[memory.name] - memory.size_bytes)


def _check_names(lowered: Lowered, given: text.ScheduleFile) -> None:
    names = dict.fromkeys(stage.name for stage in lowered.graph.stages)
    for name in given.stages:
        # Copies and pieces come and go with other settings, so theirs may be left over.
        if name not in names and SUFFIX not in name and PIECE_SUFFIX not in name:
            raise StageError(
                name,
                f"The schedule names no stage {name!r} of this workload. {suggestion(name, names)}",
            )
