"""From nests to a timed program: the passes that know the whole machine, in their order."""

import contextlib
import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from diastole.compiler.codegen.memory import ExternalMemory
from diastole.compiler.codegen.program import Scheduled, generate, generate_alone
from diastole.compiler.front import Lowered
from diastole.compiler.options import Options
from diastole.compiler.schedule import text
from diastole.compiler.schedule.band_loops import in_bands
from diastole.compiler.schedule.band_prices import BandKinds
from diastole.compiler.schedule.bands import named_banding
from diastole.compiler.schedule.choices import Constraints, StageError
from diastole.compiler.schedule.depth_first import with_bands
from diastole.compiler.schedule.estimate import TRAFFIC_WEIGHT
from diastole.compiler.schedule.learned import CostModel
from diastole.compiler.schedule.outline import Bands, Outline
from diastole.compiler.schedule.pieces import with_pieces
from diastole.compiler.schedule.plan import Planner, Schedule
from diastole.compiler.schedule.preloads import Preloads, plan_preloads
from diastole.compiler.schedule.residency import Residency
from diastole.compiler.schedule.routes import routes
from diastole.compiler.schedule.search import Search, earned_trials
from diastole.compiler.schedule.tensors import TensorPolicy, place_tensors
from diastole.dsa.hardware import Hardware
from diastole.dsa.program import Program
from diastole.sim.timing import count_cycles

_BREADTH = (1, 1.5, 10)
"""By effort: how many candidates are estimated, relative to effort 0."""
_TIMED = (0, 3, 24)
"""By effort: how many candidates are timed for each distinct stage, beyond what its size earns."""
_TRIALS_PER_TIMING = 120


class Policy(NamedTuple):
    """One way to decide what stays on chip."""

    preload_beam: int
    """How many plans for loading constants ahead are followed. With none, every stage streams."""
    spare_banks: int = 0
    """A tensor stays only if it leaves every stage this many."""
    traffic_weight: float = TRAFFIC_WEIGHT
    """What a cycle of moving activations counts for besides."""
    kinds: BandKinds = BandKinds()
    """Those among which the guess chooses, unless `bands` are given."""
    bands: tuple[Bands, ...] | None = None


@dataclass(frozen=True)
class Attempt:
    """A program, and what was decided on the way to it."""

    policy: Policy
    residency: Residency
    preloads: Preloads
    stages: tuple[Scheduled, ...]
    program: Program
    memory: ExternalMemory


class Backend:
    """Makes programs of one lowered workload for one machine, and remembers what they share.

    With `earlier`, the memory of another program, they use its constants and its state.
    """

    def __init__(
        self,
        lowered: Lowered,
        hardware: Hardware,
        options: Options,
        given: text.ScheduleFile,
        earlier: ExternalMemory | None = None,
    ) -> None:
        self.hardware, self.options, self.given, self.earlier = hardware, options, given, earlier
        whole = Outline.of(lowered.graph, lowered.nests)
        named = [named_banding(whole, bands) for bands in given.bands]
        self.outline = in_bands(whole, named, hardware)
        self._placed: dict[Policy, Residency] = {}
        self._plans: dict[Policy, tuple[Residency, Preloads]] = {}
        self._searches: dict[Hashable, Search] = {}
        self._chosen: dict[Hashable, Schedule] = {}
        self._model = CostModel()

    def attempt(self, policy: Policy, effort: int) -> Attempt:
        if policy not in self._plans:
            # Constants take the banks that are left, as far as every stage can still stream.
            residency = self._tensors_in_place(policy).copy()
            preloads = plan_preloads(residency, policy.preload_beam, self.options.resident_weights)
            self._plans[policy] = residency, preloads
        residency, preloads = self._plans[policy]
        # Each stage's tiles must fit what is left after all that.
        stages = tuple(
            self._schedule(residency, preloads, n, effort) for n in range(len(residency.work))
        )
        # Banks for the stages' own buffers are picked in program order, with the instructions.
        memory = ExternalMemory(self.hardware, self.earlier)
        program = generate(residency, preloads, stages, self.options.prefetch, memory)
        return Attempt(policy, residency, preloads, stages, program, memory)

    def _tensors_in_place(self, policy: Policy) -> Residency:
        """They need to know whether constants will be loaded ahead, but not which."""
        policy = policy._replace(preload_beam=min(policy.preload_beam, 1))
        if policy in self._placed:
            return self._placed[policy]
        if policy.bands == ():
            outline = self.outline
            # From a slow memory, even a part of a large layer's weights is worth loading ahead.
            if policy.preload_beam and routes(self.hardware).has_slow_constants:
                outline = with_pieces(outline, self.hardware)
            # Tensors come first: one that stays saves a store and a load, and frees their buffers.
            placed = self._place_tensors(outline, policy)
        else:
            # Bands are for the tensors that did not fit whole, so they need to know which did not.
            placed = self._run_depth_first(self.without_bands(policy), policy)
        self._placed[policy] = placed
        return placed

    def without_bands(self, policy: Policy) -> Residency:
        """The tensors in place, with no bands but those that the schedule gives."""
        return self._tensors_in_place(policy._replace(kinds=BandKinds(), bands=()))

    def _place_tensors(self, outline: Outline, policy: Policy) -> Residency:
        options, given = self.options, self.given
        residency = Residency(
            outline, self.hardware, policy.traffic_weight, policy.preload_beam > 0
        )
        rules = TensorPolicy(
            automatic=options.keep_on_chip,
            keep_state=options.resident_state,
            spare_banks=policy.spare_banks,
            whole_banks=given.version == 1,
        )
        place_tensors(residency, rules, given.setting("on_chip"), given.setting("address"))
        return residency

    def _run_depth_first(self, placed: Residency, policy: Policy) -> Residency:
        """A schedule that gives bands gives them all, and the stages that it names stay whole."""
        outline, options, named = placed.outline, self.options, self.given.stages
        if outline.bands or not (options.depth_first and options.keep_on_chip):
            return placed
        place = functools.partial(self._place_tensors, policy=policy)
        if policy.bands is not None:
            chosen = [named_banding(outline, bands) for bands in policy.bands]
            return place(in_bands(outline, chosen, self.hardware))
        fixed = {number for number, nest in enumerate(outline.nests) if nest.stage.name in named}
        return with_bands(placed, fixed, place, policy.kinds)

    def _schedule(
        self, residency: Residency, preloads: Preloads, number: int, effort: int
    ) -> Scheduled:
        nest, capacity = residency.outline.nests[number], residency.capacity(number)
        given = text.constraints(nest, self.given.stages.get(nest.stage.name, {}))
        search = functools.partial(self._search, residency, preloads, number, effort)
        is_free = given == Constraints()
        if is_free and all(capacity.resident) and not residency.work[number].may_spill:
            # It should need no banks, and is then like every equal stage, whichever are free.
            with contextlib.suppress(StageError):
                return search(Planner(nest, capacity._replace(runs=()), self.hardware), given)
        planner = Planner(nest, capacity, self.hardware)
        if is_free and (tiles := self._tiles_of_earlier_blocks(planner)):
            # Where those do not fit, the stage gets a copy of the constant.
            with contextlib.suppress(StageError):
                return search(planner, Constraints(tiles, keep=(None,) * len(nest.operands)))
        return search(planner, given)

    def _tiles_of_earlier_blocks(self, planner: Planner) -> tuple[tuple[int, int], ...]:
        """Those with which the stage reads its largest packed constant where it already lies."""
        stored, operands = self.earlier.packed if self.earlier else {}, planner.nest.operands
        shared = [n for n in planner.moved if operands[n].packed and operands[n].tensor in stored]
        if not shared:
            return ()
        number = max(shared, key=lambda n: operands[n].tensor.size)
        cuts = stored[operands[number].tensor].tiled.cuts_for(planner, number) or {}
        return tuple((loop, cut.tile) for loop, cut in cuts.items())

    def _search(
        self,
        residency: Residency,
        preloads: Preloads,
        number: int,
        effort: int,
        planner: Planner,
        constraints: Constraints,
    ) -> Scheduled:
        """Stages with equal nests and capacity are scheduled once."""
        nest = planner.nest
        issues_loads = number in preloads.during and not residency.outline.loops_around[number]
        loads_ahead = issues_loads and bool(planner.moved)
        beside = _next_band_cycles(residency, number)
        kind = nest.signature, planner.capacity, constraints, loads_ahead, beside
        if (kind, effort) not in self._chosen:
            if kind not in self._searches:
                points = math.prod(planner.extents) * residency.outline.repetitions[number]
                trials = earned_trials(points, len(self.outline.nests))
                self._searches[kind] = Search(planner, constraints, trials, loads_ahead, beside)
            search = self._searches[kind]
            best = search.improve(_BREADTH[effort]).schedule
            count = _TIMED[effort] + search.trials // _TRIALS_PER_TIMING
            if count > 1 and not beside:
                time = functools.partial(_time_alone, residency, number, planner)
                best = self._model.best(search.candidates(), count, time)
            self._chosen[kind, effort] = best
        return Scheduled(planner, self._chosen[kind, effort])


def _next_band_cycles(residency: Residency, number: int) -> float:
    """What the stage before takes, if it runs a band ahead and so beside this one."""
    nests, staggered = residency.outline.nests, residency.outline.staggered_tensors
    follows = nests[number].product and nests[number - 1].operands[-1].tensor in staggered
    return residency.work[number - 1].vector_cycles if follows else 0


def _time_alone(residency: Residency, number: int, planner: Planner, schedule: Schedule) -> int:
    return count_cycles(generate_alone(residency, number, Scheduled(planner, schedule)))
