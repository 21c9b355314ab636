"""Bank ownership: which unfinished instructions of other engines each instruction waits for."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from diastole.dsa.formats import PC_BITS
from diastole.dsa.hardware import Hardware
from diastole.dsa.isa import Engine
from diastole.rtl import ports
from diastole.rtl.library import Platform
from diastole.rtl.logic import data_register, latch, pick, wire

_FENCED_BY = {Engine.LOAD: Engine.STORE, Engine.STORE: Engine.LOAD}


class Scoreboard(wiring.Component):
    """Every port but `address`, `banks` and `fence` has a bit or an item per engine.

    An instruction is claimed, committed with its banks, accepted and done, each in program order
    within its engine. It has a slot from the first of these to the last.
    """

    def __init__(self, hardware: Hardware) -> None:
        self._depth, engines = hardware.queue_depth, len(Engine)
        self._gated = hardware.clock_gating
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
            }
        )

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        committed, ending, live, overlaps = {}, {}, {}, {}
        for engine in Engine:
            name = engine.name.lower()
            committed[engine] = self._slot(m, self.commit[engine], f"{name}_committed")[1]
            oldest, ending[engine] = self._slot(m, self.done[engine], f"{name}_ended")
            self._count(m, engine, oldest)
            owning = Signal(self._depth, name=f"{name}_owning")
            live[engine] = wire(m, owning & ~ending[engine], f"{name}_live")
            m.d.sync += owning.eq(live[engine] | committed[engine])
            banks = [
                latch(m, enable, self.banks, f"{name}_banks{slot}")
                for slot, enable in enumerate(committed[engine])
            ]
            overlap = Cat((owned & self.banks).any() for owned in banks)
            overlaps[engine] = wire(m, overlap, f"{name}_overlaps")

        for engine in Engine:
            name, others = engine.name.lower(), [other for other in Engine if other is not engine]
            conflicts = Cat(
                live[other]
                & Mux(self.fence & (_FENCED_BY.get(engine) is other), -1, overlaps[other])[
                    : self._depth
                ]
                for other in others
            )
            conflicts = wire(m, conflicts, f"{name}_conflicts")
            remaining = wire(m, ~Cat(ending[other] for other in others), f"{name}_remaining")
            waits = [data_register(len(conflicts), f"{name}_waits{n}") for n in range(self._depth)]
            changes = self.commit[engine] | self.done.any() if self._gated else Const(1)
            for enable, awaited in zip(committed[engine], waits, strict=True):
                with m.If(changes):
                    m.d.sync += awaited.eq(Mux(enable, conflicts, awaited & remaining))
            upcoming = self._slot(m, self.accept[engine], f"{name}_accepted")[0]
            m.d.sync += self.released[engine].eq(pick(m, upcoming, waits, f"{name}_waits") == 0)
        return m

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
