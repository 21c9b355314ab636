"""The accelerator reduced to the cycles at which things happen, one instruction at a time."""

from collections import deque
from typing import NamedTuple, TypeAlias

from diastole.dsa import isa, latency
from diastole.dsa.bus import SET_REGISTER_CYCLES
from diastole.dsa.latency import HANDOVER_CYCLES, VECTOR_OVERLAP_CYCLES
from diastole.sim.timing import causes
from diastole.sim.timing.bus import FreeBus, PacedBus
from diastole.sim.timing.plan import Planner, Step

_LOAD, _MATRIX, _VECTOR, _STORE = map(int, isa.Engine)
_FENCED_BY = {_LOAD: _STORE, _STORE: _LOAD}

_Owners: TypeAlias = deque[tuple[int, int]]
"""For an engine's latest instructions, the last cycle in which each owns its banks, and those."""
_Saved: TypeAlias = tuple[tuple[tuple[int, int], ...], ...]


class State(NamedTuple):
    """All that can affect the future, counted from the dispatcher's cycle.

    What lies in the past is dropped, so that equal futures have equal states.
    """

    phases: int
    low_page: int
    high_page: int
    arrivals: tuple[int, ...]
    unfinished: _Saved
    passing_on: _Saved
    accepted: tuple[int, ...]
    ready: tuple[int, ...]
    bus: tuple[int, int]
    parity: int
    stream_end: int
    stream_banks: int
    lanes_free: int
    result_banks: int
    tracks: causes.Tracks


class Machine:
    """The dispatcher, the queues and the four engines."""

    def __init__(self, planner: Planner, ledger: causes.Ledger) -> None:
        self.hardware = hardware = planner.hardware
        self.paging, self.slot_words, self.fetch = planner.paging, planner.slot_words, planner.fetch
        self.bus = PacedBus() if hardware.paced_bursts else FreeBus(hardware)
        self.single_port_banks = latency.single_port_banks(hardware)
        self.ledger = ledger
        self.accounts = 0
        """The first account of the current layer."""
        self.now = 0
        """The cycle in which the dispatcher turns to the next instruction."""
        self.phases = 0
        self.low_page = self.high_page = 0
        """The buffer holds, or has asked for, the pages from the low one to before the high one."""
        self.arrivals: deque[int] = deque(maxlen=self.paging.pages)
        """When the latest pages arrive."""
        self.starts_early = hardware.early_start
        self.unfinished: list[_Owners] = [deque(maxlen=hardware.queue_depth) for _ in isa.Engine]
        """The end and the banks of each engine's latest instructions."""
        self.passing_on: list[_Owners] = [
            deque(maxlen=hardware.queue_depth) for _ in isa.Engine if self.starts_early
        ]
        """The same with the sooner cycles that `latency.PASSES_ON_TO` is about."""
        self.awaited = [
            [(other, self._owners(other, engine)) for other in range(4) if other != engine]
            for engine in range(4)
        ]
        self.accepted = [0] * len(isa.Engine)
        self.ready = [0] * len(isa.Engine)
        """When each engine can accept again."""
        self.takes_turns = hardware.single_port_queues
        """The buffer is read and queues are written in even cycles, and the reverse in odd ones."""
        self.skew = 0
        """A cycle is even if it has the parity of this. A restored state may lie at any cycle."""
        self.pages_fetched = 0
        self.stream_end = self.stream_banks = 0
        """The cycle after the last row that enters the array, and where those rows are."""
        self.lanes_free = self.result_banks = 0
        """When a `Vector` may start early, unless it reads these banks."""

    def _owners(self, owner: int, waiter: int) -> _Owners:
        sooner = self.starts_early and (owner, waiter) in latency.PASSES_ON_TO
        return (self.passing_on if sooner else self.unfinished)[owner]

    def run(self, step: Step) -> tuple[int, int] | None:
        """Dispatch one instruction. If an engine runs it, return its first and last cycles."""
        found = self._await_pages(step)
        claim = (self._turn(found) if self.takes_turns else found) + latency.DECODE_CYCLES
        engine = step.engine
        if engine is None:
            if isinstance(step.instruction, isa.Halt):
                ends = [queue[-1][0] + 1 for queue in self.unfinished if queue]
                self.now = max([claim, *ends]) + 1
            else:
                self._read_words(claim, step.words)
            return None
        self.phases ^= step.flip
        phases = self.phases & step.phases
        first, rest = step.banks.get(phases) or step.resolve(phases, self.hardware)
        awaited = first | rest
        if self.starts_early:
            if step.pace:
                awaited = first
            elif isinstance(step.instruction, isa.Vector) and not rest & self.result_banks:
                self.ready[_VECTOR] = self.lanes_free
        accept = self._accept(engine, claim, step.words, awaited, step.fence)
        if engine == _LOAD:
            end = self._load(accept, step, causes.LOADS)
        elif step.pace:
            end = self._matrix(accept, step, step.pace, first, rest)
        elif engine == _VECTOR:
            end = self._vector(accept, step, first, rest)
        elif isinstance(step.instruction, isa.Store):
            end = self._store(accept, step)
        else:
            accept, end = self._set_register(accept)
        self.unfinished[engine].append((end, first | rest))
        if self.starts_early and engine != _LOAD:
            self.passing_on[engine].append((self._passed_on(step, end), first | rest))
        return accept, end

    def _passed_on(self, step: Step, end: int) -> int:
        if step.pace:
            return end - latency.MATRIX_OVERLAP_CYCLES
        if isinstance(step.instruction, isa.Vector):
            return end - latency.accumulator_overlap_cycles(self.hardware)
        return self.ready[_STORE] if isinstance(step.instruction, isa.Store) else end

    def _turn(self, cycle: int) -> int:
        """The first even cycle from `cycle` on."""
        return cycle + (cycle - self.skew) % 2

    def _read_words(self, claim: int, words: int) -> int:
        """Read an instruction out of the buffer, and return the cycle of its first word."""
        if self.takes_turns:
            first_word = self._turn(claim + 1)
            self.now = first_word + 2 * words - 1
            return first_word
        self.now = claim + 1 + words
        return claim + 1

    def _await_pages(self, step: Step) -> int:
        """Ask for the pages that are due. Return the cycle in which those of `step` are there."""
        pages, arrivals = self.paging, self.arrivals
        if step.first_page < self.low_page:
            self.low_page = self.high_page = step.first_page
            self.now += 2
        while self.high_page <= step.last_page + pages.pages_ahead:
            fetch = self.fetch
            accept = self._accept(_LOAD, self.now + 2, fetch.words, fetch.bus, False)
            end = self._load(accept, fetch, causes.FETCH)
            self.unfinished[_LOAD].append((end, fetch.bus))
            self.pages_fetched += 1
            arrivals.append(end)
            self.high_page += 1
            self.low_page = max(self.low_page, self.high_page - pages.pages)
        age = self.high_page - step.last_page
        if age <= len(arrivals) and arrivals[-age] > self.now:
            return arrivals[-age] + 1
        return self.now + 1

    def _accept(self, engine: int, claim: int, words: int, banks: int, fence: bool) -> int:
        """Queue an instruction, and return the cycle in which its engine takes it."""
        queue = self.unfinished[engine]
        if queue and queue[0][0] >= claim and len(queue) == queue.maxlen:
            claim = queue[0][0] + 1
        # A queue is read out once its first word is in and the last instruction has left.
        written = self._read_words(claim, words) + latency.PATCH_CYCLES
        # This is the model's innermost code, where a comparison costs far less than `max`.
        previous, ready = self.accepted[engine], self.ready[engine]
        staging = (written if written > previous else previous) + 1
        if self.takes_turns:
            staged = self._turn(staging + 1) - 1 + 2 * self.slot_words[engine]
        else:
            staged = staging + self.slot_words[engine] + 1
        accept = self._released(engine, staged if staged > ready else ready, banks, fence)
        self.accepted[engine] = accept
        return accept

    def _released(self, engine: int, cycle: int, banks: int, fence: bool) -> int:
        """The first cycle from `cycle` on in which the other engines have handed `banks` over."""
        released = cycle - HANDOVER_CYCLES
        for other, earlier in self.awaited[engine]:
            if not earlier or earlier[-1][0] <= released:
                continue
            fenced = fence and other == _FENCED_BY[engine]
            for end, owned in reversed(earlier):
                if end <= released:
                    break
                if fenced or owned & banks:
                    released = end
                    break
        return released + HANDOVER_CYCLES

    def _load(self, accept: int, step: Step, cause: int) -> int:
        self.ready[_LOAD], end = self.bus.load(accept, step.work, step.drain_cycles)
        self.ledger.loading.append((accept, end + HANDOVER_CYCLES, self.accounts + cause))
        return end

    def _store(self, accept: int, step: Step) -> int:
        self.ready[_STORE], end = self.bus.store(accept, step.work, step.drain_cycles)
        self.ledger.storing.append((accept, end + HANDOVER_CYCLES, self.accounts + causes.STORES))
        return end

    def _set_register(self, accept: int) -> tuple[int, int]:
        """It waits for every earlier store, and the dispatcher waits for it."""
        if stores := self.unfinished[_STORE]:
            accept = max(accept, stores[-1][0] + 1)
        end = accept + SET_REGISTER_CYCLES
        self.accepted[_STORE], self.now = accept, end + 2
        return accept, end

    def _matrix(
        self, accept: int, step: Step, pace: latency.MatrixPace, w_banks: int, other_banks: int
    ) -> int:
        shared = bool(w_banks & other_banks)
        loading = accept + 1
        if w_banks & self.stream_banks:
            loading = max(loading, self.stream_end)
        first_pass = loaded = max(loading + pace.tile_cycles, self.stream_end + pace.gap_cycles)
        if self.starts_early:
            first_pass = self._may_stream(loaded - 1, other_banks) + 1
        last_pass = first_pass + (pace.passes - 1) * pace.period(shared)
        self.ready[_MATRIX] = last_pass - 1
        self.stream_end = stream_end = last_pass + pace.stream_cycles
        self.stream_banks = other_banks
        end = stream_end - 1 + step.drain_cycles

        ledger, accounts = self.ledger, self.accounts
        busy_end = first_pass + pace.passes * pace.points
        ledger.streaming.append((first_pass, busy_end, accounts + causes.ARRAY))
        if busy_end < stream_end:
            slowed = pace.stream_cycles > max(pace.points, pace.tile_cycles)
            cause = causes.BANK if shared or slowed else causes.WEIGHTS
            ledger.streaming.append((busy_end, stream_end, accounts + cause))
        ledger.filling.append((accept, loaded, accounts + causes.WEIGHTS))
        ledger.filling.append((stream_end, end + HANDOVER_CYCLES, accounts + causes.BANK))
        return end

    def _may_stream(self, cycle: int, banks: int) -> int:
        """The first cycle from `cycle` on in which a `Matrix` has its `x` and its accumulator."""
        scratchpad_banks = banks & (1 << self.hardware.banks) - 1
        cycle = self._released(_MATRIX, cycle, scratchpad_banks, False)
        for passed_on, owned in reversed(self.passing_on[_VECTOR]):
            if owned & (banks ^ scratchpad_banks):
                return max(cycle, passed_on + HANDOVER_CYCLES)
        return cycle

    def _vector(self, accept: int, step: Step, result_banks: int, source_banks: int) -> int:
        end = accept + latency.VECTOR_SETUP_CYCLES + step.work - 1 + step.drain_cycles
        track = self.ledger.vector
        track.append((accept, end + HANDOVER_CYCLES, self.accounts + causes.VECTOR))
        if result_banks & source_banks & self.single_port_banks:
            end += step.shared_bank_cycles(self.hardware)
            track.append((accept, end + HANDOVER_CYCLES, self.accounts + causes.BANK))
        self.ready[_VECTOR] = end
        if self.starts_early:
            self.lanes_free, self.result_banks = end, result_banks
            if isinstance(step.instruction, isa.Vector):
                self.lanes_free = max(end - VECTOR_OVERLAP_CYCLES, accept + VECTOR_OVERLAP_CYCLES)
        return end

    def settle(self) -> None:
        """Charge every cycle before the dispatcher's."""
        self.ledger.settle(self.now, self.accounts + causes.FETCH)

    def save(self) -> State:
        self.settle()
        now = self.now
        return State(
            self.phases,
            self.low_page,
            self.high_page,
            tuple([end - now for end in self.arrivals if end > now]),
            _save(self.unfinished, now),
            _save(self.passing_on, now),
            tuple([cycle - now if cycle > now else 0 for cycle in self.accepted]),
            tuple([cycle - now if cycle > now else 0 for cycle in self.ready]),
            self.bus.save(now),
            (now - self.skew) % 2 if self.takes_turns else 0,
            max(self.stream_end - now, 0),
            self.stream_banks if self.stream_end > now else 0,
            max(self.lanes_free - now, 0),
            self.result_banks if self.ready[_VECTOR] > now else 0,
            self.ledger.save(),
        )

    def restore(self, state: State, now: int) -> None:
        self.now = now
        self.phases, self.low_page, self.high_page = state.phases, state.low_page, state.high_page
        self.arrivals.clear()
        self.arrivals.extend([end + now for end in state.arrivals])
        _restore(self.unfinished, state.unfinished, now)
        _restore(self.passing_on, state.passing_on, now)
        self.accepted = [cycle + now for cycle in state.accepted]
        self.ready = [cycle + now for cycle in state.ready]
        self.bus.restore(state.bus, now)
        self.skew = now - state.parity
        self.stream_end, self.stream_banks = state.stream_end + now, state.stream_banks
        self.lanes_free, self.result_banks = state.lanes_free + now, state.result_banks
        self.ledger.restore(state.tracks, now)


def _save(queues: list[_Owners], now: int) -> _Saved:
    return tuple(
        [
            tuple([(end - now, banks) for end, banks in queue if end > now])
            if queue and queue[-1][0] > now
            else ()
            for queue in queues
        ]
    )


def _restore(queues: list[_Owners], saved: _Saved, now: int) -> None:
    for queue, owners in zip(queues, saved, strict=True):
        queue.clear()
        queue.extend([(end + now, banks) for end, banks in owners])
