"""The timing model: the RTL's cycle count, exactly, without running the RTL or touching data."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from diastole.dsa.formats import WORD_BYTES
from diastole.dsa.isa import Engine
from diastole.dsa.program import Program
from diastole.sim.timing.causes import CAUSES, Ledger, NoLedger
from diastole.sim.timing.machine import Machine, State
from diastole.sim.timing.plan import Loop, Step, planner

MAX_SPANS = 20_000


@dataclass(frozen=True)
class LayerTiming:
    """A layer's share of the run. Its `causes` add up to its cycles, and the layers to the run."""

    cycles: int
    causes: dict[str, int]


class Span(NamedTuple):
    """One executed instruction, from the cycle of its acceptance to the cycle after its end."""

    engine: Engine
    start: int
    end: int
    instruction: int
    layer: int


@dataclass(frozen=True)
class Timing:
    """The cycles from the start command to the interrupt, and where they went."""

    cycles: int
    layers: tuple[LayerTiming, ...]
    spans: tuple[Span, ...] = ()
    """Only when traced. Once a layer has had its share, the rest of its repeats is left out."""
    fetch_bytes: int = 0
    """The instructions that were read from external memory, with those read again or ahead."""
    setup_cycles: int = 0
    """The cycles of the program's set-up, which are no part of `cycles`."""


def time_program(program: Program, *, trace: bool = False, max_spans: int = MAX_SPANS) -> Timing:
    """Time `program` on its hardware with the memory that `dsa.bus` states.

    A trace follows repeats for about `max_spans` instructions, shared evenly among the layers.
    """
    layer_count = len(program.layer_starts)
    steps = planner(program.hardware)
    machine = Machine(steps, Ledger())
    bounds = itertools.pairwise((0, *program.layer_starts[1:], len(program.instructions)))
    layer_of = [layer for layer, (start, end) in enumerate(bounds) for _ in range(start, end)]
    timer = _Timer(machine, layer_of)
    for item in steps.plan(program.instructions):
        if layer_of[item.index] != timer.layer:
            timer.begin_share(max_spans // layer_count if trace else None)
        timer.run((item,))
    machine.settle()
    charged = machine.ledger.charged
    layers = []
    for layer in range(layer_count):
        causes = {name: charged[layer * len(CAUSES) + cause] for cause, name in enumerate(CAUSES)}
        layers.append(LayerTiming(sum(causes.values()), causes))
    fetch_bytes = machine.pages_fetched * machine.paging.page_words * WORD_BYTES
    setup_cycles = count_cycles(program.setup_program) if program.setup_program else 0
    return Timing(machine.now, tuple(layers), tuple(timer.spans), fetch_bytes, setup_cycles)


def count_cycles(program: Program) -> int:
    """The `cycles` of `time_program`, sooner, since it does not work out where they go."""
    steps = planner(program.hardware)
    machine = Machine(steps, NoLedger())
    _Timer(machine).run(steps.plan(program.instructions))
    return machine.now


class _Iteration(NamedTuple):
    """What one iteration of a repeat does, from a given state."""

    after: State
    cycles: int
    charged: dict[int, int]
    pages_fetched: int


class _Timer:
    """Walks the tree of repeats. An iteration is worked out once for each state it starts in."""

    def __init__(self, machine: Machine, layer_of: Sequence[int] = ()) -> None:
        self.machine, self.layer_of = machine, layer_of
        self.layer = -1
        self.spans: list[Span] = []
        self.span_limit: int | None = None
        self.known: defaultdict[Loop, dict[State, _Iteration]] = defaultdict(dict)

    def enter_layer(self, index: int) -> None:
        """Charge what follows to the layer of that instruction."""
        if self.layer_of and self.layer_of[index] != self.layer:
            self.machine.settle()
            self.layer = self.layer_of[index]
            self.machine.accounts = self.layer * len(CAUSES)

    def begin_share(self, span_share: int | None) -> None:
        self.span_limit = None if span_share is None else len(self.spans) + span_share
        self.known.clear()

    def run(self, items: Sequence[Step | Loop]) -> None:
        dispatch, layer_of = self.machine.run, self.layer_of
        for item in items:
            if isinstance(item, Loop):
                self._repeat(item)
                continue
            if layer_of and layer_of[item.index] != self.layer:
                self.enter_layer(item.index)
            cycles = dispatch(item)
            if self.span_limit is not None and cycles and item.engine is not None:
                start, end = cycles
                self.spans.append(Span(Engine(item.engine), start, end + 1, item.index, self.layer))

    def _repeat(self, loop: Loop) -> None:
        left, limit = loop.count, self.span_limit
        while left and limit is not None and len(self.spans) < limit:
            before = len(self.spans)
            self.run(loop.body)
            left -= 1
            if len(self.spans) == before:
                break
        self.span_limit = None
        if left > 2 or any(isinstance(item, Loop) for item in loop.body):
            self._skip_through(loop, left)
        else:
            for _ in range(left):
                self.run(loop.body)
        self.enter_layer(loop.body[-1].index)  # An iteration that was known did not.
        self.span_limit = limit

    def _skip_through(self, loop: Loop, count: int) -> None:
        """Run `count` iterations: one by one until a state recurs, and then by multiplication."""
        machine, known = self.machine, self.known[loop]
        state = current = machine.save()
        now, charged, pages_fetched = machine.now, machine.ledger.charged, machine.pages_fetched
        path: list[_Iteration] = []
        visited: dict[State, int] = {}
        while len(path) < count and visited.setdefault(state, len(path)) == len(path):
            iteration = known.get(state)
            if iteration is None:
                if state is not current:
                    machine.restore(state, now)
                machine.ledger.charged, machine.pages_fetched = defaultdict(int), 0
                before = machine.now
                self.run(loop.body)
                current = machine.save()
                iteration = known[state] = _Iteration(
                    current, machine.now - before, machine.ledger.charged, machine.pages_fetched
                )
            path.append(iteration)
            state = iteration.after
        times = [1] * len(path)
        if len(path) < count:
            first = visited[state]
            laps, extra = divmod(count - first, len(path) - first)
            times[first:] = [laps + 1] * extra + [laps] * (len(path) - first - extra)
            state = path[first + extra - 1 if extra else -1].after
        for iteration, repeats in zip(path, times, strict=True):
            now += repeats * iteration.cycles
            pages_fetched += repeats * iteration.pages_fetched
            for account, cycles in iteration.charged.items():
                charged[account] += repeats * cycles
        machine.ledger.charged, machine.pages_fetched = charged, pages_fetched
        machine.restore(state, now)
