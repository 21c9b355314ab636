"""Bank ownership: which unfinished instructions of other engines each instruction waits for."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from diastole.dsa.formats import PC_BITS
from diastole.dsa.hardware import Hardware
from diastole.dsa.isa import Engine
from diastole.dsa.latency import PASSES_ON_TO
from diastole.rtl import ports
from diastole.rtl.library import Platform
from diastole.rtl.logic import data_register, latch, pick, wire

_FENCED_BY = {Engine.LOAD: Engine.STORE, Engine.STORE: Engine.LOAD}


class _Owners(NamedTuple):
    """One engine's slots: their banks, which of them own those, and which cease to now."""

    banks: Sequence[Value]
    live: Value
    ending: Value

    def overlaps(self, banks: Value) -> Value:
        return Cat((owned & banks).any() for owned in self.banks)

    def of(self, banks: Value) -> Value:
        return self.live & self.overlaps(banks)


class Scoreboard(wiring.Component):
    """Every port but `address`, `banks` and `fence` has a bit or an item per engine.

    An instruction is claimed, committed with its banks, accepted and done, each in program order
    within its engine. It has a slot from the first of these to the last.

    With `early_start` a `Matrix` is released once it has its `weight_banks`, and `may_stream` once
    it has the others. `passes_on` is as in `ports.issue`.
    """

    def __init__(self, hardware: Hardware) -> None:
        self._depth, engines = hardware.queue_depth, len(Engine)
        self._hardware = hardware
        early = {
            "weight_banks": In(hardware.banks),
            "passes_on": In(engines),
            "may_stream": Out(1),
        }
        super().__init__(
            {
                "claim": In(engines),
                "address": In(PC_BITS),
                "commit": In(engines),
                "banks": In(ports.claim_bits(hardware)),
                "fence": In(1),
                "accept": In(engines),
                "done": In(engines),
                "full": Out(engines),
                "busy": Out(engines),
                "released": Out(engines),
                "oldest": Out(PC_BITS).array(engines),
                **(early if hardware.early_start else {}),
            }
        )

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        starts_early = self._hardware.early_start
        committed, to_end, to_passing, overlaps = {}, {}, {}, {}
        for engine in Engine:
            name = engine.name.lower()
            slots = committed[engine] = self._slot(m, self.commit[engine], f"{name}_committed")[1]
            oldest, ending = self._slot(m, self.done[engine], f"{name}_ended")
            self._count(m, engine, oldest)
            live = _live(m, name, slots, ending)
            banks = [
                latch(m, enable, self.banks, f"{name}_banks{slot}")
                for slot, enable in enumerate(slots)
            ]
            to_end[engine] = _Owners(banks, live, ending)
            overlaps[engine] = wire(m, to_end[engine].overlaps(self.banks), f"{name}_overlaps")
            if starts_early and engine is not Engine.LOAD:
                name = f"{name}_passing"
                passing = self._slot(m, self.passes_on[engine], name)[1]
                to_passing[engine] = _Owners(banks, _live(m, name, slots, passing), passing)

        for engine in Engine:
            name = engine.name.lower()
            others = {other: to_end[other] for other in Engine if other is not engine}
            others |= {o: owners for o, owners in to_passing.items() if (o, engine) in PASSES_ON_TO}
            streams_later = starts_early and engine is Engine.MATRIX
            if streams_later:
                conflicts = Cat(owners.of(self.weight_banks) for owners in others.values())
            else:
                conflicts = Cat(
                    owners.live
                    & Mux(self.fence & (_FENCED_BY.get(engine) is other), -1, overlaps[other])[
                        : self._depth
                    ]
                    for other, owners in others.items()
                )
            waits = self._waits(m, name, engine, committed[engine], conflicts, others.values())
            upcoming = self._slot(m, self.accept[engine], f"{name}_accepted")[0]
            m.d.sync += self.released[engine].eq(pick(m, upcoming, waits, f"{name}_waits") == 0)
            if streams_later:
                lanes = to_passing[Engine.VECTOR]
                self._await_stream(m, committed[engine], [*others.values()], lanes, upcoming)
        return m

    def _await_stream(
        self,
        m: Module,
        committed: Value,
        others: Sequence[_Owners],
        lanes: _Owners,
        upcoming: Value,
    ) -> None:
        """A `Matrix` waits for `others` in the scratchpad, and for `lanes` in the accumulator."""
        count = self._hardware.banks
        narrow, wide = self.banks[:count], self.banks[count:].shift_left(count)
        conflicts = Cat(*(other.of(narrow) for other in others), lanes.of(wide))
        waits = self._waits(m, "stream", Engine.MATRIX, committed, conflicts, (*others, lanes))
        latest = pick(m, upcoming, [waits[-1], *waits[:-1]], "stream_waits")
        m.d.sync += self.may_stream.eq(latest == 0)

    def _waits(
        self,
        m: Module,
        name: str,
        engine: Engine,
        committed: Value,
        conflicts: Value,
        owners: Iterable[_Owners],
    ) -> list[Signal]:
        """For each slot, the `conflicts` of its commit that `owners` have not ended since."""
        conflicts = wire(m, conflicts, f"{name}_conflicts")
        remaining = wire(m, ~Cat(each.ending for each in owners), f"{name}_remaining")
        changes = self.commit[engine] | self.done.any()
        if self._hardware.early_start:
            changes |= self.passes_on.any()
        waits = [data_register(len(conflicts), f"{name}_waits{n}") for n in range(self._depth)]
        for enable, awaited in zip(committed, waits, strict=True):
            with m.If(changes if self._hardware.clock_gating else Const(1)):
                m.d.sync += awaited.eq(Mux(enable, conflicts, awaited & remaining))
        return waits

    def _slot(self, m: Module, event: Value, name: str) -> tuple[Value, Value]:
        """The slot that `event` is next for, and a bit per slot that is high when it happens."""
        slot = Signal(range(self._depth), name=name)
        m.d.sync += slot.eq(slot + event)
        return slot, wire(m, event << slot, f"{name}_now")

    def _count(self, m: Module, engine: Engine, oldest: Value) -> None:
        name = engine.name.lower()
        count = Signal(range(self._depth + 1), name=f"{name}_count")
        m.d.sync += count.eq(count + self.claim[engine] - self.done[engine])
        claimed = self._slot(m, self.claim[engine], f"{name}_claimed")[1]
        addresses = [
            latch(m, enable, self.address, f"{name}_address{slot}")
            for slot, enable in enumerate(claimed)
        ]
        m.d.comb += [
            self.full[engine].eq(count[-1]),
            self.busy[engine].eq(count.any()),
            self.oldest[engine].eq(pick(m, oldest, addresses, f"{name}_oldest")),
        ]


def _live(m: Module, name: str, committed: Value, ending: Value) -> Value:
    owning = Signal(len(committed), name=f"{name}_owning")
    live = wire(m, owning & ~ending, f"{name}_live")
    m.d.sync += owning.eq(live | committed)
    return live
