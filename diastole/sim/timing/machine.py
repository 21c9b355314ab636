"""The accelerator reduced to the cycles at which things happen, one instruction at a time."""

from collections import deque
from typing import NamedTuple

from diastole.dsa import isa, latency
from diastole.dsa.bus import SET_REGISTER_CYCLES
from diastole.dsa.latency import HANDOVER_CYCLES
from diastole.sim.timing import causes
from diastole.sim.timing.bus import FreeBus, PacedBus
from diastole.sim.timing.plan import Planner, Step

_LOAD, _MATRIX, _VECTOR, _STORE = map(int, isa.Engine)
_FENCED_BY = {_LOAD: _STORE, _STORE: _LOAD}
_OTHERS = [[other for other in range(4) if other != engine] for engine in range(4)]


class State(NamedTuple):
    """All that can affect the future, counted from the dispatcher's cycle.

    What lies in the past is dropped, so that equal futures have equal states.
    """

    phases: int
    low_page: int
    high_page: int
    arrivals: tuple[int, ...]
    unfinished: tuple[tuple[tuple[int, int], ...], ...]
    accepted: tuple[int, ...]
    ready: tuple[int, ...]
    bus: tuple[int, int]
    parity: int
    stream_end: int
    stream_banks: int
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
        self.unfinished: list[deque[tuple[int, int]]] = [
            deque(maxlen=hardware.queue_depth) for _ in isa.Engine
        ]
        """The end and the banks of each engine's latest instructions."""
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
        accept = self._accept(engine, claim, step.words, first | rest, step.fence)
        if engine == _LOAD:
            end = self._load(accept, step, causes.LOADS)
        elif step.pace:
            end = self._matrix(accept, step, step.pace, first, rest)
        elif engine == _VECTOR:
            end = self._vector(accept, step, bool(first & rest & self.single_port_banks))
        elif isinstance(step.instruction, isa.Store):
            end = self._store(accept, step)
        else:
            accept, end = self._set_register(accept)
        self.unfinished[engine].append((end, first | rest))
        return accept, end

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
        released = (staged if staged > ready else ready) - HANDOVER_CYCLES
        for other in _OTHERS[engine]:
            earlier = self.unfinished[other]
            if not earlier or earlier[-1][0] <= released:
                continue
            fenced = fence and other == _FENCED_BY[engine]
            for end, owned in reversed(earlier):
                if end <= released:
                    break
                if fenced or owned & banks:
                    released = end
                    break
        self.accepted[engine] = accept = released + HANDOVER_CYCLES
        return accept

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
        first_pass = max(loading + pace.tile_cycles, self.stream_end + pace.gap_cycles)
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
        ledger.filling.append((accept, first_pass, accounts + causes.WEIGHTS))
        ledger.filling.append((stream_end, end + HANDOVER_CYCLES, accounts + causes.BANK))
        return end

    def _vector(self, accept: int, step: Step, shared: bool) -> int:
        end = accept + latency.VECTOR_SETUP_CYCLES + step.work - 1 + step.drain_cycles
        track = self.ledger.vector
        track.append((accept, end + HANDOVER_CYCLES, self.accounts + causes.VECTOR))
        if shared:
            end += step.shared_bank_cycles(self.hardware)
            track.append((accept, end + HANDOVER_CYCLES, self.accounts + causes.BANK))
        self.ready[_VECTOR] = end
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
            tuple(
                [
                    tuple([(end - now, banks) for end, banks in queue if end > now])
                    if queue and queue[-1][0] > now
                    else ()
                    for queue in self.unfinished
                ]
            ),
            tuple([cycle - now if cycle > now else 0 for cycle in self.accepted]),
            tuple([cycle - now if cycle > now else 0 for cycle in self.ready]),
            self.bus.save(now),
            (now - self.skew) % 2 if self.takes_turns else 0,
            max(self.stream_end - now, 0),
            self.stream_banks if self.stream_end > now else 0,
            self.ledger.save(),
        )

    def restore(self, state: State, now: int) -> None:
        self.now = now
        self.phases, self.low_page, self.high_page = state.phases, state.low_page, state.high_page
        self.arrivals.clear()
        self.arrivals.extend([end + now for end in state.arrivals])
        for queue, saved in zip(self.unfinished, state.unfinished, strict=True):
            queue.clear()
            queue.extend([(end + now, banks) for end, banks in saved])
        self.accepted = [cycle + now for cycle in state.accepted]
        self.ready = [cycle + now for cycle in state.ready]
        self.bus.restore(state.bus, now)
        self.skew = now - state.parity
        self.stream_end, self.stream_banks = state.stream_end + now, state.stream_banks
        self.ledger.restore(state.tracks, now)
